"""Costly messages, and what a process and its workers use."""

import contextlib
import http.client
import json
import math
import os
import select
import threading
import time
from pathlib import Path

import pytest

from sidecar.memory import system
from tests.support.command import Run
from tests.support.processes import unique, wait_until

MIB = 1024 * 1024
BACKTRACKING = {"items": {"pattern": r"^(?:(\w+\s?)*(?<!\s)$|.*!$)"}}
SLOW_TO_MATCH = json.dumps(["aaaaaaaaaaaaaaaaa!"] * 20_000).encode()


def records(size):
    """A JSON array of about this size, which takes some ten times as much when parsed."""
    block = b",".join(b'{"id":%d,"ok":true,"tag":"t%d"}' % (number, number) for number in range(1000))
    return b"[%b]" % b",".join([block] * max(size // len(block), 1))


def children(pid):
    found = set()
    for task in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            found.update(map(int, task.read_text().split()))
    return found


def workers(pid):
    """Until a child has started its own program, it shows its parent's memory."""
    found = set()
    for child in children(pid):
        with contextlib.suppress(OSError):
            if b"sidecar.steps.workers" in Path(f"/proc/{child}/cmdline").read_bytes():
                found.add(child)
    return found


def footprint(pid):
    """Resident bytes with the workers', whose libraries are the sidecar's and count once."""
    return system.usage(pid).resident + sum(system.usage(worker).private for worker in workers(pid))


class Watch:
    """Samples a run's memory, and asks `/healthz`, for as long as the block lasts.

    `longest_stall` is the most CPU time that the sidecar spent before an answer: on an idle machine that is
    the wait, and a busy one doesn't lengthen it.
    """

    def __init__(self, run):
        self.peak = 0
        self.longest_stall = self.longest_wait = 0.0
        self._run = run
        self._over = threading.Event()
        self._threads = [threading.Thread(target=target) for target in (self._sample, self._probe)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._over.set()
        for thread in self._threads:
            thread.join()
        if self._run.alive:
            self.peak = max(self.peak, self._run.peak_rss())
        print(f"peak {self.peak / MIB:.0f} MiB; /healthz within {self.longest_wait:.2f} s")

    def _sample(self):
        while not self._over.wait(0.005):
            self.peak = max(self.peak, footprint(self._run.pid))

    def _probe(self):
        while not self._over.wait(0.05):
            began = time.monotonic()
            try:
                stall = self._cpu_before_an_answer()
            except OSError:
                stall = math.inf
            self.longest_stall = max(self.longest_stall, stall)
            self.longest_wait = max(self.longest_wait, time.monotonic() - began)

    def _cpu_before_an_answer(self):
        """A reading counts only if the answer had still not come after it, so our own delays add nothing."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._run.port, timeout=30)) as admin:
            admin.request("GET", "/healthz")
            first = counted = latest = system.cpu_seconds(self._run.pid)
            deadline = time.monotonic() + 30
            while not select.select([admin.sock], [], [], 0.01)[0]:
                if time.monotonic() > deadline:
                    return math.inf
                counted, latest = latest, system.cpu_seconds(self._run.pid)
            return counted - first if admin.getresponse().status == 200 else math.inf


class ConfinedRun(Run):
    """A run in a control group of its own, made inside the tests' group and removed afterwards."""

    def __init__(self, policy, log, limit, env=None):
        super().__init__([policy], log, env)
        lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
        groups = {controllers: path for _, controllers, path in lines}
        if "memory" in groups:
            parent, setting = f"/sys/fs/cgroup/memory{groups['memory']}", "memory.limit_in_bytes"
        else:
            parent, setting = f"/sys/fs/cgroup{groups.get('', '')}", "memory.max"
        self.group = Path(parent, unique("sidecar-test"))
        try:
            self.group.mkdir()
            (self.group / setting).write_text(str(limit))
        except OSError as error:
            with contextlib.suppress(OSError):
                self.group.rmdir()
            pytest.skip(f"this user can't make a control group with a memory limit: {error}")
        join = 'echo $$ > "$0/cgroup.procs" && exec "$@"'
        self.command = ["sh", "-c", join, os.fspath(self.group), *self.command]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        wait_until(lambda: not (self.group / "cgroup.procs").read_text(), "the group to empty")
        self.group.rmdir()
