"""One timeout for many tasks. They expire in the order that they began, so they can share a timer."""

import asyncio
from typing import Any


class Expired(Exception):
    """The block took too long, and was cancelled."""


class Deadlines:
    """`with deadlines:` acts as `asyncio.timeout` does, but raises `Expired`. A task may not nest them."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        # Each task's deadline, and how often it had been cancelled before.
        self._running: dict[asyncio.Task[Any], tuple[float, int]] = {}
        self._expired: dict[asyncio.Task[Any], int] = {}
        self._timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        loop = task.get_loop()
        due = loop.time() + self._seconds
        self._running[task] = due, task.cancelling()
        if self._timer is None:
            self._timer = loop.call_at(due, self._expire, loop, due)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is GeneratorExit:  # It is being collected, outside its task.
            return
        task = asyncio.current_task()
        assert task is not None
        if self._running.pop(task, None) is None:
            if task.uncancel() <= self._expired.pop(task) and kind is asyncio.CancelledError:
                raise Expired
        elif not self._running and self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _expire(self, loop: asyncio.AbstractEventLoop, reached: float) -> None:
        self._timer, now = None, max(reached, loop.time())  # A timer can fire a little early.
        for task, (due, cancelled) in list(self._running.items()):
            if due > now:
                self._timer = loop.call_at(due, self._expire, loop, due)
                return
            del self._running[task]
            self._expired[task] = cancelled
            task.cancel()
