"""Written for Dapr, with nothing in it for the sidecar: uvicorn orders:app --port 8080"""

import json
import os
from pathlib import Path
from typing import Annotated

from dapr.ext.fastapi import DaprApp
from fastapi import Body, FastAPI

app = FastAPI()
dapr = DaprApp(app)


@dapr.subscribe(pubsub="shop", topic="orders")
def on_order(event: Annotated[dict, Body()]):
    return {"status": save(event)}


@dapr.subscribe(pubsub="shop", topic="bulk-orders")
def on_orders(bulk: Annotated[dict, Body()]):
    return {"statuses": [{"entryId": e["entryId"], "status": save(e["event"])} for e in bulk["entries"]]}


def save(event):
    match event.get("data"):
        case {"id": int(order_id), "quantity": int(quantity)} as order if quantity > 0:
            try:
                Path(os.environ["ORDERS_DIR"], f"{order_id}.json").write_text(json.dumps(order))
            except OSError:
                return "RETRY"
            return "SUCCESS"
    return "DROP"
