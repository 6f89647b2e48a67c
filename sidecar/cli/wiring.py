"""Joins the engine to the real world."""

from sidecar.app.connections import HttpApp
from sidecar.connectors import registry
from sidecar.policy.model import Policy
from sidecar.telemetry.logs import Log, capture_libraries


class LiveConnectors:
    source = staticmethod(registry.make_source)
    sink = staticmethod(registry.make_sink)
    store = staticmethod(registry.make_store)
    app = HttpApp


def stderr_log(policy: Policy) -> Log:
    log = Log()
    log.configure(policy.logging, policy.secrets)
    capture_libraries(log)
    return log
