"""aiokafka's readers of a batch, kept from the damage that takes its compiled code outside the batch's bytes.

A read there can crash the process, and the same batch would crash it again after each restart.
"""

import struct
from typing import Any

from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.legacy_records import _LegacyRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords

from sidecar.connectors.kafka.inflation import inflate_snappy

HEADER_BYTES = 61
VERSION_AT = 16
LONGEST_VARINT = 10

_SIZE = struct.Struct(">i")
_NO_TIMESTAMP = -1


def parse(raw: bytes) -> Any:
    """One whole batch, which gives its records when iterated."""
    version = raw[VERSION_AT]
    if version == 2 and len(raw) >= HEADER_BYTES:
        return MemoryRecords(raw).next_batch()
    if version < 2:
        return _OldBatch(raw, version)
    raise ValueError("a batch has an impossible header")


def parse_with_any_header_names(raw: bytes) -> Any:
    """Slower. Kafka carries any bytes as a header's name, and those that aren't UTF-8 become surrogates."""
    return _LenientBatch(raw)


def read_varint(data: bytearray, at: int) -> tuple[int, int]:
    """Its value and its end. aiokafka's compiled one reads wherever it is told to."""
    value = 0
    for shift in range(0, 7 * LONGEST_VARINT, 7):
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return (value >> 1) ^ -(value & 1), at
    raise ValueError("a number has no end")


class _AnyBytes(bytearray):
    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _AnyBytes(item) if isinstance(index, slice) else item

    def decode(self, *_: Any, **__: Any) -> str:
        return super().decode("utf-8", "surrogateescape")


class _LenientBatch(_DefaultRecordBatchPy):  # type: ignore[misc]
    def __init__(self, raw: bytes) -> None:
        super().__init__(raw)
        self._buffer = _AnyBytes(raw)

    def _read_msg(self) -> Any:
        record = super()._read_msg(read_varint)
        if self._pos > len(self._buffer):
            raise ValueError("the batch ends within a record")
        return record


class _OldBatch(_LegacyRecordBatchPy):  # type: ignore[misc]
    """From before Kafka 0.11. aiokafka follows each record's length unchecked, even backwards."""

    def _read_header(self, pos: int) -> Any:
        header = super()._read_header(pos)
        at = pos + (self.KEY_OFFSET_V1 if self._magic else self.KEY_OFFSET_V0)
        for _ in ("key", "value"):
            if (size := _SIZE.unpack_from(self._buffer, at)[0]) < -1:
                raise ValueError("a record has an impossible length")
            at += _SIZE.size + max(size, 0)
        if at != pos + self.LOG_OVERHEAD + header[1] or at > len(self._buffer):
            raise ValueError("a record's lengths don't add up")
        return (*header[:-1], None) if header[-1] == _NO_TIMESTAMP else header

    def _decompress(self, key_offset: int) -> Any:
        if self._compression_type != self.CODEC_SNAPPY:
            return super()._decompress(key_offset)
        return inflate_snappy(memoryview(self._read_key_value(key_offset)[1]))
