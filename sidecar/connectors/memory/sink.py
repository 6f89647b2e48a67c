"""A sink that keeps envelopes in a dictionary."""

import asyncio
from itertools import count
from typing import ClassVar, cast

from sidecar.deadletter import envelope
from sidecar.message import DeadLetter
from sidecar.policy.model import SinkSpec
from sidecar.ports import Sink, Unavailable


class MemorySink:
    type: ClassVar[str] = "memory"

    def __init__(self, largest: int | None = None, latency: float = 0.0) -> None:
        self.records: dict[int, bytes] = {}
        self.down = False
        self.largest = largest
        self.latency = latency
        self._numbers = count(1)

    def append(self, record: bytes) -> None:
        self.records[next(self._numbers)] = record

    async def write(self, letter: DeadLetter) -> None:
        await asyncio.sleep(self.latency)
        record = envelope.encode(letter)
        if self.down:
            raise Unavailable("the sink is down")
        if self.largest is not None and len(record) > self.largest:
            raise Unavailable(f"the dead letter has {len(record)} bytes, and the sink takes {self.largest}")
        self.append(record)

    async def close(self) -> None:
        """There is no connection."""


def make_sink(spec: SinkSpec) -> Sink:
    return cast(MemorySink, spec.endpoint)
