"""The frames that bypass the client, against the client's own codec."""

import asyncio
import contextlib
import sys
from unittest.mock import AsyncMock, Mock

import pytest
from pamqp import body, commands, frame, header

from sidecar.connectors.rabbitmq.frames import Tap, ack_frames, publish_frames
from sidecar.connectors.rabbitmq.publisher import Rejected, _Channel
from tests.support.garbage import no_cycle_collection


@pytest.mark.parametrize("multiple", [False, True])
def test_acks_are_the_clients(multiple):
    tags = [1, 206, 2**40]
    expected = [frame.marshal(commands.Basic.Ack(tag, multiple), 300) for tag in tags]
    assert ack_frames(300, tags, multiple) == b"".join(expected)


@pytest.mark.parametrize(
    ("largest", "sizes"), [(0, []), (0, [9000]), (4096, []), (4096, [4088]), (4096, [4088, 4088, 1])]
)
def test_a_publish_is_the_clients(largest, sizes):
    pieces = [bytes([n]) * size for n, size in enumerate(sizes)]
    properties = commands.Basic.Properties(message_id="one", delivery_mode=2)
    frames = [
        commands.Basic.Publish(exchange="dead", routing_key="café", mandatory=True),
        header.ContentHeader(0, sum(sizes), properties),
        *map(body.ContentBody, pieces),
    ]
    ours = publish_frames(7, "dead", "café", properties.marshal(), b"".join(pieces), largest)
    assert ours == b"".join(frame.marshal(each, 7) for each in frames)


async def open_channel():
    link = Mock(tap=Tap(asyncio.StreamReader()), largest_frame=0, is_backed_up=False)
    link.channel = AsyncMock(return_value=Mock(number=1, is_closed=False))
    await (channel := _Channel(link)).open()
    return link, channel


async def test_a_confirm_settles_only_the_publishes_that_it_names():
    link, channel = await open_channel()
    sends = [asyncio.create_task(channel.send("", "q", {}, b"")) for _ in range(6)]
    await asyncio.sleep(0)
    sends[0].cancel()
    await asyncio.wait(sends[:1])
    for answer in commands.Basic.Nack(3), commands.Basic.Ack(6), commands.Basic.Ack(4, multiple=True):
        link.tap.data_received(frame.marshal(answer, 1))
    ends = await asyncio.gather(*sends[1:4], sends[5], return_exceptions=True)
    assert [end and type(end) for end in ends] == [None, Rejected, None, None]
    assert not sends[4].done()
    sends[4].cancel()


async def test_nothing_is_written_while_the_broker_is_not_reading():
    link, channel = await open_channel()
    link.is_backed_up, link.drain.return_value = True, asyncio.get_running_loop().create_future()
    send = asyncio.create_task(channel.send("", "q", {}, b""))
    await asyncio.sleep(0)
    link.write.assert_not_called()
    link.is_backed_up = False
    link.write.side_effect = lambda *_: asyncio.get_running_loop().call_soon(
        link.tap.data_received, frame.marshal(commands.Basic.Ack(1), 1)
    )
    link.drain.return_value.set_result(None)
    await asyncio.wait_for(send, 60)


async def test_a_refused_publish_lets_go_of_its_body():
    link, channel = await open_channel()
    refused = bytes(100)
    holders = sys.getrefcount(refused)
    asyncio.get_running_loop().call_soon(link.tap.data_received, frame.marshal(commands.Basic.Nack(1), 1))
    with no_cycle_collection():
        with contextlib.suppress(Rejected):
            await channel.send("", "q", {}, refused)
        await asyncio.sleep(0)
        assert sys.getrefcount(refused) == holders
