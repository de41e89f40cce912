"""Batches of samples into arrays."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentTypeError, UsageError
from headrace._core.extras import is_installed, require
from headrace._core.pipe import IterDataPipe
from headrace._pipes.mapping import Mapper, map_each

Allocate = Callable[[int], memoryview | None]


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack the samples field by field: into tensors if torch is installed, else into NumPy arrays."""
    return _implementation()(batch, None)


@cache
def _implementation() -> Callable[[Sequence[Any], Allocate | None], Any]:
    if is_installed("torch"):
        require("torch.utils.data", extra="torch", purpose="collate")
        return _torch_collate
    require("numpy", extra="numpy", purpose="collate, without torch,")
    return numpy_collate


def _torch_collate(batch: Sequence[Any], allocate: Allocate | None) -> Any:
    torch = sys.modules["torch"]
    if allocate is None:
        return torch.utils.data.default_collate(batch)
    collating = torch.utils.data._utils.collate  # where torch's manual says that these two are
    usual = collating.default_collate_fn_map

    def stack(tensors: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
        first = tensors[0]
        alike = all(
            _is_plain(each) and (each.dtype, each.shape) == (first.dtype, first.shape) for each in tensors
        )
        if alike and (memory := allocate(len(tensors) * first.nbytes)) is not None:
            return torch.stack(
                tensors, out=torch.frombuffer(memory, dtype=first.dtype).view(-1, *first.shape)
            )
        return usual[torch.Tensor](tensors, collate_fn_map=collate_fn_map)

    return collating.collate(batch, collate_fn_map={**usual, torch.Tensor: stack})


def _is_plain(tensor: Any) -> bool:
    torch = sys.modules["torch"]
    if type(tensor) is not torch.Tensor or not tensor.is_cpu or tensor.layout != torch.strided:
        return False
    return not (tensor.requires_grad or tensor.is_quantized or tensor.is_nested) and tensor.is_contiguous()


def _stack_arrays(arrays: Sequence[Any], allocate: Allocate | None) -> Any:
    import numpy

    dtype, shape = arrays[0].dtype, arrays[0].shape
    if allocate is not None and dtype.kind in "biufc" and dtype.isnative:
        plain = all(type(each) is numpy.ndarray and each.flags.c_contiguous for each in arrays)
        alike = plain and all((each.dtype, each.shape) == (dtype, shape) for each in arrays)
        if alike and (memory := allocate(len(arrays) * arrays[0].nbytes)) is not None:
            return numpy.stack(arrays, out=numpy.frombuffer(memory, dtype).reshape(-1, *shape))
    return numpy.stack(arrays)


def numpy_collate(batch: Sequence[Any], allocate: Allocate | None = None) -> Any:
    import numpy

    first = batch[0]
    if isinstance(first, (str, bytes)):
        return batch
    if isinstance(first, (numpy.ndarray, numpy.generic, int, float)):
        for sample in batch:  # NumPy would turn them all into strings or objects
            if sample is None or isinstance(sample, (str, bytes)):
                raise ArgumentTypeError(f"collate found {sample!r:.40} in a field of numbers.")
        try:
            return _stack_arrays(batch, allocate) if isinstance(first, numpy.ndarray) else numpy.array(batch)
        except ValueError as error:
            raise UsageError(f"collate expects each array in a batch to be of equal size: {error}") from error
    if isinstance(first, Mapping):
        return {key: numpy_collate([sample[key] for sample in batch], allocate) for key in first}
    if not isinstance(first, Sequence):
        raise ArgumentTypeError(
            f"collate takes arrays, numbers, strings, and dicts or sequences of them, but found a "
            f"{type(first).__name__}. Convert it with .map(), or pass collate_fn."
        )
    if any(len(sample) != len(first) for sample in batch):
        raise UsageError("collate expects each sequence in a batch to be of equal size. Pad them first.")
    columns = [numpy_collate(column, allocate) for column in zip(*batch, strict=True)]
    return type(first)(*columns) if hasattr(first, "_fields") else columns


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

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        if self.fn is not default_collate or cursor.allocate is None:
            return super()._run(cursor)
        collate, allocate = _implementation(), cursor.allocate
        return map_each(cursor, self.datapipe, lambda batch: collate(batch, allocate))
