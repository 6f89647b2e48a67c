policy: policy.yaml

x-message: &message
  body: {id: 1, quantity: 2}

tests:
  - name: an order arrives as an event in binary mode
    message: *message
    expect: {outcome: accepted, body: {id: 1, quantity: 2}, headers: {ce-specversion: "1.0"}}

  - name: 400 rejects it
    message: *message
    app: 400
    expect: {outcome: dead_lettered, reason: invalid, attempts: 1}

  - name: 409 has it retried, as Knative would
    message: *message
    app: [409, 202]
    expect: {outcome: accepted, attempts: 2}
