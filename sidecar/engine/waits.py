"""What one source is waiting for. Each wait is logged when it starts and when it ends."""

from dataclasses import dataclass

from sidecar.engine.runtime import Clock
from sidecar.message import Severity
from sidecar.telemetry.logs import Log
from sidecar.telemetry.state import Wait

# A wait's explanation can change with every try, so a new one is logged at most this often.
_RETELL_AFTER = 60.0


@dataclass
class _Open:
    wait: Wait
    severity: Severity
    told: str
    told_at: float


class Waits:
    """Keys are a cause, or `cause.kind` where one cause has several kinds that overlap."""

    def __init__(self, source: str, log: Log, clock: Clock) -> None:
        self.open: dict[str, _Open] = {}
        self._source = source
        self._log = log
        self._clock = clock

    def begin(self, key: str, detail: str, severity: Severity = "warning") -> None:
        cause, now, detail = key.partition(".")[0], self._clock.wall(), self._log.safe(detail)
        known = self.open.get(key)
        if known is None:
            self.open[key] = _Open(Wait(cause, detail, now), severity, detail, now)
            event = "limit_breached" if cause == "limit" else "outage_started"
        else:
            known.wait = Wait(cause, detail, known.wait.since)
            worse = severity == "error" and known.severity != "error"
            if not worse and (detail == known.told or now < known.told_at + _RETELL_AFTER):
                return
            known.told, known.told_at = detail, now
            known.severity = severity if worse else known.severity
            event = "outage_continues"
        self._log.limited(severity, event, self._source, cause, cause=cause, detail=detail)

    def end(self, key: str) -> None:
        if (known := self.open.pop(key, None)) is not None:
            cause, seconds = known.wait.cause, round(self._clock.wall() - known.wait.since, 3)
            event = "limit_resumed" if cause == "limit" else "outage_ended"
            self._log.limited("info", event, self._source, cause, cause=cause, seconds=seconds)

    def current(self) -> list[Wait]:
        return [known.wait for known in self.open.values()]
