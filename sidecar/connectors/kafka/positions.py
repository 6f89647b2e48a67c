"""Where a group stands in its partitions, by the broker's account."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from aiokafka import TopicPartition

from sidecar.connectors.kafka.cluster import Cluster
from sidecar.connectors.kafka.lookups import EARLIEST, LATEST, Commit, commits, log_offsets
from sidecar.connectors.kafka.settled import Settled, decode

_STAMP = "sidecar:"


class Start(NamedTuple):
    offset: int
    committed: tuple[int, str] | None  # The broker's offset and note.
    inherited: Settled | None = None


class Standing(NamedTuple):
    earliest: int
    end: int
    committed: int | None
    start: int  # Where a new member would begin. It can lie outside the log.
    settled: int = 0  # How many of those waiting it would pass over.

    @property
    def waiting(self) -> int:
        return self.end - (self.start if self.earliest <= self.start <= self.end else self.earliest)


def commit_stamp(cluster: Cluster, topic: str) -> str:
    """Stored with each commit, so that one made for a deleted topic never skips its successor's messages."""
    return f"{_STAMP}{cluster.id}:{cluster.topics[topic].id}"


def commit_metadata(stamp: str, note: str) -> str:
    return f"{stamp};{note}" if note else stamp


def _resume(cluster: Cluster, topic: str, commit: Commit) -> Start:
    stamp, _, note = commit.note.partition(";")
    is_ours = cluster.topics[topic].id and stamp == commit_stamp(cluster, topic)
    return Start(commit.offset, (commit.offset, note), decode(note, commit.offset) if is_ours else None)


def _is_for_earlier_topic(cluster: Cluster, topic: str, metadata: str) -> bool:
    ours, _, topic_id = metadata.partition(";")[0].rpartition(":")
    present = cluster.topics[topic].id
    return ours == f"{_STAMP}{cluster.id}" and bool(topic_id and present) and topic_id != present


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
            inherited = _resume(cluster, place.topic, commit).inherited
            settled = (
                inherited.count_between(commit.offset, end) if inherited and commit.offset >= first else 0
            )
            found[place] = Standing(first, end, commit.offset, commit.offset, settled)
    return found


async def starts(
    cluster: Cluster,
    group: str,
    places: Collection[TopicPartition],
    starts_at_end: Callable[[TopicPartition], bool],
) -> dict[TopicPartition, Start]:
    """A commit needs no leader, so an offline partition holds up no other."""
    found = {
        place: _resume(cluster, place.topic, commit)
        for place, commit in (await commits(cluster, group, places) if places else {}).items()
        if not _is_for_earlier_topic(cluster, place.topic, commit.note)
    }
    new = await standings(cluster, group, [place for place in places if place not in found], starts_at_end)
    return found | {place: Start(standing.start, None) for place, standing in new.items()}
