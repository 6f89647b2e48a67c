"""The messages of a run, and the end that each must come to."""

import hashlib
import json
import random
from typing import NamedTuple

HEALTHY = "healthy"
REASONS = {
    "malformed": "malformed",
    "invalid": "invalid",
    "ignored": "ignored",
    "orphan": "blob_missing",
    "wrong_checksum": "blob_unreadable",
    "too_large": "too_large",
    "rejected": "invalid",
    "fails": "app_error",
    "hangs": "app_timeout",
    "kills": "app_crash",
}
BAD_SHARE = 0.01
BLOB_SHARE = 0.1
MAX_MESSAGE_SIZE = 16 * 1024
MESSAGES_PER_KEY = 25

SCHEMA = {
    "type": "object",
    "required": ["number", "kind", "total"],
    "properties": {"total": {"type": "integer"}},
}
STEPS = [
    {"validate": "message.schema.json"},
    {"skip": {"when": "body.kind == 'ignored'"}},
    {"fetch": {"store": "blobs", "key": "body.blob", "when": "body.blob"}},
    {"verify": {"sha256": "original.sha256", "when": "original.blob"}},
]


class Sent(NamedTuple):
    number: int  # Its place in the order of publishing.
    key: bytes
    body: bytes
    reason: str | None  # None for a healthy message.


class Workload:
    def __init__(self, count, seed):
        self._chance = chance = random.Random(f"workload {seed}")
        self.blobs = {f"blob-{number}": chance.randbytes(chance.randint(1, 8192)) for number in range(50)}
        # A hang or a crash stops its replica for seconds, so those two come half as often.
        kinds = [*REASONS, *(kind for kind in REASONS if kind not in ("hangs", "kills"))]
        places = chance.sample(range(count), round(count * BAD_SHARE))
        bad = {number: kinds[index % len(kinds)] for index, number in enumerate(places)}
        keys = max(1, count // MESSAGES_PER_KEY)
        self.messages = []
        for number in range(count):
            kind = bad.get(number, HEALTHY)
            key = b"key-%d" % chance.randrange(keys)
            if number and chance.random() < 0.2:  # Runs of one key give order its best chance to break.
                key = self.messages[-1].key
            self.messages.append(Sent(number, key, self._body(number, kind), REASONS.get(kind)))

    def _body(self, number, kind):
        fields = {"number": number, "kind": kind, "total": "many" if kind == "invalid" else 1}
        if kind in ("orphan", "wrong_checksum") or (kind == HEALTHY and self._chance.random() < BLOB_SHARE):
            name = self._chance.choice(list(self.blobs))
            content = b"something else" if kind == "wrong_checksum" else self.blobs[name]
            fields["blob"] = f"gone-{number}" if kind == "orphan" else name
            fields["sha256"] = hashlib.sha256(content).hexdigest()
        if kind == "too_large":
            fields["padding"] = self._chance.randbytes(MAX_MESSAGE_SIZE).hex()
        body = json.dumps(fields).encode()
        return body[:-1] if kind == "malformed" else body
