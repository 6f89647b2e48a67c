"""`max_pending`: how much one source may hold, with fetched and decoded bytes counted.

Each partition has an equal share. It may borrow what the others leave unused, down to a quarter of theirs.
"""

from collections.abc import Collection, Hashable, Iterator

from sidecar.policy.model import PendingSpec

_KEPT_PART = 4
_NOTHING = (0, 0)


class NoRoom(Exception):
    """An attempt needs more bytes than are free. It starts again once they are, and spends nothing."""

    def __init__(self, needs: int) -> None:
        self.needs = needs


class Budget:
    def __init__(self, spec: PendingSpec, expands: bool) -> None:
        self.messages = 0
        self.bytes = 0
        self.extra_bytes = 0  # Set aside for attempts.
        self.claimed = 0  # What they use of that.
        self.last_use = 0  # The best guess at what the next attempt will claim.
        self._partitions: dict[Hashable, list[int]] = {}  # Messages and bytes.
        self._shares = 1
        self._spare: tuple[int, int] | None = None  # What no partition holds or is owed, once worked out.
        self._attempts: dict[Hashable, list[int]] = {}  # Bytes used and bytes set aside, oldest first.
        self.configure(spec, expands)

    def configure(self, spec: PendingSpec, expands: bool) -> None:
        self._spec = spec
        # Waiting messages mustn't crowd out the blobs of the running ones.
        self._intake_bytes = max(1, spec.bytes // 2) if expands else spec.bytes
        self._divide()

    def share_between(self, partitions: Collection[Hashable]) -> None:
        self._shares = max(1, len(partitions))
        self._partitions = {name: held for name, held in self._partitions.items() if held[0]}
        self._divide()

    @property
    def used(self) -> int:
        return self.bytes + self.extra_bytes

    def room(self, partition: Hashable, may_borrow: bool = False) -> tuple[int, int]:
        messages = self._spec.messages - self.messages
        size = min(self._intake_bytes, self._spec.bytes - self.extra_bytes) - self.bytes
        if partition is None or self._shares == 1:
            return messages, size
        held_messages, held_bytes = self._partitions.get(partition, _NOTHING)
        spare_messages, spare_bytes = self._spare or self._find_spare()
        messages = min(messages, spare_messages + max(0, self._kept[0] - held_messages))
        size = min(size, spare_bytes + max(0, self._kept[1] - held_bytes))
        if may_borrow:
            # A share at a time, so that one partition's backlog doesn't take it all before the next is read.
            return min(messages, self._share[0]), min(size, self._share[1])
        return min(messages, self._share[0] - held_messages), min(size, self._share[1] - held_bytes)

    def exhausted(self, may_borrow: bool) -> Iterator[tuple[str, Hashable]]:
        """Which of `messages` and `bytes` has run out, and for which partition; None is all of them."""
        for index, unit in enumerate(("messages", "bytes")):
            for partition in (None, *self._partitions):
                if self.room(partition, may_borrow)[index] <= 0:
                    yield unit, partition
                    break

    def is_small_part(self, messages: int, size: int) -> bool:
        return (
            messages <= max(1, self._spec.messages // _KEPT_PART) and size <= self._intake_bytes // _KEPT_PART
        )

    def count(self, partition: Hashable, messages: int, size: int) -> None:
        """Count messages in, or with negative numbers out."""
        self.messages += messages
        self.bytes += size
        if partition is not None:
            held = self._partitions.get(partition) or self._partitions.setdefault(partition, [0, 0])
            held[0] += messages
            held[1] += size
            self._spare = None

    def fits(self, needs: int) -> bool:
        """Whether an attempt may start. One that would be the only one always may."""
        return not self._attempts or self.bytes + self.extra_bytes + needs <= self._spec.bytes

    def begin(self, attempt: Hashable, needs: int) -> None:
        self._attempts[attempt] = [0, needs]
        self.extra_bytes += needs

    def claim(self, attempt: Hashable, size: int) -> None:
        """Only the oldest attempt may pass the budget, so that there is always one that can finish."""
        entry = self._attempts.setdefault(attempt, [0, 0])
        used = entry[0] + size
        if (more := used - entry[1]) > 0:
            if not self.fits(more) and next(iter(self._attempts)) is not attempt:
                # A decompression that is cut short only knows that it needs more than it had.
                raise NoRoom(used + entry[0])
            entry[1] = used
            self.extra_bytes += more
        entry[0] = used
        self.claimed += size

    def trim(self, attempt: Hashable) -> None:
        """It will claim no more, so what was set aside on a guess is free for others."""
        if entry := self._attempts.get(attempt):
            self.extra_bytes -= entry[1] - entry[0]
            entry[1] = entry[0]

    def end(self, attempt: Hashable) -> None:
        if entry := self._attempts.pop(attempt, None):
            self.last_use = entry[0]
            self.claimed -= entry[0]
            self.extra_bytes -= entry[1]

    def _divide(self) -> None:
        self._share = max(1, self._spec.messages // self._shares), max(1, self._intake_bytes // self._shares)
        self._kept = max(1, self._share[0] // _KEPT_PART), max(1, self._share[1] // _KEPT_PART)
        self._spare = None

    def _find_spare(self) -> tuple[int, int]:
        kept_messages, kept_bytes = self._kept
        messages = self._spec.messages - self._shares * kept_messages
        size = self._intake_bytes - self._shares * kept_bytes
        if self.messages > kept_messages or self.bytes > kept_bytes:  # Else no partition has borrowed.
            for held_messages, held_bytes in self._partitions.values():
                if held_messages > kept_messages:
                    messages -= held_messages - kept_messages
                if held_bytes > kept_bytes:
                    size -= held_bytes - kept_bytes
        self._spare = max(0, messages), max(0, size)
        return self._spare
