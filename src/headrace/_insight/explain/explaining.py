"""``hr.explain``: the plan of a pipeline, without running it."""

from __future__ import annotations

from typing import Any

from headrace._core.cursor import ORDER
from headrace._core.errors import ArgumentError
from headrace._core.map_pipe import MapDataPipe
from headrace._core.pipe import IterDataPipe
from headrace._insight.explain import mistakes
from headrace._insight.explain.costs import buffer_of, replay_of
from headrace._insight.explain.division import (
    Division,
    Point,
    by_index,
    divide,
    feeds_an_index,
    repeated_steps,
)
from headrace._insight.explain.peeking import Peek
from headrace._insight.render.report import Column, Content, Report
from headrace._insight.render.svg import Box
from headrace._insight.steps import Step, root_of
from headrace._insight.words import plural, printable
from headrace._loader.loader import Loader
from headrace._pipes.peeking import Level

_RESUMES = {
    "bounded": "A resume costs the same at any position.",
    "file": "A resume may read the current file again, up to its position.",
    "epoch": "A resume may read the whole epoch again, up to its position.",
}


def explain(
    pipe: IterDataPipe[Any] | MapDataPipe[Any] | Loader[Any],
    *,
    workers: int | None = None,
    world_size: int | None = None,
) -> Report:
    """Report the plan of a pipe or a ``Loader``, and the usual mistakes in it. It reads and fetches no data.

    The plan has each step's length, where lanes divide the items, the buffers, how warm the caches are, and what a
    resume reads again. Each warning has a ``kind`` and a remedy. The report prints as text, draws itself in a
    notebook, and has ``save(path)`` for an HTML page and ``to_dict()``.

    Args:
        pipe: A loader has its own workers and ranks.
        workers: For each rank, of the loader that is to run the pipe.
        world_size: How many ranks there are to be.

    >>> report = hr.explain(IterableWrapper(range(100)).batch(8).shuffle(), workers=2)
    >>> [(step["name"], step["length"]) for step in report.to_dict()["steps"]]
    [('IterableWrapper', 100), ('batch(8)', 13), ('shuffle', 13)]
    >>> [warning["kind"] for warning in report.to_dict()["warnings"]]
    ['shuffle-below-batch']
    """
    if isinstance(pipe, Loader):
        if workers is not None or world_size is not None:
            raise ArgumentError("A Loader has its own workers and world_size. To try others, pass its pipe.")
        root, start, world_size = pipe._job.graph.root, pipe._expected(), pipe._ranks().size
        lanes, plan = start.lanes or world_size * max(1, pipe._job.workers), start.sharding
        order = start.order
    else:
        workers, world_size = workers or 0, 1 if world_size is None else world_size
        if workers < 0 or world_size < 1:
            raise ArgumentError(
                f"workers must be at least 0 and world_size 1, not {workers} and {world_size}."
            )
        root, lanes, plan = root_of(pipe, "explain"), world_size * max(1, workers), None
        order = ORDER
    peek = Peek(root)
    division = divide(peek, max(2, lanes), world_size, plan if lanes > 1 else None, order)
    facts = _facts(peek, division, lanes)
    return Report(facts, _content(facts, peek, division))


def _facts(peek: Peek, division: Division, lanes: int) -> dict[str, Any]:
    found = [*mistakes.in_steps(peek), *mistakes.in_division(peek, division.points, lanes)]
    if lanes > 1:
        found += [mistakes.Mistake("loader-objects", None, text) for text in division.problems]
    repeated = repeated_steps(peek.steps, division.points) if division.points else []
    rows: list[dict[str, Any]] = [
        step.facts()
        | {
            "length": peek.length(step),
            "in_every_lane": step in repeated,
            "buffer": buffer_of(step, peek),
            "cache": _cache(peek.caches[step]) if step in peek.caches else None,
            "resume": (replay := replay_of(step, peek)) and replay._asdict(),
        }
        for step in peek.steps
    ]
    reaches = [row["resume"]["reach"] for row in rows if row["resume"]]
    return {
        "length": rows[-1]["length"],
        "lanes": lanes,
        "sharding": [
            {"after": point.after.number, "chosen_by": "user" if point.is_users else "loader"}
            for point in division.points
        ],
        "resume": max(reaches, key=list(_RESUMES).index, default="bounded"),
        "warnings": [
            {"kind": kind, "step": step and step.number, "message": printable(message)}
            for (kind, step), message in {(each.kind, each.step): each.message for each in found}.items()
        ],
        "steps": rows,
    }


def _cache(level: Level) -> dict[str, Any]:
    ready, total = level
    state = "unknown" if total is None else "warm" if ready == total else "partly warm" if ready else "cold"
    return {"state": state, "ready": ready, "total": total}


def _content(facts: dict[str, Any], peek: Peek, division: Division) -> Content:
    rows, lanes, warnings = facts["steps"], facts["lanes"], facts["warnings"]
    columns = [Column("length", ["?" if row["length"] is None else f"{row['length']:,}" for row in rows])]
    is_divided = lanes > 1 and bool(division.points)
    if is_divided:
        shares = [
            "by index" if feeds_an_index(step) else "all" if row["in_every_lane"] else "a share"
            for step, row in zip(peek.steps, rows, strict=True)
        ]
        columns.append(Column("each lane", shares, is_number=False))
    warned = {warning["step"] for warning in warnings}
    boxes = [
        Box(_caption(row, is_divided), flag="warning" if row["number"] in warned else "") for row in rows
    ]

    def having(key: str) -> list[tuple[Step, Any]]:
        return [(step, row[key]) for step, row in zip(peek.steps, rows, strict=True) if row[key]]

    sections = {
        "Warnings": [warning["message"] for warning in warnings],
        "Sharding": _sharding(division, lanes),
        "Buffers, in each lane": [f"{step}: {held}." for step, held in having("buffer")],
        "Caches": [f"{step}: {_state(**cache)}." for step, cache in having("cache")],
        "Read again at a resume": [f"{step}: {replay['what']}." for step, replay in having("resume")],
    }
    length = "an unknown number of items" if facts["length"] is None else plural(facts["length"], "item")
    summary = [
        f"{plural(len(rows), 'step')}, giving {length}, in {plural(lanes, 'lane')}. "
        f"{plural(len(warnings), 'warning') if warnings else 'No warnings'}.",
        _RESUMES[facts["resume"]],
    ]
    return Content("The plan", summary, rows, columns, boxes, sections)


def _caption(row: dict[str, Any], is_divided: bool) -> str:
    parts = [] if row["length"] is None else [plural(row["length"], "item")]
    if row["cache"]:
        parts.append(row["cache"]["state"])
    elif is_divided and row["in_every_lane"]:
        parts.append("every lane")
    return ", ".join(parts)


def _sharding(division: Division, lanes: int) -> list[str]:
    texts = [_where(point) for point in division.points]
    texts += [
        f"If {step} turns out to give fewer files than there are lanes, they divide what is read from them."
        for step in division.uncounted
    ]
    if division.by_position:
        source = division.points[0].after
        return [f"The loader deals the positions of {source}, so each worker loads only its own items."]
    if lanes > 1:
        return texts
    return ["One lane divides nothing. With two:", *texts, *map(printable, division.problems)]


def _where(point: Point) -> str:
    who = f"{point.into} divides" if point.is_users else "The loader divides"
    if by_index(point):
        return f"{who} the indices of {point.after}, so each lane loads only its own items."
    if point.by_size:
        how = "No file is shared."
        if point.taker is not None:
            how = f"Lanes share a file where their shares meet, and {point.taker} gives each its part."
        return f"{who} the files of {point.after} into shares of equal size. {how}"
    if point.skipping:
        first = point.skipping[0]
        return f"{who} the items of {point.after}. Each lane passes over the others' samples before {first}."
    if point.after is point.into:
        return f"{who} its own items."
    return f"{who} the items of {point.after}. That step, and all above it, run whole in every lane."


def _state(state: str, ready: int | None, total: int | None) -> str:
    if total is None:
        return "unknown without running the steps above it, or using the network"
    return f"{state}, {ready:,} of {plural(total, 'input')} done"
