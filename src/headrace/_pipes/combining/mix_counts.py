"""What each source of a mix has given in one lane. It is stored with the history of the weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Count:
    """The sum, over rounds, of a number that starts from 0 in each. What a replay goes over again adds nothing."""

    def __init__(self, round: Sequence[Any] = (), earlier: float = 0, latest: float = 0) -> None:
        # One value, since another thread may save it.
        self._state: tuple[list[Any], float, float, Callable[[], float]] = list(round), earlier, latest, int

    def watch(self, round: list[Any], read: Callable[[], float]) -> None:
        """Follow the number of a round, unless a later one has begun. Rounds are ordered as lists are."""
        current, earlier, latest, read_before = self._state
        if (now := read_before()) > latest:
            latest = now
        if round > current:
            self._state = round, earlier + latest, 0, read
        elif round == current:
            self._state = round, earlier, latest, read

    def has_begun(self) -> bool:
        return bool(self._state[0])

    def total(self) -> float:
        _, earlier, latest = self.save()
        return earlier + latest

    def save(self) -> tuple[list[Any], float, float]:
        round, earlier, latest, read = self._state
        return round, earlier, max(latest, read())


class Tally(NamedTuple):
    """One source's counts. ``size`` is kept only in a mix with ``by``."""

    items: Count
    passes: Count
    size: Count


class Counts:
    """The tallies of a mix's sources, which are made when it first runs.

    Attributes:
        divided: The lanes divide its sources. Otherwise each lane runs the whole mix.
    """

    def __init__(self, divided: bool = True, sources: Sequence[Sequence[Any]] = ()) -> None:
        self.divided = divided
        self._tallies = [Tally(*(Count(*count) for count in source)) for source in sources]

    def tallies(self, sources: int, *, divided: bool) -> list[Tally]:
        self.divided = divided
        self._tallies = [
            *self._tallies,
            *(Tally(Count(), Count(), Count()) for _ in range(len(self._tallies), sources)),
        ]
        return self._tallies

    def totals(self) -> list[list[float]]:
        """Return each source's items, passes and size. Where no size is kept, that is the items."""
        return [
            [items.total(), passes.total(), (size if size.has_begun() else items).total()]
            for items, passes, size in self._tallies
        ]

    def save(self) -> dict[str, Any]:
        """Return the constructor's arguments."""
        sources = [(items.save(), passes.save(), size.save()) for items, passes, size in self._tallies]
        return {"divided": self.divided, "sources": sources}
