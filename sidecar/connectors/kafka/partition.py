"""One assigned partition: what is fetched and not yet offered, and how far it may be committed. No I/O."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from aiokafka import TopicPartition

from sidecar.connectors.kafka.batches import Batch, Corrupt, decode, leader_epoch, split
from sidecar.connectors.kafka.metadata import Topic
from sidecar.connectors.kafka.settled import Settled, encode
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
    def __init__(
        self,
        place: TopicPartition,
        prefix: str,
        start: int,
        committed: tuple[int, str] | None,
        inherited: Settled | None,
    ) -> None:
        self.place = place
        self.label = label(place)
        self.committed = committed  # The offset and note that the broker is known to have.
        self.served = 0.0  # When a fetch last brought it records.
        self.rest_until = 0.0  # Not to be fetched before this, after an error.
        self.failures = 0  # Fetches that failed in a row.
        self.taken = False  # Whether any message has been offered.
        self._prefix = prefix
        self.restart(start, inherited)

    def restart(self, offset: int, inherited: Settled | None = None) -> None:
        self.offsets = Offsets(offset)
        self.inherited = inherited  # What earlier owners settled, until reading is past it.
        self._epoch = -1  # The leader epoch of the newest batch fetched.
        self.end = offset  # The log's, when last heard.
        self.refetch()

    def refetch(self) -> None:
        """Drop what is buffered."""
        self.position = self.offsets.next  # Where the next fetch starts.
        self.buffered = 0
        self.batches: deque[Batch] = deque()
        self._records: Iterator[Any] | None = None  # Of the first batch.

    def ends_at(self, end: int) -> None:
        self.end = end
        if self.inherited and end < self.inherited.bound:
            self.inherited = None  # The log was cut back, and other records will get those offsets.

    def waiting(self, end: int) -> int:
        """Offsets before `end` that are still to be offered."""
        passed = self.inherited.count_between(self.offsets.next, end) if self.inherited else 0
        return max(end - self.offsets.next - passed, 0)

    def progress(self, limit: int) -> tuple[int, str]:
        """The offset to commit, and a note of at most `limit` bytes on what is settled above it."""
        offsets = self.offsets
        ahead = self.inherited.spans_from(offsets.next) if self.inherited else ()
        epoch = self.inherited.epoch if self.inherited else self._epoch
        at = offsets.committable
        return at, encode(at, chain(offsets.settled_spans(), ahead), epoch, limit)

    def receive(self, data: bytes, aborted: Iterable[tuple[int, int]] | None) -> None:
        """Raises `Corrupt`, having kept the good batches before the bad one."""
        newest = b""
        try:
            for batch in split(data, aborted, self.position):
                self.batches.append(batch)
                self.position, raw = batch
                self.buffered += len(raw)
                newest = raw or newest
        finally:
            if newest:
                self._epoch = leader_epoch(newest)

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
                batch, note = self.batches[0], self.inherited
                self._records = self._sift(batch, note) if note else decode(batch, offsets.next)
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

    def _sift(self, batch: Batch, note: Settled) -> Iterator[Any]:
        """Its records, less those that earlier owners settled."""
        # A newer leader wrote either past the bound, or over what the note was about.
        if self.offsets.next >= note.bound or (batch[1] and leader_epoch(batch[1]) > note.epoch):
            self.inherited = None
        return filter(self._is_due, decode(batch, self.offsets.next))

    def _is_due(self, record: Any) -> bool:
        return not (self.inherited and self.inherited.covers(record.offset))
