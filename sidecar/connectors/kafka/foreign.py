"""Dead letters that Arroyo, Spring Kafka and Kafka Connect wrote, told by their headers."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from sidecar.message import APP_ERROR, INVALID, DeadLetter, Message, clean_text

_Found = Mapping[str, bytes]


def _decimal(value: bytes) -> int | None:
    return int(value) if value.isdigit() and len(value) <= 19 else None


def _big_endian(value: bytes) -> int | None:
    return int.from_bytes(value, signed=True) if len(value) in (4, 8) else None


class _Dialect(NamedTuple):
    writer: str
    reason: str
    number: Callable[[bytes], int | None]
    partition: str
    offset: str
    topic: str = ""
    timestamp: str = ""
    details: tuple[str, ...] = ()


_DIALECTS = (
    _Dialect(
        "spring",
        APP_ERROR,
        _big_endian,
        "kafka_dlt-original-partition",
        "kafka_dlt-original-offset",
        "kafka_dlt-original-topic",
        "kafka_dlt-original-timestamp",
        ("kafka_dlt-exception-message", "kafka_dlt-exception-fqcn"),
    ),
    _Dialect(
        "kafka-connect",
        APP_ERROR,
        _decimal,
        "__connect.errors.partition",
        "__connect.errors.offset",
        "__connect.errors.topic",
        details=("__connect.errors.exception.message", "__connect.errors.exception.class.name"),
    ),
    _Dialect("arroyo", INVALID, _decimal, "original_partition", "original_offset"),
)


def from_foreign(message: Message) -> DeadLetter | None:
    """`message` is the dead-letter record itself, whose id serves: the original's can't be worked out."""
    found = {name: value for name, value in message.headers if value is not None}
    for dialect in _DIALECTS:
        if dialect.offset in found:
            return _letter(dialect, found, message)
    return None


def _letter(dialect: _Dialect, found: _Found, message: Message) -> DeadLetter:
    def text(name: str) -> str:
        return clean_text(found.get(name, b"").decode(errors="replace")) if name else ""

    def number(name: str) -> int | None:
        return dialect.number(found[name]) if name and name in found else None

    topic, written = text(dialect.topic), number(dialect.timestamp)
    origin: dict[str, Any] = {
        "type": "kafka",
        "topic": topic or None,
        "partition": number(dialect.partition),
        "offset": number(dialect.offset),
    }
    return DeadLetter(
        id=message.id,
        source=dialect.writer,
        step="deliver",
        policy="",
        reason=dialect.reason,
        severity="error",
        detail=next(filter(None, map(text, dialect.details)), f"{dialect.writer} recorded no cause"),
        attempts=1,
        attempt_source="local",
        failed_at=message.timestamp or 0.0,
        replays=0,
        origin={name: value for name, value in origin.items() if value is not None},
        message=replace(
            message,
            subject=topic or message.subject,
            timestamp=written / 1000 if written and written > 0 else message.timestamp,
        ),
    )
