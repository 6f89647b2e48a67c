"""A message while this process holds it."""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass, field

from sidecar.decisions.outage import Stuck
from sidecar.message import Failure, Message
from sidecar.steps.work import Work


@dataclass(slots=True)
class History:
    """What went wrong so far. It is kept while a retry waits at the broker. Most messages have none."""

    received_at: float
    spent_an_attempt: bool = False
    met_app_failure: bool = False
    crashed: bool = False  # It goes with nothing else in flight from any source.
    slow: bool = False  # Its next timeout would be its last, so it goes with nothing else of its source.
    outages: int = 0
    spent: int = 0  # Attempts counted here, kept while it is handed back to a broker that counts none.
    record: tuple[int | None, int] = (None, 1)  # The job's `part` and `parts`, kept likewise.
    stuck: Stuck = field(default_factory=Stuck)


@dataclass(slots=True, eq=False)
class Job:
    """Always in one place: behind its lane's head, ready, running, asleep, at the limit, or at a sink."""

    message: Message
    held_since: float
    received_at: float
    id: str = ""
    size: int = 0
    lane: Hashable = None
    history: History | None = None
    spent: int = 0  # Attempts spent here since receipt.
    needs: int = 0  # Bytes to set aside before it starts again.
    part: int | None = None
    parts: int = 1
    timer: asyncio.TimerHandle | None = None
    task: asyncio.Task[None] | None = None
    leaving: bool = False  # Its partition is being revoked: it may finish, but not start.
    gone: bool = False  # Settled or forgotten. Whatever still refers to it must leave it alone.

    # Set for each attempt.
    turn: int = 0
    attempt: int = 1
    work: Work | None = None
    payload: bytes | None = None
    encoded: bytes = b""

    # In an ordered batch: it runs ahead of its turn, and what comes of it waits until it is its lane's head.
    follows: bool = False
    decided: bool = False
    failure: Failure | None = None

    def __post_init__(self) -> None:
        message = self.message
        self.id = message.id
        self.size = len(message.body or b"") + len(message.key or b"")
        for name, value in message.headers:
            self.size += len(name) + len(value or b"")

    def remember(self) -> History:
        if self.history is None:
            self.history = History(self.received_at)
        return self.history

    def note_parts(self, work: Work) -> None:
        """The steps found that the message is an event with several records."""
        self.part, self.parts = work.part, max(self.parts, work.parts)
        if self.message.part is None:
            self.id = f"{self.message.id}.{self.part}"

    def next_part(self) -> bool:
        """Move on to the event's next record, if it has one, with attempts of its own."""
        if self.part is None or self.message.part is not None or self.part + 1 >= self.parts:
            return False
        self.part += 1
        self.id = f"{self.message.id}.{self.part}"
        self.spent, self.history = 0, None
        return True
