"""Editing the policy of a running sidecar."""

import json
import shutil

import yaml

from tests.support.app import HANG, Answer, App
from tests.support.command import merged
from tests.support.nats import NatsSourceRig
from tests.support.scenes import (
    GIVEN_UP,
    MIB,
    NEEDS_OK,
    RELOADS,
    bad,
    bodies_of,
    good,
    validating,
    wait_settled,
)


def live_hash(run):
    [(labels, _)] = [sample for sample in run.samples("sidecar_policy_info") if sample[1]]
    return labels["hash"]


def path_of_next(app, source):
    """Publishes one good message, and returns where it was delivered."""
    count = len(app.accepted)
    source.publish(good(1, start=count))
    app.wait_accepted(count + 1)
    return app.requests[-1].path


def test_edits_to_the_policy_and_its_schema_apply_and_bad_ones_change_nothing(sidecar, app, file_source):
    policy = sidecar.policy(file_source, steps=validating(sidecar), deliver={"path": "/old"})
    run = sidecar.start(policy)
    file_source.publish(bad(1))
    assert path_of_next(app, file_source) == "/old"
    hashes = [live_hash(run)]

    policy.edit(deliver={"path": "/new"})
    run.wait_metric(RELOADS, 1, result="ok")
    assert path_of_next(app, file_source) == "/new"
    hashes.append(live_hash(run))

    policy.edit(deliver={"path": "/broken", "concurency": 2})
    run.wait_metric(RELOADS, 1, result="failed")
    run.wait_for(lambda: "concurency" in run.output(), "the log to say why")
    assert (path_of_next(app, file_source), live_hash(run), run.get("/readyz")[0]) == (
        "/new",
        hashes[-1],
        200,
    )

    policy.edit(deliver={"path": "/mended", "concurency": None})
    run.wait_metric(RELOADS, 2, result="ok")
    sidecar.write("schema.json", '{"type": ')
    run.wait_metric(RELOADS, 2, result="failed")
    assert path_of_next(app, file_source) == "/mended"
    hashes.append(live_hash(run))

    sidecar.write("schema.json", {"type": "object"})
    run.wait_metric(RELOADS, 3, result="ok")
    file_source.publish(bad(1, start=1))
    wait_settled(file_source)
    assert len({*hashes, live_hash(run)}) == 4
    assert (app.bodies, bodies_of(sidecar.letters())) == (good(4) + bad(1, start=1), bad(1))
    assert (run.metric(GIVEN_UP), run.metric(RELOADS, result="failed")) == (1, 2)


def test_a_configmaps_symlink_swap_is_followed(sidecar, app, file_source):
    document = sidecar.policy(file_source, steps=[{"validate": "schema.json"}]).document
    mount = sidecar.folder / "mount"

    def project(version, path, schema):
        """As the kubelet does: a new folder, one rename of a link, and the old folder goes."""
        (mount / version).mkdir(parents=True)
        edited = merged(document, {"sources": {"main": {"deliver": {"path": path}}}})
        (mount / version / "policy.yaml").write_text(yaml.safe_dump(edited))
        (mount / version / "schema.json").write_text(json.dumps(schema))
        (mount / "..data_tmp").symlink_to(version)
        (mount / "..data_tmp").replace(mount / "..data")

    project("..1", "/old", NEEDS_OK)
    for name in ("policy.yaml", "schema.json"):
        (mount / name).symlink_to(f"..data/{name}")
    run = sidecar.start(mount / "policy.yaml")
    assert path_of_next(app, file_source) == "/old"

    project("..2", "/new", {"type": "object"})
    shutil.rmtree(mount / "..1")
    run.wait_metric(RELOADS, 1, result="ok")
    file_source.publish(bad(1))
    app.wait_accepted(2)
    assert app.requests[-1].path == "/new"


def test_a_changed_source_restarts_and_sources_come_and_go_while_another_is_undisturbed(
    sidecar, app, kafka_source, nats_source, file_source
):
    app.script = lambda request: HANG if request.header("Sidecar-Source") == "steady" else 200
    kafka_source.publish([b"long-running"])
    nats_source.publish([b"from the old stream"])
    new_stream = NatsSourceRig(nats_source.server)
    new_stream.publish([b"from the new stream"])
    file_source.publish([b"from the added source"])
    policy = sidecar.policy(nats_source, sources={"steady": kafka_source})
    run = sidecar.start(policy)
    app.wait_requests(2)

    policy.edit(sources={"main": new_stream, "added": file_source})
    wait_settled(new_stream)
    wait_settled(file_source)
    policy.edit(sources={"added": None})
    run.reload()
    run.wait_for(lambda: run.metric("sidecar_pending_messages", source="added") is None, "the source to go")
    nats_source.publish([b"left behind"])
    file_source.publish([b"left behind"])

    app.release()
    wait_settled(kafka_source)
    assert run.stop() == 0
    assert len(app.requests) == len(set(app.bodies)) == 4
    assert (nats_source.unsettled(), file_source.unsettled()) == (1, 1)


def test_a_reload_to_a_working_sink_frees_the_letters_that_wait(sidecar, app, file_source, nats_sink):
    nats_sink.break_()
    file_source.publish(bad(3))
    policy = sidecar.policy(file_source, sink=nats_sink, steps=validating(sidecar))
    run = sidecar.start(policy)
    run.wait_metric("sidecar_paused", 1, cause="sink")

    policy.edit(
        sinks={"dlq": {"type": "file", "path": sidecar.dead_letters, "servers": None, "subject": None}}
    )
    run.reload()
    wait_settled(file_source)
    assert bodies_of(sidecar.letters()) == bad(3)


def test_a_reload_refuses_a_loop_that_only_the_broker_knows_of_and_follows_the_app_to_a_new_socket(
    sidecar, app, socket_folder, nats_source, nats_sink
):
    policy = sidecar.policy(nats_source, sink=nats_sink, steps=validating(sidecar))
    run = sidecar.start(policy)
    path_of_next(app, nats_source)

    policy.edit(sinks={"dlq": {"subject": f"{nats_source.stream}.dead"}})
    run.reload()
    run.wait_for(lambda: run.metric(RELOADS, result="failed"), "the reload to fail")
    nats_source.publish(bad(1))
    wait_settled(nats_source)
    assert (bodies_of(nats_sink.letters()), nats_source.stream_messages()) == (bad(1), 2)

    with App(socket_folder / "moved.sock") as moved:
        policy.edit(sinks={"dlq": nats_sink}, app=moved)
        run.reload()
        run.wait_for(lambda: run.metric(RELOADS, result="ok"), "the reload")
        path_of_next(moved, nats_source)
    assert len(app.requests) == 1


def test_100_reloads_under_load_lose_nothing_and_leak_nothing(
    sidecar, app, nats_source, nats_sink, nats_store
):
    """Every edit changes delivery, and others also replace the source, the sink or the store."""
    source = nats_source
    app.script = lambda request: Answer(delay=0.01)
    nats_store.put("blob", b'{"ok":"fetched"}')
    fetch = {"fetch": {"store": "blobs", "key": "'blob'", "mode": "reference"}}
    policy = sidecar.policy(source, sink=nats_sink, store=nats_store, steps=[fetch, *validating(sidecar)])
    run = sidecar.start(policy)

    def reload_under_load(numbers):
        for n in numbers:
            source.publish(good(28, start=n * 28) + bad(2, start=n * 2))
            before = live_hash(run)
            policy.edit(
                deliver={"path": f"/v{n}", "concurrency": 8 + n % 2},
                sources={"main": {"subject": source.subject if n // 5 % 2 else None}},
                sinks={"dlq": {"timeout": f"{10 + n // 3}s"}},
                stores={"blobs": {"timeout": f"{10 + n // 4}s"}},
            )
            run.reload()
            run.wait_for(lambda before=before: live_hash(run) != before, "the reload")
        source.publish(bad(1, start=1000 + n))  # So that the last sink and store have connected.
        wait_settled(source)

    def held():
        return run.status()["tasks"], run.descriptors()

    reload_under_load(range(20))
    (tasks, descriptors), memory = held(), run.rss()
    reload_under_load(range(20, 100))

    assert set(app.bodies) == set(good(2800))
    assert set(bodies_of(nats_sink.letters())) == {*bad(200), *bad(1, start=1019), *bad(1, start=1099)}
    assert (run.metric(RELOADS, result="ok") >= 100, run.metric(RELOADS, result="failed")) == (True, 0)
    # The app's pool may hold up to `concurrency` connections more than it did.
    run.wait_for(
        lambda: held()[0] <= tasks + 2 and held()[1] <= descriptors + 9,
        lambda: f"tasks and descriptors to fall from {held()} to {tasks, descriptors}",
    )
    assert run.rss() - memory < 8 * MIB
