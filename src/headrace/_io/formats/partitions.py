"""Hive partitions: columns whose values are in the names of a file's folders, as in ``t/label=cat/0.parquet``."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import unquote

from headrace._core.errors import ArgumentError
from headrace._core.imports import require

_NULL = "__HIVE_DEFAULT_PARTITION__"
_WROTE_NULL_AS_A_WORD = re.compile(r"DuckDB(?! version)|DuckDB version v(0|1\.[0-4])\.")
_URL = re.compile(r"(\w+)://[^/]*([^?]*)")


class FolderColumns:
    """Adds to a file's rows the columns that its folders name. A column that the file stores keeps its values.

    Attributes:
        values: Those of the folders' columns that are asked for.
    """

    def __init__(self, name: str, columns: Sequence[str] | None, written_by: Callable[[], str]) -> None:
        self.name, self._columns = name, columns
        self.found = partitions_of(name, written_by)
        self.values = {key: value for key, value in self.found.items() if columns is None or key in columns}

    def names(self, stored: Sequence[str]) -> list[str]:
        """Return all the names of a row, in order, given those that were read from the file."""
        names = list(dict.fromkeys([*stored, *self.values]))
        if self._columns is None:
            return names
        asked = []
        for column in self._columns:
            if not (found := [name for name in names if f"{column}.".startswith(f"{name}.")]):
                raise self.no_column(column, stored)
            asked += [column] if column in found else found
        return list(dict.fromkeys([*asked, *names]))

    def no_column(self, column: str, stored: Sequence[str]) -> ArgumentError:
        known = ", ".join(dict.fromkeys([*stored, *self.found]))
        return ArgumentError(f"{self.name} has no column {column!r}. It has: {known}.")

    def add_to_table(self, table: Any) -> Any:
        if not (added := [key for key in self.values if key not in table.column_names]):
            return table
        arrow, stored = require("pyarrow", extra="parquet", purpose="Reading tables"), table.column_names
        for key in added:
            column = arrow.repeat(arrow.scalar(self.values[key], arrow.string()), table.num_rows)
            table = table.append_column(key, column)
        return table if self._columns is None else table.select(self.names(stored))


def partitions_of(name: str, written_by: Callable[[], str]) -> dict[str, str | None]:
    """Return the columns of the unbroken run of ``key=value`` folders that ends at this file, outermost first.

    Values stay text. A path states no type, and one guessed from a value would differ between files.
    ``written_by`` returns the name of the program that wrote the file.
    """
    url = _URL.match(name)
    is_escaped_twice = url is not None and url[1].lower() in ("http", "https")
    found: list[tuple[str, str | None]] = []
    for folder in reversed((url[2] if url else name.replace(os.sep, "/")).split("/")[:-1]):
        if folder in ("", "."):
            continue
        key, *values = (_unescaped(folder) if is_escaped_twice else folder).split("=")
        if not key or len(values) != 1:  # writers escape a value's own "="
            break
        is_null = values == [_NULL] or (values == ["NULL"] and _WROTE_NULL_AS_A_WORD.match(written_by()))
        found.append((_unescaped(key), None if is_null else _unescaped(values[0])))
    return dict(reversed(found))


def partition_folders(name: str) -> list[str]:
    """Return the names of folders, safe on any system, in which a copy of this file has the same columns."""
    found = partitions_of(name, written_by=str)
    return [f"{_escaped(key)}={_NULL if value is None else _escaped(value)}" for key, value in found.items()]


def _escaped(text: str) -> str:
    return re.sub(r'[\x00-\x1f<>:"|?*/\\%=]|[. ]$', lambda sign: f"%{ord(sign[0]):02X}", text)


def _unescaped(text: str) -> str:
    return unquote(text, errors="surrogateescape")
