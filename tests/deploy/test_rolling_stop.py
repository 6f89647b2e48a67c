"""A pod is deleted under a backlog: each example app, with the hooks that the chart renders.

`pytest -s` prints how long each app outlived its longest request.
"""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from tests.deploy.example_apps import APPS, COMMANDS, ExampleApp
from tests.support.app import Answer
from tests.support.nats import NatsSourceRig
from tests.support.scenes import GIVEN_UP, RETRIES, doc, wait_settled

BACKLOG = 30_000  # The fastest apps save thousands of orders a second.


@pytest.fixture(scope="module")
def pods(helm):
    without_the_apps_hook = helm.render()
    without_the_apps_hook.container("app").pop("lifecycle", None)
    return {
        "native": helm.render(),
        "plain": helm.render(sidecar={"native": False}),
        "only the sidecar's hook": without_the_apps_hook,
    }


class Kubelet:
    """Stops all containers at once. Each runs its hook, waits for its turn, and gets SIGTERM."""

    def __init__(self, objects, sidecar, policy, run, app):
        self.objects, self.sidecar, self.policy, self.run, self.app = objects, sidecar, policy, run, app
        self.grace = objects.pod["terminationGracePeriodSeconds"]
        self.app_signalled = False

    def stop_app(self):
        if hook := self.objects.container("app").get("lifecycle"):
            request = hook["preStop"]["httpGet"]
            assert request["port"] == self.objects.container("sidecar")["ports"][0]["containerPort"]
            self._call_hook(request["path"])
        self.app_signalled = True
        self.app.terminate(self.grace)
        return time.monotonic()

    def _call_hook(self, path):
        """It waits only seconds for the sidecar's hook, which a busy machine can be slower to start."""
        while True:
            began = time.monotonic()
            _, said = self.run.get(path)
            if "not draining" not in said or "lifecycle" not in self.objects.container("sidecar"):
                return
            assert time.monotonic() - began > 4

    def stop_sidecar(self, app_stopped):
        spec = self.objects.container("sidecar")
        if hook := spec.get("lifecycle"):
            name, *words = hook["preStop"]["exec"]["command"]
            assert name == "sidecar"
            arguments = (self.policy if word == spec["args"][-1] else word for word in words)
            done = self.sidecar.command(*arguments)
            assert done.returncode == 0, done.stderr
        spent = self.run.metric(RETRIES), self.run.metric(GIVEN_UP)
        if spec.get("restartPolicy") == "Always":
            app_stopped.result()
        assert self.run.stop(self.grace) == 0
        return spent


@pytest.mark.parametrize(
    ("name", "pod"),
    [*((name, pod) for name in COMMANDS for pod in ("native", "only the sidecar's hook")), ("node", "plain")],
)
def test_the_app_exits_after_its_last_request_and_nothing_is_repeated_or_given_up(
    name, pod, pods, sidecar, nats_server, socket_folder, tmp_path
):
    source = NatsSourceRig(nats_server, ack_wait=60)
    source.publish(doc(id=n, quantity=1) for n in range(BACKLOG))
    own = yaml.safe_load((APPS / name / "policy.yaml").read_text())
    deliver = own["sources"]["orders"]["deliver"]
    policy = sidecar.policy(source, app={"socket": None} | own["app"], deliver=deliver)
    app = ExampleApp(name, tmp_path, socket_folder)
    slow = app.orders / "0.json"
    os.mkfifo(slow)  # Saving this order takes until the test reads it.

    with ThreadPoolExecutor() as containers, app, sidecar:
        run = sidecar.start(policy, env=app.env)
        run.wait_for(app.waits_for_a_reader, "the slow order to reach the app")
        kubelet = Kubelet(pods[pod], sidecar, policy, run, app)
        began = time.monotonic()
        app_stopped = containers.submit(kubelet.stop_app)
        sidecar_stopped = containers.submit(kubelet.stop_sidecar, app_stopped)
        run.wait_for(lambda: sidecar_stopped.done() or run.events("draining"), "intake to stop")
        assert not sidecar_stopped.done(), sidecar_stopped.result()
        assert kubelet.app_signalled == (pod == "only the sidecar's hook")
        assert json.loads(slow.read_text())["id"] == 0
        answered = time.monotonic()
        retries, given_up = sidecar_stopped.result()
        exited = app_stopped.result()

    print(f"\n{name}, {pod}: {exited - began:.2f} s in all, {exited - answered:.2f} s after its work")
    saved = len(os.listdir(app.orders))
    assert saved < BACKLOG
    wait_settled(source, left=BACKLOG - saved)  # So the next pod gets no order that this one saved.
    assert run.events("stopped")[0]["accepted"] == saved
    assert (given_up, sidecar.letters()) == (0, [])
    # An app that closes a connection as a request arrives costs that request a try, though it never ran.
    assert retries == 0 or pod == "only the sidecar's hook"


class Lingering:
    """An app that goes on serving its open connections for a second after SIGTERM."""

    def __init__(self, app):
        self.app = app
        self.requests_at_sigterm = None

    def terminate(self, grace):
        self.requests_at_sigterm = len(self.app.requests)
        time.sleep(1)
        self.app.stop()


def test_an_app_gets_no_new_message_after_its_sigterm(pods, sidecar, app, nats_server):
    source = NatsSourceRig(nats_server, ack_wait=60)
    source.publish(doc(id=n) for n in range(BACKLOG))
    app.script = lambda request: Answer(delay=0.1)
    policy = sidecar.policy(source, deliver={"concurrency": 2})
    run, lingering = sidecar.start(policy), Lingering(app)
    app.wait_accepted(2)
    kubelet = Kubelet(pods["native"], sidecar, policy, run, lingering)

    with ThreadPoolExecutor() as containers, sidecar:
        kubelet.stop_sidecar(containers.submit(kubelet.stop_app))
    assert len(app.requests) == lingering.requests_at_sigterm < BACKLOG
    assert len(app.accepted) == len(app.requests)
