policy: policy.yaml
now: "2026-03-01T12:00:00Z"

x-event: &event
  event_id: 9f2c41d07be84c1fa3d5e6b7c8091a2b
  project_id: 1
  timestamp: "2026-03-01T11:59:00Z"

tests:
  - name: a fresh event reaches the app
    message: {id: events-1, body: *event}
    expect: {outcome: accepted, path: /events, schema_violations: 0}

  # A message's id decides which half it is in.
  - name: half of a stale backlog is set aside quietly
    message: {id: events-1, body: *event, age: 11m}
    expect: {outcome: dead_lettered, reason: stale, severity: debug, sink: dlq}

  - name: the other half is delivered
    message: {id: events-3, body: *event, age: 11m}
    expect: {outcome: accepted}

  - name: the schema only observes
    message:
      body: {<<: *event, project_id: 0}
    expect: {outcome: accepted, schema_violations: 1}

  - name: an event from over 30 days ago is out of the window
    message:
      body: {<<: *event, timestamp: "2026-01-15T00:00:00Z"}
    expect: {outcome: dead_lettered, reason: out_of_window, severity: debug}

  - name: an event from tomorrow is out of the window
    message:
      body: {<<: *event, timestamp: "2026-03-02T12:00:00Z"}
    expect: {outcome: dead_lettered, reason: out_of_window}

  - name: a tombstone is invalid
    message: {body: null}
    expect: {outcome: dead_lettered, reason: invalid, requests: 0}

  - name: the file takes what Kafka refuses
    message: {body: *event}
    app: 422
    down: {sinks: {dlq: forever}}
    expect: {outcome: dead_lettered, sink: overflow}
