"""Documents of any length into rows of one length."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any, Literal, TypeAlias

from headrace._core.cursor import Cursor
from headrace._core.error_notes import up_to
from headrace._core.errors import ArgumentError, ArgumentTypeError
from headrace._core.imports import require
from headrace._core.marks import Mark, check_replay, counted, progress, replay
from headrace._core.pipe import IterDataPipe
from headrace._core.traits import Buffer, Replay, Traits
from headrace._pipes.arguments import check_sizes
from headrace._pipes.batching.token_documents import document_for_transformers, document_of
from headrace._pipes.batching.token_rows import RowMaker

Piece: TypeAlias = tuple[int, int, int]  # a document's number, and the start and stop in it
_METHODS = ("concat", "best_fit")
_OVERLONG = ("split", "truncate", "drop")


class TokenPacker(IterDataPipe[Any]):
    """Packs documents, each a list or 1-D array of token ids, into rows of ``length`` tokens.

    By default every token comes once. Rows are int64 NumPy arrays, or lists if NumPy is not installed.

    A document may also be a dict of such arrays, all of one length, which gives rows that are dicts. In a field
    named ``labels``, each piece's first value becomes padding, so that it is not predicted from the piece before.
    Every document needs the same fields, and any that is not one integer a token is an error.

    Each lane packs its own documents, and so has its own last row. A resume reads about a row's documents again,
    or with "best_fit" one buffer. Arrays are sliced and not copied, so a document may be a ``numpy.memmap``.

    Args:
        length: The number of tokens in a row.
        method: "concat" joins the documents and cuts wherever a row is full, so only the last is padded.
            "best_fit" cuts only documents longer than a row, and pads what it cannot fill.
        separator: A token to put after each document that is not empty. It goes into ``input_ids`` and
            ``labels``, and any other field repeats its last value.
        pad: The token that fills up a row, or a dict with a value for any field. Unless it is named there,
            ``labels`` gets -100, and any other field 0.
        overlong: What becomes of a document that is longer than a row. "split" cuts it into pieces, "truncate"
            keeps its beginning, and "drop" leaves it out. Its separator counts.
        drop_last: With "concat", drop the last row if it is not full.
        boundaries: Yield dicts of ``input_ids``, ``segment_ids`` (from 1 for the row's documents, 0 for
            padding) and ``position_ids`` (from 0 in each segment). With "transformers", rows instead have
            ``labels`` and all that keeps documents apart in ``model(**batch)``, after ``.batch(n).collate()``:
            ``position_ids``, ``use_cache=False`` and FlashAttention's offsets. Add no ``attention_mask``.
        buffer_size: How many documents "best_fit" arranges at a time.

    >>> documents = IterableWrapper([[1, 2, 3], [4, 5], [6]])
    >>> [row.tolist() for row in documents.pack_tokens(4)]
    [[1, 2, 3, 4], [5, 6, 0, 0]]
    >>> [row.tolist() for row in documents.pack_tokens(4, method="best_fit")]
    [[1, 2, 3, 6], [4, 5, 0, 0]]
    >>> chats = IterableWrapper([{"input_ids": [1, 2], "labels": [1, 2]}, {"input_ids": [3, 4], "labels": [3, 4]}])
    >>> [row["labels"].tolist() for row in chats.pack_tokens(5)]
    [[-100, 2, -100, 4, -100]]
    """

    overlong = "split"  # for pipes that were pickled without it

    def __init__(
        self,
        source_datapipe: IterDataPipe[Any],
        length: int,
        *,
        method: Literal["concat", "best_fit"] = "concat",
        separator: int | None = None,
        pad: int | Mapping[str, int] = 0,
        overlong: Literal["split", "truncate", "drop"] = "split",
        drop_last: bool = False,
        boundaries: bool | Literal["transformers"] = False,
        buffer_size: int = 1000,
    ) -> None:
        if method not in _METHODS:
            raise ArgumentError(f"method must be one of {_METHODS}, not {method!r}.")
        if drop_last and method != "concat":
            raise ArgumentError("drop_last goes with method='concat'. Best fit may pad any row.")
        if overlong not in _OVERLONG:
            raise ArgumentError(f"overlong must be one of {_OVERLONG}, not {overlong!r}.")
        if isinstance(boundaries, str):
            if boundaries != "transformers":
                raise ArgumentError(f"boundaries must be True, False or 'transformers', not {boundaries!r}.")
            require("numpy", extra="numpy", purpose="pack_tokens(boundaries='transformers')")
        self.source_datapipe = source_datapipe
        self.length = _whole("length", length)
        self.method = method
        self.separator = None if separator is None else _whole("separator", separator)
        self.pad = (
            {name: _whole(f"pad[{name!r}]", value) for name, value in pad.items()}
            if isinstance(pad, Mapping)
            else _whole("pad", pad)
        )
        self.overlong = overlong
        self.drop_last = drop_last
        self.boundaries = boundaries
        self.buffer_size = _whole("buffer_size", buffer_size)
        check_sizes(length=length, buffer_size=buffer_size)

    @property
    def _traits(self) -> Traits:
        buffer = Buffer(unit="document") if self.method == "best_fit" else None
        return Traits(regroups=True, buffer=buffer, replay=Replay("bounded", "the documents that it held"))

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        maker = RowMaker(self.length, self.separator, self.pad, self.boundaries, self.overlong)
        return self._concatenated(cursor, maker) if self.method == "concat" else self._fitted(cursor, maker)

    @property
    def _read(self) -> Callable[[Any], Any]:
        return document_for_transformers if self.boundaries == "transformers" else document_of

    def _concatenated(self, cursor: Cursor, maker: RowMaker) -> Iterator[Any]:
        """Yield full rows. The input is marked once a row, so a resume reads that row's documents again."""
        # The offset in the current document, its size, and the input's progress after it.
        start, size, expected, route = cursor.saved_or((0, 0, None, {"mark": None, "documents": 0}))
        mark, marked_at = route["mark"], 0
        documents, upstream = cursor.open(self.source_datapipe, mark)
        documents, read = counted(documents)
        cursor.follow(upstream)

        def save() -> Mark:
            return start, size, progress(upstream.save()), {"mark": mark, "documents": read() - marked_at}

        tokens: Any = ()
        if start:
            replay(documents, route["documents"] - 1, "TokenPacker")
            tokens = self._read(next(documents, ()))
            check_replay([size, expected], [maker.size(tokens), progress(upstream.save())], "TokenPacker")
        cursor.save = save
        free = length = self.length
        following = _checked(cursor, documents, upstream, self._read)
        while tokens is not None:
            size = maker.size(tokens)
            while size - start >= free:
                maker.add(tokens, start, start := start + free)
                yield maker.take()
                free = length
            if start < size:
                maker.add(tokens, start, size)
                free -= size - start
            if start:
                mark, marked_at = upstream.save(), read()
            tokens, start = next(following, None), 0
        mark, marked_at, size = upstream.save(), read(), 0
        if free < length and not self.drop_last:
            yield maker.take()

    def _fitted(self, cursor: Cursor, maker: RowMaker) -> Iterator[Any]:
        """Yield the best-fit rows of one buffer after another. A resume reads only the current one again."""
        # The rows given from this buffer, its tokens in all, and the input's progress after it.
        given, total, expected, route = cursor.saved_or((0, 0, None, {"mark": None}))
        documents, upstream = cursor.open(self.source_datapipe, route["mark"])
        while True:
            cursor.follow(upstream)
            buffer = list(islice(_checked(cursor, documents, upstream, self._read), self.buffer_size))
            cursor.where = up_to(cursor.where)
            sizes, after = list(map(maker.size, buffer)), upstream.save()
            if given:
                check_replay([total, expected], [sum(sizes), progress(after)], "TokenPacker")
            total, expected = sum(sizes), progress(after)
            cursor.save = lambda: (given, total, expected, route)  # noqa: B023
            for row in islice(_best_fit(sizes, self.length), given, None):
                for number, start, stop in row:
                    maker.add(buffer[number], start, stop)
                given += 1
                yield maker.take()
            given, total, route = 0, 0, {"mark": after}
            if len(buffer) < self.buffer_size:
                return
            del buffer

    def _arguments(self) -> list[int]:
        return [self.length]

    def _settings(self) -> dict[str, Any]:
        by_method = "drop_last" if self.method == "concat" else "buffer_size"
        overlong = {} if self.overlong == "split" else {"overlong": self.overlong}
        return self._named("length", "method", "separator", by_method) | overlong


def _whole(name: str, value: Any) -> int:
    if not hasattr(value, "__index__") or not -(1 << 63) <= value < 1 << 63:
        raise ArgumentTypeError(f"{name} must be a 64-bit integer, not {value!r}.")
    return int(value)


def _checked(
    cursor: Cursor, documents: Iterator[Any], upstream: Cursor, read: Callable[[Any], Any]
) -> Iterator[Any]:
    cursor.occasion = lambda error: upstream.save()
    for document in documents:
        try:
            yield read(document)
        except Exception as error:
            cursor.failed(error, document)


def _best_fit(sizes: list[int], length: int) -> Iterator[list[Piece]]:
    """Yield rows in the order of their first documents.

    A long document fills whole rows first. What is left of each goes, longest first, where it fits tightest.
    """
    rests = [size % length for size in sizes]
    rows: list[list[Piece]] = []
    room: list[tuple[int, int]] = []  # the free space and number of each row that has some, sorted
    for number in sorted(filter(rests.__getitem__, range(len(rests))), key=rests.__getitem__, reverse=True):
        rest = rests[number]
        if (place := bisect_left(room, (rest, 0))) < len(room):
            free, row = room.pop(place)
        else:
            free, row = length, len(rows)
            rows.append([])
        rows[row].append((number, sizes[number] - rest, sizes[number]))
        if free > rest:
            insort(room, (free - rest, row))
    led_by = {pieces[0][0]: pieces for pieces in map(sorted, rows)}
    for number, size in enumerate(sizes):
        for stop in range(length, size + 1, length):
            yield [(number, stop - length, stop)]
        if number in led_by:
            yield led_by[number]
