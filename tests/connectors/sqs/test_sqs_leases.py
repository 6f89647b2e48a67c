"""Keeping and settling messages, against a queue whose every answer the test chooses."""

import asyncio
import time

import pytest

from sidecar.connectors.sqs.leases import Leases
from sidecar.connectors.sqs.queue import BadRequest
from sidecar.ports import Unavailable
from tests.support.intake import eventually

HOUR = 3600


class Calls:
    """Stands in for `Queue`. `answer(entry)` gives each entry's result, and `gate` holds calls in flight."""

    def __init__(self):
        self.made = []
        self.troubles = []
        self.warnings = []
        self.answer = lambda entry: None
        self.gate = asyncio.Event()
        self.gate.set()

    async def batch(self, operation, entries):
        self.made.append(
            [(entry["ReceiptHandle"], entry.get("VisibilityTimeout", "delete")) for entry in entries]
        )
        await self.gate.wait()
        return [self.answer(entry) for entry in entries]

    def leases(self, seconds=30):
        self.open = Leases(
            self,
            seconds,
            lambda call, detail: self.troubles.append(detail),
            lambda event, **fields: self.warnings.append(event),
        )
        return self.open

    async def wait(self, count):
        await eventually(lambda: len(self.made) >= count, lambda: f"{count} calls: {self.made}", every=0.005)


@pytest.fixture
async def calls():
    calls = Calls()
    yield calls
    await calls.open.close(0)


def take(leases, name, receipt=None, ago=0):
    return leases.take(name, receipt or name, time.monotonic() - ago)


async def test_deletes_and_hand_backs_go_ten_to_a_call(calls):
    leases = calls.leases()
    for lease in [take(leases, f"m{n}") for n in range(40)][:25]:
        leases.delete(lease)
    await leases.close(30)
    kinds = sorted((str({action for _, action in call}), len(call)) for call in calls.made)
    assert kinds == [("{'delete'}", 5), ("{'delete'}", 10), ("{'delete'}", 10), ("{0}", 5), ("{0}", 10)]
    assert calls.warnings == []


async def test_only_the_entries_that_failed_are_sent_again_and_a_refused_one_never(calls):
    results = {
        "a": [None],
        "b": [Unavailable("busy")] * 2 + [None],
        "c": [BadRequest("ReceiptHandleIsInvalid")],
    }
    calls.answer = lambda entry: results[entry["ReceiptHandle"]].pop(0)
    leases = calls.leases()
    for name in results:
        leases.delete(take(leases, name))
    await leases.close(30)
    assert [[name for name, _ in call] for call in calls.made] == [["a", "b", "c"], ["b"], ["b"]]
    assert calls.warnings == ["sqs_lease_lost"]
    assert (calls.troubles[0], calls.troubles[-1]) == ("busy", None)


async def test_an_entry_that_spoils_a_whole_call_costs_the_others_nothing(calls):
    def answer(entry):
        if entry["ReceiptHandle"] == "bad":
            raise BadRequest("InvalidParameterValue")

    calls.answer = answer
    leases = calls.leases()
    take(leases, "bad"), take(leases, "good")
    await leases.close(30)
    assert calls.made[1:] == [[("bad", 0)], [("good", 0)]]
    assert calls.warnings == ["sqs_lease_lost"]


async def test_a_message_that_comes_again_is_not_new_and_its_newest_receipt_is_used(calls):
    leases = calls.leases()
    lease = take(leases, "m", "first")
    assert take(leases, "m", "second") is None
    calls.gate.clear()
    leases.delete(lease)
    await calls.wait(1)
    assert take(leases, "m", "third") is None  # The delete in flight may now do nothing, and yet succeed.
    calls.gate.set()
    await leases.close(30)
    assert calls.made == [[("second", "delete")], [("third", "delete")]]


async def test_a_deferred_message_is_new_when_it_comes_again_and_its_old_lease_is_void(calls):
    leases = calls.leases()
    old = take(leases, "m", "first")
    leases.give_back(old, 0)
    assert take(leases, "m", "second") is not None
    leases.delete(old)
    await leases.close(30)
    assert calls.made == [[("second", 0)]]


@pytest.mark.parametrize(
    ("delay", "ago", "seconds"), [(0.3, 0, 1), (2.5, 0, 3), (20 * HOUR, 11 * HOUR, 3569)]
)
async def test_a_deferral_is_rounded_up_and_kept_within_twelve_hours(calls, delay, ago, seconds):
    leases = calls.leases()
    leases.give_back(take(leases, "m", ago=ago), delay)
    await leases.close(30)
    assert calls.made == [[("m", seconds)]]


async def test_a_deferral_waits_for_a_renewal_in_flight_which_would_undo_it(calls):
    leases = calls.leases(seconds=1)
    lease = take(leases, "m")
    calls.gate.clear()
    await calls.wait(1)
    leases.give_back(lease, 600)
    await asyncio.sleep(0.05)
    assert calls.made == [[("m", 1)]]
    calls.gate.set()
    await leases.close(30)
    [[(_, seconds)]] = calls.made[1:]
    assert 500 < seconds <= 600


async def test_renewal_stops_at_twelve_hours_and_starts_again_with_a_new_receipt(calls):
    leases = calls.leases(seconds=1)
    take(leases, "old", ago=12 * HOUR - 20)
    take(leases, "young")
    await calls.wait(2)
    assert calls.made[:2] == [[("old", 0), ("young", 1)], [("young", 1)]]
    assert calls.warnings == ["sqs_lease_capped"]
    assert take(leases, "old", "renewed") is None
    await eventually(lambda: any(("renewed", 1) in call for call in calls.made), "a renewal")


async def test_close_gives_up_on_a_queue_that_does_not_answer_and_says_so(calls):
    leases = calls.leases()
    take(leases, "m")
    calls.gate.clear()
    await leases.close(0.05)
    assert calls.warnings == ["sqs_unsettled_at_close"]
    assert len(asyncio.all_tasks()) == 1
