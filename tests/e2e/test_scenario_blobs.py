"""Messages that point at blobs."""

from collections import Counter

import pytest

from tests.support.app import Answer, App
from tests.support.aws import S3StoreRig
from tests.support.matrix import each_broker, pairs, sources
from tests.support.scenes import (
    GIVEN_UP,
    MESSAGES,
    PAUSED,
    QUICK,
    RETRIES,
    bodies_of,
    counted_by,
    doc,
    reasons,
    sized,
    wait_settled,
)

FETCH = [{"fetch": {"store": "blobs", "key": "body.key"}}]
UNHURRIED = {"backoff": ["1s", "3s"]}  # The test must act between a message's misses.


def s3_error(status, code):
    body = f"<?xml version='1.0'?><Error><Code>{code}</Code><Message>{code}</Message></Error>"
    return Answer(status, {"Content-Type": "application/xml", "Connection": "close"}, body.encode())


@pytest.fixture
def empty_s3():
    """Answers as an empty bucket does, and shows every request that was made of it."""
    with App(None, lambda request: s3_error(404, "NoSuchKey")) as server:
        server.store = {
            "type": "s3",
            "bucket": "blobs",
            "endpoint": server.policy["url"],
            "region": "us-east-1",
        }
        server.gets = lambda: Counter(
            r.path.rpartition("/")[2] for r in server.requests if "orphan" in r.path
        )
        yield server


@pairs(
    "source store", "file file", "nats s3", "nats nats", "kafka s3", "sqs s3", "sqs_fifo file", further=True
)
def test_each_orphan_gets_three_tries_and_a_late_blob_is_accepted(sidecar, app, source, store):
    orphans = [doc(key="never", n=1), doc(key="never", n=2)]
    run = sidecar.start(
        sidecar.policy(source, store=store, steps=FETCH, failures={"blob_missing": UNHURRIED})
    )
    source.publish([doc(key="late"), *orphans])
    run.wait_for(lambda: run.metric(RETRIES, reason="blob_missing") >= 3, "each message's first miss")
    store.put("late", b"\x00the blob\xff")

    run.wait_metric(GIVEN_UP, 2, reason="blob_missing", severity="warning", sink="dlq")
    run.wait_metric(MESSAGES, 1, outcome="accepted")
    wait_settled(source)

    [request] = app.requests
    assert (request.body, request.header("Sidecar-Blob-Key")) == (b"\x00the blob\xff", "late")
    assert request.attempt >= 2
    assert run.metric(RETRIES) == 2 + 2 + request.attempt - 1
    assert run.metric(MESSAGES, outcome="dead_lettered") == 2
    letters = sidecar.letters()
    assert bodies_of(letters) == orphans
    told = {"reason": "blob_missing", "attempts": 3, "attempt_source": counted_by(source), "source": "main"}
    for letter in letters:
        assert (told | {"severity": "warning", "step": "fetch"}).items() <= letter.items()
        assert (letter["blob"]["store"], letter["blob"]["key"]) == ("blobs", "never")
        assert run.events("dead_lettered", id=letter["id"], detail=letter["detail"], blob_key="never", **told)
    assert [line["event"] for line in run.events(level="warning")] == ["dead_lettered"] * 2
    assert not run.events(level="error")


@each_broker
def test_an_orphan_is_dropped_without_a_fourth_get(sidecar, app, source, empty_s3):
    source.publish([doc(key="orphan")])
    failures = {"blob_missing": QUICK | {"dead_letter": "drop"}}
    run = sidecar.drain(sidecar.policy(source, store=empty_s3.store, steps=FETCH, failures=failures))

    assert empty_s3.gets() == {"orphan": 3}
    assert len(run.events("dropped", level="warning", reason="blob_missing", attempts=3)) == 1
    assert (app.requests, sidecar.letters(), source.unsettled()) == ([], [], 0)


@sources(only="nats sqs rabbitmq_quorum pubsub_counted")
def test_the_count_carries_on_after_a_restart(sidecar, source, empty_s3):
    source.publish([doc(key="orphan")])
    failures = {"blob_missing": UNHURRIED | {"attempts": 4}}
    run = sidecar.start(sidecar.policy(source, store=empty_s3.store, steps=FETCH, failures=failures))
    run.wait_for(lambda: run.metric(RETRIES) >= 2, "the second miss")
    assert run.stop() == 0
    assert sidecar.letters() == []

    run.start()
    [letter] = run.wait_for(sidecar.letters, "the dead letter")
    assert letter["attempt_source"] == "broker"
    assert letter["attempts"] in (4, 5)
    assert empty_s3.gets()["orphan"] in (4, 5)


@sources(only="nats sqs rabbitmq_quorum pubsub_counted")
def test_two_replicas_share_the_count(sidecar, source, empty_s3):
    failures = {"blob_missing": QUICK | {"dead_letter": "drop"}}
    policy = sidecar.policy(
        source, store=empty_s3.store, steps=FETCH, failures=failures, deliver={"concurrency": 1}
    )
    replicas = [sidecar.start(policy), sidecar.start(policy)]
    count = 0
    while not all(replica.metric(RETRIES) for replica in replicas):
        assert count < 200, "one replica never got a message"
        source.publish([doc(key=f"orphan-{count + n}") for n in range(8)])
        count += 8
        wait_settled(source)

    assert sum(replica.metric(GIVEN_UP) for replica in replicas) == len(empty_s3.gets()) == count
    assert set(empty_s3.gets().values()) <= {3, 4}


@pairs("source store", "file file", "nats nats", "kafka s3", "sqs s3", further=True)
def test_a_missing_bucket_gives_up_nothing_and_is_named(sidecar, app, source, store):
    store.put("here", b"blob")
    store.break_()
    source.publish([doc(key="here", n=n) for n in range(12)])
    failures = {"blob_missing": {"attempts": 1}, "blob_unreadable": {"attempts": 1}}
    run = sidecar.start(sidecar.policy(source, store=store, steps=FETCH, failures=failures))
    run.wait_metric(PAUSED, 1, cause="store")
    name = store.policy.get("bucket") or store.policy.get("container") or store.policy["path"]
    run.wait_for(lambda: name in run.output(), "the log to name the bucket or folder")
    assert source.unsettled() == 12

    run.freeze()  # A rig makes the bucket first and its blobs next, and between the two they are missing.
    store.mend()
    run.thaw()
    run.wait_metric(MESSAGES, 12, outcome="accepted")
    run.wait_metric(PAUSED, 0)
    assert {request.attempt for request in app.requests} == {1}
    assert (run.metric(GIVEN_UP), run.metric(RETRIES)) == (0, 0)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        pytest.param(s3_error(403, "AccessDenied"), "s3:ListBucket", id="denied"),
        pytest.param(
            Answer(404, {"Connection": "close"}, b"<html>\n<h1>Not Found</h1></html>"), "404", id="proxy"
        ),
    ],
)
def test_denied_access_or_a_proxys_404_is_no_missing_blob(sidecar, app, nats_source, empty_s3, answer, cause):
    empty_s3.script = lambda request: answer
    nats_source.publish([doc(key="orphan")])
    failures = {"blob_missing": {"attempts": 1}, "blob_unreadable": {"attempts": 1}}
    run = sidecar.start(sidecar.policy(nats_source, store=empty_s3.store, steps=FETCH, failures=failures))
    run.wait_for(lambda: empty_s3.gets()["orphan"] > 5, "more tries than any threshold")
    assert any(cause in line.get("detail", "") for line in run.logs())
    assert (run.metric(PAUSED, cause="store"), run.metric(GIVEN_UP), run.metric(RETRIES)) == (1, 0, 0)

    empty_s3.script = lambda request: Answer(body=b"blob")
    app.wait_accepted(1)
    assert app.requests[0].attempt == 1


@each_broker
def test_healthy_messages_do_not_wait_out_the_orphans_backoff(sidecar, app, source, file_store):
    orphans = sized(source, 5000)
    file_store.put("here", b"blob")
    source.publish([doc(key=f"orphan-{n}") for n in range(orphans)] + [doc(key="here")] * 10)
    policy = sidecar.policy(
        source,
        store=file_store,
        steps=FETCH,
        max_pending={"messages": 18_000},  # Kafka's three partitions each have a third.
        failures={"blob_missing": {"backoff": "10m", "max_backoff": "10m"}},
    )
    run = sidecar.start(policy)

    app.wait_accepted(10)
    run.wait_metric(RETRIES, orphans, reason="blob_missing")
    assert (run.metric(GIVEN_UP), run.metric(PAUSED)) == (0, 0)


def assert_all_malformed(sidecar, app, store, messages):
    steps = [
        {"fetch": {"store": "blobs", "pointer": "dataref", "when": "original.dataref"}},
        {"fetch": {"store": "blobs", "key": "original.key", "when": "!(original.dataref)"}},
    ]
    run = sidecar.drain(
        sidecar.policy(sidecar.lines([*messages, doc(key="inside")]), store=store, steps=steps)
    )
    assert reasons(sidecar.letters()) == dict.fromkeys(messages, "malformed")
    assert [request.body for request in app.requests] == [b"public"]
    assert "classified" not in run.output() + sidecar.dead_letters.read_text()


def test_no_key_leaves_the_folder(sidecar, app, file_store):
    secret = file_store.folder.parent / "secret"
    secret.write_text("classified")
    (file_store.folder / "link").symlink_to(secret)
    (file_store.folder / "up").symlink_to(secret.parent)
    file_store.put("inside", b"public")
    keys = ["../secret", f"../../{secret.parent.name}/secret", str(secret), "link", "up/secret", "up/absent"]
    assert_all_malformed(sidecar, app, file_store, [doc(key=key) for key in [*keys, "", None, {"a": 1}]])


def test_no_key_leaves_the_prefix_or_the_bucket(sidecar, app, s3_server):
    store, other = S3StoreRig(s3_server, prefix="public/"), S3StoreRig(s3_server)
    store.client.put_object(Bucket=store.bucket, Key="secret", Body=b"classified")
    other.put("public/inside", b"classified")
    store.put("inside", b"public")
    pointers = [f"s3://{other.bucket}/public/inside", f"s3://{store.bucket}/secret"]
    pointers.append(f"s3://{store.bucket}/public/../secret")
    assert_all_malformed(sidecar, app, store, [doc(key="../secret"), *(doc(dataref=uri) for uri in pointers)])


def test_a_pointer_to_another_object_store_is_refused(sidecar, app, nats_store):
    nats_store.put("inside", b"public")
    assert_all_malformed(sidecar, app, nats_store, [doc(dataref="s3://another/inside")])
