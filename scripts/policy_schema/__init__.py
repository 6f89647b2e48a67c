"""The source of schemas/policy.schema.json and docs/policy-reference.md: `python -m scripts.policy_schema`."""
