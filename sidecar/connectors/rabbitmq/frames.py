"""Takes messages out of the stream from the broker, and leaves the rest of the conversation to the client.

Given to the client, one message with odd properties would end the connection each time that it came, and with
it a quorum queue would count down all the others in flight. It would also read ahead without bound.

Acks, publishes and confirms bypass the client too, as each costs it more than a whole message costs us.
"""

import asyncio
import struct
from collections.abc import Callable, Iterable
from io import BytesIO
from typing import Literal

from msgspec import Struct
from pamqp import commands, frame
from pamqp.heartbeat import Heartbeat

_HEAD = struct.Struct(">BHI")
_METHOD, _HEADER, _BODY, _HEARTBEAT = 1, 2, 3, 8
_FRAME_END = 0xCE
_FRAMING = _HEAD.size + 1
_CONTENT = struct.Struct(">HHQ")  # The class, a weight of 0 and the body's size.
_DELIVER, _GET_OK, _RETURN, _BLOCKED, _UNBLOCKED = (
    method.index.to_bytes(4)
    for method in (
        commands.Basic.Deliver,
        commands.Basic.GetOk,
        commands.Basic.Return,
        commands.Connection.Blocked,
        commands.Connection.Unblocked,
    )
)
_ACK, _NACK, _PUBLISH, _CLOSE = (
    method.index.to_bytes(4)
    for method in (commands.Basic.Ack, commands.Basic.Nack, commands.Basic.Publish, commands.Channel.Close)
)
_BEAT = Heartbeat().marshal()
_BEAT_EVERY = 0.5


class Delivery(Struct, gc=False):
    """A message as the broker sent it."""

    how: Literal["deliver", "get", "return"]
    consumer: bytes
    tag: int
    redelivered: bool
    exchange: bytes
    routing_key: bytes
    properties: bytes = b""
    body: bytes = b""

    @property
    def size(self) -> int:
        return len(self.body) + len(self.properties)


def ack_frames(channel: int, tags: Iterable[int], multiple: bool = False) -> bytes:
    return b"".join([_frame(_METHOD, channel, _ACK + tag.to_bytes(8) + multiple.to_bytes()) for tag in tags])


def publish_frames(
    channel: int, exchange: str, routing_key: str, properties: bytes, body: bytes, largest_frame: int
) -> bytes:
    """A mandatory publish. A `largest_frame` of 0 is no limit."""
    route = b"".join([len(name).to_bytes() + name for name in (exchange.encode(), routing_key.encode())])
    parts: list[bytes | memoryview] = [
        _frame(_METHOD, channel, b"%b\0\0%b\1" % (_PUBLISH, route)),
        _frame(_HEADER, channel, _CONTENT.pack(commands.Basic.frame_id, 0, len(body)) + properties),
    ]
    step = largest_frame - _FRAMING if largest_frame else len(body) + 1
    for start in range(0, len(body), step):
        piece = memoryview(body)[start : start + step]
        parts += _HEAD.pack(_BODY, channel, len(piece)), piece, _FRAME_END.to_bytes()
    return b"".join(parts)


def _frame(kind: int, channel: int, payload: bytes) -> bytes:
    return b"%b%b%c" % (_HEAD.pack(kind, channel, len(payload)), payload, _FRAME_END)


class Tap(asyncio.StreamReaderProtocol):
    def __init__(self, reader: asyncio.StreamReader) -> None:
        super().__init__(reader)
        self.receivers: dict[int, Callable[[Delivery], None]] = {}  # By channel, while it is open.
        # Each hears a tag, whether all before it are meant too, and whether they were taken.
        self.confirmers: dict[int, Callable[[int, bool, bool], None]] = {}
        self.on_alarm: Callable[[str | None], None] = lambda _: None
        self.foreign = False  # What answered doesn't speak AMQP 0-9-1.
        self._rest = b""
        self._begun: dict[int, Delivery] = {}
        self._bodies: dict[int, tuple[int, BytesIO]] = {}
        self._beat_at = 0.0
        self._paused: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._wire: asyncio.Transport = transport  # type: ignore[assignment]

    def connection_lost(self, exc: Exception | None) -> None:
        if self._paused is not None:
            self._paused.cancel()
        self.receivers.clear()
        self.confirmers.clear()
        super().connection_lost(exc)

    def pause(self) -> None:
        if self._paused is None and not self._wire.is_closing():
            self._wire.pause_reading()
            self._beat_while_paused()

    def resume(self) -> None:
        if self._paused is not None and not self._wire.is_closing():
            self._paused.cancel()
            self._paused = None
            self._wire.resume_reading()

    def _beat_while_paused(self) -> None:
        super().data_received(_BEAT)
        self._paused = asyncio.get_running_loop().call_later(_BEAT_EVERY, self._beat_while_paused)

    def data_received(self, data: bytes) -> None:
        if self._rest:
            data = self._rest + data
        at, size, took = 0, len(data), False
        while size - at >= _HEAD.size:
            kind, channel, length = _HEAD.unpack_from(data, at)
            if not _METHOD <= kind <= _BODY and kind != _HEARTBEAT:
                self._refuse()
                return
            if (end := at + _HEAD.size + length + 1) > size:
                break
            if data[end - 1] != _FRAME_END:  # Its length is false, so it mustn't pass for a message.
                self._refuse()
                return
            try:
                taken = self._take(kind, channel, data[at + _HEAD.size : end - 1])
            except LookupError:  # A method that is cut short, or a body with no header.
                self._refuse()
                return
            if taken:
                took = True
            else:
                super().data_received(data[at:end])
            at = end
        self._rest = data[at:]
        # A broker that is sending sends no heartbeats, and the client must not take it for dead.
        if took and (now := asyncio.get_running_loop().time()) > self._beat_at:
            self._beat_at = now + _BEAT_EVERY
            super().data_received(_BEAT)

    def _refuse(self) -> None:
        self.foreign = True
        self._wire.abort()

    def _take(self, kind: int, channel: int, payload: bytes) -> bool:
        if kind == _METHOD:
            return self._begin(channel, payload)
        if kind == _HEARTBEAT or channel not in self._begun:
            return False
        if kind == _HEADER:
            self._begun[channel].properties = payload[12:]
            if size := int.from_bytes(payload[4:12]):
                self._bodies[channel] = size, BytesIO()
            else:
                self._finish(channel, b"")
            return True
        size, body = self._bodies[channel]
        if len(payload) == size:
            self._finish(channel, payload)
        elif body.write(payload) and body.tell() >= size:
            self._finish(channel, body.getvalue())
        return True

    def _begin(self, channel: int, payload: bytes) -> bool:
        method = payload[:4]
        if method in (_DELIVER, _GET_OK):
            consumer, at = _short_text(payload, 4) if method == _DELIVER else (b"", 4)
            tag, again = int.from_bytes(payload[at : at + 8]), bool(payload[at + 8] & 1)
            how: Literal["deliver", "get"] = "deliver" if method == _DELIVER else "get"
            self._begun[channel] = Delivery(how, consumer, tag, again, *_route(payload, at + 9))
        elif method == _RETURN:
            route = _route(payload, _short_text(payload, 6)[1])
            self._begun[channel] = Delivery("return", b"", 0, False, *route)
        elif method in (_ACK, _NACK) and channel in self.confirmers:
            self.confirmers[channel](int.from_bytes(payload[4:12]), bool(payload[12] & 1), method == _ACK)
        elif method == _CLOSE:  # Once the client has answered it, any frame on the channel is an error.
            self.receivers.pop(channel, None)
            self.confirmers.pop(channel, None)
            return False
        elif method == _BLOCKED:
            self.on_alarm(_short_text(payload, 4)[0].decode(errors="replace"))
        elif method == _UNBLOCKED:
            self.on_alarm(None)
        else:
            return False
        return True

    def _finish(self, channel: int, body: bytes) -> None:
        delivery = self._begun.pop(channel)
        delivery.body = body
        self._bodies.pop(channel, None)
        if receiver := self.receivers.get(channel):
            receiver(delivery)
        if delivery.how == "get":  # The client waits for some answer.
            super().data_received(frame.marshal(commands.Basic.GetEmpty(), channel))


def _short_text(payload: bytes, at: int) -> tuple[bytes, int]:
    end = at + 1 + payload[at]
    return payload[at + 1 : end], end


def _route(payload: bytes, at: int) -> tuple[bytes, bytes]:
    exchange, at = _short_text(payload, at)
    return exchange, _short_text(payload, at)[0]
