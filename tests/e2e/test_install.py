"""The package as users install it, used far from the checkout.

To stay off the network, each fresh environment borrows this one's dependencies through a `.pth` file. A
folder added that way has its own `.pth` files ignored, so the editable checkout doesn't come along.
"""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.processes import program

ROOT = Path(__file__).parents[2]
PACKAGED = ("pyproject.toml", "README.md", "LICENSE", ".gitignore", "sidecar", "schemas")
PIP = ("-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--no-compile")


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "GIT_"))}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, encoding="utf-8", timeout=200)
    assert done.returncode == 0, f"{command}:\n{done.stdout}\n{done.stderr}"
    return done.stdout


@pytest.fixture
def project(tmp_path):
    """A copy of the working tree, so that edits not yet committed are tested too."""
    folder = tmp_path / "project"
    folder.mkdir()
    for name in PACKAGED:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, folder)
    return folder


def install(requirement, project):
    """Gives a function that runs the installed command in an empty folder."""
    home, work = project.with_name("venv"), project.with_name("work")
    work.mkdir()
    venv.create(home, symlinks=True)
    (packages,) = home.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib") + "\n")
    run(home / "bin/python", *PIP, "--ignore-installed", requirement, cwd=work)
    shutil.rmtree(project)
    origin = run(home / "bin/python", "-c", "import sidecar; print(sidecar.__file__)", cwd=work)
    assert Path(origin.strip()).resolve().is_relative_to(packages.resolve())
    return lambda *arguments: run(home / "bin/sidecar", *arguments, cwd=work)


def test_the_wheel_runs_the_demo_and_checks_a_new_policy(project):
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", cwd=project)
    (wheel,) = project.glob("dist/*.whl")
    sidecar = install(wheel, project)

    assert "3 accepted, 4 kept as dead letters, 1 dropped" in sidecar("demo")
    sidecar("init")
    assert sidecar("validate", "--strict", "policy.yaml") == "policy.yaml: ok\n"
    assert "5 passed, 0 failed" in sidecar("test", ".")
    for name in "policy", "dead-letter", "test":
        assert json.loads(sidecar("schema", name)) == json.loads(
            (ROOT / f"schemas/{name}.schema.json").read_bytes()
        )


def test_an_install_from_a_git_url_runs_the_demo(project):
    git = (
        program("git"),
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
        "-c",
        "commit.gpgsign=false",
    )
    for words in (
        ("init", "--quiet"),
        ("add", "."),
        ("commit", "--quiet", "--no-verify", "--message", "Snapshot"),
    ):
        run(*git, *words, cwd=project)
    sidecar = install(f"git+{project.as_uri()}", project)

    assert "3 accepted, 4 kept as dead letters, 1 dropped" in sidecar("demo")
