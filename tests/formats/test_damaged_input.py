"""Cut and mutated input, to every parser and framing of ours. Each takes it, or refuses it by name."""

import base64
import bz2
import gzip
import json
import re
from pathlib import Path

import pytest
import zstandard
from aiokafka import TopicPartition
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from sidecar.connectors.file import checkpoint
from sidecar.connectors.kafka import batches, foreign, formats, hops, settled, waits
from sidecar.connectors.kafka.landmarks import decode_landmarks
from sidecar.deadletter import envelope
from sidecar.message import Failure, Message, RetryState
from sidecar.policy.expressions import Expression
from sidecar.policy.failures import BUILT_IN
from sidecar.policy.reading.problems import ProblemError
from sidecar.ports import Misconfigured
from sidecar.steps.decode_settings import DecodeStep
from sidecar.steps.fetch_settings import FetchStep
from sidecar.steps.formats.files import load_schema_file
from sidecar.steps.formats.reader import BadSchema
from sidecar.steps.formats.registered import compile_registered
from sidecar.steps.select_settings import SelectStep
from sidecar.steps.skip_settings import SkipStep
from sidecar.steps.verify_settings import VerifyStep
from tests.app.dialects import BATCHED, SINGLE, Talk
from tests.formats.samples import LIST, PROTO, array, compiled, logical, message_class, record, registry_step
from tests.support.damage import damaged, outcomes, reshaped, variants
from tests.support.kafka_batches import records_in, with_a_true_checksum
from tests.support.letters import letter
from tests.support.registry import avro, frame, long
from tests.support.steps import Steps

GUID = "0c1a7f0e-5b1d-4a4e-9d0a-2f6f1f3b7c11"
FIELDS = {
    "s": ("string", "héllo"),
    "u": (["null", "double", "bytes"], 1.5),
    "m": ({"type": "map", "values": array("long")}, {"a": [1, 2**40]}),
    "e": ({"type": "enum", "name": "E", "symbols": ["A", "B"]}, "B"),
    "f": ("float", 2.5),
    "t": (logical("long", "timestamp-micros"), 10**15),
    "d": (logical("int", "date"), 20_000),
    "big": (logical("bytes", "big-decimal"), avro("bytes", b"\1") + long(2)),
}
PLAIN = record(**{name: kind for name, (kind, _) in FIELDS.items()})
MEASURED = record(**{name: kind for name, (kind, _) in FIELDS.items()}, nulls=array("null"), list=LIST)
VALUE = {name: value for name, (_, value) in FIELDS.items()} | {
    "nulls": [None],
    "list": {"next": {"next": None}},
}
JSON_SCHEMA = {
    "type": "object",
    "required": ["id"],
    "properties": {"id": {"type": "string", "pattern": "^o"}},
}
READERS = {
    "1": compile_registered("AVRO", json.dumps(PLAIN), {}),
    "2": compile_registered("AVRO", json.dumps(MEASURED), {}),
    "3": compile_registered("PROTOBUF", PROTO, {}),
    "4": compile_registered("JSON", json.dumps(JSON_SCHEMA), {}),
}
READERS[GUID] = READERS["3"]


def everything():
    message = message_class(PROTO, "shop.Everything")(
        a_float=1.5,
        a_string="é",
        parts=[{"sizes": [1]}],
        counts={"a": 1},
        at={"seconds": 5},
        took={"nanos": 5},
    )
    message.extra.update({"a": [1, None]})
    message.mask.paths.append("a_b")
    message.any.Pack(message.parts[0])
    return message.SerializeToString()


def decode(*codecs, **keys):
    return DecodeStep(codecs=codecs, **keys)


def pointer(name):
    return FetchStep(store="blobs", pointer=name)


ORDER = {"id": "o1", "at": "2026-03-01T10:00:00.000+0000", "data": "aGk=", "sum": "sha256:" + "0" * 64}
SNS = {
    "Type": "Notification",
    "Message": "{}",
    "MessageAttributes": {"a": {"Type": "Binary", "Value": "aGk="}},
}
S3 = {"eventName": "ObjectCreated:Put", "s3": {"bucket": {"name": "bucket"}, "object": {"key": "a+b%2F"}}}
EXTENDED = ["software.amazon.payloadoffloading.PayloadS3Pointer", {"s3BucketName": "bucket", "s3Key": "k"}]
OBJECT = {"bucket": "bucket", "name": "k", "generation": "7"}
GCS = {"eventType": "OBJECT_FINALIZE", "bucketId": "bucket", "objectId": "k", "objectGeneration": "7"}
AUDITED = {
    "methodName": "storage.objects.create",
    "resourceName": "projects/_/buckets/bucket/objects/k",
    "status": {"code": 0},
}
AZURE = {
    "eventType": "Microsoft.Storage.BlobCreated",
    "subject": "/blobServices/default/containers/bucket/blobs/k",
    "data": {"api": "PutBlob", "previousTier": "Hot"},
}
BRIDGED = {
    "source": "aws.s3",
    "detail-type": "Object Created",
    "detail": {
        "bucket": {"name": "bucket"},
        "object": {"key": "k", "version-id": "1"},
        "reason": "PutObject",
    },
}
STEPS = {
    "avro": (registry_step(READERS), frame(1) + avro(PLAIN, VALUE)),
    "avro that is measured first": (registry_step(READERS), frame(2) + avro(MEASURED, VALUE)),
    "protobuf": (registry_step(READERS), frame(3) + long(0) + everything()),
    "registered json": (registry_step(READERS), frame(4) + json.dumps(ORDER).encode()),
    "confluent": (decode("confluent"), frame(1) + b"{}"),
    "confluent-protobuf": (decode("confluent-protobuf"), frame(GUID) + long(2) + long(1) + long(300) + b"x"),
    "json in utf-16": (decode("json"), json.dumps(ORDER).encode("utf-16")),
    "json with a mark": (decode("json"), json.dumps(ORDER).encode("utf-8-sig")),
    "sns": (decode("sns"), SNS),
    "field and base64": (decode("base64", field=Expression("body.data")), ORDER),
    "gzip": (decode("auto"), gzip.compress(b"order " * 50, mtime=0) * 2),
    "zstd": (decode("auto"), zstandard.compress(b"order " * 50) * 2),
    "bzip2": (decode("auto"), bz2.compress(b"order " * 50)),
    "time": (SkipStep(time=Expression("body.at"), ahead_by=60.0), ORDER),
    "select": (SelectStep(value=Expression("body.id")), ORDER),
    "digest": (VerifyStep(sha256=Expression("body.sum")), ORDER),
    "s3-event": (pointer("s3-event"), {"Records": [S3]}),
    "s3-event from eventbridge": (pointer("s3-event"), BRIDGED),
    "gcs-event as pushed": (pointer("gcs-event"), {"message": {"attributes": GCS}}),
    "gcs-event from eventarc": (
        pointer("gcs-event"),
        {"type": "google.cloud.storage.object.v1.finalized", "subject": "objects/k", "data": OBJECT},
    ),
    "gcs-event from an audit log": (
        pointer("gcs-event"),
        {"type": "google.cloud.audit.log.v1.written", "data": {"protoPayload": AUDITED}},
    ),
    "azure-event": (pointer("azure-event"), [AZURE]),
    "sqs-extended": (pointer("sqs-extended"), EXTENDED),
    "dataref": (pointer("dataref"), {"specversion": "1.0", "dataref": "s3://bucket/k"}),
}


@pytest.mark.parametrize("name", STEPS)
async def test_a_damaged_body_passes_its_step_or_ends_in_a_reason(name):
    step, sample = STEPS[name]
    steps = Steps(step)

    reasons = [await steps.reason(body) for body in variants(sample, 400)]

    assert reasons[0] in (None, "blob_missing", "blob_unreadable"), "the sample itself is good"
    assert {None, "schema_missing", *BUILT_IN} >= set(reasons) > {reasons[0]}


@pytest.mark.parametrize(
    ("name", "sample"),
    [
        ("gcs-event", GCS),
        ("azure-event", {"ce-type": AZURE["eventType"], "ce-subject": AZURE["subject"]}),
    ],
)
async def test_a_notices_damaged_attribute_ends_in_a_reason(name, sample):
    steps, good = Steps(pointer(name)), {key: value.encode() for key, value in sample.items()}

    reasons = {
        await steps.reason(b"{}", headers=list((good | {key: other}).items()))
        for key, value in good.items()
        for other in (None, *variants(value, 50))
    }

    assert {"blob_missing", "malformed"} <= reasons <= set(BUILT_IN)


@pytest.mark.parametrize("codec", ["registry", "confluent", "confluent-protobuf"])
async def test_a_damaged_id_header_ends_in_a_reason(codec):
    steps, body = Steps(registry_step(READERS) if codec == "registry" else decode(codec)), everything()

    reasons = {
        await steps.reason(body, headers=[("__value_schema_id", value)])
        for value in (None, *variants(frame(GUID) + long(1) + long(0)))
    }

    assert reasons == ({None, "malformed", "schema_missing"} if codec == "registry" else {None})


EVENT = {"specversion": "1.0", "id": "1", "source": "/s", "type": "t", "time": "2026-03-01T10:00:00Z"}
EVENT |= {
    "datacontenttype": "application/json",
    "data_base64": "aGk=",
    "traceparent": "00",
    "expiration": "x",
}
ANSWER = {
    "status": "RETRY",
    "statuses": [{"entryId": "a", "status": "DROP"}],
    "failures": [{"id": "a", "reason": "invalid"}],
}


@pytest.mark.parametrize("kind", [*SINGLE, *BATCHED])
def test_a_damaged_event_or_answer_still_makes_a_request_or_a_verdict(kind):
    talk, typed = Talk(kind), [("content-type", b"application/cloudevents+json")]
    for body in variants(EVENT, 100):
        assert talk.send(Message("a", body, headers=typed)).requests == 1
    for body in variants(ANSWER, 100):
        verdict = talk.verdict(200, body, {b"content-type": b"application/json"})
        failures = verdict.values() if isinstance(verdict, dict) else [verdict]
        assert all(
            each is None or (isinstance(each, Failure) and each.reason in BUILT_IN) for each in failures
        )


@pytest.mark.parametrize(
    ("name", "kind", "sample"),
    [
        ("a.avsc", "avro", record(a=["null", array(LIST)], e=FIELDS["e"][0], t=FIELDS["t"][0])),
        ("a.proto", "protobuf", PROTO.encode()),
        (
            "a.binpb",
            "protobuf",
            compiled("message A { map<string, A> all = 1; enum E { X = 0; } }").SerializeToString(),
        ),
    ],
    ids=["avsc", "proto", "descriptor set"],
)
def test_a_damaged_schema_file_is_read_or_refused_with_a_place(tmp_path, name, kind, sample):
    def load(data):
        (path := Path(tmp_path, name)).write_bytes(data)
        load_schema_file(path, kind=kind).reader.outline()

    assert min(outcomes(load, variants(sample, 100), ProblemError)) > 0


def test_a_damaged_registered_schema_is_read_or_refused():
    descriptor = compiled("message A { repeated A all = 1; }").file[0].SerializeToString()
    inputs = [
        *(("AVRO", json.dumps(each)) for each in (PLAIN, *reshaped(PLAIN))),
        *(("JSON", json.dumps(each)) for each in reshaped(JSON_SCHEMA)),
        *(("PROTOBUF", base64.b64encode(each).decode()) for each in variants(descriptor, 100)),
    ]

    assert min(outcomes(lambda each: compile_registered(*each, {}), inputs, BadSchema)) > 0


def test_a_damaged_dead_letter_is_read_or_called_unreadable():
    good = letter("m", message=Message("m", b"\xff", key=b"k", headers=[("h", b"v")], timestamp=1.0))
    assert (
        min(outcomes(envelope.decode, variants(json.loads(envelope.encode(good))), envelope.Unreadable)) > 0
    )

    stored = formats.as_original(good)
    headers = list(stored.headers)
    records = [
        batches.Record(stored.key, stored.whole(), [*headers[:at], (name, other), *headers[at + 1 :]])
        for at, (name, value) in enumerate(headers)
        for other in (None, *damaged(value, 20))
    ]
    assert min(outcomes(formats.from_original, records, envelope.Unreadable)) > 0


def test_another_systems_damaged_letter_is_still_shown():
    names = [f"kafka_dlt-original-{each}" for each in ("offset", "partition", "topic", "timestamp")]
    names += ["original_offset", "original_partition", "__connect.errors.offset"]
    for value in (*variants((2**62).to_bytes(8), 50), *variants(b"12345", 50)):
        for start in (0, 4, 6):
            found = foreign.from_foreign(Message("m", b"", headers=[(name, value) for name in names[start:]]))
            assert envelope.encode(found)


@pytest.mark.parametrize("codec", range(5))
def test_a_damaged_kafka_batch_gives_records_or_is_called_corrupt(codec):
    builder = DefaultRecordBatchBuilder(2, codec, 0, -1, -1, -1, 2**20)
    for offset in range(3):
        builder.append(offset, 1, b"key", b"value" * 20, [("h", b"v")])

    inputs = variants(bytes(builder.build()), 200)
    inputs += [with_a_true_checksum(each) for each in inputs if len(each) > 21]
    assert min(outcomes(records_in, inputs, batches.Corrupt)) > 0


def test_a_damaged_commit_note_counts_for_nothing_or_stays_within_its_own_bound():
    note = settled.encode(10, [(12, 15), (20, 30)], 3, 2000)
    found = [settled.decode(each.decode(errors="replace"), 10) for each in variants(note.encode())]
    assert {each.bound for each in found if each} == {30}
    assert None in found
    marks = [
        decode_landmarks(each.decode(errors="replace"), 10) for each in variants(b"read:1:4.2.2.77,6.1.1.9")
    ]
    assert all(mark.first < 10 for each in marks for mark in each)
    assert {len(each) for each in marks} >= {0, 2}


def test_a_damaged_commit_note_with_retries_counts_for_nothing_or_can_be_consulted():
    note = settled.encode(10, [(12, 15)], 3, 2000, "0.2.3.1800000000,4.1.1.-5.0.2", "3.9.1800000000.60")
    found = [settled.decode(each.decode(errors="replace"), 10) for each in variants(note.encode(), 1000)]

    assert (found[0].retry_at(10).attempts, len(found[0].slots)) == (3, 1)
    assert None in found
    for each in filter(None, found):
        assert [offset for offset in range(16, 40) if each.covers(offset)] == []
        assert all(state.attempts >= 0 for state in map(each.retry_at, range(40)) if state)
        assert all(part.first >= 11 for part in (*each.retries_from(11), *each.slots_from(11)))


def test_a_damaged_note_of_retries_is_read_wherever_it_has_the_form():
    for sample, form, read in (
        (b"0.2.3.1800000000,4.1.1.-5.0.2", waits.STRETCHES_FORM, waits.decode_stretches),
        (b"-3.9.1800000000.60,2.1.5.0", waits.SLOTS_FORM, waits.decode_slots),
    ):
        texts = [each.decode(errors="replace") for each in variants(sample)]
        found = [each for text in texts if re.fullmatch(form, text) for each in read(text, 10)]
        assert len(found) > 2
        assert all(each.first <= each.following for each in found)


def test_a_damaged_retry_header_is_no_hop_or_one_that_is_safe_to_act_on():
    record = hops.as_record(Message("m", b""), TopicPartition("t", 0), "g", RetryState(1, 1e9), 1e9)
    values = variants(json.loads(record.headers[-1][1]))
    found = [hops.hop_of(batches.Record(None, b"", [(hops.HEADER, each)])) for each in values]

    assert found[0]
    assert None in found
    assert all(hop.id.isprintable() and hop.state.attempts >= 0 for hop in found if hop)


@pytest.mark.parametrize(
    "beyond",
    [None, checkpoint.Beyond({"a": RetryState(1, 1e9, 0, 2)}, checkpoint.START.after(b"a"), [0])],
    ids=["version 1", "version 2"],
)
def test_a_damaged_checkpoint_is_read_or_stops_the_source_with_a_remedy(tmp_path, beyond):
    checkpoint.save(
        path := tmp_path / "checkpoint", checkpoint.Checkpoint(generation=2, inode=7, beyond=beyond)
    )

    def load(data):
        path.write_bytes(data)
        found = checkpoint.load(path)
        for mark in (found.mark, *([found.beyond.reached] if found.beyond else [])):
            assert mark.after(b"line").is_just_after(mark)

    assert min(outcomes(load, variants(json.loads(path.read_bytes()), 100), Misconfigured)) > 0
