"""A source's steps, in order. They run inline, with no task or await, until one has to ask a store."""

from collections.abc import Callable, Coroutine, Mapping, Sequence
from operator import attrgetter
from typing import Any

from sidecar.message import TOO_LARGE
from sidecar.policy.model import (
    DecodeStep,
    FetchStep,
    SkipStep,
    SourceSpec,
    StepSpec,
    StoreSpec,
    ValidateStep,
    VerifyStep,
)
from sidecar.ports import Failed, Store
from sidecar.reading.units import format_size
from sidecar.steps.decode import Decode
from sidecar.steps.fetch import Fetch
from sidecar.steps.scope import holds
from sidecar.steps.skip import Skip
from sidecar.steps.step import Step, Waiting
from sidecar.steps.validate import OnViolation, Validate
from sidecar.steps.verify import Verify
from sidecar.steps.work import Work

Stores = Mapping[str, tuple[StoreSpec, Store]]

_PAYLOADS: dict[str, Callable[[Work], bytes | None]] = {
    "last": attrgetter("body"),
    "original": attrgetter("message.body"),
    "fetched": lambda work: work.message.body if work.fetched is None else work.fetched,
}


class Pipeline:
    def __init__(self, spec: SourceSpec, stores: Stores, on_violation: OnViolation) -> None:
        self.payload = _PAYLOADS[spec.deliver.body]  # The bytes that the app gets.
        self._max_size = spec.max_message_size
        self._tombstones = spec.tombstones
        self._routes = spec.deliver.routes
        self._path = spec.deliver.path
        self._steps = [self._build(step, stores, on_violation) for step in spec.steps]
        self._replay_steps = [step for step in self._steps if not isinstance(step, Skip) or step.on_replay]

    def run(self, work: Work) -> Coroutine[Any, Any, None] | None:
        """Run the steps. If one must wait for its store, what is left comes back as a coroutine.

        Both raise `Failed` with `work.step` naming the step, `Unavailable`, or whatever `work.claim` does.
        """
        steps = self._replay_steps if work.message.replays else self._steps
        body = work.body
        if body is None:
            if self._tombstones is not None:
                raise Failed(self._tombstones, "the message is a tombstone")
            steps = [step for step in steps if isinstance(step, Skip)]
        elif len(body) > self._max_size:
            raise Failed(TOO_LARGE, f"the message is over max_message_size ({format_size(self._max_size)})")
        if steps and (waiting := _advance(work, steps)):
            return _resume(work, steps, waiting)
        return None

    def route(self, work: Work) -> str:
        """The path to post to. Raises `Failed` if a route's expression does."""
        work.step = "deliver"
        for route in self._routes:
            if holds(route.when, work):
                return route.path
        return self._path

    def _build(self, spec: StepSpec, stores: Stores, on_violation: OnViolation) -> Step:
        match spec:
            case ValidateStep():
                return Validate(spec, on_violation, self.payload)
            case SkipStep():
                return Skip(spec)
            case FetchStep():
                return Fetch(spec, *stores[spec.store])
            case DecodeStep():
                return Decode(spec)
            case VerifyStep():
                return Verify(spec)
        raise TypeError(f"no such step: {spec!r}")


def _advance(work: Work, steps: Sequence[Step]) -> Waiting | None:
    for step in steps:
        work.step = step.name
        if step.when is not None and not holds(step.when, work):
            step.bypass(work)
        elif waiting := step.apply(work):
            return waiting
    return None


async def _resume(work: Work, steps: Sequence[Step], waiting: Waiting | None) -> None:
    while waiting is not None:
        await waiting.finish(work)
        waiting = _advance(work, steps[steps.index(waiting) + 1 :])
