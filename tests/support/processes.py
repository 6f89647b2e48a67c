"""Finding, starting and waiting for the programs that tests run against."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SERVERS = ROOT / ".servers"
# Below the ports that the kernel picks from, where any connection could take one that a server is about to.
_PORTS = (12_032, 32_768)
_PORTS_IN_A_BLOCK = 128

current_marks = None  # Those of the running test. None outside pytest.


def require_mark(mark):
    if mark and current_marks is not None and mark not in current_marks:
        pytest.fail(f"this test starts a server that its marks don't show: add `@pytest.mark.{mark}`")


def unavailable(reason):
    """Skips the test, except in CI, where a missing server would hide a whole suite."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def find_program(name):
    """`NATS_SERVER` names `nats-server`, and so on; else the virtual environment, PATH and .servers/."""
    folders = [Path(sys.executable).parent, os.environ["PATH"], SERVERS / "bin", *SERVERS.glob("*/bin")]
    named = os.environ.get(name.upper().replace("-", "_"))
    return named or shutil.which(name, path=os.pathsep.join(map(str, folders)))


def program(name):
    return find_program(name) or unavailable(f"`{name}` is not installed, and `make servers` didn't fetch it")


def _unused_ports():
    """From blocks that are this process's alone: it keeps each block's first port bound."""
    claims = []
    for first in range(*_PORTS, _PORTS_IN_A_BLOCK):
        if claim := _bound(first):
            claims.append(claim)
            for port in range(first + 1, first + _PORTS_IN_A_BLOCK):
                if probe := _bound(port):
                    probe.close()
                    yield port
    raise AssertionError(f"no port is free in {_PORTS}")


def _bound(port):
    probe = socket.socket()
    try:
        probe.bind(("127.0.0.1", port))
    except OSError:
        probe.close()
        return None
    return probe


_ports, _choosing = _unused_ports(), threading.Lock()


def free_port():
    """One that stays free until its server starts, and while that restarts."""
    with _choosing:
        return next(_ports)


def let_children_hear_signals():
    """A background job ignores SIGINT, `nohup` SIGHUP, and children inherit that. A handler they don't."""
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:10]}"


def wait_until(condition, what, timeout=60):
    """Returns the condition's first true value. `what` may be a function, called only on failure."""
    began = time.monotonic()
    while not (value := condition()):
        if (waited := time.monotonic() - began) > timeout:
            raise AssertionError(f"timed out waiting for {what() if callable(what) else what}")
        time.sleep(min(max(0.02, waited / 20), 0.1))  # Questions cost CPU, which other tests could use.
    return value


def started(server):
    """For the `__enter__` of a server with companions, which must end even if it fails to start."""
    try:
        return server.start()
    except BaseException:
        server.__exit__()
        raise


class Process:
    """A child that logs to a file, and can be killed, frozen and started again."""

    mark = None  # What a test must be marked with to start it.

    def __init__(self, command, log, ready=None, env=None, **popen):
        self.command = [str(word) for word in command]
        self.log = Path(log)
        self.child = None
        self._ready = ready
        self._popen = {"env": os.environ | (env or {}), "stdin": subprocess.DEVNULL, **popen}

    def start(self):
        require_mark(self.mark)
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
