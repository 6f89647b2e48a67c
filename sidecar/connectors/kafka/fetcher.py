"""Keeps each partition's buffer filled, within a fixed budget and without timers in a message's way.

Each broker has one long poll, which answers as soon as any of its partitions has a record. A partition whose
buffer is full stays out of it. When that partition runs low it can't join a poll that is already waiting, so
a second, short poll serves it until the first comes round. No partition waits for another.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine, Sequence
from operator import attrgetter
from typing import Any

from aiokafka import errors

from sidecar.connectors.kafka.batches import Corrupt
from sidecar.connectors.kafka.cluster import MORE_RECORDS, RECORDS, RETRY_DELAY, Cluster
from sidecar.connectors.kafka.errors import outage
from sidecar.connectors.kafka.fetch import fetch
from sidecar.connectors.kafka.lookups import EARLIEST, log_offsets
from sidecar.connectors.kafka.mishaps import Mishaps
from sidecar.connectors.kafka.partition import Partition
from sidecar.ports import Unavailable

BUFFER_BYTES = 3 << 20  # For all partitions together, though each always gets a whole batch.
RESPONSE_BYTES = 1 << 20
SMALLEST_SHARE = 32 << 10
LONG_POLL, SHORT_POLL = 0.5, 0.05


class _Broker:
    def __init__(self) -> None:
        self.partitions: list[Partition] = []
        self.asking: dict[int, set[Partition]] = {RECORDS: set(), MORE_RECORDS: set()}
        self.wake = {RECORDS: asyncio.Event(), MORE_RECORDS: asyncio.Event()}

    def rouse(self) -> None:
        self.wake[MORE_RECORDS if self.asking[RECORDS] else RECORDS].set()


class Fetcher:
    def __init__(
        self,
        cluster: Cluster,
        mishaps: Mishaps,
        spawn: Callable[[Coroutine[Any, Any, None]], object],
        arrived: Callable[[list[Partition]], None],
    ) -> None:
        self._cluster = cluster
        self._mishaps = mishaps
        self._spawn = spawn
        self._arrived = arrived
        self._brokers: dict[int, _Broker] = {}
        self._homes: dict[Partition, _Broker] = {}
        self._share = RESPONSE_BYTES

    def route(self, partitions: Sequence[Partition]) -> None:
        """Fetch just these, each from its present leader."""
        self._share = min(max(BUFFER_BYTES // max(len(partitions), 1), SMALLEST_SHARE), RESPONSE_BYTES)
        self._homes = {}
        for broker in self._brokers.values():
            broker.partitions = []
        for partition in partitions:
            node = self._cluster.leader(*partition.place)
            if node not in self._brokers:
                self._brokers[node] = _Broker()
                self._spawn(self._poll(node, RECORDS, LONG_POLL))
                self._spawn(self._poll(node, MORE_RECORDS, SHORT_POLL))
            broker = self._homes[partition] = self._brokers[node]
            broker.partitions.append(partition)
            broker.rouse()

    def consumed(self, partition: Partition) -> None:
        if partition.buffered * 2 < self._share:
            broker = self._homes.get(partition)
            if broker and partition not in broker.asking[RECORDS]:
                broker.rouse()

    def rest(self, partition: Partition, seconds: float) -> None:
        partition.rest_until = time.monotonic() + seconds
        # Timers are only good to the millisecond.
        asyncio.get_running_loop().call_later(seconds + 0.005, self.consumed, partition)

    def corrupt(self, partition: Partition, error: Corrupt) -> None:
        if pause := self._mishaps.corrupt(partition, error):
            self.rest(partition, pause)

    def _wanted(self, broker: _Broker, line: int) -> list[Partition]:
        now, long, short = time.monotonic(), broker.asking[RECORDS], broker.asking[MORE_RECORDS]
        low = [
            each for each in broker.partitions if each.buffered * 2 < self._share and each.rest_until <= now
        ]
        if line == MORE_RECORDS:
            return [each for each in low if each not in long] if long else []
        # One that has caught up moves to the long poll at once. Whichever answer comes second is dropped.
        return [each for each in low if each not in short or each.position >= each.end]

    async def _poll(self, node: int, line: int, wait: float) -> None:
        broker = self._brokers[node]
        while True:
            if not (partitions := self._wanted(broker, line)):
                broker.wake[line].clear()
                await broker.wake[line].wait()
                continue
            broker.asking[line] = set(partitions)
            await self._fetch(node, line, wait, partitions)
            broker.asking[line] = set()
            if line == MORE_RECORDS:
                broker.rouse()

    async def _fetch(self, node: int, line: int, wait: float, partitions: list[Partition]) -> None:
        # Only the first partition with records may get a batch larger than its share, so they take turns.
        partitions.sort(key=attrgetter("served"))
        asked = {partition.place: (partition, partition.position) for partition in partitions}
        wanted = [(each.place.topic, each.place.partition, each.position) for each in partitions]
        try:
            answers = await fetch(self._cluster, node, line, wanted, wait, self._share, RESPONSE_BYTES)
        except Unavailable as error:
            for partition in partitions:
                self._failed(partition, error)
            return
        filled, strayed = [], []
        first = True
        for topic, number, code, end, aborted, data in answers:
            partition, position = asked[topic, number]
            if partition.position != position or partition not in self._homes:
                pass  # The other poll answered sooner, or the partition has gone to another member.
            elif code == errors.OffsetOutOfRangeError.errno:
                strayed.append((partition, position))
            elif code:
                self._cluster.force_metadata_update()
                self._failed(partition, outage(f"can't read {partition.label}", errors.for_code(code)()))
            else:
                partition.ends_at(end)
                if data:
                    self._receive(partition, data, aborted, must_be_whole=first)
                    filled.append(partition)
                if partition.failures:
                    self._mishaps.fetched(partition)
            first = first and not data
        if filled:
            self._arrived(filled)
        for partition, position in strayed:
            await self._find_way_back(partition, position)

    def _receive(self, partition: Partition, data: bytes, aborted: Any, must_be_whole: bool) -> None:
        position = partition.position
        try:
            partition.receive(data, aborted)
            if must_be_whole and partition.position == position:
                raise Corrupt("the broker sends only part of a batch", position, None)
        except Corrupt as error:
            self.corrupt(partition, error)
        if partition.position != position:
            partition.served = time.monotonic()

    def _failed(self, partition: Partition, error: Unavailable) -> None:
        if partition in self._homes:
            self._mishaps.fetch_failed(partition, error)
            self.rest(partition, min(RETRY_DELAY * (partition.failures - 1), 1.0))

    async def _find_way_back(self, partition: Partition, position: int) -> None:
        try:
            earliest = (await log_offsets(self._cluster, [partition.place], EARLIEST))[partition.place]
        except Unavailable as error:
            self._failed(partition, error)
            return
        if partition.position == position and partition in self._homes:
            if earliest == position:
                self.rest(partition, RETRY_DELAY)
            else:
                self._mishaps.out_of_range(partition, earliest)
                self._arrived([partition])
