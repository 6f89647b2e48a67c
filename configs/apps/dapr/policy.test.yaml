policy: [policy.yaml, bulk-policy.yaml]

x-message: &message
  body: {id: 1, quantity: 2}

tests:
  - name: an order is the event's data
    message: *message
    expect: {outcome: accepted, body: {id: 1, quantity: 2}}

  - name: DROP keeps it as a dead letter
    message: *message
    app: {body: {status: DROP}}
    expect: {outcome: dead_lettered, reason: invalid, attempts: 1}

  - name: RETRY has it tried again
    message: *message
    app: [{body: {status: RETRY}}, {body: {status: SUCCESS}}]
    expect: {outcome: accepted, attempts: 2}
