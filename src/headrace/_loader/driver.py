"""Where a ``Loader`` stands, and how it moves: joining the ranks, beginning epochs, skipping and loading."""

from __future__ import annotations

import os
from collections.abc import Callable
from operator import index
from typing import Any

from headrace._core.errors import UsageError
from headrace._core.seeds import draw_seed
from headrace._loader.checkpoints.checkpoint import Checkpoint
from headrace._loader.distributed.ranks import Ranks, find_ranks, process_group, seed_of_the_world
from headrace._loader.epochs import Epoch
from headrace._loader.fast_forward import agree_on_skip, jumped, pass_over
from headrace._loader.job import Job
from headrace._pipes.splitting.distributed import initialised_distributed

_MOST_PEEKS = 3  # more are a loop of next(iter(loader)), which must not get one item for ever


class Driver:
    """The private half of ``Loader``.

    Args:
        ranks: The ``rank``, ``world_size`` and ``group`` that the user gave.
        length: ``steps_per_epoch``.
    """

    _trainers_skip: Callable[[int], None] | None = None  # stands in while a trainer has the loader
    _skipped_to: tuple[int, int] | None = None  # the epoch and step, unless a checkpoint was loaded since

    def __init__(
        self,
        job: Job,
        ranks: tuple[int | None, int | None, Any],
        seed: int | None,
        lanes: int | None,
        length: int | None,
        adopts_changes: bool,
    ) -> None:
        self._job, self._ranks_given, self._lanes_given = job, ranks, lanes
        self._length, self._adopts_changes = length and index(length), adopts_changes
        self._drawn_seed = draw_seed() if seed is None else None
        self._start = Checkpoint(
            None if seed is None else index(seed), lanes, position=0 if job.chain else None
        )
        self._epoch: Epoch | None = None  # the one that began at _start, once it has
        self._peeks = 0  # how many more iterators may take one item, and leave a loaded checkpoint standing
        self._has_joined = self._is_loaded = self._closed = False
        self._ranks()
        if initialised_distributed() is not None:
            self._join()

    def _ranks(self) -> Ranks:
        """Look the ranks up. Until they have been joined, a trainer may still make their process group."""
        if not self._has_joined:
            self._job.ranks = find_ranks(*self._ranks_given)
        return self._job.ranks

    def _join(self) -> None:
        """Fix the ranks, and take rank 0's seed and lanes."""
        job, start, (given_rank, _, given_group) = self._job, self._start, self._ranks_given
        _, size, are_torchs = self._ranks()
        seed, lanes = start.seed, start.lanes or size * max(1, job.workers)
        if given_group is not None and self._drawn_seed is not None:
            self._drawn_seed = seed_of_the_world(self._drawn_seed)
        can_be_silent = job.uneven == "keep" and seed is not None
        seed = self._drawn_seed if seed is None else seed
        if size > 1 and not (can_be_silent and (not are_torchs or given_rank is not None)):
            if not are_torchs:
                raise UsageError(
                    f"There are {size} ranks, but no process group of just those in which to share a seed and end "
                    "together. Call torch.distributed.init_process_group first, pass group=, or pass seed= and "
                    "uneven='keep'."
                )
            from headrace._loader.distributed.group import Group

            job.group = Group.of(initialised_distributed(), process_group(given_group))
            shared, job.token = job.group.first_ranks(((seed, lanes), os.urandom(8).hex()))
            seed, lanes = (seed, lanes) if self._is_loaded else shared
        self._start, self._has_joined = start._replace(seed=seed, lanes=lanes), True

    def _expected(self) -> Checkpoint:
        """Return where the next epoch starts, with the seed and lanes as far as they are known without asking."""
        start = self._start
        if self._ranks().size > 1:
            return start._replace(world_size=self._job.ranks.size) if start.marks is None else start
        seed = self._drawn_seed if start.seed is None else start.seed
        return start._replace(seed=seed, lanes=start.lanes or max(1, self._job.workers))

    def _now(self) -> Checkpoint:
        now = self._expected() if self._epoch is None else self._epoch.checkpoint()
        rank, size, _ = self._job.ranks
        if self._job.uneven == "keep" and size > 1:
            if now.marks is not None and now.rank is None:
                now = now.with_queues({rank: now.queue_of(rank, size, equal=False)}, size)
            # These ranks have no common count of steps, unless the user has given one.
            now = now._replace(rank=rank, world_size=size, steps=now.steps if self._length else 0)
        return now

    def _get_ready(self) -> None:
        if self._closed:
            raise UsageError("This Loader is closed. Make a new one, and load this one's state_dict().")
        if not self._has_joined:
            self._join()

    def _begin(self, *, to_skip: bool = False) -> Epoch:
        """Open the next epoch. One that is opened ``to_skip`` has the rest of an epoch that was left early."""
        stream = None
        if (last := self._epoch) is not None:
            given = last.feed.given() - last.skipped_to
            if not last.feed.finished and given <= min(1, self._peeks):
                self._peeks -= given
            else:
                goes_on = last.stream is not None and not last.stream.source.finished
                self._start = (
                    last.checkpoint() if to_skip or (goes_on and self._length is None) else last.following()
                )
                self._peeks = 0
                if goes_on and last.stream is not None and not last.stream.has_failed:
                    stream = last.stream
            last.stop("another epoch of its Loader has begun", keep_stream=stream is not None)
        self._epoch = None
        self._epoch = Epoch(self._job, self._start, self._length, stream)
        self._start = self._start._replace(sharding=self._epoch.current.start.sharding)
        return self._epoch

    def _skip(self, steps: int) -> None:
        self._get_ready()
        agree_on_skip(self._job, self._epoch, steps)
        if not steps:
            return
        if self._epoch is None:  # workers need not begin at a place that arithmetic can pass
            self._start, steps = jumped(self._job, self._start, self._length, steps)
        epoch = self._epoch
        if epoch is None or epoch.running() is None:
            epoch = self._begin(to_skip=True)
        try:
            while steps := pass_over(self._job, epoch, self._length, steps):
                epoch = self._begin()
        finally:
            if not epoch.feed.finished:  # it is as if this place had been loaded
                self._start, epoch.skipped_to = epoch.checkpoint(), epoch.feed.given()
                self._peeks = 0 if epoch.has_iterator else _MOST_PEEKS
                self._skipped_to = self._start.epoch, self._start.steps

    def _load(self, state: Any, *, adopts: bool = False, keeps_listing: bool = False) -> None:
        """Go on from a state. With ``keeps_listing`` the files are not listed again, nor compared with the state's."""
        from headrace._loader.adopting.weights import with_weights_agreed
        from headrace._loader.restoring import restored

        self._ranks()
        job = self._job
        start = restored(job, state, self._lanes_given, adopts)
        lists_anew = not keeps_listing and (adopts or start.files is not None)
        has_other_files = lists_anew and job.listings.renew(job.graph, start.files)
        self._stop("its Loader has loaded a checkpoint")
        if has_other_files:  # workers keep the listing that they were started with
            job.hosts.close()
        start = with_weights_agreed(job, start)
        self._is_loaded = start.seed is not None
        seed = self._start.seed if start.seed is None else start.seed
        self._start = start._replace(seed=seed, lanes=start.lanes or self._start.lanes)
        self._epoch, self._peeks, self._skipped_to = None, _MOST_PEEKS, None

    def _stop(self, why: str) -> None:
        if self._epoch is not None:
            self._epoch.stop(why)
