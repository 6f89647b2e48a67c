"""`sidecar run`."""

import gc
import sys
from pathlib import Path

import click
import uvloop

from sidecar.cli.common import load_or_exit
from sidecar.cli.wiring import LiveConnectors, stderr_log
from sidecar.engine.service import Service
from sidecar.policy.load import load_policy

# Messages are freed by their reference counts. At Python's default of 700 objects, the cycle collector would
# walk every held message many times a second and find nothing.
_COLLECT_AFTER = 20_000


@click.command()
@click.argument("policy_path", metavar="POLICY", type=click.Path(path_type=Path))
@click.option("--until-idle", is_flag=True, help="Exit once the sources are drained and all is settled.")
def command(policy_path: Path, until_idle: bool) -> None:
    """Run a policy.

    SIGTERM drains and exits. The policy reloads when it changes, or on SIGHUP.
    """
    policy = load_or_exit(policy_path)
    service = Service(policy, LiveConnectors(), load_policy, stderr_log(policy))
    gc.collect()
    gc.freeze()
    gc.set_threshold(_COLLECT_AFTER, 2, 2)
    sys.exit(uvloop.run(service.run(until_idle)))
