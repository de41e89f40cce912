"""Tells which inputs a shuffle can permute whole, and reads the long ones by position.

A listing is often sorted by class, and a buffer mixes only neighbours. Its items are small, so all can be held.
A long listing or sequence is not even held: its items are made as their turns come.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, MappingView, Sequence
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

from headrace._core.cursor import Cursor, Run
from headrace._core.graph import Graph, Node
from headrace._core.marks import Mark, counted
from headrace._core.seeds import derive
from headrace._core.traits import is_users, traits_of
from headrace._pipes.combining.concat_zip import Concater
from headrace._pipes.readers.reading import changed_since_checkpoint
from headrace._pipes.sources.iterable_wrapper import IterableWrapper
from headrace._pipes.splitting.sharding import ShardingFilter
from headrace._pipes.transforms.numbering import Header, LengthSetter
from headrace._pipes.transforms.skip_errors import ErrorSkipper

_IN_MEMORY = (list, tuple, range, str, bytes, set, frozenset, dict, deque, MappingView)
_LIST = "The list of files or items above shuffle()"
_MOST_HELD = 1 << 22  # of a sequence that makes its items, such as a range
_MOST_FILTERED = 100_000  # so many pass a filter in their own order, and again at a resume


class Numbered(NamedTuple):
    """Items that can be made in any order. ``stamp()`` changes if they do."""

    length: int
    make: Callable[[int], Any]
    stamp: Callable[[], object] = lambda: None


def can_be_held(pipe: Any) -> bool:
    """Say whether the pipe is known to end, and to give small items or those that are in memory anyway."""
    return _stays_small(pipe) and _ends(pipe)


def is_permuted_whole(pipe: Any) -> bool:
    """Say, without listing anything, whether a shuffle with no ``buffer_size`` permutes all of the pipe."""
    if can_be_held(pipe):
        return True
    while _is_item_by_item(pipe):
        pipe = pipe._inputs()[0]
    has_files = any(step._traits.does == "gives files" for step in Graph(pipe).nodes())
    return not has_files and _numbered(pipe, Run(Graph(pipe))) is not None


def _stays_small(pipe: Any) -> bool:
    traits = traits_of(pipe)
    if traits.finds_files or traits.does == "gives files" or _is(pipe, IterableWrapper, with_inputs=False):
        return True
    passes_on = (
        _is_item_by_item(pipe)
        or _is(pipe, (Concater, Header, IterableWrapper))
        or (traits.does in ("shards", "shuffles", "prefetches") and traits.same_files)
    )
    return passes_on and all(map(_stays_small, pipe._inputs()))


def _ends(pipe: Any) -> bool:
    for step, _, inputs in Graph(pipe).scan().values() if isinstance(pipe, Node) else ():
        traits = step._traits
        if traits.is_users or traits.ends == "never" or traits.does == "expands":
            return False
        if isinstance(step, IterableWrapper) and not inputs:
            items: Any = step.iterable
            if not (isinstance(items, _IN_MEMORY) or _is_array(items)):
                return False
            if (isinstance(items, range) or _is_array(items)) and len(items[: _MOST_HELD + 1]) > _MOST_HELD:
                return False
        elif not inputs and traits.does not in ("gives files", "stores"):
            return False
    return isinstance(pipe, Node)


def _is(pipe: Any, kinds: Any, *, with_inputs: bool = True) -> bool:
    return isinstance(pipe, kinds) and not is_users(pipe) and bool(pipe._inputs()) == with_inputs


def _is_array(items: object) -> bool:
    return hasattr(items, "__array__") and hasattr(items, "__dlpack__") and getattr(items, "ndim", 0) > 0


def _is_item_by_item(pipe: Any) -> bool:
    """Say whether it passes on, drops or opens each item by itself, and so may take them in another order."""
    does = traits_of(pipe).does
    return _is(pipe, Node if does in ("filters", "opens") else (LengthSetter, ErrorSkipper))


def _numbered(pipe: Any, run: Run) -> Numbered | None:
    if _is(pipe, IterableWrapper, with_inputs=False):
        items = pipe.iterable
        if not (isinstance(items, Sequence) or _is_array(items)) or isinstance(items, deque):
            return None
        getter = cache(pipe._getter)
        return Numbered(len(items), lambda number: getter()(number))
    if traits_of(pipe).does == "gives files":
        return Numbered(*pipe._by_number(run))
    if not _is(pipe, (Concater, ShardingFilter, Header, IterableWrapper)):
        return None
    inputs = pipe.datapipes if isinstance(pipe, Concater) else pipe._inputs()
    parts = list(filter(None, (_numbered(each, run) for each in inputs)))
    if len(parts) < len(inputs):
        return None
    if isinstance(pipe, Concater):
        return _joined(parts)
    whole, kept = parts[0], range(parts[0].length)
    if isinstance(pipe, ShardingFilter) and id(pipe) not in run.undivided:
        kept = kept[pipe.instance_id :: pipe.num_of_instances]
    elif isinstance(pipe, Header) and pipe.limit is not None:
        kept = kept[: max(pipe.limit, 0)]
    return Numbered(len(kept), lambda number: whole.make(kept[number]), whole.stamp)


def _joined(parts: list[Numbered]) -> Numbered:
    starts = list(accumulate((part.length for part in parts), initial=0))

    def make(number: int) -> Any:
        at = bisect_right(starts, number) - 1
        return parts[at].make(number - starts[at])

    return Numbered(starts[-1], make, lambda: tuple(part.stamp() for part in parts))


def read_by_position(
    cursor: Cursor, pipe: Any, positions: Callable[[int, int], Iterable[int]], longer_than: int
) -> Iterator[Any] | None:
    """Start ``pipe`` with its listing in the order of ``positions(length, given)``.

    Return None if it has no listing, or a short one. The filters and openers at its end run as usual.
    """
    top = pipe
    while _is_item_by_item(top):
        if top._traits.does == "filters" and can_be_held(pipe):
            longer_than = _MOST_FILTERED
        top = top._inputs()[0]
    listing = _numbered(top, cursor.run)
    is_long = listing is not None and listing.length > longer_than
    if cursor.saved is not None and is_long != (len(cursor.saved) == 2):
        raise changed_since_checkpoint(_LIST, "the list")
    if listing is None or not is_long:
        return None
    stamp = cache(lambda: f"{listing.length}:{derive(listing.stamp()):016x}")
    if cursor.saved is not None and cursor.saved[0] != stamp():
        raise changed_since_checkpoint(_LIST, "the list")
    cursor.scope = _InOrder(top, listing, positions)
    items, upstream = cursor.open(pipe, cursor.saved and cursor.saved[1])
    cursor.save = lambda: (stamp(), upstream.save())
    return items


class _InOrder(Node):
    """Stands in for ``top`` during a run, and gives its items at ``positions``. Its mark is their number."""

    def __init__(self, top: Node, listing: Numbered, positions: Callable[[int, int], Iterable[int]]) -> None:
        self._top, self._listing, self._positions = top, listing, positions

    def track(self, child: Cursor) -> None:
        if child.pipe is self._top:
            child.pipe = self

    def _start(self, cursor: Cursor) -> Iterator[Any]:
        before: Mark = cursor.saved_or(0)
        numbers, given = counted(self._positions(self._listing.length, before))
        cursor.pipe, cursor.save = self._top, lambda: before + given()
        return map(self._listing.make, numbers)
