"""Changes another package whole or not at all, so that a new release of it can still be imported."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from traceback import walk_stack
from types import ModuleType
from typing import Any

from headrace._core.errors import UsageError
from headrace._core.pipe import IterDataPipe, before_plain_pass


class Patch(ExitStack):
    """Changes that are taken back if a later one fails. ``finally_do`` lists those that cannot be."""

    def __init__(self) -> None:
        super().__init__()
        self.finally_do: list[Callable[[], object]] = []

    def set(self, owner: Any, name: str, value: Any) -> None:
        if name == "__bases__" or name in vars(owner):
            undo: Callable[[], None] = partial(setattr, owner, name, getattr(owner, name))
        else:
            undo = partial(delattr, owner, name)
        setattr(owner, name, value)
        self.callback(undo)

    def register(self, base: Any, subclass: type) -> None:
        """Make ``subclass`` a virtual subclass of ``base``."""
        issubclass(subclass, base)  # raises now if either is no class
        self.finally_do.append(partial(base.register, subclass))


def apply(module: ModuleType, *steps: Callable[[Any, Patch], None]) -> None:
    """Patch ``module``. If that fails, leave it as it was, and refuse to run pipes under it."""
    try:
        with Patch() as patch:
            for step in steps:
                step(module, patch)
            for finish in patch.finally_do:
                finish()
            patch.pop_all()
    except Exception as error:
        _refuse(module, f"{type(error).__name__}: {error}")


def _refuse(module: ModuleType, cause: str) -> None:
    """Make it an error for ``module`` to read a pipe, or for a ``Loader`` to read one of the module's.

    Unpatched, neither side would shard or seed the other's pipes.
    """
    from headrace._loader.loader import graph_checks

    name, package = module.__name__, module.__name__.partition(".")[0]
    their_pipes: Any = getattr(module, "IterDataPipe", ()), getattr(module, "MapDataPipe", ())
    message = (
        f"headrace cannot work with {name} of {package} {getattr(sys.modules[package], '__version__', '')}, "
        f"whose internals have changed ({cause}), so items could be lost or repeated. Use headrace.Loader with "
        f"headrace's own pipes, upgrade headrace, or install an earlier {package}."
    )

    def refuse_as_reader(pipe: IterDataPipe[Any]) -> None:
        if any(str(frame.f_globals.get("__name__")).startswith(name) for frame, _ in walk_stack(None)):
            raise UsageError(message)

    def refuse_as_input(graph: Any) -> None:
        for value in (value for node in graph.nodes() for value in vars(node).values()):
            if any(isinstance(each, their_pipes) for each in (value if type(value) is tuple else [value])):
                raise UsageError(message)

    before_plain_pass.append(refuse_as_reader)
    graph_checks.append(refuse_as_input)
    with suppress(AttributeError, KeyError):  # so that a DataLoader iterates the pipe, and meets the refusal
        sys.modules["torch.utils.data"].IterableDataset.register(IterDataPipe)
