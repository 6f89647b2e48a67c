"""Record batches as they are on the wire: checked and filtered on arrival, decoded one record at a time."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.default_records import DefaultRecordBatchBuilder, _DefaultRecordBatchBuilderPy

from sidecar.connectors.kafka.parsers import parse, parse_with_any_header_names
from sidecar.connectors.kafka.slices import LARGEST_SHARED, is_compressed, slices
from sidecar.message import Headers

_FRAME = struct.Struct(">qi")  # The first offset, and the length of what follows.
_EXTENT = struct.Struct(">23xi30xi")  # The last offset's distance from the first, and the count of records.
_EPOCH = struct.Struct(">12xib")  # The epoch of the leader that wrote it, and the format's version.

Batch = tuple[int, bytes]  # The offset after it, and its bytes: none where it holds nothing to deliver.


class Record(NamedTuple):
    """A record to write."""

    key: bytes | None
    value: bytes | None
    headers: Headers


class Corrupt(Exception):
    """Offsets from `first` can't be read. `following` is where to go on; None forbids skipping."""

    def __init__(self, cause: str, first: int, following: int | None) -> None:
        super().__init__(cause)
        self.first = first
        self.following = following


def split(data: bytes, aborted: Iterable[tuple[int, int]] | None, position: int) -> Iterator[Batch]:
    """The whole batches of a fetch from `position`. Raises `Corrupt` after giving the good ones before it."""
    aborts = sorted(aborted or (), key=lambda abort: -abort[1])
    aborting: set[int] = set()
    start, size = 0, len(data)
    while size - start >= _FRAME.size:
        first, length = _FRAME.unpack_from(data, start)
        end = start + _FRAME.size + length
        if end > size:
            return  # A fetch ends wherever its size runs out.
        if length <= 0:
            raise Corrupt("a batch has an impossible length", position, None)
        raw = data[start:end]
        try:
            batch = parse(raw)
            if not batch.validate_crc():
                raise errors.CorruptRecordException
            is_marker = batch.is_transactional and batch.is_control_batch
            ends_abort = is_marker and _is_abort(raw)
        except MemoryError:
            raise
        except Exception:  # Its version isn't under the checksum, and each parser has errors of its own.
            raise Corrupt("a batch fails its checksum", position, _past(data, start, end, position)) from None
        if batch.is_transactional:
            while aborts and aborts[-1][1] <= first:
                aborting.add(aborts.pop()[0])
            if ends_abort:
                aborting.discard(batch.producer_id)
            if batch.producer_id in aborting:
                raw = b""
        if batch.next_offset > position:
            position = batch.next_offset
            yield position, b"" if batch.is_control_batch else raw
        start = end


def _is_abort(raw: bytes) -> bool:
    """A marker is one small record, so a compressed one is inflated no further than its first slice."""
    start = next(iter(slices(raw))) if is_compressed(raw) else raw
    if start is None:
        raise ValueError("a marker is impossibly large")
    return any(ControlRecord.parse(marker.key) == ABORT_MARKER for marker in parse(start))


def _past(data: bytes, start: int, end: int, position: int) -> int:
    """Where a damaged batch ends. Its own header may lie, so the answer errs on the near side."""
    following = 0
    if len(data) - end >= _FRAME.size:
        following = _FRAME.unpack_from(data, end)[0]
    elif end - start >= _EXTENT.size:
        distance, count = _EXTENT.unpack_from(data, start)
        following = _FRAME.unpack_from(data, start)[0] + min(distance + 1, count)
    return max(following, position + 1)


def leader_epoch(raw: bytes) -> int:
    """-1 in the formats before Kafka 0.11, which have none."""
    epoch, version = _EPOCH.unpack_from(raw)
    return int(epoch) if version >= 2 and epoch >= 0 else -1


def decode(batch: Batch, position: int) -> Iterator[Any]:
    """aiokafka's records, from `position` on, with None wherever other work should get a turn.

    Raises `Corrupt`.
    """
    following, raw = batch
    if not raw:
        return
    try:
        for part in slices(raw) if is_compressed(raw) else (raw,):
            if part is None:
                yield None
            elif part is not raw and len(part) > LARGEST_SHARED:
                # No reference stays here, or each partition that waits for room would hold a large record.
                lone = _all_records(part)
                del part
                if lone[0].offset >= position:
                    position = lone[0].offset + 1
                    yield lone.pop()
                lone.clear()
            else:
                try:
                    for record in parse(part):
                        if record.offset >= position:
                            position = record.offset + 1
                            yield record
                except UnicodeDecodeError:
                    for record in parse_with_any_header_names(part):
                        if record.offset >= position:
                            position = record.offset + 1
                            yield record
    except errors.UnsupportedCodecError as error:
        raise Corrupt(f"a batch's compression isn't supported: {error}", position, None) from None
    except MemoryError:
        raise Corrupt("a batch doesn't fit in memory", position, None) from None
    except Exception as error:  # Each codec has errors of its own.
        raise Corrupt(f"a batch can't be decoded: {type(error).__name__}", position, following) from None


def _all_records(raw: bytes) -> list[Any]:
    try:
        return list(parse(raw))
    except UnicodeDecodeError:
        return list(parse_with_any_header_names(raw))


def encode(records: Sequence[Record], timestamp: int, stamp: tuple[int, int, int] = (-1, -1, -1)) -> bytes:
    """One uncompressed batch. `stamp` is an idempotent producer's id, epoch and first sequence number."""
    try:
        return _build(DefaultRecordBatchBuilder, records, timestamp, stamp)
    except UnicodeEncodeError:
        lenient = [Record(k, v, [(_AnyName(name), data) for name, data in h]) for k, v, h in records]
        return _build(_DefaultRecordBatchBuilderPy, lenient, timestamp, stamp)


def _build(builder_class: Any, records: Sequence[Record], timestamp: int, stamp: Sequence[int]) -> bytes:
    builder = builder_class(2, 0, 0, *stamp, 2**31 - 1)  # Version 2, with no codec or cap.
    for offset, (key, value, headers) in enumerate(records):
        builder.append(offset, timestamp, key, value, list(headers))
    return bytes(builder.build())


class _AnyName(str):
    """Kafka carries any bytes as a header's name. Given this, aiokafka's pure-Python builder writes them."""

    def encode(self, *_: Any, **__: Any) -> bytes:
        return super().encode("utf-8", "surrogateescape")
