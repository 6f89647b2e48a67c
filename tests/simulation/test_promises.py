"""Random policies, messages and faults. `make simulate` runs many more than CI does."""

import os

import pytest
from hypothesis import given, seed, settings

from tests.simulation.plans import plans
from tests.simulation.world import simulate

SHARDS = 4
RUNS = int(os.environ.get("SIMULATION_RUNS", "400"))
SEED = int(os.environ.get("SIMULATION_SEED", "0"))


@pytest.mark.timeout(max(240, RUNS))
@pytest.mark.parametrize("shard", range(SHARDS))
def test_the_promises_hold_whatever_happens(shard):
    @seed(SEED * SHARDS + shard)
    @settings(max_examples=RUNS // SHARDS, report_multiple_bugs=False)
    @given(plans())
    def check(plan):
        simulate(plan)

    check()
