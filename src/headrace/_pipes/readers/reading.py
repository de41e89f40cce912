"""What every reader of files shares: one file in, many records out, resumable between any two.

A reader parses a *block* of records at a time, and says at which position each block begins. The
records then pass at C speed, and the list's iterator keeps the count.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, compress
from operator import length_hint
from typing import Any, Generic, NamedTuple, NoReturn, TypeAlias, TypeVar

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentTypeError, CheckpointError
from headrace._core.marks import Mark
from headrace._core.parts import Part, is_taker, shared_part
from headrace._io.streams.local import open_local
from headrace._io.streams.source import Source
from headrace._io.streams.stream import Stream, as_stream
from headrace._pipes.readers.open_ahead import can_look_ahead, open_ahead

T = TypeVar("T")
PathLike: TypeAlias = str | os.PathLike[str]


class Reading(NamedTuple, Generic[T]):
    """One file, being read.

    Attributes:
        name: The file's name.
        blocks: ``(position, records)`` pairs. A position is plain data, from which the reader can begin
            again with the first of those records. It need not cut the blocks alike the second time.
        stamp: See ``Source.stamp``.
        locate: Takes a block's position, its records and an index. Returns the place of that record
            for error notes, such as ``"a.txt, line 3"``.
        is_part: The records are only those of the part that was asked for.
    """

    name: str
    blocks: Iterator[tuple[Mark, list[T]]]
    stamp: Callable[[], str | None]
    locate: Callable[[Mark, list[T], int], str]
    is_part: bool = False


def read_each(
    cursor: Cursor, source: Iterable[Any], begin: Callable[..., Reading[T]], *, finds_parts: bool = False
) -> Iterator[T]:
    """Yield the records of each item of ``source``. ``begin`` takes the item and a position or None.

    Lanes that share a file take turns at its records. With ``finds_parts``, ``begin`` also gets this lane's
    ``Part`` of such a file, and may read just that. Whether it does must depend on the content alone.
    """
    return chain.from_iterable(_blocks(cursor, source, begin, finds_parts))


def _blocks(
    cursor: Cursor, source: Iterable[Any], begin: Callable[..., Reading[T]], finds_parts: bool
) -> Iterator[Iterator[T]]:
    # The input's mark before this file, the records given from it, and how to get back among them.
    mark, resume_at, route = cursor.saved_or((None, 0, {}))
    ahead = can_look_ahead(cursor, source)
    files, upstream = open_ahead(cursor, source, mark) if ahead else cursor.open(source, mark)
    # What save() and where() read. They must not hold the reading itself, or it could not be dropped.
    name, stamp, locate = "", None, None
    position: Mark = None
    records: list[T] = []
    remaining: Iterator[T] = iter(records)
    before = 0  # records of this file in earlier blocks

    def save() -> Mark:
        if stamp is None or not (index := len(records) - length_hint(remaining)):
            return mark, resume_at, route
        return mark, before + index, {"at": position, "skip": index, "stamp": stamp()}

    def where() -> str | None:
        index = len(records) - length_hint(remaining)
        return locate(position, records, index - 1) if locate and index else name or upstream.where()

    def part_of_record() -> Part | None:
        part = upstream.part()
        return part and part.of_member(before + len(records) - length_hint(remaining) - 1)

    cursor.save, cursor.where, cursor.occasion = save, where, lambda error: (mark, str(error))
    cursor.part, takes_parts = part_of_record, is_taker(cursor.pipe)
    for item in files:
        part = shared_part(upstream.part()) if takes_parts else None
        try:
            skip = route.get("skip", 0)
            before = resume_at - skip
            asked = (part,) if part and finds_parts else ()
            name, blocks, stamp, locate, is_part = begin(item, route.get("at"), *asked)
            turns = part.turns(resume_at) if part and not is_part else None
            if route and route["stamp"] is not None and stamp() not in (None, route["stamp"]):
                file = getattr(stamp, "__self__", None)
                if not (isinstance(file, Source) and file.former_stamp() == route["stamp"]):
                    raise changed_since_checkpoint(name)
            for start, block in blocks:
                if skip < len(block):
                    position, records, remaining = start, block, iter(block)
                    remaining.__setstate__(skip)  # type: ignore[attr-defined]
                    yield remaining if turns is None else compress(remaining, turns)
                    records = []
                before, skip = before + len(block), max(0, skip - len(block))
            if skip:
                raise changed_since_checkpoint(name)
        except Exception as error:
            cursor.failed(error)
        mark, resume_at, route, name, stamp = upstream.save(), 0, {}, "", None
    if route:
        raise changed_since_checkpoint("The file being read")


def changed_since_checkpoint(name: str, what: str = "the file") -> CheckpointError:
    return CheckpointError(
        f"{name} has changed since the checkpoint, so the place in it is lost. "
        f"Restore {what}, or start the epoch afresh."
    )


def fail(error: Exception) -> NoReturn:
    """Raise ``error``. It takes the place of ``cursor.failed`` where nothing may be skipped."""
    raise error


def named_data(item: Any, step: object) -> tuple[str, Any]:
    """Return ``(name, data)`` for such a pair, or for a path, which is opened."""
    if isinstance(item, (tuple, list)) and len(item) == 2:
        name, data = item
        if isinstance(name, (str, os.PathLike)):
            return os.fspath(name), data
    elif isinstance(item, (str, os.PathLike)):
        path = os.fspath(item)
        return path, Stream(open_local(path))
    raise ArgumentTypeError(
        f"{type(step).__name__} takes paths or (name, stream) pairs, but got {repr(item)[:80]}."
    )


def named_stream(item: Any, step: object) -> tuple[str, Stream]:
    """Like ``named_data``, with the data as a binary stream."""
    name, data = named_data(item, step)
    return name, as_stream(name, data)
