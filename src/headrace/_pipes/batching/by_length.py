"""Batches of like lengths within a padded budget, in shuffled order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from math import inf
from numbers import Number
from operator import itemgetter
from typing import Any, TypeAlias, TypeVar

from headrace._core.cursor import Cursor
from headrace._core.error_notes import up_to
from headrace._core.errors import ArgumentError, ArgumentTypeError
from headrace._core.marks import Mark, check_replay, progress, replay
from headrace._core.pipe import IterDataPipe
from headrace._core.seeds import derive, drain_randomly
from headrace._core.traits import Buffer, Replay, Traits
from headrace._pipes.arguments import check_callable, check_sizes
from headrace._pipes.batching.batch import DataChunk
from headrace._pipes.columns import is_record
from headrace._pipes.shuffling.shuffle import RandomPipe

T = TypeVar("T")
Measured: TypeAlias = tuple[float, Any]  # a length and its item

# These decide where pools end, so checkpoints rest on them.
_PADDING = 0.04
_FEWEST_BATCHES, _MOST_BATCHES, _MOST_ITEMS = 16, 200, 1_000_000
_GROWTH = 1.125

_SAY_WHAT = 'Say what to measure, as in length="tokens" or length=lambda sample: len(sample["tokens"]).'
_length = itemgetter(0)


class LengthBatcher(RandomPipe[DataChunk[T]]):
    """Batches items of like lengths, so that a batch's size times its longest item is at most ``max_total``.

    It sorts a pool of items, cuts it into batches, and gives those in random order while it reads the next
    pool. Each batch begins with its longest item. An item longer than ``max_total`` is an error, which
    ``skip_errors`` covers. Shuffle above it too, so that the pools differ between epochs. A resume reads up to two
    pools again.

    Args:
        max_total: The budget of a padded batch, in the unit of ``length``.
        length: A function that gives an item's length. It may instead be the key or position of a field, which
            holds either the length or the thing to take ``len()`` of.
        pool: How many items to hold. By default a pool ends once its batches have at most 4% padding, which
            takes from 16 to 200 batches.

    >>> sorted(IterableWrapper(["aaa", "b", "ccc", "d", "e"]).batch_by_length(6))
    [['aaa', 'ccc'], ['b', 'd', 'e']]
    """

    _traits = Traits(
        regroups=True,
        random=True,
        buffer=Buffer("pool", without_limit=f"{_FEWEST_BATCHES} to {_MOST_BATCHES} batches"),
        replay=Replay("bounded", "up to two pools"),
    )

    def __init__(
        self,
        source_datapipe: IterDataPipe[T],
        max_total: float,
        length: Callable[[Any], float] | str | int = len,
        *,
        pool: int | None = None,
    ) -> None:
        if not hasattr(max_total, "__float__") or not max_total < inf:
            raise ArgumentTypeError(f"max_total must be a finite number, not {max_total!r:.80}.")
        if pool is not None and not hasattr(pool, "__index__"):
            raise ArgumentTypeError(f"pool must be a number of items, not {pool!r:.80}.")
        if not isinstance(length, (str, int)):
            check_callable(length, "length")
        check_sizes(max_total=max_total, pool=pool)
        self.source_datapipe = source_datapipe
        self.max_total = int(max_total) if max_total % 1 == 0 else float(max_total)
        self.length = length
        self.pool = None if pool is None else int(pool)

    def _run(self, cursor: Cursor) -> Iterator[DataChunk[T]]:
        """Yield the batches. The mark leads to the start of the current pool, from which a resume replays."""
        # The pool's number, the batches given of it, a digest of its lengths, and the input's progress.
        number, resume_at, digest, expected, route = cursor.saved_or((0, 0, 0, None, {"mark": None}))
        items, upstream = cursor.open(self.source_datapipe, route["mark"])
        cursor.where = up_to(lambda: upstream.where())
        measured, seed = self._measured(cursor, items, upstream), self._seed_for(cursor)
        given, stored_digest = 0, digest

        def arranged(pool: _Pool) -> list[list[Measured]]:
            """Empty the pool into batches, with the first to be given at the end."""
            nonlocal digest
            digest = derive(digest, list(map(_length, pool.items))) >> 32
            batches = pool.take_batches()
            return list(drain_randomly(batches, seed, number, given)) if self._enabled else batches[::-1]

        def all_batches() -> Iterator[DataChunk[T]]:
            nonlocal number, given, digest, route
            pool, digest = _Pool(measured, self.max_total, self.pool), 0
            pool.fill()
            while pool.items:
                size, following = len(pool.items), {"mark": upstream.save()}
                waiting = arranged(pool)
                count, freed = len(waiting), 0
                while waiting:
                    given, freed = given + 1, freed + len(waiting[-1])
                    yield DataChunk(item for _, item in waiting.pop())
                    # Read at an even pace, so that the trainer never waits for a whole pool.
                    pool.fill(min(freed, size * given // count) if waiting else None)
                    if pool.has_ended and pool.items:  # alone, the last few would make loose batches
                        pool.items += [each for batch in waiting for each in batch]
                        waiting, following = arranged(pool), {"mark": upstream.save()}
                number, given, digest, route = number + 1, 0, 0, following

        def save() -> Mark:
            return number, given, digest, progress(upstream.save()), route

        def resumed() -> Iterator[DataChunk[T]]:
            batches = all_batches()
            if resume_at:
                replay(batches, resume_at, "LengthBatcher")
                check_replay([stored_digest, expected], [digest, upstream.save()], "LengthBatcher")
            cursor.save = save
            yield from batches

        return resumed()

    def _measured(self, cursor: Cursor, items: Iterator[T], upstream: Cursor) -> Iterator[Measured]:
        cursor.occasion = lambda error: upstream.save()
        measure, limit, roughly = _measurer(self.length), self.max_total, cursor.where
        for item in items:
            try:
                if not 0 <= (length := _as_length(measure(item))) <= limit:
                    raise _unfit(length, limit)
            except Exception as error:
                cursor.where = upstream.where
                cursor.failed(error, item)
                cursor.where = roughly
            else:
                yield length, item

    def _arguments(self) -> list[float]:
        return [self.max_total]

    def _settings(self) -> dict[str, Any]:
        return {**self._named("max_total", "length", "pool"), "shuffle": self._enabled}


class _Pool:
    """The items that wait to be batched. Where it is full depends on their lengths alone, not on the pace."""

    def __init__(self, measured: Iterator[Measured], budget: float, size: int | None) -> None:
        self._measured, self._budget, self._size = measured, budget, size
        self.has_ended = False
        self._empty()

    def _empty(self) -> None:
        self.items: list[Measured] = []
        self._total, self._is_full = 0.0, False
        self._check_at = inf if self._size else _FEWEST_BATCHES * self._budget

    def fill(self, count: int | None = None) -> None:
        """Read until it is full, or holds ``count`` items."""
        items, most = self.items, self._size or _MOST_ITEMS
        count = most if count is None else min(count, most)
        if self._is_full or self.has_ended or count <= len(items):
            return
        for each in islice(self._measured, count - len(items)):
            items.append(each)
            self._total += each[0]
            if self._total >= self._check_at and self._is_enough():
                self._is_full = True
                return
        self.has_ended = len(items) < count

    def _is_enough(self) -> bool:
        self._check_at = min(self._total * _GROWTH, most := _MOST_BATCHES * self._budget)
        padded = sum(len(batch) * batch[0][0] for batch in self._batches())
        return self._total >= min(most, (1 - _PADDING) * padded)

    def _batches(self) -> list[list[Measured]]:
        """Cut full batches, from the longest item down. A last one that is too small evens out with its neighbour."""
        items, batches, start = self.items, [], 0
        items.sort(key=_length, reverse=True)
        while start < len(items):
            longest = items[start][0]
            size = int(min(self._budget // longest, len(items))) if longest else len(items)
            batches.append(items[start : start + size])
            start += size
        if len(batches) > 1 and 2 * len(batches[-1]) < len(batches[-2]):
            both = batches[-2] + batches[-1]
            batches[-2:] = both[: len(both) // 2], both[len(both) // 2 :]
        return batches

    def take_batches(self) -> list[list[Measured]]:
        batches = self._batches()
        self._empty()
        return batches


def _measurer(length: Callable[[Any], Any] | str | int) -> Callable[[Any], Any]:
    if length is len:
        return _size
    if callable(length):
        return length

    def of_field(item: Any) -> Any:
        if isinstance(item, Mapping) and length not in item:
            raise ArgumentError(f"batch_by_length found no field {length!r} among {list(item)!r:.200}.")
        value = item[length]
        return value if isinstance(value, Number) or getattr(value, "ndim", 1) == 0 else _size(value)

    return of_field


def _size(value: Any) -> int:
    """Return ``len(value)``, unless that would count a record's fields."""
    if is_record(value):
        raise ArgumentTypeError(
            f"batch_by_length would take the number of a {type(value).__name__}'s fields for its length. {_SAY_WHAT}"
        )
    return len(value)


def _as_length(value: Any) -> float:
    if not hasattr(value, "__float__") or getattr(value, "ndim", 0) > 0:
        raise ArgumentTypeError(f"length must give a number, but gave {value!r:.80}. {_SAY_WHAT}")
    return float(value)


def _unfit(length: float, limit: float) -> ArgumentError:
    if length > limit:
        return ArgumentError(
            f"An item has length {length:,.12g}, so no batch of max_total={limit:,} can hold it. Raise that, cut "
            "the item with .map(), or leave such items out with .filter() or .skip_errors()."
        )
    return ArgumentError(f"An item has length {length:g}, but a length must be 0 or more.")
