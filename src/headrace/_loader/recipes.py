"""Making a lane's own copy of the pipeline, wherever the lane is hosted."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterator
from threading import get_ident
from typing import Any, NamedTuple

from headrace._core.cursor import ORDER, Cursor, Run
from headrace._core.errors import UsageError
from headrace._core.graph import Graph, Node, clone, rewire
from headrace._core.seeds import derive
from headrace._core.traits import is_users
from headrace._io.streams.file_objects import is_seekable
from headrace._io.streams.mapped_arrays import deep_copy
from headrace._io.streams.stream_wrapper import StreamWrapper
from headrace._loader import open_files
from headrace._loader.listing import Listings
from headrace._loader.sharding.planner import NO_TAKER, OUTPUT, Plan, sharding_points
from headrace._loader.sharding.skipping import SkippingFilter, skippable
from headrace._loader.sharding.spans import Spans
from headrace._loader.slots import Slot
from headrace._pipes.sources.iterable_wrapper import IterableWrapper
from headrace._pipes.splitting.sharding import ShardingFilter

_FILES = (io.IOBase, StreamWrapper)


class Recipe:
    """Makes the cursors of lanes. A worker is given it once, and then each epoch's spec and slots."""

    def cursors(self, spec: Any, slots: list[Slot], process: int | None) -> list[Cursor]:
        """Return a cursor for each slot. ``process`` is the worker's number, if it has one to itself."""
        raise NotImplementedError


class EpochSpec(NamedTuple):
    """What the lanes of one epoch have in common.

    Attributes:
        dealt: This rank's first position and the world size, if items are dealt by position. The lanes are
            then this rank's alone. See ``positions``.
        is_only_lane: This rank has no other.
        order: See ``Run.order``.
        earlier: See ``Files.earlier``.
    """

    seed: int
    epoch: int
    lanes: int
    plan: Plan
    rank: int
    dealt: tuple[int, int] | None = None
    is_only_lane: bool = False
    order: int = ORDER
    earlier: str = ""


class LaneRecipe(Recipe):
    """The recipe of a ``Loader``: each lane runs its own sharded copy of the pipe."""

    def __init__(self, pipe: Node, listings: Listings) -> None:
        self._pipe, self._listings = pipe, listings
        self._file_starts: dict[Any, int | None] = {}  # thread workers' copies of the recipe share it
        self._graphs: dict[object, Graph] = {}  # kept between epochs, for what pipes remember

    def check_not_used_up(self) -> None:
        open_files.check_not_used_up(self._pipe, self._file_starts)

    def cursors(self, spec: EpochSpec, slots: list[Slot], process: int | None) -> list[Cursor]:
        alone = process is not None and len(slots) == 1
        has_neighbours = not (alone or spec.is_only_lane)
        if has_neighbours:
            open_files.check_unshared(self._pipe)
        elif process is not None:
            open_files.own_positions(self._pipe)
        self.check_not_used_up()
        if process is not None:
            seed_global_generators(derive(spec.seed, spec.epoch, "worker", spec.rank, process))
        kept, self._graphs, cursors = self._graphs, {}, []
        for slot in slots:
            key: object = slot.lane, spec.lanes, tuple(spec.plan), spec.dealt is None
            while key in self._graphs:  # another part of the same lane
                key = (key,)
            graph = kept.get(key) or lane_graph(self._pipe, spec, slot.lane, not alone)
            if has_neighbours and key not in kept:
                _refuse_shared_iterators(graph)
            self._graphs[key] = graph
            cursors.append(cursor_at(graph, spec, slot, self._listings))
            cursors[-1].run.layouts = cursors[0].run.layouts
            if process is not None:
                cursors[-1].run.thread = get_ident()
        return cursors


def cursor_at(graph: Graph, spec: EpochSpec, slot: Slot, listings: Listings) -> Cursor:
    run = Run(graph, spec.seed, spec.epoch, resumed=slot.mark is not None, order=spec.order)
    if spec.order >= 2:
        run.draws = {}
    run.listings = listings.of(graph)
    if spec.dealt is not None:
        from headrace._loader.sharding.positions import chain_of

        chain = chain_of(graph.root)
        assert chain is not None
        run.shares = chain.shares(*spec.dealt, slot.lane, spec.lanes)
    elif spec.lanes > 1:
        run.lane, run.sharded = slot.lane, sharding_points(graph)[1]
    root = graph.root
    if spec.earlier:
        from headrace._loader.adopting.earlier import EarlierListings, parsed

        root = EarlierListings(run, parsed(spec.earlier)).in_place_of(root)
    return Cursor(root, run, slot.mark)


def lane_graph(pipe: Node, spec: EpochSpec, lane: int, shares_process: bool) -> Graph:
    """Return a copy of the pipeline that gives only this lane's share of the items."""
    root = clone(pipe)
    nodes = (whole := Graph(root)).nodes()
    if shares_process:
        for node in filter(is_users, nodes):
            own_attributes(node, nodes)
    if spec.lanes > 1 and spec.dealt is None:
        for point in sharding_points(Graph(root))[0]:
            _shard(point, lane, spec.lanes)
    for turn, (consumer, source, *taker) in enumerate(spec.plan):
        if taker:
            point = Spans(nodes[source], None if taker[0] == NO_TAKER else nodes[taker[0]])
        elif spec.order >= 2 and skippable(whole, nodes[source]):
            point = SkippingFilter(nodes[source])
        else:
            point = ShardingFilter(nodes[source])
        _shard(point, (lane - turn) % spec.lanes, spec.lanes)  # short inputs must not all go to lane 0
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
    """Deep-copy a user's pipe's attributes, so that lanes in one process share no buffers or counters."""
    memo: dict[int, Any] = {id(each): each for each in graph}
    for name, value in vars(node).items():
        known = dict(memo)
        try:
            vars(node)[name] = deep_copy(value, memo)
        except Exception as error:
            memo = known  # without the parts that were half copied
            if _is_bare_iterator(value):
                raise _read_once(f"{type(node).__name__}.{name}", value) from error


def check_can_be_lanes(graph: Graph, world_size: int) -> None:
    if world_size > 1 and any(
        getattr(point, "num_of_instances", 1) > 1 for point in sharding_points(graph)[0]
    ):
        raise UsageError(
            "apply_sharding has already divided this pipe, and Loader would divide it among the ranks again, "
            "losing items. Leave apply_sharding out, or pass world_size=1."
        )
    for items in (node.iterable for node in graph.nodes() if isinstance(node, IterableWrapper)):
        if isinstance(items, Iterator) and not (isinstance(items, _FILES) and is_seekable(items)):
            raise _read_once("The source of IterableWrapper", items)


def _refuse_shared_iterators(graph: Graph) -> None:
    """Refuse a bare iterator as a pipe's input. Lanes in one process would each get a part, and divide that."""
    points, sharded = sharding_points(graph)
    for key, (node, _, _) in graph.scan().items():
        if (key in sharded and node not in points) or is_users(node) or isinstance(node, IterableWrapper):
            continue
        for name, value in vars(node).items():
            for each in value if isinstance(value, tuple) and name == "datapipes" else [value]:
                if _is_bare_iterator(each) and not name.startswith("_") and not callable(each):
                    raise _read_once(f"{type(node).__name__}.{name}", each)


def _is_bare_iterator(value: object) -> bool:
    """Say whether it is an iterator other than a file. ``open_files`` judges those, and allows a log."""
    return isinstance(value, Iterator) and not isinstance(value, _FILES)


def _read_once(what: str, value: object) -> UsageError:
    return UsageError(
        f"{what} is a {type(value).__name__}, which can be read only once, but each lane must read it. "
        "Use a list, or a pipe that makes it anew in __iter__. For a file, pass the path."
    )


def seed_global_generators(seed: int) -> None:
    """Seed ``random``, NumPy and torch, or forked workers would all draw the same numbers in every epoch."""
    import random

    random.seed(seed)
    if (numpy := sys.modules.get("numpy")) is not None:
        numpy.random.seed(seed % (1 << 32))
    if (torch := sys.modules.get("torch")) is not None:
        torch.default_generator.manual_seed(seed)
