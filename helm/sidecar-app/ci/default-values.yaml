# One NATS stream, checked against a schema, with dead letters on a subject of their own.
app:
  image: registry.example.com/orders:1.0.0

sidecar:
  image:
    repository: registry.example.com/deadletter-sidecar
  policy:
    version: 1
    app:
      socket: ${APP_SOCKET:-/run/sidecar/app.sock}
    sources:
      orders:
        type: nats
        servers: ${NATS_URL:-nats://nats:4222}
        stream: ORDERS
        durable: orders
        max_message_size: 524288
        max_pending: {messages: 2048, bytes: 32000000}
        steps:
          - validate: order.schema.json
        deliver: {path: /orders}
    sinks:
      dlq:
        type: nats
        servers: ${NATS_URL:-nats://nats:4222}
        subject: dead.orders
    dead_letter: dlq
  files:
    order.schema.json:
      type: object
      required: [id, quantity]
      properties:
        id: {type: integer}
        quantity: {type: integer, maximum: 1000000}
