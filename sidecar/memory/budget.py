"""One budget for the whole process, shared by every source and worker.

Waiting messages get a share of it. Whatever is large takes a lease before it is allocated: a blob, a worker's
allowance, an encoded letter. What nobody counts, such as a client's buffers, is measured. A lease that
can't grow is given up and waited for again, alone if need be, so no two holders ever wait for each other.
"""

import asyncio
import contextlib
import gc
import itertools
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator

from sidecar.memory import system

MIB = 1024 * 1024
SMALL = 64 * 1024  # Up to this, bytes take no lease and are part of their source's share.
EVERYTHING = sys.maxsize
LEAST_ALLOWANCE = 4 * MIB  # What runs alone gets this much, however full the process is.
# A source that can't hold a record gives an empty body with these headers: the record's size, and the
# compressed bytes that have it, so that its dead letter loses nothing.
UNREAD_HEADER = "unread-record-bytes"
UNREAD_BATCH_HEADER = "unread-record-batch"
LETTER_COPIES = 4  # Encoding and writing a letter takes up to this many times its message's size.

_MEASURE_EVERY = 0.02
_LOOK_AGAIN = 0.25  # Memory that was only measured is freed without a word.
_LEAST_SHARE = 64 * 1024
_LEAST_HELD = 2 * MIB
_DRAIN_PATIENCE = 2.0

_largest_message: int | None = None


def largest_message() -> int | None:
    """The most bytes that one message can have and still be held and dead-lettered. None is no limit."""
    return _largest_message


class Short(Exception):
    """The lease can't grow now. Drop what it covers, and wait for `needs`."""

    def __init__(self, needs: int = EVERYTHING) -> None:
        self.needs = needs


def _resident() -> int:
    return system.usage().resident


class MemoryBudget:
    def __init__(self, measure: Callable[[], int] = _resident) -> None:
        self.limit: int | None = None
        self.held = 0  # By waiting and running messages. The sources keep it up to date.
        self.sources = 0
        self.workers = 0  # What workers use at rest.
        self.on_shortage: Callable[[], None] = lambda: None  # Frees what is only kept for speed.
        self._measure = measure
        self._baseline = self._resident = self._uncounted = measure()
        self._measured_at = float("-inf")
        self._margin = self._ceiling = self._held_share = 0
        self._leases: dict[Lease, None] = {}  # Oldest first.
        self._waiting: dict[Lease, tuple[int, asyncio.Future[None]]] = {}
        self._serials = itertools.count()
        self._clearing = 0  # Attempts for which intake is held back.
        self._woken = False
        self._timer: asyncio.TimerHandle | None = None

    def configure(self, limit: int | None) -> None:
        global _largest_message
        self.limit, _largest_message = limit, None
        if limit is not None:
            self._margin = min(max(limit // 10, 8 * MIB), 128 * MIB)  # For what arrives unannounced.
            self._ceiling = limit - self._margin
            spare = self._ceiling - self._baseline
            self._held_share = max(spare // 4, _LEAST_HELD)
            _largest_message = max(spare // (1 + LETTER_COPIES), 2 * MIB)
        self._admit()

    @property
    def contended(self) -> bool:
        """Whether something is waiting for memory."""
        return bool(self._waiting)

    def used(self) -> int:
        """Bytes in use or promised, workers included."""
        size = lent = 0
        for lease in self._leases:
            size += lease.size
            lent += lease.lent
        if (now := time.monotonic()) - self._measured_at > _MEASURE_EVERY:
            self._measured_at, self._resident = now, self._measure()
            # With bytes promised there is no telling how many are in use, so this is only an upper bound.
            at_most = self._resident - self.held
            self._uncounted = min(self._uncounted, at_most) if size else at_most
        return max(self._resident, self._uncounted + self.held + size) + lent + self.workers

    def free(self) -> int:
        self._measured_at = float("-inf")
        return EVERYTHING if self.limit is None else self._ceiling - self.used()

    def overdrawn(self) -> bool:
        """Whether small things that take no lease have added up to too much."""
        return self.limit is not None and self.used() > self._ceiling + self._margin // 4

    def endangered(self, by_workers: int) -> bool:
        """Whether the margin is all but gone, given what workers really use."""
        return self.limit is not None and self._measure() + by_workers > self.limit - self._margin // 4

    def room(self, held: int) -> int:
        """How many more bytes may be taken in by a source that holds `held`.

        Each may be filling its room at this moment, so each gets only its part of what is left.
        """
        if self.limit is None:
            return EVERYTHING
        sources = max(self.sources, 1)
        own = self._held_share // sources - held
        borrowed = (self._held_share - self.held) // sources
        left = 0 if self._clearing else (self._ceiling - self.used()) // sources
        return max(min(max(own, borrowed), left), max(_LEAST_HELD // sources, _LEAST_SHARE) - held)

    @property
    def has_leases(self) -> bool:
        """Whether any is open or waiting. Small messages open none."""
        return bool(self._leases or self._waiting)

    @contextlib.contextmanager
    def clearing(self) -> Iterator[None]:
        """Sources take in only their least share meanwhile, so that what they hold can drain."""
        self._clearing += 1
        try:
            yield
        finally:
            self._clearing -= 1

    async def drained(self, lease: "Lease", own: int) -> bool:
        """Wait while held messages keep ending, but for `own` bytes. Whether `lease` would have more now."""
        before, lowest, quiet = max(self.held, lease.held_beside), self.held, 0.0
        while quiet < _DRAIN_PATIENCE and lowest - own > 2 * _LEAST_HELD:
            await asyncio.sleep(_LOOK_AGAIN)
            quiet = 0.0 if self.held < lowest else quiet + _LOOK_AGAIN
            lowest = min(lowest, self.held)
        return before - lowest >= MIB

    @contextlib.asynccontextmanager
    async def hold(self, size: int) -> AsyncIterator[None]:
        """For what must be done whatever its size. If that is too much, it is at least done alone."""
        lease = Lease(self)
        try:
            if self.limit is not None and size > SMALL:
                await lease.wait(size)
            yield
        finally:
            lease.release()

    def _fits(self, more: int) -> bool:
        """Bytes held here get half of the working room, so that a worker has the rest to parse them in."""
        size = sum(lease.size for lease in self._leases)
        lent = sum(lease.lent for lease in self._leases)
        free = self.free()
        return more <= free and 2 * more + size <= free + lent

    def _may_open(self, lease: "Lease") -> bool:
        """Newcomers pass one that waits only while it would be waiting anyway, for an older lease."""
        oldest = next(iter(self._leases), None)
        if oldest is not None and oldest.alone:
            return False
        first = next(iter(self._waiting), lease)
        return first is lease or (oldest is not None and oldest.serial < first.serial)

    def _open(self, lease: "Lease") -> None:
        self.free()  # The last chance to measure what is uncounted.
        lease.serial = next(self._serials)
        self._leases[lease] = None

    def _leave_alone(self, lease: "Lease") -> None:
        lease.alone, lease.held_beside = True, self.held
        if self.limit is not None:
            self.on_shortage()
            gc.collect()  # Garbage mustn't be why a message is too large.
            system.return_free_pages()

    def _admit(self) -> None:
        self._woken, refused = False, EVERYTHING
        for lease, (needs, turn) in list(self._waiting.items()):
            if turn.cancelled() or not self._may_open(lease):
                continue
            if needs >= refused or not self._fits(needs):
                if self._leases:
                    refused = min(refused, needs)
                    continue
                self._leave_alone(lease)
            del self._waiting[lease]
            self._open(lease)
            lease.size = 0 if needs == EVERYTHING else max(min(needs, self.free()), 0)
            turn.set_result(None)
        if self._waiting and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_LOOK_AGAIN, self._look_again)

    def _look_again(self) -> None:
        self._timer = None
        self._admit()


class Lease:
    """What one attempt or one letter may allocate."""

    __slots__ = ("_budget", "alone", "greedy", "held_beside", "lent", "on_growth", "serial", "size")

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self.size = 0  # In this process.
        self.lent = 0  # To a worker.
        self.alone = False  # No other lease is open, so what doesn't fit now never will.
        self.greedy = False  # Its worker gets all that is free, and not just most.
        self.held_beside = 0  # What sources held when it was last left alone.
        self.serial = 0
        self.on_growth: Callable[[int], None] | None = None  # Hears of the bytes that it is about to use.

    @property
    def waiting(self) -> bool:
        return self in self._budget._waiting

    @property
    def is_open(self) -> bool:
        return self in self._budget._leases

    def open(self) -> None:
        """Raises `Short` if it is another's turn."""
        budget = self._budget
        if self not in budget._leases:
            if not budget._may_open(self):
                raise Short(0)
            budget._open(self)

    def cover(self, size: int) -> None:
        """Grow to `size`, or raise `Short`."""
        budget, more = self._budget, size - self.size
        if more <= 0 or size <= SMALL:
            return
        try:
            self.open()
        except Short:
            raise Short(size) from None
        fits = not self.alone and budget._fits(more)
        if not (fits or (self.stand_alone() and (size <= LEAST_ALLOWANCE or more <= budget.free()))):
            raise Short(size + self.size)  # One that grows in pieces only knows that it needs more.
        self.size = size
        if self.on_growth is not None:
            self.on_growth(size)

    def has_little_company(self) -> bool:
        others = [lease.size + lease.lent for lease in self._budget._leases if lease is not self]
        return bool(others) and 4 * sum(others) < self._budget.free()

    def stand_alone(self) -> bool:
        """Keep all others out, if there are none now."""
        if not self.alone and list(self._budget._leases) == [self]:
            self._budget._leave_alone(self)
        return self.alone

    async def wait(self, needs: int) -> None:
        """Give up what it has, and return with `needs` bytes, or alone."""
        self.release()
        budget, turn = self._budget, asyncio.get_running_loop().create_future()
        self.serial = next(budget._serials)
        budget._waiting[self] = needs, turn
        budget._admit()
        try:
            await turn
        except BaseException:
            self.release()
            raise

    def settle(self, size: int) -> None:
        """It will grow no more, and keeps `size` until it is released."""
        if size <= SMALL:
            self.release()
        else:
            self.size, self.alone = size, False
            self._budget._admit()

    def release(self) -> None:
        budget = self._budget
        self.size, self.lent, self.alone = 0, 0, False
        if self in budget._leases or self in budget._waiting:
            budget._leases.pop(self, None)
            if waiting := budget._waiting.pop(self, None):
                waiting[1].cancel()
            if budget._waiting and not budget._woken:
                budget._woken = True
                # Its bytes are freed only when the caller has returned.
                asyncio.get_running_loop().call_soon(budget._admit)
