"""A blocking NATS client for rigs. It is independent of the connector, and sends what nats-py refuses."""

import json
import socket


class ApiError(Exception):
    def __init__(self, error):
        super().__init__(error["description"])
        self.code = error.get("err_code")


def as_bytes(text):
    return text if isinstance(text, bytes) else text.encode("utf-8", "surrogateescape")


def header_block(headers):
    if not headers:
        return b""
    lines = [as_bytes(name) + (b"" if value is None else b": " + as_bytes(value)) for name, value in headers]
    return b"\r\n".join([b"NATS/1.0", *lines, b"", b""])


class Wire:
    def __init__(self, port, login=None, timeout=60):
        self._socket = socket.create_connection(("127.0.0.1", port), timeout)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._lines = self._socket.makefile("rb")
        self.greeting = json.loads(self._lines.readline().removeprefix(b"INFO") or "{}")
        options = {"verbose": False, "headers": True, "no_responders": True, "protocol": 1, **(login or {})}
        self._inbox = b"_RIG.%d" % self._socket.getsockname()[1]
        self._socket.sendall(b"CONNECT %b\r\nSUB %b 1\r\n" % (json.dumps(options).encode(), self._inbox))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._lines.close()
        self._socket.close()

    def requests(self, requests):
        """Sends each `(subject, body, headers)` and returns JetStream's answers. Raises at a refusal."""
        frames = []
        for subject, body, headers in requests:
            head = header_block(headers)
            sizes = b"%d %d" % (len(head), len(head) + len(body)) if head else b"%d" % len(body)
            verb = b"HPUB" if head else b"PUB"
            frames.append(
                b"%b %b %b %b\r\n%b%b\r\n" % (verb, as_bytes(subject), self._inbox, sizes, head, body)
            )
        self._socket.sendall(b"".join(frames))
        return [self._answer() for _ in frames]

    def api(self, subject, body=None):
        data = b"" if body is None else json.dumps(body).encode()
        return self.requests([(f"$JS.API.{subject}", data, ())])[0]

    def pull(self, subject, count):
        request = json.dumps({"batch": count, "no_wait": True, "expires": 300_000_000}).encode()
        self._socket.sendall(
            b"PUB %b %b %d\r\n%b\r\n" % (subject.encode(), self._inbox, len(request), request)
        )
        bodies = []
        while len(bodies) < count and not (data := self._message()).startswith(b"NATS/1.0"):
            bodies.append(data)
        return bodies

    def ping(self):
        """The server sends its notices only to clients that have pinged it."""
        self._socket.sendall(b"PING\r\n")
        self._read_until(b"PONG")

    def wait_for_lame_duck_notice(self):
        self._read_until(b'"ldm":true')

    def _read_until(self, text):
        while text not in (line := self._lines.readline()):
            if not line:
                raise ConnectionError("the server closed the connection")

    def _answer(self):
        data = self._message()
        if data.startswith(b"NATS/1.0"):
            raise ApiError({"description": data.decode().strip()})
        answer = json.loads(data)
        if "error" in answer:
            raise ApiError(answer["error"])
        return answer

    def _message(self):
        while True:
            line = self._lines.readline()
            if not line or line.startswith(b"-ERR"):
                raise ConnectionError(f"NATS ended the connection: {line!r}")
            if line.startswith(b"PING"):
                self._socket.sendall(b"PONG\r\n")
            elif line.startswith((b"MSG", b"HMSG")):
                return self._lines.read(int(line.split()[-1]) + 2)[:-2]
