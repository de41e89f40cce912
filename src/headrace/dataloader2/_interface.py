"""What a reading service must and may do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from inspect import signature
from typing import Any, TypeAlias

from headrace._core import pickling
from headrace._core.errors import UsageError, warn
from headrace._core.graph import Graph, Node
from headrace.dataloader2.random import SeedGenerator

Reset: TypeAlias = Callable[[Any], Any]


class ReadingServiceInterface(ABC):
    """Changes how a pipe runs, such as in which processes. Only ``initialize`` is required."""

    @abstractmethod
    def initialize(self, datapipe: Any) -> Any:
        """Called once, at the first ``iter()``. Return the pipe, or any iterable, to read."""

    def finalize(self) -> None:  # noqa: B027
        """Called once, at shutdown."""

    def initialize_iteration(
        self, seed_generator: SeedGenerator, iter_reset_fn: Reset | None = None
    ) -> Reset | None:
        """Called before each epoch. A function that it returns is applied to the pipe."""
        return None

    def finalize_iteration(self) -> None:  # noqa: B027
        """Called after each epoch."""

    def __getstate__(self) -> dict[str, Any]:
        return pickling.portable(vars(self))


class CheckpointableReadingServiceInterface(ReadingServiceInterface):
    """A service with state of its own."""

    @abstractmethod
    def checkpoint(self) -> bytes:
        """Return that state."""

    @abstractmethod
    def restore(self, datapipe: Any, serialized_state: bytes) -> Any:
        """Called in place of ``initialize`` when state has been loaded."""


def apply_sharding(
    pipe: Node, count: int, number: int, group: int, *, except_below: Node | None = None
) -> None:
    """Tell each sharding filter that honours ``group`` which shard it is."""
    graph = Graph(pipe)
    left_out = set() if except_below is None else graph.below([id(except_below)])
    filters: dict[int, Any] = {
        key: entry.node
        for key, entry in graph.scan().items()
        if hasattr(entry.node, "apply_sharding")
        and getattr(entry.node, "sharding_group_filter", None) in (None, group)
        and key not in left_out
    }
    if count > 1 and not graph.below(filters).isdisjoint(filters):
        raise UsageError("Sharding twice on one path would lose items. Remove one of the sharding filters.")
    for point in filters.values():
        point.apply_sharding(
            *(count, number, group)[: max(2, len(signature(point.apply_sharding).parameters))]
        )


def call_on_pipes(pipe: object, method: str) -> None:
    """Call ``pause``, ``resume`` or ``shutdown`` on each pipe that has it. Resuming begins upstream."""
    nodes = [entry.node for entry in Graph(pipe).scan().values()] if isinstance(pipe, Node) else []
    for node in reversed(nodes) if method == "resume" else nodes:
        if callable(action := getattr(node, method, None)):
            action()


def ask_service(service: object, method: str) -> None:
    """Call ``_pause`` or ``_resume``."""
    if hasattr(service, method):
        getattr(service, method)()
    else:
        warn(f"{type(service).__name__} doesn't support `{method[1:]}`, so whatever it reads ahead goes on.")
