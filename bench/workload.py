"""The messages."""

import json
from pathlib import Path

SCHEMA = Path(__file__).with_name("order.schema.json")
MESSAGE_SIZE = 1024
BLOB_SIZE = 4096
CONCURRENCY = 64


def order(n: int, size: int = MESSAGE_SIZE, valid: bool = True, sent: float = 0.0) -> bytes:
    """Exactly `size` bytes, starting with the two fields that the app reads."""
    address = {"street": f"{n % 997} Harbour Road", "city": "Port Example", "country": "NZ"}
    fields = {
        "n": n,
        "sent": sent,
        "id": f"ord-{n:08}",
        "kind": "created",
        "created": "2026-01-02T03:04:05.678Z",
        "total": 118.5 if valid else "118.5",
        "currency": "NZD",
        "paid": n % 2 == 0,
        "customer": {"id": n % 5003, "email": f"customer{n % 5003}@example.com", "address": address},
        "items": [{"sku": f"sku-{(n + i) % 811}", "quantity": 1 + i, "price": 7.9} for i in range(5)],
        "tags": ["web", "gift", "priority"],
        "note": "",
    }
    body = json.dumps(fields, separators=(",", ":")).encode()
    return body[:-2] + b"x" * (size - len(body)) + body[-2:]


def blob_key(n: int) -> str:
    return f"orders/{n:08}.json"


def pointer(n: int) -> bytes:
    return json.dumps({"key": blob_key(n)}).encode()
