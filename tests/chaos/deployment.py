"""A broker, a store, and three replicas of a sidecar and its app."""

import contextlib
import json
import tempfile

from tests.chaos import workload
from tests.chaos.ledger import Journal
from tests.chaos.parts import AppPart, Part, SidecarPart
from tests.chaos.schedule import REPLICAS
from tests.support import aws, kafka, nats
from tests.support.command import PolicyFile
from tests.support.processes import program
from tests.support.rigs import Out

PARTITIONS = 12
LEASE = 3  # Seconds of NATS's ack wait, and of Kafka's session timeout.
# An app that takes a moment has requests in flight whenever a fault strikes, and leaves a backlog.
SERVICE_TIME = 0.02
# The broker's sink refuses the messages that are too large, so every run uses the fallback.
SINK_LIMIT = workload.MAX_MESSAGE_SIZE
RETRIED = ("blob_missing", "blob_unreadable", "app_error", "app_timeout", "app_crash")


class Deployment(contextlib.ExitStack):
    def launch(self, broker, work, folder):
        self.folder = folder
        self.published = 0
        self._messages = work.messages
        self.journal = Journal(folder / "accepted.txt")
        program("minio")  # The emulator that can stand in for it forgets its blobs when killed.
        s3 = self.enter_context(aws.S3Server(folder / "s3"))
        self.store = aws.S3StoreRig(s3)
        for key, data in work.blobs.items():
            self.store.put(key, data)
        start_broker = {"kafka": self._start_kafka, "nats": self._start_nats}[broker]
        self.parts = {"store": [Part("the store", s3)], "broker": [start_broker()], "app": [], "sidecar": []}
        # A Unix socket's path has about 100 bytes, which `folder` can exceed.
        sockets = self.enter_context(tempfile.TemporaryDirectory(prefix="sc-", dir="/tmp"))
        for number in range(REPLICAS):
            self._start_replica(number, f"{sockets}/{number}.sock")

    def publish_up_to(self, count):
        if messages := self._messages[self.published : count]:
            self.source.publish(Out(message.body, message.key) for message in messages)
            self.published += len(messages)

    def check(self):
        for parts in self.parts.values():
            for part in parts:
                part.check()

    def fallback_letters(self):
        letters = []
        for path in self.folder.glob("replica-*/dead.jsonl"):
            for line in path.read_bytes().splitlines():
                # A kill can tear a line. If that one had been confirmed, its message shows as lost.
                with contextlib.suppress(ValueError):
                    letters.append(json.loads(line))
        return letters

    def _start_kafka(self):
        server = self.enter_context(kafka.KafkaServer(self.folder / "kafka"))
        self.source = kafka.KafkaSourceRig(server, PARTITIONS, session_timeout=LEASE)
        self.sink = kafka.KafkaSinkRig(server, 3, config={"max.message.bytes": str(SINK_LIMIT)})
        return Part("Kafka", server.process, server)

    def _start_nats(self):
        server = self.enter_context(nats.NatsServer(self.folder / "nats"))
        self.source = nats.NatsSourceRig(server, ack_wait=LEASE)
        self.sink = nats.NatsSinkRig(server, max_msg_size=SINK_LIMIT)
        return Part("NATS", server)

    def _start_replica(self, number, socket):
        folder = self.folder / f"replica-{number}"
        folder.mkdir()
        (folder / "message.schema.json").write_text(json.dumps(workload.SCHEMA))
        policy = PolicyFile(folder / "policy.yaml", self._policy(socket))
        app = AppPart(f"app {number}", folder / "app.log", socket, self.journal.path, number, SERVICE_TIME)
        sidecar = SidecarPart(f"sidecar {number}", policy.path, aws.ENVIRONMENT)
        for target, part in (("app", app), ("sidecar", sidecar)):
            self.parts[target].append(part)
            self.callback(part.process.kill)
            part.start()

    def _policy(self, socket):
        """Attempts, limits and concurrency are the defaults. Only times are shorter."""
        source = {
            "max_message_size": workload.MAX_MESSAGE_SIZE,
            "steps": workload.STEPS,
            "deliver": {"body": "original"},
        }
        return {
            "version": 1,
            "app": {"socket": socket, "timeout": "500ms"},
            "sources": {"main": self.source.policy | source},
            "stores": {"blobs": self.store.policy | {"timeout": "1s"}},
            "sinks": {
                "broker": self.sink.policy | {"timeout": "1s"},
                "disk": {"type": "file", "path": "dead.jsonl"},
            },
            "dead_letter": ["broker", "disk"],
            "failures": {reason: {"backoff": "100ms"} for reason in RETRIED},
            "outage": {"release_after": "2s", "blame_after": "15s", "max_probe_interval": "500ms"},
            "shutdown_timeout": "2s",
            "logging": {"format": "json", "level": "debug"},
        }
