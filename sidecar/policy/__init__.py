"""The policy: YAML with positions, checked against its schema, cross-checked, then frozen."""
