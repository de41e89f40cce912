"""Padding the fields of a batch to one shape, and finding those that need it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from numbers import Number
from typing import TYPE_CHECKING, Any, TypeAlias

from headrace._core.errors import ArgumentError, ArgumentTypeError, UsageError
from headrace._pipes.batching.token_rows import IGNORED

if TYPE_CHECKING:
    from headrace._pipes.batching.stacking import Allocate

Pad: TypeAlias = "float | Mapping[Any, Pad]"
_BESIDE_IDS = {
    "labels": IGNORED,
    "token_type_ids": 0,
    "position_ids": 0,
    "segment_ids": 0,
    "special_tokens_mask": 1,
}
Field: TypeAlias = tuple[Any, ...]  # the keys and positions that lead to it


def checked_pad(pad: Any) -> Pad:
    if isinstance(pad, Mapping):
        return {key: checked_pad(value) for key, value in pad.items()}
    value = pad.item() if getattr(pad, "ndim", None) == 0 else pad
    if not isinstance(value, (int, float)):
        raise ArgumentTypeError(f"pad must be a number, or a dict of fields and numbers, not {pad!r:.80}.")
    return value


def ragged_error(batch: Sequence[Any], field: Field = (), top: Field = ()) -> UsageError | None:
    """Return an error that names the first field whose size differs between samples, if there is one."""
    first = batch[0]
    if isinstance(first, Mapping):
        keys = [key for key in first if all(isinstance(each, Mapping) and key in each for each in batch)]
    elif is_array(first) or _is_sequence(first):
        sizes = [_shape(each) for each in batch]
        if odd := next((number for number, size in enumerate(sizes) if size and size != sizes[0]), 0):
            return _unequal(batch, top or field, f"sample 0 has {sizes[0]} and sample {odd} has {sizes[odd]}")
        keys = list(range(len(first))) if all(map(_is_sequence, batch)) and not _is_flat(first) else []
        top = top or (field if _is_numbers(first) else ())
    else:
        return None
    errors = (ragged_error([each[key] for each in batch], (*field, key), top) for key in keys)
    return next(filter(None, errors), None)


def _unequal(batch: Sequence[Any], field: Field, sizes: str) -> UsageError:
    pad = "0"
    for key in reversed(field):
        pad = f"{{{key!r}: {pad}}}"
    advice = f"Pad it with .collate(pad={pad})" if all(map(_can_pad, batch)) else "Convert it with .map()"
    return UsageError(
        f"collate needs {_name(field)} to be of equal size throughout a batch, but {sizes}. {advice}, "
        "or pass collate_fn."
    )


class Padding:
    """Collates one batch. It pads the fields that ``pad`` covers, and hands the others to ``stack``."""

    def __init__(
        self, stack: Callable[[Sequence[Any]], Any], allocate: Allocate | None, lengths: bool, torch: Any
    ) -> None:
        self._stack, self._allocate, self._lengths, self._torch = stack, allocate, lengths, torch

    def collate(self, batch: Sequence[Any], pad: Pad | None, field: Field = ()) -> Any:
        first = batch[0]
        if pad is not None and _is_padded(batch, pad):
            padded, lengths = self._padded(batch, pad, field)
            return (padded, lengths) if self._lengths else padded
        if pad is not None and isinstance(first, Mapping):
            pads = _pads(first.keys(), pad, batch, field)
            if not isinstance(pad, Mapping) and "input_ids" in pads:
                pads = {key: _beside_ids(key, pad) for key in pads}
            return self._dict(batch, pads, field)
        if (
            pad is not None
            and _is_sequence(first)
            and all(_is_sequence(each) and len(each) == len(first) for each in batch)
        ):
            pads = _pads(range(len(first)), pad, batch, field)
            columns = [self.collate([each[at] for each in batch], pads[at], (*field, at)) for at in pads]
            return type(first)(*columns) if hasattr(first, "_fields") else columns
        if isinstance(pad, Mapping):
            raise ArgumentError(
                f"pad names fields in {_name(field)}, but found {first!r:.60}. Give a number."
            )
        try:
            return self._stack(batch)
        except RuntimeError as error:
            raise ragged_error(batch, field) or error from None

    def _dict(self, batch: Sequence[Any], pads: dict[Any, Pad | None], field: Field) -> dict[Any, Any]:
        collated: dict[Any, Any] = {}
        for key, pad in pads.items():
            column = [sample[key] for sample in batch]
            if pad is None or not _is_padded(column, pad):
                collated[key] = self.collate(column, pad, (*field, key))
                continue
            collated[key], lengths = self._padded(column, pad, (*field, key))
            if self._lengths:
                if (name := f"{key}_lengths") in pads:
                    raise UsageError(
                        f"collate would put the lengths of {key!r} in {name!r}, which the samples have already. "
                        "Rename that field, or pass lengths=False."
                    )
                collated[name] = lengths
        return collated

    def _padded(self, column: Sequence[Any], pad: Any, field: Field) -> tuple[Any, Any]:
        """Return the padded stack, and each sample's length, or its shape if it has several axes."""
        import numpy

        arrays = [_as_array(each, field) for each in column]
        # An empty list has no type of its own, nor does it tell how many axes the field has.
        telling = [array for array, each in zip(arrays, column, strict=True) if is_array(each) or each]
        axes = {array.ndim for array in telling} or {1}
        if len(axes) > 1 or 0 in axes:
            raise UsageError(
                f"collate cannot pad {_name(field)}, which has {min(axes)} axes in one sample and {max(axes)} in "
                "another. Give them the same number with .map()."
            )
        ndim = axes.pop()
        shapes = [tuple(array.shape) if array.ndim == ndim else (0,) * ndim for array in arrays]
        shape = (len(arrays), *map(max, zip(*shapes, strict=True)))
        if all(isinstance(array, numpy.ndarray) for array in arrays):
            stack = self._empty_array(shape, telling or [numpy.asarray(pad)], pad, field)
        else:
            arrays = list(map(self._as_tensor, arrays))
            stack = self._empty_tensor(shape, list(map(self._as_tensor, telling)), pad, field)
        if ndim > 1:
            stack[...] = pad
        for row, (array, sizes) in enumerate(zip(arrays, shapes, strict=True)):
            if all(sizes):
                stack[(row, *map(slice, sizes))] = array
            if ndim == 1:
                stack[row, sizes[0] :] = pad
        lengths = numpy.array([sizes[0] for sizes in shapes] if ndim == 1 else shapes, numpy.int64)
        return (self._as_tensor(stack), self._as_tensor(lengths)) if self._torch else (stack, lengths)

    def _as_tensor(self, array: Any) -> Any:
        if self._torch.is_tensor(array):
            return array
        return self._torch.from_numpy(
            array if array.flags.writeable and array.flags.c_contiguous else array.copy()
        )

    def _empty_array(self, shape: tuple[int, ...], arrays: list[Any], pad: float, field: Field) -> Any:
        import numpy

        from headrace._pipes.batching.stacking import empty_stack

        dtype = numpy.result_type(*{array.dtype for array in arrays})
        _check_fit(pad, dtype, dtype.kind, numpy, field)
        like = numpy.broadcast_to(numpy.empty((), dtype), shape[1:])
        return empty_stack(shape[0], like, self._allocate if like.size else None)

    def _empty_tensor(self, shape: tuple[int, ...], tensors: list[Any], pad: float, field: Field) -> Any:
        torch, dtype = self._torch, tensors[0].dtype
        for other in {tensor.dtype for tensor in tensors} - {dtype}:
            dtype = torch.promote_types(dtype, other)
        kind = "b" if dtype is torch.bool else "f" if dtype.is_floating_point or dtype.is_complex else "i"
        _check_fit(pad, dtype, kind, torch, field)
        size = torch.Size(shape).numel() * dtype.itemsize
        is_plain = size and all(tensor.is_cpu and not tensor.requires_grad for tensor in tensors)
        if is_plain and self._allocate and (memory := self._allocate(size)) is not None:
            return torch.frombuffer(memory, dtype=dtype).view(shape)
        return torch.empty(shape, dtype=dtype, device=tensors[0].device)


def _pads(keys: Any, pad: Pad, batch: Sequence[Any], field: Field) -> dict[Any, Pad | None]:
    """Return the padding of each of a sample's fields. Those that ``pad`` names must be there, and fit for it."""
    if not isinstance(pad, Mapping):
        return dict.fromkeys(keys, pad)
    names = getattr(batch[0], "_fields", ())
    pad = {names.index(key) if key in names else key: value for key, value in pad.items()}
    for key in pad:
        if key not in keys:
            raise ArgumentError(
                f"pad names the field {key!r}, but the samples have only {list(keys)!r:.200}."
            )
        value = batch[0][key]
        if not (_can_pad(value) or isinstance(value, (Mapping, tuple))):
            raise ArgumentTypeError(
                f"collate pads arrays, tensors and lists of numbers, but {_name((*field, key))} is "
                f"{value!r:.60}. Decode or tokenize it first, or leave it out of pad."
            )
    return {key: pad.get(key) for key in keys}


def _beside_ids(key: Any, pad: float) -> float:
    """Return the padding of a field beside ``input_ids``. With the token's id, a model would learn or attend to it."""
    return _BESIDE_IDS.get(key, 0 if str(key).endswith("mask") else pad)


def _check_fit(pad: float, dtype: Any, kind: str, library: Any, field: Field) -> None:
    """Raise if ``pad`` would become another value, as -100 does in unsigned ids."""
    if kind == "b":
        fits = pad in (0, 1)
    elif kind in "iu":
        fits = pad % 1 == 0 and library.iinfo(dtype).min <= pad <= library.iinfo(dtype).max
    else:
        fits = not float(library.finfo(dtype).max) < abs(pad) < float("inf")
    if not fits:
        raise ArgumentError(
            f"collate cannot pad {_name(field)} with {pad}, which its type, {dtype}, cannot hold. Convert it "
            "with .map(), or give each field its own value, as in pad={'name': 0}."
        )


def _as_array(value: Any, field: Field) -> Any:
    import numpy

    if is_tensor(value):
        return value
    try:
        array = numpy.asarray(value)
    except ValueError:  # its rows differ in length
        array = None
    if array is None or array.dtype.kind not in "biufc" or isinstance(value, (bytes, bytearray)):
        raise ArgumentTypeError(
            f"collate pads arrays, tensors and lists of numbers with rows of one length, but {_name(field)} has "
            f"{value!r:.60}. Convert it with .map(). To pad several lists apart, put them in a tuple or a dict."
        )
    return array


def _is_padded(column: Sequence[Any], pad: Pad) -> bool:
    """Say whether a field is padded. That goes by its type, so that batches of equal lengths look like the rest."""
    return not isinstance(pad, Mapping) and _can_pad(
        next((each for each in column if not isinstance(each, list) or each), [])
    )


def _can_pad(value: Any) -> bool:
    return value.ndim > 0 if is_array(value) else _is_numbers(value)


def _is_numbers(value: Any) -> bool:
    """Say whether it is a list of numbers, or of such lists. A tuple is a record, whose fields are apart."""
    if not isinstance(value, list):
        return False
    return _is_flat(value) or all(map(_is_numbers, value))


def _is_flat(values: Sequence[Any]) -> bool:
    numpy = sys.modules.get("numpy")
    scalar = (Number, numpy.bool_) if numpy else Number
    return all(issubclass(kind, scalar) for kind in set(map(type, values)))


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_array(value: Any) -> bool:
    """Say whether it is a tensor or a NumPy array, without importing either library."""
    return is_tensor(value) or isinstance(value, getattr(sys.modules.get("numpy"), "ndarray", ()))


def _is_sequence(value: Any) -> bool:
    return isinstance(value, (list, tuple))


def _shape(value: Any) -> str | None:
    if is_array(value):
        return f"the shape {tuple(value.shape)}"
    return f"the length {len(value)}" if _is_sequence(value) else None


def _name(field: Field) -> str:
    return "the field " + "".join(f"[{key!r}]" for key in field) if field else "each sample"
