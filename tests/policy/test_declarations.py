"""A connector or step is one folder. Those in toys/ are dropped into a copy of the package, with no edit."""

import json
import shutil
from pathlib import Path

import pytest

from sidecar.policy.declaring import key
from sidecar.policy.roles import SinkEndpoint, SourceEndpoint, StepSpec, StoreEndpoint, declare, declared
from sidecar.policy.values import Count, Text
from tests.support.processes import ROOT

POLICY = """\
version: 1
app: {socket: "${APP_SOCKET}"}
sources:
  in:
    type: toy-box
    lane: orders
    consumer: me
    pin: ${PIN}
    messages:
      - '{"dataref": "s3://box/mine/a"}'
      - '{"dataref": "s3://box/theirs/b"}'
    steps:
      - fetch: {store: blobs, pointer: dataref}
      - shout: 1KiB
stores:
  blobs: {type: toy-box, prefix: mine/, blobs: [mine/a, theirs/b]}
sinks:
  dlq: {type: toy-box, lane: dead, folder: .}
dead_letter: dlq
failures: {too_large: {dead_letter: drop}}
"""
CASES = """\
tests:
  - name: a blob is shouted
    message: {body: {dataref: s3://box/mine/a}, deliveries: 2}
    blobs: {a: quiet}
    expect: {outcome: accepted}
  - name: the prefix confines keys
    message: {body: {dataref: s3://box/theirs/b}}
    expect: {outcome: dead_lettered, reason: malformed, sink: dlq}
"""


@pytest.fixture(scope="module")
def with_toys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toys")
    shutil.copytree(ROOT / "sidecar", folder / "sidecar")
    shutil.copytree(ROOT / "schemas", folder / "schemas")
    shutil.copytree(Path(__file__).with_name("toys"), folder / "sidecar", dirs_exist_ok=True)
    return {"PYTHONPATH": str(folder), "PIN": "hunter2"}


@pytest.fixture
def run(sidecar, with_toys):
    def run(*arguments, code=0, **files):
        for name, text in {"policy": POLICY, **files}.items():
            sidecar.write(f"{name.replace('_', '.')}.yaml", text)
        done = sidecar.command(*arguments, env=with_toys)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def test_validate_knows_their_keys_refuses_their_loops_and_hides_their_secrets(run):
    broken = {
        "loop": POLICY.replace("lane: dead", "lane: orders"),
        "typo": POLICY.replace("prefix: mine/,", "pin: hunter3, prefx: mine/,").replace("1KiB", "1K"),
        "order": POLICY.replace("pin: ${PIN}", "deliver: {ordering: key}"),
        "yaml": POLICY.replace("${PIN}", "'hunter3"),
    }
    report = run(
        "validate", "--strict", "policy.yaml", *(f"{name}.yaml" for name in broken), code=1, **broken
    )
    assert "policy.yaml: ok" in report
    assert "loop.yaml:18:30: sink `dlq` feeds source `in`" in report
    assert "did you mean `prefix`?" in report
    assert "write `KiB` or `KB`" in report
    assert "a `toy-box` source can't give `ordering: key`" in report
    assert "hunter" not in report


def test_explain_and_the_reference_show_them(run):
    assert "in: toy-box > fetch > shout > app" in run("explain", "policy.yaml")
    advanced = (
        run("schema", "--format", "markdown").partition("## Source: toy-box")[2].partition("Advanced")[2]
    )
    assert "| `nap` | duration | `1m30s` | Between two looks. | `1s` |" in advanced


def test_diff_tells_their_changes_and_new_drops_but_not_their_secrets(run):
    new = POLICY.replace("${PIN}", "hunter3\n    nap: 2m").replace("1KiB", "10").replace("r: me", "r: you")
    report = run("diff", "policy.yaml", "new.yaml", "--fail-on", "new-drop", code=1, new=new)
    assert "pin changed" in report
    assert "hunter" not in report
    assert "nap: 1m30s -> 2m" in report
    assert "consumer: me -> you; a new consumer starts over" in report
    assert "(shout): breath: 1KiB -> 10B\n    new drop: what fails as `too_large` is dropped" in report


def test_they_can_be_tested(run):
    assert "2 passed, 0 failed" in run("test", policy_test=CASES)


def test_init_writes_a_starter_for_them(run, sidecar):
    run("init", "starter", "--source", "toy-box")
    assert "  dlq:\n    type: toy-box\n    lane: dead" in (sidecar.folder / "starter/policy.yaml").read_text()
    run("validate", "--strict", "starter/policy.yaml")
    assert "5 passed, 0 failed" in run("test", "starter")


def test_doctor_and_dlq_say_what_a_connector_lacks(run, app):
    policy = POLICY.replace("${APP_SOCKET}", str(app.socket))
    assert "not examined: a `toy-box` store has no checks" in run("doctor", "policy.yaml", policy=policy)
    assert "a `toy-box` sink can't be read back" in run("dlq", "list", "policy.yaml", code=1, policy=policy)


def test_they_run(sidecar, app, with_toys):
    sidecar.drain(sidecar.write("policy.yaml", POLICY), env=with_toys | {"APP_SOCKET": str(app.socket)})

    assert [request.body for request in app.requests] == [b"MINE/A"]
    letter = json.loads((sidecar.folder / "dead").read_text())
    assert (letter["consumer"], letter["detail"]) == ("me", "the pointer's key is outside the prefix mine/")


SAFETY = {
    SourceEndpoint: ("traits", "consumer", "reads", "progress", "is_origin"),
    SinkEndpoint: ("largest_record", "writes"),
    StoreEndpoint: ("bucket", "prefix"),
    StepSpec: ("reasons", "replaces_body"),
}


@pytest.mark.parametrize(
    ("role", "absent"), [(role, name) for role, names in SAFETY.items() for name in names]
)
def test_leaving_out_what_bears_on_safety_fails_at_import(role, absent):
    careless = type("Careless", (role,), {name: None for name in SAFETY[role] if name != absent})
    with pytest.raises(TypeError, match=f"^Careless must declare `{absent}`$"):
        declare(role, "careless", "")(careless)


@pytest.mark.parametrize(
    ("name", "annotation", "complaint"),
    [
        ("pin", str, "such as `Text`, `Secret`"),
        ("api_token", Text, "may hold a secret"),
        ("connection_string", Text | None, "may hold a secret"),
        ("urls", tuple[Text, ...], "may hold a secret"),
        ("size", Count, "`s3` is already declared"),
    ],
)
def test_a_key_must_say_whether_it_is_a_secret_and_a_type_must_be_new(name, annotation, complaint):
    assert "s3" in declared(StoreEndpoint)
    body = {"bucket": "", "prefix": "", name: key("", ""), "__annotations__": {name: annotation}}
    with pytest.raises(TypeError, match=complaint):
        declare(StoreEndpoint, "s3", "")(type("Careless", (StoreEndpoint,), body))
