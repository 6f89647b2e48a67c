"""`tracing`: a span for each attempt, in the message's trace, and the app's spans under it."""

import json
import socket
import sys

import pytest

from tests.deploy.example_apps import accepts_connections
from tests.support.app import HANG, Answer
from tests.support.collector import Collector
from tests.support.kafka import KafkaSinkRig
from tests.support.kafka_tiers import TieredRig
from tests.support.processes import Process
from tests.support.rigs import Out

PRODUCER = "b7ad6b7169203331"
QUICK = {"app_error": {"attempts": 2, "backoff": "1ms"}}
TRACED_APP = """
import sys, uvicorn
from fastapi import FastAPI
from opentelemetry import baggage, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider, app = TracerProvider(), FastAPI()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))

@app.post("/")
async def take():
    trace.get_current_span().set_attribute("tenant", baggage.get_baggage("tenant"))

FastAPIInstrumentor.instrument_app(app, tracer_provider=provider)
uvicorn.run(app, uds=sys.argv[1])
"""


@pytest.fixture
def collector():
    with Collector() as collector:
        yield collector


def trace(number):
    return f"{number:032x}"


def traceparent(number, flags="01"):
    return f"00-{trace(number)}-{PRODUCER}-{flags}"


def traced(body, number, *headers, flags="01"):
    return Out(body, None, (("traceparent", traceparent(number, flags).encode()), *headers))


def stories(collector):
    """Each trace's attempts, in order."""
    told = {}
    for span in collector.spans:
        ending = (span["sidecar.attempt"], span["sidecar.outcome"], span["sidecar.reason"], span.error)
        told.setdefault(span.trace_id, []).append(ending)
    return told


def test_each_attempt_is_a_consumer_span_under_the_messages_traceparent(sidecar, app, nats_source, collector):
    answers = {b"bad": [Answer(422, body=b"no")], b"old": [410], b"flaky": [500, 200], b"busy": [503, 200]}
    app.script = lambda request: answers[request.body].pop(0) if request.body in answers else None
    nats_source.publish(traced(body, n) for n, body in enumerate([b"good", *answers, b"x" * 99], 1))
    nats_source.publish([traced(b"unsampled", 7, flags="00")])
    failures = {**QUICK, "ignored": {"dead_letter": "drop"}}
    source = {**nats_source.policy, "max_message_size": 50}
    policy = sidecar.policy(source, tracing={"endpoint": collector.url}, failures=failures)
    policy.edit(name="orders")
    run = sidecar.drain(policy)  # With the usual five seconds between exports, so all of them go at the end.

    assert stories(collector) == {
        trace(1): [(1, "accepted", None, None)],
        trace(2): [(1, "dead_lettered", "invalid", "HTTP 422: no")],
        trace(3): [(1, "dropped", "ignored", None)],
        trace(4): [(1, "retry", "app_error", "HTTP 500"), (2, "accepted", None, None)],
        trace(5): [
            (1, "postponed", "outage", "the try met an outage, and spent no attempt"),
            (1, "accepted", None, None),
        ],
        trace(6): [(1, "dead_lettered", "too_large", "the message is over max_message_size (50B)")],
    }
    spans = collector.spans
    assert {(s.name, s.kind, s.parent_id) for s in spans} == {
        (f"process {nats_source.stream}", "CONSUMER", PRODUCER)
    }
    [unsampled] = app.requests_for(b"unsampled")
    assert unsampled.header("traceparent")[3:35] == trace(7)
    assert unsampled.header("traceparent").endswith("-00")
    named = [request.all("traceparent") for request in app.requests if request is not unsampled]
    assert sorted(named) == sorted([f"00-{s.trace_id}-{s.id}-01"] for s in spans if s.trace_id != trace(6))

    [rejected] = [span for span in spans if span.trace_id == trace(2)]
    [line] = run.events("dead_lettered", reason="invalid")
    assert line["trace_id"] == trace(2)
    assert rejected.resource["service.name"] == "orders"
    assert rejected.attributes == {
        "messaging.system": "nats",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": nats_source.stream,
        "messaging.consumer.group.name": nats_source.policy["durable"],
        "messaging.message.id": line["id"],
        "messaging.message.body.size": 3,
        "http.response.status_code": 422,
        "error.type": "invalid",
        "sidecar.source": "main",
        "sidecar.attempt": 1,
        "sidecar.outcome": "dead_lettered",
        "sidecar.reason": "invalid",
        "sidecar.step": "deliver",
    }
    assert {path for path, _, _ in collector.requests} == {"/v1/traces"}


def test_fastapis_own_instrumentation_continues_the_trace(sidecar, nats_source, collector, socket_folder):
    path = socket_folder / "traced.sock"
    command = [sys.executable, "-c", TRACED_APP, path]
    nats_source.publish([traced(b"{}", 1, ("baggage", b"tenant=acme"))])
    with Process(command, sidecar.folder / "app.log", lambda: accepts_connections(path), collector.env):
        policy = sidecar.policy(nats_source, app={"socket": str(path)}, tracing=True)
        run = sidecar.start(policy, env=collector.env)
        run.wait_for(lambda: {"CONSUMER", "SERVER"} <= {span.kind for span in collector.spans}, "both spans")
    by_kind = {span.kind: span for span in collector.spans}
    ours, theirs = by_kind["CONSUMER"], by_kind["SERVER"]
    assert (ours.trace_id, ours.parent_id) == (trace(1), PRODUCER)
    assert (theirs.trace_id, theirs.parent_id, theirs["tenant"]) == (trace(1), ours.id, "acme")


def test_a_message_with_no_traceparent_keeps_one_trace_through_retries_and_a_replay(sidecar, app, collector):
    app.script = lambda request: None if request.header("Sidecar-Replay") else 500
    policy = sidecar.policy(sidecar.lines([b"a", b"b"]), tracing=True, failures=QUICK)
    env = collector.env | {"OTEL_SERVICE_NAME": "named", "OTEL_EXPORTER_OTLP_HEADERS": "x-team=orders"}
    logged = {line["trace_id"] for line in sidecar.drain(policy, env=env).events("dead_lettered")}
    assert sidecar.command("dlq", "replay", policy, env=env).returncode == 0

    told = stories(collector)
    assert set(told) == logged
    assert [[outcome for _, outcome, _, _ in story] for story in told.values()] == [
        ["retry", "dead_lettered", "accepted"]
    ] * 2
    assert {(span.parent_id, span.resource["service.name"]) for span in collector.spans} == {("", "named")}
    assert [span["sidecar.replays"] for span in collector.spans[-2:]] == [1, 1]
    assert {headers["x-team"] for _, headers, _ in collector.requests} == {"orders"}


def test_hops_and_replies_stay_in_the_messages_trace(sidecar, app, kafka_server, collector):
    source, replies = TieredRig(kafka_server, [1]), KafkaSinkRig(kafka_server)
    source.publish([traced(b"ours", 1), traced(b"theirs", 2), b"untraced"])
    own = f"00-{trace(2)}-{'a' * 16}-01"

    def script(request):
        headers = {"traceparent": own} if request.body == b"theirs" else {}
        return Answer(200 if request.attempt == 2 else 500, headers, b"re: " + request.body)

    app.script = script
    failures = {"app_error": {"attempts": 2, "backoff": ["1s"]}}
    policy = sidecar.policy(source, tracing=True, failures=failures, sinks={"out": replies})
    policy.edit(deliver={"reply": "out"})
    run = sidecar.start(policy, env=collector.env)
    run.wait_for(lambda: len(collector.spans) == 6, "a span for each attempt")

    assert len(source.hops(1)) == 3
    told = stories(collector)
    assert [[ending[:2] for ending in story] for story in told.values()] == [
        [(1, "retry"), (2, "accepted")]
    ] * 3
    assert {trace(1), trace(2)} < told.keys()
    assert {
        record.value(): dict(record.headers())["traceparent"].decode() for record in replies.records()
    } == {
        b"re: ours": app.requests_for(b"ours")[-1].header("traceparent"),
        b"re: theirs": own,
        b"re: untraced": app.requests_for(b"untraced")[-1].header("traceparent"),
    }
    places = {
        (s.name, s["messaging.destination.partition.id"], s["messaging.kafka.offset"])
        for s in collector.spans
    }
    assert places == {(f"process {source.topic}", "0", offset) for offset in range(3)}
    assert [run.metric(f"sidecar_{name}_total") for name in ("retry_hops", "replies")] == [3, 3]


def test_batches_and_events_name_each_messages_span(sidecar, app, collector):
    event = {"specversion": "1.0", "id": "1", "source": "/", "type": "t", "traceparent": traceparent(1)}
    deliveries = {
        "batch": {"batch": True},
        "bulk": {"batch": True, "protocol": "dapr"},
        "event": {"protocol": "cloudevents"},
        "dapr": {"protocol": "dapr"},
    }
    sources = {
        name: sidecar.lines([json.dumps(event).encode()], f"{name}.jsonl") | {"deliver": deliver}
        for name, deliver in deliveries.items()
    }

    def script(request):
        statuses = [
            {"entryId": one["entryId"], "status": "SUCCESS"} for one in request.json.get("entries", ())
        ]
        return Answer(body=json.dumps({"statuses": statuses}).encode())

    app.script = lambda request: script(request) if request.body else None
    sidecar.drain(sidecar.policy(sources=sources, tracing={"endpoint": f"{collector.url}/v1/traces"}))
    requests = {request.header("Sidecar-Source"): request for request in app.requests}
    assert {span["sidecar.source"]: f"00-{trace(1)}-{span.id}-01" for span in collector.spans} == {
        "batch": requests["batch"].json["messages"][0]["traceparent"],
        "bulk": requests["bulk"].json["entries"][0]["metadata"]["traceparent"],
        "event": requests["event"].header("traceparent"),
        "dapr": requests["dapr"].header("traceparent"),
    }
    assert {path for path, _, _ in collector.requests} == {"/v1/traces"}


def test_a_reload_turns_tracing_on_and_off_and_sets_the_sample(sidecar, app, file_source, collector):
    policy = sidecar.policy(file_source, shutdown_timeout="100ms")
    run = sidecar.start(policy, env=collector.env)
    app.script = lambda request: HANG if request.body == b"last" else None
    for edits, tracing in enumerate([{"sample": 0.25}, False, {"sample": 1}], 1):
        policy.edit(tracing=tracing)  # With a SIGHUP too, it could be reloaded twice.
        run.wait_for(lambda edits=edits: len(run.events("policy_reloaded")) >= edits, "the reload")
        file_source.publish([b"%d" % edits] * 100)
        run.wait_metric("sidecar_messages_total", 100 * edits, outcome="accepted")
    file_source.publish([b"last"])
    app.wait_requests(301)
    assert run.stop() == 0

    def sampled(body):
        return [(request.header("traceparent") or "none")[-2:] for request in app.requests_for(body)]

    assert 5 < sampled(b"1").count("01") < 50
    assert (sampled(b"2"), sampled(b"3")) == (["ne"] * 100, ["01"] * 100)
    outcomes = [span["sidecar.outcome"] for span in collector.spans]
    assert sorted(outcomes) == ["accepted"] * (sampled(b"1").count("01") + 100) + ["released"]


def test_a_collector_that_hangs_or_refuses_holds_up_no_message(sidecar, app, file_source, collector):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        endpoint = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        policy = sidecar.policy(sidecar.lines([b"{}"] * 3000, "many.jsonl"), tracing={"endpoint": endpoint})
        run = sidecar.drain(policy, env={"OTEL_EXPORTER_OTLP_TIMEOUT": "3600"})  # It ends all the same.
    assert len(app.accepted) == 3000

    collector.status = 401
    run = sidecar.start(sidecar.policy(file_source, tracing=True), env=collector.env)
    file_source.publish([b"{}"])
    run.wait_event("tracing_failed")
    collector.status = 200
    file_source.publish([b"{}"])
    run.wait_event("tracing_resumed")


@pytest.mark.parametrize(
    ("variables", "warning"),
    [
        ({"OTEL_SDK_DISABLED": "TRUE"}, None),
        ({"OTEL_TRACES_EXPORTER": "none"}, None),
        ({"OTEL_BSP_MAX_QUEUE_SIZE": "-1"}, "max_queue_size"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc", "OTEL_TRACES_SAMPLER": "always_off"}, "ask for grpc"),
    ],
)
def test_otel_variables_can_stop_spans_but_never_messages(sidecar, app, collector, variables, warning):
    run = sidecar.drain(sidecar.policy(sidecar.lines([b"{}"]), tracing=True), env=collector.env | variables)
    assert (len(app.accepted), collector.spans) == (1, [])
    assert [warning in line["detail"] for line in run.events("tracing_failed")] == [True] * bool(warning)


def test_without_tracing_the_log_has_the_trace_id_and_no_tracing_code_runs(sidecar, app):
    sns = {"Message": "", "MessageAttributes": {"traceparent": {"Type": "String", "Value": traceparent(2)}}}
    bodies = [{"specversion": "1.0", "traceparent": traceparent(1)}, sns, {"traceparent": traceparent(3)}]
    app.script = lambda request: 422
    lines = sidecar.lines([json.dumps(body).encode() for body in bodies])
    run = sidecar.drain(sidecar.policy(lines, deliver={"concurrency": 1}))
    assert [line.get("trace_id") for line in run.events("dead_lettered")] == [trace(1), trace(2), None]

    def calls(messages):
        """Into the files that trace or redact, by a run that accepts so many messages."""
        policy = sidecar.policy(sidecar.lines([b"{}"] * messages, f"{messages}.jsonl"), admin=False)
        command = [sys.executable, "-c", COUNTED, "run", policy.path, "--until-idle"]
        with Process(command, sidecar.folder / f"{messages}.log") as process:
            assert process.child.wait(120) == 0
        return json.loads(process.output().splitlines()[-1])

    app.script = lambda request: None
    few, many = calls(1), calls(200)
    assert few == many
    assert few["calls"] > 0
    assert not few["imported"]


COUNTED = """
import atexit, json, re, sys
from sidecar.cli.main import main
import sidecar.cli.run

calls, ours = [], re.compile(r"sidecar/.*(trac|span|otlp|screening|redact)").search
sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_filename))
atexit.register(lambda: print(json.dumps({
    "calls": sum(bool(ours(name[name.rfind("sidecar/"):])) for name in list(calls)),
    "imported": any(name.startswith("opentelemetry") for name in sys.modules),
})))
main()
"""


def test_the_trace_that_a_pubsub_client_or_an_amqp_event_names_is_continued(
    sidecar, app, pubsub_source, collector
):
    for number, prefix in enumerate(["googclient_", "cloudEvents_"], 1):
        headers = ((f"{prefix}traceparent", traceparent(number).encode()), (f"{prefix}tracestate", b"a=b"))
        pubsub_source.publish([Out(b"{}", None, headers)])
    run = sidecar.start(sidecar.policy(pubsub_source, tracing=True), env=collector.env)
    run.wait_for(lambda: len(collector.spans) == 2, "both spans")
    assert {(span.trace_id, span.parent_id) for span in collector.spans} == {
        (trace(number), PRODUCER) for number in (1, 2)
    }
    assert {request.header("tracestate") for request in app.requests} == {"a=b"}
    names = [collector.spans[0][f"messaging.destination.{name}"] for name in ("name", "subscription.name")]
    assert names == [each.rpartition("/")[2] for each in (pubsub_source.topic, pubsub_source.subscription)]


def test_the_timeout_is_in_milliseconds_and_a_short_queue_is_allowed(sidecar, app):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "300",
            "OTEL_BSP_MAX_QUEUE_SIZE": "100",
            "OTEL_BSP_SCHEDULE_DELAY": "20",
        }
        run = sidecar.start(sidecar.policy(sidecar.lines([b"a"]), tracing=True), env=env)
        assert "the collector takes no spans" in run.wait_event("tracing_failed")["detail"]
