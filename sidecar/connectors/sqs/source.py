"""A queue as a source: receives as room allows, and leaves the keeping of messages to `Leases`."""

import asyncio
import math
import time
from collections.abc import Mapping
from typing import Any

from sidecar.connectors.cloud import Missing
from sidecar.connectors.polling import RoomWatch
from sidecar.connectors.sqs.leases import Lease, Leases
from sidecar.connectors.sqs.queue import BATCH, LARGEST_MESSAGE, LONGEST_LEASE, POLL_SECONDS, Queue
from sidecar.connectors.sqs.review import review_source
from sidecar.deadletter.envelope import safe_id
from sidecar.decisions.outage import interval
from sidecar.message import Message
from sidecar.policy.endpoints import SqsQueue
from sidecar.policy.model import Policy, SourceSpec
from sidecar.ports import Intake, Unavailable

_RECEIVES_AT_ONCE = 16
_SHORTEST_LEASE = 2  # A queue's timeout can be 0, and no renewal could keep up with less than this.
_MOST_UNDELETED = 200  # Past this, taking more would only make more duplicates.
_LONGEST_PAUSE = 5.0
_CLOSE_WITHIN = 3.0

_Receive = asyncio.Task[list[Any]]


class SqsSource:
    def __init__(self, where: SqsQueue) -> None:
        self._queue = Queue(where)
        self._leases: Leases | None = None
        self._intake: Intake | None = None
        self._troubles: dict[str, str] = {}
        self._receives: dict[_Receive, tuple[int, float]] = {}  # How many each asked for, and when.
        self._width = 1  # Receives at once: it grows while they come back full.
        self._size = LARGEST_MESSAGE  # What to expect of a message, since SQS can't be asked for bytes.
        self._empty_at = 0.0  # When the last receive began, if it found nothing.
        self._giving_back: asyncio.Task[None] | None = None

    async def open(self) -> None:
        timeout = (await self._queue.attributes()).visibility_timeout
        # A first lease of the full 12 hours would leave nothing to renew it with.
        seconds = min(max(timeout, _SHORTEST_LEASE), LONGEST_LEASE // 2)
        self._leases = Leases(self._queue, seconds, self._trouble, self._warn)

    async def review(self, spec: SourceSpec[Any], policy: Policy) -> list[str]:
        return await review_source(self._queue, spec, policy)

    async def run(self, intake: Intake) -> None:
        self._intake = intake
        failures = 0
        room = RoomWatch(intake)
        try:
            while True:
                await room.arm()
                self._start_receives(intake)
                await room.wait(self._receives)
                try:
                    for receive in [receive for receive in self._receives if receive.done()]:
                        self._offer(receive, intake)
                        failures = 0
                        self._trouble("receive", None)
                except Missing:
                    raise
                except Unavailable as error:  # What is held stays held: a new session would recount it.
                    self._trouble("receive", str(error))
                    self._width, failures = 1, failures + 1
                    if not self._receives:
                        await asyncio.sleep(interval(failures, _LONGEST_PAUSE))
        finally:
            room.close()
            if self._receives:
                self._giving_back = asyncio.create_task(self._give_back(self._receives))
                self._receives = {}

    def _start_receives(self, intake: Intake) -> None:
        assert self._leases is not None
        room = intake.room()
        free = min(room.messages, math.ceil(room.bytes / self._size))
        free -= sum(count for count, _ in self._receives.values())
        # Calls are billed by number, so a second one starts only when it can be full.
        while free >= (BATCH if self._receives else 1) and len(self._receives) < self._width:
            if self._leases.undeleted > _MOST_UNDELETED:
                return
            count = min(free, BATCH)
            receive = asyncio.create_task(self._queue.receive(count, self._leases.seconds))
            self._receives[receive] = count, time.monotonic()
            free -= count

    def _offer(self, receive: _Receive, intake: Intake) -> None:
        assert self._leases is not None
        count, asked_at = self._receives.pop(receive)
        found = receive.result()
        self._empty_at = 0.0 if found else asked_at
        self._width = (
            min(self._width + 1, _RECEIVES_AT_ONCE) if len(found) == count else max(self._width // 2, 1)
        )
        messages = []
        for raw in found:
            if lease := self._leases.take(raw["MessageId"], raw["ReceiptHandle"], asked_at):
                messages.append(_message(raw, self._queue.name, lease))
        if messages:
            self._size = max(self._size // 8, 1, *(len(message.body or b"") for message in messages))
            intake.offer(messages)

    async def _give_back(self, receives: dict[_Receive, tuple[int, float]]) -> None:
        """Waits out the receives that `run` left in flight, then returns what they found."""
        assert self._leases is not None
        leases = self._leases
        results = await asyncio.gather(*receives, return_exceptions=True)
        for found, (_, asked_at) in zip(results, receives.values(), strict=True):
            for raw in () if isinstance(found, BaseException) else found:
                if lease := leases.take(raw["MessageId"], raw["ReceiptHandle"], asked_at):
                    leases.give_back(lease, 0)

    def ack(self, message: Message, confirm: bool = False) -> None:
        if self._leases is not None:  # Every delete is retried until SQS confirms it.
            self._leases.delete(message.handle)

    def defer(self, message: Message, delay: float) -> None:
        if self._leases is not None:
            self._leases.give_back(message.handle, delay)

    def origin(self, message: Message) -> Mapping[str, Any]:
        return {
            "type": "sqs",
            "queue": self._queue.name,
            "queue_url": self._queue.url,
            "message_id": message.handle.id,
        }

    async def lag(self) -> int | None:
        return (await self._queue.attributes()).visible

    async def drained(self) -> bool:
        assert self._leases is not None
        leases = self._leases
        held = leases.held
        counts = await self._queue.attributes()
        if counts.visible or counts.delayed or counts.hidden > min(held, leases.held):
            return False
        # The counts lag, so a receive must agree: one that began after the last deferral was due.
        if self._receives:
            return self._empty_at > leases.deferred_until
        return time.monotonic() > leases.deferred_until

    async def close(self) -> None:
        deadline = time.monotonic() + _CLOSE_WITHIN
        try:
            if self._giving_back is not None:
                # First, or a receive of our own would take what is handed back, and raise its count.
                await asyncio.wait([self._giving_back], timeout=POLL_SECONDS + 0.8)
                self._giving_back.cancel()
                await asyncio.wait([self._giving_back])
            if self._leases is not None:
                await self._leases.close(deadline - time.monotonic())
        finally:
            await self._queue.close()

    def _trouble(self, call: str, detail: str | None) -> None:
        if detail is not None:
            self._troubles[call] = detail
        elif self._troubles.pop(call, None) is None:
            return
        if self._intake is not None:
            self._intake.trouble(next(iter(self._troubles.values()), None))

    def _warn(self, event: str, **fields: object) -> None:
        if self._intake is not None:
            self._intake.log("warning", event, **fields)


def _message(raw: Mapping[str, Any], queue: str, lease: Lease) -> Message:
    system = raw.get("Attributes", {})
    sent, group = system.get("SentTimestamp"), system.get("MessageGroupId")
    headers = [
        (name, value["BinaryValue"] if "BinaryValue" in value else _bytes(value.get("StringValue", "")))
        for name, value in raw.get("MessageAttributes", {}).items()
    ]
    return Message(
        safe_id(f"sqs:{queue}:{lease.id}"),
        _bytes(raw.get("Body", "")),
        queue,
        int(sent) / 1000 if sent else None,
        _bytes(group) if group else None,
        headers,
        deliveries=int(system.get("ApproximateReceiveCount", 1)),
        handle=lease,
    )


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def make_source(spec: SourceSpec[SqsQueue]) -> SqsSource:
    return SqsSource(spec.endpoint)
