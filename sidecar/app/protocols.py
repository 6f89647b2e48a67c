"""Picks the dialect that a source's `deliver` asks for."""

from sidecar.app.cloudevents import CloudEvents
from sidecar.app.dapr import Dapr, DaprBulk
from sidecar.app.dialect import Dialect
from sidecar.app.native import Batch, Single
from sidecar.policy.model import AppSpec, SourceSpec

_SINGLE: dict[str, type[Dialect]] = {"native": Single, "cloudevents": CloudEvents, "dapr": Dapr}
_BATCHED: dict[str, type[Dialect]] = {"native": Batch, "dapr": DaprBulk}


def make_dialect(app: AppSpec, source: SourceSpec) -> Dialect:
    table = _SINGLE if source.deliver.batch is None else _BATCHED
    return table[source.deliver.protocol](app, source)
