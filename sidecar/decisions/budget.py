"""`max_pending`: how much one source may hold, with fetched and decoded bytes counted."""

from collections.abc import Collection, Hashable

from sidecar.policy.model import PendingSpec


class NoRoom(Exception):
    """An attempt needs more bytes than are free. It starts again once they are, and spends nothing."""

    def __init__(self, needs: int) -> None:
        self.needs = needs


class Budget:
    def __init__(self, spec: PendingSpec, expands: bool) -> None:
        self.messages = 0
        self.bytes = 0
        self.extra_bytes = 0
        self.last_use = 0  # The best guess at what the next attempt will claim.
        self._partitions: dict[Hashable, list[int]] = {}  # Messages and bytes.
        self._shares = 1
        self._attempts: dict[Hashable, list[int]] = {}  # Bytes used and bytes set aside, oldest first.
        self.configure(spec, expands)

    def configure(self, spec: PendingSpec, expands: bool) -> None:
        self._spec = spec
        self.expands = expands
        # Waiting messages mustn't crowd out the blobs of the running ones.
        self._intake_bytes = max(1, spec.bytes // 2) if expands else spec.bytes

    def share_between(self, partitions: Collection[Hashable]) -> None:
        self._shares = max(1, len(partitions))
        self._partitions = {name: held for name, held in self._partitions.items() if held[0]}

    def room(self, partition: Hashable) -> tuple[int, int]:
        messages = self._spec.messages - self.messages
        size = min(self._intake_bytes, self._spec.bytes - self.extra_bytes) - self.bytes
        if partition is None:
            return messages, size
        held = self._partitions.get(partition, (0, 0))
        return (
            min(messages, max(1, self._spec.messages // self._shares) - held[0]),
            min(size, max(1, self._intake_bytes // self._shares) - held[1]),
        )

    def count(self, partition: Hashable, messages: int, size: int) -> None:
        """Count messages in, or with negative numbers out."""
        self.messages += messages
        self.bytes += size
        if partition is not None:
            held = self._partitions.get(partition) or self._partitions.setdefault(partition, [0, 0])
            held[0] += messages
            held[1] += size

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

    def end(self, attempt: Hashable) -> None:
        if entry := self._attempts.pop(attempt, None):
            self.last_use = entry[0]
            self.extra_bytes -= entry[1]
