"""Dead letters for tests that need some without running a sidecar."""

import asyncio

from sidecar.connectors import registry
from sidecar.deadletter.envelope import encode
from sidecar.message import DeadLetter, Message
from sidecar.policy.model import SinkSpec

FAILED_AT = 1_767_323_045.678  # 2026-01-02T03:04:05.678Z


def letter(id, body=None, *, message=None, **fields):
    """The body is the id, unless one is given."""
    usual = {
        "source": "main",
        "step": "deliver",
        "policy": "9f2c41d0",
        "reason": "invalid",
        "severity": "error",
        "detail": "422",
        "attempts": 1,
        "attempt_source": "local",
        "failed_at": FAILED_AT,
        "replays": 0,
        "origin": {"type": "file", "path": "/in.jsonl", "line": 1},
    }
    message = message or Message(id, id.encode() if body is None else body, "in.jsonl")
    return DeadLetter(id=id, message=message, **usual | fields)


def store_letters(rig, letters):
    """Writes them to a sink's rig, in order."""

    async def write():
        sink = registry.make_sink(SinkSpec(name="dlq", endpoint=rig.endpoint, timeout=60))
        try:
            for one in letters:
                await sink.write(one)
        finally:
            await sink.close()

    asyncio.run(write())


def store_in_file(path, letters):
    with path.open("ab") as file:
        file.writelines(encode(one) + b"\n" for one in letters)
