"""Dead letters appended to a JSON Lines file. Letters that arrive during one fsync share the next."""

import asyncio
import errno
import os
import stat
from contextlib import suppress
from pathlib import Path

from sidecar.connectors.file.disk import locked, outage, sync_folder_of
from sidecar.deadletter.envelope import encode
from sidecar.message import DeadLetter
from sidecar.policy.endpoints import FilePath
from sidecar.policy.model import SinkSpec
from sidecar.ports import Unavailable

NOT_DURABLE = "it is not a regular file, so a write to it isn't durable"


def make_sink(spec: SinkSpec) -> "LinesSink":
    assert isinstance(spec.endpoint, FilePath)
    return LinesSink(spec.endpoint.path, spec.timeout)


class LinesSink:
    def __init__(self, path: Path, timeout: float) -> None:
        self._path = path
        self._timeout = timeout
        self._waiting: dict[asyncio.Future[None], bytes] = {}
        self._flushing: asyncio.Task[None] | None = None

    async def write(self, letter: DeadLetter) -> None:
        durable = asyncio.get_running_loop().create_future()
        self._waiting[durable] = encode(letter)
        if self._flushing is None:
            self._flushing = asyncio.create_task(self._flush())
        try:
            await durable
        finally:
            self._waiting.pop(durable, None)  # Retries must not pile up behind a disk that hangs.

    async def close(self) -> None:
        if self._flushing:
            await asyncio.wait([self._flushing], timeout=2)

    async def _flush(self) -> None:
        try:
            while self._waiting:
                group, self._waiting = self._waiting, {}
                failure: Unavailable | None = None
                try:
                    await asyncio.to_thread(self._append, b"\n".join([*group.values(), b""]))
                except OSError as error:
                    failure = outage(error, "write", self._path)
                for durable in group:
                    if durable.done():
                        continue
                    if failure:
                        durable.set_exception(type(failure)(*failure.args))
                    else:
                        durable.set_result(None)
        finally:
            self._flushing = None

    def _append(self, lines: bytes) -> None:
        """Opens the path afresh each time, which is all that surviving a rotation or a rewrite takes."""
        with locked(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, self._timeout) as file:
            before = os.fstat(file)
            if stat.S_ISFIFO(before.st_mode) or os.isatty(file):
                raise OSError(errno.EINVAL, NOT_DURABLE)
            if before.st_size and os.pread(file, 1, before.st_size - 1) != b"\n":
                lines = b"\n" + lines  # A writer died midway: its half record gets a line to itself.
            try:
                rest = memoryview(lines)
                while rest:
                    rest = rest[os.write(file, rest) :]
                if not stat.S_ISREG(before.st_mode):
                    raise OSError(errno.EINVAL, NOT_DURABLE)
                os.fsync(file)
                if not before.st_size:
                    sync_folder_of(self._path)
            except OSError:
                with suppress(OSError):
                    os.ftruncate(file, before.st_size)
                raise
