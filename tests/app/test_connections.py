"""The HTTP client, under uvloop as in production, against servers that write raw bytes."""

import asyncio
import contextlib
import functools
import os
import re
import socket
import weakref

import pytest
import uvloop

from sidecar.app.connections import MAX_ANSWER, HttpApp
from sidecar.policy.model import AppSpec
from sidecar.ports import Lost, Response, Unavailable

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
LARGE = bytes(4 * 1024 * 1024)
PATIENCE = 60


def on_uvloop(test):
    @functools.wraps(test)
    def run(**arguments):
        uvloop.run(asyncio.wait_for(test(**arguments), PATIENCE))

    return run


class Peer:
    """The server's end of one connection."""

    def __init__(self, sock):
        self.sock = sock
        self._loop = asyncio.get_running_loop()

    async def read_head(self):
        data = b""
        while not data.endswith(b"\r\n\r\n"):
            byte = await self._loop.sock_recv(self.sock, 1)
            assert byte, "the client closed the connection"
            data += byte
        return data

    async def read(self):
        size = int(re.search(rb"Content-Length: (\d+)", await self.read_head())[1])
        body = bytearray()
        while len(body) < size:
            chunk = await self._loop.sock_recv(self.sock, size - len(body))
            assert chunk, "the client closed the connection"
            body += chunk
        return body

    async def send(self, data):
        await self._loop.sock_sendall(self.sock, data)

    async def closed(self):
        """Returns once the client has closed."""
        with contextlib.suppress(ConnectionError):
            while await self._loop.sock_recv(self.sock, 1 << 20):
                pass


class Wire:
    """A listening socket and a client of it. The test plays the server."""

    def __init__(self, family, place):
        self.listener = socket.socket(family)
        self.listener.setblocking(False)
        self.listener.bind(place)
        self.listener.listen(64)
        unix = family == socket.AF_UNIX
        self.app = HttpApp(AppSpec(socket=place) if unix else AppSpec(address=self.listener.getsockname()))
        self.sockets = [self.listener]
        self.exchange = None

    def post(self, body=b"hello", fresh=False):
        reply = asyncio.get_running_loop().create_future()
        head = b"POST / HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(body)
        self.exchange = self.app.post(head, body, reply.set_result, fresh)
        return reply

    async def accept(self):
        sock, _ = await asyncio.get_running_loop().sock_accept(self.listener)
        self.sockets.append(sock)
        return Peer(sock)

    async def ask(self, answer, close=False):
        """One exchange on a new connection: the client's reply, and the server's end."""
        reply = self.post()
        peer = await self.accept()
        await peer.read()
        await peer.send(answer)
        if close:
            peer.sock.close()
        return await reply, peer


@pytest.fixture(params=["unix", "tcp"])
def wire(request, socket_folder):
    unix = request.param == "unix"
    wire = Wire(socket.AF_UNIX, str(socket_folder / "a")) if unix else Wire(socket.AF_INET, ("127.0.0.1", 0))
    yield wire
    for sock in wire.sockets:
        sock.close()


def gist(reply):
    assert isinstance(reply, Response), reply
    return reply.status, reply.body


WHOLE = {
    "sized": (OK, 200, b"ok"),
    "chunked": (
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1;x=y\r\no\r\n1\r\nk\r\n0\r\nA: b\r\n\r\n",
        200,
        b"ok",
    ),
    "no content": (b"HTTP/1.1 204 No Content\r\n\r\n", 204, b""),
    "no phrase": (b"HTTP/1.1 422\r\nContent-Length: 0\r\n\r\n", 422, b""),
    "after 100": (b"HTTP/1.1 100 Continue\r\n\r\n" + OK, 200, b"ok"),
    "after 102 and 103": (
        b"HTTP/1.1 102 Processing\r\n\r\nHTTP/1.1 103 Early Hints\r\nSidecar-Reason: x\r\n\r\n" + OK,
        200,
        b"ok",
    ),
    "offers an upgrade": (
        OK.replace(b"OK\r\n", b"OK\r\nUpgrade: h2c\r\nConnection: Upgrade\r\n"),
        200,
        b"ok",
    ),
}


@pytest.mark.parametrize("name", WHOLE)
@on_uvloop
async def test_an_answer_is_read_whole_or_byte_by_byte_and_its_connection_is_used_again(wire, name):
    answer, *expected = WHOLE[name]
    first, peer = await wire.ask(answer)
    second = wire.post(b"again")
    assert await peer.read() == b"again"
    for byte in answer:
        await peer.send(bytes([byte]))
        await asyncio.sleep(0)
    assert gist(first) == gist(await second) == tuple(expected)
    assert b"sidecar-reason" not in first.headers
    wire.app.close()
    await peer.closed()


@on_uvloop
async def test_an_answer_may_end_with_its_connection(wire):
    reply, _ = await wire.ask(b"HTTP/1.0 503 Busy\r\nRETRY-After: 3\r\n\r\nlater", close=True)
    assert gist(reply) == (503, b"later")
    assert reply.headers == {b"retry-after": b"3"}


@pytest.mark.parametrize(
    "answer",
    [
        OK.replace(b"OK\r\n", b"OK\r\nConnection: close\r\n"),
        OK.replace(b"1.1", b"1.0"),
        OK + OK,
        OK + b"junk",
    ],
    ids=["connection close", "HTTP 1.0", "two answers", "more than its length"],
)
@on_uvloop
async def test_a_connection_that_cannot_be_trusted_is_closed_after_its_answer(wire, answer):
    reply, peer = await wire.ask(answer)
    assert gist(reply) == (200, b"ok")
    await peer.closed()
    assert gist((await wire.ask(OK, close=True))[0]) == (200, b"ok")


@on_uvloop
async def test_a_204_that_announces_a_body_does_not_garble_the_next_messages_answer(wire):
    first, peer = await wire.ask(b"HTTP/1.1 204 No Content\r\nContent-Length: 4\r\n\r\n")
    assert gist(first) == (204, b"")
    second = wire.post()
    with contextlib.suppress(ConnectionError):
        await peer.send(b"null")
    accepting = asyncio.ensure_future(wire.accept())
    await asyncio.wait([second, accepting], return_when=asyncio.FIRST_COMPLETED)
    assert not second.done(), second.result()
    peer = await accepting
    await peer.read()
    await peer.send(OK)
    assert gist(await second) == (200, b"ok")


@pytest.mark.parametrize("farewell", [b"", b"HTTP/1.1 408 Timeout\r\nContent-Length: 0\r\n\r\n"], ids=len)
@on_uvloop
async def test_an_idle_connection_that_the_app_ends_is_not_used_again(wire, farewell):
    _, peer = await wire.ask(OK)
    await peer.send(farewell)
    peer.sock.shutdown(socket.SHUT_WR)
    await peer.closed()
    assert gist((await wire.ask(OK, close=True))[0]) == (200, b"ok")


@on_uvloop
async def test_a_fresh_request_gets_a_new_connection(wire):
    _, idle = await wire.ask(OK)
    reply = wire.post(b"suspect", fresh=True)
    peer = await wire.accept()
    assert await peer.read() == b"suspect"
    await idle.closed()
    peer.sock.close()
    assert (await reply).sent


@pytest.mark.parametrize("body", [b"small", LARGE], ids=["small", "large"])
@pytest.mark.parametrize("length", [b"Content-Length: 3\r\n", b""], ids=["sized", "close-delimited"])
@on_uvloop
async def test_an_answer_sent_before_the_body_was_read_is_no_crash(wire, body, length):
    reply = wire.post(body)
    peer = await wire.accept()
    await peer.read_head()
    peer.sock.send(b"HTTP/1.1 413 Too Large\r\n%b\r\nbig" % length)
    peer.sock.close()
    assert gist(await reply) == (413, b"big")


@on_uvloop
async def test_a_connection_with_part_of_a_body_unsent_is_not_used_again(wire):
    reply = wire.post(LARGE * 8)
    peer = await wire.accept()
    await peer.read_head()
    await peer.send(OK)
    assert gist(await reply) == (200, b"ok")
    await peer.closed()


@pytest.mark.parametrize(
    "answer",
    [
        b"",
        b"HTTP/1.1 200 OK\r\nServer: x\r\n",
        b"HTTP/1.1 100 Continue\r\n\r\n",
        OK[:-1],
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n",
    ],
    ids=["nothing", "half a head", "only 100", "half a body", "no last chunk"],
)
@on_uvloop
async def test_an_answer_that_is_cut_short_is_no_answer(wire, answer):
    reply, _ = await wire.ask(answer, close=True)
    assert isinstance(reply, Lost)
    assert reply.sent


@pytest.mark.parametrize(
    "answer",
    [
        b"SSH-2.0-OpenSSH\r\n",
        b"\0\0\0\4\0\0\0\0\0",
        b"HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nok",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
        b"HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n",
    ],
    ids=["ssh", "HTTP 2", "negative length", "two lengths", "bad chunk", "upgrade"],
)
@on_uvloop
async def test_garbage_is_reported_at_once_and_never_as_a_success(wire, answer):
    reply, peer = await wire.ask(answer)
    assert gist(reply) == (0, b"the answer is not HTTP")
    await peer.closed()


@on_uvloop
async def test_an_endless_answer_is_cut_off(wire):
    reply = wire.post()
    peer = await wire.accept()
    await peer.read()
    with contextlib.suppress(ConnectionError):
        await peer.send(b"HTTP/1.1 200 OK\r\n\r\n" + bytes(MAX_ANSWER + 1))
    assert gist(await reply) == (0, b"the answer is longer than 16 MiB")


@on_uvloop
async def test_with_no_listener_nothing_counts_as_sent(wire):
    await wire.app.reach()
    wire.listener.close()
    reply = await wire.post()
    assert not reply.sent
    assert "refused" in reply.detail
    with pytest.raises(Unavailable, match=r"can't connect to the app at .*refused"):
        await wire.app.reach()


@pytest.mark.parametrize("wire", ["unix"], indirect=True)
@on_uvloop
async def test_a_full_listen_queue_is_waited_out(wire):
    wire.listener.listen(0)
    replies = [wire.post(b"%d" % number) for number in range(6)]
    await asyncio.sleep(0.01)
    for _ in replies:
        peer = await wire.accept()
        await peer.send(b"HTTP/1.0 200 OK\r\n\r\n" + await peer.read())
        peer.sock.close()
    assert [gist(await reply) for reply in replies] == [(200, b"%d" % number) for number in range(6)]


@on_uvloop
async def test_a_request_aborted_while_it_connects_is_let_go_of_without_the_collector(wire):
    wire.listener.listen(0)
    for _ in range(3):
        wire.post()
    reply = weakref.ref(wire.post())
    await asyncio.sleep(0.01)
    wire.exchange.abort()
    for _ in range(3):
        await asyncio.sleep(0)
    assert reply() is None


@on_uvloop
async def test_an_aborted_request_is_never_answered_and_leaves_no_descriptor(wire):
    await wire.ask(OK.replace(b"1.1", b"1.0"), close=True)  # The loop opens some of its own on first use.
    await asyncio.sleep(0)
    before = set(os.listdir("/proc/self/fd"))
    replies = []
    for body in (b"small", LARGE) * 3:
        replies.append(wire.post(body))
        peer = await wire.accept()
        await peer.read_head()
        wire.exchange.abort()
        await peer.closed()
        peer.sock.close()
    for turns in range(5):  # At each stage of connecting.
        replies.append(wire.post(LARGE))
        for _ in range(turns):
            await asyncio.sleep(0)
        wire.exchange.abort()
    while len(os.listdir("/proc/self/fd")) > len(before):
        await asyncio.sleep(0.01)
    assert not any(reply.done() for reply in replies)


@on_uvloop
async def test_an_idle_connection_makes_way_at_a_server_that_serves_one_at_a_time(wire):
    replies = [wire.post(), wire.post()]
    for _ in replies:
        peer = await wire.accept()
        await peer.read()
        await peer.send(OK)
        await peer.closed()
    assert [gist(reply) for reply in await asyncio.gather(*replies)] == [(200, b"ok")] * 2


async def keep_busy(wire, serve, threads, clients, requests):
    """Clients post to a server whose threads stay with a connection. Returns how many were made."""

    async def thread():
        while True:
            async with accepting:
                peer = await wire.accept()
            with contextlib.suppress(AssertionError, ConnectionError):
                while True:
                    await serve(await peer.read())
                    await peer.send(OK)

    async def client(number):
        for request in requests(number):
            assert gist(await wire.post(request)) == (200, b"ok")

    accepting, before = asyncio.Lock(), len(wire.sockets)
    serving = [asyncio.create_task(thread()) for _ in range(threads)]
    await asyncio.gather(*map(client, range(clients)))
    for task in serving:
        task.cancel()
    return len(wire.sockets) - before


@pytest.mark.parametrize("wire", ["unix"], indirect=True)
@on_uvloop
async def test_connections_to_a_slow_app_are_kept_alive(wire):
    made = await keep_busy(wire, lambda _: asyncio.sleep(0.3), 64, 8, lambda _: [b"x"] * 5)
    assert made <= 16  # Of 40 requests. A stall of this process can look like a stuck connection, once.


@pytest.mark.parametrize("wire", ["unix"], indirect=True)
@on_uvloop
async def test_a_server_with_few_threads_reaches_every_connection_while_the_others_stay_busy(wire):
    served = set()

    async def serve(body):
        served.add(bytes(body))
        await asyncio.sleep(0.01)

    def until_all_are_served(number):
        while len(served) < 8:
            yield b"%d" % number

    await keep_busy(wire, serve, 2, 8, until_all_are_served)
    assert len(served) == 8


@on_uvloop
async def test_only_the_start_of_a_long_failure_is_kept_and_its_connection_is_used_again(wire):
    reply, peer = await wire.ask(b"HTTP/1.1 500 No\r\nContent-Length: %d\r\n\r\n%b" % (len(LARGE), LARGE))
    assert gist(reply) == (500, LARGE[: 64 * 1024])
    again = wire.post()
    await peer.read()
    await peer.send(OK)
    assert gist(await again) == (200, b"ok")


@on_uvloop
async def test_large_answers_all_arrive_whole_though_one_stalls_and_one_is_aborted(wire):
    answer = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (2 * len(LARGE), 2 * LARGE)
    for sent in (len(LARGE) // 4, 3 * len(LARGE) // 2):
        wire.post()
        peer = await wire.accept()
        await peer.read()
        await peer.send(answer[:sent])
    aborted = wire.exchange
    replies = [wire.post() for _ in range(4)]
    peers = [await wire.accept() for _ in replies]
    for peer in peers:
        await peer.read()
    sending = asyncio.gather(*(peer.send(answer) for peer in peers))
    await asyncio.sleep(0.05)
    aborted.abort()
    await sending
    assert [gist(await reply) == (200, 2 * LARGE) for reply in replies] == [True] * 4


@on_uvloop
async def test_a_large_answer_that_stalls_keeps_no_other_waiting(wire):
    answer = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (3 * len(LARGE), 3 * LARGE)
    for sent in (answer[:-1], answer):
        reply = wire.post()
        peer = await wire.accept()
        await peer.read()
        await peer.send(sent)
    assert gist(await reply) == (200, 3 * LARGE)


@on_uvloop
async def test_it_says_while_a_request_waits_for_its_connection(wire):
    reply = wire.post()
    assert wire.app.connecting
    peer = await wire.accept()
    await peer.read()
    await peer.send(OK)
    await reply
    assert not wire.app.connecting
    wire.post()
    assert not wire.app.connecting
