"""Several pipes into one: one after another, side by side, or in turn."""

from __future__ import annotations

from bisect import bisect
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, chain, islice, repeat, zip_longest
from typing import Any, TypeVar

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentError, ArgumentTypeError
from headrace._core.pipe import IterDataPipe, is_pipe, length_of
from headrace._core.seeds import derive, word_stream
from headrace._core.traits import Traits
from headrace._pipes.arguments import settings

T = TypeVar("T")
_ENDED = "ended"
_NO_ITEM: Any = object()


def check_pipes(datapipes: tuple[object, ...], step: object) -> None:
    for pipe in datapipes:
        if not is_pipe(pipe):
            raise ArgumentTypeError(
                f"All inputs of {type(step).__name__} must be of type IterDataPipe, but one is a "
                f"{type(pipe).__name__}. Wrap it in IterableWrapper."
            )


class Concater(IterDataPipe[T]):
    """Yields all of each pipe in turn. ``a + b`` is ``a.concat(b)``.

    >>> list(IterableWrapper([1, 2]).concat(IterableWrapper([3])))
    [1, 2, 3]
    """

    _traits = Traits(combines="all", indexable=True, looked_through=True, same_files=True)

    def __init__(self, *datapipes: IterDataPipe[T]) -> None:
        if not datapipes:
            raise ArgumentError("Concater needs at least one pipe, but got nothing.")
        check_pipes(datapipes, self)
        self.datapipes = datapipes

    def _run(self, cursor: Cursor) -> Iterator[T]:
        return chain.from_iterable(self._parts(cursor))

    def _parts(self, cursor: Cursor) -> Iterator[Iterator[T]]:
        index, mark = cursor.saved_or((0, None))
        times, earlier = Counter(map(id, self.datapipes)), Counter(map(id, self.datapipes[:index]))
        for pipe in self.datapipes[index:]:
            items, upstream = cursor.open(
                pipe, mark, repeat=earlier[id(pipe)] if times[id(pipe)] > 1 else None
            )
            cursor.save = lambda: (index, upstream.save())  # noqa: B023
            cursor.follow(upstream)
            yield items
            index, mark = index + 1, None
            earlier[id(pipe)] += 1
        cursor.save = lambda: (index, None)

    def __len__(self) -> int:
        return sum(length_of(pipe, self) for pipe in self.datapipes)


class Zipper(IterDataPipe[tuple[Any, ...]]):
    """Yields a tuple of one item from each pipe, until the shortest ends.

    With ``strict``, it is an error for them not to end together.

    >>> list(IterableWrapper("ab").zip(IterableWrapper([1, 2]), strict=True))
    [('a', 1), ('b', 2)]
    """

    _traits = Traits(combines="pairs")

    def __init__(self, *datapipes: IterDataPipe[Any], strict: bool = False) -> None:
        check_pipes(datapipes, self)
        self.datapipes = datapipes
        self.strict = strict

    def _run(self, cursor: Cursor) -> Iterator[tuple[Any, ...]]:
        if cursor.saved == _ENDED or not self.datapipes:
            return
        inputs = _side_by_side(cursor, self.datapipes)
        ended: list[int] = []
        if self.strict:
            inputs = [chain(items, _noting(ended, place)) for place, items in enumerate(inputs)]
        yield from zip(*inputs, strict=False)
        if self.strict:
            longer = 0 if ended[0] else next((n for n, rest in enumerate(inputs) for _ in rest), None)
            if longer is not None:
                error = ArgumentError(
                    f"zip(strict=True): input {ended[0] + 1} has ended, but input {longer + 1} has more "
                    "items. They differ in length, so the pairs may be out of step."
                )
                cursor.failed(error)
        cursor.save = lambda: _ENDED

    def __len__(self) -> int:
        return min((length_of(pipe, self) for pipe in self.datapipes), default=0)


def _side_by_side(cursor: Cursor, pipes: Sequence[IterDataPipe[Any]]) -> list[Iterator[Any]]:
    """Start the inputs of a zip, whose mark is the list of theirs."""
    cursor.on_error = None  # skipping on one side would misalign all that follows
    inputs, upstreams = cursor.open_together(pipes, cursor.saved)
    cursor.save = lambda: [upstream.save() for upstream in upstreams]
    cursor.follow(*upstreams)
    return inputs


def _noting(ended: list[int], place: int) -> Iterator[Any]:
    """Yield nothing, and record that the input at ``place`` has ended."""
    ended.append(place)
    yield from ()


class Multiplexer(IterDataPipe[T]):
    """Yields one item from each pipe in turn, in complete rounds only.

    >>> list(IterableWrapper("ab").mux(IterableWrapper("xyz")))
    ['a', 'x', 'b', 'y']
    """

    _traits = Traits(combines="turns", indexable=True, looked_through=True)

    def __init__(self, *datapipes: IterDataPipe[T]) -> None:
        self.datapipes = datapipes

    def _run(self, cursor: Cursor) -> Iterator[T]:
        marks, given = cursor.saved_or((None, 0))
        inputs, upstreams = cursor.open_together(self.datapipes, marks)
        cursor.save, cursor.where = lambda: (marks, given), lambda: upstreams[given - 1].where()
        for items in zip(*inputs, strict=False):
            for item in islice(items, given, None):
                given += 1
                yield item
            marks, given = [upstream.save() for upstream in upstreams], 0

    def __len__(self) -> int:
        return len(self.datapipes) * min((length_of(pipe, self) for pipe in self.datapipes), default=0)


class ZipperLongest(IterDataPipe[tuple[Any, ...]]):
    """Like ``zip``, until the longest pipe ends, with ``fill_value`` for those that have.

    >>> list(IterableWrapper("ab").zip_longest(IterableWrapper([1]), fill_value=0))
    [('a', 1), ('b', 0)]
    """

    _traits = Traits(combines="pairs")

    def __init__(self, *datapipes: IterDataPipe[Any], fill_value: Any = None) -> None:
        check_pipes(datapipes, self)
        self.datapipes = datapipes
        self.fill_value = fill_value

    def _run(self, cursor: Cursor) -> Iterator[tuple[Any, ...]]:
        yield from zip_longest(*_side_by_side(cursor, self.datapipes), fillvalue=self.fill_value)

    def __len__(self) -> int:
        return max((length_of(pipe, self) for pipe in self.datapipes), default=0)


class MultiplexerLongest(IterDataPipe[T]):
    """Yields one item from each pipe in turn, passing over those that have ended.

    >>> list(IterableWrapper("a").mux_longest(IterableWrapper("xyz")))
    ['a', 'x', 'y', 'z']
    """

    _traits = Traits(combines="all")

    def __init__(self, *datapipes: IterDataPipe[T]) -> None:
        self.datapipes = datapipes

    def _run(self, cursor: Cursor) -> Iterator[T]:
        order, marks = cursor.saved_or((range(len(self.datapipes)), None))
        inputs, upstreams = cursor.open_together(self.datapipes, marks)
        turns = deque(order)
        cursor.save = lambda: (list(turns), [upstream.save() for upstream in upstreams])
        cursor.where = lambda: upstreams[turns[-1]].where() if turns else None
        while turns:
            for item in inputs[turns[0]]:
                turns.rotate(-1)
                yield item
                break
            else:
                turns.popleft()

    def __len__(self) -> int:
        return sum(length_of(pipe, self) for pipe in self.datapipes)


class SampleMultiplexer(IterDataPipe[T]):
    """Takes each item from a pipe chosen by weight, until all have ended.

    ``seed`` makes the draws repeatable. ``hr.mix`` does the same, and can also repeat sources and count tokens.

    >>> sorted(SampleMultiplexer({IterableWrapper("ab"): 0.9, IterableWrapper("c"): 0.1}, seed=0))
    ['a', 'b', 'c']
    """

    _traits = Traits(combines="all", random=True)
    _settings = settings("weights", "seed")

    def __init__(
        self, pipes_to_weights_dict: Mapping[IterDataPipe[T], float], seed: int | None = None
    ) -> None:
        from random import Random

        if not pipes_to_weights_dict:
            raise ArgumentError("Empty dictionary passed to SampleMultiplexer.")
        for weight in pipes_to_weights_dict.values():
            if not weight > 0:
                raise ArgumentError(f"Expecting a positive and non-zero weight, got {weight}.")
        self.datapipes = tuple(pipes_to_weights_dict)
        self.weights = [float(weight) for weight in pipes_to_weights_dict.values()]
        self.seed = seed
        self._random = Random(seed)  # now, so that the workers' copies agree even without a seed

    def _run(self, cursor: Cursor) -> Iterator[T]:
        draws, alive, marks = cursor.saved_or((0, list(range(len(self.datapipes))), None))
        inputs, upstreams = cursor.open_together(self.datapipes, marks)
        cursor.save = lambda: (draws, alive, [upstream.save() for upstream in upstreams])
        fractions, chosen = self._fractions(cursor, draws), 0
        cursor.where = lambda: upstreams[chosen].where()
        while len(alive) > 1:
            *bounds, total = accumulate(self.weights[number] for number in alive)
            for fraction in fractions:
                draws += 1
                chosen = alive[bisect(bounds, fraction * total)]
                if (item := next(inputs[chosen], _NO_ITEM)) is _NO_ITEM:
                    alive = [number for number in alive if number != chosen]
                    break
                yield item
        chosen = alive[0]
        yield from inputs[chosen]

    def _fractions(self, cursor: Cursor, start: int) -> Iterator[float]:
        from random import Random

        if (fixed := cursor.fixed_seed()) is not None and self.seed is not None:
            # Each pass is TorchData's first, so that a split below has the members that it had there.
            return islice(iter(Random(self.seed).random, None), start, None)
        if fixed is not None or cursor.run.managed:
            seed = derive(fixed or cursor.seed(), self.seed)
            return (word / (1 << 32) for word in word_stream(seed, start))
        return (draw() for draw in repeat(self._random.random))

    def __len__(self) -> int:
        return sum(length_of(pipe, self) for pipe in self.datapipes)
