"""A running source: one member of the group, reading the partitions that it is given and committing them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, TypeVar

from aiokafka import TopicPartition

from sidecar.connectors.kafka.cluster import RETRY_DELAY, Cluster
from sidecar.connectors.kafka.feeder import Feeder
from sidecar.connectors.kafka.fetcher import Fetcher
from sidecar.connectors.kafka.group import COMMIT_TIMEOUT, CommitTooLarge, Group
from sidecar.connectors.kafka.mishaps import Mishaps
from sidecar.connectors.kafka.partition import Partition, id_prefix
from sidecar.connectors.kafka.positions import commit_metadata, commit_stamp, starts
from sidecar.connectors.kafka.settled import NOTE_BYTES
from sidecar.policy.endpoints import KafkaSource
from sidecar.ports import Denied, Intake, Unavailable

T = TypeVar("T")

COMMIT_INTERVAL = 0.5


class Member:
    def __init__(self, cluster: Cluster, endpoint: KafkaSource, intake: Intake) -> None:
        self.partitions: list[Partition] | None = None  # None between assignments.
        self._cluster = cluster
        self._endpoint = endpoint
        self._intake = intake
        self._topics = {name: cluster.topic(name) for name in endpoint.topics}
        self._stamps = {name: commit_stamp(cluster, name) for name in endpoint.topics}
        # Without an id, a note couldn't be told from one about an earlier topic of the same name.
        self._note_bytes = NOTE_BYTES if all(topic.id for topic in self._topics.values()) else 0
        self._cluster_id = cluster.id
        self._stopped = self._draining = False
        self._unassigned_since = time.monotonic()
        self._failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self._tasks: set[asyncio.Task[None]] = set()
        self._tenure: asyncio.Task[None] | None = None
        self._mishaps = Mishaps(intake, endpoint.on_corrupt == "skip")
        self._fetcher: Fetcher = Fetcher(
            cluster, self._mishaps, self._spawn, lambda p: self._feeder.arrived(p)
        )
        self._feeder = Feeder(intake, self._fetcher.consumed, self._fetcher.corrupt)
        self._group = Group(cluster, endpoint, self._revoked, self._assigned, self._fail)
        cluster.on_refresh = self._refreshed

    def starts_at_end(self, place: TopicPartition) -> bool:
        """A partition that was added since the source opened holds only messages that are new."""
        return self._endpoint.start == "latest" and place.partition in self._topics[place.topic].leaders

    async def run(self) -> None:
        """Until cancelled. The membership and the commits go on until `close`."""
        self._spawn(self._feeder.run())
        try:
            raise await asyncio.shield(self._failure)
        finally:
            self._stopped = True
            self._route()

    async def close(self) -> None:
        self._cluster.on_refresh = lambda: None
        await self._group.stop()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._last_commit()
        await self._group.leave(timeout=0.8)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        if not self._failure.done():
            self._failure.set_result(error)

    def _route(self) -> None:
        if self._stopped or self._draining:
            self._feeder.clear()
            self._fetcher.route([])
        else:
            self._fetcher.route(self.partitions or [])

    def _refreshed(self) -> None:
        cluster = self._cluster
        self._mishaps.report("cluster", str(cluster.failure) if cluster.failure else None)
        if cluster.failure:
            self._unassigned_since = time.monotonic()  # An outage is no fault of the group's.
            return
        for name, topic in self._topics.items():
            present = cluster.topics[name]
            if problem := present.problem():
                self._fail(problem)
            elif cluster.id != self._cluster_id or (present.id and topic.id and present.id != topic.id):
                self._fail(Unavailable(f"the Kafka topic `{name}` was deleted and made again"))
        if self.partitions is None:
            self._watch_rebalance()
        self._route()

    def _assigned(self, places: list[TopicPartition]) -> None:
        # In a task, because heartbeats start only when this returns.
        self._tenure = self._spawn(self._own(places))

    async def _own(self, places: list[TopicPartition]) -> None:
        """Find where to start, then commit as messages settle, until the partitions are taken away."""
        self.partitions = partitions = await self._persist(lambda: self._locate(places))
        self._intake.assign([partition.label for partition in partitions])
        self._draining = False
        self._route()
        while True:
            await asyncio.sleep(COMMIT_INTERVAL)
            self._mishaps.review_stuck()
            await self._persist(lambda: self._commit(partitions, self._cluster.timeout))

    async def _persist(self, work: Callable[[], Awaitable[T]]) -> T:
        failures = 0
        while True:
            try:
                result = await work()
            except Denied:
                raise
            except Unavailable as error:
                failures += 1
                if failures > 4:  # Fewer are usual while a coordinator moves or a rebalance begins.
                    self._mishaps.report("group", str(error))
                await asyncio.sleep(RETRY_DELAY)
            else:
                self._mishaps.report("group", None)
                return result

    async def _locate(self, places: list[TopicPartition]) -> list[Partition]:
        if any(self._cluster.leader(*place) < 0 for place in places):
            await self._cluster.refresh()  # The group's leader may know of partitions that we don't.
        found = await starts(self._cluster, self._endpoint.group, places, self.starts_at_end)
        partitions = []
        for place, start in sorted(found.items()):
            prefix = id_prefix(self._cluster_id, self._topics[place.topic], place.partition)
            partitions.append(Partition(place, prefix, *start))
        # With `start: latest`, a restart before the first commit would begin at a later end.
        await self._commit(partitions, self._cluster.timeout)
        return partitions

    async def _revoked(self) -> None:
        try:
            self._draining = True
            self._route()
            if self.partitions:
                labels = [partition.label for partition in self.partitions]
                await self._intake.revoke(labels, self._endpoint.rebalance_drain)
            if self._tenure:
                self._tenure.cancel()
            await self._last_commit()
            for partition in self.partitions or ():
                self._mishaps.forget(partition)
            self.partitions = None
            self._unassigned_since = time.monotonic()
        except Exception as error:  # aiokafka would only log it, and go on as if all had been handed back.
            self._fail(error)

    async def _commit(self, partitions: Sequence[Partition], timeout: float) -> None:
        deadline = time.monotonic() + timeout
        try:
            await self._commit_changes(partitions, timeout)
        except CommitTooLarge as error:
            if not self._note_bytes:
                raise
            self._note_bytes = 0
            detail = f"{error}. A restart or rebalance will repeat all that follows an unsettled message"
            self._intake.log("warning", "commit_note_refused", detail=detail)
            await self._commit_changes(partitions, deadline - time.monotonic())

    async def _commit_changes(self, partitions: Sequence[Partition], timeout: float) -> None:
        due = {each: now for each in partitions if (now := each.progress(self._note_bytes)) != each.committed}
        if due:
            offsets = {}
            for partition, (offset, note) in due.items():
                offsets[partition.place] = offset, commit_metadata(self._stamps[partition.place.topic], note)
                partition.committed = None  # A commit that seems to fail may still have been stored.
            await self._group.commit(offsets, timeout)
            for partition, progress in due.items():
                partition.committed = progress

    async def _last_commit(self) -> None:
        try:
            await self._commit(self.partitions or (), COMMIT_TIMEOUT)
        except Unavailable as error:
            detail = f"{error}; messages settled since the last commit will come again"
            self._intake.log("warning", "commit_failed", detail=detail)

    def _watch_rebalance(self) -> None:
        """aiokafka would try to join for ever, in silence."""
        waited = time.monotonic() - self._unassigned_since
        group = f"the Kafka group `{self._endpoint.group}`"
        if waited > 2 * self._cluster.join_timeout:
            self._fail(Unavailable(f"{group} didn't finish rebalancing in {waited:.0f} s"))
        elif waited > self._endpoint.session_timeout + self._endpoint.rebalance_drain + self._cluster.timeout:
            self._mishaps.report("group", f"{group} is still rebalancing")
