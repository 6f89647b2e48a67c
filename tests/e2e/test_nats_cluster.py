"""The real command on three servers, while the one that it is connected to fails."""

import contextlib
import json
import signal

import pytest

from tests.support.nats import NatsSinkRig, NatsSourceRig, NatsStoreRig
from tests.support.nats_cluster import NatsCluster
from tests.support.nats_wire import Wire
from tests.support.processes import wait_until
from tests.support.proxy import Proxy
from tests.support.scenes import MESSAGES, doc, wait_settled


class Deployment(contextlib.ExitStack):
    """A source, a sink and a store, with three replicas each. `home` leads them all.

    The sidecar reaches each server through a proxy, so that it can be made to begin on `home`.
    """

    def __init__(self, cluster, sidecar):
        super().__init__()
        self.cluster, self.app, self.home = cluster, sidecar.app, cluster.nodes[-1]
        self.doors = {node: self.enter_context(Proxy(node.port)) for node in cluster.nodes}
        self.source = NatsSourceRig(cluster, ack_wait=30, stream={"num_replicas": 3})
        self.sink, self.store = NatsSinkRig(cluster, num_replicas=3), NatsStoreRig(cluster, num_replicas=3)
        for group in ([self.source.stream, self.source.durable], *([rig.stream] for rig in self.rigs)):
            self._lead_from_home(*group)
        self.app.script = lambda request: 422 if request.body.startswith(b"bad") else 200
        servers = {"servers": [f"nats://{door.address}" for door in self.doors.values()]}
        self.policy = sidecar.policy(
            self.source.policy | servers,
            sink=self.sink.policy | servers,
            store=self.store.policy | servers,
            steps=[{"fetch": {"store": "blobs", "key": "body.key"}}],
            failures={"blob_missing": {"attempts": 1}},
        )
        with self.only_home():
            self.run = sidecar.start(self.policy)
            self.pass_through("before")

    @property
    def rigs(self):
        return self.source, self.sink, self.store

    @contextlib.contextmanager
    def only_home(self):
        others = [door for node, door in self.doors.items() if node is not self.home]
        for door in others:
            door.cut()
        yield
        for door in others:
            door.mend()

    def wait_for_leaders(self):
        for rig in self.rigs:
            self.cluster.leader(rig.stream)

    def pass_through(self, name):
        """One blob that the app accepts, and one that ends in the sink."""
        given_up = self.run.metric(MESSAGES, outcome="dead_lettered") or 0
        for key in (f"good {name}", f"bad {name}"):
            self.store.put(key, key.encode())
            self.source.publish([doc(key=key)])
        self.run.wait_for(lambda: f"good {name}".encode() in self.app.bodies, f"the good blob from {name}")
        self.run.wait_metric(MESSAGES, given_up + 1, outcome="dead_lettered")
        wait_settled(self.source)

    def _lead_from_home(self, stream, durable=None):
        subject = (
            f"CONSUMER.LEADER.STEPDOWN.{stream}.{durable}" if durable else f"STREAM.LEADER.STEPDOWN.{stream}"
        )
        wish = {"placement": {"preferred": self.home.name}} if self.home.version >= (2, 11) else None
        while self.cluster.leader(stream, durable) is not self.home:
            self.cluster.wait_current(stream, durable)
            self.cluster.api(subject, wish)


@pytest.fixture
def deployment(sidecar, tmp_path):
    config = 'lame_duck_duration: "10m", lame_duck_grace_period: "9m"'
    with NatsCluster(tmp_path / "nats", config) as cluster, Deployment(cluster, sidecar) as deployment:
        yield deployment


def test_everything_moves_on_from_a_server_that_lost_its_cluster_but_answers_pings(deployment, sidecar):
    """For a while it takes itself for the leader, and knows of no new blob."""
    deployment.home.isolate()
    deployment.wait_for_leaders()
    deployment.pass_through("after")

    # A command picks a server at random, so the one that is cut off is listed many times.
    servers = [deployment.home.url] * 30 + [deployment.cluster.url]
    deployment.run.stop()
    deployment.policy.edit(sinks={"dlq": {"servers": servers}})
    listed = sidecar.command("dlq", "list", deployment.policy, "--format", "json")
    letters = [json.loads(line) for line in listed.stdout.splitlines()]
    assert [(letter["reason"], letter["attempts"]) for letter in letters] == [("invalid", 1)] * 2, (
        listed.stderr
    )
    assert deployment.app.bodies == [b"good before", b"good after"]


def test_a_server_in_lame_duck_mode_is_left_before_it_closes_its_connections(deployment):
    home = deployment.home
    with Wire(home.port) as witness:
        witness.ping()
        home.child.send_signal(signal.SIGUSR2)
        home.isolated = True  # So that the rigs leave it alone.
        witness.wait_for_lame_duck_notice()  # It comes a second after the leaders have moved.
    deployment.wait_for_leaders()
    names = ["before"]

    def has_left():
        """A sink or a store moves when it is next used."""
        names.append(f"after {len(names)}")
        deployment.pass_through(names[-1])
        return not deployment.doors[home].open_connections

    wait_until(has_left, "the source, the sink and the store to move")
    assert home.child.poll() is None
    assert deployment.app.bodies == [f"good {name}".encode() for name in names]
    assert [letter["attempts"] for letter in deployment.sink.letters()] == [1] * len(names)
