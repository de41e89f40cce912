"""Reading the items of many indexed files by one running number."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any

from headrace._core.seeds import derive
from headrace._index.formats.base import Format, Part
from headrace._io.remote.ranges import fetch_ahead
from headrace._io.streams.source import Source

# Local items are read this many at a time, and their files are then checked once for them all.
_RUN_ITEMS, _RUN_BYTES = 256, 1 << 20


class Catalogue:
    """The items of a pipe's files, numbered in order from the first file to the last.

    Attributes:
        digest: Of the files' names without their folders, and of stamps that survive a copy.
    """

    def __init__(self, kind: Format, parts: Sequence[Part]) -> None:
        self.parts = parts
        pieces = [(part, rows) for part, rows in kind.joined(parts) if rows]
        *self._starts, self.length = accumulate((len(rows) for _, rows in pieces), initial=0)
        # By the result of bisecting: a part, and what to take from an index to get a row of it.
        self._pieces: list[Any] = [None]
        self._pieces += [
            (part, at - rows.start) for at, (part, rows) in zip(self._starts, pieces, strict=True)
        ]
        self._remote = any(part.data.remote for part in parts)
        outline = map(_outline, parts)
        self.digest = f"{derive(*outline):016x}"

    def _row(self, index: int) -> tuple[Part, int]:
        part, first = self._pieces[bisect_right(self._starts, index)]
        return part, index - first

    def item(self, index: int) -> Any:
        part, row = self._row(index)
        return part.item(row)

    def place(self, index: int) -> str:
        part, row = self._row(index)
        return part.place(row)

    def reader(self, indices: Sequence[Any], alone: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Return a function that reads ``indices`` quickly, in order. Other indices and errors go to ``alone``."""
        return self._fetching(indices, alone) if self._remote else self._reading(indices, alone)

    def _reading(self, indices: Sequence[Any], alone: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Return a reader for local files, which reads a run of items at a time."""
        ready: dict[int, tuple[Part, Any, bytes]] = {}
        done = 0

        def read(index: Any) -> Any:
            nonlocal ready, done
            if (found := ready.pop(index, None)) is None:
                try:
                    start = indices.index(index, done, done + _RUN_ITEMS)
                    ready, count = self._run(indices[start : start + _RUN_ITEMS])
                    found, done = ready.pop(index), start + count
                except Exception:  # whichever item is at fault fails by itself
                    found, done = None, done + 1
                if found is None:
                    return alone(index)
            part, detail, data = found
            return part.make(detail, data)

        return read

    def _run(self, indices: Sequence[int]) -> tuple[dict[int, tuple[Part, Any, bytes]], int]:
        """Read the bytes of the first few of ``indices``. Also return how many those are."""
        starts, pieces, length = self._starts, self._pieces, self.length
        ready, touched, room, count = {}, set(), _RUN_BYTES, 0
        for count, index in enumerate(indices, 1):  # noqa: B007
            if 0 <= index < length:
                part, first = pieces[bisect_right(starts, index)]
                offset, size, detail = part.locate(index - first)
                if len(data := part.data.file.read_at(offset, size)) < size:
                    data = part.data.file.read_range(offset, size)
                ready[index] = part, detail, data
                touched.add(part)
                if (room := room - size) < 0:
                    break
        for part in touched:
            part.data.check()
        return ready, count

    def _fetching(self, indices: Sequence[Any], alone: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Return a reader for remote files, which requests the bytes of all the items at once."""
        planned: dict[int, tuple[Part, Any, int]] = {}
        wanted: list[tuple[Source, int, int]] = []
        for index in indices:
            with suppress(Exception):  # it will fail again when it is asked for
                if 0 <= index < self.length and index not in planned:
                    part, row = self._row(index)
                    offset, size, detail = part.locate(row)
                    planned[index] = part, detail, len(wanted)
                    wanted.append((part.data, offset, size))
        take = fetch_ahead(wanted, at_once=True)

        def read(index: Any) -> Any:
            if (found := planned.pop(index, None)) is None:
                return alone(index)
            part, detail, number = found
            return part.make(detail, take(number))

        return read


def _outline(part: Part) -> str:
    # Where metadata or leftovers are no longer rows the others have moved, even if empty ones make up the count.
    moved = " without metadata" if part.facts.get("metadata") or part.facts.get("moved") else ""
    return f"{_base_name(part.origin.name)} {part.facts['stamp']} {part.count}{moved}"


def _base_name(name: str) -> str:
    return (name.partition("?")[0] if "://" in name else name).rpartition("/")[2].rpartition("\\")[2]
