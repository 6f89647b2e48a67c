"""The hot path: from the frames of one read to one `offer`, and from room to the next pull request."""

import asyncio
from collections.abc import Callable

from sidecar.connectors.nats.api import SECOND
from sidecar.connectors.nats.connection import Connection
from sidecar.connectors.nats.durable import Binding, incarnation
from sidecar.connectors.nats.frames import Frame, parse_headers, parse_status
from sidecar.connectors.nats.leases import Leases
from sidecar.connectors.nats.pulls import Pulls
from sidecar.message import Message
from sidecar.ports import Intake

# A pull waits until a quarter of the engine's room is free, or else this long.
_REFILL_SHARE = 4
_REFILL_WAIT = 0.02


class Feed:
    """Pulls between `start` and `stop`, while the consumer is trusted: from `resume` to `suspend`."""

    def __init__(
        self, binding: Binding, doubt: Callable[[], None], fail: Callable[[Exception], None]
    ) -> None:
        """`doubt` asks for the consumer to be looked at again, and `fail` ends the session."""
        self.leases = Leases(self._next_pull)
        self.starved = asyncio.Event()  # Set while only more room can start the next pull.
        self.refusals: list[str] = []  # The statuses of the latest pulls, if they failed.
        self._binding = binding
        self._id_prefix = f"nats-{incarnation(binding.stream)}-"
        self._doubt = doubt
        self._fail = fail
        self._loop = asyncio.get_running_loop()
        self._intake: Intake | None = None
        self._connection: Connection | None = None
        self._sid = b""
        self._pulls: Pulls | None = None
        self._trusted = False
        self._waiting: list[Frame] = []  # Deliveries that came while stopped or suspended.
        self._last_delivery = 0
        self._most_room = 0
        self._refill: asyncio.TimerHandle | None = None

    def start(self, intake: Intake) -> None:
        self._intake = intake

    def stop(self) -> None:
        """Without a subscriber the server drops our pull, so other replicas get what comes next."""
        self._intake = None
        if self._connection is not None and self._pulls is not None:
            self._connection.unlisten(self._sid)
        self._pulls = None

    async def release(self) -> None:
        """After `stop`: hand back what is held, and what came too late to be offered."""
        late, self._waiting = self._waiting, []
        self._hold(late)
        await self.leases.release()

    def resume(self, connection: Connection, binding: Binding) -> None:
        if connection is not self._connection:
            self._connection, self._pulls = connection, None
        if not self._trusted:
            self._last_delivery = 0
        self._binding = binding
        self._trusted = True
        self._offer_waiting()
        self.leases.attach(connection, binding.ack_wait)
        self.pull()

    def suspend(self) -> None:
        self._trusted = False

    def forget(self) -> None:
        """The stream is another one now: our reply subjects would settle messages that we never saw."""
        self.suspend()
        self.leases.detach()
        self._waiting.clear()

    def overdue(self) -> bool:
        return self._pulls is not None and self._pulls.give_up_if_overdue(self._loop.time())

    def pull(self, patient: bool = True) -> None:
        if request := self._next_pull(patient):
            assert self._connection is not None
            self._connection.send(request)

    def _next_pull(self, patient: bool = True) -> bytes:
        if self._intake is None or not self._trusted or (self._pulls is not None and self._pulls.outstanding):
            self.starved.clear()
            return b""
        room = self._intake.room()
        if room.messages <= 0 or room.bytes <= 0:
            self.starved.set()
            return b""
        self.starved.clear()
        self._most_room = max(self._most_room, room.messages)
        worthwhile = min(self._most_room, room.messages + len(self.leases.held)) // _REFILL_SHARE
        self.leases.flush_at = max(1, worthwhile)
        if patient and room.messages < worthwhile:
            self._refill = self._refill or self._loop.call_later(_REFILL_WAIT, self._refill_anyway)
            return b""
        if self._refill is not None:
            self._refill.cancel()
            self._refill = None
        return (self._pulls or self._subscribe()).request(room, self._binding.config, self._loop.time())

    def _refill_anyway(self) -> None:
        self._refill = None
        self.pull(patient=False)

    def _subscribe(self) -> Pulls:
        assert self._connection is not None
        consumer = self._binding.consumer
        self._sid, inbox = self._connection.listen(lambda frames: self._receive(pulls, frames))
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{consumer['stream_name']}.{consumer['name']}"
        pulls = self._pulls = Pulls(subject.encode(), inbox)
        return pulls

    def _receive(self, pulls: Pulls, frames: list[Frame]) -> None:
        deliveries = [frame for frame in frames if frame[1]]  # Only a status has no reply subject.
        if deliveries:
            self.refusals.clear()
            pulls.delivered(len(deliveries), sum([len(part) for frame in deliveries for part in frame]))
            self._check_continuity(deliveries)
            self._waiting += deliveries
            self._offer_waiting()
        if len(deliveries) < len(frames):
            for subject, reply, block, _ in frames:
                if not reply:
                    self._take_status(pulls.ended(subject, parse_status(block)))
        self.pull()

    def _take_status(self, refusal: str | None) -> None:
        if refusal is None:
            self.refusals.clear()
        else:
            self.refusals[:] = [*self.refusals[-1:], refusal]
            self.suspend()
            self._doubt()

    def _check_continuity(self, deliveries: list[Frame]) -> None:
        """A consumer that counts from the start again is new, perhaps on a new stream with other ids."""
        if int(_ack_tokens(deliveries[0][1])[3]) <= self._last_delivery:
            self.suspend()
            self._doubt()
        self._last_delivery = int(_ack_tokens(deliveries[-1][1])[3])

    def _offer_waiting(self) -> None:
        if self._intake is None or not self._trusted:
            return
        deliveries, self._waiting = self._waiting, []
        if messages := self._hold(deliveries):
            try:
                self._intake.offer(messages)
            except Exception as error:  # The engine's own bug must not pass for a broken connection.
                self._fail(error)

    def _hold(self, deliveries: list[Frame]) -> list[Message]:
        held, unconfirmed, prefix = self.leases.held, self.leases.unconfirmed, self._id_prefix
        messages = []
        for subject, reply, block, body in deliveries:
            _, count, position, _, nanoseconds, _ = _ack_tokens(reply)
            sequence = int(position)
            if sequence in unconfirmed:
                self.leases.confirm(sequence, reply)
                continue
            if sequence in held:
                self._doubt()  # A lease lapsed: the ack wait may have been shortened.
            else:
                messages.append(
                    Message(
                        f"{prefix}{sequence}",
                        body,
                        subject.decode("utf-8", "surrogateescape"),
                        int(nanoseconds) / SECOND,
                        None,
                        parse_headers(block) if block else (),
                        None,
                        sequence,
                        int(count),
                    )
                )
            held[sequence] = reply
        return messages


def _ack_tokens(reply: bytes) -> list[bytes]:
    """Consumer, delivery count, stream sequence, consumer sequence, timestamp and number pending."""
    tokens = reply.split(b".")
    # The newer form has a domain and an account after `$JS.ACK`, and may grow at its end.
    return tokens[3:] if len(tokens) == 9 else tokens[5:11]
