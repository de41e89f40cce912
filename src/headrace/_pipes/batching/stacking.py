"""Stacking large arrays as they are made, and not once the batch is full.

Each is then copied while it is still in the processor's cache, and its memory serves for the next.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy

Allocate = Callable[[int], memoryview | None]
_SMALLEST_ROW = 32 << 10
_LARGEST_STACK = 1 << 30  # a batch_size may be far more than the items that will come
_kind = attrgetter("dtype", "shape")


def is_plain(array: Any) -> bool:
    return (
        type(array) is numpy.ndarray
        and array.dtype.kind in "biufc"
        and array.dtype.isnative
        and array.flags.c_contiguous
    )


def empty_stack(count: int, like: Any, allocate: Allocate | None) -> Any:
    memory = allocate(count * like.nbytes) if allocate else None
    if memory is None:
        return numpy.empty((count, *like.shape), like.dtype)
    return numpy.frombuffer(memory, like.dtype).reshape(count, *like.shape)


def stack_alike(arrays: Sequence[Any], allocate: Allocate | None) -> Any:
    """Return the stack of plain arrays of one dtype and shape, or None if they are not that."""
    first = arrays[0]
    if not (is_plain(first) and first.ndim and first.size):
        return None
    if set(map(type, arrays)) != {numpy.ndarray} or len(set(map(_kind, arrays))) > 1:
        return None
    stack = empty_stack(len(arrays), first, allocate)
    numpy.concatenate(arrays, out=stack.reshape(-1, *first.shape[1:]))  # numpy.stack has a loop in Python
    return stack


class RowStacker:
    """The stacks of one batch, one for each field that holds large arrays."""

    def __init__(self, batch_size: int, allocate: Allocate | None) -> None:
        self._batch_size, self._allocate = batch_size, allocate
        self._fields: dict[tuple[Any, ...], tuple[Any, list[Any]]] = {}  # the stack, and its rows so far

    def __bool__(self) -> bool:
        return bool(self._fields)

    def place(self, sample: Any, field: tuple[Any, ...] = ()) -> Any:
        """Return ``sample`` with each large array replaced by its copy in the stack."""
        kind = type(sample)
        if kind is dict:
            return {key: self.place(value, (*field, key)) for key, value in sample.items()}
        if kind is tuple:
            return tuple([self.place(value, (*field, index)) for index, value in enumerate(sample)])
        if not is_plain(sample) or not _SMALLEST_ROW <= sample.nbytes <= _LARGEST_STACK // self._batch_size:
            return sample
        if field not in self._fields:
            self._fields[field] = empty_stack(self._batch_size, sample, self._allocate), []
        stack, rows = self._fields[field]
        if (sample.dtype, sample.shape) != (stack.dtype, stack.shape[1:]):
            return sample
        rows.append(row := stack[len(rows)])
        row[...] = sample
        return row

    def stack_of(self, arrays: Sequence[Any]) -> Any:
        """Return the stack whose rows are just these arrays, or None."""
        for stack, rows in self._fields.values():
            if len(rows) == len(arrays) and all(
                row is array for row, array in zip(rows, arrays, strict=True)
            ):
                return stack[: len(rows)]
        return None
