"""Writes policies and test files, and calls the offline commands in this process, which is quick."""

import yaml
from click.testing import CliRunner

from sidecar.cli.main import main

SCHEMA = '{"type": "object", "required": ["id"], "properties": {"id": {"type": "integer"}}}'


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def write_policy(path, source=None, **top):
    """A policy whose source `in` is on NATS unless it has a type, beside `order.schema.json`."""
    nats = {"type": "nats", "servers": "nats://nats:4222", "stream": "IN", "durable": "app"}
    source = source or {}
    policy = {
        "version": 1,
        "sources": {"in": source if "type" in source else {**nats, **source}},
        "stores": {"blobs": {"type": "s3", "bucket": "orders", "prefix": "new/"}},
        "sinks": {name: {"type": "file", "path": f"{name}.jsonl"} for name in ("dlq", "spare")},
        "dead_letter": "dlq",
        **top,
        "app": {"socket": "/run/app.sock", **top.get("app", {})},
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(yaml.safe_dump(policy, sort_keys=False))
    if not (schema := path.with_name("order.schema.json")).exists():
        schema.write_text(SCHEMA)
    return path


def write_cases(folder, *cases, **top):
    """Each case gets a name and a message unless it has its own."""
    tests = [
        {"name": f"case {n}", **({} if "dead_letter" in case else {"message": {"body": {"id": 1}}}), **case}
        for n, case in enumerate(cases, 1)
    ]
    path = folder / "policy.test.yaml"
    path.write_text(yaml.safe_dump({"policy": "policy.yaml", **top, "tests": tests}, sort_keys=False))
    return path
