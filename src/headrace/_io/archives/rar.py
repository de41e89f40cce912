"""The members of a rar, through rarfile and the program that it finds. A position is an index."""

from __future__ import annotations

import os
import re
import shutil
from _thread import RLock
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from subprocess import DEVNULL, PIPE, Popen
from tempfile import TemporaryFile
from typing import Any
from zlib import crc32

from headrace._core.errors import HeadraceError, ReadError
from headrace._core.imports import require
from headrace._core.settings import Limits
from headrace._io.archives.programs import rar_start
from headrace._io.archives.selection import Blocks, Selection, follow_links, link_target, safe_name
from headrace._io.streams.layers import Layer
from headrace._io.streams.local import FileSource
from headrace._io.streams.source import BLOCK, SequentialSource, Source
from headrace._io.streams.spool import with_random_access
from headrace._io.streams.stream import Stream

_FIRST_WITH_END_BLOCK = 29  # RAR 2.9


def require_rarfile() -> Any:
    return require("rarfile", extra="rar", purpose="Reading a rar archive")


def rar_blocks(source: Source, selection: Selection, position: int | None, limits: Limits) -> Blocks:
    """Yield the files of a rar, links to them included."""
    archive = _Archive(with_random_access(source, limits))
    layer, infos, produced = Layer(archive.source, limits), archive.infos(), 0
    named = {safe_name(info.filename): index for index, info in enumerate(infos) if not info.is_dir()}
    stored = max(archive.source.size() or 0, sum(info.compress_size or 0 for info in infos))

    def is_link(index: int) -> object:
        return infos[index].is_symlink() or infos[index].file_redir

    def step(index: int) -> int | None:
        info = infos[index]
        if info.is_symlink():
            return named.get(link_target(info.filename, archive.target(index)) or "")
        return named.get(safe_name(info.file_redir[2]))

    for index in range(position or 0, len(infos)):
        if infos[index].is_dir() or (path := selection.path(infos[index].filename)) is None:
            continue
        if (file := follow_links(index, is_link, step)) is None:
            selection.lose_link(infos[index].filename, archive.target(index))
            continue
        produced += infos[file].file_size
        layer.expanded(stored, produced)
        yield index, [(path, Stream(RarMember(path, archive, layer, file)))]
    selection.refuse_lost_links()


class _Archive:
    """A ``RarFile`` that is opened again in each process."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._rar: Any = None
        self._pid = 0
        self._lock = RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Archive, (self.source,)

    def infos(self) -> list[Any]:
        if self._pid != os.getpid():
            self._rar, self._lock, self._pid = self._open(), RLock(), os.getpid()
        return self._rar.infolist()  # type: ignore[no-any-return]

    def _open(self) -> Any:
        rarfile, source = require_rarfile(), self.source
        blocks: list[int] = []
        # Given a path, the program reads the archive in place, and other volumes are found.
        file = source.path if isinstance(source, FileSource) else Stream(source)
        with _translated(source.name):
            rar = rarfile.RarFile(
                file, errors="strict", info_callback=lambda block: blocks.append(block.type)
            )
            if rar.needs_password():
                raise rarfile.PasswordRequired
            versions = [info.extract_version for info in rar.infolist()] or [_FIRST_WITH_END_BLOCK]
            if rarfile.RAR_BLOCK_ENDARC not in blocks[-1:] and max(versions) >= _FIRST_WITH_END_BLOCK:
                raise rarfile.BadRarFile("it ends before the end marker")
        return rar

    def target(self, index: int) -> str:
        if redirection := self.infos()[index].file_redir:
            return str(redirection[2])
        return next(self.blocks(index), (0, b""))[1].decode("utf-8", "surrogateescape")

    def blocks(self, index: int) -> Generator[tuple[int, bytes], None, None]:
        info, done, refusal = self.infos()[index], 0, require_rarfile().BadRarFile
        with _translated(f"{self.source.name} (member {info.filename})"):
            try:
                with self._lock:  # the members of a stream share its position
                    file = self._rar.open(info)
                with file:
                    for block in _exactly(file, info.file_size, self._lock):
                        if done + len(block) == info.file_size:
                            file.close()  # now, since the reader may never ask for more
                        yield done, block
                        done += len(block)
            except refusal:
                # Each program fails on some sound archives: unar, rarfile's choice, on solid RAR 5.
                if done or info.CRC is None or not shutil.which("bsdtar"):
                    raise
                yield from _by_bsdtar(self.source, info)


def _exactly(file: Any, size: int, lock: Any) -> Iterator[bytes]:
    """Yield exactly ``size`` bytes. A short read raises, since it may be the program's error message."""
    for done in range(0, size, BLOCK):
        with lock:
            block = file.read(wanted := min(BLOCK, size - done))
        if len(block) < wanted:
            raise require_rarfile().BadRarFile("its data ends early")
        yield block


def _by_bsdtar(source: Source, info: Any) -> Iterator[tuple[int, bytes]]:
    done = crc = 0
    command = ["bsdtar", "-xqOf", "-", "--", re.sub(r"([][*?\\^$])", r"\\\1", info.filename)]
    with ExitStack() as stack:
        start = rar_start(source) or 0  # bsdtar does not find every rar that follows a program
        if isinstance(source, FileSource) and not start:
            archive: Any = stack.enter_context(open(source.path, "rb"))
        else:
            archive = stack.enter_context(TemporaryFile())
            archive.writelines(source.blocks(start))
            archive.seek(0)
        process = stack.enter_context(Popen(command, stdin=archive, stdout=PIPE, stderr=DEVNULL))
        for block in _exactly(process.stdout, info.file_size, RLock()):
            crc, done = crc32(block, crc), done + len(block)
            if done == info.file_size and crc != info.CRC:
                raise require_rarfile().BadRarFile("its CRC is wrong")
            yield done - len(block), block


class RarMember(SequentialSource):
    def __init__(self, name: str, archive: _Archive, layer: Layer, index: int) -> None:
        super().__init__(name)
        self.parent, self.layer, self._archive, self._index = archive.source, layer, archive, index
        self._end = archive.infos()[index].file_size

    def _produce(self, offset: int) -> Generator[tuple[int, bytes], None, None]:
        return self._archive.blocks(self._index)


@contextmanager
def _translated(name: str) -> Iterator[None]:
    rarfile = require_rarfile()
    try:
        yield
    except HeadraceError:
        raise
    except (rarfile.PasswordRequired, rarfile.NoCrypto, rarfile.RarWrongPassword):
        raise _error(
            "PasswordRequired", f"{name} is encrypted. Extract it with its password first."
        ) from None
    except rarfile.RarCannotExec as error:
        message = f"{name} is compressed, and that needs a program. Install unrar, unar, 7zip or bsdtar."
        raise _error("RarCannotExec", message) from error
    except rarfile.Error as error:
        if isinstance(error, rarfile.NeedFirstVolume) or "next volume" in str(error):
            raise _error(
                type(error).__name__,
                f"{name} is one volume of a rar: {error}. Keep all the volumes in one local folder, and give "
                "only the first, such as a.part1.rar. The others are read through it.",
            ) from error
        raise _error(
            type(error).__name__,
            f"{name} is truncated, corrupt, fails its checksum (CRC), or is not a rar archive: {error}. "
            "Check what the file holds, and fetch it again.",
        ) from error


def _error(kind: str, message: str) -> ReadError:
    return _error_type(kind)(message)


@cache
def _error_type(kind: str) -> type[ReadError]:
    """Return a type that is also rarfile's ``kind``. It cannot be declared, as rarfile is optional."""

    def __reduce__(error: ReadError) -> tuple[Any, ...]:
        return _error, (kind, str(error)), vars(error)

    from headrace._io.errors import DamagedError

    base = ReadError if kind in ("PasswordRequired", "RarCannotExec", "NeedFirstVolume") else DamagedError
    return type(kind, (base, getattr(require_rarfile(), kind)), {"__reduce__": __reduce__})
