"""RabbitMQ's traps, through the command."""

import json

import pytest

from tests.support.app import HANG, Answer
from tests.support.processes import unique
from tests.support.rabbitmq_server import RabbitMqServer
from tests.support.scenes import (
    MESSAGES,
    PAUSED,
    QUICK,
    RETRIES,
    bad,
    bodies_of,
    good,
    rejecting_bad,
    wait_settled,
)
from tests.support.systems.rabbitmq import RabbitMqSinkRig, RabbitMqSourceRig


def test_kills_lost_connections_and_an_absent_app_never_reach_the_delivery_limit(
    sidecar, app, rabbitmq_server
):
    source, user = RabbitMqSourceRig(rabbitmq_server, quorum=True, delivery_limit=1), unique("user")
    source.publish(good(5))
    app.script = lambda request: HANG
    entry = source.policy | {"url": rabbitmq_server.add_user(user)}
    run = sidecar.start(sidecar.policy(entry, outage={"release_after": "100ms"}, shutdown_timeout="100ms"))
    assert "delivery limit" in run.wait_event("quorum_queue")["detail"]

    def lose_the_app():
        releases = len(run.events("released"))
        app.stop()
        run.wait_for(lambda: len(run.events("released")) > releases, "the release")
        app.start()

    def cut():
        rabbitmq_server.cut_connections(user)

    for fault in [run.restart, cut, lose_the_app] * 2:
        run.wait_metric("sidecar_pending_messages", 5)
        if fault is cut:  # Or a request from before it could pass for one from after it.
            run.wait_for(lambda: app.in_flight == 5, "the app to have all five")
        tried = len(app.requests)
        fault()
        run.wait_for(lambda tried=tried: len(app.requests) > tried, "the messages to come again")
    run.wait_metric("sidecar_pending_messages", 5)
    run.kill()
    app.script = None
    run.start()
    wait_settled(source)

    assert set(app.bodies) == set(good(5))
    assert len({request.id for request in app.requests}) == 5
    assert sidecar.letters() == []


def test_retries_wait_in_the_sidecar_and_may_outnumber_the_delivery_limit(sidecar, app, rabbitmq_server):
    source = RabbitMqSourceRig(rabbitmq_server, quorum=True, delivery_limit=0)
    source.publish(bad(1))
    app.script = rejecting_bad(500)
    sidecar.drain(
        sidecar.policy(source, failures={"app_error": QUICK | {"attempts": 22}}, outage={"after": 99})
    )

    assert [request.attempt for request in app.requests] == list(range(1, 23))
    assert (
        min(after.at - before.at for before, after in zip(app.requests, app.requests[1:], strict=False))
        > 0.009
    )
    assert (bodies_of(sidecar.letters()), source.unsettled()) == (bad(1), 0)


@pytest.mark.parametrize(("quorum", "attempt"), [(False, 1), (True, 2)], ids=["classic", "quorum"])
def test_only_a_quorum_queue_counts_across_a_restart(sidecar, app, rabbitmq_server, quorum, attempt):
    source = RabbitMqSourceRig(rabbitmq_server, quorum)
    source.publish(bad(1))
    app.script = rejecting_bad(500)
    run = sidecar.start(sidecar.policy(source, failures={"app_error": {"backoff": "1h"}}))
    run.wait_metric(RETRIES, 1)
    run.restart().wait_metric(RETRIES, 1)
    assert [request.attempt for request in app.requests] == [1, attempt]


@pytest.mark.parametrize("quorum", [False, True], ids=["classic", "quorum"])
def test_a_retry_that_outlasts_the_consumer_timeout_keeps_its_attempts(sidecar, app, rabbitmq_server, quorum):
    limit = {"delivery_limit": 1} if quorum else {}
    source = RabbitMqSourceRig(rabbitmq_server, quorum, consumer_timeout=300, **limit)
    named, nameless = bad(2)
    source.put([(named, {"message_id": "1"}), (nameless, {}), (nameless, {})])
    app.script = lambda request: Answer(500, hang=request.attempt == 3)
    failures = {"app_error": {"attempts": 3, "backoff": ["1500ms"]}}
    run = sidecar.start(sidecar.policy(source, failures=failures))
    run.wait_for(lambda: len(run.events("consumer_timeout")) >= 2, "two timeouts")
    app.script = rejecting_bad(500)
    app.release()
    source.publish(good(1))
    wait_settled(source)

    # Any of them is repeated if its ack crosses one of the broker's timeouts.
    assert set(app.bodies) == set(good(1))
    assert [request.attempt for request in app.requests_for(named)][:3] == [1, 2, 3]
    assert bodies_of(sidecar.letters()[:3]) == [named, nameless, nameless]
    assert {letter["attempts"] for letter in sidecar.letters()[:3]} == {3}
    assert not run.events("outage_started")


def test_letters_in_a_quorum_queue_survive_listing_and_are_replayed_and_removed(
    sidecar, app, rabbitmq_source
):
    sink = RabbitMqSinkRig(rabbitmq_source.server, quorum=True, delivery_limit=0)
    rabbitmq_source.publish(bad(3))
    app.script = rejecting_bad()
    policy = sidecar.policy(rabbitmq_source, sink=sink)
    sidecar.drain(policy)
    for _ in range(2):
        listed = sidecar.command("dlq", "list", policy, "--format", "json")
        assert bodies_of(map(json.loads, listed.stdout.splitlines())) == bad(3)
        assert "delivery limit" in listed.stderr

    app.script = lambda request: 422 if request.body == bad(1)[0] else 200
    assert "2 accepted, 1 failed again" in sidecar.command("dlq", "replay", policy, "--remove").stdout
    left = sink.letters()
    assert (bodies_of(left), sorted(letter["replays"] for letter in left)) == (bad(1) * 2, [0, 1])
    assert left[0]["consumer"] == left[0]["origin"]["queue"] == rabbitmq_source.queue


def test_a_reply_is_published_before_the_ack(sidecar, app, rabbitmq_source, rabbitmq_sink):
    def script(request):
        correlation = request.header("Sidecar-Header-amqp-correlation-id")
        headers = {"Content-Type": "text/plain", "Sidecar-Header-amqp-correlation-id": correlation}
        return Answer(200, headers, body=b"pong")

    app.script = script
    rabbitmq_sink.break_()
    rabbitmq_source.put([(b"ping", {"correlation_id": "c-1"})])
    run = sidecar.start(
        sidecar.policy(rabbitmq_source, sinks={"out": rabbitmq_sink}, deliver={"reply": "out"})
    )
    run.wait_metric(PAUSED, 1, cause="sink")
    assert rabbitmq_source.unsettled() == 1
    rabbitmq_sink.mend()
    wait_settled(rabbitmq_source)

    [got] = rabbitmq_sink.peek()
    assert (got.body, got.properties.correlation_id, got.properties.content_type) == (
        b"pong",
        "c-1",
        "text/plain",
    )
    assert len(app.requests) == 1


def test_a_binding_that_feeds_dead_letters_back_is_reported(sidecar, app, rabbitmq_source, rabbitmq_sink):
    route = {"exchange": unique("exchange"), "routing_key": "dead"}
    for rig in rabbitmq_source, rabbitmq_sink:
        rig.bind(route["exchange"])
    rabbitmq_source.publish([b"bad"])
    app.script = lambda request: 422 if request.body == b"bad" else 200
    run = sidecar.start(sidecar.policy(rabbitmq_source, sink=rabbitmq_sink.policy | route))
    assert "`dlq`" in run.wait_event("sink_feeds_source", level="error")["detail"]


def test_doctor_names_each_trouble_and_takes_nothing(sidecar, rabbitmq_source, rabbitmq_quorum_source):
    server, classic, quorum = rabbitmq_source.server, rabbitmq_source.policy, rabbitmq_quorum_source.policy
    rabbitmq_quorum_source.publish(good(2))
    sink = RabbitMqSinkRig(server, quorum=True)
    other = RabbitMqSourceRig(server, quorum=True).policy
    sources = {
        "classic": classic | {"deliver": {"reply": "replies"}},
        "quorum": quorum | {"failures": {"app_error": {"backoff": ["1h"]}}},
        "reader": other | {"url": server.add_user(write="")},
        "missing": classic | {"queue": "missing"},
        "denied": RabbitMqSourceRig(server).policy | {"url": server.add_user(read="")},
    }
    sinks = {
        "replies": sink.policy | {"exchange": "amq.topic", "routing_key": "reply.x"},
        "no_queue": sink.policy | {"routing_key": "gone"},
        "no_exchange": sink.policy | {"exchange": "gone"},
        "unreadable": sink.policy | {"exchange": "amq.topic", "routing_key": "dead.x"},
        "unwritable": sink.policy | {"url": server.add_user(write="")},
    }
    result = sidecar.command(
        "doctor", sidecar.policy(sink=sink, sources=sources, sinks=sinks), "--format", "json"
    )
    lines = [json.loads(line) for line in result.stdout.splitlines()]

    troubles = [(line["part"], line["level"], line["text"]) for line in lines if line["level"] != "pass"]
    expected = [
        ("source quorum", "warn", "delivery limit"),
        ("source quorum", "warn", "consumer_timeout"),
        ("source reader", "warn", "may not publish a fresh copy"),
        ("source missing", "fail", "no queue 'missing'"),
        ("source denied", "fail", "read access"),
        ("sink no_queue", "fail", "no queue 'gone'"),
        ("sink no_exchange", "fail", "no exchange 'gone'"),
        ("sink unreadable", "warn", "no queue 'dead.x'"),
        ("sink unwritable", "fail", "write access"),
        ("sink unwritable", "warn", "may not publish a fresh copy"),
    ]
    assert [trouble[:2] for trouble in troubles] == [each[:2] for each in expected], result
    assert all(each[2] in trouble[2] for each, trouble in zip(expected, troubles, strict=True)), troubles
    assert "classic queue" in result.stdout
    assert "open-sesame" not in result.stdout + result.stderr
    assert [got.method.redelivered for got in rabbitmq_quorum_source.peek()] == [False, False]
    assert (result.returncode, sink.unsettled()) == (1, 0)


def test_validate_names_each_mistake(sidecar):
    source = {"type": "rabbitmq", "url": "amqp://localhost", "queue": "orders"}
    sink = {"type": "rabbitmq", "url": "amqp://user:hunter2@127.0.0.1:5672/%2F", "routing_key": "dead"}
    cases = {
        "feeds source": {"routing_key": "orders"},
        "sink `dlq` feeds": {"exchange": "x", "queue": "orders"},
        "must name a queue": {"routing_key": ""},
        "messages go to the queue `dead`": {"queue": "other"},
        "certificates go under `tls`": {"url": "amqps://user:hunter2@host?no_verify_ssl=1"},
        "percent-encode": {"url": "amqp://user:1/hunter2@host"},
        "amqp://host:port": {"url": "https://host:15672"},
        "127 letters": {"exchange": "né"},
        "ok": {"url": "amqp://localhost/other", "routing_key": "orders"},
    }
    paths = [
        sidecar.policy(source, sink=sink | each, name=f"{n}.yaml") for n, each in enumerate(cases.values())
    ]
    result = sidecar.command("validate", *paths)
    lines = (result.stdout + result.stderr).splitlines()
    for n, words in enumerate(cases):
        assert [line for line in lines if f"{n}.yaml:" in line and words in line], (words, lines)
    assert "routing_key: orders" in "".join(lines)
    assert "hunter2" not in "".join(lines)


def test_an_alarm_holds_up_only_dead_letters_and_a_crash_of_the_broker_loses_nothing(sidecar, app, tmp_path):
    with RabbitMqServer(tmp_path / "broker") as server:
        source, sink = RabbitMqSourceRig(server, quorum=True), RabbitMqSinkRig(server)
        server.save_queues()
        source.publish([*bad(1), *good(50)])
        app.script = rejecting_bad()
        server.set_alarm(True)
        run = sidecar.start(sidecar.policy(source, sink=sink))
        run.wait_metric(PAUSED, 1, cause="sink")
        run.wait_for(lambda: "low on memory" in run.output(), "the log to name the alarm")
        wait_settled(source, left=1)
        server.set_alarm(False)
        wait_settled(source)
        assert sink.unsettled() in (1, 2), "tries made during the alarm must not pile up"

        app.script = lambda request: Answer(delay=0.5)
        source.publish(good(60, start=50))
        app.wait_requests(52)
        server.kill()
        run.wait_metric(PAUSED, 1, cause="broker")
        app.script = None
        server.start()
        run.wait_for(lambda: set(app.bodies) == set(good(110)), "every message")
        wait_settled(source)
        assert set(bodies_of(sink.letters())) == set(bad(1))
        assert run.metric(MESSAGES, outcome="dead_lettered") == 1
