#!/usr/bin/env python3
"""Prints the version. Given a new one, as in `scripts/version.py 1.2.3`, it sets that everywhere."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
_NUMBER = r"(?:0|[1-9]\d*)"  # A wheel would drop a leading zero, and Helm refuses one.
VERSION = rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}"
# Each file that has the version, and what comes just before it there. The first is the source.
PLACES = {
    "pyproject.toml": r'^version = "',
    "helm/sidecar/Chart.yaml": r"^(?:appV|v)ersion: ",
    "helm/sidecar-app/Chart.yaml": r"^ *(?:appV|v)ersion: ",
    "docs/kubernetes.md": r"deadletter-sidecar:|\{name: sidecar, version: ",
}


def pattern(name: str) -> re.Pattern[str]:
    return re.compile(f"({PLACES[name]})({VERSION})", re.MULTILINE)


def versions_in(name: str) -> set[str]:
    return {version for _, version in pattern(name).findall((ROOT / name).read_text())}


def main(new: str | None = None) -> None:
    if new is None:
        print(*versions_in("pyproject.toml"))
    elif not re.fullmatch(VERSION, new):
        sys.exit(f"{new} is not a version such as 1.2.3")
    else:
        for name in PLACES:
            (ROOT / name).write_text(pattern(name).sub(rf"\g<1>{new}", (ROOT / name).read_text()))


if __name__ == "__main__":
    main(*sys.argv[1:2])
