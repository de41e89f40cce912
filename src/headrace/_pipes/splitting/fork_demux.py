"""One pipe into several that share a pass over it.

Calling one of these classes returns the list of children. A child that is read ahead of the others
makes their items wait in a buffer of ``buffer_size``; a negative size has no limit.
"""

from __future__ import annotations

import copy as copying
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any, Literal

from headrace._core.cursor import Cursor
from headrace._core.draws.steps import seeded_calls
from headrace._core.errors import ArgumentError, UsageError, warn
from headrace._core.pipe import IterDataPipe, no_length, source_length
from headrace._io.streams.reuse import keep, use
from headrace._io.streams.stream_wrapper import janitor
from headrace._pipes.arguments import check_callable, check_sizes, settings
from headrace._pipes.splitting.shared_pass import SharedSource


def kept_columns(sequence_length: int, columns_to_skip: Sequence[int] | None) -> list[int]:
    columns = [column for column in range(sequence_length) if column not in (columns_to_skip or ())]
    if not columns:
        raise UsageError("All instances are being filtered out: check sequence_length and columns_to_skip.")
    return columns


class _Broadcast(SharedSource):
    def _route(self, index: int, item: Any) -> Iterable[int]:
        return range(self.num_instances)

    def _held(self, queue_lengths: Iterable[int]) -> int:
        return max(queue_lengths, default=0)

    def _child_length(self, number: int) -> int:
        return source_length(self.main_datapipe)


class Fork(_Broadcast):
    _traits = SharedSource._traits._replace(regroups=True, name="fork")

    def __init__(
        self, datapipe: IterDataPipe[Any], num_instances: int, buffer_size: int, copy: str | None
    ) -> None:
        if copy not in (None, "shallow", "deep"):
            raise ArgumentError(f"copy must be None, 'shallow' or 'deep', not {copy!r}.")
        super().__init__(datapipe, num_instances, buffer_size)
        self.copy = copy

    _stored = staticmethod(keep)

    def _view(self, number: int) -> Callable[[Any], Any]:
        if self.copy is None:
            return use
        duplicate = copying.copy if self.copy == "shallow" else copying.deepcopy
        return lambda kept: duplicate(use(kept))


class Unzip(_Broadcast):
    _traits = SharedSource._traits._replace(regroups=True, name="unzip")
    _settings = settings("columns")

    def __init__(self, datapipe: IterDataPipe[Any], columns: list[int], buffer_size: int) -> None:
        super().__init__(datapipe, len(columns), buffer_size)
        self.columns = columns

    def _view(self, number: int) -> Callable[[Any], Any]:
        return itemgetter(self.columns[number])


class Demux(SharedSource):
    _traits = SharedSource._traits._replace(regroups=True, selects=True, name="demux")
    _settings = settings("num_instances", "classifier_fn")

    def __init__(
        self,
        datapipe: IterDataPipe[Any],
        num_instances: int,
        classifier_fn: Callable[[Any], int | None],
        drop_none: bool,
        buffer_size: int,
    ) -> None:
        check_callable(classifier_fn, "classifier_fn")
        super().__init__(datapipe, num_instances, buffer_size)
        self.classifier_fn = classifier_fn
        self.drop_none = drop_none

    def _router(self, cursor: Cursor) -> Callable[[int, Any], Iterable[int]]:
        if (calls := seeded_calls(cursor, self.classifier_fn, self.classifier_fn)) is None:
            return self._route

        def route(index: int, item: Any) -> Iterable[int]:
            calls.number = index
            return self._children_of(item, calls.call(item))

        return route

    def _route(self, index: int, item: Any) -> Iterable[int]:
        return self._children_of(item, self.classifier_fn(item))

    def _children_of(self, item: Any, number: int | None) -> Iterable[int]:
        if number is None and self.drop_none:
            janitor(item)
            return ()
        if number not in range(self.num_instances):
            raise ArgumentError(
                f"Output of the classification fn should be between 0 and {self.num_instances - 1}, but it "
                f"is {number!r}.{' Pass drop_none=True to drop such items.' if number is None else ''}"
            )
        return (int(number),)  # type: ignore[arg-type]

    def _child_length(self, number: int) -> int:
        raise no_length(self)


class RoundRobinDemux(SharedSource):
    _traits = SharedSource._traits._replace(name="round_robin_demux")
    _settings = settings("num_instances")

    def _route(self, index: int, item: Any) -> Iterable[int]:
        return (index % self.num_instances,)

    def _child_length(self, number: int) -> int:
        return len(range(number, source_length(self.main_datapipe), self.num_instances))


class Forker(IterDataPipe[Any]):
    """Every child sees every item, copied if ``copy`` is "shallow" or "deep". Each reads its streams afresh.

    It returns ``num_instances`` children, which share one pass; for 1, the source itself. What one has read
    ahead waits for the others, and more than ``buffer_size`` waiting items is a ``BufferError``. A negative
    size has no limit. A second ``iter()`` of one child starts a new pass for all.

    >>> first, second = IterableWrapper(range(3)).fork(2)
    >>> list(first), list(second)
    ([0, 1, 2], [0, 1, 2])
    """

    def __new__(
        cls,
        datapipe: IterDataPipe[Any],
        num_instances: int,
        buffer_size: int = 1000,
        copy: Literal["shallow", "deep"] | None = None,
    ) -> Any:
        check_sizes(num_instances=num_instances)
        return datapipe if num_instances == 1 else Fork(datapipe, num_instances, buffer_size, copy).children()


class UnZipper(IterDataPipe[Any]):
    """Each child takes one column of the items, leaving out ``columns_to_skip``.

    Items have ``sequence_length`` columns. The children share a pass and a ``buffer_size``, as those of
    ``fork`` do.

    >>> letters, numbers = IterableWrapper([("a", 1), ("b", 2)]).unzip(2)
    >>> list(letters), list(numbers)
    (['a', 'b'], [1, 2])
    """

    def __new__(
        cls,
        source_datapipe: IterDataPipe[Any],
        sequence_length: int,
        buffer_size: int = 1000,
        columns_to_skip: Sequence[int] | None = None,
    ) -> Any:
        columns = kept_columns(sequence_length, columns_to_skip)
        return Unzip(source_datapipe, columns, buffer_size).children()


class Demultiplexer(IterDataPipe[Any]):
    """``classifier_fn`` gives each item's child by number. With ``drop_none``, None drops the item.

    The ``num_instances`` children share a pass and a ``buffer_size``, as those of ``fork`` do.

    >>> even, odd = IterableWrapper(range(5)).demux(2, lambda n: n % 2)
    >>> list(even), list(odd)
    ([0, 2, 4], [1, 3])
    """

    def __new__(
        cls,
        datapipe: IterDataPipe[Any],
        num_instances: int,
        classifier_fn: Callable[[Any], int | None],
        drop_none: bool = False,
        buffer_size: int = 1000,
    ) -> Any:
        check_sizes(num_instances=num_instances)
        return Demux(datapipe, num_instances, classifier_fn, drop_none, buffer_size).children()


class RoundRobinDemultiplexer(IterDataPipe[Any]):
    """Deals the items to the children in turn. Each knows its length without reading anything.

    The ``num_instances`` children share a pass and a ``buffer_size``, as those of ``fork`` do.

    >>> first, second = IterableWrapper(range(5)).round_robin_demux(2)
    >>> len(first), len(second)
    (3, 2)
    """

    def __new__(cls, datapipe: IterDataPipe[Any], num_instances: int, buffer_size: int = 1000) -> Any:
        check_sizes(num_instances=num_instances)
        if num_instances == 1:
            warn("round_robin_demux with num_instances=1 does nothing: it returns its source in a list.")
            return [datapipe]
        return RoundRobinDemux(datapipe, num_instances, buffer_size).children()
