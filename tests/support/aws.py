"""S3 on MinIO, SQS on moto's emulator, and rigs on them. The servers also work outside pytest."""

import json
import os
import sys
import urllib.request
from functools import cached_property
from pathlib import Path

import pytest

from tests.support.processes import Process, find_program, free_port, unique
from tests.support.rigs import LEASE, Out, SinkRig, SourceRig, StoreRig

ACCESS_KEY = "testing"
SECRET_KEY = "testing-secret"
REGION = "us-east-1"
SQS_LARGEST = 1024 * 1024

# What a child needs to reach these servers and nothing else. tests/conftest.py sets the same.
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": ACCESS_KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
    "AWS_DEFAULT_REGION": REGION,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


class _Server(Process):
    """Use it in a `with`, or call `start`. After `kill`, `start` brings it back on the same port."""

    service: str
    durable = False  # Whether what it stores outlives a restart.

    def __init__(self, folder, port):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def _run(self, command, health, env=None):
        self._health = health
        log = self.folder / f"{self.service}.log"
        Process.__init__(self, command, log, ready=self._answers, env=ENVIRONMENT | (env or {}))

    def _run_moto(self):
        launcher = Path(__file__).with_name("moto_server.py")
        self._run([sys.executable, "-P", launcher, "-H", "127.0.0.1", "-p", self.port], "/moto-api/")

    def _answers(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            direct.open(self.url + self._health, timeout=10).close()
        except OSError:
            return False
        return True

    def restart(self):
        self.kill()
        return self.start()

    def client_for(self, service, region=REGION):
        import boto3
        from botocore.config import Config

        return boto3.Session(ACCESS_KEY, SECRET_KEY, region_name=region).client(
            service, endpoint_url=self.url, config=Config(proxies={}, max_pool_connections=32)
        )

    @cached_property
    def client(self):
        """A boto3 client, safe to share between threads."""
        return self.client_for(self.service)


class S3Server(_Server):
    """MinIO, or moto's server where MinIO isn't installed. `minio` tells which."""

    service = mark = "s3"

    def __init__(self, folder, port=None):
        super().__init__(folder, port)
        minio = find_program("minio")
        self.minio = self.durable = minio is not None
        if not minio:
            self._run_moto()
            return
        command = [minio, "server", self.folder / "data", "--address", f"127.0.0.1:{self.port}"]
        settings = {
            "MINIO_ROOT_USER": ACCESS_KEY,
            "MINIO_ROOT_PASSWORD": SECRET_KEY,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }
        self._run([*command, "--certs-dir", self.folder / "certs"], "/minio/health/cluster", settings)


class SqsServer(_Server):
    """moto's server. It keeps messages in memory: after a restart its queues are back, but empty."""

    service = mark = "sqs"

    def __init__(self, folder, port=None):
        super().__init__(folder, port)
        self._queues = {}
        self._run_moto()

    def start(self):
        super().start()
        for name, attributes in self._queues.items():
            self.client.create_queue(QueueName=name, Attributes=attributes)
        return self

    def create_queue(self, name, **attributes):
        self._queues[name] = {key: str(value) for key, value in attributes.items()}
        return self.client.create_queue(QueueName=name, Attributes=self._queues[name])["QueueUrl"]

    def delete_queue(self, url):
        del self._queues[url.rpartition("/")[2]]
        self.client.delete_queue(QueueUrl=url)


class _Bucket:
    def __init__(self, server, prefix="", bucket=None):
        self.server = server
        self.client = server.client
        self.bucket = bucket or unique("bucket")
        self.prefix = prefix
        self.policy = {"type": "s3", "bucket": self.bucket, "endpoint": server.url, "region": REGION}
        if prefix:
            self.policy["prefix"] = prefix
        self.client.create_bucket(Bucket=self.bucket)

    @property
    def endpoint(self):
        from sidecar.policy.endpoints import S3Bucket

        return S3Bucket(bucket=self.bucket, prefix=self.prefix, endpoint=self.server.url, region=REGION)

    def put(self, key, data):
        """Returns the object's version, in a bucket that keeps versions."""
        return self.client.put_object(Bucket=self.bucket, Key=self.prefix + key, Body=data).get("VersionId")

    def delete(self, key):
        return self.client.delete_object(Bucket=self.bucket, Key=self.prefix + key).get("VersionId")

    def objects(self):
        """Everything in the bucket, by its whole key."""
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket)
        keys = [entry["Key"] for page in pages for entry in page.get("Contents", ())]
        return {key: self.client.get_object(Bucket=self.bucket, Key=key)["Body"].read() for key in keys}

    def break_(self):
        if self.server.minio:
            # One rename, so that there is no moment at which the bucket is there without its blobs.
            (self.server.folder / "data" / self.bucket).rename(self.server.folder / self.bucket)
            return
        self._kept = self.objects()
        for key in self._kept:
            self.client.delete_object(Bucket=self.bucket, Key=key)
        self.client.delete_bucket(Bucket=self.bucket)

    def mend(self):
        if self.server.minio:
            (self.server.folder / self.bucket).rename(self.server.folder / "data" / self.bucket)
            return
        self.client.create_bucket(Bucket=self.bucket)
        for key, data in self._kept.items():
            self.client.put_object(Bucket=self.bucket, Key=key, Body=data)


class S3StoreRig(_Bucket, StoreRig):
    pass


class S3SinkRig(_Bucket, SinkRig):
    largest = None

    def __init__(self, server, prefix="dead/", bucket=None):
        super().__init__(server, prefix, bucket)

    def letters(self):
        return _envelopes(self.objects().values())

    def published(self):
        found = []
        for key, body in self.objects().items():
            head = self.client.head_object(Bucket=self.bucket, Key=key)
            headers = {"content-type": head["ContentType"], **head["Metadata"]}
            found.append(
                Out(body, None, tuple((name.lower(), text.encode()) for name, text in headers.items()))
            )
        return found

    def put_raw(self, data):
        self.put(unique("raw") + ".json", data)


class _Queue:
    largest = SQS_LARGEST

    def __init__(self, server, fifo=False, **attributes):
        self.server = server
        self.client = server.client
        self.fifo = fifo
        self.name = unique("queue") + (".fifo" if fifo else "")
        self._attributes = attributes | ({"FifoQueue": "true"} if fifo else {})
        self.url = server.create_queue(self.name, **self._attributes)
        self.policy = {"type": "sqs", "queue_url": self.url, "endpoint": server.url, "region": REGION}

    @property
    def endpoint(self):
        from sidecar.policy.endpoints import SqsQueue

        return SqsQueue(queue_url=self.url, endpoint=self.server.url, region=REGION)

    def attributes(self):
        return self.client.get_queue_attributes(QueueUrl=self.url, AttributeNames=["All"])["Attributes"]

    def configure(self, **attributes):
        self.client.set_queue_attributes(
            QueueUrl=self.url, Attributes={key: str(value) for key, value in attributes.items()}
        )

    def cap_deliveries(self, count):
        """Gives the queue a redrive policy with this `maxReceiveCount`. Returns the queue that it names."""
        target = _Queue(self.server, self.fifo)
        redrive = {"deadLetterTargetArn": target.attributes()["QueueArn"], "maxReceiveCount": count}
        self.configure(RedrivePolicy=json.dumps(redrive))
        return target

    def visible(self):
        return int(self.attributes()["ApproximateNumberOfMessages"])

    def unsettled(self):
        # moto counts the visible and the hidden at different instants, so one reading can miss a message.
        readings = [self.attributes(), self.attributes()]
        states = ("", "NotVisible", "Delayed")
        return max(sum(int(one[f"ApproximateNumberOfMessages{s}"]) for s in states) for one in readings)

    def publish(self, messages):
        batch, size = [], 0
        for message in messages:
            entry = self._entry(message if isinstance(message, Out) else Out(message))
            if len(batch) == 10 or (batch and size + len(entry["MessageBody"]) > SQS_LARGEST // 4):
                self._send(batch)
                batch, size = [], 0
            batch.append(entry | {"Id": str(len(batch))})
            size += len(entry["MessageBody"])
        if batch:
            self._send(batch)

    def _send(self, batch):
        answer = self.client.send_message_batch(QueueUrl=self.url, Entries=batch)
        assert not answer.get("Failed"), answer["Failed"]

    def _entry(self, out):
        entry = {"MessageBody": out.body.decode()}
        if out.headers:
            entry["MessageAttributes"] = {name: _attribute(value) for name, value in out.headers}
        if self.fifo:
            entry["MessageGroupId"] = out.key.decode() if out.key else unique("group")
            entry["MessageDeduplicationId"] = unique("once")
        return entry

    def break_(self):
        self.server.delete_queue(self.url)

    def mend(self):
        self.server.create_queue(self.name, **self._attributes)


class SqsSourceRig(_Queue, SourceRig):
    """Bodies are text, and neither they nor header values may be empty. A header's name can't repeat."""

    def __init__(self, server, fifo=False, lease=LEASE, **attributes):
        super().__init__(server, fifo, VisibilityTimeout=lease, **attributes)
        self.lease = lease
        self.can = frozenset({"leases", "headers", "replicas"} | ({"keys"} if fifo else set()))


class SqsSinkRig(_Queue, SinkRig):
    def bodies(self):
        return [out.body for out in self.published()]

    def published(self):
        """Every visible record, received and put back. In a FIFO queue, the first ten of each group."""
        taken = []
        while found := self.client.receive_message(
            QueueUrl=self.url,
            MaxNumberOfMessages=10,
            VisibilityTimeout=120,
            AttributeNames=["All"],
            MessageAttributeNames=["All"],
        ).get("Messages"):
            taken += found
        for start in range(0, len(taken), 10):
            entries = [
                {"Id": str(index), "ReceiptHandle": message["ReceiptHandle"], "VisibilityTimeout": 0}
                for index, message in enumerate(taken[start : start + 10])
            ]
            self.client.change_message_visibility_batch(QueueUrl=self.url, Entries=entries)
        return list(map(_as_out, taken))

    def letters(self):
        return _envelopes(self.bodies())

    def put_raw(self, data):
        self.publish([data.decode(errors="replace").encode()])


def _as_out(message):
    group = message["Attributes"].get("MessageGroupId")
    headers = tuple(
        (name, value.get("BinaryValue") or value["StringValue"].encode())
        for name, value in message.get("MessageAttributes", {}).items()
    )
    return Out(message["Body"].encode(), group and group.encode(), headers)


def _attribute(value):
    if value.isascii() and value.decode().isprintable():
        return {"DataType": "String", "StringValue": value.decode()}
    return {"DataType": "Binary", "BinaryValue": value}


def _envelopes(records):
    """The records that are dead letters, leaving out what `put_raw` stored."""
    letters = []
    for record in records:
        try:
            value = json.loads(record)
        except ValueError:
            continue
        if isinstance(value, dict) and "reason" in value:
            letters.append(value)
    return letters


@pytest.fixture(scope="session")
def s3_server(shared):
    return shared(S3Server)


@pytest.fixture
def own_s3_server(tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="session")
def sqs_server(shared):
    return shared(SqsServer)


@pytest.fixture
def own_sqs_server(tmp_path_factory):
    with SqsServer(tmp_path_factory.mktemp("sqs")) as server:
        yield server


@pytest.fixture
def s3_store(s3_server):
    return S3StoreRig(s3_server)


@pytest.fixture
def s3_sink(s3_server):
    return S3SinkRig(s3_server)


@pytest.fixture
def sqs_source(sqs_server):
    return SqsSourceRig(sqs_server)


@pytest.fixture
def sqs_fifo_source(sqs_server):
    return SqsSourceRig(sqs_server, fifo=True)


@pytest.fixture
def sqs_sink(sqs_server):
    return SqsSinkRig(sqs_server)


@pytest.fixture
def sqs_fifo_sink(sqs_server):
    return SqsSinkRig(sqs_server, fifo=True)
