"""Questions that change nothing: where logs begin and end, what a group has committed, how a topic is set."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from aiokafka import TopicPartition, errors
from aiokafka.protocol.admin import (
    DescribeConfigsRequest,
    DescribeGroupsRequest_v0,
    DescribeGroupsRequest_v3,
    DescribeGroupsResponse_v3,
)
from aiokafka.protocol.api import Request
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.offset import OffsetRequest

from sidecar.connectors.kafka.cluster import RETRY_DELAY, Cluster
from sidecar.connectors.kafka.connection import CLIENT_ID
from sidecar.connectors.kafka.errors import outage
from sidecar.ports import Denied, Unavailable

T = TypeVar("T")

READ_COMMITTED = 1
EARLIEST, LATEST = -2, -1
TOPIC, BROKER = 2, 4


class Commit(NamedTuple):
    offset: int
    note: str


def partitions_of(cluster: Cluster, topics: Iterable[str]) -> list[TopicPartition]:
    return [TopicPartition(name, number) for name in topics for number in sorted(cluster.topic(name).leaders)]


def by_topic(rows: Iterable[tuple[str, T]]) -> list[tuple[str, list[T]]]:
    """The nesting that Kafka's requests have."""
    grouped = defaultdict(list)
    for topic, row in rows:
        grouped[topic].append(row)
    return list(grouped.items())


async def patiently(question: Callable[[], Awaitable[T]], tries: int = 8) -> T:
    """Rides out a leader's or coordinator's move, for callers that have no retry loop of their own."""
    deadline = asyncio.get_running_loop().time() + tries * RETRY_DELAY
    while True:
        try:
            return await question()
        except Unavailable as error:
            if isinstance(error, Denied) or asyncio.get_running_loop().time() > deadline:
                raise
        await asyncio.sleep(RETRY_DELAY)


async def log_offsets(
    cluster: Cluster, partitions: Iterable[TopicPartition], which: int
) -> dict[TopicPartition, int]:
    """`EARLIEST`, or `LATEST`: the end of what can be read, which stops short of an open transaction."""
    wanted = defaultdict(list)
    for topic, number in partitions:
        wanted[cluster.leader(topic, number)].append((topic, (number, which)))
    found = {}
    for node, rows in wanted.items():
        response = await cluster.ask(node, OffsetRequest(-1, READ_COMMITTED, by_topic(rows)))
        for topic, answers in response.topics:
            for number, code, _, offset in answers:
                if code:
                    cluster.force_metadata_update()
                    raise outage(f"can't get the offsets of `{topic}`", errors.for_code(code)())
                found[TopicPartition(topic, number)] = offset
    return found


async def _ask_coordinator(cluster: Cluster, group: str, request: Any) -> Any:
    try:
        node = await cluster.coordinator_lookup(0, group)
    except errors.KafkaError as error:
        raise outage(f"can't find the Kafka group `{group}`", error) from None
    return await cluster.ask(node, request)


async def commits(
    cluster: Cluster, group: str, partitions: Collection[TopicPartition]
) -> dict[TopicPartition, Commit]:
    """Only partitions that have one. It doesn't join the group."""
    response = await _ask_coordinator(cluster, group, OffsetFetchRequest(group, by_topic(partitions)))
    rows = [(topic, *answer) for topic, answers in response.topics for answer in answers]
    for code in (getattr(response, "error_code", 0), *(row[-1] for row in rows)):
        if code:
            raise outage(f"can't get the offsets of the Kafka group `{group}`", errors.for_code(code)())
    return {
        TopicPartition(topic, number): Commit(offset, note or "")
        for topic, number, offset, note, _ in rows
        if offset >= 0
    }


async def settings(cluster: Cluster, kind: int, name: str, *keys: str) -> Mapping[str, str]:
    """Of a `TOPIC`, or of a `BROKER` by its id."""
    node = int(name) if kind == BROKER else cluster.get_random_node()
    response = await cluster.ask(node, DescribeConfigsRequest([(kind, name, list(keys))]))
    [(code, _, _, _, entries)] = response.resources
    if code:
        raise outage(f"can't read the settings of `{name}`", errors.for_code(code)())
    return {key: value for key, value, *_ in entries if value is not None}


class GroupState(NamedTuple):
    strangers: int  # Members that are not sidecars.
    operations: int  # As for a topic.


class _DescribeGroupsV3(DescribeGroupsRequest_v3):  # type: ignore[misc]
    RESPONSE_TYPE = DescribeGroupsResponse_v3  # aiokafka reads it as version 2, without the operations.


class _DescribeGroup(Request[DescribeGroupsRequest_v0 | _DescribeGroupsV3]):  # type: ignore[misc]
    API_KEY = 15

    def __init__(self, group: str) -> None:
        self._group = group

    def build(self, version: Any) -> Any:
        return version([self._group], True) if version is _DescribeGroupsV3 else version([self._group])


async def describe_group(cluster: Cluster, group: str) -> GroupState:
    response = await _ask_coordinator(cluster, group, _DescribeGroup(group))
    [(code, _, _, _, _, members, *operations)] = response.groups
    if code:
        raise outage(f"can't describe the Kafka group `{group}`", errors.for_code(code)())
    return GroupState(
        sum(client != CLIENT_ID for _, client, *_ in members), operations[0] if operations else -1
    )
