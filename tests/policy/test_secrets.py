import pytest
from click.testing import CliRunner

from sidecar.cli.main import main
from sidecar.policy.secrets import mask
from tests.support.policies import FULL, NATS_SINK, NATS_SOURCE, loaded, save

SEED = "SU" + "A" * 56
PASSWORD = "password: ${KAFKA_PASSWORD}"
SERVERS = "servers: ${NATS_URL:-nats://127.0.0.1:4222}"


def test_a_policy_knows_its_secrets_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setenv("FROM_ENVIRONMENT", "one")
    (tmp_path / "stream").write_text("two\n")
    auth = {"username": "user", "password": "${FROM_ENVIRONMENT}"}
    source = {
        **NATS_SOURCE,
        "auth": auth,
        "stream": "${file:stream}",
        "servers": ["nats://u:th%72ee@a", "b,four@c"],
    }
    headers = {"Host": "localhost", "Authorization": "Bearer five", "X-Api-Key": "six"}
    sink = {**NATS_SINK, "auth": {"nkey": SEED}}
    policy = loaded(tmp_path, source, sink, app={"socket": "/s", "headers": headers})
    assert policy.secrets == {"one", "two", "th%72ee", "three", "four", "Bearer five", "five", "six", SEED}


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("login hunter2-long, xhunter2x", "login ***, x***x"),
        ("a b a1", "*** b a1"),
        ("tried nats://user:other@host", "tried nats://***@host"),
        ("GET http://host/users/me@example.org", "GET http://host/users/me@example.org"),
    ],
)
def test_masking(text, masked):
    assert mask(text, ["hunter2", "hunter2-long", "a", ""]) == masked


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (PASSWORD, "password: hunter2"),
        (PASSWORD, "pasword: hunter2"),
        (PASSWORD, "password:hunter2"),
        (PASSWORD, "password: hunter2${"),
        (PASSWORD, "password: [hunter2]"),
        (PASSWORD, "password: 'hunter2"),
        (PASSWORD, "password: *hunter2"),
        (PASSWORD, "password: !hunter2"),
        (PASSWORD, "password: hunter2\n      password: hunter2"),
        (PASSWORD, "\tpassword: ${UNSET:-hunter2}"),
        (SERVERS, f"{SERVERS}\n    auth: hunter2"),
        (SERVERS, f"{SERVERS}\n    auth: {{username: u, password: abc,hunter2}}"),
        (SERVERS, f"{SERVERS}\n    auth: {{username: u, password:hunter2}}"),
        (SERVERS, "servers: nats://user:hunter2@host:port"),
        (SERVERS, "servers: nats://user:a/hunter2@host"),
        (SERVERS, "servers: user:hunter2@host:port"),
        (SERVERS, "server: user:hunter2@host"),
        (SERVERS, "servers: [nats://user:hunter2@host"),
        ("{Host: localhost}", "{Authorization: Bearer hunter2, Host: []}"),
        ("{Host: localhost}", "{Authorization: '${UNSET:-hunter2\xe9}'}"),
        ("tombstones: ignored", "tombstones: ${file:secret.txt}"),
        ("tombstones: ignored", "tombstones: ${SOME_TOKEN}"),
        ("concurrency: 16", "concurrency: ${PLAIN_NAME}"),
    ],
)
def test_no_report_shows_a_secret(tmp_path, monkeypatch, right, wrong):
    monkeypatch.setenv("SOME_TOKEN", "hunter2" if "SOME_TOKEN" in wrong else "other")
    monkeypatch.setenv("PLAIN_NAME", "hunter2")
    (tmp_path / "secret.txt").write_text("hunter2")
    path = str(save(tmp_path, FULL.replace(right, wrong, 1)))
    report = CliRunner().invoke(main, ["validate", "--strict", path])
    assert report.exit_code == 1
    assert " | " in report.output
    others = [["validate", "--format", "json", path], ["explain", path]]
    for result in [report, *(CliRunner().invoke(main, arguments) for arguments in others)]:
        assert "hunter2" not in result.output
