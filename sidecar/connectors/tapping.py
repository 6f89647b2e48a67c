"""Reads a client library's socket ahead of its stream.

Through the stream, each read would cost a future, a task's step and another pass of the loop.
"""

import asyncio
from typing import cast


class StreamTap(asyncio.Protocol):
    """Takes the place of a transport's protocol, which still hears of everything but the data."""

    def __init__(self, stream: asyncio.BaseProtocol) -> None:
        self._stream = cast(asyncio.Protocol, stream)

    def eof_received(self) -> bool | None:
        return self._stream.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stream.connection_lost(exc)

    def pause_writing(self) -> None:
        self._stream.pause_writing()

    def resume_writing(self) -> None:
        self._stream.resume_writing()
