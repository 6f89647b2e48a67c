"""Every source, held to the rules of `sidecar.ports.Source`."""

import asyncio
import json
import re
import time

import pytest

from sidecar.connectors import registry
from sidecar.ports import Unavailable
from tests.support.intake import Intake, eventually, policy_for, running, source_spec
from tests.support.matrix import SOURCES, remote_sources, sources
from tests.support.rigs import Out
from tests.support.scenes import counted_by, has_receipts, own_headers

every_source = sources(memory=True)
QUIET = 0.4  # How long to watch for something that must not happen.


def connect(rig, name="main"):
    return registry.make_source(source_spec(rig.endpoint, name))


def numbered(count):
    return [b'{"n":%d}' % n for n in range(count)]


def counts(rig):
    return counted_by(rig) == "broker"


def acking(connector, **room):
    return Intake(on_offer=connector.ack, **room)


async def settled(rig, left=0):
    """A broker's count can trail the publications and acks that it has confirmed."""
    await eventually(lambda: rig.unsettled() == left, f"the broker to have {left} unsettled", every=0.1)


async def drained(connector):
    await eventually(connector.drained, "the source to be drained", every=0.1)


@every_source
async def test_it_offers_each_message_once_and_an_ack_settles_it_for_good(source, tmp_path):
    bodies = [*numbered(24), ' {"padded": "é\u2028😀"} '.encode()]
    began = time.time()
    source.publish(bodies)
    connector = connect(source)
    async with running(connector) as intake:
        spec = source_spec(source.endpoint)
        assert await connector.review(spec, policy_for(spec, tmp_path)) == []
        messages = await intake.wait_for(len(bodies))
        origins = [connector.origin(message) for message in messages]
        for index, message in enumerate(messages):
            connector.ack(message, confirm=index % 2 == 0)
        await drained(connector)
        assert await connector.lag() in (0, None)

    assert sorted(intake.bodies) == sorted(bodies)
    assert len({message.id for message in messages}) == len(bodies)
    assert len({json.dumps(dict(origin)) for origin in origins}) == len(bodies)
    assert {origin["type"] for origin in origins} == {source.endpoint.type}
    for message in messages:
        assert re.fullmatch(r"[A-Za-z0-9._:-]+", message.id)
        assert type(message.body) is bytes
        assert message.deliveries == (1 if counts(source) else 0)
        if "memory" not in source.kind:
            assert message.subject
        if "replicas" in source.can:
            assert began - 5 < message.timestamp < time.time() + 5
    assert not any(intake.troubles)
    assert source.unsettled() == 0

    source.publish([b"later"])
    async with running(connect(source)) as intake:
        await intake.wait_for(1)
    assert intake.bodies == [b"later"]
    assert intake.messages[0].id not in {message.id for message in messages}


@every_source
async def test_open_takes_nothing(source):
    source.publish(numbered(3))
    await settled(source, left=3)
    connector = connect(source)
    try:
        await connector.open()
        assert await connector.lag() in (3, None)
        assert not await connector.drained()
    finally:
        await connector.close()

    assert source.unsettled() == 3
    async with running(connect(source)) as intake:
        assert {message.deliveries for message in await intake.wait_for(3)} <= {0, 1}
    assert set(SOURCES[source.kind].split()) == source.can
    assert connector.traits.can_defer(1.0) == ("leases" in source.can)
    assert connector.leases or not counts(source)
    assert connector.shared or "replicas" not in source.can


@every_source
async def test_it_offers_only_as_many_messages_as_there_is_room_for(source):
    source.publish(numbered(30))
    async with running(connect(source), Intake(messages=0)) as intake:
        await asyncio.sleep(QUIET)
        assert intake.messages == []
        intake.grant(3)
        await intake.wait_for(3)
        await asyncio.sleep(QUIET)
        assert len(intake.messages) == 3
        intake.grant(100)
        await intake.wait_for(30)
    assert sorted(intake.bodies) == sorted(numbered(30))


@every_source
async def test_it_stops_when_the_room_in_bytes_is_used_up_and_one_large_message_still_passes(source):
    bodies = [b"%03d" % n + b"x" * 50_000 for n in range(48)]
    source.publish(bodies)
    async with running(connect(source), Intake(size=100)) as intake:
        await intake.wait_for(1)
        await asyncio.sleep(QUIET)
        # SQS gives ten at a time, and tells no size beforehand.
        assert len(intake.messages) <= (10 if "sqs" in source.kind else 1)
        intake.grant(size=1 << 30)
        await intake.wait_for(48)
    assert sorted(intake.bodies) == bodies


@every_source
async def test_close_hands_back_what_is_held_under_the_same_id_whatever_the_source_is_called(source):
    source.publish([Out(body, partition=0) for body in (b"first", b"held", b"third")])
    connector = connect(source)
    async with running(connector) as intake:
        offered = {message.body: message for message in await intake.wait_for(3)}
        connector.ack(offered[b"first"])
        connector.ack(offered[b"third"], confirm=True)

    await settled(source, left=1 if has_receipts(source) else 2)
    connector = connect(source, "renamed")
    async with running(connector, acking(connector)) as intake:
        await intake.wait_for(1)
        await drained(connector)
    knows_each_ack = has_receipts(source) or source.kind == "kafka"
    assert intake.bodies == ([b"held"] if knows_each_ack else [b"held", b"third"])
    assert intake.messages[0].id == offered[b"held"].id
    assert intake.messages[0].deliveries == (2 if counts(source) else 0)
    assert source.unsettled() == 0


@every_source
async def test_acks_work_inside_offer_and_after_run_is_cancelled(source):
    source.publish([Out(body, partition=0) for body in numbered(6)])
    connector = connect(source)
    held = []
    intake = Intake(on_offer=lambda message: connector.ack(message) if held else held.append(message))
    async with running(connector, intake):
        await intake.wait_for(6)
        await intake.stop()
        assert source.unsettled() >= 1
        connector.ack(held[0])
        await settled(source)  # Without waiting for `close`: a kill must not repeat everything.


@sources("leases", memory=True)
async def test_a_held_message_outlasts_its_lease_even_after_run_is_cancelled(source):
    source.publish([b"slow"])
    connector = connect(source)
    async with running(connector) as intake:
        [message] = await intake.wait_for(1)
        await intake.stop()
        async with running(connect(source)) as rival:
            await asyncio.sleep(source.lease * 1.5)
            connector.ack(message)
            await settled(source)
    assert (intake.bodies, rival.bodies) == ([b"slow"], [])


@sources("leases", memory=True)
async def test_a_deferred_message_comes_again_after_the_delay_with_a_higher_count(source):
    source.publish([b"again"])
    connector = connect(source)
    async with running(connector) as intake:
        [first] = await intake.wait_for(1)
        deferred = time.monotonic()
        connector.defer(first, 1.0)
        assert not await connector.drained()
        _, second = await intake.wait_for(2)
        assert time.monotonic() - deferred >= 0.95
        assert (second.id, second.body, second.deliveries) == (first.id, b"again", 2)
        connector.ack(second)
        await drained(connector)
    assert source.unsettled() == 0


@every_source
async def test_awkward_messages_arrive_exactly_as_published(source):
    awkward = {
        "keys": Out(b"keyed", key=b"\xff\x00k" if "binary" in source.can else b"key-1"),
        "headers": Out(b"headed", headers=(("Mixed-Case", b"a b"), ("under_score", "é".encode()))),
        "tombstones": Out(None, key=b"gone"),
        "binary": Out(b"\x00\xff\xfe\x80"),
        "empty": Out(b""),
    }
    outs = [out for need, out in awkward.items() if need in source.can]
    outs.append(Out(b"x" * min(source.largest, 2_000_000)))
    async with running(connect(source)) as intake:
        source.publish(outs)  # After the start, so it must also notice new messages.
        offered = {message.body: message for message in await intake.wait_for(len(outs))}

    assert offered.keys() == {out.body for out in outs}
    for out in outs:
        assert sorted(own_headers(source, offered[out.body].headers)) == sorted(out.headers)
        if out.key or source.kind != "sqs_fifo":
            assert offered[out.body].key == out.key


@every_source
async def test_close_is_safe_in_any_state_and_a_late_ack_does_not_raise(source):
    await connect(source).close()
    source.publish([b"held"])
    connector = connect(source)
    async with running(connector) as intake:
        [message] = await intake.wait_for(1)
    connector.ack(message)
    await connector.close()
    await eventually(lambda: len(asyncio.all_tasks()) == 1, lambda: f"tasks to end: {asyncio.all_tasks()}", 5)


@sources("partitions", memory=True)
async def test_a_partition_without_room_holds_up_no_other_and_each_keeps_its_order(source):
    source.publish([Out(b"probe", partition=0)])
    async with running(connect(source)) as intake:
        [probe] = await intake.wait_for(1)
        assert probe.partition in intake.assigned
        intake.full.add(probe.partition)
        await asyncio.sleep(QUIET)
        source.publish([Out(b"%d-%02d" % (p, n), partition=p) for n in range(20) for p in (0, 1)])
        await intake.wait_for(21)
        assert intake.bodies[1:] == [b"1-%02d" % n for n in range(20)]
        intake.full.clear()
        intake.grant()
        await intake.wait_for(41)
    assert intake.bodies[21:] == [b"0-%02d" % n for n in range(20)]


@sources("keys", memory=True)
async def test_one_key_arrives_in_order(source):
    source.publish([Out(body, key=b"k", partition=0) for body in numbered(25)])
    connector = connect(source)
    async with running(connector, acking(connector)) as intake:
        await intake.wait_for(25)
    assert intake.bodies == numbered(25)


@remote_sources
async def test_a_broker_that_is_away_is_an_outage(source, unreachable):
    connector = registry.make_source(source_spec(unreachable(source)))
    with pytest.raises(Unavailable, match=r"\w"):
        await asyncio.wait_for(connector.open(), 30)
    await connector.close()
