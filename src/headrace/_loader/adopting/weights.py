"""Changes a mix's weights where several copies of it make the same draws.

That is so if the lanes divide the items below the mix, or ranks take turns at one lane. A copy cannot tell how far
the others are. So the load finds the furthest draw of any, and writes the change there into all their histories.
"""

from __future__ import annotations

from collections import deque
from fractions import Fraction
from itertools import islice
from typing import Any

from headrace._core.cursor import Cursor
from headrace._core.graph import Graph
from headrace._core.selectors import fixed_seeds
from headrace._loader.adopting.trial import cursor_on_trial
from headrace._loader.checkpoints.checkpoint import Checkpoint
from headrace._loader.checkpoints.state import reporting_damage
from headrace._loader.job import Job
from headrace._loader.recipes import EpochSpec, lane_graph
from headrace._loader.reweighting import histories_in, mixes_of
from headrace._loader.sharding.planner import sharding_points
from headrace._loader.slots import Slot
from headrace._pipes.combining.mix_history import WeightHistory
from headrace._pipes.transforms.repeating import InMemoryCacheHolder


def with_weights_agreed(job: Job, start: Checkpoint) -> Checkpoint:
    """Return ``start`` with the new weights, if its copies of a mix must agree on them and can.

    Otherwise each lane changes them itself, or refuses.
    """
    mixes = mixes_of(job.graph)
    if start.marks is None or start.rank is not None or not mixes:
        return start
    slots = start.in_turn()
    marked = [slot for slot in slots if slot.mark is not None]
    with reporting_damage():
        latest = [[each.latest for each in histories_in(slot)] for slot in marked]
    changed = [
        number
        for number, mix in enumerate(mixes)
        if any(each != mix._shares() for shares in latest for each in shares[number : number + 1])
    ]
    if not changed:
        return start
    assert start.seed is not None and start.lanes is not None
    spec = EpochSpec(start.seed, 0, start.lanes, start.sharding or [], 0, order=start.order)
    lane = lane_graph(job.graph.root, spec, 0, False)
    divided = sharding_points(lane)[1]
    in_all_lanes = {n for n in changed if start.lanes > 1 and id(mixes_of(lane)[n]) not in divided}
    if not (in_all_lanes or _shares_lanes(job, start)):
        return start
    if not _can_agree(
        job.graph, start, [mixes[n] for n in changed], range(start.lanes) if in_all_lanes else None
    ):
        return start
    # By the mix's number, and the lane unless all have the same draws: the furthest copy's history
    furthest: dict[tuple[int, int | None], dict[str, Any]] = {}
    for slot in marked:
        histories = _after_skip(cursor_on_trial(job.graph, job.listings, start, slot), slot)
        for number, saved in enumerate(histories):
            key = number, None if start.lanes > 1 and id(mixes_of(lane)[number]) not in divided else slot.lane
            furthest[key] = max(furthest.get(key, saved), saved, key=lambda each: each["reached"])

    def agreed(slot: Slot) -> Slot:
        own = [] if slot.mark is None else slot.mark[1]["mixes"]
        histories = []
        for number, mix in enumerate(mixes):
            saved = furthest.get((number, None)) or furthest.get((number, slot.lane))
            history = WeightHistory(**saved) if saved else WeightHistory.starting_with(mix._shares())
            changes = history.going_on_with(mix._shares()).save()["changes"]
            histories.append((own[number] if number < len(own) else {"counts": {}}) | {"changes": changes})
        return slot._replace(mark=[slot.mark and slot.mark[0], {"mixes": histories}], known=None)

    return start.with_each_slot(agreed)


def _shares_lanes(job: Job, start: Checkpoint) -> bool:
    """Say whether ranks take turns at a lane, or will once the lanes have been dealt to them."""
    rank, size, _ = job.ranks
    is_dealt = job.uneven != "share" and not start.has_queue_of(rank, size)
    queues = start.dealt(size, equal=job.uneven != "keep") if is_dealt else [start.in_turn()]
    return any(slot.step > 1 for slots in queues for slot in slots)


def _can_agree(graph: Graph, start: Checkpoint, mixes: list[Any], lanes: range | None) -> bool:
    """Say whether all copies are in the checkpoint: none has ended, is only padding, or belongs to another job."""
    slots, below = start.in_turn(), graph.steps_below(*mixes)
    left = dict.fromkeys(lanes or (), Fraction())
    for slot in slots:
        left[slot.lane] = left.get(slot.lane, 0) + Fraction(1, slot.step)
    return not (
        any(share != 1 for share in left.values())
        or any(queue.repeating for queue in start.queues().values())
        or any(id(mix) in fixed_seeds(graph) for mix in mixes)
        or any(
            isinstance(step, InMemoryCacheHolder) or getattr(step, "num_of_instances", 1) > 1
            for step in below
        )
    )


def _after_skip(cursor: Cursor, slot: Slot) -> list[dict[str, Any]]:
    """Return the stored histories of a slot's mixes, as they are once it has passed the items that it skips."""
    mixes, histories = mixes_of(cursor.graph), histories_in(slot)
    cursor.saved, cursor.run.histories = slot.mark[0], dict(zip(mixes, histories, strict=False))
    if slot.skip:
        deque(islice(cursor.start(), slot.skip), 0)
    return [history.save() for history in histories]
