"""Indexes of Parquet files. A row cannot be decoded without its row group, so rows are read from a copy.

If MessagePack has a type for every value, the copy is an array of values for each row. Otherwise it is an
Arrow IPC stream for each few rows, followed by its CRC-32 if the fact ``checked`` is true. For each row, the
index's body has the offset of that array or stream, as a 64-bit number, and its size and the row's place in
it, as 32-bit numbers.

The columns that folders name are not stored, since one file may be reached by several paths.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate, repeat
from struct import Struct
from typing import Any, Protocol

from msgspec import msgpack

from headrace._cache.layout import make_key
from headrace._core.errors import ReadError
from headrace._core.imports import require
from headrace._core.settings import Limits
from headrace._index.formats.base import Format, Location, Part, StoredIndex
from headrace._index.index_file import Facts
from headrace._index.origins import Origin, codecs_over
from headrace._index.writer import IndexWriter
from headrace._io.compression.inflate import crc32
from headrace._io.formats.parquet import ParquetFile
from headrace._io.formats.partitions import FolderColumns

_ROW, _CRC = Struct("<QII"), Struct("<I")
_STREAM_ROWS = 1024
_STREAM_BYTES = 16 << 10
_PLAIN = (
    "null boolean integer float32 float64 string large_string string_view binary large_binary binary_view "
    "fixed_size_binary"
)
_decode = msgpack.Decoder().decode


class _File(Protocol):
    def stored_batches(self) -> Iterator[Any]: ...

    def records(self, table: Any, /) -> list[dict[str, Any]]: ...


class Tables(Format):
    kind = "parquet"

    def __init__(self, columns: list[str] | None, labelled: bool, limits: Limits) -> None:
        self.columns, self.labelled, self.limits = columns, labelled, limits

    def options(self) -> list[Any]:
        return [self.kind, self.columns]

    def opened(self, origin: Origin) -> tuple[_File, int]:
        """Return the file, and how many rows it has."""
        file = ParquetFile(origin.source, self.columns, self.limits, origin.name)
        return file, sum(file.row_counts)

    def written_by(self, origin: Origin) -> str:
        try:
            return ParquetFile(origin.source, None, self.limits).written_by
        finally:
            origin.source.release()

    def build(self, writer: IndexWriter) -> Facts:
        origin = writer.origin
        origin.require_binary()
        file, count = self.opened(origin)
        facts: Facts = {"count": count, "names": None}
        name = make_key(self.kind, codecs_over(origin.source), self.columns)
        writer.copied(name, lambda: self._copy(file, writer, facts), origin.name, anew=True)
        return facts

    def _copy(self, file: _File, writer: IndexWriter, facts: Facts) -> Iterator[bytes]:
        """Yield the copy's bytes, and write the index meanwhile."""
        size = done = 0
        encode = msgpack.Encoder().encode
        for batch in file.stored_batches():
            values = _rows(file, batch)  # in either form, a value that cannot be read fails the build
            if not done and all(_is_plain(field.type) for field in batch.schema):
                facts["names"] = batch.schema.names
            if facts["names"] is not None:
                pieces = list(map(encode, values))
                sizes = list(map(len, pieces))
                rows = map(_ROW.pack, accumulate(sizes, initial=size), sizes, repeat(0))
                writer.index.write(b"".join(rows))
            else:
                pieces, start, facts["checked"] = [], size, True
                for piece, count in _streams(batch):
                    writer.index.write(b"".join(_ROW.pack(start, len(piece), row) for row in range(count)))
                    pieces.append(piece)
                    start += len(piece)
            yield (block := b"".join(pieces))
            size, done = size + len(block), done + batch.num_rows
            writer.reached(writer.origin.size * done // facts["count"])

    def open(self, stored: StoredIndex) -> Part:
        return _RowPart(self, stored)


def _arrow() -> Any:
    return require("pyarrow", extra="parquet", purpose="Reading Parquet")


def _rows(file: _File, batch: Any) -> Iterator[tuple[Any, ...]]:
    """Return each row's values as a tuple, since making dicts would take longer than all the rest."""
    try:
        columns = [column.to_pylist() for column in batch.columns]
    except Exception:
        file.records(batch)  # fails too, and says why
        raise
    return zip(*columns, strict=True) if columns else repeat((), batch.num_rows)


def _is_plain(kind: Any) -> bool:
    """Say whether MessagePack can store every value of this Arrow type."""
    types = _arrow().types
    if types.is_struct(kind):
        return all(_is_plain(field.type) for field in kind)
    if any(
        getattr(types, f"is_{name}")(kind) for name in ("list", "large_list", "fixed_size_list", "dictionary")
    ):
        return _is_plain(kind.value_type)
    return any(getattr(types, f"is_{name}", lambda kind: False)(kind) for name in _PLAIN.split())


def _slices(table: Any, size: int) -> Iterator[Any]:
    step = max(1, min(_STREAM_ROWS, size * table.num_rows // max(1, table.nbytes)))
    return (table.slice(start, step) for start in range(0, table.num_rows, step))


def _streams(table: Any) -> Iterator[tuple[bytes, int]]:
    """Yield an Arrow IPC stream with its CRC-32 for each few rows, and how many rows it has."""
    arrow = _arrow()
    # Each stream would repeat a column's whole dictionary.
    columns = [
        column.cast(column.type.value_type) if arrow.types.is_dictionary(column.type) else column
        for column in table.columns
    ]
    for rows in _slices(arrow.table(columns, names=table.schema.names), _STREAM_BYTES):
        sink = arrow.BufferOutputStream()
        with arrow.ipc.new_stream(
            sink, rows.schema, options=arrow.ipc.IpcWriteOptions(use_threads=False)
        ) as writer:
            writer.write_table(rows)
        stream = sink.getvalue().to_pybytes()
        yield stream + _CRC.pack(crc32(stream)), rows.num_rows


class _RowPart(Part):
    def __init__(self, tables: Tables, stored: StoredIndex) -> None:
        super().__init__(stored)
        self._names, self._labelled = self.facts["names"], tables.labelled
        self._ipc, self._checked = _arrow().ipc, self.facts.get("checked")
        self._folders = FolderColumns(
            self.origin.name, tables.columns, lambda: tables.written_by(self.origin)
        )
        self._template: dict[str, Any] | None = None  # a row's names in order, if folders add any

    def locate(self, row: int) -> Location:
        return _ROW.unpack_from(self._index.view or self._index.load(), _ROW.size * row)

    def make(self, detail: int, data: bytes) -> Any:
        try:
            record = self._record(detail, data)
        except (ValueError, OSError) as error:
            raise ReadError(
                f"The cached copy of {self.origin.name} is damaged ({error}). Run: headrace cache prune --damaged"
            ) from error
        if self._template is None:
            names = self._folders.names(list(record))
            added = {name: self._folders.values.get(name) for name in names}
            self._template = added if len(names) > len(record) else {}
        if self._template:
            record = self._template | record
        return (self.origin.label, record) if self._labelled else record

    def _record(self, row: int, data: bytes) -> dict[str, Any]:
        if self._names is not None:
            return dict(zip(self._names, _decode(data), strict=True))
        # A damaged stream can crash pyarrow, even in its validate().
        if self._checked and _CRC.pack(crc32(data[: -_CRC.size])) != data[-_CRC.size :]:
            raise ValueError("a checksum does not match")
        options = self._ipc.IpcReadOptions(use_threads=False)
        rows = self._ipc.open_stream(data, options=options).read_all().slice(row, 1)
        values = (column.to_pylist()[0] for column in rows.columns)
        return dict(zip(rows.schema.names, values, strict=True))

    def place(self, row: int) -> str:
        return f"{self.origin.name}, row {row + 1:,}"
