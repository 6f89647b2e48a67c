"""A running sidecar at one moment: what `/metrics` and `/status` are both drawn from."""

from collections.abc import Sequence
from dataclasses import dataclass

from sidecar.telemetry.counts import Counts


@dataclass(frozen=True)
class Wait:
    cause: str
    detail: str
    since: float  # Unix seconds.


@dataclass(frozen=True, kw_only=True)
class SourceState:
    name: str
    type: str
    counts: Counts
    pending: int
    pending_bytes: int
    oldest_pending: float
    in_flight: int
    retrying: int
    concurrency: int
    lag: int | None
    waits: Sequence[Wait]


@dataclass
class Reloads:
    ok: int = 0
    failed: int = 0
    error: str | None = None  # Why the policy on disk is refused, while it is.


@dataclass(frozen=True, kw_only=True)
class State:
    policy_hash: str
    policy_path: str
    started_at: float
    now: float
    stopping: bool
    reloads: Reloads
    sources: Sequence[SourceState]
