"""SQS as a sink, and read back."""

import asyncio
import re
import time
from dataclasses import replace

import pytest

from sidecar.connectors.holding import Receipts
from sidecar.connectors.sqs import reader as sqs_reader
from sidecar.deadletter.envelope import decode, encode, write_id
from sidecar.policy.endpoints import SqsQueue
from sidecar.ports import Unavailable
from tests.support.aws import SqsSinkRig
from tests.support.aws_parts import letter, reader_on, sink_on
from tests.support.aws_stub import Stub
from tests.support.intake import eventually
from tests.support.rigs import Out

NOT_FOR_SQS = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
OLD = {"SentTimestamp": "1000"}


def confirm(seen):
    return {"Successful": [{"Id": entry["Id"]} for entry in seen.json["Entries"]]}


def at(stub, name="dead"):
    return SqsQueue(queue_url=f"{stub.url}/123456789012/{name}")


@pytest.fixture
def no_waiting(monkeypatch):
    """For tests that write nothing while they read."""

    async def now(answer):
        return time.time() + 1

    monkeypatch.setattr(sqs_reader, "end_of_second", now)


async def test_nothing_that_sqs_refuses_is_sent_whatever_the_message_holds():
    every = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x10010), 0x10FFFF]))
    headers = [(f"attribute-{n}", "\x00\ufffe".encode()) for n in range(10)]
    sent = letter("odd", every.encode(), headers, detail="\uffff\x1b\udc80")
    async with Stub(confirm) as stub, sink_on(at(stub)) as sink:
        await sink.write(sent)
    [entry] = stub.calls("SendMessageBatch")[0]["Entries"]
    assert not NOT_FOR_SQS.search(entry["MessageBody"])
    assert "MessageAttributes" not in entry
    stored = decode(entry["MessageBody"].encode()).message
    assert (stored.body, stored.headers) == (every.encode(), headers)


async def test_letters_share_calls_within_the_limits_of_count_and_size():
    async with Stub(confirm) as stub, sink_on(at(stub)) as sink:
        await asyncio.gather(*(sink.write(letter(f"small-{n}")) for n in range(25)))
        await asyncio.gather(*(sink.write(letter(f"large-{n}", b"x" * 600_000)) for n in range(2)))
    assert sorted(len(call["Entries"]) for call in stub.calls("SendMessageBatch")) == [1, 1, 5, 10, 10]


async def test_each_letter_of_a_batch_gets_its_own_result():
    def script(seen):
        if len(stub.seen) > 1:
            return confirm(seen)
        failed = [("1", "InternalError", False), ("2", "InvalidMessageContents", True)]
        return {
            "Successful": [{"Id": "0"}],
            "Failed": [{"Id": id, "Code": code, "SenderFault": fault} for id, code, fault in failed],
        }

    async with Stub(script) as stub, sink_on(at(stub)) as sink:
        writes = [sink.write(letter(id)) for id in ("fine", "unlucky", "refused")]
        fine, unlucky, refused = await asyncio.gather(*writes, return_exceptions=True)
    assert (fine, unlucky) == (None, None)
    assert isinstance(refused, Unavailable)
    assert "InvalidMessageContents" in str(refused)
    assert [len(call["Entries"]) for call in stub.calls("SendMessageBatch")] == [3, 1]


async def test_a_letter_over_the_queues_own_limit_fails_alone(sqs_server):
    rig = SqsSinkRig(sqs_server, MaximumMessageSize=1024)
    async with sink_on(rig.endpoint) as sink:
        writes = [sink.write(letter("large", b"x" * 2000)), sink.write(letter("small"))]
        large, small = await asyncio.gather(*writes, return_exceptions=True)
    assert (isinstance(large, Unavailable), small) == (True, None)
    assert [envelope["id"] for envelope in rig.letters()] == ["small"]


async def test_a_fifo_queue_swallows_a_repeat_and_gives_each_letter_its_own_group(sqs_fifo_sink):
    async with (
        Stub(upstream=sqs_fifo_sink.server.url) as stub,
        sink_on(replace(sqs_fifo_sink.endpoint, endpoint=stub.url)) as sink,
    ):
        await sink.write(letter("one"))
        await sink.write(letter("one", detail="other text, so that content would not match"))
    assert len(sqs_fifo_sink.letters()) == 1
    assert stub.calls("SendMessageBatch")[0]["Entries"][0]["MessageGroupId"] == write_id(letter("one"))


async def test_a_record_can_be_removed_long_after_it_was_read(sqs_fifo_sink, monkeypatch, no_waiting):
    monkeypatch.setattr("sidecar.connectors.holding.LEASE", 6)
    sqs_fifo_sink.publish([encode(letter(id)) for id in "ab"])
    async with (
        Stub(upstream=sqs_fifo_sink.server.url) as stub,
        reader_on(replace(sqs_fifo_sink.endpoint, endpoint=stub.url)) as reader,
    ):
        records = {record.letter.id: record async for record in reader.read()}
        await eventually(lambda: len(stub.calls("ChangeMessageVisibilityBatch")) > 4, "a whole lease to pass")
        assert sqs_fifo_sink.visible() == 0
        await reader.remove(records["a"])
    assert [envelope["id"] for envelope in sqs_fifo_sink.letters()] == ["b"]
    assert "receiv" in reader.caveat


async def test_a_read_that_is_interrupted_during_a_receive_puts_everything_back(sqs_sink, no_waiting):
    sqs_sink.publish([encode(letter(f"id-{n}")) for n in range(15)])
    taken, interrupted = asyncio.Event(), asyncio.Event()

    async def script(seen):
        answer = await stub.forward(seen)
        if len(stub.calls("ReceiveMessage")) == 2:
            taken.set()
            await interrupted.wait()
        return answer

    async def read():
        async with reader_on(replace(sqs_sink.endpoint, endpoint=stub.url)) as reader:
            return [record async for record in reader.read()]

    async with Stub(script, sqs_sink.server.url) as stub:
        reading = asyncio.create_task(read())
        await taken.wait()
        reading.cancel()
        interrupted.set()
        await asyncio.wait([reading])
    assert sqs_sink.visible() == 15


async def test_records_behind_the_head_of_a_fifo_group_are_reported(sqs_fifo_sink, no_waiting):
    sqs_fifo_sink.publish([Out(encode(letter(f"id-{n}")), key=b"shared") for n in range(13)])
    answered = []

    def script(seen):  # moto spins while a group is blocked, so it is asked only once.
        if seen.operation == "ReceiveMessage":
            answered.append(seen)
            return {} if len(answered) > 1 else None
        return None

    async with (
        Stub(script, sqs_fifo_sink.server.url) as stub,
        reader_on(replace(sqs_fifo_sink.endpoint, endpoint=stub.url)) as reader,
    ):
        *listed, rest = [record async for record in reader.read()]
    assert (len(listed), rest.place) == (10, "about 3 more")
    assert "FIFO message group" in rest.problem
    assert sqs_fifo_sink.visible() == 13


async def test_a_read_ends_under_a_busy_writer_and_lists_a_stray_copy_once(no_waiting):
    def script(seen):
        if seen.operation == "GetQueueAttributes":
            return {"Attributes": {"ApproximateNumberOfMessages": "1", "VisibilityTimeout": "30"}}
        if seen.operation != "ReceiveMessage":
            return confirm(seen)
        n = len(stub.seen)
        old = {"MessageId": "old", "ReceiptHandle": f"old-{n}", "Body": "x", "Attributes": OLD}
        new = {"MessageId": f"new-{n}", "ReceiptHandle": "new", "Attributes": {"SentTimestamp": "9" * 14}}
        return {"Messages": [old, new]}

    async with Stub(script) as stub, reader_on(at(stub)) as reader:
        assert [record.place async for record in reader.read()] == ["message old"]
    receives = len(stub.calls("ReceiveMessage"))
    back = [entry["ReceiptHandle"] for entry in stub.calls("ChangeMessageVisibilityBatch")[0]["Entries"]]
    assert sorted(back) == ["new"] * receives + [f"old-{receives + 1}"]


def test_receipts_beyond_a_small_cache_are_kept_on_disk():
    def resident():
        with open("/proc/self/statm") as statm:
            return int(statm.read().split()[1]) * 4096

    receipts, before = Receipts(), resident()
    for n in range(20_000):
        receipts.put(f"id-{n}", f"{n:01000}")
    assert sum(map(len, receipts.batches(10))) == 20_000
    assert resident() - before < 5_000_000  # They come to 20 MB.
    receipts.close()
