"""NATS JetStream: a source, a sink and an object store."""

import sys

# nats-py imports aiohttp if it can, for WebSockets, which we don't offer. That would cost every pod memory
# and start-up time, so aiohttp is hidden from it.
if "aiohttp" not in sys.modules:
    sys.modules["aiohttp"] = None  # type: ignore[assignment]
    try:
        import nats  # noqa: F401
    finally:
        del sys.modules["aiohttp"]
