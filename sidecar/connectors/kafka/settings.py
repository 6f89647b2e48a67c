"""What a policy says of Kafka."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

from sidecar.connectors.kafka.tier_settings import Tier, Tiers
from sidecar.connectors.tls_settings import OverTls
from sidecar.policy.declaring import Settings, key, settings
from sidecar.policy.draft import Draft, Fields, section
from sidecar.policy.forms import Many, Parsed
from sidecar.policy.reading.documents import At
from sidecar.policy.reading.units import BadValue, Kind
from sidecar.policy.roles import BROKER_RECORD, Place, SinkEndpoint, SourceEndpoint, declare
from sidecar.policy.traits import Traits
from sidecar.policy.values import HOST_PORT, Duration, Period, Secret, Text, Url, addresses, matching, servers

KafkaMechanism = Literal["plain", "scram-sha-256", "scram-sha-512", "aws-msk-iam", "oauth"]

_PORT = 9092
# The keys that a mechanism needs, and those that it may have. The others take a username and a password.
_LOGINS = {
    "aws-msk-iam": ((), ("region",)),
    "oauth": (("token_url", "client_id", "client_secret"), ("scope",)),
}
_SERVERS = "servers: ${KAFKA_SERVERS:-127.0.0.1:9092}"
_SOURCE_STARTER = f"""{_SERVERS}
topics: [orders]
group: orders-app  # Replicas share it. Messages with one key arrive in order.
# tls: true
# auth: {{mechanism: scram-sha-512, username: orders-app, password: "${{KAFKA_PASSWORD}}"}}"""
_SINK_STARTER = f"{_SERVERS}\ntopic: orders-dead-letters  # It must exist."


def _server(text: str) -> None:
    if "://" in text:
        raise BadValue("has a scheme", "write `host:port`; `tls` and `auth` choose the protocol")
    match = HOST_PORT.fullmatch(text)
    if not match or not (match[1] or match[2]) or not 0 < int(match[3] or _PORT) < 65536:
        raise BadValue("is not `host:port`", "write it like `kafka:9092`, with commas between several")


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        raise BadValue(f"is not a regular expression: {error}", "write it like `orders-.*`") from None
    return text


_NAME = r"[A-Za-z0-9._-]{1,249}"
_TOPIC = matching("kafkaTopic", "a topic", _NAME, "use letters, digits and `._-`, and `[a, b]` for several")
Topics = Annotated[tuple[str, ...], Many(_TOPIC, unique=True)]
Name = Annotated[str, matching("kafkaName", "a Kafka name", _NAME, "use letters, digits and `._-`")]
Pattern = Annotated[str, Parsed("topicPattern", "a regular expression", Kind(_pattern, stand_in=re.escape))]
Servers = Annotated[tuple[str, ...], servers("kafkaServers", "comma-separated `host:port`", _server)]


@settings(
    "Kafka auth",
    "`aws-msk-iam` uses the standard AWS credential chain, and `oauth` needs `token_url`, `client_id` and "
    "`client_secret`. The others need `username` and `password`.",
)
class KafkaAuth(Settings):
    mechanism: KafkaMechanism = key("The SASL mechanism.", "scram-sha-512")
    username: Text | None = key("The user.", "orders", default=None)
    password: Secret | None = key("The user's password.", "${KAFKA_PASSWORD}", default=None)
    region: Text | None = key(
        "For `aws-msk-iam`. Without it, AWS's settings decide.", "eu-west-1", default=None
    )
    token_url: Url | None = key(
        "For `oauth`: where to get tokens.", "https://login.example/token", default=None
    )
    client_id: Text | None = key("For `oauth`: the client.", "orders", default=None)
    client_secret: Secret | None = key("For `oauth`: its secret.", "${KAFKA_CLIENT_SECRET}", default=None)
    scope: Text | None = key("For `oauth`: the scopes, with spaces between.", "kafka", default=None)

    @classmethod
    def check(cls, draft: Draft, at: At, fields: Fields) -> None:
        if not (mechanism := fields.get("mechanism")) or (*at, "mechanism") in draft.stand_ins:
            return
        needed, optional = _LOGINS.get(mechanism, (("username", "password"), ()))
        for name in fields.keys() - {"mechanism", *needed, *optional}:
            draft.error((*at, name), f"`{mechanism}` takes no `{name}`", "remove it", on_key=True)
        for name in needed:
            if name not in fields:
                draft.lacks(at, f"`{mechanism}` needs `{name}`", "add it")


@settings()
class Kafka(OverTls):
    type: ClassVar[str] = "kafka"
    servers: Servers = key("The bootstrap brokers.", "kafka:9092")
    auth: KafkaAuth | None = key(
        "How to log in with SASL. Without it, anonymously.",
        {"mechanism": "plain", "username": "orders", "password": "${KAFKA_PASSWORD}"},
        default=None,
    )
    client_id: Text | None = key(
        "What brokers log and apply quotas to.", "orders", default=None, advanced=True
    )

    @classmethod
    def check(cls, draft: Draft, at: At, fields: Fields) -> None:
        iam = section(fields.get("auth")).get("mechanism") == "aws-msk-iam"
        if iam and fields.get("tls", False) is False and (*at, "tls") not in draft.stand_ins:
            draft.warn((*at, "auth", "mechanism"), "MSK takes IAM only over TLS", "add `tls: true`")

    def _topic(self, named_by: str, name: str) -> Place:
        return Place(named_by, "Kafka topic", name, addresses(self.servers, _PORT))


@declare(SourceEndpoint, "kafka", "Reads topics as a member of a consumer group.", starter=_SOURCE_STARTER)
class KafkaSource(Kafka, SourceEndpoint):
    topics: Topics = key("The topics, which must exist.", ["orders"], default=(), implied=True)
    topic_pattern: Pattern | None = key(
        "In place of `topics`: every topic whose whole name matches.", "orders-.*", default=None
    )
    group: Text = key("The consumer group.", "order-processor")
    start: Literal["earliest", "latest"] = key(
        "Where a new group begins. `latest` passes over only what was published before its first start.",
        "latest",
        default="earliest",
    )
    retry_topics: Annotated[tuple[Tier, ...], Tiers(_TOPIC)] = key(
        "Topics for long retries, each under the time that a message waits in it. Else all wait in memory.",
        {"1m": "orders-1m", "1h": "orders-1h"},
        default=(),
        implied=True,
    )
    rebalance_drain: Duration = key("How long running messages get when partitions move.", "10s", default=5.0)
    instance_id: Name | None = key(
        "Makes this replica a static member. Each needs its own.", "orders-0", default=None, advanced=True
    )
    session_timeout: Period = key(
        "How long the group waits for a silent member.", "45s", default=30.0, advanced=True
    )
    max_poll_interval: Period = key(
        "How long a rebalance waits for a live member to rejoin.", "10m", default=300.0, advanced=True
    )
    on_corrupt: Literal["pause", "skip"] = key(
        "A record batch that can't be decoded stops its partition, or is passed over and lost.",
        "skip",
        default="pause",
        advanced=True,
    )

    @classmethod
    def check(cls, draft: Draft, at: At, fields: Fields) -> None:
        super().check(draft, at, fields)
        draft.one_of(at, fields, "topics", "topic_pattern")
        ordering, deliver = section(fields.get("deliver")).get("ordering", "key"), (*at, "deliver")
        is_known = (
            ordering
            and fields.get("deliver", {}) is not None
            and (*deliver, "ordering") not in draft.stand_ins
        )
        if fields.get("retry_topics") and is_known and ordering != "none":
            message = f"later messages overtake one in a retry topic, which breaks `ordering: {ordering}`"
            hint = "set `deliver: {ordering: none}`, or remove `retry_topics`"
            draft.error((*at, "retry_topics"), message, hint, on_key=True)

    @property
    def traits(self) -> Traits:
        return Traits(
            orderings=("key", "partition", "none"),
            largest_record=BROKER_RECORD,
            stores_retries=True,
            tiers=tuple(tier.stay for tier in self.retry_topics),
        )

    @property
    def consumer(self) -> str:
        return self.group

    def reads(self) -> list[Place]:
        if pattern := self.topic_pattern:  # One that matches a sink is an accident, not a retry chain.
            place = self._topic("topic_pattern", pattern)
            return [replace(place, matches=re.compile(pattern).fullmatch, chains=False)]
        return [self._topic("topics", topic) for topic in self.topics]

    def detours(self) -> list[Place]:
        return [self._topic("retry_topics", tier.topic) for tier in self.retry_topics if tier.topic]

    def progress(self) -> list[Place]:
        places = *self.reads(), *self.detours()
        return [replace(place, key="group", kind=f"offset of {self.group}") for place in places]

    def as_sink(self, topic: str) -> "KafkaSink":
        """A topic of its cluster, reached as it reaches its own."""
        shared = {name: getattr(self, name) for each in Kafka.keys.values() if (name := each.attribute)}
        return KafkaSink(topic=topic, **shared)

    def is_origin(self, origin: Mapping[str, Any]) -> bool:
        topic, pattern = origin.get("topic"), self.topic_pattern
        return topic in self.topics or bool(
            pattern and isinstance(topic, str) and re.fullmatch(pattern, topic)
        )

    def backlog_loss(self) -> str | None:
        latest = self.start == "latest"
        return "with `start: latest`, a new group never reads the old one's backlog" if latest else None

    def rebalance_wait(self) -> tuple[str, float]:
        return "rebalance_drain", self.rebalance_drain


@declare(SinkEndpoint, "kafka", "Produces to a topic.", starter=_SINK_STARTER)
class KafkaSink(Kafka, SinkEndpoint):
    topic: Annotated[str, _TOPIC] = key("The topic, which must exist.", "orders-dlq")
    format: Literal["original", "envelope"] = key(
        "The record as it came, with the failure in headers, or the JSON envelope.",
        "envelope",
        default="original",
    )
    resolved_topic: Annotated[str, _TOPIC] | None = key(
        "A compacted topic where `dlq` marks the letters that it has removed or purged.",
        "orders-dlq-resolved",
        default=None,
    )
    largest_record = BROKER_RECORD

    @classmethod
    def check(cls, draft: Draft, at: At, fields: Fields) -> None:
        super().check(draft, at, fields)
        if (name := fields.get("resolved_topic")) and name == fields.get("topic"):
            draft.error((*at, "resolved_topic"), "this is the sink's own `topic`", "name another topic")

    def writes(self) -> list[Place]:
        names = {"topic": self.topic, "resolved_topic": self.resolved_topic}
        return [self._topic(named_by, name) for named_by, name in names.items() if name]

    def keeps_body(self) -> bool:
        return self.format == "original"
