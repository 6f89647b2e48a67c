"""One source under `memory_limit`: what it holds, and what that leaves it."""

import contextlib
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager

from sidecar.engine.core.flow import NO_ROOM, Flow
from sidecar.engine.core.lifecycle import Job
from sidecar.memory.account import Account
from sidecar.policy.model import SourceSpec
from sidecar.ports import Room
from sidecar.steps.bounded import Resources
from sidecar.steps.work import Work
from sidecar.telemetry.state import Bound

_SMALL_LETTER = 16 * 1024


class Footprint:
    def __init__(self, flow: Flow, resources: Resources | None) -> None:
        self.full = False  # As of the last `update`.
        self._flow = flow
        self._resources = resources
        self._account = None if resources is None else Account(resources.budget)
        self._leased: dict[Job, Work] = {}  # Attempts that waited, and so may have a lease.

    def configure(self, spec: SourceSpec) -> None:
        if self._account is not None:
            # A batch has each body in its entry and again in the request, and Dapr has it in its event.
            self._account.copies = 3 if spec.deliver.batch else 2 if spec.deliver.protocol == "dapr" else 1
            self.update()

    def watch(self, job: Job, work: Work) -> None:
        if self._resources is not None:
            if (earlier := self._leased.get(job)) is not None and earlier.lease is not None:
                earlier.lease.release()
            self._leased[job] = work

    def steps_ended(self, job: Job, work: Work) -> None:
        """An attempt with no open lease has nothing to release, so `update` needn't look for its end."""
        if self._leased.get(job) is work and not (work.lease is not None and work.lease.is_open):
            del self._leased[job]

    def update(self) -> None:
        """Release the leases of attempts that are over, and count what is held."""
        leased = 0
        if self._leased and self._resources is not None and self._resources.budget.has_leases:
            for job, work in list(self._leased.items()):
                if job.work is not work:
                    del self._leased[job]
                    if work.lease is not None:
                        work.lease.release()
                elif work.lease is not None and work.lease.size:
                    leased += work.claimed
        self.full = False
        if self._account is not None and self._account.budget.limit is not None:
            messages, size, made = self._flow.footprint
            self.full = not self._account.update(messages, size + max(made - leased, 0))

    def narrow(self, room: Room) -> Room:
        if self._account is None or self._account.budget.limit is None:
            return room
        return NO_ROOM if self.full else Room(*self._account.narrow(*room))

    def may_start(self) -> bool:
        """One message of each source always may, or nothing would ever be freed."""
        return self._resources is None or not (self._resources.budget.overdrawn() and self._flow.running)

    def writing(self, source: str, job: Job) -> AbstractAsyncContextManager[None]:
        if self._resources is None or job.size <= _SMALL_LETTER:
            return contextlib.nullcontext()
        return self._resources.writing((source, job.message.id), job.size)

    def bounds(self, has_free_slot: bool) -> Iterator[Bound]:
        if self._resources is None:
            return
        leases = [work.lease for work in self._leased.values() if work.lease is not None]
        if waiting := sum(lease.waiting for lease in leases):
            yield Bound("memory_limit", f"{waiting} large messages wait for memory")
        elif not self.may_start() or (has_free_slot and self.full):
            yield Bound("memory_limit", "it holds all that the process can afford")
        if queued := self._resources.pool.queued(leases):
            yield Bound("workers", f"{queued} large or slow messages wait for a worker")

    def close(self) -> None:
        self.update()
        if self._account is not None:
            self._account.close()
            self._account = None
