"""``hr.files``: paths, folders, globs and URLs as ``(name, stream)`` pairs."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentError
from headrace._core.marks import Mark
from headrace._core.pipe import IterDataPipe
from headrace._io.local import FileSource, open_local
from headrace._io.network import Network, is_http
from headrace._io.patterns import expand_braces, is_url, local_files
from headrace._io.source import Source
from headrace._io.stream import Stream
from headrace._pipes.listing import listing, read_listings, size_of
from headrace._pipes.reading import PathLike, Reading

if TYPE_CHECKING:
    from headrace._store.copies import Copies


def files(
    *patterns: PathLike | Iterable[PathLike], cache: bool = False, cache_limit: int | str | None = None
) -> IterDataPipe[tuple[str, Stream]]:
    """Return a pipe of ``(name, stream)`` for paths, folders, globs, brace ranges and http(s) URLs.

    The patterns keep their order, and the matches of each are sorted. A folder stands for all the
    files below it, hidden ones apart. A stream opens on its first read. No match is an error.

    >>> _ = Path("part-0.txt").write_text("a"), Path("part-1.txt").write_text("b")
    >>> [(name, stream.read()) for name, stream in files("part-{0..1}.txt")]
    [('part-0.txt', b'a'), ('part-1.txt', b'b')]
    """
    groups = ([each] if isinstance(each, (str, os.PathLike)) else each for each in patterns)
    return Files([os.fspath(pattern) for group in groups for pattern in group], cache, cache_limit)


class Files(IterDataPipe[tuple[str, Stream]]):
    _copies: Copies | None = None

    def __init__(
        self, patterns: list[str], cache: bool = False, cache_limit: int | str | None = None
    ) -> None:
        if not patterns:
            raise ArgumentError("files() needs at least one path, pattern or URL, but got none.")
        for pattern in patterns:
            if is_url(pattern) and not is_http(pattern):
                raise ArgumentError(f"Cannot read {pattern}: only paths and http(s) URLs are supported.")
        self.patterns = patterns
        self._network = Network.from_environment()
        if cache:
            from headrace._store.copies import Copies

            self._copies = Copies.from_environment(cache_limit)
        elif cache_limit is not None:
            raise ArgumentError("cache_limit limits the copies that cache=True keeps. Pass both.")

    def _run(self, cursor: Cursor) -> Iterator[tuple[str, Stream]]:
        for name in read_listings(cursor, [self.patterns], self._begin):
            yield name, Stream(self._source(name))

    def _begin(self, patterns: list[str], position: Mark) -> Reading[str]:
        return listing(f"The list of files for {patterns[0]}", self._names(), _outline)

    def _names(self) -> list[str]:
        return [
            name for each in self.patterns for name in (expand_braces if is_url(each) else local_files)(each)
        ]

    def _source(self, name: str) -> Source:
        if is_http(name):
            remote = partial(_http_source, name, self._network)
            return remote() if self._copies is None else self._copies.source(name, remote)
        # Pipes and devices cannot be read by offset, and a missing file should fail here.
        return FileSource(name) if os.path.isfile(name) else open_local(name)

    def __len__(self) -> int:
        return len(self._names())


def _http_source(url: str, network: Network) -> Source:
    from headrace._io.drive import DriveFile
    from headrace._io.http import HttpSource

    return HttpSource(DriveFile(url, network))


def _outline(name: str) -> object:
    if is_url(name):
        return name.partition("?")[0].rpartition("/")[2]
    return os.path.basename(name), size_of(name)
