"""Steps that number items, stop at a number of them, or state how many there are."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from itertools import islice
from typing import Any, TypeVar

from headrace._core.cursor import Cursor
from headrace._core.errors import HeadraceError, NoLengthError, SizeError, warn
from headrace._core.graph import Graph
from headrace._core.marks import check_replay, replay
from headrace._core.pipe import IterDataPipe, length_of, source_length
from headrace._core.selectors import Selector, divided_above
from headrace._core.traits import ITEMWISE, REPLAYS_EPOCH, Traits
from headrace._pipes.arguments import same_length_as, settings
from headrace._pipes.splitting.shared_pass import Child

T = TypeVar("T")


class UnsupportedError(HeadraceError, NotImplementedError):
    """The step does not handle this kind of item or argument."""


class _ByPosition(IterDataPipe[T], Selector):
    """A step that counts its input's items."""

    def _counted(self, cursor: Cursor) -> tuple[Iterator[Any], int]:
        if cursor.run.order >= 2 and self._split_seed(cursor.graph) is not None and self._divided_since():
            raise divided_above(self)
        return cursor.through_counting(self.source_datapipe)


class _Numbering(_ByPosition[T]):
    """A step that gives each item its position. It makes a split only if a filter or ``demux`` reads it."""

    def _split_seed(self, graph: Graph) -> Any:
        numbered = [] if self._shared_seed is None else [id(self)]
        for key in numbered:
            for step, _, inputs in graph.scan().values():
                if key in map(id, inputs):
                    if step._traits.does == "filters" or step._traits.name == "demux":
                        return self._shared_seed
                    if step._traits.same_files or step._traits.name == "fork" or isinstance(step, Child):
                        numbered.append(id(step))
        return None


class Enumerator(_Numbering[tuple[int, T]]):
    """Yields ``(index, item)``, counting from ``starting_index``.

    >>> list(IterableWrapper("ab").enumerate(1))
    [(1, 'a'), (2, 'b')]
    """

    _traits = Traits()
    _settings = settings("starting_index")
    __len__ = same_length_as("source_datapipe")

    def __init__(self, source_datapipe: IterDataPipe[T], starting_index: int = 0) -> None:
        self.source_datapipe = source_datapipe
        self.starting_index = starting_index
        self._note_input()

    def _run(self, cursor: Cursor) -> Iterator[tuple[int, T]]:
        items, before = self._counted(cursor)
        return enumerate(items, self.starting_index + before)


class IndexAdder(_Numbering[dict[Any, Any]]):
    """Yields a copy of each dict with its position under ``index_name``.

    >>> list(IterableWrapper([{"x": "a"}]).add_index("id"))
    [{'x': 'a', 'id': 0}]
    """

    _traits = Traits()
    __len__ = same_length_as("source_datapipe")

    def __init__(self, source_datapipe: IterDataPipe[dict[Any, Any]], index_name: str = "index") -> None:
        self.source_datapipe = source_datapipe
        self.index_name = index_name
        self._note_input()

    def _run(self, cursor: Cursor) -> Iterator[dict[Any, Any]]:
        for index, row in enumerate(*self._counted(cursor)):
            if isinstance(row, dict):
                numbered = copy(row)  # a repeat, a fork or a cache may give the same dict again
                numbered[self.index_name] = index
                yield numbered
            else:
                cursor.failed(UnsupportedError(f"add_index takes a dict, not a {type(row).__name__}."))


class SequentialSampler:
    def __init__(self, data_source: Any) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class Sampler(IterDataPipe[Any]):
    """Yields what ``sampler(*sampler_args, data_source=datapipe, **sampler_kwargs)`` yields: indices.

    A random sampler resumes only if it draws the same indices again, and is refused otherwise.

    >>> list(Sampler(IterableWrapper("abc")))
    [0, 1, 2]
    """

    _traits = Traits(replay=REPLAYS_EPOCH)

    def __init__(
        self,
        datapipe: IterDataPipe[Any],
        sampler: Callable[..., Iterable[Any]] = SequentialSampler,
        sampler_args: tuple[Any, ...] | None = None,
        sampler_kwargs: dict[str, Any] | None = None,
    ) -> None:
        if not hasattr(type(datapipe), "__len__"):
            raise SizeError(f"Sampler needs a pipe with a length, and {type(datapipe).__name__} has none.")
        self.datapipe = datapipe
        self.sampler_args = sampler_args or ()
        self.sampler_kwargs = sampler_kwargs or {}
        self.sampler = sampler(*self.sampler_args, data_source=datapipe, **self.sampler_kwargs)

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        resume_at, expected = cursor.saved_or((0, 0))
        given = digest = 0

        def indices() -> Iterator[Any]:
            nonlocal given, digest
            for index in self.sampler:
                given, digest = given + 1, (31 * digest + (index if type(index) is int else 0)) % (1 << 53)
                yield index

        items = indices()
        replay(items, resume_at, "Sampler")
        check_replay(expected, digest, "Sampler")
        cursor.save = lambda: (given, digest)
        return items

    def __len__(self) -> int:
        return length_of(self.sampler, self)


class Header(_ByPosition[T]):
    """Yields the first ``limit`` items, or all if it is None, and reads no further.

    Below the sharding point, each lane gives that many.

    >>> list(IterableWrapper(range(100)).header(3))
    [0, 1, 2]
    """

    _settings = settings("limit")

    def __init__(self, source_datapipe: IterDataPipe[T], limit: int | None = 10) -> None:
        self.source_datapipe = source_datapipe
        self.limit = limit
        if limit is not None:
            self._note_input()

    @property
    def _traits(self) -> Traits:
        return Traits(indexable=True, looked_through=True, ends=None if self.limit is None else "early")

    def _run(self, cursor: Cursor) -> Iterator[T]:
        items, before = self._counted(cursor)
        return items if self.limit is None else islice(items, max(0, self.limit - before))

    def __len__(self) -> int:
        try:
            length = source_length(self.source_datapipe)
        except TypeError as error:
            if self.limit is None:
                raise NoLengthError("The length of this Header cannot be determined.") from error
            warn(
                "The length of this Header is inferred to be its limit, because its source has no length; "
                "it may yield fewer items. Use .set_length() to state it."
            )
            length = self.limit
        return length if self.limit is None else max(0, min(length, self.limit))


class LengthSetter(IterDataPipe[T]):
    """Reports ``length`` to ``len()``. It never truncates.

    >>> len(IterableWrapper(range(10)).filter(lambda n: n < 3).set_length(3))
    3
    """

    _traits = ITEMWISE._replace(indexable=True, same_files=True)

    def __init__(self, source_datapipe: IterDataPipe[T], length: int) -> None:
        if length < 0:
            raise SizeError(f"length must not be negative, but it is {length}.")
        self.source_datapipe = source_datapipe
        self.length = length

    def _run(self, cursor: Cursor) -> Iterator[T]:
        return cursor.through(self.source_datapipe)

    def __len__(self) -> int:
        return self.length
