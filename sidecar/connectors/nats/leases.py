"""The messages that the source holds, and all that it tells the broker about them."""

import asyncio
from collections.abc import Callable

from sidecar.connectors.nats import frames
from sidecar.connectors.nats.api import SECOND
from sidecar.connectors.nats.connection import Connection
from sidecar.connectors.nats.frames import Frame

# A write costs more than all the rest of a message's handling here, so acks wait this long for company.
_LINGER = 0.002
_CONFIRM_TRIES = 5

_ACK = b""  # The server reads an empty body as `+ACK`.
_NAK = b"-NAK"
_IN_PROGRESS = b"+WPI"


class Leases:
    def __init__(self, top_up: Callable[[], bytes]) -> None:
        """`top_up` gives a pull request, if one is due, to go out in the same write as the acks."""
        self.held: dict[int, bytes] = {}  # From stream sequence to the newest reply subject.
        self.unconfirmed: dict[int, tuple[bytes, int]] = {}  # Acks to repeat: reply subject and tries left.
        self.flush_at = 1  # This many acks are worth a write at once.
        self._top_up = top_up
        self._loop = asyncio.get_running_loop()
        self._connection: Connection | None = None
        self._confirmations = b""
        self._acks: list[bytes] = []
        self._others: list[bytes] = []
        self._linger: asyncio.TimerHandle | None = None
        self._renewal: asyncio.TimerHandle | None = None
        self._renew_every = 0.0

    def attach(self, connection: Connection, ack_wait: float) -> None:
        """Start or go on using a connection on which the consumer was just seen."""
        fresh = connection is not self._connection
        if fresh:
            self._connection = connection
            _, self._confirmations = connection.listen(self._confirmed)
        if fresh or ack_wait / 3 != self._renew_every:
            self._renew_every = ack_wait / 3
            self._renew()

    def detach(self) -> None:
        """Keep what there is to say until the next `attach`."""
        self._connection = None
        for timer in (self._linger, self._renewal):
            if timer is not None:
                timer.cancel()
        self._linger = self._renewal = None

    def ack(self, sequence: int, confirm: bool) -> None:
        reply = self.held.pop(sequence, None)
        if reply is None:
            return
        if confirm or self._connection is None:
            self.confirm(sequence, reply)
            return
        acks = self._acks
        acks.append(reply)
        if len(acks) == self.flush_at or not self.held:
            self._loop.call_soon(self.flush)
        elif self._linger is None:
            self._linger = self._loop.call_later(_LINGER, self.flush)

    def confirm(self, sequence: int, reply: bytes, tries: int = _CONFIRM_TRIES) -> None:
        """Ack, and again with each renewal until the server answers."""
        self.unconfirmed[sequence] = reply, tries
        if self._connection is not None:
            self._say(frames.publish(reply, _ACK, b"%b%d" % (self._confirmations, sequence)))

    def defer(self, sequence: int, delay: float) -> None:
        # No longer held, so no renewal follows: one would replace the delay by the ack wait.
        if (reply := self.held.pop(sequence, None)) is not None:
            self._say(
                frames.publish(reply, b'%b {"delay":%d}' % (_NAK, delay * SECOND) if delay > 0 else _NAK)
            )

    def flush(self) -> None:
        if self._linger is not None:
            self._linger.cancel()
            self._linger = None
        if self._connection is None:
            return
        data = b"PUB %b 0\r\n\r\n" % b" 0\r\n\r\nPUB ".join(self._acks) if self._acks else b""
        data += b"".join(self._others) + self._top_up()
        self._acks.clear()
        self._others.clear()
        if data:
            self._connection.send(data)

    async def release(self) -> None:
        """Repeat unconfirmed acks, hand back all that is held, and wait for the consumer to see it."""
        if (connection := self._connection) is None:
            return
        last_words = [(reply, _ACK) for reply, _ in self.unconfirmed.values()]
        last_words += [(reply, _NAK) for reply in self.held.values()]
        self.unconfirmed.clear()
        self.held.clear()
        self._others += [frames.publish(*words) for words in last_words[:-1]]
        self.flush()
        # The consumer takes these in order, so its answer to the last covers them all.
        if last_words:
            await connection.ask(*last_words[-1])

    def _say(self, data: bytes) -> None:
        self._others.append(data)
        if self._linger is None and self._connection is not None:
            self._linger = self._loop.call_later(_LINGER, self.flush)

    def _confirmed(self, answers: list[Frame]) -> None:
        for subject, _, status, _ in answers:
            if not status:
                self.unconfirmed.pop(int(subject.rpartition(b".")[2]), None)

    def _renew(self) -> None:
        if self._renewal is not None:
            self._renewal.cancel()
        self._renewal = self._loop.call_later(self._renew_every, self._renew)
        unconfirmed = list(self.unconfirmed.items())
        self.unconfirmed.clear()
        for sequence, (reply, tries) in unconfirmed:
            if tries:
                self.confirm(sequence, reply, tries - 1)
        self._others += [frames.publish(reply, _IN_PROGRESS) for reply in self.held.values()]
        self.flush()
