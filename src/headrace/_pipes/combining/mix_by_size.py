"""A mix whose weights count tokens, or any other size of its items."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from heapq import heapify, heappop, heapreplace
from math import fsum, inf
from numbers import Integral, Real
from typing import Any, TypeVar

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentError, ArgumentTypeError, UsageError
from headrace._core.graph import function_name
from headrace._core.pipe import IterDataPipe
from headrace._core.traits import Traits
from headrace._pipes.columns import is_record
from headrace._pipes.combining.mix import UNREAD, Mixer, Source, end_all
from headrace._pipes.combining.mix_schedule import Shares, Stages

T = TypeVar("T")
_MOST_EMPTY_ITEMS = 1_000_000
_NEARLY = 0.9999  # of an amount; only from there on is the exact sum of all the sources worth its time
_ENDED: Any = object()


class Account:
    """The sizes that a source has given: their sum, that of their squares, and the ``recent`` sum.

    The last begins again when the weights change.
    """

    __slots__ = "recent", "size", "squares"

    def __init__(self, size: float = 0, squares: float = 0, recent: float = 0) -> None:
        self.size, self.squares, self.recent = size, squares, recent

    def add(self, size: float) -> None:
        self.size += size
        self.squares += float(size) * size
        self.recent += size

    def turn(self, share: float) -> float:
        """Return when the source is next, on a clock by which it should give ``share`` for each tick.

        It waits until it is behind by half a typical item. Otherwise a source of long documents would
        always be a little ahead, in each of a job's many lanes.
        """
        return (self.recent + (self.squares / self.size / 2 if self.size else 0)) / share


class SizeMixer(Mixer[T]):
    """What ``mix`` returns with ``by``. Each item is of the source that is furthest behind its weight.

    Its mark is a ``Mixer``'s, and then the accounts.
    """

    def __init__(
        self, datapipes: list[IterDataPipe[T]], weights: list[float], until: str, by: Callable[[T], float]
    ) -> None:
        super().__init__(datapipes, weights, until)
        self.by = by

    @property
    def _traits(self) -> Traits:
        return super()._traits._replace(random=False, selects=True)

    def _settings(self) -> dict[str, Any]:
        return {"until": self.until, "by": function_name(self.by)}

    def _run(self, cursor: Cursor) -> Iterator[T]:
        count = len(self.datapipes)
        fixed = self._fixed_shares(cursor)
        draws, marks, saved_shares, sums = cursor.saved_or((0, [UNREAD] * count, fixed, [()] * count))
        history = self._history(cursor, saved_shares)
        sources = self._sources(cursor, marks)
        inputs, accounts = self._items_of(cursor, sources), [Account(*each) for each in sums]
        accounts += [Account() for _ in sources[len(accounts) :]]
        key = cursor.pass_key
        number: int | None = None
        cursor.save = lambda: (
            draws,
            [source.save() for source in sources[: history.width(key, draws)]],
            fixed,
            [(each.size, each.squares, each.recent) for each in accounts[: history.width(key, draws)]],
        )
        cursor.where = lambda: None if number is None else sources[number].where()
        history.watch(key, lambda: draws)
        for source, account in zip(sources, accounts, strict=True):
            if source.tally is not None:
                source.tally.size.watch([list(key)], partial(getattr, account, "size"))
        empty, stages = 0, Stages(cursor)
        checked_kind: type | None = None
        while not all(source.ended for source in sources[: history.width(key, draws)]):
            plan, change = history.at(key, draws)
            so_far = _mixed(accounts), [source.ended for source in sources]
            shares, amount = stages.at(plan, *so_far)
            if draws and stages.at(history.at(key, draws - 1)[0], *so_far)[0] != shares:
                _begin_again(accounts)
            queue, roughly = _queue(shares, sources, accounts), so_far[0]
            if not queue:
                draws += 1  # so that a replay ends here with any later weights
                end_all(sources)
            while queue and draws != change:
                _, rank, number = queue[0]
                draws += 1
                if (item := next(inputs[number], _ENDED)) is _ENDED:
                    heappop(queue)
                    if self._ends_with(cursor, number, sources[number]):
                        end_all(sources)
                        return
                    continue
                try:
                    size = self.by(item)
                except Exception as error:
                    cursor.failed(error, item)
                    continue
                if type(size) is not int or size < 0 or type(item) is not checked_kind:
                    size = self._checked(size, item)
                    checked_kind = None if self.by is len and isinstance(item, tuple) else type(item)
                if (empty := 0 if size else empty + 1) > _MOST_EMPTY_ITEMS and self.until == "forever":
                    raise UsageError(
                        f"Source {number} of a mix gave {_MOST_EMPTY_ITEMS:,} items of size 0 in a row, so it can "
                        "never reach its weight. Check by=, or filter those items out."
                    )
                accounts[number].add(size)
                heapreplace(queue, (accounts[number].turn(shares[number]), rank, number))
                if (
                    amount is not None
                    and (roughly := roughly + size) > amount * _NEARLY
                    and _mixed(accounts) >= amount
                ):
                    _begin_again(accounts)  # before the yield, so that the mark has it
                    queue.clear()
                yield item

    def _checked(self, size: Any, item: T) -> float:
        if self.by is len and is_record(item):
            raise ArgumentError(
                f"mix(by=len) would count the {size} {'fields' if isinstance(item, tuple) else 'keys'} of a "
                f"{type(item).__name__}. Say what to measure, as in "
                'by=lambda sample: len(sample["input_ids"]).'
            )
        if hasattr(size, "item"):  # a scalar of NumPy or torch
            size = size.item()
        if not isinstance(size, Real):
            raise ArgumentTypeError(f"The by= of a mix must return a number, not {size!r:.40}.")
        if not 0 <= float(size) < inf:
            raise ArgumentError(
                f"The by= of a mix must return a finite size that is not negative, not {size}."
            )
        return int(size) if isinstance(size, Integral) else float(size)


def _mixed(accounts: list[Account]) -> float:
    """Return the sum of all sizes. A running sum of floats would round in another way after a resume."""
    return fsum([account.size for account in accounts])


def _begin_again(accounts: list[Account]) -> None:
    for account in accounts:
        account.recent = 0


def _queue(shares: Shares, sources: list[Source], accounts: list[Account]) -> list[tuple[float, float, int]]:
    """Return a heap of the live sources by their turns. In a tie, the heavier comes first."""
    queue = [
        (account.turn(share), -share, number)
        for number, (share, source, account) in enumerate(zip(shares, sources, accounts, strict=True))
        if share and not source.ended
    ]
    heapify(queue)
    return queue
