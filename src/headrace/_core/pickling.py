"""Lets a pipe that holds lambdas or local functions go through plain ``pickle``."""

from __future__ import annotations

from contextvars import ContextVar
from copy import deepcopy
from functools import partial
from types import FunctionType, MethodType
from typing import Any

# cloudpickle needs no help, and a lambda that refers to its own pipe would otherwise recurse for ever.
_by_value: ContextVar[bool] = ContextVar("headrace_by_value", default=False)


def portable(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return ``attributes`` with each function that pickle cannot find by name stored by value."""
    if _by_value.get():
        return dict(attributes)
    return {name: _ByValue(value) if _is_nameless(value) else value for name, value in attributes.items()}


def _is_nameless(value: object) -> bool:
    if isinstance(value, partial):
        return any(map(_is_nameless, (value.func, *value.args, *value.keywords.values())))
    if isinstance(value, (list, tuple)):
        return bool(value) and callable(value[0]) and any(map(_is_nameless, value))
    if isinstance(value, (FunctionType, type)):
        return "<" in value.__qualname__
    if isinstance(value, MethodType):
        return "<" in type(value.__self__).__qualname__
    return callable(value) and "<" in type(value).__qualname__


class _ByValue:
    def __init__(self, value: object) -> None:
        self._value = value

    def __reduce__(self) -> tuple[Any, ...]:
        import pickle

        import cloudpickle

        token = _by_value.set(True)
        try:
            return pickle.loads, (cloudpickle.dumps(self._value),)
        finally:
            _by_value.reset(token)

    def __deepcopy__(self, memo: dict[int, Any]) -> object:
        return deepcopy(self._value, memo)
