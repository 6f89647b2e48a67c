"""Brokers that are behind: one that lost its controller but answers clients, or one elected out of sync."""

import pytest

from sidecar.connectors.kafka.metadata import Topic, View
from sidecar.connectors.kafka.voting import most_current
from tests.support.kafka import KafkaSinkRig, KafkaSourceRig
from tests.support.kafka_cluster import OFFSETS_TOPIC, KafkaCluster
from tests.support.kafka_trials import numbered
from tests.support.processes import wait_until

ALL = (1, 2, 3)


def view(leader, epoch, *, brokers=ALL, id="first", error=0):
    topic = Topic("t", id, error, {} if error else {0: leader}, -1, {} if error else {0: epoch})
    return View("cluster", {node: ("broker", node) for node in brokers}, {"t": topic})


def test_the_highest_epoch_wins_even_against_a_majority():
    assert most_current(view(1, 4), {1: view(1, 4), 2: view(1, 4), 3: view(3, 5)}) == view(3, 5)


def test_a_lower_epoch_is_ignored_while_the_new_leader_is_silent():
    assert most_current(view(3, 5), {1: view(1, 4, brokers=(1, 2))}) == view(3, 5)


def test_a_topic_made_again_starts_from_its_own_epochs():
    new = view(2, 0, id="second", brokers=(2, 3))
    assert most_current(view(1, 9), {1: view(1, 9), 2: new}) == new


def test_fenced_brokers_lose_to_one_that_they_vouch_for():
    new, missing = view(3, 0, brokers=(3,)), view(0, 0, id="", error=3)
    assert most_current(View(), {1: missing, 2: missing, 3: new}) == new


def test_before_any_is_fenced_the_majority_says_which_topic_it_is():
    new = view(2, 0, id="second")
    assert most_current(view(1, 9), {1: view(1, 9), 2: new, 3: new}) == new
    assert most_current(new, {1: view(1, 9), 2: new}) == new


def test_remembered_epochs_count_for_nothing_where_topics_have_no_id():
    assert most_current(view(1, 9, id=""), {2: view(2, 0, id="")}) == view(2, 0, id="")


def test_a_cluster_that_has_gone_back_as_a_whole_is_believed():
    assert most_current(view(1, 9), dict.fromkeys(ALL, view(2, 3))) == view(2, 3)


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with KafkaCluster(tmp_path_factory.mktemp("kafka")) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Made whole before a test, not after, so that the last one doesn't pay for a node's start."""
    shared_cluster.mend()
    shared_cluster.addresses[:] = [node.address for node in shared_cluster.nodes]
    for node in shared_cluster.nodes:
        if not node.reachable:
            node.start()
    shared_cluster.wait_in_sync(OFFSETS_TOPIC)
    return shared_cluster


def test_source_sink_and_dlq_follow_partitions_away_from_a_stale_broker(sidecar, app, cluster):
    app.script = lambda request: 422
    source, sink = KafkaSourceRig(cluster, 1, session_timeout=10), KafkaSinkRig(cluster)
    stale = cluster.others(cluster.controller(), cluster.coordinator())[0]
    for rig in (source, sink):
        cluster.create_topic(f"{rig.topic}-moving", replicas=[stale, *cluster.others(stale)])
        rig.topic += "-moving"
    through_stale = {"servers": stale.address}
    policy = sidecar.policy(
        source.policy | through_stale | {"topics": [source.topic]},
        sink=sink.policy | through_stale | {"topic": sink.topic},
    )
    run = sidecar.start(policy)
    source.publish([b"before"])
    run.wait_metric("sidecar_messages_total", 1, outcome="dead_lettered")

    stale.isolate()
    cluster.addresses.remove(stale.address)
    for rig in (source, sink):
        assert cluster.leader(rig.topic) is not stale
    source.publish([b"after"])
    run.wait_metric("sidecar_messages_total", 2, outcome="dead_lettered")

    listed = sidecar.command("dlq", "list", policy, "--format", "json")
    assert len(listed.stdout.splitlines()) == 2, listed.stderr


def test_records_that_take_the_offsets_lost_in_an_unclean_election_are_delivered(sidecar, app, cluster):
    kept, lost, new = numbered("kept", range(90)), numbered("lost", range(10)), numbered("new", range(30))
    rig = KafkaSourceRig(cluster, 1, session_timeout=120, max_poll_interval=120)
    leader = cluster.others(cluster.controller(), cluster.coordinator())[0]
    rig.topic += "-fragile"
    replicas = [leader, cluster.others(leader)[0]]
    cluster.create_topic(rig.topic, 1, {"unclean.leader.election.enable": "true"}, replicas)
    rig.publish(kept)
    run = sidecar.start(sidecar.policy(rig.policy | {"servers": cluster.addresses, "topics": [rig.topic]}))
    with cluster.unclean_election(rig.topic) as old_leader:
        rig.publish(lost)
        wait_until(lambda: rig.committed() == [100], "a commit")
        run.freeze()  # Until the new log is longer than the old, so that no offset is out of range.
    cluster.addresses.remove(old_leader.address)
    assert cluster.offsets(rig.topic, 1) == [90]
    rig.publish(new)
    run.thaw()

    wait_until(lambda: rig.committed() == [120], "the last commit")
    assert sorted(app.bodies) == sorted(kept + lost + new)
    assert len({delivery.id for delivery in app.accepted}) == 130
    assert [(each["offset"], each["resumed_at"]) for each in run.events("log_truncated")] == [(100, 90)]
