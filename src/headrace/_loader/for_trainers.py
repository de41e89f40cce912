"""What the trainers' integrations need of a ``Loader``, beyond its public methods."""

from __future__ import annotations

from collections.abc import Generator
from copy import copy
from typing import Any, TypeVar

from headrace._loader.checkpoints import state as stored
from headrace._loader.distributed.group import Group
from headrace._loader.distributed.ranks import process_group
from headrace._loader.epochs import Epoch
from headrace._loader.loader import Loader
from headrace._pipes.splitting.distributed import initialised_distributed

T = TypeVar("T")


def padded_pass(loader: Loader[T]) -> Generator[tuple[T, bool], None, None]:
    """Yield the first epoch as under ``uneven="pad"``, each item with whether it is only padding.

    A trainer evaluates with this: nothing is left out, and all ranks take the same number of steps. The
    loader keeps its place.
    """
    twin = for_evaluation(loader)
    job, (_, size, are_torchs) = twin._job, twin._job.ranks
    job.uneven = "pad"
    if job.group is None and size > 1 and are_torchs:
        job.group = Group.of(initialised_distributed(), process_group(loader._ranks_given[2]))
    epoch = Epoch(job, twin._start._replace(world_size=size), loader._length)
    try:
        for item in epoch.items():
            yield item, epoch.current.repeating
    finally:
        epoch.stop("its evaluation has ended")


def is_epoch_over(loader: Loader[Any]) -> bool | None:
    """Say whether the latest item was its epoch's last, or return None if only reading on can tell.

    Where it is known, nobody may read ahead: the next iterator goes on where this one stops.
    """
    epoch = loader._epoch
    if epoch is None or epoch.stream is None:
        return None
    return epoch.start.steps + epoch.feed.given() == loader._length


def for_evaluation(loader: Loader[T]) -> Loader[T]:
    """Return a twin at the first epoch, which leaves out nothing unless told to. It uses this one's workers."""
    loader._get_ready()
    if loader._epoch is not None:  # it holds the workers
        rewind(loader, loader.state_dict())
    twin = copy(loader)
    twin._job, twin._start = copy(loader._job), loader._start.afresh()._replace(epoch=0, steps=0, passes=0)
    if loader._job.uneven == "share":
        twin._job.uneven = "keep"
    return twin


def rewind(loader: Loader[Any], state: dict[str, Any]) -> None:
    """Go back to a state that this loader has had. Files that have appeared since then make no difference."""
    job, files = loader._job, state["files"]
    loader._load(state, keeps_listing=files is None or job.listings.is_summed_up_by(job.graph, files))


def ends_by_itself(loader: Loader[Any]) -> bool:
    """Say whether this rank may take another number of steps than the others."""
    return loader._job.uneven == "keep" and loader._ranks().size > 1


def following_state(loader: Loader[Any]) -> dict[str, Any]:
    """Return the checkpoint from which the next ``iter()`` would start, for a trainer that ends epochs itself."""
    last = loader._epoch
    if last is None or (last.stream is not None and loader._length is None):
        return loader.state_dict()
    return stored.write(last.following(), loader._job.steps())


def has_just_skipped(loader: Loader[Any]) -> bool:
    """Say whether the loader stands where a skip left it, which a trainer's resume would silently undo."""
    if loader._skipped_to is None or loader._epoch is None:
        return False
    now = loader._epoch.checkpoint()
    return (now.epoch, now.steps) == loader._skipped_to
