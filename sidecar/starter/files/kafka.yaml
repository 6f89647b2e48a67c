sources:
  orders:
    type: kafka
    servers: ${KAFKA_SERVERS:-127.0.0.1:9092}
    topics: [orders]
    group: orders-app  # Replicas share it. Messages with one key arrive in order.
    # tls: true
    # auth: {mechanism: scram-sha-512, username: orders-app, password: "${KAFKA_PASSWORD}"}
    # These run in order before the app sees a message. There are also fetch, decode and verify.
    steps:
      - skip: {when: body.test}  # A JMESPath expression.
      - validate: order.schema.json
    deliver:
      path: /orders

sinks:
  dlq:
    type: kafka
    servers: ${KAFKA_SERVERS:-127.0.0.1:9092}
    topic: orders-dead-letters  # It must exist.
  # For a dead letter that is too large for the broker. Put it on a volume that lasts, or use S3.
  overflow:
    type: file
    path: ${DEAD_LETTER_FILE:-dead-letters.jsonl}

# Where a message goes when it is given up: the first of these that takes it.
dead_letter: [dlq, overflow]
