"""Finding, starting and waiting for the programs that tests run against."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SERVERS = ROOT / ".servers"


def unavailable(reason):
    """Skips the test, except in CI, where a missing server would hide a whole suite."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def find_program(name):
    """`NATS_SERVER` names `nats-server`, and so on; else the virtual environment, PATH and .servers/."""
    folders = [Path(sys.executable).parent, os.environ["PATH"], SERVERS / "bin", SERVERS / "conda" / "bin"]
    named = os.environ.get(name.upper().replace("-", "_"))
    return named or shutil.which(name, path=os.pathsep.join(map(str, folders)))


def program(name):
    return find_program(name) or unavailable(f"`{name}` is not installed, and `make servers` didn't fetch it")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:10]}"


def wait_until(condition, what, timeout=60):
    """Returns the condition's first true value. `what` may be a function, called only on failure."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"timed out waiting for {what() if callable(what) else what}")
        time.sleep(0.02)
    return value


class Process:
    """A child that logs to a file, and can be killed, frozen and started again."""

    def __init__(self, command, log, ready=None, env=None, **popen):
        self.command = [str(word) for word in command]
        self.log = Path(log)
        self.child = None
        self._ready = ready
        self._popen = {"env": os.environ | (env or {}), "stdin": subprocess.DEVNULL, **popen}

    def start(self):
        with self.log.open("ab") as log:
            self.child = subprocess.Popen(self.command, stdout=log, stderr=log, **self._popen)
        if self._ready:
            try:
                wait_until(
                    self._is_ready, lambda: f"{self.command[0]} to start:\n{self.output()[-3000:]}", 120
                )
            except BaseException:
                self.kill()
                raise
        return self

    def _is_ready(self):
        assert self.child.poll() is None, f"{self.command[0]} exited:\n{self.output()[-3000:]}"
        return self._ready()

    def output(self):
        return self.log.read_text(errors="replace")

    def freeze(self):
        """Returns once it has stopped: until the signal lands, it can still answer. False if it exited."""
        self.child.send_signal(signal.SIGSTOP)
        if self.child.returncode is not None:
            return False
        change = os.waitid(os.P_PID, self.child.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        return change.si_code == os.CLD_STOPPED

    def thaw(self):
        self.child.send_signal(signal.SIGCONT)

    def terminate(self, timeout=60):
        self.child.terminate()
        return self.child.wait(timeout)

    def kill(self):
        if self.child:
            self.child.kill()
            self.child.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
