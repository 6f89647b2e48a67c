"""The same job on FastStream at its cheapest: batches, uvloop, no logger or injection, and our validator."""

import asyncio
import json
import sys
from pathlib import Path

import aiohttp
import jsonschema_rs
import msgspec
import uvloop
from faststream import AckPolicy

job = json.loads(sys.argv[1])
validator = jsonschema_rs.validator_for(json.loads(Path(job["schema"]).read_text()))
LEAN = {"logger": None, "apply_types": False}


async def raw_bodies(message):
    return message.body


def from_nats():
    from faststream.nats import JStream, NatsBroker, PullSub

    broker = NatsBroker(job["servers"], **LEAN)
    return broker, broker.subscriber(
        f"{job['stream']}.>",
        stream=JStream(job["stream"], declare=False),
        durable=job["durable"],
        pull_sub=PullSub(batch_size=job["concurrency"], batch=True),
        ack_policy=AckPolicy.NACK_ON_ERROR,
        decoder=raw_bodies,
        no_reply=True,
    )


def from_kafka():
    from faststream.kafka import KafkaBroker

    broker = KafkaBroker(job["servers"], **LEAN)
    return broker, broker.subscriber(
        *job["topics"],
        group_id=job["group"],
        auto_offset_reset="earliest",
        batch=True,
        max_records=job["concurrency"],
        ack_policy=AckPolicy.NACK_ON_ERROR,
        decoder=raw_bodies,
        no_reply=True,
    )


async def main():
    broker, subscriber = {"nats": from_nats, "kafka": from_kafka}[job["type"]]()
    async with aiohttp.ClientSession(connector=aiohttp.UnixConnector(job["socket"])) as session:

        async def handle(body):
            validator.validate(msgspec.json.decode(body))
            headers = {"Content-Type": "application/json"}
            async with session.post("http://localhost/", data=body, headers=headers) as response:
                response.raise_for_status()

        @subscriber
        async def handle_batch(bodies):
            await asyncio.gather(*map(handle, bodies))

        await broker.start()
        await asyncio.Event().wait()


uvloop.run(main())
