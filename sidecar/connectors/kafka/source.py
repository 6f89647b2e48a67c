"""Kafka topics as a source, read through a consumer group."""

from collections.abc import Mapping
from typing import Any

from aiokafka import TopicPartition

from sidecar.connectors.kafka.cluster import REQUEST_TIMEOUT, Cluster
from sidecar.connectors.kafka.lookups import LATEST, log_offsets, partitions_of, patiently
from sidecar.connectors.kafka.member import Member
from sidecar.connectors.kafka.positions import Standing, standings
from sidecar.message import Message
from sidecar.policy.destinations import sinks_of
from sidecar.policy.endpoints import KafkaSink, KafkaSource
from sidecar.policy.model import Policy, SourceSpec
from sidecar.ports import Intake, Misconfigured, Source, Unavailable

REFRESH_INTERVAL = 5.0  # It finds new partitions and replaced topics, and is the probe for a frozen broker.


class TopicSource:
    leases = False
    shared = True

    def __init__(self, endpoint: KafkaSource) -> None:
        self._endpoint = endpoint
        self._opened: Cluster | None = None
        self._member: Member | None = None

    @property
    def _cluster(self) -> Cluster:
        if self._opened is None:
            raise Unavailable("not connected to Kafka")
        return self._opened

    async def open(self) -> None:
        """The group is joined only by `run`, so a replica whose app is away holds no partition."""
        session = self._endpoint.session_timeout
        interval = min(REFRESH_INTERVAL, session / 4)
        self._opened = Cluster(self._endpoint, self._endpoint.topics, refresh_every=interval)
        self._cluster.timeout = min(REQUEST_TIMEOUT, session)
        try:
            await self._cluster.refresh()
            partitions_of(self._cluster, self._endpoint.topics)
        except BaseException:
            await self.close()
            raise

    async def review(self, spec: SourceSpec, policy: Policy) -> list[str]:
        warnings = []
        for sink in sinks_of(spec, policy):
            endpoint = sink.endpoint
            if isinstance(endpoint, KafkaSink) and endpoint.topic in self._endpoint.topics:
                try:
                    feeds = await self._is_our_cluster(endpoint)
                except Unavailable as error:
                    warnings.append(f"can't tell whether the sink `{sink.name}` feeds this source: {error}")
                    continue
                if feeds:
                    raise Misconfigured(
                        f"the sink `{sink.name}` feeds the source `{spec.name}`: both are the topic "
                        f"`{endpoint.topic}` on one Kafka cluster; give dead letters a topic of their own"
                    )
        return warnings

    async def run(self, intake: Intake) -> None:
        self._member = Member(self._cluster, self._endpoint, intake)
        await self._member.run()

    def ack(self, message: Message, confirm: bool = False) -> None:
        """Every commit is confirmed, and tried again until it is."""
        message.handle.offsets.settle(message.position)

    def defer(self, message: Message, delay: float) -> None:
        raise NotImplementedError("Kafka can't hold a retry")

    def origin(self, message: Message) -> Mapping[str, Any]:
        topic, partition = message.handle.place
        return {"type": "kafka", "topic": topic, "partition": partition, "offset": message.position}

    async def lag(self) -> int | None:
        """In offsets, of this member's partitions. Until it joins, the whole group's."""
        if self._member is None:
            found = await patiently(lambda: self._standings(self._all_partitions()))
            return sum(standing.waiting - standing.settled for standing in found)
        if (partitions := self._member.partitions) is None:
            return None
        ends = await log_offsets(self._cluster, [partition.place for partition in partitions], LATEST)
        return sum(partition.waiting(ends[partition.place]) for partition in partitions)

    async def drained(self) -> bool:
        """Other members' partitions count too: they come to this one if their owner goes."""
        if self._member is None or (partitions := self._member.partitions) is None:
            return False
        if any(partition.offsets.next < partition.end for partition in partitions):
            return False
        ends = await log_offsets(self._cluster, [partition.place for partition in partitions], LATEST)
        others = await self._standings([place for place in self._all_partitions() if place not in ends])
        return (
            partitions is self._member.partitions
            and all(partition.offsets.next == ends[partition.place] for partition in partitions)
            and not any(standing.waiting for standing in others)
        )

    async def close(self) -> None:
        member, cluster = self._member, self._opened
        self._member = self._opened = None
        try:
            if member:
                await member.close()
        finally:
            if cluster:
                await cluster.close()

    def _all_partitions(self) -> list[TopicPartition]:
        return partitions_of(self._cluster, self._endpoint.topics)

    async def _standings(self, places: list[TopicPartition]) -> list[Standing]:
        latest = self._endpoint.start == "latest"
        starts_at_end = self._member.starts_at_end if self._member else lambda _: latest
        return list((await standings(self._cluster, self._endpoint.group, places, starts_at_end)).values())

    async def _is_our_cluster(self, sink: KafkaSink) -> bool:
        if set(sink.servers) & set(self._endpoint.servers):
            return True
        async with Cluster(sink, ()) as other:
            return other.id == self._cluster.id


def make_source(spec: SourceSpec) -> Source:
    assert isinstance(spec.endpoint, KafkaSource)
    return TopicSource(spec.endpoint)
