"""What a simulated run is made of: policies, messages with their fates, and faults."""

from dataclasses import dataclass, field

from hypothesis import strategies as st

# The reason that each fate must end with; None is accepted.
REASONS = {
    "good": None,
    "blob": None,
    "large_blob": None,
    "slow": None,
    "flaky": None,  # Fails once.
    "orphan": "blob_missing",
    "invalid": "invalid",
    "malformed": "malformed",
    "skipped": "ignored",
    "rejected": "invalid",
    "declined": "ignored",
    "poison": "app_error",
    "hangs": "app_timeout",
    "kills": "app_crash",
}
HEALTHY = ("good", "blob", "large_blob", "slow")

# During these two the app is there and fails on everything, which can't always be told from poison.
AMBIGUOUS = ("app_fails", "app_frozen")
FAULTS = (
    *AMBIGUOUS,
    "app_down",
    "app_busy",
    "app_throttles",
    "store_down",
    "sink_down",
    "sinks_down",
    "broker_down",
    "redeal",  # A rebalance, or every lease lapsing.
    "reload",
    "reload_restart",
    "restart",
    "kill",
)


@dataclass(frozen=True)
class Sent:
    fate: str = "good"
    key: int | None = None
    partition: int = 0
    at: float = 0.0


@dataclass(frozen=True)
class Fault:
    kind: str
    at: float
    lasts: float = 0.0
    replica: int = 0


@dataclass(frozen=True, kw_only=True)
class SourcePlan:
    messages: tuple[Sent, ...]
    leases: bool = False
    partitions: int = 1
    ordering: str = "none"
    batch: int | None = None
    concurrency: int = 16
    max_messages: int = 2048
    max_bytes: int = 1 << 20
    attempts: dict = field(default_factory=dict)
    drops: frozenset = frozenset()
    backoff: float = 1.0
    consecutive: int | None = None
    ratio: float | None = None
    outage_after: int | None = 10
    release_after: float = 60.0
    lists_failures: bool = True  # In a batch: the app names each failure, or fails the whole request.


@dataclass(frozen=True, kw_only=True)
class Plan:
    sources: tuple[SourcePlan, ...]
    faults: tuple[Fault, ...] = ()
    replicas: int = 1
    app_concurrency: int | None = None
    workers: int | None = None  # A synchronous app's, which requests queue for.
    seed: int = 0  # For latencies and jitter.


_MOMENTS = st.sampled_from([0.0, 0.004, 0.02, 0.05, 0.11, 0.3, 0.7, 1.2, 2.5, 6.0, 15.0, 40.0])
_RETRIED = ("blob_missing", "app_error", "app_timeout", "app_crash")


@st.composite
def _sources(draw):
    leases = draw(st.booleans())
    partitions = 1 if leases else draw(st.integers(1, 3))
    # A few fates for each source, so that long runs of one kind are common.
    fates = draw(st.permutations(list(REASONS)))[: draw(st.sampled_from([2, 5, 14]))]
    sent = st.builds(
        Sent,
        st.sampled_from(["good", *fates]),
        st.none() | st.integers(0, 4),
        st.integers(0, partitions - 1),
        st.just(0.0) | _MOMENTS,
    )
    count = draw(st.sampled_from([12, 30, 4, 1]))
    return SourcePlan(
        messages=tuple(draw(st.lists(sent, min_size=count, max_size=count + 5))),
        leases=leases,
        partitions=partitions,
        ordering="none" if leases else draw(st.sampled_from(["partition", "key", "none"])),
        batch=draw(st.sampled_from([None, 8, 2])),
        concurrency=draw(st.sampled_from([1, 3, 16])),
        max_messages=draw(st.sampled_from([2048, 2048, 6, 1])),
        max_bytes=draw(st.sampled_from([1 << 20, 6000, 300])),
        attempts={reason: draw(st.sampled_from([2, 1, 3])) for reason in _RETRIED},
        drops=frozenset(draw(st.sets(st.sampled_from(["ignored", "blob_missing", "invalid"])))),
        backoff=draw(st.sampled_from([0.01, 1.0, 20.0])),
        consecutive=draw(st.sampled_from([3, 1, None])),
        ratio=draw(st.sampled_from([None, None, 0.3])),
        outage_after=draw(st.sampled_from([10, 3, None])),
        release_after=draw(st.sampled_from([60.0, 1.0])),
        lists_failures=draw(st.sampled_from([True, False])),
    )


@st.composite
def plans(draw):
    replicas = draw(st.integers(1, 3))
    fault = st.builds(
        Fault,
        st.sampled_from(FAULTS),
        _MOMENTS,
        st.sampled_from([0.03, 0.5, 8.0, 200.0]),
        st.integers(0, replicas - 1),
    )
    return Plan(
        sources=tuple(draw(st.lists(_sources(), min_size=1, max_size=2))),
        faults=tuple(draw(st.lists(fault, max_size=6))),
        replicas=replicas,
        app_concurrency=draw(st.sampled_from([None, None, 2])),
        seed=draw(st.integers(0, 1000)),
    )
