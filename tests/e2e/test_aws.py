"""Messages as AWS's own clients and services make them, through the real command."""

import gzip
import json
import os
import subprocess
import sys

from tests.support.processes import ROOT, unique

# In a process of its own, because importing it replaces boto3's session.
EXTENDED_CLIENT = """
import sys
import boto3, sqs_extended_client

queue_url, bucket = sys.argv[1:]
sqs = boto3.client("sqs")
sqs.large_payload_support = bucket
sqs.use_legacy_attribute = False
for body in "small", "é" * 700_000:
    sqs.send_message(QueueUrl=queue_url, MessageBody=body)
sqs.use_legacy_attribute = sqs.always_through_s3 = True
sqs.send_message(QueueUrl=queue_url, MessageBody="legacy")
"""


def test_a_message_from_the_extended_client_is_resolved(sidecar, app, sqs_source, s3_store):
    servers = {"AWS_ENDPOINT_URL_SQS": sqs_source.server.url, "AWS_ENDPOINT_URL_S3": s3_store.server.url}
    sender = [sys.executable, "-c", EXTENDED_CLIENT, sqs_source.url, s3_store.bucket]
    subprocess.run(sender, env=os.environ | servers, check=True)
    assert len(s3_store.objects()) == 2

    steps = [{"fetch": {"store": "blobs", "pointer": "sqs-extended"}}]
    sidecar.drain(sidecar.policy(sqs_source, store=s3_store, steps=steps))

    assert sorted(app.bodies) == [b"legacy", b"small", ("é" * 700_000).encode()]
    assert (sidecar.letters(), sqs_source.unsettled()) == ([], 0)


def test_the_s3_events_example_runs(sidecar, app, sqs_source):
    """moto's S3 raises the events, straight to the queue and through its SNS."""
    moto, bucket = sqs_source.server, unique("uploads")
    s3, sns = moto.client_for("s3"), moto.client_for("sns")
    queue = sqs_source.attributes()["QueueArn"]
    topic = sns.create_topic(Name=bucket)["TopicArn"]
    sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=queue)
    s3.create_bucket(Bucket=bucket)

    def under(prefix):
        rules = [{"Name": "prefix", "Value": prefix}]
        return {"Events": ["s3:ObjectCreated:*"], "Filter": {"Key": {"FilterRules": rules}}}

    s3.put_bucket_notification_configuration(
        Bucket=bucket,
        NotificationConfiguration={
            "QueueConfigurations": [{"QueueArn": queue, **under("direct/")}],
            "TopicConfigurations": [{"TopicArn": topic, **under("sns/")}],
        },
    )
    assert sqs_source.visible() == 2  # The test event, by each route.
    objects = {
        "direct/a b+c.json": b'{"id":"direct"}',
        "sns/zipped.json.gz": gzip.compress(b'{"id":"sns"}'),
        "many/é": b'{"id":"first of many"}',
        "many/invalid": b"{}",
        "many/last": b'{"id":"last of many"}',
    }
    for key, body in objects.items():
        s3.put_object(Bucket=bucket, Key=key, Body=body)

    def record(key, event="ObjectCreated:Put"):
        return {"eventName": event, "s3": {"bucket": {"name": bucket}, "object": {"key": key}}}

    many = [record(f"many/{name}") for name in ("%C3%A9", "invalid", "gone", "last")]
    many.append(record("many/removed", "ObjectRemoved:Delete"))
    sns.publish(TopicArn=topic, Message=json.dumps({"Records": many}))
    s3.create_bucket(Bucket=f"{bucket}-dead")

    settings = {
        "APP_SOCKET": str(app.socket),
        "QUEUE_URL": sqs_source.url,
        "SQS_ENDPOINT": moto.url,
        "S3_ENDPOINT": moto.url,
        "UPLOADS_BUCKET": bucket,
        "DEAD_LETTER_BUCKET": f"{bucket}-dead",
    }
    policy = ROOT / "configs" / "s3-events" / "policy.yaml"
    sidecar.drain(policy, env=settings)

    delivered = {request.json["id"]: request.id for request in app.requests}
    assert sorted(request.json["id"] for request in app.requests) == [
        "direct",
        "first of many",
        "last of many",
        "sns",
    ]
    event = delivered["first of many"].removesuffix(".0")
    assert delivered["last of many"] == f"{event}.3"
    listing = sidecar.command("dlq", "list", policy, "--format", "json", env=settings)
    assert listing.returncode == 0, listing.stderr
    letters = sorted((one["id"], one["reason"]) for one in map(json.loads, listing.stdout.splitlines()))
    assert letters == [(f"{event}.1", "invalid"), (f"{event}.2", "blob_missing")]
    assert sqs_source.unsettled() == 0


def test_a_replay_from_sqs_removes_what_was_accepted_and_leaves_the_rest(sidecar, app, sqs_fifo_sink):
    policy = sidecar.policy(sidecar.lines([b"%d" % n for n in range(14)]), sink=sqs_fifo_sink)
    app.script = lambda request: 422
    sidecar.drain(policy)

    app.script = lambda request: 422 if request.body == b"3" else 200
    replay = sidecar.command("dlq", "replay", policy, "--remove", "--on-failure", "keep")

    assert sorted(map(int, app.bodies)) == [n for n in range(14) if n != 3]
    assert [one["message"]["body"] for one in sqs_fifo_sink.letters()] == ["3"]
    assert sqs_fifo_sink.unsettled() == 1
    assert "receiv" in replay.stderr
