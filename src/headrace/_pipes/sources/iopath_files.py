"""Listing, reading and writing through an iopath ``PathManager``."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from headrace._core.cursor import Cursor
from headrace._core.pipe import IterDataPipe
from headrace._core.seeds import derive
from headrace._core.settings import cache_home
from headrace._core.traits import LISTER, OPENER, Traits
from headrace._io.patterns import is_url, mask_list, matcher
from headrace._pipes.arguments import same_length_as
from headrace._pipes.readers.reading import PathLike
from headrace._pipes.sinks.saving import save_each, write_mode
from headrace._pipes.sources.file_lister import Listing, list_each, roots_pipe, size_of, sorted_listing
from headrace._pipes.sources.file_opener import open_each, read_mode

T = TypeVar("T")


class _IoPathPipe(IterDataPipe[T]):
    """A pipe that reaches files through a ``PathManager``."""

    def __init__(self, pathmgr: Any, handler: Any) -> None:
        from headrace._io.remote.stores.path_managers import Paths

        self._paths = Paths(pathmgr)
        if handler is not None:
            self.register_handler(handler, allow_override=True)

    @property
    def pathmgr(self) -> Any:
        """The iopath ``PathManager`` that this pipe uses."""
        return self._paths.manager

    def register_handler(self, handler: Any, allow_override: bool = False) -> None:
        """Have ``handler``, an iopath ``PathHandler``, deal with the paths that begin with its prefixes."""
        self._paths.register(handler, allow_override)


class IoPathFileLister(_IoPathPipe[str]):
    """Yields, sorted, the files and folders directly in each root. A root that is a file is yielded itself.

    ``masks`` are fnmatch patterns on the whole path or on its last part. ``pathmgr`` is the iopath ``PathManager``
    to use, and ``handler`` a ``PathHandler`` to register with it.

    >>> _ = Path("a.txt").write_text(""), Path("b.csv").write_text("")
    >>> [Path(path).name for path in IoPathFileLister(".", "*.txt")]
    ['a.txt']
    """

    _traits = LISTER

    def __init__(
        self,
        root: PathLike | Iterable[PathLike],
        masks: str | Iterable[str] = "",
        *,
        pathmgr: Any = None,
        handler: Any = None,
    ) -> None:
        super().__init__(pathmgr, handler)
        self.datapipe = roots_pipe(root)
        self.masks = mask_list(masks)

    def _run(self, cursor: Cursor) -> Iterator[str]:
        return list_each(cursor, self.datapipe, self._listing)

    def _listing(self, root: str) -> Listing:
        matches = matcher(self.masks)
        sizes = {
            path: size_of(path) if os.path.isfile(path) else None
            for path in self._paths.names(root)
            if not matches or matches(path) or matches(os.path.basename(path))
        }
        return sorted_listing(sizes, [], root, *self.masks)


class IoPathFileOpener(_IoPathPipe[tuple[str, Any]]):
    """Yields ``(path, stream)`` for each path. ``mode`` is "r" for text or "rb" for bytes.

    ``pathmgr`` and ``handler`` are those of ``IoPathFileLister``.

    >>> _ = Path("a.txt").write_text("hello")
    >>> [(path, stream.read()) for path, stream in IterableWrapper(["a.txt"]).open_files_by_iopath()]
    [('a.txt', 'hello')]
    """

    _traits = OPENER
    __len__ = same_length_as("source_datapipe")

    def __init__(
        self, source_datapipe: IterDataPipe[Any], mode: str = "r", pathmgr: Any = None, handler: Any = None
    ) -> None:
        super().__init__(pathmgr, handler)
        self.source_datapipe = source_datapipe
        self.mode = read_mode(mode)

    def _run(self, cursor: Cursor) -> Iterator[tuple[str, Any]]:
        return open_each(cursor, self.source_datapipe, self._paths.open, None if "b" in self.mode else {})


class IoPathSaver(_IoPathPipe[str]):
    """Like ``Saver``, but a file that exists is left as it is, so that workers may race to write it.

    ``pathmgr`` and ``handler`` are those of ``IoPathFileLister``.

    >>> list(IterableWrapper([("a.txt", "first")]).save_by_iopath())
    ['a.txt']
    >>> [Path(path).read_text() for path in IterableWrapper([("a.txt", "second")]).save_by_iopath()]
    ['first']
    """

    _traits = Traits()
    __len__ = same_length_as("source_datapipe")

    def __init__(
        self,
        source_datapipe: IterDataPipe[Any],
        mode: str = "w",
        filepath_fn: Callable[[Any], Any] | None = None,
        *,
        pathmgr: Any = None,
        handler: Any = None,
    ) -> None:
        super().__init__(pathmgr, handler)
        self.source_datapipe = source_datapipe
        self.mode = write_mode(mode.replace("a", "w").replace("x", "w"))  # all alike, for a new file
        self.filepath_fn = filepath_fn
        self._home = cache_home()

    def _run(self, cursor: Cursor) -> Iterator[str]:
        return save_each(cursor, self.source_datapipe, self.filepath_fn, self._write)

    def _write(self, path: str, blocks: Iterator[bytes]) -> None:
        # Either way the source is read before the lock is taken, since it may need locks of its own.
        if is_url(path):
            self._upload(path, blocks)
        elif self._exists(path):
            deque(blocks, 0)
        else:
            self._write_local(path, blocks)

    def _exists(self, path: str) -> bool:
        from headrace._io.remote.retries import attempt

        return bool(attempt(path, self._paths.network, lambda: self._paths.manager_for(path).exists(path)))

    def _upload(self, url: str, blocks: Iterator[bytes]) -> None:
        from headrace._cache.fs.locks import Lock
        from headrace._io.streams.spool import spool

        content = spool(url, blocks, self._paths.network.limits)
        with Lock(os.path.join(self._home, f"iopath-{derive(url):016x}")):
            if not self._exists(url):
                self._paths.write(url, content)

    def _write_local(self, path: str, blocks: Iterator[bytes]) -> None:
        from headrace._cache.fs.atomic import writing
        from headrace._cache.fs.locks import Lock
        from headrace._cache.fs.temporary_files import temporary_path

        manager, folder = self.pathmgr, os.path.dirname(path) or os.curdir
        temporary = temporary_path(folder)
        with writing(path):
            manager.mkdirs(folder)
            file = manager.open(temporary, "wb")
        try:
            for block in blocks:
                with writing(path):
                    file.write(block)
            with Lock(path), writing(path):
                file.close()
                if not manager.exists(path) and manager.mv(temporary, path) is False:
                    raise OSError("iopath could not rename it")
        finally:
            with suppress(OSError):
                file.close()
            with suppress(OSError):
                manager.rm(temporary)
