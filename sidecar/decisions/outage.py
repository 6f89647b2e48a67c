"""Telling an outage from a bad message, and spacing tries while one lasts."""

from sidecar.policy.model import OutageSpec

FIRST_INTERVAL = 0.1


def interval(failures: int, longest: float) -> float:
    """The wait after this many failures in a row."""
    return min(FIRST_INTERVAL * 2.0 ** min(failures - 1, 32), longest)


class Pacer:
    """Lets tries through freely until one fails, then one at a time and ever more slowly until one works."""

    def __init__(self) -> None:
        self.failing = False
        self.next_at = 0.0
        self._failures = 0
        self._interval = 0.0
        self._tried = True

    def ready(self, now: float) -> bool:
        return not self.failing or now >= self.next_at

    def trying(self, now: float) -> None:
        self._tried = True
        self.next_at = max(self.next_at, now + self._interval)

    def failed(self, now: float, longest: float, at_least: float = 0.0) -> None:
        # Tries that were under way together fail together, and count once.
        if self._tried or not self.failing:
            self._failures += 1
        self.failing, self._tried = True, False
        self._interval = interval(self._failures, longest)
        self.next_at = max(self.next_at, now + max(self._interval, at_least))

    def succeeded(self) -> None:
        self.failing, self._failures, self._interval, self.next_at = False, 0, 0.0, 0.0


class Breaker:
    """Suspects the app, rather than the messages, once enough different ones fail in a row."""

    def __init__(self) -> None:
        self.streak = 0
        self.opened_at: float | None = None

    def failed(self, spec: OutageSpec, now: float, first_for_message: bool) -> bool:
        """Record an app failure, and say whether it spends an attempt."""
        if spec.after is None:
            self.reset()
            return True
        self.streak += first_for_message
        if self.opened_at is None:
            if self.streak < spec.after:
                return True
            self.opened_at = now
        return now - self.opened_at >= spec.blame_after

    def reset(self) -> None:
        self.streak, self.opened_at = 0, None


class Stuck:
    """One message's outages. It is to blame once it has long kept failing while others succeed."""

    def __init__(self) -> None:
        self._seen: tuple[str, int] | None = None
        self._since: float | None = None

    def to_blame(self, now: float, part: str, successes: int, blame_after: float, alone: bool = True) -> bool:
        """Record an outage met at `part`, which has served `successes` requests so far."""
        seen, self._seen = self._seen, (part, successes)
        if seen is None or seen[0] != part or successes <= seen[1]:
            return False
        if self._since is None:
            self._since = now
        overdue = now - self._since >= blame_after
        if overdue and not alone:
            self._seen = seen  # The evidence stands until its batch is split down to one.
        return overdue
