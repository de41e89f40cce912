"""Records which items failed in a step whose failures come and go, such as those of links.

A step below that replays its input starts it from an old mark, which cannot tell what failed afterwards. So the
record stands beside the mark of the whole pipeline, and a replay is held to it.
"""

from __future__ import annotations

from _thread import RLock

from headrace._core.graph import Graph
from headrace._core.marks import Mark, numbered, unnumbered
from headrace._core.traits import Traits

_PLACE = "outcomes"
REMEMBERED = 1 << 16  # items: more than the replay of a shuffle with its default buffer
_ENDED_KEPT = 16


class Record:
    """Which of the items from ``since`` to ``reached`` failed, in one pass of one step."""

    def __init__(self, since: int = 0, reached: int = 0, failed: str = "0", has_ended: bool = False) -> None:
        self._state, self.has_ended = (since, reached, int(failed, 16)), has_ended

    def is_forgotten(self, number: int) -> bool:
        return number < self._state[0]

    def has_failed(self, number: int) -> bool | None:
        """Say whether that item failed, or return None if it is new."""
        since, reached, failed = self._state
        return bool(failed >> (number - since) & 1) if since <= number < reached else None

    def add(self, number: int, has_failed: bool) -> None:
        since, reached, failed = self._state
        if number >= reached:
            if has_failed:
                dropped = max(0, number - since - REMEMBERED)
                since, failed = since + dropped, failed >> dropped | 1 << (number - since - dropped)
            self._state = since, number + 1, failed  # one value, since another thread may save it

    def save(self) -> Mark:
        since, reached, failed = self._state
        return since, reached, f"{failed:x}", self.has_ended


class Outcomes:
    """The records of one run.

    Attributes:
        is_shared: Several ranks run this lane, and take turns at its items.
    """

    is_shared = False

    def __init__(self) -> None:
        self._records: dict[str, Record] = {}
        self._lock = RLock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A run is pickled only before it begins, as for a dispatching process, and a lock cannot be."""
        return Outcomes, ()

    def record(self, key: str) -> Record:
        with self._lock:
            for old in [name for name, each in self._records.items() if each.has_ended][:-_ENDED_KEPT]:
                del self._records[old]
            return self._records.setdefault(key, Record())

    def added_to(self, mark: Mark) -> Mark:
        """Return the pipeline's mark with the records. Its progress stays as it is."""
        if not self._records:
            return mark
        saved = [(key, *record.save()) for key, record in self._records.copy().items()]
        return numbered(unnumbered(mark, _PLACE)[0], _PLACE, saved)  # type: ignore[arg-type]

    def taken_from(self, mark: Mark) -> Mark:
        """Restore the records from the pipeline's mark, and return the mark without them."""
        saved: Mark
        mark, saved = unnumbered(mark, _PLACE)
        if saved:
            self._records = {key: Record(*state) for key, *state in saved}
        return mark


def may_vary(graph: Graph) -> bool:
    """Say whether a resume must not count its way on from an older mark, as it may not meet the same items."""
    return any(node._traits.varies for node in graph.nodes())


def may_replay(traits: Traits) -> bool:
    """Say whether a step might, at a resume, read items again that have gone into what it gave."""
    if traits.one_for_one:
        return False
    goes_on = (
        traits.itemwise or traits.does in ("batches", "shards") or traits.combines or traits.ends == "early"
    )
    return not goes_on or traits.replay is not None or traits.buffer is not None
