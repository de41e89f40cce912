"""Marks: the plain data with which a step says what comes next.

A mark is made of None, numbers, strings, tuples and dicts, never of items, and is not changed once
returned. After a trip through JSON its tuples are lists. None is the start.

What lies outside dicts is *progress*: it depends only on how many items the step has given.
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
_CALLS = "calls"
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}


def progress(mark: Mark) -> Mark:
    """Return ``mark`` without its routes, in a form that JSON leaves unchanged."""
    if isinstance(mark, (tuple, list)):
        if _is_numbered(mark):
            return progress(mark[0])
        return [part if type(part) is int else progress(part) for part in mark if not isinstance(part, dict)]
    return None if isinstance(mark, dict) else mark


def numbered(mark: Mark, place: object, calls: int) -> Mark:
    """Return an input's mark, with how many calls the step at ``place`` has made. Its progress is the input's.

    So a step may keep that number or not, and still match every checkpoint.
    """
    return mark, {_CALLS: (place, calls)}


def unnumbered(mark: Mark, place: object) -> tuple[Mark, int]:
    """Return what ``numbered`` was given for this place, or else ``mark`` and 0."""
    if isinstance(mark, (tuple, list)) and _is_numbered(mark) and mark[1][_CALLS][0] == place:
        return mark[0], mark[1][_CALLS][1]
    return mark, 0


def _is_numbered(mark: Mark) -> bool:
    return len(mark) > 1 and type(mark[1]) is dict and _CALLS in mark[1]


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
    """Raise unless a replay brought the input back to the progress that it had at the checkpoint."""
    if progress(actual) != progress(expected):
        raise CheckpointError(
            f"Cannot resume {step}: reading its input again did not give the same items. Either the data "
            "has changed, or a step above it is not repeatable, such as a filter that draws on a random "
            "generator of its own. Make that step depend on the item alone, or move it further down."
        )


class NotPlainError(Exception):
    """The state holds something that JSON cannot carry."""


def encode_state(value: Any) -> Mark:
    """Return a user's ``state_dict()`` as a mark, without losing tuples, bytes, sets or integer keys."""
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return value
    if kind is float:
        return {"float": value.hex()}
    if kind is bytes:
        return {"bytes": value.hex()}
    if kind is dict:
        return {"dict": [[encode_state(key), encode_state(item)] for key, item in value.items()]}
    if kind in _SEQUENCES.values():
        return {kind.__name__: [encode_state(item) for item in value]}
    raise NotPlainError(kind.__name__)


def decode_state(encoded: Mark) -> Any:
    if not isinstance(encoded, dict):
        return encoded
    ((kind, content),) = encoded.items()
    if kind == "float":
        return float.fromhex(content)
    if kind == "bytes":
        return bytes.fromhex(content)
    if kind == "dict":
        return {decode_state(key): decode_state(item) for key, item in content}
    return _SEQUENCES[kind](map(decode_state, content))
