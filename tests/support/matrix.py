"""Every connector, one line each, and marks that run a test on those where its subject can happen.

    @sources("leases")  # Each real source with leases, as the fixture `source`.
    @sinks(only="file s3")
    def test_something(source, sink): ...

The conformance suites check these lines against the rigs, so a wrong one can't hide a connector.
"""

import pytest

SOURCES = {
    "memory": "keys headers tombstones binary empty partitions",
    "memory_leasing": "leases keys headers tombstones binary empty",
    "file": "binary",
    "nats": "leases headers binary empty replicas",
    "kafka": "keys headers tombstones binary empty partitions replicas",
    "sqs": "leases headers replicas",
    "sqs_fifo": "leases keys headers replicas",
}
SINKS = {
    "memory": "removes",
    "file": "ordered removes",
    "nats": "capped ordered removes",
    "kafka": "capped",
    "sqs": "capped removes",
    "sqs_fifo": "capped removes",
    "s3": "removes",
}
STORES = {"memory": "", "file": "", "nats": "", "s3": ""}


def _marker(role, table):
    def mark(needs="", *, only=None, memory=False):
        """Memory connectors are left out unless asked for: the command can't reach them."""
        names = [name for name, can in table.items() if set(needs.split()) <= set(can.split())]
        names = [name for name in names if memory or not name.startswith("memory")]
        return pytest.mark.parametrize(role, only.split() if only else names, indirect=True)

    return mark


sources = _marker("source", SOURCES)
sinks = _marker("sink", SINKS)
stores = _marker("store", STORES)
each_broker = sources(only="file nats kafka sqs")


def pairs(roles, *lines):
    """Chosen combinations, not all of them: `pairs("source sink", "nats nats", "kafka s3")`."""
    return pytest.mark.parametrize(roles.split(), [line.split() for line in lines], indirect=True)


def _rig(request, role):
    rig = request.getfixturevalue(f"{request.param}_{role}")
    rig.kind = request.param
    return rig


@pytest.fixture
def source(request):
    return _rig(request, "source")


@pytest.fixture
def sink(request):
    return _rig(request, "sink")


@pytest.fixture
def store(request):
    return _rig(request, "store")
