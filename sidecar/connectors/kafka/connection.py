"""Opens one connection to a broker, and says why when it can't."""

import asyncio
import contextlib
import math
import random
import socket
import ssl
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from aiokafka import errors
from aiokafka.conn import AIOKafkaConnection, CloseReason
from aiokafka.protocol.admin import ApiVersionRequest, SaslAuthenticateRequest

from sidecar.connectors.kafka.deadlines import Deadlines
from sidecar.connectors.kafka.errors import describe
from sidecar.connectors.kafka.oauth import Token, tokens_for
from sidecar.connectors.kafka.tap import SIZE, Tap
from sidecar.connectors.tls import client_context
from sidecar.policy.endpoints import Kafka, Tls
from sidecar.ports import Denied, Unavailable

CLIENT_ID = "deadletter-sidecar"
CONNECT_TIMEOUT = 5.0
PROBE_TIMEOUT = 1.0
MAX_IDLE = 180.0  # Less than brokers allow, and than cloud load balancers do: four minutes on Azure.
RETIRE_AT = (0.75, 0.85)  # Of a SASL session's life; spread, so that connections don't all go at once.

# The first probe after 30 s of silence, and the end after three more. macOS names the first differently.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}

_SASL_REFUSALS = (
    errors.SaslAuthenticationFailed,
    errors.UnsupportedSaslMechanismError,
    errors.IllegalSaslStateError,
)


class _RefusedCredentials(Denied):
    pass


def _bearer(token: Token) -> dict[str, Any]:
    return {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_provider": token}


class Connection(AIOKafkaConnection):  # type: ignore[misc]
    def __init__(self, host: str, port: int, **options: Any) -> None:
        super().__init__(host, port, max_idle_ms=MAX_IDLE * 1000, **options)
        self._request_timeout = None  # Joining a group may take minutes, and a heartbeat must not.
        self._transport: asyncio.WriteTransport | None = None
        self._deadlines = Deadlines()
        self._answered_at = time.monotonic()
        self._retire_at = math.inf
        self._is_retired = False

    async def open(self) -> None:
        _, writer = await self.connect()
        self._transport, self._answered_at = writer.transport, time.monotonic()
        if not writer.transport.is_closing():
            writer.transport.set_protocol(Tap(self._protocol, self._handle_frame, self._break))
        with contextlib.suppress(OSError):  # It may be closed already, which the first request will tell.
            if tcp := writer.get_extra_info("socket"):
                tcp.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                for name in _KEEPALIVE.keys() & vars(socket).keys():
                    tcp.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEPALIVE[name])

    @property
    def expiring(self) -> bool:
        """A broker hangs up at the first request after the SASL session ends, but answers earlier ones."""
        return time.monotonic() >= self._retire_at

    @property
    def usable(self) -> bool:
        return bool(self.connected()) and not self.expiring

    @property
    def idle(self) -> float:
        """Seconds for which nothing has been asked or answered."""
        return 0.0 if self._deadlines.waiting else time.monotonic() - self._answered_at

    async def responds(self) -> bool:
        try:
            async with asyncio.timeout(PROBE_TIMEOUT):
                await self._post(ApiVersionRequest())
        except (TimeoutError, errors.KafkaError):
            return False
        self._answered_at = time.monotonic()
        return True

    async def ask(self, request: Any, timeout: float) -> Any:
        answer = self._post(request)
        self._deadlines.watch(answer, timeout)
        try:
            response = await answer
        finally:
            del self._deadlines.waiting[answer]
            del answer  # Its error's traceback holds this frame, and so the request.
            if self._is_retired:
                self.retire()
        self._answered_at = time.monotonic()
        return response

    def extend_deadlines(self, seconds: float) -> None:
        self._deadlines.extend(seconds)

    def retire(self) -> None:
        """Close once the requests that are out have ended."""
        self._is_retired = True
        if not self._deadlines.waiting:
            self.abort()

    def abort(self, reason: int = CloseReason.SHUTDOWN) -> None:
        """`close`, without waiting to hand unsent bytes to a broker that may never take them."""
        self.close(reason)
        if transport := self._transport:
            self._transport = None
            transport.abort()

    def close(self, reason: int | None = None, exc: BaseException | None = None) -> Any:
        self._deadlines.close()
        return super().close(reason, exc)

    def _break(self, error: Exception) -> None:
        self.close(CloseReason.CONNECTION_BROKEN, error)

    def _post(self, request: Any) -> asyncio.Future[Any]:
        """aiokafka's `send`, less the timer and the coroutine that it wraps each answer in."""
        if self._transport is None or self._transport.is_closing():
            raise errors.KafkaConnectionError(f"Connection at {self.host}:{self.port} closed")
        request, number = request.prepare(self._versions), self._next_correlation_id()
        message = request.build_request_header(number, self._client_id).encode() + request.encode()
        self._transport.write(SIZE.pack(len(message)) + message)
        answer: asyncio.Future[Any] = self._loop.create_future()
        self._requests.append((number, request, answer))
        return answer

    def send(self, request: Any, expect_response: bool = True) -> Any:
        """aiokafka signs in through this, and overlooks two things in the answers."""
        sent = super().send(request, expect_response)
        return self._signing_in(sent) if isinstance(request, SaslAuthenticateRequest) else sent

    async def _signing_in(self, sent: Awaitable[Any]) -> Any:
        began, response = time.monotonic(), await sent
        if (life := getattr(response, "session_lifetime_ms", 0) / 1000) > 0:
            self._retire_at = began + life * random.uniform(*RETIRE_AT)
        # OAUTHBEARER refuses a token with JSON in place of an error code (RFC 7628).
        if (said := response.sasl_auth_bytes or b"").startswith(b"{") and b'"status"' in said:
            raise errors.SaslAuthenticationFailed(said.decode(errors="replace"))
        return response


class Dialer:
    def __init__(self, endpoint: Kafka) -> None:
        self._endpoint = endpoint
        self._loaded: tuple[list[bytes], ssl.SSLContext] | None = None

    async def connect(self, host: str, port: int, on_close: Callable[..., None] | None = None) -> Connection:
        """Raises `Unavailable`, or `Denied` for credentials and certificates."""
        tls, auth = self._endpoint.tls, self._endpoint.auth
        options: dict[str, Any] = {"client_id": self._endpoint.client_id or CLIENT_ID, "on_close": on_close}
        options |= await self._security(host)
        if not (auth and auth.mechanism == "oauth"):
            return await self._open(Connection(host, port, **options))
        tokens = tokens_for(auth, tls.ca if tls else None)
        token = await tokens.current()
        try:
            return await self._open(Connection(host, port, **options, **_bearer(token)))
        except _RefusedCredentials:
            if not tokens.discard(token):
                raise
        return await self._open(Connection(host, port, **options, **_bearer(await tokens.current())))

    async def _open(self, connection: Connection) -> Connection:
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT):
                await connection.open()
        except (OSError, ValueError, errors.KafkaError) as error:
            raise self._explain(f"Kafka at {connection.host}:{connection.port}", error) from None
        return connection

    async def _security(self, host: str) -> dict[str, Any]:
        tls, auth = self._endpoint.tls, self._endpoint.auth
        options: dict[str, Any] = {}
        if auth and auth.mechanism == "aws-msk-iam":
            from sidecar.connectors.kafka.msk import sign

            tls = tls or Tls()  # MSK takes IAM only over TLS, and the token is a credential.
            options = _bearer(await sign(auth, host))
        elif auth and auth.mechanism != "oauth":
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
            what = "token from `auth.token_url`" if auth and auth.token_url else "credentials in `auth`"
            return _RefusedCredentials(f"{broker} refused the {what}: {describe(cause)}")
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
