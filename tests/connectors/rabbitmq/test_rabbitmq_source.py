"""What is particular to consuming from RabbitMQ."""

import asyncio
import json
import time
from dataclasses import replace
from unittest.mock import Mock

import aiormq
import pytest

from sidecar.connectors import registry
from sidecar.connectors.rabbitmq import acks
from sidecar.connectors.rabbitmq import source as source_module
from sidecar.ports import Misconfigured, Unavailable
from tests.support.intake import Intake, eventually, policy_for, running, source_spec
from tests.support.processes import unique
from tests.support.systems.rabbitmq import QueueRig, RabbitMqSourceRig


def connect(rig, **changes):
    return registry.make_source(source_spec(replace(rig.endpoint, **changes)))


async def take(rig, count, **changes):
    """Holds that many, and hands them back."""
    async with running(connect(rig, **changes)) as intake:
        return await intake.wait_for(count)


def short(value):
    return bytes([len(value)]) + value


def table(*entries):
    encoded = b"".join(short(name) + field for name, field in entries)
    return len(encoded).to_bytes(4) + encoded


async def test_an_id_hashes_the_message_id_and_the_content_and_is_new_without_one(rabbitmq_source):
    same = (b"a", {"message_id": "1"})
    others = [(b"b", same[1]), (b"a", {"message_id": "2"}), (b"a", same[1] | {"headers": {"h": "v"}})]
    rabbitmq_source.put([same, same, *others, (b"a", {}), (b"a", {})])
    first, second = [[message.id for message in await take(rabbitmq_source, 7)] for _ in range(2)]

    assert first[0] == first[1]
    assert len(set(first)) == 6
    assert second[:5] == first[:5]
    assert not set(second[5:]) & set(first)


async def test_what_is_read_just_before_the_process_lingers_is_offered_once_it_wakes(rabbitmq_source):
    async with running(source := connect(rabbitmq_source)) as intake:
        woke = asyncio.Event()
        intake.linger = lambda: woke.wait() if intake.messages else asyncio.sleep(0)
        rabbitmq_source.put([(b"first", {})])
        await intake.wait_for(1)
        rabbitmq_source.put([(b"second", {})])
        await eventually(lambda: source._arrivals == 2, "the second message to be read")
        assert len(await intake.wait_for(1)) == 1
        woke.set()
        assert [message.body for message in await intake.wait_for(2)] == [b"first", b"second"]


async def test_properties_and_typed_headers_are_shown_as_text(rabbitmq_source):
    headers = {"n": 7, "yes": True, "none": None, "list": [1, "a", {"b": 2}], "x-delivery-count": 9}
    properties = {"content_type": "a/b", "correlation_id": "c", "reply_to": "r", "user_id": "guest"}
    rabbitmq_source.put([(b"", properties | {"headers": headers})])
    [message] = await take(rabbitmq_source, 1)

    shown = dict(message.headers)
    assert json.loads(shown.pop("list")) == [1, "a", {"b": 2}]
    assert shown == {
        "n": b"7",
        "yes": b"true",
        "none": None,
        "content-type": b"a/b",
        "amqp-correlation-id": b"c",
        "amqp-reply-to": b"r",
        "amqp-user-id": b"guest",
    }
    assert (message.timestamp, message.deliveries) == (None, 0)


@pytest.mark.parametrize("quorum", [False, True], ids=["classic", "quorum"])
async def test_messages_that_the_clients_decoder_refuses_come_whole_twice(rabbitmq_server, quorum):
    rig, exchange, nested = RabbitMqSourceRig(rabbitmq_server, quorum), unique("exchange"), b"V"
    rig.bind(exchange)
    for _ in range(3000):
        nested = b"A" + len(nested).to_bytes(4) + nested
    odd = {
        b"nanoseconds": b"\x00\x40" + (1_767_323_045 * 10**9).to_bytes(8),
        b"id": b"\x00\x80" + short(b"\xff\xfe"),
        b"name": b"\x20\x00" + table((b"\xff", b"T" + b"\x7f" * 8)),
        b"deep": b"\x20\x00" + table((b"deep", nested)),
    }
    rig.put(odd.items(), exchange, b"key.\xff")

    for _ in range(2):
        got = {message.body: message for message in await take(rig, 4)}
        assert {message.subject for message in got.values()} == {"key.\udcff"}
        assert got[b"nanoseconds"].timestamp == 1_767_323_045
        assert got[b"id"].headers == [("amqp-message-id", b"\xff\xfe")]
        assert got[b"name"].headers == [("\udcff", b"%d" % int.from_bytes(b"\x7f" * 8))]
        assert [name for name, _ in got[b"deep"].headers] == ["deep"]


async def test_held_messages_hold_up_no_other_and_little_is_kept_from_other_replicas(rabbitmq_source):
    rabbitmq_source.publish(b"%d" % n for n in range(300))
    connector = connect(rabbitmq_source)
    async with running(connector, Intake(messages=10)) as intake:
        for count in range(10, 101, 10):
            await intake.wait_for(count)
            intake.grant(10)  # As when all ten wait for a retry.
        await intake.wait_for(110)
        assert await connector.lag() == 190
        assert len(rabbitmq_source.peek()) >= 180


async def test_large_messages_after_small_ones_wait_at_the_broker_or_in_the_socket(
    rabbitmq_source, monkeypatch
):
    # The client bears 6 s of silence. The broker bears 10 s or more, so a stall of this test ends nothing.
    monkeypatch.setattr(aiormq.Connection, "HEARTBEAT_GRACE_MULTIPLIER", 1)
    rabbitmq_source.publish([b"small"] * 50)
    connector = connect(rabbitmq_source, url=f"{rabbitmq_source.server.url}?heartbeat=5")
    async with running(connector, Intake(messages=100, size=1000, on_offer=connector.ack)) as intake:
        await intake.wait_for(50)
        await eventually(lambda: rabbitmq_source.unsettled() == 0, "the acks")
        await asyncio.to_thread(rabbitmq_source.publish, [b"x" * 1_000_000] * 30)
        await intake.wait_for(51)
        await asyncio.sleep(7)  # Longer than the client bears silence.
        assert connector._waiting_bytes < 8_000_000
        intake.grant(size=1 << 30)
        await intake.wait_for(80)


async def test_a_deleted_queue_ends_the_session_and_is_named(rabbitmq_source):
    rabbitmq_source.publish([b"a"])
    with pytest.raises(Unavailable, match=f"`{rabbitmq_source.queue}` is deleted"):  # noqa: PT012
        async with running(connect(rabbitmq_source)) as intake:
            await intake.wait_for(1)
            rabbitmq_source.delete()
            await asyncio.wait([intake.task], timeout=60)
    with pytest.raises(Unavailable, match=f"no queue '{rabbitmq_source.queue}'"):
        await take(rabbitmq_source, 1)


async def test_a_stream_is_refused(rabbitmq_source):
    name = unique("stream")
    rabbitmq_source.call("Queue.Declare", queue=name, durable=True, arguments={"x-queue-type": "stream"})
    with pytest.raises(Misconfigured, match="is a stream"):
        await take(rabbitmq_source, 1, queue=name)


async def test_handing_back_never_reaches_a_quorum_queues_limit_and_changes_no_message(rabbitmq_server):
    rig, exchange = RabbitMqSourceRig(rabbitmq_server, quorum=True, delivery_limit=0), unique("exchange")
    bystander = QueueRig(rabbitmq_server)
    rig.bind(exchange)
    properties = {"user_id": "guest", "priority": 3, "headers": {"CC": [bystander.queue], "n": 2**40}}
    rig.put([(b"named", properties | {"message_id": "1"}), (b"nameless", {})], exchange, "a.key")
    url = rabbitmq_server.add_user()

    seen = [sorted(await take(rig, 2, url=url), key=lambda message: message.body) for _ in range(4)]

    for count, messages in enumerate(seen, 1):
        for message, first in zip(messages, seen[0], strict=True):
            assert (message.id, message.subject, message.deliveries) == (first.id, "a.key", count)
            assert sorted(message.headers) == sorted(first.headers)
    await eventually(lambda: rig.unsettled() == 2, "the originals' acks")
    assert bystander.unsettled() == 0
    copies = {got.body: got.properties for got in rig.peek()}
    assert (copies[b"named"].priority, copies[b"named"].headers["n"]) == (3, 2**40)
    assert copies[b"nameless"].message_id is None


async def test_without_renewal_the_broker_does_discard(rabbitmq_server):
    rig = RabbitMqSourceRig(rabbitmq_server, quorum=True, delivery_limit=1)
    rig.publish([b"a"])
    assert [(await take(rig, 1, renew=False))[0].deliveries for _ in range(2)] == [1, 2]
    await eventually(lambda: rig.unsettled() == 0, "the discard")


async def test_a_message_that_was_fetched_but_never_offered_spends_no_attempt(rabbitmq_quorum_source):
    rig = rabbitmq_quorum_source
    rig.publish([b"x" * 100] * 8)
    async with running(connect(rig), Intake(messages=8, size=150)) as intake:
        await intake.wait_for(2)
    assert sorted(message.deliveries for message in await take(rig, 8)) == [1] * 6 + [2] * 2


async def test_a_user_who_cannot_renew_is_warned_before_anything_is_read(rabbitmq_quorum_source, tmp_path):
    rig = rabbitmq_quorum_source
    rig.publish([b"a"])
    connector, spec = connect(rig, url=rig.server.add_user(write="")), source_spec(rig.endpoint)
    try:
        await connector.open()
        [warning] = await connector.review(spec, policy_for(spec, tmp_path))
    finally:
        await connector.close()
    assert "delivery limit" in warning
    assert "amq.default" in warning
    assert (await take(rig, 1))[0].deliveries == 1


async def test_a_copy_that_a_full_queue_refuses_loses_nothing(rabbitmq_server):
    rig = RabbitMqSourceRig(rabbitmq_server, quorum=True)
    rig.publish([b"a", b"b", b"c"])
    rig.peek()
    rig.set_policy(max_length=0, overflow="reject-publish")
    async with running(connect(rig)) as intake:
        await intake.wait_for(3)
    assert sorted(intake.bodies) == [b"a", b"b", b"c"]
    assert "not_renewed" in [event for _, event, _ in intake.logs]
    await eventually(lambda: rig.unsettled() == 3, "each to be there once")


async def test_a_new_message_that_carries_a_copys_headers_is_not_taken_for_it(rabbitmq_quorum_source):
    rig = rabbitmq_quorum_source
    rig.put([(b"one", {"message_id": "1"})])
    [original] = await take(rig, 1)
    await eventually(lambda: rig.unsettled() == 1, "the original's ack")
    carried = rig.peek()[0].properties.headers
    rig.put(
        [
            (b"two", {"message_id": "1", "headers": carried}),
            (b"one", {"message_id": "2", "headers": carried}),
            (b"one", {"message_id": "1", "headers": carried | {"retries": 1}}),
        ]
    )
    messages = await take(rig, 4)

    assert len({message.id for message in messages}) == 4
    assert [message.deliveries for message in messages if message.id != original.id] == [1, 1, 1]


@pytest.mark.parametrize("stop_after", [0, 2 * acks._PASSING])
async def test_acks_get_their_time_to_pass_however_late_the_broker_reads_them(stop_after):
    acker = acks.Acker(Mock(), Mock(number=1))
    await acker.send_each(list(range(1, 100)))
    await asyncio.sleep(stop_after)
    began = time.monotonic()
    await asyncio.sleep(1)  # A slow round trip.
    await acker.let_pass()
    assert time.monotonic() - began > 1.2
    assert 1 + acks._PASSING < source_module._LAST_ACKS_TIMEOUT


async def test_many_acks_behind_a_held_message_outlive_a_prompt_stop(rabbitmq_server, monkeypatch):
    monkeypatch.setattr(acks, "_PASSING", 2)  # On a busy machine, the queue's log is slow.
    monkeypatch.setattr(source_module, "_LAST_ACKS_TIMEOUT", 60)
    for _ in range(4):  # It is a race with the queue's log.
        rig = RabbitMqSourceRig(rabbitmq_server, quorum=True)
        rig.publish(b"%d" % n for n in range(100))
        connector = connect(rig, renew=False)
        async with running(connector) as intake:
            messages = await intake.wait_for(100)
            await intake.stop()
            await connector._consumer.catch_up()  # Cancelling, which is now done, would pass acks on.
            for message in messages[1:]:
                connector.ack(message)
        await eventually(lambda rig=rig: rig.unsettled() == 1, "the acks")
