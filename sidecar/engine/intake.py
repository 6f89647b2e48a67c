"""The engine as one session of a source sees it: `ports.Intake`."""

import asyncio
import contextlib
from collections.abc import Collection, Hashable, Sequence

from sidecar.engine.core.flow import NO_ROOM
from sidecar.engine.driver import Driver
from sidecar.engine.lingering import Linger
from sidecar.engine.runtime import Clock
from sidecar.message import Message, Severity
from sidecar.policy.traits import Traits
from sidecar.ports import Room
from sidecar.telemetry.logs import Log
from sidecar.telemetry.state import Trouble


class FlowIntake:
    """Once it is closed, nothing that its source still does reaches the flow."""

    def __init__(
        self, source: str, traits: Traits, driver: Driver, clock: Clock, log: Log, linger: Linger
    ) -> None:
        self.closed = False
        self.released = False
        self._source = source
        self._driver = driver
        self._flow = driver.flow
        self._clock = clock
        self._log = log
        self._turns_seen = driver.turns
        self._linger = linger
        self._overlaps_polls = traits.overlaps_polls
        linger.watch(source, driver.flow)

    def close(self) -> None:
        self.closed = True
        self._linger.forget(self._source)

    def room(self, partition: Hashable = None) -> Room:
        return NO_ROOM if self.closed else self._driver.footprint.narrow(self._flow.room(partition))

    async def wait_for_room(self) -> None:
        # A source that waits in a task of its own gets here late, and mustn't miss the turn that it caused.
        if self._turns_seen == self._driver.turns:
            await self._driver.next_turn()
        self._turns_seen = self._driver.turns

    def offer(self, messages: Sequence[Message]) -> None:
        if not self.closed:
            now, wall = self._clock.monotonic(), self._clock.wall()
            self._flow.offer(messages, now, wall)
            self._driver.footprint.update()
            self._driver.wake()
            self._linger.offered(messages, now, wall, self._overlaps_polls)

    async def linger(self) -> None:
        await self._linger.wait()

    def assign(self, partitions: Collection[Hashable]) -> None:
        if not self.closed:
            self._flow.assign(partitions)
            self._driver.wake()

    async def suspend(self, partitions: Collection[Hashable], timeout: float) -> None:
        if not self.closed:
            self._flow.suspend(partitions)
            await self.wait_until_quiet(timeout, set(partitions))

    async def revoke(self, partitions: Collection[Hashable], timeout: float) -> None:
        try:
            await self.suspend(partitions, timeout)
        finally:
            if not self.closed:
                self._flow.release(set(partitions))
                self._driver.wake()

    async def wait_until_quiet(self, timeout: float, partitions: Collection[Hashable] | None = None) -> None:
        """Until no more messages would settle by waiting, of these partitions or of any."""
        self._driver.wake()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._driver.next_turn()
                while not self.closed and self._flow.busy(partitions, self._driver.turn_is_due):
                    await self._driver.next_turn()

    def trouble(self, detail: str | None) -> None:
        if not self.closed:
            self._driver.broker_trouble(None if detail is None else Trouble("broker", "", detail))

    def log(self, severity: Severity, event: str, **fields: object) -> None:
        fields.pop("source", None)
        self._log.limited(severity, event, self._source, "", **fields)
