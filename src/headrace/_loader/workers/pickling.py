"""A recipe as bytes, for a worker that does not share the trainer's memory."""

from __future__ import annotations

import io
import pickle
import sys
from typing import Any

from headrace._core.base import inside_cloudpickle
from headrace._core.errors import ArgumentTypeError
from headrace._core.pickling import Pickler
from headrace._io.streams.mapped_arrays import MappedArrays
from headrace._loader.recipes import Recipe


class _Pickler(Pickler):
    """Pickles memory-mapped arrays by path, and notes the classes of the main script."""

    def __init__(self, file: io.BytesIO, shares_files: bool) -> None:
        super().__init__(file)
        self._mapped = MappedArrays() if shares_files else None
        self.script_classes: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and vars(sys.modules["__main__"]).get(value.__qualname__) is value:
            self.script_classes.append(value)
        return (self._mapped and self._mapped.reduce(value)) or super().reducer_override(value)


def serialize_recipe(recipe: Recipe, *, shares_files: bool) -> bytes:
    """Pickle a recipe. ``shares_files`` says that the worker is on this machine."""
    pickler = _Pickler(file := io.BytesIO(), shares_files)
    try:
        with inside_cloudpickle():
            pickler.dump(recipe)
        pickler.dump(pickler.script_classes.copy())
    except Exception as error:
        raise ArgumentTypeError(
            f"The pipe cannot be pickled, so it cannot be sent to a worker: {error}. Open files and "
            "connections in __iter__ rather than in __init__, or use start_method='fork' or 'thread'."
        ) from error
    return file.getvalue()


def deserialize_recipe(pickled: bytes, *, as_script: bool = False) -> Recipe:
    """Unpickle a recipe. ``as_script`` puts the script's classes in ``__main__``, so items can name them."""
    unpickler = pickle.Unpickler(io.BytesIO(pickled))
    try:
        recipe: Recipe = unpickler.load()
        if as_script:
            vars(sys.modules["__main__"]).update((each.__qualname__, each) for each in unpickler.load())
    except Exception as error:
        return Unloadable(error)
    return recipe


class Unloadable(Recipe):
    """Stands for a recipe that could not be unpickled, so that the trainer is sent the error."""

    def __init__(self, error: Exception) -> None:
        self._error = error

    def cursors(self, *arguments: Any) -> Any:
        raise self._error
