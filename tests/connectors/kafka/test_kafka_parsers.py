"""Batches with a true checksum around lengths that lead outside them, and batches from before Kafka 0.11."""

import gzip
import struct
import zlib

import pytest
from aiokafka.record.legacy_records import LegacyRecordBatchBuilder
from aiokafka.record.util import encode_varint

from sidecar.connectors.kafka import batches, slices
from tests.support.damage import outcomes, variants
from tests.support.kafka_batches import records_in, with_a_true_checksum


def varints(*numbers):
    encoded = bytearray()
    for number in numbers:
        encode_varint(number, encoded.append)
    return bytes(encoded)


def behind_an_odd_header_name(fields, missing=0):
    """The first record makes the slower reader take over. The second is `fields`, and claims more."""
    first = batches.encode([batches.Record(None, b"first", [("\udcff", b"")])], 0)
    second = varints(len(fields) + missing) + fields
    return with_a_true_checksum(first[:57] + struct.pack(">i", 2) + first[61:] + second)


def old_record(value, codec=0, timestamp=0):
    checked = struct.pack(">bbqii", 1, codec, timestamp, -1, len(value)) + value
    return struct.pack(">qiI", 9, 4 + len(checked), zlib.crc32(checked)) + checked


def old_wrapper(records):
    return old_record(gzip.compress(records), codec=1)


def old_records(version, codec=0):
    builder = LegacyRecordBatchBuilder(version, codec, 2**20)
    for offset in range(3):
        builder.append(offset, timestamp=5, key=b"key" if offset else None, value=b"value %d" % offset)
    built = bytes(builder.build())
    return struct.pack(">q", 2) + built[8:] if codec else built  # A broker gives a wrapper its last offset.


def test_a_record_behind_an_odd_header_name_is_read():
    first, second = records_in(behind_an_odd_header_name(varints(0, 0, 1, -1, 2) + b"hi" + varints(0)))
    assert (first.headers, second.offset, second.value) == ([("\udcff", b"")], 1, b"hi")


@pytest.mark.parametrize(
    "before", [(), (-1,), (-1, -1, 1), (-1, -1, 2, 0)], ids=["key", "value", "header name", "header value"]
)
def test_a_length_far_past_the_batch_is_corrupt(before):
    with pytest.raises(batches.Corrupt):
        records_in(behind_an_odd_header_name(varints(0, 0, 1, *before, 2**46)))


def test_a_record_whose_last_header_is_cut_off_is_not_offered():
    [batch] = batches.split(behind_an_odd_header_name(varints(0, 0, 1, -1, -1, 1, 0, 5), missing=5), None, 0)
    records = batches.decode(batch, 0)
    assert next(records).value == b"first"
    with pytest.raises(batches.Corrupt):
        next(records)


def test_a_batch_shorter_than_its_header_is_corrupt():
    stump = with_a_true_checksum(batches.encode([batches.Record(None, b"", [])], 0)[:30])
    with pytest.raises(batches.Corrupt):
        list(batches.split(stump, None, 0))


@pytest.mark.parametrize(("version", "codec"), [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (1, 3)])
def test_the_old_formats_are_read(version, codec):
    time = 5 if version else None
    assert [
        (r.offset, r.timestamp, r.key, r.value, r.headers) for r in records_in(old_records(version, codec))
    ] == [
        (0, time, None, b"value 0", []),
        (1, time, b"key", b"value 1", []),
        (2, time, b"key", b"value 2", []),
    ]


@pytest.mark.parametrize("length", [-12, -(2**31), 2**31 - 1])
def test_an_old_record_with_an_impossible_length_is_corrupt(length):
    records = old_records(1)
    with pytest.raises(batches.Corrupt):
        records_in(old_wrapper(records[:8] + struct.pack(">i", length) + records[12:]))


def test_an_old_record_may_have_no_timestamp():
    assert [record.timestamp for record in records_in(old_record(b"", timestamp=-1))] == [None]


def test_old_snappy_that_claims_gigabytes_is_refused_before_they_are_allocated():
    with pytest.raises(batches.Corrupt) as raised:
        records_in(old_record(b"\xff\xff\xff\xff\x0f\x00a", codec=2))
    assert "impossible size" in str(raised.value.__cause__ or raised.value.__context__)


def in_transaction(offset, record, *, control=False, codec=0):
    plain = batches.encode([record], 0, stamp=(7, 0, 0))
    records = gzip.compress(plain[61:]) if codec else plain[61:]
    flags = 0x10 | (0x20 if control else 0) | codec
    return with_a_true_checksum(
        struct.pack(">q", offset) + plain[8:22] + bytes([flags]) + plain[23:61] + records
    )


@pytest.mark.parametrize("codec", [0, 1], ids=["plain", "gzip"])
def test_an_abort_marker_ends_its_transaction_compressed_or_not(codec):
    aborted = in_transaction(0, batches.Record(None, b"aborted", []))
    marker = in_transaction(1, batches.Record(bytes(4), bytes(6), []), control=True, codec=codec)
    kept = in_transaction(2, batches.Record(None, b"kept", []))
    assert list(batches.split(aborted + marker + kept, [(7, 0)], 0)) == [(1, b""), (2, b""), (3, kept)]


def test_a_marker_that_inflates_past_the_largest_message_is_corrupt(monkeypatch):
    monkeypatch.setattr(slices, "largest_message", lambda: 2**16)
    marker = in_transaction(0, batches.Record(bytes(4), bytes(2**23), []), control=True, codec=1)
    with pytest.raises(batches.Corrupt):
        list(batches.split(marker, None, 0))


def test_damaged_old_records_are_read_or_called_corrupt():
    inputs = variants(old_records(1))
    assert min(outcomes(records_in, [*inputs, *map(old_wrapper, inputs)], batches.Corrupt)) > 0
