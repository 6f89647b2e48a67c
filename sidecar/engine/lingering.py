"""`linger`: at a steady trickle, the process sleeps for a moment, so that several events share one wake-up.

Waking costs more than handling a message does, and each would take two or three: for itself, and for the
pieces of its answer. The sleep blocks the whole loop on purpose, as any open socket would end a wait.
"""

import asyncio
import math
import time
from collections.abc import Callable, Sequence

from sidecar.engine.core.flow import Flow
from sidecar.message import Message

LINGER = 0.0033  # From one waking to the next. Any longer, and the median message waits over 2 ms more.
_STEADY = 0.012  # Messages trickle if they come less than this far apart.
_BEHIND = 0.1  # A message this old may have a backlog behind it, which every sleep would lengthen.
# Where several polls bring messages, as from the brokers of a cluster, each one's answer would wait out the
# sleep that another's began. That is three times the delay, for as many polls as before.
_MIXED = 0.1
# Where each message waits for the last one's ack, sleeping gathers nothing and only slows them.
_TRIAL, _LEAST_GATHERED = 16, 18
_REST = 2.0


class Linger:
    _loop: asyncio.AbstractEventLoop  # From the first `watch` on.

    def __init__(self, is_connecting: Callable[[], bool]) -> None:
        self.on = False
        self._is_connecting = is_connecting  # To the app. That request would wait out the sleep unsent.
        self._flows: dict[str, Flow] = {}
        self._waiters: list[asyncio.Future[None]] | None = None  # A list while a sleep is planned.
        self._offered_at = self._woke_at = -math.inf
        self._offered_by: object = None  # A task.
        self._rest_until = -math.inf
        self._sleeps = self._gathered = 0

    def watch(self, source: str, flow: Flow) -> None:
        """There is no sleep while any source has more to do than await its answers."""
        self._loop = asyncio.get_running_loop()
        self._flows[source] = flow

    def forget(self, source: str) -> None:
        self._flows.pop(source, None)

    def offered(
        self, messages: Sequence[Message], now: float, wall: float, polls_overlap: bool = False
    ) -> None:
        """Call after asking for a turn."""
        last, self._offered_at = self._offered_at, now
        last_task, self._offered_by = self._offered_by, asyncio.current_task(self._loop)
        if now - last >= _STEADY or not (self.on and messages):
            return
        if polls_overlap or self._offered_by is not last_task:
            self._rest_until = max(self._rest_until, now + _MIXED)
        if now < self._rest_until:
            return
        if wall - (messages[0].timestamp or wall) > _BEHIND:
            self._rest_until = now + _BEHIND
            return
        self._gathered += len(messages)
        if self._waiters is None:
            self._waiters = []
            # Where messages must be asked for, the broker's answer has used up part of the wait.
            began = self._woke_at if now - self._woke_at < LINGER / 2 else now
            self._loop.call_soon(self._sleep, began + LINGER)

    async def wait(self) -> None:
        """Until the planned sleep, if there is one, is over or called off."""
        if self._waiters is not None:
            self._waiters.append(waiter := self._loop.create_future())
            await waiter

    def _sleep(self, until: float) -> None:
        for waiter in self._waiters or ():
            if not waiter.cancelled():
                waiter.set_result(None)
        self._waiters = None
        left = until - time.monotonic()
        if left <= 0 or self._is_connecting() or not all(map(Flow.is_coasting, self._flows.values())):
            return
        time.sleep(left)
        self._woke_at = until
        self._sleeps += 1
        if self._sleeps == _TRIAL:
            if self._gathered < _LEAST_GATHERED:
                self._rest_until = until + _REST
            self._sleeps = self._gathered = 0
