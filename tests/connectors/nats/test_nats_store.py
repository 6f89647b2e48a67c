"""What is particular to the object store."""

import random

import pytest

from sidecar.connectors import registry
from sidecar.policy.endpoints import NatsStore
from sidecar.policy.model import StoreSpec
from sidecar.ports import Failed, Unavailable
from tests.support.intake import closing
from tests.support.processes import unique

BLOB = random.Random(1).randbytes(300_000)


async def get(endpoint, key, claim=lambda _: None):
    async with closing(registry.make_store(StoreSpec(name="blobs", endpoint=endpoint))) as store:
        return await store.get(key, None, claim)


async def failure(rig, key, **options):
    with pytest.raises(Failed) as caught:
        await get(rig.endpoint, key, **options)
    return caught.value.reason


async def test_it_reads_what_the_real_client_writes_replaces_and_deletes(nats_server):
    import nats

    endpoint = NatsStore(servers=(nats_server.url,), bucket=unique("real"))
    async with await nats.connect(nats_server.url) as client:
        bucket = await client.jetstream(timeout=60).create_object_store(endpoint.bucket)
        for key, data in [("a/b c.é", BLOB), ("a/b c.é", b"replaced"), ("empty", b"")]:
            await bucket.put(key, data)
            assert await get(endpoint, key) == data
        await bucket.delete("a/b c.é")
    with pytest.raises(Failed, match="blob_missing"):
        await get(endpoint, "a/b c.é")


@pytest.mark.parametrize("keep", [0, 2])
async def test_an_object_that_lost_chunks_is_unreadable_and_does_not_hang(nats_store, keep):
    chunks = nats_store.put("key", BLOB)
    nats_store.server.api(f"STREAM.PURGE.{nats_store.stream}", {"filter": chunks, "keep": keep})
    assert await failure(nats_store, "key") == "blob_unreadable"


@pytest.mark.parametrize("damage", [{"digest": "SHA-256=AAAA"}, {"size": 2}, {"size": "?"}, {"nuid": "a.>"}])
async def test_an_object_that_disagrees_with_its_metadata_is_unreadable(nats_store, damage):
    nuid = nats_store.put("key", b"data").rpartition(".")[2]
    nats_store.describe("key", **{"nuid": nuid, "size": 4, **damage})
    assert await failure(nats_store, "key") == "blob_unreadable"


async def test_an_object_replaced_or_deleted_during_a_read_is_not_called_damaged(nats_store):
    def purge_and(change):
        chunks = nats_store.put("key", BLOB)
        purge = f"STREAM.PURGE.{nats_store.stream}"
        return lambda _: (change(), nats_store.server.api(purge, {"filter": chunks}))

    with pytest.raises(Unavailable, match="replaced"):
        await get(nats_store.endpoint, "key", purge_and(lambda: nats_store.put("key", b"new")))
    assert (
        await failure(nats_store, "key", claim=purge_and(lambda: nats_store.delete("key"))) == "blob_missing"
    )


async def test_a_link_is_followed_only_inside_the_bucket(nats_store):
    nats_store.put("target", b"data")
    bucket = nats_store.bucket
    links = {
        "in": (bucket, "target"),
        "out": ("other", "target"),
        "self": (bucket, "self"),
        "gone": (bucket, "x"),
    }
    for key, (to_bucket, name) in links.items():
        nats_store.describe(key, options={"link": {"bucket": to_bucket, "name": name}})
    assert await get(nats_store.endpoint, "in") == b"data"
    reasons = [await failure(nats_store, key) for key in ("out", "self", "gone")]
    assert reasons == ["malformed", "blob_unreadable", "blob_missing"]


async def test_a_missing_bucket_is_named(nats_store):
    nats_store.break_()
    with pytest.raises(Unavailable, match=f"no such bucket .*{nats_store.bucket}"):
        await get(nats_store.endpoint, "key")
