"""The wait of a source that keeps several polls out: for one of them to end, or for room to start another."""

import asyncio
from collections.abc import Iterable
from typing import Any

from sidecar.ports import Intake

_LOOK_ANYWAY = 1.0


class RoomWatch:
    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._room: list[asyncio.Task[None]] = []

    async def arm(self) -> None:
        """Call before looking at the room, or some that frees meanwhile would go unnoticed."""
        if all(task.done() for task in self._room):
            self._room = [asyncio.create_task(self._intake.wait_for_room())]
            await asyncio.sleep(0)

    async def wait(self, polls: Iterable[asyncio.Task[Any]]) -> None:
        await asyncio.wait([*self._room, *polls], timeout=_LOOK_ANYWAY, return_when=asyncio.FIRST_COMPLETED)

    def close(self) -> None:
        for task in self._room:
            task.cancel()
