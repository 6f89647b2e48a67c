"""aiokafka's errors in the operator's words."""

from aiokafka import errors

from sidecar.message import clean_text
from sidecar.ports import Denied, Unavailable

_REFUSALS = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.ClusterAuthorizationFailedError,
)
_MEANINGS: dict[type[BaseException], str] = {
    TimeoutError: "no answer in time",
    ConnectionRefusedError: "connection refused",
    errors.RequestTimedOutError: "no answer in time",
    errors.KafkaConnectionError: "the connection closed",
    errors.UnknownTopicOrPartitionError: "the broker has no such topic or partition",
    errors.LeaderNotAvailableError: "the partition has no leader",
    errors.TopicAuthorizationFailedError: "not authorized for the topic",
    errors.GroupAuthorizationFailedError: "not authorized for the group",
    errors.MessageSizeTooLargeError: "too large for the topic's `max.message.bytes`",
    errors.RecordListTooLargeError: "too large for the topic's `segment.bytes`",
    errors.NotEnoughReplicasError: "fewer replicas are in sync than `min.insync.replicas`",
    errors.CorruptRecordException: "the broker found a corrupt record",
    errors.UnknownMemberIdError: "the group has dropped this member",
    errors.InvalidSessionTimeoutError: "`session_timeout` is outside the broker's "
    "`group.min.session.timeout.ms` and `group.max.session.timeout.ms`",
    errors.InconsistentGroupProtocolError: "its other members don't offer the `roundrobin` assignor; "
    "stop them first, or use a group of its own",
}


def describe(error: BaseException) -> str:
    if isinstance(error, errors.KafkaError) and isinstance(error.__cause__, Unavailable):
        return str(error.__cause__)
    return _MEANINGS.get(type(error)) or clean_text(str(error) or type(error).__name__, 400)


def outage(what: str, error: BaseException) -> Unavailable:
    """`what` went wrong because of `error`."""
    refused = isinstance(error, (Denied, *_REFUSALS)) or isinstance(error.__cause__, Denied)
    return (Denied if refused else Unavailable)(f"{what}: {describe(error)}")
