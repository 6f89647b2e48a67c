"""One channel that consumes a queue: its window, and its acks."""

import asyncio
import math
from collections.abc import Callable

from sidecar.connectors.rabbitmq.acks import Acker
from sidecar.connectors.rabbitmq.frames import Delivery
from sidecar.connectors.rabbitmq.link import Link
from sidecar.connectors.rabbitmq.window import Window
from sidecar.ports import Unavailable


class Consumer:
    """`resize` is asked, with the number of unsent acks, whether a new window is due."""

    def __init__(
        self,
        link: Link,
        queue: str,
        window: Window,
        resize: Callable[[int], int | None],
        receiver: Callable[[Delivery], None],
        on_failure: Callable[[], None],
    ) -> None:
        self.failure: Unavailable | None = None
        self._link = link
        self._queue = queue
        self._window = window
        self._resize = resize
        self._receiver = receiver
        self._on_failure = on_failure
        self._generation = 0
        self._tag: bytes | None = None
        self._unacked: dict[int, bytes] = {}  # Delivery tags in order, with their consumers.
        self._acks: list[int] = []
        self._due = asyncio.Event()
        self._turn = asyncio.Lock()
        window.size = window.used = 0

    async def open(self) -> None:
        self._channel = await self._link.channel(self._receive)
        self._acker = Acker(self._link, self._channel)
        self._channel.on_consumer_cancel_callbacks.add(self._cancelled)
        self._channel.closing.add_done_callback(self._ended)
        self._tending = self._link.start(self._tend())

    def wake(self) -> None:
        self._due.set()

    def ack(self, tag: int) -> None:
        self._acks.append(tag)
        self._due.set()

    async def catch_up(self) -> None:
        """Returns once the broker has our acks so far, and we have all that it had sent."""

        async def round_trip() -> None:
            async with self._turn:
                await self._take_turn()
                await self._channel.basic_qos(prefetch_count=max(1, self._window.size))

        await self._link.call(round_trip())

    async def finish(self) -> None:
        """Returns once the channel can be closed without losing acks."""
        await self.catch_up()
        await self._acker.let_pass()

    def _receive(self, delivery: Delivery) -> None:
        self._unacked[delivery.tag] = delivery.consumer
        self._window.used += delivery.consumer == self._tag
        self._window.saw(delivery.size)
        self._receiver(delivery)

    def _cancelled(self, _: object) -> None:
        self._fail(Unavailable(f"{self._link.name} cancelled us: queue `{self._queue}` is deleted or down"))

    def _ended(self, closing: asyncio.Future[object]) -> None:
        self._tending.cancel()
        self._fail(self._link.failure(closing))

    def _fail(self, failure: Unavailable) -> None:
        self.failure = self.failure or failure
        self._on_failure()

    async def _tend(self) -> None:
        try:
            while True:
                await self._due.wait()
                self._due.clear()
                async with self._turn:
                    await self._take_turn()
        except Exception as error:
            await asyncio.wait([self._channel.closing], timeout=1)  # Which has the broker's reason.
            self._fail(Unavailable(f"{self._link.name}: the consumer failed: {error!r}"))

    async def _take_turn(self) -> None:
        """One at a time, so that no ack brings a message to a consumer that is being replaced."""
        if (size := self._resize(len(self._acks))) is not None:
            await self._replace(size)
        if self._acks:
            await self._send_acks()

    async def _replace(self, size: int) -> None:
        """With a `size` of 0, only cancels. The new one comes first, or an auto-delete queue would go."""
        old, self._generation = self._tag, self._generation + 1
        self._tag = b"sidecar-%d" % self._generation if size else None
        self._window.size, self._window.used = size, 0
        if self._tag:
            await self._channel.basic_qos(prefetch_count=size)
            await self._channel.basic_consume(self._queue, _taken_by_the_tap, consumer_tag=self._tag.decode())
        if old:
            await self._channel.basic_cancel(old.decode())
        self._due.set()

    async def _send_acks(self) -> None:
        acks, self._acks = self._acks, []
        for tag in acks:
            self._window.used -= self._unacked.pop(tag) == self._tag
        await self._acker.send(acks, next(iter(self._unacked), math.inf))


async def _taken_by_the_tap(_: object) -> None:
    pass
