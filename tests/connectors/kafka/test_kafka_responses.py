"""How a connection finds its responses in the socket's bytes, and gives up on those that don't come."""

import asyncio
import contextlib
import random
import sys
from unittest.mock import Mock

import pytest

from sidecar.cli.test.virtual_time import run_in_virtual_time
from sidecar.connectors.kafka.connection import Connection
from sidecar.connectors.kafka.deadlines import Deadlines
from sidecar.connectors.kafka.tap import SIZE, Tap
from tests.support.garbage import no_cycle_collection


def framed(*responses):
    return b"".join(SIZE.pack(len(each)) + each for each in responses)


@pytest.mark.parametrize("longest_read", [1, 3, 7, 50, 5000])
def test_each_response_is_handled_at_its_last_byte_however_the_reads_fall(longest_read):
    chance = random.Random(longest_read)
    responses = [chance.randbytes(chance.choice([0, 1, 4, 9, 200])) for _ in range(60)]
    ends = [len(framed(*responses[: count + 1])) for count in range(len(responses))]
    handled, data, at = [], framed(*responses), 0
    tap = Tap(Mock(), handled.append, pytest.fail)
    while at < len(data):
        tap.data_received(data[at : (at := at + chance.randint(1, longest_read))])
        assert handled == responses[: sum(end <= at for end in ends)]


@pytest.mark.parametrize(
    ("data", "effect", "cause"),
    [(SIZE.pack(-4), None, ValueError), (framed(b"unasked"), IndexError, IndexError)],
)
def test_nothing_is_read_past_a_response_that_makes_no_sense(data, effect, cause):
    handle, failures = Mock(side_effect=effect), []
    Tap(Mock(), handle, failures.append).data_received(data + framed(b"next"))
    assert [type(each) for each in failures] == [cause]
    assert (b"next",) not in [call.args for call in handle.call_args_list]


def test_each_request_times_out_at_its_own_deadline_and_later_under_a_quota():
    async def ask(deadlines, timeout, at=0, answered_in=None):
        loop = asyncio.get_running_loop()
        began = loop.time()
        await asyncio.sleep(at)
        deadlines.watch(answer := loop.create_future(), timeout)
        if answered_in:
            loop.call_later(answered_in, answer.set_result, "answered")
        try:
            return await answer
        except TimeoutError:
            return round(loop.time() - began)
        finally:
            del deadlines.waiting[answer]

    async def ask_all():
        deadlines = Deadlines()
        asyncio.get_running_loop().call_later(20, deadlines.extend, 7)
        requests = [(30,), (5, 0, 1), (10, 2), (1, 3), (2, 50)]
        return await asyncio.gather(*(ask(deadlines, *each) for each in requests))

    assert run_in_virtual_time(ask_all()) == [37, "answered", 12, 4, 52]


async def test_a_request_that_times_out_is_let_go_of():
    connection, request = Connection("127.0.0.1", 0), object()
    connection._post = lambda _: asyncio.get_running_loop().create_future()
    holders = sys.getrefcount(request)
    with no_cycle_collection():
        with contextlib.suppress(TimeoutError):
            await connection.ask(request, 0)
        await asyncio.sleep(0)
        assert sys.getrefcount(request) == holders
