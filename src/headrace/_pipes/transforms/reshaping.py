"""Dropping, picking and flattening the columns of tuples, lists and dicts."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

from headrace._core.cursor import Cursor
from headrace._core.errors import warn
from headrace._core.pipe import IterDataPipe
from headrace._core.traits import ONE_FOR_ONE
from headrace._pipes.arguments import same_length_as, settings
from headrace._pipes.transforms.mapping import map_each


class _Reshaper(IterDataPipe[Any]):
    _traits = ONE_FOR_ONE
    __len__ = same_length_as("datapipe")
    datapipe: IterDataPipe[Any]

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        return map_each(cursor, self.datapipe, self._apply)

    def _apply(self, item: Any) -> Any:
        if isinstance(item, (tuple, list, dict)):
            return self._reshape(item)
        warn(f"{type(self).__name__} got a {type(item).__name__}, which has no columns, and passed it along.")
        return item

    def _reshape(self, item: Any) -> Any:
        raise NotImplementedError

    def _present(self, item: Any, indices: list[Any]) -> list[Any]:
        """Return the keys, or positions from the front, that ``item`` has. Warn if it lacks any."""
        if isinstance(item, dict):
            found = [key for key in indices if key in item]
        else:
            found = [index % len(item) for index in indices if index in range(-len(item), len(item))]
        if len(found) < len(indices):
            warn(f"{type(self).__name__}: at least one index of {indices} is not present in an item.")
        return found


def _as_list(indices: Any) -> list[Any]:
    return indices if isinstance(indices, list) else [indices]


def _keeping(item: Any, indices: list[Any], listed: bool) -> Any:
    if isinstance(item, dict):
        return {key: value for key, value in item.items() if (key in indices) == listed}
    values = [value for index, value in enumerate(item) if (index in indices) == listed]
    return tuple(values) if isinstance(item, tuple) else values


class Dropper(_Reshaper):
    """Removes ``indices``, which is one index or key or a list of them, from each item.

    >>> list(IterableWrapper([(1, 2, 3)]).drop(1))
    [(1, 3)]
    """

    _settings = settings("indices")

    def __init__(self, datapipe: IterDataPipe[Any], indices: Hashable | list[Hashable]) -> None:
        self.datapipe = datapipe
        self.indices = _as_list(indices)

    def _reshape(self, item: Any) -> Any:
        return _keeping(item, self._present(item, self.indices), listed=False)


class Slicer(_Reshaper):
    """Keeps ``item[index:stop:step]``, or with a list those positions or keys, in the item's own order.

    >>> list(IterableWrapper([(1, 2, 3)]).slice(0, 2))
    [(1, 2)]
    """

    _settings = settings("index", "stop", "step")

    def __init__(
        self,
        datapipe: IterDataPipe[Any],
        index: Hashable | list[Hashable],
        stop: int | None = None,
        step: int | None = None,
    ) -> None:
        if isinstance(index, list) and (stop or step):
            warn("Slicer was given a list of indices, so it ignores stop and step.")
        self.datapipe = datapipe
        self.index = index
        self.stop = stop
        self.step = step

    def _reshape(self, item: Any) -> Any:
        if isinstance(self.index, list):
            return _keeping(item, self._present(item, self.index), listed=True)
        if not isinstance(item, dict):
            return item[self.index : self.stop : self.step]
        return {self.index: item[self.index]} if self._present(item, [self.index]) else item


class Flattener(_Reshaper):
    """Splices in one level of nested lists and tuples (in a dict, dicts), at ``indices`` or everywhere.

    >>> list(IterableWrapper([(1, (2, 3), [4])]).flatten())
    [(1, 2, 3, 4)]
    """

    _settings = settings("indices")

    def __init__(self, datapipe: IterDataPipe[Any], indices: Hashable | list[Hashable] = None) -> None:
        self.datapipe = datapipe
        self.indices = [] if indices is None else _as_list(indices)

    def _reshape(self, item: Any) -> Any:
        chosen = self._present(item, self.indices) if self.indices else None
        if isinstance(item, dict):
            return self._flat_dict(item, chosen)
        values: list[Any] = []
        for index, value in enumerate(item):
            nested = isinstance(value, (list, tuple)) and (chosen is None or index in chosen)
            values += value if nested else [value]
        return tuple(values) if isinstance(item, tuple) else values

    def _flat_dict(self, item: dict[Any, Any], chosen: list[Any] | None) -> dict[Any, Any]:
        flat = {}
        for key, value in item.items():
            if not isinstance(value, dict) or not (chosen is None or key in chosen):
                flat[key] = value
                continue
            for inner, content in value.items():
                if inner in item:
                    warn(f"Flattener dropped the inner key {inner!r}, because the item has that key too.")
                else:
                    flat[inner] = content
        return flat
