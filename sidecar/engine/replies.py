"""What follows from the app's answer, its silence or a dropped connection: who is to blame, if anyone."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from sidecar.app.answers import STEP, Busy
from sidecar.engine.job import Job
from sidecar.engine.packing import Parcel
from sidecar.message import APP_CRASH, APP_ERROR, APP_TIMEOUT, IGNORED, INVALID, Failure
from sidecar.ports import Lost, Response
from sidecar.reading.units import format_duration

if TYPE_CHECKING:
    from sidecar.engine.courier import Courier
    from sidecar.engine.flow import Flow

_SIGNS_OF_HEALTH = (INVALID, IGNORED)
_SIGNS_OF_OUTAGE = (APP_ERROR, APP_TIMEOUT, APP_CRASH)
_WAIT = "app.failing"


def _head_last(jobs: list[Job]) -> list[Job]:
    """In an ordered run, what becomes of the head decides whether its followers' results stand."""
    return jobs[::-1] if jobs[-1].follows else jobs


class Replies:
    def __init__(self, flow: Flow, courier: Courier) -> None:
        self._flow = flow
        self._courier = courier
        self._wall = flow.runtime.clock.wall
        self._successes = 0

    def answered(self, parcel: Parcel, reply: Response | Lost, now: float) -> None:
        if isinstance(reply, Lost):
            self._lost(parcel, reply, now)
            return
        flow = self._flow
        flow.counts.delivery.observe(now - parcel.sent_at)
        verdict = parcel.dialect.verdict(reply, parcel.jobs, self._wall)
        if verdict is None:
            self._app_is_well()
            for job in _head_last(parcel.jobs):
                flow.conclude(job, None, now)
            return
        parcel.dropped = parcel.slow = False
        for job in parcel.jobs:
            if job.history is not None:
                job.history.crashed = job.history.slow = False
        if isinstance(verdict, Busy):
            self._busy(parcel, verdict, now)
            return
        if self._courier.breaker.opened_at is None:
            self.stop_pacing()
        if isinstance(verdict, Failure):
            self._failed_whole(parcel, verdict, now)
        else:
            self._failed_in_part(parcel, verdict, now)

    def timed_out(self, parcel: Parcel, was_alone: bool, now: float) -> None:
        self._courier.concurrency.overloaded(parcel.sent_at, now)
        spec, job = self._flow.spec, parcel.jobs[0]
        failure = Failure(APP_TIMEOUT, f"no answer in {format_duration(spec.deliver.timeout)}", STEP)
        if len(parcel.jobs) > 1:
            parcel.dropped = False
            self._split(parcel)
            return
        attempts, history = spec.failures[APP_TIMEOUT].attempts, job.remember()
        is_last = attempts is not None and job.attempt >= attempts
        # After a crash it is the first to meet the app, which may only be slow to start.
        convincing = was_alone and (history.slow or not history.crashed)
        history.slow = attempts is not None and job.attempt + 1 >= attempts
        self._blame(job, failure, now, may_spend=convincing or not is_last)

    def _lost(self, parcel: Parcel, lost: Lost, now: float) -> None:
        self._flow.runtime.link.doubt()
        if lost.sent:
            for job in parcel.jobs:
                job.remember().crashed = True
        if lost.sent and parcel.dropped:
            self._failed_whole(parcel, Failure(APP_CRASH, f"{lost.detail}, even sent alone", STEP), now)
        else:
            self._send_again(parcel, parcel.jobs, parcel.dropped or lost.sent, first=not lost.sent)

    def _busy(self, parcel: Parcel, busy: Busy, now: float) -> None:
        flow, outage = self._flow, self._flow.spec.outage
        self._courier.concurrency.overloaded(parcel.sent_at, now)
        to_blame = busy.can_blame and [
            job
            for job in parcel.jobs
            if job.remember().stuck.to_blame(
                now, "app", self._successes, outage.blame_after, len(parcel.jobs) == 1
            )
        ]
        if to_blame and len(parcel.jobs) > 1:
            self._split(parcel)
        elif to_blame:
            flow.conclude(parcel.jobs[0], Failure(APP_ERROR, busy.detail, STEP), now)
        else:
            self._courier.pacer.failed(now, outage.max_probe_interval, busy.retry_after)
            flow.waits.begin(_WAIT, f"the app is busy: {busy.detail}")
            flow.set_aside(parcel.jobs, busy.retry_after)

    def _failed_whole(self, parcel: Parcel, failure: Failure, now: float) -> None:
        if len(parcel.jobs) > 1:
            self._split(parcel)
            return
        if self._kind(failure) in _SIGNS_OF_HEALTH:
            self._app_is_well()
        self._blame(parcel.jobs[0], failure, now)

    def _failed_in_part(self, parcel: Parcel, failures: Mapping[str, Failure], now: float) -> None:
        """An app that lists every message as failed is as much out as one that answers 500."""
        results = [(job, failures.get(job.id)) for job in _head_last(parcel.jobs)]
        well = any(failure is None or self._kind(failure) in _SIGNS_OF_HEALTH for _, failure in results)
        if well:
            self._app_is_well()
        for job, failure in results:
            if failure is None:
                self._flow.conclude(job, None, now)
            elif well:
                if self._kind(failure) in _SIGNS_OF_OUTAGE:
                    job.remember().met_app_failure = True
                self._flow.conclude(job, failure, now)
            elif job.follows:
                self._flow.requeue(job)
            else:
                self._blame(job, failure, now)

    def _blame(self, job: Job, failure: Failure, now: float, may_spend: bool = True) -> None:
        flow, courier = self._flow, self._courier
        if self._kind(failure) in _SIGNS_OF_OUTAGE:
            history, breaker = job.remember(), courier.breaker
            was_open = breaker.opened_at is not None
            may_spend &= breaker.failed(flow.spec.outage, now, not history.met_app_failure)
            history.met_app_failure = True
            if breaker.opened_at is not None:
                courier.pacer.failed(now, flow.spec.outage.max_probe_interval)
                flow.waits.begin(_WAIT, f"the app fails on every message, most lately with: {failure.detail}")
                if not was_open:
                    courier.recall()
        if may_spend:
            flow.conclude(job, failure, now)
        else:
            flow.set_aside([job])

    def _split(self, parcel: Parcel) -> None:
        """Depth first, so that a culprit, or an app that fails on everything, is found early."""
        middle = len(parcel.jobs) // 2
        if parcel.jobs[middle].follows:
            for job in parcel.jobs[middle:]:
                self._flow.requeue(job)
        else:
            self._send_again(parcel, parcel.jobs[middle:], parcel.dropped, first=True)
        self._send_again(parcel, parcel.jobs[:middle], parcel.dropped, first=True)

    def _send_again(self, parcel: Parcel, jobs: list[Job], dropped: bool, first: bool) -> None:
        jobs = [job for job in jobs if not job.gone]
        if len(jobs) > 1 and self._courier.breaker.opened_at is not None:
            for job in reversed(jobs):
                self._flow.requeue(job, first=True)
        elif jobs:
            again = Parcel(jobs, parcel.path, parcel.dialect)
            again.dropped, again.slow = dropped, parcel.slow
            self._courier.post(again, first)

    def _app_is_well(self) -> None:
        courier = self._courier
        self._successes += 1
        if courier.concurrency.limit < courier.concurrency.most:
            courier.concurrency.succeeded()
        if courier.breaker.streak:
            courier.breaker.reset()
        if courier.pacer.failing:
            self.stop_pacing()

    def stop_pacing(self) -> None:
        self._courier.pacer.succeeded()
        self._flow.waits.end(_WAIT)

    def _kind(self, failure: Failure) -> str:
        rule = self._flow.spec.failures.get(failure.reason)
        return (rule and rule.like) or failure.reason
