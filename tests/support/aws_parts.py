"""Small things that the S3 and SQS tests share."""

from sidecar.connectors import registry
from sidecar.message import DeadLetter, Message
from sidecar.policy.model import SinkSpec, StoreSpec
from tests.support.intake import closing


def letter(id, body=b"body", headers=(), **fields):
    usual = {
        "source": "main",
        "step": "deliver",
        "policy": "9f2c41d0",
        "reason": "invalid",
        "severity": "error",
        "detail": "422",
        "attempts": 1,
        "attempt_source": "broker",
        "failed_at": 1_767_323_045.0,
        "replays": 0,
        "origin": {"type": "sqs"},
    }
    return DeadLetter(id=id, message=Message(id, body, headers=list(headers)), **usual | fields)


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
