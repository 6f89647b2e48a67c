# Credentials come from AWS's standard chain, never from this file.
sources:
  orders:
    type: sqs
    queue_url: ${QUEUE_URL}  # If the queue has a redrive policy, keep its maxReceiveCount above `attempts`.
    # These run in order before the app sees a message. There are also fetch, decode and verify.
    steps:
      - skip: {when: body.test}  # A JMESPath expression.
      - validate: order.schema.json
    deliver:
      path: /orders

sinks:
  dlq:
    type: sqs
    queue_url: ${DEAD_LETTER_QUEUE_URL}
  # For a dead letter that is too large for the broker. Put it on a volume that lasts, or use S3.
  overflow:
    type: file
    path: ${DEAD_LETTER_FILE:-dead-letters.jsonl}

# Where a message goes when it is given up: the first of these that takes it.
dead_letter: [dlq, overflow]
