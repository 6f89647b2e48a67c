"""What is particular to a JetStream source. tests/conformance has what it shares with the others."""

import asyncio
import dataclasses
import subprocess
import sys

import pytest

from sidecar.connectors import registry
from sidecar.connectors.nats import pulls
from sidecar.connectors.nats import source as source_module
from sidecar.connectors.nats.connection import Connection
from tests.support.intake import Intake, eventually, running, source_spec
from tests.support.nats import NatsServer, NatsSourceRig
from tests.support.rigs import Out

MIB = 1024 * 1024


def source_on(rig, **changes):
    return registry.make_source(source_spec(dataclasses.replace(rig.endpoint, **changes)))


@pytest.fixture
def sent(monkeypatch):
    """Each write to a server."""
    writes, send = [], Connection.send
    monkeypatch.setattr(Connection, "send", lambda self, data: (writes.append(data), send(self, data)))
    return writes


def pull_count(writes):
    return b"".join(writes).count(b"MSG.NEXT")


async def test_a_missing_durable_is_created_without_caps(nats_server):
    rig = NatsSourceRig(nats_server, durable=False)
    rig.publish([b"other"], f"{rig.stream}.other")
    rig.publish([b"ours"])
    async with running(source_on(rig, subject=rig.subject)) as intake:
        assert (await intake.wait_for(1))[0].body == b"ours"
    expected = {"ack_policy": "explicit", "ack_wait": 30 * 10**9, "max_deliver": -1, "max_ack_pending": -1}
    assert expected.items() <= rig.consumer()["config"].items()


async def test_replicas_that_start_together_share_one_new_durable(nats_server):
    rig = NatsSourceRig(nats_server, durable=False, retention="workqueue")
    sources = [source_on(rig) for _ in range(4)]
    await asyncio.gather(*(source.open() for source in sources))
    await asyncio.gather(*(source.close() for source in sources))
    assert nats_server.api(f"CONSUMER.NAMES.{rig.stream}")["consumers"] == ["sidecar"]


async def test_a_header_named_status_is_only_a_header(nats_source):
    published = [Out(b"", headers=(("Status", code),)) for code in (b"404", b"408", b"100", b"503", b"ok")]
    nats_source.publish([b"before", *published, b"after"])
    async with running(source_on(nats_source)) as intake:
        messages = await intake.wait_for(7)
    assert [tuple(message.headers) for message in messages] == [(), *(out.headers for out in published), ()]


async def test_bytes_that_are_not_utf8_and_repeated_headers_survive(nats_source):
    subject = nats_source.stream.encode() + b".caf\xe9\x0b"
    headers = (("a", b"1"), ("A", b"2"), ("a", b"\xff\xfe: x "), ("n\udce9", b""), ("no colon", None))
    body = b"\r\nMSG x 1 2\r\nno\r\n"
    nats_source.publish([Out(body, headers=headers)], subject)
    nats_source.publish([b"next"])
    async with running(source_on(nats_source)) as intake:
        odd, following = await intake.wait_for(2)
    assert (odd.subject.encode("utf-8", "surrogateescape"), tuple(odd.headers)) == (subject, headers)
    assert (odd.body, following.body) == (body, b"next")


async def test_the_newer_form_of_reply_subject_is_understood(tmp_path, nats_server):
    nats_server.skip_before(2, 14)
    with NatsServer(tmp_path, "feature_flags { js_ack_fc_v2: true }") as server:
        rig = NatsSourceRig(server)
        rig.publish([b"one", b"two"])
        source = source_on(rig)
        async with running(source) as intake:
            messages = await intake.wait_for(2)
            assert messages[0].handle.reply.count(b".") > 8
            source.ack(messages[0])
        assert [(message.position, message.deliveries) for message in messages] == [(1, 1), (2, 1)]
        assert rig.unsettled() == 1


async def test_a_backlog_of_large_messages_overshoots_the_room_by_one_at_most(nats_source):
    nats_source.publish([bytes(MIB)] * 8 + [b"small"] * 50)
    async with running(source_on(nats_source), Intake(size=3 * MIB + 1000)) as intake:
        await intake.wait_for(4)
        await eventually(lambda: nats_source.consumer()["num_waiting"] == 0, "pulls to end")
        assert nats_source.consumer()["num_ack_pending"] == 4
        intake.grant(size=8 * MIB)
        assert {message.deliveries for message in await intake.wait_for(58)} == {1}


async def test_room_that_frees_one_message_at_a_time_is_pulled_in_batches(nats_source, sent):
    nats_source.publish([b"x"] * 400)
    source = source_on(nats_source)
    async with running(source, Intake(messages=64)) as intake:
        for index in range(400):
            await eventually(lambda: len(intake.messages) > index, "a message", every=0)  # noqa: B023
            source.ack(intake.messages[index])
            intake.grant(1)
            await asyncio.sleep(0)
    assert nats_source.unsettled() == 0
    assert pull_count(sent) < 100
    assert len(sent) < 200


async def test_one_standing_pull_serves_messages_as_they_come(nats_source, sent, monkeypatch):
    monkeypatch.setattr(pulls, "EXPIRY", 120)
    async with running(source_on(nats_source)) as intake:
        for count in range(1, 6):
            nats_source.publish([b"x"])
            await intake.wait_for(count)
    assert pull_count(sent) == 1


async def test_a_pull_lapses_when_the_room_is_gone_and_none_follows(nats_source):
    async with running(source_on(nats_source)) as intake:
        await eventually(lambda: nats_source.consumer()["num_waiting"] == 1, "a pull")
        intake.full.add(None)
        await eventually(lambda: nats_source.consumer()["num_waiting"] == 0, "it to lapse")
        nats_source.publish([b"waits"])
        await eventually(lambda: nats_source.consumer()["num_pending"] == 1, "it to wait at the server")


async def test_the_consumers_limits_on_a_pull_are_kept(nats_server):
    rig = NatsSourceRig(nats_server, max_batch=3, max_bytes=1000, max_expires=0.2)
    rig.publish([b"x"] * 10 + [bytes(5000), b"last"])
    async with running(source_on(rig)) as intake:
        await intake.wait_for(12)
    assert intake.troubles == []


async def test_a_consumer_that_keeps_refusing_pulls_is_reported(nats_server):
    rig = NatsSourceRig(nats_server, max_waiting=1)
    async with running(source_on(rig)) as first:
        await eventually(lambda: rig.consumer()["num_waiting"] == 1, "the first pull")
        async with running(source_on(rig)) as second:
            await eventually(lambda: "MaxWaiting" in str(first.troubles + second.troubles), "the report")


async def test_a_redelivery_of_a_held_message_is_not_offered_and_the_new_ack_wait_is_followed(
    nats_server, monkeypatch
):
    monkeypatch.setattr(source_module, "CHECK_INTERVAL", 120)
    rig = NatsSourceRig(nats_server, ack_wait=600)
    rig.publish([b"held"])
    source = source_on(rig)
    async with running(source) as intake:
        [message] = await intake.wait_for(1)
        rig.set_consumer(ack_wait=0.6)
        await eventually(lambda: source._binding.ack_wait == 0.6, "a redelivery to prompt a look")
        source.defer(message, 0)
        again = (await intake.wait_for(2))[1]
        assert again.deliveries > 2  # The redelivery between the two was never offered.
        source.ack(again)
    assert (len(intake.messages), rig.unsettled()) == (2, 0)


async def test_no_keep_alive_follows_a_deferral(nats_server, sent):
    """One would replace the delay by the ack wait."""
    rig = NatsSourceRig(nats_server, ack_wait=0.6)
    rig.publish([b"deferred", b"held"])
    source = source_on(rig)
    async with running(source) as intake:
        source.defer((await intake.wait_for(2))[0], 600)

        def after_the_nak():
            return b"".join(sent).partition(b"-NAK")[2]

        await eventually(lambda: after_the_nak().count(b"+WPI") >= 4, "keep-alives")
        assert {line.split(b".")[5] for line in after_the_nak().split() if b"$JS.ACK" in line} == {b"2"}
        assert not await source.drained()


async def test_close_hands_back_at_once_even_messages_that_were_on_their_way(nats_server):
    rig = NatsSourceRig(nats_server, ack_wait=600)
    async with running(source_on(rig)) as intake:
        await eventually(lambda: rig.consumer()["num_waiting"] == 1, "a pull")
        intake.task.cancel()
        rig.publish([b"x"] * 200)  # Blocks the loop, so these are in the socket when `run` stops.
    async with running(source_on(rig)) as intake:
        assert len({message.id for message in await intake.wait_for(200)}) == 200


@pytest.mark.parametrize("confirm", [True, False])
async def test_an_ack_is_repeated_until_the_server_confirms_it(nats_server, monkeypatch, confirm):
    rig = NatsSourceRig(nats_server, ack_wait=0.6)
    rig.publish([b"given up"])
    source, send, dropped = source_on(rig), Connection.send, []

    def lose_the_first_ack(self, data):
        if not dropped and b"$JS.ACK" in data:
            dropped.append(data)
        else:
            send(self, data)

    monkeypatch.setattr(Connection, "send", lose_the_first_ack)
    async with running(source, Intake(on_offer=lambda message: source.ack(message, confirm))) as intake:
        await eventually(lambda: rig.unsettled() == 0, "the second ack")
    assert (len(dropped), len(intake.messages)) == (1, 1)


async def test_an_error_in_the_engine_comes_out_of_run(nats_source):
    nats_source.publish([b"x"])
    with pytest.raises(ZeroDivisionError):
        async with running(source_on(nats_source), Intake(on_offer=lambda _: 1 / 0)) as intake:
            await intake.wait_for(2)


def test_aiohttp_is_not_loaded_for_nats_and_can_still_be_imported():
    code = "import sys, sidecar.connectors.nats.source; print('aiohttp' in sys.modules); import aiohttp"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"False\n"
