"""Files that another library opens as file objects. Each can be opened again after a break."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any
from zlib import crc32

from headrace._io.remote.errors import RemoteError, changed_error, translated
from headrace._io.remote.network import Network
from headrace._io.remote.objects import HEAD_BYTES, Blocks, RemoteObject, Reply, Version
from headrace._io.remote.retries import attempt
from headrace._io.remote.source import RemoteSource
from headrace._io.streams.file_objects import is_seekable
from headrace._io.streams.local import open_local
from headrace._io.streams.source import BLOCK, NoRangesError, Source


def reopening(url: str, network: Network, open_file: Callable[[], Any], *, seeks: bool = True) -> Source:
    """Open the file now. Pass ``seeks=False`` if a seek would read it whole."""
    file = Reopened(url, network, open_file)
    file.connect(seeks)
    if file.path is None:
        file.in_order = False
        return RemoteSource(file)
    file.release()
    source = open_local(file.path)
    source.name = url
    return source


class Reopened(RemoteObject):
    """The file that ``open_file`` gives, which must pickle. Its version is its size and its first bytes.

    Attributes:
        path: Where it is, if it has turned out to be a file on this machine.
        in_order: It is not read by ranges, since to open it may be to fetch or decode it from its start.
    """

    path: str | None = None
    in_order = tells_versions = False

    def __init__(self, url: str, network: Network, open_file: Callable[[], Any]) -> None:
        super().__init__(url, network, None)
        self._open_file, self.in_order = open_file, True
        self._waiting: dict[int, Any] = {}  # for the first read: to open it may have been to download it

    @property
    def has_ranges(self) -> bool:  # type: ignore[override]
        return self.seeks or self.path is not None

    @property
    def seeks(self) -> bool:
        return not self.in_order and self.version is not None and self.version.size is not None

    def connect(self, seeks: bool = True) -> Version:
        def first_opening() -> Version:
            file = self._waiting[os.getpid()] = self._open_file()
            if (
                type(file) is io.BufferedReader
                and type(file.raw) is io.FileIO
                and os.path.isfile(str(file.name))
            ):
                self.path = file.name
            return _version(file) if seeks and is_seekable(file) else Version(None)

        self.version = attempt(self.url, self.network, first_opening)
        return self.version

    def pin(self) -> Version:
        version = self.version or self.connect()
        if self.path is not None and self.stamp is None:
            self.stamp = open_local(self.path).stamp()
        return version

    def blocks(self, offset: int = 0) -> Blocks:
        self.pin()
        return super().blocks(offset)

    def span(self, start: int, stop: int, network: Network | None = None) -> Generator[bytes, None, None]:
        self.pin()
        if not self.has_ranges:
            raise NoRangesError(
                f"Cannot read a part of {self.url}: it can only be read from its start, and so supports "
                "no ranges. Fetch it with download() first."
            )
        return super().span(start, stop, network)

    @contextmanager
    def _request(self, start: int, stop: int | None) -> Iterator[Reply]:
        waiting, size = self._waiting.pop(os.getpid(), None), self.pin().size
        with closing(self._open_file() if waiting is None else waiting) as file:
            if size is not None:
                if waiting is None and _version(file) != self.version:
                    raise changed_error(self.url)
                file.seek(min(start, size))
            yield min(start, size or 0), self._pieces(file, resumes=size is not None)

    def _pieces(self, file: Any, *, resumes: bool) -> Iterator[bytes]:
        block = b""
        try:
            while block := file.read(BLOCK):
                yield bytes(block)
            return
        except Exception as error:
            failure = translated(self.url, error, self.network.secrets)
        if block and not resumes and isinstance(failure, RemoteError):
            failure.transient = False  # nothing could show that the rest is of the same version
        raise failure

    def release(self, pid: Callable[[], int] = os.getpid) -> None:  # bound early: os may be gone at exit
        if (file := self._waiting.pop(pid(), None)) is not None:
            file.close()

    __del__ = release

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_waiting": {}}


def _version(file: Any) -> Version:
    file.seek(0)
    tag = f"{crc32(file.read(HEAD_BYTES)):x}"
    file.seek(0, io.SEEK_END)
    return Version(file.tell(), tag)
