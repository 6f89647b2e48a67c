"""Runs one source's steps on a message, and tells the flow how they ended."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from sidecar.app.answers import Verdict
from sidecar.app.dialect import Delivery, Dialect
from sidecar.app.encoder import DialectEncoder
from sidecar.app.protocols import make_dialect
from sidecar.app.replies import Replier
from sidecar.decisions.budget import NoRoom
from sidecar.engine.core.flow import Flow
from sidecar.engine.core.lifecycle import Job
from sidecar.engine.footprint import Footprint
from sidecar.engine.runtime import Runtime, describe
from sidecar.memory.budget import Short
from sidecar.message import MALFORMED, Failure
from sidecar.policy.model import SourceSpec
from sidecar.ports import Failed, Response, Unavailable
from sidecar.redaction.details import INTERNAL_ERROR
from sidecar.steps.bounded import BoundedPipeline
from sidecar.steps.pipeline import Pipeline
from sidecar.steps.work import UNPARSED, Postponed, Work
from sidecar.telemetry.counts import Counts


class Target(NamedTuple):
    path: str
    dialect: Dialect
    judge: Callable[[Response, Sequence[Delivery], Callable[[], float]], Verdict]


class _Plan(NamedTuple):
    """An attempt keeps the plan that it started with, whatever is reloaded meanwhile."""

    pipeline: Pipeline
    dialect: Dialect
    targets: Mapping[str, Target]


def expands(spec: SourceSpec) -> bool:
    return any(step.replaces_body for step in spec.steps)


def _claim_nothing(work: Work, size: int) -> None:
    """Where no step replaces the body, `max_pending` has already counted it."""


class Preparer:
    def __init__(
        self,
        spec: SourceSpec,
        flow: Flow,
        runtime: Runtime,
        counts: Counts,
        footprint: Footprint,
        wake: Callable[[], None],
    ) -> None:
        self._source = spec.name
        self._flow = flow
        self._runtime = runtime
        self._counts = counts
        self._footprint = footprint
        self._wake = wake
        self._now = runtime.clock.monotonic
        self._tasks: dict[Job, asyncio.Task[None]] = {}
        self.configure(spec)

    def configure(self, spec: SourceSpec) -> None:
        stores, resources = self._runtime.measured_stores(self._counts.fetch), self._runtime.resources
        dialect = make_dialect(self._runtime.policy.app, spec)
        if resources is None:
            pipeline = Pipeline(spec, stores, self._violation)
        else:
            pipeline = BoundedPipeline(spec, stores, self._violation, DialectEncoder(dialect), resources)
        self._screen = self._runtime.screen(spec.name)
        self._screen.watch(pipeline)
        self._expands = expands(spec)
        paths = (spec.deliver.path, *(route.path for route in spec.deliver.routes))
        judge = dialect.verdict
        if spec.deliver.reply is not None:
            judge = Replier(dialect, self._runtime.policy.sinks[spec.deliver.reply].endpoint.type).verdict
        self._plan = _Plan(pipeline, dialect, {path: Target(path, dialect, judge) for path in paths})

    def run(self, job: Job, now: float) -> None:
        plan = self._plan
        claim = partial(self._claim, job) if self._expands else _claim_nothing
        job.work = work = Work(job.message, job.received_at, claim, job.attempt)
        work.part = job.part
        try:
            rest = plan.pipeline.run(work)
        except Exception as error:
            self._stopped(job, work, error, now)
            return
        if rest is None:
            self._hand_over(job, work, plan, now)
        elif self._flow.may_ask(job, work.asking, now):
            work.patient = not job.follows  # The batch that waits for a follower holds memory itself.
            work.postponable = True
            self._footprint.watch(job, work)
            task = self._tasks[job] = self._runtime.spawn(self._go_on(job, work, plan, rest))
            task.add_done_callback(partial(self._ended, job, work, rest))
        else:
            rest.close()

    def cancel(self, job: Job) -> None:
        if (task := self._tasks.pop(job, None)) is not None:
            task.cancel()

    def _ended(self, job: Job, work: Work, rest: Coroutine[Any, Any, None], _: object) -> None:
        rest.close()  # Cancelled before its first step, the task would leave it never started.
        self._footprint.steps_ended(job, work)

    def _claim(self, job: Job, work: Work, size: int) -> None:
        if job.work is work and self._expands:
            self._flow.claim(job, size)

    async def _go_on(self, job: Job, work: Work, plan: _Plan, rest: Coroutine[Any, Any, None]) -> None:
        error = None
        try:
            await rest
        except Exception as caught:
            error = caught
        if job.work is not work:  # It was called off, and a client swallowed the cancellation.
            return
        del self._tasks[job]
        for dependency in work.answered:
            if dependency != work.asking:
                self._flow.heard_from(dependency)
        if error is None:
            self._hand_over(job, work, plan, self._now())
        else:
            self._stopped(job, work, error, self._now())
            del error  # Its traceback holds this frame, and so the blob.
        self._wake()

    def _hand_over(self, job: Job, work: Work, plan: _Plan, now: float) -> None:
        job.blob = work.blob
        if work.part is not None:
            job.note_parts(work.part, work.parts)
        try:
            if work.prepared is None:
                path = plan.pipeline.route(work)
                job.payload = plan.pipeline.payload(work)
                job.encoded = plan.dialect.encode(job, work)
            else:
                path, job.payload, job.encoded = work.prepared
        except Exception as error:
            self._stopped(job, work, error, now)
            return
        if work.unreadable is not None:
            self._unreadable(work.message.id, work.unreadable)
        work.body_json = work.original_json = UNPARSED  # Parsed JSON is many times the size of its bytes.
        self._flow.prepared(job, plan.targets[path], now)

    def _stopped(self, job: Job, work: Work, error: Exception, now: float) -> None:
        flow, screened = self._flow, partial(self._screen.step_failure, work=work)
        job.blob = work.blob
        if work.part is not None:
            job.note_parts(work.part, work.parts)
        if isinstance(error, Failed):
            if work.unreadable is not None:
                self._unreadable(work.message.id, work.unreadable)
            flow.step_failed(job, screened(Failure(error.reason, error.detail, work.step)), now)
        elif isinstance(error, NoRoom):
            flow.step_lacked_room(job, error.needs)
        elif isinstance(error, Short):
            flow.step_lacked_room(job, 0)
        elif isinstance(error, Postponed):
            flow.step_postponed(job, now + error.seconds)
        elif isinstance(error, Unavailable) and work.asking is not None:
            failure = screened(Failure(work.asking.reason, str(error), work.step))
            flow.step_met_outage(job, work.asking, failure, now)
        else:
            failure = screened(Failure(MALFORMED, INTERNAL_ERROR + describe(error), work.step))
            for observer in self._runtime.observers:
                observer.bug(self._runtime.mask(failure.detail), self._source, job.id)
            flow.step_met_bug(job, failure, now)

    def _unreadable(self, message_id: str, detail: str) -> None:
        self._counts.unreadable += 1
        for observer in self._runtime.observers:
            observer.unreadable(self._source, message_id, self._runtime.mask(detail))

    def _violation(self, work: Work, enforced: bool, detail: str) -> None:
        self._counts.violations[enforced] += 1
        if not enforced:
            detail = self._runtime.mask(self._screen.remark(detail, work))
            self._counts.observe(detail, work.message.id)
            for observer in self._runtime.observers:
                observer.violation(self._source, work.message.id, detail)
