"""Arrow IPC streams and files, a batch at a time. Each batch is validated before any value is taken from it."""

from __future__ import annotations

import io
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from headrace._core.errors import HeadraceError, ReadError
from headrace._core.imports import require
from headrace._core.settings import Limits
from headrace._io.compression.codecs import decoded
from headrace._io.formats.arrow.messages import BATCH, SCHEMA, Malformed, Messages
from headrace._io.formats.parquet_batches import expanded_size
from headrace._io.formats.partitions import FolderColumns
from headrace._io.placeholders import HEAD, refuse_placeholder
from headrace._io.streams.source import BLOCK, Source

_BLOCK_ROWS, _BLOCK_BYTES = 1024, 4 * BLOCK


class ArrowError(ReadError, ValueError):
    """An Arrow file is truncated or corrupt, or is not one."""


class ArrowFile:
    """The rows of a stream or a file, compressed or not. ``name`` is the one under which it was listed."""

    def __init__(self, source: Source, columns: Sequence[str] | None, limits: Limits, name: str) -> None:
        self._arrow = require("pyarrow", extra="parquet", purpose="Reading Arrow")
        self.name, self._columns = name, columns
        source = decoded(source, limits)
        refuse_placeholder(name, source.read_fully(0, HEAD))
        self._messages = Messages(source, limits)
        self._folders = FolderColumns(name, columns, str)

    def count(self) -> int:
        """Return the number of rows. Only the headers of batches are read."""
        with self._explaining():
            return sum(message.rows for message in self._messages if message.kind == BATCH)

    def stored_batches(self, first: int = 0, stop: int | None = None) -> Iterator[Any]:
        """Yield the rows from ``first`` on and before ``stop``, a few at a time, without the folders' columns."""
        feed, row = _Feed(), 0
        with self._explaining():
            for message in self._messages:
                if message.kind != BATCH:
                    feed.put(message.header, self._messages.body(message))
                    if message.kind == SCHEMA:
                        options = self._arrow.ipc.IpcReadOptions(use_threads=False)
                        reader = self._arrow.ipc.open_stream(feed, options=options)
                        self._check_names(reader.schema)
                    continue
                start = max(0, first - row)
                end = message.rows if stop is None else min(message.rows, stop - row)
                if start < end:
                    feed.put(message.header, self._messages.body(message))
                    batch = self._chosen(reader.read_next_batch())
                    size = sum(map(expanded_size, batch.columns))
                    step = max(1, min(_BLOCK_ROWS, _BLOCK_BYTES * message.rows // max(1, size)))
                    yield from (batch.slice(at, min(step, end - at)) for at in range(start, end, step))
                row += message.rows
                if stop is not None and row > stop:
                    return

    def blocks(self, first: int = 0, stop: int | None = None) -> Iterator[tuple[int, list[dict[str, Any]]]]:
        """Yield the same rows as lists of records, each after the number of its first."""
        for batch in self.stored_batches(first, stop):
            yield first, self.records(self._folders.add_to_table(batch))
            first += batch.num_rows

    def records(self, batch: Any) -> list[dict[str, Any]]:
        try:
            records: list[dict[str, Any]] = batch.to_pylist()
        except (self._arrow.ArrowException, ValueError, ArithmeticError, LookupError) as error:
            raise ArrowError(
                f"{self.name} has a value that is corrupt, or that Python has no type for: {error}. "
                "Leave its column out with columns=."
            ) from error
        return records

    def _check_names(self, schema: Any) -> None:
        for column in self._columns or ():
            if column not in self._folders.values and not self._has(schema, column):
                raise self._folders.no_column(column, schema.names)
        names = [name for name in schema.names if self._columns is None or _below(name, self._columns)]
        if twice := len(set(names)) < len(names) and max(names, key=names.count):
            raise ArrowError(f"{self.name} has two columns called {twice!r}. Leave them out with columns=.")

    def _has(self, fields: Any, path: str) -> bool:
        return any(
            path == field.name or (self._arrow.types.is_struct(field.type) and self._has(field.type, rest))
            for field in fields
            for rest in _below(field.name, [path])
        )

    def _chosen(self, batch: Any) -> Any:
        """Return the columns that are asked for, validated."""
        if self._columns is not None:
            names = batch.schema.names
            asked = (at for path in self._columns for at, name in enumerate(names) if _below(name, [path]))
            batch = batch.select(list(dict.fromkeys(asked)))
        batch.validate(full=True)
        for at, name in enumerate(batch.schema.names if self._columns else ()):
            batch = batch.set_column(at, name, self._pruned(batch.column(at), _below(name, self._columns)))
        return batch

    def _pruned(self, array: Any, paths: list[str]) -> Any:
        """Return a struct with only the fields on these paths. An empty path stands for all."""
        if "" in paths or not self._arrow.types.is_struct(array.type):
            return array
        kept = {
            field.name: self._pruned(array.field(at), below)
            for at, field in enumerate(array.type)
            if (below := _below(field.name, paths))
        }
        return self._arrow.StructArray.from_arrays(list(kept.values()), list(kept), mask=array.is_null())

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (HeadraceError, MemoryError):
            raise
        except NotImplementedError as error:
            raise ArrowError(
                f"{self.name} is corrupt, or has something that pyarrow {self._arrow.__version__} cannot read: "
                f"{str(error).rstrip('. ')}. Upgrade pyarrow, or write the file again."
            ) from error
        except (Malformed, self._arrow.ArrowException, OSError, ValueError, LookupError) as error:
            if getattr(error, "errno", None):  # the disk's, where pyarrow's have no number
                raise
            raise ArrowError(
                f"{self.name} is truncated, corrupt or no Arrow file: {str(error).rstrip('. ')}. "
                "Fetch it again, or leave it out by a pattern such as *.arrow."
            ) from error


def _below(name: str, paths: Sequence[str] | None) -> list[str]:
    """Return the rest of each dotted path that begins with ``name``."""
    return [path[len(name) + 1 :] for path in paths or () if f"{path}.".startswith(f"{name}.")]


class _Feed:
    """The file object that pyarrow reads: the messages that were put in, and no others."""

    closed = False

    def __init__(self) -> None:
        self._waiting: deque[io.BytesIO] = deque()

    def put(self, *pieces: bytes) -> None:
        self._waiting.extend(map(io.BytesIO, pieces))

    def read(self, size: int) -> bytes:
        while size and self._waiting:
            if data := self._waiting[0].read(size):
                return data
            self._waiting.popleft()
        return b""
