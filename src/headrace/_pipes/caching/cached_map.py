"""``cached_map``: file to file through a user's function, once."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentError, ArgumentTypeError
from headrace._core.graph import function_name
from headrace._core.pipe import IterDataPipe
from headrace._core.settings import Limits, cache_home
from headrace._core.traits import ITEMWISE
from headrace._io.streams.local import FileSource
from headrace._io.streams.source import Source
from headrace._pipes.arguments import same_length_as
from headrace._pipes.caching.cached_step import (
    CachedStep,
    Promise,
    freshness_of_now,
    input_of,
    peek_into_cache,
    promised,
)
from headrace._pipes.peeking import refuse

if TYPE_CHECKING:
    from pathlib import Path

    from headrace._cache.derived.folders import FolderWriter


class CachedMapper(CachedStep):
    """Yields the path of the file that ``fn(source, target)`` writes for each file, calling it only once.

    ``fn`` gets two ``Path`` objects, and must write one file at ``target``. The result has its source's base
    name. It is kept under the source's version, the function's qualified name and code, the arguments of a
    ``functools.partial``, and ``version``: change that when something else changes the result, such as a
    library or a file that the function reads. A lambda, closure, bound method or callable object needs a
    ``name``.

    >>> def shout(source, target):
    ...     target.write_text(source.read_text().upper())
    >>> (path,) = IterableWrapper([("a.txt", io.BytesIO(b"hi"))]).cached_map(shout, version=1)
    >>> Path(path).name, Path(path).read_text()
    ('a.txt', 'HI')
    """

    _traits = ITEMWISE._replace(does="stores")
    __len__ = same_length_as("source_datapipe")
    _peek = peek_into_cache
    _code: str | None = None

    def __init__(
        self,
        source_datapipe: IterDataPipe[Any],
        fn: Callable[[Path, Path], object],
        *,
        version: int | str,
        name: str | None = None,
    ) -> None:
        from headrace._cache.derived.code_digests import code_digest
        from headrace._cache.derived.function_keys import function_key, value_key

        if not callable(fn):
            raise ArgumentTypeError(f"cached_map needs a function fn(source, target), but got {fn!r}.")
        self.source_datapipe = source_datapipe
        self.fn = fn
        self.version = version
        self.name = name
        # Worked out now: a function that is pickled by value loses its place in its module.
        self._work = function_key(fn, name), value_key(version)
        self._code = code_digest(fn)
        self._home, self._limits = cache_home(), Limits.from_environment()
        self._freshness = freshness_of_now()

    def _promises(self, cursor: Cursor) -> Iterator[Promise]:
        from headrace._cache.derived.adoption import key_with_code
        from headrace._cache.derived.code_digests import code_digest
        from headrace._cache.derived.folders import CachedFolder
        from headrace._cache.layout import identity, make_key

        code = self._code or code_digest(self.fn)
        for item in cursor.through(promised(self.source_datapipe)):
            try:
                name, parent, fetch = input_of(item, self, self._home, self._limits)
                key = make_key("cached_map", parent, name, *self._work)
                is_peek = isinstance(item, Promise) and item.make is refuse
                key = key_with_code(self._home, key, code, may_write=not is_peek)
                folder = CachedFolder(self._home, "mapped", key, fetch, partial(self._fill, name))
                yield Promise(name, identity("mapped", key, name), partial(folder.path, name))
            except Exception as error:
                cursor.failed(error)

    def _fill(self, name: str, source: Source, writer: FolderWriter) -> None:
        from pathlib import Path

        target = Path(writer.folder, name)
        with writer.scratch() as scratch:
            if not isinstance(source, FileSource):
                scratch.write(name, source.blocks())
            self.fn(Path(source.path if isinstance(source, FileSource) else scratch.path(name)), target)
            if not target.is_file():
                raise ArgumentError(
                    f"{function_name(self.fn)} wrote no file for {source.name}. cached_map calls "
                    "fn(source, target), which must write one file at the path target."
                )
            if target.is_symlink():  # what it leads to may go, or change
                content = FileSource(os.path.realpath(target))
                target.unlink()
                writer.write(name, content.blocks())
            else:
                writer.adopt(name)

    def _settings(self) -> dict[str, Any]:
        return {"fn": self.name or self.fn, "version": self.version}
