"""Holds what the apps accepted and the sinks stored against what was published."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple


class Acceptance(NamedTuple):
    number: int
    replica: int
    id: str


class Journal:
    """Follows the file that the apps append to."""

    def __init__(self, path):
        self.path = path
        self.path.touch()
        self.acceptances = []
        self.accepted = set()
        self._read = 0

    def catch_up(self):
        """The replicas that have accepted a message since the last call."""
        with self.path.open("rb") as file:
            file.seek(self._read)
            lines = file.read().split(b"\n")[:-1]
        self._read += sum(len(line) + 1 for line in lines)
        new = [Acceptance(int(n), int(replica), id.decode()) for n, replica, id in map(bytes.split, lines)]
        self.acceptances += new
        self.accepted.update(each.number for each in new)
        return {each.replica for each in new}


@dataclass
class Ledger:
    breaches: dict[str, list[str]]  # Each check, with a line for each time that it failed.
    accepted: int
    reasons: Counter
    duplicates: int  # Acceptances and dead letters beyond each message's first.

    @property
    def balanced(self):
        return not any(self.breaches.values())


def account(messages, acceptances, letters, *, ordered):
    """A dead letter is matched by its bytes, so one that was altered leaves its message lost."""
    by_body = {message.body: message.number for message in messages}
    ends, ids, strays = defaultdict(list), defaultdict(set), []
    for acceptance in acceptances:
        ends[acceptance.number].append(None)
        ids[acceptance.number].add(acceptance.id)
    for letter in letters:
        number = by_body.get((letter["message"].get("body") or "").encode())
        if number is None:
            strays.append(f"{letter['id']}: {_describe(letter)}")
        else:
            ends[number].append(letter)
            ids[number].add(letter["id"])

    lost, blamed, mistaken, reasons = [], [], [], Counter()
    for number, _, _, reason in messages:
        wrong = [end for end in ends[number] if (end and end["reason"]) != reason]
        if not ends[number]:
            lost.append(f"message {number} ({reason or 'healthy'})")
        elif wrong and reason is None:
            blamed.append(f"message {number}: {_describe(wrong[0])}")
        elif wrong:
            mistaken.append(f"message {number}, expected {reason}: {_describe(wrong[0])}")
        reasons.update({end["reason"] for end in ends[number] if end})

    owners = Counter(id for found in ids.values() for id in found)
    breaches = {
        "lost": lost,
        "healthy messages dead-lettered": blamed,
        "bad messages under the wrong reason": mistaken,
        "dead letters that match no message": strays,
        "messages whose id changed or is shared": [
            f"message {number}: {sorted(found)}"
            for number, found in ids.items()
            if sum(owners[id] for id in found) > 1
        ],
    }
    if ordered:
        breaches["keys first accepted out of order"] = _out_of_order(messages, acceptances)
    accepted = len({acceptance.number for acceptance in acceptances})
    return Ledger(breaches, accepted, reasons, sum(len(found) - 1 for found in ends.values() if found))


def _out_of_order(messages, acceptances):
    latest, broken = {}, {}
    for number in dict.fromkeys(acceptance.number for acceptance in acceptances):
        key = messages[number].key
        if number < latest.get(key, -1):
            broken.setdefault(key, f"{key.decode()}: message {number} came after {latest[key]}")
        latest[key] = number
    return list(broken.values())


def _describe(letter):
    if letter is None:
        return "accepted"
    return f"{letter['reason']} at attempt {letter['attempts']}, {letter['failed_at']} ({letter['detail']})"
