# Kafka with credentials from a Secret, and every optional object. Needs the Prometheus operator and KEDA.
app:
  image: registry.example.com/orders:1.0.0
  resources:
    requests: {cpu: 250m, memory: 128Mi}

sidecar:
  image:
    repository: registry.example.com/deadletter-sidecar
  secrets: [kafka]
  env:
    - name: KAFKA_USERNAME
      valueFrom:
        secretKeyRef: {name: kafka, key: username}
  policy:
    version: 1
    x-kafka: &kafka
      type: kafka
      servers: kafka:9093
      tls: true
      auth:
        mechanism: scram-sha-512
        username: ${KAFKA_USERNAME}
        password: ${file:/run/secrets/sidecar/kafka/password}
    app:
      socket: ${APP_SOCKET}
      statuses: {409: accepted}
    sources:
      orders:
        <<: *kafka
        topics: orders
        group: orders
        deliver: {path: /orders}
    sinks:
      dlq:
        <<: *kafka
        topic: orders-dlq
      archive: {type: s3, bucket: dead-letters, prefix: orders/}
    dead_letter: [dlq, archive]
    shutdown_timeout: 45s
  podMonitor: {enabled: true}
  alerts: {enabled: true}
  dashboard: {enabled: true}
  podDisruptionBudget: {enabled: true}
  keda:
    enabled: true
    prometheusUrl: http://prometheus-operated.monitoring:9090
    maxReplicas: 12  # The topic's partitions: a replica beyond them would get none.
