"""Writing ``(name, data)`` items as files. Consecutive chunks with one name are one file."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentError, ArgumentTypeError
from headrace._core.graph import Graph, Node
from headrace._core.marks import Mark
from headrace._core.pipe import IterDataPipe
from headrace._core.seeds import derive
from headrace._core.settings import cache_home
from headrace._core.traits import Traits
from headrace._io.streams.source import BLOCK
from headrace._pipes.arguments import same_length_as
from headrace._pipes.readers.chunks import CHUNKS, is_chunk
from headrace._pipes.sinks.destinations import Destinations, Write

_PATHS_REMEMBERED = 128  # they go into the mark, which must stay small
_NOTHING: Any = object()


class IncomingFiles:
    """Takes items, and gives the first of each file. ``blocks`` reads that file to its end.

    Attributes:
        mark: The source's mark after the last item of the file just read.
        broken: The source itself has raised, so there is no going on.
    """

    def __init__(self, items: Iterator[Any], save: Callable[[], Mark] = lambda: None) -> None:
        self._items, self._save = items, save
        self._ahead = _NOTHING
        self._chunks: Iterator[Any] = iter(())
        self.mark: Mark = None
        self.broken = False

    def __iter__(self) -> Iterator[Any]:
        while (item := self._ahead if self._ahead is not _NOTHING else self._pull()) is not _NOTHING:
            self._ahead, self.mark = _NOTHING, self._save()
            self._chunks = self._rest_of(item[0]) if is_chunk(item) else iter(())
            yield item
            deque(self._chunks, 0)  # the rest of a file that failed must not pass for a new one

    def _pull(self) -> Any:
        try:
            return next(self._items, _NOTHING)
        except BaseException:
            self.broken = True
            raise

    def _rest_of(self, name: object) -> Iterator[Any]:
        while is_chunk(item := self._pull()) and item[0] == name:
            self.mark = self._save()
            yield item[1]
        self._ahead = item

    def blocks(self, name: object, data: Any) -> Iterator[bytes]:
        """Yield the content of the current file, text as UTF-8. Closes a stream."""
        if hasattr(data, "read"):
            while block := data.read(BLOCK):
                yield _encoded(name, block)
            if hasattr(data, "close"):
                data.close()
        elif isinstance(data, Iterable) and not isinstance(data, CHUNKS) and not hasattr(data, "itemsize"):
            yield from (_encoded(name, chunk) for chunk in data)
        else:
            yield _encoded(name, data)
            yield from (_encoded(name, chunk) for chunk in self._chunks)


def _encoded(name: object, chunk: Any) -> bytes:
    if isinstance(chunk, (bytes, str)):
        return chunk.encode() if isinstance(chunk, str) else chunk
    try:
        return bytes(memoryview(chunk))
    except TypeError:
        raise ArgumentTypeError(
            f"Cannot write {name}: expected bytes, str or a stream, but got {type(chunk).__name__}."
        ) from None


def destination(item: Any, filepath_fn: Callable[[Any], Any] | None) -> str:
    """Return where the ``(name, data)`` item goes."""
    if not (isinstance(item, (tuple, list)) and len(item) == 2):
        raise ArgumentTypeError(f"Only (name, data) pairs can be written, but got {repr(item)[:80]}.")
    return path_for(item[0], filepath_fn)


def path_for(name: Any, filepath_fn: Callable[[Any], Any] | None) -> str:
    path = name if filepath_fn is None else filepath_fn(name)
    if not isinstance(path, (str, bytes, os.PathLike)) or not os.fspath(path):
        raise ArgumentTypeError(f"Expected one path, but got {repr(path)[:80]}. Have filepath_fn return one.")
    return os.fsdecode(path)


def write_mode(mode: str) -> str:
    if not set(mode) <= set("wbt+"):
        raise ArgumentError(f"Invalid mode {mode!r}: files are written whole, so use 'w', 'wt' or 'wb'.")
    return mode if "w" in mode else "w" + mode


def save_each(
    cursor: Cursor,
    source: Iterable[Any],
    filepath_fn: Callable[[Any], Any] | None,
    write: Write,
) -> Iterator[str]:
    """Write each file and yield its path. ``write`` takes a path and its blocks, and must read them all."""
    mark, route = cursor.saved_or((None, {"recent": ()}))
    recent = deque(route["recent"], _PATHS_REMEMBERED)
    upstream = cursor.child(source, mark)
    if upstream.on_error is not None and _cuts_files(source):
        upstream.on_error = None  # a skipped chunk would leave a truncated file that looks whole
    files = IncomingFiles(upstream.start(), upstream.current_mark)
    cursor.save = lambda: (mark, {"recent": tuple(recent)})
    cursor.follow(upstream)
    run = derive(cursor.run.seed, cursor.epoch, cursor.pass_key) if cursor.run.managed else None
    destinations = Destinations(cache_home(), run)
    for item in files:
        try:
            path = destination(item, filepath_fn)
            destinations.write(write, path, item[0], files.blocks(*item))
        except Exception as error:
            if files.broken:
                raise
            cursor.failed(error)
            continue
        if (digest := f"{derive(path):x}") not in recent:
            recent.append(digest)
            mark = files.mark
            yield path


def _cuts_files(source: Iterable[Any]) -> bool:
    nodes = [entry.node for entry in Graph(source).scan().values()] if isinstance(source, Node) else []
    return any(node._traits.does == "cuts" for node in nodes)


class Saver(IterDataPipe[str]):
    """Writes each ``(name, data)`` to ``filepath_fn(name)``, or to ``name``, and yields the path.

    Data is bytes, text, a stream or an iterable of chunks, and consecutive chunks with one name are one file.
    Text is written as UTF-8, whatever ``mode`` says. A file appears whole or not at all, and replaces that of
    an earlier pass. Two names with one path are an error, since one file would be lost.

    >>> list(IterableWrapper([("a", "one "), ("a", "file")]).save_to_disk(filepath_fn="out/{}.txt".format))
    ['out/a.txt']
    >>> Path("out/a.txt").read_text()
    'one file'
    """

    _traits = Traits(joins="chunks")
    __len__ = same_length_as("source_datapipe")

    def __init__(
        self,
        source_datapipe: IterDataPipe[Any],
        mode: str = "w",
        filepath_fn: Callable[[Any], Any] | None = None,
    ) -> None:
        self.source_datapipe = source_datapipe
        self.mode = write_mode(mode)
        self.filepath_fn = filepath_fn

    def _run(self, cursor: Cursor) -> Iterator[str]:
        from headrace._cache.fs.atomic import overwrite

        return save_each(cursor, self.source_datapipe, self.filepath_fn, overwrite)
