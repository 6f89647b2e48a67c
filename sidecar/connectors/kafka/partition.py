"""One assigned partition: what is fetched and not yet offered, and how far it may be committed. No I/O."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from aiokafka import TopicPartition

from sidecar.connectors.kafka.batches import Batch, Corrupt, decode, split
from sidecar.connectors.kafka.metadata import Topic
from sidecar.decisions.offsets import Offsets
from sidecar.message import Message


def id_prefix(cluster_id: str, topic: Topic, partition: int) -> str:
    """With an offset after it, an id that no other cluster or earlier topic of this name shares."""
    incarnation = hashlib.sha256(f"{cluster_id}\0{topic.name}\0{topic.id}".encode()).hexdigest()[:12]
    return f"{topic.name[:64]}:{incarnation}:{partition}:"


def label(place: TopicPartition) -> str:
    """`Message.partition`. A string keeps its hash, where a tuple would work it out on each lookup."""
    return f"{place.topic}/{place.partition}"


class Partition:
    def __init__(self, place: TopicPartition, prefix: str, start: int, committed: int | None) -> None:
        self.place = place
        self.label = label(place)
        self.committed = committed
        self.served = 0.0  # When a fetch last brought it records.
        self.rest_until = 0.0  # Not to be fetched before this, after an error.
        self.failures = 0  # Fetches that failed in a row.
        self.taken = False  # Whether any message has been offered.
        self._prefix = prefix
        self.restart(start)

    def restart(self, offset: int) -> None:
        self.offsets = Offsets(offset)
        self.end = offset  # The log's, when last heard.
        self.refetch()

    def refetch(self) -> None:
        """Drop what is buffered."""
        self.position = self.offsets.next  # Where the next fetch starts.
        self.buffered = 0
        self.batches: deque[Batch] = deque()
        self._records: Iterator[Any] | None = None  # Of the first batch.

    def receive(self, data: bytes, aborted: Iterable[tuple[int, int]] | None) -> None:
        """Raises `Corrupt`, having kept the good batches before the bad one."""
        for batch in split(data, aborted, self.position):
            self.batches.append(batch)
            self.position = batch[0]
            self.buffered += len(batch[1])

    def pass_over(self, following: int) -> None:
        """Go on fetching at `following`. The commit follows once what is buffered has been settled."""
        self.batches.append((following, b""))
        self.position = following

    def take(self, count: int, room: int, messages: list[Message]) -> int:
        """Append up to `count` messages, stopping once they fill `room` bytes. Returns the bytes taken."""
        offsets, prefix, topic, name = self.offsets, self._prefix, self.place.topic, self.label
        hold, append = offsets.take, messages.append
        size = 0
        self.taken = True
        while self.batches:
            if self._records is None:
                self._records = decode(self.batches[0], offsets.next)
            try:
                for record in self._records:
                    offset, key, body, headers = record.offset, record.key, record.value, record.headers
                    milliseconds = record.timestamp
                    at = milliseconds / 1000 if milliseconds is not None and milliseconds >= 0 else None
                    hold(offset, offset + 1)
                    append(Message(f"{prefix}{offset}", body, topic, at, key, headers, name, offset, 0, self))
                    if body:
                        size += len(body)
                    if key:
                        size += len(key)
                    for _, value in headers:
                        size += len(value or b"")
                    count -= 1
                    if count <= 0 or size >= room:
                        return size
            except Corrupt:
                self.refetch()
                raise
            following, raw = self.batches.popleft()
            self.buffered -= len(raw)
            self._records = None
            offsets.skip_to(following)
        return size
