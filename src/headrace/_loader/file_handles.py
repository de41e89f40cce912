"""Handles with positions of their own on a file that the user has opened, for the lanes of one process."""

from __future__ import annotations

import io
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any, Self

from headrace._core.errors import UsageError
from headrace._core.settings import Limits
from headrace._io.foreign import foreign_source, is_seekable
from headrace._io.source import BLOCK, BytesSource, Source
from headrace._io.stream import Stream, source_of
from headrace._io.text_stream import TextStream

COPYABLE = (io.BytesIO, io.StringIO, Stream, TextStream)


def descriptor_of(file: Any) -> int | None:
    with suppress(AttributeError, OSError):
        return file.fileno()  # type: ignore[no-any-return]
    return None


def is_one_way(file: Any) -> bool:
    """A ``GzipFile`` claims to seek whatever is under it, so the descriptor counts too."""
    descriptor = descriptor_of(file)
    return not is_seekable(file) or (
        descriptor is not None and not stat.S_ISREG(os.fstat(descriptor).st_mode)
    )


def position_of(file: Any) -> int | None:
    """A text file does not tell once ``next`` has been called on it."""
    with suppress(OSError):
        return file.tell()  # type: ignore[no-any-return]
    return None


def opener_of(file: Any) -> Callable[[], Any]:
    """Return what makes handles that begin where ``file`` is. It may read the file into a temporary one."""
    from headrace._io.spool import spool

    if isinstance(file, COPYABLE):
        return partial(deepcopy, file)
    name, position = str(getattr(file, "name", "an open file")), position_of(file)
    if type(file.raw if type(file) is io.BufferedReader else file) is io.FileIO and not file.writable():
        return partial(_DiskHandle, _Shared(foreign_source(name, file)), position or 0, file)
    try:
        if isinstance(file.read(0), str):
            return _text_opener(name, file)
        file.seek(0)
        content = spool(name, iter(partial(file.read, BLOCK), b""), Limits.from_environment())
        return partial(Stream, _Shared(content), position or 0)
    finally:
        if position is None:
            file.close()  # or another loader would take it for an empty file
        else:
            file.seek(position)


def _text_opener(name: str, file: Any) -> Callable[[], TextStream]:
    from headrace._io.spool import spool

    count = 0

    def blocks() -> Iterator[bytes]:
        nonlocal count
        while lines := file.readlines(BLOCK):
            count += len(lines)
            yield "".join(lines).encode("utf-8", "surrogatepass")

    content = _Shared(spool(name, blocks(), Limits.from_environment()))
    for newline in ("\n", "", "\r\n", "\r"):  # a file does not say which it was opened with
        stream: Any = Stream(content)
        if sum(1 for _ in io.TextIOWrapper(stream, "latin-1", newline=newline)) == count:
            return partial(_text_handle, content, newline)
    raise UsageError(
        f"Each lane must read {name}, but a {type(file).__name__} ends its lines where a copy of it would not. "
        "Pass the path, as in hr.files(path).readlines()."
    )


def _text_handle(content: Source, newline: str) -> TextStream:
    handle = TextStream(Stream(content), "utf-8", "surrogatepass", newline)
    handle.begun = True  # it has been decoded, so nothing is to be guessed or dropped
    return handle


class _DiskHandle(Stream):
    """Has the file's descriptor too, for ``os.pread``, ``mmap`` and the like."""

    __slots__ = ("_file",)

    def __init__(self, content: Source, position: int, file: Any) -> None:
        super().__init__(content, position)
        self._file = file

    def fileno(self) -> int:
        return self._file.fileno()  # type: ignore[no-any-return]

    def __deepcopy__(self, memo: dict[int, Any]) -> _DiskHandle:
        return _DiskHandle(source_of(self), self.tell(), self._file)


class _Shared(Source):
    """Outlives the closing of a handle, and is not copied with one."""

    holds_bytes = True

    def __init__(self, content: Source) -> None:
        self.name, self._content = content.name, content

    def read_at(self, offset: int, size: int) -> bytes:
        return self._content.read_at(offset, size)

    def size(self) -> int | None:
        return self._content.size()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return BytesSource, (self.name, self.read_rest(0))
