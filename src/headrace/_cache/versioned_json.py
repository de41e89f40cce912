"""Reading and writing the cache's small JSON objects, each of which states the version of its format.

One that is missing, damaged or of another version reads as None, so it is a cache miss and never an error.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


def encode(version: int, fields: Mapping[str, Any], *, sort_keys: bool = False) -> bytes:
    return json.dumps({"version": version, **fields}, sort_keys=sort_keys).encode()


def decode(data: bytes, version: int, parse: Callable[[dict[str, Any]], T]) -> T | None:
    """Return ``parse(fields)``, or None if that fails on a missing or malformed field."""
    with suppress(ValueError, LookupError, TypeError, OverflowError, RecursionError):
        fields = json.loads(data)
        if fields["version"] == version:
            return parse(fields)
    return None


def read(path: str, version: int, parse: Callable[[dict[str, Any]], T]) -> T | None:
    """Decode the file at ``path``."""
    with suppress(OSError), open(path, "rb") as file:
        return decode(file.read(), version, parse)
    return None
