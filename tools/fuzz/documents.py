"""Mutating JSON as a tree, which gets further than changing its bytes."""

import json
from collections.abc import Iterator
from copy import deepcopy
from random import Random
from typing import Any

_ODD = [None, True, 0, 1, 2, -1, 0.5, 2**31, 2**63, 10**30, float("inf"), float("nan"), [], {}, [[]]]
_ODD += ["", "x", "\0", "\ud800", "../x", "/", "md5", "shake_128"]


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from _places(value[key])


def change(document: Any, random: Random) -> None:
    """Replace, remove, repeat or rename one value somewhere in it."""
    if not (places := list(_places(document))):
        return
    (holder, key), (other, other_key) = random.choice(places), random.choice(places)
    if (chance := random.random()) < 0.1:
        del holder[key]
    elif chance < 0.2 and isinstance(holder, list):
        holder.append(deepcopy(holder[key]))
    elif chance < 0.2:
        holder[str(random.choice(_ODD))] = holder.pop(key)
    elif chance < 0.5 and isinstance(holder[key], int):
        holder[key] += random.choice((-2, -1, 1, 2, 100))
    else:
        holder[key] = deepcopy(other[other_key] if chance < 0.6 else random.choice(_ODD))


def parsed(data: bytes) -> Any:
    """Return the document, or None."""
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def changed(mutated: bytes, original: bytes, random: Random) -> bytes:
    if random.random() < 0.001:
        return b"[" * 10_000
    change(document := parsed(original), random)
    return json.dumps(document).encode() if document else mutated
