"""A real single-node Kafka on loopback, with plaintext, mutual TLS and SASL listeners."""

import asyncio
import os
import re
import shutil
import subprocess
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.processes import (
    SERVERS,
    Process,
    free_port,
    listening,
    require_mark,
    started,
    unavailable,
    wait_until,
)

USERNAME = "sidecar"
THROTTLED_USERNAME = "throttled"  # A quota on USERNAME would slow other tests. PLAIN only.
PASSWORD = "correct-horse-battery"
MAX_MESSAGE_BYTES = 1_048_588  # The broker's default for a whole batch.

_SCRAM = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
PLAIN_USERS = (
    "org.apache.kafka.common.security.plain.PlainLoginModule required "
    f'user_{USERNAME}="{PASSWORD}" user_{THROTTLED_USERNAME}="{PASSWORD}";'
)
_LIGHT_JVM = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xms128m", "-Xmx512m"]
_LOGGING = """\
appender.out.type=Console
appender.out.name=out
appender.out.layout.type=PatternLayout
appender.out.layout.pattern=%d %p %c{1} %m%n
rootLogger.level=WARN
rootLogger.appenderRef.out.ref=out
logger.server.name=kafka.server.KafkaRaftServer
logger.server.level=INFO
"""
_LOGGING_BEFORE_4 = """\
log4j.appender.out=org.apache.log4j.ConsoleAppender
log4j.appender.out.layout=org.apache.log4j.PatternLayout
log4j.appender.out.layout.ConversionPattern=%d %p %c{1} %m%n
log4j.rootLogger=WARN,out
log4j.logger.kafka.server.KafkaRaftServer=INFO
log4j.logger.kafka.server.KafkaServer=INFO
log4j.logger.org.apache.zookeeper.server.ZooKeeperServer=INFO
"""
_STARTED = re.compile(r"Kafka Server started|\[KafkaServer id=\d+\] started")
_ZOOKEEPER_SESSION = 6
_KRAFT_ONLY = ("process.roles", "node.id", "controller.quorum.voters", "controller.listener.names")


def kafka_libs():
    libs = Path(os.environ.get("KAFKA_LIBS") or SERVERS / "kafka" / "libs")
    if not (libs.is_dir() and shutil.which("java")):
        unavailable("Kafka needs Java 17, and its jars in $KAFKA_LIBS or from `make servers`")
    return libs.resolve()


def class_archive():
    """Classes that are parsed already halve a JVM's start. The first `KafkaCluster` ever writes them."""
    return SERVERS / f"{kafka_libs().parent.name}-classes.jsa"


def kafka_version():
    """Such as `(4, 4)`."""
    [jar] = kafka_libs().glob("kafka-clients-*.jar")
    return tuple(map(int, re.findall(r"\d+", jar.name)[:2]))


class KafkaServer:
    """`with KafkaServer(folder) as server`. After `kill`, `start` comes back on the same ports and data.

    `light=False` leaves the JVM its optimising compiler, for benchmarks. `settings` add to the broker's, and
    `java_options` to the JVM's. `listeners` maps a name to a protocol, a port and the port to advertise.
    Before version 3 it runs on a ZooKeeper, and has no SCRAM users.
    """

    mark = "kafka"

    def __init__(self, folder, *, light=True, settings=None, listeners=None, java_options=()):
        self.folder = Path(folder)
        self.data = self.folder / "data"
        ports = set()
        while len(ports) < 4:
            ports.add(free_port())
        self.port, tls_port, sasl_port, self._controller_port = ports
        self.address = f"127.0.0.1:{self.port}"
        self.tls_address = f"127.0.0.1:{tls_port}"  # Demands `self.cert` and `self.key`.
        self.sasl_address = f"127.0.0.1:{sasl_port}"  # TLS, then PLAIN or SCRAM as USERNAME.
        self.ca, self.cert, self.key = (self.folder / f"{name}.pem" for name in ("ca", "client", "key"))
        self.process = None
        self._light = light
        self._settings = settings or {}
        self._listeners = listeners or {}
        self._java_options = java_options
        self._zookeeper = None
        self._admin = None

    def start(self):
        require_mark(self.mark)
        if self.process is None:
            self._install()
        if self._zookeeper and not listening(self._controller_port):
            self._zookeeper.start()
        elif self._zookeeper:
            # A broker exits if ZooKeeper still has its last session.
            starts, log = self._count_starts(), self._zookeeper.output
            wait_until(lambda: log().count("Expiring session") >= starts, "ZooKeeper to drop the broker")
        self._starts = self._count_starts()
        self.process.start()
        self._admin = None
        self._await_coordinator()
        return self

    def kill(self):
        self._admin = None
        if self.process:
            self.process.kill()

    def restart(self):
        self.kill()
        return self.start()

    def freeze(self):
        self.process.freeze()

    def thaw(self):
        self.process.thaw()

    def __enter__(self):
        return started(self)

    def __exit__(self, *_):
        self.kill()
        if self._zookeeper:
            self._zookeeper.kill()

    def client_settings(self, **more):
        """For confluent-kafka: tests see the broker through another client than the product's."""
        quiet = {"log_level": 0, "allow.auto.create.topics": False, "reconnect.backoff.max.ms": 500}
        return {"bootstrap.servers": self.address, **quiet, **{k.replace("_", "."): more[k] for k in more}}

    @property
    def admin(self):
        from confluent_kafka.admin import AdminClient

        if self._admin is None:
            self._admin = AdminClient(self.client_settings())
        return self._admin

    def topics(self):
        return self.admin.list_topics(timeout=60).topics

    def has_topic(self, topic):
        return not self.admin.list_topics(topic, timeout=60).topics[topic].error

    def create_topic(self, topic, partitions=1, config=None):
        from confluent_kafka.admin import NewTopic

        self.admin.create_topics([NewTopic(topic, partitions, 1, config=config or {})])[topic].result(60)
        wait_until(lambda: self.has_topic(topic), f"topic {topic}")
        self.offsets(topic, partitions)

    def delete_topic(self, topic):
        from confluent_kafka.admin import NewTopic

        def is_gone():
            # On ZooKeeper the name stays taken for a while after the topic has left the metadata.
            trial = self.admin.create_topics([NewTopic(topic, 1, 1)], validate_only=True)[topic]
            return not trial.exception(60) and not self.has_topic(topic)

        self.admin.delete_topics([topic])[topic].result(60)
        wait_until(is_gone, f"topic {topic} to go")

    def offsets(self, topic, partitions, earliest=False):
        """Each partition's end, or its beginning. Waits for their leaders."""
        from confluent_kafka import KafkaException, TopicPartition
        from confluent_kafka.admin import OffsetSpec

        spec = OffsetSpec.earliest() if earliest else OffsetSpec.latest()
        wanted = {TopicPartition(topic, number): spec for number in range(partitions)}

        def ask():
            try:
                answers = self.admin.list_offsets(wanted, request_timeout=10)
                found = {each.partition: answer.result().offset for each, answer in answers.items()}
            except KafkaException:
                self.admin.list_topics(topic, timeout=60)  # What it remembers may be out of date.
                return None
            return min(found.values()) >= 0 and [found[number] for number in range(partitions)]

        return wait_until(ask, f"the offsets of {topic}")

    def request(self, request):
        """One of aiokafka's protocol requests. confluent-kafka's group calls can crash the interpreter."""
        from aiokafka.conn import create_conn

        async def send():
            connection = await create_conn("127.0.0.1", self.port, request_timeout_ms=60_000)
            try:
                return await connection.send(request)
            finally:
                await connection.close()

        with ThreadPoolExecutor(1) as thread:  # The caller may be inside an event loop.
            return thread.submit(asyncio.run, send()).result()

    def committed(self, group):
        """`{(topic, partition): offset}`."""
        from aiokafka.protocol.commit import OffsetFetchRequest

        def ask():
            answer = self.request(OffsetFetchRequest(group, None))
            return not answer.error_code and [answer.topics]

        [topics] = wait_until(ask, "Kafka's group coordinator", 120)
        return {(topic, number): offset for topic, found in topics for number, offset, *_ in found}

    def members(self, group):
        """How many partitions each member holds, smallest first; None while the group rebalances."""
        from aiokafka.coordinator.protocol import ConsumerProtocol
        from aiokafka.protocol.admin import DescribeGroupsRequest

        [(_, _, state, _, _, members)] = self.request(DescribeGroupsRequest([group])).groups
        if "Rebalance" in state:
            return None
        return sorted(len(ConsumerProtocol.ASSIGNMENT.decode(member[-1]).partitions()) for member in members)

    def produce(self, topic, messages, partitions=1, spread=False, timestamp=None, **settings):
        """Takes `Out`s or bytes. A key picks its partition; the rest go to the first, unless `spread`."""
        from confluent_kafka import Producer

        from tests.support.rigs import Out

        errors = []
        defaults = {"message_max_bytes": 64 << 20, "batch_size": 65536, "max_in_flight": 1}
        producer = Producer(self.client_settings(**defaults | settings, delivery_report_only_error=True))
        producer.list_topics(topic, timeout=60)  # Else it looks the topic up only after a second.
        options = {"on_delivery": lambda error, _: errors.append(error)}
        if timestamp is not None:
            options["timestamp"] = int(timestamp * 1000)
        for index, message in enumerate(messages):
            out = message if isinstance(message, Out) else Out(message)
            partition = out.partition
            if partition is None:
                partition = (index * spread if out.key is None else zlib.crc32(out.key)) % partitions
            producer.produce(topic, out.body, out.key, partition, headers=list(out.headers), **options)
            if index % 20_000 == 19_999:
                producer.flush(120)
        assert producer.flush(120) == 0, "Kafka didn't confirm every message"
        assert not errors, errors[0]

    def records(self, topic, partitions=1):
        """All that a topic holds, as confluent-kafka's messages, partition by partition."""
        from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

        ends = self.offsets(topic, partitions)
        left = {number for number, end in enumerate(ends) if end}
        if not left:
            return []
        settings = {"enable_partition_eof": True, "enable_auto_commit": False, "fetch_wait_max_ms": 10}
        consumer = Consumer(self.client_settings(group_id="never-joined", **settings))
        found = []
        try:
            consumer.list_topics(topic, timeout=60)
            consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in left])
            deadline = time.monotonic() + 120
            while left:
                assert time.monotonic() < deadline, f"timed out reading {topic}"
                if (record := consumer.poll(1)) is None:
                    continue
                if not record.error():
                    found.append(record)
                elif record.error().code() == KafkaError._PARTITION_EOF:
                    left.discard(record.partition())
        finally:
            consumer.close()
        return sorted(found, key=lambda record: (record.partition(), record.offset()))

    def _await_coordinator(self):
        from aiokafka.protocol.coordination import FindCoordinatorRequest

        lookup = FindCoordinatorRequest("never-joined", 0)  # The first one creates the offsets topic.
        wait_until(lambda: not self.request(lookup).error_code, "Kafka's offsets topic", 120)
        self.committed("never-joined")

    def _count_starts(self):
        return len(_STARTED.findall(self.process.output())) if self.process.log.exists() else 0

    def _install(self):
        libs, version = kafka_libs(), kafka_version()
        self.folder.mkdir(parents=True, exist_ok=True)
        self._issue_certificates()
        logging, properties = self.folder / "logging.properties", self.folder / "server.properties"
        logging.write_text(_LOGGING if version >= (4,) else _LOGGING_BEFORE_4)
        option = "log4j2.configurationFile=" if version >= (4,) else "log4j.configuration=file:"
        java = ["java", "-cp", f"{libs}/*", f"-D{option}{logging}", *self._java_options]
        if self._light and class_archive().exists():
            java.append(f"-XX:SharedArchiveFile={class_archive()}")
        settings = self._properties()
        if version < (3,):
            settings = self._use_zookeeper(java, settings)
        properties.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        if not self._zookeeper:
            self._format(java, properties)
        self.process = Process(
            [*java, *(_LIGHT_JVM if self._light else ["-Xmx1g"]), "kafka.Kafka", properties],
            self.folder / "kafka.log",
            ready=lambda: self._count_starts() > self._starts,
        )

    def _format(self, java, properties):
        users = [f"--add-scram=SCRAM-SHA-{bits}=[name={USERNAME},password={PASSWORD}]" for bits in (256, 512)]
        cluster = f"A{os.urandom(10).hex()}A"
        tool = ["kafka.tools.StorageTool", "format", "-t", cluster, "-c", properties, *users]
        done = subprocess.run([*java, *_LIGHT_JVM, *tool], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def _use_zookeeper(self, java, settings):
        """It takes the controller's port. Returns the broker's settings."""
        port, config = self._controller_port, self.folder / "zookeeper.properties"
        config.write_text(
            f"dataDir={self.folder / 'zookeeper'}\nclientPortAddress=127.0.0.1\nclientPort={port}\n"
            "tickTime=200\nmaxSessionTimeout=60000\nadmin.enableServer=false\nforceSync=no\n"
        )
        self._zookeeper = Process(
            [*java, *_LIGHT_JVM, "org.apache.zookeeper.server.ZooKeeperServerMain", config],
            self.folder / "zookeeper.log",
            ready=lambda: listening(port),
        )
        return {name: value for name, value in settings.items() if name not in _KRAFT_ONLY} | {
            "broker.id": 1,
            "listeners": settings["listeners"].rpartition(",CONTROLLER:")[0],
            "zookeeper.connect": f"127.0.0.1:{port}",
            "zookeeper.connection.timeout.ms": 60_000,
            "zookeeper.session.timeout.ms": _ZOOKEEPER_SESSION * 1000,
            "authorizer.class.name": "kafka.security.authorizer.AclAuthorizer",
        }

    def _issue_certificates(self):
        import trustme
        from cryptography.hazmat.primitives import serialization as pem

        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca)
        client, broker = authority.issue_cert("client.test"), authority.issue_cert("127.0.0.1")
        client.cert_chain_pems[0].write_to_path(self.cert)
        client.private_key_pem.write_to_path(self.key)
        key = pem.load_pem_private_key(broker.private_key_pem.bytes(), None)
        pkcs8 = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
        # In the settings themselves, since Kafka 2.8 takes a key from a file only if it is encrypted.
        parts = {"key": pkcs8, "certificate.chain": broker.cert_chain_pems[0].bytes()}
        self._keystore = {
            f"ssl.keystore.{name}": data.decode().replace("\n", "\\n") for name, data in parts.items()
        }

    def _properties(self):
        clients = f"PLAINTEXT://{self.address},SSL://{self.tls_address},SASL_SSL://{self.sasl_address}"
        controller = f"127.0.0.1:{self._controller_port}"
        more = self._listeners.items()
        bound = "".join(f",{name}://127.0.0.1:{port}" for name, (_, port, _) in more)
        advertised = "".join(f",{name}://127.0.0.1:{port}" for name, (_, _, port) in more)
        protocols = "".join(f",{name}:{protocol}" for name, (protocol, _, _) in more)
        return {
            "process.roles": "broker,controller",
            "node.id": 1,
            "log.dirs": self.data,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{clients}{bound},CONTROLLER://{controller}",
            "advertised.listeners": clients + advertised,
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL,"
            f"CONTROLLER:PLAINTEXT{protocols}",
            "ssl.keystore.type": "PEM",
            **self._keystore,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca,
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": PLAIN_USERS,
            "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": _SCRAM,
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": _SCRAM,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found": "true",
            "super.users": "User:ANONYMOUS",
            # On, as Kafka ships, so that tests notice a lookup that creates a topic.
            "auto.create.topics.enable": "true",
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            # A killed broker can't register again until its last session has run out.
            "broker.session.timeout.ms": 4000,
            "broker.heartbeat.interval.ms": 300,
            "controller.quorum.append.linger.ms": 1,
            "log.cleaner.backoff.ms": 200,
            "log.cleaner.dedupe.buffer.size": 4 << 20,
            "log.index.size.max.bytes": 1 << 20,
            "quota.window.num": 3,
            "num.network.threads": 2,
            "num.io.threads": 4,
            "background.threads": 2,
            **self._settings,
        }
