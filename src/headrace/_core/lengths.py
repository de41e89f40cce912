"""``len()`` of pipes. ``list(pipe)`` asks for it and tolerates only ``TypeError``."""

from __future__ import annotations

from typing import Any

from headrace._core.errors import NoLengthError


def no_length(pipe: object) -> NoLengthError:
    return NoLengthError(f"{type(pipe).__name__} instance doesn't have valid length")


def length_of(source: Any, pipe: object) -> int:
    """Return ``len(source)``, or raise the no-length error in the name of ``pipe``."""
    try:
        return len(source)
    except TypeError as error:
        raise no_length(pipe) from error


def given_length(length: int, pipe: object) -> int:
    """Return a ``length`` argument, for which -1 means unknown."""
    if length == -1:
        raise no_length(pipe)
    return length


def source_length(source: Any) -> int:
    """Return ``len(source)`` for a step that gives one item for each, letting its ``TypeError`` through."""
    return len(source)
