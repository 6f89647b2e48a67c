"""What a policy says of an SQS queue."""

from collections.abc import Mapping
from typing import Any

from sidecar.connectors.aws_settings import Aws
from sidecar.policy.declaring import key
from sidecar.policy.roles import BROKER_RECORD, Place, SinkEndpoint, SourceEndpoint, declare
from sidecar.policy.traits import Ordering, Traits
from sidecar.policy.values import Url

_STARTER = """\
# Credentials come from AWS's standard chain, never from this file.
queue_url: ${QUEUE_URL}  # If the queue has a redrive policy, keep its maxReceiveCount above `attempts`."""


@declare(
    SourceEndpoint, "sqs", "Receives from a queue, with the standard AWS credential chain.", starter=_STARTER
)
@declare(SinkEndpoint, "sqs", "Sends envelopes to a queue.", starter="queue_url: ${DEAD_LETTER_QUEUE_URL}")
class SqsQueue(Aws, SourceEndpoint, SinkEndpoint):
    queue_url: Url = key(
        "The queue. One that ends in `.fifo` is a FIFO queue.",
        "https://sqs.eu-west-1.amazonaws.com/123456789012/orders",
    )
    largest_record = BROKER_RECORD
    offloads = True

    @property
    def fifo(self) -> bool:
        return self.queue_url.endswith(".fifo")

    @property
    def traits(self) -> Traits:
        # Offline, an unset variable may hide a FIFO queue.
        unsure: tuple[Ordering, ...] = ("none", "key") if "${" in self.queue_url else ("none",)
        return Traits(
            overlaps_polls=True,
            counts_deliveries=True,
            longest_deferral=12 * 3600.0,
            prefetch=False,
            orderings=("key", "none") if self.fifo else unsure,
            largest_record=BROKER_RECORD,
        )

    @property
    def consumer(self) -> str:
        return self.queue_url.rstrip("/").rpartition("/")[2]

    def reads(self) -> list[Place]:
        return [Place("queue_url", "SQS queue", self.queue_url.rstrip("/"))]

    writes = progress = reads

    def is_origin(self, origin: Mapping[str, Any]) -> bool:
        """By account and name, since one queue answers at several hosts."""
        theirs, ending = origin.get("queue_url"), self.queue_url.rstrip("/").split("/")[-2:]
        same_account = not isinstance(theirs, str) or theirs.rstrip("/").split("/")[-2:] == ending
        return origin.get("queue") == self.consumer and same_account

    def usual_subject(self) -> str:
        return self.consumer

    def noun(self) -> str:
        return super().noun() if "key" in self.traits.orderings else "a standard SQS queue"
