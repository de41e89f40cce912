"""Keeps the place of a fit, and resumes from it.

Lightning reads ahead, loads no loader's state at an epoch's end, and miscounts after a checkpoint on an
epoch's last batch. So the place is noted after each optimizer step, and a resume sets Lightning's counters
from it, to one of the two cases that Lightning gets right: between two batches, or between two epochs.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from headrace._core.errors import CheckpointError, UsageError, other_version
from headrace._lightning.checks import data_parallel_ranks
from headrace._lightning.stand_in import StandIn
from headrace._loader.adopting.matching import OtherDataError
from headrace._loader.checkpoints.state import check_counts, reporting_damage
from headrace._loader.for_trainers import following_state, has_just_skipped
from headrace._loader.loader import Loader

_KEY = "headrace"
_VERSION = 1


class Place(NamedTuple):
    """Where a fit goes on.

    Attributes:
        loaders: The state of each ``Loader``. If ``is_last``, that is the start of its next epoch.
        batches: How many of this epoch's batches each rank has trained on. ``total`` counts all epochs'.
        logged: The step that loggers get for the next batch.
        ranks: How many data-parallel ranks there were, and ``length`` how many batches their epoch had.
        is_validated: False if a validation may be due before the next batch.
        cycled: Which loaders a ``CombinedLoader`` has begun again in this epoch.
    """

    loaders: list[dict[str, Any]]
    epoch: int
    batches: int
    total: int
    logged: int
    ranks: int
    length: float
    is_last: bool = False
    is_validated: bool = True
    cycled: tuple[bool, ...] = ()


def stored_place(stored: Any) -> Place:
    with reporting_damage():
        fields = dict(stored)
        if (version := fields.pop("version", None)) != _VERSION:
            raise other_version("checkpoint", version, _VERSION)
        place = Place(**fields)
        check_counts(place.epoch, place.batches, place.total, place.ranks - 1)
        return place


class TrainingLoader(StandIn):
    """Remembers the loader's state before its latest batch, which Lightning may only have read ahead."""

    def __init__(self, loader: Loader[Any]) -> None:
        super().__init__(loader, loader)
        self.before = loader.state_dict()
        self.is_set_up, self.had_skipped = False, has_just_skipped(loader)
        self.unused_from: dict[str, Any] | None = None  # the epoch's start, until a batch of it is trained on

    def go_to(self, state: dict[str, Any]) -> None:
        super().go_to(state)
        self.before, self.unused_from = state, None

    def next_epoch(self) -> dict[str, Any]:
        return self.unused_from or following_state(self.loader)

    def __iter__(self) -> Iterator[Any]:
        if self.unused_from is not None:  # Lightning may begin an epoch twice, and drop what it has read
            self.go_to(self.unused_from)
        self.is_set_up, batches = True, iter(self.loader)
        self.unused_from = self.before = self.loader.state_dict()
        return self._noting(batches)

    def _noting(self, batches: Iterator[Any]) -> Iterator[Any]:
        for batch in batches:
            yield batch
            self.before = self.loader.state_dict()
        self.unused_from = None

    def state_dict(self) -> dict[str, Any]:
        """Return nothing, since the place is saved beside Lightning's own counters."""
        return {}

    def load_state_dict(self, state: dict[str, Any], *, adopt_changes: bool = False) -> None:
        """Go on from another loader's state. Lightning passes an empty one, unless its run lacked the callback."""
        if state:
            self.loader.load_state_dict(state, adopt_changes=adopt_changes)
            self.loader._peeks, self.before, self.unused_from = 0, state, None


class Fit:
    """One call of ``trainer.fit``.

    Attributes:
        loaders: Those of the training loaders that are headrace's.
    """

    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer
        self.loaders: list[TrainingLoader] = []
        self._place: Place | None = None
        self._loaded: Place | None = None  # until the first batch after a resume
        self._earlier: list[dict[str, Any]] = []  # where the loaders that were reloaded would have gone on
        self._batches_seen: int | None = None
        self._is_resized = False

    @property
    def _progress(self) -> Any:
        return self.trainer.fit_loop.epoch_loop.batch_progress

    @property
    def _fetcher(self) -> Any:
        return self.trainer.fit_loop._data_fetcher

    @property
    def _cycled(self) -> list[bool]:
        return getattr(self._fetcher.combined_loader._iterator, "_consumed", [])

    def add(self, loader: Loader[Any]) -> TrainingLoader:
        """Take a loader that Lightning is setting up, and put it where the fit has come to."""
        if has_just_skipped(loader) and self._place is not None:
            _refuse_skip()
        if self.loaders and self.loaders[0].is_set_up:
            self.let_go()
            self._earlier, self.loaders = [each.next_epoch() for each in self.loaders], []
        new, number = TrainingLoader(loader), len(self.loaders)
        self.loaders.append(new)
        loader._trainers_skip = _refuse_skip
        if number < len(self._earlier):
            _carry_on(new, self._earlier[number])
        elif self._loaded is not None and not self._earlier:
            self._resume(new, number, self._loaded)
        return new

    def let_go(self) -> None:
        """Allow the loaders to skip again."""
        for each in self.loaders:
            each.loader._trainers_skip = None

    def _resume(self, loader: TrainingLoader, number: int, place: Place) -> None:
        if number >= len(place.loaders):
            return  # start() refuses that
        if self._may_be_others(place):
            _carry_on(loader, place.loaders[number])
        else:
            loader.load_state_dict(place.loaders[number])

    def _may_be_others(self, place: Place) -> bool:
        return bool(self.trainer.reload_dataloaders_every_n_epochs) and not place.batches

    def save(self, checkpoint: dict[str, Any]) -> None:
        self.end_batch()  # the user's callbacks come before ours
        if self._place is not None:
            checkpoint[_KEY] = {"version": _VERSION, **self._place._asdict()}

    def load(self, checkpoint: dict[str, Any]) -> None:
        if _KEY not in checkpoint:
            return
        saved, ranks = stored_place(checkpoint[_KEY]), data_parallel_ranks(self.trainer)[1]
        self._is_resized = ranks != saved.ranks
        batches = saved.batches and max(1, saved.batches * saved.ranks // ranks)
        total = max(batches, saved.total * saved.ranks // ranks)
        self._place = self._loaded = place = saved._replace(batches=batches, total=total, ranks=ranks)
        _set_counters(checkpoint["loops"]["fit_loop"], place)
        if self.loaders:  # estimated_stepping_batches has set them up
            if any(each.had_skipped for each in self.loaders):
                _refuse_skip()
            for number, loader in enumerate(self.loaders):
                self._resume(loader, number, place)
            iter(self._fetcher)

    def start(self) -> None:
        self._batches_seen, place, fetcher = self._progress.total.processed, self._loaded, self._fetcher
        if place is None:
            self._note([each.unused_from or each.before for each in self.loaders])
            return
        if len(place.loaders) != len(self.loaders) and not self._may_be_others(place):
            raise CheckpointError(
                f"The checkpoint is of a fit with {len(place.loaders)} of hr.Loader, but this one has "
                f"{len(self.loaders)}. Pass the same training loaders."
            )
        for number, has_cycled in enumerate(place.cycled[: len(self._cycled)]):
            self._cycled[number] |= has_cycled
        self._is_resized = (
            (self._is_resized or place.length != self.trainer.num_training_batches)
            and place.batches > 0
            and fetcher.length is not None
            and isinstance(self.trainer.limit_train_batches, float)
            and self.trainer.limit_train_batches == 1
            and hasattr(fetcher, "batches")
        )
        if place.is_last:
            fetcher.done, fetcher.batches = True, []
        elif self._is_resized:  # the count no longer says which batch is the last, so read ahead
            fetcher.length = None
            with suppress(StopIteration):
                fetcher.batches.append(next(fetcher))

    def start_batch(self) -> None:
        for loader in self.loaders:
            loader.unused_from = None
        if self._loaded is not None:
            self.trainer.fit_loop.epoch_loop._batches_that_stepped, self._loaded = self._loaded.logged, None
        if self._is_resized:  # have the count reach the epoch's length at its last batch, and not before
            lacking = self.trainer.num_training_batches - self._progress.current.ready
            if self._progress.is_last_batch:
                self._progress.current.increment_by(lacking)
            elif lacking <= 0:
                step = self.trainer.accumulate_grad_batches
                self._progress.current.increment_by((lacking - 1) // step * step)

    def end_batch(self) -> None:
        """Note the place, unless the latest batch's gradient is not yet in the weights."""
        progress = self._progress
        is_in_step = progress.current.processed < progress.current.ready
        if is_in_step or self._batches_seen in (None, progress.total.processed):
            return
        self._batches_seen = progress.total.processed
        if progress.is_last_batch:
            states = [each.next_epoch() for each in self.loaders]
        elif progress.current.processed % self.trainer.accumulate_grad_batches == 0:
            is_ahead = getattr(self._fetcher, "batches", None)
            states = [each.before if is_ahead else each.loader.state_dict() for each in self.loaders]
        else:
            return
        self._note(
            states,
            batches=progress.current.processed,
            logged=self.trainer.fit_loop.epoch_loop._batches_that_stepped + 1,
            is_last=progress.is_last_batch,
            is_validated=False,
            cycled=tuple(self._cycled),
        )

    def end_validation(self) -> None:
        if self._place is not None:
            self._place = self._place._replace(is_validated=True)

    def end_epoch(self) -> None:
        trainer = self.trainer
        is_cut_short = trainer.should_stop or 0 <= trainer.max_steps <= trainer.global_step
        if self._loaded is not None:
            trainer.fit_loop.epoch_loop._batches_that_stepped = self._loaded.logged
        self._loaded, self._is_resized = None, False
        if self._progress.is_last_batch or not is_cut_short:
            self._note([each.next_epoch() for each in self.loaders], epoch=trainer.current_epoch + 1)

    def end(self) -> None:
        """Give the loaders back what was read ahead, for whoever reads them next."""
        for loader, state in zip(self.loaders, self._place.loaders if self._place else (), strict=False):
            if loader.next_epoch() != state:
                loader.go_to(state)

    def _note(self, states: list[dict[str, Any]], **facts: Any) -> None:
        trainer = self.trainer
        self._place = Place(
            states,
            epoch=trainer.current_epoch,
            batches=0,
            total=self._progress.total.processed,
            logged=trainer.fit_loop.epoch_loop._batches_that_stepped,
            ranks=data_parallel_ranks(trainer)[1],
            length=trainer.num_training_batches,
        )._replace(**facts)


def _refuse_skip(steps: int = 0) -> None:
    raise UsageError(
        "Lightning reads ahead, counts the batches and restores the loader itself, so loader.skip() works only "
        "before a fit without ckpt_path. Within a fit, have training_step return a loss of zero for those steps."
    )


def _carry_on(new: TrainingLoader, state: dict[str, Any]) -> None:
    """Have a reloaded loader go on from the last one, unless it has another pipeline or seed, or all new data."""
    if new.loader._drawn_seed is None and new.before["seed"] != state["seed"]:
        return
    is_same = new.before["pipeline"] == state["pipeline"]
    with suppress(OtherDataError if is_same else CheckpointError):
        new.load_state_dict(state, adopt_changes=is_same)


def _set_counters(loop: dict[str, Any], place: Place) -> None:
    """Rewrite the fit loop's part of a checkpoint, as if it had been saved at ``place``."""
    epochs = _counts(place.epoch, under_way=place.batches > 0)
    loop["epoch_progress"] = {"total": epochs, "current": epochs}
    loop["epoch_loop.batch_progress"] = {
        "total": _counts(place.total),
        "current": _counts(place.batches),
        "is_last_batch": place.is_last,
    }
    loop["epoch_loop.val_loop.batch_progress"] = {  # one that seems to have begun is run again, if it is due
        "total": _counts(0, under_way=not place.is_validated),
        "current": _counts(0),
        "is_last_batch": False,
    }


def _counts(done: int, *, under_way: bool = False) -> dict[str, int]:
    return {"ready": done + under_way, "started": done + under_way, "processed": done, "completed": done}
