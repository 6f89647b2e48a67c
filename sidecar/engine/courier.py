"""Sends one source's parcels to the app when it is their turn, and watches their deadlines.

A request that times out stays open for a while, and counts as in flight. The app may still have it queued,
and a request sent "alone" behind such a queue would time out through no fault of its own.
"""

from __future__ import annotations

import asyncio
from collections import deque
from functools import partial
from typing import TYPE_CHECKING

from sidecar.app.dialect import Dialect
from sidecar.decisions.concurrency import Concurrency
from sidecar.decisions.outage import Breaker, Pacer
from sidecar.engine.job import Job
from sidecar.engine.packing import Batches, Parcel, Runs
from sidecar.engine.replies import Replies
from sidecar.ports import Lost, Response

if TYPE_CHECKING:
    from sidecar.engine.flow import Flow

# A deadline seen this late means that we were stalled, and answers may be waiting unread.
_STALL = 0.1


class Courier:
    def __init__(self, flow: Flow) -> None:
        self.in_flight: dict[Parcel, None] = {}
        self.concurrency = Concurrency(flow.spec.deliver.concurrency)
        self.breaker = Breaker()
        self.pacer = Pacer()
        self.last_sent = 0
        self.wake = flow.wake
        self.packer = (
            Runs(self.post, flow) if flow.spec.deliver.ordering == "partition" else Batches(self.post)
        )
        self._flow = flow
        self._link = flow.runtime.link
        self._now = flow.runtime.clock.monotonic
        self._replies = Replies(flow, self)
        self._outbox: deque[Parcel] = deque()
        self._lonely: deque[Parcel] = deque()
        self._alone: Parcel | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = float("inf")

    @property
    def awaiting(self) -> bool:
        """Whether an answer is still wanted."""
        return any(not parcel.overdue for parcel in self.in_flight)

    def capacity(self) -> int:
        batch = self._flow.spec.deliver.batch
        return self.concurrency.limit * (batch.size if batch else 1)

    def appetite(self, now: float) -> int:
        """How many messages may be running now."""
        if not self._link.up:
            return 0
        if not self.pacer.failing:
            return self.capacity()
        if not self.pacer.ready(now):
            return 0
        if self.breaker.opened_at is not None:
            return 0 if self.in_flight else 1
        batch = self._flow.spec.deliver.batch
        sent = sum(len(parcel.jobs) for parcel in self.in_flight if not parcel.overdue)
        return min(self.capacity(), sent + (batch.size if batch else 1))

    def add(self, job: Job, path: str, dialect: Dialect) -> None:
        batch, history = self._flow.spec.deliver.batch, job.history
        if history is not None and (history.crashed or history.slow) and not job.follows:
            parcel = Parcel([job], path, dialect)
            parcel.dropped, parcel.slow = history.crashed, history.slow
            self._lonely.append(parcel)
        elif batch is None or (self.breaker.opened_at is not None and not job.follows):
            self._outbox.append(Parcel([job], path, dialect))
        else:
            self.packer.add(job, path, dialect, batch)

    def post(self, parcel: Parcel, first: bool = False) -> None:
        queue = self._lonely if parcel.dropped or parcel.slow else self._outbox
        queue.insert(0 if first else len(queue), parcel)
        self.wake()

    def recall(self) -> None:
        """Put back all that isn't sent yet."""
        self.packer.flush()
        unsent = [job for parcel in (*self._lonely, *self._outbox) for job in parcel.jobs]
        self._lonely.clear()
        self._outbox.clear()
        for job in reversed(unsent):
            self._flow.requeue(job, first=True)

    def clear_suspicion(self) -> None:
        self.breaker.reset()
        self._replies.stop_pacing()

    def abandon(self) -> None:
        """Stop waiting for answers."""
        for parcel in list(self.in_flight):
            parcel.exchange.abort()
            self._land(parcel)
        self._link.stop_isolating(self)
        self._watch(None)

    def dispatch(self, now: float) -> None:
        if self._alone is not None:
            return
        if self._lonely:
            self._dispatch_alone(now)
            return
        link, outbox, in_flight = self._link, self._outbox, self.in_flight
        link.stop_isolating(self)
        while outbox and len(in_flight) < self.concurrency.limit:
            if (self.pacer.failing and not self._may_probe(now)) or not link.may_send(self):
                return
            self._send(outbox.popleft(), now)

    def _may_probe(self, now: float) -> bool:
        return self.pacer.ready(now) and not (self.in_flight and self.breaker.opened_at is not None)

    def _dispatch_alone(self, now: float) -> None:
        parcel, link = self._lonely[0], self._link
        if parcel.dropped and self.pacer.ready(now):
            may_send = link.may_send_alone(self)
        else:
            link.stop_isolating(self)
            may_send = self.pacer.ready(now) and not self.in_flight and link.may_send(self)
        if may_send:
            self._alone = self._lonely.popleft()
            self._send(parcel, now)

    def _send(self, parcel: Parcel, now: float) -> None:
        if self.pacer.failing:
            self.pacer.trying(now)
        head, body = parcel.dialect.request(parcel.path, parcel.jobs)
        parcel.first_in_flight = not self.in_flight
        self.in_flight[parcel] = None
        self._link.started(self)
        parcel.serial = self.last_sent
        parcel.exchange = self._link.app.post(head, body, partial(self._answered, parcel), parcel.dropped)
        parcel.sent_at = self._now()
        parcel.deadline = parcel.sent_at + self._flow.spec.deliver.timeout
        if parcel.deadline < self._timer_due:
            self._watch(parcel.deadline)

    def _answered(self, parcel: Parcel, reply: Response | Lost) -> None:
        try:
            self._land(parcel)
            now = self._now()
            if not parcel.overdue:
                self._replies.answered(parcel, reply, now)
            elif isinstance(reply, Lost):
                self._link.doubt()
            else:  # The app is working through its queue, so the other late ones may yet be reached.
                for other in self.in_flight:
                    if other.overdue:
                        other.deadline = now + self._flow.spec.deliver.timeout
            self.wake()
        except Exception as error:
            self._flow.runtime.crash(error)

    def _land(self, parcel: Parcel) -> None:
        del self.in_flight[parcel]
        self._link.finished()
        if parcel is self._alone:
            self._alone = None

    def _watch(self, due: float | None) -> None:
        """One timer serves all requests: it is far cheaper than setting and cancelling one for each."""
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._timer_due = None, float("inf")
        if due is not None:
            self._timer_due = due
            self._timer = self._flow.later(due - self._now(), self._check_deadlines)

    def _check_deadlines(self) -> None:
        now = self._now()
        if now - self._timer_due > _STALL:
            self._watch(now + _STALL / 10)
            return
        for parcel in [parcel for parcel in self.in_flight if parcel.deadline <= now]:
            if parcel.overdue:
                parcel.exchange.abort()
                self._land(parcel)
                continue
            parcel.overdue = True
            parcel.deadline = now + self._flow.spec.deliver.timeout
            if parcel is self._alone:
                self._alone = None
            self._replies.timed_out(parcel, parcel.first_in_flight and parcel.serial == self.last_sent, now)
        self._watch(min((parcel.deadline for parcel in self.in_flight), default=None))
        self.wake()
