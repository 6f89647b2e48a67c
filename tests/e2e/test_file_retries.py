"""A checkpointed file's retries survive restarts."""

from tests.support.scenes import bad, good, rejecting_bad


def test_attempts_go_on_after_a_kill_or_a_stop_and_nothing_else_repeats(sidecar, app, file_source):
    (first, last), [poison] = good(2), bad(1)
    file_source.publish([first, poison, last])
    app.script = rejecting_bad(500)
    policy = sidecar.policy(file_source, failures={"app_error": {"attempts": 3, "backoff": ["5s", "2s"]}})
    checkpoint = file_source.endpoint.checkpoint

    run = sidecar.start(policy)
    stored = b'"attempts":1', b'"unsettled":[2]'
    run.wait_for(checkpoint.exists, "the checkpoint")
    run.wait_for(lambda: all(each in checkpoint.read_bytes() for each in stored), "the retry to be stored")
    run.restart()
    app.wait_requests(4)
    assert run.stop() == 0
    sidecar.drain(policy)

    one, two, three = app.requests_for(poison)
    assert ([each.attempt for each in (one, two, three)], len(app.requests)) == ([1, 2, 3], 5)
    assert two.at - one.at >= 5
    assert three.at - two.at >= 2
    assert [letter["attempts"] for letter in sidecar.letters()] == [3]
