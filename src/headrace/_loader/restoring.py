"""Turns the states that a loader is given into the checkpoint from which this rank goes on."""

from __future__ import annotations

from typing import Any

from headrace._core.errors import CheckpointError
from headrace._loader.adopting.pipelines import adopted, steps_to_accept
from headrace._loader.checkpoints import state as stored
from headrace._loader.checkpoints.checkpoint import Checkpoint
from headrace._loader.checkpoints.merging import merged
from headrace._loader.job import Job


def restored(job: Job, state: Any, lanes: int | None, adopt_changes: bool) -> Checkpoint:
    """Return the checkpoint for the job's ranks, and for ``lanes`` if the user has chosen them. Nothing is changed."""
    steps, chain = job.steps(anew=True), job.chain
    states = state if isinstance(state, (list, tuple)) and state else [state]
    if adopt_changes:
        steps = steps_to_accept(job.graph, states[0], steps)
    saved = [stored.read(each, steps, len(chain.steps) if chain else 0) for each in states]
    by_position = {each.position is not None for each in saved}
    if by_position != {False} and (chain is None or by_position != {True}):
        raise CheckpointError("These checkpoints are not of this pipeline. Start afresh without them.")
    rank, size, _ = job.ranks
    length = len(chain.source) if chain else 0
    start = merged(saved, rank, size, length, in_step=adopt_changes or job.uneven != "keep")
    if start.position is not None:
        start = start._replace(lanes=size, rank=None)
    elif lanes not in (None, start.lanes):
        if start.marks is not None:
            raise CheckpointError(
                f"The checkpoint was taken in the middle of a pass with lanes={start.lanes}, but this "
                f"Loader has lanes={lanes}. Leave lanes out, or change it between epochs."
            )
        start = start._replace(lanes=lanes, sharding=None)
    elif (
        start.marks is None
        and saved[0].rank is not None
        and start.order == 1
        and start.world_size == size > 1
    ):
        start = start.dealt_by_rank() if job.uneven == "share" else start
    if start.marks is None:
        start = start._replace(rank=None, world_size=size)
    return adopted(job.graph, start, steps) if adopt_changes else start
