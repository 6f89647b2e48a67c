"""Takes messages straight off a connection's socket, and leaves nats-py's stream only the other lines."""

import asyncio
from collections.abc import Callable, Mapping

from sidecar.connectors.nats.frames import Frame, Splitter
from sidecar.connectors.tapping import StreamTap


class Tap(StreamTap):
    def __init__(
        self,
        stream: asyncio.BaseProtocol,
        handlers: Mapping[bytes, Callable[[list[Frame]], None]],
        fail: Callable[[Exception], None],
    ) -> None:
        """`handlers` go by subscription id. There must be no subscription yet."""
        super().__init__(stream)
        self._handlers = handlers
        self._fail = fail
        self._splitter = Splitter()

    def data_received(self, data: bytes) -> None:
        try:
            messages, lines = self._splitter.feed(data)
            for sid, some in messages.items():
                if (handler := self._handlers.get(sid)) is not None:
                    handler(some)
        except Exception as error:  # Whatever it is, the connection mustn't stay up with frames missing.
            self._fail(error)
        else:
            if lines:
                self._stream.data_received(b"".join(lines))
