"""``Loader``: its arguments and its public methods. ``Driver`` keeps its place."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from operator import index
from types import FrameType
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar

from headrace._core.errors import ArgumentError, ArgumentTypeError, UsageError
from headrace._core.graph import Graph
from headrace._core.map_pipe import MapDataPipe, is_map_pipe
from headrace._core.pipe import IterDataPipe, is_pipe
from headrace._loader.checkpoints import state as stored
from headrace._loader.consumed import Consumed, consumed
from headrace._loader.driver import Driver
from headrace._loader.job import Job
from headrace._loader.listing import Listings
from headrace._loader.recipes import LaneRecipe
from headrace._loader.workers.hosting import InThisThread, LocalWorkers, Workers, check_replicable
from headrace._pipes.map_style.converting import MapToIterConverter

if TYPE_CHECKING:
    from headrace._loader.workers.pool import Pool

T_co = TypeVar("T_co", covariant=True)
_UNEVEN = ("drop", "pad", "share", "keep")
# Each asks for the length before it reads anything.
_TAKE_IT_FOR_A_DATASET = (
    "transformers.trainer_utils",
    "torch.utils.data.sampler",
    "torch.utils.data.distributed",
)
graph_checks: list[Callable[[Graph], None]] = []  # they may refuse a pipe; the bridge to torch adds them
caller_checks: list[Callable[[FrameType], None]] = []  # they may refuse code that asks what a loader is


class Loader(Driver, Generic[T_co]):
    """Runs a pipe epoch after epoch, on any workers and ranks, and resumes exactly from a checkpoint.

    The items are divided among *lanes*, each a whole run of the pipe, batching included. The job's order is an
    item from each lane in turn, and a step on W ranks takes the next W. Every rank builds the same pipe over
    all the data, and takes the same steps. The files are listed once, so those that appear later are not read.

    Each ``iter(loader)`` starts the next epoch, also after a ``break``. An endless pipe goes on where the last
    iterator stopped. After a load, ``next(iter(loader))`` looks at the next item without using it up, three
    times at most.

    Args:
        pipe: What to run. Batching stays in the pipe.
        workers: How many workers this rank has, or ``RayWorkers(n)``. With 0, the caller's thread works. They
            start at the first ``iter()`` and are kept between epochs. They never change the order.
        seed: Decides every shuffle of every epoch. By default it is drawn from the global generator.
            All ranks take rank 0's.
        lanes: For all ranks together. With the seed, it alone decides the order. By default it is the
            checkpoint's, or else ``world_size * max(1, workers)``. Workers beyond it stay idle, and it can
            change only between passes, so set it to the most workers that the job may ever have.
        rank: By default from ``torch.distributed``, or the variables that ``torchrun`` sets. Ranks that have
            no process group of their own need ``seed`` and ``uneven="keep"``.
        world_size: Found likewise. Pass 1 for a loader that one rank runs alone.
        uneven: What happens once a rank runs out of items. With "share", other ranks hand it theirs, which
            must be picklable, and fewer items than there are ranks are left out at the end. "drop" ends the
            epoch, and loses the other ranks' items. "pad" has it repeat items until all have run out. With
            "keep", each rank ends by itself and each item comes once, which suits evaluation.
        start_method: "fork", "spawn", "forkserver" or "thread". By default that of ``multiprocessing``,
            or a new interpreter where its fork would hang.
        prefetch: How many chunks each lane has ready. A chunk is one item, or 5 ms' worth of small ones.
            By default 2, and more, up to 128 MiB for each worker, once the trainer has had to wait.
        pin_memory: Put tensors in page-locked memory, on a thread.
        timeout: Seconds to wait for a worker, before an error that says where it is stuck.
        restarts: How many lost workers to replace in an epoch, with no change to the items. By default none,
            or 3 on Ray.
        group: The data-parallel ranks, as a process group or a 1-D ``DeviceMesh``. Ranks that hold the
            same place in different groups get the same items.
        steps_per_epoch: Make epochs this long. Each goes on where the last stopped, through as many passes
            over the pipe as it takes, each shuffled anew.
        device: Move tensors there, also those inside mappings, sequences and dataclasses. A GPU gets them
            ahead of the trainer, on a side stream.
        adopt_changes: Have every ``load_state_dict`` adopt changes. It is for trainers that call that method
            themselves.

    >>> pipe = IterableWrapper(range(10)).shuffle().batch(2)
    >>> loader = Loader(pipe, seed=7)
    >>> batches = iter(loader)
    >>> first = next(batches)
    >>> resumed = Loader(pipe)
    >>> resumed.load_state_dict(loader.state_dict())
    >>> list(resumed) == list(batches)
    True
    """

    def __init__(
        self,
        pipe: IterDataPipe[T_co] | MapDataPipe[T_co],
        *,
        workers: int | Workers = 0,
        seed: int | None = None,
        lanes: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        uneven: Literal["drop", "pad", "share", "keep"] = "share",
        start_method: Literal["fork", "spawn", "forkserver", "thread"] | None = None,
        prefetch: int | None = None,
        pin_memory: bool = False,
        timeout: float | None = None,
        restarts: int | None = None,
        group: Any = None,
        steps_per_epoch: int | None = None,
        device: Any = None,
        adopt_changes: bool = False,
    ) -> None:
        graph = _graph_of(pipe)
        if not isinstance(workers, Workers):
            workers = LocalWorkers(index(workers), start_method)
        _check_at_least(0, workers=workers._count, restarts=restarts, timeout=timeout)
        _check_at_least(1, lanes=lanes, prefetch=prefetch, steps_per_epoch=steps_per_epoch)
        if uneven not in _UNEVEN:
            raise ArgumentError(f"uneven must be one of {_UNEVEN}, not {uneven!r}.")
        placement = None
        if pin_memory or device is not None:
            from headrace._loader.devices import Placement

            placement = Placement(device, pin_memory)
        listings = Listings()
        hosts: InThisThread | Pool = InThisThread(graph, listings)
        if workers._count:
            from headrace._loader.workers.pool import Policy, Pool

            check_replicable(graph)
            restarts = workers._restarts if restarts is None else restarts
            policy = Policy(prefetch or 2, grows=prefetch is None, timeout=timeout or None, restarts=restarts)
            hosts = Pool(workers._launcher(), LaneRecipe(graph.root, listings), workers._count, policy)
        job = Job(graph, listings, hosts, workers._count, uneven, placement)
        super().__init__(job, (rank, world_size, group), seed, lanes, steps_per_epoch, adopt_changes)

    @property
    def epoch(self) -> int:
        """The epoch under way, from 0. Between epochs, the one that comes next."""
        return self._start.epoch + (self._epoch is not None and self._epoch.feed.finished)

    @property
    def dropped(self) -> int:
        """How many of this rank's items were left over when the latest epoch ended."""
        return self._epoch.current.dropped if self._epoch else 0

    @property
    def repeating(self) -> bool:
        """Whether this rank has run out, so that its latest item was only padding."""
        return self._epoch is not None and self._epoch.current.repeating

    def __iter__(self) -> Iterator[T_co]:
        self._get_ready()
        if (epoch := self._epoch) is None or epoch.has_iterator or epoch.running() is None:
            epoch = self._begin()
        return epoch.items()

    def skip(self, steps: int) -> None:
        """Pass over the next ``steps`` steps, on into later epochs if need be.

        A live iterator, the next ``iter()`` and ``state_dict()`` all go on after them, with the items and random
        draws that an unbroken run has there. If the epoch ends among them, so does its iterator. Every rank must
        call it at the same step, with the same number. The samples are read, but the maps, decoding, tokenizing
        and batching at the pipe's end are left out for them.

        Under ``headrace.transformers``, call it in a callback's ``on_train_begin`` or ``on_step_end``; a step is
        then one batch. Under Lightning, it works only before a ``fit`` without ``ckpt_path``.

        >>> loader = Loader(IterableWrapper(range(6)))
        >>> loader.skip(4)
        >>> list(loader)
        [4, 5]
        """
        _check_at_least(0, steps=(steps := index(steps)))
        (self._trainers_skip or self._skip)(steps)

    def __len__(self) -> int:
        """Return how many items this rank gets in a whole epoch, if the pipe knows its length."""
        if sys._getframe(1).f_globals.get("__name__") in _TAKE_IT_FOR_A_DATASET:
            raise UsageError(
                "A Loader is no dataset for torch's DataLoader or transformers.Trainer, which could neither divide "
                "nor resume it. Iterate it yourself, or give it to headrace.transformers.Trainer, as in "
                "Trainer(model, args, train_dataset=loader)."
            )
        if self._length is not None:
            return self._length
        planned = self._job.planned(self._expected())
        if self._has_joined:
            self._start = self._start._replace(sharding=planned.sharding)
        return self._job.length(planned, self)

    def state_dict(self) -> dict[str, Any]:
        """Return the whole job's checkpoint: a flat dict of plain values, which JSON can hold.

        It is equal on all ranks and waits for none, so one rank may save it. With ``uneven="keep"`` the ranks
        share no steps, so each has a checkpoint of its own.

        It goes on with the next item. After an error, or in a signal handler, that is the item which was being
        made. After an epoch's last item it has an empty rest of that epoch, until the loop has ended.
        """
        return stored.write(self._now(), self._job.steps())

    def consumed(self) -> list[Consumed]:
        """Return the ``items``, ``size`` and ``passes`` that each source has given to the pipe's mix, in order.

        ``size`` is in the unit of the mix's ``by``, and ``passes`` counts those that every lane has finished.
        They are the whole job's in this pass over the pipe, which for an endless mix is the whole run. Of nested
        mixes, they are the outermost one's.

        They are read from the checkpoint, so they are equal on all ranks, and may lag by a worker's chunk and a
        few seconds. They include what waits in buffers below the mix, and are None once a lane has ended. It is
        an error if the pipe has no mix or several side by side, or if ranks have ``uneven="keep"``.

        >>> web, books = IterableWrapper(["one", "two"]), IterableWrapper(["three"])
        >>> loader = Loader(hr.mix({web: 1, books: 1}, by=len, until="forever"))
        >>> loader.skip(5)
        >>> [source.size for source in loader.consumed()]
        [9, 10]
        """
        return consumed(self._now(), self._job.graph)

    def load_state_dict(
        self, state: dict[str, Any] | Sequence[dict[str, Any]], *, adopt_changes: bool = False
    ) -> None:
        """Make the next ``iter()`` go on from a checkpoint, with its seed and lanes, on any ranks and workers.

        Args:
            state: What ``state_dict()`` returned. Where each rank had a checkpoint of its own, pass that, or for
                another world size a list of them all.
            adopt_changes: Go on although files, or sources of a mix, have been added or removed. Passes that have
                begun keep their files, less those that are gone, and later ones have the new files too. Within
                a pass, a new source must come last in its mix, and an old one must stay, with the weight 0 if it
                should stop. A changed index, a file of another size, and a removed file that is still needed are
                refused there. Between passes, the data may change in any way.

        Raises:
            CheckpointError: The checkpoint is damaged or of another pipeline, or its pass has begun and the
                files' names or sizes have changed. Moved files and a mix's new weights are no such change.
        """
        self._load(state, adopts=adopt_changes or self._adopts_changes)

    def close(self) -> None:
        """End the workers, and let go of open files and connections. ``state_dict()`` still works."""
        self._closed = True
        self._stop("its Loader was closed")
        self._job.hosts.close()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """``isinstance`` asks for this, which is the only sign of a library that is about to ignore the loader."""
        for check in caller_checks:
            check(sys._getframe(1))
        return type(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _graph_of(pipe: Any) -> Graph:
    if is_map_pipe(pipe):
        pipe = MapToIterConverter(pipe)
    if not is_pipe(pipe):
        raise ArgumentTypeError(
            f"Loader takes a pipe, not a {type(pipe).__name__}. Wrap it in IterableWrapper."
        )
    graph = Graph(pipe)
    graph.scan()  # now, before a user's pipe can add to its attributes by running
    for check in graph_checks:
        check(graph)
    return graph


def _check_at_least(least: int, **numbers: float | None) -> None:
    for name, number in numbers.items():
        if number is not None and number < least:
            raise ArgumentError(f"{name} must be at least {least}, not {number}.")
