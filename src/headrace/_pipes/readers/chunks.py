"""Streams as their contents, whole or in chunks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from headrace._core.cursor import Cursor
from headrace._core.errors import CheckpointError, SizeError, warn
from headrace._core.marks import Mark
from headrace._core.pipe import IterDataPipe
from headrace._core.traits import ITEMWISE, Traits
from headrace._io.placeholders import INITIALS, refuse_placeholder
from headrace._io.streams.stream import Stream, source_of
from headrace._pipes.arguments import check_sizes, settings
from headrace._pipes.readers.open_ahead import can_look_ahead, open_ahead
from headrace._pipes.readers.reading import Reading, named_data, named_stream, read_each

CHUNKS = (bytes, str, bytearray, memoryview)


def is_chunk(item: Any) -> bool:
    """Say whether it is a name with some content, rather than with a stream."""
    return isinstance(item, (tuple, list)) and len(item) == 2 and isinstance(item[1], CHUNKS)


class StreamReader(IterDataPipe[tuple[str, Any]]):
    """Yields ``(name, content)`` for each stream, or pieces of ``chunk`` bytes, and closes it.

    An empty file gives one ``b""``, or ``""`` if it is open as text, so it is not lost.

    >>> list(IterableWrapper([("a", io.BytesIO(b"abcde"))]).read_from_stream(chunk=2))
    [('a', b'ab'), ('a', b'cd'), ('a', b'e')]
    """

    _settings = settings("chunk")

    def __init__(self, datapipe: IterDataPipe[Any], chunk: int | None = None) -> None:
        if chunk == 0:
            raise SizeError("chunk must not be 0. Pass None to read each stream whole.")
        self.datapipe = datapipe
        self.chunk = chunk

    @property
    def _traits(self) -> Traits:
        return ITEMWISE._replace(does="cuts" if (self.chunk or 0) > 0 else None, makes=("chunks",))

    def _run(self, cursor: Cursor) -> Iterator[tuple[str, Any]]:
        if self.chunk is None or self.chunk < 0:
            return self._whole(cursor)
        size = self.chunk
        return read_each(
            cursor,
            self.datapipe,
            lambda item, at: _in_chunks(*self._pair(item), size, at, lambda name: _keeps_empty(cursor, name)),
        )

    def _pair(self, item: Any) -> tuple[Any, Any]:
        return item if type(item) is tuple and len(item) == 2 else named_data(item, self)

    def _whole(self, cursor: Cursor) -> Iterator[tuple[str, Any]]:
        if can_look_ahead(cursor, self.datapipe):
            items, upstream = open_ahead(cursor, self.datapipe, cursor.saved)
            cursor.save = upstream.current_mark
            cursor.follow(upstream)
        else:
            items = cursor.through(self.datapipe, wants_bytes=True)
        for item in items:
            try:
                name, data = item if type(item) is tuple and len(item) == 2 else named_data(item, self)
                if type(data) is not bytes:
                    stream, data = data, data.read()
                    stream.close()
                if data and data[0] in INITIALS:
                    refuse_placeholder(name, data)
                if data or _keeps_empty(cursor, name):
                    yield name, data
            except Exception as error:
                cursor.failed(error)


def _keeps_empty(cursor: Cursor, name: str) -> bool:
    """Say whether an empty file is an item. The first order has none, so it only finishes a pass that has begun."""
    if cursor.run.order >= 2:
        return True
    problem = f"{name} is empty, and a run that an earlier release began cannot give empty files"
    way_out = "Remove the empty files between two epochs, or start afresh without the checkpoint."
    if not cursor.run.resumed:
        raise CheckpointError(f"{problem}. {way_out}")
    warn(f"{problem}. This epoch ends without it, as it began, and the next will be refused. {way_out}")
    return False


class ChunkReader(IterDataPipe[tuple[str, bytes]]):
    """Yields ``(name, chunk)`` for each ``chunk_size`` bytes of each file.

    An empty file gives one ``b""``, so it is not lost.

    >>> list(IterableWrapper([("a", io.BytesIO(b"abc")), ("b", io.BytesIO())]).read_chunks(2))
    [('a', b'ab'), ('a', b'c'), ('b', b'')]
    """

    _traits = ITEMWISE._replace(does="cuts", makes=("chunks",))
    _settings = settings("chunk_size")

    def __init__(self, source_datapipe: IterDataPipe[Any], chunk_size: int = 32 << 20) -> None:
        check_sizes(chunk_size=chunk_size)
        self.source_datapipe = source_datapipe
        self.chunk_size = chunk_size

    def _run(self, cursor: Cursor) -> Iterator[tuple[str, bytes]]:
        def begin(item: Any, position: Mark) -> Reading[tuple[str, bytes]]:
            return _in_chunks(*named_stream(item, self), self.chunk_size, position, lambda name: True)

        return read_each(cursor, self.source_datapipe, begin)


def _in_chunks(
    name: str, stream: Any, size: int, position: int | None, keeps_empty: Callable[[str], bool]
) -> Reading[tuple[str, Any]]:
    """Read a stream in chunks. A position is an offset from where it stood, in characters if it is text."""
    source = source_of(stream) if isinstance(stream, Stream) else None

    def blocks() -> Iterator[tuple[int, list[tuple[str, Any]]]]:
        offset = 0
        if source is not None and position:
            offset = position
            stream.seek(stream.tell() + offset)
        while chunk := stream.read(size):
            if not offset:
                refuse_placeholder(name, chunk if source is None else chunk + stream.peek())
            if offset >= (position or 0):
                yield offset, [(name, chunk)]
            offset += len(chunk)
        if not offset and keeps_empty(name):
            yield 0, [(name, chunk)]
        stream.close()

    stamp = (lambda: None) if source is None else source.stamp
    return Reading(name, blocks(), stamp, lambda offset, records, index: f"{name}, from byte {offset:,}")
