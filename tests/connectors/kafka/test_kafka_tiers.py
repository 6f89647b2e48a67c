"""Retry topics on a real broker, with the test in the engine's place."""

import asyncio
import time

import pytest

from sidecar.message import RetryState
from sidecar.ports import Misconfigured, Unfit
from tests.support.intake import Intake, eventually, policy_for, running, source_spec
from tests.support.kafka_tiers import TieredRig
from tests.support.kafka_trials import metadata, numbered, source_of
from tests.support.rigs import Out


def timed(source, **options):
    """`running`, and the time at which each message was last offered."""
    times = {}
    return running(
        source, Intake(on_offer=lambda each: times.update({each.id: time.time()}), **options)
    ), times


async def hop(source, message, wait, tier):
    state = RetryState(1, time.time() + wait)
    await source.hop(message, state, tier)
    source.ack(message, confirm=True)
    return state


async def test_a_message_returns_whole_and_once_due_and_one_behind_it_that_is_due_sooner_comes_first(
    kafka_server,
):
    rig = TieredRig(kafka_server, [4])
    headers = (("sidecar-retry", b"the producer's"), ("a", None), ("a", b"\xff"))
    rig.publish([Out(b"later", b"key", headers), Out(None, b"gone")])
    source = source_of(rig)
    session, times = timed(source)
    async with session as intake:
        sent = await intake.wait_for(2)
        states = [await hop(source, sent[0], 8.5, 4), await hop(source, sent[1], 4, 4)]
        assert await source.lag() == 0

        back = (await intake.wait_for(4))[:1:-1]
        for first, again, state in zip(sent, back, states, strict=True):
            for field in ("id", "body", "key", "subject", "timestamp"):
                assert getattr(again, field) == getattr(first, field)
            assert (list(again.headers), source.origin(again)) == (list(first.headers), source.origin(first))
            assert (first.retry, again.retry, times[again.id] >= state.due) == (None, state, True)
            source.ack(again)
        await eventually(source.drained, "the tier to be drained")
        assert await source.delayed() == (0, None)


async def test_groups_that_share_a_tier_take_and_count_only_their_own_also_with_start_latest(kafka_server):
    ours = TieredRig(kafka_server, [1, 3600])
    theirs = TieredRig(kafka_server, [], sharing=ours, start="latest")
    ours.publish(numbered("ours", range(3)))
    one, other = source_of(ours), source_of(theirs)
    async with running(one) as our, running(other) as their:
        await eventually(lambda: theirs.committed() == [0], "the start to be committed")
        theirs.publish([b"theirs"])
        *_, last = [await hop(one, message, 3600, 3600) for message in await our.wait_for(3)]
        await hop(other, (await their.wait_for(1))[0], 1, 1)
        other.ack((await their.wait_for(2))[1])
        await eventually(other.drained, "the other group's records to be passed over")

        async def counted():
            return (found := await one.delayed()).messages == 3 and found.next_due

        assert last.due - 60 < await eventually(counted, "a count of 3") <= last.due
        assert (await other.delayed(), await one.drained()) == ((0, None), False)
        assert (len(our.messages), their.bodies) == (3, [b"theirs", b"theirs"])


async def test_the_next_owner_recalls_what_waited_out_a_remainder_as_room_allows_and_repeats_nothing(
    kafka_server,
):
    rig = TieredRig(kafka_server, [1], start="latest")
    source = source_of(rig)
    async with running(source) as intake:
        await eventually(lambda: rig.committed() == [0], "the start to be committed")
        rig.publish(bodies := numbered("m", range(700)))
        *waiting, prompt = await intake.wait_for(700)
        await asyncio.gather(*(hop(source, message, 3.5, 1) for message in waiting))
        intake.on_offer = lambda message: message.id == prompt.id and source.ack(message)
        await hop(source, prompt, 1, 1)
        await eventually(lambda: intake.bodies.count(prompt.body) == 2, "the last to come back")

    heir = source_of(rig)
    async with running(heir, Intake(messages=10, on_offer=heir.ack)) as intake:
        await intake.wait_for(10)
        intake.grant(10_000)
        await eventually(heir.drained, "the tier to be drained")
        assert sorted(intake.bodies) == sorted(bodies[:-1])


async def test_a_count_and_a_due_time_pass_to_the_next_owner(kafka_source):
    kafka_source.publish([b"first", b"done", b"untried"])
    source, due = source_of(kafka_source), int(time.time()) + 3600
    async with running(source) as intake:
        first, done, _ = await intake.wait_for(3)
        source.remember(first, RetryState(2, due - 0.5))
        source.ack(done)
        await eventually(lambda: ";settled:2:" in metadata(kafka_source), "a commit with the retry")
    async with running(source_of(kafka_source)) as intake:
        found = {message.body: message.retry for message in await intake.wait_for(2)}
        assert found == {b"first": RetryState(2, due), b"untried": None}


async def test_a_tier_that_is_missing_or_too_small_refuses_and_one_that_would_lose_retries_is_refused(
    kafka_server, tmp_path
):
    rig = TieredRig(kafka_server, [60], tier_config={"max.message.bytes": "1000", "retention.ms": "100000"})
    rig.publish([b"x" * 2000])
    source, spec = source_of(rig), source_spec(rig.endpoint)
    async with running(source) as intake:
        with pytest.raises(Unfit):
            await hop(source, (await intake.wait_for(1))[0], 60, 60)
        with pytest.raises(Misconfigured, match="keeps records for 1m40s, and a retry can stay in it for 2m"):
            await source.review(spec, policy_for(spec, tmp_path))

    kafka_server.delete_topic(rig.tiers[60])
    async with running(source := source_of(rig)) as intake:
        [warning] = await source.review(spec, policy_for(spec, tmp_path))
        assert rig.tiers[60] in warning
        assert (await intake.wait_for(1))[0].retry is None
