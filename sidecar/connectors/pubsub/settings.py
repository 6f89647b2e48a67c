"""What a policy says of Google Cloud Pub/Sub."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from sidecar.connectors.google_settings import Address
from sidecar.policy.declaring import Settings, key, settings
from sidecar.policy.extras import Extra
from sidecar.policy.forms import Parsed
from sidecar.policy.roles import Place, SinkEndpoint, SourceEndpoint, declare
from sidecar.policy.traits import Traits
from sidecar.policy.values import addresses, matching

LARGEST_REQUEST = 10_000_000
_PROJECT = "projects/${GOOGLE_CLOUD_PROJECT:-my-project}"
_SOURCE_STARTER = f"""\
# Credentials come from Google's standard chain, never from this file.
subscription: {_PROJECT}/subscriptions/orders  # A pull subscription, which must exist."""
_SINK_STARTER = f"""\
topic: {_PROJECT}/topics/orders-dead
subscription: {_PROJECT}/subscriptions/orders-dead  # It keeps the letters, and `sidecar dlq` reads it."""


def _full_name(noun: str) -> Parsed:
    hint = (
        f"write it as `projects/PROJECT/{noun}s/NAME`, where NAME starts with a letter "
        "and has up to 255 letters, digits and `-_.~+%`"
    )
    pattern = rf"projects/[A-Za-z0-9._:-]+/{noun}s/[A-Za-z][A-Za-z0-9_.~+%-]{{0,254}}"
    return matching(f"pubsub{noun.title()}", f"a {noun}'s full name", pattern, hint)


TopicName = Annotated[str, _full_name("topic")]
SubscriptionName = Annotated[str, _full_name("subscription")]


@settings()
class PubSub(Settings):
    type: ClassVar[str] = "pubsub"
    extra = Extra("pubsub", "google.pubsub_v1", "grpc")
    endpoint: Address | None = key(
        "A regional endpoint. With `http://` or as `host:port`, an emulator, which gets no credentials.",
        "https://europe-west1-pubsub.googleapis.com",
        default=None,
    )

    def place(self, name: str, value: str) -> Place:
        """Every one of Google's endpoints reaches the same topics."""
        if self.endpoint is None or self.endpoint.startswith("https://"):
            return Place(name, f"Pub/Sub {name}", value)
        return Place(name, f"Pub/Sub {name}", value, addresses([self.endpoint], 80))


@declare(SourceEndpoint, "pubsub", "Pulls from a Google Pub/Sub subscription.", starter=_SOURCE_STARTER)
class PubSubSource(PubSub, SourceEndpoint):
    subscription: SubscriptionName = key(
        "A pull subscription, which must exist.", "projects/shop/subscriptions/orders"
    )
    # At its best. The source narrows these once it has seen the subscription.
    traits = Traits(
        overlaps_polls=True,
        counts_deliveries=True,
        longest_deferral=math.inf,
        prefetch=False,
        orderings=("key", "none"),
        largest_record=LARGEST_REQUEST,
    )

    @property
    def consumer(self) -> str:
        """In full, since two projects' subscriptions to one topic may share a name."""
        return self.subscription

    def reads(self) -> list[Place]:
        return [self.place("subscription", self.subscription)]

    progress = reads

    def is_origin(self, origin: Mapping[str, Any]) -> bool:
        return origin.get("subscription") == self.subscription

    def usual_subject(self) -> str:
        return self.subscription.rpartition("/")[2]


@declare(SinkEndpoint, "pubsub", "Publishes to a Google Pub/Sub topic.", starter=_SINK_STARTER)
class PubSubSink(PubSub, SinkEndpoint):
    topic: TopicName = key("The topic, which must exist.", "projects/shop/topics/orders-dead")
    subscription: SubscriptionName | None = key(
        "A subscription to that topic, where `sidecar dlq` reads.",
        "projects/shop/subscriptions/orders-dead",
        default=None,
    )
    largest_record = LARGEST_REQUEST

    def writes(self) -> list[Place]:
        """Which other subscriptions the topic has, only Pub/Sub knows."""
        read_at = [self.place("subscription", self.subscription)] if self.subscription else []
        return [self.place("topic", self.topic), *read_at]
