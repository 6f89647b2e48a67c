"""Connections that need a token, that expire, or that a gateway disturbs. The broker listens for each."""

import asyncio
import contextlib
import dataclasses
import json
import math
import os
import socket
import ssl
import struct
import time
from functools import partial
from pathlib import Path

import pytest
import trustme
from aiokafka.protocol.admin import ListGroupsRequest

from sidecar.connectors.kafka.codes import Code
from sidecar.connectors.kafka.connection import Dialer
from sidecar.connectors.kafka.oauth import Tokens, tokens_for
from sidecar.connectors.kafka.pool import LOOKUPS, RECORDS, Pool
from sidecar.policy.endpoints import KafkaAuth
from sidecar.ports import Denied, Unavailable
from tests.support.kafka import KafkaSinkRig, KafkaSourceRig
from tests.support.kafka_server import PASSWORD, PLAIN_USERS, USERNAME, KafkaServer
from tests.support.kafka_trials import numbered, read_all, segment
from tests.support.oauth import AUDIENCE, ISSUER, SECRET, TokenServer, key_set, new_key
from tests.support.processes import free_port, wait_until
from tests.support.proxy import Proxy

SESSION = 1.0
SECURITY = "org.apache.kafka.common.security"
VALIDATOR = f"{SECURITY}.oauthbearer.OAuthBearerValidatorCallbackHandler"
FETCH = 1


class Gateway(Proxy):
    """Notes how long each fetch lets the broker wait, and can spoil the answer to one."""

    def __init__(self, target_port):
        super().__init__(target_port)
        self.fetch_waits = []
        self.stray_for = None  # A topic, whose next answer becomes "out of range".

    def _request(self, link, data):
        if len(data) > 14:
            link.asked, name = struct.unpack_from(">4xh6xh", data)
            if link.asked == FETCH:
                self.fetch_waits.append(struct.unpack_from(">4xi", data, 14 + name)[0] / 1000)
        return data

    def _answer(self, link, data):
        if (topic := self.stray_for) and link.asked == FETCH and topic.encode() in data:
            self.stray_for = None
            at = data.index(topic.encode()) + len(topic) + 8  # After the count of partitions and a number.
            return data[:at] + struct.pack(">h", Code.OFFSET_OUT_OF_RANGE) + data[at + 2 :]
        return data

    def _pump(self, link, source, target):
        listener = self._request if source is link.sockets[0] else self._answer
        super()._pump(link, _Overheard(source, partial(listener, link)), target)


class _Overheard:
    def __init__(self, connection, listener):
        self._connection, self._listener = connection, listener

    def recv(self, size):
        return self._listener(self._connection.recv(size))


@pytest.fixture(scope="module")
def key():
    return new_key()


@pytest.fixture(scope="module")
def gateway():
    with Gateway(free_port()) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def broker(tmp_path_factory, key, gateway):
    folder, port = tmp_path_factory.mktemp("kafka"), free_port()
    (keys := folder / "jwks.json").write_text(json.dumps(key_set(key)))
    bearer, plain = "listener.name.brief.oauthbearer", "listener.name.brief.plain"
    settings = {
        "listener.name.brief.sasl.enabled.mechanisms": "OAUTHBEARER,PLAIN",
        f"{bearer}.sasl.jaas.config": f"{SECURITY}.oauthbearer.OAuthBearerLoginModule required;",
        f"{bearer}.sasl.server.callback.handler.class": VALIDATOR,
        f"{bearer}.connections.max.reauth.ms": 3_600_000,  # So a session ends with its token.
        "sasl.oauthbearer.jwks.endpoint.url": keys.as_uri(),
        "sasl.oauthbearer.expected.audience": AUDIENCE,
        "sasl.oauthbearer.expected.issuer": ISSUER,
        "sasl.oauthbearer.clock.skew.seconds": 0,
        f"{plain}.sasl.jaas.config": PLAIN_USERS,
        f"{plain}.connections.max.reauth.ms": int(SESSION * 1000),
    }
    listeners = {
        "BRIEF": ("SASL_PLAINTEXT", port, port),
        "NAT": ("PLAINTEXT", gateway.target_port, gateway.port),
    }
    allowed = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys.as_uri()}"
    with KafkaServer(folder, settings=settings, listeners=listeners, java_options=[allowed]) as server:
        server.brief_address = f"127.0.0.1:{port}"
        yield server


@pytest.fixture
def tokens(key):
    with TokenServer(key) as server:
        yield server


@pytest.fixture
def rigs(broker, app):
    app.script = lambda request: 422
    return KafkaSourceRig(broker, 1), KafkaSinkRig(broker)


def signing_in(sidecar, rigs, auth):
    source, sink = (rig.policy | {"servers": rig.server.brief_address, "auth": auth} for rig in rigs)
    return sidecar.policy(source, sink=sink)


def give_up_one(run, source):
    before = run.metric("sidecar_messages_total", outcome="dead_lettered") or 0
    source.publish([b"bad"])
    run.wait_metric("sidecar_messages_total", before + 1, outcome="dead_lettered")


def troubles(run):
    return [line for line in run.logs() if line["event"] in ("outage_started", "sink_fallback")]


def test_source_sink_and_dlq_sign_in_with_one_token_each_process(sidecar, rigs, tokens):
    rigs[0].publish([b"bad"])
    policy = signing_in(sidecar, rigs, tokens.auth(scope="orders.read dead.write"))
    policy.edit(logging={"level": "debug"})
    run = sidecar.drain(policy)
    assert (len(rigs[1].letters()), len(tokens.granted), tokens.scopes) == (1, 1, {"orders.read dead.write"})
    assert SECRET not in run.output()
    assert tokens.granted[0] not in run.output()
    listed = sidecar.command("dlq", "list", policy, "--format", "json")
    assert len(listed.stdout.splitlines()) == 1, listed.stderr


def test_tokens_are_renewed_before_they_expire(sidecar, rigs, tokens):
    tokens.life = 2
    run = sidecar.start(signing_in(sidecar, rigs, tokens.auth()))
    give_up_one(run, rigs[0])
    run.wait_for(lambda: len(tokens.granted) >= 4, "three renewals")
    give_up_one(run, rigs[0])
    assert troubles(run) == []


def test_a_token_server_that_is_away_is_waited_for(sidecar, rigs, tokens):
    tokens.failure = 503, {}
    run = sidecar.start(signing_in(sidecar, rigs, tokens.auth()), ready=False)
    run.wait_for(lambda: "is unavailable (503)" in run.output(), "the outage")
    tokens.failure = None
    rigs[0].publish([b"bad"])
    run.wait_event("dead_lettered")


def test_doctor_tells_a_refused_secret_without_showing_it(sidecar, rigs, tokens):
    done = sidecar.command("doctor", signing_in(sidecar, rigs, tokens.auth(client_secret="hunter2-wrong")))
    said = " ".join((done.stdout + done.stderr).split())
    assert "refused the credentials or the scope in `auth` (401, invalid_client)" in said
    assert "hunter2" not in said


def test_doctor_tells_a_token_that_the_broker_refuses(sidecar, rigs, tokens):
    tokens.key = new_key()
    done = sidecar.command("doctor", signing_in(sidecar, rigs, tokens.auth()))
    assert "refused the token from `auth.token_url`" in " ".join(done.stdout.split())


@pytest.mark.parametrize(
    ("failure", "kind", "cause"),
    [
        ((400, {"error": "invalid_scope"}), Denied, "400, invalid_scope"),
        ((403, {"error": SECRET}), Denied, r"\(403\)"),
        ((429, {}), Unavailable, "unavailable"),
        ((404, []), Unavailable, "`auth.token_url`"),
        ((200, {"access_token": "a\x01b"}), Unavailable, "no token"),
    ],
)
async def test_a_refusal_is_told_from_an_outage(tokens, failure, kind, cause):
    tokens.failure = failure
    with pytest.raises(Unavailable, match=cause) as raised:
        await Tokens(KafkaAuth(**tokens.auth()), None).current()
    assert type(raised.value) is kind


async def test_a_token_serves_to_its_end_while_it_cannot_be_renewed(tokens, monkeypatch):
    monkeypatch.setattr("sidecar.connectors.kafka.oauth.RENEW_AT", 0)
    cache = Tokens(KafkaAuth(**tokens.auth()), None)
    first = await cache.current()
    tokens.failure = 503, {}
    assert await cache.current() is first


async def test_a_token_that_the_broker_no_longer_takes_is_replaced_at_once(rigs, tokens, key, monkeypatch):
    monkeypatch.setattr("sidecar.connectors.kafka.oauth.PAUSE", 0)
    sink, auth, tokens.key = rigs[1], KafkaAuth(**tokens.auth()), new_key()
    await tokens_for(auth, None).current()
    tokens.key = key
    assert await read_all(sink, servers=(sink.server.brief_address,), auth=auth) == []
    assert len(tokens.granted) == 2


async def test_credentials_go_in_the_form_for_a_server_that_wants_them_there(tokens):
    tokens.takes_basic = False
    token = await Tokens(KafkaAuth(**tokens.auth()), None).current()
    assert [await token.token()] == tokens.granted


async def test_the_token_server_is_verified_by_the_authority_in_tls_ca(key, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    with TokenServer(key, tls=context) as tokens:
        with pytest.raises(Denied, match="certificate"):
            await Tokens(KafkaAuth(**tokens.auth()), None).current()
        assert [await (await Tokens(KafkaAuth(**tokens.auth()), ca).current()).token()] == tokens.granted


def test_sessions_that_expire_cause_no_outage_and_no_fallback(sidecar, rigs):
    policy = signing_in(sidecar, rigs, {"mechanism": "plain", "username": USERNAME, "password": PASSWORD})
    policy.edit(sinks={"disk": {"type": "file", "path": sidecar.dead_letters}}, dead_letter=["dlq", "disk"])
    run = sidecar.start(policy)
    for _ in range(3):
        give_up_one(run, rigs[0])
        time.sleep(SESSION * 1.1)  # Every session ends meanwhile.
    assert (troubles(run), len(rigs[1].letters())) == ([], 3)


@pytest.mark.parametrize("line", [LOOKUPS, RECORDS], ids=["lookup", "records"])
async def test_a_request_read_after_the_sessions_end_is_repeated_unless_it_may_carry_records(rigs, line):
    class Delayed(Pool):
        delay = SESSION * 1.1

        async def connect(self, node, line):
            connection = await super().connect(node, line)
            delay, self.delay = self.delay, 0
            await asyncio.sleep(delay)
            return connection

    host, port = rigs[1].server.brief_address.split(":")
    auth = KafkaAuth(mechanism="plain", username=USERNAME, password=PASSWORD)
    pool = Delayed(dataclasses.replace(rigs[1].endpoint, auth=auth), lambda: None, print)
    pool.use({1: (host, int(port))})
    with contextlib.closing(pool):
        if line == LOOKUPS:
            assert (await pool.ask(1, ListGroupsRequest(), line, 30)).error_code == 0
        else:
            with pytest.raises(Unavailable):
                await pool.ask(1, ListGroupsRequest(), line, 30)


def test_a_sink_connection_that_a_nat_forgot_sends_no_letter_to_the_fallback(sidecar, rigs, gateway):
    source, sink = rigs
    policy = sidecar.policy(source, sink=sink.policy | {"servers": gateway.address})
    policy.edit(sinks={"disk": {"type": "file", "path": sidecar.dead_letters}}, dead_letter=["dlq", "disk"])
    run = sidecar.start(policy)
    give_up_one(run, source)
    time.sleep(1.1)  # Only an idle connection is forgotten.
    gateway.forget()
    give_up_one(run, source)
    assert (troubles(run), len(sink.letters())) == ([], 2)


def keepalive_timers(run, port):
    """Seconds until the kernel probes each of its connections to this port. Infinite where it never will."""
    own = set()
    for descriptor in Path(f"/proc/{run.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            own.add(os.readlink(descriptor))
    rows = (line.split() for line in Path(f"/proc/{run.pid}/net/tcp").read_text().splitlines()[1:])
    timers = [row[5] for row in rows if row[2].endswith(f":{port:04X}") and f"socket:[{row[9]}]" in own]
    ticks = os.sysconf("SC_CLK_TCK")
    return [int(timer[3:], 16) / ticks if timer.startswith("02:") else math.inf for timer in timers]


def test_an_idle_sink_connection_is_probed_before_a_nat_would_forget_it(sidecar, rigs, gateway):
    source, sink = rigs
    run = sidecar.start(sidecar.policy(source, sink=sink.policy | {"servers": gateway.address}))
    give_up_one(run, source)
    run.wait_for(
        lambda: max(keepalive_timers(run, gateway.port), default=math.inf) <= 30,
        lambda: f"a keepalive timer on each connection: they are {keepalive_timers(run, gateway.port)}",
        timeout=30,
    )


def test_an_idle_commit_is_stored_again_before_it_can_expire(sidecar, broker):
    rig = KafkaSourceRig(broker, 1, session_timeout=60, max_poll_interval=60)
    rig.publish([b"only"])
    run = sidecar.start(sidecar.policy(rig))
    wait_until(lambda: rig.committed() == [1], "a commit")

    def stored():
        key = rig.group.encode() + len(rig.topic).to_bytes(2) + rig.topic.encode()
        return segment(broker, "__consumer_offsets").read_bytes().count(key)

    before = stored()
    assert before
    run.wait_for(lambda: stored() > before, "the broker to store the commit again", timeout=60)
    assert rig.committed() == [1]


async def test_connections_have_tcp_keepalive(rigs):
    connection = await Dialer(rigs[1].endpoint).connect("127.0.0.1", rigs[1].server.port)
    try:
        tcp = connection._transport.get_extra_info("socket")
        assert tcp.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert tcp.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL) == 10
    finally:
        connection.abort()


@pytest.mark.parametrize("command", [("dlq", "list"), ("doctor",)])
def test_a_reading_command_gives_the_broker_time_to_reach_remote_storage(sidecar, rigs, gateway, command):
    for rig in rigs:
        rig.server.produce(rig.topic, [b"old"])
    source, sink = (rig.policy | {"servers": gateway.address} for rig in rigs)
    gateway.fetch_waits.clear()
    sidecar.command(*command, sidecar.policy(source, sink=sink))
    assert min(gateway.fetch_waits) >= 2


def test_a_source_that_is_behind_gives_the_broker_that_time_too(sidecar, broker, gateway):
    rig = KafkaSourceRig(broker, 1)
    rig.publish([b"old"])
    gateway.fetch_waits.clear()
    sidecar.drain(sidecar.policy(rig.policy | {"servers": gateway.address}))
    assert gateway.fetch_waits[0] >= 2


def test_a_stray_out_of_range_answer_repeats_nothing(sidecar, app, broker, gateway):
    rig = KafkaSourceRig(broker, 1)
    rig.publish([b"before"])
    run = sidecar.start(sidecar.policy(rig.policy | {"servers": gateway.address}))
    wait_until(lambda: rig.committed() == [1], "a commit")
    gateway.stray_for = rig.topic
    wait_until(lambda: not gateway.stray_for, "the stray answer")
    rig.publish([b"after"])
    wait_until(lambda: rig.committed() == [2], "the last commit")
    assert (app.bodies, run.events("log_truncated")) == ([b"before", b"after"], [])


@pytest.mark.parametrize("away", ["cut off", "stopped"])
def test_a_log_that_changes_under_the_same_leader_epoch_is_read_from_there(
    sidecar, app, broker, gateway, away
):
    """As a lone broker before Kafka 4 leaves it, after a crash and more writes."""
    rig, twin = KafkaSourceRig(broker, 1, session_timeout=60), KafkaSourceRig(broker, 1)
    kept, lost, new = numbered("kept", range(5)), numbered("old", range(3)), numbered("new", range(3))
    rig.publish(kept, linger_ms=1000)
    rig.publish(lost, linger_ms=1000)
    for bodies in (kept, new):
        twin.publish(bodies, linger_ms=1000)
    run = sidecar.start(sidecar.policy(rig.policy | {"servers": gateway.address}))
    wait_until(lambda: rig.committed() == [8], "a commit")
    gateway.cut() if away == "cut off" else run.stop()
    try:
        with segment(broker, rig.topic).open("r+b") as log:
            log.seek(second := 12 + struct.unpack(">8xi", log.read(12))[0])
            log.write(segment(broker, twin.topic).read_bytes()[second:])
        rig.publish([b"after"])
    finally:
        gateway.mend()
    if away == "stopped":
        run.start()
    wait_until(lambda: rig.committed() == [9], "the last commit")
    assert sorted(app.bodies) == sorted([*kept, *lost, *new, b"after"])
    assert len({delivery.id for delivery in app.accepted}) == 12
    assert [(each["offset"], each["resumed_at"]) for each in run.events("log_truncated")] == [(8, 5)]
