"""What every source of one engine shares."""

import asyncio
import enum
import time
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from sidecar.engine.core.sharing import SharedApp
from sidecar.engine.lingering import Linger
from sidecar.engine.link import AppLink
from sidecar.engine.screening import Screen
from sidecar.engine.slots import MeasuredStore, Slots
from sidecar.message import DeadLetter, Outcome
from sidecar.policy.model import Policy
from sidecar.policy.reading.units import format_duration
from sidecar.ports import Connectors, Publisher, Record, Sink, Unavailable
from sidecar.redaction.letters import paths_for
from sidecar.steps.bounded import Resources
from sidecar.steps.fetch_settings import FetchStep
from sidecar.steps.pipeline import Stores
from sidecar.telemetry.counts import Histogram
from sidecar.telemetry.logs import Log
from sidecar.telemetry.observer import Observer
from sidecar.telemetry.tracing import Tracing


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
        observers: Sequence[Observer],
        resources: Resources | None,
    ) -> None:
        self.policy = policy
        self.make_source = connectors.source
        self.clock = clock
        self.log = log
        self.mask = log.safe
        self.observers = observers
        self.resources = resources
        self.tracing = Tracing(log)
        self.chance = chance
        self.on_outcome = on_outcome
        self.until_idle = False
        self.obeys_pause = False
        self.ending: Ending | None = None
        self.ended = asyncio.Event()
        self.tasks: set[asyncio.Task[None]] = set()
        self.app = SharedApp()
        self.link = AppLink(connectors, policy, self.app, self.spawn)
        self.linger = Linger(self.link.is_connecting)
        self._sinks = Slots(connectors.sink, self.spawn)
        self._stores = Slots(connectors.store, self.spawn)

    def configure(self, policy: Policy) -> None:
        self.policy = policy
        self.log.redacts = bool(paths_for(policy, ""))
        if self.resources is not None:
            self.tracing.configure(policy)
            self.resources.configure(policy)
            self.linger.on = policy.linger  # Like workers, it needs real time.
        self.link.configure(policy)
        self._sinks.configure(policy.sinks)
        self._stores.configure(policy.stores)

    def screen(self, source: str) -> Screen:
        """A trial, which has neither a log nor resources, runs made-up messages and may show all."""
        logged = not self.log.is_silent
        paths = paths_for(self.policy, source) if logged or self.resources is not None else ()
        steps = self.policy.sources[source].steps if source in self.policy.sources else ()
        refers = any(isinstance(step, FetchStep) and step.mode == "reference" for step in steps)
        return Screen(paths, self.policy.logging.answers if logged else True, refers)

    def close_connectors(self) -> None:
        self._sinks.configure({})
        self._stores.configure({})

    def measured_stores(self, seconds: Histogram) -> Stores:
        slots, now = self._stores.slots, self.clock.monotonic
        return {name: (slot.spec, MeasuredStore(slot, seconds, now)) for name, slot in slots.items()}

    async def write(self, letter: DeadLetter, sinks: Sequence[str]) -> tuple[str | None, str]:
        """The first sink that confirmed, if any did, and why those before it didn't."""
        refusals: list[str] = []
        for name in sinks:
            if (refusal := await self._offer(name, lambda sink: sink.write(letter))) is None:
                return name, "; ".join(refusals)
            refusals.append(f"sink {name}: {refusal}")
        return None, "; ".join(refusals)

    async def publish(self, record: Record, sink: str) -> Unavailable | None:
        """Why the sink didn't take it, or None if it did."""
        return await self._offer(sink, lambda publisher: cast(Publisher, publisher).publish(record))

    def end(self, ending: Ending) -> None:
        if not self.ended.is_set():
            self.log.write("info", "stopping", shutdown_timeout=self.policy.shutdown_timeout)
        self.ending = self.ending or ending
        self.ended.set()

    def crash(self, error: BaseException) -> None:
        """A bug of ours. Stopping is safe, since all that is unsettled comes again; going on may not be."""
        for observer in self.observers:
            observer.bug(self.mask(self.log.unforeseen(describe(error))))
        self.end(Ending.FAILED)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.get_running_loop().create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    async def _offer(self, name: str, write: Callable[[Sink], Awaitable[None]]) -> Unavailable | None:
        slot = self._sinks.slots.get(name)
        if slot is None:
            return Unavailable("no longer in the policy")
        with slot as sink:
            return await refusal_of(partial(write, sink), slot.spec.timeout, self.log)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self.tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) is not None:
            self.crash(error)


async def refusal_of(write: Callable[[], Awaitable[None]], timeout: float, log: Log) -> Unavailable | None:
    """None if the write is confirmed in time."""
    try:
        async with asyncio.timeout(timeout):
            await write()
    except TimeoutError:
        return Unavailable(f"no confirmation in {format_duration(timeout)}")
    except Unavailable as error:
        return error.with_traceback(None)  # Its frames hold the record.
    except Exception as error:  # Whatever it was, the write isn't confirmed.
        return Unavailable(log.unforeseen(describe(error)))
    return None


def describe(error: BaseException) -> str:
    """An unforeseen error and where it arose, on one line."""
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    where = " < ".join(f"{'/'.join(frame.filename.split('/')[-2:])}:{frame.lineno}" for frame in frames[::-1])
    return f"{type(error).__name__}: {str(error)[:300]} (at {where})"
