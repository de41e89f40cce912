"""What a row of the table is made of."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from benchmarks.inputs import Inputs

# One contender's way to do a workload: a function from the input to the items, named <contender>_<how>.
# It imports what it needs itself, since each interpreter has only its own contenders.
Way = Callable[[Any], Any]

# The interpreter of each contender.
CONTENDERS = {
    "headrace": "own",
    "sketch": "own",  # no peer: see workloads/sketches.py
    "stdlib": "own",
    "torchdata": "torchdata",
    "datasets": "peers",
    "grain": "peers",
    "litdata": "litdata",
    "lhotse": "peers",
    "nodes": "peers",  # TorchData 0.11's torchdata.nodes
    "pooch": "peers",
    "spdl": "peers",
    "stateful": "peers",  # TorchData 0.11's StatefulDataLoader
    "torch": "peers",
    "webdataset": "peers",
    "zephon": "litdata",  # it reads token files through LitData
}


def contender(way: Way) -> str:
    return way.__name__.partition("_")[0]


def in_order(notes: list[Any]) -> str:
    return f"{len(notes)}:{zlib.crc32(repr(notes).encode()):08x}"


def in_any_order(notes: list[Any]) -> str:
    return in_order(sorted(notes))


class Workload(NamedTuple):
    name: str
    input: Callable[[Inputs], Any]
    ways: Sequence[Way]
    """The first is the one that is judged."""
    target: float | None
    """The least that its speed should be, as a multiple of the fastest other way's."""
    consume: Callable[[Iterable[Any]], list[Any]] = list
    """Takes a note of each item. It is timed, so it must be cheap."""
    checksum: Callable[[list[Any]], str] = in_order
    """Sums up the notes once the clock has stopped."""
    remark: Callable[[list[Any]], str] | None = None
    """Says what else the notes show, which may differ between ways. It is printed and kept with each trial."""
    max_growth_mib: int | None = None
    least_of_sketch: float | None = None
    """The least that its speed should be, as a share of the sketch's."""
    workers: int = 0
    """How many processes headrace starts."""
    services: Callable[[Inputs], AbstractContextManager[Any]] = nullcontext
    """What must be running. It is started once for all the trials of the neighbouring rows that need it."""
    same_peers_as: str | None = None
    """An earlier row whose peers do the very same work, so that their trials serve for both."""
    prepares: bool = False
    """Each way prepares off the clock, and returns the function that gives the items."""
    is_real: bool = False
    """It is what a run of training meets, and so in the table that leads the page."""
    is_steady: bool = False
    """The clock runs from the first item to the last, so it leaves out starting and stopping."""
    is_program: bool = False
    """Each way returns a program, which is timed in a bare interpreter. Its ``result``, if any, is the checksum."""

    def ways_of(self, name: str) -> list[str]:
        return [way.__name__ for way in self.ways if contender(way) == name]

    def rivals(self) -> list[str]:
        """Return the ways that the first is judged against."""
        return [way.__name__ for way in self.ways[1:] if contender(way) != "sketch"]
