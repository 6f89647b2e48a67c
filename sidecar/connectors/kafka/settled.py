"""The note in a commit of what is settled above its offset, so that the next owner needn't repeat it. No I/O.

A wrong skip loses a message and a missed one only repeats it, so whatever is in doubt counts as unsettled.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

NOTE_BYTES = 2000  # Half of a broker's default `offset.metadata.max.bytes`.

_VERSION = "settled:1"
_NUMBER = "[0-9]{1,19}"
_RUNS = f"{_NUMBER},{_NUMBER}"
_FORM = re.compile(f"{_VERSION}:({_NUMBER}):({_NUMBER}):(-1|{_NUMBER}):({_RUNS}(?:,{_RUNS})*)")

Span = tuple[int, int]  # The first offset, and the one after the last.


class Settled(NamedTuple):
    edges: tuple[int, ...]  # Rising: where each settled span begins, and where it ends.
    epoch: int  # The newest leader epoch that its writers had read. Records of a later one are not theirs.

    @property
    def bound(self) -> int:
        """Nothing is known from here on."""
        return self.edges[-1]

    def covers(self, offset: int) -> bool:
        return bisect_right(self.edges, offset) % 2 == 1

    def spans_from(self, offset: int) -> Iterator[Span]:
        for first, following in zip(self.edges[::2], self.edges[1::2], strict=True):
            if following > offset:
                yield max(first, offset), following

    def count_between(self, offset: int, end: int) -> int:
        """How much of a log that ends at `end` needn't be delivered."""
        if end < self.bound:
            return 0
        return sum(following - first for first, following in self.spans_from(offset))


def encode(offset: int, spans: Iterable[Span], epoch: int, limit: int) -> str:
    """For the commit at `offset`: as many of the rising `spans` as fit in `limit` bytes. Empty for none."""
    runs: list[str] = []
    bound, size = offset, len(f"{_VERSION}:{offset}::{epoch}")
    for first, following in spans:
        run = f"{first - bound},{following - first}"
        size += len(run) + 1
        if size + len(str(following)) > limit:
            break
        runs.append(run)
        bound = following
    return f"{_VERSION}:{offset}:{bound}:{epoch}:{','.join(runs)}" if runs else ""


def decode(note: str, offset: int) -> Settled | None:
    """None unless it is whole, of this version, and written for the commit at `offset`."""
    if not (found := _FORM.fullmatch(note)) or int(found[1]) != offset:
        return None
    edges = tuple(accumulate(map(int, found[4].split(",")), initial=offset))[1:]
    return Settled(edges, int(found[3])) if edges[-1] == int(found[2]) else None
