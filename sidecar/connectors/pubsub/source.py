"""A subscription as a source: pulls as room allows, and leaves the keeping of messages to `Leases`.

It uses unary pulls, since a stream's flow control is fixed as it opens, while room changes all the time.
"""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from sidecar.connectors.cloud import Missing
from sidecar.connectors.polling import RoomWatch
from sidecar.connectors.pubsub.leases import Lease, Leases
from sidecar.connectors.pubsub.reruns import Reruns
from sidecar.connectors.pubsub.review import review_source
from sidecar.connectors.pubsub.settings import LARGEST_REQUEST, PubSubSource
from sidecar.connectors.pubsub.subscription import BATCH, Subscription
from sidecar.deadletter.envelope import safe_id
from sidecar.decisions.outage import interval
from sidecar.message import Headers, Message
from sidecar.policy.model import Policy, SourceSpec
from sidecar.ports import Intake, Unavailable

_PULL_WAIT = 20.0
_SHORTEST_EMPTY_PULL = 0.1  # For a server that doesn't wait.
_PULLS_AT_ONCE = 8
_WORTH_ANOTHER_PULL = 8
_EMPTY_PULLS_WHEN_DRAINED = 2  # One can be empty while there is a backlog.
_LEASE_IF_UNKNOWN = 60
_MOST_COUNTS_KEPT = 10_000  # Another replica may get those messages, and then they never come.
_LONGEST_PAUSE = 5.0
_LAST_PULLS_WITHIN = 0.75
_CLOSE_WITHIN = 3.0

_Pull = asyncio.Task[Sequence[Any] | None]


class _Asked(NamedTuple):
    messages: int
    at: float


class SubscriptionSource:
    def __init__(self, where: PubSubSource) -> None:
        self.traits = where.traits
        self._subscription = Subscription(where.endpoint, where.subscription)
        self._subject = where.usual_subject()
        self._topic: str | None = None
        self._ordered = False
        self._leases: Leases | None = None
        self._reruns = Reruns()
        self._intake: Intake | None = None
        self._troubles: dict[str, str] = {}
        self._pulls: dict[_Pull, _Asked] = {}
        self._width = 1  # Pulls at once: it grows while they bring messages.
        self._size = LARGEST_REQUEST  # What to expect of a message, since a pull can't ask for bytes.
        self._empty_pulls: list[float] = []  # When the last few began, if all since have been empty too.
        self._timed_out = False  # The last pull had no answer at all.
        # Pub/Sub's count is approximate. One that stood still would let a deferred message retry for ever.
        self._least_counts: OrderedDict[str, int] = OrderedDict()
        self._winding_down: asyncio.Task[None] | None = None

    async def open(self) -> None:
        config = await self._subscription.describe_if_allowed()
        counts = config is not None and config.max_delivery_attempts is not None
        self._ordered = config is None or config.ordered
        # Handing back an ordered message would bring again all that followed it under its key.
        if self._ordered or not counts:
            self.traits = replace(self.traits, counts_deliveries=counts, longest_deferral=0.0)
        seconds, backoff = (config.deadline, config.longest_backoff) if config else (_LEASE_IF_UNKNOWN, 0.0)
        self._topic = config.topic if config else None
        self._leases = Leases(self._subscription, seconds, backoff, self._trouble, self._warn)

    async def review(self, spec: SourceSpec[Any], policy: Policy) -> list[str]:
        return review_source(await self._subscription.describe_if_allowed(), spec, policy)

    async def run(self, intake: Intake) -> None:
        self._intake = intake
        failures = 0
        room = RoomWatch(intake)
        try:
            while True:
                await room.arm()
                self._start_pulls(intake)
                await room.wait(self._pulls)
                outage = self._offer_what_came(intake)
                if outage is not None:  # What is held stays held: a new session would recount it.
                    self._width, failures = 1, failures + 1
                    if failures > 1:  # One stumble is no outage.
                        self._trouble("pull", str(outage))
                    if not self._pulls:
                        await asyncio.sleep(interval(failures, _LONGEST_PAUSE))
                elif failures and self._is_answering():
                    failures = 0
                    self._trouble("pull", None)
        finally:
            room.close()
            if self._pulls:
                self._winding_down = asyncio.create_task(self._wind_down(list(self._pulls)))
                self._pulls = {}

    def _is_answering(self) -> bool:
        """A pull may take long to end well, and one that fails does so at once."""
        return not self._pulls or time.monotonic() - next(iter(self._pulls.values())).at > _LONGEST_PAUSE

    def _start_pulls(self, intake: Intake) -> None:
        assert self._leases is not None
        if self._leases.acks_waiting > BATCH:  # Taking more would only make more duplicates.
            return
        room = intake.room()
        free = min(room.messages, math.ceil(room.bytes / self._size))
        free -= len(self._reruns) + sum(asked.messages for asked in self._pulls.values())
        while free >= (_WORTH_ANOTHER_PULL if self._pulls else 1) and len(self._pulls) < self._width:
            count = min(free, BATCH)
            self._pulls[asyncio.create_task(self._pull(count))] = _Asked(count, time.monotonic())
            free -= count

    async def _pull(self, count: int) -> Sequence[Any] | None:
        soonest = time.monotonic() + _SHORTEST_EMPTY_PULL
        found = await self._subscription.pull(count, _PULL_WAIT)
        if not found:
            await asyncio.sleep(soonest - time.monotonic())
        return found

    def _offer_what_came(self, intake: Intake) -> Unavailable | None:
        outage = None
        arrived: list[Message] = []
        for pull in [pull for pull in self._pulls if pull.done()]:
            asked = self._pulls.pop(pull)
            try:
                found = pull.result()
            except Missing:
                raise
            except Unavailable as error:
                outage, self._empty_pulls = error, []
                continue
            self._timed_out = found is None
            if not found:
                self._width = max(self._width // 2, 1)
                self._empty_pulls = [*self._empty_pulls, asked.at][-_EMPTY_PULLS_WHEN_DRAINED:]
                continue
            self._width, self._empty_pulls = min(self._width + 1, _PULLS_AT_ONCE), []
            if messages := self._take(found):
                self._size = max(self._size // 8, 1, *(len(message.body or b"") for message in messages))
                arrived += messages
        if ready := self._reruns.admit(arrived) if self._ordered else arrived:
            intake.offer(ready)
        return outage

    def _take(self, found: Sequence[Any]) -> list[Message]:
        assert self._leases is not None
        messages = []
        begun = set()  # The keys that have a message here for the app. All that follow it must go there too.
        for received in found:
            raw = received.message
            published = raw.publish_time.ToMicroseconds()
            # A message's own id is unique only within its topic, and a name can pass to another topic.
            id = safe_id(f"pubsub:{self._subject}:{raw.message_id}:{published}")
            line = raw.ordering_key if self._ordered else ""
            if lease := self._leases.take(id, raw.message_id, received.ack_id, line, anew=line in begun):
                if line:
                    begun.add(line)
                headers, key = _headers(raw.attributes), raw.ordering_key.encode() or None
                count = max(received.delivery_attempt, self._least_counts.pop(id, 0))
                messages.append(
                    Message(id, raw.data, self._subject, published / 1e6, key, headers, None, 0, count, lease)
                )
        return messages

    async def _wind_down(self, pulls: list[_Pull]) -> None:
        """Hands back what the last pulls bring. One that takes longer most likely had nothing."""
        assert self._leases is not None
        try:
            await asyncio.wait(pulls, timeout=_LAST_PULLS_WITHIN)
        finally:
            for pull in pulls:
                pull.cancel()
        for found in await asyncio.gather(*pulls, return_exceptions=True):
            for message in () if isinstance(found, BaseException) else self._take(found or ()):
                self._leases.give_back(message.handle, 0)

    def ack(self, message: Message, confirm: bool = False) -> None:
        self._reruns.settled(message)
        if self._leases is not None:  # Every ack is retried until Pub/Sub confirms it.
            self._leases.ack(message.handle)

    def defer(self, message: Message, delay: float) -> None:
        self._reruns.settled(message)
        if self._leases is not None:
            self._leases.give_back(message.handle, delay)
            self._least_counts[message.id] = max(message.deliveries, 1) + 1
            if len(self._least_counts) > _MOST_COUNTS_KEPT:
                self._least_counts.popitem(last=False)

    def origin(self, message: Message) -> Mapping[str, Any]:
        lease: Lease = message.handle
        origin = {
            "type": "pubsub",
            "subscription": self._subscription.resource,
            "message_id": lease.message_id,
        }
        return origin | ({"topic": self._topic} if self._topic else {})

    async def lag(self) -> int | None:
        return None  # Only Cloud Monitoring knows.

    async def drained(self) -> bool:
        if self._timed_out and self._looks_drained():
            await self._subscription.describe_if_allowed()  # Silence may also be an outage, and this raises.
        return self._looks_drained()

    def _looks_drained(self) -> bool:
        assert self._leases is not None
        empty = [began for began in self._empty_pulls if began > self._leases.changed_at]
        return len(empty) == _EMPTY_PULLS_WHEN_DRAINED and self._leases.are_all_held() and not self._reruns

    async def close(self) -> None:
        deadline = time.monotonic() + _CLOSE_WITHIN
        leases = self._leases
        try:
            if self._winding_down is not None:
                # First, or a pull of our own would take what is handed back, and raise its count.
                await self._winding_down
        finally:
            self._leases = self._winding_down = None
            try:
                if leases is not None:
                    await leases.close(deadline - time.monotonic())
            finally:
                await self._subscription.close()

    def _trouble(self, call: str, detail: str | None) -> None:
        if self._troubles.get(call) != detail:
            others = {name: text for name, text in self._troubles.items() if name != call}
            self._troubles = others | ({call: detail} if detail else {})
            if self._intake is not None:
                self._intake.trouble(next(iter(self._troubles.values()), None))

    def _warn(self, event: str, **fields: object) -> None:
        if self._intake is not None:
            self._intake.log("warning", event, **fields)


def _headers(attributes: Mapping[str, str]) -> Headers:
    """Google's clients write the trace context under a prefix of their own."""
    found = dict(attributes)
    if "googclient_traceparent" in found and "traceparent" not in map(str.lower, found):
        for name in "traceparent", "tracestate":
            if value := found.get(f"googclient_{name}"):
                found[name] = value
    return sorted((name, value.encode()) for name, value in found.items())


def make_source(spec: SourceSpec[PubSubSource]) -> SubscriptionSource:
    return SubscriptionSource(spec.endpoint)
