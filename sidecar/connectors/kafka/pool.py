"""A client's connections to its brokers: opened on demand, replaced in time, and held back by quotas."""

import asyncio
import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from aiokafka import errors
from aiokafka.conn import CloseReason

from sidecar.connectors.kafka.connection import Connection, Dialer
from sidecar.connectors.kafka.errors import Unsupported, describe, outage
from sidecar.connectors.kafka.metadata import Address
from sidecar.policy.endpoints import Kafka
from sidecar.ports import Denied, Unavailable

# A broker answers a connection's requests in order, so each kind that may wait has a connection of its own.
# A request on `LOOKUPS` may be sent twice, so it must be idempotent.
LOOKUPS, GROUP, RECORDS, MORE_RECORDS, SECOND_READS = range(5)

RETRY_DELAY = 0.25
QUOTA_LOG_INTERVAL = 60.0

# A NAT may forget a connection without a word, so one that was silent for this long is tested before use.
# That is soonest for a write: once it is sent, its loss can't be told from the loss of its answer.
_TRUSTED_SILENCE, _TRUSTED_FOR_RECORDS = 20.0, 1.0

_Key = tuple[int, int]  # A broker and a line.


def log_quota(detail: str) -> None:
    logging.getLogger(__name__).warning(detail, extra={"sidecar_event": "quota_exceeded"})


class Pool:
    def __init__(
        self, endpoint: Kafka, on_broken: Callable[[], object], on_throttle: Callable[[str], None]
    ) -> None:
        self.addresses: Mapping[int, Address] = {}
        self.closed = False
        self.breaks: Counter[int] = Counter()  # How often touch with each broker was lost.
        self._on_throttle = on_throttle
        self._dialer = Dialer(endpoint)
        self._on_broken = on_broken
        self._connections: dict[_Key, Connection] = {}
        self._retired: set[Connection] = set()  # Replaced, with answers still to come.
        self._dialing: defaultdict[_Key, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._unreachable: dict[int, tuple[float, Unavailable]] = {}
        self._throttled_until: dict[_Key, float] = {}
        self._quota_logged = -math.inf

    def use(self, addresses: Mapping[int, Address]) -> None:
        """Hangs up on all others: a vanished machine closes nothing, so requests to it would wait in vain."""
        self.addresses = addresses
        for key, connection in list(self._connections.items()):
            if addresses.get(key[0]) != (connection.host, connection.port):
                self._connections.pop(key).abort()
        for connection in list(self._retired):
            if (connection.host, connection.port) not in addresses.values():
                connection.abort()

    def close(self) -> None:
        """Waits for no broker: a frozen one would never finish closing a TLS connection."""
        self.closed = True
        self.use({})

    def is_connected(self, node: int) -> bool:
        return (node, LOOKUPS) in self._connections and self._connections[node, LOOKUPS].connected()

    def throttled_for(self, node: int, line: int) -> float:
        """Seconds until the broker reads this line's requests again."""
        return max(self._throttled_until.get((node, line), 0.0) - time.monotonic(), 0.0)

    async def ask(self, node: int, request: Any, line: int, timeout: float) -> Any:
        """`timeout` is for the answer: a quota's wait and connecting come on top. Raises `Unavailable`."""
        # Sent sooner, a request would lie unread until it timed out, and then be carried out all the same.
        while wait := self.throttled_for(node, line):
            await asyncio.sleep(wait)
        connection = await self.connect(node, line)
        deadline = time.monotonic() + timeout
        try:
            response = await _exchange(connection, request, timeout)
        except Unavailable:
            # A slow broker hangs up if it reads the request after the SASL session's end.
            if line != LOOKUPS or not connection.expiring or (left := deadline - time.monotonic()) <= 0:
                raise
            connection = await self.connect(node, line)
            response = await _exchange(connection, request, left)
        if (pause := getattr(response, "throttle_time_ms", 0) / 1000) > 0:
            self._throttle((node, line), connection, pause)
        return response

    async def ask_once(self, address: Address, request: Any, timeout: float, hint: str = "") -> Any:
        """On a connection of its own. `hint` follows the cause if it opens and the request then fails."""
        connection = await self._dialer.connect(*address)
        try:
            return await _exchange(connection, request, timeout)
        except Unavailable as error:
            raise type(error)(f"{error}{hint}") from None
        finally:
            connection.abort()

    async def connect(self, node: int, line: int) -> Connection:
        key, trusted = (node, line), _TRUSTED_FOR_RECORDS if line == RECORDS else _TRUSTED_SILENCE
        if (connection := self._connections.get(key)) and connection.usable and connection.idle < trusted:
            return connection
        async with self._dialing[key]:
            if connection := self._connections.get(key):
                if connection.usable:
                    if connection.idle < trusted or await connection.responds():
                        return connection
                    self.breaks[node] += 1
                self._connections.pop(key, None)
                self._retired.add(connection)
                connection.retire()
                self._retired = {each for each in self._retired if each.connected()}
            if not self._is_in_touch(node):
                self.breaks[node] += 1
            connection = self._connections[key] = await self._dial(node)
            self.use(self.addresses)  # It may have moved meanwhile, or the pool closed.
            return connection

    def _is_in_touch(self, node: int) -> bool:
        return any(each.connected() for (to, _), each in self._connections.items() if to == node)

    async def _dial(self, node: int) -> Connection:
        if self.closed:
            raise Unavailable("the Kafka client is closed")
        until, failure = self._unreachable.get(node, (0.0, None))
        if failure and time.monotonic() < until:
            raise type(failure)(str(failure))
        if node not in self.addresses:
            raise Unavailable(
                "a Kafka partition has no leader" if node < 0 else f"Kafka broker {node} is away"
            )
        try:
            return await self._dialer.connect(*self.addresses[node], partial(self._on_close, node))
        except Unavailable as error:
            pause = 8 * RETRY_DELAY if isinstance(error, Denied) else RETRY_DELAY
            self._unreachable[node] = time.monotonic() + pause, type(error)(str(error))
            raise

    def _on_close(self, node: int, _: Connection, reason: CloseReason | None) -> None:
        if reason == CloseReason.CONNECTION_BROKEN:
            self.breaks[node] += 1
            self._on_broken()

    def _throttle(self, key: _Key, connection: Connection, pause: float) -> None:
        now = time.monotonic()
        self._throttled_until[key] = now + pause
        connection.extend_deadlines(pause)
        if now - self._quota_logged >= QUOTA_LOG_INTERVAL:
            self._quota_logged = now
            self._on_throttle(
                f"Kafka at {connection.host}:{connection.port} holds this client back for {pause:.1f} s, "
                "as it is over its quota"
            )


async def _exchange(connection: Connection, request: Any, timeout: float) -> Any:
    try:
        return await connection.ask(request, timeout)
    except (NotImplementedError, errors.IncompatibleBrokerVersion) as error:  # Nothing was sent.
        raise Unsupported(f"Kafka at {connection.host}:{connection.port}: {describe(error)}") from None
    except (TimeoutError, errors.KafkaError) as error:
        connection.abort(CloseReason.CONNECTION_BROKEN)
        raise outage(f"Kafka at {connection.host}:{connection.port}", error) from None
