"""What ``explain`` and ``profile`` return: the same content as text, as data and as HTML."""

from __future__ import annotations

import os
from copy import deepcopy
from html import escape
from textwrap import wrap
from typing import Any, NamedTuple

from headrace._insight.render.svg import Box, css_class, draw
from headrace._insight.words import shortened

_WIDTH = 100
_GAP = "  "
# The colours are the text's own and one translucent orange, so they suit any notebook's background.
_STYLE = """
.headrace{font:14px/1.5 system-ui,sans-serif;text-align:left}
.headrace h1{font-size:20px;margin:0 0 8px}
.headrace h2{font-size:15px;margin:20px 0 4px}
.headrace p,.headrace li{margin:4px 0;max-width:90ch;overflow-wrap:anywhere}
.headrace ul{margin:0;padding-left:20px}
.headrace .parts{display:flex;flex-wrap:wrap;gap:20px 28px;margin-top:20px;align-items:flex-start}
.headrace .parts>div{max-width:100%;overflow-x:auto}
.headrace .parts>div:first-child{max-width:min(100%,820px)}
.headrace table{border-collapse:collapse;font-variant-numeric:tabular-nums;font-size:13px;color:inherit}
.headrace th,.headrace td{padding:4px 8px;border-bottom:1px solid #8885;text-align:left}
.headrace td{overflow-wrap:break-word;max-width:36ch}
.headrace th{white-space:nowrap}
.headrace .number{text-align:right;white-space:nowrap}
.headrace .flagged{font-weight:700}
.headrace svg{display:block;max-width:none;height:auto;fill:currentColor;font:12px ui-monospace,monospace}
.headrace .edge{fill:none;stroke:currentColor;stroke-opacity:.6;stroke-width:1.3}
.headrace .box{fill:#f07814;stroke:currentColor;stroke-opacity:.45}
.headrace .flagged .box{stroke-opacity:1;stroke-width:2.5}
"""
_PAGE = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title><style>:root{{color-scheme:light dark}}body{{margin:24px}}</style></head>
<body>{body}</body></html>
"""


class Column(NamedTuple):
    heading: str
    cells: list[str]
    is_number: bool = True


class Content(NamedTuple):
    """What a report shows. ``steps`` are from ``Step.facts``, and each has a cell and a box."""

    title: str
    summary: list[str]
    steps: list[dict[str, Any]]
    columns: list[Column]
    boxes: list[Box]
    sections: dict[str, list[str]]


class Report:
    """The result of ``explain`` or ``profile``. It prints as text, and a notebook draws it."""

    def __init__(self, facts: dict[str, Any], content: Content) -> None:
        self._facts, self._content = facts, content

    def to_dict(self) -> dict[str, Any]:
        """Return the content as data that is safe for JSON."""
        return deepcopy(self._facts)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML page, which needs no script, network or other file."""
        with open(path, "w", encoding="utf-8") as file:
            file.write(_page(self._content))

    def _repr_html_(self) -> str:
        return _fragment(self._content)

    def __repr__(self) -> str:
        content = self._content
        lines = [line for text in content.summary for line in _wrapped(text)]
        lines += ["", *_text_table(content)]
        for heading, texts in content.sections.items():
            if texts:
                lines += ["", heading, *(line for text in texts for line in _wrapped(text, "- "))]
        return "\n".join(lines)


def _columns(content: Content) -> list[Column]:
    """Return all the table's columns: the report's own, and those that identify each step."""
    steps = content.steps
    columns = [
        Column("#", [str(step["number"]) for step in steps]),
        Column("step", [step["name"] for step in steps], is_number=False),
    ]
    if any(step["inputs"] != [step["number"] - 1] for step in steps[1:]):
        columns.append(Column("from", [",".join(map(str, s["inputs"])) for s in steps], is_number=False))
    places = [os.path.basename(step["built_at"] or "") for step in steps]
    return [*columns, *content.columns, Column("built at", places, is_number=False)]


def _wrapped(text: str, bullet: str = "") -> list[str]:
    indent = " " * len(bullet)
    return wrap(text, _WIDTH, initial_indent=bullet, subsequent_indent=indent, break_on_hyphens=False)


def _text_table(content: Content) -> list[str]:
    columns = _columns(content)
    widths = [max(map(len, [column.heading, *column.cells])) for column in columns]
    texts = [place for place, column in enumerate(columns) if not column.is_number]
    for _ in range(sum(widths) + len(_GAP) * (len(widths) - 1) - _WIDTH):
        widths[max(texts, key=widths.__getitem__)] -= 1
    fitted = [
        [
            cell.rjust(width) if column.is_number else shortened(cell, width).ljust(width)
            for cell in (column.heading, *column.cells)
        ]
        for column, width in zip(columns, widths, strict=True)
    ]
    return [_GAP.join(row).rstrip() for row in zip(*fitted, strict=True)]


def _page(content: Content) -> str:
    return _PAGE.format(title=escape(content.title), body=_fragment(content))


def _fragment(content: Content) -> str:
    """Return the report as an HTML element. All text passes through ``escape``."""
    summary = "".join(f"<p>{escape(text)}</p>" for text in content.summary)
    sections = "".join(
        f"<h2>{escape(heading)}</h2><ul>{''.join(f'<li>{escape(text)}</li>' for text in texts)}</ul>"
        for heading, texts in content.sections.items()
        if texts
    )
    return framed(
        f'<h1>{escape(content.title)}</h1>{summary}<div class="parts">'
        f"<div>{_html_table(content)}{sections}</div><div>{draw(content.steps, content.boxes)}</div></div>"
    )


def framed(html: str, style: str = "") -> str:
    """Return ``html`` in an element that has the reports' style, and ``style`` besides."""
    # Without these classes, Jupyter would take the text between two dollar signs for a formula.
    return f'<div class="headrace tex2jax_ignore mathjax_ignore"><style>{_STYLE}{style}</style>{html}</div>'


def _html_table(content: Content) -> str:
    def cell(tag: str, column: Column, text: str) -> str:
        return f"<{tag}{css_class('number', column.is_number)}>{escape(text)}</{tag}>"

    columns = _columns(content)
    head = "".join(cell("th", column, column.heading) for column in columns)
    rows = "".join(
        f"<tr{css_class('flagged', box.flag)}>{''.join(cell('td', c, c.cells[place]) for c in columns)}</tr>"
        for place, box in enumerate(content.boxes)
    )
    return f"<table><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table>"
