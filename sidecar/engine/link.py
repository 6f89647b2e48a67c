"""The connection to the app, and the probe that looks for it while it is away."""

import asyncio
from collections.abc import Callable
from functools import partial

from sidecar.app.second_try import post_with_second_try
from sidecar.decisions.outage import FIRST_INTERVAL, interval
from sidecar.engine.core.sharing import SharedApp
from sidecar.engine.slots import Spawn
from sidecar.policy.model import Policy
from sidecar.ports import App, Connectors, Unavailable


class AppLink:
    def __init__(self, connectors: Connectors, policy: Policy, shared: SharedApp, spawn: Spawn) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self._make = connectors.app
        self._spec = policy.app
        self._shared = shared
        self._spawn = spawn
        self.arrived = asyncio.Event()
        self.left = asyncio.Event()
        self._probing: asyncio.Task[None] | None = None
        self._use(self._make(policy.app))
        self.configure(policy)

    def start(self) -> None:
        self._probe_after(0.0)

    def configure(self, policy: Policy) -> None:
        spec = policy.app
        moved = (spec.socket, spec.address) != (self._spec.socket, self._spec.address)
        self._spec = spec
        self._shared.most_requests = spec.concurrency
        self._longest_interval = min(source.outage.max_probe_interval for source in policy.sources.values())
        if moved:
            self.close()
            self._use(self._make(spec))
            self.start()

    def close(self) -> None:
        if self._probing is not None:
            self._probing.cancel()
            self._probing = None
        self._app.close()

    def doubt(self) -> None:
        """A request was lost. The pause lets a dying app finish dying, so that it takes no other with it."""
        if self._probing is None:
            self._probe_after(FIRST_INTERVAL)

    def is_connecting(self) -> bool:
        """Whether a request waits for its connection. Only the real client says."""
        return bool(getattr(self._app, "connecting", False))

    def _use(self, app: App) -> None:
        self._app = app
        self.post, self.post_large = app.post, partial(post_with_second_try, app.post)

    def _probe_after(self, delay: float) -> None:
        self._shared.doubt()
        self._probing = self._spawn(self._probe(delay))

    async def _probe(self, delay: float) -> None:
        failures = 0
        while True:
            await asyncio.sleep(delay)
            try:
                await self._app.reach()
                break
            except Unavailable as error:
                self._shared.missed(str(error))
            self.arrived.clear()
            self.left.set()
            self.on_change()
            failures += 1
            delay = interval(failures, self._longest_interval)
        self._probing = None
        self._shared.reached()
        self.left.clear()
        self.arrived.set()
        self.on_change()
