"""A cluster, a store, and two services that share their sources and their sinks."""

import contextlib
import json
import tempfile
from datetime import datetime

from tests.chaos import workload
from tests.chaos.journal import Journal
from tests.chaos.kafka_broker import KafkaBroker
from tests.chaos.ledger import Census, Evidence, Letter, Reply
from tests.chaos.nats_broker import NatsBroker
from tests.chaos.parts import AppPart, Part, SidecarPart
from tests.chaos.rabbitmq_broker import RabbitMqBroker
from tests.chaos.schedule import SERVICES, SOURCES
from tests.support import aws
from tests.support.command import PolicyFile, merged
from tests.support.processes import listening, program

BROKERS = {"kafka": KafkaBroker, "nats": NatsBroker, "rabbitmq": RabbitMqBroker}
CONCURRENCY = 64  # Above the default: the more requests share a wake-up, the less CPU a run takes.
LEASE = 3  # Seconds of NATS's ack wait, and of Kafka's session timeout.
# The broker's sink refuses the messages that are too large, so every run uses the bucket too.
SINK_LIMIT = workload.MAX_MESSAGE_SIZE
SOON_RETRIED = ("blob_missing", "blob_unreadable", "app_error", "app_crash")
FAILURES = {reason: {"backoff": "100ms"} for reason in SOON_RETRIED}
# An app that hangs through all of a message's attempts costs a quiet source that message, which is a
# documented edge. A killed replica can take the first attempt, so the last wait alone outlasts a freeze.
FAILURES["app_timeout"] = {"backoff": ["1s", "5s"]}


class Deployment(contextlib.ExitStack):
    def launch(self, broker, work, folder, service_time):
        self.folder, self.workload = folder, work
        self.confirmed, self.censuses, self.app_faults, self.freezes = set(), [], [], []
        self.journals = {service: Journal(folder / f"{service}-accepted.txt") for service in SERVICES}
        program("minio")  # The emulator that can stand in for it forgets its blobs when killed.
        s3 = self.enter_context(aws.S3Server(folder / "s3"))
        self.store = Part("the store", s3)
        self._blobs, self._bucket = aws.S3StoreRig(s3), aws.S3SinkRig(s3)
        for key, data in work.blobs.items():
            self._blobs.put(key, data)
        self.broker = BROKERS[broker](self, folder / broker, LEASE, SINK_LIMIT)
        # A Unix socket's path has about 100 bytes, which `folder` can exceed.
        sockets = self.enter_context(tempfile.TemporaryDirectory(prefix="sc-", dir="/tmp"))
        self.sidecars = [
            self._start_replica(service, number, f"{sockets}/{service}-{number}.sock", service_time)
            for service, replicas in SERVICES.items()
            for number in range(replicas)
        ]
        # Letters are told apart by their policy's hash, so that a wrong `consumer` can't mislead the ledger.
        self._services = {}
        for sidecar in self.sidecars:
            run = sidecar.process
            run.wait_for(lambda run=run: listening(run.port) and run.get("/readyz")[0] == 200, "/readyz", 120)
            self._services[run.status()["policy"]["hash"]] = sidecar.service

    def sidecars_of(self, service):
        return [sidecar for sidecar in self.sidecars if sidecar.service == service]

    def check(self):
        self.store.check()
        for sidecar in self.sidecars:
            sidecar.check()
            sidecar.app.check()

    def unsettled(self):
        return sum(map(self.broker.unsettled, SOURCES))

    def evidence(self):
        """Once the sidecars have stopped. Also how many letters each sink has."""
        for journal in self.journals.values():
            journal.catch_up()
        sinks = {"broker": self.broker.letters(), "bucket": self._bucket.letters(), "disk": self._on_disk()}
        evidence = Evidence(
            self.workload.kinds,
            self.confirmed,
            [*self.censuses, *(Census(source, self.broker.records(source)) for source in SOURCES)],
            {service: journal.acceptances for service, journal in self.journals.items()},
            [self._letter(envelope) for envelopes in sinks.values() for envelope in envelopes],
            self.app_faults,
            unordered=getattr(self.broker, "unordered", ()),
            replies=list(map(_reply, self.broker.replies())),
        )
        if getattr(self.broker, "stores_retries", False):  # Other brokers count a redelivery as an attempt.
            evidence.tries = {service: journal.tries for service, journal in self.journals.items()}
            evidence.freezes = self.freezes
            evidence.unanswered = {(each.service, id) for each in self.sidecars for id in each.unanswered()}
        return evidence, {name: len(envelopes) for name, envelopes in sinks.items()}

    def _letter(self, envelope):
        return Letter(
            self._services.get(envelope["policy"]),
            workload.content_of((envelope["message"].get("body") or "").encode()),
            envelope["id"],
            envelope["reason"],
            datetime.fromisoformat(envelope["failed_at"]).timestamp(),
            "{reason} at attempt {attempts}, {failed_at} ({detail})".format_map(envelope),
        )

    def _on_disk(self):
        envelopes = []
        for path in self.folder.glob("*/dead.jsonl"):
            for line in path.read_bytes().splitlines():
                # A kill can tear a line. If that one had been confirmed, its message shows as lost.
                with contextlib.suppress(ValueError):
                    envelopes.append(json.loads(line))
        return envelopes

    def _start_replica(self, service, number, socket, service_time):
        folder = self.folder / f"{service}-{number}"
        folder.mkdir()
        (folder / "message.schema.json").write_text(json.dumps(workload.SCHEMA))
        policy = PolicyFile(folder / "policy.yaml", self._policy(service, socket))
        journal = self.journals[service].path
        app = AppPart(f"{service} app {number}", folder / "app.log", socket, journal, number, service_time)
        sidecar = SidecarPart(service, number, policy.path, aws.ENVIRONMENT, app)
        self.callback(app.process.kill)
        self.callback(sidecar.process.kill)
        app.start()
        sidecar.start(ready=False)
        return sidecar

    def _policy(self, service, socket):
        """Attempts and limits are the defaults, and times are shorter."""
        handling = {
            "max_message_size": workload.MAX_MESSAGE_SIZE,
            "steps": workload.STEPS,
            "deliver": {"body": "original", "concurrency": CONCURRENCY, "reply": "replies"},
        }
        return {
            "version": 1,
            "app": {"socket": socket, "timeout": "1s"},
            "sources": {name: merged(self.broker.source_policy(service, name), handling) for name in SOURCES},
            "stores": {"blobs": self._blobs.policy | {"timeout": "3s"}},
            "sinks": {
                "broker": self.broker.sink_policy | {"timeout": "1s"},
                "bucket": self._bucket.policy | {"timeout": "3s"},
                "disk": {"type": "file", "path": "dead.jsonl"},
                "replies": self.broker.reply_policy | {"timeout": "1s"},
            },
            "dead_letter": ["broker", "bucket", "disk"],
            "failures": FAILURES,
            "outage": {"release_after": "2s", "blame_after": "30s", "max_probe_interval": "500ms"},
            "shutdown_timeout": "2s",
            "logging": {"format": "json", "level": "debug"},
        }


def _reply(record):
    body, key = record
    service, _, content = body.decode("latin-1").partition(" ")
    return Reply(service, int(content) if content.isdecimal() else 0, key)
