"""A TCP proxy on loopback, for a link that fails while both of its ends stay up."""

import contextlib
import socket
import threading

_EVERYONE = object()


class _Link:
    def __init__(self, client):
        self.sockets = [client]
        self.caller = None
        self.forgotten = self.closed = False


class Proxy:
    """`with Proxy(server.port) as proxy`, and clients connect to `proxy.address`.

    `identify` names the caller from a connection's first bytes, so that `silence` and `cut` can pick some.
    It suits only protocols in which the client speaks first.
    """

    def __init__(self, target_port, identify=None):
        self.target_port = target_port
        self._identify = identify
        self._links, self._silenced, self._cut = set(), set(), set()
        self._changed = threading.Condition()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        self.port = self._listener.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def open_connections(self):
        return len(self._links)

    def silence(self, *callers):
        """Connections stay open and new ones are taken, but no byte and no close passes until `mend`."""
        with self._changed:
            self._silenced.update(callers or [_EVERYONE])

    def cut(self, *callers):
        """Closes the connections, and each new one until `mend`."""
        with self._changed:
            self._cut.update(callers or [_EVERYONE])
            for link in list(self._links):
                if self._among(link, self._cut):
                    self._close(link)

    def forget(self):
        """As a NAT that drops its table: today's connections are silent for good, and new ones work."""
        with self._changed:
            for link in self._links:
                link.forgotten = True

    def mend(self):
        with self._changed:
            self._silenced.clear()
            self._cut.clear()
            self._changed.notify_all()

    def close(self):
        _shut(self._listener)
        self.cut()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    @staticmethod
    def _among(link, callers):
        return _EVERYONE in callers or link.caller in callers

    def _accept(self):
        with self._listener, contextlib.suppress(OSError):
            while True:
                link = _Link(self._listener.accept()[0])
                threading.Thread(target=self._serve, args=[link], daemon=True).start()

    def _serve(self, link):
        [client] = link.sockets
        with self._changed:
            self._links.add(link)
        with client, socket.socket() as server:
            with contextlib.suppress(OSError):
                if self._identify:
                    link.caller = self._identify(client.recv(4096, socket.MSG_PEEK))
                if self._passes(link):
                    server.connect(("127.0.0.1", self.target_port))
                    link.sockets.append(server)
                    answers = threading.Thread(target=self._pump, args=[link, server, client], daemon=True)
                    answers.start()
                    self._pump(link, client, server)
                    _shut(server)
                    answers.join()
            self._close(link)

    def _pump(self, link, source, target):
        with contextlib.suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(65536)) and self._passes(link):
                target.sendall(data)
        self._passes(link)  # A silent link hides the close, too.
        self._close(link)

    def _passes(self, link):
        """Waits while the link is silent. False once it is cut."""
        with self._changed:
            while not (link.closed or self._among(link, self._cut)):
                if not (link.forgotten or self._among(link, self._silenced)):
                    return True
                self._changed.wait()
            return False

    def _close(self, link):
        with self._changed:
            link.closed = True
            self._links.discard(link)
            for each in link.sockets:
                _shut(each)
            self._changed.notify_all()


def _shut(connection):
    """Unlike closing it, this wakes a thread that is blocked on it."""
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
