"""Cuts a compressed batch into small uncompressed ones, so that it is never inflated whole."""

import struct
from collections.abc import Iterable, Iterator

from aiokafka.record.util import encode_varint

from sidecar.connectors.kafka.inflation import PIECE, Inflation, inflate_small
from sidecar.connectors.kafka.parsers import HEADER_BYTES, LONGEST_VARINT, VERSION_AT, read_varint
from sidecar.memory.budget import UNREAD_BATCH_HEADER, UNREAD_HEADER, largest_message

LARGEST_SHARED = HEADER_BYTES + 2 * PIECE  # A larger slice has just one record.
STEP = 1 << 20  # Bytes between pauses, with each record counted as `_OBJECT_BYTES` more.

_OBJECT_BYTES = 64  # The least that a record or a header takes once decoded.
_LENGTH_AT, _CODEC_AT, _COUNT_AT = 8, 22, 57
_CODEC_BITS = 0x07
_INT = struct.Struct(">i")


def is_compressed(raw: bytes) -> bool:
    """False in the formats before Kafka 0.11, whose batches are small and laid out otherwise."""
    return raw[VERSION_AT] == 2 and bool(raw[_CODEC_AT] & _CODEC_BITS)


def slices(raw: bytes) -> Iterable[bytes | None]:
    """Each has about `PIECE` bytes of records, or one larger record. None is a pause after a step's work."""
    codec, data = raw[_CODEC_AT] & _CODEC_BITS, memoryview(raw)[HEADER_BYTES:]
    count = _INT.unpack_from(raw, _COUNT_AT)[0]
    if records := inflate_small(codec, data):
        return (_uncompressed(raw, records, count),)
    return _Cutter(raw, Inflation(codec, data), count).cut()


def _uncompressed(original: bytes, records: bytes | bytearray | memoryview, count: int) -> bytes:
    """Its checksum is left wrong: the original's has been checked."""
    header = bytearray(original[:HEADER_BYTES])
    header[_CODEC_AT] &= ~_CODEC_BITS
    _INT.pack_into(header, _LENGTH_AT, HEADER_BYTES - _LENGTH_AT - _INT.size + len(records))
    _INT.pack_into(header, _COUNT_AT, count)
    return b"".join((header, records))


class _Cutter:
    def __init__(self, raw: bytes, stream: Inflation, count: int) -> None:
        self._raw = raw
        self._stream = stream
        self._left = count
        self._buffer = bytearray()
        self._paused_at = 0

    def cut(self) -> Iterator[bytes | None]:
        try:
            yield from self._cut()
        finally:
            self._stream.release()

    def _cut(self) -> Iterator[bytes | None]:
        buffer = self._buffer
        if not self._fill(PIECE):  # It all fits in one, so there is no need to find where records end.
            self._stream.release()
            yield self._take(len(buffer), self._left)
            return
        while self._left > 0:
            self._fill(LONGEST_VARINT)
            length, start = read_varint(buffer, 0)
            if length <= 0:
                raise ValueError("a record has an impossible length")
            if start + length <= PIECE:
                self._need(start + length)
                yield self._take(*self._whole_records())
            else:
                yield from self._large_record(start, length)
            if self._is_tired():
                yield None
        if self._fill(1):
            raise ValueError("bytes follow the last record")

    def _fill(self, size: int) -> bool:
        while len(self._buffer) < size and (piece := self._stream.read()):
            self._buffer += piece
        return len(self._buffer) >= size

    def _need(self, size: int) -> None:
        if not self._fill(size):
            raise ValueError("the batch ends within a record")

    def _is_tired(self) -> bool:
        if tired := self._stream.work - self._paused_at >= STEP:
            self._paused_at = self._stream.work
        return tired

    def _whole_records(self) -> tuple[int, int]:
        """Where those in the buffer end, and their count."""
        buffer, size = self._buffer, len(self._buffer)
        end = count = 0
        while count < self._left and (not count or end + LONGEST_VARINT <= size):
            length, start = read_varint(buffer, end)
            if length <= 0 or start + length > size:
                break
            end, count = start + length, count + 1
        return end, count

    def _take(self, end: int, count: int) -> bytes:
        with memoryview(self._buffer) as view:
            batch = self._batch(view[:end], count)
        del self._buffer[:end]
        return batch

    def _batch(self, records: bytearray | memoryview, count: int) -> bytes:
        self._left -= count
        self._paused_at -= count * _OBJECT_BYTES
        return _uncompressed(self._raw, records, count)

    def _large_record(self, start: int, length: int) -> Iterator[bytes | None]:
        end, largest = start + length, largest_message()
        # Its stand-in has the whole batch, so one that is no larger than that may as well be read.
        if largest is None or length <= max(largest, len(self._raw)):
            self._need(end)
            if largest is None or _header_count(self._buffer, start) * _OBJECT_BYTES <= largest:
                yield self._take(end, 1)
                return
        self._need(min(end, PIECE))
        stand_in = _stand_in(self._buffer, start, length, self._raw)
        while end > len(self._buffer):
            end -= len(self._buffer)
            self._buffer.clear()
            if self._is_tired():
                yield None
            self._need(1)
        del self._buffer[:end]
        yield self._batch(stand_in, 1)


def _key_at(record: bytearray, start: int) -> int:
    """After its attributes, its time and its offset."""
    return read_varint(record, read_varint(record, start + 1)[1])[1]


def _after_bytes(record: bytearray, at: int) -> int:
    size, at = read_varint(record, at)
    return at + max(size, 0)


def _header_count(record: bytearray, start: int) -> int:
    return read_varint(record, _after_bytes(record, _after_bytes(record, _key_at(record, start))))[0]


def _stand_in(record: bytearray, start: int, length: int, batch: bytes) -> bytearray:
    """Its time, its offset and a key of any usual size. The value is empty, and the headers are ours."""
    key_at = _key_at(record, start)
    if (key_ends := _after_bytes(record, key_at)) <= PIECE:
        fields = record[start:key_ends]
    else:
        encode_varint(-1, (fields := record[start:key_at]).append)
    for number in (0, 2):  # The value's size, and the count of headers.
        encode_varint(number, fields.append)
    for data in (UNREAD_HEADER.encode(), b"%d" % length, UNREAD_BATCH_HEADER.encode(), batch):
        encode_varint(len(data), fields.append)
        fields += data
    stand_in = bytearray()
    encode_varint(len(fields), stand_in.append)
    return stand_in + fields
