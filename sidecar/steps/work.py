"""One attempt at one message, as it passes through the steps."""

from collections.abc import Callable
from typing import Any

from sidecar.message import BlobRef, Message
from sidecar.payload.parsing import NotJson, parse_json

UNPARSED: Any = object()


class Work:
    """Made by the engine for each attempt and dropped after it, which frees fetched and decoded bytes."""

    __slots__ = (
        "_claim", "blob", "body", "body_json", "fetched", "message", "original_json",
        "part", "parts", "received_at", "step", "store_answered", "validated",
    )  # fmt: skip

    def __init__(self, message: Message, received_at: float, claim: Callable[["Work", int], None]) -> None:
        self.message = message
        self.body = message.body
        self.received_at = received_at  # Unix seconds at first receipt, which ages are measured from.
        self.fetched: bytes | None = None  # The body as the last `fetch` left it.
        self.blob: BlobRef | None = None  # Set before the store is asked, so that a failure can name it.
        self.store_answered = False  # A store said "here it is" or "no such key": it is not out.
        self.step = "source"  # The step that is running, or that raised.
        self.part: int | None = None  # Which record of a many-record event this attempt is for.
        self.parts = 1  # `fetch` sets it on finding several records, and `part` to 0 if that was None.
        self.validated: bytes | None = None  # The very bytes that a `validate` step passed as JSON.
        self.body_json: Any = UNPARSED  # Caches, so that each body is parsed once.
        self.original_json: Any = UNPARSED
        self._claim = claim

    def claim(self, size: int) -> None:
        """Call before holding `size` more bytes. Let what it raises pass: the attempt starts again later."""
        self._claim(self, size)

    def replace_body(self, body: bytes) -> None:
        if body is not self.body:
            if self.body is self.message.body:
                self.original_json = self.body_json
            self.body = body
            self.body_json = UNPARSED

    def parsed_body(self) -> Any:
        """The current body as JSON, or None if it isn't."""
        if self.body_json is UNPARSED:
            try:
                self.body_json = parse_json(self.body or b"")
            except NotJson:
                return None
        return self.body_json

    def parsed_original(self) -> Any:
        """The source's body as JSON, or None if it isn't."""
        if self.body is self.message.body:
            return self.parsed_body()
        if self.original_json is UNPARSED:
            try:
                self.original_json = parse_json(self.message.body or b"")
            except NotJson:
                return None
        return self.original_json
