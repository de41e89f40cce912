"""Listing local files, and the loops that every lister shares."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from operator import length_hint
from typing import Any, NamedTuple, TypeVar

from headrace._core.cursor import Cursor, Run
from headrace._core.errors import ArgumentTypeError
from headrace._core.marks import Mark
from headrace._core.pipe import IterDataPipe, is_pipe
from headrace._core.seeds import derive
from headrace._core.traits import LISTER
from headrace._io.leftovers import Leftovers
from headrace._io.patterns import mask_list, matcher
from headrace._pipes.arguments import settings, stated_length
from headrace._pipes.peeking import Known, KnownFile
from headrace._pipes.readers.reading import PathLike, Reading, changed_since_checkpoint, fail, read_each
from headrace._pipes.sources.iterable_wrapper import IterableWrapper

T = TypeVar("T")
# It begins the name of a file that only keeps its place in a listing, and is never opened.
REMOVED = "\0removed "


class Listing(NamedTuple):
    """The files that a step has found under one root. A loader lists once, and hands this to all its lanes.

    Attributes:
        sizes: In bytes, or None where that is unknown.
        stamp: It changes with the names and the sizes. Marks hold it.
        versions: For ``hr.files``, which object of a bucket each name stood for.
        with_leftovers: The listing with what tools left behind, if there is any.
    """

    names: list[str]
    sizes: list[int | None]
    stamp: str
    versions: Sequence[Any] = ()
    with_leftovers: Listing | None = None

    def of(self, run: Run) -> Listing:
        """Return the listing that ``run`` goes by."""
        return self.with_leftovers if self.with_leftovers and run.keeps_leftovers else self


def without_leftovers(make: Callable[[list[str]], Listing], names: list[str], *patterns: str) -> Listing:
    """Return ``make`` of the names that are data, or that one of the user's ``patterns`` spells out."""
    if not (leftovers := Leftovers(patterns).among(names)):
        return make(names)
    return make([name for name in names if name not in leftovers])._replace(with_leftovers=make(names))


def stamp_of(fingerprints: Iterable[object]) -> str:
    listed = list(fingerprints)
    return f"{len(listed)}:{derive(*listed):016x}"


def loaders_listing(cursor: Cursor, root: str = "") -> Listing | None:
    """Return what the loader has found for this step under ``root``, if it has looked."""
    found: Listing | None = cursor.run.listings.get(id(cursor.pipe), {}).get(root)
    return found and found.of(cursor.run)


def listing(title: str, names: list[str], fingerprint: Callable[[str], object]) -> Reading[str]:
    """Return ``names`` as the records of one file. A resume is refused if any name's fingerprint has changed."""
    return as_records(title, names, cache(lambda: stamp_of(map(fingerprint, names))))


def as_records(title: str, names: list[str], stamp: Callable[[], str]) -> Reading[str]:
    return Reading(title, iter([(None, names)]), stamp, lambda position, records, index: records[index])


def read_listings(
    cursor: Cursor, roots: Iterable[Any], begin: Callable[[Any, Mark], Reading[T]]
) -> Iterator[T]:
    """Yield the names that ``begin`` lists for each root."""
    cursor.on_error = None  # a list that cannot be made is no bad sample
    return read_each(cursor, roots, begin)


def roots_pipe(root: PathLike | Iterable[PathLike]) -> Iterable[PathLike]:
    roots = [root] if isinstance(root, (str, os.PathLike)) else root
    return roots if is_pipe(roots) else IterableWrapper(in_fixed_order(roots))


def in_fixed_order(names: Iterable[T]) -> list[T]:
    """Return them as a list. A set is sorted, because its own order differs from process to process."""
    return sorted(names, key=str) if isinstance(names, (set, frozenset)) else list(names)


def size_of(path: str) -> int | None:
    try:
        return os.stat(path).st_size
    except OSError:  # whoever opens it will say so
        return None


class FileLister(IterDataPipe[str]):
    """Yields the files in each root: a folder's files sorted, then its sorted subfolders if ``recursive``.

    ``masks`` are fnmatch patterns on the base name. The order is always the sorted one, so
    ``non_deterministic`` changes nothing. What tools leave behind, such as ``_SUCCESS``, is left out unless a
    mask spells it out. ``abspath`` makes the paths absolute, and ``length`` is what ``len()`` reports.

    >>> _ = Path("a.txt").write_text(""), Path("b.csv").write_text("")
    >>> [Path(path).name for path in FileLister(".", "*.txt")]
    ['a.txt']
    """

    _traits = LISTER
    _settings = settings("masks", "recursive")
    __len__ = stated_length

    def __init__(
        self,
        root: PathLike | Iterable[PathLike] = ".",
        masks: str | Iterable[str] = "",
        *,
        recursive: bool = False,
        abspath: bool = False,
        non_deterministic: bool = False,
        length: int = -1,
    ) -> None:
        self.datapipe = roots_pipe(root)
        self.masks = mask_list(masks)
        self.recursive = recursive
        self.abspath = abspath
        self.non_deterministic = non_deterministic
        self.length = length

    def _run(self, cursor: Cursor) -> Iterator[str]:
        def begin(item: PathLike, position: Mark) -> Reading[str]:
            if (found := loaders_listing(cursor, os.fsdecode(item))) is not None:
                return as_records(f"The list of files in {item}", found.names, lambda: found.stamp)
            root, paths = self._matches(item, leftovers=cursor.run.keeps_leftovers)
            return listing(
                f"The list of files in {root}", paths, lambda path: (path[len(root) :], size_of(path))
            )

        return read_listings(cursor, self.datapipe, begin)

    def _listing(self, item: str) -> Listing:
        root, found = self._matches(item, leftovers=True)
        size = cache(size_of)

        def make(paths: list[str]) -> Listing:
            return Listing(
                paths, list(map(size, paths)), stamp_of((path[len(root) :], size(path)) for path in paths)
            )

        return without_leftovers(make, found, root, *self.masks)

    def _matches(self, item: PathLike, *, leftovers: bool = False) -> tuple[str, list[str]]:
        root, matches = os.path.abspath(item) if self.abspath else os.fspath(item), matcher(self.masks)
        paths = [path for path in self._paths(root) if not matches or matches(os.path.basename(path))]
        left_out = () if leftovers else Leftovers([root, *self.masks]).among(paths)
        return root, [path for path in paths if path not in left_out]

    def _paths(self, root: str) -> Iterator[str]:
        if os.path.isfile(root) or (os.path.islink(root) and not os.path.exists(root)):
            yield root
            return
        for folder, subfolders, names in os.walk(root, onerror=fail):
            yield from (os.path.join(folder, name) for name in sorted(names))
            subfolders[:] = sorted(subfolders) if self.recursive else []

    def _peek(self, known: Known) -> list[KnownFile]:
        return [KnownFile.at(path) for root in known.given_to(self) for path in self._matches(root.name)[1]]


def list_each(cursor: Cursor, roots: Iterable[Any], find: Callable[[str], Listing]) -> Iterator[str]:
    """Yield the names that the loader has, or else ``find`` finds, for each root."""

    def begin(item: Any, position: Mark) -> Reading[str]:
        root = path_or_url(item, cursor.pipe)
        found = loaders_listing(cursor, root) or find(root).of(cursor.run)
        return as_records(f"The list of files in {root}", found.names, lambda: found.stamp)

    return read_listings(cursor, roots, begin)


def sorted_listing(found: Mapping[str, int | None], masks: list[str], *named: str) -> Listing:
    """Return the listing of those names, each given with its size, that match ``masks`` in full.

    ``named`` is what else the user gave, such as the root. It may spell out a leftover.
    """

    def make(names: list[str]) -> Listing:
        sizes = [found[name] for name in names]
        return Listing(names, sizes, stamp_of(zip(map(_last_part, names), sizes, strict=True)))

    matches = matcher(masks)
    named += tuple(name for name in found if found[name] is None and name.endswith("/_metadata"))  # a folder
    return without_leftovers(
        make, sorted(name for name in found if not matches or matches(name)), *masks, *named
    )


def _last_part(name: str) -> str:
    return name.partition("::")[0].rstrip("/").rpartition("/")[2]


def path_or_url(item: Any, step: object) -> str:
    if not isinstance(item, (str, os.PathLike)):
        raise ArgumentTypeError(f"{type(step).__name__} takes paths or URLs, but got {repr(item)[:80]}.")
    return os.fsdecode(item)


def stored_listing(cursor: Cursor, pattern: str, items: Sequence[T], stamp: str) -> Iterator[T]:
    """Yield a store's ``items``. The mark holds their ``stamp``, so a change shows even below a shuffle."""
    given, saved = cursor.saved_or((0, stamp))
    if saved != stamp:
        raise changed_since_checkpoint(f"The list of files for {pattern}", "the files")
    rest = iter(items[given:])
    cursor.save = lambda: (len(items) - length_hint(rest), stamp)
    return rest
