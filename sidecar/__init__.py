"""Failure handling for queue consumers, declared in YAML and run beside the app."""
