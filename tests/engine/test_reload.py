"""What a reload does to messages that are already held."""

import asyncio
from dataclasses import replace

import pytest

from sidecar.connectors.memory.queue import MemoryQueue
from sidecar.ports import Misconfigured
from tests.engine.stage import FETCH, Reply, names, staged


@staged
async def test_an_edit_applies_from_the_next_attempt_and_keeps_the_count(stage):
    stage.script = lambda seen: 500
    stage.start(stage.source(deliver={"path": "/old"}))
    stage.publish("m")
    await asyncio.sleep(2)
    await stage.edit(deliver={"path": "/new"}, failures={"app_error": {"attempts": 3}})
    await stage.settled()
    assert [(seen.path, *seen.attempts) for seen in stage.requests] == [("/old", 1), ("/old", 2), ("/new", 3)]
    assert stage.given_up == [("m", "app_error", 3)]
    assert stage.outcomes[0].letter.policy == "00000001"


@staged
async def test_a_request_in_flight_is_not_sent_again(stage):
    stage.script = lambda seen: Reply(after=5)
    stage.start(stage.source())
    stage.publish("m")
    await asyncio.sleep(1)
    await stage.edit(deliver={"concurrency": 2})
    await stage.settled()
    assert (len(stage.requests), stage.accepted) == (1, ["m"])


@staged
async def test_an_answer_whose_reason_was_removed_meanwhile_spends_nothing(stage):
    answers = iter([Reply(after=5, headers={"Sidecar-Reason": "duplicate"}), 200])
    stage.script = lambda seen: next(answers)
    stage.start(stage.source(failures={"duplicate": {"like": "ignored"}}))
    stage.publish("m")
    await asyncio.sleep(1)
    await stage.edit()
    await stage.settled()
    assert ([seen.attempts for seen in stage.requests], stage.accepted) == ([[1], [1]], ["m"])


@pytest.mark.parametrize(("sinks", "taken_by"), [(("spare",), "spare"), ((), "drop")])
@staged
async def test_a_letter_that_no_sink_takes_follows_the_edit_without_another_delivery(stage, sinks, taken_by):
    stage.script, stage.sinks["dlq"].down = lambda seen: 422, True
    stage.start(stage.source())
    stage.publish("m")
    await asyncio.sleep(60)
    assert (stage.waits(), stage.broker().unsettled()) == (["sink"], 1)
    await stage.edit(failures={"invalid": {"sinks": sinks}})
    await stage.settled()
    assert [outcome.sink for outcome in stage.outcomes] == [taken_by]
    assert (len(stage.requests), stage.waits()) == (1, [])


@staged
async def test_removing_the_fetch_ends_the_wait_for_its_store(stage):
    stage.store.down = True
    stage.start(stage.source(steps=(FETCH,)))
    stage.publish("m")
    await asyncio.sleep(10)
    assert stage.waits() == ["store"]
    await stage.edit(steps=())
    await stage.settled()
    assert (stage.accepted, stage.waits()) == (["m"], [])


@staged
async def test_a_raised_concurrency_takes_effect_without_waiting_for_an_answer(stage):
    stage.script = lambda seen: Reply(after=20)
    stage.start(stage.source(deliver={"concurrency": 1}))
    stage.publish(*names("m", 10))
    await asyncio.sleep(1)
    await stage.edit(deliver={"concurrency": 4})
    await asyncio.sleep(1)
    assert len(stage.requests) == 4


@staged
async def test_a_new_ordering_lets_running_messages_finish_before_the_source_starts_again(stage):
    stage.script = lambda seen: Reply(after=2)
    stage.start(stage.source(deliver={"concurrency": 4}))
    stage.publish(*names("m", 8))
    await asyncio.sleep(1)
    await stage.edit(deliver={"ordering": "partition"})
    await stage.settled()
    assert stage.accepted[4:] == names("m", 8)[4:]
    assert [seen.beside for seen in stage.requests] == [0, 1, 2, 3, 0, 0, 0, 0]
    assert stage.state().counts.accepted == 8


@staged
async def test_a_removed_source_hands_back_what_it_held(stage):
    stage.script = lambda seen: 429 if seen.source == "other" else 200
    stage.start(stage.source(), stage.source("other", leases=True))
    stage.publish("held", source="other")
    other = stage.broker("other")
    await asyncio.sleep(1)
    await stage.engine.reload(stage.policy(stage.engine.policy.sources["main"]))
    stage.publish("m")
    await asyncio.sleep(30)
    assert [entry.holder for entry in other.entries.values()] == [None]
    assert stage.accepted == ["m"]
    assert stage.tries("held")[-1].at <= 1


class UnsafeQueue(MemoryQueue):
    def connect(self):
        async def review(spec, policy):
            raise Misconfigured("the sink feeds this source")

        session = super().connect()
        session.review = review
        return session


@staged
async def test_a_policy_that_one_broker_refuses_changes_nothing_for_any_source(stage):
    stage.start(stage.source(deliver={"path": "/old"}))
    await asyncio.sleep(1)
    before = stage.engine.policy
    main = before.sources["main"]
    edited = replace(main, deliver=replace(main.deliver, path="/new"))
    with pytest.raises(Misconfigured, match="feeds"):
        await stage.engine.reload(stage.policy(edited, stage.source("other", endpoint=UnsafeQueue())))
    stage.publish("m")
    await stage.settled()
    assert stage.engine.policy is before
    assert [seen.path for seen in stage.requests] == ["/old"]
