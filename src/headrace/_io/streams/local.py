"""Local files, read by offset through a small pool of descriptors, so that any number may be held."""

from __future__ import annotations

import os
import stat
import time
from _thread import allocate_lock
from collections.abc import Iterable
from itertools import repeat
from typing import Any

from headrace._core.errors import ReadError
from headrace._io.placeholders import dangling_link_error
from headrace._io.streams.file_objects import foreign_source
from headrace._io.streams.source import Source, sampled_stamp

_POOL_SIZE = 64
_pread = getattr(os, "pread", None)


class _Descriptor:
    """A file descriptor that closes with its last reference, so that eviction cannot close it during a read."""

    __slots__ = ("_lock", "number")

    def __init__(self, number: int) -> None:
        self.number = number
        self._lock = allocate_lock()

    def seek_and_read(self, offset: int, size: int) -> bytes:
        with self._lock:
            os.lseek(self.number, offset, os.SEEK_SET)
            return os.read(self.number, size)

    def __del__(self, close: Any = os.close) -> None:  # bound early: os may be gone at exit
        close(self.number)


_pool: dict[int, _Descriptor] = {}  # by id of the source, oldest first


class FileSource(Source):
    """A regular file. It is an error for the file to be replaced or cut while this refers to it."""

    __slots__ = ("_identity", "_stamp", "path")

    def __init__(self, path: str) -> None:
        self.name, self.path = path, os.path.abspath(path)
        self._identity: tuple[int, int] | None = None  # size and mtime, when first opened
        self._stamp: str | None = None

    def _open(self) -> _Descriptor:
        descriptor = _Descriptor(os.open(self.path, os.O_RDONLY | getattr(os, "O_BINARY", 0)))
        status = os.fstat(descriptor.number)
        identity = status.st_size, status.st_mtime_ns
        if self._identity not in (None, identity):
            raise self._changed()
        self._identity = identity
        if len(_pool) >= _POOL_SIZE:
            for oldest in list(_pool)[: _POOL_SIZE // 4]:
                _pool.pop(oldest, None)
        _pool[id(self)] = descriptor
        return descriptor

    def _changed(self) -> ReadError:
        return ReadError(
            f"{self.name} was changed or truncated while it was being read. "
            "Let whatever writes it finish, then read it again."
        )

    def read_at(self, offset: int, size: int) -> bytes:
        descriptor = _pool.get(id(self)) or self._open()
        if size > (left := self._identity[0] - offset):  # type: ignore[index]
            size = left
        if size <= 0:
            return b""
        if (
            data := _pread(descriptor.number, size, offset)
            if _pread
            else descriptor.seek_and_read(offset, size)
        ):
            return data
        raise self._changed()

    def read_each(self, offsets: Iterable[int], size: int) -> list[bytes]:
        """Return up to ``size`` bytes from each offset, with no Python code for each. The caller checks lengths."""
        descriptor = _pool.get(id(self)) or self._open()
        if _pread:
            return list(map(_pread, repeat(descriptor.number), repeat(size), offsets))
        return list(map(descriptor.seek_and_read, offsets, repeat(size)))

    def size(self) -> int:
        while self._identity is None:
            self._open()
        return self._identity[0]

    def stamp(self) -> str:
        if self._stamp is None:
            self._stamp = sampled_stamp(self, self.size())
        return self._stamp

    def release(self, pool: dict[int, _Descriptor] = _pool) -> None:
        pool.pop(id(self), None)

    __del__ = release


def wait_out_the_tick(mtime: int) -> None:
    """Wait until any write would change this mtime. One in the same tick of the clock would not."""
    tick = 0.012 if mtime % 10**9 else 2.0
    if 0 < (left := mtime / 1e9 + tick - time.time()) <= tick + 0.012:
        time.sleep(left)


def open_local(path: str) -> Source:
    """Open ``path`` now, so that a missing file is reported here and not at the first read."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        if os.path.islink(path):
            raise dangling_link_error(path) from None
        raise
    # Pipes, devices and /proc files have no size to trust, and a folder gets open()'s own error.
    if not stat.S_ISREG(status.st_mode) or not status.st_size:
        if stat.S_ISREG(status.st_mode) and not _has_content(path):
            return FileSource(path)
        return foreign_source(path, open(path, "rb"), owned=True, one_way=True)
    source = FileSource(path)
    source.size()
    return source


def _has_content(path: str) -> bool:
    with open(path, "rb") as file:
        return bool(file.read(1))
