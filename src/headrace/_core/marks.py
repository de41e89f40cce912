"""Marks: the plain data with which an operator says what comes next.

A mark is made of None, numbers, strings, tuples and dicts, never of items, and is not changed once
returned. After a trip through JSON its tuples are lists. None is the start.

What lies outside dicts is *progress*: it depends only on how many items the operator has given.
A dict is a *route*: how to get back there (a byte offset, an older mark), which may differ between
two runs that are at the same place. Replay is checked by comparing progress.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import compress, islice, repeat
from operator import length_hint
from typing import Any, TypeAlias, TypeVar

from headrace._core.errors import CheckpointError

T = TypeVar("T")
Mark: TypeAlias = Any


def progress(mark: Mark) -> Mark:
    """Return ``mark`` without its routes, in a form that JSON leaves unchanged."""
    if isinstance(mark, (tuple, list)):
        return [progress(part) for part in mark if not isinstance(part, dict)]
    return None if isinstance(mark, dict) else mark


def counted(items: Iterable[T]) -> tuple[Iterator[T], Callable[[], int]]:
    """Pass ``items`` through at C speed, with a function that says how many have passed."""
    ticks = repeat(True, sys.maxsize)
    return compress(items, ticks), lambda: sys.maxsize - length_hint(ticks)


def replay(items: Iterator[object], count: int, step: object) -> None:
    """Discard the ``count`` items that ``step`` had given before the checkpoint."""
    if count:
        skipped, seen = counted(islice(items, count))
        deque(skipped, 0)
        if seen() < count:
            raise CheckpointError(
                f"Cannot resume {step}: it had given {count:,} items before the checkpoint, but now ends "
                f"after {seen():,}. Its data has changed. Restore the data, or start the epoch afresh."
            )


def check_replay(expected: Mark, actual: Mark, step: object) -> None:
    """Refuse to go on when a replay did not bring the input back to the progress it had made."""
    if progress(actual) != progress(expected):
        raise CheckpointError(
            f"Cannot resume {step}: reading its input again did not give the same items. Either the data "
            "has changed, or a step above it is not repeatable, such as a filter that draws on a global "
            "random generator. Make that step depend on the item alone, or move it further down."
        )
