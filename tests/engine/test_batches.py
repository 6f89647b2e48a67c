"""What is sent again, and what is not, when part of a batch fails."""

import asyncio

import pytest

from sidecar.policy.model import BatchSpec
from tests.engine.stage import FETCH, Reply, names, staged

ORDERED = {"batch": BatchSpec(size=5), "ordering": "partition"}


def sent(stage):
    return ["".join(seen.ids) for seen in stage.requests]


def first_answer(stage, reply):
    stage.script = lambda seen: reply if len(stage.requests) == 1 else 200


@pytest.mark.parametrize(
    ("failures", "again", "attempts"),
    [
        ({"a": "app_error"}, "abcde", [2, 1, 1, 1, 1]),
        ({"c": "app_error"}, "cde", [2, 1, 1]),
        ({"e": "app_error"}, "e", [2]),
        ({"b": "app_error", "d": "app_error"}, "bcde", [2, 1, 1, 1]),
        ({"b": "app_error", "d": "invalid"}, "bcde", [2, 1, 1, 1]),
    ],
)
@staged
async def test_what_follows_a_retried_message_is_sent_again_and_judged_afresh(
    stage, failures, again, attempts
):
    first_answer(stage, Reply(failures=failures))
    stage.start(stage.source(deliver=ORDERED))
    stage.publish(*"abcde")
    await asyncio.sleep(0.5)
    assert stage.broker().unsettled() == len(again)
    await stage.settled()
    assert (sent(stage), stage.requests[1].attempts) == (["abcde", again], attempts)
    assert stage.accepted == list("abcde")


@staged
async def test_what_follows_a_given_up_message_is_not_sent_again_and_waits_for_its_letter(stage):
    first_answer(stage, Reply(failures={"b": "invalid"}))
    stage.sinks["dlq"].down = True
    stage.start(stage.source(deliver=ORDERED))
    stage.publish(*"abcdef")
    await asyncio.sleep(30)
    assert (sent(stage), stage.broker().unsettled()) == (["abcde"], 5)
    stage.sinks["dlq"].down = False
    await stage.settled()
    assert (sent(stage), [outcome.id for outcome in stage.outcomes]) == (["abcde", "f"], list("abcdef"))


@staged
async def test_a_run_ends_before_a_message_that_fails_a_step(stage):
    stage.store.blobs = dict.fromkeys("abde", b"{}")
    stage.start(stage.source(steps=(FETCH,), deliver=ORDERED))
    stage.publish(*"abcde")
    await stage.settled()
    assert (sent(stage), stage.given_up) == (["ab", "de"], [("c", "blob_missing", 3)])
    assert [key for key, _ in stage.store.asked].count("c") == 3


@pytest.mark.parametrize("ordering", ["none", "partition"])
@pytest.mark.parametrize("refusal", [500, 413, Reply(failures={"stranger": "invalid"}), Reply(None)], ids=str)
@staged
async def test_only_the_culprit_alone_spends_an_attempt(stage, ordering, refusal):
    stage.script = lambda seen: refusal if "m11" in seen.ids else 200
    stage.start(stage.source(deliver={"batch": BatchSpec(size=16), "ordering": ordering}))
    stage.publish(*names("m", 16))
    await stage.settled(within=3600)
    [(name, _, attempts)] = stage.given_up
    assert name == "m11"
    assert {seen.attempts[0] for seen in stage.requests if seen.ids == ["m11"]} == set(range(1, attempts + 1))
    assert [outcome.attempts for outcome in stage.outcomes if not outcome.letter] == [1] * 15


@staged
async def test_a_batch_goes_when_it_is_full_or_has_waited(stage):
    stage.start(stage.source(deliver={"batch": BatchSpec(size=3, wait=2.0)}))
    stage.publish(*"abcd")
    await asyncio.sleep(1)
    stage.publish("e")
    await stage.settled()
    assert [("".join(seen.ids), round(seen.at)) for seen in stage.requests] == [("abc", 0), ("de", 2)]
