"""``hr.profile``: where the time goes."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import Any

from headrace._core.errors import ArgumentError, ArgumentTypeError
from headrace._core.map_pipe import MapDataPipe
from headrace._core.pipe import IterDataPipe
from headrace._insight.profile.advice import FOR_TRANSPORT, advice
from headrace._insight.profile.imports import imports_restored
from headrace._insight.profile.timers import OUTSIDE, Tally
from headrace._insight.profile.trial import Trial, TrialLimits, time_loader, time_pipe
from headrace._insight.render.report import Column, Content, Report
from headrace._insight.render.svg import Box
from headrace._insight.steps import Step, root_of, steps_of
from headrace._insight.words import plural
from headrace._loader.loader import Loader

_DEFAULT_SECONDS = 10
_KEEPING_UP = 0.05  # of the trainer's time after the first item
_NOTABLE_START_UP = 0.02
_TRANSPORT = "carrying items from the workers to the trainer"


def profile(
    pipe: IterDataPipe[Any] | MapDataPipe[Any] | Loader[Any],
    *,
    items: int | None = None,
    seconds: float | None = None,
    step: Callable[[Any], object] | None = None,
) -> Report:
    """Run a copy of a pipe or a ``Loader``, and report each step's own time and what to try.

    It ends with the epoch, or at the first limit. With no limit given, that is 10 seconds. The run is real, so it
    fills caches. The report is used as that of ``explain`` is.

    A step's own time leaves out the steps above it, and start-up such as imports. Reading or inflating a stream
    counts for the step that reads it, and not for the one that opened it.

    Args:
        pipe: A loader is run on new workers like its own, from the start of its present epoch. Its own
            epoch and checkpoint stay as they are.
        items: How many items to take.
        seconds: How long to run. A step that is busy then is allowed to finish its call.
        step: Is called with each item, as the body of a training loop. The report then says how long
            that took against the wait for items.

    >>> import time
    >>> report = hr.profile(IterableWrapper([0.05] * 100).map(time.sleep).batch(2), items=2)
    >>> report.to_dict()["bottleneck"]["name"]
    'map(sleep)'
    """
    for name, limit in (("items", items), ("seconds", seconds)):
        if limit is not None and not limit > 0:
            raise ArgumentError(f"{name} must be larger than 0, not {limit}.")
    if step is not None and not callable(step):
        raise ArgumentTypeError(f"step must be a function that takes an item, not {step!r}.")
    limits = TrialLimits(items or inf, seconds or (inf if items else _DEFAULT_SECONDS), step)
    root = pipe._job.graph.root if isinstance(pipe, Loader) else root_of(pipe, "profile")
    steps = steps_of(root)
    with imports_restored():
        trial = time_loader(pipe, limits) if isinstance(pipe, Loader) else time_pipe(root, limits)
    facts = _facts(steps, trial, has_trainer=step is not None)
    return Report(facts, _content(facts))


def _facts(steps: list[Step], trial: Trial, has_trainer: bool) -> dict[str, Any]:
    loop, tallies = trial.loop, trial.tallies
    work, overhead = sum(each.seconds for each in tallies), sum(each.overhead for each in tallies)
    # Untimed, the wait would have been shorter in proportion, but never by more than a worker's overhead.
    spared = min(overhead / max(1, trial.workers), loop.waited * overhead / (work + overhead or 1))
    waited = loop.waited - spared
    seconds = waited + loop.stepping
    first_wait = loop.first_wait * waited / loop.waited
    rows = [step.facts() | _figures(tallies[step.number], work, seconds) for step in steps]
    slowest = max(range(len(tallies)), key=lambda number: tallies[number].seconds)
    keeps_up = has_trainer and waited - first_wait < _KEEPING_UP * (seconds - first_wait)
    if keeps_up:
        tips = ["Nothing: the pipeline keeps up, so a faster one would not speed up training."]
    elif slowest == OUTSIDE:
        tips = [FOR_TRANSPORT]
    else:
        tips = advice(steps[slowest - 1], trial, slowest in trial.repeated)
    if has_trainer and not keeps_up and not trial.workers:
        tips.append("Let the pipeline work while the trainer does: use workers, or end it with .prefetch().")
    return {
        "items": loop.items,
        "seconds": seconds,
        "ended": loop.ended,
        "workers": trial.workers,
        "waited_seconds": waited,
        "first_item_seconds": first_wait,
        "trainer_seconds": loop.stepping if has_trainer else None,
        "keeps_up": keeps_up if has_trainer else None,
        "transport_seconds": tallies[OUTSIDE].seconds,
        "overhead_seconds": overhead,
        "bottleneck": {
            "number": slowest or None,
            "name": rows[slowest - 1]["name"] if slowest else _TRANSPORT,
            "share": tallies[slowest].seconds / (work or 1),
        },
        "advice": tips,
        "steps": rows,
    }


def _figures(tally: Tally, work: float, seconds: float) -> dict[str, Any]:
    size = tally.bytes / tally.sampled if tally.bytes and not tally.streams else None
    figures = {
        "own_seconds": tally.seconds,
        "start_up_seconds": tally.start_up,
        "share": tally.seconds / (work or 1),
        "items": tally.items,
        "items_per_second": tally.items / seconds,
        "bytes_per_second": size and size * tally.items / seconds,
    }
    return figures if tally.turns else dict.fromkeys(figures)


def _content(facts: dict[str, Any]) -> Content:
    rows, slowest = facts["steps"], facts["bottleneck"]

    def column(heading: str, key: str, text: Callable[[Any], str]) -> Column:
        return Column(heading, ["-" if row[key] is None else text(row[key]) for row in rows])

    times, shares = column("own time", "own_seconds", _duration), column("share", "share", "{:.0%}".format)
    columns = [
        times,
        shares,
        column("items", "items", "{:,}".format),
        column("items/s", "items_per_second", _amount),
        column("bytes/s", "bytes_per_second", _amount),
    ]
    flag = "slowest" if facts["keeps_up"] else "bottleneck"
    boxes = [
        Box("not timed apart")
        if row["share"] is None
        else Box(f"{share}, {time}", row["share"], flag if row["number"] == slowest["number"] else "")
        for row, share, time in zip(rows, shares.cells, times.cells, strict=True)
    ]
    sections = {"What to try": facts["advice"], "Notes": _notes(facts)}
    return Content("Where the time goes", _summary(facts), rows, columns, boxes, sections)


def _summary(facts: dict[str, Any]) -> list[str]:
    seconds, waited, slowest = facts["seconds"], facts["waited_seconds"], facts["bottleneck"]
    run = f"{plural(facts['items'], 'item')} in {_duration(seconds)}"
    run += f" from {plural(facts['workers'], 'worker')}" if facts["workers"] else ""
    run += f", {_amount(facts['items'] / seconds)} a second"
    wait = f"The trainer waited {_duration(waited)}"
    if facts["trainer_seconds"] is not None:
        wait += f" ({waited / seconds:.0%}) and worked {_duration(facts['trainer_seconds'])}"
    if facts["items"]:
        wait += f". The first item took {_duration(first := facts['first_item_seconds'])}"
        if facts["items"] > 1 and 0.1 * seconds < first < seconds:
            wait += f"; then came {_amount((facts['items'] - 1) / (seconds - first))} a second"
    name = slowest["name"] + (f" (step {slowest['number']})" if slowest["number"] else "")
    lead = "The bottleneck is the trainer. The slowest step is" if facts["keeps_up"] else "The bottleneck is"
    return [
        f"{run}, until {'the epoch ended' if facts['ended'] else 'the limit'}.",
        f"{wait}.",
        f"{lead} {name}, with {slowest['share']:.0%} of the pipeline's time.",
    ]


def _notes(facts: dict[str, Any]) -> list[str]:
    notes = []
    if facts["workers"]:
        transport = _duration(facts["transport_seconds"])
        notes.append(
            f"Times and items are those of all workers together. Besides, {_TRANSPORT} took {transport}."
        )
    starts = [
        f"{_duration(row['start_up_seconds'])} in {row['name']} (step {row['number']})"
        for row in facts["steps"]
        if (row["start_up_seconds"] or 0) >= _NOTABLE_START_UP
    ]
    if starts:
        notes.append(f"Start-up, such as imports and loading at first use, is left out: {', '.join(starts)}.")
    if any(row["share"] is None for row in facts["steps"]):
        notes.append("A step with no time either never ran, or ran as a part of the step below it.")
    if facts["overhead_seconds"] > 0.1 * facts["seconds"] * max(1, facts["workers"]):
        notes.append(
            f"The timers took about {_duration(facts['overhead_seconds'])}, which is left out. Figures for "
            "steps that take under a microsecond an item are rough."
        )
    return notes


def _duration(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:,.2f} s"
    return f"{seconds * 1000:.0f} ms" if seconds >= 0.01 else f"{seconds * 1000:.1f} ms"


def _amount(number: float) -> str:
    for prefix in ("", " k", " M"):
        if number < 999.5:
            return f"{number:.3g}{prefix}"
        number /= 1000
    return f"{number:.3g} G"
