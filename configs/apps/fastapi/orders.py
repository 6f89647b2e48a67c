"""uvicorn orders:app --uds $APP_SOCKET"""

import os
from pathlib import Path

from fastapi import FastAPI
from pydantic import BaseModel, PositiveInt

app = FastAPI()


class Order(BaseModel):
    id: int
    quantity: PositiveInt


# FastAPI answers 422 to a body that doesn't fit, which rejects it, and 500 to an exception, which retries it.
@app.post("/orders", status_code=204)
def save(order: Order):
    Path(os.environ["ORDERS_DIR"], f"{order.id}.json").write_text(order.model_dump_json())
