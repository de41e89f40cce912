"""Ratios as bars on a log scale round 1, in SVG: half the speed is as long as twice the speed."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from math import log
from typing import NamedTuple

from benchmarks.report import figure

TIE = 1.1
WIDTH, LEFT, RIGHT, TOP, PITCH = 940, 350, 720, 84, 24
TICKS = [step * 10**power for power in range(-3, 5) for step in (1, 2, 5)]
# It has a background of its own, since a page's theme need not be the system's.
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.heading { font-size: 15px; font-weight: 600 } .end { text-anchor: end } .middle { text-anchor: middle }
.paper { fill: #fff } .grid { stroke: #d8dee4 } .one { stroke: #1f2328 }
.ahead { fill: #0969da } .behind { fill: #d1570a } .tie { fill: #6e7781 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 }
  .paper { fill: #0d1117 } .grid { stroke: #30363d } .one { stroke: #e6edf3 }
  .ahead { fill: #58a6ff } .behind { fill: #f0883e } .tie { fill: #9198a1 }
}
"""
HEADING = "headrace's speed as a multiple of the fastest peer's"
LEGEND = {"behind": "slower", "tie": "within a tenth", "ahead": "faster"}


class Bar(NamedTuple):
    title: str
    ratio: float
    peer: str


def chart(bars: Sequence[Bar]) -> str:
    ratios = [bar.ratio for bar in bars]
    low, high = min([0.5, *ratios]) / TIE, max([2, *ratios]) * TIE
    bottom = TOP + PITCH * len(bars)

    def x(ratio: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * log(ratio / low) / log(high / low), 1)

    def upright(ratio: float, kind: str) -> str:
        return f'<line class="{kind}" x1="{x(ratio)}" x2="{x(ratio)}" y1="{TOP}" y2="{bottom}"/>'

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {bottom + 12}">',
        f"<title>{HEADING}</title>",
        f"<style>{STYLE}</style>",
        _box(0, 0, WIDTH, bottom + 12, "paper"),
        _text(16, 28, f"{HEADING} (log scale)", "heading"),
        _text(RIGHT + 60, TOP - 8, "Fastest peer"),
    ]
    for left, (kind, meaning) in zip((16, 96, 226), LEGEND.items(), strict=True):
        parts += [_box(left, 42, 12, 12, kind), _text(left + 18, 53, meaning)]
    for tick in TICKS:
        if low <= tick <= high:
            parts += [upright(tick, "grid"), _text(x(tick), TOP - 8, f"{tick:g}", "middle")]
    for number, (title, ratio, peer) in enumerate(bars):
        top, (start, stop) = TOP + PITCH * number, sorted([x(1), x(ratio)])
        kind = "ahead" if ratio > TIE else "behind" if ratio < 1 / TIE else "tie"
        parts += [
            _text(LEFT - 10, top + 17, title, "end"),
            _box(start, top + 5, max(2, round(stop - start, 1)), 14, kind),
            _text(RIGHT + 44, top + 17, figure(ratio), f"end {kind}"),
            _text(RIGHT + 60, top + 17, peer),
        ]
    return "\n".join([*parts, upright(1, "one"), "</svg>\n"])


def _text(x: float, y: float, words: str, kind: str = "label") -> str:
    return f'<text class="{kind}" x="{x}" y="{y}">{escape(words, quote=False)}</text>'


def _box(x: float, y: float, width: float, height: float, kind: str) -> str:
    return f'<rect class="{kind}" x="{x}" y="{y}" width="{width}" height="{height}"/>'
