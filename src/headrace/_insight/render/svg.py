"""Draws a pipeline's graph in SVG, with branches side by side and no edge through a box."""

from __future__ import annotations

from html import escape
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple

from headrace._insight.words import shortened

_WIDTH, _HEIGHT, _GAP, _PITCH, _MARGIN = 236, 50, 24, 80, 4
_LETTERS = 29  # that fit in a box
_SWEEPS = 4


class Box(NamedTuple):
    """How a step is drawn. ``share`` colours it. A ``flag`` is a word that singles it out."""

    caption: str
    share: float | None = None
    flag: str = ""


class Position:
    """The place of a box, or of an edge on its way through a row. ``x`` is its middle."""

    def __init__(self, row: int, width: float) -> None:
        self.row, self.width, self.x = row, width, 0.0
        self.above: list[Position] = []
        self.below: list[Position] = []


def lay_out(inputs: list[list[int]], width: float, gap: float) -> tuple[list[Position], list[list[Position]]]:
    """Return a position for each box, and each edge's positions from the top down. The leftmost side is at 0.

    ``inputs`` has, for each box, the places of earlier boxes. The last box is the root.
    """
    heights = [0] * len(inputs)
    for place in reversed(range(len(inputs))):
        for source in inputs[place]:
            heights[source] = max(heights[source], heights[place] + 1)
    top = max(heights)
    boxes = [Position(top - height, width + gap) for height in heights]
    edges = []
    for box, sources in zip(boxes, inputs, strict=True):
        room = box.width if len(sources) == 1 else gap  # so that a branch is one straight column
        for upper in map(boxes.__getitem__, sources):
            edges.append([upper, *(Position(row, room) for row in range(upper.row + 1, box.row)), box])
    for edge in edges:
        for upper, lower in pairwise(edge):
            upper.below.append(lower)
            lower.above.append(upper)
    rows = [[boxes[-1]]]
    while row := list(dict.fromkeys(upper for position in rows[-1] for upper in position.above)):
        order = {position: place for place, position in enumerate(rows[-1])}
        rows.append(sorted(row, key=lambda position: fmean(order[lower] for lower in position.below)))
    for _ in range(_SWEEPS):
        for row in rows:
            _settle(row, [_middle(position.below or [position]) for position in row])
        for row in reversed(rows):
            _settle(row, [_middle(position.above or [position]) for position in row])
    left = min(row[0].x - row[0].width / 2 for row in rows)
    for row in rows:
        for position in row:
            position.x -= left
    return boxes, edges


def _middle(positions: list[Position]) -> float:
    return fmean(position.x for position in positions)


def _settle(row: list[Position], targets: list[float]) -> None:
    """Put each position as near its target as its neighbours allow. Those that would overlap move as one."""
    offsets = [0.0]
    for left, right in pairwise(row):
        offsets.append(offsets[-1] + (left.width + right.width) / 2)
    groups: list[list[float]] = []
    for target, offset in zip(targets, offsets, strict=True):
        groups.append([target - offset])
        while groups[1:] and fmean(groups[-2]) > fmean(groups[-1]):
            groups[-2:] = [groups[-2] + groups[-1]]
    shifts = [fmean(group) for group in groups for _ in group]
    for position, shift, offset in zip(row, shifts, offsets, strict=True):
        position.x = shift + offset


def draw(steps: list[dict[str, Any]], boxes: list[Box]) -> str:
    positions, edges = lay_out([[number - 1 for number in s["inputs"]] for s in steps], _WIDTH, _GAP)
    width = max(position.x + position.width / 2 for edge in (positions, *edges) for position in edge)
    height = _top(positions[-1]) + _HEIGHT + _MARGIN
    parts = [*map(_edge, edges), *map(_box, positions, steps, boxes)]
    return (
        f'<svg width="{width:.0f}" height="{height}" viewBox="0 0 {width:.0f} {height}" role="img" '
        f'aria-label="The steps of the table, as a graph">{"".join(parts)}</svg>'
    )


def _top(position: Position) -> int:
    return _MARGIN + position.row * _PITCH


def _edge(positions: list[Position]) -> str:
    xs = [position.x for position in positions]
    xs[0], xs[-1] = (
        _port(positions[0], positions[0].below, positions[1]),
        _port(positions[-1], positions[-1].above, positions[-2]),
    )
    path = f"M{xs[0]:.0f} {_top(positions[0]) + _HEIGHT}"
    for (x, to), lower in zip(pairwise(xs), positions[1:], strict=True):
        start, end = _top(lower) - _PITCH + _HEIGHT, _top(lower) - 6
        path += f"V{start}C{x:.0f} {end} {to:.0f} {start} {to:.0f} {end}"
    arrow = f'<path d="M{xs[-1]:.0f} {_top(positions[-1])}l-4 -7h8z" fill-opacity=".7"/>'
    return f'<path class="edge" d="{path}"/>{arrow}'


def _port(box: Position, neighbours: list[Position], neighbour: Position) -> float:
    """Spread a box's edges along its side, in the order of where they lead."""
    place = sorted(neighbours, key=lambda position: position.x).index(neighbour)
    return box.x + _WIDTH * ((place + 0.5) / len(neighbours) - 0.5)


def _bar(share: float, opacity: float) -> str:
    return f'<rect x="8" y="41" width="{(_WIDTH - 16) * share:.1f}" height="3" fill-opacity="{opacity}"/>'


def _box(position: Position, step: dict[str, Any], box: Box) -> str:
    name, share = f"{step['number']} {step['name']}", box.share or 0
    caption = ", ".join(filter(None, (box.caption, box.flag)))
    bar = "" if box.share is None else _bar(1, 0.15) + _bar(share, 1)
    return (
        f'<g{css_class("flagged", box.flag)} transform="translate({position.x - _WIDTH / 2:.0f} {_top(position)})">'
        f"<title>{escape(name)}\n{escape(step['built_at'] or '')}</title>"
        f'<rect class="box" width="{_WIDTH}" height="{_HEIGHT}" rx="6" fill-opacity="{0.6 * share**0.6:.2f}"/>'
        f'<text x="8" y="17">{escape(shortened(name, _LETTERS))}</text>'
        f'<text x="8" y="33" font-size="11">{escape(caption)}</text>{bar}</g>'
    )


def css_class(name: str, wanted: object) -> str:
    return f' class="{name}"' if wanted else ""
