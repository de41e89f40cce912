"""Dividing the items below a ``header`` without making every item in every lane.

Where each step above gives one item for one, or for a batch, a lane can tell which samples will end up in its
items. It passes over the others before those steps, and gives exactly what a plain filter would.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import chain, compress, islice, repeat
from typing import Any

from headrace._core.cursor import Cursor, Tracker
from headrace._core.graph import Graph, Node
from headrace._core.permutations import Share
from headrace._core.traits import is_built_in
from headrace._loader.sharding.positions import PositionalChain
from headrace._pipes.splitting.sharding import ShardingFilter
from headrace._pipes.transforms.numbering import Header
from headrace._pipes.transforms.skip_errors import ErrorSkipper


def skippable(graph: Graph, last: Node) -> PositionalChain | None:
    """Return the steps that end with ``last``, if a lane that shares its items can spare them the others'."""
    if any(isinstance(step, ErrorSkipper) for step in graph.steps_below(last)):
        return None  # a skipped sample would move all the later ones
    consumers = Counter(id(source) for entry in graph.scan().values() for source in entry.inputs)
    node, steps = last, list[Any]()
    while _goes_by_position(node) and consumers[id(node)] <= 1 and len(inputs := node._inputs()) == 1:
        steps.insert(0, node)
        node = inputs[0]
    is_worth_it = any(isinstance(step, Header) for step in steps) and any(
        s._traits.one_for_one for s in steps
    )
    return PositionalChain(node, steps) if is_worth_it else None


def _goes_by_position(step: Node) -> bool:
    traits = step._traits
    return traits.one_for_one or traits.does == "batches" or is_built_in(step, Header)


class SkippingFilter(ShardingFilter[Any]):
    """Stands where a sharding filter would, so that all steps keep their seeds, but drops samples further up."""

    _traits = ShardingFilter._traits

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        above = skippable(cursor.graph, self.source_datapipe)
        assert above is not None
        shares = above.shares(0, 1, self.instance_id, self.num_of_instances)
        share = shares.pop(id(above.source))
        cursor.run.shares.update(shares)
        limits = [
            max(0, step.limit) * PositionalChain(None, above.steps[:place]).batch
            for place, step in enumerate(above.steps)
            if isinstance(step, Header) and step.limit is not None
        ]
        cursor.scope = _OwnSamples(above.source, share, min(limits, default=None), cursor.scope)
        return cursor.through(self.source_datapipe)


class _OwnSamples(Node):
    """Stands in for ``source`` during a run, and gives a share of its first ``limit`` items."""

    def __init__(self, source: Any, share: Share, limit: int | None, outer: Tracker | None) -> None:
        self._source, self._share, self._limit, self._outer = source, share, limit, outer

    def track(self, child: Cursor) -> None:
        if child.pipe is self._source:
            child.pipe, child.scope = self, self._outer
        elif self._outer is not None:
            self._outer.track(child)

    def _start(self, cursor: Cursor) -> Iterator[Any]:
        items, before = cursor.through_counting(self._source)
        first, _, run, period = self._share
        round_ = [False] * first + [True] * run + [False] * (period - first - run)
        is_own = chain(round_[before % period :], chain.from_iterable(repeat(round_)))
        return compress(items if self._limit is None else islice(items, max(0, self._limit - before)), is_own)
