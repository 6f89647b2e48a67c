"""Keeps one source connected, and connects again whenever it must, until it is stopped."""

import asyncio
import contextlib
from collections.abc import Collection
from dataclasses import replace
from typing import cast

from sidecar.decisions.outage import interval
from sidecar.engine.driver import Driver
from sidecar.engine.intake import FlowIntake
from sidecar.engine.runtime import Ending, Runtime, describe
from sidecar.engine.slots import close_quietly
from sidecar.policy.model import Policy, SourceSpec
from sidecar.ports import Delayed, Denied, Misconfigured, RetryingSource, Source, Unavailable, traits_of
from sidecar.telemetry.counts import Counts
from sidecar.telemetry.state import SourceState, Trouble

_QUESTION_TIMEOUT = 10.0
_STEADY_AFTER = 10.0  # A connection that lasted this long ends the run of failures before it.


def _driver_class(traced: bool) -> type[Driver]:
    if not traced:
        return Driver
    from sidecar.engine.traced import TracedDriver

    return TracedDriver


class Session:
    def __init__(
        self, spec: SourceSpec, runtime: Runtime, counts: Counts, after: Collection[asyncio.Task[None]] | None
    ) -> None:
        """`after` is what a reload is stopping, which must let go first; None at the start of a run."""
        self.spec = spec
        self._runtime = runtime
        self._counts = counts
        self._app = runtime.app
        self._link = runtime.link
        self._log = runtime.log
        self._now = runtime.clock.monotonic
        self.traced = runtime.tracing.is_on
        self._driver = _driver_class(self.traced)(spec, runtime, counts)
        self._flow = self._driver.flow
        self._starting = after is None
        self._source: Source | None = None
        self._open = False
        self._intake: FlowIntake | None = None
        self._taking: asyncio.Task[None] | None = None
        self._warned: set[str] = set()
        self._lag: int | None = None
        self._delayed: Delayed | None = None
        self._tells_lag = True
        self._asking_lag: asyncio.Task[None] | None = None
        self._lag_failed = asyncio.Event()
        self._task = runtime.spawn(self._run(after or ()))

    @property
    def received(self) -> int:
        return self._flow.received

    def configure(self, spec: SourceSpec) -> None:
        self.spec = spec
        self._driver.configure(spec)

    def reset_limit(self) -> None:
        self._flow.reset_limit()
        self._driver.wake()

    def app_changed(self) -> None:
        self._driver.wake()

    def stop(self, timeout: float) -> asyncio.Task[None]:
        """Stop intake now. The task lets what is running finish within `timeout`, and hands back the rest."""
        self._task.cancel()
        self._flow.wind_down()
        self._driver.wake()
        return self._runtime.spawn(self._stop(self._now() + timeout))

    async def review(self, spec: SourceSpec, policy: Policy) -> None:
        """Raises `Misconfigured` if the live broker shows that a new policy is unsafe."""
        if self._open and self._source is not None:
            with contextlib.suppress(Unavailable, TimeoutError):
                async with asyncio.timeout(_QUESTION_TIMEOUT):
                    self._warn(await self._source.review(spec, policy))

    async def idle(self) -> bool:
        """Waits until nothing is held, then says whether the source has nothing more to come."""
        while self._flow.held and not self._flow.paused:
            await self._driver.next_turn()
        source, received = self._source, self.received
        if self._flow.paused:
            return not self._starting
        if self._intake is None or source is None:
            return False
        with contextlib.suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(_QUESTION_TIMEOUT):
                return await source.drained() and source is self._source and received == self.received
        return False

    def ask_lag(self) -> asyncio.Task[None] | None:
        asking = self._asking_lag is not None and not self._asking_lag.done()
        if self._open and self._source and self._tells_lag and not asking:
            self._asking_lag = self._runtime.spawn(self._read_lag(self._source))
        return self._asking_lag

    def state(self) -> SourceState:
        load = self._flow.load(self._now())
        load = replace(load, bounds=[*load.bounds, *self._driver.footprint.bounds(self._flow.has_free_slot)])
        return SourceState(
            name=self.spec.name,
            type=self.spec.endpoint.type,
            counts=self._counts,
            lag=self._lag,
            delayed=None if self._delayed is None else self._delayed.messages,
            next_delayed_at=None if self._delayed is None else self._delayed.next_due,
            waits=self._driver.waits(),
            **vars(load),
        )

    async def _stop(self, deadline: float) -> None:
        await asyncio.wait([self._task], timeout=deadline - self._now())
        await self._disconnect(deadline - self._now(), for_good=True)

    async def _read_lag(self, source: Source) -> None:
        try:
            async with asyncio.timeout(_QUESTION_TIMEOUT):
                lag = await source.lag()
                self._lag = lag if self._tells_lag else None
                if traits_of(source).tiers:
                    delayed = await cast(RetryingSource, source).delayed()
                    self._delayed = delayed if self._tells_lag else None
        except Exception:  # Only a gauge rides on it.
            self._lag_failed.set()

    async def _run(self, after: Collection[asyncio.Task[None]]) -> None:
        if after:
            await asyncio.wait(after)
        failures = 0
        while True:
            began = self._now()
            try:
                await self._connect_and_serve()
                failures = 0
            except Exception as error:
                if self._is_fatal(error):
                    return
                failures = 1 if self._now() - began > _STEADY_AFTER else failures + 1
            await self._disconnect(self._runtime.policy.shutdown_timeout)
            if failures:
                await asyncio.sleep(interval(failures, self.spec.outage.max_probe_interval))

    def _is_fatal(self, error: Exception) -> bool:
        runtime = self._runtime
        if (self._starting or runtime.until_idle) and isinstance(error, Misconfigured):
            for observer in runtime.observers:
                observer.misconfigured(self.spec.name, runtime.mask(str(error)))
            runtime.end(Ending.MISCONFIGURED)
            return True
        passing = isinstance(error, Unavailable) and not isinstance(error, Denied)
        foreseen = isinstance(error, Unavailable | Misconfigured)
        detail = str(error) if foreseen else self._log.unforeseen(describe(error))
        self._driver.broker_trouble(Trouble("broker", "", detail, "warning" if passing else "error"))
        # A service waits for a secret to be put right, but a one-off run would only hang.
        if self._starting and runtime.until_idle and isinstance(error, Denied):
            runtime.end(Ending.FAILED)
            return True
        return False

    async def _connect_and_serve(self) -> None:
        """Returns when the app has come, or has been away so long that other replicas should take over."""
        source = self._source = self._runtime.make_source(self.spec)
        # Opened even without the app, so that a mistake in the policy shows at once.
        await source.open()
        self._warn(await source.review(self.spec, self._runtime.policy))
        self._starting, self._open = False, True
        self._driver.broker_trouble(None)
        traits = traits_of(source)
        shared = traits.shared
        if self._app.absence is not None and shared:
            await self._stand_by(source)
            return
        self._tells_lag = True
        self._driver.open(source)
        self._intake = FlowIntake(
            self.spec.name, traits, self._driver, self._runtime.clock, self._log, self._runtime.linger
        )
        self._taking = asyncio.create_task(source.run(self._intake))
        absence = asyncio.create_task(self._long_absence(shared))
        try:
            await asyncio.wait([self._taking, absence], return_when=asyncio.FIRST_COMPLETED)
        finally:
            absence.cancel()
        if self._taking.done():
            await self._taking
            raise Unavailable("the source stopped by itself")
        self._intake.released = True
        if self._app.ever_up and traits.prefetch:  # The partitions' new owners will report it.
            self._tells_lag, self._lag, self._delayed = False, None, None
        self._log.write("warning", "released", source=self.spec.name, messages=self._flow.held)

    async def _stand_by(self, source: Source) -> None:
        """Take nothing while the app is away, but stay connected, so that the lag is current."""
        await self._read_lag(source)
        self._lag_failed.clear()
        news = [asyncio.create_task(event.wait()) for event in (self._link.arrived, self._lag_failed)]
        try:
            await asyncio.wait(news, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in news:
                task.cancel()

    async def _long_absence(self, shared: bool) -> None:
        with contextlib.suppress(TimeoutError):
            while True:
                await self._link.left.wait()
                patience = self.spec.outage.release_after if self._app.ever_up else 0
                async with asyncio.timeout(patience if shared else None):
                    await self._link.arrived.wait()

    async def _disconnect(self, timeout: float, for_good: bool = False) -> None:
        """Safe to cancel and call again."""
        self._open = False
        self._flow.wind_down()
        if self._taking is not None:
            self._taking.cancel()
        if self._intake is not None:
            await self._intake.wait_until_quiet(timeout)
            self._intake.close()
            self._intake = None
        self._flow.close(self._now())
        if for_good:
            self._driver.stop()
        self._driver.wake()
        if self._asking_lag is not None:
            self._asking_lag.cancel()
        if self._source is not None:
            await close_quietly(self._close(self._source))
            self._source = self._taking = None

    async def _close(self, source: Source) -> None:
        if self._taking is not None:
            await asyncio.wait([self._taking], timeout=1)
            if self._taking.done() and not self._taking.cancelled():
                self._taking.exception()  # Already reported, or moot by now.
        await source.close()

    def _warn(self, warnings: list[str]) -> None:
        for warning in warnings:
            if warning not in self._warned:
                self._log.write("warning", "broker_setting", source=self.spec.name, detail=warning)
        self._warned = set(warnings)
