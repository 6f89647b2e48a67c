"""A sink may feed another source, as long as no loop results."""

import pytest

from sidecar.policy.failures import BUILT_IN
from tests.support.policies import FILE_SINK, KAFKA_SINK, KAFKA_SOURCE, findings, minimal


def tiers(folder, a=None, b=None, c=None, **top):
    """Sources `a`, `b` and `c`, each fed by a sink `to-NAME`, and a sink `dlq` that feeds none."""
    own = {"a": a, "b": b, "c": c}
    sources = {name: {**KAFKA_SOURCE, "topics": name, **(own[name] or {})} for name in own}
    sinks = {f"to-{name}": {**KAFKA_SINK, "topic": name} for name in own}
    return minimal(folder, sources=sources, sinks={**sinks, "dlq": FILE_SINK}, **top)


def to(*sinks):
    return {"dead_letter": list(sinks)}


def test_a_chain_that_ends_is_fine_and_an_unused_sink_that_a_source_reads_only_warns(tmp_path):
    path = tiers(tmp_path, to("to-b", "to-c", "dlq"), to("to-c", "dlq"))
    assert findings(path) == []
    [warning] = findings(path, "warning")
    assert "sink `to-a` is unused" in warning


def test_a_longer_loop_is_one_error_that_names_each_hop(tmp_path):
    [error] = findings(tiers(tmp_path, to("to-b"), to("dlq", "to-c"), {"failures": {"invalid": to("to-a")}}))
    assert (
        "sink `to-a` feeds source `a`, whose sink `to-b` feeds source `b`, "
        "whose sink `to-c` feeds source `c`, which uses `to-a`"
    ) in error


def test_a_sink_that_only_leads_into_a_loop_is_not_blamed(tmp_path):
    [error] = findings(tiers(tmp_path, to("to-b"), to("to-c"), to("to-c")))
    assert "sink `to-c` feeds source `c`, which uses it" in error


@pytest.mark.parametrize(
    ("b", "top", "loops"),
    [
        ({}, to("to-b"), True),
        (to("dlq"), to("to-b"), False),
        ({"failures": {"invalid": to("dlq")}}, to("to-b"), True),
        ({"failures": {reason: to("dlq") for reason in BUILT_IN}}, to("to-b"), False),
        (to("dlq"), {"failures": {"invalid": to("to-b")}}, True),
        ({"failures": {"invalid": to("dlq")}}, {"failures": {"invalid": to("to-b")}}, False),
        ({}, {"failures": {"stale": {"like": "invalid", **to("to-b")}}}, True),
        (to("dlq"), {**to("to-b"), "failures": {"stale": {"like": "invalid"}}}, False),
    ],
)
def test_what_a_source_inherits_counts_unless_it_is_overridden(tmp_path, b, top, loops):
    found = findings(tiers(tmp_path, b=b, **top))
    assert ["sink `to-b` feeds source `b`" in error for error in found] == [True] * loops


def test_offline_an_unset_destination_is_not_guessed_to_loop(tmp_path):
    assert findings(tiers(tmp_path, {"dead_letter": "${UNSET_SINK}"})) == []
