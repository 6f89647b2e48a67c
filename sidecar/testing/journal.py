"""The engine's log as events for a program to follow, with none held back and none printed."""

import io
from collections.abc import Callable, Mapping
from typing import Any

from sidecar.message import Severity
from sidecar.telemetry.logs import Log

Listener = Callable[[str, Mapping[str, Any]], None]


class Journal(Log):
    def __init__(self, listener: Listener) -> None:
        super().__init__(io.StringIO())
        self._listener = listener

    def write(self, severity: Severity, event: str, /, **fields: object) -> None:
        self._listener(event, fields)

    def limited(self, severity: Severity, event: str, source: str, about: str, /, **fields: object) -> None:
        self._listener(event, fields)
