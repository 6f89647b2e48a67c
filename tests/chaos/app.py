"""The app beside each sidecar: `python app.py SOCKET JOURNAL REPLICA SECONDS_PER_MESSAGE`.

It starts hundreds of times in a run, so it imports as little as it can. Every replica appends to the one
journal, in a single write before it answers, so that file has every acceptance in the order they happened.
"""

import contextlib
import json
import os
import selectors
import signal
import socket
import sys
import time
from collections import deque

STATUSES = {"rejected": 422, "fails": 500}


class App:
    def __init__(self, path, journal, replica, service_time):
        self.journal = os.open(journal, os.O_WRONLY | os.O_APPEND)
        self.replica = replica
        self.service_time = float(service_time)
        self.working = deque()
        self.stopping = False
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "stopping", True))
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(path)
        self.listener.listen(128)
        self.selector = selectors.DefaultSelector()
        self.selector.register(self.listener, selectors.EVENT_READ)

    def serve(self):
        """After SIGTERM it answers what it has begun, and leaves the rest unread."""
        while not self.stopping:
            wait = self.working[0][0] - time.monotonic() if self.working else 0.1
            for key, _ in self.selector.select(wait):
                if key.fileobj is self.listener:
                    self.selector.register(self.listener.accept()[0], selectors.EVENT_READ, bytearray())
                else:
                    self.read(key.fileobj, key.data)
            while self.working and self.working[0][0] <= time.monotonic():
                self.finish(*self.working.popleft()[1:])
        for _, *request in self.working:
            self.finish(*request)

    def read(self, connection, buffer):
        data = b""
        with contextlib.suppress(OSError):
            data = connection.recv(65536)
        if not data:
            self.selector.unregister(connection)
            connection.close()
            return
        buffer += data
        head, whole, body = bytes(buffer).partition(b"\r\n\r\n")
        if not whole:
            return
        lines = (line.partition(":") for line in head.decode().split("\r\n")[1:])
        headers = {name.lower(): value.strip() for name, _, value in lines}
        if len(body) == int(headers["content-length"]):
            buffer.clear()
            self.working.append((time.monotonic() + self.service_time, connection, headers, json.loads(body)))

    def finish(self, connection, headers, message):
        if message["kind"] == "hangs":
            return
        if message["kind"] == "kills":
            os.kill(os.getpid(), signal.SIGKILL)
        status = STATUSES.get(message["kind"], 200)
        if status == 200:
            os.write(self.journal, f"{message['number']} {self.replica} {headers['sidecar-id']}\n".encode())
        with contextlib.suppress(OSError):
            connection.sendall(b"HTTP/1.1 %d -\r\nContent-Length: 0\r\n\r\n" % status)


if __name__ == "__main__":
    App(*sys.argv[1:]).serve()
