"""``indexed``: files, or the items of a reader, by their number."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from headrace._core.graph import Graph, Node, clone
from headrace._core.pipe import IterDataPipe
from headrace._core.settings import cache_home
from headrace._core.traits import Traits
from headrace._io.patterns import is_url
from headrace._pipes.map_style.catalogued import Catalogued, Items
from headrace._pipes.peeking import Known, Level, refuse, short_names

if TYPE_CHECKING:
    from headrace._cache.inventory import CacheEntry
    from headrace._pipes.map_style.indexable import WholeFiles

T = TypeVar("T")


class Indexed(Catalogued[T]):
    """Files, or the items of a reader, as a map pipe with ``len()`` and ``[i]``.

    The first use reads the files once, and keeps an index of each in the cache. ``.shuffle()`` is then global.

    - It follows a fixed list of files, perhaps ``decompress``, and one reader: ``readlines``, ``parse_csv``,
      ``parse_csv_as_dict``, ``parse_jsonl``, ``parse_parquet``, ``parse_arrow``, ``parse_mds``, or one of tars
      or zips, perhaps with ``read_from_stream`` and ``webdataset``. Other steps go below it.
    - It may also follow ``hr.files`` itself, with filters and ``read_from_stream``. The files are then only
      listed.
    - Compressed files, Parquet and Arrow get a decoded copy in the cache, which is as large as their data.
      Other files are read in place, by ranges if they are remote.
    - A new pipe indexes a changed file again. A change while a pipe is in use is an error, and so is a corrupt
      file, whatever ``skip_errors`` says.

    >>> _ = Path("a.txt").write_text("zero\\none\\ntwo\\n")
    >>> lines = hr.files("a.txt").readlines(decode=True, return_path=False).indexed()
    >>> len(lines), lines[1], lines[-1]
    (3, 'one', 'two')
    >>> hr.files("*.txt").read_from_stream().indexed()[0]
    ('a.txt', b'zero\\none\\ntwo\\n')
    """

    _traits = Traits(
        is_index=True,
        advice=(
            "If {step} had to build its index, later runs are spared that: profile again. Otherwise it is the "
            "reading at random. Use more workers, or .shuffle(block_size=...), which reads neighbours together."
        ),
    )
    _shown = "under .indexed()"

    def __init__(self, source_datapipe: IterDataPipe[T]) -> None:
        from headrace._pipes.map_style.indexable import recognise

        self.source_datapipe = source_datapipe
        self._home = cache_home()
        if not self._whole_files():
            recognise(source_datapipe)

    def _whole_files(self) -> WholeFiles | None:
        from headrace._pipes.map_style.indexable import whole_files

        return whole_files(self.source_datapipe)

    def _new_catalogue(self, is_first: bool) -> Items:
        from headrace._index.catalogue import Catalogue
        from headrace._pipes.map_style.indexable import recognise

        if plain := self._whole_files():
            return plain.table()
        plan = recognise(self.source_datapipe)
        catalogue = Catalogue(plan.format(), plan.builder(self._home).parts(plan.origins()))
        if is_first:  # a copy, as in a worker, does not warn again
            plan.warn_as_a_pass_would(catalogue.parts)
        return catalogue

    def _inputs(self) -> list[Node]:
        # Whole files are no input, or a loader would have a store listed again, and keep that listing.
        return [] if self._whole_files() else [self.source_datapipe]

    def _among_ranks(self, claim: Callable[[str, str], str]) -> None:
        if plain := self._whole_files():
            plain.files._among_ranks(claim)

    def _settings(self) -> dict[str, Any]:
        catalogue = self._catalogue or self._open()
        return {"length": catalogue.length, "digest": catalogue.digest}

    def _arguments(self) -> list[object]:
        plain = self._whole_files()
        return [*short_names(plain.files.patterns)] if plain else []  # its settings take a whole pass

    def _peek(self, known: Known) -> None:
        """Look the indexes up. That opens the files, so they must all be on this machine already."""
        from headrace._pipes.map_style.indexable import recognise

        if plain := self._whole_files():
            if plain.last is not plain.files or any(map(is_url, plain.files.patterns)):
                vars(self)["_open"] = refuse  # its length would take the user's code, or requests
            return
        known.caches[id(self)] = Level()
        above = Graph(self.source_datapipe).scan()
        files = known.given_to(recognise(self.source_datapipe).reader)
        if (
            all(os.path.isfile(file.name) for file in files)
            and all(known.caches[key].is_warm for key in above if key in known.caches)
            and all(entry.node._traits.does != "checks" for entry in above.values())
        ):
            index: Any = clone(known.originals[id(self)])
            plan = recognise(index.source_datapipe)
            parts = plan.builder(self._home).found(plan.origins())
            level = known.caches[id(self)] = Level.of([part is not None for part in parts])
            if level.is_warm:
                self._catalogue = index._open()

    def _entries(self) -> list[CacheEntry]:
        """Return what the cache holds for each file, building the index if need be."""
        from headrace._index.folders import entry_at

        folders = (part.folder for part in self._open().parts)
        return list(map(entry_at, dict.fromkeys(folders)))
