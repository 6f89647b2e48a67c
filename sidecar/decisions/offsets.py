"""How far a log may be committed when its messages finish out of order."""

from collections.abc import Iterator


class Offsets:
    """One partition. The commit point never passes the lowest unsettled offset, and gaps never hold it up."""

    __slots__ = ("_next", "_unsettled")

    def __init__(self, start: int) -> None:
        self._next = start
        self._unsettled: dict[int, None] = {}  # Offsets come in order, so the first key is the lowest.

    def take(self, offset: int, following: int) -> None:
        """Hold the message at `offset`. Reading would go on at `following`."""
        self._unsettled[offset] = None
        self._next = following

    def skip_to(self, offset: int) -> None:
        """Nothing more lies before `offset`: the rest was a gap, a marker or a blank line."""
        self._next = max(self._next, offset)

    def settle(self, offset: int) -> None:
        self._unsettled.pop(offset, None)

    def settled_spans(self) -> Iterator[tuple[int, int]]:
        """What is settled or a gap between `committable` and `next`, as half-open ranges."""
        first = self.committable
        for offset in self._unsettled:
            if offset > first:
                yield first, offset
            first = offset + 1
        if self._next > first:
            yield first, self._next

    @property
    def next(self) -> int:
        """Where reading goes on."""
        return self._next

    @property
    def committable(self) -> int:
        """Where a restart must begin."""
        return next(iter(self._unsettled), self._next)
