"""`sidecar schema`: prints a published JSON Schema."""

import click

from sidecar.published import SCHEMA_NAMES, schema_path


@click.command()
@click.argument("name", type=click.Choice(SCHEMA_NAMES), default="policy")
def command(name: str) -> None:
    """Print the JSON Schema of a policy, a dead letter or a test file.

    Editors use it to complete and check what you type.
    """
    click.echo(schema_path(name).read_text(encoding="utf-8"), nl=False)
