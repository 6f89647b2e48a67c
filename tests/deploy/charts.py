"""Runs Helm, which sees no cluster and no settings but those that the test gives it."""

import json
import os
import subprocess
from pathlib import Path

import yaml

from tests.support.processes import ROOT, program, unique

# Another build's `helm` folder goes with its command in SIDECAR_UNDER_TEST, since the hooks run that command.
_CHARTS = Path(os.environ.get("CHARTS_UNDER_TEST") or ROOT / "helm")
LIBRARY = _CHARTS / "sidecar"
APPLICATION = _CHARTS / "sidecar-app"
EXAMPLES = ("default", "plain-container", "everything", "pubsub", "gcs", "azure-blob")


def example(name):
    return APPLICATION / "ci" / f"{name}-values.yaml"


def run_tool(name, *arguments, home, kubeconfig=os.devnull, succeeds=True, **options):
    """What it printed, or when it is meant to fail, its complaint."""
    done = subprocess.run(
        [program(name), f"--kubeconfig={kubeconfig}", *map(str, arguments)],
        env={"HOME": str(home), "PATH": os.environ["PATH"]},
        capture_output=True,
        text=True,
        **options,
    )
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done.stdout if succeeds else done.stderr


class Helm:
    def __init__(self, folder):
        self.folder = folder

    def __call__(self, *arguments, **options):
        return run_tool("helm", *arguments, home=self.folder, **options)

    def template(self, *flags, base="default", release="orders", succeeds=True, **values):
        """Renders the application chart from an example's values, with `values` over them."""
        changes = self.folder / f"{unique('values')}.yaml"
        changes.write_text(json.dumps(values))
        files = [f"--values={example(base)}"] if base else []
        return self(
            *("template", release, APPLICATION, "--namespace=shop", "--kube-version=1.34.0"),
            *(*files, f"--values={changes}", *flags),
            succeeds=succeeds,
        )

    def render(self, *flags, **values):
        return Objects(self.template(*flags, **values))

    def refusal(self, *flags, **values):
        return self.template(*flags, succeeds=False, **values)


class Objects:
    def __init__(self, text):
        self.all = [found for found in yaml.safe_load_all(text) if found]

    def __getitem__(self, kind):
        """The first of its kind, which of the ConfigMaps is the policy's."""
        return next(found for found in self.all if found["kind"] == kind)

    @property
    def files(self):
        """The policy's folder as the pod sees it: each file's text by its path."""
        data, volume = self["ConfigMap"]["data"], self.policy_volume
        assert volume["name"] == self["ConfigMap"]["metadata"]["name"]
        return {item["path"]: data[item["key"]] for item in volume["items"]} if "items" in volume else data

    @property
    def policy_volume(self):
        return next(v["configMap"] for v in self.pod["volumes"] if v["name"] == "sidecar-policy")

    @property
    def pod(self):
        return self["Deployment"]["spec"]["template"]["spec"]

    def container(self, name):
        (found,) = (
            c for c in self.pod.get("initContainers", []) + self.pod["containers"] if c["name"] == name
        )
        return found
