"""From map pipes to iterable ones, and back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextvars import Context
from itertools import islice
from typing import Any, TypeVar

from headrace._core.cursor import Cursor, Run
from headrace._core.errors import ArgumentError, ArgumentTypeError, warn
from headrace._core.graph import Graph, Node
from headrace._core.lengths import source_length
from headrace._core.map_pipe import MapDataPipe, is_map_pipe
from headrace._core.marks import counted
from headrace._core.pipe import IterDataPipe, is_pipe
from headrace._core.seeds import drain_randomly
from headrace._pipes.columns import check_callable
from headrace._pipes.map_style import OutOfRangeError
from headrace._pipes.shuffling import RandomPipe
from headrace._pipes.uneven import SampleMultiplexer

T = TypeVar("T")


class _ByIndex(IterDataPipe[T]):
    _skips_unread = True

    def __init__(self, datapipe: MapDataPipe[T], indices: Sequence[Any] | None) -> None:
        if not is_map_pipe(datapipe):
            raise ArgumentTypeError(
                f"{type(self).__name__} takes a MapDataPipe, not a {type(datapipe).__name__}."
            )
        self.datapipe = datapipe
        self.indices = indices

    def _indices(self) -> Sequence[Any]:
        return range(source_length(self.datapipe)) if self.indices is None else self.indices

    def _values(self, cursor: Cursor, order: Any) -> Iterator[T]:
        before = cursor.saved_or(0)
        first, step = cursor.stride
        first += before * step
        mine = order[first::step] if isinstance(order, range) else islice(order, first, None, step)
        indices, given = counted(mine)
        cursor.save = lambda: before + given()
        index = None
        cursor.where = lambda: f"index {index!r}"
        for index in indices:
            try:
                yield self.datapipe[index]
            except Exception as error:
                cursor.failed(error)

    def _inputs(self) -> list[Node]:
        return [self.datapipe]

    def _settings(self) -> dict[str, Any]:
        return {"length": len(self)}

    def __len__(self) -> int:
        return len(self._indices())


class MapToIterConverter(_ByIndex[T]):
    """Yields a map pipe's items at ``indices``, by default all.

    >>> list(hr.datapipes.map.SequenceWrapper("abc").to_iter_datapipe([2, 0]))
    ['c', 'a']
    """

    def __init__(self, datapipe: MapDataPipe[T], indices: Sequence[Any] | None = None) -> None:
        super().__init__(datapipe, indices)

    def _run(self, cursor: Cursor) -> Iterator[T]:
        return self._values(cursor, self._indices())


class Shuffler(_ByIndex[T], RandomPipe[T]):
    """An iterable pipe over a random permutation of a map pipe's ``indices``, by default all.

    >>> sorted(hr.datapipes.map.SequenceWrapper("abc").shuffle())
    ['a', 'b', 'c']
    """

    def __init__(self, datapipe: MapDataPipe[T], *, indices: Sequence[Any] | None = None) -> None:
        super().__init__(datapipe, indices)

    def _run(self, cursor: Cursor) -> Iterator[T]:
        indices = self._indices()
        return self._values(
            cursor, drain_randomly(list(indices), self._seed_for(cursor)) if self._enabled else indices
        )

    def _settings(self) -> dict[str, Any]:
        return {"length": len(self), "shuffle": self._enabled}


class IterToMapConverter(MapDataPipe[Any]):
    """Loads all ``(key, value)`` items, or ``key_value_fn(item)``, at the first lookup.

    >>> IterableWrapper([("a", 1), ("b", 2)]).to_map_datapipe()["b"]
    2
    """

    _seed: int | None = None

    def __init__(self, datapipe: IterDataPipe[Any], key_value_fn: Callable[[Any], Any] | None = None) -> None:
        if not is_pipe(datapipe):
            raise ArgumentTypeError(
                f"IterToMapConverter takes an IterDataPipe, not a {type(datapipe).__name__}."
            )
        if key_value_fn is not None:
            check_callable(key_value_fn, "key_value_fn")
        self.datapipe = datapipe
        self.key_value_fn = key_value_fn
        self._map: dict[Any, Any] | None = None

    def _managed_by(self, seed: int) -> None:
        """A random source must give the same map in every lane, and again after a resume."""
        above = (entry.node for entry in Graph(self.datapipe).scan().values())
        if seed != self._seed and any(
            hasattr(p, "set_seed") or isinstance(p, SampleMultiplexer) for p in above
        ):
            self._seed, self._map = seed, None

    def _own_pass(self) -> Iterator[Any]:
        if self._seed is None:
            return iter(self.datapipe)
        return Cursor(self.datapipe, Run(Graph(self.datapipe), self._seed)).start()

    def _loaded(self) -> dict[Any, Any]:
        if self._map is None:
            loaded = {}
            for item in Context().run(self._own_pass):  # whichever pipe is asking
                key, value = _as_pair(item if self.key_value_fn is None else self.key_value_fn(item))
                if key in loaded:
                    warn(
                        "to_map_datapipe found a duplicate key, and keeps its last value. Check key_value_fn."
                    )
                loaded[key] = value
            self._map = loaded
        return self._map

    def __getitem__(self, index: Any) -> Any:
        loaded = self._loaded()
        if index not in loaded:
            raise OutOfRangeError(f"Index {index!r} is invalid for this IterToMapConverter.")
        return loaded[index]

    def _inputs(self) -> list[Node]:
        return [self.datapipe]

    def _settings(self) -> dict[str, Any]:
        return self._named("key_value_fn")

    def __len__(self) -> int:
        if self._map is None:
            try:
                return source_length(self.datapipe)
            except (TypeError, NotImplementedError):
                warn(
                    "All data from the prior DataPipe is being loaded to learn its length. Use .set_length()."
                )
        return len(self._loaded())


def _as_pair(item: Any) -> Any:
    if not hasattr(item, "__len__"):
        raise ArgumentTypeError(
            f"Cannot convert a {type(item).__name__} to a key and a value. Pass key_value_fn."
        )
    if len(item) != 2:
        raise ArgumentError(
            f"An item has length {len(item)}, but a key and a value are 2. Pass key_value_fn."
        )
    return item
