"""Cuts a file's bytes into lines, however it was saved and wherever a read happens to stop."""

import codecs
import re

from sidecar.ports import Misconfigured

_NOT_JSON_LINES = {
    "compressed with gzip; unpack it first": re.compile(rb"\x1f\x8b\x08"),
    "compressed with zstd; unpack it first": re.compile(rb"\x28\xb5\x2f\xfd"),
    "compressed with bzip2; unpack it first": re.compile(rb"BZh[1-9]1AY&SY"),
    "a zip archive or a spreadsheet; export it with one message a line": re.compile(rb"PK\x03\x04"),
    "saved as UTF-32; save it as UTF-8": re.compile(rb"\xff\xfe\0\0|\0\0\xfe\xff|[{\[]\0\0\0|\0\0\0[{\[]"),
}
_UTF_16 = {
    "utf-16-le": re.compile(rb"\xff\xfe|[\t-~]\0[\t-~]\0"),
    "utf-16-be": re.compile(rb"\xfe\xff|\0[\t-~]\0[\t-~]"),
}
_SPREAD_OVER_LINES = re.compile(rb'\s*(\[|\{|\[\s*\{)[ \t]*[\r\n]+[ \t]+["{]')
_ENOUGH_TO_TELL = 4


def utf_16_codec(start: bytes) -> str | None:
    return next((name for name, pattern in _UTF_16.items() if pattern.match(start)), None)


class Lines:
    """LF, CRLF and CR each end a line. UTF-16 comes out as UTF-8, and all else byte for byte."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._unfinished = bytearray()
        self._encoding_known = False
        self._decoder: codecs.IncrementalDecoder | None = None
        self._after_cr = False

    @property
    def unfinished(self) -> int:
        """The size of the last line so far, while it has no line end."""
        return len(self._unfinished)

    def feed(self, chunk: bytes) -> list[bytes]:
        """The lines that these bytes complete, blank ones included."""
        if not self._encoding_known:
            self._unfinished += chunk
            if len(self._unfinished) < _ENOUGH_TO_TELL and not chunk.endswith(b"\n"):
                return []
            chunk = self._start(self._take_raw())
        else:
            chunk = self._as_utf_8(chunk)
        if not chunk:
            return []
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        if not end:
            self._unfinished += chunk
            return []
        whole = self._take_raw() + chunk[:end]
        self._unfinished += chunk[end:]
        if codecs.BOM_UTF8 in whole:  # Files joined with `cat` have one at the start of each part.
            return [line.removeprefix(codecs.BOM_UTF8) for line in whole.splitlines()]
        return whole.splitlines()

    def peek_unfinished(self) -> bytes:
        line = bytes(self._unfinished)
        if not self._encoding_known and utf_16_codec(line):
            return b""
        return line.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")

    def take_unfinished(self) -> bytes:
        line = self.peek_unfinished()
        self._unfinished.clear()
        return line

    def _take_raw(self) -> bytes:
        raw = bytes(self._unfinished)
        self._unfinished.clear()
        return raw

    def _start(self, chunk: bytes) -> bytes:
        for what, pattern in _NOT_JSON_LINES.items():
            if pattern.match(chunk):
                raise Misconfigured(f"{self._name} is not JSON Lines: it is {what}")
        if codec := utf_16_codec(chunk):
            # A broken character stays broken, so that it is never read as another.
            self._decoder = codecs.getincrementaldecoder(codec)("surrogatepass")
        self._encoding_known = True
        chunk = self._as_utf_8(chunk)
        if _SPREAD_OVER_LINES.match(chunk[:256].removeprefix(codecs.BOM_UTF8)):
            raise Misconfigured(
                f"{self._name} is not JSON Lines: it holds indented JSON that spans lines; "
                "put one message on each line, with `jq -c .`, or `jq -c '.[]'` for an array"
            )
        return chunk

    def _as_utf_8(self, chunk: bytes) -> bytes:
        return self._decoder.decode(chunk).encode("utf-8", "surrogatepass") if self._decoder else chunk
