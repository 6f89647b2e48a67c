"""One connection to the broker, with the client's errors turned into ours."""

import asyncio
import contextlib
import ssl
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlencode, urlsplit

import aiormq
from aiormq.abc import AbstractChannel
from aiormq.connection import TransportFactory

from sidecar.connectors.rabbitmq.frames import Delivery, Tap
from sidecar.connectors.rabbitmq.settings import RabbitMq
from sidecar.connectors.tls import client_context
from sidecar.message import clean_text
from sidecar.policy.tls import Tls
from sidecar.ports import Denied, Unavailable

T = TypeVar("T")

TIMEOUT = 10.0
_HEARTBEAT = "10"  # The client gives a silent broker about three times this.
_CLOSE_TIMEOUT = 0.5


class Missing(Unavailable):
    """The queue or exchange doesn't exist."""


class Link(TransportFactory):
    """Connects once. After a failure, make another."""

    def __init__(self, where: RabbitMq, purpose: str) -> None:
        url = urlsplit(where.url)
        self._where = where
        self._host, self._port = str(url.hostname), url.port or where.usual_port
        self.name = f"RabbitMQ at {self._host}:{self._port}"
        options = {"heartbeat": _HEARTBEAT, "name": f"sidecar: {purpose}", **dict(parse_qsl(url.query))}
        self._connection = aiormq.Connection(
            url._replace(query=urlencode(options)).geturl(), transport_factory=self
        )
        self._reader = asyncio.StreamReader()
        self.tap = Tap(self._reader)
        self._transport: asyncio.Transport | None = None
        self._calls: set[asyncio.Task[Any]] = set()

    async def open(self) -> None:
        await self.call(self._connection.connect())

    async def create(self, url: object, **_: Any) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """For the client, which connects through this."""
        loop = asyncio.get_running_loop()
        context = client_context(self._where.tls or Tls()) if self._where.secure else None
        self._transport, _tap = await loop.create_connection(
            lambda: self.tap, self._host, self._port, ssl=context
        )
        self._writer = asyncio.StreamWriter(self._transport, self.tap, self._reader, loop)
        return self._reader, self._writer

    @property
    def is_open(self) -> bool:
        return self._connection.is_opened

    @property
    def largest_frame(self) -> int:
        return self._connection.connection_tune.frame_max

    async def channel(
        self, receiver: Callable[[Delivery], None] = lambda _: None, confirms: bool = False
    ) -> AbstractChannel:
        channel = await self.call(self._connection.channel(publisher_confirms=confirms))
        self.tap.receivers[channel.number] = receiver
        return channel

    def write(self, channel: AbstractChannel, frames: bytes) -> None:
        """At once, and so ahead of any call that the client has yet to send."""
        if channel.is_closed or channel.number not in self.tap.receivers or self._writer.is_closing():
            raise Unavailable(f"{self.name}: the channel is closed")
        self._writer.write(frames)

    @property
    def is_backed_up(self) -> bool:
        transport = self._writer.transport
        if transport.is_closing():
            return False
        return transport.get_write_buffer_size() > transport.get_write_buffer_limits()[1]

    def drain(self) -> asyncio.Task[None]:
        return self.start(self._writer.drain())

    def start(self, call: Awaitable[T]) -> asyncio.Task[T]:
        """In a task of its own: the client closes a channel when a call on it is cancelled."""
        task = asyncio.ensure_future(call)
        self._calls.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._calls.discard(task)
        if not task.cancelled():
            task.exception()  # Its caller may have gone.

    async def call(self, call: Awaitable[T], timeout: float | None = TIMEOUT) -> T:
        """Raises `Unavailable`. Safe to cancel."""
        task = self.start(call)
        if not (await asyncio.wait([task], timeout=timeout))[0]:
            raise Unavailable(f"{self.name} gave no answer within {timeout:g}s")
        return self.result(task)

    def result(self, done: asyncio.Future[T]) -> T:
        if done.cancelled() or done.exception():
            raise self.failure(done)
        return done.result()

    def failure(self, done: asyncio.Future[Any]) -> Unavailable:
        error = None if done.cancelled() else done.exception()
        if isinstance(error, Unavailable):
            return error
        said = clean_text(" ".join(str(part) for part in error.args if part), 400) if error else ""
        if self.tap.foreign:
            return Unavailable(
                f"{self.name} doesn't answer in AMQP 0-9-1: check the port, and if it needs TLS"
            )
        if isinstance(error, ssl.SSLCertVerificationError):
            return Denied(f"{self.name} has a certificate that isn't trusted: {error.verify_message}")
        if "ALERT" in said:
            return Denied(f"{self.name} refused TLS, perhaps for want of a client certificate: {said}")
        if isinstance(error, ssl.SSLError):
            return Unavailable(f"{self.name} failed the TLS handshake: {said}")
        if isinstance(error, aiormq.AuthenticationError):
            return Denied(f"{self.name} doesn't offer this way to log in, only: {error.args[0]}")
        if "ACCESS_REFUSED" in said and "exclusive use" not in said:
            return Denied(f"{self.name} refused access: {said}")
        if not hasattr(self._connection, "server_properties") and "Connection.OpenOk" in said:
            # The client drops the broker's own words here.
            vhost = self._where.vhost
            return Denied(f"{self.name} has no virtual host `{vhost}` that this user may open, or it is full")
        kind = Missing if "NOT_FOUND - no " in said else Unavailable
        return kind(f"{self.name}: {said or 'the connection was lost'}")

    async def close(self) -> None:
        try:
            if self.is_open:
                with contextlib.suppress(Unavailable):
                    await self.call(self._connection.close(), _CLOSE_TIMEOUT)
        finally:
            self.abort()
        if self._calls:
            await asyncio.wait(self._calls, timeout=_CLOSE_TIMEOUT)

    def abort(self) -> None:
        if self._transport is not None:
            self._transport.abort()
        for task in self._calls:
            task.cancel()
