"""Inputs that could freeze or kill the sidecar, through the real command.

`FULL_SIZE=1` runs the long forms, and `-s` prints each peak.
"""

import base64
import json
import os
import re
import resource
import signal
from hashlib import sha256
from pathlib import Path

import pytest
import zstandard
from aiokafka.record.memory_records import MemoryRecords

from sidecar.deadletter import envelope
from sidecar.memory import system
from tests.support.app import HANG, Answer
from tests.support.footprint import (
    BACKTRACKING,
    MIB,
    SLOW_TO_MATCH,
    ConfinedRun,
    Watch,
    footprint,
    records,
    workers,
)
from tests.support.kafka import KafkaSourceRig
from tests.support.processes import ROOT, unique, wait_until
from tests.support.rigs import Out

FULL_SIZE = bool(os.environ.get("FULL_SIZE"))
PATIENCE = 1200 if FULL_SIZE else 200
LIMIT = 256 * MIB
GUAC = ROOT / "configs" / "guac"
FETCH_AND_CHECK = [{"fetch": {"store": "blobs", "key": "body.key"}}, {"validate": "schema.json"}]

pytestmark = pytest.mark.timeout(PATIENCE + 120)


def ended(run):
    return run.metric("sidecar_messages_total") or 0


def see_through(run, count, limit=LIMIT):
    """Waits for `count` outcomes, with the limit held, `/healthz` answering and SIGTERM obeyed."""
    with Watch(run) as watch:
        run.wait_for(lambda: ended(run) >= count, lambda: f"{count} outcomes, not {ended(run)}", PATIENCE)
    assert watch.peak < limit
    assert watch.longest_stall < 1
    assert run.stop() == 0


def limited(sidecar, source=None, **changes):
    return sidecar.start(sidecar.policy(source, memory_limit="256MiB", **changes))


def blobs_policy(sidecar, file_store, blobs, **changes):
    for key, blob in blobs.items():
        file_store.put(key, blob)
    sidecar.write("schema.json", {"type": "array"})
    source = sidecar.lines([b'{"key":"%b"}' % key.encode() for key in blobs])
    return sidecar.policy(source, store=file_store, steps=FETCH_AND_CHECK, **changes)


def forget_bodies(request):
    request.body = b"%d" % len(request.body)


def reasons(sidecar):
    return [(letter["reason"], letter["detail"]) for letter in sidecar.letters()]


MIXED_BLOBS = {
    "records": lambda: records(21_000_000),
    "text": lambda: b'["%b"]' % (b"x" * 21_000_000),
    "small": lambda: b"[]",
}
DOES_NOT_FIT = ("too_large", "even alone, its steps don't fit in memory_limit (256MiB)")


def test_a_blob_is_too_large_only_if_it_really_does_not_fit(sidecar, app, file_store):
    app.script = forget_bodies
    blobs = {key: make() for key, make in MIXED_BLOBS.items()}

    see_through(sidecar.start(blobs_policy(sidecar, file_store, blobs, memory_limit="256MiB")), 3)

    assert sorted(map(int, app.bodies)) == [2, 21_000_004]
    assert reasons(sidecar) == [DOES_NOT_FIT]


def test_the_limit_is_found_from_a_real_control_group(sidecar, app, file_store):
    app.script = forget_bodies
    policy = blobs_policy(sidecar, file_store, {key: make() for key, make in MIXED_BLOBS.items()})

    with ConfinedRun(policy, sidecar.folder / "confined.log", LIMIT) as run:
        see_through(run.start(), 3)

    assert len(app.accepted) == 2
    assert reasons(sidecar) == [DOES_NOT_FIT]


def test_blobs_that_fit_alone_are_all_delivered_when_they_come_together(sidecar, app, file_store):
    app.script = forget_bodies
    blobs = {f"text-{number}": b'["%b"]' % (b"x" * 25 * MIB) for number in range(6)}
    blobs |= {"records": records(7 * MIB), "small": records(2 * MIB)}
    policy = blobs_policy(sidecar, file_store, blobs, memory_limit="256MiB", max_pending={"bytes": "1GiB"})

    see_through(sidecar.start(policy), len(blobs))

    assert not reasons(sidecar)


def sbom(size):
    def component(number):
        name = f"library-{number}"
        return {
            "type": "library",
            "bom-ref": f"pkg:npm/{name}@1.{number}.0",
            "name": name,
            "version": f"1.{number}.0",
            "purl": f"pkg:npm/{name}@1.{number}.0",
            "hashes": [{"alg": "SHA-256", "content": sha256(name.encode()).hexdigest()}],
            "licenses": [{"license": {"id": "MIT"}}],
        }

    block = json.dumps([component(number) for number in range(1000)], separators=(",", ":"))[1:-1]
    components = ",".join([block] * (size // len(block) + 1))
    return f'{{"bomFormat":"CycloneDX","specVersion":"1.6","components":[{components}]}}'.encode()


@pytest.mark.parametrize("enough", [True, False], ids=["the README's limit", "256MiB"])
def test_a_30_mib_sbom_goes_through_guac_or_ends_as_too_large(sidecar, app, nats_server, enough):
    advised = re.search(r"memory limit of (\d+) MiB", (GUAC / "README.md").read_text())
    limit = int(advised[1]) if enough else 256
    document, blobs, name = sbom(30 * MIB), sidecar.folder / "blobs", unique("guac")
    key = f"sha256_{sha256(document).hexdigest()}"
    blobs.mkdir()
    (blobs / key).write_bytes(b'{"Blob":"%b"}' % base64.b64encode(document))
    nats_server.add_stream(name, [f"{name}.collected"])
    nats_server.add_stream(f"{name}-dead", [f"dead.{name}"])
    nats_server.publish([(f"{name}.collected", json.dumps({"subject": key}).encode(), ())])
    for file in GUAC.glob("*.json"):
        sidecar.write(file.name, file.read_text())
    policy = sidecar.write("guac.yaml", f"{(GUAC / 'folder.yaml').read_text()}\nmemory_limit: {limit}MiB\n")
    env = {
        "APP_SOCKET": str(app.socket),
        "NATS_URL": nats_server.url,
        "GUAC_STREAM": name,
        "GUAC_SUBJECT": f"{name}.collected",
        "GUAC_BLOBS": str(blobs),
        "DEAD_LETTER_SUBJECT": f"dead.{name}",
        "DEAD_LETTER_FILE": str(sidecar.dead_letters),
    }
    run = sidecar.start(policy, env=env)

    see_through(run, 1, limit * MIB)

    assert [len(body) for body in app.bodies] == [(blobs / key).stat().st_size] * enough
    assert [(line["reason"], line["detail"]) for line in run.events("dead_lettered")] == [DOES_NOT_FIT] * (
        not enough
    )


def test_tiny_messages_that_decode_to_megabytes_leave_the_loop_free(sidecar, app):
    count = 450 if FULL_SIZE else 16
    body = base64.b64encode(zstandard.compress(b'{"items":[%b{}]}' % (b'{"a":1},' * 375_000)))
    sidecar.write("schema.json", {"required": ["id"]})
    steps = [{"decode": ["base64", "zstd"]}, {"validate": "schema.json"}]

    see_through(limited(sidecar, sidecar.lines([body] * count), steps=steps), count)

    assert reasons(sidecar) == [("invalid", 'body: required: "id" is missing')] * count


def slow_policy(sidecar, **changes):
    sidecar.write("schema.json", BACKTRACKING)
    source = sidecar.lines([SLOW_TO_MATCH, b'["fine"]'])
    return sidecar.policy(source, steps=[{"validate": "schema.json"}], **changes)


def test_a_slow_pattern_ends_at_step_timeout(sidecar, app):
    see_through(sidecar.start(slow_policy(sidecar, step_timeout="300ms", memory_limit="256MiB")), 2)

    assert app.bodies == [b'["fine"]']
    assert reasons(sidecar) == [("too_large", "its steps computed for longer than step_timeout (300ms)")]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_a_slow_pattern_holds_up_no_other_message_and_its_worker_ends_with_the_sidecar(sidecar, app, number):
    run = sidecar.start(slow_policy(sidecar, step_timeout="1h", shutdown_timeout="100ms"))
    app.wait_accepted(1)
    started = workers(run.pid)

    run.signal(number)

    assert run.wait() == (0 if number == signal.SIGTERM else -number)
    assert len(started) == 2
    wait_until(lambda: not any(system.usage(pid).resident for pid in started), "the workers to end")
    assert not sidecar.letters()


def test_dead_letters_of_16_mb_of_nuls_are_written(sidecar, app):
    app.script = lambda request: forget_bodies(request) or 422
    count = 8 if FULL_SIZE else 3

    see_through(limited(sidecar, sidecar.lines([bytes(16_000_000)] * count)), count)

    assert [letter["reason"] for letter in sidecar.letters()] == ["invalid"] * count


def test_a_line_far_over_max_message_size_is_dead_lettered_whole(sidecar, app):
    see_through(limited(sidecar, sidecar.lines([b"x" * 60 * MIB, b"{}"])), 2)

    [letter] = sidecar.letters()
    assert (letter["reason"], len(letter["message"]["body"])) == ("too_large", 60 * MIB)


@pytest.mark.parametrize("protocol", ["native", "dapr"])
def test_16_answers_of_15_mib_at_once_are_all_read(sidecar, app, protocol):
    answer = Answer(body=b'{"status":"SUCCESS","echo":%b}' % records(15 * MIB), hang=True)
    app.script = lambda _: answer
    run = limited(sidecar, sidecar.lines([b"{}"] * 16), deliver={"protocol": protocol})
    app.wait_requests(16)
    app.release()

    see_through(run, 16)

    assert len(app.requests) == 16
    assert not sidecar.letters()


def test_large_messages_in_batches_are_all_delivered(sidecar, app):
    app.script = forget_bodies
    count, body = 40 if FULL_SIZE else 12, b'"%b"' % (b"x" * 8 * MIB)

    see_through(limited(sidecar, sidecar.lines([body] * count), deliver={"batch": {"size": 10}}), count)

    assert [int(request.body) > 8 * MIB for request in app.requests] == [True] * count


def test_an_ordered_batch_does_not_wait_for_memory_that_its_own_head_holds(sidecar, app, file_store):
    blobs = {"head": records(MIB), "needs-it-all": records(21_000_000), "last": b"[1]"}
    deliver = {"ordering": "partition", "batch": {"size": 10, "bytes": "64MiB"}}
    policy = blobs_policy(sidecar, file_store, blobs, memory_limit="256MiB", deliver=deliver)

    see_through(sidecar.start(policy), 3)

    assert app.bodies == [blobs["head"], b"[1]"]
    assert reasons(sidecar) == [DOES_NOT_FIT]


def test_status_names_the_limit_when_it_is_what_holds_messages_back(sidecar, app):
    app.script = lambda request: forget_bodies(request) or HANG
    roomy = {"max_pending": {"bytes": "1GiB"}, "deliver": {"concurrency": 500}}
    run = sidecar.start(sidecar.policy(sidecar.lines([bytes(MIB)] * 60), memory_limit="160MiB", **roomy))

    run.wait_metric("sidecar_held_back", 1, bound="memory_limit")
    assert "memory_limit" in sidecar.command("status", run.url).stdout
    assert len(app.requests) < 60

    app.script = forget_bodies
    app.release()
    see_through(run, 60, 160 * MIB)


def test_a_limit_that_leaves_no_room_is_warned_of_and_small_messages_still_pass(sidecar, app):
    run = sidecar.drain(sidecar.policy(sidecar.lines([b"{}"] * 3000), memory_limit="48MiB"))

    assert len(app.accepted) == 3000
    assert "memory_limit (48MiB)" in run.events("memory_low")[0]["detail"]


def test_work_waits_while_no_worker_can_start(sidecar, app, file_source):
    sidecar.write("schema.json", BACKTRACKING)
    # Each new interpreter imports this, and fails as it would with its files half upgraded.
    broken = sidecar.folder / "broken"
    sidecar.write("sitecustomize.py", f"import os\nif os.path.exists({str(broken)!r}): os._exit(1)\n")
    steps, outage = [{"validate": {"schema": "schema.json", "when": "size > `2`"}}], {"blame_after": "1s"}
    policy = sidecar.policy(file_source, steps=steps, outage=outage)
    run = sidecar.start(policy, env={"PYTHONPATH": str(sidecar.folder)})
    broken.touch()

    file_source.publish([b'["needs a worker"]'] * 20)
    run.wait_metric("sidecar_paused", 1, cause="worker")
    file_source.publish([b"[]"])
    app.wait_accepted(1)
    broken.unlink()

    app.wait_accepted(21)
    run.wait_metric("sidecar_paused", 0, cause="worker")
    assert "a worker could not start" in run.events("outage_started", cause="worker")[0]["detail"]
    assert not sidecar.letters()


def test_a_replay_obeys_step_timeout_too(sidecar, app):
    app.script = lambda _: 422
    sidecar.drain(sidecar.policy(sidecar.lines([SLOW_TO_MATCH])))

    replay = sidecar.command("dlq", "replay", slow_policy(sidecar, step_timeout="100ms"))

    assert "too_large" in replay.stdout + replay.stderr


COMPRESSED = {"compression_type": "zstd", "batch_size": 1 << 30, "linger_ms": 500}
MEGABYTE = b'"%b"' % (b"x" * 1_000_000)


def test_250_partitions_that_each_hold_a_compressed_megabyte(sidecar, app, kafka_server):
    app.script = forget_bodies
    source = KafkaSourceRig(kafka_server, 250, spread=True)
    source.publish([MEGABYTE] * 250, **COMPRESSED)

    see_through(limited(sidecar, source), 250)

    assert len(app.accepted) == 250


def test_one_compressed_batch_of_250_megabytes(sidecar, app, kafka_server):
    app.script = forget_bodies
    source = KafkaSourceRig(kafka_server, 1)
    source.publish([MEGABYTE] * 250, **COMPRESSED | {"message_max_bytes": 10**9, "linger_ms": 5000})

    see_through(limited(sidecar, source), 250)

    assert len(app.accepted) == 250


def test_the_letter_of_a_record_too_large_to_read_still_has_it(sidecar, app, kafka_server):
    source, value = KafkaSourceRig(kafka_server, 1), b"x" * 40 * MIB
    source.publish([value, b"{}"], **COMPRESSED | {"message_max_bytes": 10**9})

    see_through(limited(sidecar, source), 2)

    [letter] = [envelope.decode(line) for line in sidecar.dead_letters.read_bytes().splitlines()]
    batch = MemoryRecords(dict(letter.message.headers)["unread-record-batch"]).next_batch()
    assert (letter.reason, app.bodies) == ("too_large", [b"{}"])
    assert next(iter(batch)).value == value


def test_records_with_1500_tiny_headers(sidecar, app, kafka_server):
    app.script = lambda request: request.headers.clear()
    count, headers = 2500 if FULL_SIZE else 500, [(f"h{number}", b"v1") for number in range(1500)]
    source = KafkaSourceRig(kafka_server, 1)
    source.publish([Out(b"{}", headers=headers)] * count, compression_type="zstd", batch_size=1_000_000)

    see_through(limited(sidecar, source), count)

    assert not sidecar.letters()


def test_50_busy_kafka_sources_share_the_limit(sidecar, app, kafka_server):
    app.script = lambda request: forget_bodies(request) or HANG
    source, each = (
        KafkaSourceRig(kafka_server, 1, session_timeout=30, max_poll_interval=60),
        60 if FULL_SIZE else 40,
    )
    source.publish([b"x" * 100_000] * each, batch_size=1_000_000)
    sources = {f"s{number}": source.policy | {"group": unique("group")} for number in range(50)}
    run = limited(sidecar, sources=sources)

    with Watch(run) as filling:
        run.wait_for(lambda: len({request.header("Sidecar-Source") for request in app.requests}) == 50, "all")
    app.script = forget_bodies
    app.release()
    see_through(run, 50 * each)

    assert filling.peak < LIMIT
    assert not sidecar.letters()


@pytest.fixture
def state(tmp_path):
    return {"SIDECAR_STATE_DIR": str(tmp_path / "state")}


def test_a_message_that_kills_the_sidecar_is_named_and_ends_after_twice_running_alone(
    sidecar, app, file_store, state
):
    killer = records(30_000_000)[:-1] + b"," + SLOW_TO_MATCH[1:]  # So its step is still running at the kill.
    policy = blobs_policy(sidecar, file_store, {"killer": killer, "small": b"[]"}, step_timeout="1h")
    sidecar.write("schema.json", BACKTRACKING)
    named = []
    for _ in range(3):
        run = sidecar.start(policy, env=state)
        # As a node that is short of memory would, at a limit that the sidecar can't know of.
        wait_until(lambda: footprint(run.pid) > 150 * MIB, "it to grow")  # noqa: B023
        run.kill()
        named.append([(line["id"], line["kills_alone"]) for line in run.events("suspected")])
    assert not sidecar.letters()

    run = sidecar.drain(policy, env=state)

    [letter] = sidecar.letters()
    assert named == [[], [(letter["id"], 0)], [(letter["id"], 1)]]
    assert run.events("suspected", id=letter["id"], source="main", kills_alone=2)
    assert letter["reason"] == "too_large"
    assert "killed twice" in letter["detail"]
    assert set(app.bodies) == {b"[]"}


def test_kills_from_outside_blame_no_message(sidecar, app, state):
    app.script = lambda _: HANG
    large = b'["%b"]' % (b"1" * 12 * MIB)
    sidecar.write("schema.json", BACKTRACKING)
    source = sidecar.lines([large, b'["fine"]', SLOW_TO_MATCH])
    steps = [
        {"validate": {"schema": "schema.json", "when": "size < `1000000`"}},
        {"skip": {"when": "body.a"}},
    ]
    policy = sidecar.policy(source, steps=steps)

    for starts in range(1, 5):
        run = sidecar.start(policy, env=state)
        app.wait_requests(2 * starts)
        assert not run.events("suspected")
        run.kill()

    assert not sidecar.letters()


def test_after_a_crash_in_native_code_the_last_message_is_tried_in_a_worker_and_cleared(sidecar, app, state):
    app.script = lambda _: HANG
    sidecar.write("schema.json", {"type": "array"})
    policy = sidecar.policy(sidecar.lines([b"[]"]), steps=[{"validate": "schema.json"}])
    run = sidecar.start(policy, env=state)
    app.wait_requests(1)
    resource.prlimit(run.pid, resource.RLIMIT_CORE, (0, 0))
    run.signal(signal.SIGSEGV)
    run.wait()
    app.script = None

    run = sidecar.start(policy, env=state)
    app.wait_accepted(1)

    assert run.events("suspected", id=app.accepted[0].id)
    assert workers(run.pid)
    assert run.stop() == 0
    assert not list(Path(state["SIDECAR_STATE_DIR"]).iterdir())
