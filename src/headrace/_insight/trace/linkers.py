"""Linkers: for each kind of step, how the link of what it gives follows from those of what it takes.

None tells items apart by value, since equal items may have different origins. Each goes by the order in which
its step takes and gives, or has the step carry the link with the item.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from itertools import repeat
from typing import Any

from headrace._core.cursor import Cursor
from headrace._core.graph import Node
from headrace._insight.trace.indexes import AtIndex
from headrace._insight.trace.links import (
    Batch,
    Box,
    Decompressed,
    Hidden,
    Link,
    Member,
    PackedRow,
    Position,
    ReadFile,
    Record,
    Several,
    WholeFile,
    name_of,
    of_a_part,
)
from headrace._io.streams.stream import Stream
from headrace._pipes.batching.batch import DataChunk
from headrace._pipes.batching.token_packing import TokenPacker
from headrace._pipes.readers.open_ahead import can_look_ahead

_FILES_REMEMBERED = 256  # more than a reader opens ahead
_taken_from_split = threading.local()


class Linker:
    """Links each item to the one that its step took last. That is right for a step which holds none back.

    Attributes:
        pipe: What to run in the step's place: the step itself, or a copy that carries links.
        outer: The link of the item for which the step is run, inside a ``flatmap`` or an ``interleave``.
    """

    traces_inputs = True

    def __init__(self, cursor: Cursor, outer: Link | None) -> None:
        self.cursor, self.outer = cursor, outer
        self.pipe: Any = cursor.pipe
        self.latest: Link = outer or Link()
        self.prepare()

    def prepare(self) -> None:
        pass

    def _replace(self, **attributes: Any) -> None:
        self.pipe = copy(self.pipe)
        vars(self.pipe).update(attributes)

    def outer_of_input(self, number: int) -> Link | None:
        return self.outer

    def take(self, item: Any, link: Link, number: int) -> Any:
        """Learn of an item of the ``number``-th input that was opened. Return what the step is to get."""
        self.latest = link
        return item

    def give(self, item: Any) -> tuple[Any, Link]:
        """Return the item that the step has given, as it is without a trace, and its link."""
        return item, self.latest


class Mapping(Linker):
    """Its function may reorder a batch."""

    def give(self, item: Any) -> tuple[Any, Link]:
        return item, _handled(self.latest)


def _handled(link: Link) -> Link:
    return Batch(link.links, is_intact=False) if type(link) is Batch else link


class Hiding(Linker):
    traces_inputs = False

    def prepare(self) -> None:
        self.latest = Hidden(self.pipe)


class InMemory(Linker):
    """A source whose mark is the number of items given."""

    def give(self, item: Any) -> tuple[Any, Link]:
        return item, self.outer or Position(self.cursor.save() - 1)


class Listing(Linker):
    """A long listing that a shuffle reads by position."""

    def give(self, item: Any) -> tuple[Any, Link]:
        is_file = type(item) is tuple and len(item) == 2 and isinstance(item[1], Stream)
        return item, WholeFile(item[0]) if is_file else self.latest


class Naming(Linker):
    """It gives files, or their names."""

    traces_inputs = False

    def give(self, item: Any) -> tuple[Any, Link]:
        return item, Hidden(self.pipe) if (name := name_of(item)) is None else WholeFile(name)


class Decompressing(Linker):
    def take(self, item: Any, link: Link, number: int) -> Any:
        self.latest, self._name = link, name_of(item)
        return item

    def give(self, item: Any) -> tuple[Any, Link]:
        link, name = self.latest, self._name
        if type(link) is Decompressed and link.name == name:
            name, link = link.stored_name, link.compressed
        return item, link if name is None else Decompressed(name_of(item), name, link)


class Checking(Linker):
    """Within a file that comes in chunks, it is one chunk ahead. Its mark then counts those given."""

    def take(self, item: Any, link: Link, number: int) -> Any:
        self._previous, self.latest = self.latest, link
        return item

    def give(self, item: Any) -> tuple[Any, Link]:
        return item, self._previous if self.cursor.save()[1] else self.latest


class Reading(Linker):
    """It says where it is, as it does for error notes."""

    def prepare(self) -> None:
        self._files: tuple[ReadFile, ...] = ()
        self._kind = Member if "members" in self.pipe._traits.makes else Record
        looks_ahead = any(can_look_ahead(self.cursor, source) for source in self.pipe._inputs())
        self._earlier = _FILES_REMEMBERED if looks_ahead else 0

    def take(self, item: Any, link: Link, number: int) -> Any:
        earlier = self._files[-self._earlier :] if self._earlier else ()
        self._files = (*earlier, ReadFile(item, link))
        return item

    def give(self, item: Any) -> tuple[Any, Link]:
        return item, self._kind(self.cursor.where() or "", self._files)


class ReadingWhole(Reading):
    """It gives each file's content, and may have opened later files by then."""

    def give(self, item: Any) -> tuple[Any, Link]:
        name = name_of(item)
        return item, next((file for file in reversed(self._files) if file.name == name), self._files[-1]).link


class GroupingMembers(Linker):
    """It gives a sample once it has taken the first member of the next."""

    def prepare(self) -> None:
        self._members: list[tuple[str, Link]] = []

    def take(self, item: Any, link: Link, number: int) -> Any:
        self._members.append((name_of(item) or "", link))
        return item

    def give(self, item: Any) -> tuple[Any, Link]:
        key, members, self._members = item["__key__"], dict(reversed(self._members)), self._members[-1:]
        links = [members[key + suffix] for suffix in item if key + suffix in members]
        first = links[0].compressed if type(links[0]) is Decompressed else links[0]
        if type(first) is Member and first.path.startswith(key):
            return item, Member(key, first.archives)
        return item, Several(links)


class Zipping(Linker):
    """Each item is made of all that it took since the last."""

    _kind: Callable[[list[Link]], Link] = Several

    def prepare(self) -> None:
        self._links: list[Link] = []

    def take(self, item: Any, link: Link, number: int) -> Any:
        self._links.append(link)
        return item

    def give(self, item: Any) -> tuple[Any, Link]:
        links, self._links = self._links, []
        return item, self._kind(links)


class Batching(Zipping):
    _kind = Batch


class Boxing(Linker):
    """It holds items, but never looks at one, so it can be given boxes."""

    def take(self, item: Any, link: Link, number: int) -> Any:
        return Box(item, link)

    def give(self, item: Any) -> tuple[Any, Link]:
        return item.item, item.link


class LinkedPlace(str):
    """A place for error notes, with the link of the item that is there."""

    link: Link


class KeepingPlaces(Linker):
    """It reads ahead, and keeps each item's place for error notes. The link goes with that."""

    def give(self, item: Any) -> tuple[Any, Link]:
        place = vars(self.cursor)["where"]()  # as the step set it, even if the step below keeps places too
        link = place.link if type(place) is LinkedPlace else Hidden(self.pipe)
        return item, _handled(link) if self.pipe._traits.does == "maps" else link


class Expanding(Linker):
    """It gives the elements of each item of its first input. Any other input is such an item's result."""

    def prepare(self) -> None:
        self._current = self.latest

    def outer_of_input(self, number: int) -> Link | None:
        return self._current if number else self.outer

    def take(self, item: Any, link: Link, number: int) -> Any:
        if not number:
            link = self._current = of_a_part(link, self.cursor.pipe)
        self.latest = link
        return item


class ExpandingShuffled(Expanding):
    def prepare(self) -> None:
        super().prepare()
        mixed = self.pipe._mixed

        def boxed(result: Any) -> Any:
            return result if isinstance(result, Node) else map(Box, result, repeat(self._current))

        self._replace(_mixed=lambda cursor, expand, seed: mixed(cursor, lambda x: boxed(expand(x)), seed))

    def give(self, item: Any) -> tuple[Any, Link]:
        return (item.item, item.link) if type(item) is Box else (item, self.latest)


class CachingSamples(Linker):
    """The cache does not keep places, so only the file is known."""

    def take(self, item: Any, link: Link, number: int) -> Any:
        self.latest = Hidden(self.cursor.pipe, link)
        self.traces_inputs = False  # the files come first, and any other input is the section's
        return item


class CachingInMemory(Linker):
    """A copy that remembers nothing gives the same items, and takes each as it does."""

    def prepare(self) -> None:
        self._replace(_remembered=None)


def _boxes_of(batch: Any, link: Link, step: Any) -> Iterator[Box]:
    if type(link) is Batch and link.is_intact and isinstance(batch, list) and len(batch) == len(link.links):
        return map(Box, batch, link.links)
    return map(Box, batch, repeat(of_a_part(link, step)))


def _unboxed(boxes: Iterable[Box]) -> tuple[Any, Link]:
    return DataChunk(box.item for box in boxes), Batch([box.link for box in boxes])


class Unbatching(Linker):
    def prepare(self) -> None:
        step = self.pipe

        def opened(box: Box, levels: int) -> Iterable[Box]:
            if levels == 0 or not isinstance(box.item, list):
                return map(Box, step._opened(box.item, levels), repeat(box.link))
            parts = _boxes_of(box.item, box.link, step)
            return parts if levels == 1 else (leaf for x in parts for leaf in opened(x, max(levels - 1, -1)))

        self._replace(_opened=lambda item, levels: opened(Box(item, self.latest), levels))

    def give(self, item: Any) -> tuple[Any, Link]:
        return item.item, item.link


class ShufflingInBatch(Linker):
    def take(self, item: Any, link: Link, number: int) -> Any:
        return _boxes_of(item, link, self.pipe)

    def give(self, item: Any) -> tuple[Any, Link]:
        return _unboxed(item)


class SortingBuckets(Linker):
    """Its function reorders a batch. An object that is there twice may be either."""

    def take(self, item: Any, link: Link, number: int) -> Any:
        self.latest, self._boxes = link, list(_boxes_of(item, link, self.pipe))
        return item

    def give(self, item: Any) -> tuple[Any, Link]:
        links = defaultdict(list)
        for box in self._boxes:
            links[id(box.item)].append(box.link)
        if not isinstance(item, list) or sorted(map(id, item)) != sorted(id(box.item) for box in self._boxes):
            return item, _handled(self.latest)
        found = {key: x[0] if len(x) == 1 else Hidden(self.pipe, Several(x)) for key, x in links.items()}
        return item, Batch([found[id(each)] for each in item])


class BatchingByLength(Linker):
    def prepare(self) -> None:
        measured = self.pipe._measured
        self._replace(_measured=lambda *given: ((n, Box(item, self.latest)) for n, item in measured(*given)))

    def give(self, item: Any) -> tuple[Any, Link]:
        return _unboxed(item)


class BatchingByTokens(Boxing):
    def prepare(self) -> None:
        length = self.pipe.len_fn
        self._replace(len_fn=lambda box: length(box.item))

    def give(self, item: Any) -> tuple[Any, Link]:
        return _unboxed(item)


class _BoxPacker(TokenPacker):
    """Packs boxes of documents into boxes of rows."""

    _linker: Linker

    @property
    def _read(self) -> Callable[[Any], Any]:
        read, linker = super()._read, self._linker
        return lambda item: Box(read(item), linker.latest)

    def _concatenated(self, cursor: Cursor, maker: Any) -> Iterator[Any]:
        return super()._concatenated(cursor, _BoxRowMaker(maker))  # type: ignore[arg-type]

    def _fitted(self, cursor: Cursor, maker: Any) -> Iterator[Any]:
        return super()._fitted(cursor, _BoxRowMaker(maker))  # type: ignore[arg-type]


class _BoxRowMaker:
    def __init__(self, maker: Any) -> None:
        self._maker = maker
        self._links: list[Link] = []
        self._spans: list[tuple[int, int]] = []

    def size(self, document: Any) -> Any:
        return self._maker.size(document.item if type(document) is Box else document)

    def add(self, document: Box, start: int, stop: int) -> None:
        self._maker.add(document.item, start, stop)
        at = self._spans[-1][1] if self._spans else 0
        self._links.append(document.link)
        self._spans.append((at, at + stop - start))

    def take(self) -> Box:
        link, self._links, self._spans = PackedRow(self._links, self._spans), [], []
        return Box(self._maker.take(), link)


class Packing(Linker):
    def prepare(self) -> None:
        self._replace(_linker=self)
        self.pipe.__class__ = _BoxPacker

    def give(self, item: Any) -> tuple[Any, Link]:
        return item.item, item.link


class Indexing(Linker):
    def give(self, item: Any) -> tuple[Any, Link]:
        return item, AtIndex(self.pipe.datapipe, self.cursor.index())


class OutputOfSplit(Linker):
    """An output of a fork or the like, whose buffers hold boxes."""

    def prepare(self) -> None:
        split = self.pipe.main_datapipe
        self.traces_inputs = id(split) in self.cursor.run.graph.scan()  # then it is this lane's own copy
        if self.traces_inputs and "_stored" not in vars(split):
            _accept_boxes(split)

    def take(self, item: Any, link: Link, number: int) -> Any:
        return Box(item, link)

    def give(self, item: Any) -> tuple[Any, Link]:
        split = self.pipe.main_datapipe
        if not self.traces_inputs or (link := _taken_from_split.link) is None:
            return item, Hidden(split)
        return item, of_a_part(link, split) if split._traits.name == "unzip" else link


def _accept_boxes(split: Any) -> None:
    """Let a split hold boxes. Its outputs open them, and it takes bare items too, as not all may be traced."""
    router, stored, view = split._router, split._stored, split._view

    def routing(cursor: Cursor) -> Callable[[int, Any], Any]:
        route = router(cursor)
        return lambda index, item: route(index, item.item if type(item) is Box else item)

    def storing(item: Any) -> Any:
        return Box(stored(item.item), item.link) if type(item) is Box else stored(item)

    def viewing(number: int) -> Callable[[Any], Any]:
        own = view(number)

        def opened(held: Any) -> Any:
            item, link = (held.item, held.link) if type(held) is Box else (held, None)
            item = item if own is None else own(item)
            _taken_from_split.link = link
            return item

        return opened

    vars(split).update(_router=routing, _stored=storing, _view=viewing)
