"""What the sources of a job's mixes have given, read from a checkpoint without the pipe."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from headrace._core.errors import UsageError
from headrace._core.graph import Graph
from headrace._core.marks import Mark
from headrace._loader.checkpoints.checkpoint import Checkpoint
from headrace._loader.reweighting import mixes_of
from headrace._loader.slots import Slot
from headrace._pipes.combining.mix_counts import Counts

_UNSEEN: dict[str, Any] = {"counts": {}}  # a mix that was added after a lane's mark


class Consumed(NamedTuple):
    """What one source has given to a mix. All three are None if the checkpoint does not tell.

    Attributes:
        size: The sum of the items' sizes by the mix's ``by``. Without that, it is ``items``.
        passes: How many times every lane has found the source's end.
    """

    items: int | None
    size: float | None
    passes: int | None


def consumed(place: Checkpoint, graph: Graph) -> list[Consumed]:
    """Return the counts of the pipeline's mix. Of mixes inside another, that is the outermost."""
    mixers = mixes_of(graph)
    if not mixers:
        raise UsageError(
            "consumed() counts the sources of hr.mix, but this pipe has no mix. To count a single source, put "
            "it in one, as in hr.mix({source: 1})."
        )
    if not set(map(id, mixers)) <= Graph(mixers[0]).scan().keys():
        raise UsageError(
            "consumed() counts the sources of one mix, but this pipe has several side by side. "
            "Run 'headrace state' on a checkpoint, which shows each."
        )
    if place.rank is not None and place.world_size > 1:
        raise UsageError(
            "This rank knows only its own place, as under uneven='keep', and not what the whole job has "
            "consumed. Run 'headrace state' on a list of all the ranks' checkpoints."
        )
    sources = len(mixers[0].datapipes)
    mixes = of_each_mix(place)
    counts = mixes[0] if mixes else [] if _has_all_lanes(place, slots_of(place)) else None
    if counts is None:
        return [Consumed(None, None, None)] * sources
    return counts + [Consumed(0, 0, 0)] * (sources - len(counts))


def slots_of(place: Checkpoint) -> list[Slot]:
    """Return what is left of the lanes, or nothing if the pass has not begun."""
    return [slot for queue in place.queues().values() if not queue.repeating for slot in queue.slots]


def of_each_mix(place: Checkpoint) -> list[list[Consumed] | None]:
    """Return the counts of each mix that a mark tells of, from the pipe's end up, or None where they are lost.

    A lane that has ended has no mark any more. A mix that has yet to run has an empty list.
    """
    slots = slots_of(place)
    marked = [slot for slot in slots if _histories(slot.mark)]
    is_whole = _has_all_lanes(place, slots)
    return [
        _summed([slot.lane for slot in marked], histories, place.lanes or 0) if is_whole else None
        for histories in zip_longest(*(_histories(slot.mark) for slot in marked), fillvalue=_UNSEEN)
    ]


def _has_all_lanes(place: Checkpoint, slots: list[Slot]) -> bool:
    return place.marks is None or len({slot.lane for slot in slots}) == place.lanes


def _histories(mark: Mark) -> Sequence[dict[str, Any]]:
    """Return what ``reweighting`` keeps beside the pipeline's mark."""
    is_pair = isinstance(mark, list) and len(mark) == 2 and isinstance(mark[1], dict)
    return mark[1].get("mixes", ()) if is_pair else ()


def _summed(lanes: list[int], histories: Sequence[dict[str, Any]], all_lanes: int) -> list[Consumed] | None:
    """Add one mix's counts up. Of copies that make the same draws, only the furthest counts."""
    if any(history.get("counts") is None for history in histories):
        return None
    copies: dict[int | None, list[list[Any]]] = {}
    for lane, history in zip(lanes, histories, strict=True):
        counts = Counts(**history["counts"])
        if totals := counts.totals():
            key = lane if counts.divided else None
            copies[key] = max(copies.get(key, []), totals)
    have_all_begun = None in copies or len(copies) == all_lanes
    rows = [copies[key] for key in sorted(copies, key=lambda lane: lane or 0)]  # floats add up alike
    by_source = (zip(*source, strict=True) for source in zip_longest(*rows, fillvalue=[0, 0, 0]))
    return [
        Consumed(sum(items), sum(sizes), min(passes) if have_all_begun else 0)
        for items, passes, sizes in by_source
    ]
