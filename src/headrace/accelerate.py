"""Training and evaluating on a ``Loader`` with Hugging Face accelerate."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from headrace._core.errors import ArgumentError, ArgumentTypeError, UsageError
from headrace._core.imports import require
from headrace._loader.devices import map_tensors
from headrace._loader.for_trainers import ends_by_itself, is_epoch_over, padded_pass, rewind
from headrace._loader.loader import Loader

__all__ = ["PreparedLoader", "prepare"]

T = TypeVar("T")
_END: Any = object()


def prepare(accelerator: Any, loader: Loader[T], *, evaluation: bool = False) -> PreparedLoader[T]:
    """Return the loader as ``accelerator.prepare`` returns a ``DataLoader``. Each item is one rank's batch.

    The batches come on the accelerator's device, gradients are synced at an epoch's last batch, and
    ``save_state`` and ``load_state`` include the loader's place, on any number of processes. Leave
    ``skip_first_batches`` out. A state that is saved amid an accumulation goes back to its first batch.

    Args:
        accelerator: An ``accelerate.Accelerator``.
        loader: A loader over all the data. Use only the returned object from here on, since that reads a batch
            ahead. With tensor or context parallelism, it needs the data-parallel ranks as ``group``.
        evaluation: Give the loader's first epoch each time, in steps from which ``gather_for_metrics`` gets
            each sample once. Give that one row for each sample, and add up nothing without it, since a rank
            that has run out gets a copy of another's batch. Such a loader is left out of checkpoints, and on
            several ranks it has no length.
    """
    if not isinstance(loader, Loader):
        raise ArgumentTypeError(
            f"prepare takes a Loader, not a {type(loader).__name__}. Pass hr.Loader(pipe)."
        )
    _check_ranks(accelerator, loader, evaluation)
    if evaluation:
        return _Evaluation(accelerator, loader)
    prepared = PreparedLoader(accelerator, loader)
    accelerator.register_for_checkpointing(prepared)
    loader._trainers_skip = prepared._skip
    return prepared


def _check_ranks(accelerator: Any, loader: Loader[Any], evaluation: bool) -> None:
    ranks, processes = loader._ranks().size, accelerator.num_processes
    peers = getattr(getattr(accelerator, "parallelism_config", None), "non_data_parallel_size", 1)
    if ranks != processes // peers:
        raise ArgumentError(
            f"The Loader divides the data among {ranks} ranks, but the accelerator has {processes // peers} "
            "data-parallel ones. Leave out rank= and world_size=, and with tensor or context parallelism pass "
            "the mesh's data-parallel dimension as group=."
        )
    if evaluation and peers > 1:
        raise ArgumentError(
            "With tensor or context parallelism, gather_for_metrics counts a sample once for each peer. Loop over "
            "the Loader itself, with uneven='keep', and add up the results over its group."
        )
    if not evaluation and ends_by_itself(loader):
        raise ArgumentError(
            "With uneven='keep' the ranks take different numbers of steps, so training would hang. Leave uneven "
            "out, or to evaluate, pass evaluation=True."
        )


class _Step:
    """What accelerate asks of the loader that is being read.

    At the ``end_of_dataloader`` it syncs gradients, and ``gather_for_metrics`` keeps only the first
    ``remainder`` samples, unless that is 0.
    """

    end_of_dataloader = was_gathered = False
    samples = 0

    @property
    def remainder(self) -> int:
        self.was_gathered = True
        return self.samples


class PreparedLoader(Generic[T]):
    """What ``prepare`` returns. Each ``iter()`` starts the next epoch, as on a ``Loader``."""

    def __init__(self, accelerator: Any, loader: Loader[T]) -> None:
        self._accelerator, self._loader = accelerator, loader
        self._given: tuple[int, dict[str, Any]] | None = None  # the epoch and state, while it is ahead
        self._synced: dict[str, Any] | None = None  # the state when gradients were last synced
        self._peeked: tuple[int, dict[str, Any]] | None = None  # the peeks left, and the state that they keep
        self._has_skipped = False

    @property
    def epoch(self) -> int:
        """The epoch under way, from 0. Between epochs, the one that comes next."""
        return self._loader.epoch if self._given is None else self._given[0]

    def __iter__(self) -> Iterator[T]:
        loader = self._loader
        if self._peeked is not None:  # reading ahead has made it look like more than a peek
            rewind(loader, self._peeked[1])
            loader._peeks = self._peeked[0]
        batches = iter(loader)
        self._given = loader.epoch, (state := loader.state_dict())
        self._peeked = None
        peeked = (loader._peeks - 1, state) if loader._peeks and is_epoch_over(loader) is None else None
        edits = self._edits_of_weights()
        with self._being_read() as step:
            batch = next(batches, _END)
            while batch is not _END:
                given, is_last = (loader.epoch, loader.state_dict()), is_epoch_over(loader)
                following = next(batches, _END) if is_last is None else _END
                step.end_of_dataloader = following is _END if is_last is None else is_last
                if self._accelerator.sync_gradients or self._synced is None:
                    self._synced = state
                self._given, self._peeked, peeked, state = given, peeked, None, given[1]
                self._has_skipped = False
                yield self._on_device(batch)
                if self._has_skipped:
                    state = loader.state_dict()
                    if loader.epoch != given[0]:
                        break
                    if is_last is None:  # what was read ahead has been given back
                        following = next(batches := iter(loader), _END)
                        loader._peeks = 0
                batch = following if is_last is None else next(batches, _END)
        self._given = self._peeked = None
        if step.was_gathered and self._edits_of_weights() == edits:
            self._refuse_inexact_evaluation()

    @contextmanager
    def _being_read(self) -> Iterator[_Step]:
        """Be the accelerator's active loader. It has no public way for others than its own to say so."""
        step, gradient_state = _Step(), self._accelerator.gradient_state
        gradient_state._add_dataloader(step)
        try:
            yield step
        finally:
            gradient_state._remove_dataloader(step)

    def _on_device(self, batch: T) -> T:
        if not self._accelerator.device_placement:
            return batch
        moved: T = map_tensors(batch, lambda tensor: tensor.to(self._accelerator.device))
        return moved

    def _edits_of_weights(self) -> int:
        """Return a number that grows with each step of an optimizer."""
        return sum(weights._version for model in self._accelerator._models for weights in model.parameters())

    def _refuse_inexact_evaluation(self) -> None:
        if self._accelerator.num_processes == 1 or any(model.training for model in self._accelerator._models):
            return
        if self._loader._job.uneven == "pad" or any(_from_all(self._loader.dropped)):
            raise UsageError(
                "gather_for_metrics was used on a loader for training, which leaves out an epoch's last batches "
                "or repeats some. Use headrace.accelerate.prepare(accelerator, loader, evaluation=True)."
            )

    def __len__(self) -> int:
        return len(self._loader)

    def __getattr__(self, name: str) -> Any:
        hint = (
            " Leave skip_first_batches out: load_state() resumes it at its place."
            if name == "dataset"
            else ""
        )
        raise AttributeError(f"A prepared Loader has no attribute {name!r}.{hint}")

    def state_dict(self) -> dict[str, Any]:
        """Return the loader's state after the latest batch, or amid an accumulation, after the latest sync.

        accelerate saves no gradients, so the batches since then have to come again.
        """
        if not self._accelerator.sync_gradients and self._synced is not None:
            return self._synced
        return self._loader.state_dict() if self._given is None else self._given[1]

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from a state, with a new accumulation. ``accelerator.load_state`` calls this."""
        self._loader.load_state_dict(state)
        self._given = self._synced = self._peeked = None
        # The count that accelerate has restored would sync early, if the accumulation has changed.
        self._accelerator.step, self._accelerator.sync_gradients = 0, True

    def skip(self, steps: int) -> None:
        """Pass over the next batches, as ``Loader.skip`` does. Call it when the gradients have been synced."""
        self._loader.skip(steps)

    def _skip(self, steps: int) -> None:
        if not self._accelerator.sync_gradients:
            raise UsageError(
                "skip() was called amid an accumulation, where no checkpoint could record it. Call it when "
                "accelerator.sync_gradients is true."
            )
        if steps and self._given is not None and is_epoch_over(self._loader) is None:
            rewind(self._loader, self._given[1])  # it has read a batch ahead
        try:
            self._loader._skip(steps)
        finally:
            if steps:
                self._given, self._peeked, self._has_skipped = None, None, True

    def close(self) -> None:
        """End the loader's workers."""
        self._loader.close()


class _Evaluation(PreparedLoader[T]):
    """Steps that suit ``gather_for_metrics``: equal sizes on all ranks, and padding only on the last ranks."""

    def __iter__(self) -> Iterator[T]:
        with self._being_read() as step:
            for batch, is_padding in padded_pass(self._loader):
                for own, step.samples in self._evened(batch, is_padding):
                    step.end_of_dataloader = step.samples > 0
                    yield self._on_device(own)

    def _evened(self, batch: T, is_padding: bool) -> Iterator[tuple[T, int]]:
        """Yield a step for each size of batch that the ranks have, with how many samples count, or 0 for all."""
        sizes = (
            [1] if self._accelerator.num_processes == 1 else _from_all(None if is_padding else _size(batch))
        )
        if len(set(sizes)) == 1 and sizes[0] is not None:
            yield batch, 0
            return
        batches = _from_all(None if is_padding else map_tensors(batch, lambda tensor: tensor.to("cpu")))
        for size in dict.fromkeys(filter(None, sizes)):
            alike = [each for each, its_size in zip(batches, sizes, strict=True) if its_size == size]
            yield alike[self._accelerator.process_index % len(alike)], size * len(alike)

    def __len__(self) -> int:
        if self._accelerator.num_processes > 1:
            raise TypeError(
                "On several ranks, the steps of an evaluation depend on the sizes of its batches."
            )
        return len(self._loader)


def _utilities() -> Any:
    return require("accelerate.utils", extra="accelerate", purpose="headrace.accelerate")


def _from_all(value: Any) -> list[Any]:
    return list(_utilities().gather_object([value]))


def _size(batch: Any) -> int:
    """Return how many samples a batch has: the length of its first column, or of a list of samples."""
    if isinstance(batch, (Mapping, tuple)):
        column = next(iter(batch.values() if isinstance(batch, Mapping) else batch))
        return _size(column) if isinstance(column, Mapping) else len(column)
    try:
        return int(_utilities().find_batch_size(batch))  # torch collates tuples into a list of columns
    except (TypeError, IndexError):
        return len(batch)
