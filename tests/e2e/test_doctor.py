"""`sidecar doctor` as a whole. Each connector's own findings are provoked beside its other tests."""

import json
import socket

import pytest

from tests.support.nats import NatsServer, NatsSourceRig, NatsStoreRig

DAY = 86400
FETCH = [{"fetch": {"store": "blobs", "key": "body.key"}}]


def doctor(sidecar, policy, *flags, code):
    """Each part's findings, as lines of `level: text; fix`."""
    result = sidecar.command("doctor", policy, "--format", "json", *flags)
    assert (result.returncode, result.stderr) == (code, ""), result.stdout
    parts = {}
    for finding in map(json.loads, result.stdout.splitlines()):
        assert finding["level"] == "pass" or finding["fix"], finding
        line = "{level}: {text}; {fix}\n".format(**finding)
        parts[finding["part"]] = parts.get(finding["part"], "") + line
    return parts


def test_every_kind_of_part_passes_when_healthy_and_is_left_as_it_was(
    sidecar, app, nats_source, kafka_source, sqs_source, nats_sink, kafka_sink, s3_sink, s3_store
):
    sources = {"nats": nats_source, "kafka": kafka_source, "sqs": sqs_source}
    sinks = {"nats": nats_sink, "kafka": kafka_sink, "s3": s3_sink}
    for source in sources.values():
        source.publish([b"waiting"])
    policy = sidecar.policy(sources=sources, sinks=sinks, store=s3_store, dead_letter=[*sinks, "dlq"])

    parts = doctor(sidecar, policy, "--timeout", "2m", code=0)
    named = [
        "app",
        "store blobs",
        "sink dlq",
        *(f"source {n}" for n in sources),
        *(f"sink {n}" for n in sinks),
    ]
    assert sorted(part for part, findings in parts.items() if "pass: " in findings) == sorted(named)
    assert [source.unsettled() for source in sources.values()] == [1, 1, 1]
    assert [sink.letters() for sink in sinks.values()] == [[], [], []]
    assert (app.requests, sidecar.dead_letters.exists(), s3_store.objects()) == ([], False, {})


def test_a_delivery_cap_below_the_attempts_fails_with_its_fix(sidecar, nats_server):
    result = sidecar.command("doctor", sidecar.policy(NatsSourceRig(nats_server, max_deliver=3)))
    lines = result.stdout.splitlines()
    [at] = [n for n, line in enumerate(lines) if line.startswith("  fail  ")]
    assert (result.returncode, "max_deliver" in lines[at], lines[at + 1].split()[0]) == (1, True, "fix:")
    assert lines[-1].endswith("1 fail")


def test_a_bucket_that_expires_before_its_messages_is_named_as_the_cause_of_orphans(
    sidecar, nats_server, s3_store
):
    rule = {"ID": "tidy", "Status": "Enabled", "Filter": {"Prefix": ""}, "Expiration": {"Days": 7}}
    s3_store.client.put_bucket_lifecycle_configuration(
        Bucket=s3_store.bucket, LifecycleConfiguration={"Rules": [rule]}
    )
    sources = {
        name: NatsSourceRig(nats_server, stream={"max_age": days * DAY}).policy | {"steps": FETCH}
        for name, days in {"long": 30, "short": 2}.items()
    }
    parts = doctor(sidecar, sidecar.policy(sources=sources, store=s3_store), code=0)
    long, short = (parts[f"orphans of source {name} in store blobs"] for name in sources)
    assert long.startswith("warn: blobs expire after 7 days but messages are kept 30 days")
    assert short.startswith("pass: blobs expire after 7 days and messages are kept 2 days")


def test_a_backlog_older_than_the_object_stores_ttl_is_named(sidecar, nats_server, nats_source):
    nats_source.publish([b"waiting"])
    store = NatsStoreRig(nats_server, max_age=0.1)
    parts = doctor(sidecar, sidecar.policy(nats_source, store=store, steps=FETCH), code=0)
    orphans = parts["orphans of source main in store blobs"]
    assert "messages are kept for ever" in orphans
    assert "so its blob may be gone already" in orphans


def test_a_server_that_hangs_fails_at_the_deadline_and_hides_nothing_else(sidecar, own_nats_server):
    policy = sidecar.policy(NatsSourceRig(own_nats_server))
    own_nats_server.freeze()
    parts = doctor(sidecar, policy, "--timeout", "1s", code=1)
    assert parts["source main"].startswith("fail: no answer within 1s")
    assert parts["sink dlq"].startswith("pass")


def test_a_wrong_password_fails_without_being_shown(sidecar, tmp_path):
    with NatsServer(tmp_path / "nats", "authorization {user: ops, password: right}") as server:
        source = {"type": "nats", "stream": "S", "durable": "d"}
        source["servers"] = server.url.replace("//", "//ops:hunter2-wrong@")
        findings = doctor(sidecar, sidecar.policy(source), code=1)["source main"]
    assert (findings.startswith("fail"), "`auth`" in findings, "hunter2" in findings) == (True, True, False)


@pytest.mark.parametrize(
    ("state", "fix"),
    [
        ("unmounted", "mount"),
        ("absent", "listen on this very path"),
        ("file", "not a socket"),
        ("stale", "left over"),
    ],
)
def test_the_fix_for_an_app_that_is_away_fits_the_state_of_its_socket(sidecar, socket_folder, state, fix):
    path = socket_folder / ("unmounted/other.sock" if state == "unmounted" else "other.sock")
    if state == "file":
        path.touch()
    elif state == "stale":
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(path))
    findings = doctor(sidecar, sidecar.policy(sidecar.lines([]), app={"socket": path}), code=1)["app"]
    assert (findings.startswith("fail"), fix in findings) == (True, True)


def test_what_can_be_wrong_with_files(sidecar, file_store, tmp_path):
    absent = tmp_path / "unmounted" / "file"
    policy = sidecar.policy(
        sidecar.lines([b"{}"]) | {"steps": FETCH, "max_message_size": "500GiB"},
        store=file_store,
        sources={
            "absent": {"type": "file", "path": absent, "checkpoint": absent.with_name("checkpoint")},
            "damaged": sidecar.lines([b"[", b'  {"a": 1}'], "array.json") | {"checkpoint": "torn"},
            "looped": sidecar.lines([], "looped.jsonl") | {"dead_letter": "link"},
        },
        stores={"absent": {"type": "file", "path": absent.parent}},
        sinks={
            "absent": {"type": "file", "path": absent.with_name("dead")},
            "device": {"type": "file", "path": "/dev/null"},
            "link": {"type": "file", "path": "link.jsonl"},
        },
    )
    sidecar.write("torn", '{"version": 1, "mess')
    (tmp_path / "link.jsonl").hardlink_to(tmp_path / "looped.jsonl")

    parts = doctor(sidecar, policy, code=1)
    for part, level, words in [
        ("source main", "warn", "a restart starts over"),
        ("source absent", "fail", "can't read"),
        ("source absent", "fail", "fail: the folder"),
        ("source damaged", "fail", "is not JSON Lines"),
        ("source damaged", "fail", "is damaged"),
        ("source looped", "fail", "would loop"),
        ("store absent", "fail", "doesn't exist"),
        ("sink absent", "fail", "doesn't exist"),
        ("sink device", "fail", "isn't durable"),
        ("sink dlq", "warn", "MiB are free"),
        ("orphans of source main in store blobs", "pass", "blobs don't expire"),
    ]:
        assert any(line.startswith(level) and words in line for line in parts[part].splitlines()), parts[part]
    assert not absent.parent.exists()
