"""Clean environments under .bench/: the sidecar as a user installs it, and FastStream with its own pins."""

import subprocess
import sys
from pathlib import Path

from tests.support.processes import ROOT


def _environment(name: str, requirements: str) -> Path:
    folder, pins = ROOT / ".bench" / name, ROOT / "requirements" / requirements
    stamp = folder / "installed.txt"
    if not stamp.exists() or stamp.read_text() != pins.read_text():
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([folder / "bin" / "pip", "install", "-q", "-r", pins], check=True)
        stamp.write_text(pins.read_text())
    return folder / "bin"


def with_sidecar() -> Path:
    programs = _environment("sidecar", "run.txt")
    subprocess.run([programs / "pip", "install", "-q", "--no-deps", "--force-reinstall", ROOT], check=True)
    return programs


def with_faststream() -> Path:
    return _environment("faststream", "bench-faststream.txt")
