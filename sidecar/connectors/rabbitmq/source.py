"""Consumes a queue. Neither kind can delay a message, so a retry waits here, unacknowledged."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from sidecar.connectors.rabbitmq import renewal
from sidecar.connectors.rabbitmq.consumer import Consumer
from sidecar.connectors.rabbitmq.frames import Delivery
from sidecar.connectors.rabbitmq.link import Link
from sidecar.connectors.rabbitmq.messages import Arrival
from sidecar.connectors.rabbitmq.queues import Gauge, kind_of
from sidecar.connectors.rabbitmq.recalls import Recalls
from sidecar.connectors.rabbitmq.settings import RabbitMqSink, RabbitMqSource
from sidecar.connectors.rabbitmq.window import SPARE_BYTES, Window
from sidecar.message import Message, RetryState
from sidecar.policy.destinations import sinks_of
from sidecar.policy.model import Policy, SourceSpec
from sidecar.ports import Denied, Intake, Unavailable

_TIMED_OUT = "delivery acknowledgement on channel"  # The broker's words for its `consumer_timeout`.
_CLOSE_STEP = 0.5
_HAND_BACK_TIMEOUT = 2.0
_LAST_ACKS_TIMEOUT = 1.5  # With the others, less than the engine gives a source to close.


def make_source(spec: SourceSpec[RabbitMqSource]) -> "QueueSource":
    return QueueSource(spec.endpoint)


class QueueSource:
    def __init__(self, where: RabbitMqSource) -> None:
        self._where = where
        self.traits = where.traits
        self._scope = f"{where.vhost}\0{where.queue}".encode()
        self._link: Link | None = None
        self._consumer: Consumer | None = None
        self._intake: Intake | None = None  # While it runs.
        self._log: Callable[..., None] | None = None
        self._quorum = False
        self._renewer: renewal.Renewer | None = None
        self._warnings: list[str] = []
        self._sink_routes: dict[tuple[bytes, bytes], str] = {}
        self._window = Window()
        self._waiting: deque[Delivery] = deque()  # To be offered. Unread, as headers take far more once read.
        self._waiting_bytes = 0
        self._held: dict[Message, Delivery] = {}
        self._attempts: dict[Message, int] = {}  # Spent since their delivery, for their copies.
        self._recalls = Recalls()
        self._renewing: set[asyncio.Task[None]] = set()
        self._arrivals = 0
        self._news = asyncio.Event()

    async def open(self) -> None:
        link = self._link = Link(self._where, f"consumes {self._where.queue}")
        await link.open()
        self._gauge = Gauge(link, self._where.queue)
        self._quorum = await kind_of(link, self._where.queue) == "quorum"
        if self._quorum and self._where.renew:
            self._renewer = renewal.Renewer(self._where, self._where.queue)
            try:
                await self._renewer.check()
            except Denied as error:
                self._warnings = [f"{error}, so restarts and outages count toward it; {renewal.REMEDY}"]
                await self._renewer.close()
                self._renewer = None
            except Unavailable:
                pass  # An alarm ends only if queues are consumed.
        if self._renewer is not None:
            self.traits = replace(self.traits, stores_retries=True)
        await self._open_consumer(link)

    async def _open_consumer(self, link: Link) -> None:
        consumer = Consumer(
            link, self._where.queue, self._window, self._resize, self._receive, self._news.set
        )
        await consumer.open()
        self._consumer = consumer

    async def review(self, spec: SourceSpec, policy: Policy) -> list[str]:
        """AMQP doesn't show bindings, so a loop through an exchange is seen only as it happens."""
        [queue] = self._where.reads()
        self._sink_routes = {
            (where.exchange.encode(), where.routing_key.encode()): sink.name
            for sink in sinks_of(spec, policy)
            if isinstance(where := sink.endpoint, RabbitMqSink) and where.writes()[0].within & queue.within
        }
        return self._warnings

    async def run(self, intake: Intake) -> None:
        assert self._link is not None
        if self._quorum and not self._warnings:
            intake.log(
                "info", "quorum_queue", detail=renewal.precaution(self._where.queue, self._where.renew)
            )
        self._intake, self._log = intake, intake.log
        watching = asyncio.create_task(self._watch_room(intake))
        try:
            while consumer := self._consumer:
                self._news.clear()
                if consumer.failure is not None:
                    await self._ride_out(consumer.failure, intake, self._link)
                    continue
                self._offer(intake)
                consumer.wake()
                # Else a delivery could be read just before each sleep, and be offered only before the next.
                await intake.linger()
                await self._news.wait()
        finally:
            watching.cancel()
            self._intake = None
            if self._consumer is not None:
                self._consumer.wake()

    async def _watch_room(self, intake: Intake) -> None:
        while True:
            await intake.wait_for_room()
            if self._waiting or self._window.used >= self._window.size:
                self._news.set()

    async def _ride_out(self, failure: Unavailable, intake: Intake, link: Link) -> None:
        """The broker has taken back all that we held. A new session would start their attempts again."""
        if _TIMED_OUT not in str(failure) or not link.is_open:
            raise failure
        detail = "a message was held past the broker's `consumer_timeout`; another replica may repeat it"
        intake.log("warning", "consumer_timeout", messages=len(self._held), detail=detail)
        self._recalls.add(self._held)
        self._held.clear()
        self._waiting.clear()
        self._count_waiting(-self._waiting_bytes)
        await self._open_consumer(link)

    def _resize(self, acks: int) -> int | None:
        if self._intake is None:
            return 0 if self._window.size else None
        return self._window.wanted(self._intake.room(), len(self._waiting) + len(self._renewing), acks)

    def _receive(self, delivery: Delivery) -> None:
        self._arrivals += 1
        if delivery.redelivered and self._renewer is not None:
            arrival = Arrival(delivery)
            self._renew(arrival, arrival.earlier)  # One more return could be its last.
        else:
            self._keep(delivery)

    def _keep(self, delivery: Delivery) -> None:
        self._waiting.append(delivery)
        self._count_waiting(delivery.size)
        self._news.set()

    def _count_waiting(self, change: int) -> None:
        """The window is a count, so only the socket can stop messages that turn out large."""
        assert self._link is not None
        self._waiting_bytes += change
        if self._waiting_bytes > 2 * SPARE_BYTES:
            self._link.tap.pause()
        elif change < 0:
            self._link.tap.resume()

    def _renew(self, arrival: Arrival, deliveries: int) -> None:
        consumer, renewer = self._consumer, self._renewer
        assert consumer is not None
        assert renewer is not None

        async def copy_and_ack() -> None:
            try:
                await renewer.renew(arrival, deliveries)
                consumer.ack(arrival.delivery.tag)
            except Unavailable as error:
                if self._log is not None:
                    detail = f"a return counts toward the queue's delivery limit, since {error}"
                    self._log("warning", "not_renewed", detail=detail)
                if consumer.failure is None and self._intake is not None:
                    self._keep(arrival.delivery)
            finally:
                if consumer.failure is None:
                    self._count_waiting(-arrival.delivery.size)

        arrival.message(self._scope, True)  # Gives it the id that its copies will keep.
        self._count_waiting(arrival.delivery.size)
        self._renewing.add(task := asyncio.create_task(copy_and_ack()))
        task.add_done_callback(self._renewing.discard)

    def _offer(self, intake: Intake) -> None:
        while self._waiting:
            count, size = intake.room()
            if count <= 0 or size <= 0:
                return
            messages, taken = [], 0
            while self._waiting and count > 0 and size > 0:
                arrival = Arrival(delivery := self._waiting.popleft())
                taken += delivery.size
                message = arrival.message(self._scope, self._quorum)
                if self._recalls and self._take_back(message, arrival):
                    continue
                if sink := self._sink_routes.get((arrival.exchange, arrival.routing_key)):
                    detail = f"a message came by the route of sink `{sink}`: unbind this queue from it"
                    intake.log("error", "sink_feeds_source", detail=detail)
                self._held[message] = delivery
                messages.append(message)
                count, size = count - 1, size - len(delivery.body)
            self._count_waiting(-taken)
            intake.offer(messages)

    def _take_back(self, message: Message, arrival: Arrival) -> bool:
        """Whether it is one that the engine already has, or had."""
        again = arrival.delivery.redelivered or arrival.earlier > 0
        if again and (original := self._recalls.claim(message)):
            self._held[original] = arrival.delivery
            return True
        if again and self._recalls.was_settled(message) and self._consumer is not None:
            self._consumer.ack(arrival.delivery.tag)
            return True
        return False

    def ack(self, message: Message, confirm: bool = False) -> None:
        self._attempts.pop(message, None)
        if (delivery := self._held.get(message)) is None:
            self._recalls.settle(message)
        elif self._consumer is not None:
            del self._held[message]
            if self._consumer.failure is None:
                self._consumer.ack(delivery.tag)
            else:
                self._recalls.add([message])
                self._recalls.settle(message)

    def remember(self, message: Message, state: RetryState) -> None:
        self._attempts[message] = state.attempts

    def defer(self, message: Message, delay: float) -> None:
        raise NotImplementedError("RabbitMQ can't delay a message")

    def origin(self, message: Message) -> Mapping[str, Any]:
        message_id = dict(message.headers).get("amqp-message-id")
        return {
            "type": "rabbitmq",
            "vhost": self._where.vhost,
            "queue": self._where.queue,
            "exchange": message.handle.decode(errors="replace"),
            **({"message_id": message_id.decode(errors="replace")} if message_id else {}),
        }

    async def lag(self) -> int:
        return await self._gauge.ready() + len(self._waiting)

    async def drained(self) -> bool:
        assert self._consumer is not None
        if self._waiting or self._held or self._renewing:
            return False
        arrivals = self._arrivals
        await self._consumer.catch_up()
        ready = await self._gauge.ready()
        await self._consumer.catch_up()  # What is on its way to us is counted nowhere.
        return not ready and arrivals == self._arrivals

    async def close(self) -> None:
        consumer, self._intake = self._consumer, None
        try:
            if consumer is not None and consumer.failure is None:
                await self._hand_back(consumer)
        finally:
            self._consumer = None
            for task in self._renewing:
                task.cancel()
            parts = [part.close() for part in (self._link, self._renewer) if part is not None]
            await asyncio.gather(*parts)

    async def _hand_back(self, consumer: Consumer) -> None:
        """Whatever isn't renewed in time is requeued as the connection closes."""
        if self._renewer is not None:
            with contextlib.suppress(Unavailable, TimeoutError):
                async with asyncio.timeout(_HAND_BACK_TIMEOUT):
                    await self._renew_all(consumer)
        with contextlib.suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(_LAST_ACKS_TIMEOUT):
                await (consumer.finish() if self._quorum else consumer.catch_up())

    async def _renew_all(self, consumer: Consumer) -> None:
        assert self._link is not None
        cancelled = self._link.start(consumer.catch_up())
        await asyncio.wait([cancelled], timeout=_CLOSE_STEP)  # Or the copies could come back to us.
        held, self._held = self._held, {}
        for message, delivery in held.items():
            arrival = Arrival(delivery)
            arrival.id = message.id
            self._renew(arrival, arrival.earlier + max(1, self._attempts.get(message, 0)))
        while self._waiting or self._renewing or not cancelled.done():
            while self._waiting:  # These were never tried, so this delivery isn't counted.
                arrival = Arrival(self._waiting.popleft())
                self._count_waiting(-arrival.delivery.size)
                self._renew(arrival, arrival.earlier)
            await asyncio.wait(self._renewing or [cancelled], timeout=_CLOSE_STEP / 5)
