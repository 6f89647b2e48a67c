policy: [django/policy.yaml, fastapi/policy.yaml, go/policy.yaml, node/policy.yaml]

x-message: &message
  body: {id: 1, quantity: 2}

tests:
  - name: an order is posted as it came
    message: *message
    expect: {outcome: accepted, path: /orders, body: {id: 1, quantity: 2}}

  - name: a rejected order is kept at once
    message: *message
    app: 422
    expect: {outcome: dead_lettered, reason: invalid, attempts: 1}

  - name: an order that couldn't be saved is tried again
    message: *message
    app: [500, 204]
    expect: {outcome: accepted, attempts: 2}
