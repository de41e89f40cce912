"""A user's ``state_dict()`` as JSON and back, without losing tuples, bytes, sets or integer keys."""

from __future__ import annotations

from typing import Any

from headrace._core.marks import Mark

_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}


class NotPlainError(Exception):
    """The state holds something that JSON cannot carry."""


def encode(value: Any) -> Mark:
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return value
    if kind is float:
        return {"float": value.hex()}
    if kind is bytes:
        return {"bytes": value.hex()}
    if kind is dict:
        return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
    if kind in _SEQUENCES.values():
        return {kind.__name__: [encode(item) for item in value]}
    raise NotPlainError(kind.__name__)


def decode(encoded: Mark) -> Any:
    if not isinstance(encoded, dict):
        return encoded
    ((kind, content),) = encoded.items()
    if kind == "float":
        return float.fromhex(content)
    if kind == "bytes":
        return bytes.fromhex(content)
    if kind == "dict":
        return {decode(key): decode(item) for key, item in content}
    return _SEQUENCES[kind](map(decode, content))
