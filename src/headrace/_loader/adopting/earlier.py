"""Runs the passes that had begun before an adoption on the listing that they began with.

A removed file keeps its place in that listing, so that the others keep their order and their lanes. Its name is
dropped once those have been decided, before anything opens it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import copy
from functools import lru_cache
from typing import Any, NamedTuple

from headrace._core.cursor import Cursor, Run
from headrace._core.graph import Graph, Node
from headrace._core.traits import Traits, is_built_in
from headrace._loader.checkpoints.checkpoint import decoded
from headrace._loader.listing import sources_of
from headrace._loader.sharding.spans import Spans
from headrace._pipes.combining.concat_zip import Concater
from headrace._pipes.combining.mix import Mixer
from headrace._pipes.shuffling.shuffle import Shuffler
from headrace._pipes.sources.file_lister import REMOVED, Listing
from headrace._pipes.splitting.sharding import ShardingFilter
from headrace._pipes.transforms.repeating import Cycler


class Earlier(NamedTuple):
    """What one step had listed before an adoption. Checkpoints store it.

    Attributes:
        source: The step's number among ``sources_of`` the pipeline.
        last: The last ``Cursor.passes`` for which it holds, at the input of the step that repeats the source
            without end. None if it holds until the job's pass ends.
        roots: For each root, the stamp and the files. A file is its number in today's listing, or if it has been
            removed, its name and size.
    """

    source: int
    last: list[int] | None
    roots: list[tuple[str, list[Any]]]

    def listings(self, current: dict[str, Listing]) -> dict[str, Listing]:
        found = {}
        for (root, now), (stamp, files) in zip(current.items(), self.roots, strict=True):
            names = [now.names[at] if type(at) is int else f"{REMOVED}{self.source} {at[0]}" for at in files]
            sizes = [now.sizes[at] if type(at) is int else at[1] for at in files]
            versions = now.versions and [now.versions[at] if type(at) is int else None for at in files]
            found[root] = Listing(names, sizes, stamp, versions)
        return found

    def removed(self) -> set[str]:
        """Return the removed files as a ``Screen`` reports them: the step's number, a space and the name."""
        return {f"{self.source} {at[0]}" for _, files in self.roots for at in files if type(at) is not int}


@lru_cache(1)  # each lane asks
def parsed(text: str) -> list[Earlier]:
    """Return the earlier listings in a checkpoint, the oldest first."""
    return [Earlier(*each) for each in decoded(text)] if text else []


def way_down(graph: Graph, step: Node) -> list[Any]:
    """Return the step and those below it, in order, as far as each has just one consumer."""
    way, entries = [step], graph.scan().values()
    while len(below := [entry.node for entry in entries for each in entry.inputs if each is way[-1]]) == 1:
        way += below
    return way


def last_to_order(graph: Graph, source: Node) -> Any:
    """Return the last of the steps after ``source`` that only put its files in order, or deal them to lanes."""
    last, *below = way_down(graph, source)
    for step in below:
        if not is_built_in(step, Shuffler, ShardingFilter, Spans, Concater):
            break
        last = step
    return last


class Screen(Node):
    """Stands in for ``pipe`` during a run, and drops the removed files."""

    def __init__(self, pipe: Any, on_removed: Callable[[str], None]) -> None:
        self._pipe, self._on_removed = pipe, on_removed

    @property
    def _traits(self) -> Traits:
        return Traits(does="filters")

    def _start(self, cursor: Cursor) -> Iterator[Any]:
        return filter(self._stays, cursor.through(self._pipe))

    def _stays(self, item: Any) -> bool:
        name = item[0] if isinstance(item, tuple) and item else item
        if is_removed := isinstance(name, str) and name.startswith(REMOVED):
            self._on_removed(name.removeprefix(REMOVED))
        return not is_removed


class EarlierListings:
    """Gives each cursor of one lane the listings that hold for its pass.

    Args:
        on_removed: Is told the name of each removed file as the lane passes over it.
    """

    def __init__(
        self, run: Run, earlier: list[Earlier], on_removed: Callable[[str], None] = lambda name: None
    ) -> None:
        graph, sources = run.graph, sources_of(run.graph)
        current, run.listings = run.listings, dict(run.listings)
        self._by_input: dict[int, list[tuple[tuple[int, ...], int, dict[str, Listing]]]] = {}
        self._screens: dict[int, Screen] = {}
        for each in reversed(earlier):  # the oldest that holds has the last word
            source = sources[each.source]
            listings = each.listings(current[id(source)])
            if each.last is None:
                run.listings[id(source)] = listings
            else:
                for step in way_down(graph, source):
                    self._by_input.setdefault(id(step), []).append((tuple(each.last), id(source), listings))
            if each.removed():
                last = last_to_order(graph, source)
                self._screens[id(last)] = Screen(last, on_removed)
        run.on_child = self.on_child

    def in_place_of(self, pipe: Any) -> Any:
        return self._screens.get(id(pipe), pipe)

    def on_child(self, parent: Cursor, child: Cursor) -> None:
        if isinstance(parent.pipe, (Mixer, Cycler)):
            for last, source, listings in self._by_input.get(id(child.pipe), ()):
                if len(child.passes) == len(last) and child.passes <= last:
                    child.run, child.may_be_empty = copy(child.run), True
                    child.run.listings = {**child.run.listings, source: listings}
        if not isinstance(parent.pipe, Screen):
            child.pipe = self.in_place_of(child.pipe)
