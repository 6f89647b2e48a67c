"""Which dead letters a command is about."""

from collections.abc import Collection
from dataclasses import dataclass

from sidecar.message import DeadLetter


def is_foreign(letter: DeadLetter) -> bool:
    """Written by another system, so it names no source of ours."""
    return not letter.source


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Each filter that is set must hold. An empty collection is no filter."""

    sources: Collection[str] = ()
    reasons: Collection[str] = ()
    ids: Collection[str] = ()
    since: float | None = None
    until: float | None = None
    limit: int | None = None

    def matches(self, letter: DeadLetter) -> bool:
        return (
            (not self.sources or letter.source in self.sources or is_foreign(letter))
            and (not self.reasons or letter.reason in self.reasons)
            and (not self.ids or letter.id in self.ids or letter.message.id in self.ids)
            and (self.since is None or letter.failed_at >= self.since)
            and (self.until is None or letter.failed_at <= self.until)
        )
