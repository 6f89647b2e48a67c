"""TLS and each kind of `auth`, against servers that demand them."""

import dataclasses
import shutil

import pytest

from sidecar.connectors import registry
from sidecar.connectors.nats import api
from sidecar.connectors.nats.dial import connected
from sidecar.policy.endpoints import Nats, NatsAuth, NatsSource, Tls
from sidecar.policy.model import SinkSpec
from sidecar.ports import Denied, Unavailable
from tests.support.intake import Intake, closing, eventually, policy_for, running, source_spec
from tests.support.letters import letter
from tests.support.nats import NatsServer, NatsSinkRig, NatsSourceRig
from tests.support.nats_security import Authority, Key, Operator
from tests.support.processes import free_port, unique

PASSWORD = "s3cret/p@ss"
WRONG = "wrong-and-secret"


async def receive_one(server, **settings):
    """Stores a message and has a source receive it, both under these settings."""
    stream = unique("secure")
    endpoint = NatsSource(**{"servers": (server.url,), **settings}, stream=stream, durable="sidecar")
    async with connected(endpoint) as connection:
        await api.call(connection, f"STREAM.CREATE.{stream}", "create", {"name": stream})
        await connection.ask(stream.encode(), b"hello")
    async with running(registry.make_source(source_spec(endpoint))) as intake:
        return (await intake.wait_for(1))[0].body


async def refusal(server, **settings):
    with pytest.raises(Denied) as caught:
        async with connected(Nats(**{"servers": (server.url,), **settings})):
            pass
    return str(caught.value)


@pytest.fixture(scope="module")
def key():
    return Key()


@pytest.fixture(scope="module")
def guarded(tmp_path_factory, key):
    config = f"""authorization {{ timeout: 30, users: [
        {{user: admin, password: "{PASSWORD}"}}
        {{nkey: {key.public}}}
        {{user: mute, password: p, permissions: {{publish: {{deny: ["$JS.ACK.>", "*.letters"]}}}}}}
        {{user: deaf, password: p, permissions: {{subscribe: {{deny: [">"]}}}}}}
        {{user: writer, password: p, permissions: {{publish: ["*.letters"]}}}}
        {{user: least, password: p, permissions: {{subscribe: ["_INBOX.>"], publish: [
            "$JS.API.STREAM.INFO.*", "$JS.API.CONSUMER.INFO.*.sidecar", "$JS.API.CONSUMER.CREATE.*.sidecar",
            "$JS.API.CONSUMER.MSG.NEXT.*.sidecar", "$JS.ACK.>"]}}}}
    ]}}"""
    with NatsServer(tmp_path_factory.mktemp("nats"), config, {"user": "admin", "pass": PASSWORD}) as server:
        yield server


def as_user(rig, name):
    return dataclasses.replace(rig.endpoint, auth=NatsAuth(username=name, password="p"))


async def test_a_password_works_in_auth_and_in_the_url(guarded):
    assert await receive_one(guarded, auth=NatsAuth(username="admin", password=PASSWORD)) == b"hello"
    url = f"nats://admin:s3cret%2Fp%40ss@127.0.0.1:{guarded.port}"
    assert await receive_one(guarded, servers=(url,)) == b"hello"


async def test_a_wrong_password_is_denied_in_plain_words_without_the_secret(guarded):
    texts = {
        await refusal(guarded),
        await refusal(guarded, auth=NatsAuth(username="admin", password=WRONG)),
        await refusal(guarded, servers=(f"nats://admin:{WRONG}@127.0.0.1:{guarded.port}",)),
    }
    where = f"NATS at 127.0.0.1:{guarded.port}"
    assert texts == {f"{where} refused the credentials (Authorization Violation): check `auth`"}


@pytest.mark.parametrize("url", [f"nats://u:{WRONG}@127.0.0.1:port", f"ws://u:{WRONG}@127.0.0.1:1"])
async def test_a_bad_url_is_not_repeated(guarded, url):
    assert await refusal(guarded, servers=(url,)) == (
        "an entry of `servers` is not of the form nats://HOST:PORT or tls://HOST:PORT"
    )


async def test_a_server_that_is_down_is_passed_over(nats_server):
    down = tuple(f"127.0.0.1:{free_port()}" for _ in range(5))
    assert await receive_one(nats_server, servers=(*down, nats_server.url)) == b"hello"


async def test_a_token(tmp_path):
    with NatsServer(tmp_path, f'authorization {{ timeout: 30, token: "{PASSWORD}" }}') as server:
        assert await receive_one(server, auth=NatsAuth(token=PASSWORD)) == b"hello"
        assert WRONG not in await refusal(server, auth=NatsAuth(token=WRONG))


async def test_an_nkey_as_a_seed_or_a_file(guarded, key, tmp_path):
    (tmp_path / "user.nk").write_text(key.seed + "\r\n")
    assert await receive_one(guarded, auth=NatsAuth(nkey=key.seed)) == b"hello"
    assert await receive_one(guarded, auth=NatsAuth(nkey=str(tmp_path / "user.nk"))) == b"hello"
    assert "refused the credentials" in await refusal(guarded, auth=NatsAuth(nkey=Key().seed))
    mistyped = await refusal(guarded, auth=NatsAuth(nkey=key.seed[:-1]))
    assert "auth.nkey" in mistyped
    assert key.seed[:10] not in mistyped


async def test_a_credentials_file(tmp_path):
    operator, path = Operator(), tmp_path / "user.creds"
    auth = NatsAuth(credentials=path)
    with NatsServer(tmp_path, operator.config) as server:
        assert "No such file" in await refusal(server, auth=auth)
        path.write_text("nothing of use\n")
        assert "doesn't hold a user's JWT" in await refusal(server, auth=auth)
        path.write_text(Operator().credentials())
        assert "refused the credentials" in await refusal(server, auth=auth)
        path.write_text(operator.credentials(), newline="\r\n")
        assert await receive_one(server, auth=auth) == b"hello"


async def test_tls_checks_the_server(tmp_path, nats_server):
    authority = Authority(tmp_path / "ours")
    with NatsServer(tmp_path, authority.server_config()) as server:
        assert await receive_one(server, tls=Tls(ca=authority.ca)) == b"hello"
        for tls in (None, Tls(), Tls(ca=Authority(tmp_path / "theirs").ca)):
            assert "is not trusted" in await refusal(server, tls=tls)
        by_name = (f"tls://localhost:{server.port}",)
        assert "mismatch" in await refusal(server, servers=by_name, tls=Tls(ca=authority.ca))
    assert "doesn't offer it" in await refusal(nats_server, tls=Tls(ca=authority.ca))


async def test_mutual_tls_and_a_rotated_certificate_is_read_on_reconnect(tmp_path):
    old, new = Authority(tmp_path / "old"), Authority(tmp_path / "new")
    tls = Tls(old.ca, *old.issue("client.test"))
    with NatsServer(tmp_path, old.server_config(verify=True)) as server:
        assert "demands a client certificate" in await refusal(server, tls=Tls(old.ca))
        assert "trusts `tls.cert`" in await refusal(server, tls=Tls(old.ca, *new.issue("client.test")))

        endpoint = NatsSource(servers=(server.url,), tls=tls, stream="S", durable="sidecar")
        async with connected(endpoint) as connection:
            await api.call(connection, "STREAM.CREATE.S", "create", {"name": "S"})
        async with running(registry.make_source(source_spec(endpoint))) as intake:
            server.config.write_text(new.server_config(verify=True))
            server.restart()
            await eventually(lambda: "is not trusted" in str(intake.troubles), "the old authority to fail")
            shutil.copytree(tmp_path / "new", tmp_path / "old", dirs_exist_ok=True)
            async with connected(endpoint) as connection:
                await connection.ask(b"S", b"after")
            assert (await intake.wait_for(1))[0].body == b"after"


async def test_the_documented_permissions_are_enough_for_a_source(guarded):
    rig = NatsSourceRig(guarded, durable=False)
    rig.publish([b"one"])
    source = registry.make_source(source_spec(as_user(rig, "least")))
    async with running(source, Intake(on_offer=source.ack)) as intake:
        await intake.wait_for(1)
        await eventually(source.drained, "the ack")


async def test_a_source_that_may_not_ack_stops_and_names_the_permission(guarded):
    rig = NatsSourceRig(guarded)
    rig.publish([b"one"])
    source = registry.make_source(source_spec(as_user(rig, "mute")))
    with pytest.raises(Denied, match=r"permission to publish to `\$JS\.ACK\."):
        async with running(source, Intake(on_offer=source.ack)) as intake:
            await intake.wait_for(2)


async def test_a_user_who_may_not_subscribe_is_told_so(guarded):
    source = registry.make_source(source_spec(as_user(NatsSourceRig(guarded), "deaf")))
    with pytest.raises(Denied, match="permission to subscribe to `_INBOX"):
        await source.open()


async def test_a_sink_needs_only_its_subject(guarded):
    rig = NatsSinkRig(guarded)
    async with closing(registry.make_sink(SinkSpec(name="dlq", endpoint=as_user(rig, "mute")))) as sink:
        with pytest.raises(Unavailable, match=f"permission to publish to `{rig.subject}`"):
            await sink.write(letter("refused"))
    async with closing(registry.make_sink(SinkSpec(name="dlq", endpoint=as_user(rig, "writer")))) as sink:
        await sink.write(letter("stored"))
    assert [stored["id"] for stored in rig.letters()] == ["stored"]


async def test_doctor_names_wrong_credentials_and_missing_permissions(guarded, tmp_path):
    source, sink = NatsSourceRig(guarded), NatsSinkRig(guarded)

    async def faults(spec):
        found = await registry.examine(spec, policy_for(source_spec(source.endpoint), tmp_path))
        return [(one.level, one.text, one.fix) for one in found.findings if one.level != "pass"]

    [(level, text, fix)] = await faults(source_spec(as_user(source, "admin")))
    assert (level, fix) == ("fail", "correct `auth` and `tls`")
    assert "refused the credentials" in text
    assert await faults(source_spec(as_user(source, "mute"))) == [
        (
            "fail",
            "this user may not acknowledge messages",
            f"allow it to publish to `$JS.ACK.{source.stream}.sidecar.>`",
        )
    ]
    assert await faults(SinkSpec(name="dlq", endpoint=as_user(sink, "mute"))) == [
        ("fail", "this user may not write dead letters", f"allow it to publish to `{sink.subject}`")
    ]
    assert await faults(source_spec(as_user(source, "least"))) == [
        ("warn", "can't check this user's permissions", "allow it to publish to `$SYS.REQ.USER.INFO`")
    ]
    [(level, text, fix)] = await faults(SinkSpec(name="dlq", endpoint=as_user(sink, "writer")))
    assert (level, fix) == ("fail", "grant the user that permission")
    assert "$JS.API.STREAM.NAMES" in text
