"""The step that gives a lane the files in its span, and the rules for where it may stand.

A file that straddles a cut goes to each lane that has a part of it. ``cursor.part`` then carries the part
down to the *taker*, the step that makes the file's records, which gives only this lane's.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import Any, TypeAlias

from headrace._core.cursor import Cursor
from headrace._core.errors import CheckpointError
from headrace._core.graph import Graph, Node
from headrace._core.parts import WHOLE
from headrace._core.pipe import IterDataPipe, no_length
from headrace._core.seeds import derive
from headrace._core.traits import Traits, is_built_in
from headrace._loader.sharding.layout import Layout
from headrace._pipes.shuffling.shuffle import Shuffler
from headrace._pipes.sources.files import Files
from headrace._pipes.transforms.repeating import Cycler
from headrace._pipes.transforms.skip_errors import ErrorSkipper

_Files: TypeAlias = tuple[int, Callable[[int], Any], Layout]
_PASSES_KEPT = 2  # the lanes of a process come round at about the same time


class Spans(IterDataPipe[Any]):
    """Gives the files of one lane. Its mark is how many it has given, and how many all the lanes have.

    Args:
        taker: A step of this lane's copy of the pipeline, or None if no file is shared.
    """

    _traits = Traits(looked_through=True, same_files=True)

    def __init__(self, source_datapipe: Node, taker: Node | None) -> None:
        self.source_datapipe = source_datapipe
        self._lane, self._lanes, self._shares, self._is_as_listed = 0, 1, taker is not None, False
        if taker is not None:
            way = list(takewhile(lambda step: step is not source_datapipe, Graph(taker).nodes()))
            for step in way:
                vars(step).update(_sees_parts=True, _takes_parts=step is taker)
            self._is_as_listed = all(map(_keeps_the_bytes, way[1:]))

    def apply_sharding(self, count: int, number: int) -> None:
        """Like a sharding filter, this is where lanes begin to differ."""
        self._lanes, self._lane = count, number

    @property
    def instance_id(self) -> int:
        return self._lane

    @property
    def num_of_instances(self) -> int:
        return self._lanes

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        count, make, layout = self._files(cursor)
        own = layout.parts(self._lane) if self._shares else layout.whole_files(self._lane)
        given, saved_count = cursor.saved_or((0, count))
        if saved_count != count or given > len(own):
            raise CheckpointError(
                f"The lanes divided {saved_count:,} files at the checkpoint, but {count:,} now, so the place is "
                "lost. Restore the files and any filter on them, or start the epoch afresh."
            )
        part, name = WHOLE, None
        cursor.save, cursor.part, cursor.where = lambda: (given, count), lambda: part, lambda: name
        for number, part in own[given:]:
            if part is not WHOLE:
                visit = derive(cursor.pass_key, number) >> 12  # every JSON reader keeps 52 bits
                part = part._replace(visit=visit, is_as_listed=self._is_as_listed)
            item = make(number)
            given, name = given + 1, _name_of(item)
            yield item

    def _files(self, cursor: Cursor) -> _Files:
        """Return how many files this pass has, a function that makes the n-th item, and the layout.

        The lanes of a process work that out once, unless the items are open files or errors may be skipped.
        """
        kept: dict[object, _Files] = cursor.run.layouts.setdefault(cursor.graph.name(self), {})
        if (found := kept.get(key := (cursor.epoch, cursor.pass_key))) is not None:
            return found
        source: Any = self.source_datapipe
        top = source.datapipe if type(source) is Shuffler else source
        if isinstance(top, Files) and id(top) in cursor.run.listings:
            listing = cursor.run.listings[id(top)][""]
            numbers = range(len(listing.names))
            order = numbers if top is source else list(source._positions(cursor.child(source), len(numbers)))
            sizes, can_be_kept = list(map(listing.sizes.__getitem__, order)), True
            found = len(order), lambda number: top._item(listing, order[number]), Layout(sizes, self._lanes)
        else:
            items, steps = list(cursor.open(source)[0]), Graph(source).nodes()
            size_of: dict[str, int | None] = {}
            for listing in (
                each for step in steps for each in cursor.run.listings.get(id(step), {}).values()
            ):
                size_of.update(zip(listing.names, listing.sizes, strict=True))
            sizes = list(map(size_of.get, map(_name_of, items)))
            found = len(items), items.__getitem__, Layout(sizes, self._lanes)
            may_skip = cursor.on_error is not None and any(step._traits.does == "filters" for step in steps)
            can_be_kept = not (may_skip or any(isinstance(step, Files) for step in steps))
        if can_be_kept:
            kept[key] = found
            for old in list(kept)[:-_PASSES_KEPT]:
                kept.pop(old, None)
        return found

    def __len__(self) -> int:
        raise no_length(self)


def _name_of(item: Any) -> str:
    return os.fspath(item[0] if isinstance(item, tuple) else item)


def carries_parts(step: Node) -> bool:
    """Say whether ``cursor.part`` is true of each item that it gives, and all lanes give the same items."""
    traits = step._traits
    return (traits.itemwise and not traits.random and traits.does != "cuts") or is_built_in(step, Cycler)


def _keeps_the_bytes(step: Node) -> bool:
    return step._traits.does in ("opens", "filters") or is_built_in(step, Cycler, ErrorSkipper)
