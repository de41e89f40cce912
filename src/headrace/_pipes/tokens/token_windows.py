"""Reads windows of the tokens of many files, laid end to end."""

from __future__ import annotations

import os
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from hashlib import blake2b
from typing import Any, TypeAlias

import numpy

from headrace._core.errors import ArgumentError, ReadError
from headrace._io.remote.ranges import fetch_ahead
from headrace._io.streams.local import FileSource, wait_out_the_tick
from headrace._io.streams.source import Source
from headrace._io.url_names import public_name
from headrace._pipes.batching.stacking import Allocate, empty_stack
from headrace._pipes.tokens.token_listing import TokenFile

Piece: TypeAlias = tuple[int, int, int]  # a file's number, an offset and a size in bytes

_RUN_TOKENS = 1 << 19  # local windows are read this much at a time, and their files then checked once for all
_SOURCES_HELD = 256
DTYPE = numpy.dtype(numpy.int64)


class Windows:
    """The windows of a list of files, by number.

    What is known of each local file is in flat arrays, which forked workers share, since reading them writes
    no reference count. Files are read and not mapped: a mapped file that is cut short, or whose network mount
    fails, kills the process, and a map's page tables grow with the data.

    Attributes:
        length: How many windows there are.
        tokens: How many tokens the files have.
        remainder: How many tokens, at the end of the last file, are in no window.
        digest: Of the files' names without their folders, and of stamps that survive a copy.
    """

    def __init__(self, files: Iterable[TokenFile], width: int, stride: int, pad: int | None) -> None:
        self._width, self._stride, self._pad = width, stride, pad
        self._starts, self._offsets, self._mtimes = array("q", [0]), array("q"), array("q")
        self._paths, self._path_starts = bytearray(), array("q", [0])
        self._others: dict[int, Source] = {}  # the files that are not local
        self._dtypes: list[numpy.dtype[Any]] = []
        digest, dtypes = blake2b(digest_size=8), dict[str, numpy.dtype[Any]]()
        for number, (source, layout, stamp, mtime) in enumerate(files):
            self._starts.append(self._starts[-1] + layout.tokens)
            self._offsets.append(layout.offset)
            self._mtimes.append(mtime)
            self._dtypes.append(dtypes.setdefault(layout.dtype, numpy.dtype(layout.dtype)))
            if isinstance(source, FileSource):
                self._paths += os.fsencode(source.path)
            else:
                self._others[number] = source
            self._path_starts.append(len(self._paths))
            digest.update(os.fsencode(f"{stamp}\0"))
        self.tokens, self.digest = self._starts[-1], digest.hexdigest()
        self.length = max(0, (self.tokens - width) // stride + 1)
        self.remainder = self.tokens - ((self.length - 1) * stride + width if self.length else 0)
        if pad is not None and self.remainder:
            self.length, self.remainder = self.length + 1, 0
        if not self.length:
            raise ArgumentError(
                f"The files have {self.tokens:,} tokens in all, too few for one window of {width:,}. "
                "Check the pattern and length."
            )
        self._is_remote = any(source.remote for source in self._others.values())
        self._local = lru_cache(_SOURCES_HELD)(partial(_local_source, self._paths, self._path_starts))
        wait_out_the_tick(max(self._mtimes))

    def item(self, index: int) -> Any:
        pieces = list(self._pieces(index))
        try:
            data = [self._source(file).read_range(offset, size) for file, offset, size in pieces]
        finally:
            self._check({file for file, _, _ in pieces})
        return self._window(pieces, data)

    def place(self, index: int) -> str:
        file = bisect_right(self._starts, first := index * self._stride) - 1
        return f"{public_name(self._source(file).name)}, token {first - self._starts[file]}"

    def reader(self, indices: Sequence[int], alone: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Return a function that reads ``indices`` quickly, in order. Other indices and errors go to ``alone``."""
        read = self.raw_reader(indices, alone)
        return lambda index: self._ids(read(index)).astype(DTYPE)

    def raw_reader(self, indices: Sequence[int], alone: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Like ``reader``, but a window may come as it is stored, and is only for ``stack``."""
        if self._is_remote:
            return self._fetching(indices, alone)
        return _Ready(indices, max(1, _RUN_TOKENS // self._width), self._run, alone).__getitem__

    def stack(self, windows: Sequence[Any], allocate: Allocate | None) -> Any:
        """Return what ``raw_reader`` gave as one int64 array, with a row for each window."""
        stack = empty_stack(len(windows), numpy.empty(self._width, DTYPE), allocate)
        if set(map(type, windows)) == {bytes}:
            windows = [b"".join(windows)]
        numpy.concatenate(list(map(self._ids, windows)), out=stack.reshape(-1), casting="unsafe")
        return stack

    def _ids(self, raw: Any) -> Any:
        return numpy.frombuffer(raw, self._dtypes[0]) if type(raw) is bytes else raw

    def _run(self, indices: Sequence[int]) -> Iterator[Iterable[tuple[int, Any]]]:
        """Yield, file by file, the windows that lie within one file. Bytes have the first file's dtype."""
        starts, width, stride = self._starts, self._width, self._stride
        for file, inside in self._by_file(sorted(indices)):
            dtype, source = self._dtypes[file], self._source(file)
            base = self._offsets[file] - starts[file] * dtype.itemsize
            step, size = stride * dtype.itemsize, width * dtype.itemsize
            offsets = [base + index * step for index in inside]
            try:
                if isinstance(source, FileSource):
                    data = source.read_each(offsets, size)
                else:
                    data = [source.read_at(offset, size) for offset in offsets]
                self._check([file])
            except OSError:  # each of its windows fails by itself
                continue
            if sum(map(len, data)) != size * len(inside):
                continue
            if dtype is self._dtypes[0] and dtype.itemsize < DTYPE.itemsize:
                yield zip(inside, data, strict=True)
            elif _fit(ids := numpy.ndarray((len(inside), width), dtype, b"".join(data))):
                yield zip(inside, ids, strict=True)

    def _by_file(self, ordered: list[int]) -> Iterator[tuple[int, list[int]]]:
        """Yield each file with the windows that lie within it."""
        at = bisect_left(ordered, 0)
        while at < len(ordered) and ordered[at] < self.length:
            file = bisect_right(self._starts, ordered[at] * self._stride) - 1
            stop = bisect_right(ordered, (self._starts[file + 1] - self._width) // self._stride, at)
            if stop > at:
                yield file, ordered[at:stop]
            at = max(stop, at + 1)

    def _fetching(self, indices: Sequence[int], alone: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Return a reader for remote files, which requests the bytes of all the windows at once."""
        planned: dict[int, tuple[list[Piece], int]] = {}
        wanted: list[tuple[Source, int, int]] = []
        for index in indices:
            if 0 <= index < self.length and index not in planned:
                pieces = list(self._pieces(index))
                planned[index] = pieces, len(wanted)
                wanted += ((self._source(file), offset, size) for file, offset, size in pieces)
        take = fetch_ahead(wanted, at_once=True)

        def read(index: Any) -> Any:
            if (found := planned.pop(index, None)) is None:
                return alone(index)
            pieces, first = found
            data = [take(first + number) for number in range(len(pieces))]
            self._check({file for file, _, _ in pieces})
            return self._window(pieces, data)

        return read

    def _pieces(self, index: int) -> Iterator[Piece]:
        starts, at = self._starts, index * self._stride
        stop = min(at + self._width, self.tokens)
        while at < stop:
            file = bisect_right(starts, at) - 1
            count, size = min(stop, starts[file + 1]) - at, self._dtypes[file].itemsize
            yield file, self._offsets[file] + (at - starts[file]) * size, count * size
            at += count

    def _window(self, pieces: list[Piece], data: list[bytes]) -> Any:
        window, filled = numpy.full(self._width, self._pad or 0, DTYPE), 0
        for (file, _, _), each in zip(pieces, data, strict=True):
            ids = numpy.frombuffer(each, self._dtypes[file])
            if not _fit(ids):
                raise ReadError(
                    f"{public_name(self._source(file).name)} has the id {ids.max()}, which does not fit an "
                    "int64. Check that its ids are uint64, or write it again with smaller ones."
                )
            window[filled : filled + len(ids)] = ids
            filled += len(ids)
        return window

    def _source(self, file: int) -> Source:
        return self._others.get(file) or self._local(file)

    def _check(self, files: Iterable[int]) -> None:
        """Raise unless these files, which have just been read, are as they were. A remote file checks itself."""
        for file in files:
            if file not in self._others:
                path, tokens = self._local(file).path, self._starts[file + 1] - self._starts[file]
                size = self._offsets[file] + tokens * self._dtypes[file].itemsize
                try:
                    status = os.stat(path)
                except FileNotFoundError:
                    status = None
                if status is None or status.st_size != size or status.st_mtime_ns != self._mtimes[file]:
                    raise ReadError(
                        f"{path} was changed, truncated or removed while its tokens were in use. "
                        "Let whatever writes it finish, then build the pipe again."
                    )


class _Ready(dict[int, Any]):
    """The windows of the latest run. Looking one of them up runs no Python code, and a miss reads the next run."""

    def __init__(
        self,
        indices: Sequence[int],
        count: int,
        read_run: Callable[[Sequence[int]], Iterable[Iterable[tuple[int, Any]]]],
        alone: Callable[[Any], Any],
    ) -> None:
        self._indices, self._count, self._read_run, self._alone = indices, count, read_run, alone
        self._run: Sequence[int] = ()
        self._done = 0

    def __missing__(self, index: Any) -> Any:
        if index in self._run or index not in self._indices[self._done :]:
            return self._alone(index)
        start = self._indices.index(index, self._done)
        self._run, self._done = self._indices[start : start + self._count], start + self._count
        self.clear()
        for windows in self._read_run(self._run):
            self.update(windows)
        return self[index]


def _fit(ids: Any) -> bool:
    """Say whether the ids keep their values as int64."""
    return ids.itemsize < 8 or ids.dtype.kind == "i" or not int(ids.max()) >> 63


def _local_source(paths: bytearray, starts: array[int], file: int) -> FileSource:
    return FileSource(os.fsdecode(bytes(paths[starts[file] : starts[file + 1]])))
