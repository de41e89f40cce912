"""Where a rank goes on, from checkpoints that each hold one rank's place.

Ranks that do not take their steps together write those, and so did all ranks before format 3.
"""

from __future__ import annotations

from headrace._core.errors import CheckpointError
from headrace._loader.checkpoints.checkpoint import Checkpoint, needs_all_ranks


def merged(saved: list[Checkpoint], rank: int, world_size: int, length: int, *, in_step: bool) -> Checkpoint:
    """Return the checkpoint to go on from. For ranks ``in_step``, a list of all gives the whole job's.

    ``length`` is that of the order, if it is dealt by position.
    """
    if all(each.rank is None for each in saved):
        for other in saved:
            if other != saved[0]:
                raise _out_of_step()
        return saved[0]
    if any(each.rank is None for each in saved):
        raise _out_of_step()
    saved = sorted(saved, key=lambda each: each.rank or 0)
    if saved[0].position is not None:
        return _by_position(saved, rank, world_size, length)
    first = min(saved, key=lambda each: each.passes)
    if len(saved) == 1 and (first.marks is None or first.has_queue_of(rank, world_size)):
        return first
    if len(saved) != first.world_size or [each.rank for each in saved] != list(range(len(saved))):
        raise needs_all_ranks([each.rank for each in saved], first.world_size)
    for each in saved:
        same_run = (each.seed, each.lanes, each.world_size) == (first.seed, first.lanes, first.world_size)
        # A rank that did not wait for the others may be past the end of the pass, but no further.
        same_step = each.steps == first.steps or each.passes > first.passes
        if not (same_run and same_step) or each.passes > first.passes + (each.marks is None):
            raise _out_of_step()
    return saved[rank] if first.world_size == world_size and not in_step else _whole_job(saved, first)


def _whole_job(saved: list[Checkpoint], first: Checkpoint) -> Checkpoint:
    start = first._replace(
        sharding=next((each.sharding for each in saved if each.sharding is not None), None),
        files=next((each.files for each in saved if each.files is not None), None),
    )
    if all(each.passes == first.passes and each.marks is None for each in saved):
        return start.afresh()
    queues = {rank: each.queue_of(rank, len(saved), equal=False) for rank, each in enumerate(saved)}
    for rank, each in enumerate(saved):
        if each.passes > first.passes:
            queues[rank].slots.clear()
    return start.with_queues(queues, len(saved))


def _by_position(saved: list[Checkpoint], rank: int, world_size: int, length: int) -> Checkpoint:
    """Any one checkpoint is enough, but a rank's own is best."""
    own = next((each for each in saved if (each.rank, each.world_size) == (rank, world_size)), None)
    first = own or min(saved, key=lambda each: (each.passes, each.position))
    for each in saved:
        same_step = (each.passes, each.position) == (first.passes, first.position)
        # A rank with less to do ends sooner.
        has_ended = (first.position or 0) + (each.rank or 0) >= length and 0 <= each.passes - first.passes < 2
        same_run = (each.seed, each.world_size) == (first.seed, first.world_size)
        if not (same_run and (same_step or has_ended or own)):
            raise _out_of_step()
    return first


def _out_of_step() -> CheckpointError:
    return CheckpointError(
        "The checkpoints in this list are from different runs or steps. Pass those that the ranks took at the "
        "same step."
    )
