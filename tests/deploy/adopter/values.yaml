sidecar:
  image:
    repository: registry.example.com/deadletter-sidecar
  policy:
    version: 1
    app: {socket: "${APP_SOCKET}"}
    sources:
      invoices: {type: nats, servers: "nats://nats:4222", stream: INVOICES, durable: billing}
    dead_letter: drop
