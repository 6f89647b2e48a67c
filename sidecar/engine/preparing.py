"""Runs one source's steps, and hands what passes to the courier."""

from __future__ import annotations

from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, NamedTuple

from sidecar.app.dialect import Dialect
from sidecar.app.protocols import make_dialect
from sidecar.decisions.budget import NoRoom
from sidecar.decisions.outage import Pacer
from sidecar.engine.job import Job
from sidecar.engine.parts import MeasuredStore
from sidecar.engine.runtime import describe
from sidecar.message import BLOB_UNREADABLE, MALFORMED, Failure
from sidecar.policy.model import FetchStep
from sidecar.ports import Failed, Unavailable
from sidecar.steps.pipeline import Pipeline
from sidecar.steps.work import UNPARSED, Work

if TYPE_CHECKING:
    from sidecar.engine.flow import Flow


class _Plan(NamedTuple):
    """An attempt keeps the plan that it started with, whatever is reloaded meanwhile."""

    pipeline: Pipeline
    dialect: Dialect


class Preparer:
    def __init__(self, flow: Flow) -> None:
        self.pacer = Pacer()
        self._flow = flow
        self._budget = flow.backlog.budget
        self._claim = self._budget.claim
        self._now = flow.runtime.clock.monotonic
        self._turns = 0
        self._passed = 0
        self.configure()

    def configure(self) -> None:
        flow, runtime = self._flow, self._flow.runtime
        stores = {
            name: (slot.spec, MeasuredStore(slot, flow.counts.fetch, self._now))
            for name, slot in runtime.stores.slots.items()
        }
        pipeline = Pipeline(flow.spec, stores, self._violation)
        self._plan = _Plan(pipeline, make_dialect(runtime.policy.app, flow.spec))
        if not any(isinstance(step, FetchStep) for step in flow.spec.steps):
            flow.waits.end("store")

    def needs(self, job: Job) -> int:
        return job.needs or self._budget.last_use

    def start(self, job: Job, now: float) -> None:
        message, plan = job.message, self._plan
        self._flow.running[job] = None
        job.turn = self._turns = self._turns + 1
        job.attempt = (message.deliveries or 1) + job.spent
        job.work = work = Work(message, job.received_at, self._claim)
        if job.part is not None or message.part is not None:
            work.part = message.part if job.part is None else job.part
        if self._budget.expands:
            self._budget.begin(work, 0 if job.follows else self.needs(job))
        try:
            rest = plan.pipeline.run(work)
        except Exception as error:
            self._stopped(job, work, error, now)
            return
        if rest is None:
            self._hand_over(job, work, plan, now)
            return
        if self.pacer.failing:
            self.pacer.trying(now)
        job.task = self._flow.runtime.spawn(self._go_on(job, work, plan, rest))
        # Cancelled before its first step, the task would leave `rest` never started.
        job.task.add_done_callback(lambda _: rest.close())

    async def _go_on(self, job: Job, work: Work, plan: _Plan, rest: Coroutine[Any, Any, None]) -> None:
        error = None
        try:
            await rest
        except Exception as caught:
            error = caught
        if job.work is not work:  # It was called off, and a client swallowed the cancellation.
            return
        job.task = None
        if work.store_answered and not isinstance(error, Unavailable):
            self.pacer.succeeded()
            self._flow.waits.end("store")
        if error is None:
            self._hand_over(job, work, plan, self._now())
        else:
            self._stopped(job, work, error, self._now())
            del error  # Its traceback holds this frame, and so the blob.
        self._flow.wake()

    def _hand_over(self, job: Job, work: Work, plan: _Plan, now: float) -> None:
        if work.part is not None:
            job.note_parts(work)
        try:
            path = plan.pipeline.route(work)
            job.payload = plan.pipeline.payload(work)
            job.encoded = plan.dialect.encode(job, work)
        except Exception as error:
            self._stopped(job, work, error, now)
            return
        self._passed += 1
        if self.pacer.failing:
            self.pacer.succeeded()
        work.body_json = work.original_json = UNPARSED  # Parsed JSON is many times the size of its bytes.
        self._flow.courier.add(job, path, plan.dialect)

    def _stopped(self, job: Job, work: Work, error: Exception, now: float) -> None:
        flow = self._flow
        if work.part is not None:
            job.note_parts(work)
        if job.follows:
            flow.courier.packer.cut(job)
        if isinstance(error, Failed):
            flow.conclude(job, Failure(error.reason, error.detail, work.step), now)
        elif isinstance(error, NoRoom):
            job.needs = error.needs
            flow.requeue(job, first=True)
        elif isinstance(error, Unavailable):
            store = work.blob.store if work.blob else ""
            slot = flow.runtime.stores.slots.get(store)
            failure = Failure(BLOB_UNREADABLE, str(error), work.step)
            if not self._blame_if_stuck(job, failure, f"store {store}", slot.answers if slot else 0, now):
                self.pacer.failed(now, flow.spec.outage.max_probe_interval)
                flow.waits.begin("store", str(error))
        else:
            # A bug of ours that this message sets off. It mustn't stop the others, nor be blamed yet.
            detail = f"internal error: {describe(error)}"
            flow.runtime.log.limited("error", "internal_error", flow.spec.name, "", id=job.id, detail=detail)
            self._blame_if_stuck(job, Failure(MALFORMED, detail, work.step), "steps", self._passed, now)

    def _blame_if_stuck(self, job: Job, failure: Failure, part: str, successes: int, now: float) -> bool:
        flow = self._flow
        if not job.follows and job.remember().stuck.to_blame(
            now, part, successes, flow.spec.outage.blame_after
        ):
            flow.conclude(job, failure, now)
            return True
        flow.set_aside([job])
        return False

    def _violation(self, work: Work, enforced: bool, detail: str) -> None:
        flow = self._flow
        flow.counts.violations[enforced] += 1
        if not enforced:
            log = flow.runtime.log
            log.limited("warning", "schema_violation", flow.spec.name, "", id=work.message.id, detail=detail)
