"""The files that `sidecar init` writes."""

from importlib.resources import files

SOURCES = ("file", "nats", "kafka", "sqs")


def starter_files(source: str) -> dict[str, str]:
    """By name. The policy is one frame around the source's own `sources` and `sinks`."""
    policy = _text("starter/files/frame.yaml").replace("# ENDPOINTS\n", _text(f"starter/files/{source}.yaml"))
    contents = {
        "policy.yaml": policy,
        "order.schema.json": _text("demo/files/order.schema.json"),
        "policy.test.yaml": _text("starter/files/tests.yaml"),
    }
    if source == "file":
        contents["orders.jsonl"] = _text("starter/files/orders.jsonl")
        contents["example_app.py"] = _text("demo/app.py")
    return contents


def _text(path: str) -> str:
    return (files("sidecar") / path).read_text(encoding="utf-8")
