"""Small things that the S3 and SQS tests share."""

from sidecar.connectors import registry
from sidecar.message import Message
from sidecar.policy.model import SinkSpec, StoreSpec
from tests.support import letters
from tests.support.intake import closing


def letter(id, body=b"body", headers=(), **fields):
    message = Message(id, body, headers=list(headers))
    return letters.letter(
        id, message=message, **{"attempt_source": "broker", "origin": {"type": "sqs"}} | fields
    )


def store_on(endpoint):
    return closing(registry.make_store(StoreSpec(name="blobs", endpoint=endpoint)))


def sink_on(endpoint):
    return closing(registry.make_sink(SinkSpec(name="dlq", endpoint=endpoint)))


def reader_on(endpoint):
    return closing(registry.make_reader(SinkSpec(name="dlq", endpoint=endpoint)))


def finding(examination, level, words):
    """The one finding of this level that has these words. Any but a pass must carry its fix."""
    [found] = [one for one in examination.findings if one.level == level and words in one.text]
    assert level == "pass" or found.fix
    return found


def levels(examination):
    return {one.level for one in examination.findings}
