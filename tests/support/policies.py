"""Policies for the loader's tests."""

import json

import yaml

from sidecar.policy.load import check_policy, load_policy

# Every kind of section, written the way people do. It has no error and no warning.
FULL = """\
version: 1

app:
  socket: /run/sidecar/app.sock
  timeout: 30s
  headers: {Host: localhost}
  statuses:
    409: accepted

sources:
  documents:
    type: nats
    servers: ${NATS_URL:-nats://127.0.0.1:4222}
    stream: DOCUMENTS
    durable: processor
    subject: documents.>
    steps:
      - skip: {older_than: 7d}
      - fetch: {store: blobs, key: body.subject}
      - decode: gzip
      - validate: document.schema.json
    deliver:
      path: /documents
      concurrency: 16
  events:
    type: kafka
    servers: kafka-1:9092,kafka-2:9092
    topics: [events]
    group: processor
    tls: true
    auth:
      mechanism: scram-sha-512
      username: processor
      password: ${KAFKA_PASSWORD}
    max_message_size: 8MiB
    tombstones: ignored
    limit:
      ratio: 0.25

stores:
  blobs: {type: s3, bucket: documents}

sinks:
  dlq: {type: nats, servers: "${NATS_URL:-nats://127.0.0.1:4222}", subject: dead.documents}
  archive:
    type: s3
    bucket: dead-letters
    prefix: documents/

dead_letter: [dlq, archive]

failures:
  blob_missing:
    attempts: 3
    backoff: 10s
    severity: warning
    counts: false
  ignored: {dead_letter: drop}
  duplicate: {like: ignored}

limit: {consecutive: 1000000}
outage: {after: 10, release_after: 1m, blame_after: 1h}
shutdown_timeout: 20s
admin: {listen: "127.0.0.1:9464"}
logging: {level: info, format: auto}
"""

FILE_SOURCE = {"type": "file", "path": "in.jsonl"}
NATS_SOURCE = {"type": "nats", "servers": "nats://nats:4222", "stream": "IN", "durable": "app"}
KAFKA_SOURCE = {"type": "kafka", "servers": "kafka:9092", "topics": "in", "group": "app"}
SQS_SOURCE = {"type": "sqs", "queue_url": "https://sqs.example/1/in"}
FILE_SINK = {"type": "file", "path": "dead.jsonl"}
NATS_SINK = {"type": "nats", "servers": "nats://nats:4222", "subject": "dead"}
KAFKA_SINK = {"type": "kafka", "servers": "kafka:9092", "topic": "dead"}
SQS_SINK = {"type": "sqs", "queue_url": "https://sqs.example/1/dead"}


def save(folder, content):
    """Writes a policy's text or bytes beside the schema that `FULL` names."""
    (folder / "document.schema.json").write_text(json.dumps({"type": "object"}))
    path = folder / "policy.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def minimal(folder, source=None, sink=None, **top):
    """Writes a policy with a source `in`, which is a file unless it has a type, and a sink `dlq`."""
    source = source or {}
    policy = {
        "version": 1,
        "app": {"socket": "/run/app.sock"},
        "sources": {"in": source if "type" in source else {**FILE_SOURCE, **source}},
        "sinks": {"dlq": sink or FILE_SINK},
        "dead_letter": "dlq",
        **top,
    }
    return save(folder, yaml.safe_dump(policy, sort_keys=False))


def loaded(folder, source=None, sink=None, **top):
    return load_policy(minimal(folder, source, sink, **top))


def findings(path, level="error"):
    return [str(problem) for problem in check_policy(path)[1] if problem.level == level]
