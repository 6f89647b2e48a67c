# For a cluster older than 1.29, with an app that listens on a port, and SQS through the pod's IAM role.
app:
  image: registry.example.com/orders:1.0.0
  env:
    - {name: PORT, value: "8080"}

serviceAccount:
  annotations:
    eks.amazonaws.com/role-arn: arn:aws:iam::123456789012:role/orders

sidecar:
  native: false
  image:
    repository: registry.example.com/deadletter-sidecar
  policy:
    version: 1
    app:
      url: http://127.0.0.1:8080
    sources:
      orders:
        type: sqs
        queue_url: https://sqs.eu-west-1.amazonaws.com/123456789012/orders
        deliver: {protocol: cloudevents}
    sinks:
      archive: {type: s3, bucket: dead-letters, prefix: orders/}
    dead_letter: archive
