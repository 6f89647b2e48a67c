sources:
  orders:
    type: file
    path: orders.jsonl  # One message a line.
    # checkpoint: orders.checkpoint  # Without one, each run starts at the first line.
    # These run in order before the app sees a message. There are also fetch, decode and verify.
    steps:
      - skip: {when: body.test}  # A JMESPath expression.
      - validate: order.schema.json
    deliver:
      path: /orders

sinks:
  dlq:
    type: file
    path: dead-letters.jsonl

# Where a message goes when it is given up. `sidecar dlq list policy.yaml` reads them back.
dead_letter: dlq
