"""`make check-image`: runs the demo, and the command that the chart renders, in a built image."""

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.deploy.charts import Helm
from tests.deploy.image import instructions

VALUES = {
    "app": {"image": "unused"},
    "sidecar": {
        "image": {"repository": "unused"},
        "admin": {"host": "127.0.0.1"},
        "policy": {
            "version": 1,
            "app": {"socket": "/run/sidecar/app.sock"},
            "sources": {"orders": {"type": "file", "path": "orders.jsonl"}},
            "sinks": {"dlq": {"type": "file", "path": "/tmp/dead.jsonl"}},
            "dead_letter": "dlq",
        },
        "files": {
            "orders.jsonl": '{"id": 1}\n',
            "kubelet.py": Path(__file__).with_name("kubelet.py").read_text(),
        },
    },
}


def run(tool, image, volumes, *command):
    """As the image's own user."""
    if tool != "buildah":
        options = ["--rm", "--read-only", "--network=none", f"--entrypoint={command[0]}"]
        subprocess.run([tool, "run", *options, *volumes, image, *command[1:]], check=True)
        return
    container = subprocess.check_output([tool, "from", "--pull-never", image], text=True).strip()
    try:
        subprocess.run([tool, "run", *volumes, container, "--", *command], check=True)
    finally:
        subprocess.run([tool, "rm", container], check=True, stdout=subprocess.DEVNULL)


@contextlib.contextmanager
def folder_for_volumes():
    folder = Path(tempfile.mkdtemp(prefix="sidecar-check-image-"))
    try:
        folder.chmod(0o755)
        yield folder
    finally:
        # Only root can enter the folder that the sidecar makes in /tmp as the image's user.
        # TemporaryDirectory fails on that, even when told to ignore errors.
        shutil.rmtree(folder, ignore_errors=True)


def main(tool, image):
    entrypoint = json.loads(dict(instructions())["ENTRYPOINT"])
    with folder_for_volumes() as folder:
        objects = Helm(folder).render(base=None, **VALUES)
        spec, volumes = objects.container("sidecar"), []
        for mount in spec["volumeMounts"]:
            (path := folder / mount["name"]).mkdir()
            path.chmod(0o755 if mount.get("readOnly") else 0o1777)
            volumes.append(f"--volume={path}:{mount['mountPath']}:{'ro' if mount.get('readOnly') else 'rw'}")
            if mount.get("readOnly"):
                kubelet = f"{mount['mountPath']}/kubelet.py"
                for name, text in objects.files.items():
                    (path / name).write_text(text)
                    (path / name).chmod(0o644)
        run(tool, image, volumes, *entrypoint, "demo")
        run(tool, image, volumes, "python", kubelet, json.dumps(spec | {"command": entrypoint}))
    print(f"{image} runs the demo and the chart's command")


main(*sys.argv[1:])
