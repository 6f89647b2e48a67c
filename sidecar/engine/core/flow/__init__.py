"""One source's messages, from receipt to their final outcome. Only this package joins the core's parts.

Events are methods that take `now`, and only record what happened. Work starts in a turn, which the driver
runs once for each pass of the loop: `tick`, `start_next` until it gives None, `dispatch`, then `next_due`.
"""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence

from sidecar.engine.core.backlog import Backlog
from sidecar.engine.core.effects import Effects
from sidecar.engine.core.flow.outcomes import Outcomes
from sidecar.engine.core.flow.replies import Replies
from sidecar.engine.core.flow.sender import Sender
from sidecar.engine.core.flow.steps import Steps
from sidecar.engine.core.flow.waiting import Waiting
from sidecar.engine.core.giveups import Letters, LimitGate
from sidecar.engine.core.health import AppHealth, Dependencies
from sidecar.engine.core.lifecycle import Job
from sidecar.engine.core.packing import Batches, Runs
from sidecar.engine.core.requests import Requests
from sidecar.engine.core.sharing import Seat, SharedApp
from sidecar.message import DeadLetter, Message
from sidecar.policy.model import SourceSpec
from sidecar.policy.traits import Traits
from sidecar.ports import Room
from sidecar.telemetry.state import Bound, Load, Trouble

# Even at a concurrency of one, enough to fill a broker's smallest batch and to tell an outage from poison.
_LEAST_AHEAD = 10
NO_ROOM = Room(0, 0)
_PAUSED = Trouble("operator", "", "the policy says `paused: true`", "info")


class Flow:
    def __init__(
        self, spec: SourceSpec, expands: bool, app: SharedApp, effects: Effects, chance: Callable[[], float]
    ) -> None:
        self._spec = spec
        self._app = app
        self._effects = effects
        self._traits = Traits()
        self._open = False
        self._paused = False
        self._taking = False  # Open, and not paused.
        self._active = False  # Whether new attempts may start.
        self._ticked_at = 0.0
        self._backlog = Backlog(spec, expands)
        self._requests = Requests(spec, app, Seat(effects.wake))
        self._batches = Batches(self._requests.post)
        self._runs = Runs(self._requests.post, self._backlog.behind)
        self._health = AppHealth()
        self._dependencies = Dependencies()
        self._limit = LimitGate(spec.limit)
        self._letters = Letters()
        self._replies = Replies(spec)
        self._waiting = Waiting(self._backlog, effects)
        self._outcomes = Outcomes(
            spec,
            self._backlog,
            self._limit,
            self._letters,
            self._replies,
            self._waiting,
            self._health,
            effects,
            chance,
        )
        self._sender = Sender(
            spec,
            self._backlog,
            self._requests,
            self._batches,
            self._runs,
            self._health,
            self._outcomes,
            effects,
        )
        self._steps = steps = Steps(
            spec, expands, self._backlog, self._dependencies, self._runs, self._sender, self._outcomes
        )
        # The steps' events.
        self.claim = steps.claim
        self.may_ask = steps.may_ask
        self.heard_from = steps.heard_from
        self.prepared = steps.prepared
        self.step_failed = steps.failed
        self.step_lacked_room = steps.lacked_room
        self.step_postponed = steps.postponed
        self.step_met_outage = steps.met_outage
        self.step_met_bug = steps.met_bug
        # The app's.
        self.answered = self._sender.answered
        self.answered_late = self._requests.answered_late
        self.lost = self._sender.lost
        # Those of the reply sink and the retry topics.
        self.replied = self._outcomes.replied
        self.reply_refused = self._replies.refused
        self.hopped = self._waiting.hopped
        self.hop_refused = self._waiting.hop_refused

    # The policy and the source.

    def configure(self, spec: SourceSpec, expands: bool, now: float) -> None:
        self._spec = spec
        self._steps.configure(spec, expands)
        self._backlog.configure(spec, expands)
        self._requests.configure(spec)
        self._sender.configure(spec)
        self._replies.configure(spec)
        self._outcomes.configure(spec)
        self._requeue(self._dependencies.unblocked(now, everything=True))
        self.reset_limit()

    def reset_limit(self) -> None:
        self._requeue(self._limit.reset(self._spec.limit))

    def open(self, traits: Traits) -> None:
        self._traits, self._open = traits, True
        self._active = self._taking = not self._paused
        self._backlog.alternates = bool(traits.tiers)
        if traits.tiers:
            self._limit.pool_retries()
        self._waiting.open(traits)

    def pause(self, paused: bool) -> None:
        """What the app has may finish, and all else stays held."""
        self._paused = paused
        self._active = self._taking = self._open and not paused

    def wind_down(self) -> None:
        """Start nothing more."""
        self._active = self._taking = self._open = False
        self._sender.finish_up()

    def close(self, now: float) -> None:
        self.release(None)
        for request in self._requests.abandon(now):
            self._effects.abort(request)

    def room(self, partition: Hashable) -> Room:
        if not self._active or self._limit.breach is not None or not self._app.up:
            return NO_ROOM
        capacity = self._requests.capacity
        messages, size = self._backlog.room(partition, capacity)
        if not self._traits.prefetch:
            ahead = self._backlog.ahead(with_tried=not (self._health.troubled or self._dependencies.failing))
            if self._dependencies.failing:
                ahead += self._dependencies.hoarded
            messages = min(messages, capacity + max(capacity, _LEAST_AHEAD) - ahead)
            if (rate := self._requests.rate) is not None:
                messages = min(messages, self._requests.wanted_at(rate) - ahead)
        return Room(messages, size) if messages > 0 and size > 0 else NO_ROOM

    def offer(self, messages: Sequence[Message], now: float, wall: float) -> None:
        self._backlog.add(messages, now, wall)

    def assign(self, partitions: Collection[Hashable]) -> None:
        self._backlog.own(partitions)

    def suspend(self, partitions: Collection[Hashable]) -> None:
        self._backlog.suspend(partitions)
        self._sender.finish_up()

    def release(self, partitions: Collection[Hashable] | None) -> None:
        """Let go of partitions, or of all, without a word to the source: their messages will come again."""
        self._sender.close_batches()
        # One of them may be why the app is away. If all started afresh, that would repeat for ever.
        for job in self._backlog.release(partitions, keep_histories=not self._app.up):
            self._effects.cancel(job)
        self._sender.recall()
        self._limit.forget_released()
        self._letters.forget_released()
        self._replies.forget_released()
        self._waiting.forget_ended()

    # A turn.

    def tick(self, now: float) -> None:
        self._ticked_at = now
        self._active = self._taking and not self._replies.full
        if now >= self._requests.next_due:
            self._sender.expire(now)
        if now >= self._batches.next_due:
            self._batches.close_due(now)
        if now >= self._limit.next_due:
            self._requeue(self._limit.resume())
        if now >= self._backlog.next_due:
            for job in self._backlog.wake_due(now):
                self._waiting.pass_on(job, now, leaving=not self._open or self._backlog.is_suspended(job))
        if self._dependencies.failing:
            self._requeue(self._dependencies.unblocked(now), first=True)
        if self._backlog.promoted or self._limit.parked:
            self._outcomes.catch_up(now)
        if self._health.troubled:
            self._health.review(now)

    def start_next(self, now: float) -> Job | None:
        """A message whose steps are to run now. One of the steps' events must follow."""
        backlog, health = self._backlog, self._health
        if self._runs.wanted:
            return backlog.start(now, self._runs.wanted.popleft())
        if len(backlog.running) >= self._requests.capacity or self._limit.parked:
            return None
        if not (self._active and self._app.up):
            return None
        if not (health.troubled or self._dependencies.failing):
            return backlog.start(now)
        # While things fail, only a message that hasn't been tried can show whose fault it is.
        job = backlog.first_ready(prefer_untried=True)
        if job is None or (health.troubled and len(backlog.running) >= self._sender.allowance(job, now)):
            return None
        return backlog.start(now, job)

    def start_none(self) -> None:
        """In place of `start_next`, when nothing more fits: a batch mustn't wait for one that can't start."""
        if self._runs.wanted:
            self._sender.close_batches()

    def dispatch(self, now: float) -> None:
        if self._limit.parked:
            self._outcomes.catch_up(now)
        if self._paused:
            self._sender.recall()
        self._sender.send(now)  # Even with nothing to send, as that lets go of an app that it had to itself.
        if self._replies.queue:
            self._outcomes.publish(now)
        if self._letters.queue:
            self._outcomes.write(now, may_gather=self._active and bool(self._backlog.running))

    def next_due(self) -> float:
        """When a turn is needed even if nothing happens."""
        due = min(
            self._requests.next_due, self._batches.next_due, self._limit.next_due, self._backlog.next_due
        )
        if self._replies.queue:
            due = min(due, self._replies.retry_at)
        if (rate := self._requests.rate) is not None and rate.next_at > self._ticked_at:
            due = min(due, rate.next_at)
        if self._health.troubled or self._dependencies.failing or self._letters.queue:
            paced = (*self._health.due(), *self._dependencies.due(), *self._letters.due())
            # A probe that fell due while this turn ran has not had its chance.
            return min(due, *(time if time > self._ticked_at else math.inf for time in paced))
        return due

    # Sinks.

    def written(self, job: Job, letter: DeadLetter, sink: str) -> None:
        self._letters.done(job)
        self._outcomes.finish(job, letter, sink)

    def unwritten(self, job: Job, letter: DeadLetter, detail: str, now: float) -> None:
        self._letters.refused(job, letter, detail, now, self._spec.outage.max_probe_interval)

    # What others may know.

    @property
    def held(self) -> int:
        return len(self._backlog.held)

    @property
    def running(self) -> int:
        return len(self._backlog.running)

    @property
    def has_free_slot(self) -> bool:
        return len(self._backlog.running) < self._requests.capacity

    @property
    def footprint(self) -> tuple[int, int, int]:
        return self._backlog.footprint

    @property
    def received(self) -> int:
        return self._backlog.received

    @property
    def paused(self) -> bool:
        return self._paused

    @property
    def breached(self) -> bool:
        return self._limit.breach is not None

    def busy(self, partitions: Collection[Hashable] | None, turn_is_due: bool) -> bool:
        """Whether waiting would settle more messages, of these partitions or of any, once none starts."""
        backlog, letters, replies = self._backlog, self._letters, self._replies
        preparing = any(job.state == "preparing" for job in backlog.running)
        writing = letters.busy or replies.busy or self._waiting.hopping
        if not (turn_is_due or preparing or self._requests.awaiting or writing):
            return False
        return partitions is None or any(
            job in backlog.running
            or job.state in ("decided", "hopping")
            or (job.state == "replying" and replies.is_moving(job))
            or (job.state == "writing" and letters.is_moving(job))
            for job in backlog.of(partitions)
        )

    def is_calm(self) -> bool:
        """Whether `troubles` is sure to be empty, and the limit unbreached. Cheap, for every turn."""
        return self._app.up and not (
            self._health.troubled
            or self._dependencies.failing
            or self._limit.parked
            or self._letters.refusing
            or self._replies.refusing
            or self._waiting.refusing
            or self._paused
        )

    def is_idle(self) -> bool:
        """Whether a turn would find nothing to do."""
        return not (self._backlog.held or self._app.isolating) and self.is_calm()

    def is_coasting(self) -> bool:
        """Whether it only awaits the app's answers, and no message would be kept waiting by a late one."""
        backlog, sent = self._backlog, len(self._requests.in_flight)
        if self._paused and not sent:
            return True
        waiting = len(backlog.held) > sent and len(backlog.held) - backlog.sleeping > sent
        return not waiting and 2 * sent <= self._requests.capacity and self.is_calm()

    def troubles(self, now: float) -> list[Trouble]:
        found = [self._app.trouble(), self._limit.trouble(), self._letters.trouble()]
        found += self._replies.trouble(), self._waiting.trouble(), _PAUSED if self._paused else None
        if self._backlog.held and (self._health.troubled or self._dependencies.failing):
            found += self._health.trouble(now), *self._dependencies.troubles()
        return [trouble for trouble in found if trouble is not None]

    def load(self, now: float) -> Load:
        backlog, requests = self._backlog, self._requests
        running, ready = len(backlog.running), backlog.first_ready(prefer_untried=False) is not None
        bounds = [*requests.bounds(ready, running), *backlog.bounds(self.has_free_slot)]
        if self._limit.parked and not self.breached:
            bounds.append(Bound("limit", "whether it is breached depends on a message that is still running"))
        if self._replies.full:
            bounds.append(self._replies.bound())
        oldest, next_retry = next(iter(backlog.held), None), backlog.next_retry()
        return Load(
            pending=len(backlog.held),
            pending_bytes=backlog.bytes,
            oldest_pending=now - oldest.held_since if oldest else 0.0,
            in_flight=running,
            retrying=backlog.sleeping,
            next_retry_in=None if next_retry is None else max(next_retry - now, 0.0),
            concurrency=requests.concurrency,
            bounds=bounds,
        )

    def _requeue(self, jobs: Iterable[Job], first: bool = False) -> None:
        for job in jobs:
            self._backlog.requeue(job, first)
