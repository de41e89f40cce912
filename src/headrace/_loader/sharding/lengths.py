"""How many items each lane gives, for ``len(loader)``, without making a copy of the pipeline for each."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any

from headrace._core.graph import Graph, Node
from headrace._core.pipe import length_of
from headrace._loader.listing import Listings
from headrace._loader.recipes import EpochSpec, lane_graph
from headrace._loader.sharding.planner import sharding_points
from headrace._loader.sharding.spans import Spans
from headrace._pipes.sources.files import Files
from headrace._pipes.splitting.random_split import Split
from headrace._pipes.splitting.sharding import ShardingFilter
from headrace._pipes.transforms.numbering import LengthSetter


def lane_lengths(pipe: Node, spec: EpochSpec, listings: Listings, owner: object) -> list[int]:
    """Return each lane's length. It changes only at the few lanes where some input's last round ends."""
    lanes = spec.lanes
    first = _Lane(pipe, spec, 0, listings)
    if lanes == 1:
        return [length_of(first.graph.root, owner)]
    if not all(isinstance(point, (ShardingFilter, Spans)) for point in first.points):  # a user's own
        return [_Lane(pipe, spec, lane, listings).length(lane, owner) for lane in range(lanes)]
    starts = {0, lanes, *(length % lanes for _, length in first.stated)}
    shards = [(point, point.instance_id) for point in first.points if isinstance(point, ShardingFilter)]
    for point, shard in shards:
        with suppress(TypeError):
            stride = point.num_of_instances // lanes  # above 1 if the user has applied a shard as well
            last_round = len(point.source_datapipe) % point.num_of_instances  # type: ignore[arg-type]
            starts |= {-((shard - end) // stride) % lanes for end in (0, last_round)}
    for split in (step for step in first.graph.nodes() if isinstance(step, Split)):  # it may divide itself
        starts |= {int(quota) % lanes for quota in split.main_datapipe.quotas}
    lengths = []
    for start, stop in pairwise(sorted(starts)):
        for point, shard in shards:
            point.instance_id = (shard + start * (point.num_of_instances // lanes)) % point.num_of_instances
        lengths += [first.length(start, owner)] * (stop - start)
    return lengths


class _Lane:
    """A lane's copy of the pipeline.

    Attributes:
        stated: Each ``set_length`` below a sharding point, with its length, which is that of all lanes together.
    """

    def __init__(self, pipe: Node, spec: EpochSpec, lane: int, listings: Listings) -> None:
        self.graph: Graph = lane_graph(pipe, spec, lane, shares_process=False)
        self.points, sharded = sharding_points(self.graph)
        self._lanes, found = spec.lanes, listings.of(self.graph)
        self.stated: list[tuple[Any, int]] = []
        for step in self.graph.nodes():
            if isinstance(step, LengthSetter) and id(step) in sharded:
                self.stated.append((step, step.length))
            elif isinstance(step, Files) and id(step) in found:
                vars(step)["_names"] = partial(getattr, found[id(step)][""], "names")

    def length(self, lane: int, owner: object) -> int:
        for step, length in self.stated:
            step.length = len(range(lane, length, self._lanes))
        return length_of(self.graph.root, owner)
