"""An error budget: bad samples and the rest of corrupt shards are left out, logged and counted."""

from __future__ import annotations

import errno
from _thread import RLock
from collections.abc import Callable, Iterator
from itertools import chain
from numbers import Integral, Real
from operator import index
from typing import Any, TypeVar

from headrace._core.cursor import Cursor
from headrace._core.error_notes import ErrorContext, context_of
from headrace._core.errors import ArgumentError, HeadraceError, MissingExtraError, redact
from headrace._core.marks import Mark, counted
from headrace._core.pipe import IterDataPipe
from headrace._core.skips.split_skips import Key
from headrace._core.traits import Traits
from headrace._pipes.transforms.error_rates import NEXT_TO, Distance, distances, is_surely_above

T = TypeVar("T")
_REMEMBERED = 1000
_DIGITS = 8
_ALWAYS_ALLOWED = 20  # under a fraction, since a few bad samples may well come together
_MACHINE_ERRORS = {errno.EIO, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC, errno.ESTALE}


class TooManyErrors(HeadraceError, RuntimeError):
    """More errors came than ``skip_errors`` allows."""


class ErrorSkipper(IterDataPipe[T]):
    """Leaves out each sample that fails in a step above, and the rest of each corrupt file.

    Each skip is logged by the ``headrace`` logger. What fails goes whole, so put this above ``batch`` and below
    ``webdataset``.

    Some errors always raise, since a skip would lose good data or put it out of step: those of the network, of
    the machine and of a listing, those on one side of a ``zip`` or inside ``on_disk_cache``, and those of your
    own ``__iter__``. A file that is gone (404) is skipped.

    Args:
        limit: A whole number is the most for each lane and epoch. A fraction such as 0.05 is the share of the
            samples that may fail: it raises once chance cannot account for the excess, and the first 20 always
            pass. You may raise the limit and go on from a checkpoint.

    >>> list(IterableWrapper(["1", "two", "3"]).map(int).skip_errors(1))
    [1, 3]
    """

    _traits = Traits(itemwise=True)  # not per file, since its limit is for all files together

    def __init__(self, source_datapipe: IterDataPipe[T], limit: float) -> None:
        if _is_fraction(limit):
            if not 0 < limit < 1:
                raise ArgumentError(
                    f"limit must be a fraction between 0 and 1, such as 0.05, or an int, but it is {limit}."
                )
        elif index(limit) < 0:  # type: ignore[arg-type]
            raise ArgumentError(f"limit must not be negative, but it is {limit}.")
        self.source_datapipe = source_datapipe
        self.limit = limit  # no setting, so that a run which passed it can go on with a higher one

    def _run(self, cursor: Cursor) -> Iterator[T]:
        mark, route = cursor.saved_or((None, {"skipped": 0, "recent": ""}))
        splits, upstream = cursor.run.split_skips, cursor.child(self.source_datapipe, mark)
        key = splits.key(self, cursor.pass_key) if cursor.run.managed else None
        budget = splits.unclaimed.pop(key or (), None) or self._budget(key, route)
        if not budget.is_in_use:  # its own mark may be the older, and is the one that fits what is replayed
            budget.go_on_from(route)
        upstream.on_error, upstream.budget = budget.spend, budget
        cursor.save = lambda: (upstream.save(), budget.route)
        cursor.follow(upstream)
        items = upstream.start()
        return budget.counting(items, route) if isinstance(budget, _FractionBudget) else items

    def _budget(self, key: Key | None, route: Mark) -> _Budget:
        if _is_fraction(self.limit):
            return _FractionBudget(float(self.limit), key, route, distances(self.source_datapipe))
        return _Budget(self.limit, key, route)


def _is_fraction(limit: object) -> bool:
    return isinstance(limit, Real) and not isinstance(limit, Integral)


class _Budget:
    """Counts skips against the limit. It keeps digests of the latest, so that a replay counts none twice.

    Attributes:
        is_in_use: A split has been resumed with it, perhaps before its own step.
    """

    _remembered = _REMEMBERED

    def __init__(self, limit: float, key: Key | None, route: Mark) -> None:
        self.key, self._limit, self.is_in_use = key, limit, False
        self._lock = RLock()  # steps above a prefetch fail on its thread
        self.go_on_from(route)

    @property
    def route(self) -> Mark:
        return self._skips

    def go_on_from(self, route: Mark) -> None:
        self._skips = {"skipped": route["skipped"], "recent": route["recent"]}
        self._counted: set[str] = set()
        self.expect_replay()

    def expect_replay(self) -> None:
        recent = self.route["recent"]
        self._counted |= {recent[at : at + _DIGITS] for at in range(0, len(recent), _DIGITS)}

    def spend(self, error: Exception) -> None:
        if _is_transient(error):
            raise error
        failure = context_of(error)
        digest = f"{failure.occasion:016x}"[:_DIGITS]
        if digest in self._counted:
            return
        with self._lock:
            skipped = self._skips["skipped"] + 1
            allowance = self._allow(skipped, error, failure)
            recent = self._skips["recent"] + digest
            self._skips = {"skipped": skipped, "recent": recent[-self._remembered * _DIGITS :]}
        import logging

        logging.getLogger("headrace").warning(
            "Skipped %d%s. %s", skipped, allowance, _description(error, failure)
        )

    def _allow(self, skipped: int, error: Exception, failure: ErrorContext) -> str:
        """Raise if this skip is too many. Otherwise return how the log compares it with the limit."""
        if skipped > self._limit:
            raise TooManyErrors(
                f"skip_errors has already skipped its limit of {self._limit:,} in this epoch, and here is "
                f"another. Mend the data, or raise the limit and resume. {_description(error, failure)}"
            ) from error
        return f" of at most {self._limit:d}"


class _FractionBudget(_Budget):
    """Compares what is lost with what is given. Both count this step's items, of which a sample may be a part."""

    def __init__(self, limit: float, key: Key | None, route: Mark, above: dict[int, Distance]) -> None:
        self._above = above
        # A resume replays up to four buffers, and the margin is for a rate that is above the limit for a while.
        held = max((each.held for each in above.values()), default=0)
        self._remembered = _REMEMBERED + int(8 * held * limit)
        super().__init__(limit, key, route)

    @property
    def route(self) -> Mark:
        with self._lock:
            return {**self._skips, "lost": self._lost, "given": self._given()}

    def go_on_from(self, route: Mark) -> None:
        self._lost, given = route.get("lost", 0), route.get("given", 0)  # a whole number kept neither
        self._given: Callable[[], int] = lambda: given
        super().go_on_from(route)

    def counting(self, items: Iterator[T], route: Mark) -> Iterator[T]:
        (items, count), before = counted(items), route.get("given", 0)
        self._given = lambda: before + count()
        return chain(items, self._at_the_end())

    def _at_the_end(self) -> Iterator[Any]:
        """Judge a pass that was too short to be judged on its way."""
        if self._lost:
            batch = round(self._skips["skipped"] / self._lost)
            self._judge(self._lost, Distance(max(batch, 1), 0), "The log has each error.", None)
        yield from ()

    def _allow(self, skipped: int, error: Exception, failure: ErrorContext) -> str:
        distance = self._above.get(failure.step, NEXT_TO)
        lost = self._lost + 1 / distance.batch
        if skipped > _ALWAYS_ALLOWED:
            self._judge(lost, distance, _description(error, failure), error)
        self._lost = lost
        return f", with a limit of {100 * self._limit:g}%"

    def _judge(self, lost: float, distance: Distance, latest: str, error: Exception | None) -> None:
        failed = lost * distance.batch
        if is_surely_above(self._limit, failed, good := self._given() * distance.batch + distance.held):
            raise TooManyErrors(
                f"At least {failed / (failed + good):.1%} of the samples have failed in this epoch, but the limit "
                f"of skip_errors is {100 * self._limit:g}%. Mend the data, or raise the limit and resume. {latest}"
            ) from error


def _description(error: Exception, failure: ErrorContext) -> str:
    return redact(f"{failure.note}: {type(error).__name__}: {error}")


def _is_transient(error: BaseException) -> bool:
    """Say whether the fault is the network's or the machine's rather than the data's.

    To skip it would lose good samples, and a replay or another lane would not skip the same ones.
    """
    from headrace._io.remote.errors import RemoteError
    from headrace._io.streams.source import NoRangesError

    for each in causes_of(error):  # a decoder may have wrapped it
        if isinstance(each, (TooManyErrors, MissingExtraError, MemoryError, NoRangesError)):
            return True
        if isinstance(each, RemoteError):
            return getattr(each.response, "status_code", None) not in (404, 410)
        if isinstance(each, OSError) and each.errno in _MACHINE_ERRORS:
            return True
    return False


def causes_of(error: BaseException | None) -> list[BaseException]:
    """Return the error and each that led to it."""
    causes: list[BaseException] = []
    while error is not None and not any(error is each for each in causes):
        causes.append(error)
        error = error.__cause__ or error.__context__
    return causes
