"""``unpack``: archives to the paths of their members, extracted once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import filterfalse
from typing import TYPE_CHECKING, Any

from headrace._core.cursor import Cursor
from headrace._core.errors import NotFoundError
from headrace._core.marks import Mark
from headrace._core.pipe import IterDataPipe
from headrace._core.settings import Limits, cache_home
from headrace._core.traits import ITEMWISE
from headrace._io.leftovers import Leftovers, any_leftover
from headrace._io.patterns import mask_list
from headrace._io.streams.source import Source
from headrace._pipes.arguments import settings
from headrace._pipes.caching.cached_step import (
    CachedStep,
    Promise,
    freshness_of_now,
    input_of,
    peek_into_cache,
    promised,
)
from headrace._pipes.readers.reading import Reading, read_each
from headrace._pipes.sources.file_lister import listing

if TYPE_CHECKING:
    from headrace._cache.derived.folders import FolderWriter

_NAMES_SHOWN = 5
_NAMES_COMPARED = 20_000


class Unpacker(CachedStep):
    """Extracts the members of each archive that match ``masks`` into the cache, and yields their paths.

    Masks are fnmatch patterns on a member's whole path, in which ``*`` crosses ``/``. No match is an error.
    Links become files, absolute names and ``..`` are made relative, and what tools leave behind is left out. An
    archive's members are all extracted before the first is yielded.

    >>> import zipfile
    >>> with zipfile.ZipFile("a.zip", "w") as archive:
    ...     archive.writestr("texts/de.txt", "Hallo")
    ...     archive.writestr("texts/en.txt", "Hello")
    >>> [Path(path).read_text() for path in hr.files("a.zip").unpack("*/en.txt")]
    ['Hello']
    """

    _traits = ITEMWISE._replace(does="stores")
    _settings = settings("masks")
    _peek = peek_into_cache

    def __init__(self, source_datapipe: IterDataPipe[Any], masks: str | Iterable[str] = "") -> None:
        self.source_datapipe = source_datapipe
        self.masks = mask_list(masks)
        self._home, self._limits = cache_home(), Limits.from_environment()
        self._freshness = freshness_of_now()

    def _promises(self, cursor: Cursor) -> Iterator[Promise]:
        from headrace._cache.derived.folders import CachedFolder
        from headrace._cache.layout import identity, make_key
        from headrace._cache.manifests import file_path

        key: str
        folder: CachedFolder

        def begin(item: Any, position: Mark) -> Reading[str]:
            nonlocal key, folder
            archive = input_of(item, self, self._home, self._limits)
            key = make_key("unpack", archive.identity, sorted(set(self.masks)))
            folder = CachedFolder(self._home, "unpacked", key, archive.fetch, self._extract)
            names = folder.names()
            if not cursor.run.keeps_leftovers and any_leftover(names):  # an earlier release extracted them
                names = list(filterfalse(Leftovers(self.masks).__contains__, names))
            reading = listing(archive.name, names, str)
            return reading._replace(locate=lambda _, names, at: f"{archive.name}, {names[at]}")

        # One at a time: a list of promises would take twice the memory of the manifest.
        return (
            Promise(
                file_path("", name.rpartition("/")[2]),
                identity("unpacked", key, name),
                partial(folder.path, name),
            )
            for name in read_each(cursor, promised(self.source_datapipe), begin)
        )

    def _extract(self, archive: Source, writer: FolderWriter) -> None:
        from headrace._io.archives.detection import members

        writer.write_each(members(archive, self._limits, self.masks))
        if not writer.files:
            raise self._no_match(archive)

    def _no_match(self, archive: Source) -> NotFoundError:
        from difflib import get_close_matches
        from itertools import islice

        from headrace._io.archives.detection import members

        names = []
        for name, content in islice(members(archive, self._limits), _NAMES_COMPARED):
            names.append(name)
            content.release()
        if not names:
            return NotFoundError(f"{archive.name} holds no files, so there is nothing to unpack.")
        # A mask is compared with as much of a name's end as it spells out.
        wanted = self.masks[0].replace("*", "")
        by_end: dict[str, list[str]] = {}
        for name in names:
            by_end.setdefault(name[-len(wanted) :], []).append(name)
        ends = get_close_matches(wanted, by_end, _NAMES_SHOWN, cutoff=0)
        near = [name for end in ends for name in by_end[end]][:_NAMES_SHOWN]
        return NotFoundError(
            f"No member of {archive.name} matches {', '.join(map(repr, self.masks))}. The nearest names are: "
            f"{', '.join(near)}. A mask must match a member's whole path; begin it with * to match the end."
        )
