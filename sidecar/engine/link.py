"""The one app that all sources share: whether it is there, and whose turn it is."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from sidecar.decisions.outage import FIRST_INTERVAL, interval
from sidecar.engine.parts import Spawn
from sidecar.policy.model import AppSpec
from sidecar.ports import App, Unavailable


class Sender(Protocol):
    last_sent: int

    def wake(self) -> None: ...


class AppLink:
    def __init__(self, make: Callable[[AppSpec], App], spec: AppSpec, spawn: Spawn) -> None:
        self.app = make(spec)
        self.up = False  # Also false for a moment after any lost request, until the app is reached again.
        self.absence: str | None = None
        self.ever_up = False
        self.arrived = asyncio.Event()
        self.left = asyncio.Event()
        self.on_change: Callable[[], None] = lambda: None
        self.longest_interval = 5.0
        self.in_flight = 0
        self.sent = 0
        self._make = make
        self._spec = spec
        self._spawn = spawn
        self._probing: asyncio.Task[None] | None = None
        self._waiting: dict[Sender, None] = {}
        self._isolating: set[Sender] = set()

    def start(self) -> None:
        self._probe_after(0.0)

    def configure(self, spec: AppSpec) -> None:
        moved = (spec.socket, spec.address) != (self._spec.socket, self._spec.address)
        self._spec = spec
        if moved:
            self.close()
            self.app = self._make(spec)
            self.start()

    def close(self) -> None:
        if self._probing is not None:
            self._probing.cancel()
            self._probing = None
        self.app.close()

    def doubt(self) -> None:
        """A request was lost. The pause lets a dying app finish dying, so that it takes no other with it."""
        if self._probing is None:
            self._probe_after(FIRST_INTERVAL)

    def may_send(self, sender: Sender) -> bool:
        cap = self._spec.concurrency
        if self.up and not self._isolating and (cap is None or self.in_flight < cap):
            return True
        self._waiting[sender] = None
        return False

    def may_send_alone(self, sender: Sender) -> bool:
        """Holds every other request back, until `stop_isolating`."""
        self._isolating.add(sender)
        if self.up and not self.in_flight:
            return True
        self._waiting[sender] = None
        return False

    def stop_isolating(self, sender: Sender) -> None:
        if sender in self._isolating:
            self._isolating.remove(sender)
            self._wake_waiting()

    def started(self, sender: Sender) -> None:
        self.in_flight += 1
        sender.last_sent = self.sent = self.sent + 1

    def finished(self) -> None:
        self.in_flight -= 1
        if self._waiting:
            self._wake_waiting()

    def _wake_waiting(self) -> None:
        waiting, self._waiting = self._waiting, {}
        for sender in sorted(waiting, key=lambda sender: sender.last_sent):
            sender.wake()

    def _probe_after(self, delay: float) -> None:
        self.up = False
        self._probing = self._spawn(self._probe(delay))

    async def _probe(self, delay: float) -> None:
        failures = 0
        while True:
            await asyncio.sleep(delay)
            try:
                await self.app.reach()
                break
            except Unavailable as error:
                self.absence = str(error)
            self.arrived.clear()
            self.left.set()
            self.on_change()
            failures += 1
            delay = interval(failures, self.longest_interval)
        self._probing, self.absence = None, None
        self.up = self.ever_up = True
        self.left.clear()
        self.arrived.set()
        self._wake_waiting()
        self.on_change()
