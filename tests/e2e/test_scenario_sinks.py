"""A dead letter is stored whole before its message is acknowledged."""

import json
import resource
import time

from tests.support.app import Answer
from tests.support.kafka import KafkaSinkRig
from tests.support.matrix import each_broker, pairs, sources
from tests.support.nats import NatsSinkRig
from tests.support.rigs import Out
from tests.support.scenes import (
    GIVEN_UP,
    MIB,
    PAUSED,
    bad,
    bodies_of,
    body_of,
    good,
    rejecting_bad,
    stored_bytes,
    wait_settled,
)


@pairs("source sink", "file file", "nats nats", "kafka kafka", "kafka s3", "sqs sqs", further=True)
def test_nothing_is_acknowledged_until_the_sink_confirms(sidecar, app, source, sink):
    app.script = rejecting_bad()
    sink.break_()
    source.publish(bad(3))
    run = sidecar.start(sidecar.policy(source, sink=sink.policy | {"timeout": "2s"}))
    run.wait_metric(PAUSED, 1, cause="sink")
    time.sleep(0.3)  # Several writes fail.
    assert (source.unsettled(), run.metric(GIVEN_UP), run.events("dead_lettered")) == (3, 0, [])

    sink.mend()
    wait_settled(source)
    assert set(bodies_of(sink.letters())) == set(bad(3))
    assert (run.metric(GIVEN_UP), run.metric(PAUSED)) == (3, 0)
    assert len(app.requests) == 3, "only the write is retried"


def test_a_full_disk_holds_the_ack_and_leaves_no_torn_letter_in_the_way(sidecar, app, nats_source, file_sink):
    """A limit on file size stands in for the disk: a write stops part of the way through."""
    app.script = rejecting_bad()
    file_sink.put_raw(b"x" * MIB)
    run = sidecar.start(sidecar.policy(nats_source, sink=file_sink))
    usual = resource.prlimit(run.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(run.pid, resource.RLIMIT_FSIZE, (MIB + 100, usual[1]))
    nats_source.publish(bad(3))
    run.wait_metric(PAUSED, 1, cause="sink")
    assert nats_source.unsettled() == 3

    resource.prlimit(run.pid, resource.RLIMIT_FSIZE, usual)
    wait_settled(nats_source)
    whole = [
        line for line in file_sink.path.read_bytes().splitlines() if len(line) > 100 and line[:1] == b"{"
    ]
    assert bodies_of(map(json.loads, whole)) == bad(3)


@pairs("source sink", "nats nats", "kafka kafka", "sqs sqs", "rabbitmq rabbitmq")
def test_a_message_at_the_size_limit_goes_whole_to_the_next_sink(sidecar, app, source, sink, s3_sink):
    app.script = lambda request: 422
    largest = b"x" * source.largest
    source.publish([largest, b"small"])
    run = sidecar.start(
        sidecar.policy(source, sink=sink, sinks={"spill": s3_sink}, dead_letter=["dlq", "spill"])
    )
    wait_settled(source)

    assert bodies_of(s3_sink.letters()) == [largest]
    # RabbitMQ refuses by closing the channel, which can cost the other letter its confirm.
    copies = (1, 2) if sink.kind == "rabbitmq" else (1,)
    assert bodies_of(sink.letters()) in [[b"small"] * count for count in copies]
    assert (run.metric(GIVEN_UP, sink="dlq"), run.metric(GIVEN_UP, sink="spill"), run.metric(PAUSED)) == (
        1,
        1,
        0,
    )


@pairs("source sink", "nats nats", "sqs sqs", "rabbitmq rabbitmq")
def test_a_messages_own_headers_stop_no_write_and_a_second_pass_adds_nothing(sidecar, app, source, sink):
    app.script = lambda request: 422
    if source.kind == "nats":
        headers = (("Nats-Msg-Id", b"taken"), ("Nats-Expected-Stream", source.stream.encode()))
        sink.server.publish([(f"{sink.stream}.other", b"an earlier message", headers[:1])])
    else:
        headers = tuple((f"attribute-{n}", b"value") for n in range(10))
    source.publish([Out(b"rejected", headers=headers)])
    policy = sidecar.policy(source, sink=sink)
    sidecar.drain(policy)
    [first] = sink.letters()
    assert dict(headers).items() <= {
        (name, stored_bytes(value)) for name, value in first["message"]["headers"]
    }

    replay = sidecar.command("dlq", "replay", policy)
    again = [letter for letter in sink.letters() if letter["replays"] == 1]
    assert [(letter["id"], letter["message"]) for letter in again] == [(first["id"], first["message"])], (
        replay
    )


def test_a_kafka_dead_letter_does_not_grow_with_each_pass(sidecar, app, kafka_source):
    app.script = lambda request: 422
    first, second = KafkaSinkRig(kafka_source.server), KafkaSinkRig(kafka_source.server)
    kafka_source.publish([b"filler", Out(b"rejected", key=b"k", headers=(("own", b"1"),), partition=0)])
    sidecar.drain(sidecar.policy(kafka_source, sink=first))
    sidecar.drain(sidecar.policy(kafka_source.policy | {"topics": first.topic}, sink=second))

    [once], [twice] = (
        [record for record in sink.records() if record.key() == b"k"] for sink in (first, second)
    )
    names = sorted(name for name, _ in once.headers())
    assert sorted(name for name, _ in twice.headers()) == names == sorted(set(names))
    assert once.value() == twice.value() == b"rejected"
    expected = {
        "own": b"1",
        "sidecar-reason": b"invalid",
        "sidecar-severity": b"error",
        "sidecar-attempts": b"1",
    }
    expected |= {"original_partition": b"0", "original_offset": b"1"}
    assert expected.items() <= dict(once.headers()).items()


@pairs("source sink", "file file", "file s3", "nats nats", "kafka kafka", "sqs sqs_fifo", further=True)
def test_any_error_page_becomes_a_short_clean_detail(sidecar, app, source, sink):
    pages = {
        b"markup": b"<html>\r\n<h1>Bad\tinput</h1>\r\n\r\nEvil: header\n" + b"<p>more</p>\n" * 20_000,
        b"binary": b"\x1b[2J\x00\xff\xfe\xed\xa0\x80\xef\xbf\xbf" * 1000,
    }
    app.script = lambda request: Answer(422, body=pages[request.body])
    source.publish(list(pages))
    run = sidecar.start(sidecar.policy(source, sink=sink))
    wait_settled(source)

    details = {body_of(letter): letter["detail"] for letter in sink.letters()}
    assert details.keys() == pages.keys()
    assert "<h1>Bad input</h1>" in details[b"markup"]
    for detail in details.values():
        assert "422" in detail
        assert detail.isprintable()
        assert len(detail) <= 1100
    assert {line["detail"] for line in run.events("dead_lettered")} == set(details.values())


@each_broker
def test_validate_refuses_a_sink_that_feeds_its_source(sidecar, source):
    entry = source.policy
    if source.kind == "file":
        sink = {"type": "file", "path": entry["path"]}
    elif source.kind == "nats":
        entry = entry | {"subject": f"{source.stream}.*"}
        sink = {"type": "nats", "servers": entry["servers"], "subject": f"{source.stream}.dead"}
    elif source.kind == "kafka":
        sink = {"type": "kafka", "servers": entry["servers"], "topic": source.topic}
    else:
        sink = getattr(source, "feeding_sink", entry)
    result = sidecar.command("validate", sidecar.policy(entry, sink=sink))

    assert result.returncode == 1
    assert all(word in result.stdout + result.stderr for word in ("policy.yaml:", "dlq", "main"))


def test_run_refuses_a_loop_that_only_the_broker_knows_of(sidecar, app, nats_source):
    nats_source.publish(bad(1))
    sink = NatsSinkRig(nats_source.server).policy | {"subject": f"{nats_source.stream}.dead"}
    run = sidecar.start(sidecar.policy(nats_source, sink=sink), ready=False)

    assert run.wait() in (1, 2)
    assert f"{nats_source.stream}.dead" in run.output()
    assert (app.requests, nats_source.unsettled()) == ([], 1)


@sources(only="nats sqs pubsub")
def test_a_delivery_cap_at_the_threshold_is_warned_of(sidecar, app, source):
    if source.kind == "nats":
        setting = "max_deliver"
        source.set_consumer(max_deliver=5)
    else:
        setting = "maxReceiveCount" if source.kind == "sqs" else "maxDeliveryAttempts"
        source.cap_deliveries(5)
    source.publish(good(1))
    run = sidecar.start(sidecar.policy(source))
    app.wait_accepted(1)
    assert [line for line in run.events(level="warning", source="main") if setting in json.dumps(line)]


def test_a_secret_that_the_app_echoes_across_the_end_of_the_detail_is_masked_whole(sidecar, app):
    secret = "s3cret-0123456789-abcdefghij"
    app.script = lambda request: Answer(422, body=b"x" * 1000 + secret.encode())
    policy = sidecar.policy(sidecar.lines([b"{}"]), app={"headers": {"Authorization": secret}})
    run = sidecar.drain(policy)

    [letter] = sidecar.letters()
    assert 1000 < len(letter["detail"]) <= 1024
    assert secret[:6] not in letter["detail"] + run.output()
