"""The base of the readers whose files hold numbered rows with named columns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, TypeAlias

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentError, ArgumentTypeError
from headrace._core.imports import require
from headrace._core.marks import Mark
from headrace._core.parts import WHOLE, Part
from headrace._core.pipe import IterDataPipe
from headrace._core.settings import Limits
from headrace._core.traits import READER
from headrace._io.streams.source import Source
from headrace._io.streams.stream import rest_of
from headrace._pipes.arguments import settings
from headrace._pipes.readers.reading import Reading, named_stream, read_each

Blocks: TypeAlias = Iterator[tuple[int, list[Any]]]  # each with the number of its first row, from 0


class RowReader(IterDataPipe[Any]):
    """Yields a dict for each row of each file, or ``(name, dict)``. A subclass defines ``_blocks``."""

    _traits = READER._replace(indexable=True)
    _settings = settings("columns", "return_path")
    _unit: ClassVar[str] = "row"
    _needs: ClassVar[tuple[str, str] | None] = None  # a module of pyarrow, and the method that needs it

    def __init__(
        self,
        source_datapipe: IterDataPipe[Any],
        columns: str | Iterable[str] | None = None,
        *,
        return_path: bool = False,
    ) -> None:
        if self._needs is not None:
            require(self._needs[0], extra="parquet", purpose=self._needs[1])
        self.source_datapipe = source_datapipe
        self.columns = None if columns is None else _column_list(columns)
        self.return_path = return_path
        self._limits = Limits.from_environment()

    def _blocks(self, name: str, source: Source, position: int | None, part: Part | None) -> Blocks:
        """Return the rows of ``part`` of a file, or of all of it, from ``position`` on."""
        raise NotImplementedError

    def _finds_parts_of(self, source: Source) -> bool:
        return True

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        return self._rows(cursor, lambda source: True)

    def _rows(self, cursor: Cursor, is_data: Callable[[Source], bool]) -> Iterator[Any]:
        def begin(item: Any, position: Mark, part: Part = WHOLE) -> Reading[Any]:
            name, stream = named_stream(item, self)
            if not is_data(source := rest_of(stream)):
                return Reading(name, iter(()), lambda: None, lambda *_: name)
            is_part, unit = part.is_as_listed and self._finds_parts_of(source), self._unit

            def blocks() -> Blocks:
                for row, records in self._blocks(name, source, position, part if is_part else None):
                    yield row, [(name, record) for record in records] if self.return_path else records
                stream.close()

            return Reading(
                name, blocks(), source.stamp, lambda row, _, at: f"{name}, {unit} {row + at + 1:,}", is_part
            )

        return read_each(cursor, self.source_datapipe, begin, finds_parts=True)


def _column_list(columns: str | Iterable[str]) -> list[str]:
    names = list(columns) if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]
    if not all(isinstance(name, str) for name in names):
        raise ArgumentTypeError(f"columns must be the names of columns, not {columns!r}.")
    if not names:
        raise ArgumentError("columns names no column. Pass None to read them all.")
    return list(dict.fromkeys(sorted(names) if isinstance(columns, (set, frozenset)) else names))
