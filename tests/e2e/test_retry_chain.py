"""One source's dead letters as another's messages."""

import json


def test_a_second_source_takes_the_dead_letters_of_the_first(sidecar, app):
    second = sidecar.lines([], "later.jsonl") | {"deliver": {"path": "/again"}}
    policy = sidecar.policy(
        sidecar.lines([b'{"n": 1}']) | {"dead_letter": "later"},
        sources={"second": second},
        sinks={"later": {"type": "file", "path": second["path"]}},
    )
    app.script = lambda request: 200 if request.path == "/again" else 422
    assert sidecar.command("doctor", policy).returncode == 0

    run = sidecar.start(policy)
    run.wait_metric("sidecar_messages_total", 1, source="second", outcome="accepted")
    [retried] = app.accepted
    assert json.loads(retried.body)["message"]["body"] == '{"n": 1}'
    assert (run.stop(), sidecar.letters()) == (0, [])
