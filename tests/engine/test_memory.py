"""`max_pending` with blobs that are large beside it."""

import asyncio

import pytest

from sidecar.policy.model import BatchSpec, PendingSpec
from tests.engine.stage import FETCH, Reply, names, staged

BUDGET = PendingSpec(bytes=100_000)


def start(stage, sizes, **settings):
    stage.start(stage.source(steps=(FETCH,), max_pending=BUDGET, **settings))
    stage.store.blobs = {name: bytes(size) for name, size in sizes.items()}
    stage.publish(*sizes)


@pytest.mark.parametrize(
    "deliver",
    [{}, {"batch": BatchSpec()}, {"batch": BatchSpec(), "ordering": "partition"}],
    ids=["single", "batched", "ordered batches"],
)
@staged
async def test_blobs_wait_for_room_and_spend_nothing_on_it(stage, deliver):
    held = []
    stage.script = lambda seen: held.append(stage.state().pending_bytes) or Reply(after=1)
    start(stage, dict.fromkeys(names("m", 40), 30_000), deliver=deliver)
    await stage.settled()
    assert [(outcome.kind, outcome.attempts) for outcome in stage.outcomes] == [("accepted", 1)] * 40
    assert 90_000 <= max(held) <= BUDGET.bytes
    assert len(stage.store.asked) < 2 * 40
    assert stage.state().pending_bytes == 0


@staged
async def test_a_blob_larger_than_the_whole_budget_runs_though_small_ones_keep_coming(stage):
    stage.script = lambda seen: Reply(after=1)
    start(stage, dict.fromkeys(names("early", 5), 100) | {"huge": 1_000_000})
    await stage.trickle(10, every=0.2)
    assert "huge" in stage.accepted
    assert [seen.beside for seen in stage.tries("huge")] == [0]
    await stage.settled()
    assert max(seen.beside for seen in stage.requests if seen.at > 5) > 1


@pytest.mark.parametrize("status", [500, 503])
@staged
async def test_a_blob_is_freed_between_attempts(stage, status):
    stage.script = lambda seen: Reply(status, headers={"Retry-After": "1"})
    start(stage, {"m": 90_000})
    await asyncio.sleep(0.5)
    assert (stage.state().retrying, stage.state().pending_bytes) == (1, len(b'{"id": "m"}'))


@staged
async def test_a_blocked_partition_takes_only_its_share(stage):
    stage.script = lambda seen: 500 if "blocked0" in seen.ids else 200
    failures = {"app_error": {"attempts": None}}
    ordered = {"ordering": "partition"}
    stage.start(
        stage.source(partitions=2, deliver=ordered, failures=failures, max_pending=PendingSpec(messages=20))
    )
    stage.publish(*names("blocked", 100))
    stage.publish(*names("free", 100), partition=1)
    await asyncio.sleep(10)
    assert (stage.accepted, stage.state().pending) == (names("free", 100), 10)
