"""The rigs on Google's Pub/Sub fake.

`pubsub` is a plain subscription, `pubsub_counted` has a dead-letter policy, and `pubsub_ordered` has ordering
and exactly-once delivery. The fake starts in a moment, and scans every subscription a hundred times a second,
so each test has its own.
"""

import base64
import json
import urllib.error
import urllib.request

import pytest

from tests.support.processes import Process, free_port, listening, program, unique
from tests.support.rigs import LEASE, Out, SinkRig, SourceRig
from tests.support.systems import System

LARGEST = 10_000_000
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class PubSubServer(Process):
    mark = "pubsub"

    def __init__(self, folder):
        self.address, self._side_door = (f"127.0.0.1:{free_port()}" for _ in range(2))
        command = [program("pstest"), self.address, self._side_door]
        super().__init__(
            command, folder / "pstest.log", lambda: listening(int(self._side_door.split(":")[1]))
        )

    def call(self, method, **request):
        """With the fields as the REST API names them."""
        try:
            _direct.open(f"http://{self._side_door}/{method}", json.dumps(request).encode()).close()
        except urllib.error.HTTPError as error:
            pytest.fail(f"{method}: {error.read().decode()}")

    def unacknowledged(self, what, topic):
        """`messages` or their `count`. The fake keeps one tally for all of a topic's subscriptions."""
        with _direct.open(f"http://{self._side_door}/{what}?topic={topic}") as answer:
            return json.load(answer)


SYSTEM = System(
    PubSubServer,
    "needs Google's Pub/Sub fake",
    sources={
        "pubsub": "receipts headers binary replicas",
        "pubsub_counted": "leases headers binary replicas",
        "pubsub_ordered": "receipts keys headers replicas",
    },
    sinks={"pubsub": "capped removes"},
)


class TopicRig:
    """A topic with one subscription, which takes any setting."""

    def __init__(self, server, **settings):
        self.server, self.subject = server, unique("orders")
        self.topic = f"projects/test/topics/{self.subject}"
        self.subscription = f"projects/test/subscriptions/{self.subject}"
        self._settings = {"ackDeadlineSeconds": LEASE, **settings}
        self.mend()

    def mend(self):
        self.server.call("CreateTopic", name=self.topic)
        self.subscribe()

    def break_(self):
        self.unsubscribe()
        self.server.call("DeleteTopic", topic=self.topic)

    def subscribe(self):
        self.server.call("CreateSubscription", name=self.subscription, topic=self.topic, **self._settings)

    def unsubscribe(self):
        self.server.call("DeleteSubscription", subscription=self.subscription)

    def cap_deliveries(self, cap):
        policy = {"deadLetterTopic": TopicRig(self.server).topic, "maxDeliveryAttempts": cap}
        change = {"name": self.subscription, "deadLetterPolicy": policy}
        self.server.call("UpdateSubscription", subscription=change, updateMask="deadLetterPolicy")

    def put(self, outs):
        messages = [
            {
                "data": base64.b64encode(out.body).decode(),
                "attributes": {name: value.decode() for name, value in out.headers},
                "orderingKey": (out.key or b"").decode(),
            }
            for out in outs
        ]
        self.server.call("Publish", topic=self.topic, messages=messages)

    def unsettled(self):
        return self.server.unacknowledged("count", self.topic)


class PubSubSourceRig(TopicRig, SourceRig):
    lease = LEASE
    largest = LARGEST - 1000
    most = 5000
    awkward = (
        Out(b"", headers=(("only", b"an attribute"),)),
        Out(bytes(range(256))),
        Out(b"values", headers=(("A", b"3"), ("a", "é".encode()), ("empty", b""), ("under_score", b"100%"))),
        Out(b"breaks", headers=(("x\r\nInjected: yes", b"x\r\nInjected: yes\r\n\r\n"),)),
    )

    def __init__(self, server, kind="pubsub", **settings):
        from sidecar.connectors.pubsub.settings import PubSubSource

        super().__init__(server, **settings)
        self.can = frozenset(SYSTEM.sources[kind].split())
        self.policy = {"type": "pubsub", "subscription": self.subscription, "endpoint": server.address}
        self.endpoint = PubSubSource(subscription=self.subscription, endpoint=server.address)
        self.feeding_sink = self.policy | {"topic": self.topic}

    def publish(self, messages):
        outs = (message if isinstance(message, Out) else Out(message) for message in messages)
        self.put(out if "keys" in self.can else Out(out.body, None, out.headers) for out in outs)


class PubSubSinkRig(TopicRig, SinkRig):
    largest = LARGEST
    letter_headers = (("content-type", b"application/json"),)

    def __init__(self, server, **settings):
        from sidecar.connectors.pubsub.settings import PubSubSink

        super().__init__(server, **settings)
        where = {
            "topic": self.topic,
            "subscription": self.subscription,
            "endpoint": f"http://{server.address}",
        }
        self.policy, self.endpoint = {"type": "pubsub", **where}, PubSubSink(**where)

    def published(self):
        return [
            Out(
                base64.b64decode(message["Data"] or ""),
                message["OrderingKey"].encode() or None,
                tuple((name, value.encode()) for name, value in (message["Attributes"] or {}).items()),
            )
            for message in self.server.unacknowledged("messages", self.topic)
        ]

    def letters(self):
        return [json.loads(out.body) for out in self.published()]

    def put_raw(self, data):
        self.put([Out(data)])


@pytest.fixture
def pubsub_server(tmp_path):
    with PubSubServer(tmp_path) as server:
        yield server


@pytest.fixture
def pubsub_source(pubsub_server):
    return PubSubSourceRig(pubsub_server)


@pytest.fixture
def pubsub_counted_source(pubsub_server):
    rig = PubSubSourceRig(pubsub_server, "pubsub_counted")
    rig.cap_deliveries(100)
    return rig


@pytest.fixture
def pubsub_ordered_source(pubsub_server):
    settings = {"enableMessageOrdering": True, "enableExactlyOnceDelivery": True}
    return PubSubSourceRig(pubsub_server, "pubsub_ordered", **settings)


@pytest.fixture
def pubsub_sink(pubsub_server):
    return PubSubSinkRig(pubsub_server)
