"""Changing which pipes a pipe reads, and copying a graph."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from typing import Any, TypeVar

from headrace._core.graph import Graph, Node, nodes_in

N = TypeVar("N", bound=Node)


def rewire(node: Node, replacements: Mapping[int, Node]) -> None:
    """Make ``node`` read, in place of each input whose ``id`` is a key, that key's pipe."""
    wanted = {id(source) for source in node._inputs()} & replacements.keys()
    if wanted:
        vars(node).update(
            {name: _replaced(value, wanted, replacements) for name, value in vars(node).items()}
        )


def _replaced(value: Any, wanted: set[int], replacements: Mapping[int, Node]) -> Any:
    if id(value) in wanted:
        return replacements[id(value)]
    if isinstance(value, Node) or not any(id(node) in wanted for node in nodes_in([value])):
        return value

    def part(each: Any) -> Any:
        return each if each is value else _replaced(each, wanted, replacements)

    # Always a new container, because a copy of the pipe may share this one.
    if isinstance(value, dict):
        new = copy(value)
        new.clear()
        new.update((part(key), part(each)) for key, each in value.items())
        return new
    parts = [part(each) for each in value]
    return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)


def clone(root: N) -> N:
    """Copy every pipe of a graph. The copies share their functions and data with the originals."""
    copies = {key: entry.node._twin() for key, entry in Graph(root).scan().items()}
    for node in copies.values():
        rewire(node, copies)
    return copies[id(root)]  # type: ignore[return-value]
