"""Records on a JetStream subject."""

import asyncio
import contextlib
import re
import time
from weakref import WeakKeyDictionary

from sidecar.connectors.nats import api, checks
from sidecar.connectors.nats.connection import Connection, NoResponders
from sidecar.connectors.nats.link import Link
from sidecar.connectors.publishing import RecordSink
from sidecar.message import clean_text
from sidecar.policy.endpoints import NatsSink
from sidecar.policy.model import SinkSpec
from sidecar.ports import Denied, Record, Sink, TooLarge, Unavailable, Unfit

_RECHECK_AFTER = 60.0
_TOO_LARGE = (10054, 10097)  # For the stream's `max_msg_size`, and for a block of headers.
_NAME = re.compile(r"[!-9;-~]+")


def make_sink(spec: SinkSpec[NatsSink]) -> Sink:
    return JetStreamSink(spec.endpoint, spec.timeout)


class JetStreamSink(RecordSink):
    def __init__(self, endpoint: NatsSink, timeout: float) -> None:
        self._subject = endpoint.subject
        self._timeout = timeout
        self._link = Link(endpoint, timeout)
        self._check_due = self._checked_at = 0.0
        self._fault: str | None = None  # What the last check found.
        # One for each connection, so that a frozen server holds up no write that has moved on.
        self._checking: WeakKeyDictionary[Connection, asyncio.Lock] = WeakKeyDictionary()

    async def publish(self, record: Record) -> None:
        block, body = _header_block(record), record.whole()
        await self._link.use(lambda connection: self._publish(connection, body, block))

    async def close(self) -> None:
        await self._link.close()

    async def _publish(self, connection: Connection, body: bytes, block: bytes) -> None:
        if time.monotonic() >= self._check_due:
            await self._check_that_it_keeps(connection)
        doing = f"write to `{self._subject}`"
        try:
            answer = await connection.ask(self._subject.encode(), body, block, self._timeout)
        except NoResponders:
            self._check_due = 0.0
            raise NoResponders(
                f"can't {doing}: no stream at {connection.address} takes that subject"
            ) from None
        try:
            confirmation = api.read_answer(answer, doing)
        except api.Refused as refusal:
            if refusal.code in _TOO_LARGE:
                raise TooLarge(str(refusal)) from None
            raise
        # A cluster calls a write a duplicate, with no sequence, while the first one is not yet stored.
        if not confirmation.get("seq"):
            raise Unavailable(f"can't {doing}: no stream confirmed that it is stored")

    async def _check_that_it_keeps(self, connection: Connection) -> None:
        """One check serves every write that waited for it."""
        asked_at = time.monotonic()
        async with self._checking.setdefault(connection, asyncio.Lock()):
            if self._checked_at <= asked_at:
                self._fault = await self._find_fault(connection)
                self._checked_at = time.monotonic()
                self._check_due = 0.0 if self._fault else self._checked_at + _RECHECK_AFTER
        if self._fault:
            raise Unavailable(self._fault)

    async def _find_fault(self, connection: Connection) -> str | None:
        # A user who may only publish is taken at the stream's word.
        with contextlib.suppress(Denied):
            stream = await api.stream_taking(connection, self._subject)
            if stream is not None and (finding := await checks.discards(connection, stream, self._subject)):
                return checks.with_fix(finding)
        return None


def _header_block(record: Record) -> bytes:
    lines = [b"NATS/1.0", b"Nats-Msg-Id: " + record.id.encode()]
    for name, value in record.headers:
        # These are orders to the server. A copied `Nats-Msg-Id` would have the stream confirm a write that
        # it discards, and `Nats-Expected-…` or `Nats-Rollup` have it refused.
        if name.lower().startswith("nats-"):
            continue
        line = b"%b: %b" % (name.encode(errors="replace"), value or b"")
        if not _NAME.fullmatch(name) or b"\r" in line or b"\n" in line:
            raise Unfit(f"NATS can't hold the header `{clean_text(name, 100)}`")
        lines.append(line)
    return b"\r\n".join([*lines, b"", b""])
