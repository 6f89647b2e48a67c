"""Follows the Dockerfile without a container engine: a folder is the image, and a local Python its base."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from string import Template

from tests.support.processes import ROOT, unavailable

# The image's own folders, which move under the test's.
OWN_PATHS = re.compile(r"(?<![\w/.])/(src|opt/sidecar)\b")


def instructions():
    lines = [line for line in (ROOT / "Dockerfile").read_text().splitlines() if not line.startswith("#")]
    return [line.split(maxsplit=1) for line in "\n".join(lines).replace("\\\n", "").splitlines() if line]


def python_for(user):
    """An interpreter that this user can run. One under a home folder may be out of reach."""
    check = "import ensurepip, sys; sys.exit(sys.version_info < (3, 11))"
    for candidate in (os.path.realpath(sys.executable), "/usr/local/bin/python3", "/usr/bin/python3"):
        try:
            done = subprocess.run([candidate, "-c", check], user=user, cwd="/", capture_output=True)
        except OSError:
            continue
        if done.returncode == 0:
            return candidate
    return unavailable("there is no Python 3.11 with venv that another user can run")


class Image:
    """`env`, `user`, `group`, `entrypoint` and `cmd` are those of the last stage."""

    def __init__(self, folder):
        self.folder = folder
        self.root = folder / "root"
        self.base = folder / "base"
        self.base.mkdir()
        (self.base / "python3").symlink_to(python_for(65532))
        self._arguments = {}
        self._earlier = folder / "earlier"
        for name, text in instructions():
            getattr(self, f"_{name.lower()}")(OWN_PATHS.sub(lambda found: f"{self.root}{found[0]}", text))

    def _from(self, _):
        """Each stage starts empty, so the last has only what it copies."""
        if self.root.exists():
            self.root.rename(self._earlier)
        self.root.mkdir()
        self._cwd = self.root
        self.env = {"PATH": f"{self.base}:/usr/bin:/bin"}

    def _arg(self, text):
        name, value = shlex.split(text)[0].split("=", 1)
        self._arguments[name] = value

    def _env(self, text):
        self.env |= dict(pair.split("=", 1) for pair in shlex.split(Template(text).substitute(self.env)))

    def _workdir(self, text):
        self._cwd = self.root / text
        self._cwd.mkdir(parents=True)

    def _copy(self, text):
        *sources, target = text.split()
        if sources[0].startswith("--from="):
            shutil.copytree(sources[1].replace(str(self.root), str(self._earlier)), target, symlinks=True)
            return
        sent = (ROOT / ".dockerignore").read_text().splitlines()
        for source in sources:
            assert f"!{source.split('/')[0]}" in sent, f".dockerignore keeps {source} from the builder"
            if (ROOT / source).is_dir():
                shutil.copytree(
                    ROOT / source, self._cwd / target, ignore=shutil.ignore_patterns("__pycache__")
                )
            else:
                shutil.copy(ROOT / source, self._cwd / target)

    def _run(self, text):
        # The rest of our environment tells pip where its packages are.
        outer = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        env = outer | self._arguments | self.env
        done = subprocess.run(
            text, shell=True, cwd=self._cwd, env=env, umask=0o022, capture_output=True, text=True
        )
        assert done.returncode == 0, f"RUN {text}\n{done.stdout[-3000:]}{done.stderr[-3000:]}"

    def _user(self, text):
        self.user, self.group = map(int, text.split(":"))

    def _expose(self, _):
        pass

    def _entrypoint(self, text):
        self.entrypoint = json.loads(text)

    def _cmd(self, text):
        self.cmd = json.loads(text)
