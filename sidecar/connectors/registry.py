"""Finds a connector by its `type`, so that only the clients that a policy uses are imported.

The folder `connectors/TYPE/` has a module for each role that it plays:

| module   | function                                                                               |
|----------|----------------------------------------------------------------------------------------|
| `source` | `make_source(spec: SourceSpec) -> Source`                                              |
| `sink`   | `make_sink(spec: SinkSpec) -> Sink`                                                    |
| `store`  | `make_store(spec: StoreSpec) -> Store`                                                 |
| `reader` | `make_reader(spec: SinkSpec) -> Reader`                                                |
| `doctor` | `async examine_source`, `examine_sink`, `examine_store`: `(spec, policy) -> Examination` |
"""

from importlib import import_module
from typing import Any, cast

from sidecar.policy.model import Policy, SinkSpec, SourceSpec, StoreSpec
from sidecar.ports import Examination, Reader, Sink, Source, Store

_ROLES = {SourceSpec: "source", SinkSpec: "sink", StoreSpec: "store"}


def _module(spec: SourceSpec | SinkSpec | StoreSpec, name: str) -> Any:
    return import_module(f"sidecar.connectors.{spec.endpoint.type}.{name}")


def make_source(spec: SourceSpec) -> Source:
    return cast(Source, _module(spec, "source").make_source(spec))


def make_sink(spec: SinkSpec) -> Sink:
    return cast(Sink, _module(spec, "sink").make_sink(spec))


def make_store(spec: StoreSpec) -> Store:
    return cast(Store, _module(spec, "store").make_store(spec))


def make_reader(spec: SinkSpec) -> Reader:
    return cast(Reader, _module(spec, "reader").make_reader(spec))


async def examine(spec: SourceSpec | SinkSpec | StoreSpec, policy: Policy) -> Examination:
    check = getattr(_module(spec, "doctor"), f"examine_{_ROLES[type(spec)]}")
    return cast(Examination, await check(spec, policy))
