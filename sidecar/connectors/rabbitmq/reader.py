"""Reads a queue of dead letters, which AMQP can't do without taking them.

From a classic queue they are taken unacknowledged, and return to their places at the end. A quorum queue
would count that toward its delivery limit, so there each one is replaced by a copy at the tail.
"""

import asyncio
from collections.abc import AsyncGenerator
from hashlib import blake2b
from itertools import islice

from sidecar.connectors.publishing import read_envelope
from sidecar.connectors.rabbitmq import renewal
from sidecar.connectors.rabbitmq.acks import Acker
from sidecar.connectors.rabbitmq.frames import Delivery
from sidecar.connectors.rabbitmq.link import Link
from sidecar.connectors.rabbitmq.messages import Arrival
from sidecar.connectors.rabbitmq.publisher import Rejected
from sidecar.connectors.rabbitmq.queues import Gauge, kind_of
from sidecar.connectors.rabbitmq.settings import RabbitMqSink
from sidecar.deadletter.scratch import DigestBag
from sidecar.policy.model import SinkSpec
from sidecar.ports import Denied, Misconfigured, Stored, Unavailable

# Renewed together, to share the wait for the disk. Few enough that a channel keeps back none of their acks.
_BATCH, _BATCH_BYTES = 24, 1024 * 1024
_MOST_HELD = 16 * 1024 * 1024
_HIDES = "letters are hidden from other readers until this command ends"
_STOPPED = "a letter went back unrenewed, which counts toward the delivery limit; `renew: false` reads anyway"
_WENT_BACK = "letters went back unrenewed, which counts once toward its delivery limit"


def make_reader(spec: SinkSpec[RabbitMqSink]) -> "QueueReader":
    return QueueReader(spec.endpoint)


class QueueReader:
    removes = True

    def __init__(self, where: RabbitMqSink) -> None:
        self.caveat: str | None = (
            f"{_HIDES}; a quorum queue gets a fresh copy of each instead, to stay under its delivery limit"
            if where.renew
            else f"{_HIDES}, and each read counts toward a quorum queue's delivery limit, if it has one"
        )
        self._where = where
        self._link: Link | None = None
        self._renewer: renewal.Renewer | None = None
        self._got: list[Delivery] = []
        self._left = 0  # To take in this pass.
        self._unrenewed: dict[int, Delivery] = {}  # By tag, in order.
        self._doomed: DigestBag | None = None  # Renewed letters to remove.
        self._owed = 0  # How many of those are left.
        self._removed = False
        self._turning: asyncio.Task[list[Delivery]] | None = None

    async def read(self) -> AsyncGenerator[Stored, None]:
        await self._open()
        place = 0
        async for delivery in self._pass(None):
            place += 1
            handle = _digest(delivery) if self._renewer else delivery.tag
            yield read_envelope(f"message {place}", delivery.body, handle)

    async def remove(self, record: Stored) -> None:
        assert self._link is not None
        self._removed = True
        if self._renewer:
            self._doomed = self._doomed or DigestBag()
            self._doomed.add(record.handle)
            self._owed += 1
        else:
            await self._link.call(self._channel.basic_ack(record.handle))

    async def close(self) -> None:
        doomed, self._doomed = self._doomed, None
        try:
            if self._turning is not None:
                await asyncio.wait([self._turning])
            if doomed:
                async for _ in self._pass(doomed):
                    pass
            while self._unrenewed and self._left:  # Or the same letters would go back every time.
                await self._turn(_BATCH, None)
            if self._link is not None and (self._removed or self._renewer) and self._turning is not None:
                await self._link.call(self._channel.basic_qos(prefetch_count=1))  # Answered after the acks.
                await self._acker.let_pass()
            if doomed and self._owed:
                raise Unavailable(
                    f"{self._owed} to be removed had left the queue: another reader may have them"
                )
            if self._unrenewed:
                raise Unavailable(
                    f"the queue is over its length limit, and {len(self._unrenewed)} {_WENT_BACK}"
                )
        finally:
            if doomed:
                doomed.close()
            self._unrenewed.clear()
            link, self._link, self._turning = self._link, None, None
            await asyncio.gather(*(part.close() for part in (link, self._renewer) if part is not None))

    async def _open(self) -> None:
        await self.close()
        if (queue := self._where.read_queue) is None:
            raise Misconfigured("its routing key names no queue: set `queue` to the one that it reaches")
        self._queue, link = queue, Link(self._where, f"reads {queue}")
        self._link = link
        await link.open()
        self._gauge = Gauge(link, queue)
        if await kind_of(link, queue) == "quorum" and self._where.renew:
            self._renewer = renewal.Renewer(self._where, queue)
            try:
                await self._renewer.check()
            except Denied as error:
                raise Misconfigured(f"not read, since {error}; {renewal.REMEDY}") from None
            except Unavailable as error:
                raise Unavailable(f"not read, since a quorum queue {renewal.LIMIT}, and {error}") from None
        self._channel = await link.channel(self._got.append)
        self._acker = Acker(link, self._channel)

    async def _pass(self, doomed: DigestBag | None) -> AsyncGenerator[Delivery, None]:
        """Over those that are there now. Copies and new letters come behind them."""
        self._left, most = await self._gauge.ready(), 1
        while True:
            for delivery in await self._turn(most, doomed):
                yield delivery
            if not self._left:
                return
            most = _BATCH if self._renewer else 1

    async def _turn(self, most: int, doomed: DigestBag | None) -> list[Delivery]:
        """Seen through even if the command is interrupted, so that no letter is handed back."""
        assert self._link is not None
        self._turning = self._link.start(self._take(self._link, min(self._left, most), doomed))
        await asyncio.wait([self._turning])
        return self._link.result(self._turning)

    async def _take(self, link: Link, count: int, doomed: DigestBag | None) -> list[Delivery]:
        self._got.clear()
        size = 0
        for taken in range(count):
            await link.call(self._channel.basic_get(self._queue))
            self._left = self._left - 1 if len(self._got) > taken else 0
            if not self._left or (size := size + len(self._got[-1].body)) > _BATCH_BYTES:
                break
        batch = list(self._got)
        if self._renewer:
            self._unrenewed |= {delivery.tag: delivery for delivery in batch}
            try:
                await self._renew(link, self._renewer, self._pick_out(doomed) if doomed else [])
            except Unavailable as error:
                self._unrenewed.clear()
                raise Unavailable(f"{error}; {_STOPPED}") from None
        return batch

    def _pick_out(self, doomed: DigestBag) -> list[int]:
        tags = [tag for tag, delivery in self._unrenewed.items() if doomed.take(_digest(delivery))]
        for tag in tags:
            del self._unrenewed[tag]
        self._owed -= len(tags)
        return tags

    async def _renew(self, link: Link, renewer: renewal.Renewer, settled: list[int]) -> None:
        """Oldest first. Those that a full queue rejects are held, until taking more has made room."""
        reconnected = False
        while settled or self._unrenewed:
            arrivals = [Arrival(delivery) for delivery in islice(self._unrenewed.values(), _BATCH)]
            copies = [renewer.renew(arrival, arrival.earlier) for arrival in arrivals]
            results = await asyncio.gather(*copies, return_exceptions=True)
            for arrival, result in zip(arrivals, results, strict=True):
                if result is None:
                    settled.append(self._unrenewed.pop(arrival.delivery.tag).tag)
            await link.call(self._acker.send_each(settled))
            if failures := [result for result in results if result is not None]:
                for failure in failures:
                    if not isinstance(failure, Rejected):
                        raise failure
                if reconnected and not settled:
                    if sum(delivery.size for delivery in self._unrenewed.values()) > _MOST_HELD:
                        raise failures[0]
                    return
                await renewer.close()  # A channel that has met the limit is refused until 80% of it.
                reconnected = True
            settled = []


def _digest(delivery: Delivery) -> bytes:
    return blake2b(delivery.body, digest_size=16).digest()
