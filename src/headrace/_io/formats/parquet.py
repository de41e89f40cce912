"""Parquet files, a row group at a time. pyarrow decodes; this module decides which bytes are read.

No thread of pyarrow's is used unless asked for, so a forked worker cannot wait for one that is gone.
"""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate, count
from typing import Any

from headrace._core.errors import HeadraceError, ReadError
from headrace._core.imports import require
from headrace._core.settings import Limits
from headrace._io.formats.parquet_batches import batches
from headrace._io.formats.partitions import FolderColumns
from headrace._io.placeholders import HEAD, why_placeholder
from headrace._io.remote.ranges import fetch_ahead
from headrace._io.streams.layers import damaged
from headrace._io.streams.source import (
    BLOCK,
    Source,
    is_read_by_ranges,
    measured_size,
)
from headrace._io.streams.spool import with_random_access

_LOCAL_BUFFER, _REMOTE_BUFFER = BLOCK // 4, 8 * BLOCK  # for each column
_MOST_FETCHED = 128 * BLOCK  # a larger row group is fetched a buffer at a time

_REFUSALS = (OSError, UnicodeError, IndexError, OverflowError)  # of bad files, beside pyarrow's own types


class ParquetError(ReadError, ValueError):
    """A Parquet file is truncated or corrupt, or is not one."""


class ParquetFile:
    """Reads the footer at once. Use it from one thread at a time.

    Attributes:
        row_counts: How many rows each row group has.
        written_by: The program that wrote it.
    """

    def __init__(
        self, source: Source, columns: Sequence[str] | None, limits: Limits, name: str | None = None
    ) -> None:
        """``name`` is the path or URL under which the file was listed, if that is not the source's."""
        parquet = require("pyarrow.parquet", extra="parquet", purpose="Reading Parquet")
        self.name, self._columns = source.name, columns
        source = source if is_read_by_ranges(source) else with_random_access(source, limits)
        self._bytes = _Bytes(source)
        with self._explaining():
            self._file = parquet.ParquetFile(
                self._bytes,
                buffer_size=_REMOTE_BUFFER if source.remote else _LOCAL_BUFFER,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            self._metadata = metadata = self._file.metadata
            self.row_counts: list[int] = [
                metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)
            ]
            self.written_by: str = metadata.created_by or ""
            self._folders = FolderColumns(name or self.name, columns, lambda: self.written_by)
            if columns is not None and self._folders.values:
                in_folders = self._folders.values.keys() - self._file.schema_arrow.names
                self._columns = [column for column in columns if column not in in_folders]
            self._leaves = self._chosen_leaves()

    def tables(self, groups: Iterable[int], *, use_threads: bool = False) -> Iterator[Any]:
        """Yield a ``pyarrow.Table`` for each of these row groups. The next ones are fetched meanwhile."""
        arrow = _arrow()
        with self._explaining():
            for group in self._fetching(groups):
                try:
                    table = self._file.read_row_group(group, self._columns, use_threads=use_threads)
                except arrow.ArrowException as error:
                    if not (self.row_counts[group] and _is_beyond_arrow(error)):
                        raise
                    table = arrow.Table.from_batches(self._batches(group))
                self._check_count(group, table.num_rows)
                yield self._folders.add_to_table(table)

    def stored_batches(self) -> Iterator[Any]:
        """Yield all the rows, a few at a time, without the folders' columns."""
        with self._explaining():
            for group in self._fetching(group for group, rows in enumerate(self.row_counts) if rows):
                found = 0
                for batch in self._batches(group):
                    found += batch.num_rows
                    yield batch
                self._check_count(group, found)

    def records(self, table: Any) -> list[dict[str, Any]]:
        """Return the rows of a table or a batch of this file's."""
        try:
            records: list[dict[str, Any]] = table.to_pylist()
        except (ValueError, OverflowError, LookupError) as error:
            raise ParquetError(
                f"{self.name} has a value that is corrupt, or that Python has no type for: {error}. "
                "Leave its column out with columns=, or read tables with load_parquet_as_df."
            ) from error
        return records

    def blocks(self, first: int = 0, stop: int | None = None) -> Iterator[tuple[int, list[dict[str, Any]]]]:
        """Yield the records from row ``first`` on and before ``stop``, a few at a time, after the first's number."""
        starts = [0, *accumulate(self.row_counts)]
        stop = starts[-1] if stop is None else stop
        groups = [group for group, end in enumerate(starts[1:]) if min(end, stop) > max(first, starts[group])]
        with self._explaining():
            for group in self._fetching(groups):
                row = starts[group]
                for batch in self._batches(group):
                    skip, is_cut = max(0, first - row), stop < starts[group + 1]
                    if skip < batch.num_rows:
                        rows = batch[skip : stop - row if is_cut else None]
                        yield row + skip, self.records(self._folders.add_to_table(rows))
                    row += batch.num_rows
                    if is_cut and row >= stop:
                        return
                self._check_count(group, row - starts[group])

    def _batches(self, group: int) -> Iterator[Any]:
        return batches(self._file, group, self._columns, self._leaves)

    def _check_count(self, group: int, found: int) -> None:
        if found != self.row_counts[group]:
            raise self._damaged(f"Row group {group} has {found:,} of {self.row_counts[group]:,} rows.")

    def _chosen_leaves(self) -> Sequence[int]:
        """Return the numbers of the stored columns, of which a nested column has several."""
        if self._columns is None:
            return range(self._metadata.num_columns)
        schema, known = self._file.schema, self._file.schema_arrow.names
        paths = [f"{schema.column(leaf).path}." for leaf in range(len(schema))]
        leaves: set[int] = set()
        for column in self._columns:
            below = [leaf for leaf, path in enumerate(paths) if path.startswith(f"{column}.")]
            if not below or not any(f"{column}.".startswith(f"{name}.") for name in known):
                raise self._folders.no_column(column, known)
            leaves.update(below)
        return sorted(leaves)

    def _chunks(self, group: int) -> list[Any]:
        """Return the metadata of the chosen columns in this row group.

        pyarrow aborts the process if it is asked for metadata that is encrypted or invalid. Its reader raises
        instead, and looks at all of it before the first page. So a read is begun first, and stopped there.
        """
        with suppress(_Stopped), self._bytes.stopping():
            next(self._file.reader.iter_batches(1, [group], list(self._leaves), use_threads=False), None)
        return list(map(self._metadata.row_group(group).column, self._leaves))

    def _fetching(self, groups: Iterable[int]) -> Iterator[int]:
        """Yield each group once its chunks are at hand."""
        source = self._bytes.source
        plan = [(group, self._spans(group) if source.remote else []) for group in groups]
        take, numbers = fetch_ahead([(source, *span) for _, spans in plan for span in spans]), count()
        for group, spans in plan:
            self._bytes.fetched = [(start, take(next(numbers))) for start, _ in spans]
            yield group
            self._bytes.fetched = []

    def _spans(self, group: int) -> list[tuple[int, int]]:
        spans = [
            (min(chunk.dictionary_page_offset or page, page), chunk.total_compressed_size)
            for chunk in self._chunks(group)
            if (page := chunk.data_page_offset) and chunk.num_values
        ]
        return spans if sum(size for _, size in spans) <= _MOST_FETCHED else []

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (HeadraceError, MemoryError):
            raise
        except Exception as error:
            # pyarrow may reword what a read raised, and a lost connection is no sign of damage.
            failure, self._bytes.failure = self._bytes.failure, None
            if failure is None and not isinstance(error, (_arrow().ArrowException, *_REFUSALS)):
                raise
            raise failure or self._explained(error) from error

    def _explained(self, error: Exception) -> ReadError:
        cause = f"{str(error).strip().rstrip('. ')}."
        if "ncrypt" in cause or "ecrypt" in cause:
            return damaged(
                "unsupported",
                f"{self.name} is encrypted, wholly or in some columns. Decrypt it first, or name only "
                "columns that are not encrypted in columns=.",
            )
        if _is_beyond_arrow(error):
            return damaged(
                "unsupported",
                f"{self.name} has something that pyarrow {_arrow().__version__} cannot read: {cause} "
                "Upgrade pyarrow, leave the column out with columns=, or write the file again.",
            )
        return self._damaged(cause)

    def _damaged(self, cause: str) -> ParquetError:
        with suppress(OSError):
            if problem := why_placeholder(self.name, self._bytes.source.read_fully(0, HEAD)):
                return ParquetError(problem)
        return ParquetError(
            f"{self.name} is truncated, corrupt or no Parquet file: {cause} Fetch it again, "
            "or leave it out by a pattern such as *.parquet."
        )


def _arrow() -> Any:
    return require("pyarrow", extra="parquet", purpose="Reading Parquet")


def _is_beyond_arrow(error: Exception) -> bool:
    """Say whether pyarrow lacks a feature, or room: no one array holds over 2 GiB."""
    lacks = isinstance(error, (NotImplementedError, _arrow().ArrowCapacityError))
    return lacks or "offset overflow" in str(error)


class _Stopped(Exception):
    """pyarrow asked for bytes while it was to look at metadata only."""


class _Bytes:
    """The file object that pyarrow reads. It takes nothing from the source that was not asked for."""

    closed = _is_stopping = False

    def __init__(self, source: Source) -> None:
        self.source = source
        self.fetched: list[tuple[int, bytes]] = []  # chunks, after their offsets
        self.failure: Exception | None = None
        self._position, self._size = 0, measured_size(source)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    @contextmanager
    def stopping(self) -> Iterator[None]:
        self._is_stopping = True
        try:
            yield
        finally:
            self._is_stopping = False

    def read(self, size: int) -> bytes:
        if self._is_stopping:
            raise _Stopped
        try:
            data = self._read_at(self._position, size)
        except Exception as error:
            self.failure = error
            raise
        self._position += len(data)
        return data

    def _read_at(self, offset: int, size: int) -> bytes:
        if not self.source.remote:
            return self.source.read_fully(offset, size)
        for start, chunk in self.fetched:
            if start <= offset <= start + len(chunk) - size:
                return chunk[offset - start : offset - start + size]
        return self.source.read_range(offset, size)
