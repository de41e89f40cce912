"""Archives to their members, as ``(archive's path/member's name, stream)``.

Streams stay readable after the iterator has moved on, in any order.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any, ClassVar

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentError, ArgumentTypeError, ReadError, warn
from headrace._core.parts import Part
from headrace._core.pipe import IterDataPipe
from headrace._core.settings import Limits
from headrace._core.traits import READER
from headrace._io.patterns import mask_list
from headrace._io.streams.source import Source
from headrace._io.streams.stream import Stream
from headrace._pipes.arguments import stated_length
from headrace._pipes.readers.reading import Reading, named_data, read_each

if TYPE_CHECKING:
    from headrace._index.formats.base import Format
    from headrace._io.archives.selection import Blocks


def warn_of_no_match(masks: Iterable[str], archive: str, member: str) -> None:
    warn(
        f"No member of the archives read matches {', '.join(map(repr, masks))}; {archive} has {member!r}, for "
        "one. A mask must match a member's whole path; begin it with * to match the end."
    )


def _is_damage(error: ReadError) -> bool:
    """Say whether the archive's own bytes are at fault, and not a change of the file, the network or a limit."""
    from headrace._io.errors import DamagedError

    return isinstance(error, DamagedError)


class MemberReader(IterDataPipe[tuple[str, Stream]]):
    """The base of the archive readers. ``_kind`` is the one format that it accepts, or None for any."""

    _traits = READER._replace(makes=("chunks", "members"), indexable=True)
    _kind: ClassVar[str | None] = None
    _limits: Limits

    def _members(self, cursor: Cursor, archives: Iterable[Any], masks: Iterable[str] = ()) -> Iterator[Any]:
        from headrace._io.archives.detection import kind_by_content, member_blocks
        from headrace._io.archives.selection import Selection

        found = cursor.saved is not None
        unmatched: tuple[str, str] | None = None

        def begin(item: Any, position: int | None, part: Part | None = None) -> Reading[tuple[str, Any]]:
            path, source = self._archive(item)
            selection = Selection(
                path,
                masks,
                leftovers=cursor.run.keeps_leftovers,
                companions=bool(self._kind),
                as_bytes=cursor.wants_bytes,
            )
            if part and self._kind in (None, "zip") and kind_by_content(source) == "zip":
                selection.part = part

            def blocks() -> Blocks:
                nonlocal found, unmatched
                try:
                    yield from member_blocks(source, selection, position, self._limits, self._kind)
                    if hasattr(source, "wait_for_copy"):  # the members of a zip may have come by ranges
                        source.wait_for_copy()
                except ReadError as error:
                    if self._kind and _is_damage(error):
                        warn(f"Unable to extract files from the corrupted {self._kind} file {path}: {error}")
                    raise
                finally:
                    found = found or selection.matched
                    if selection.unmatched:
                        unmatched = path, selection.unmatched

            return Reading(
                path,
                blocks(),
                source.stamp,
                lambda at, records, index: records[index][0],
                bool(selection.part),
            )

        def warn_if_none_matched() -> Iterator[Any]:
            if unmatched and not found:
                warn_of_no_match(masks, *unmatched)
            yield from ()

        members = read_each(cursor, archives, begin, finds_parts=True)
        return chain(members, warn_if_none_matched()) if masks else members

    def _index_format(self, whole: bool = False, samples: Any = None) -> Format:
        from headrace._index.formats.members import Members

        return Members(self._kind, mask_list(getattr(self, "masks", "")), whole, samples, self._limits)

    def _archive(self, item: Any) -> tuple[str, Source]:
        from headrace._io.archives.stdlib_objects import source_in

        path, data = named_data(item, self)
        return path, source_in(path, data)


class ArchiveReader(MemberReader):
    """Yields the files in each tar, zip or rar, compressed or not. The content decides which it is.

    Each is ``(archive's path/member's name, stream)``. Streams stay readable after the iterator has moved on,
    so they may be shuffled. ``read_from_stream`` right after this step is the fastest way to bytes.

    - ``masks`` are fnmatch patterns for a member's whole name, in which ``*`` also matches ``/``. What tools
      leave behind, such as ``.DS_Store``, is left out unless a mask spells it out.
    - Links to files in the archive come as files. Any other link is an error at the archive's end.
    - A truncated or corrupt archive is an error, never fewer members. Encrypted archives and 7z are refused.
    - A resume inside a compressed tar decompresses that one archive again.

    >>> import zipfile
    >>> with zipfile.ZipFile("a.zip", "w") as archive:
    ...     archive.writestr("docs/b.txt", "text")
    ...     archive.writestr("c.jpg", "image")
    >>> [(path, stream.read()) for path, stream in hr.files("a.zip").load_from_archive("*.txt")]
    [('a.zip/docs/b.txt', b'text')]
    """

    _traits = MemberReader._traits

    def __init__(self, source_datapipe: IterDataPipe[Any], masks: str | Iterable[str] = "") -> None:
        self.source_datapipe = source_datapipe
        self.masks = masks if isinstance(masks, str) else mask_list(masks)
        self._limits = Limits.from_environment()

    def _run(self, cursor: Cursor) -> Iterator[tuple[str, Stream]]:
        return self._members(cursor, self.source_datapipe, mask_list(self.masks))

    def _settings(self) -> dict[str, Any]:
        return {"masks": mask_list(self.masks)}


class _OneKindLoader(MemberReader):
    """TorchData's loaders, each of which takes open files of one format."""

    _traits = MemberReader._traits
    __len__ = stated_length

    def __init__(self, datapipe: IterDataPipe[Any], length: int = -1) -> None:
        self.datapipe = datapipe
        self.length = length
        self._limits = Limits.from_environment()

    def _run(self, cursor: Cursor) -> Iterator[tuple[str, Stream]]:
        return self._members(cursor, self.datapipe)

    def _archive(self, item: Any) -> tuple[str, Source]:
        return super()._archive(path_and_stream(item, self))


class TarArchiveLoader(_OneKindLoader):
    """Yields the files in each tar. Compression is found from the content, whatever ``mode`` says.

    It takes ``(path, binary stream)`` pairs, and gives them as ``load_from_archive`` does. ``length`` is what
    ``len()`` reports.

    >>> import tarfile
    >>> _ = Path("b.txt").write_text("text")
    >>> with tarfile.open("a.tar.gz", "w:gz") as archive:
    ...     archive.add("b.txt")
    >>> [(path, stream.read()) for path, stream in hr.files("a.tar.gz").load_from_tar()]
    [('a.tar.gz/b.txt', b'text')]
    """

    _kind = "tar"

    def __init__(self, datapipe: IterDataPipe[Any], mode: str = "r:*", length: int = -1) -> None:
        if not mode.startswith("r"):
            raise ArgumentError(f"mode must be one for reading, such as 'r:*', not {mode!r}.")
        super().__init__(datapipe, length)
        self.mode = mode


class ZipArchiveLoader(_OneKindLoader):
    """Yields the files in each zip. One that can be read only forwards is copied first.

    It takes ``(path, binary stream)`` pairs, and gives them as ``load_from_archive`` does. ``length`` is what
    ``len()`` reports.

    >>> import zipfile
    >>> with zipfile.ZipFile("a.zip", "w") as archive:
    ...     archive.writestr("b.txt", "text")
    >>> [(path, stream.read()) for path, stream in hr.files("a.zip").load_from_zip()]
    [('a.zip/b.txt', b'text')]
    """

    _kind = "zip"


class RarArchiveLoader(_OneKindLoader):
    """Yields the files in each rar. Needs rarfile and, for compressed members, unrar, unar or bsdtar.

    It takes ``(path, binary stream)`` pairs, and gives them as ``load_from_archive`` does. ``length`` is what
    ``len()`` reports.

    >>> empty = bytes.fromhex("526172211a0700 cf907300000d00000000000000 c43d7b00400700")
    >>> list(IterableWrapper([("a.rar", io.BytesIO(empty))]).load_from_rar())
    []
    """

    _traits = MemberReader._traits._replace(indexable=False)
    _kind = "rar"

    def __init__(self, datapipe: IterDataPipe[Any], *, length: int = -1) -> None:
        from headrace._io.archives.rar import require_rarfile

        require_rarfile()
        super().__init__(datapipe, length)

    def _archive(self, item: Any) -> tuple[str, Source]:
        from headrace._io.archives.rar import RarMember

        path, source = super()._archive(item)
        if isinstance(source, RarMember):
            raise ArgumentError(f"Nested RAR archive {path} is not supported here. Use .load_from_archive().")
        return path, source


class TarArchiveReader(TarArchiveLoader):
    """The older name of ``TarArchiveLoader``.

    >>> list(IterableWrapper([("empty.tar", io.BytesIO(bytes(1024)))]).read_from_tar())
    []
    """


class ZipArchiveReader(ZipArchiveLoader):
    """The older name of ``ZipArchiveLoader``.

    >>> list(IterableWrapper([("empty.zip", io.BytesIO(b"PK\\5\\6" + bytes(18)))]).read_from_zip())
    []
    """


def path_and_stream(item: Any, step: object) -> tuple[str, Any]:
    """Return ``item``, which TorchData's loaders require to be a path with an open file."""
    if isinstance(item, (tuple, list)) and len(item) == 2:
        path, data = item
        if isinstance(path, (str, os.PathLike)) and not isinstance(data, (str, bytes)):
            return os.fspath(path), data
    raise ArgumentTypeError(
        f"{type(step).__name__} takes (path, binary stream) pairs, but got {repr(item)[:80]}. "
        "Put .open_files('b') before it."
    )
