"""What is particular to dead letters in JetStream: writing them, and reading them back."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest

from sidecar.connectors import registry
from sidecar.connectors.nats import api
from sidecar.deadletter import envelope
from sidecar.message import Message
from sidecar.policy.model import SinkSpec
from sidecar.ports import Replaced, Unavailable
from tests.support.intake import closing
from tests.support.letters import letter
from tests.support.nats import NatsSinkRig


def sink_on(rig):
    return closing(registry.make_sink(SinkSpec(name="dlq", endpoint=rig.endpoint, timeout=60)))


def reader_on(rig):
    return closing(registry.make_reader(SinkSpec(name="dlq", endpoint=rig.endpoint)))


def ids(rig):
    return [stored["id"] for stored in rig.letters()]


def add_consumer(rig, subject):
    config = {"durable_name": "theirs", "ack_policy": "explicit", "filter_subject": subject}
    rig.server.api(f"CONSUMER.CREATE.{rig.stream}.theirs", {"stream_name": rig.stream, "config": config})


async def test_a_messages_own_nats_headers_neither_hide_nor_refuse_its_letter(nats_sink):
    headers = [
        ("Nats-Msg-Id", b"same"),
        ("Nats-Expected-Stream", b"OTHER"),
        ("Nats-Rollup", b"all"),
        ("Large", b"x\r\nInjected: " + bytes(70_000)),
    ]
    async with sink_on(nats_sink) as sink:
        for name in ("one", "two"):
            await sink.write(letter(name, message=Message(name, b"body", headers=headers)))
    assert ids(nats_sink) == ["one", "two"]
    assert list(envelope.from_mapping(nats_sink.letters()[0]).message.headers) == headers


async def test_a_repeated_write_is_stored_once(nats_sink):
    async with sink_on(nats_sink) as sink:
        await sink.write(letter("one"))
        await sink.write(letter("one", attempts=2))
    assert ids(nats_sink) == ["one"]


async def test_a_letter_that_fits_only_without_its_header_is_refused_and_harms_no_other(nats_sink):
    room = nats_sink.largest - len(envelope.encode(letter("big", b"")))
    async with sink_on(nats_sink) as sink:
        writes = [sink.write(letter("big", b"x" * room)), sink.write(letter("small"))]
        refusal, confirmation = await asyncio.gather(*writes, return_exceptions=True)
    assert isinstance(refusal, Unavailable)
    assert "max_payload" in str(refusal)
    assert (confirmation, ids(nats_sink)) == (None, ["small"])


async def test_a_write_that_a_full_stream_refused_is_not_later_taken_for_a_duplicate(nats_server):
    rig = NatsSinkRig(nats_server, max_msgs=1, discard="new")
    async with sink_on(rig) as sink:
        await sink.write(letter("one"))
        for _ in range(2):
            with pytest.raises(Unavailable, match="maximum messages"):
                await sink.write(letter("two"))
        nats_server.update_stream(rig.stream, max_msgs=-1)
        await sink.write(letter("two"))
    assert ids(rig) == ["one", "two"]


async def test_an_interest_stream_that_would_discard_the_letter_is_not_believed(nats_server, monkeypatch):
    monkeypatch.setattr(api, "stream_taking", look_up := AsyncMock(wraps=api.stream_taking))
    rig = NatsSinkRig(nats_server, retention="interest")
    add_consumer(rig, f"{rig.stream}.other")
    async with sink_on(rig) as sink:
        together = await asyncio.gather(*(sink.write(letter(name)) for name in "abc"), return_exceptions=True)
        assert all(
            isinstance(refusal, Unavailable) and "would discard" in str(refusal) for refusal in together
        )
        assert look_up.await_count == 1
        add_consumer(rig, rig.subject)
        await sink.write(letter("one"))
    assert ids(rig) == ["one"]


@pytest.mark.parametrize("retention", ["workqueue", "interest"])
async def test_reading_takes_nothing_from_a_stream_that_deletes_on_ack(nats_server, retention):
    rig = NatsSinkRig(nats_server, retention=retention)
    add_consumer(rig, rig.subject)
    rig.put_raw(envelope.encode(letter("one")))
    async with reader_on(rig) as reader:
        assert [record.letter.id async for record in reader.read()] == ["one"]
    assert ids(rig) == ["one"]
    assert nats_server.api(f"CONSUMER.INFO.{rig.stream}.theirs")["num_pending"] == 1


async def test_a_reader_gives_only_its_subject_across_runs_and_gaps(nats_sink):
    ours = [n for n in range(300) if n < 100 or n % 37 == 0]
    nats_sink.server.publish(
        (nats_sink.subject if n in ours else f"{nats_sink.stream}.other", envelope.encode(letter(str(n))), ())
        for n in range(300)
    )
    async with reader_on(nats_sink) as reader:
        async for record in reader.read():
            if int(record.letter.id) % 2:
                await reader.remove(record)
                await reader.remove(record)  # Another replay may have got there first.
        assert [int(record.letter.id) async for record in reader.read()] == [n for n in ours if n % 2 == 0]


async def test_a_stream_that_forbids_deletes_says_so(nats_server):
    rig = NatsSinkRig(nats_server, deny_delete=True)
    rig.put_raw(envelope.encode(letter("one")))
    async with reader_on(rig) as reader:
        [record] = [record async for record in reader.read()]
        with pytest.raises(Unavailable, match="not permitted"):
            await reader.remove(record)


async def test_removing_a_letter_spares_the_one_that_took_its_sequence(nats_sink):
    nats_sink.put_raw(envelope.encode(letter("old")))
    async with reader_on(nats_sink) as reader:
        [record] = [record async for record in reader.read()]
        nats_sink.break_()
        nats_sink.mend()
        nats_sink.put_raw(envelope.encode(letter("new")))
        with pytest.raises(Replaced):
            await reader.remove(record)
    assert ids(nats_sink) == ["new"]


async def test_a_missing_stream_is_not_read_as_an_empty_one(nats_sink):
    nats_sink.break_()
    async with reader_on(nats_sink) as reader:
        with pytest.raises(Unavailable, match="no stream"):
            await anext(reader.read())


async def test_a_check_that_hangs_on_one_server_holds_up_no_write_through_another(nats_sink, monkeypatch):
    frozen, hanging, stream_taking = Mock(), asyncio.Event(), api.stream_taking

    async def look_up(connection, subject):
        if connection is frozen:
            hanging.set()
            await asyncio.Future()
        return await stream_taking(connection, subject)

    monkeypatch.setattr(api, "stream_taking", look_up)
    async with sink_on(nats_sink) as sink:
        stuck = asyncio.create_task(sink._publish(frozen, b"", b""))
        await hanging.wait()
        await asyncio.wait_for(sink.write(letter("one")), 20)
        stuck.cancel()
    assert ids(nats_sink) == ["one"]
