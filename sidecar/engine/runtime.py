"""What every source of one engine shares."""

import asyncio
import enum
import time
import traceback
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from sidecar.engine.link import AppLink
from sidecar.engine.parts import Parts
from sidecar.message import Outcome
from sidecar.policy.model import Policy
from sidecar.ports import Connectors
from sidecar.telemetry.logs import Log


@dataclass(frozen=True)
class Clock:
    monotonic: Callable[[], float] = time.monotonic
    wall: Callable[[], float] = time.time


class Ending(enum.IntEnum):
    """Why a run ended. The value is the command's exit code."""

    DONE = 0
    FAILED = 1
    MISCONFIGURED = 2
    LIMIT = 3


class Runtime:
    def __init__(
        self,
        policy: Policy,
        connectors: Connectors,
        clock: Clock,
        log: Log,
        chance: Callable[[], float],
        on_outcome: Callable[[Outcome], None] | None,
    ) -> None:
        self.policy = policy
        self.connectors = connectors
        self.clock = clock
        self.log = log
        self.chance = chance
        self.on_outcome = on_outcome
        self.until_idle = False
        self.ending: Ending | None = None
        self.ended = asyncio.Event()
        self.tasks: set[asyncio.Task[None]] = set()
        self.link = AppLink(connectors.app, policy.app, self.spawn)
        self.sinks = Parts(connectors.sink, self.spawn)
        self.stores = Parts(connectors.store, self.spawn)

    def end(self, ending: Ending) -> None:
        if not self.ended.is_set():
            self.log.write("info", "stopping", shutdown_timeout=self.policy.shutdown_timeout)
        self.ending = self.ending or ending
        self.ended.set()

    def crash(self, error: BaseException) -> None:
        """A bug of ours. Stopping is safe, since all that is unsettled comes again; going on may not be."""
        self.log.write("critical", "internal_error", error=describe(error))
        self.end(Ending.FAILED)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.get_running_loop().create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[None]) -> None:
        self.tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) is not None:
            self.crash(error)


def describe(error: BaseException) -> str:
    """An unforeseen error and where it arose, on one line."""
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    where = " < ".join(f"{'/'.join(frame.filename.split('/')[-2:])}:{frame.lineno}" for frame in frames[::-1])
    return f"{type(error).__name__}: {str(error)[:300]} (at {where})"
