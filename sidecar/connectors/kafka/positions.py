"""Where a group stands in its partitions, by the broker's account."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from aiokafka import TopicPartition

from sidecar.connectors.kafka.cluster import Cluster
from sidecar.connectors.kafka.lookups import EARLIEST, LATEST, commits, log_offsets

_NOTE = "sidecar:"


class Standing(NamedTuple):
    earliest: int
    end: int
    committed: int | None
    start: int  # Where a new member would begin. It can lie outside the log.

    @property
    def waiting(self) -> int:
        return self.end - (self.start if self.earliest <= self.start <= self.end else self.earliest)


def commit_note(cluster: Cluster, topic: str) -> str:
    """Stored with each commit, so that one made for a deleted topic never skips its successor's messages."""
    return f"{_NOTE}{cluster.id}:{cluster.topics[topic].id}"


def _is_for_earlier_topic(cluster: Cluster, topic: str, note: str) -> bool:
    ours, _, topic_id = note.rpartition(":")
    present = cluster.topics[topic].id
    return ours == f"{_NOTE}{cluster.id}" and bool(topic_id and present) and topic_id != present


async def standings(
    cluster: Cluster,
    group: str,
    places: Collection[TopicPartition],
    starts_at_end: Callable[[TopicPartition], bool],
) -> dict[TopicPartition, Standing]:
    if not places:
        return {}
    committed = await commits(cluster, group, places)
    earliest = await log_offsets(cluster, places, EARLIEST)
    ends = await log_offsets(cluster, places, LATEST)
    found = {}
    for place in places:
        first, end, commit = earliest[place], ends[place], committed.get(place)
        if commit is None:
            found[place] = Standing(first, end, None, end if starts_at_end(place) else first)
        elif _is_for_earlier_topic(cluster, place.topic, commit.note):
            found[place] = Standing(first, end, None, first)
        else:
            found[place] = Standing(first, end, commit.offset, commit.offset)
    return found


async def starts(
    cluster: Cluster,
    group: str,
    places: Collection[TopicPartition],
    starts_at_end: Callable[[TopicPartition], bool],
) -> dict[TopicPartition, tuple[int, int | None]]:
    """Each `start` and `committed`. A commit needs no leader, so an offline partition holds up no other."""
    found: dict[TopicPartition, tuple[int, int | None]] = {
        place: (commit.offset, commit.offset)
        for place, commit in (await commits(cluster, group, places) if places else {}).items()
        if not _is_for_earlier_topic(cluster, place.topic, commit.note)
    }
    new = await standings(cluster, group, [place for place in places if place not in found], starts_at_end)
    return found | {place: (standing.start, standing.committed) for place, standing in new.items()}
