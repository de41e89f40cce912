"""The map pipes: steps that are read by index."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from operator import itemgetter
from typing import Any, TypeVar

from headrace._core.errors import ArgumentError, ArgumentTypeError, HeadraceError, warn
from headrace._core.graph import Node
from headrace._core.map_pipe import MapDataPipe, is_map_pipe
from headrace._core.pipe import length_of
from headrace._core.seeds import draw_seed
from headrace._core.traits import Buffer, Traits
from headrace._io.streams.mapped_arrays import deep_copy
from headrace._io.streams.reuse import keep, renewed, use
from headrace._pipes.arguments import check_callable, check_sizes, same_length_as, settings
from headrace._pipes.batching.batch import DataChunk, count_batches
from headrace._pipes.columns import check_arity
from headrace._pipes.splitting.fork_demux import kept_columns
from headrace._pipes.transforms.mapping import Library, generator_maker

T = TypeVar("T")
# Set while a loader's step reads a sample. It gives the seed of a map for an index, or None for a stranger.
SAMPLE_SEEDS: ContextVar[Callable[[Node, Any], int | None] | None] = ContextVar("sample_seeds", default=None)


class OutOfRangeError(HeadraceError, IndexError):
    """The map pipe has no such index."""


def out_of_range(index: object, pipe: object) -> OutOfRangeError:
    return OutOfRangeError(f"Index {index!r} is out of range for this {type(pipe).__name__}.")


def _passes_on(pipe: MapDataPipe[Any], kind: Any, *sources: object) -> bool:
    """Say whether ``pipe`` reads map pipes just as ``kind`` does. A user's subclass may not."""
    return type(pipe).__getitem__ is kind.__getitem__ and all(map(is_map_pipe, sources))


def identity(item: T) -> T:
    return item


class SequenceWrapper(MapDataPipe[T]):
    """Indexes a sequence or a dict, of which it makes one deep copy unless ``deepcopy=False``.

    >>> hr.datapipes.map.SequenceWrapper({"a": 1})["a"]
    1
    """

    _traits = Traits()
    __len__ = same_length_as("sequence")

    def __init__(self, sequence: Any, deepcopy: bool = True) -> None:
        self.sequence = sequence
        if deepcopy:
            try:
                self.sequence = deep_copy(sequence)
            except TypeError:
                warn(
                    f"SequenceWrapper cannot deep-copy a {type(sequence).__name__}, so it reads the original."
                )

    def __getitem__(self, index: Any) -> T:
        return renewed(self.sequence[index])  # type: ignore[no-any-return]

    def _inputs(self) -> list[Node]:
        return [self.sequence] if isinstance(self.sequence, Node) else []

    def _settings(self) -> dict[str, Any]:
        return {"length": len(self.sequence)} if isinstance(self.sequence, (Sequence, dict)) else {}


class Mapper(MapDataPipe[T]):
    """Applies ``fn`` at each access.

    With ``rng``, ``fn`` also gets a generator, as in the ``map`` of iterable pipes. Under a ``Loader`` it is
    seeded by the epoch and the sample. Any other access, such as ``pipe[i]`` or that of torch's ``DataLoader``,
    draws a new seed as a plain pass over a shuffle does.

    >>> hr.datapipes.map.SequenceWrapper([1, 2]).map(str)[1]
    '2'
    """

    __len__ = same_length_as("datapipe")

    _generator_library: Library | None = None

    def __init__(
        self, datapipe: MapDataPipe[Any], fn: Callable[..., T] = identity, *, rng: Library | None = None
    ) -> None:
        check_callable(fn, "fn")
        if rng is not None:
            generator_maker(rng)
            check_arity(fn, None, extra=1)
            self._generator_library = rng
        self.datapipe = datapipe
        self.fn = fn

    @property
    def _traits(self) -> Traits:
        return Traits(random=self._generator_library is not None)

    def _settings(self) -> dict[str, Any]:
        return {"fn": self.fn, "rng": self._generator_library}

    def __getitem__(self, index: Any) -> T:
        if self._generator_library is None:
            return self.fn(self.datapipe[index])
        return self.fn(self.datapipe[index], self._generator(self._generator_library, index))

    def _generator(self, library: Library, index: Any) -> Any:
        seed_of = SAMPLE_SEEDS.get()
        seed = None if seed_of is None else seed_of(self, index)
        return generator_maker(library)(draw_seed() if seed is None else seed)

    def _reader_for_group(self, indices: Sequence[Any]) -> Callable[[Any], T]:
        if not _passes_on(self, Mapper, self.datapipe):
            return self.__getitem__
        fn, read = self.fn, self.datapipe._reader_for_group(indices)
        if (library := self._generator_library) is not None:
            return lambda index: fn(read(index), self._generator(library, index))
        return lambda index: fn(read(index))

    def _place_of_index(self, index: Any) -> str:
        if not _passes_on(self, Mapper, self.datapipe):
            return super()._place_of_index(index)
        return self.datapipe._place_of_index(index)


class InMemoryCacheHolder(MapDataPipe[T]):
    """Remembers each item once it has been asked for.

    >>> cached = hr.datapipes.map.SequenceWrapper("ab").map(list).in_memory_cache()
    >>> cached[0] is cached[0]
    True
    """

    _traits = Traits(buffer=Buffer(None, without_limit="all of its items"))
    __len__ = same_length_as("source_dp")

    def __init__(self, source_dp: MapDataPipe[T]) -> None:
        self.source_dp = source_dp
        self.cache: dict[Any, Any] = {}

    def __getitem__(self, index: Any) -> T:
        if index not in self.cache:
            self.cache[index] = keep(self.source_dp[index])
        return use(self.cache[index])  # type: ignore[no-any-return]

    def _inputs(self) -> list[Node]:
        return [self.source_dp] if isinstance(self.source_dp, Node) else []


class Batcher(MapDataPipe[DataChunk[T]]):
    """Groups items into batches of ``batch_size``, by index. The other arguments are those of the iterable ``batch``.

    >>> hr.datapipes.map.SequenceWrapper(range(5)).batch(2)[2]
    [4]
    """

    _traits = Traits()
    _settings = settings("batch_size", "drop_last")

    def __init__(
        self,
        datapipe: MapDataPipe[T],
        batch_size: int,
        drop_last: bool = False,
        wrapper_class: Callable[[list[Any]], Any] = DataChunk,
    ) -> None:
        check_sizes(batch_size=batch_size)
        self.datapipe = datapipe
        self.batch_size = batch_size
        self.drop_last = drop_last
        self.wrapper_class = wrapper_class

    def __getitem__(self, index: int) -> DataChunk[T]:
        first, batch = _from_the_front(index, self) * self.batch_size, []
        try:
            for position in range(first, first + self.batch_size):
                batch.append(self.datapipe[position])
        except IndexError as error:
            if _has(self.datapipe, position):  # a user's function raised it, and the batch must not end early
                raise
            if self.drop_last or not batch:
                raise out_of_range(index, self) from error
        return self.wrapper_class(batch)  # type: ignore[no-any-return]

    def __len__(self) -> int:
        return count_batches(length_of(self.datapipe, self), self.batch_size, self.drop_last)


def _from_the_front(index: int, pipe: Any) -> int:
    if index < 0 and index + len(pipe) < 0:
        raise out_of_range(index, pipe)
    return index + len(pipe) if index < 0 else index


def _has(pipe: Any, position: int) -> bool:
    try:
        return position < len(pipe)
    except TypeError:
        return False


def _all_within(indices: Sequence[Any], length: int) -> bool:
    return all(isinstance(index, int) and 0 <= index < length for index in indices)


class _Combination(MapDataPipe[T]):
    def __init__(self, *datapipes: MapDataPipe[Any]) -> None:
        if not datapipes:
            raise ArgumentError(f"{type(self).__name__} needs at least one pipe, but got nothing.")
        for pipe in datapipes:
            if not is_map_pipe(pipe) or not hasattr(type(pipe), "__len__"):
                raise ArgumentTypeError(
                    f"All inputs of {type(self).__name__} must be a MapDataPipe that is Sized, "
                    f"but one is a {type(pipe).__name__}."
                )
        self.datapipes: tuple[Any, ...] = datapipes


class Concater(_Combination[T]):
    """Has the items of one pipe after those of another.

    >>> letters = hr.datapipes.map.SequenceWrapper("ab")
    >>> letters.concat(letters)[2]
    'a'
    """

    _traits = Traits()

    def __getitem__(self, index: int) -> T:
        number, position = self._pipe_and_position(index)
        return self.datapipes[number][position]  # type: ignore[no-any-return]

    def _pipe_and_position(self, index: int) -> tuple[int, int]:
        """Return which pipe has the item, and its index there."""
        position = _from_the_front(index, self)
        for number, pipe in enumerate(self.datapipes):
            if position < (length := len(pipe)):
                return number, position
            position -= length
        raise out_of_range(index, self)

    def _reader_for_group(self, indices: Sequence[Any]) -> Callable[[Any], T]:
        if not (_passes_on(self, Concater) and _all_within(indices, len(self))):
            return self.__getitem__
        parts = {index: self._pipe_and_position(index) for index in indices}
        readers = [
            pipe._reader_for_group([parts[index][1] for index in indices if parts[index][0] == number])
            for number, pipe in enumerate(self.datapipes)
        ]
        return lambda index: readers[parts[index][0]](parts[index][1])

    def _place_of_index(self, index: Any) -> str:
        if not (_passes_on(self, Concater) and _all_within([index], len(self))):
            return super()._place_of_index(index)
        number, position = self._pipe_and_position(index)
        return self.datapipes[number]._place_of_index(position)  # type: ignore[no-any-return]

    def __len__(self) -> int:
        return sum(map(len, self.datapipes))


class Zipper(_Combination[tuple[Any, ...]]):
    """Has at each index the tuple of the pipes' items there. It is as long as the shortest.

    >>> letters = hr.datapipes.map.SequenceWrapper("ab")
    >>> letters.zip(letters.map(str.upper))[1]
    ('b', 'B')
    """

    _traits = Traits()

    def __getitem__(self, index: Any) -> tuple[Any, ...]:
        if isinstance(index, int) and index < 0:  # the ends of pipes of different lengths are no pair
            index = _from_the_front(index, self)
        return tuple([pipe[index] for pipe in self.datapipes])

    def _reader_for_group(self, indices: Sequence[Any]) -> Callable[[Any], tuple[Any, ...]]:
        if not (_passes_on(self, Zipper) and _all_within(indices, len(self))):
            return self.__getitem__
        readers = [pipe._reader_for_group(indices) for pipe in self.datapipes]
        return lambda index: tuple([read(index) for read in readers])

    def _place_of_index(self, index: Any) -> str:
        if not (_passes_on(self, Zipper) and _all_within([index], len(self))):
            return super()._place_of_index(index)
        return " and ".join(dict.fromkeys(pipe._place_of_index(index) for pipe in self.datapipes))

    def __len__(self) -> int:
        return min(map(len, self.datapipes))


class UnZipper(MapDataPipe[Any]):
    """Returns a pipe for each of ``sequence_length`` columns, leaving out ``columns_to_skip``.

    >>> letters, numbers = hr.datapipes.map.SequenceWrapper([("a", 1)]).unzip(2)
    >>> numbers[0]
    1
    """

    def __new__(
        cls,
        source_datapipe: MapDataPipe[Any],
        sequence_length: int,
        columns_to_skip: Sequence[int] | None = None,
    ) -> Any:
        check_sizes(sequence_length=sequence_length)
        columns = kept_columns(sequence_length, columns_to_skip)
        return [Mapper(source_datapipe, itemgetter(column)) for column in columns]
