"""The few JetStream API calls that we make. Answers stay as the server gave them, durations in nanoseconds.

nats-py's typed wrappers drop the settings that they don't know, which a durable made again must keep.
"""

import base64
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from sidecar.connectors.nats.connection import Connection, NoResponders
from sidecar.message import clean_text
from sidecar.ports import Unavailable

Json = dict[str, Any]

SECOND = 1_000_000_000

NO_CONSUMER = 10014
NO_MESSAGE = 10037
NO_STREAM = 10059


class Refused(Unavailable):
    """JetStream answered with an error."""

    def __init__(self, text: str, code: int = 0) -> None:
        super().__init__(text)
        self.code = code


class Record(NamedTuple):
    sequence: int
    body: bytes
    time: str


def read_answer(data: bytes, doing: str) -> Json:
    try:
        answer = msgspec.json.decode(data, type=Json)
    except ValueError:
        raise Unavailable(f"can't {doing}: the answer is not JetStream's") from None
    if isinstance(error := answer.get("error"), dict):
        raise Refused(f"can't {doing}: {clean_text(str(error.get('description')))}", error.get("err_code", 0))
    return answer


async def call(connection: Connection, subject: str, doing: str, request: Json | None = None) -> Json:
    body = b"" if request is None else msgspec.json.encode(request)
    try:
        return read_answer(await connection.ask(f"$JS.API.{subject}".encode(), body), doing)
    except NoResponders:
        raise Unavailable(
            f"can't {doing}: JetStream is not enabled or not ready at {connection.address}"
        ) from None


async def stream_info(connection: Connection, stream: str) -> Json:
    return await call(connection, f"STREAM.INFO.{stream}", f"look up stream `{stream}`")


async def stream_taking(connection: Connection, subject: str) -> Json | None:
    """The info of the stream that stores what is published to a subject."""
    found = await call(connection, "STREAM.NAMES", f"find the stream for `{subject}`", {"subject": subject})
    return await stream_info(connection, found["streams"][0]) if found.get("streams") else None


async def consumer_info(connection: Connection, stream: str, durable: str) -> Json | None:
    try:
        return await call(
            connection,
            f"CONSUMER.INFO.{stream}.{durable}",
            f"look up consumer `{durable}` of stream `{stream}`",
        )
    except Refused as error:
        if error.code == NO_CONSUMER:
            return None
        raise


async def consumer_configs(connection: Connection, stream: str) -> list[Json]:
    configs: list[Json] = []
    while True:
        page = await call(
            connection,
            f"CONSUMER.LIST.{stream}",
            f"list the consumers of `{stream}`",
            {"offset": len(configs)},
        )
        configs += [consumer["config"] for consumer in page.get("consumers") or ()]
        if not page.get("consumers") or len(configs) >= page["total"]:
            return configs


async def next_record(connection: Connection, stream: str, subject: str, start: int) -> Record | None:
    """The first message on a subject from a sequence on. It needs no consumer, and takes nothing."""
    return await _record(connection, stream, {"seq": start, "next_by_subj": subject})


async def last_record(connection: Connection, stream: str, subject: str) -> Record | None:
    return await _record(connection, stream, {"last_by_subj": subject})


async def _record(connection: Connection, stream: str, request: Json) -> Record | None:
    try:
        answer = await call(connection, f"STREAM.MSG.GET.{stream}", f"read stream `{stream}`", request)
    except Refused as error:
        if error.code == NO_MESSAGE:
            return None
        raise
    message = answer["message"]
    return Record(message["seq"], base64.b64decode(message.get("data", "")), message["time"])


def unix_time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()
