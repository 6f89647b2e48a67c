"""An app that is away, broken, crashing or slow blames no healthy message."""

import time

from tests.support.app import DROP, HANG, Answer
from tests.support.matrix import each_broker
from tests.support.scenes import (
    GIVEN_UP,
    MESSAGES,
    PAUSED,
    PENDING,
    QUICK,
    RETRIES,
    bad,
    bodies_of,
    good,
    keyed,
    reasons,
    rejecting_bad,
    wait_settled,
)

ONE_TRY = {reason: {"attempts": 1} for reason in ("app_error", "app_timeout")}


@each_broker
def test_an_app_that_starts_late_or_stops_first_costs_no_attempt(sidecar, app, source):
    app.stop()
    source.publish(keyed(good(30)))
    run = sidecar.start(sidecar.policy(source, failures=ONE_TRY))
    run.wait_metric(PAUSED, 1, cause="app")
    time.sleep(0.3)  # Several probes fail.
    assert (run.metric(PENDING), source.unsettled()) == (0, 30)

    app.script = lambda request: HANG if len(app.requests) > 10 else 200
    app.start()
    run.wait_for(lambda: app.in_flight == 16, "the app to be busy")
    app.stop()
    run.wait_metric(PAUSED, 1, cause="app")
    time.sleep(0.3)

    app.script = None
    app.start()
    wait_settled(source)
    assert sorted(app.bodies) == sorted(good(30))
    assert {request.attempt for request in app.requests} == {1}
    assert (run.metric(GIVEN_UP), run.metric(RETRIES), run.metric(PAUSED)) == (0, 0, 0)
    assert [line["event"] for line in run.events(cause="app")] == ["outage_started", "outage_ended"] * 2


@each_broker
def test_an_app_that_fails_on_everything_gets_its_whole_backlog_afterwards(sidecar, app, source):
    count = 40
    app.script = lambda request: 500 if len(app.requests) % 2 else 404
    source.publish(keyed(good(count)))
    failures = {"app_error": {"attempts": 2, "backoff": "100ms", "max_backoff": "100ms"}}
    run = sidecar.start(sidecar.policy(source, failures=failures, outage={"max_probe_interval": "10ms"}))
    run.wait_metric(PAUSED, 1, cause="app")
    app.wait_requests(4 * count)  # Each message is probed more often than it has attempts.
    assert run.metric(GIVEN_UP) == 0
    assert max(request.beside for request in app.requests[-50:]) == 0

    app.script = None
    wait_settled(source)
    assert sorted(app.bodies) == sorted(good(count))
    assert sum(delivery.attempt > 1 for delivery in app.accepted) < 10
    assert (run.metric(GIVEN_UP), run.metric(PAUSED)) == (0, 0)


@each_broker
def test_a_long_run_of_poison_is_given_up_once_a_good_message_shows_the_app_is_well(sidecar, app, source):
    app.script = rejecting_bad(500)
    source.publish(bad(50) + good(9))
    failures = {"app_error": QUICK | {"attempts": 3}}
    run = sidecar.start(sidecar.policy(source, failures=failures, outage={"max_probe_interval": "10ms"}))
    run.wait_for(lambda: len({request.body for request in app.requests}) == 59, "a try of each")
    source.publish(good(1, start=9))  # A broker that keeps no order may have ended on a run of poison.
    run.wait_metric(GIVEN_UP, 50, reason="app_error")
    wait_settled(source)
    assert bodies_of(sidecar.letters()) == sorted(bad(50))
    assert sorted(app.bodies) == good(10)


@each_broker
def test_only_the_message_that_kills_the_app_is_given_up(sidecar, app, source):
    [killer], innocent = bad(1), good(15)
    crash = Answer(crash=0.1)

    def until_all_are_in_flight(request):
        if app.in_flight < 16:
            return HANG
        app.script = lambda request: crash if request.body == killer else Answer(delay=0.01)
        return crash

    app.script = until_all_are_in_flight
    source.publish(keyed([*innocent[:7], killer, *innocent[7:]]))
    run = sidecar.start(sidecar.policy(source, failures=ONE_TRY | {"app_crash": QUICK}))
    wait_settled(source)

    assert reasons(sidecar.letters()) == {killer: "app_crash"}
    assert run.events("dead_lettered", level="critical", attempts=3)
    assert sorted(app.bodies) == sorted(innocent)
    assert {delivery.attempt for delivery in app.accepted} == {1}
    assert {request.beside for request in app.requests_for(killer)[1:]} == {0}


@each_broker
def test_a_queue_inside_a_slow_app_blames_no_message(sidecar, app, source):
    app.workers = 4
    app.script = lambda request: Answer(delay=0.25)
    source.publish(keyed(good(36)))
    deliver = {"concurrency": 32, "timeout": "750ms"}
    run = sidecar.start(sidecar.policy(source, deliver=deliver, failures={"app_timeout": QUICK}))
    run.wait_for(lambda: run.metric(MESSAGES) >= 36, "every outcome", timeout=120)

    assert sidecar.letters() == []
    assert set(app.bodies) == set(good(36))
    assert len(app.requests) > 36, "nothing timed out, so this showed nothing"


def test_429_and_503_spend_nothing_and_retry_after_is_honoured(sidecar, app):
    answers = [Answer(429, {"Retry-After": "1"}), 503, 429, 503, 503, 200]
    app.script = lambda request: answers.pop(0)
    sidecar.drain(sidecar.policy(sidecar.lines(good(1)), failures=ONE_TRY))

    assert [request.attempt for request in app.requests] == [1] * 6
    assert app.requests[1].at - app.requests[0].at >= 0.99
    assert sidecar.letters() == []


def test_a_message_that_alone_keeps_meeting_503_is_blamed_in_the_end_but_never_for_429(
    sidecar, app, file_source
):
    unavailable, throttled = bad(2)
    app.script = lambda request: {unavailable: 503, throttled: 429}.get(request.body)
    file_source.publish([unavailable, throttled])
    policy = sidecar.policy(file_source, failures={"app_error": QUICK}, outage={"blame_after": "300ms"})
    run = sidecar.start(policy)
    run.wait_for(lambda: file_source.publish(good(1)) or sidecar.letters(), "a dead letter")
    tries = len(app.requests_for(throttled))
    run.wait_for(
        lambda: file_source.publish(good(1)) or len(app.requests_for(throttled)) > tries + 5, "further tries"
    )

    assert reasons(sidecar.letters()) == {unavailable: "app_error"}
    assert {request.attempt for request in app.requests_for(throttled)} == {1}


def test_closed_connections_and_a_single_drop_are_no_crashes(sidecar, app):
    app.script = lambda request: DROP if len(app.requests) == 3 else Answer(headers={"Connection": "close"})
    sidecar.drain(sidecar.policy(sidecar.lines(good(40)), failures={"app_crash": {"attempts": 1}}))

    assert sorted(app.bodies) == sorted(good(40))
    assert {request.attempt for request in app.requests} == {1}


def test_a_message_that_hangs_the_app_is_given_up_as_a_timeout(sidecar, app):
    app.script = lambda request: HANG if b"bad" in request.body else 200
    source = sidecar.lines(bad(1) + good(20))
    sidecar.drain(sidecar.policy(source, deliver={"timeout": "300ms"}, failures={"app_timeout": QUICK}))

    [letter] = sidecar.letters()
    assert (letter["reason"], letter["attempts"], letter["step"]) == ("app_timeout", 3, "deliver")
    assert set(app.bodies) == set(good(20))
