"""Offers buffered records to the engine as room allows, partition by partition in turn."""

import asyncio
from collections.abc import Callable, Iterable

from sidecar.connectors.kafka.batches import Corrupt
from sidecar.connectors.kafka.partition import Partition
from sidecar.message import Message
from sidecar.ports import Intake


class Feeder:
    def __init__(
        self,
        intake: Intake,
        consumed: Callable[[Partition], None],
        corrupt: Callable[[Partition, Corrupt], None],
    ) -> None:
        self._intake = intake
        self._consumed = consumed
        self._corrupt = corrupt
        self._ready: dict[Partition, None] = {}  # Those with something buffered, longest unserved first.
        self._leftovers = asyncio.Event()

    def arrived(self, partitions: Iterable[Partition]) -> None:
        self._ready.update(dict.fromkeys(partitions))
        self._offer()
        if self._ready:
            self._leftovers.set()

    def clear(self) -> None:
        self._ready.clear()

    async def run(self) -> None:
        while True:
            if not self._ready:
                self._leftovers.clear()
                await self._leftovers.wait()
            elif self._offer():
                # The engine may have settled them on the spot, and then no call for more would come.
                await asyncio.sleep(0)
            elif self._ready:
                await self._intake.wait_for_room()

    def _offer(self) -> bool:
        room = self._intake.room
        count, size = room()
        messages: list[Message] = []
        for partition in list(self._ready):
            if count <= len(messages) or size <= 0:
                break
            own_count, own_size = room(partition.label)
            if own_count <= 0 or own_size <= 0:
                continue
            try:
                size -= partition.take(min(own_count, count - len(messages)), min(own_size, size), messages)
            except Corrupt as error:
                self._corrupt(partition, error)
            del self._ready[partition]
            if partition.batches:
                self._ready[partition] = None
            self._consumed(partition)
        if messages:
            self._intake.offer(messages)
        return bool(messages)
