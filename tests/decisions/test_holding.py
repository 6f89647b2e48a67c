"""What may be held, what may start, and how far a log may be committed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.decisions.budget import Budget, NoRoom
from sidecar.decisions.offsets import Offsets
from sidecar.decisions.ordering import Lanes, lane_of
from sidecar.message import Message
from sidecar.policy.model import PendingSpec


@given(st.sets(st.integers(5, 60), min_size=1).flatmap(lambda offsets: st.permutations(sorted(offsets))))
def test_the_commit_point_is_the_lowest_unsettled_offset_whatever_the_gaps(order):
    offsets = Offsets(5)
    for offset in sorted(order):
        offsets.take(offset, offset + 1)
    offsets.skip_to(100)
    offsets.skip_to(70)
    for index, offset in enumerate(order):
        assert offsets.committable == min(order[index:])
        offsets.settle(offset)
    assert offsets.committable == offsets.next == 100


def test_which_messages_share_a_lane():
    def lane(ordering, key, partition=0):
        return lane_of(Message("m", b"", key=key, partition=partition), ordering)

    assert lane("none", b"k") is lane("key", None) is None
    assert lane("key", b"") is not None
    assert lane("key", b"k") == lane("key", b"k") != lane("key", b"k", partition=1)
    assert lane("partition", b"k") == lane("partition", None) != lane("partition", None, partition=1)
    assert lane("partition", None, partition=None) is not None


def test_a_lane_has_one_head_at_a_time_in_the_order_of_joining():
    lanes = Lanes()
    assert [lanes.join("k", item) for item in "abc"] == [True, False, False]
    assert lanes.join("other", "x")
    assert [lanes.advance("k") for _ in range(3)] == ["b", "c", None]
    assert lanes.join("k", "d")


def test_partitions_share_the_room_equally_and_each_gets_some():
    budget = Budget(PendingSpec(messages=10, bytes=1000), expands=False)
    budget.share_between([0, 1])
    budget.count(0, 5, 100)
    assert (budget.room(0), budget.room(1), budget.room(None)) == ((0, 400), (5, 500), (5, 900))
    budget.share_between(range(5000))
    assert budget.room(1) == (1, 1)


def test_waiting_messages_leave_half_of_the_bytes_for_blobs():
    assert Budget(PendingSpec(messages=10, bytes=1000), expands=True).room(None) == (10, 500)


def test_only_the_oldest_attempt_may_pass_the_budget():
    budget, older, newer = Budget(PendingSpec(bytes=1000), expands=True), object(), object()
    assert budget.fits(10**9)
    budget.begin(older, 0)
    budget.begin(newer, 0)
    budget.claim(newer, 1000)
    with pytest.raises(NoRoom) as refusal:
        budget.claim(newer, 1)
    assert refusal.value.needs > 1000
    budget.claim(older, 5000)
    assert (budget.extra_bytes, budget.fits(0)) == (6000, False)
    budget.end(older)
    budget.claim(newer, 5000)
    budget.end(newer)
    assert budget.extra_bytes == 0
