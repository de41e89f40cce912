"""Batches of samples into arrays."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeAlias

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentError, ArgumentTypeError, UsageError
from headrace._core.imports import is_installed, require
from headrace._core.pipe import IterDataPipe
from headrace._core.traits import Traits
from headrace._pipes.batching.attention_boundaries import collate_packed, is_packed_row
from headrace._pipes.batching.batch import Batcher, DataChunk
from headrace._pipes.batching.padding import Pad, Padding, checked_pad, ragged_error
from headrace._pipes.transforms.mapping import MAPPER, Mapper, map_each

if TYPE_CHECKING:
    from headrace._pipes.batching.stacking import Allocate, RowStacker

_FLAT = frozenset({int, float, bool, str, bytes})


class KeysDifferError(UsageError, KeyError):
    """The samples of a batch do not all have the same keys."""

    __str__ = UsageError.__str__  # KeyError's would put the message in quotes


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack the samples field by field: into tensors if torch is installed, else into NumPy arrays."""
    return _collate(batch, None, None)


def _collate(batch: Sequence[Any], allocate: Allocate | None, rows: RowStacker | None) -> Any:
    if is_packed_row(_checked(batch)[0]):
        return collate_packed(batch, lambda samples: _implementation()(samples, allocate, rows))
    try:
        return _implementation()(batch, allocate, rows)
    except RuntimeError:
        if ragged := ragged_error(batch):
            raise ragged from None
        raise


class PaddingCollate:
    """The function of ``collate(pad=)``."""

    def __init__(self, pad: Pad, lengths: bool) -> None:
        self.pad, self.lengths = checked_pad(pad), bool(lengths)

    def __call__(self, batch: Sequence[Any], allocate: Allocate | None = None) -> Any:
        if is_packed_row(_checked(batch)[0]):
            raise UsageError("The rows of pack_tokens have one length already. Call .collate() without pad.")
        stack = _implementation()
        torch = sys.modules["torch"] if stack is _torch_collate else None
        padding = Padding(lambda column: stack(column, allocate, None), allocate, self.lengths, torch)
        return padding.collate(batch, self.pad)


def _checked(batch: Sequence[Any], field: str = "") -> Sequence[Any]:
    """Return ``batch`` if its samples have the same keys at every depth. Stacking goes by the first's alone."""
    first = batch[0]
    if isinstance(first, (list, tuple)):
        if not _FLAT.issuperset(map(type, first)):
            for index, column in enumerate(zip(*batch, strict=False)):  # stacking reports unequal lengths
                _checked(column, f"{field}[{index}]")
    elif isinstance(first, Mapping):
        keys = first.keys()
        for number, sample in enumerate(batch):
            if not (type(sample) is dict or isinstance(sample, Mapping)) or sample.keys() != keys:
                raise _keys_differ(first, sample, number, field)
        for key, value in first.items():
            if isinstance(value, (list, tuple, Mapping)):
                _checked([sample[key] for sample in batch], f"{field}[{key!r}]")
    return batch


def _keys_differ(first: Mapping[Any, Any], other: Any, number: int, field: str) -> KeysDifferError:
    keys = other if isinstance(other, Mapping) else ()
    missing = [key for key in first if key not in keys]
    odd, has, lacks = (
        (missing, 0, number) if missing else ([key for key in keys if key not in first], number, 0)
    )
    names = ", ".join(f"{field}[{key!r}]" for key in odd[:5]) or f"a dict at {field or 'its top'}"
    origin = f" ({other['__key__']}, beside {first.get('__key__')})" if "__key__" in keys else ""
    return KeysDifferError(
        f"collate needs the same keys in every sample, but sample {has} of the batch has {names} and sample "
        f"{lacks} does not{origin}. Fill it in or remove it with .map(), or pass collate_fn."
    )


@cache
def _implementation() -> Callable[[Sequence[Any], Allocate | None, RowStacker | None], Any]:
    if is_installed("torch"):
        require("torch.utils.data", extra="torch", purpose="collate")
        return _torch_collate
    require("numpy", extra="numpy", purpose="collate, without torch,")
    return numpy_collate


def _torch_collate(batch: Sequence[Any], allocate: Allocate | None, rows: RowStacker | None) -> Any:
    torch = sys.modules["torch"]
    collating = torch.utils.data._utils.collate  # where torch's manual says that these two are
    usual = collating.default_collate_fn_map

    def stack(tensors: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
        first = tensors[0]
        alike = all(
            _is_plain(each) and (each.dtype, each.shape) == (first.dtype, first.shape) for each in tensors
        )
        if alike and allocate and (memory := allocate(len(tensors) * first.nbytes)) is not None:
            return torch.stack(
                tensors, out=torch.frombuffer(memory, dtype=first.dtype).view(-1, *first.shape)
            )
        return usual[torch.Tensor](tensors, collate_fn_map=collate_fn_map)

    handlers = {**usual, torch.Tensor: stack} if allocate else dict(usual)
    if "numpy" in sys.modules:
        from headrace._pipes.batching.stacking import stack_alike

        array = sys.modules["numpy"].ndarray
        is_torchs_own = getattr(usual[array], "__module__", "") == collating.__name__  # or a user's

        def adopt(arrays: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
            stacked = rows.stack_of(arrays) if rows else None
            if stacked is None and is_torchs_own:
                if allocate is not None or rows is not None:
                    stacked = stack_alike(arrays, allocate)
                if stacked is None:  # torch refuses a flipped view, such as image[:, ::-1]
                    arrays = [each.copy() if _is_flipped(each) else each for each in arrays]
            if stacked is None:
                return usual[array](arrays, collate_fn_map=collate_fn_map)
            return torch.from_numpy(stacked)

        handlers[array] = adopt
    return collating.collate(batch, collate_fn_map=handlers)


def _is_flipped(array: Any) -> bool:
    return min(getattr(array, "strides", ()), default=0) < 0


def _is_plain(tensor: Any) -> bool:
    torch = sys.modules["torch"]
    if type(tensor) is not torch.Tensor or not tensor.is_cpu or tensor.layout != torch.strided:
        return False
    return not (tensor.requires_grad or tensor.is_quantized or tensor.is_nested) and tensor.is_contiguous()


def _stack_arrays(arrays: Sequence[Any], allocate: Allocate | None, rows: RowStacker | None) -> Any:
    import numpy

    from headrace._pipes.batching.stacking import stack_alike

    if rows and (stack := rows.stack_of(arrays)) is not None:
        return stack
    stack = stack_alike(arrays, allocate)
    return numpy.stack(arrays) if stack is None else stack


def numpy_collate(
    batch: Sequence[Any], allocate: Allocate | None = None, rows: RowStacker | None = None
) -> Any:
    import numpy

    first = batch[0]
    if isinstance(first, (str, bytes)):
        return batch
    if isinstance(first, (numpy.ndarray, numpy.generic, int, float)):
        for sample in batch:  # NumPy would turn them all into strings or objects
            if sample is None or isinstance(sample, (str, bytes)):
                raise ArgumentTypeError(f"collate found {sample!r:.40} in a field of numbers.")
        try:
            if isinstance(first, numpy.ndarray):
                return _stack_arrays(batch, allocate, rows)
            return numpy.array(batch)
        except ValueError as error:
            raise UsageError(f"collate expects each array in a batch to be of equal size: {error}") from error
    if isinstance(first, Mapping):
        return {key: numpy_collate([sample[key] for sample in batch], allocate, rows) for key in first}
    if not isinstance(first, Sequence):
        raise ArgumentTypeError(
            f"collate takes arrays, numbers, strings, and dicts or sequences of them, but found a "
            f"{type(first).__name__}. Convert it with .map(), or pass collate_fn."
        )
    if any(len(sample) != len(first) for sample in batch):
        raise UsageError("collate expects each sequence in a batch to be of equal size. Pad them first.")
    columns = [numpy_collate(column, allocate, rows) for column in zip(*batch, strict=True)]
    return type(first)(*columns) if hasattr(first, "_fields") else columns


class Collator(Mapper[Any]):
    """Applies ``collate_fn``, or else ``conversion``, to each batch.

    By default it stacks each field: into tensors if torch is installed, else into NumPy arrays. Strings stay a
    list. Samples whose keys differ, at any depth, are an error.

    Args:
        pad: A number with which to fill up every array, tensor and list of numbers, at the end of each axis, to
            the batch's largest. It must fit the field's type. Beside ``input_ids``, ``labels`` gets -100, and
            masks, positions and token types get 0. Or a dict with a number for each field that is to be padded:
            a tuple's fields go by position, and nested fields take nested dicts.
        lengths: With ``pad``, give the true lengths too. Those of a dict's field ``x`` are in ``x_lengths``,
            and anything else becomes the pair ``(padded, lengths)``. With several axes, they are the whole
            shapes. Pass False for ``model(**batch)``.

    >>> [batch["x"].tolist() for batch in IterableWrapper([{"x": 1}, {"x": 2}]).batch(2).collate()]
    [[1, 2]]
    >>> (batch,) = IterableWrapper([{"x": [1, 2]}, {"x": [3]}]).batch(2).collate(pad=0)
    >>> batch["x"].tolist(), batch["x_lengths"].tolist()
    ([[1, 2], [3, 0]], [2, 1])
    """

    _traits = MAPPER

    def __init__(
        self,
        datapipe: IterDataPipe[Any],
        conversion: Callable[[Any], Any] = default_collate,
        collate_fn: Callable[[Any], Any] | None = None,
        *,
        pad: float | Mapping[Any, Any] | None = None,
        lengths: bool = True,
    ) -> None:
        fn = conversion if collate_fn is None else collate_fn
        if pad is not None and fn is not default_collate:
            raise ArgumentError("collate takes either pad or a function of your own, not both.")
        if pad is not None:
            require("numpy", extra="numpy", purpose="collate(pad=)")
        super().__init__(datapipe, fn if pad is None else PaddingCollate(pad, lengths))
        if fn is default_collate:
            _implementation()  # now, so that a missing package is reported and forked workers have it

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        if isinstance(self.fn, PaddingCollate):
            return map_each(cursor, self.datapipe, partial(self.fn, allocate=cursor.allocate))
        if self.fn is not default_collate:
            return super()._run(cursor)
        allocate, source = cursor.allocate, self.datapipe
        if type(source) is Batcher and source.wrapper_class is DataChunk:
            return map_each(cursor, _StackingBatcher(source, allocate), partial(_finished, allocate))
        return map_each(cursor, source, lambda batch: _collate(batch, allocate, None))

    def _arguments(self) -> list[object]:
        if isinstance(self.fn, PaddingCollate):
            return [f"pad={self.fn.pad}"]
        return [] if self.fn is default_collate else [self.fn]


_Filled: TypeAlias = tuple[
    list[Any], "RowStacker | Callable[..., Any] | None"
]  # samples, and what stacks them


def _finished(allocate: Allocate | None, filled: _Filled) -> Any:
    batch, stacker = filled
    if not callable(stacker):
        return _collate(batch, allocate, stacker)
    stack = stacker(batch, allocate)
    return sys.modules["torch"].from_numpy(stack) if _implementation() is _torch_collate else stack


class _StackingBatcher(IterDataPipe[_Filled]):
    """Stands in for a ``Batcher`` during a run, with the same marks, and stacks large arrays as they come."""

    _traits = Traits()

    def __init__(self, batcher: Batcher[Any], allocate: Allocate | None) -> None:
        self.batcher, self.allocate = batcher, allocate

    def _run(self, cursor: Cursor) -> Iterator[_Filled]:
        own: list[Callable[..., Any]] = []  # the input's own way to stack its items, if it has one
        idle, allocate = cursor.may_idle(), self.allocate
        items, size = cursor.through(self.batcher.datapipe, stack_by=own.append), self.batcher.batch_size
        for first in items:
            rest, rows = islice(items, size - 1), None
            if "numpy" in sys.modules and not own and not (idle.is_set and idle.holds()):
                from headrace._pipes.batching.stacking import RowStacker

                rows = RowStacker(size, allocate)
                first = rows.place(first)
            batch = DataChunk([first, *(map(rows.place, rest) if rows else rest)])
            if len(batch) < size and self.batcher.drop_last:
                return
            yield batch, own[0] if own else rows
            del first, batch, rows  # or shared memory would be held while the next batch is made
