"""A broker that throttles its client answers a fetch with no partitions at all."""

import struct

import pytest
from aiokafka.protocol.admin import DescribeClientQuotasRequest
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Array, Boolean, Int32, Int64, Schema, String

from sidecar.connectors.kafka import scan
from sidecar.connectors.kafka.fetch import fetch
from tests.support.kafka import KafkaSinkRig
from tests.support.kafka_server import USERNAME
from tests.support.kafka_trials import read_all, with_sasl
from tests.support.processes import wait_until

TEXT = String("utf-8")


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

    def __init__(self, rate):
        self.rate = rate

    def build(self, version):
        [bits] = struct.unpack(">q", struct.pack(">d", self.rate))
        return version([([("user", USERNAME)], [("consumer_byte_rate", bits, not self.rate)])], False)


@pytest.fixture
def quota(kafka_server):
    """Less than a megabyte in the broker's window of two seconds."""

    def set_to(rate):
        kafka_server.request(SetQuota(rate))
        question = DescribeClientQuotasRequest([("user", 0, USERNAME)], False)
        wait_until(lambda: bool(kafka_server.request(question).entries) == bool(rate), "the quota")

    set_to(300_000)
    yield
    set_to(0)


async def test_the_reader_waits_out_a_quota(kafka_server, quota, monkeypatch):
    rig, answers = KafkaSinkRig(kafka_server), []
    kafka_server.produce(rig.topic, [b"x" * 50_000] * 21)

    async def watched(*question):
        answers.append(await fetch(*question))
        return answers[-1]

    monkeypatch.setattr(scan, "fetch", watched)
    assert len(await read_all(rig, **with_sasl(kafka_server))) == 21
    assert [] in answers, "the broker never throttled it"
