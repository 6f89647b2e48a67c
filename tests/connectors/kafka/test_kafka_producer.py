"""Each record once and in order, whatever becomes of a request or its answer on the way to a real broker."""

import asyncio
from types import SimpleNamespace

import pytest
from aiokafka import errors
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.transaction import InitProducerIdRequest

from sidecar.connectors.kafka import outbox, producer
from sidecar.connectors.kafka.cluster import Cluster
from sidecar.ports import Record, TooLarge, Unavailable, Unfit
from tests.support.kafka import KafkaSinkRig
from tests.support.kafka_trials import sink_of


class Wire:
    """`fates` says what becomes of the next produce requests: `lost`, `unanswered` or `slow`."""

    def __init__(self, monkeypatch):
        self.fates, self.lost, self.ids, self.refuses_ids = [], [], 0, False
        self.stored, self.go_on = asyncio.Event(), asyncio.Event()
        self.really_ask = Cluster.ask
        monkeypatch.setattr(Cluster, "ask", lambda *question: self._ask(*question))
        monkeypatch.setattr(producer, "RETRY_DELAY", 0.01)

    async def _ask(self, cluster, node, request, *rest):
        if isinstance(request, InitProducerIdRequest):
            if self.refuses_ids:
                return SimpleNamespace(error_code=errors.ClusterAuthorizationFailedError.errno)
            answer = await self.really_ask(cluster, node, request, *rest)
            self.ids += not answer.error_code
            return answer
        fate = self.fates.pop(0) if self.fates and isinstance(request, ProduceRequest) else None
        if fate == "lost":
            self.lost.append((cluster, node, request))
            raise Unavailable("the connection closed")
        answer = await self.really_ask(cluster, node, request, *rest)
        if fate == "unanswered":
            raise Unavailable("the connection closed")
        if fate == "slow":
            self.stored.set()
            await self.go_on.wait()
        return answer


@pytest.fixture
def wire(monkeypatch):
    return Wire(monkeypatch)


def record(number, key=b"key"):
    return Record(f"r{number}", b"%d" % number, key)


def stored(rig):
    return [int(each.value()) for each in rig.records()]


async def refused(sink, *records):
    results = await asyncio.gather(*map(sink.publish, records), return_exceptions=True)
    assert all(isinstance(result, Unavailable) for result in results)


async def test_retries_store_nothing_twice_and_later_records_never_overtake(kafka_server, wire, monkeypatch):
    monkeypatch.setattr(producer, "TRIES", 5)  # All four faults may strike one partition.
    rig = KafkaSinkRig(kafka_server, 3)
    async with sink_of(rig) as sink:
        await sink.publish(record(0, b"0"))
        wire.fates = ["unanswered", "lost", None, None, "lost", None, None, "unanswered"]
        writes = []
        for number in range(1, 200):
            writes.append(asyncio.create_task(sink.publish(record(number, b"%d" % (number % 5)))))
            await asyncio.sleep(0.001)
        await asyncio.gather(*writes)
    assert wire.lost
    for key in range(5):
        own = [each for each in rig.records() if each.key() == b"%d" % key]
        assert [int(each.value()) for each in own] == list(range(key, 200, 5))
        assert len({each.partition() for each in own}) == 1


async def test_a_record_that_is_published_again_after_an_outage_is_stored_once(kafka_sink, wire):
    async with sink_of(kafka_sink) as sink:
        await sink.publish(record(0))
        wire.fates = ["unanswered", "lost", "lost"]
        await refused(sink, record(1), record(2))
        await sink.publish(record(1))
        await sink.publish(record(2))
        await sink.publish(record(3))
    assert stored(kafka_sink) == [0, 1, 2, 3]


async def test_so_is_one_whose_answer_came_after_its_caller_gave_up(kafka_sink, wire):
    async with sink_of(kafka_sink) as sink:
        await sink.publish(record(0))
        wire.fates = ["slow"]
        first = asyncio.create_task(sink.publish(record(1)))
        await wire.stored.wait()
        first.cancel()
        wire.go_on.set()
        await sink.publish(record(2))
        await sink.publish(record(1))
    assert stored(kafka_sink) == [0, 1, 2]


async def test_a_new_record_is_never_taken_for_a_repeat_of_one_that_was_given_up(kafka_sink, wire):
    async with sink_of(kafka_sink) as sink:
        await sink.publish(record(0))
        wire.fates = ["unanswered", "lost", "lost"]
        await refused(sink, record(1))
        await sink.publish(Record("r1", b"2", b"key"))
    assert stored(kafka_sink) == [0, 1, 2]


async def test_a_request_that_was_given_up_cannot_land_behind_a_later_one(kafka_sink, wire):
    async with sink_of(kafka_sink) as sink:
        await sink.publish(record(0))
        wire.fates = ["lost"] * 3
        await refused(sink, record(1))
        await sink.publish(record(2))
        await wire.really_ask(*wire.lost[0])
    assert stored(kafka_sink) == [0, 2]


async def test_writes_go_on_when_the_broker_expects_other_numbers(kafka_sink):
    async with sink_of(kafka_sink) as sink:
        await sink.publish(record(0))
        [partition] = sink._producer._outboxes.values()
        partition.stamp = partition.stamp._replace(sequence=50)  # As if a new leader lacked the last batches.
        await sink.publish(record(1))
    assert stored(kafka_sink) == [0, 1]


async def test_a_producer_whose_epochs_run_out_takes_a_new_id(kafka_server, wire, monkeypatch):
    monkeypatch.setattr(outbox, "_EPOCHS", 2)
    rig = KafkaSinkRig(kafka_server, config={"max.message.bytes": "2000"})
    async with sink_of(rig) as sink:
        for number in range(4):
            with pytest.raises(TooLarge):
                await sink.publish(Record("large", b"x" * 3000))
            await sink.publish(record(number))
    assert (stored(rig), wire.ids) == ([0, 1, 2, 3], 2)


async def test_without_a_producer_id_it_still_writes_and_says_so(kafka_sink, wire, caplog):
    wire.refuses_ids = True
    async with sink_of(kafka_sink) as sink:
        await sink.publish(record(0))
        await sink.publish(record(1))
    assert stored(kafka_sink) == [0, 1]
    assert caplog.text.count("may be stored twice") == 1


async def test_a_key_waits_for_its_partition_and_a_dead_letter_takes_another(kafka_server, monkeypatch):
    rig, really_refresh = KafkaSinkRig(kafka_server, 2), Cluster.refresh
    async with sink_of(rig) as sink:
        await sink.publish(record(0))
        [home] = [each.partition() for each in rig.records()]

        async def refresh_without_its_leader(cluster):
            await really_refresh(cluster)
            cluster.topics[rig.topic].leaders[home] = -1

        monkeypatch.setattr(Cluster, "refresh", refresh_without_its_leader)
        monkeypatch.setattr(Cluster, "leader", lambda cluster, topic, number: -1 if number == home else node)
        node = sink._producer._cluster.topics[rig.topic].leaders[home]
        with pytest.raises(Unavailable, match="no leader"):
            await sink.publish(record(1))
        for number in range(2, 10):
            await sink.publish(Record("letter", b"%d" % number, b"key", affinity=b"%d" % number))
    assert {int(each.value()): each.partition() for each in rig.records()} == {
        0: home,
        **dict.fromkeys(range(2, 10), 1 - home),
    }


async def test_a_compacted_topic_can_never_hold_a_record_without_a_key(kafka_server):
    async with sink_of(KafkaSinkRig(kafka_server, config={"cleanup.policy": "compact"})) as sink:
        with pytest.raises(Unfit, match="INVALID_RECORD"):
            await sink.publish(record(0, key=None))
