"""Batches of samples into arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from headrace._core.base import functional_datapipe
from headrace._core.errors import ArgumentTypeError, UsageError
from headrace._core.extras import is_installed, require
from headrace._core.pipe import IterDataPipe
from headrace._pipes.mapping import Mapper


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack the samples field by field: into tensors if torch is installed, else into NumPy arrays."""
    return _implementation()(batch)


@cache
def _implementation() -> Callable[[Sequence[Any]], Any]:
    if is_installed("torch"):
        return require("torch.utils.data", extra="torch", purpose="collate").default_collate  # type: ignore[no-any-return]
    require("numpy", extra="numpy", purpose="collate, without torch,")
    return numpy_collate


def numpy_collate(batch: Sequence[Any]) -> Any:
    import numpy

    first = batch[0]
    if isinstance(first, (str, bytes)):
        return batch
    if isinstance(first, (numpy.ndarray, numpy.generic, int, float)):
        try:
            return numpy.stack(batch) if isinstance(first, numpy.ndarray) else numpy.array(batch)
        except ValueError as error:
            raise UsageError(f"collate expects each array in a batch to be of equal size: {error}") from error
    if isinstance(first, Mapping):
        return {key: numpy_collate([sample[key] for sample in batch]) for key in first}
    if not isinstance(first, Sequence):
        raise ArgumentTypeError(
            f"collate takes arrays, numbers, strings, and dicts or sequences of them, but found a "
            f"{type(first).__name__}. Convert it with .map(), or pass collate_fn."
        )
    if any(len(sample) != len(first) for sample in batch):
        raise UsageError("collate expects each sequence in a batch to be of equal size. Pad them first.")
    columns = [numpy_collate(column) for column in zip(*batch, strict=True)]
    return type(first)(*columns) if hasattr(first, "_fields") else columns


@functional_datapipe("collate")
class Collator(Mapper[Any]):
    """Applies ``collate_fn``, or else ``conversion``, to each batch.

    By default it stacks each field: into tensors if torch is installed, else into NumPy arrays.

    >>> [batch["x"].tolist() for batch in IterableWrapper([{"x": 1}, {"x": 2}]).batch(2).collate()]
    [[1, 2]]
    """

    def __init__(
        self,
        datapipe: IterDataPipe[Any],
        conversion: Callable[[Any], Any] = default_collate,
        collate_fn: Callable[[Any], Any] | None = None,
    ) -> None:
        super().__init__(datapipe, conversion if collate_fn is None else collate_fn)
        if self.fn is default_collate:
            _implementation()  # now, so that a missing package is reported and forked workers have it
