"""Message text as HTTP header values, such that none of it can end a header or start another."""

import re
import string
from functools import lru_cache
from urllib.parse import quote_from_bytes

from sidecar.message import Headers

_UNRESERVED = (string.ascii_letters + string.digits + "._~-").encode()
_TOKEN = rb"[A-Za-z0-9!#$%&'*+.^_`|~-]+"
_WELL_FORMED = {
    "content-type": re.compile(rb'%s/%s( *; *%s=(%s|"[ !#-\[\]-~]*"))*' % ((_TOKEN,) * 4)),
    "traceparent": re.compile(
        rb"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(-[!-~]*)?"
    ),
    "tracestate": re.compile(rb"[a-z0-9][a-z0-9_*/@-]*=[ -~]*[!-~]"),
}
_LONGEST_PASSED_ON = 512


def raw(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def escape(value: bytes) -> str:
    return quote_from_bytes(value, safe="") if value.translate(None, _UNRESERVED) else value.decode()


@lru_cache(maxsize=256)
def escape_subject(subject: str) -> str:
    return quote_from_bytes(raw(subject), safe="/:@$")


def escape_name(name: str) -> str:
    """Underscores too: many servers drop a header whose name has one."""
    return escape(raw(name)).replace("_", "%5F")


def passed_on(headers: Headers) -> dict[str, str]:
    """The message's own content type and trace context, where they are well-formed."""
    found = {}
    for name, value in headers:
        pattern = _WELL_FORMED.get(name := name.lower())
        if pattern and value and len(value) <= _LONGEST_PASSED_ON and pattern.fullmatch(value):
            found[name] = value.decode()
    return found
