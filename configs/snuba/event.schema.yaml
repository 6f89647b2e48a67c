$schema: https://json-schema.org/draft/2020-12/schema
title: An event. Replace this with your topic's schema.
type: object
required: [event_id, project_id, timestamp]
properties:
  event_id: {type: string, pattern: "^[0-9a-f]{32}$"}
  project_id: {type: integer, minimum: 1}
  timestamp: {type: [number, string], description: Unix time or RFC 3339.}
  tags: {type: object, additionalProperties: {type: string}}
