"""Publishes with confirms, on a connection of its own: an alarm stops the broker reading all of one."""

import asyncio
import contextlib
import copy
import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from aiormq.abc import AbstractChannel

from sidecar.connectors.rabbitmq.frames import Delivery, publish_frames
from sidecar.connectors.rabbitmq.link import Link, Missing
from sidecar.connectors.rabbitmq.properties import Properties, join, split
from sidecar.connectors.rabbitmq.settings import RabbitMq
from sidecar.policy.reading.units import format_size
from sidecar.ports import TooLarge, Unavailable

_TOO_LARGE = re.compile(r"message size \d+ is larger than (?:configured )?max size (\d+)")
_HEADER_FRAME = 20  # Bytes around the properties, which must fit one frame.


class Rejected(Unavailable):
    """The broker answered a publish with a nack."""


@dataclass(eq=False)
class _Flight:
    message_id: bytes | None
    ended: asyncio.Future[Unavailable | None]  # With why it isn't confirmed.
    tag: int = 0  # Until it is written.
    returned: bool = False

    def end(self, failure: Unavailable | None) -> None:
        if not self.ended.done():
            self.ended.set_result(failure)


class _Channel:
    """A channel in confirm mode, on which the broker numbers publishes from 1."""

    channel: AbstractChannel

    def __init__(self, link: Link) -> None:
        self.link = link
        self._flights: set[_Flight] = set()
        self._written: dict[int, _Flight] = {}  # By tag, until answered.
        self._tag = 0

    async def open(self) -> None:
        self.channel = await self.link.channel(self._on_return, confirms=True)
        self.link.tap.confirmers[self.channel.number] = self._on_confirm
        self.channel.closing.add_done_callback(self._on_close)

    async def send(self, exchange: str, routing_key: str, properties: Properties, body: bytes) -> None:
        link, encoded = self.link, join(properties)
        if 0 < link.largest_frame < len(encoded) + _HEADER_FRAME:
            raise TooLarge(f"{link.name} takes headers of up to {format_size(link.largest_frame)} in all")
        if self.channel.is_closed:
            raise link.failure(self.channel.closing)
        flight = _Flight(properties.get("message_id"), asyncio.get_running_loop().create_future())
        self._flights.add(flight)
        try:
            if await self._has_room(flight):
                number, largest = self.channel.number, link.largest_frame
                self._write(flight, publish_frames(number, exchange, routing_key, encoded, body, largest))
            if failure := await flight.ended:
                raise copy.copy(failure)  # Raised itself, it would hold this frame and the body in a cycle.
        finally:
            self._flights.remove(flight)
            self._written.pop(flight.tag, None)
        if flight.returned:
            to = f"exchange `{exchange}` routes `{routing_key}` to no queue"
            raise Missing(f"{link.name}: {to if exchange else f'there is no queue `{routing_key}`'}")

    def fail(self, failure: Callable[[], Unavailable]) -> None:
        for flight in self._flights:
            flight.end(failure())

    async def _has_room(self, flight: _Flight) -> bool:
        """Waits for it, or a broker that has stopped reading would leave every try in our buffer."""
        while not flight.ended.done() and self.link.is_backed_up:
            draining: asyncio.Future[Any] = self.link.drain()
            try:
                await asyncio.wait([draining, flight.ended], return_when=asyncio.FIRST_COMPLETED)
            finally:
                draining.cancel()
        return not flight.ended.done()

    def _write(self, flight: _Flight, frames: bytes) -> None:
        with contextlib.suppress(Unavailable):  # The channel is closing, and `_on_close` will say why.
            self.link.write(self.channel, frames)
            flight.tag = self._tag = self._tag + 1
            self._written[flight.tag] = flight

    def _on_confirm(self, tag: int, multiple: bool, taken: bool) -> None:
        for each in [each for each in self._written if each <= tag] if multiple else [tag]:
            if flight := self._written.pop(each, None):
                refused = f"{self.link.name} refused the message: a queue is full, or is failing"
                flight.end(None if taken else Rejected(refused))

    def _on_return(self, delivery: Delivery) -> None:
        """It comes before the confirm. Any in flight with its id may be the one, so none of them counts."""
        message_id = split(delivery.properties).get("message_id")
        for flight in self._written.values():
            flight.returned |= flight.message_id == message_id

    def _on_close(self, closing: asyncio.Future[object]) -> None:
        self.fail(lambda: self.link.failure(closing))


class Publisher:
    def __init__(self, where: RabbitMq, purpose: str) -> None:
        self._where = where
        self._purpose = purpose
        self._link: Link | None = None
        self._channel: _Channel | None = None
        self._connecting = asyncio.Lock()
        self._alarm: str | None = None
        self._largest: int | None = None  # Known once this connection has been refused something for it.

    async def publish(self, exchange: str, routing_key: str, properties: Properties, body: bytes) -> None:
        """Returns once every queue that it was routed to has confirmed it, if there was one."""
        while True:
            link, channel = await self._connect()
            if self._largest is not None and len(body) > self._largest:
                raise TooLarge(f"{link.name} takes messages of up to {format_size(self._largest)}")
            self._check_alarm(link)  # Else every try would be stored when it ends.
            try:
                return await channel.send(exchange, routing_key, properties, body)
            except Unavailable as error:
                # The refusal closes the channel under every publish in flight, whichever was too large.
                if not (limit := _TOO_LARGE.search(str(error))):
                    raise
                self._largest = int(limit[1])

    async def check_default_exchange(self) -> None:
        """Raises `Denied` if this user may not write to it. No queue has the name, so nothing is stored."""
        try:
            await self.publish("", f"sidecar-probe-{uuid.uuid4().hex}", {}, b"")
        except Missing:
            return

    def _check_alarm(self, link: Link) -> None:
        if self._alarm is not None:
            raise _blocked(link, self._alarm)

    def _on_alarm(self, reason: str | None) -> None:
        self._alarm = reason
        if reason is not None and (channel := self._channel) is not None:
            channel.fail(lambda: _blocked(channel.link, reason))

    async def _connect(self) -> tuple[Link, _Channel]:
        async with self._connecting:
            if self._link is None or not self._link.is_open:
                await self.close()
                self._link = Link(self._where, self._purpose)
                self._link.tap.on_alarm = self._on_alarm
                await self._link.open()
            link = self._link
            if self._channel is None or self._channel.channel.is_closed:
                self._check_alarm(link)
                channel = _Channel(link)
                await channel.open()
                self._channel = channel
            return link, self._channel

    async def close(self) -> None:
        link, channel = self._link, self._channel
        self._link = self._channel = self._alarm = self._largest = None
        if link is not None:
            try:
                await link.close()
            finally:
                if channel is not None:
                    channel.fail(lambda: Unavailable(f"{link.name}: the connection was lost"))


def _blocked(link: Link, alarm: str) -> Unavailable:
    return Unavailable(f"{link.name} blocks publishers: {alarm}")
