"""Cuts a broker's bytes into responses, straight off the socket."""

import asyncio
import struct
from collections.abc import Callable

from sidecar.connectors.tapping import StreamTap

SIZE = struct.Struct(">i")  # It comes before each request and response.


class Tap(StreamTap):
    def __init__(
        self, stream: asyncio.BaseProtocol, handle: Callable[[bytes], None], fail: Callable[[Exception], None]
    ) -> None:
        """No response may be under way yet."""
        super().__init__(stream)
        self._handle = handle
        self._fail = fail
        self._parts: list[bytes] = []  # An unfinished response, joined only once it is whole.
        self._missing = 0

    def data_received(self, data: bytes) -> None:
        if self._parts:
            self._parts.append(data)
            self._missing -= len(data)
            if self._missing > 0:
                return
            data = b"".join(self._parts)
            self._parts.clear()
        try:
            while len(data) >= SIZE.size:
                if (end := SIZE.size + SIZE.unpack_from(data)[0]) < SIZE.size:
                    raise ValueError("the broker sent a negative size")
                if end > len(data):
                    self._missing = end - len(data)
                    break
                response, data = data[SIZE.size : end], data[end:]
                self._handle(response)
        except Exception as error:  # Whatever it is, later responses can't be matched to their requests.
            self._fail(error)
        else:
            if data:
                self._parts.append(data)
