sources:
  orders:
    type: nats
    servers: ${NATS_URL:-nats://127.0.0.1:4222}
    stream: ORDERS  # A JetStream stream, which must exist.
    durable: orders-app  # Created if need be. Replicas share it.
    # tls: true
    # auth: {credentials: /etc/nats/user.creds}
    # These run in order before the app sees a message. There are also fetch, decode and verify.
    steps:
      - skip: {when: body.test}  # A JMESPath expression.
      - validate: order.schema.json
    deliver:
      path: /orders

sinks:
  dlq:
    type: nats
    servers: ${NATS_URL:-nats://127.0.0.1:4222}
    subject: dead.orders  # A stream other than ORDERS must capture it.
  # For a dead letter that is too large for the broker. Put it on a volume that lasts, or use S3.
  overflow:
    type: file
    path: ${DEAD_LETTER_FILE:-dead-letters.jsonl}

# Where a message goes when it is given up: the first of these that takes it.
dead_letter: [dlq, overflow]
