"""A real nats-server, and the rigs on it. Durations are seconds."""

import base64
import hashlib
import itertools
import json
from pathlib import Path

import pytest

from tests.support.nats_wire import ApiError, Wire
from tests.support.processes import SERVERS, Process, free_port, listening, program, unavailable, unique
from tests.support.rigs import LEASE, Out, SinkRig, SourceRig, StoreRig

MAX_PAYLOAD = 1024 * 1024
NO_MESSAGE = 10037
NO_CONSUMER = 10014
DURATIONS = (
    "ack_wait",
    "max_age",
    "max_expires",
    "inactive_threshold",
    "duplicate_window",
    "subject_delete_marker_ttl",
)


def older_server():
    path = SERVERS / "nats-2.10" / "nats-server"
    return path if path.exists() else unavailable("`make servers` didn't fetch nats-server 2.10")


def in_nanoseconds(config):
    return {name: int(value * 1e9) if name in DURATIONS else value for name, value in config.items()}


class NatsServer(Process):
    """`start`, `kill`, `freeze`, `thaw` and `restart` keep the port and the data. Also a context manager.

    `config` is text for the server's configuration file, and `login` the rigs' own CONNECT fields, such as
    `{"user": …, "pass": …}`.
    """

    mark = "nats"

    def __init__(self, folder, config="", login=None, jetstream=True, executable=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        self.login = login
        self.config = self.folder / "nats.conf"
        self.config.write_text(config + "\n")
        self.name = unique("test")
        command = [
            executable or program("nats-server"),
            "-a",
            "127.0.0.1",
            "-p",
            self.port,
            "-c",
            self.config,
        ]
        command += ["--name", self.name]
        if jetstream:
            command += ["-js", "-sd", self.folder / "data"]
        super().__init__(command, self.folder / "nats.log", ready=lambda: listening(self.port))

    def skip_before(self, *version):
        if self.version < version:
            pytest.skip(f"this came with nats-server {'.'.join(map(str, version))}")

    @property
    def version(self):
        with self.wire() as wire:
            return tuple(map(int, wire.greeting["version"].split(".")[:2]))

    def restart(self):
        """Kills it, as a crash would, and starts it again."""
        self.kill()
        return self.start()

    def wire(self):
        return Wire(self.port, self.login)

    def api(self, subject, body=None):
        """One call to `$JS.API.SUBJECT`."""
        with self.wire() as wire:
            return wire.api(subject, body)

    def add_stream(self, name, subjects, **config):
        return self.api(
            f"STREAM.CREATE.{name}", {"name": name, "subjects": subjects, **in_nanoseconds(config)}
        )

    def update_stream(self, name, **changes):
        config = self.api(f"STREAM.INFO.{name}")["config"]
        return self.api(f"STREAM.UPDATE.{name}", config | in_nanoseconds(changes))

    def publish(self, messages):
        """Stores each `(subject, body, headers)`, in order."""
        messages = iter(messages)
        with self.wire() as wire:
            while some := list(itertools.islice(messages, 500)):
                wire.requests(some)

    def stored(self, stream, subject=">"):
        """The bodies that a stream holds."""
        bodies, sequence = [], 1
        with self.wire() as wire:
            while True:
                try:
                    found = wire.api(f"STREAM.MSG.GET.{stream}", {"seq": sequence, "next_by_subj": subject})
                except ApiError as error:
                    if error.code == NO_MESSAGE:
                        return bodies
                    raise
                bodies.append(base64.b64decode(found["message"].get("data", "")))
                sequence = found["message"]["seq"] + 1


class NatsRig:
    def __init__(self, server, kind, **keys):
        from sidecar.policy import endpoints

        self.server = server
        self.policy = {"type": "nats", "servers": server.url, **keys}
        self.endpoint = getattr(endpoints, kind)(servers=(server.url,), **keys)


class NatsSourceRig(NatsRig, SourceRig):
    """A stream on `NAME.>` and its durable. `consumer` takes any other consumer setting.

    With `durable=False` the sidecar is left to create it, and so the lease is 30 s.
    """

    can = frozenset({"leases", "headers", "binary", "empty", "replicas"})
    largest = MAX_PAYLOAD

    def __init__(self, server, *, ack_wait=LEASE, retention="limits", durable=True, stream=None, **consumer):
        self.stream = unique("source")
        self.durable = "sidecar"
        self.subject = f"{self.stream}.in"
        self.lease = ack_wait if durable else 30.0
        super().__init__(server, "NatsSource", stream=self.stream, durable=self.durable)
        self._stream_config = {"retention": retention, **(stream or {})}
        self._consumer_config = {"ack_wait": ack_wait, "max_deliver": -1, "max_ack_pending": -1, **consumer}
        self.add_stream()
        if durable:
            self.set_consumer()

    def add_stream(self):
        self.server.add_stream(self.stream, [f"{self.stream}.>"], **self._stream_config)

    def delete_stream(self):
        self.server.api(f"STREAM.DELETE.{self.stream}")

    def set_consumer(self, **changes):
        """Creates the durable, or changes it."""
        config = {"durable_name": self.durable, "ack_policy": "explicit", **self._consumer_config, **changes}
        request = {"stream_name": self.stream, "config": in_nanoseconds(config)}
        self.server.api(f"CONSUMER.CREATE.{self.stream}.{self.durable}", request)

    def delete_consumer(self):
        self.server.api(f"CONSUMER.DELETE.{self.stream}.{self.durable}")

    def consumer(self):
        """The durable's info, or None if there is none."""
        try:
            return self.server.api(f"CONSUMER.INFO.{self.stream}.{self.durable}")
        except ApiError as error:
            if error.code == NO_CONSUMER:
                return None
            raise

    def is_served(self):
        """Whether the stream and the durable both answer, as they don't while their server starts."""
        try:
            return self.stream_messages() >= 0 and self.consumer() is not None
        except ApiError:
            return False

    def take(self, count):
        """Pulls what is there, up to `count`, as another replica would, and settles none. The bodies."""
        with self.server.wire() as wire:
            return wire.pull(f"$JS.API.CONSUMER.MSG.NEXT.{self.stream}.{self.durable}", count)

    def stream_messages(self):
        return self.server.api(f"STREAM.INFO.{self.stream}")["state"]["messages"]

    def publish(self, messages, subject=None):
        outs = (message if isinstance(message, Out) else Out(message) for message in messages)
        self.server.publish((subject or self.subject, out.body, out.headers) for out in outs)

    def unsettled(self):
        info = self.consumer()
        return info["num_pending"] + info["num_ack_pending"] if info else self.stream_messages()


class NatsSinkRig(NatsRig, SinkRig):
    """A stream on `NAME.>`, with any stream setting."""

    largest = MAX_PAYLOAD

    def __init__(self, server, **config):
        self.stream = unique("dead")
        self.subject = f"{self.stream}.letters"
        super().__init__(server, "NatsSink", subject=self.subject)
        self._config = config
        self.mend()

    def letters(self):
        return [json.loads(body) for body in self.server.stored(self.stream, self.subject)]

    def published(self):
        found = []
        for sequence in range(1, self.server.api(f"STREAM.INFO.{self.stream}")["state"]["last_seq"] + 1):
            with self.server.wire() as wire:
                stored = wire.api(f"STREAM.MSG.GET.{self.stream}", {"seq": sequence})["message"]
            lines = base64.b64decode(stored["hdrs"]).split(b"\r\n")[1:-2]
            headers = tuple((name.decode(), value) for name, value in (one.split(b": ", 1) for one in lines))
            found.append(Out(base64.b64decode(stored.get("data", "")), None, headers))
        return found

    def put_raw(self, data):
        self.server.publish([(self.subject, data, ())])

    def break_(self):
        self.server.api(f"STREAM.DELETE.{self.stream}")

    def mend(self):
        self.server.add_stream(self.stream, [f"{self.stream}.>"], **self._config)


class NatsStoreRig(NatsRig, StoreRig):
    """An object store's bucket, with any stream setting: its TTL is `max_age`."""

    chunk_size = 128 * 1024

    def __init__(self, server, **config):
        self.bucket = unique("blobs")
        self.stream = f"OBJ_{self.bucket}"
        super().__init__(server, "NatsStore", bucket=self.bucket)
        self._config = {"allow_rollup_hdrs": True, "allow_direct": True, "discard": "new", **config}
        self._blobs = {}
        self.mend()

    def put(self, key, data):
        """Returns the subject of the object's chunks."""
        nuid = unique("n")
        subject = f"$O.{self.bucket}.C.{nuid}"
        chunks = [data[at : at + self.chunk_size] for at in range(0, len(data), self.chunk_size)]
        self.server.publish((subject, chunk, ()) for chunk in chunks)
        digest = "SHA-256=" + base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode()
        self.describe(key, nuid=nuid, size=len(data), chunks=len(chunks), digest=digest)
        self._blobs[key] = data
        return subject

    def describe(self, key, **fields):
        """Writes an object's metadata."""
        subject = f"$O.{self.bucket}.M.{base64.urlsafe_b64encode(key.encode()).decode()}"
        meta = {"name": key, "bucket": self.bucket, "nuid": "none", "size": 0, "chunks": 0, **fields}
        self.server.publish([(subject, json.dumps(meta).encode(), [("Nats-Rollup", "sub")])])

    def delete(self, key):
        self.describe(key, deleted=True)
        self._blobs.pop(key, None)

    def break_(self):
        self.server.api(f"STREAM.DELETE.{self.stream}")

    def mend(self):
        self.server.add_stream(
            self.stream, [f"$O.{self.bucket}.C.>", f"$O.{self.bucket}.M.>"], **self._config
        )
        for key, data in list(self._blobs.items()):
            self.put(key, data)


@pytest.fixture(scope="session")
def nats_server(shared):
    return shared(NatsServer)


@pytest.fixture
def own_nats_server(tmp_path_factory):
    with NatsServer(tmp_path_factory.mktemp("nats")) as server:
        yield server


@pytest.fixture
def nats_source(nats_server):
    return NatsSourceRig(nats_server)


@pytest.fixture
def nats_sink(nats_server):
    return NatsSinkRig(nats_server)


@pytest.fixture
def nats_store(nats_server):
    return NatsStoreRig(nats_server)
