"""The source of the policy's schema and reference. `python -m scripts.policy_schema` writes both."""
