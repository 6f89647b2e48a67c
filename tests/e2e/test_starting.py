"""Signals that reach `sidecar run` before its engine has started."""

import os
import signal
import subprocess

import pytest

from tests.support.command import EXECUTABLE
from tests.support.processes import wait_until


@pytest.fixture
def starting(tmp_path):
    """A run that is held up reading its policy from a pipe, and the pipe's other end."""
    path = tmp_path / "policy.yaml"
    os.mkfifo(path)

    def opened():
        try:
            return open(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "w")
        except OSError:
            return None

    with subprocess.Popen([EXECUTABLE, "run", path], stderr=subprocess.PIPE, text=True) as child:
        try:
            with wait_until(opened, "the sidecar to open its policy") as pipe:
                yield child, pipe
        finally:
            child.kill()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_while_starting_is_a_clean_exit(starting, number):
    child, pipe = starting
    child.send_signal(number)
    pipe.close()
    assert (child.wait(60), child.stderr.read()) == (0, "")


def test_sighup_while_starting_is_survived(starting):
    child, pipe = starting
    child.send_signal(signal.SIGHUP)
    pipe.write("version: 1\n")
    pipe.close()
    assert child.wait(60) == 2
    assert "`sources`" in child.stderr.read()
