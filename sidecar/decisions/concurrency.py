"""How many requests an app gets at once: halved when it is overloaded, raised by one as it keeps up."""


class Concurrency:
    def __init__(self, most: int) -> None:
        self.most = most
        self.limit = most
        self._successes = 0
        self._lowered_at = float("-inf")

    def overloaded(self, sent_at: float, now: float) -> None:
        # A request sent before the last cut says nothing about the new limit.
        if sent_at > self._lowered_at:
            self.limit = max(1, self.limit // 2)
            self._successes, self._lowered_at = 0, now

    def succeeded(self) -> None:
        self._successes += 1
        if self._successes >= self.limit:
            self.limit = min(self.most, self.limit + 1)
            self._successes = 0

    def resize(self, most: int) -> None:
        self.limit = most if self.limit == self.most else min(self.limit, most)
        self.most = most
