import gc
import weakref
from unittest.mock import Mock

import pytest

from sidecar.engine.footprint import Footprint
from sidecar.memory.budget import SMALL, Lease
from sidecar.steps.bounded import Resources


@pytest.mark.parametrize("size", [1, SMALL + 1], ids=["small", "large"])
@pytest.mark.parametrize("called_off", [False, True])
async def test_a_lease_lasts_as_long_as_its_attempt_and_nothing_is_kept_after(size, called_off):
    resources = Resources()
    footprint, lease = Footprint(Mock(), resources), Lease(resources.budget)
    job = Mock(work=Mock(lease=lease, claimed=size))
    work = weakref.ref(job.work)
    footprint.watch(job, job.work)
    lease.cover(size)
    if not called_off:
        lease.settle(size)
        footprint.steps_ended(job, job.work)
    footprint.update()
    assert lease.is_open == (size > SMALL)

    ended, job.work = job.work, None
    footprint.update()
    assert not resources.budget.has_leases
    if called_off:
        footprint.steps_ended(job, ended)
    del ended, job
    gc.collect()
    assert work() is None
