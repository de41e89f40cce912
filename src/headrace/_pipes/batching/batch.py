"""Items into batches, and back."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentError, HeadraceError
from headrace._core.pipe import IterDataPipe, length_of
from headrace._core.traits import ITEMWISE, REPLAYS_ITEM, Traits
from headrace._pipes.arguments import check_sizes, settings
from headrace._pipes.expanding import expand_each

T = TypeVar("T")


class DataChunk(list[T]):
    """A batch: a list that ``unbatch`` and others can tell from a sample's own structure.

    >>> DataChunk([1, 2]) == [1, 2]
    True
    """

    def __init__(self, items: Iterable[T]) -> None:
        list.__init__(self, items)

    @property
    def items(self) -> list[T]:
        """The batch itself."""
        return self

    def raw_iterator(self) -> Iterator[T]:
        """The same as ``iter(batch)``."""
        return iter(self)

    def as_str(self, indent: str = "") -> str:
        """Return the ``str`` of each item, in brackets."""
        return f"{indent}[{', '.join(map(str, self))}]"


class DepthError(HeadraceError, IndexError):
    """An item is not nested as deeply as was asked."""


def count_batches(items: int, batch_size: int, drop_last: bool) -> int:
    whole, rest = divmod(items, batch_size)
    return whole + (rest > 0 and not drop_last)


class Batcher(IterDataPipe[DataChunk[T]]):
    """Groups items into lists of ``batch_size``. The last may be short, unless ``drop_last``.

    ``wrapper_class`` makes each batch of its list. With workers, each lane has its own last batch.

    >>> list(IterableWrapper(range(5)).batch(2))
    [[0, 1], [2, 3], [4]]
    """

    _traits = Traits(does="batches", regroups=True)
    _settings = settings("batch_size", "drop_last")

    def __init__(
        self,
        datapipe: IterDataPipe[T],
        batch_size: int,
        drop_last: bool = False,
        wrapper_class: Callable[[list[Any]], Any] = DataChunk,
    ) -> None:
        check_sizes(batch_size=batch_size)
        self.datapipe = datapipe
        self.batch_size = batch_size
        self.drop_last = drop_last
        self.wrapper_class = wrapper_class

    def _run(self, cursor: Cursor) -> Iterator[DataChunk[T]]:
        if self.wrapper_class in (DataChunk, list, tuple):  # any other might look at the items
            cursor.may_idle()
        items, size, wrap = cursor.through(self.datapipe), self.batch_size, self.wrapper_class
        while len(batch := list(islice(items, size))) == size:
            yield wrap(batch)
        if batch and not self.drop_last:
            yield wrap(batch)

    def __len__(self) -> int:
        return count_batches(length_of(self.datapipe, self), self.batch_size, self.drop_last)


class UnBatcher(IterDataPipe[Any]):
    """Opens ``unbatch_level`` levels of lists, never tuples. -1 opens them all.

    >>> list(IterableWrapper([[[0, 1], [2]], [[3]]]).unbatch())
    [[0, 1], [2], [3]]
    """

    _traits = ITEMWISE._replace(replay=REPLAYS_ITEM)
    _settings = settings("unbatch_level")

    def __init__(self, datapipe: IterDataPipe[Any], unbatch_level: int = 1) -> None:
        self.datapipe = datapipe
        self.unbatch_level = unbatch_level

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        return expand_each(cursor, self.datapipe, lambda item: self._opened(item, self.unbatch_level))

    def _opened(self, item: Any, levels: int) -> Iterable[Any]:
        if levels < -1:
            raise ArgumentError(f"unbatch_level must be -1 or more, not {levels}.")
        if levels == 0 or (levels == -1 and not isinstance(item, list)):
            return (item,)
        if not isinstance(item, list):
            raise DepthError(
                f"unbatch_level {self.unbatch_level} exceeds the depth of the items: "
                f"found a {type(item).__name__} where a list should be."
            )
        if levels == 1:
            return item
        return (leaf for part in item for leaf in self._opened(part, max(levels - 1, -1)))
