"""The time limits of a connection's requests, on one timer that is seldom moved.

A source that keeps up fetches hundreds of times a second, and `asyncio.timeout` would set and cancel a timer
for each.
"""

import asyncio
import math
from typing import Any


class Deadlines:
    def __init__(self) -> None:
        self.waiting: dict[asyncio.Future[Any], float] = {}  # Whoever awaits an answer removes it.
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = math.inf

    def watch(self, answer: asyncio.Future[Any], timeout: float) -> None:
        """It fails with `TimeoutError` unless it is done by then."""
        self.waiting[answer] = due = self._loop.time() + timeout
        if due < self._timer_due:
            self._set_timer(due)

    def extend(self, seconds: float) -> None:
        for answer in self.waiting:
            self.waiting[answer] += seconds

    def close(self) -> None:
        self._set_timer(math.inf)

    def _expire(self) -> None:
        # Timers count whole milliseconds, so this one may have fired a little early.
        now = max(self._loop.time(), self._timer_due)
        for answer, due in self.waiting.items():
            if due <= now and not answer.done():
                answer.set_exception(TimeoutError())
        self._set_timer(min((due for due in self.waiting.values() if due > now), default=math.inf))

    def _set_timer(self, due: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self._loop.call_at(due, self._expire) if due < math.inf else None
        self._timer_due = due
