"""Two different messages at one path never share an id."""

import json
from zlib import crc32

import pytest

START, FIRST, SECOND = b'{"event":"start"}', b'{"n":1}', b'{"n":2}'

with_and_without_checkpoint = pytest.mark.parametrize("checkpoint", [True, False], ids=["checkpoint", "none"])


def policy_for(sidecar, file_source, checkpoint=True):
    source = {key: value for key, value in file_source.policy.items() if checkpoint or key != "checkpoint"}
    return sidecar.policy(source, deliver={"concurrency": 1})


def rotate(file_source, lines):
    file_source.path.rename(file_source.path.with_suffix(".1"))
    file_source.publish(lines)


def ids(app):
    return [delivery.id for delivery in app.accepted]


@with_and_without_checkpoint
def test_a_rotated_or_truncated_file_that_begins_alike_holds_new_messages(
    sidecar, app, file_source, checkpoint
):
    file_source.publish([START])
    run = sidecar.start(policy_for(sidecar, file_source, checkpoint))
    app.wait_accepted(1)
    rotate(file_source, [START, FIRST])
    run.wait_for(lambda: FIRST in app.bodies, "the new file")
    assert app.bodies == [START, START, FIRST]

    file_source.path.write_bytes(b"")
    run.wait_for(lambda: len(run.events("file_changed")) == 2, "the truncation")
    file_source.publish([START, FIRST])
    app.wait_accepted(5)
    assert len(set(ids(app))) == 5


def test_a_file_rotated_between_runs_has_new_ids_which_then_survive_a_restart(sidecar, app, file_source):
    policy = policy_for(sidecar, file_source)
    file_source.publish([START, FIRST, SECOND])
    sidecar.drain(policy)
    rotate(file_source, [START, SECOND, FIRST])
    file_source.path.with_suffix(".1").unlink()  # As when it is compressed.
    sidecar.drain(policy)
    assert len(set(ids(app))) == 6

    stored = json.loads(file_source.checkpoint.read_text())
    unsettled = stored | {name: 0 for name in stored if name.startswith(("messages", "checksum", "digest"))}
    file_source.checkpoint.write_text(json.dumps(unsettled))
    sidecar.drain(policy)
    assert ids(app)[6:] == ids(app)[3:6]


def test_a_file_rotated_between_runs_is_finished_before_one_that_repeats_it(sidecar, app, file_source):
    policy = policy_for(sidecar, file_source)
    file_source.publish([START])
    sidecar.drain(policy)
    file_source.publish([FIRST])
    rotate(file_source, [START, SECOND])
    sidecar.drain(policy)
    assert (app.bodies, len(set(ids(app)))) == ([START, FIRST, START, SECOND], 4)


def test_a_message_that_is_retrying_through_a_rotation_comes_again_under_its_id(sidecar, app, file_source):
    policy = policy_for(sidecar, file_source)
    policy.edit(failures={"app_error": {"attempts": "unlimited", "backoff": "1s"}})
    app.script = lambda request: 500 if request.body == FIRST else 200
    file_source.publish([START, FIRST])
    run = sidecar.start(policy)
    app.wait_requests(2)
    rotate(file_source, [SECOND])
    app.wait_accepted(2)
    run.stop()

    app.script = None
    sidecar.drain(policy)
    assert FIRST in app.bodies
    assert len({(request.id, request.body) for request in app.requests}) == 3


@pytest.mark.parametrize("rotated", ["while running", "while stopped"])
def test_a_rotated_file_with_nothing_settled_is_finished_after_a_restart(sidecar, app, file_source, rotated):
    policy = policy_for(sidecar, file_source)
    policy.edit(failures={"app_error": {"attempts": "unlimited", "backoff": "1s"}})
    app.script = lambda request: 500 if request.body == FIRST else 200
    file_source.publish([FIRST])
    run = sidecar.start(policy)
    app.wait_requests(1)
    if rotated == "while stopped":
        run.stop()
    rotate(file_source, [SECOND])
    if rotated == "while running":
        app.wait_accepted(1)
        run.stop()

    app.script = None
    sidecar.drain(policy)
    assert set(app.bodies) == {FIRST, SECOND}
    assert len({(request.id, request.body) for request in app.requests}) == 2


def test_without_a_checkpoint_a_rotated_file_keeps_its_ids_over_a_restart(sidecar, app, file_source):
    policy = policy_for(sidecar, file_source, checkpoint=False)
    file_source.publish([FIRST])
    run = sidecar.start(policy)
    app.wait_accepted(1)
    rotate(file_source, [SECOND])
    app.wait_accepted(2)
    run.stop()
    sidecar.drain(policy)
    first, second, again = ids(app)
    assert first != second == again


@with_and_without_checkpoint
def test_a_rewritten_file_with_the_same_crc_is_another_file(sidecar, app, file_source, checkpoint):
    old, new = b"plumless", b"buckeroo"
    assert crc32(old) == crc32(new)
    for line in old, new:
        file_source.path.write_bytes(b"%b\n%b\n" % (line, FIRST))
        sidecar.drain(policy_for(sidecar, file_source, checkpoint))
    assert (app.bodies, len(set(ids(app)))) == ([old, FIRST, new, FIRST], 4)
