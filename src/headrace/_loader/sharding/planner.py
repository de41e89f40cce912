"""Chooses where lanes divide the items: at the user's sharding filters, or else as far upstream as is safe.

All above that point runs in every lane, so the higher it is, the less work is repeated.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from itertools import islice, takewhile
from typing import Any, TypeAlias

from headrace._core.errors import UsageError
from headrace._core.graph import Graph, Node, clone
from headrace._core.traits import is_users
from headrace._loader.listing import gives_listed_files, passes_names_on
from headrace._loader.sharding.spans import carries_parts
from headrace._pipes.caching.disk_cache import EndOnDiskCacheHolder, filter_in_a_section, nearest_holder
from headrace._pipes.combining.mix import Mixer
from headrace._pipes.readers.webdataset import WebDataset
from headrace._pipes.shuffling.shuffle import Shuffler
from headrace._pipes.sources.file_lister import Listing
from headrace._pipes.sources.iterable_wrapper import IterableWrapper
from headrace._pipes.splitting.shared_pass import Child, SharedSource

# Each point is between a consumer and its input, given by their places in the graph. With just those two
# numbers it is a sharding filter. With a third it is ``Spans``, and that is the place of the taker.
Plan: TypeAlias = list[tuple[int, ...]]
OUTPUT = NO_TAKER = -1
_MOST_FILTERED = 10_000  # every process filters so many names for itself, to divide only those that are left


def sharding_points(graph: Graph) -> tuple[list[Any], set[int]]:
    """Return the first sharding filter on each path, and the ids of those and of all pipes below them."""
    entries = graph.scan()
    filters = [key for key, entry in entries.items() if hasattr(entry.node, "apply_sharding")]
    strictly_below = graph.below(filters)
    return [entries[key].node for key in filters if key not in strictly_below], strictly_below | {*filters}


def plan(graph: Graph, lanes: int, order: int, listings: dict[int, dict[str, Listing]]) -> Plan:
    counts = {key: sum(len(each.names) for each in found.values()) for key, found in listings.items()}
    return Planner(graph, lanes, order, counts).place(None, graph.root)


class Planner:
    """Walks up a graph from its last step, to find a sharding point for each path that has none.

    Args:
        counts: How many files the steps that list them have, by ``id``.
    """

    def __init__(self, graph: Graph, lanes: int, order: int, counts: dict[int, int]) -> None:
        self._graph, self._entries, self._lanes = graph, graph.scan(), lanes
        self._order, self._counts = order, counts
        self._places = {key: place for place, key in enumerate(self._entries)}
        self._consumers = Counter(id(source) for entry in self._entries.values() for source in entry.inputs)
        filters, self._sharded = sharding_points(graph)
        self._done = set(map(id, filters))
        if any(node._traits.does == "dispatches" for node in graph.nodes()):
            raise UsageError(
                "Loader runs the whole pipe in every lane, so it cannot honour sharding_round_robin_dispatch. "
                "Use sharding_filter() in its place, or DataLoader2."
            )
        for end in graph.nodes():
            if isinstance(end, EndOnDiskCacheHolder):
                section = graph.below([id(nearest_holder(end.datapipe))]) & Graph(end).scan().keys()
                if section & self._done:
                    raise filter_in_a_section()

    def place(self, consumer: Node | None, node: Node) -> Plan:
        """Return the points to add, so that all that ``node`` gives to ``consumer`` is divided."""
        if id(node) not in self._sharded:
            return self._place_above(consumer, node)
        if id(node) in self._done:
            return []
        self._done.add(id(node))
        inputs = self._inputs(node)
        sharded = [source for source in inputs if id(source) in self._sharded]
        if node._traits.combines == "pairs" and len(sharded) < len(inputs):
            raise UsageError(
                "Only some inputs of a zip have a sharding_filter, so each lane would pair its share of those "
                "with the start of the others. Put one filter below the zip, or one on each input."
            )
        # Whole inputs of a union would come once from each lane. Those of a join are for looking up.
        wanted = inputs if node._traits.combines in ("all", "turns") else sharded
        return [edge for source in wanted for edge in self.place(node, source)]

    def _inputs(self, node: Node) -> list[Node]:
        return list({id(source): source for source in self._entries[id(node)].inputs}.values())

    def _place_above(self, consumer: Node | None, node: Node) -> Plan:
        if (own := next(filter(is_users, Graph(node).nodes()), None)) is not None:
            raise UsageError(
                f"Loader cannot tell whether {type(own).__name__} divides its items among workers itself. "
                "Put .sharding_filter() where the lanes should divide them: after it, or better, on its input."
            )
        chain = [node]  # from the top down
        while self._can_divide_input(chain[0]):
            chain.insert(0, self._inputs(chain[0])[0])
        top, at = chain[0], 0
        readers = [place for place, step in enumerate(chain) if place and step._traits.does == "reads"]
        expanders = (
            readers[-1:] or [n for n, step in enumerate(chain) if n and step._traits.does == "expands"][:1]
        )
        if expanders and self._order >= 2 and (spans := self._spans(chain, expanders[0])):
            return [spans]
        if isinstance(top, Mixer) and not (expanders and self._has_too_few(top)):
            expanders = []  # its weights can change only while lanes divide its sources
        elif expanders and not self._has_enough(top):
            at = expanders[0]  # with too few files, lanes divide what is read from them
        elif chain[1:] and isinstance(chain[1], Shuffler):
            at = 1  # it is cheap here, and gives lanes new shares each epoch
        while isinstance(chain[at], SharedSource) or not _keeps_neighbours(chain[at:]):
            at += 1
        if at == 0 and not expanders and top._traits.combines == "all" and self._consumers[id(top)] <= 1:
            return [edge for source in self._inputs(top) for edge in self._place_above(top, source)]
        below = [*chain, consumer][at + 1]
        return [(OUTPUT if below is None else self._places[id(below)], self._places[id(chain[at])])]

    def _spans(self, chain: list[Node], reader: int) -> tuple[int, int, int] | None:
        """Return the point that divides the files by size, if it can. ``chain[reader]`` makes the records."""
        if not (gives_listed_files(self._graph, top := chain[0]) or self._stores_few(top)):
            return None
        is_short = sum(self._counts.get(key, 0) for key in Graph(top).scan()) <= _MOST_FILTERED
        at = 0
        while passes_names_on(step := chain[at + 1]) and (is_short or step._traits.does != "filters"):
            at += 1
        if not _keeps_neighbours(chain[at:]):
            return None
        taker = next(place for place in range(reader, len(chain)) if _keeps_neighbours(chain[place:]))
        way, has_enough = chain[at + 1 : taker], self._has_enough(top)
        can_share = all(map(carries_parts, way)) and (taker == reader or type(chain[taker]) is WebDataset)
        # The user's code may do anything with a whole file, so two lanes get one only to spare all of them all.
        on_files = takewhile(lambda step: step._traits.does != "reads", chain[at + 1 : taker + 1])
        if has_enough and any(step._traits.does in ("maps", "expands") for step in on_files):
            can_share = False
        if not (can_share or has_enough):
            return None
        places = [self._places[id(chain[place])] for place in (at + 1, at, taker)]
        return places[0], places[1], places[2] if can_share else NO_TAKER

    def _stores_few(self, node: Node) -> bool:
        """Say whether it keeps fewer files on disk than there are lanes. Every lane would make them all anyway."""
        is_cached = node._traits.does == "stores" and not node._traits.is_dataset
        return is_cached and _wraps_only_collections(node) and not self._has_enough(node)

    def _can_divide_input(self, node: Node) -> bool:
        if node._traits.combines == "looks up":
            return self._consumers[id(node)] <= 1
        if self._consumers[id(node)] > 1 or len(self._inputs(node)) != 1 or node._traits.finds_files:
            return False
        if isinstance(node, Child):  # siblings in the same lane must be given the same items
            return self._consumers[id(node.main_datapipe)] == 1
        return node._traits.divisible

    def _has_enough(self, node: Any) -> bool:
        """Say whether ``node`` is known to give an item for each lane."""
        if id(node) in self._counts:
            return self._counts[id(node)] >= self._lanes
        if node._traits.finds_files and _wraps_only_collections(node):
            return sum(1 for _ in islice(clone(node), self._lanes)) == self._lanes
        with suppress(TypeError):
            return len(node) >= self._lanes
        return False

    def _has_too_few(self, node: Any) -> bool:
        with suppress(TypeError):
            return len(node) < self._lanes
        return False


def _wraps_only_collections(node: Node) -> bool:
    """Say whether it can be run once more, to count its items."""
    return all(
        isinstance(each.iterable, Collection)
        for each in Graph(node).nodes()
        if isinstance(each, IterableWrapper)
    )


def _keeps_neighbours(chain: list[Node]) -> bool:
    """Say whether the steps after the first still see neighbours together, with the point just below it."""
    made = {*chain[0]._traits.makes} if chain[0]._traits.does == "gives files" else set()
    for traits in (step._traits for step in chain[1:]):
        if traits.joins is not None and traits.joins not in made:
            return False
        made.update(traits.makes)
    return True
