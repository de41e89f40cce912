"""Rows and Parquet files as pyarrow tables."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentError, ArgumentTypeError
from headrace._core.imports import require
from headrace._core.marks import Mark
from headrace._core.pipe import IterDataPipe
from headrace._core.settings import Limits
from headrace._core.traits import READER, Traits
from headrace._io.streams.source import Source
from headrace._io.streams.stream import rest_of
from headrace._pipes.arguments import check_sizes, settings
from headrace._pipes.readers.reading import Reading, named_stream, read_each


def _arrow() -> Any:
    return require("pyarrow", extra="parquet", purpose="Making tables")


def _schema(dtype: Any) -> Any:
    try:
        return None if dtype is None else _arrow().schema(dtype)
    except (TypeError, ValueError) as error:
        raise ArgumentTypeError(f"dtype must be a pyarrow schema or struct type, not {dtype!r}.") from error


def _check_arguments(dtype: Any, device: str) -> None:
    _arrow()
    _schema(dtype)
    if device not in ("", "cpu"):
        raise ArgumentError(f"Tables are held in main memory, so device must be '' or 'cpu', not {device!r}.")


class DataFrameMaker(IterDataPipe[Any]):
    """Yields a ``pyarrow.Table`` for every ``dataframe_size`` rows, which are dicts, tuples or single values.

    ``dtype`` is a pyarrow schema, and ``dtype_generator`` a function that returns one. Without a schema
    the types are inferred for each table, and ``columns`` names the fields of tuples. ``device`` must be the CPU.

    >>> rows = IterableWrapper([(1, "a"), (2, "b"), (3, "c")])
    >>> [table.to_pydict() for table in rows.dataframe(2, columns=["n", "s"])]
    [{'n': [1, 2], 's': ['a', 'b']}, {'n': [3], 's': ['c']}]
    """

    _traits = Traits()
    _settings = settings("dataframe_size")

    def __init__(
        self,
        source_dp: IterDataPipe[Any],
        dataframe_size: int = 1000,
        dtype: Any = None,
        dtype_generator: Callable[[], Any] | None = None,
        columns: Sequence[str] | None = None,
        device: str = "",
    ) -> None:
        _check_arguments(dtype, device)
        check_sizes(dataframe_size=dataframe_size)
        self.source_dp = source_dp
        self.dataframe_size = dataframe_size
        self.dtype = dtype
        self.dtype_generator = dtype_generator
        self.columns = columns
        self.device = device

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        items = cursor.through(self.source_dp)
        schema = _schema(self.dtype_generator() if self.dtype_generator else self.dtype)
        while rows := list(islice(items, self.dataframe_size)):
            try:
                yield _table(rows, schema, self.columns)
            except Exception as error:
                cursor.failed(error)


def _table(rows: list[Any], schema: Any, columns: Sequence[str] | None) -> Any:
    arrow, names = _arrow(), list(columns or ()) if schema is None else schema.names
    if all(isinstance(row, Mapping) for row in rows):
        names = names or list(dict.fromkeys(chain.from_iterable(rows)))
        values: list[Any] = [[row.get(name) for row in rows] for name in names]
    else:
        rows = [row if isinstance(row, (tuple, list)) else (row,) for row in rows]
        names = names or getattr(rows[0], "_fields", None) or [f"f{place}" for place in range(len(rows[0]))]
        if odd := [row for row in rows if len(row) != len(names)]:
            raise ArgumentError(f"The row {repr(odd[0])[:80]} does not fit the columns {list(names)}.")
        values = list(zip(*rows, strict=True))
    try:
        if schema is None:
            return arrow.table([arrow.array(each) for each in values], names=list(names))
        # Told of an integer type, array() would drop fractions in silence. A cast refuses to.
        types = [
            None if arrow.types.is_integer(kind) and kind != arrow.uint64() else kind for kind in schema.types
        ]
        return arrow.table(list(map(arrow.array, values, types)), names=names).cast(schema)
    except (ValueError, TypeError, OverflowError, NotImplementedError) as error:
        raise ArgumentError(f"Cannot make a table of these rows: {error}. Check them, or dtype.") from error


class ParquetDataFrameLoader(IterDataPipe[Any]):
    """Yields a ``pyarrow.Table`` for each row group of each Parquet file.

    Only ``columns`` are read, or else those of ``dtype``, a pyarrow schema to which each table is cast.
    ``use_threads`` decodes the columns side by side, and ``device`` must be the CPU.

    >>> import pyarrow, pyarrow.parquet
    >>> pyarrow.parquet.write_table(pyarrow.table({"n": [1, 2, 3]}), "a.parquet", row_group_size=2)
    >>> [table.to_pydict() for table in IterableWrapper(["a.parquet"]).load_parquet_as_df()]
    [{'n': [1, 2]}, {'n': [3]}]
    """

    _traits = READER

    def __init__(
        self,
        source_dp: IterDataPipe[Any],
        dtype: Any = None,
        columns: Sequence[str] | None = None,
        device: str = "",
        use_threads: bool = False,
    ) -> None:
        _check_arguments(dtype, device)
        self.source_dp = source_dp
        self.dtype = dtype
        self.columns = columns
        self.device = device
        self.use_threads = use_threads
        self._limits = Limits.from_environment()

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        return read_each(cursor, self.source_dp, self._begin)

    def _begin(self, item: Any, position: Mark) -> Reading[Any]:
        name, stream = named_stream(item, self)
        source = rest_of(stream)
        blocks = self._row_groups(name, source, position or 0)
        return Reading(name, blocks, source.stamp, lambda group, tables, index: f"{name}, row group {group}")

    def _row_groups(self, name: str, source: Source, first: int) -> Iterator[tuple[int, list[Any]]]:
        from headrace._io.formats.parquet import ParquetFile

        schema = _schema(self.dtype)
        columns = self.columns if self.columns is not None or schema is None else schema.names
        file = ParquetFile(source, columns, self._limits, name)
        tables = file.tables(range(first, len(file.row_counts)), use_threads=self.use_threads)
        for group, table in enumerate(tables, first):
            yield group, [table if schema is None else _cast(name, table, schema)]
        source.release()


def _cast(name: str, table: Any, schema: Any) -> Any:
    try:
        return table.cast(_arrow().schema([schema.field(column) for column in table.column_names]))
    except (KeyError, ValueError, TypeError, NotImplementedError) as error:
        raise ArgumentError(f"The columns of {name} do not fit dtype: {error}.") from error
