"""TFRecord files as dicts of tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentError, warn
from headrace._core.imports import is_installed, require
from headrace._core.marks import Mark
from headrace._core.pipe import IterDataPipe
from headrace._core.settings import Limits
from headrace._core.traits import READER
from headrace._io.formats.tfrecord import (
    RecordChecksumError,
    RecordError,
    crc32c,
    payloads,
    uncompressed_records,
)
from headrace._io.streams.source import Source
from headrace._io.streams.stream import rest_of
from headrace._pipes.arguments import stated_length
from headrace._pipes.readers.reading import Reading, named_stream, read_each

Example = dict[str, Any]
_BLOCK_BYTES = 64 << 10


def _library(module: str) -> Any:
    return require(module, extra="tfrecord", purpose="TFRecordLoader")


class TFRecordLoader(IterDataPipe[Example]):
    """Yields a dict for each ``Example`` or ``SequenceExample`` in each file. Checksums are verified.

    A file may be compressed, as with TensorFlow's GZIP or ZLIB.
    Numbers come as 1-D tensors, or as NumPy arrays if torch is not installed; bytes come as a list.
    ``spec`` maps the names to keep to ``(shape, dtype)``, of which either may be None. A shape may
    have one -1, and without a dtype the values come as nested lists. ``length`` is what ``len()`` reports.

    >>> file = bytes.fromhex("0f000000000000006d532b090a0d0a0b0a016e12061a040a020102f180d647")
    >>> records = IterableWrapper([("a.tfrecord", io.BytesIO(file))]).load_from_tfrecord()
    >>> [record["n"].tolist() for record in records]
    [[1, 2]]
    """

    _traits = READER
    __len__ = stated_length

    def __init__(
        self,
        datapipe: IterDataPipe[Any],
        spec: Mapping[str, tuple[Sequence[int] | None, Any] | None] | None = None,
        length: int = -1,
    ) -> None:
        _library("numpy")
        crc32c()
        for name, wanted in (spec or {}).items():
            if wanted is not None and not (isinstance(wanted, (tuple, list)) and len(wanted) == 2):
                raise ArgumentError(f"spec[{name!r}] must be (shape, dtype), but it is {wanted!r}.")
        self.datapipe = datapipe
        self.spec = spec
        self.length = length
        self._limits = Limits.from_environment()
        self._tensors = is_installed("torch")

    def _run(self, cursor: Cursor) -> Iterator[Example]:
        def begin(item: Any, position: Mark) -> Reading[Example]:
            name, stream = named_stream(item, self)
            source = uncompressed_records(rest_of(stream), self._limits)
            blocks = self._blocks(source, position or (0, 0), cursor.failed)
            return Reading(
                name, blocks, source.stamp, lambda at, _, index: f"{name}, record {at[1] + index + 1:,}"
            )

        return read_each(cursor, self.datapipe, begin)

    def _blocks(
        self, source: Source, position: Mark, failed: Callable[[Exception], None]
    ) -> Iterator[tuple[Mark, list[Example]]]:
        """Yield blocks of examples. A position is a record's offset, and how many come before it."""
        from headrace._io.formats.tf_example import parse

        wrap = _library("torch").from_numpy if self._tensors else lambda array: array
        read = partial(parse, wrap=wrap, wanted=self.spec)
        (start, number), block = position, list[Example]()
        try:
            for offset, payload in payloads(source, start, self._limits):
                if block and offset - position[0] >= _BLOCK_BYTES:
                    yield position, block
                    block = []
                if not block:
                    position = offset, number
                number += 1
                example = self._example(payload, read, source.name, number)
                if isinstance(example, dict):
                    block.append(example)
                else:
                    ready, block = block, []
                    yield position, ready
                    warn(str(example))
                    failed(example)
        except Exception as error:
            yield position, block  # the sound records before the damage
            if isinstance(error, RecordError) and not hasattr(error, "__notes__"):  # else failed() raised it
                warn(str(error))
            raise
        yield position, block
        source.release()

    def _example(
        self, payload: bytes | None, read: Callable[[bytes], Example], name: str, number: int
    ) -> Example | Exception:
        if payload is None:
            return RecordChecksumError(f"{name}: record {number:,} fails its checksum. Fetch the file again.")
        try:
            example = read(payload)
        except (ValueError, IndexError) as error:
            return RecordError(
                f"{name}: record {number:,} is no valid Example or SequenceExample ({error}). "
                "Check what wrote it."
            )
        for key, wanted in (self.spec or {}).items():
            if key not in example:
                return RecordError(f"{name}: record {number:,} is missing the key {key!r}. Check spec.")
            try:
                example[key] = example[key] if wanted is None else _fitted(example[key], *wanted)
            except (ValueError, TypeError, RuntimeError) as error:
                return RecordError(
                    f"{name}: {key!r} of record {number:,} does not fit spec's {wanted}: {error}."
                )
        return example


def _fitted(value: Any, shape: Sequence[int] | None, dtype: Any) -> Any:
    if dtype is None or dtype in (bytes, str):
        return value if shape is None else _nested(list(_leaves(value)), tuple(shape))
    if isinstance(value, list) and value and isinstance(value[0], (bytes, list)):
        raise TypeError("it holds bytes, whose dtype is None")
    if type(dtype).__module__ == "torch":
        torch = _library("torch")
        if isinstance(value, list):
            value = torch.stack(value) if value else torch.empty(0)
        value = value.to(dtype)
    else:
        numpy = _library("numpy")
        arrays = [numpy.asarray(each) for each in value] if isinstance(value, list) else value
        value = numpy.asarray(arrays).astype(dtype, copy=False)
    return value if shape is None else value.reshape(tuple(shape))


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for part in value:
            yield from _leaves(part)
    else:
        yield from [value] if isinstance(value, bytes) else value.tolist()


def _nested(leaves: list[Any], shape: tuple[int, ...]) -> Any:
    if shape.count(-1) == 1 and (known := -prod(shape)) > 0:
        shape = tuple(len(leaves) // known if size == -1 else size for size in shape)
    if prod(shape) != len(leaves) or min(shape, default=0) < 0:
        raise ValueError(f"cannot reshape {len(leaves)} values")
    if len(shape) <= 1:
        return leaves if shape else leaves[0]
    step = prod(shape[1:])
    return [_nested(leaves[row * step : (row + 1) * step], shape[1:]) for row in range(shape[0])]
