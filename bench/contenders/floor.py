"""The broker's client, used as its manual shows, reading and acknowledging and nothing else.

It posts only its first message, and its last once it has counted them all, so that it is timed like the rest.
"""

import contextlib
import json
import socket
import sys

import uvloop

job = json.loads(sys.argv[1])


class Counter:
    count = 0

    def add(self, count, body):
        if self.count == 0 or self.count + count == job["count"]:
            with socket.socket(socket.AF_UNIX) as app:
                app.connect(job["socket"])
                app.sendall(b"POST / HTTP/1.1\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
                app.recv(1024)
        self.count += count


async def from_nats(counter):
    import nats

    stream = (await nats.connect(job["servers"])).jetstream()
    subscription = await stream.pull_subscribe_bind(job["durable"], job["stream"])
    while True:
        with contextlib.suppress(TimeoutError):
            messages = await subscription.fetch(job["concurrency"])
            for message in messages:
                await message.ack()
            counter.add(len(messages), messages[-1].data)


async def from_kafka(counter):
    from aiokafka import AIOKafkaConsumer

    options = {"group_id": job["group"], "enable_auto_commit": False, "auto_offset_reset": "earliest"}
    async with AIOKafkaConsumer(*job["topics"], bootstrap_servers=job["servers"], **options) as consumer:
        while True:
            if found := list((await consumer.getmany(timeout_ms=1000, max_records=500)).values()):
                await consumer.commit()
                counter.add(sum(map(len, found)), found[-1][-1].value)


uvloop.run({"nats": from_nats, "kafka": from_kafka}[job["type"]](Counter()))
