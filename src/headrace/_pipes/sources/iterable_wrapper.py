"""Python iterables as pipes."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from operator import length_hint
from typing import Any, TypeVar

from headrace._core.cursor import Cursor
from headrace._core.errors import UsageError, warn
from headrace._core.graph import Node
from headrace._core.marks import replay
from headrace._core.pipe import IterDataPipe, length_of
from headrace._core.seeds import derive
from headrace._core.traits import REPLAYS_EPOCH, Traits
from headrace._io.streams.mapped_arrays import deep_copy
from headrace._io.streams.reuse import holds_streams, renewed, renewed_if_ours
from headrace._io.streams.stream_wrapper import SCALARS
from headrace._pipes.peeking import Known, KnownFile

T = TypeVar("T")


class IterableWrapper(IterDataPipe[T]):
    """Yields the items of an iterable.

    Each pass reads a deep copy, so that steps which edit items in place leave the original alone.
    A NumPy memmap stays mapped, copy-on-write. Pass ``deepcopy=False`` to spare the copy. An iterator that
    cannot be copied, such as a generator, serves for one pass, and a second is an error.

    >>> list(IterableWrapper(range(3)))
    [0, 1, 2]
    """

    _used_up: Iterator[T] | None = None  # an iterator that cannot be copied, once a pass has read from it

    def __init__(self, iterable: Iterable[T], deepcopy: bool = True) -> None:
        self.iterable = iterable
        self.deepcopy = deepcopy

    @property
    def _traits(self) -> Traits:
        is_quick = isinstance(self.iterable, (list, tuple, range, str, set, dict, Node))
        return Traits(indexable=True, replay=None if is_quick else REPLAYS_EPOCH)

    def _run(self, cursor: Cursor) -> Iterator[T]:
        if isinstance(self.iterable, Node):
            return cursor.through(self.iterable)
        items = self._private_copy() if self.deepcopy else self.iterable
        if isinstance(items, (set, frozenset)) and (cursor.run.managed or cursor.fixed_seed() is not None):
            items = sorted(items, key=repr)  # a set's own order differs from process to process
        if renew := self._renewer(items):
            return cursor.replaying(map(renew, items))
        if type(items) is range or type(items) is tuple or (type(items) is list and self.deepcopy):
            return _from_position(cursor, items)
        return cursor.replaying(items if type(items) is list else _annotating(cursor, items))

    def _renewer(self, items: Iterable[T]) -> Callable[[T], T] | None:
        """Return what gives an item fresh streams, if a second pass over ``items`` would find them used up."""
        if (
            items is self.iterable
            and type(items) in (list, tuple)
            and any(map(holds_streams, islice(items, 1)))
        ):
            return renewed if self.deepcopy else renewed_if_ours
        return None

    def _getter(self) -> Callable[[int], T]:
        """Return the function from a position to its item, for one pass over a sequence."""
        items: Any = self._private_copy() if self.deepcopy else self.iterable
        renew = self._renewer(items)
        return items.__getitem__ if renew is None else lambda position: renew(items[position])

    def _private_copy(self) -> Iterable[T]:
        items = self.iterable
        if (type(items) is list or type(items) is tuple) and SCALARS.issuperset(map(type, items)):
            return tuple(items)
        try:
            return deep_copy(items)
        except TypeError:
            if isinstance(items, Iterator):
                return self._only_pass(items)
            warn(
                f"IterableWrapper cannot deep-copy a {type(items).__name__}, so it reads the original, which "
                "a pass may change. Pass deepcopy=False if that is intended."
            )
            return items

    def _only_pass(self, items: Iterator[T]) -> Iterator[T]:
        if self._used_up is items:
            raise UsageError(
                f"IterableWrapper cannot deep-copy a {type(items).__name__}, and an earlier pass has read from "
                "it, so this one would lack items. Give it a list, or an object whose __iter__ starts afresh. "
                "To go on where the last pass stopped, pass deepcopy=False."
            )
        self._used_up = items
        for item in items:  # noqa: UP028  (see _annotating)
            yield item

    def _inputs(self) -> list[Node]:
        return [self.iterable] if isinstance(self.iterable, Node) else []

    def _peek(self, known: Known) -> list[KnownFile] | None:
        names: Any = self.iterable
        are_names = isinstance(names, (list, tuple)) and all(isinstance(n, (str, os.PathLike)) for n in names)
        return list(map(KnownFile.at, names)) if are_names else None

    def _arguments(self) -> list[object]:
        return []

    def _settings(self) -> dict[str, Any]:
        items = self.iterable
        if isinstance(items, range):
            return {"items": items}
        if not isinstance(items, (list, tuple, str, set, frozenset, dict)):
            return {}
        if isinstance(items, (list, tuple, str)) and len(items) > 1:  # one item is often a root folder
            return {"length": len(items), "digest": f"{derive(*map(_fingerprint, items)):016x}"}
        return {"length": len(items)}

    def __len__(self) -> int:
        return length_of(self.iterable, self)


def _annotating(cursor: Cursor, iterable: Iterable[T]) -> Iterator[T]:
    """Yield the items, and note this step on an error that they raise."""
    try:
        for item in iterable:  # noqa: UP028  ("yield from" would close a file when the pass is dropped)
            yield item
    except Exception as error:
        cursor.annotate(error)
        raise


def _from_position(cursor: Cursor, items: Any) -> Iterator[Any]:
    length, position = len(items), cursor.saved or 0
    if position > length:
        replay(iter(items), position, "IterableWrapper")  # raises
    remaining = iter(items[position:] if position else items)
    cursor.save = lambda: length - length_hint(remaining)
    return remaining  # type: ignore[no-any-return]


def _fingerprint(item: object) -> object:
    """Return enough of an item to notice a changed list, but not a moved folder or a re-signed URL."""
    if isinstance(item, os.PathLike):
        item = os.fspath(item)
    if isinstance(item, str):
        return item.partition("?")[0].rpartition("/")[2].rpartition("\\")[2]
    return item if type(item) in (int, float, bool) else None
