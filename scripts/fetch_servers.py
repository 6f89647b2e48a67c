"""Fetches the servers that tests run against into .servers/, once, with whatever tools this machine has.

A server that can't be had is reported and passed over: its tests are skipped, or fail under CI=true.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SERVERS = Path(__file__).resolve().parent.parent / ".servers"

NATS = "github.com/nats-io/nats-server/v2@v2.15.3"
CONDA_PACKAGES = {
    "minio": "minio-server=2025.01.20",
    "helm": "kubernetes-helm=4.2",
    "kube-apiserver": "kubernetes-server=1.34",
    "etcd": "etcd=3",
}
KAFKA_POM = """\
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>local</groupId><artifactId>kafka-for-tests</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>4.4.0</version>
    </dependency>
    <dependency>
      <groupId>org.apache.logging.log4j</groupId><artifactId>log4j-slf4j-impl</artifactId>
      <version>2.25.5</version>
    </dependency>
  </dependencies>
</project>
"""


def have(program: str) -> bool:
    folders = [str(SERVERS / "bin"), str(SERVERS / "conda" / "bin"), os.environ.get("PATH", "")]
    return shutil.which(program, path=os.pathsep.join(folders)) is not None


def run(*command: str, env: dict[str, str] | None = None, cwd: str | None = None) -> None:
    if not have(command[0]):
        raise RuntimeError(f"`{command[0]}` is not installed")
    done = subprocess.run(command, env=os.environ | (env or {}), cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"`{command[0]}` failed:\n{(done.stdout + done.stderr)[-2000:]}")


def fetch_nats() -> None:
    if not have("nats-server"):
        run("go", "install", NATS, env={"GOBIN": str(SERVERS / "bin")})


def fetch_kafka() -> None:
    folder = SERVERS / "kafka"
    if os.environ.get("KAFKA_LIBS") or (folder / "libs").is_dir():
        return
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "pom.xml").write_text(KAFKA_POM)
    run("mvn", "-q", "-B", "-f", str(folder), "dependency:copy-dependencies", "-DoutputDirectory=partial")
    (folder / "partial").rename(folder / "libs")


def fetch_conda() -> None:
    missing = [package for program, package in CONDA_PACKAGES.items() if not have(program)]
    if missing:
        verb = "install" if (SERVERS / "conda" / "conda-meta").is_dir() else "create"
        run("micromamba", verb, "-y", "-q", "-p", str(SERVERS / "conda"), "-c", "conda-forge", *missing)


def fetch_promtool() -> None:
    if have("promtool"):
        return
    # conda-forge's Prometheus comes without promtool. Unpacking Debian's needs no root and starts no service.
    with tempfile.TemporaryDirectory() as folder:
        run("apt-get", "download", "prometheus", cwd=folder)
        run("dpkg-deb", "-x", str(next(Path(folder).glob("*.deb"))), folder)
        (SERVERS / "bin").mkdir(parents=True, exist_ok=True)
        shutil.copy(Path(folder, "usr", "bin", "promtool"), SERVERS / "bin")


def attempt(name: str, fetch: Callable[[], None]) -> None:
    try:
        fetch()
    except RuntimeError as error:
        sys.stderr.write(f"could not fetch {name}: {error}\n")


if __name__ == "__main__":
    wanted = {
        "NATS": fetch_nats,
        "Kafka": fetch_kafka,
        "MinIO and the Kubernetes tools": fetch_conda,
        "promtool": fetch_promtool,
    }
    with ThreadPoolExecutor() as pool:
        list(pool.map(attempt, wanted, wanted.values()))
