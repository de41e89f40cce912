"""The interface of reading services, and the operations on a graph that they share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeAlias

from headrace._core.errors import UsageError, warn
from headrace._core.graph import Graph, Node, signature
from headrace._core.pipe import IterDataPipe
from headrace.dataloader2.graph import list_dps, replace_dp, traverse_dps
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


class CheckpointableReadingServiceInterface(ReadingServiceInterface):
    """A service with state of its own."""

    @abstractmethod
    def checkpoint(self) -> bytes:
        """Return that state."""

    @abstractmethod
    def restore(self, datapipe: Any, serialized_state: bytes) -> Any:
        """Called in place of ``initialize`` when state has been loaded."""


def sharding_filters(pipe: Any, group: int, except_below: Node | None = None) -> list[Any]:
    """Return the pipes that divide the items for ``group``."""
    left_out = set() if except_below is None else Graph(pipe).below([id(except_below)])
    return [
        node
        for node in list_dps(traverse_dps(pipe))
        if hasattr(node, "apply_sharding")
        and getattr(node, "sharding_group_filter", None) in (None, group)
        and id(node) not in left_out
    ]


def apply_sharding(pipe: Any, count: int, number: int, group: int, except_below: Node | None = None) -> None:
    """Tell each sharding filter that honours ``group`` which shard it is."""
    filters = sharding_filters(pipe, group, except_below)
    if count > 1 and not Graph(pipe).below(map(id, filters)).isdisjoint(map(id, filters)):
        raise UsageError("Sharding twice on one path would lose items. Remove one of the sharding filters.")
    for point in filters:
        if len(signature(point.apply_sharding).parameters) < 3:
            point.apply_sharding(count, number)
        else:
            point.apply_sharding(count, number, sharding_group=group)


def call_on_pipes(pipe: Any, method: str) -> None:
    """Call ``pause``, ``resume`` or ``shutdown`` on each pipe that has it and runs in this process."""
    graph = traverse_dps(pipe) if isinstance(pipe, Node) else {}  # type: ignore[arg-type]
    elsewhere: list[Any] = [node.datapipe for node in list_dps(graph) if isinstance(node, Elsewhere)]
    nodes = list_dps(graph, elsewhere)
    for node in reversed(nodes) if method == "resume" else nodes:
        if callable(action := getattr(node, method, None)):
            action()


class Elsewhere(IterDataPipe[Any]):
    """A pipe whose input runs in other processes. The copy here is idle."""

    datapipe: IterDataPipe[Any]


def replaced(pipe: Any, old: Any, new: Any) -> Any:
    """Return the output of the graph, once ``new`` has taken the place of ``old``."""
    return replace_dp(traverse_dps(pipe), old, new).popitem()[1][0]


def ask_service(service: object, method: str) -> None:
    """Call ``_pause`` or ``_resume``."""
    if hasattr(service, method):
        getattr(service, method)()
    else:
        warn(f"{type(service).__name__} doesn't support `{method[1:]}`, so whatever it reads ahead goes on.")
