"""Holds a policy against the live brokers, stores, sinks and app, changing nothing."""
