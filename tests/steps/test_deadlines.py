import asyncio

import pytest

from sidecar.steps.deadlines import Deadlines, Expired


async def wait(deadlines, event):
    """How long it took to expire, if it did."""
    loop = asyncio.get_running_loop()
    began = loop.time()
    try:
        with deadlines:
            await event.wait()
    except Expired:
        assert not asyncio.current_task().cancelling()
        return loop.time() - began
    return None


async def test_each_task_gets_its_whole_time_whatever_became_of_earlier_ones():
    deadlines, answered, never = Deadlines(0.05), asyncio.Event(), asyncio.Event()
    for _ in range(2):
        answered.clear()
        first = asyncio.create_task(wait(deadlines, answered))
        later = [asyncio.create_task(wait(deadlines, never))]
        await asyncio.sleep(0)
        answered.set()
        assert await first is None
        await asyncio.sleep(0.03)
        later.append(asyncio.create_task(wait(deadlines, never)))
        assert min(await asyncio.wait_for(asyncio.gather(*later), 60)) > 0.045


async def test_a_task_that_has_left_the_block_is_not_cancelled():
    deadlines = Deadlines(0.01)
    other = asyncio.create_task(wait(deadlines, asyncio.Event()))
    with deadlines:
        pass
    assert await other
    assert not asyncio.current_task().cancelling()


@pytest.mark.parametrize("also_expired", [False, True])
async def test_a_cancellation_from_outside_stays_one(also_expired):
    async def cancelled():
        with Deadlines(0.001 if also_expired else 60):
            try:
                await asyncio.sleep(60 if also_expired else 0)
            finally:
                asyncio.current_task().cancel()
                await asyncio.sleep(0)

    with pytest.raises(asyncio.CancelledError):
        await asyncio.create_task(cancelled())
