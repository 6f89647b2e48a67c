"""The chaos run's accounts can fail, in each way that they claim to notice."""

from collections import Counter

import pytest

from tests.chaos.ledger import Acceptance, Journal, account
from tests.chaos.run import Report
from tests.chaos.schedule import KINDS, plan
from tests.chaos.workload import REASONS, Sent, Workload

MESSAGES = [
    Sent(0, b"a", b"zero", None),
    Sent(1, b"a", b"one", None),
    Sent(2, b"b", b"two", None),
    Sent(3, b"b", b"three", "invalid"),
]


def accepted(*numbers):
    return [Acceptance(number, 0, f"id-{number}") for number in numbers]


def letter(number, reason, body=None):
    message = {"body": body or MESSAGES[number].body.decode()}
    fields = {"attempts": 1, "failed_at": "2026-01-02T03:04:05Z", "detail": "why"}
    return {"id": f"id-{number}", "reason": reason, "message": message, **fields}


GOOD, BAD = accepted(0, 1, 2), letter(3, "invalid")


def test_repeats_and_order_across_keys_are_no_breach():
    ledger = account(MESSAGES, accepted(2, 0, 1, 0), [BAD, BAD], ordered=True)

    assert ledger.balanced
    assert (ledger.accepted, ledger.reasons, ledger.duplicates) == (3, {"invalid": 1}, 2)


@pytest.mark.parametrize(
    ("acceptances", "letters", "breaches"),
    [
        (accepted(0, 1), [BAD], ["lost"]),
        (GOOD, [], ["lost"]),
        (GOOD, [letter(3, "invalid", "thre")], ["lost", "dead letters that match no message"]),
        (accepted(0, 1), [BAD, letter(2, "app_error")], ["healthy messages dead-lettered"]),
        (GOOD, [BAD, letter(2, "app_error")], ["healthy messages dead-lettered"]),
        (GOOD, [letter(3, "app_error")], ["bad messages under the wrong reason"]),
        (GOOD, [BAD, letter(3, "app_error")], ["bad messages under the wrong reason"]),
        (accepted(0, 1, 2, 3), [], ["bad messages under the wrong reason"]),
        (accepted(1, 0, 1, 2), [BAD], ["keys first accepted out of order"]),
        ([*GOOD, Acceptance(2, 0, "another")], [BAD], ["messages whose id changed or is shared"]),
        (GOOD, [BAD | {"id": "id-0"}], ["messages whose id changed or is shared"]),
    ],
)
def test_each_breach_is_found_and_fails_the_run(acceptances, letters, breaches):
    ledger = account(MESSAGES, acceptances, letters, ordered=True)

    assert [name for name, found in ledger.breaches.items() if found] == breaches
    assert not Report("run", ledger, Counter(KINDS), {}, []).passed


def test_a_balanced_run_fails_on_a_fault_that_never_landed_or_a_stall():
    ledger = account(MESSAGES, GOOD, [BAD], ordered=True)

    assert Report("run", ledger, Counter(KINDS), {}, []).passed
    assert not Report("run", ledger, Counter(KINDS[1:]), {}, []).passed
    assert not Report("run", ledger, Counter(KINDS), {}, ["stalled"]).passed


def test_the_journal_waits_for_the_end_of_a_line(tmp_path):
    journal = Journal(tmp_path / "accepted.txt")
    journal.path.write_text("0 1 id-0\n1 2 id")
    assert journal.catch_up() == {1}

    journal.path.write_text("0 1 id-0\n1 2 id-1\n")
    assert journal.catch_up() == {2}
    assert journal.acceptances == [(0, 1, "id-0"), (1, 2, "id-1")]


def test_a_seed_fixes_a_run_that_has_every_kind_of_fault_and_of_bad_message():
    messages = Workload(1000, 7).messages

    assert messages == Workload(1000, 7).messages != Workload(1000, 8).messages
    assert plan(1000, 7) == plan(1000, 7) != plan(1000, 8)
    assert sorted(message.reason for message in messages if message.reason) == sorted(REASONS.values())
    assert sorted(fault.kind for fault in plan(1000, 7)) == sorted(KINDS)
