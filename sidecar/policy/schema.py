"""The policy's JSON Schema and its reference page, from one walk over the settings classes."""

from functools import cache
from typing import Any

import yaml

from sidecar.policy.declaring import Group, Key
from sidecar.policy.forms import Catalog, Parsed, Schema
from sidecar.policy.model import Policy
from sidecar.policy.reading.shapes import Shape
from sidecar.policy.synonyms import SYNONYMS

_BASICS: dict[str, Schema] = {
    "variable": {
        "description": "Text that holds `${VAR}`, `${VAR:-default}` or `${file:PATH}`.",
        "type": "string",
        "pattern": r"\$\{[^}]+\}",
    },
    "name": {
        "description": "use up to 63 letters, digits, `_`, `-` and `.`, starting with a letter or digit",
        "pattern": "^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$",
    },
}
_INTRODUCTION = """\
# Policy reference

<!-- Written by `sidecar schema --format markdown`. Edit the settings classes, not this file. -->

Every key of a policy. [The guide](policy.md) explains how they work together, and lists the built-in reasons.
`${VAR}` can stand in any value. `sidecar schema` prints the same as a JSON Schema.
"""


@cache
def _walk() -> tuple[Schema, Catalog]:
    catalog = Catalog(definitions=dict(_BASICS))
    root = {**Policy.form.definition(catalog), "patternProperties": {"^x-": {}}}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        **root,
        "definitions": catalog.definitions,
    }, catalog


def policy_schema() -> Schema:
    return _walk()[0]


def policy_shape() -> Shape:
    kinds = {name: form.kind for name, form in _walk()[1].forms.items() if isinstance(form, Parsed)}
    return Shape(policy_schema(), kinds, SYNONYMS)


def groups() -> list[Group]:
    """Every mapping that a policy can have, each before those inside it."""
    return [Policy.form, *(form for form in _walk()[1].forms.values() if isinstance(form, Group))]


def reference() -> str:
    parts = [_INTRODUCTION]
    for group in groups():
        parts += [f"## {group.heading}\n\n{group.summary}\n"]
        parts += [_table([key for key in group.keys.values() if not key.advanced])]
        if rare := [key for key in group.keys.values() if key.advanced]:
            names = ", ".join(f"<code>{key.name}</code>" for key in rare)
            parts += [f"<details><summary>Advanced: {names}</summary>\n\n{_table(rare)}\n</details>\n"]
    return "\n".join(parts)


def flow(value: Any) -> str:
    """As YAML on one line."""
    return yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=1000).strip()[1:-1]


def _table(keys: list[Key]) -> str:
    rows = ["| key | value | default | meaning | example |", "|---|---|---|---|---|"]
    for key in keys:
        stated = key.stated_default()
        default = "required" if key.required else "unset" if stated is None else _code(stated)
        rows.append(f"| `{key.name}` | {key.form.title} | {default} | {key.meaning} | {_code(key.example)} |")
    return "\n".join([*rows, ""])


def _code(value: Any) -> str:
    return f"`` {flow(value)} ``" if "`" in flow(value) else f"`{flow(value)}`"
