"""A shuffle buffer that resumes by reading at most four buffers' worth of items again.

In a classic buffer an item may stay for any time, so no replay could rebuild it. Here each *round*
replaces every slot exactly twice, in random order. The last full round therefore decides all that
the buffer holds, and a resume need only go back to the mark at which that round began.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, count, islice
from operator import length_hint
from typing import Any, Self, TypeVar

from headrace._core.cursor import EVERY_EPOCH, Cursor
from headrace._core.error_notes import up_to
from headrace._core.marks import Mark, check_replay, counted, progress, replay
from headrace._core.permutations import Permutation
from headrace._core.pipe import IterDataPipe, length_of
from headrace._core.seeds import derive, drain_randomly, picks
from headrace._core.traits import Traits
from headrace._pipes.arguments import check_sizes
from headrace._pipes.batching.batch import UnBatcher
from headrace._pipes.shuffling.listings import can_be_held, read_by_position

T = TypeVar("T")
_POSITIONS_AT_ONCE = 1024


class _Default(int):
    """A default that can be told from the same number when that is passed."""


_BUFFER_SIZE = _Default(10000)


class RandomPipe(IterDataPipe[T]):
    """A pipe that can be seeded and switched off."""

    _enabled = True
    _pending_seed: int | None = None
    _own_seed: int | None = None  # the user's latest, which a loader's does not replace

    def set_shuffle(self, shuffle: bool = True) -> Self:
        """Switch shuffling on or off."""
        self._enabled = shuffle
        return self

    def set_seed(self, seed: int) -> Self:
        """Seed the next pass only. Under a ``Loader``, the loader's seed decides instead.

        A ``header`` that is added afterwards, or ``enumerate`` and ``filter``, gets that order in every pass.
        """
        self._pending_seed = self._own_seed = seed
        return self

    def _seed_for(self, cursor: Cursor) -> int:
        if (fixed := cursor.fixed_seed()) is not None:
            return fixed
        pending, self._pending_seed = self._pending_seed, None
        if pending is not None and cursor.run.keeps_set_seed:
            cursor.run.shared[self] = pending  # for this run's other cursors and later passes
        if self in cursor.run.shared and cursor.epoch != EVERY_EPOCH:
            return derive(str(cursor.run.shared[self]), cursor.pass_key)
        return cursor.seed()


class Shuffler(RandomPipe[T]):
    """Shuffles through a buffer: each new item displaces a random one, and the rest leave at the end.

    Each pass has a new order, which under a ``Loader`` follows from its seed and the epoch. A resume reads up
    to four buffers again, so put costly steps below it.

    Args:
        buffer_size: With no more items than this, every order is equally likely. If it is left out, a listing
            of files, a list, a range or an array is permuted whole, also through ``filter``, ``concat``,
            ``header`` and the openers. After any other step, such as a reader or a ``map``, it is 10,000.
        unbatch_level: How many levels of lists to open first, as ``unbatch`` does.

    >>> sorted(IterableWrapper(range(5)).shuffle())
    [0, 1, 2, 3, 4]
    """

    _traits = Traits(does="shuffles", regroups=True, random=True, looked_through=True, same_files=True)
    _is_size_left_out = False

    def __init__(
        self, datapipe: IterDataPipe[T], *, buffer_size: int = _BUFFER_SIZE, unbatch_level: int = 0
    ) -> None:
        check_sizes(buffer_size=buffer_size)
        self.datapipe = UnBatcher(datapipe, unbatch_level) if unbatch_level else datapipe
        self._is_size_left_out = buffer_size is _BUFFER_SIZE
        self.buffer_size = int(buffer_size) if self._is_size_left_out else buffer_size

    def _may_be_whole(self, order: int) -> bool:
        return order >= 2 and self._is_size_left_out and self.buffer_size == _BUFFER_SIZE

    def _positions(self, cursor: Cursor, length: int, given: int = 0) -> Iterator[int]:
        """Return the positions in a listing of ``length`` items, in this pass's order, after the first ``given``.

        ``cursor`` is this step's. The listing must be its very input, with no filter between.
        """
        if not self._enabled:
            return iter(range(given, length))
        seed, size = self._seed_for(cursor), int(min(self.buffer_size, 1 << 60))
        if self._may_be_whole(cursor.run.order):
            return _whole_order(seed, length, given)
        return islice(_shuffled(iter(range(length)), size, seed, 0, lambda number: None), given, None)

    def _run(self, cursor: Cursor) -> Iterator[T]:
        if not self._enabled:
            return cursor.through(self.datapipe)
        seed, size = self._seed_for(cursor), int(min(self.buffer_size, 1 << 60))
        positions, may_be_whole = partial(_whole_order, seed), self._may_be_whole(cursor.run.order)
        if may_be_whole and (read := read_by_position(cursor, self.datapipe, positions, size)) is not None:
            return read
        resume_at, input_progress, replay_from = cursor.saved_or((0, None, {"mark": None, "round": 0}))
        items, upstream = cursor.open(self.datapipe, replay_from["mark"])
        first_round = replay_from["round"]
        round_starts = [replay_from, replay_from]  # where the last full round began, and where this one did

        def begin_round(number: int) -> None:
            round_starts[:] = round_starts[1], {"mark": upstream.save(), "round": number}

        mix = partial(_shuffled, size=size, seed=seed, first_round=first_round, begin_round=begin_round)
        if may_be_whole and can_be_held(self.datapipe):
            mix = partial(_permuted, positions=positions)
        cursor.where = up_to(lambda: upstream.where())
        shuffled, given = counted(
            _with_places(cursor, upstream, items, mix) if cursor.on_error else mix(items)
        )
        before = 2 * size * first_round

        def save() -> Mark:
            return before + given(), progress(upstream.save()), round_starts[0]

        if resume_at:
            replay(shuffled, resume_at - before, "Shuffler")
            check_replay(input_progress, upstream.save(), "Shuffler")
        elif cursor.saved is not None and progress(upstream.save()) != progress(input_progress):
            # The checkpoint is from after the end of an empty input, so read to that end again.
            at_end = None if any(True for _ in shuffled) else upstream.save()
            check_replay([input_progress], [at_end], "Shuffler")
        cursor.save = save
        return shuffled

    def _settings(self) -> dict[str, Any]:
        return {"buffer_size": self.buffer_size if self._enabled else None}

    def __len__(self) -> int:
        return length_of(self.datapipe, self)


def _with_places(
    cursor: Cursor, upstream: Cursor, items: Iterator[T], mix: Callable[[Iterator[Any]], Iterator[Any]]
) -> Iterator[T]:
    """Shuffle each item together with its place, for the log of skips. Only ``skip_errors`` pays for this."""
    place = None
    cursor.where = lambda: place
    for pair in mix((item, upstream.where()) for item in items):
        place = pair and pair[1]  # a resume begins with empty slots
        yield pair and pair[0]


def _whole_order(seed: int, length: int, given: int = 0) -> Iterator[int]:
    """Return a permutation of ``range(length)``, after its first ``given``. A short one is the buffer's."""
    if length <= _BUFFER_SIZE:
        return islice(drain_randomly(list(range(length)), seed, "rest"), given, None)
    groups = (
        range(at, min(at + _POSITIONS_AT_ONCE, length)) for at in range(given, length, _POSITIONS_AT_ONCE)
    )
    return chain.from_iterable(map(Permutation(length, seed).at, groups))


def _permuted(items: Iterator[T], positions: Callable[[int], Iterator[int]]) -> Iterator[T]:
    held: list[Any] = list(items)
    for position in positions(len(held)):
        item, held[position] = held[position], None  # so that a stream is freed once it has been read
        yield item


def _shuffled(
    items: Iterator[T], size: int, seed: int, first_round: int, begin_round: Callable[[int], None]
) -> Iterator[T]:
    # On a resume, what the first round displaces was given before, and is discarded unseen.
    buffer: list[Any] = [None] * size if first_round else list(islice(items, size))
    if len(buffer) == size:
        every_slot_twice = [*range(size)] * 2
        for number in count(first_round):
            if number > first_round:
                begin_round(number)
            slots = every_slot_twice.copy()
            # Fisher-Yates, one step an item. Last in the zip, so that it keeps one for each missing item.
            from_the_end = reversed(slots)
            for pick, item, last in zip(picks(2 * size, seed, number), items, from_the_end):  # noqa: B905
                slot = slots[pick]
                slots[pick] = last
                displaced = buffer[slot]
                buffer[slot] = item
                yield displaced
            if length_hint(from_the_end):
                break
    yield from drain_randomly(buffer, seed, "rest")
