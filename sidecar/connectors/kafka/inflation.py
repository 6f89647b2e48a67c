"""A compressed batch's bytes, a piece at a time, with a bound on what all unfinished batches hold."""

import gzip
import io
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import cramjam
import zstandard
from aiokafka import errors

PIECE = 32 << 10
HELD_BYTES = 12 << 20  # By the decompressors of all batches that are part-way read.
FURTHEST_RESTART = 256 << 20  # Inflating more than this again would take too long for one step.

_GZIP, _SNAPPY, _LZ4, _ZSTD = range(1, 5)
_SMALL = 4 << 10  # LZ4 and Snappy can make at most a megabyte of this.
_SNAPPY_BLOCKS = b"\x82SNAPPY\0"  # Java's framing. librdkafka sends one bare block.
_SNAPPY_RATIO = 22  # The most that its format allows.
_LZ4_MAGIC = b"\x04\x22\x4d\x18"
# For each code of block size, a frame header that promises no size or checksum.
_LZ4_HEADERS = {4: b"\x60\x40\x82", 5: b"\x60\x50\xfb", 6: b"\x60\x60\x51", 7: b"\x60\x70\x73"}
_ZSTD_STATE = 256 << 10

_Chunks = Iterator[tuple[Any, int]]  # Bytes, and about how much the decompressor holds apart from them.


def _gzip(data: memoryview) -> _Chunks:
    with gzip.GzipFile(fileobj=io.BytesIO(data)) as stream:
        while chunk := stream.read(PIECE):
            yield chunk, len(data) + PIECE


def _snappy(data: memoryview) -> _Chunks:
    framed = data[: len(_SNAPPY_BLOCKS)] == _SNAPPY_BLOCKS
    at = 16 if framed else 0
    while at < len(data):
        start = at + 4 * framed
        at = start + struct.unpack_from(">I", data, at)[0] if framed else len(data)
        block = data[start:at]
        if cramjam.snappy.decompress_raw_len(block) > _SNAPPY_RATIO * len(block):
            raise ValueError("a block claims an impossible size")
        yield cramjam.snappy.decompress_raw(block), 0


def inflate_snappy(data: memoryview) -> bytes:
    """Whole. aiokafka's trusts a block's stated size, and cramjam aborts when it can't allocate that."""
    return b"".join([chunk for chunk, _ in _snappy(data)])


def _lz4(data: memoryview) -> _Chunks:
    """cramjam inflates only whole frames, so each block gets a frame of its own."""
    flags, header = data[4], _LZ4_HEADERS.get(data[5] >> 4)
    if data[:4] != _LZ4_MAGIC or header is None or not flags & 0x20:  # Kafka refuses linked blocks.
        yield cramjam.lz4.decompress(data), 0
        return
    at = (
        7 + 8 * bool(flags & 0x08) + 4 * bool(flags & 0x01)
    )  # After the content's size and a dictionary's id.
    while marked_size := struct.unpack_from("<I", data, at)[0]:
        end = at + 4 + (marked_size & 0x7FFFFFFF)
        yield cramjam.lz4.decompress(b"".join((_LZ4_MAGIC, header, data[at:end], bytes(4)))), 0
        at = end + 4 * bool(flags & 0x10)  # A block's checksum adds nothing to the batch's.


def _zstd(data: memoryview) -> _Chunks:
    window, given = zstandard.get_frame_parameters(data).window_size, 0
    with zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True) as stream:
        while chunk := stream.read(PIECE):
            given += len(chunk)
            yield chunk, min(window, given) + _ZSTD_STATE


_CODECS: dict[int, Callable[[memoryview], _Chunks]] = {
    _GZIP: _gzip,
    _SNAPPY: _snappy,
    _LZ4: _lz4,
    _ZSTD: _zstd,
}
_shared_zstd = zstandard.ZstdDecompressor()


def inflate_small(codec: int, data: memoryview) -> bytes | None:
    """In one call, as setting up a stream costs more than a few records do. None if it takes a stream."""
    whole = None
    if len(data) > _SMALL:
        return None
    if codec == _GZIP:
        start = (stream := zlib.decompressobj(16 + zlib.MAX_WBITS)).decompress(data, PIECE)
        whole = start if stream.eof and not stream.unused_data else None
    elif codec == _SNAPPY:
        whole = inflate_snappy(data)
    elif codec == _LZ4:
        whole = bytes(cramjam.lz4.decompress(data))
    elif codec == _ZSTD and (size := zstandard.frame_content_size(data)) <= PIECE:
        try:
            whole = _shared_zstd.decompress(data, max_output_size=PIECE, allow_extra_data=False)
        except zstandard.ZstdError:
            return None
        # With no stated size, it overlooks what follows the first frame.
        if size < 0 and bytes(data).count(zstandard.FRAME_HEADER) > 1:
            return None
    return whole if whole and len(whole) <= PIECE else None


class _Holders:
    """With many partitions, the batches that were read longest ago give their memory back."""

    def __init__(self) -> None:
        self._sizes: dict[Inflation, int] = {}
        self._total = 0

    def note(self, holder: "Inflation", size: int) -> None:
        self.forget(holder)
        while self._sizes and self._total + size > HELD_BYTES:
            next(iter(self._sizes)).release()
        self._sizes[holder] = size
        self._total += size

    def forget(self, holder: "Inflation") -> None:
        self._total -= self._sizes.pop(holder, 0)


_holders = _Holders()


class Inflation:
    """Call `release` when done. Each codec raises errors of its own."""

    def __init__(self, codec: int, data: memoryview) -> None:
        if codec not in _CODECS:
            raise errors.UnsupportedCodecError(f"unknown codec {codec}")
        self.work = 0  # Bytes inflated, repeats included.
        self._codec, self._data = _CODECS[codec], data
        self._given = self._reached = 0  # How far the reader has come, and the decompressor.
        self.release()

    def read(self) -> bytes:
        """Up to `PIECE` bytes, and none at the end."""
        while self._given >= self._reached:
            chunk, held = next(self._chunks, (None, 0))
            if chunk is None:
                return b""
            self._chunk = memoryview(chunk)
            self._reached += len(self._chunk)
            self.work += len(self._chunk)
            self._held = held + len(self._chunk)
        start = len(self._chunk) - (self._reached - self._given)
        piece = bytes(self._chunk[start : start + PIECE])
        self._given += len(piece)
        if self._given < FURTHEST_RESTART:
            _holders.note(self, self._held)
        else:
            _holders.forget(self)
        return piece

    def release(self) -> None:
        """Free the decompressor. Another `read` would start one anew, and go on from the same byte."""
        _holders.forget(self)
        self._chunks, self._chunk = self._codec(self._data), memoryview(b"")
        self._reached = self._held = 0
