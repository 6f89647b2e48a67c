"""Servers that restart or freeze, and consumers and streams that are deleted, under a running connector."""

import asyncio
import contextlib

import pytest

from sidecar.connectors import registry
from sidecar.connectors.nats import dial
from sidecar.connectors.nats import source as source_module
from sidecar.policy.endpoints import NatsSource
from sidecar.policy.model import SinkSpec
from sidecar.ports import Unavailable
from tests.support.intake import Intake, closing, eventually, running, source_spec
from tests.support.letters import letter
from tests.support.nats import NatsServer, NatsSinkRig, NatsSourceRig
from tests.support.nats_wire import ApiError, Wire
from tests.support.processes import free_port, wait_until


def source_on(rig):
    return registry.make_source(source_spec(rig.endpoint))


def in_trouble(intake):
    return bool(intake.troubles and intake.troubles[-1])


async def test_a_restart_keeps_held_messages_their_ids_and_the_acks_made_meanwhile(own_nats_server):
    rig = NatsSourceRig(own_nats_server, ack_wait=600)
    rig.publish([b"acked meanwhile", b"still held"])
    source = source_on(rig)
    async with running(source) as intake:
        first, held = await intake.wait_for(2)
        own_nats_server.update_stream(rig.stream, description="an edit must not change ids")
        own_nats_server.terminate()
        await eventually(lambda: in_trouble(intake), "the outage")
        with pytest.raises(Unavailable):
            await source.drained()
        source.ack(first)
        own_nats_server.start()
        rig.publish([b"after"])
        source.ack((await intake.wait_for(3))[2])
        await eventually(lambda: rig.unsettled() == 1, "the acks")
        assert intake.bodies == [b"acked meanwhile", b"still held", b"after"]
        assert not in_trouble(intake)
    async with running(source_on(rig)) as intake:
        assert (await intake.wait_for(1))[0].id == held.id


async def test_a_frozen_server_is_noticed_and_work_goes_on_once_it_thaws(own_nats_server, monkeypatch):
    monkeypatch.setattr(dial, "PING_INTERVAL", 0.2)
    rig = NatsSourceRig(own_nats_server, ack_wait=0.6)
    rig.publish([b"held"])
    source = source_on(rig)
    async with running(source) as intake:
        [held] = await intake.wait_for(1)
        monkeypatch.setattr(dial, "CONNECT_TIMEOUT", 0.3)
        own_nats_server.freeze()
        await eventually(lambda: "gave no answer" in str(intake.troubles[-1:]), "the outage")
        own_nats_server.thaw()
        rig.publish([b"after"])
        source.ack((await intake.wait_for(2))[1])
        source.ack(held)
        await eventually(lambda: rig.unsettled() == 0, "the acks")
    assert intake.bodies == [b"held", b"after"]


async def test_close_does_not_wait_for_a_frozen_server(own_nats_server, monkeypatch):
    monkeypatch.setattr(source_module, "_CLOSE_TIMEOUT", 0.1)
    monkeypatch.setattr(dial, "PING_INTERVAL", 600)
    rig = NatsSourceRig(own_nats_server)
    rig.publish([b"held"])
    before = asyncio.all_tasks()
    async with asyncio.timeout(60), running(source_on(rig)) as intake:
        await intake.wait_for(1)
        own_nats_server.freeze()
    await eventually(lambda: asyncio.all_tasks() == before, "its tasks to end")


async def test_a_sink_fails_while_its_server_is_frozen_or_down_and_stores_the_letter_once(own_nats_server):
    rig = NatsSinkRig(own_nats_server)
    async with closing(registry.make_sink(SinkSpec(name="dlq", endpoint=rig.endpoint, timeout=1))) as sink:
        await sink.write(letter("first"))
        own_nats_server.freeze()
        with pytest.raises(Unavailable, match="gave no answer"):
            await sink.write(letter("second"))
        own_nats_server.thaw()
        await eventually(lambda: len(rig.letters()) == 2, "the late write")
        own_nats_server.terminate()
        with pytest.raises(Unavailable):
            await sink.write(letter("second"))
        own_nats_server.start()
        await sink.write(letter("second"))
    assert [stored["id"] for stored in rig.letters()] == ["first", "second"]


async def test_a_deleted_durable_is_made_again_with_its_settings(nats_server):
    rig = NatsSourceRig(
        nats_server, retention="workqueue", ack_wait=600, max_deliver=50, description="theirs"
    )
    settings = rig.consumer()["config"]
    rig.publish([b"held"])
    source = source_on(rig)
    async with running(source) as intake:
        await intake.wait_for(1)
        rig.delete_consumer()
        rig.publish([b"after"])
        for message in await intake.wait_for(2):
            source.ack(message)
    assert intake.bodies == [b"held", b"after"]
    assert (rig.consumer()["config"], rig.stream_messages()) == (settings, 0)
    assert [event for _, event, _ in intake.logs] == ["consumer_recreated"]


async def test_a_durable_that_began_at_new_messages_skips_none_when_made_again(nats_server):
    rig = NatsSourceRig(nats_server, durable=False)
    rig.publish([b"before its time"])
    rig.set_consumer(deliver_policy="new")
    async with running(source_on(rig)) as intake:
        rig.delete_consumer()
        rig.publish([b"while it was gone"])
        assert (await intake.wait_for(1))[0].body == b"while it was gone"


async def test_a_durable_replaced_by_an_unsafe_one_is_not_pulled_from(nats_source):
    async with running(source_on(nats_source)) as intake:
        await eventually(lambda: nats_source.consumer()["num_waiting"] == 1, "a pull")
        nats_source.delete_consumer()
        nats_source.set_consumer(ack_policy="all")
        await eventually(lambda: "ack policy `all`" in str(intake.troubles), "the report")
        nats_source.publish([b"waits"])
        await eventually(lambda: nats_source.consumer()["num_pending"] == 1, "it to wait at the server")
        nats_source.delete_consumer()
        nats_source.set_consumer()
        await intake.wait_for(1)


async def test_a_missing_stream_is_an_outage(nats_source):
    nats_source.delete_stream()
    with pytest.raises(Unavailable, match=f"{nats_source.stream}`: stream not found"):
        await source_on(nats_source).open()


@pytest.mark.parametrize("noticed", [True, False])
async def test_a_stream_made_again_ends_the_session_and_gives_new_ids(nats_server, noticed):
    """Unnoticed: it happens while there is no room, so no pull hears of it."""
    rig = NatsSourceRig(nats_server, ack_wait=1)
    rig.publish([b"old"])
    source, intake = source_on(rig), Intake(messages=10 if noticed else 1)

    async def replace_the_stream():
        async with running(source, intake):
            await intake.wait_for(1)
            rig.delete_stream()
            if noticed:
                await eventually(lambda: "stream not found" in str(intake.troubles), "the outage")
            rig.add_stream()
            rig.set_consumer()
            rig.publish([b"new", b"newer"])
            intake.grant(10)
            await asyncio.wait([intake.task], timeout=60)
            source.ack(intake.messages[0])

    with pytest.raises(Unavailable, match="deleted and made again"):
        await replace_the_stream()
    assert (intake.bodies, rig.unsettled()) == ([b"old"], 2)
    async with running(source_on(rig)) as later:
        new = min(await later.wait_for(2), key=lambda message: message.position)
    assert (new.position, new.id != intake.messages[0].id) == (1, True)


@pytest.fixture
def cluster(tmp_path):
    ports = [free_port() for _ in range(3)]
    routes = ", ".join(f'"nats://127.0.0.1:{port}"' for port in ports)
    config = 'cluster {{ name: test, listen: "127.0.0.1:{}", routes: [{}] }}'
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(NatsServer(tmp_path / str(port), config.format(port, routes)))
            for port in ports
        ]


def once_the_cluster_can(action):
    def attempt():
        with contextlib.suppress(ApiError, TimeoutError):
            return action()

    return wait_until(attempt, "the cluster to have a leader", 120)


async def test_a_cluster_that_loses_its_leader_goes_on_under_the_same_ids(cluster):
    def ask(server, subject, body=None):
        with Wire(server.port, timeout=1) as wire:  # A request made during an election gets no answer.
            return wire.api(subject, body)

    once_the_cluster_can(lambda: ask(cluster[0], "STREAM.CREATE.S", {"name": "S", "num_replicas": 3}))
    cluster[0].publish([("S", b"held", ())])
    endpoint = NatsSource(servers=tuple(server.url for server in cluster), stream="S", durable="sidecar")
    source = registry.make_source(source_spec(endpoint))
    async with running(source) as intake:
        [held] = await intake.wait_for(1)
        name = once_the_cluster_can(lambda: ask(cluster[0], "STREAM.INFO.S")["cluster"].get("leader"))
        [leader] = [server for server in cluster if server.name == name]
        survivor = next(server for server in cluster if server is not leader)
        leader.terminate()
        once_the_cluster_can(lambda: ask(survivor, "STREAM.INFO.S")["cluster"].get("leader", name) != name)
        survivor.publish([("S", b"after", ())])
        source.ack((await intake.wait_for(2))[1])
    assert intake.bodies == [b"held", b"after"]
    async with running(registry.make_source(source_spec(endpoint))) as intake:
        assert (await intake.wait_for(1))[0].id == held.id
