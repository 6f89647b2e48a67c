"""A broker throttles a client by leaving its requests unread, and answers a fetch with no partitions."""

import contextlib
import struct
import time

import pytest
from aiokafka.protocol.admin import DescribeClientQuotasRequest
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Array, Boolean, Int32, Int64, Schema, String

from sidecar.connectors.kafka import scan
from sidecar.connectors.kafka.fetch import fetch
from tests.support.kafka import KafkaSinkRig, KafkaSourceRig
from tests.support.kafka_server import PASSWORD, THROTTLED_USERNAME
from tests.support.kafka_trials import numbered, read_all, with_sasl
from tests.support.processes import unique, wait_until
from tests.support.scenes import GIVEN_UP, bodies_of

TEXT = String("utf-8")
# These set and remove the quotas of one user on the shared broker, so they take turns.
sets_the_users_quota = pytest.mark.xdist_group("throttled_user")


class Altered(Response):
    API_KEY, API_VERSION = 49, 0
    SCHEMA = Schema(("throttle", Int32))


class AlterV0(RequestStruct):
    API_KEY, API_VERSION, RESPONSE_TYPE = 49, 0, Altered
    ENTITY = Array(("type", TEXT), ("name", TEXT))
    CHANGES = Array(("key", TEXT), ("float_bits", Int64), ("remove", Boolean))
    SCHEMA = Schema(("entries", Array(("entity", ENTITY), ("changes", CHANGES))), ("only_validate", Boolean))


class SetQuota(Request[AlterV0]):
    API_KEY = 49

    def __init__(self, entity, key, rate):
        self.entity, self.key, self.rate = entity, key, rate

    def build(self, version):
        [bits] = struct.unpack(">q", struct.pack(">d", self.rate))
        return version([([self.entity], [(self.key, bits, not self.rate)])], False)


@contextlib.contextmanager
def limited(server, kind, name, key, rate):
    """The broker's window is two seconds."""

    def set_to(rate):
        server.request(SetQuota((kind, name), key, rate))
        question = DescribeClientQuotasRequest([(kind, 0, name)], False)
        wait_until(lambda: bool(server.request(question).entries) == bool(rate), "the quota")

    set_to(rate)
    try:
        yield
    finally:
        set_to(0)


@pytest.fixture
def quota(kafka_server):
    with limited(kafka_server, "user", THROTTLED_USERNAME, "consumer_byte_rate", 300_000):
        yield


def as_throttled_user(sink):
    auth = {"mechanism": "plain", "username": THROTTLED_USERNAME, "password": PASSWORD}
    security = {"servers": sink.server.sasl_address, "tls": {"ca": sink.server.ca}, "auth": auth}
    # Shorter than the quota's waits, and long enough for a write on a busy machine.
    return sink.policy | security | {"timeout": "6s"}


@sets_the_users_quota
def test_a_sink_over_its_quota_says_so_and_stores_each_letter_once(sidecar, app, kafka_sink):
    server, app.script = kafka_sink.server, lambda request: 422
    source = sidecar.lines([b"%04d" % number * 500 for number in range(300)])
    policy = sidecar.policy(source, sink=as_throttled_user(kafka_sink), limit=False)
    with limited(server, "user", THROTTLED_USERNAME, "producer_byte_rate", 50_000):
        run = sidecar.drain(policy)
    assert len(kafka_sink.letters()) == 300
    assert "over its quota" in run.output()


@sets_the_users_quota
def test_a_letter_that_waits_out_a_quota_longer_than_the_timeout_is_stored_once(
    sidecar, app, file_source, kafka_sink
):
    """A request that was given up stays in the broker's socket, and is stored when the wait ends."""
    server, app.script = kafka_sink.server, lambda request: 422
    run = sidecar.start(sidecar.policy(file_source, sink=as_throttled_user(kafka_sink), limit=False))
    with limited(server, "user", THROTTLED_USERNAME, "producer_byte_rate", 50_000):
        file_source.publish([b"x" * 500_000])  # Ten seconds' worth.
        run.wait_metric(GIVEN_UP, 1)
        over = time.monotonic() + 11
        file_source.publish([b"waits"])
        run.wait_metric(GIVEN_UP, 2)
        run.wait_for(lambda: time.monotonic() > over, "the broker to read the first connection again")
    assert [len(body) for body in bodies_of(kafka_sink.letters())] == [5, 500_000]


def test_a_quota_on_the_client_id_is_logged_though_nothing_fails(sidecar, app, kafka_sink):
    name, app.script = unique("billing"), lambda request: 422
    policy = sidecar.policy(sidecar.lines([b"x" * 30_000]), sink=kafka_sink.policy | {"client_id": name})
    with limited(kafka_sink.server, "client-id", name, "producer_byte_rate", 10_000):
        assert sidecar.drain(policy).events("quota_exceeded")


@sets_the_users_quota
async def test_the_reader_waits_out_a_quota(kafka_server, quota, monkeypatch):
    rig, answers = KafkaSinkRig(kafka_server), []
    kafka_server.produce(rig.topic, [b"x" * 50_000] * 21)

    async def watched(*question):
        answers.append(await fetch(*question))
        return answers[-1]

    monkeypatch.setattr(scan, "fetch", watched)
    assert len(await read_all(rig, **with_sasl(kafka_server, username=THROTTLED_USERNAME))) == 21
    assert [] in answers, "the broker never throttled it"


def test_a_source_over_its_quota_says_so_and_reads_on_with_no_outage(sidecar, app, kafka_server):
    rig, name = KafkaSourceRig(kafka_server, 1), unique("orders")
    bodies = [body + b"x" * 50_000 for body in numbered("record", range(21))]
    rig.publish(bodies)
    with limited(kafka_server, "client-id", name, "consumer_byte_rate", 300_000):
        run = sidecar.drain(sidecar.policy(rig.policy | {"client_id": name}))
    assert sorted(app.bodies) == sorted(bodies)
    assert (len(run.events("quota_exceeded")), run.events("outage_started")) == (1, [])
