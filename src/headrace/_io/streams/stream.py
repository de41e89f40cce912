"""The one handle type for files, URLs and archive members: a source and a position."""

from __future__ import annotations

import io
from typing import Any, Self

from headrace._core.errors import ArgumentError, ArgumentTypeError, redact
from headrace._io.streams.file_objects import foreign_source, is_seekable
from headrace._io.streams.source import BLOCK, BytesSource, SliceSource, Source, measured_size
from headrace._io.streams.stream_wrapper import StreamWrapper
from headrace._io.url_names import public_name

_READ_AHEAD = 64 << 10


class Stream:
    """A binary file object that opens on first read, pickles as a description, and stays valid
    after the iterator that gave it has moved on."""

    __slots__ = ("__weakref__", "_buffer", "_buffer_start", "_name", "_position", "_source")
    mode = "rb"

    def __init__(self, source: Source, position: int = 0) -> None:
        self._name = source.name
        self._source: Source | None = source
        self._position = position
        self._buffer = b""
        self._buffer_start = 0

    @property
    def name(self) -> str:
        """The source's name, without the secrets of a URL."""
        return public_name(self._name)

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    def read(self, size: int | None = -1, /) -> bytes:
        source = self._source or source_of(self)
        if size is None or size < 0:
            if self._buffer:
                data = self._buffered(len(self._buffer))
                data += source.read_rest(self._position + len(data))
            else:
                data = source.read_rest(self._position)
        else:
            data = self._buffered(size)
            if len(data) < size:
                offset, missing = self._position + len(data), size - len(data)
                if missing >= _READ_AHEAD:
                    data += source.read_fully(offset, missing)
                else:
                    while missing and self._fill(offset):
                        part = self._buffer[:missing]
                        data, offset, missing = data + part, offset + len(part), missing - len(part)
        self._position += len(data)
        return data

    def _buffered(self, size: int) -> bytes:
        at = self._position - self._buffer_start
        return self._buffer[at : at + size] if at >= 0 else b""

    def _fill(self, offset: int) -> bool:
        self._buffer, self._buffer_start = source_of(self).read_at(offset, _READ_AHEAD), offset
        return bool(self._buffer)

    def peek(self, size: int = 0, /) -> bytes:
        """Return some of the next bytes, at least one unless at the end, without moving."""
        if not self._buffered(1):
            self._fill(self._position)
        return self._buffered(max(size, 512))

    def read1(self, size: int = -1, /) -> bytes:
        size = _READ_AHEAD if size < 0 else size
        data = self.peek(size)[:size]
        self._position += len(data)
        return data

    def readinto(self, buffer: Any, /) -> int:
        view, done = memoryview(buffer).cast("B"), 0
        while done < len(view) and (data := self.read(min(len(view) - done, BLOCK))):
            view[done : done + len(data)] = data
            done += len(data)
        return done

    def readline(self, size: int | None = -1, /) -> bytes:
        room = -1 if size is None else size
        parts, offset = [], self._position
        while room and (0 <= offset - self._buffer_start < len(self._buffer) or self._fill(offset)):
            at = offset - self._buffer_start
            stop = len(self._buffer) if room < 0 else at + room
            newline = self._buffer.find(b"\n", at, stop)
            parts.append(part := self._buffer[at : newline + 1 or stop])
            offset, room = offset + len(part), room - len(part)
            if newline >= 0:
                break
        self._position = offset
        return b"".join(parts)

    def readlines(self, hint: int = -1, /) -> list[bytes]:
        lines, start = [], self._position
        for line in self:
            lines.append(line)
            if 0 < hint <= self._position - start:
                break
        return lines

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> bytes:
        if line := self.readline():
            return line
        raise StopIteration

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        source = source_of(self)
        if whence == io.SEEK_CUR:
            offset += self._position
        elif whence == io.SEEK_END:
            offset += measured_size(source)
        elif whence != io.SEEK_SET:
            raise ArgumentError(f"whence must be 0, 1 or 2, not {whence!r}.")
        elif offset < 0:
            raise ArgumentError(f"Cannot seek to {offset} in {self.name}: the position is negative.")
        self._position = max(0, offset)
        return self._position

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return source_of(self).rewindable

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return False

    def isatty(self) -> bool:
        return False

    def flush(self) -> None:
        """Do nothing: ``io.TextIOWrapper`` expects it."""

    def fileno(self) -> int:
        raise io.UnsupportedOperation("A headrace stream has no descriptor of its own.")

    @property
    def closed(self) -> bool:
        return self._source is None

    def close(self) -> None:
        source, self._source, self._buffer = self._source, None, b""
        if source is not None:
            source.release()

    autoclose = close  # members read from the source, so they do not need this handle to stay open

    @property
    def file_obj(self) -> Self:
        """What TorchData's ``StreamWrapper`` calls the wrapped file."""
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Stream, (source_of(self), self._position)

    def __repr__(self) -> str:
        return f"<Stream {redact(self.name)!r}>"


io.BufferedIOBase.register(Stream)
StreamWrapper.register(Stream)


def source_of(stream: Stream) -> Source:
    if stream._source is None:
        raise ArgumentError(f"I/O operation on closed file {stream.name}.")
    return stream._source


def rest_of(stream: Stream) -> Source:
    """Return a source that begins at the stream's position."""
    source = source_of(stream)
    return SliceSource(source.name, source, stream.tell(), None) if stream.tell() else source


def as_stream(name: str, data: Any) -> Stream:
    """Return a stream for one of ours, for bytes, or for any binary file object."""
    if isinstance(data, Stream):
        return data
    if isinstance(data, (bytes, bytearray, memoryview)):
        return Stream(BytesSource(name, bytes(data)))
    if not hasattr(data, "read"):
        raise ArgumentTypeError(f"Expected a binary stream for {name}, but got {type(data).__name__}.")
    position = data.tell() if is_seekable(data) else 0
    return Stream(foreign_source(name, data), position)
