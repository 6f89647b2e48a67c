"""Reads a sink back by sequence. With no consumer, nothing is taken, even from a work-queue stream."""

import asyncio
from collections.abc import AsyncGenerator

from sidecar.connectors.nats import api
from sidecar.connectors.nats.connection import Connection
from sidecar.connectors.nats.dial import Link
from sidecar.connectors.nats.subjects import stored_as
from sidecar.deadletter import envelope
from sidecar.policy.endpoints import NatsSink
from sidecar.policy.model import SinkSpec
from sidecar.ports import Reader, Stored, Unavailable

# Requests go out together to hide the round trip. Even at the largest size they fit a connection's buffer.
_WINDOW_BYTES = 32 * 1024 * 1024
_LONGEST_WINDOW = 32


def make_reader(spec: SinkSpec) -> Reader:
    assert isinstance(spec.endpoint, NatsSink)
    return JetStreamReader(spec.endpoint)


class JetStreamReader:
    removes = True
    caveat: str | None = None

    def __init__(self, endpoint: NatsSink) -> None:
        self._subject = endpoint.subject
        self._link = Link(endpoint)

    async def read(self) -> AsyncGenerator[Stored, None]:
        connection = await self._link.get()
        info = await api.stream_taking(connection, self._subject)
        if info is None:
            raise Unavailable(f"no stream at {connection.address} takes `{self._subject}`")
        stream, subject = info["config"]["name"], stored_as(self._subject, info["config"])
        start, last = max(1, info["state"]["first_seq"]), info["state"]["last_seq"]
        longest = max(1, min(_LONGEST_WINDOW, _WINDOW_BYTES // connection.max_payload))
        window = 1
        while start <= last:
            starts = range(start, min(start + window, last + 1))
            records = await _next_records(await self._link.get(), stream, subject, starts)
            if not records:
                return
            for record in records:
                if record.sequence <= last:
                    yield _stored(stream, record)
            start = records[-1].sequence + 1
            window = min(longest, 2 * len(records))  # Among other subjects, requests find the same record.

    async def remove(self, record: Stored) -> None:
        stream, sequence = record.handle
        connection = await self._link.get()
        doing = f"remove sequence {sequence} from stream `{stream}`"
        try:
            await api.call(
                connection, f"STREAM.MSG.DELETE.{stream}", doing, {"seq": sequence, "no_erase": True}
            )
        except api.Refused:
            # The error for one that is already gone varies with the server's version and storage.
            found = await api.next_record(connection, stream, ">", sequence)
            if found is not None and found.sequence == sequence:
                raise

    async def close(self) -> None:
        await self._link.close()


async def _next_records(connection: Connection, stream: str, subject: str, starts: range) -> list[api.Record]:
    answers = await asyncio.gather(*(api.next_record(connection, stream, subject, start) for start in starts))
    found = {}
    for record in answers:
        # Answers come in any order, so a later one may show a record that was written after this "none".
        if record is None:
            break
        found[record.sequence] = record
    return sorted(found.values())


def _stored(stream: str, record: api.Record) -> Stored:
    place, handle = f"sequence {record.sequence}", (stream, record.sequence)
    try:
        return Stored(place, envelope.decode(record.body), handle=handle)
    except envelope.Unreadable as error:
        return Stored(place, None, str(error), handle)
