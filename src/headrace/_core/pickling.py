"""Pickling code by value. Import it only when it is needed, since it imports cloudpickle."""

from __future__ import annotations

import io
import sys
from types import FunctionType
from typing import Any

import cloudpickle


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Also takes a function whose annotations name what is imported only for type checkers.

    Python 3.14 allows those without quotes, and raises ``NameError`` when cloudpickle reads them.
    """

    def reducer_override(self, value: Any) -> Any:
        try:
            return super().reducer_override(value)
        except NameError:
            if sys.version_info >= (3, 14) and type(value) is FunctionType:
                return super().reducer_override(_with_annotations_as_text(value))
            raise


def dumps(value: object) -> bytes:
    """Like ``cloudpickle.dumps``."""
    Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


if sys.version_info >= (3, 14):

    def _with_annotations_as_text(fn: FunctionType) -> FunctionType:
        from annotationlib import Format, get_annotations

        twin = FunctionType(
            fn.__code__, fn.__globals__, fn.__name__, fn.__defaults__, fn.__closure__, fn.__kwdefaults__
        )
        twin.__module__, twin.__qualname__, twin.__doc__ = fn.__module__, fn.__qualname__, fn.__doc__
        twin.__dict__, twin.__annotations__ = fn.__dict__, get_annotations(fn, format=Format.STRING)
        return twin
