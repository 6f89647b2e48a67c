"""A keep-alive HTTP/1.1 client for one local app.

It is callbacks on httptools rather than a general client, which costs ten times the CPU a request. A
connection carries one request at a time, and is reused only after a whole, clean exchange.
"""

import asyncio
import contextlib
import io
import os
import socket
import time
from collections.abc import Callable
from typing import cast

import httptools

from sidecar.app.answers import TOO_LONG
from sidecar.app.crowding import Crowding
from sidecar.decisions.outage import interval
from sidecar.policy.model import AppSpec
from sidecar.ports import LABEL, Lost, Response, Unavailable

Done = Callable[[Response | Lost], None]

MAX_ANSWER = 16 * 1024 * 1024
NOT_HTTP = 0  # The status given to an answer that can't be read.
_SMALL_BODY = 32 * 1024
_REACH_TIMEOUT = 5.0
_WATCH_EVERY = 0.05
_SMALL_ANSWER = 64 * 1024  # All that is kept of a failure's body, of which only the start is ever shown.
_READING_AT_ONCE = 4 * 1024 * 1024  # Past this much of unfinished answers, they are read one at a time.
_STALLED = 0.5  # The one that is being read loses its turn if it is silent for this long.


class HttpApp:
    def __init__(self, spec: AppSpec) -> None:
        self.connecting: set[asyncio.Task[None]] = set()  # Each has a request that isn't written yet.
        self._spec = spec
        self._idle: list[_Connection] = []
        self._generation = 0  # A connection is reused only within the generation that it was made in.
        self._crowding = Crowding()
        self._watching: asyncio.TimerHandle | None = None
        self._closed_before = 0  # Connections of earlier generations belong to a client that was closed.
        self._unfinished = 0  # Bytes, in large answers.
        self._in_line: dict[_Connection, None] = {}  # The first is being read, and the others are paused.
        self._minding: asyncio.TimerHandle | None = None
        # Most answers repeat the last one byte for byte, and comparing is cheaper than parsing.
        self._usual_bytes = b""
        self._usual = Response(NOT_HTTP, {}, b"")

    async def reach(self) -> None:
        # The connection is closed at once: left idle, it would tie up one of a synchronous server's workers.
        try:
            async with asyncio.timeout(_REACH_TIMEOUT):
                (await self._dial()).close()
        except OSError as error:
            raise Unavailable(self._explain(error)) from error

    def post(self, head: bytes, body: bytes, done: Done, fresh: bool) -> "_Connection":
        if fresh:
            self._close_idle()
        if self._idle:
            connection = self._idle.pop()
            connection.send(head, body, done)
        else:
            connection = _Connection(self)
            connection.connect_and_send(head, body, done)
        return connection

    def close(self) -> None:
        """Requests under way still get their answers."""
        self._make_way()
        self._closed_before = self._generation

    def _watch(self) -> None:
        if self._watching is None and self._crowding.watching:
            self._watching = asyncio.get_running_loop().call_later(_WATCH_EVERY, self._look)

    def _look(self) -> None:
        self._watching = None
        if self._crowding.stuck(time.monotonic()):
            self._make_way()
        self._watch()

    def _mind_line(self, seen: "tuple[_Connection, int] | None" = None) -> None:
        """An answer that stalls mustn't make others time out, for as long as there is room to pass it."""
        self._minding = None
        if len(self._in_line) > 1:
            first = next(iter(self._in_line))
            if seen == (first, first._received) and self._unfinished <= 2 * MAX_ANSWER:
                self._leave_line(first)
                first = next(iter(self._in_line))
            loop = asyncio.get_running_loop()
            self._minding = loop.call_later(_STALLED, self._mind_line, (first, first._received))

    def _leave_line(self, connection: "_Connection") -> None:
        self._in_line.pop(connection, None)
        first = next(iter(self._in_line), None)
        if first is not None and first._transport is not None and not first._transport.is_closing():
            first._transport.resume_reading()

    def _make_way(self) -> None:
        """Idle connections close now, and the others as they finish."""
        self._generation += 1
        self._close_idle()

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop().abort()

    async def _dial(self) -> socket.socket:
        if self._spec.address is None:
            return await _dial_unix(str(self._spec.socket))
        return await _dial_tcp(*self._spec.address)

    def _explain(self, error: OSError) -> str:
        place = self._spec.socket if self._spec.address is None else "{}:{}".format(*self._spec.address)
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error) or "timed out"
        return f"can't connect to the app at {place}: {cause}"


async def _dial_unix(path: str) -> socket.socket:
    sock = socket.socket(socket.AF_UNIX)
    sock.setblocking(False)
    tries = 0
    try:
        while True:
            try:
                sock.connect(path)
            except BlockingIOError:  # The app is there, and its listen queue is full.
                tries += 1
                await asyncio.sleep(interval(tries, longest=0.05, first=0.001))
            else:
                return sock
    except BaseException:
        sock.close()
        raise


async def _dial_tcp(host: str, port: int) -> socket.socket:
    *others, last = ("127.0.0.1", "::1") if host == "localhost" else (host,)
    for other in others:
        with contextlib.suppress(OSError):
            return await _dial_tcp(other, port)
    sock = socket.socket(socket.AF_INET6 if ":" in last else socket.AF_INET)
    sock.setblocking(False)
    try:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await asyncio.get_running_loop().sock_connect(sock, (last, port))
    except BaseException:
        sock.close()
        raise
    return sock


class _Connection(asyncio.Protocol):
    def __init__(self, app: HttpApp) -> None:
        self._app = app
        self._generation = app._generation
        self._served = False
        self._sent_at = 0.0
        self._parser = httptools.HttpResponseParser(self)
        self._transport: asyncio.Transport | None = None
        self._connecting: asyncio.Task[None] | None = None
        self._done: Done | None = None
        self._spare: int | None = None
        self._received = 0
        self._status = 0
        self._headers: dict[bytes, bytes] = {}
        self._labels: list[tuple[bytes, bytes]] = []
        self._body = io.BytesIO()  # It hands over its buffer, where a join would hold the answer twice.
        self._counted = 0
        self._answer: Response | None = None
        self._reusable = False

    def connect_and_send(self, head: bytes, body: bytes, done: Done) -> None:
        loop = asyncio.get_running_loop()
        self._connecting = loop.create_task(self._connect(head, body, done))
        self._app.connecting.add(self._connecting)
        self._connecting.add_done_callback(self._app.connecting.discard)
        self._app._crowding.opened(self, time.monotonic())
        self._app._watch()

    async def _connect(self, head: bytes, body: bytes, done: Done) -> None:
        try:
            sock = await self._app._dial()
            await asyncio.get_running_loop().create_connection(lambda: self, sock=sock)
        except OSError as error:
            self._connecting = None
            self._app._crowding.gone(self)
            done(Lost(False, self._app._explain(error)))
            return
        self._connecting = None
        if self._transport is None:
            done(Lost(False, "the app closed the connection before a request was sent"))
        else:
            self.send(head, body, done)

    def send(self, head: bytes, body: bytes, done: Done) -> None:
        transport = self._transport
        assert transport is not None
        self._done = done
        self._received = 0
        self._sent_at = time.monotonic()
        if transport.is_closing():
            return  # `connection_lost` is on its way.
        if len(body) <= _SMALL_BODY:
            transport.write(head + body)
        else:
            # An app may answer and close without reading it all. The failed write then closes our
            # transport with the answer unread, so keep a second descriptor to read it from.
            with contextlib.suppress(OSError):
                self._spare = os.dup(transport.get_extra_info("socket").fileno())
            transport.writelines((head, body))

    def abort(self) -> None:
        self._done = None
        self._drop_spare()
        self._app._crowding.gone(self)
        self._uncount()
        if self._connecting is not None:
            self._connecting.cancel()
            self._connecting = None  # A cancelled task keeps its frame, and so the request that refers to us.
        if self._transport is not None:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._done is None:  # Nothing was asked, as when a server says 408 before closing.
            self._leave_pool()
            self.abort()
            return
        app, whole = self._app, not self._received
        if whole and data == app._usual_bytes:
            self._reusable = True
            self._finish(app._usual)
            return
        self._received += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._reusable = False
            self._answer = self._answer or Response(NOT_HTTP, {}, b"the answer is not HTTP")
        if self._answer is not None:
            if whole and self._reusable and not self._headers and len(data) <= _SMALL_ANSWER:
                app._usual_bytes, app._usual = data, self._answer
            self._finish(self._answer)
        elif self._received > MAX_ANSWER:
            self._reusable = False
            self._finish(TOO_LONG if 200 <= self._status < 300 else Response(NOT_HTTP, {}, TOO_LONG.body))
        elif (size := self._body.tell()) > _SMALL_ANSWER:
            self._count(size)

    def _count(self, size: int) -> None:
        app = self._app
        app._unfinished += size - self._counted
        self._counted = size
        if app._unfinished > _READING_AT_ONCE and self not in app._in_line and self._transport is not None:
            if app._in_line:
                self._transport.pause_reading()
            app._in_line[self] = None
            if app._minding is None:
                app._mind_line()

    def _uncount(self) -> None:
        app = self._app
        app._unfinished -= self._counted
        self._counted = 0
        if self._body.tell():
            self._body = io.BytesIO()
        app._leave_line(self)

    def eof_received(self) -> None:
        self._leave_pool()
        if self._transport is not None:
            self._transport.abort()  # A plain close would wait for the app to read what is unsent.

    def connection_lost(self, exc: Exception | None) -> None:
        self._leave_pool()
        self._transport = None
        self._app._crowding.gone(self)
        with contextlib.suppress(OSError):
            while self._spare is not None and (data := os.read(self._spare, 65536)):
                self.data_received(data)
        if self._done is not None:
            delimited = b"content-length" in self._headers or b"transfer-encoding" in self._headers
            if self._status >= 200 and not delimited:
                self._finish(Response(self._status, self._headers, self._body.getvalue(), self._labels))
            else:
                self._finish(Lost(True, "the app dropped the connection without an answer"))
        del self._parser  # It refers back to us.

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[plain := name.lower()] = value
        if plain.startswith(LABEL):
            self._labels.append((name[len(LABEL) :], value))

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()

    def on_body(self, chunk: bytes) -> None:
        if 200 <= self._status < 300:
            self._body.write(chunk)
        else:
            self._body.write(chunk[: _SMALL_ANSWER - self._body.tell()])

    def on_message_complete(self) -> None:
        if self._answer is not None:
            self._reusable = False  # Two answers to one request: the next could be mistaken for another's.
        elif self._status >= 200:
            self._answer = Response(self._status, self._headers, self._body.getvalue(), self._labels)
            # A 204 has no body, so one that it announces anyway would be read as the next answer.
            stray = self._status == 204 and self._headers.get(b"content-length", b"0") != b"0"
            self._reusable = self._parser.should_keep_alive() and not stray
        self._status, self._headers, self._labels, self._body = 0, {}, [], io.BytesIO()

    def _finish(self, reply: Response | Lost) -> None:
        app, done, transport = self._app, self._done, self._transport
        assert done is not None
        self._done = self._answer = None
        if self._counted:
            self._uncount()
        if self._served:
            if (took := time.monotonic() - self._sent_at) > app._crowding.negligible:
                app._crowding.later_answer(took)
        else:
            self._served = True
            app._crowding.first_answer(self, time.monotonic())
        if self._spare is not None:
            self._drop_spare()
            self._reusable = (
                self._reusable and transport is not None and not transport.get_write_buffer_size()
            )
        if transport is not None:
            if (
                self._reusable
                and not self._headers
                and (self._generation == app._generation or self._spared())
            ):
                app._idle.append(self)
            else:
                transport.abort()
        done(reply)

    def _spared(self) -> bool:
        return self._generation >= self._app._closed_before and self._app._crowding.spares()

    def _leave_pool(self) -> None:
        if self in self._app._idle:
            self._app._idle.remove(self)

    def _drop_spare(self) -> None:
        if self._spare is not None:
            os.close(self._spare)
            self._spare = None
