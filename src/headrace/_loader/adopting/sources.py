"""Adopts sources that were added to a mix in the middle of a pass.

Steps are numbered depth first, and their seeds come from those numbers. So the old steps keep their seeds if
the new ones all come after them.
"""

from __future__ import annotations

from typing import NamedTuple

from headrace._core.graph import Graph, clone
from headrace._loader.adopting.files import BETWEEN_EPOCHS
from headrace._loader.adopting.matching import cannot_adopt
from headrace._loader.checkpoints.checkpoint import Checkpoint
from headrace._loader.checkpoints.state import fingerprint
from headrace._loader.listing import Listings, sources_of
from headrace._loader.recipes import EpochSpec, check_can_be_lanes, lane_graph
from headrace._loader.reweighting import check_can_change, mixes_of
from headrace._loader.sharding.planner import plan, sharding_points


class Growth(NamedTuple):
    """Which of the pipeline's mixes has grown, and how many ``steps`` and ``sources_of`` it there were before."""

    mix: int
    steps: int
    sources: int


def grown_mix(graph: Graph, saved_steps: list[str]) -> Growth | None:
    """Find the mix without whose last sources the pipeline is the checkpoint's, with each step in its place."""
    for number, mix in enumerate(mixes_of(graph)):
        for count in range(1, len(mix.datapipes)):
            root = clone(graph.root)
            mixes_of(Graph(root))[number].datapipes[count:] = []
            old = Graph(root)
            added = {key for source in mix.datapipes[count:] for key in Graph(source).scan()}
            if added == set(list(graph.scan())[len(old.scan()) :]) and fingerprint(old) == saved_steps:
                return Growth(number, len(old.scan()), len(sources_of(old)))
    return None


def with_sources_added(graph: Graph, listings: Listings, start: Checkpoint, growth: Growth) -> Checkpoint:
    """Return ``start`` with the places where the lanes divide the new sources. The old ones keep theirs."""
    assert start.seed is not None and start.lanes is not None
    points = list(start.sharding or ())
    if start.lanes > 1:
        check_can_be_lanes(graph, start.world_size)
        fresh = plan(graph, start.lanes, start.order, listings.of(graph))
        points += [point for point in fresh if point[1] >= growth.steps]
    lane = lane_graph(
        graph.root, EpochSpec(start.seed, 0, start.lanes, points, 0, order=start.order), 0, True
    )
    mix, (_, divided) = mixes_of(lane)[growth.mix], sharding_points(lane)
    if start.lanes > 1 and not all(id(source) in divided for source in mix.datapipes):
        raise cannot_adopt(
            "a mix has a new source, but the lanes do not divide each of its sources",
            f"{BETWEEN_EPOCHS}. Next time, leave sharding_filter out, or put one on each source",
        )
    for slot in start.in_turn():
        check_can_change(lane, [mix], slot)
    return start._replace(sharding=points if start.lanes > 1 else start.sharding)
