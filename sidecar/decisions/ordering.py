"""Lanes: a message starts only after the one before it in its lane has its final outcome."""

from collections import deque
from collections.abc import Hashable, Sequence
from typing import Generic, TypeVar

from sidecar.message import Message
from sidecar.policy.model import Ordering

T = TypeVar("T")


def lane_of(message: Message, ordering: Ordering) -> Hashable:
    """None is unordered."""
    if ordering == "partition":
        return (message.partition,)
    if ordering == "key" and message.key is not None:
        return (message.partition, message.key)
    return None


class Lanes(Generic[T]):
    """A lane is listed while it has a head. Only what waits behind the head is kept here."""

    def __init__(self) -> None:
        self._waiting: dict[Hashable, deque[T] | None] = {}

    def join(self, lane: Hashable, item: T) -> bool:
        """True if `item` is now the head; else it waits."""
        if lane not in self._waiting:
            self._waiting[lane] = None
            return True
        waiting = self._waiting[lane]
        if waiting is None:
            waiting = self._waiting[lane] = deque()
        waiting.append(item)
        return False

    def advance(self, lane: Hashable) -> T | None:
        """The head is finished: returns the new one."""
        if waiting := self._waiting[lane]:
            return waiting.popleft()
        del self._waiting[lane]
        return None

    def behind(self, lane: Hashable) -> Sequence[T]:
        return self._waiting.get(lane) or ()

    def dissolve(self, lane: Hashable) -> None:
        self._waiting.pop(lane, None)
