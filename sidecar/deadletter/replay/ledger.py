"""What a replay knows of each id. It spills to a temporary file, so memory stays flat."""

import hashlib
import sqlite3
import tempfile
from typing import NamedTuple

from sidecar.message import DeadLetter

_UNWANTED, _WANTED, _SENT, _ACCEPTED = range(4)


class Latest(NamedTuple):
    """From the copy of a letter that has been replayed most often."""

    replays: int
    reason: str


class Ledger:
    def __init__(self) -> None:
        try:
            tempfile.gettempdir()
            place = ""  # SQLite's name for a file that goes when the process does, even on SIGKILL.
        except FileNotFoundError:
            place = ":memory:"
        self._db = sqlite3.connect(place)
        self._db.executescript("""
            PRAGMA journal_mode = OFF;
            CREATE TABLE letters (source, id, replays, reason, state, sent, PRIMARY KEY (source, id))
                WITHOUT ROWID;
        """)

    def note(self, source: str, letter: DeadLetter) -> None:
        """Record one copy."""
        self._db.execute(
            """INSERT INTO letters VALUES (?, ?, ?, ?, ?, NULL) ON CONFLICT (source, id) DO UPDATE
               SET replays = excluded.replays, reason = excluded.reason WHERE excluded.replays > replays""",
            (source, letter.id, letter.replays, letter.reason, _UNWANTED),
        )

    def want(self, source: str, id: str) -> bool:
        """Choose a noted id. True the first time."""
        return self._move(source, id, _UNWANTED, _WANTED)

    def take(self, source: str, letter: DeadLetter) -> Latest | None:
        """Gives each chosen id out once, and remembers which message went under it."""
        id = letter.id
        if not self._move(source, id, _WANTED, _SENT):
            return None
        change = "UPDATE letters SET sent = ? WHERE source = ? AND id = ?"
        self._db.execute(change, (_digest(letter), source, id))
        query = "SELECT replays, reason FROM letters WHERE source = ? AND id = ?"
        return Latest(*self._db.execute(query, (source, id)).fetchone())

    def accept(self, source: str, id: str) -> None:
        self._move(source, id, _SENT, _ACCEPTED)

    def is_accepted(self, source: str, id: str) -> bool:
        query = "SELECT 1 FROM letters WHERE source = ? AND id = ? AND state = ?"
        return self._db.execute(query, (source, id, _ACCEPTED)).fetchone() is not None

    def was_sent(self, source: str, letter: DeadLetter) -> bool:
        """Whether it holds the very message that went under its id. A broker can give an id out twice."""
        query = "SELECT 1 FROM letters WHERE source = ? AND id = ? AND sent = ?"
        return self._db.execute(query, (source, letter.id, _digest(letter))).fetchone() is not None

    def close(self) -> None:
        self._db.close()

    def _move(self, source: str, id: str, before: int, after: int) -> bool:
        change = "UPDATE letters SET state = ? WHERE source = ? AND id = ? AND state = ?"
        return self._db.execute(change, (after, source, id, before)).rowcount == 1


def _digest(letter: DeadLetter) -> bytes:
    """Without the headers, which a Kafka sink may rewrite."""
    digest = hashlib.sha256()
    for part in letter.message.key, letter.message.body:
        digest.update(b"-" if part is None else b"%d:" % len(part))
        digest.update(part or b"")
    return digest.digest()[:16]
