"""The weights that a mix has had, by which it can go on with others after a checkpoint."""

from __future__ import annotations

from _thread import allocate_lock
from collections.abc import Callable, Sequence
from typing import Any

from headrace._pipes.combining.mix_counts import Counts
from headrace._pipes.combining.mix_schedule import Plan, width_of


class WeightHistory:
    """The weights that a mix has had in this epoch, so that a replay draws what was drawn before.

    A *place* in a mix is a pass, as ``Cursor.pass_key`` names it, and the number of a draw in that pass.

    The weights of a place that has been reached never change. New ones begin just beyond the furthest,
    and so no step below the mix, however far it lags or reads ahead, can have seen what they decide.
    A schedule counts as part of the weights, so it may change in the same way.

    Attributes:
        counts: What the sources had given at the furthest place. None after a checkpoint that lacked them.
    """

    def __init__(
        self,
        changes: Sequence[Sequence[Any]],
        reached: Sequence[Any] = ((), 0),
        counts: dict[str, Any] | None = None,
    ) -> None:
        self.counts = None if counts is None else Counts(**counts)
        self._changes = [(tuple(key), draw, list(shares)) for key, draw, shares in changes]
        self._reached = tuple(reached[0]), reached[1]
        self._running: list[Callable[[], int]] = []  # the draws of the cursors in the furthest pass
        self._lock = allocate_lock()  # a prefetch runs the mix on another thread

    @classmethod
    def starting_with(cls, shares: Plan) -> WeightHistory:
        return cls([((), 0, shares)], counts={})

    @property
    def latest(self) -> Plan:
        return self._changes[-1][2]

    def going_on_with(self, shares: Plan) -> WeightHistory:
        """Return the history for a new run, in which all places not yet reached have these weights."""
        saved = self.save()
        if shares != self.latest:
            reached = saved["reached"]
            saved["changes"] = [*(c for c in self._changes if c[:2] < reached), (*reached, shares)]
        return WeightHistory(**saved)

    def at(self, key: tuple[int, ...], draw: int) -> tuple[Plan, int | None]:
        """Return the weights of a place, and the draw at which they change in its pass, if they do."""
        earlier = [change for change in self._changes if change[:2] <= (key, draw)]
        later = (change[1] for change in self._changes[len(earlier) :] if change[0] == key)
        return earlier[-1][2], next(later, None)

    def width(self, key: tuple[int, ...], draws: int) -> int:
        """Return how many sources there were at the latest of so many draws.

        Marks have only those, so that a replay meets its old marks although a source has since been added.
        """
        return width_of(self.at(key, max(draws - 1, 0))[0])

    def watch(self, key: tuple[int, ...], draws: Callable[[], int]) -> None:
        """Record that a pass begins. ``draws`` says how many it has made."""
        with self._lock:
            if key > self._reached[0]:
                self._reached, self._running = (key, 0), []
            if key == self._reached[0]:
                self._running = [*self._running, draws]

    def _furthest(self) -> tuple[tuple[int, ...], int]:
        with self._lock:
            key, draw = self._reached
            return key, max([draw, *(draws() for draws in self._running)])

    def save(self) -> dict[str, Any]:
        """Return the constructor's arguments. Call it after taking the mark that they go with."""
        counts = None if self.counts is None else self.counts.save()
        return {"changes": self._changes, "reached": self._furthest(), "counts": counts}
