"""Draws a pipeline with Graphviz."""

from __future__ import annotations

from typing import Any

from headrace._core.graph import Graph, Node, describe
from headrace._core.imports import require
from headrace._insight.words import printable
from headrace._pipes.splitting.shared_pass import Child

_LONGEST_LABEL = 120


def to_graph(dp: Node, *, debug: bool = False) -> Any:
    """Return a ``graphviz.Digraph`` with a box for each step, and arrows the way that items go.

    A fork, demux or unzip is one box. With ``debug``, each of its outputs has a box too.

    >>> "Batcher(batch_size=2" in to_graph(IterableWrapper(range(4)).batch(2)).source
    True
    """
    graphviz = require("graphviz", extra="graphviz", purpose="to_graph")

    def shown(node: Node) -> Node:
        return node.main_datapipe if isinstance(node, Child) and not debug else node

    entries = [entry for entry in Graph(dp).scan().values() if shown(entry.node) is entry.node]
    names = {id(entry.node): f"step{number}" for number, entry in enumerate(entries)}
    picture = graphviz.Digraph(node_attr={"shape": "box", "fontname": "monospace", "fontsize": "10"})
    for node, _, inputs in entries:
        picture.node(names[id(node)], graphviz.escape(_label(node)))
        picture.edges((names[id(shown(source))], names[id(node)]) for source in inputs)
    return picture


def _label(node: Node) -> str:
    text = printable(describe(node).removesuffix("()"))
    if len(text) > _LONGEST_LABEL:
        text = text[: _LONGEST_LABEL - 3] + "..."
    return text.replace("&", "&amp;")  # Graphviz reads entities even in a plain label
