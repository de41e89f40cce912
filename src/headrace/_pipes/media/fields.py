"""Finds the one field of a sample that a step replaces."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from headrace._core.errors import ArgumentError, ArgumentTypeError


def check_field(field: object) -> None:
    if not isinstance(field, Hashable):
        raise ArgumentTypeError(f"field must be one key or index, not {field!r}. Use a step for each field.")


def value_in(item: Any, field: Any, step: str, what: str) -> Any:
    """Return the field's value, or the item if ``field`` is None. ``what`` it should be goes into the error."""
    if field is None:
        return item
    if isinstance(item, Mapping):
        if field in item:
            return item[field]
        found = f"a sample with the fields {list(item)!r:.200}"
    elif isinstance(item, (tuple, list)):
        if isinstance(field, int) and -len(item) <= field < len(item):
            return item[field]
        found = (
            f"a {type(item).__name__} of length {len(item)}. Give the {what}'s index, and batch afterwards"
        )
    else:
        found = f"a value of type {type(item).__name__}. If that is the {what}, pass field=None"
    raise ArgumentError(f"{step} found no field {field!r} in {found}.")
