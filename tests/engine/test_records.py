"""An S3 event with several records: each has its own outcome, and the event is acknowledged after all."""

import asyncio

import pytest

from sidecar.policy.model import BatchSpec, FetchStep, LimitSpec
from tests.engine.stage import Reply, staged

STEPS = (FetchStep(store="blobs", pointer="s3-event"),)


def publish_event(stage, name, *keys):
    """A key that starts with `gone` has no blob, and one that starts with `removed` is a removal."""
    stage.store.blobs |= {key: b"{}" for key in keys if not key.startswith("gone")}
    records = [
        {
            "eventName": "ObjectRemoved:Delete" if key.startswith("removed") else "ObjectCreated:Put",
            "s3": {"bucket": {"name": stage.store.bucket}, "object": {"key": key}},
        }
        for key in keys
    ]
    stage.publish(name, body={"Records": records})


@pytest.mark.parametrize("leases", [False, True], ids=["log", "queue"])
@pytest.mark.parametrize("batch", [None, BatchSpec()], ids=["single", "batched"])
@staged
async def test_each_record_has_its_own_attempts_and_none_is_repeated_for_another(stage, leases, batch):
    stage.script = lambda seen: 500 if "e.3" in seen.ids else 200
    stage.start(stage.source(leases=leases, steps=STEPS, deliver={"batch": batch}))
    publish_event(stage, "e", "a", "gone", "removed", "poison", "b")
    await stage.settled()
    assert stage.given_up == [("e.1", "blob_missing", 3), ("e.2", "ignored", 1), ("e.3", "app_error", 5)]
    assert stage.accepted == ["e.0", "e.4"]
    assert [seen.attempts for name in stage.accepted for seen in stage.tries(name)] == [[1], [1]]
    assert [outcome.letter.part for outcome in stage.outcomes if outcome.letter] == [1, 2, 3]


@pytest.mark.parametrize("hold", ["app", "sink", "limit"])
@staged
async def test_an_event_stopped_before_its_last_record_has_ended_stays_at_the_broker(stage, hold):
    stage.script = lambda seen: 200 if "e.0" in seen.ids else Reply(None) if hold == "app" else 422
    stage.sinks["dlq"].down = hold == "sink"
    stage.start(stage.source(leases=True, steps=STEPS, limit=LimitSpec(consecutive=1)))
    publish_event(stage, "e", "a", "b", "c")
    await asyncio.sleep(5)
    assert stage.waits() == ([] if hold == "app" else [hold])
    stage.engine.stop()
    await stage.task
    assert (stage.accepted, stage.broker().unsettled()) == (["e.0"], 1)


@pytest.mark.parametrize("batch", [None, BatchSpec()], ids=["single", "batched"])
@staged
async def test_in_an_ordered_partition_nothing_passes_an_events_later_records(stage, batch):
    stage.start(stage.source(steps=STEPS, deliver={"ordering": "partition", "batch": batch}))
    publish_event(stage, "before", "a")
    publish_event(stage, "e", "b", "c", "d")
    publish_event(stage, "after", "f")
    await stage.settled()
    sent = [name for seen in stage.requests for name in seen.ids]
    assert sent == stage.accepted == ["before", "e.0", "e.1", "e.2", "after"]


@pytest.mark.parametrize("leases", [False, True], ids=["log", "queue"])
@staged
async def test_a_record_that_kills_a_slowly_restarting_app_is_given_up(stage, leases):
    stage.script = lambda seen: Reply(crash=90) if "e.1" in seen.ids else 200
    stage.start(stage.source(leases=leases, steps=STEPS))
    publish_event(stage, "e", "a", "fatal", "b")
    await stage.settled(within=3600)
    assert [entry[:2] for entry in stage.given_up] == [("e.1", "app_crash")]
    assert set(stage.accepted) == {"e.0", "e.2"}
