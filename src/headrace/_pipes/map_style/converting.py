"""From map pipes to iterable ones, and back."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from contextvars import Context
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from headrace._core.cursor import Cursor, Run
from headrace._core.draws.steps import may_draw, seeded_calls
from headrace._core.errors import ArgumentError, ArgumentTypeError, warn
from headrace._core.graph import Graph, Node
from headrace._core.map_pipe import GROUP, MapDataPipe, is_map_pipe, reads_an_index
from headrace._core.permutations import BlockOrder, Permutation, Share
from headrace._core.pipe import IterDataPipe, is_pipe, source_length
from headrace._core.seeds import derive, drain_randomly, draw_seed
from headrace._core.traits import Buffer, Replay, Traits, is_random
from headrace._io.streams.reuse import keep, use
from headrace._pipes.arguments import check_callable, check_sizes, settings
from headrace._pipes.map_style.steps import SAMPLE_SEEDS, Mapper, OutOfRangeError, SequenceWrapper
from headrace._pipes.shuffling.shuffle import RandomPipe

T = TypeVar("T")
_INDICES_COMPARED = 10_000
_BLOCKS_A_BUFFER = 16


class ByIndex(IterDataPipe[T]):
    """Reads a map pipe at ``indices``. Its mark is the number of items given."""

    def __init__(self, datapipe: MapDataPipe[T], indices: Sequence[Any] | None = None) -> None:
        if not is_map_pipe(datapipe):
            raise ArgumentTypeError(
                f"{type(self).__name__} takes a MapDataPipe, not a {type(datapipe).__name__}."
            )
        self.datapipe = datapipe
        self.indices = indices

    def _indices(self) -> Sequence[Any]:
        return range(source_length(self.datapipe)) if self.indices is None else self.indices

    @property
    def _by_position(self) -> bool:
        """Whether it reads an index of files in an order that can be entered at any position."""
        return self._has_positions()

    def _has_positions(self) -> bool:
        return reads_an_index(Graph(self.datapipe)) and (self.indices is None or _has_length(self.indices))

    def _in_order(self, cursor: Cursor) -> Iterator[T]:
        if self._has_positions():
            return self._in_groups(cursor, self._share_of_positions(cursor))
        return self._one_by_one(cursor, self._indices())

    def _share_of_positions(self, cursor: Cursor) -> Iterator[list[int]]:
        """Yield what is left of this cursor's share of the positions, in groups."""
        share = cursor.run.shares.get(id(self)) or Share.every(*cursor.stride)
        positions = share.positions(cursor.saved_or(0), len(self))
        yield from iter(lambda: list(islice(positions, GROUP)), [])

    def _in_groups(self, cursor: Cursor, places: Iterable[list[int]]) -> Iterator[T]:
        """Yield the items at these groups of places in ``indices``. The next group is fetched meanwhile."""
        pipe, indices = self.datapipe, self.indices
        if indices is not None and not isinstance(indices, (list, tuple, range)):
            indices = list(indices)  # such as a dict's keys
        groups = places if indices is None else ([indices[place] for place in group] for group in places)
        reader = pipe._reader_for_group
        if cursor.stack_by and hasattr(type(pipe), "_raw_readers"):
            reader = pipe._raw_readers(cursor.stack_by)  # type: ignore[attr-defined]
        readers = _one_ahead((group, reader(group)) for group in groups)
        return self._values(cursor, readers, pipe._place_of_index)

    def _one_by_one(self, cursor: Cursor, order: Iterable[Any]) -> Iterator[T]:
        """Yield the items at ``order``, without reading ahead: it may be endless, or depend on the training."""
        first, step = cursor.stride
        first += cursor.saved_or(0) * step
        mine = order[first::step] if isinstance(order, range) else islice(order, first, None, step)
        place = partial(MapDataPipe._place_of_index, self.datapipe)  # just the index, which is cheap to say
        return self._values(cursor, [(mine, self.datapipe.__getitem__)], place)

    def _values(
        self,
        cursor: Cursor,
        groups: Iterable[tuple[Iterable[Any], Callable[[Any], T]]],
        place: Callable[[Any], str],
    ) -> Iterator[T]:
        given, index = cursor.saved_or(0), None
        cursor.save, cursor.index = lambda: given, lambda: index
        cursor.where = lambda: None if index is None else place(index)
        read: Callable[[Any], T]
        calls = seeded_calls(cursor, lambda index: read(index), drawing_part(cursor, self.datapipe), given)
        if cursor.run.managed and any(map(_takes_generator, Graph(self.datapipe).nodes())):
            seeding = self._seeding(cursor, lambda: given - 1)
            groups = ((group, partial(seeding, read)) for group, read in groups)
        for group, read in groups:
            value_at = read if calls is None else calls.call
            for index in group:
                given += 1
                try:
                    yield value_at(index)
                except Exception as error:
                    cursor.failed(error)

    def _seeding(self, cursor: Cursor, number: Callable[[], int]) -> Callable[[Callable[[Any], T], Any], T]:
        """Return a function that reads an index, while the maps that have ``rng`` are seeded for that sample."""
        # Not cursor.seed(): the sharding points of lanes would change this step's place, and so the draws.
        readers = [id(step) for step in cursor.graph.nodes() if isinstance(step, ByIndex)]
        name = cursor.graph.name(self) or ()
        place = (name[:-1], readers.index(id(self))) if id(self) in readers else name
        seed, steps = (
            derive(cursor.run.seed, cursor.epoch, place, cursor.pass_key),
            Graph(self.datapipe).scan(),
        )
        share = cursor.run.shares.get(id(self)) or Share.every(*cursor.stride)
        # An index that comes twice is told apart by its position. Blocks have none that all lanes agree on.
        may_repeat = self.indices is not None and getattr(self, "_block_and_buffer", None) is None

        def seeded(read: Callable[[Any], T], index: Any) -> T:
            sample = share.position(number()) if may_repeat else str(index)

            def seed_of(step: Node, own_index: Any) -> int | None:
                entry = steps.get(id(step))
                return entry and derive(seed, sample, entry.name, str(own_index))

            token = SAMPLE_SEEDS.set(seed_of)
            try:
                return read(index)
            finally:
                SAMPLE_SEEDS.reset(token)

        return seeded

    def _inputs(self) -> list[Node]:
        return [self.datapipe]

    def _arguments(self) -> list[object]:
        return []  # its settings may take a whole pass

    def _settings(self) -> dict[str, Any]:
        if self.indices is not None and not _has_length(self.indices):
            return {}
        digest = None
        if self.indices is not None and reads_an_index(Graph(self.datapipe)):  # stored only for an index
            sample = islice(self.indices, 0, None, 1 + len(self) // _INDICES_COMPARED)
            digest = f"{derive(*map(str, sample)):016x}"
        return {"length": len(self), "indices": digest}

    def __len__(self) -> int:
        return len(self._indices())


def _takes_generator(pipe: object) -> bool:
    return isinstance(pipe, Mapper) and pipe._generator_library is not None


def drawing_part(cursor: Cursor, pipe: Any) -> object:
    """Return a function that may draw on the global generators when a map pipe is read, if there is one."""
    if cursor.run.draws is None or not is_map_pipe(pipe) or pipe._traits.is_index:
        return None
    if isinstance(pipe, Mapper) and may_draw(cursor, pipe.fn):
        return pipe.fn
    if _takes_generator(pipe) and not isinstance(cursor.pipe, ByIndex):
        return draw_seed
    for kind in (type(pipe), *([type(pipe.sequence)] if isinstance(pipe, SequenceWrapper) else [])):
        if kind.__module__.partition(".")[0] not in ("builtins", "numpy", "headrace"):
            return getattr(kind, "__getitem__", None)
    return next(filter(None, (drawing_part(cursor, source) for source in pipe._inputs())), None)


def _has_length(indices: Any) -> bool:
    with suppress(TypeError):
        return len(indices) >= 0
    return False


def _one_ahead(items: Iterator[T]) -> Iterator[T]:
    held = list(islice(items, 1))
    while held:
        held += islice(items, 1)
        yield held.pop(0)


class MapToIterConverter(ByIndex[T]):
    """Yields a map pipe's items at ``indices``, by default all.

    >>> list(hr.datapipes.map.SequenceWrapper("abc").to_iter_datapipe([2, 0]))
    ['c', 'a']
    """

    _traits = Traits(skips_unread=True)

    def _run(self, cursor: Cursor) -> Iterator[T]:
        return self._in_order(cursor)


class Shuffler(ByIndex[T], RandomPipe[T]):
    """An iterable pipe over a random permutation of a map pipe's ``indices``, by default all.

    After ``.indexed()``, ``hr.tokens`` or ``hr.image_folder`` the permutation takes constant memory and resumes at
    once. If only maps and batches follow, a ``Loader`` deals it by position, so the number of workers changes
    nothing, and a checkpoint resumes on any ranks and with any batch size.

    Args:
        block_size: Shuffle blocks of this many neighbours, so that remote data comes in few requests. About a
            megabyte is a good block. Each lane then takes whole blocks.
        buffer_size: With ``block_size``, how many items are then mixed together. By default 16 blocks.

    >>> sorted(hr.datapipes.map.SequenceWrapper("abc").shuffle())
    ['a', 'b', 'c']
    """

    _traits = Traits(does="shuffles", random=True, skips_unread=True)
    _block_and_buffer: tuple[int, int] | None = None

    def __init__(
        self,
        datapipe: MapDataPipe[T],
        *,
        indices: Sequence[Any] | None = None,
        block_size: int | None = None,
        buffer_size: int | None = None,
    ) -> None:
        super().__init__(datapipe, indices)
        check_sizes(block_size=block_size, buffer_size=buffer_size)
        if block_size is None and buffer_size is not None:
            raise ArgumentError(
                "A map pipe is shuffled as a whole, with no buffer. Leave buffer_size out, or add block_size."
            )
        if block_size is not None:
            self._block_and_buffer = block_size, buffer_size or _BLOCKS_A_BUFFER * block_size

    @property
    def _by_position(self) -> bool:
        return self._block_and_buffer is None and self._has_positions()

    def _run(self, cursor: Cursor) -> Iterator[T]:
        if not self._enabled:
            return self._in_order(cursor)
        seed = self._seed_for(cursor)
        if self._block_and_buffer:
            order = BlockOrder(len(self), *self._block_and_buffer, seed)
            return self._in_groups(cursor, order.windows(*cursor.stride, cursor.saved_or(0)))
        if self._by_position:
            permutation = Permutation(len(self), seed)
            return self._in_groups(cursor, map(permutation.at, self._share_of_positions(cursor)))
        return self._one_by_one(cursor, drain_randomly(list(self._indices()), seed))

    def _settings(self) -> dict[str, Any]:
        block, buffer = self._block_and_buffer or (None, None)
        return super()._settings() | {"shuffle": self._enabled, "block_size": block, "buffer_size": buffer}


class IterToMapConverter(MapDataPipe[Any]):
    """Loads all ``(key, value)`` items, or ``key_value_fn(item)``, at the first lookup.

    >>> IterableWrapper([("a", 1), ("b", 2)]).to_map_datapipe()["b"]
    2
    """

    _traits = Traits(
        buffer=Buffer(None, without_limit="all of its items"), replay=Replay("epoch", "all of its input")
    )
    _settings = settings("key_value_fn")
    _seed: int | None = None

    def __init__(self, datapipe: IterDataPipe[Any], key_value_fn: Callable[[Any], Any] | None = None) -> None:
        if not is_pipe(datapipe):
            raise ArgumentTypeError(
                f"IterToMapConverter takes an IterDataPipe, not a {type(datapipe).__name__}."
            )
        check_callable(key_value_fn, "key_value_fn", optional=True)
        self.datapipe = datapipe
        self.key_value_fn = key_value_fn
        self._map: dict[Any, Any] | None = None

    def _managed_by(self, seed: int) -> None:
        """Load a random source again with the loader's seed, so that every lane and resume gets one map."""
        above = (entry.node for entry in Graph(self.datapipe).scan().values())
        if seed != self._seed and any(map(is_random, above)):
            self._seed, self._map = seed, None

    def _own_pass(self) -> Iterator[Any]:
        if self._seed is None:
            return iter(self.datapipe)
        return Cursor(self.datapipe, Run(Graph(self.datapipe), self._seed)).start()

    def _loaded(self) -> dict[Any, Any]:
        if self._map is None:
            loaded = {}
            for item in Context().run(self._own_pass):  # apart from the run of the pipe that asks
                key, value = _as_pair(item if self.key_value_fn is None else self.key_value_fn(item))
                if key in loaded:
                    warn(
                        "to_map_datapipe found a duplicate key, and keeps its last value. Check key_value_fn."
                    )
                loaded[key] = keep(value)
            self._map = loaded
        return self._map

    def __getitem__(self, index: Any) -> Any:
        loaded = self._loaded()
        if index not in loaded:
            raise OutOfRangeError(f"Index {index!r} is invalid for this IterToMapConverter.")
        return use(loaded[index])

    def _inputs(self) -> list[Node]:
        return [self.datapipe]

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
