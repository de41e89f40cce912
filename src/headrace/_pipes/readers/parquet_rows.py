"""Parquet files as records."""

from __future__ import annotations

from typing import TYPE_CHECKING

from headrace._core.parts import WHOLE, Part
from headrace._core.traits import Replay
from headrace._io.streams.source import Source
from headrace._pipes.readers.rows import Blocks, RowReader

if TYPE_CHECKING:
    from headrace._index.formats.base import Format


class ParquetParser(RowReader):
    """Yields a dict for each row of each Parquet file, or with ``return_path``, ``(name, dict)``.

    Only ``columns`` are read, by ranges if the file is remote, and a dot picks a field of a struct. The values
    are those of pyarrow's ``to_pylist``. Folders such as ``label=cat`` right above a file are columns too, with
    text as their values. A resume decodes the current row group again.

    >>> import pyarrow, pyarrow.parquet
    >>> pyarrow.parquet.write_table(pyarrow.table({"n": [1, 2], "s": ["a", "b"]}), "a.parquet")
    >>> list(hr.files("a.parquet").parse_parquet(["s"]))
    [{'s': 'a'}, {'s': 'b'}]
    """

    _traits = RowReader._traits._replace(replay=Replay("bounded", "the current row group"))
    _needs = "pyarrow.parquet", "parse_parquet"

    def _blocks(self, name: str, source: Source, position: int | None, part: Part | None) -> Blocks:
        from headrace._io.formats.parquet import ParquetFile

        file = ParquetFile(source, self.columns, self._limits, name)
        rows = (part or WHOLE).of(sum(file.row_counts))
        return file.blocks(position or rows.start, rows.stop)

    def _index_format(self) -> Format:
        from headrace._index.formats.parquet import Tables

        return Tables(self.columns, self.return_path, self._limits)
