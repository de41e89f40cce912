"""Takes the steps of all the ranks of a job in one thread, and gives each rank what the job gave it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator, Iterator
from itertools import islice
from typing import Any, TypeAlias

from headrace._core.errors import CheckpointError
from headrace._insight.trace.cursors import trace_lane
from headrace._loader.checkpoints.checkpoint import Checkpoint
from headrace._loader.distributed.one_order import host_of
from headrace._loader.distributed.ranks import Ranks
from headrace._loader.job import Job
from headrace._loader.lane import Lane, Turns, merged
from headrace._loader.recipes import LaneRecipe
from headrace._loader.slots import Slot

JobStep: TypeAlias = dict[int, Any]  # each rank's item


class _Lanes:
    """Lanes that take turns. They can go on traced from any point, since a resume fills their buffers again."""

    def __init__(self, job: Job, start: Checkpoint, ranks: Ranks, slots: list[Slot], traced: bool) -> None:
        self._job, self._spec = job, job._spec(start, ranks)._replace(is_only_lane=len(slots) <= 1)
        self._open(slots, traced)

    def _open(self, slots: list[Slot], traced: bool) -> None:
        cursors = LaneRecipe(self._job.graph.root, self._job.listings).cursors(self._spec, slots, None)
        for cursor in cursors if traced else ():
            trace_lane(cursor)
        self._slots = slots
        self.feed: Turns = merged(list(map(Lane, cursors, slots)))
        self._items = self.feed.items()

    def trace(self) -> None:
        slots = self.feed.slots()
        self.feed.stop()
        self._open(slots, True)

    def take(self, count: int = 1) -> list[Any]:
        return list(islice(self._items, count))

    def latest_slot(self) -> Slot:
        return self._slots[self.feed.latest()]


class Replay:
    """The steps that follow ``start``, through as many passes as are asked for.

    Args:
        job: Its ranks are the checkpoint's.
        joins_passes: Whether the job had ``steps_per_epoch``. None if its ``Loader`` is not at hand.
    """

    def __init__(self, job: Job, start: Checkpoint, joins_passes: bool | None) -> None:
        self._job, self._start, self._joins_passes, self._size = job, start, joins_passes, job.ranks.size
        self._own_rank = start.rank if self._size > 1 else None
        self._lanes: dict[int, _Lanes] = {}
        self._is_traced = False
        self._left_over: list[tuple[int, Any]] = []

    def trace(self) -> None:
        """Give boxes from the next step on."""
        self._is_traced = True
        for lanes in self._lanes.values():
            lanes.trace()

    def steps(self) -> Generator[JobStep, None, None]:
        start = self._start
        try:
            while True:
                start, held, is_empty = self._job.planned(start), len(self._left_over), True
                for step in self._pass(start):
                    is_empty = False
                    yield step
                if is_empty and start.marks is None and not start.position and len(self._left_over) == held:
                    return
                self._stop()
                start = start.next_pass()
        finally:
            self._stop()

    def _stop(self) -> None:
        while self._lanes:
            self._lanes.popitem()[1].feed.stop()

    def _open(self, start: Checkpoint, rank: int, ranks: Ranks, slots: list[Slot] | None = None) -> _Lanes:
        slots = self._job._queue(start, ranks).slots if slots is None else slots
        lanes = self._lanes[rank] = _Lanes(self._job, start, ranks, slots, self._is_traced)
        return lanes

    def _pass(self, start: Checkpoint) -> Iterator[JobStep]:
        size, uneven = self._size, self._job.uneven
        if self._own_rank is not None:
            return self._one_rank(start, self._own_rank)
        if size > 1 and uneven == "share" and start.position is None and not start.has_queue_of(0, size):
            return self._one_order(start)
        for rank in range(size):
            self._open(start, rank, Ranks(rank, size))
        return self._by_rank(start)

    def _one_rank(self, start: Checkpoint, rank: int) -> Iterator[JobStep]:
        lanes = self._open(start, rank, Ranks(rank, self._size))
        while held := lanes.take():
            yield {rank: held[0]}

    def _one_order(self, start: Checkpoint) -> Iterator[JobStep]:
        """See ``OneOrder``: a host keeps its first item of a step, and the others go to the ranks with none."""
        size, lanes = self._size, self._open(start, 0, Ranks(0, self._size), start.in_turn())
        taken, self._left_over = self._left_over, []
        while held := lanes.take():
            taken.append((host_of(lanes.latest_slot(), size), held[0]))
            if len(taken) == size:
                by_host: dict[int, list[Any]] = {}
                for host, item in taken:
                    by_host.setdefault(host, []).append(item)
                yield self._shared(by_host)
                taken = []
        if taken and self._joins_passes is None:
            raise self._needs_the_loader("steps_per_epoch")
        self._left_over = taken if self._joins_passes else []

    def _shared(self, held: dict[int, list[Any]]) -> JobStep:
        spare = (item for items in held.values() for item in items[1:])
        return {rank: held[rank][0] if held.get(rank) else next(spare) for rank in range(self._size)}

    def _by_rank(self, start: Checkpoint) -> Iterator[JobStep]:
        """See ``uneven``. Each rank takes its own items, until one runs out."""
        size, uneven, ranks = self._size, self._job.uneven, range(self._size)
        is_padded = uneven == "pad" and size > 1
        repeating = {r for r in ranks if is_padded and self._job._queue(start, Ranks(r, size)).repeating}
        while True:
            held = {rank: [] if rank in repeating else self._lanes[rank].take() for rank in ranks}
            if (
                (dry := [rank for rank in ranks if not held[rank]])
                and size > 1
                and self._joins_passes is None
            ):
                raise self._needs_the_loader("uneven")
            if len(dry) == size:
                return
            if dry and is_padded:
                repeating.update(dry)
                held.update((rank, self._padding(start, rank)) for rank in dry)
            elif dry and uneven != "keep" and (uneven == "drop" or not self._take_spares(held)):
                return
            yield (
                {rank: items[0] for rank, items in held.items() if items}
                if uneven == "keep"
                else self._shared(held)
            )

    def _padding(self, start: Checkpoint, rank: int) -> list[Any]:
        held = self._lanes[rank].take()
        for ranks in Ranks(rank, self._size), Ranks(0, 1):
            held = held or self._open(start.afresh(), rank, ranks).take()
        return held

    def _take_spares(self, held: dict[int, list[Any]]) -> bool:
        """Take more from the ranks that have items, as ``Sharing`` does. Say whether there were enough."""
        wanted = Counter(range(self._size))
        while missing := self._size - sum(map(len, held.values())):
            if not (givers := [rank for rank, items in held.items() if len(items) == wanted[rank]]):
                return False
            wanted.update(givers[turn % len(givers)] for turn in range(missing))
            for rank in givers:
                held[rank] += self._lanes[rank].take(wanted[rank] - len(held[rank]))
        for items in held.values():
            items[1:] = items[:0:-1]
        return True

    def _needs_the_loader(self, argument: str) -> CheckpointError:
        return CheckpointError(
            f"The trace has come to the end of a pass, where the steps depend on the job's {argument}=, which no "
            "checkpoint holds. In place of the pipe, pass hr.Loader(pipe), with any uneven= and steps_per_epoch= "
            "that the job had."
        )
