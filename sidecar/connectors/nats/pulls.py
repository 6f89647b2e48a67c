"""Decides when to ask the consumer for how much. No I/O.

At most one pull request is outstanding, so every message and status belongs to it and the sums are exact.
It stands at the server until it is filled or expires, which gives immediate delivery at low rates.
"""

from sidecar.connectors.nats import frames
from sidecar.connectors.nats.api import SECOND, Json
from sidecar.ports import Room

EXPIRY = 1.0  # Also how long a pull can outlive the room that it was made for.
_GRACE = 2.0
_LARGEST_BATCH = 4096
_LARGEST_BYTES = 8 * 1024 * 1024  # Far below the 64 MiB at which the server drops a slow client.


class Pulls:
    def __init__(self, subject: bytes, inbox: bytes) -> None:
        self._subject = subject
        self._inbox = inbox
        self._serial = 0
        self._reply = b""
        self._sent_at = 0.0
        self._messages = 0  # What the outstanding request may still bring.
        self._bytes: int | None = None
        self._next_size = 0  # The least that the next message is thought to need.

    @property
    def outstanding(self) -> bool:
        return self._messages > 0

    def request(self, room: Room, consumer: Json, now: float) -> bytes:
        """A pull for this room, within the limits that the consumer's configuration sets."""
        batch = min(room.messages, consumer.get("max_batch") or _LARGEST_BATCH)
        size = min(room.bytes, consumer.get("max_bytes") or _LARGEST_BYTES, _LARGEST_BYTES)
        # Just under the consumer's limit, which the server measures from its own clock.
        expires = int(min(EXPIRY * SECOND, 0.9 * (consumer.get("max_expires") or 2 * EXPIRY * SECOND)))
        if size < self._next_size:
            # No byte limit would let it through, and the last message may overshoot the room.
            self._messages, self._bytes = 1, None
            body = b'{"batch":1,"expires":%d}' % expires
        else:
            self._messages, self._bytes = batch, size
            body = b'{"batch":%d,"max_bytes":%d,"expires":%d}' % (batch, size, expires)
        self._serial += 1
        self._reply = b"%b%d" % (self._inbox, self._serial)
        self._sent_at = now
        return frames.publish(self._subject, body, self._reply)

    def delivered(self, count: int, size: int) -> None:
        """`size` as the server counts it: subject, reply subject, headers and body."""
        self._messages -= count
        if self._bytes is None:
            self._next_size = size
        else:
            self._bytes -= size
            if self._bytes <= 0:  # Filled to the byte, which ends it without a status.
                self._messages = 0

    def ended(self, reply: bytes, status: str) -> str | None:
        """Take a status. Returns it if it means trouble."""
        if reply != self._reply or status.startswith("100"):
            return None
        self._messages = 0
        if "Exceeds MaxBytes" in status:
            self._next_size = (self._bytes or 0) + 1
        elif not status.startswith(("404", "408", "409 Batch Completed")):
            return status
        return None

    def give_up_if_overdue(self, now: float) -> bool:
        """A deleted consumer or a change of leader can leave a request unanswered."""
        overdue = self.outstanding and now > self._sent_at + EXPIRY + _GRACE
        if overdue:
            self._messages = 0
        return overdue
