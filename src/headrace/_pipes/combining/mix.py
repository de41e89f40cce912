"""A mix that draws the source of each item by weight."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, chain, repeat
from operator import length_hint
from typing import Any, TypeVar

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentError, CheckpointError, warn
from headrace._core.marks import Mark, counted
from headrace._core.pipe import IterDataPipe, length_of, no_length
from headrace._core.seeds import random_words
from headrace._core.traits import Traits
from headrace._pipes.arguments import settings
from headrace._pipes.combining.mix_counts import Tally
from headrace._pipes.combining.mix_history import WeightHistory
from headrace._pipes.combining.mix_schedule import Plan, Shares, Stages, plan_of
from headrace._pipes.shuffling.shuffle import RandomPipe

T = TypeVar("T")
ENDINGS: dict[str, Any] = {"all": None, "first": "early", "forever": "never"}
_DRAWS_A_BLOCK = 512
UNREAD = 0, 0, None  # the first mark of a Source
_EMPTY_PASSES = 8  # a lane's share of shuffled files may be empty in one pass and not in the next


class Mixer(RandomPipe[T]):
    """What ``mix`` returns. Its mark is the number of draws, the sources' marks, and any fixed weights."""

    _settings = settings("until")
    schedule: Sequence[tuple[int, list[float]]] = ()  # amounts in rising order, each with its weights

    def __init__(self, datapipes: list[IterDataPipe[T]], weights: list[float], until: str) -> None:
        self.datapipes = datapipes
        self.weights = weights
        self.until = until

    def _shares(self) -> Plan:
        return plan_of(self.weights, self.schedule)

    @property
    def _traits(self) -> Traits:
        return Traits(combines="all", random=True, name="mix", ends=ENDINGS[self.until])

    def _run(self, cursor: Cursor) -> Iterator[T]:
        return chain.from_iterable(self._blocks(cursor, self._seed_for(cursor)))

    def _blocks(self, cursor: Cursor, seed: int) -> Iterator[Iterator[T]]:
        """Yield an iterator for each block of draws, so that its items pass at C speed."""
        fixed = self._fixed_shares(cursor)
        start, marks, saved_shares = cursor.saved_or((0, [UNREAD] * len(self.datapipes), fixed))
        history = self._history(cursor, saved_shares)
        sources = self._sources(cursor, marks)
        inputs, stages = self._items_of(cursor, sources), Stages(cursor)
        # One value, since another thread may ask for the draws: where the block ends, and its picks.
        block: tuple[int, list[int], Iterator[int]] = start, [], iter(())

        def draws() -> int:
            end, _, remaining = block
            return end - length_hint(remaining)

        def drawn() -> int | None:
            _, picks, remaining = block
            return picks[index - 1] if (index := len(picks) - length_hint(remaining)) else None

        def present() -> list[Source]:
            return sources[: history.width(cursor.pass_key, draws())]

        cursor.save = lambda: (draws(), [source.save() for source in present()], fixed)
        cursor.where = lambda: None if (number := drawn()) is None else sources[number].where()
        history.watch(cursor.pass_key, draws)
        while not all(source.ended for source in present()):
            plan, change = history.at(cursor.pass_key, start := draws())
            ended = [source.ended for source in sources]
            misses = sum(ended)  # the draws that found a source's end, and no item
            shares, amount = stages.at(plan, start - misses, ended)
            if amount is not None and (change is None or amount + misses < change):
                change = amount + misses
            live = [0.0 if source.ended else share for source, share in zip(sources, shares, strict=True)]
            if not any(live):
                # As a draw, so that a replay ends here with any later weights.
                block = start + 1, [], iter(())
                break
            bounds, number = _bounds(live), live.index(max(live))
            while not sources[number].ended and (start := draws()) != change:
                picks = _picks(bounds, seed, start, change)
                block = start + len(picks), picks, iter(picks)
                yield map(next, map(inputs.__getitem__, block[2]))  # it stops early where a source does
                number = drawn() or 0
            if sources[number].ended and self._ends_with(cursor, number, sources[number]):
                break
        end_all(sources)

    def _fixed_shares(self, cursor: Cursor) -> Plan | None:
        """Return the weights that the mark holds, or None if a lane keeps their history."""
        return None if self in cursor.run.histories else self._shares()

    def _history(self, cursor: Cursor, saved_shares: Plan | None) -> WeightHistory:
        if saved_shares != self._fixed_shares(cursor):
            raise CheckpointError(
                "The weights of a mix have changed since the checkpoint. Only hr.Loader can go on with other "
                "weights, and only for a mix that was built before the run. Use the old weights."
            )
        return cursor.run.histories.get(self) or WeightHistory.starting_with(self._shares())

    def _sources(self, cursor: Cursor, marks: list[Mark]) -> list[Source]:
        history, added = cursor.run.histories.get(self), len(self.datapipes) - len(marks)
        marks = [*marks, *[UNREAD if any(marks) else None] * added]  # a mix that has ended stays so
        tallies: Sequence[Tally | None] = [None] * len(marks)
        if history is not None and history.counts is not None:
            tallies = history.counts.tallies(len(marks), divided=id(self) in cursor.run.sharded)
        return [Source(*each) for each in zip(self.datapipes, marks, tallies, strict=True)]

    def _items_of(self, cursor: Cursor, sources: list[Source]) -> list[Iterator[T]]:
        passes = _EMPTY_PASSES if self.until == "forever" else 0
        return [chain.from_iterable(source.passes(cursor, passes)) for source in sources]

    def _ends_with(self, cursor: Cursor, number: int, source: Source) -> bool:
        """Say whether the mix ends with a source that has run out."""
        is_divided = id(self) in cursor.run.sharded
        if self.until == "forever" or (self.until == "first" and is_divided and source.was_empty):
            way_out = (
                "A source needs an item for each lane, or a file for each if a sharding_filter divides its "
                "files. Use fewer lanes, or until='all'."
                if is_divided
                else "Check its files and filters, or give it the weight 0."
            )
            problem = f"Source {number} of a mix gave no items{' in one lane' if is_divided else ''}"
            if cursor.run.order >= 2 or not cursor.run.resumed:
                raise ArgumentError(f"{problem}, so its weight cannot hold. {way_out}")
            warn(f"{problem}. This epoch of an earlier release's run ends without it. {way_out}")
            return False
        return self.until == "first"

    def _arguments(self) -> list[str]:
        changes = [f"new weights at {amount:,}" for amount, _ in self.schedule]
        return [*(f"{weight:.3g}" for weight in self.weights), *changes]

    def __len__(self) -> int:
        by_source = list(zip(self.weights, *(weights for _, weights in self.schedule), strict=True))
        if self.until != "all" or any(any(weights) and not weights[-1] for weights in by_source):
            raise no_length(self)
        read = zip(self.datapipes, by_source, strict=True)
        return sum(length_of(pipe, self) for pipe, weights in read if weights[-1])


def _bounds(shares: Shares) -> list[int]:
    """Return the 32-bit words at which each source but the first begins."""
    *sums, total = accumulate(shares)
    return [int(part / total * (1 << 32)) for part in sums]


def _picks(bounds: list[int], seed: int, start: int, stop: int | None) -> list[int]:
    """Return the sources of the draws from ``start`` to the end of its block, or to ``stop``."""
    number, offset = divmod(start, _DRAWS_A_BLOCK)
    end = None if stop is None else offset + stop - start
    words = random_words(_DRAWS_A_BLOCK, seed, number)[offset:end]
    return list(map(bisect, repeat(bounds), words))


class Source:
    """One input. Its mark is its pass, the items given in that, and the pipe's mark; or None once it ends."""

    def __init__(self, pipe: IterDataPipe[Any], saved: Mark, tally: Tally | None) -> None:
        self.ended, self.tally = saved is None, tally
        self.was_empty = False
        self.where: Callable[[], str | None] = lambda: None
        self._pipe = pipe
        self._place: Callable[[], Mark] = lambda: saved

    def save(self) -> Mark:
        return None if self.ended else self._place()

    def passes(self, cursor: Cursor, most_empty: int) -> Iterator[Iterator[Any]]:
        """Yield one pass, or with ``most_empty``, passes until so many in a row have been empty."""
        number, before, mark = self._place()
        empty, finished, tally, key = 0, 0, self.tally, list(cursor.pass_key)
        if tally is not None:
            tally.passes.watch(key, lambda: finished)
        while True:
            items, upstream = cursor.open(self._pipe, mark, repeat=number)
            items, given = counted(items)
            self._place = lambda: (number, before + given(), upstream.save())  # noqa: B023
            self.where = lambda: upstream.where()  # noqa: B023
            if tally is not None:
                tally.items.watch([key, number], partial(_sum, before, given) if before else given)
            yield items
            finished = number + 1
            empty = 0 if before + given() or upstream.may_be_empty else empty + 1
            if empty >= most_empty:
                break
            number, before, mark = number + 1, 0, None
        self.ended, self.was_empty = True, empty > 0


def _sum(before: int, given: Callable[[], int]) -> int:
    return before + given()


def end_all(sources: list[Source]) -> None:
    for source in sources:
        source.ended = True
