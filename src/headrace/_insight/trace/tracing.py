"""``trace``: makes the items that follow a checkpoint again, and says where each came from."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from heapq import merge
from itertools import islice
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from headrace._core.errors import ArgumentError, ArgumentTypeError, CheckpointError, UsageError
from headrace._core.graph import clone
from headrace._insight.steps import root_of
from headrace._insight.trace.links import Box, Origin
from headrace._loader.checkpoints import state as stored
from headrace._loader.distributed.ranks import Ranks
from headrace._loader.loader import Loader

if TYPE_CHECKING:
    from headrace._insight.trace.replaying import Replay

_WORTH_A_RESUME = 100  # so many steps are passed untraced, which costs a second resume


class Traced(NamedTuple):
    """One item of a job. ``step`` counts from the checkpoint, so ``loader.skip(step)`` comes to it."""

    item: Any
    step: int
    rank: int
    origins: list[Origin]


def trace(
    pipe: Any,
    state: dict[str, Any] | Sequence[dict[str, Any]],
    *,
    skip: int = 0,
    count: int = 1,
    file: str | os.PathLike[str] | None = None,
    place: int | str | None = None,
) -> list[Traced]:
    """Make the items that follow a checkpoint again, in this process, and say where each came from.

    A step is one item on each of the checkpoint's ranks. Each result has ``item``, ``rank``, ``step``, counted
    from 0 at the checkpoint, and ``origins``. An origin has:

    - ``file``: a path or URL, or None for data in memory.
    - ``place`` and ``unit``: a line, row or record from 1, a member's name, a window's first token, or an index.
    - ``row``: the sample's position in the batch, and ``span``: its start and stop in a packed row.
    - ``hidden_by``: any step that hides the link. Your own ``__iter__``, ``groupby``, ``zip_with_iter`` and
      ``to_map_datapipe`` leave nothing. Steps such as ``map_batches`` leave candidates, which are the origins of
      all that they were given, and ``cache_samples`` leaves the file.

    Args:
        pipe: The job's pipe. If the job had ``uneven=`` or ``steps_per_epoch=``, or the trace crosses the end of
            an epoch on several ranks, a ``Loader`` with the job's arguments.
        state: What ``Loader.state_dict()`` returned, on any rank. Under ``uneven="keep"`` that gives only its own
            rank's items, so pass a list for more.
        skip: How many steps to pass over first.
        count: How many steps to trace.
        file: Keep only the origins that may be in this file, and the items that have any. The end of its path is
            enough. It is an error if a step hides the file.
        place: With ``file``, keep only those that may be at this line, row or member.

    >>> _ = Path("a.txt").write_text("one\\ntwo\\nthree\\nfour\\n")
    >>> pipe = hr.files("a.txt").readlines(decode=True, return_path=False).batch(2)
    >>> (found,) = hr.trace(pipe, hr.Loader(pipe, seed=0).state_dict(), skip=1)
    >>> found.item, [origin.place for origin in found.origins]
    (['three', 'four'], [3, 4])
    """
    return list(traced(pipe, state, skip, count, file, place))


def traced(
    pipe: Any, state: Any, skip: int, count: int, file: str | os.PathLike[str] | None, place: int | str | None
) -> Iterator[Traced]:
    """Yield the results of ``trace`` as they are made."""
    for name, number in ("skip", skip), ("count", count):
        if not hasattr(number, "__index__"):
            raise ArgumentTypeError(f"{name} must be a whole number of steps, not {number!r}.")
        if number < 0:
            raise ArgumentError(f"{name} must be at least 0, not {number}.")
    if place is not None and file is None:
        raise ArgumentError("A place is one in a file. Say which file too.")
    for step, rank, box in merge(
        *(_boxes(replay, skip, count) for replay in _replays(pipe, state)), key=itemgetter(0, 1)
    ):
        origins = list(box.link.origins())
        if file is not None:
            origins = [each for each in origins if _may_be_at(each, os.fspath(file), place)]
        if origins or file is None:
            yield Traced(box.item, step, rank, origins)


def _boxes(replay: Replay, skip: int, count: int) -> Iterator[tuple[int, int, Box]]:
    """Yield each item with its link, after its step and rank."""
    with closing(replay.steps()) as steps:
        untraced = skip if skip >= _WORTH_A_RESUME else 0
        for _ in islice(steps, untraced):
            pass
        replay.trace()
        for number, step in enumerate(islice(steps, skip - untraced, skip - untraced + count), skip):
            for rank, box in step.items():
                yield number, rank, box


def _may_be_at(origin: Origin, file: str, place: int | str | None) -> bool:
    """Say whether a search keeps this origin. Raise if a step hides so much that it cannot tell."""
    if origin.file is None:
        if origin.hidden_by is not None and origin.place is None:
            raise UsageError(
                f"{origin.hidden_by} hides which file an item is from, so a search for {file} could miss steps. "
                "Trace without a file, and look through the items and their origins."
            )
        return False
    is_anywhere = place is None or (origin.place is None and origin.hidden_by is not None)
    return (is_anywhere or str(origin.place) == str(place)) and (
        origin.file.endswith(("/" + file, os.sep + file))
        or os.path.abspath(origin.file) == os.path.abspath(file)
    )


def _replays(pipe: Any, state: Any) -> list[Replay]:
    """Return the replay of the whole job, or under ``uneven="keep"``, one for each rank's checkpoint."""
    states = list(state) if isinstance(state, (list, tuple)) and state else [state]
    given = pipe if isinstance(pipe, Loader) else None
    root = root_of(pipe, "trace") if given is None else given._job.graph.root
    is_one_rank = stored.read_alone(states[0])[1].rank is not None
    # Since version 3, only "keep" writes the place of one rank.
    if is_one_rank and (states[0]["version"] >= 3 if given is None else given._job.uneven == "keep"):
        return [_replay(root, given, [each], is_apart=True) for each in states]
    return [_replay(root, given, states, is_apart=False)]


def _replay(root: Any, given: Loader[Any] | None, states: list[Any], is_apart: bool) -> Replay:
    """Load the checkpoint as one of its ranks would, but into a loader that talks to no other."""
    from headrace._insight.trace.replaying import Replay

    loader: Loader[Any] = Loader(clone(root), seed=0, world_size=1)
    job, saved = loader._job, stored.read_alone(states[0])[1]
    if saved.seed is None or saved.lanes is None:
        raise CheckpointError(
            "This checkpoint was taken before the ranks had agreed on a seed and lanes, so it does not say which "
            "items follow. Use a later one."
        )
    job.ranks, loader._has_joined = Ranks(saved.rank or 0, saved.world_size), True
    job.uneven = "keep" if is_apart else job.uneven if given is None else given._job.uneven
    loader.load_state_dict(states)
    start = loader._start._replace(rank=saved.rank) if is_apart else loader._start
    if start.rank is not None and saved.world_size > 1 and not is_apart:
        raise CheckpointError(
            f"This checkpoint holds only the place of rank {start.rank}, whose items depend on when the others ran "
            "out. Pass a list of all the ranks' checkpoints, or a Loader with uneven='keep' if the job had that."
        )
    return Replay(job, start, None if given is None else given._length is not None)
