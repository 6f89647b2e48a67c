from typing import cast

from sidecar.connectors.memory.broker import Broker
from sidecar.policy.model import SourceSpec
from sidecar.ports import Source


def make_source(spec: SourceSpec) -> Source:
    return cast(Broker, spec.endpoint).connect()
