"""A pipe as a notebook shows it: its steps, from what they were given alone."""

from __future__ import annotations

import os
from html import escape

from headrace._core.graph import Node
from headrace._insight.render.report import Content, Report, framed
from headrace._insight.render.svg import Box
from headrace._insight.steps import steps_of
from headrace._insight.words import plural, shortened

_MOST_DRAWN = 100
_LONGEST_NAME = 200
_HINT = "Use .take(n) to see some items, and hr.explain(pipe) for the plan."


def pipe_html(pipe: Node) -> str:
    steps = steps_of(pipe)
    title = f"A pipe of {plural(len(steps), 'step')}"
    if len(steps) > _MOST_DRAWN:
        last = escape(shortened(steps[-1].name, _LONGEST_NAME))
        return framed(f"<h1>{title}</h1><p>That is too many to draw. The last is {last}. {_HINT}</p>")
    rows = [step.facts() | {"name": shortened(step.name, _LONGEST_NAME)} for step in steps]
    boxes = [Box(shortened(os.path.basename(step.built_at or ""), 32)) for step in steps]
    return Report({}, Content(title, [_HINT], rows, [], boxes, {}))._repr_html_()
