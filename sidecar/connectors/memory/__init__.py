"""Brokers, sinks, stores and an app that live in memory, for `sidecar test` and the simulation.

Each object is its own endpoint: put it in a spec where a policy would have put an address. Time is the
running loop's, so they work in virtual time too.
"""
