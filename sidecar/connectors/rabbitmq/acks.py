"""Acknowledges so that closing the channel loses no ack.

A channel passes 32 commands at a time to a quorum queue: one for each ack frame, and one for each message
that came by `basic.get`. It keeps further acks until the queue has answered, and forgets them if it is closed
first. No reply in AMQP says that they have gone.
"""

import asyncio
import time

from aiormq.abc import AbstractChannel

from sidecar.connectors.rabbitmq.frames import ack_frames
from sidecar.connectors.rabbitmq.link import Link

_MANY = 24
_PASSING = 0.25  # Seconds: many writes to the queue's log.


class Acker:
    def __init__(self, link: Link, channel: AbstractChannel) -> None:
        self._link = link
        self._channel = channel
        self._frames = 0  # Of the latest burst.
        self._burst_ends = 0.0

    async def send(self, tags: list[int], oldest_held: float) -> None:
        """One frame for all that precede the oldest held message, and one each for the rest."""
        through = max([tag for tag in tags if tag < oldest_held], default=0)
        self._write([through] if through else [], [tag for tag in tags if tag > through])

    async def send_each(self, tags: list[int]) -> None:
        self._write([], tags)

    def _write(self, multiples: list[int], singles: list[int]) -> None:
        if count := len(multiples) + len(singles):
            self._count(count)
            number = self._channel.number
            frames = ack_frames(number, multiples, multiple=True) + ack_frames(number, singles)
            self._link.write(self._channel, frames)

    def _count(self, frames: int) -> None:
        now = time.monotonic()
        self._frames = frames + (self._frames if now < self._burst_ends else 0)
        self._burst_ends = now + _PASSING

    async def let_pass(self) -> None:
        """Before closing the channel, and after a round trip: a stalled broker reads the acks only then."""
        if self._frames > _MANY:
            await asyncio.sleep(_PASSING)
