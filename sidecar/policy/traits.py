"""What a kind of source can do. The engine and the checks go by this, never by a source's type."""

from dataclasses import dataclass
from typing import Literal

Ordering = Literal["none", "key", "partition"]


@dataclass(frozen=True, kw_only=True)
class Traits:
    counts_deliveries: bool = False  # `Message.deliveries` survives restarts, and replicas share it.
    longest_deferral: float = 0.0  # The longest wait that `defer` can leave to the broker, in seconds.
    prefetch: bool = True  # False where a message that waits here is kept from an idle replica.
    overlaps_polls: bool = False  # Its one task offers the answers of several polls, so it can't linger.
    shared: bool = True  # Another replica can take over what this one hands back.
    orderings: tuple[Ordering, ...] = ("none",)  # Those that it can keep, the default first.
    largest_record: int | None = None  # In bytes, where the broker has a fixed limit.
    stores_retries: bool = False  # It has `remember`.
    tiers: tuple[float, ...] = ()  # How long each retry topic holds a message. With any, it has `hop`.

    def can_defer(self, delay: float) -> bool:
        """A broker that defers without counting would retry for ever."""
        return self.counts_deliveries and 0 < self.longest_deferral >= delay

    def tier_for(self, wait: float) -> float | None:
        """The longest tier that doesn't outlast the wait."""
        return max((tier for tier in self.tiers if tier <= wait), default=None)
