"""The fetch request, the same for every version of it.

A source that keeps up makes one for nearly every message, and aiokafka's general codec spends most of that
time on partitions with nothing new. So the version that Kafka has taken since 2.3 is packed here directly.
"""

import struct
from collections.abc import Iterable
from functools import partial
from io import BytesIO
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from aiokafka.protocol.fetch import FetchRequest, FetchRequest_v11
from msgspec import Struct

from sidecar.connectors.kafka.cluster import Cluster
from sidecar.connectors.kafka.lookups import READ_COMMITTED

# Kafka 3.6 and 3.7 cut a read from tiered storage off when the fetch's wait is over (KAFKA-15776), and that
# can break the partition for other consumers too (KAFKA-15931). Records on local disk come at once anyway.
REMOTE_WAIT = 5.0

_HEADER = struct.Struct(">hhih")  # The kind of request, its version and number, and the client id's length.
_REQUEST = struct.Struct(">iiiibiii")  # Replica, wait, least and most bytes, isolation, session (2), topics.
_WANTED = struct.Struct(">iiqqi")  # Partition, leader epoch, offset, log start, most bytes.
_NO_SESSION_OR_RACK = bytes(6)
_RESPONSE = struct.Struct(">i6xi")  # The throttle, and after the error and the session: topics.
_ANSWER = struct.Struct(">ih8xq8xi4xi")  # Partition, error, stable offset, aborted transactions, bytes.
_ABORTED = struct.Struct(">qq")
_RECORDS = struct.Struct(">4xi")  # After the preferred replica: bytes.
_SHORT, _INT = struct.Struct(">h"), struct.Struct(">i")

_Topics = list[tuple[str, list[tuple[int, int, int]]]]  # With each partition, its leader epoch and offset.


class Answer(NamedTuple):
    topic: str
    partition: int
    error: int
    end: int  # Of what can be read.
    aborted: list[tuple[int, int]] | None  # The producer and first offset of each aborted transaction.
    data: bytes


_answer = partial(tuple.__new__, Answer)  # Without the named tuple's own constructor, which is in Python.


class Answers(list[Answer]):
    """Empty when the client is over its quota."""

    throttle_time_ms = 0


class _ResponseV11:
    @staticmethod
    def decode(stream: BytesIO) -> Answers:
        data, at = stream.getvalue(), stream.tell()
        answers = Answers()
        (answers.throttle_time_ms, topics), at = _RESPONSE.unpack_from(data, at), at + _RESPONSE.size
        for _ in range(topics):
            name_ends = at + 2 + _SHORT.unpack_from(data, at)[0]
            topic = data[at + 2 : name_ends].decode()
            [partitions], at = _INT.unpack_from(data, name_ends), name_ends + 4
            for _ in range(partitions):
                number, error, end, aborts, size = _ANSWER.unpack_from(data, at)
                at += _ANSWER.size
                aborted = None
                if aborts > 0:  # The list comes before the last two fields.
                    at -= _RECORDS.size
                    aborted = list(_ABORTED.iter_unpack(data[at : (at := at + aborts * _ABORTED.size)]))
                    [size], at = _RECORDS.unpack_from(data, at), at + _RECORDS.size
                batches = data[at : (at := at + size)] if size > 0 else b""
                answers.append(_answer((topic, number, error, end, aborted, batches)))
        return answers


class _Header(Struct, gc=False):
    correlation_id: int
    client_id: str = ""  # Only a request has one.

    def encode(self) -> bytes:
        name = self.client_id.encode()
        return _HEADER.pack(FetchRequest_v11.API_KEY, 11, self.correlation_id, len(name)) + name


class _RequestV11(FetchRequest_v11):  # type: ignore[misc]
    RESPONSE_TYPE = _ResponseV11

    def __init__(self, packed: bytes) -> None:
        self._packed = packed

    def encode(self) -> bytes:
        return self._packed

    def build_request_header(self, correlation_id: int, client_id: str) -> "_Header":
        return _Header(correlation_id, client_id)

    def parse_response_header(self, stream: BytesIO) -> "_Header":
        return _Header(*_INT.unpack(stream.read(_INT.size)))

    def __repr__(self) -> str:
        return "FetchRequest_v11"


class _Request(FetchRequest):  # type: ignore[misc]
    def __init__(self, wait: int, each: int, total: int, topics: _Topics) -> None:
        self._asked = wait, each, total, topics

    def build(self, version: Any) -> Any:
        wait, each, total, topics = self._asked
        if version is not FetchRequest_v11:  # A broker so old reports no leader epochs either.
            plain = [
                (topic, [(number, offset, each) for number, _, offset in rows]) for topic, rows in topics
            ]
            return FetchRequest(wait, 1, total, READ_COMMITTED, plain).build(version)
        parts = [_REQUEST.pack(-1, wait, 1, total, READ_COMMITTED, 0, -1, len(topics))]
        for topic, rows in topics:
            name = topic.encode()
            parts += _SHORT.pack(len(name)), name, _INT.pack(len(rows))
            parts += [_WANTED.pack(number, epoch, offset, -1, each) for number, epoch, offset in rows]
        return _RequestV11(b"".join(parts) + _NO_SESSION_OR_RACK)


async def fetch(
    cluster: Cluster,
    node: int,
    line: int,
    wanted: Iterable[tuple[str, int, int]],
    wait: float,
    each: int,
    total: int,
) -> Answers:
    """From each (topic, partition, offset), in that order, up to `each` bytes and `total` bytes in all.

    The first partition with records gets a whole batch whatever its size. A broker refuses a partition whose
    leader epoch isn't the one in our metadata. Raises `Unavailable`.
    """
    topics: _Topics = []
    for topic, rows in groupby(wanted, itemgetter(0)):
        epochs = cluster.topics[topic].epochs
        topics.append((topic, [(number, epochs.get(number, -1), offset) for _, number, offset in rows]))
    request = _Request(int(wait * 1000), each, total, topics)
    response = await cluster.ask(node, request, line, wait + 3 * cluster.timeout)
    if isinstance(response, Answers):
        return response
    return Answers(
        Answer(topic, number, error, end, rest[-2], rest[-1] or b"")
        for topic, answers in response.topics
        for number, error, _, end, *rest in answers
    )
