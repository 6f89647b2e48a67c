"""Puts messages that passed their steps into parcels: one request's worth each."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sidecar.app.dialect import Dialect
from sidecar.engine.job import Job
from sidecar.policy.model import BatchSpec
from sidecar.ports import Exchange

if TYPE_CHECKING:
    from sidecar.engine.flow import Flow

# Room for what a batch's body has besides its entries.
_FRAME_BYTES = 16


@dataclass(slots=True, eq=False)
class Parcel:
    jobs: list[Job]
    path: str
    dialect: Dialect
    size: int = _FRAME_BYTES
    dropped: bool = False  # It lost its connection before, so it goes with nothing else in flight at all.
    slow: bool = False  # It goes with nothing else in flight from its source.
    timer: asyncio.TimerHandle | None = None
    overdue: bool = False

    # Set when it is sent.
    exchange: Exchange = field(init=False)
    sent_at: float = field(init=False)
    deadline: float = field(init=False)
    serial: int = field(init=False)
    first_in_flight: bool = field(init=False)

    def takes(self, job: Job, path: str, dialect: Dialect, batch: BatchSpec) -> bool:
        fits = self.size + len(job.encoded) + 1 <= batch.bytes or not self.jobs
        return fits and path == self.path and dialect is self.dialect

    def append(self, job: Job) -> None:
        self.jobs.append(job)
        self.size += len(job.encoded) + 1


class Batches:
    """Fills one batch for each path. Only a lane's head runs, so a batch never has two of one key."""

    def __init__(self, send: Callable[[Parcel], None]) -> None:
        self._send = send
        self._open: dict[str, Parcel] = {}

    def add(self, job: Job, path: str, dialect: Dialect, batch: BatchSpec) -> None:
        parcel = self._open.get(path)
        if parcel is not None and not parcel.takes(job, path, dialect, batch):
            self._close(path)
            parcel = None
        if parcel is None:
            parcel = self._open[path] = Parcel([], path, dialect)
            parcel.timer = asyncio.get_running_loop().call_later(batch.wait, self._close, path)
        parcel.append(job)
        if len(parcel.jobs) >= batch.size:
            self._close(path)

    def cut(self, job: Job) -> None:
        """Only an ordered run waits for a particular message."""

    def flush(self) -> None:
        for path in list(self._open):
            self._close(path)

    def _close(self, path: str) -> None:
        parcel = self._open.pop(path)
        if parcel.timer is not None:
            parcel.timer.cancel()
        self._send(parcel)


class Runs:
    """Under `partition` ordering, a batch is a lane's head and those that follow it, prepared one by one."""

    def __init__(self, send: Callable[[Parcel], None], flow: Flow) -> None:
        self._send = send
        self._flow = flow
        self._open: dict[Hashable, tuple[Parcel, Job]] = {}  # With the follower that it waits for.

    def add(self, job: Job, path: str, dialect: Dialect, batch: BatchSpec) -> None:
        parcel = self._open.pop(job.lane)[0] if job.follows else Parcel([], path, dialect)
        if not parcel.takes(job, path, dialect, batch):
            self._flow.requeue(job)
            self._send(parcel)
            return
        parcel.append(job)
        behind, count = self._flow.backlog.lanes.behind(job.lane), len(parcel.jobs)
        # An event with more records to deliver ends the run, as nothing may pass those.
        if count < batch.size and count <= len(behind) and job.parts == 1 and not behind[count - 1].decided:
            self._open[job.lane] = (parcel, behind[count - 1])
            self._flow.follow(behind[count - 1])
        else:
            self._send(parcel)

    def cut(self, job: Job) -> None:
        """This follower won't be joining."""
        if job.lane in self._open and self._open[job.lane][1] is job:
            self._send(self._open.pop(job.lane)[0])

    def flush(self) -> None:
        runs, self._open = self._open, {}
        for parcel, awaited in runs.values():
            self._flow.requeue(awaited)
            self._send(parcel)
