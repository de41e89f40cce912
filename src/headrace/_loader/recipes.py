"""Making a lane's own copy of the pipeline, wherever the lane is hosted."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterator
from copy import deepcopy
from typing import Any, NamedTuple

from headrace._core.cursor import Cursor, Run
from headrace._core.errors import UsageError, warn
from headrace._core.graph import Graph, Node
from headrace._core.lengths import length_of
from headrace._core.rewiring import clone, rewire
from headrace._core.seeds import derive
from headrace._io.stream import Stream
from headrace._io.wrapper import StreamWrapper
from headrace._loader.points import OUTPUT, Plan, is_users, sharding_points
from headrace._loader.slots import Slot
from headrace._pipes.limiting import LengthSetter
from headrace._pipes.sharding import ShardingFilter
from headrace._pipes.wrapping import IterableWrapper

_ITEMS_LOOKED_AT = 100


class Recipe:
    """What a worker is given once. For each epoch it then gets an *order* and its slots."""

    def cursors(self, order: Any, slots: list[Slot], process: int | None) -> list[Cursor]:
        """Return a cursor for each slot. ``process`` is the worker's number, if it has one to itself."""
        raise NotImplementedError


class Order(NamedTuple):
    """Attributes:
    dealt: This rank's first position and the world size, if items are dealt by position. The lanes are
        then this rank's alone. See ``positions``.
    """

    seed: int
    epoch: int
    lanes: int
    plan: Plan
    rank: int
    dealt: tuple[int, int] | None = None


class LaneRecipe(Recipe):
    def __init__(self, pipe: Node) -> None:
        self._pipe = pipe
        self._graphs: dict[object, Graph] = {}  # kept between epochs, for what pipes remember

    def __reduce__(self) -> tuple[Any, ...]:
        return LaneRecipe, (self._pipe,)

    def cursors(self, order: Order, slots: list[Slot], process: int | None) -> list[Cursor]:
        if process is not None:
            seed_global_generators(derive(order.seed, order.epoch, "worker", order.rank, process))
        kept, self._graphs, cursors = self._graphs, {}, []
        for slot in slots:
            key: object = slot.lane, order.lanes, tuple(order.plan), order.dealt is None
            while key in self._graphs:  # another part of the same lane
                key = (key,)
            alone = process is not None and len(slots) == 1
            graph = self._graphs[key] = kept.get(key) or lane_graph(self._pipe, order, slot.lane, not alone)
            cursors.append(cursor_at(graph, order, slot))
        return cursors


def cursor_at(graph: Graph, order: Order, slot: Slot) -> Cursor:
    run = Run(graph, order.seed, order.epoch, resumed=slot.mark is not None)
    if order.dealt is not None:
        from headrace._loader.positions import chain_of

        chain = chain_of(graph.root)
        assert chain is not None
        run.shares = chain.shares(*order.dealt, slot.lane, order.lanes)
    elif order.lanes > 1:
        run.lane, run.sharded = slot.lane, sharding_points(graph)[1]
    return Cursor(graph.root, run, slot.mark)


def lane_graph(pipe: Node, order: Order, lane: int, has_company: bool) -> Graph:
    root = clone(pipe)
    nodes: list[Any] = [entry.node for entry in Graph(root).scan().values()]
    if has_company:
        for node in filter(is_users, nodes):
            own_attributes(node, nodes)
    if order.lanes > 1 and order.dealt is None:
        for point in sharding_points(Graph(root))[0]:
            _shard(point, lane, order.lanes)
    for turn, (consumer, source) in enumerate(order.plan):
        point = ShardingFilter(nodes[source])
        _shard(point, (lane - turn) % order.lanes, order.lanes)  # short inputs must not all go to lane 0
        if consumer == OUTPUT:
            root = point
        else:
            rewire(nodes[consumer], {id(nodes[source]): point})
    graph = Graph(root)
    graph.scan()
    return graph


def _shard(point: Any, lane: int, lanes: int) -> None:
    if isinstance(point, ShardingFilter):  # whatever its group, and on top of what the user has applied
        point.instance_id += point.num_of_instances * lane
        point.num_of_instances *= lanes
    else:
        point.apply_sharding(lanes, lane)


def own_attributes(node: Node, graph: list[Node]) -> None:
    """Keep the lanes of one process out of each other's buffers and counters."""
    memo: dict[int, Any] = {id(each): each for each in graph}
    for name, value in vars(node).items():
        known = dict(memo)
        try:
            vars(node)[name] = deepcopy(value, memo)
        except Exception as error:
            memo = known  # without the parts that were half copied
            if isinstance(value, Iterator):
                raise _read_once(f"{type(node).__name__}.{name}", value) from error


def check_can_be_lanes(graph: Graph, world_size: int) -> None:
    if world_size > 1 and any(
        getattr(point, "num_of_instances", 1) > 1 for point in sharding_points(graph)[0]
    ):
        raise UsageError(
            "apply_sharding has already divided this pipe, and Loader would divide it among the ranks again, "
            "losing items. Leave apply_sharding out, or pass world_size=1."
        )
    for items in (node.iterable for node, _, _ in graph.scan().values() if isinstance(node, IterableWrapper)):
        if isinstance(items, Iterator):
            raise _read_once("The source of IterableWrapper", items)
        if isinstance(items, (list, tuple)) and any(map(_holds_open_file, items[:_ITEMS_LOOKED_AT])):
            warn(
                "IterableWrapper holds an open file, whose position all lanes share. If two of them read it, "
                "each takes bytes from the other, and items are lost. Pass paths, as in hr.files(path)."
            )


def _holds_open_file(item: object) -> bool:
    """Readers go by offset in a plain binary file, and each lane may have its own copy of one in memory."""
    parts = item if isinstance(item, tuple) else (item,)
    files = (part.file_obj if type(part) is StreamWrapper else part for part in parts)
    return any(
        isinstance(file, io.IOBase)
        and not isinstance(file, (io.BytesIO, io.StringIO, io.BufferedReader, Stream))
        for file in files
    )


def _read_once(what: str, value: object) -> UsageError:
    return UsageError(
        f"{what} is a {type(value).__name__}, which can be read only once, but each lane must read it. "
        "Use a list, or a pipe that makes it anew in __iter__."
    )


def lane_length(pipe: Node, order: Order, lane: int, owner: object) -> int:
    graph = lane_graph(pipe, order, lane, has_company=False)
    sharded = sharding_points(graph)[1] if order.lanes > 1 else set()
    for key, (node, _, _) in graph.scan().items():
        if isinstance(node, LengthSetter) and key in sharded:  # it is the length of all lanes together
            node.length = len(range(lane, node.length, order.lanes))
    return length_of(graph.root, owner)


def seed_global_generators(seed: int) -> None:
    """Forked workers would otherwise all draw the same augmentations, and again in every epoch."""
    import random

    random.seed(seed)
    if (numpy := sys.modules.get("numpy")) is not None:
        numpy.random.seed(seed % (1 << 32))
    if (torch := sys.modules.get("torch")) is not None:
        torch.default_generator.manual_seed(seed)
