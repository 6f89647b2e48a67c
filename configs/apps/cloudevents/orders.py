"""Written for Knative, with nothing in it for the sidecar: uvicorn orders:app --port 8080"""

import json
import os
from pathlib import Path

from cloudevents.core.bindings.http import HTTPMessage, from_http_event
from fastapi import FastAPI, Request, Response

app = FastAPI()


@app.post("/")
async def save(request: Request):
    event = from_http_event(HTTPMessage(dict(request.headers), await request.body()))
    match event.get_data():
        case {"id": int(order_id), "quantity": int(quantity)} as order if quantity > 0:
            # An exception becomes a 500, which retries the event.
            Path(os.environ["ORDERS_DIR"], f"{order_id}.json").write_text(json.dumps(order))
            return Response(status_code=202)
    return Response("an order needs an id and a positive quantity", status_code=400)
