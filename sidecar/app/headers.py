"""Message text as HTTP header values, such that none of it can end a header or start another."""

import re
import string
from functools import lru_cache
from urllib.parse import quote_from_bytes, unquote_to_bytes

from sidecar.message import Headers
from sidecar.policy.globs import any_of
from sidecar.policy.header_filter import HeaderFilter

# What comes before an attribute's name in the CloudEvents bindings for Kafka, for NATS, and for AMQP.
EVENT_PREFIXES = ("ce_", "ce-", "cloudevents_", "cloudevents:")
ENCODED_PREFIX = "ce-"  # Its values are percent-encoded.

_UNRESERVED = (string.ascii_letters + string.digits + "._~-").encode()
_ESCAPES = [quote_from_bytes(bytes([byte]), safe="") for byte in range(256)]
_TOKEN = rb"[A-Za-z0-9!#$%&'*+.^_`|~-]+"
_WELL_FORMED = {
    "content-type": re.compile(rb'%s/%s( *; *%s=(%s|"[ !#-\[\]-~]*"))*' % ((_TOKEN,) * 4)),
    "traceparent": re.compile(
        rb"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(-[!-~]*)?"
    ),
    "tracestate": re.compile(rb"[a-z0-9][a-z0-9_*/@-]*=[ -~]*[!-~]"),
    "baggage": re.compile(rb"%s *=([ -~]*[!-~])?" % _TOKEN),
}
_AS_ATTRIBUTES = {
    prefix + name.replace("content-type", "datacontenttype"): name
    for prefix in EVENT_PREFIXES
    for name in _WELL_FORMED
} | {f"googclient_{name}": name for name in ("traceparent", "tracestate")}  # As Pub/Sub's clients send them.
_KNOWN = frozenset({*_WELL_FORMED, *_AS_ATTRIBUTES})
_LONGEST_PASSED_ON = 512
_LONGEST_BAGGAGE = 4096  # A second try can't leave it out.
_MOST_NAMES, _LONGEST_NAME = 512, 128  # Bounds on what is remembered, since producers choose the names.


def raw(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def escape(value: bytes) -> str:
    text = value.decode("latin-1")
    return text.translate(_ESCAPES) if value.translate(None, _UNRESERVED) else text


@lru_cache(maxsize=256)
def escape_subject(subject: str) -> str:
    return quote_from_bytes(raw(subject), safe="/:@$")


def escape_name(name: str) -> str:
    """Underscores too: many servers drop a header whose name has one."""
    return escape(raw(name)).replace("_", "%5F")


def passed_on(headers: Headers) -> dict[str, str]:
    """The message's own content type and trace context, where they are well-formed.

    A binary CloudEvent's attributes, or a Pub/Sub client's, stand in for those that it lacks.
    """
    found: dict[str, str] = {}
    attributes = []
    for name, value in headers:
        if (name := name.lower()) in _KNOWN and value:
            if name in _AS_ATTRIBUTES:
                encoded = name.startswith(ENCODED_PREFIX)
                attributes.append((_AS_ATTRIBUTES[name], unquote_to_bytes(value) if encoded else value))
            elif len(value) <= (
                _LONGEST_BAGGAGE if name == "baggage" else _LONGEST_PASSED_ON
            ) and _WELL_FORMED[name].fullmatch(value):
                found[name] = value.decode()
    return laid_over(found, passed_on(attributes)) if attributes else found


def laid_over(first: dict[str, str], second: dict[str, str]) -> dict[str, str]:
    """Two results of `passed_on` as one. A `tracestate` means nothing under another trace's parent."""
    if "traceparent" in first and first["traceparent"] != second.get("traceparent"):
        second = {name: value for name, value in second.items() if name != "tracestate"}
    return second | first


def content_type_in(value: object) -> str | None:
    """The value, if it is a well-formed content type."""
    if not isinstance(value, str):
        return None
    return passed_on([("content-type", value.encode(errors="replace"))]).get("content-type")


class HeaderCopies:
    """The message headers that `deliver.headers` lets through."""

    def __init__(self, spec: HeaderFilter) -> None:
        self._everything = spec == HeaderFilter()
        self._include, self._exclude = any_of(spec.include), any_of(spec.exclude)
        self._starts: dict[str, str] = {}

    def lines(self, headers: Headers) -> str:
        lines, starts = "", self._starts
        for name, value in headers:
            if start := starts[name] if name in starts else self._start_of(name):
                lines += f"{start}{escape(value or b'')}\r\n"
        return lines

    def pairs(self, headers: Headers) -> Headers:
        return headers if self._everything else [pair for pair in headers if self._admits(pair[0])]

    def _admits(self, name: str) -> bool:
        return bool(self._include(name)) and not self._exclude(name)

    def _start_of(self, name: str) -> str:
        """Empty for a header that is left out."""
        start = f"Sidecar-Header-{escape_name(name)}: " if self._admits(name) else ""
        if len(name) <= _LONGEST_NAME:
            if len(self._starts) >= _MOST_NAMES:
                self._starts.clear()
            self._starts[name] = start
        return start
