"""Opens one connection to a broker, and says why when it can't."""

import asyncio
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any

from aiokafka import errors
from aiokafka.conn import AIOKafkaConnection

from sidecar.connectors.kafka.errors import describe
from sidecar.connectors.tls import client_context
from sidecar.policy.endpoints import Kafka, Tls
from sidecar.ports import Denied, Unavailable

CLIENT_ID = "deadletter-sidecar"
CONNECT_TIMEOUT = 5.0

_SASL_REFUSALS = (
    errors.SaslAuthenticationFailed,
    errors.UnsupportedSaslMechanismError,
    errors.IllegalSaslStateError,
)


class Connection(AIOKafkaConnection):  # type: ignore[misc]
    async def ask(self, request: Any, timeout: float) -> Any:
        """`send` with a deadline of its own: joining a group may take minutes, and a heartbeat must not."""
        self._request_timeout = timeout
        return await self.send(request)

    def abort(self, reason: int) -> None:
        """`close`, without waiting to hand unsent bytes to a broker that may never take them."""
        writer = self._writer
        self.close(reason)
        if writer:
            writer.transport.abort()


class Dialer:
    def __init__(self, endpoint: Kafka) -> None:
        self._endpoint = endpoint
        self._loaded: tuple[list[bytes], ssl.SSLContext] | None = None

    async def connect(self, host: str, port: int, on_close: Callable[..., None] | None = None) -> Connection:
        """Raises `Unavailable`, or `Denied` for credentials and certificates."""
        security = await self._security(host)
        connection = Connection(host, port, client_id=CLIENT_ID, on_close=on_close, **security)
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT):
                await connection.connect()
        except (OSError, ValueError, errors.KafkaError) as error:
            raise self._explain(f"Kafka at {host}:{port}", error) from None
        return connection

    async def _security(self, host: str) -> dict[str, Any]:
        tls, auth = self._endpoint.tls, self._endpoint.auth
        options: dict[str, Any] = {}
        if auth and auth.mechanism == "aws-msk-iam":
            from sidecar.connectors.kafka.msk import sign

            tls = tls or Tls()  # MSK takes IAM only over TLS, and the token is a credential.
            options = {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_provider": await sign(auth, host)}
        elif auth:
            options = {
                "sasl_mechanism": auth.mechanism.upper(),
                "sasl_plain_username": auth.username,
                "sasl_plain_password": auth.password,
            }
        options["security_protocol"] = ("SASL_" if auth else "") + ("SSL" if tls else "PLAINTEXT")
        if tls:
            options["ssl_context"] = await asyncio.to_thread(self._context, tls)
        return options

    def _context(self, tls: Tls) -> ssl.SSLContext:
        """Shared between connections, as it can take a megabyte, until one of its files changes."""
        try:
            files = [Path(path).read_bytes() for path in (tls.ca, tls.cert, tls.key) if path]
        except OSError:
            return client_context(tls)  # It names the setting at fault.
        if self._loaded is None or self._loaded[0] != files:
            self._loaded = files, client_context(tls)
        return self._loaded[1]

    def _explain(self, broker: str, error: Exception) -> Unavailable:
        tls, auth = self._endpoint.tls, self._endpoint.auth
        cause = error.__cause__ if isinstance(error, errors.KafkaConnectionError) else error
        if auth and isinstance(cause, errors.UnsupportedSaslMechanismError):
            return Denied(f"{broker} doesn't offer the `auth.mechanism` {auth.mechanism}")
        if isinstance(cause, errors.IllegalSaslStateError):
            return Denied(f"{broker} takes no SASL on this port, and `auth` is set")
        if isinstance(cause, _SASL_REFUSALS):
            return Denied(f"{broker} refused the credentials in `auth`: {describe(cause)}")
        if isinstance(cause, ssl.SSLCertVerificationError):
            return Denied(f"{broker} has a certificate that `tls.ca` doesn't verify: {cause.verify_message}")
        if isinstance(cause, ssl.SSLError) and "ALERT" in (cause.reason or ""):
            alert = cause.reason.lower().replace("_", " ")
            if tls and tls.cert:
                return Denied(f"{broker} refused the client certificate in `tls.cert` ({alert})")
            return Denied(f"{broker} wants a client certificate: set `tls.cert` and `tls.key` ({alert})")
        if isinstance(cause, ConnectionResetError | BrokenPipeError | EOFError | ssl.SSLError):
            doubt = "does this port speak TLS, and take this client" if tls else "does this port need `tls`"
            return Unavailable(f"{broker} closed the connection at once: {doubt}?")
        return Unavailable(f"can't reach {broker}: {describe(error)}")
