"""When the process sleeps to gather messages, and above all when it doesn't."""

import asyncio
from dataclasses import replace
from unittest.mock import Mock

import pytest

from sidecar.connectors.pubsub.settings import PubSubSource
from sidecar.connectors.sqs.settings import SqsQueue
from sidecar.engine import lingering
from sidecar.engine.intake import FlowIntake
from sidecar.engine.lingering import LINGER, Linger
from sidecar.message import Message
from sidecar.policy.traits import Traits
from tests.engine.stage import staged
from tests.engine.test_turns import open_flow, start


class Trickle:
    """Stands in for the `time` module too."""

    def __init__(self):
        self.now, self.slept, self.connecting = 1000.0, [], False
        self.linger = Linger(lambda: self.connecting)
        self.linger.on = True

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.slept.append(seconds)
        self.now += seconds

    async def offer(self, times, gap=0.002, age=0.0, each=2):
        """Returns how often it slept."""
        before = len(self.slept)
        for _ in range(times):
            self.now += gap
            self.linger.offered([Message("id", b"", timestamp=self.now - age)] * each, self.now, self.now)
            await self.linger.wait()
        return len(self.slept) - before


@pytest.fixture
async def trickle(monkeypatch):
    monkeypatch.setattr(lingering, "time", trickle := Trickle())
    trickle.linger.watch("orders", open_flow(Mock()))
    return trickle


async def test_it_sleeps_after_each_offer_of_a_steady_trickle(trickle):
    assert await trickle.offer(101) == 100
    assert trickle.slept == pytest.approx([LINGER] * 100)


@pytest.mark.parametrize("traffic", [{"gap": 0.05}, {"age": 1.0}], ids=["sparse", "behind"])
async def test_other_traffic_never_waits(trickle, traffic):
    assert await trickle.offer(100, **traffic) == 0


async def test_messages_that_several_polls_bring_never_wait(trickle):
    for _ in range(100):
        assert await asyncio.create_task(trickle.offer(1)) == 0


@pytest.mark.parametrize(
    ("traits", "sleeps"),
    [(Traits(), 9), (SqsQueue(queue_url="http://127.0.0.1/1/q").traits, 0), (PubSubSource.traits, 0)],
    ids=["plain", "sqs", "pubsub"],
)
async def test_nor_do_those_of_a_source_whose_polls_overlap(trickle, traits, sleeps):
    clock = Mock(monotonic=trickle.monotonic, wall=trickle.monotonic)
    intake = FlowIntake("other", traits, Mock(), clock, Mock(), trickle.linger)
    trickle.linger.forget("other")  # Its flow is a mock.
    for _ in range(10):
        intake.offer([Message("id", b"")])
        await intake.linger()
    assert len(trickle.slept) == sleeps


async def test_a_rare_message_from_another_poll_stops_the_sleeps_only_for_a_moment(trickle):
    await trickle.offer(10)
    assert await asyncio.create_task(trickle.offer(1)) == 0
    assert await trickle.offer(40) == 0
    await trickle.offer(20)
    assert await trickle.offer(100) == 100


async def test_the_time_that_a_broker_takes_to_answer_comes_out_of_the_sleep(trickle):
    await trickle.offer(10, gap=0.001)
    assert trickle.slept == pytest.approx([LINGER] + [LINGER - 0.001] * 8)


async def test_a_source_that_stops_waiting_leaves_the_others_their_sleep(trickle):
    await trickle.offer(1)
    trickle.linger.offered([Message("id", b"")], trickle.now, trickle.now)
    stopped = trickle.linger.wait()
    stopped.send(None).cancel()  # As cancelling its task would.
    stopped.close()
    await trickle.linger.wait()
    assert len(trickle.slept) == 1


async def test_a_paused_source_has_no_say(trickle):
    flow = open_flow(Mock())
    flow.offer([Message("held", b"")], 0.0, 0.0)
    flow.pause(True)
    trickle.linger.watch("other", flow)
    assert await trickle.offer(5) == 4


async def test_a_request_that_needs_a_new_connection_is_not_kept_waiting(trickle):
    trickle.connecting = True
    assert await trickle.offer(100) == 0


async def test_it_can_be_turned_off(trickle):
    trickle.linger.on = False
    assert await trickle.offer(100) == 0


async def test_it_rests_while_sleeping_gathers_nothing(trickle):
    assert await trickle.offer(500, each=1) == 16
    assert await trickle.offer(1000) > 400


@pytest.mark.parametrize(("held", "sent", "sleeps"), [(2, 2, True), (2, 1, False), (3, 3, False)])
async def test_it_never_sleeps_while_any_source_has_work_or_is_near_its_concurrency(
    trickle, held, sent, sleeps
):
    flow = open_flow(Mock(), deliver={"concurrency": 4})
    flow.offer([Message(str(number), b"") for number in range(held)], 0.0, 0.0)
    for _ in range(sent):
        flow.prepared(start(flow, 0.0), Mock(), 0.0)
    flow.dispatch(0.0)
    trickle.linger.watch("other", flow)
    assert bool(await trickle.offer(5)) == sleeps


@staged
async def test_a_source_that_was_removed_has_no_say_and_is_not_kept(stage):
    stage.start(stage.source(), stage.source("gone", paused=True))
    await asyncio.sleep(1)
    policy = stage.engine.policy
    await stage.engine.reload(replace(policy, sources={"main": policy.sources["main"]}, hash="00000001"))
    await asyncio.sleep(1)
    assert [flow.paused for flow in stage.engine._runtime.linger._flows.values()] == [False]
