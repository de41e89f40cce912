"""Cursors that pass a link down with each item. Only a trace makes them, so no other run pays for that."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from headrace._core.cursor import Cursor
from headrace._core.graph import Node
from headrace._core.marks import Mark
from headrace._core.traits import traits_of
from headrace._insight.trace import linkers
from headrace._insight.trace.linkers import LinkedPlace, Linker
from headrace._insight.trace.links import Link
from headrace._loader.sharding.skipping import _OwnSamples
from headrace._loader.sharding.spans import Spans
from headrace._pipes.batching.batch import UnBatcher
from headrace._pipes.batching.bucketing import MaxTokenBucketizer, _BucketSorter
from headrace._pipes.batching.by_length import LengthBatcher
from headrace._pipes.batching.collate import _StackingBatcher
from headrace._pipes.batching.token_packing import TokenPacker
from headrace._pipes.caching.cache_samples import SampleCache, _Level, _Samples
from headrace._pipes.combining.concat_zip import Multiplexer
from headrace._pipes.combining.interleave import Interleaver
from headrace._pipes.combining.mix import Mixer
from headrace._pipes.map_style.converting import ByIndex
from headrace._pipes.readers.chunks import StreamReader
from headrace._pipes.shuffling.listings import _InOrder
from headrace._pipes.shuffling.local_shuffles import InBatchShuffler, ShuffledFlatMapper
from headrace._pipes.shuffling.shuffle import Shuffler
from headrace._pipes.sources.hugging_face import HuggingFaceHubReader
from headrace._pipes.sources.iterable_wrapper import IterableWrapper
from headrace._pipes.splitting.random_split import Split
from headrace._pipes.splitting.shared_pass import Child
from headrace._pipes.transforms.concurrent_mapping import BatchAsyncMapper, BatchMapper
from headrace._pipes.transforms.numbering import Enumerator, Header, IndexAdder
from headrace._pipes.transforms.repeating import Cycler, InMemoryCacheHolder

# The steps whose traits do not say enough.
_BY_CLASS: dict[type, type[Linker]] = {
    **dict.fromkeys((Cycler, Enumerator, Header, IndexAdder, Mixer, Split, _OwnSamples), Linker),
    **dict.fromkeys((SampleCache, _Level), Linker),
    **dict.fromkeys((BatchAsyncMapper, BatchMapper, Interleaver), linkers.Expanding),
    ByIndex: linkers.Indexing,
    Child: linkers.OutputOfSplit,
    HuggingFaceHubReader: linkers.Reading,
    InMemoryCacheHolder: linkers.CachingInMemory,
    LengthBatcher: linkers.BatchingByLength,
    MaxTokenBucketizer: linkers.BatchingByTokens,
    Multiplexer: linkers.KeepingPlaces,
    ShuffledFlatMapper: linkers.ExpandingShuffled,
    Shuffler: linkers.Boxing,
    Spans: linkers.Naming,
    TokenPacker: linkers.Packing,
    UnBatcher: linkers.Unbatching,
    _InOrder: linkers.Listing,
    _Samples: linkers.CachingSamples,
    _StackingBatcher: linkers.Batching,
}
_BY_JOB: dict[str | None, type[Linker]] = {
    **dict.fromkeys(("gives files", "lists", "opens", "stores"), linkers.Naming),
    **dict.fromkeys(("cuts", "reads"), linkers.Reading),
    **dict.fromkeys(("dispatches", "filters", "shards"), Linker),
    "batches": linkers.Batching,
    "checks": linkers.Checking,
    "decompresses": linkers.Decompressing,
    "expands": linkers.Expanding,
}


def linker_for(pipe: Any) -> type[Linker]:
    """Return the linker of a step. One of which too little is known hides the link."""
    traits = traits_of(pipe)
    if not isinstance(pipe, Node):
        return Linker
    if traits.is_users or pipe._foreign:
        return linkers.Hiding
    if isinstance(pipe, IterableWrapper):
        return Linker if pipe._inputs() else linkers.InMemory
    if isinstance(pipe, InBatchShuffler):
        return linkers.ShufflingInBatch if pipe._enabled else Linker
    if isinstance(pipe, StreamReader) and traits.does is None:
        return linkers.ReadingWhole
    if isinstance(getattr(pipe, "fn", None), _BucketSorter):
        return linkers.SortingBuckets
    if listed := next((_BY_CLASS[kind] for kind in type(pipe).__mro__ if kind in _BY_CLASS), None):
        return listed
    if traits.threaded:
        return linkers.KeepingPlaces
    if traits.does in _BY_JOB:
        return _BY_JOB[traits.does]
    if traits.joins == "members":
        return linkers.GroupingMembers
    if traits.combines == "pairs":
        return linkers.Zipping
    if traits.one_for_one or traits.combines == "looks up":
        return linkers.Mapping
    return Linker if traits.itemwise or traits.combines == "all" else linkers.Hiding


class TracedCursor(Cursor):
    """Tells the linker of the step below of each item. The cursors that it makes for its inputs do so too."""

    _below: Linker
    _number: int  # among the inputs that the step below has opened
    _outer: Link | None
    _linker: Linker | None = None
    _opened = 0
    _link = Link()

    def child(self, pipe: Iterable[Any], saved: Mark = None, *, repeat: int | None = None) -> Cursor:
        child = super().child(pipe, saved, repeat=repeat)
        if self._linker is None:  # it is never started, as between a fork and its outputs
            _trace(child, self._below, self._number, self._outer)
        elif self._linker.traces_inputs:
            _trace(child, self._linker, self._opened, self._linker.outer_of_input(self._opened))
            self._opened += 1
        return child

    def _items_of(self, pipe: Any) -> Iterator[Any]:
        linker = self._linker = linker_for(pipe)(self, self._outer)
        return self._linked(super()._items_of(linker.pipe), linker)

    def _linked(self, items: Iterator[Any], linker: Linker) -> Iterator[Any]:
        give, take, number = linker.give, self._below.take, self._number
        for given in items:
            item, self._link = give(given)
            yield take(item, self._link, number)


class _PlacedCursor(TracedCursor):
    """The input of a step that keeps places. Each place carries the latest link."""

    @property
    def where(self) -> Callable[[], str | None]:
        return self._linked_place

    @where.setter
    def where(self, where: Callable[[], str | None]) -> None:
        vars(self)["where"] = where

    def _linked_place(self) -> str:
        place = LinkedPlace(vars(self)["where"]() or "")
        place.link = self._link
        return place


def _trace(cursor: Cursor, below: Linker, number: int, outer: Link | None) -> None:
    cursor.__class__ = _PlacedCursor if isinstance(below, linkers.KeepingPlaces) else TracedCursor
    vars(cursor).update(_below=below, _number=number, _outer=outer)


def trace_lane(cursor: Cursor) -> None:
    """Make the cursor of a pipeline's last step give a ``Box`` for each item."""
    _trace(cursor, linkers.Boxing(cursor, None), 0, None)
