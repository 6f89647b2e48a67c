"""The real command against a NATS server that demands a client certificate and a password."""

import asyncio
import json

import pytest

from sidecar.connectors.nats import api
from sidecar.connectors.nats.dial import connected
from sidecar.policy.endpoints import Nats, NatsAuth, Tls
from tests.support.nats import NatsServer
from tests.support.nats_security import Authority

RIGHT, WRONG = "right-and-secret", "wrong-and-secret"


@pytest.fixture
def strict(tmp_path):
    """Its endpoint, with a good and a malformed message waiting in stream IN."""
    authority = Authority(tmp_path / "tls")
    login = f'authorization {{ user: app, password: "{RIGHT}", timeout: 30 }}'
    with NatsServer(tmp_path / "nats", authority.server_config(verify=True) + "\n" + login) as server:
        tls = Tls(authority.ca, *authority.issue("client.test"))
        endpoint = Nats(servers=(server.url,), tls=tls, auth=NatsAuth(username="app", password=RIGHT))

        async def fill():
            async with connected(endpoint) as connection:
                for name in ("IN", "DEAD"):
                    await api.call(connection, f"STREAM.CREATE.{name}", "create", {"name": name})
                for body in (b"{}", b"not JSON"):
                    await connection.ask(b"IN", body)

        asyncio.run(fill())
        yield endpoint


def test_a_wrong_password_is_one_clear_line_and_the_corrected_secret_file_is_followed(sidecar, strict):
    sidecar.write("password", WRONG)
    sidecar.write("object.json", {"type": "object"})
    nats = {
        "type": "nats",
        "servers": strict.servers,
        "tls": vars(strict.tls),
        "auth": {"username": "app", "password": "${file:password}"},
    }
    source, sink = nats | {"stream": "IN", "durable": "sidecar"}, nats | {"subject": "DEAD"}
    policy = sidecar.policy(source, sink=sink, steps=[{"validate": "object.json"}])

    run = sidecar.start(policy)
    run.wait_for(lambda: "refused the credentials" in run.output(), "the refusal")
    status = run.get("/status")[1]
    sidecar.write("password", RIGHT)
    run.wait_metric("sidecar_messages_total", 1, outcome="accepted")
    run.wait_metric("sidecar_messages_total", 1, outcome="dead_lettered")
    assert run.stop() == 0

    assert "refused the credentials" in status
    assert sum("refused the credentials" in str(line) for line in run.logs() if line["level"] != "info") == 1
    assert "-and-secret" not in run.output() + status
    listed = sidecar.command("dlq", "list", policy, "--format", "json").stdout
    assert json.loads(listed)["message"]["body"] == "not JSON"
