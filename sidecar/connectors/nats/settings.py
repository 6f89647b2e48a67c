"""What a policy says of NATS."""

import math
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar

from sidecar.connectors.nats.subjects import overlap
from sidecar.connectors.tls_settings import OverTls
from sidecar.policy.declaring import Settings, key, settings
from sidecar.policy.draft import Draft, Fields
from sidecar.policy.forms import Parsed
from sidecar.policy.reading.documents import At
from sidecar.policy.reading.units import BadValue, Kind
from sidecar.policy.roles import BROKER_RECORD, Place, SinkEndpoint, SourceEndpoint, StoreEndpoint, declare
from sidecar.policy.traits import Traits
from sidecar.policy.values import LocalPath, Secret, Text, addresses, matching, parse_url, read_path, servers

_PORT = 4222
_LOGINS = ("username", "token", "nkey", "credentials")
_SERVERS = "servers: ${NATS_URL:-nats://127.0.0.1:4222}"
_SOURCE_STARTER = f"""{_SERVERS}
stream: ORDERS  # A JetStream stream, which must exist.
durable: orders-app  # Created if need be. Replicas share it.
# tls: true
# auth: {{credentials: /etc/nats/user.creds}}"""
_SINK_STARTER = f"{_SERVERS}\nsubject: dead.orders  # A stream other than ORDERS must capture it."


def _server(text: str) -> None:
    if text.lower().startswith(("ws://", "wss://")):
        raise BadValue("is a WebSocket URL, which the sidecar can't use", "write `nats://` or `tls://`")
    parse_url(text if "://" in text else f"nats://{text}", ("nats", "tls"))


def _filter(text: str) -> str:
    tokens = text.split(".")
    if not all(re.fullmatch(r"[^\s*>]+|[*>]", token) for token in tokens) or ">" in tokens[:-1]:
        raise BadValue("is not a subject", "join words with dots; `*` is a whole word, and `>` the last")
    return text


def _subject(text: str) -> str:
    if {"*", ">"} & set(_filter(text).split(".")):
        raise BadValue("has a wildcard", "name the one subject to publish to")
    return text


def _seeds(text: str) -> list[str]:
    """The text, if it is a seed, perhaps mistyped, rather than a seed's file."""
    return re.findall(r"\AS[A-Z0-9]{20,}\Z", text)


def _nkey(folder: Path, text: str) -> str:
    return text if _seeds(text) else str(folder / read_path(text))


_NKEY = Parsed("nkey", "a seed or a path", Kind(str, in_folder=_nkey), secrets=_seeds, hidden=True)
Name = Annotated[
    str, matching("natsName", "a NATS name", r"[^\s.*>/\\]{1,255}", "leave out spaces and `.*>/\\`")
]
Subject = Annotated[str, Parsed("natsSubject", "a subject", Kind(_subject, stand_in=str))]
Filter = Annotated[str, Parsed("natsFilter", "a subject filter", Kind(_filter, stand_in=str))]
Servers = Annotated[tuple[str, ...], servers("natsServers", "comma-separated URLs", _server)]


@settings("NATS auth", "Give `username` with `password`, or one of the others.")
class NatsAuth(Settings):
    username: Text | None = key("The user.", "orders", default=None)
    password: Secret | None = key("The user's password.", "${NATS_PASSWORD}", default=None)
    token: Secret | None = key("A token.", "${NATS_TOKEN}", default=None)
    nkey: Annotated[str, _NKEY] | None = key("An NKey seed, or its file.", "/secrets/user.nk", default=None)
    credentials: LocalPath | None = key(
        "A file with a user's JWT and seed.", "/secrets/user.creds", default=None
    )

    @classmethod
    def check(cls, draft: Draft, at: At, fields: Fields) -> None:
        logins = [name for name in fields if name in _LOGINS]
        if len(logins) > 1:
            message = f"`{logins[0]}` and `{logins[1]}` are two ways to log in"
            draft.error((*at, logins[1]), message, "keep one", on_key=True)
        elif ("username" in fields) != ("password" in fields):
            absent = "password" if "username" in fields else "username"
            draft.lacks(at, "`username` and `password` go together", f"add `{absent}`")
        elif not logins:
            draft.lacks(
                at, "`auth` is empty", "give `username` and `password`, `token`, `nkey` or `credentials`"
            )


@settings()
class Nats(OverTls):
    type: ClassVar[str] = "nats"
    servers: Servers = key("The servers to connect to.", "nats://nats:4222")
    auth: NatsAuth | None = key(
        "How to log in. Without it, anonymously.", {"token": "${NATS_TOKEN}"}, default=None
    )

    def _subjects(self, subject: str | None) -> list[Place]:
        within = addresses(self.servers, _PORT)
        return (
            [Place("subject", "NATS subject", subject, within, partial(overlap, subject))] if subject else []
        )


@declare(SourceEndpoint, "nats", "Pulls from a JetStream stream.", starter=_SOURCE_STARTER)
class NatsSource(Nats, SourceEndpoint):
    stream: Name = key("The stream, which must exist.", "ORDERS")
    durable: Name = key("The durable consumer. It is created if it doesn't exist.", "processor")
    subject: Filter | None = key(
        "The filter of a new consumer. Without it, the whole stream.", "orders.*", default=None
    )
    traits = Traits(
        counts_deliveries=True, longest_deferral=math.inf, prefetch=False, largest_record=BROKER_RECORD
    )

    @property
    def consumer(self) -> str:
        return self.durable

    def reads(self) -> list[Place]:
        return self._subjects(self.subject)  # Without a filter, only the broker knows.

    def progress(self) -> list[Place]:
        return [
            Place("durable", "NATS consumer", f"{self.stream}.{self.durable}", addresses(self.servers, _PORT))
        ]

    def is_origin(self, origin: Mapping[str, Any]) -> bool:
        return origin.get("stream") == self.stream

    def usual_subject(self) -> str:
        return self.subject or self.stream


@declare(SinkEndpoint, "nats", "Publishes envelopes to JetStream.", starter=_SINK_STARTER)
class NatsSink(Nats, SinkEndpoint):
    subject: Subject = key("A subject that a stream stores.", "dead.orders")
    largest_record = BROKER_RECORD

    def writes(self) -> list[Place]:
        return self._subjects(self.subject)


@declare(StoreEndpoint, "nats", "Reads blobs from a NATS object store.")
class NatsStore(Nats, StoreEndpoint):
    bucket: Name = key("The object store, which must exist.", "documents")
    prefix = ""
