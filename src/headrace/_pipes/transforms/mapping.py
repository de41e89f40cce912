"""Steps that call a user's function on each item.

None hands the function to the builtin ``map``: a stray ``StopIteration`` would end the epoch silently.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, TypeAlias, TypeVar

from headrace._core.cursor import Cursor
from headrace._core.draws.steps import seeded_calls, through_calls, through_seeded
from headrace._core.errors import ArgumentError
from headrace._core.graph import Graph, function_name
from headrace._core.imports import require
from headrace._core.pipe import IterDataPipe
from headrace._core.seeds import derive
from headrace._core.traits import ITEMWISE, ONE_FOR_ONE, REPLAYS_ITEM, Traits
from headrace._io.streams.stream_wrapper import SCALARS, janitor
from headrace._pipes.arguments import length_relies_on_fn, same_length_as, settings
from headrace._pipes.columns import (
    Columns,
    Function,
    check_arity,
    on_columns,
    replacing_columns,
    single_column,
)
from headrace._pipes.expanding import expand_each

T = TypeVar("T")
MAPPER = ONE_FOR_ONE._replace(does="maps", indexable=True)
Library: TypeAlias = Literal["python", "numpy", "torch"]


def map_each(
    cursor: Cursor, source: Iterable[Any], fn: Callable[[Any], T], own: object = None
) -> Iterator[T]:
    """Yield ``fn(item)`` for each item, and hand its errors to the cursor. ``own`` is the user's part of ``fn``."""
    idle, calls = cursor.may_idle(), seeded_calls(cursor, fn, own)
    work = fn = fn if calls is None else calls.call

    def unless_idle(item: Any) -> Any:
        nonlocal fn
        if not idle.holds():
            fn = work
            return work(item)
        if calls is not None:
            calls.number += 1
        return None

    def on_idle() -> None:  # asking at every item would slow a cheap map by a tenth
        nonlocal fn
        fn = unless_idle

    idle.watch(on_idle)
    try:
        for item in through_calls(cursor, source, calls, cursor.pipe):
            try:
                yield fn(item)
            except Exception as error:
                cursor.failed(error, item)
    finally:
        idle.forget(on_idle)
        fn = work  # no cycle is left to keep the run alive


class SeededByPosition(IterDataPipe[T]):
    """A step that gives each item a seed of its own, from the epoch and the item's position."""

    _seed_of_all_workers: int | None = None  # from torch's DataLoader, for the next plain pass

    def _uses_seeds(self) -> bool:
        return self._traits.random

    def _seeds_by_number(self, cursor: Cursor) -> Callable[[int], int]:
        """Return the function from the number of items that came before one to its seed."""
        seed, share = self._seed_of_generators(cursor), cursor.run.shares.get(id(self))
        # torch's loaders and DataLoader2 may give every worker and rank one seed.
        for point in (entry.node for entry in Graph(self).scan().values()):
            if getattr(point, "num_of_instances", 1) > 1:
                seed = derive(seed, getattr(point, "instance_id", 0))
        return lambda number: derive(seed, share.position(number) if share else number)

    def _seed_of_generators(self, cursor: Cursor) -> int:
        run, given = cursor.run, self._seed_of_all_workers
        if run.managed or given is None:
            return cursor.seed()
        if self not in run.shared:  # a pipe of torch's may ask for more passes, and workers must still agree
            run.shared[self], self._seed_of_all_workers = given, derive(given)
        return derive(run.shared[self], cursor.pass_key)


class WithGenerator(SeededByPosition[T]):
    """The base of the maps that take ``rng``, ``input_col`` and ``output_col``."""

    _generator_library: Library | None = None

    def _keep_rng(self, rng: Library | None) -> None:
        if rng is not None:
            generator_maker(rng)
            self._generator_library = rng

    def _uses_seeds(self) -> bool:
        return self._generator_library is not None  # also in a user's subclass, whose traits are unknown

    def _settings(self) -> dict[str, Any]:
        return {**self._named("fn", "input_col", "output_col"), "rng": self._generator_library}


class Mapper(WithGenerator[T]):
    """Applies ``fn`` to each item, or to the columns that ``input_col`` picks.

    The result replaces the first of those columns, and the others go; with ``output_col`` they all
    stay, and the result goes there (-1 appends).

    With ``rng``, ``fn`` gets one more argument: a ``random.Random`` ("python"), a NumPy ``Generator``
    ("numpy") or a ``torch.Generator`` ("torch"). It is seeded by the epoch and the sample, so it draws
    the same after a resume, even on a thread. Elsewhere a ``Loader`` seeds the global generators likewise.

    >>> list(IterableWrapper([("a", "1"), ("b", "2")]).map(int, input_col=1))
    [('a', 1), ('b', 2)]
    """

    __len__ = same_length_as("datapipe")

    def __init__(
        self,
        datapipe: IterDataPipe[Any],
        fn: Callable[..., T],
        input_col: Columns = None,
        output_col: Columns = None,
        *,
        rng: Library | None = None,
    ) -> None:
        self._keep_rng(rng)
        check_arity(fn, input_col, extra=rng is not None)
        self.datapipe = datapipe
        self.fn = fn
        self.input_col = input_col
        self.output_col = single_column(input_col, output_col)

    @property
    def _traits(self) -> Traits:
        return MAPPER if self._generator_library is None else MAPPER._replace(random=True)

    def _run(self, cursor: Cursor) -> Iterator[T]:
        if self._generator_library is not None:
            return self._with_generators(cursor, generator_maker(self._generator_library))
        fn = replacing_columns(self.fn, self.input_col, self.output_col)
        return map_each(cursor, self.datapipe, fn, self.fn)

    def _with_generators(self, cursor: Cursor, generator: Callable[[int], Any]) -> Iterator[T]:
        seed_of, idle = self._seeds_by_number(cursor), cursor.may_idle()
        items, number = cursor.through_counting(self.datapipe)

        def with_generator(*columns: Any) -> T:
            return self.fn(*columns, generator(seed_of(number)))

        fn = replacing_columns(with_generator, self.input_col, self.output_col)
        if calls := seeded_calls(cursor, fn, self.fn, number):
            fn = calls.call
        for item in items:
            try:
                if not (idle.is_set and idle.holds()):
                    yield fn(item)
                else:
                    if calls is not None:
                        calls.number += 1
                    yield None  # type: ignore[misc]
            except Exception as error:
                cursor.failed(error, item)
            number += 1


class Filter(IterDataPipe[T]):
    """Keeps the items for which ``filter_fn`` returns True, and closes the streams in the others.

    With ``input_col``, the function gets only those columns. It must return a ``bool``.

    >>> list(IterableWrapper(range(5)).filter(lambda n: n % 2 == 0))
    [0, 2, 4]
    """

    _traits = ITEMWISE._replace(does="filters", selects=True, indexable=True)
    _settings = settings("filter_fn", "input_col")

    def __init__(
        self, datapipe: IterDataPipe[T], filter_fn: Callable[..., Any], input_col: Columns = None
    ) -> None:
        check_arity(filter_fn, input_col, "filter_fn")
        self.datapipe = datapipe
        self.filter_fn = filter_fn
        self.input_col = input_col

    def _run(self, cursor: Cursor) -> Iterator[T]:
        fn = on_columns(self.filter_fn, self.input_col)
        items, fn = through_seeded(cursor, self.datapipe, fn, self.filter_fn)
        for item in items:
            try:
                keep = fn(item)
                if keep is True or (keep is not False and self._numpy_bool(keep)):
                    yield item
                elif type(item) not in SCALARS:
                    janitor(item)
            except Exception as error:
                cursor.failed(error, item)

    def _numpy_bool(self, value: object) -> bool:
        kind = type(value)
        if kind.__module__ != "numpy" or kind.__name__ not in ("bool", "bool_"):
            raise ArgumentError(
                f"Boolean output is required from filter_fn, but {function_name(self.filter_fn)} returned "
                f"a {kind.__name__}. Wrap its result in bool()."
            )
        return bool(value)


class FlatMapper(IterDataPipe[T]):
    """Yields the elements of what ``fn`` returns for each item; with no ``fn``, those of the item.

    With ``input_col``, the function gets only those columns. A resume expands the current item again.

    >>> list(IterableWrapper(["a b", "c"]).flatmap(str.split))
    ['a', 'b', 'c']
    """

    _traits = ITEMWISE._replace(does="expands", selects=True, indexable=True, replay=REPLAYS_ITEM)
    _settings = settings("fn", "input_col")
    __len__ = length_relies_on_fn

    def __init__(
        self,
        datapipe: IterDataPipe[Any],
        fn: Callable[..., Iterable[T]] | None = None,
        input_col: Columns = None,
    ) -> None:
        if fn is not None:
            check_arity(fn, input_col)
        self.datapipe = datapipe
        self.fn = fn
        self.input_col = input_col

    def _run(self, cursor: Cursor) -> Iterator[T]:
        return expand_each(cursor, self.datapipe, expander(self.fn, self.input_col), self.fn)


def expander(fn: Function | None, input_col: Columns) -> Function:
    """Return the function from an item to its elements, as ``flatmap`` takes them."""
    return on_columns(_as_given if fn is None else fn, input_col)


def _as_given(*columns: Any) -> Any:
    return columns[0] if len(columns) == 1 else columns


def is_seeded_map(step: object) -> bool:
    return isinstance(step, SeededByPosition) and step._uses_seeds()


def generator_maker(library: Library) -> Callable[[int], Any]:
    """Return the function from a seed to a new generator of that library."""
    if library == "python":
        from random import Random

        return Random
    if library == "numpy":
        random = require("numpy.random", extra="numpy", purpose="rng='numpy'")
        return lambda seed: random.Generator(random.PCG64(seed))  # by name, since the default may change
    if library == "torch":
        torch = require("torch", extra="torch", purpose="rng='torch'")
        return lambda seed: torch.Generator().manual_seed(seed)
    raise ArgumentError(f"rng must be 'python', 'numpy' or 'torch', not {library!r}.")
