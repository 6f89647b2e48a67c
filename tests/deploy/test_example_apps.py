"""Each app of configs/apps, on its real framework and with its own policy, behind the real sidecar."""

import json
import shlex
import socket
import stat
import subprocess
from contextlib import suppress

import pytest

from tests.support.processes import ROOT, Process, free_port, listening, program

APPS = ROOT / "configs" / "apps"
UVICORN_ON_LOOPBACK = "uvicorn orders:app --port $PORT"
COMMANDS = {
    "fastapi": "uvicorn orders:app --uds $APP_SOCKET",
    "django": "gunicorn orders:application --bind unix:$APP_SOCKET --workers 2",
    "node": "node orders.mjs",
    "go": "go run .",
    "dapr": UVICORN_ON_LOOPBACK,
    "cloudevents": UVICORN_ON_LOOPBACK,
}


def command_for(name, env, folder):
    if name == "go":  # Built first, as `go run` would not pass a signal on.
        subprocess.run([program("go"), "build", "-buildvcs=false", "-o", folder], cwd=APPS / name, check=True)
        return [folder / "orders"]
    first, *rest = shlex.split(
        COMMANDS[name].replace("$PORT", env["PORT"]).replace("$APP_SOCKET", env["APP_SOCKET"])
    )
    return [program(first), *rest]


def accepts_connections(path):
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


def test_the_commands_tested_are_those_in_the_readme():
    readme = (APPS / "README.md").read_text()
    assert {path.parent.name for path in APPS.glob("*/policy.yaml")} == set(COMMANDS)
    assert [command for command in COMMANDS.values() if f"`{command}`" not in readme] == []


@pytest.mark.parametrize("policy", [*(f"{name}/policy.yaml" for name in COMMANDS), "dapr/bulk-policy.yaml"])
def test_the_app_accepts_rejects_and_retries(policy, sidecar, socket_folder, tmp_path):
    name = policy.partition("/")[0]
    path, port, orders = socket_folder / "orders.sock", free_port(), tmp_path / "saved"
    env = {
        "APP_SOCKET": str(path),
        "PORT": str(port),
        "ORDERS_DIR": str(orders),
        "DEAD_LETTERS": str(sidecar.dead_letters),
        "HOME": str(tmp_path),  # Where gunicorn keeps its control socket.
        "XDG_RUNTIME_DIR": str(socket_folder),
    }
    (orders / "3.json").mkdir(parents=True)  # Saving order 3 fails while this is in its way.
    with socket.socket(socket.AF_UNIX) as crashed:
        crashed.bind(str(path))  # What an earlier container leaves in the pod's volume.
    path.chmod(0o660)

    on_socket = COMMANDS[name] != UVICORN_ON_LOOPBACK
    ready = (lambda: accepts_connections(path)) if on_socket else (lambda: listening(port))
    with Process(command_for(name, env, tmp_path), tmp_path / "app.log", ready, env, cwd=APPS / name) as app:
        try:
            run = sidecar.start(APPS / policy, env=env)
            run.wait_for(lambda: run.metric("sidecar_retries_total", reason="app_error"), app.output)
            (orders / "3.json").rmdir()
            run.wait_metric("sidecar_messages_total", 2, outcome="accepted")
            run.wait_metric("sidecar_messages_total", 1, outcome="dead_lettered")
            assert not on_socket or path.stat().st_mode & stat.S_IWGRP, "another user could not connect"
        finally:
            with suppress(subprocess.TimeoutExpired):
                app.terminate(30)  # Killing gunicorn would leave its workers.
        assert app.child.poll() is not None, "the app ignored SIGTERM"

    saved = {file.name: json.loads(file.read_text()) for file in orders.iterdir()}
    assert saved == {"1.json": {"id": 1, "quantity": 2}, "3.json": {"id": 3, "quantity": 5}}
    (letter,) = sidecar.letters()
    assert (letter["reason"], letter["attempts"]) == ("invalid", 1)
    assert letter["message"]["body"] == '{"id": 2, "quantity": 0}'
