"""The entry point. A subcommand's module is imported only when it runs, which keeps `run` small."""

from importlib import import_module
from typing import cast

import click

COMMANDS = (
    "demo",
    "init",
    "run",
    "validate",
    "explain",
    "test",
    "diff",
    "doctor",
    "status",
    "dlq",
    "schema",
)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return cast(click.Command, import_module(f"sidecar.cli.{cmd_name}").command)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="deadletter-sidecar", prog_name="sidecar")
def main() -> None:
    """Failure handling for queue consumers, declared in YAML and run beside your app.

    Exit codes: 0 fine; 1 a check found something or the run failed; 2 wrong usage or an invalid policy;
    3 the dead-letter limit was breached.
    """
