"""`sidecar demo`, as a newcomer runs it."""

import json
import re
import shlex
import signal
import subprocess

import pytest

from tests.support.checking import invoke
from tests.support.command import EXECUTABLE
from tests.support.processes import wait_until

OUTCOMES = {
    "valid order": ("accepted", "-", "1"),
    "late blob": ("accepted", "-", "2"),
    "app stumbles": ("accepted", "-", "2"),
    "orphan": ("dead_lettered", "blob_missing", "3"),
    "invalid order": ("dead_lettered", "invalid", "1"),
    "broken JSON": ("dead_lettered", "malformed", "1"),
    "app refuses": ("dead_lettered", "invalid", "1"),
    "test traffic": ("dropped", "ignored", "1"),
}


@pytest.fixture
def scratch(tmp_path_factory):
    """Longer than a Unix socket's path can be."""
    folder = tmp_path_factory.mktemp("scratch") / ("long-" * 30)
    folder.mkdir()
    return folder


def test_the_table_tells_each_outcome_nothing_is_left_and_the_suggestions_work(sidecar, scratch, monkeypatch):
    done = sidecar.command("demo", env={"TMPDIR": str(scratch), "COLUMNS": "80"}, encoding="utf-8")

    assert (done.returncode, done.stderr) == (0, "")
    rows = [[cell.strip() for cell in re.split("[│|]", line)[1:5]] for line in done.stdout.splitlines()]
    assert {row[0]: tuple(row[1:]) for row in rows if row and row[0] in OUTCOMES} == OUTCOMES
    assert list(scratch.iterdir()) == list(sidecar.folder.iterdir()) == []

    lines = done.stdout.partition("Try next:\n")[2].splitlines()
    again, *others = [words[1:] for line in lines if (words := shlex.split(line, comments=True))]
    assert sidecar.command(*again).returncode == 0
    letters = (sidecar.folder / again[-1] / "dead-letters.jsonl").read_text().splitlines()
    assert sorted(json.loads(line)["reason"] for line in letters) == sorted(
        reason for outcome, reason, _ in OUTCOMES.values() if outcome == "dead_lettered"
    )
    assert len(others) == 5
    monkeypatch.chdir(sidecar.folder)
    for words in others:
        code = sidecar.command(*words).returncode if words[0] == "dlq" else invoke(*words).exit_code
        assert code == 0, words


def test_it_fits_a_narrow_terminal_with_no_unicode(sidecar):
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0", "COLUMNS": "40"}

    done = sidecar.command("demo", "café", env=ascii_only, encoding="ascii")

    assert done.returncode == 0, done.stderr
    story = done.stdout.partition("Try next:")[0]
    assert max(map(len, story.splitlines())) <= 40
    assert all(f"{label}: {outcome}" in story for label, (outcome, *_) in OUTCOMES.items())


def test_a_folder_that_holds_anything_is_refused(tmp_path):
    (tmp_path / "policy.yaml").write_text("mine")

    result = invoke("demo", tmp_path)

    assert result.exit_code == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_an_interrupted_demo_tidies_up(scratch):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([EXECUTABLE, "demo"], env={"TMPDIR": str(scratch)}, **pipes) as demo:
        wait_until(lambda: list(scratch.glob("*/dead-letters.jsonl")), "the first dead letter", 60)
        demo.send_signal(signal.SIGTERM)
        _, errors = demo.communicate(timeout=60)

    assert "Traceback" not in errors
    assert list(scratch.iterdir()) == []
