"""The processes of a run, each wrapped so that any fault can strike it."""

import sys
import threading
import time
from pathlib import Path

from tests.support.command import Run
from tests.support.processes import Process


class Part:
    """`server` starts it, where that takes more than starting `process`."""

    def __init__(self, name, process, server=None):
        self.name = name
        self.process = process
        self.lock = threading.Lock()  # Held while it is meant to be away.
        self._server = server or process

    def start(self):
        self._server.start()

    def suffer(self, action, seconds):
        """Returns once it is back: whether it was running when the fault struck."""
        with self.lock:
            if not self.process.freeze():  # Now it can't die of anything else before our signal.
                return False
            if action == "freeze":
                time.sleep(seconds)
                self.process.thaw()
                return True
            if action == "kill":
                self.process.kill()
                time.sleep(seconds)
            else:
                self.process.child.terminate()
                self.process.thaw()
                self.ended(self.process.child.wait(60))
            self.start()
            return True

    def ended(self, code):
        """After SIGTERM."""

    def check(self):
        if self.lock.acquire(blocking=False):
            code = self.process.child.poll()
            self.lock.release()
            assert code is None, f"{self.name} exited by itself with {code}:\n{self.process.output()[-2000:]}"


class SidecarPart(Part):
    def __init__(self, name, policy, env):
        super().__init__(name, Run([policy], policy.with_name("not-started.log"), env))
        self._folder = policy.parent
        self._starts = 0

    def start(self):
        self._starts += 1
        self.process.log = self._folder / f"sidecar-{self._starts}.log"
        self.process.start()

    def ended(self, code):
        assert code == 0, f"{self.name} exited with {code} on SIGTERM:\n{self.process.output()[-2000:]}"

    def waits_for(self, cause):
        return any(wait["cause"] == cause for wait in self.process.status()["sources"]["main"]["waiting"])

    def defects(self):
        """Lines in any of its logs that show a bug: our own report of one, or a stray traceback."""
        lines = (line for log in self._folder.glob("sidecar-*.log") for line in log.read_text().splitlines())
        return [line for line in lines if not line.startswith("{") or "internal_error" in line]


class AppPart(Part):
    """Messages kill it too, so `check` starts it again, as its supervisor would."""

    def __init__(self, name, log, *arguments):
        script = Path(__file__).with_name("app.py")
        super().__init__(name, Process([sys.executable, "-I", "-S", script, *arguments], log))
        self.crashes = 0

    def check(self):
        if self.lock.acquire(blocking=False):
            try:
                if (code := self.process.child.poll()) is not None:
                    assert code < 0, f"{self.name} failed:\n{self.process.output()[-2000:]}"
                    self.crashes += 1
                    self.start()
            finally:
                self.lock.release()
