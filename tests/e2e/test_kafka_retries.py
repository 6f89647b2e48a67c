"""Retries on Kafka through restarts and rebalances, in the process and in retry topics.

`FULL_SIZE=1 pytest tests/e2e/test_kafka_retries.py -s` takes longer waits and 100,000 messages, prints what
it measured, and also holds the times to their bounds, which needs a machine that isn't busy.
"""

import itertools
import os
import re
import time
from collections import Counter

import pytest

from tests.support.app import Answer
from tests.support.kafka import KafkaSourceRig
from tests.support.kafka_tiers import TieredRig
from tests.support.kafka_trials import numbered
from tests.support.processes import wait_until
from tests.support.rigs import Out
from tests.support.scenes import MESSAGES

FULL_SIZE = bool(os.environ.get("FULL_SIZE"))
DELAYED = "sidecar_delayed_messages"
EVERY_ERROR_COUNTS = {"after": False}


def waits(requests):
    return [later.at - earlier.at for earlier, later in itertools.pairwise(requests)]


@pytest.mark.parametrize("tiered", [False, True], ids=["in the process", "in a tier"])
def test_attempts_go_on_and_none_is_early_while_replicas_restart_come_and_go(
    sidecar, app, kafka_server, tiered
):
    backoff, every = (10, 5) if FULL_SIZE else (3, 1.5)
    patient = {"rebalance_drain": 10}  # An attempt that a rebalance cuts off is repeated.
    rig = TieredRig(kafka_server, [2], 3, **patient) if tiered else KafkaSourceRig(kafka_server, **patient)
    bodies = numbered("poison", range(6))
    rig.publish([Out(body, partition=number % 3) for number, body in enumerate(bodies)])
    app.script = lambda request: 500
    failures = {"app_error": {"attempts": 3, "backoff": f"{backoff}s"}}
    policy = sidecar.policy(rig, failures=failures, outage=EVERY_ERROR_COUNTS)

    def ended():
        return len(sidecar.letters()) >= len(bodies)

    replicas = [sidecar.start(policy)]
    app.wait_requests(len(bodies))
    for turn in range(40):
        until = time.monotonic() + every
        wait_until(lambda until=until: ended() or time.monotonic() > until, "the next restart")
        if ended():
            break
        assert replicas.pop(0).stop() == 0
        while len(replicas) < 2 - turn % 2:
            replicas.append(sidecar.start(policy))

    assert turn, "no replica restarted"
    assert Counter(letter["attempts"] for letter in sidecar.letters()) == {3: len(bodies)}
    for body in bodies:
        requests = app.requests_for(body)
        assert [request.attempt for request in requests] == [1, 2, 3]
        assert min(waits(requests)) >= backoff


def test_a_message_keeps_its_identity_through_hops_and_a_kill_and_its_letter_has_its_origin(
    sidecar, app, kafka_server
):
    rig = TieredRig(kafka_server, [1, 2])
    headers = (("sidecar-retry", b'{"attempts":9}'), ("trace", b"t"))
    rig.publish([b"good", Out(b"bad", b"key", headers)], timestamp=1_700_000_000)
    answers = {1: Answer(500, {"Retry-After": "6"}), 2: 500, 3: 500}
    app.script = lambda request: answers[request.attempt] if request.body == b"bad" else 200
    policy = sidecar.policy(rig, failures={"app_error": {"attempts": 3, "backoff": ["1h", "1s"]}})

    run = sidecar.start(policy)
    run.wait_for(lambda: rig.committed() == [2], "the first hop to be committed")
    run.kill()
    run = sidecar.drain(policy)

    requests = app.requests_for(b"bad")
    assert [request.attempt for request in requests] == [1, 2, 3]
    assert all(took >= wait for took, wait in zip(waits(requests), (6, 1), strict=True))
    seen = {tuple(pair for pair in each.headers if pair[0] != "Sidecar-Attempt") for each in requests}
    assert len(seen) == 1
    [letter] = sidecar.letters()
    assert (letter["id"], letter["attempts"], letter["consumer"]) == (requests[0].id, 3, rig.group)
    assert letter["origin"] == {"type": "kafka", "topic": rig.topic, "partition": 0, "offset": 1}
    assert letter["message"]["headers"] == [[name, value.decode()] for name, value in headers]
    assert letter["message"]["timestamp"].startswith("2023-11-14")
    assert [hop["attempts"] for hop in rig.hops(1)][-1] == 2


def test_a_retry_that_a_tier_refuses_waits_in_the_process(sidecar, app, kafka_server):
    rig = TieredRig(kafka_server, [1], tier_config={"max.message.bytes": "1000"})
    rig.publish([b"x" * 2000])
    app.script = lambda request: 500 if request.attempt == 1 else 200
    sidecar.drain(sidecar.policy(rig, failures={"app_error": {"backoff": ["1s"]}}))
    assert ([request.attempt for request in app.requests], rig.hops(1)) == ([1, 2], [])
    assert waits(app.requests)[0] >= 1


@pytest.mark.timeout(900)
def test_any_number_wait_in_a_tier_while_healthy_messages_pass_and_each_returns_under_its_id(
    sidecar, app, kafka_server
):
    few, many, stay, wait = (10_000, 100_000, 100, 170) if FULL_SIZE else (100, 1000, 5, 8)
    rig = TieredRig(kafka_server, [stay], 3, spread=True, session_timeout=30)
    app.script = lambda request: 500 if request.attempt == 1 and request.body.startswith(b"fails") else 200
    failures = {"app_error": {"backoff": [f"{wait}s"]}}
    room = {} if FULL_SIZE else {"max_pending": {"messages": 60}}
    run = sidecar.start(sidecar.policy(rig, failures=failures, outage=EVERY_ERROR_COUNTS, **room))
    bodies = [body.ljust(200) for body in numbered("fails", range(many))]
    memory, delays = [], []

    def probe():
        """A healthy message on each partition."""
        healthy, seen = numbered("healthy", range(len(delays), len(delays) + 3)), len(app.requests)
        rig.publish(healthy)
        published = time.monotonic()
        arrived = wait_until(
            lambda: len(found := [r for r in app.requests[seen:] if r.body in healthy]) == 3 and found,
            "the healthy messages",
        )
        delays.extend(max(request.at - published, 0) for request in arrived)

    for first, following in (0, few), (few, many):
        rig.publish(bodies[first:following])
        run.wait_for(lambda: not rig.unsettled(), "every message to be committed in its source", 300)
        if FULL_SIZE:
            run.wait_metric(DELAYED, following)
        probe()
        memory.append(run.rss())
    while FULL_SIZE and len(app.accepted) < many + len(delays):
        time.sleep(3)
        probe()
        memory.append(run.rss())
    run.wait_metric(MESSAGES, many + len(delays), outcome="accepted")
    run.wait_metric(DELAYED, 0)

    tries = {}
    for request in app.requests:
        tries.setdefault(request.body, []).append(request)
    assert all(
        [(r.attempt, r.id) for r in tries[body]] == [(n, tries[body][0].id) for n in (1, 2)]
        for body in bodies
    )
    lateness = [waits(tries[body])[0] - wait for body in bodies]
    assert min(lateness) >= 0
    assert len(rig.hops(stay)) == many
    if FULL_SIZE:
        sizes = ", ".join(f"{size / 2**20:.1f}" for size in (*memory[:2], max(memory)))
        print(f"MiB with {few}, with {many} and at most: {sizes}")
        print(
            f"healthy within {max(delays):.2f} s, retries {min(lateness):.2f} to {max(lateness):.2f} s late"
        )
        assert max(memory) <= 1.1 * memory[0]
        assert max(delays) <= 1
        assert max(lateness) <= 5


def test_status_shows_what_waits_and_when_the_next_is_due_and_none_of_it_is_lag(sidecar, app, kafka_server):
    rig = TieredRig(kafka_server, [3600], 2, spread=True)
    rig.publish(numbered("fails", range(5)))
    app.script = lambda request: 500
    run = sidecar.start(sidecar.policy(rig, failures={"app_error": {"backoff": ["6h"]}}))
    run.wait_metric(DELAYED, 5)
    run.wait_metric("sidecar_pending_messages", 0)
    assert run.metric("sidecar_lag_messages") == 0
    assert run.metric(MESSAGES) == 0

    said = sidecar.command("status", run.url).stdout
    assert re.search("5 in retry topics; the next is due in (6h|5h5)", said), said
