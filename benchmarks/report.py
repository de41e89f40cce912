"""Turns trials into a verdict and a Markdown table."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from benchmarks.workload import Workload

# The trials of each way that ran, by its name. A trial has seconds and a checksum, or an error.
Trials = dict[str, list[dict[str, Any]]]

HEADER = ["Workload", "headrace (s)", "TorchData 0.9 (s)", "Fastest peer (s)", "Ratio", "Target"]
HEADER += ["Sketch (s)", "Over sketch", "Result"]


class Row:
    def __init__(self, workload: Workload, trials: Trials) -> None:
        self.workload = workload
        self.trials = trials
        self.errors = {way: runs[-1]["error"] for way, runs in trials.items() if "error" in runs[-1]}
        self.best = {
            way: min(run["seconds"] for run in runs) for way, runs in trials.items() if way not in self.errors
        }
        self.subject, self.rivals = workload.ways[0].__name__, workload.rivals()

    def faults(self) -> list[str]:
        """Return what makes the run a failure. A missed target does not."""
        faults = [f"{way} failed: {_cause(error)}" for way, error in self.errors.items()]
        if not self._same_work():
            faults.append(f"checksums differ: {self._checksums()}")
        return [f"{self.workload.name}: {fault}" for fault in faults]

    def cells(self) -> list[str]:
        workload = self.workload
        fastest = self.fastest(self.rivals)
        return [
            workload.name,
            self.seconds([self.subject]),
            self.seconds(workload.ways_of("torchdata")),
            self.seconds(self.rivals) + (f" ({fastest.replace('_', ' ')})" if fastest else ""),
            figure(self.ratio()),
            self.target(),
            self.seconds(workload.ways_of("sketch")),
            figure(self.over_sketch()),
            self.verdict(),
        ]

    def target(self) -> str:
        limit, share = self.workload.max_growth_mib, self.workload.least_of_sketch
        conditions = [
            self.workload.target and f"{self.workload.target:g}",
            limit and f"under +{limit} MiB",
            share and f"{share:.0%} of the sketch",
        ]
        return ", ".join(filter(None, conditions)) or "-"

    def is_whole(self) -> bool:
        sketches = self.workload.ways_of("sketch") if self.workload.least_of_sketch else []
        return all(way in self.best for way in [self.subject, *self.rivals, *sketches])

    def verdict(self) -> str:
        if not self._same_work():
            return "failed: checksums differ"
        if self.errors:
            return f"failed: {', '.join(self.errors)}"
        if (ratio := self.ratio()) is None:
            return "not compared"
        growth = self._growth(self.subject)
        if ratio < (self.workload.target or 0):
            return "missed"
        if growth is not None and growth >= self.workload.max_growth_mib:
            return "missed"
        if (self.workload.least_of_sketch or 0) * (self.over_sketch() or 0) > 1:
            return "missed"
        result = "no target" if self.target() == "-" else "met"
        return result if self.is_whole() else f"{result} (peers left out)"

    def ratio(self) -> float | None:
        fastest = self.fastest(self.rivals)
        if fastest is None or self.subject not in self.best or not self._same_work():
            return None
        return self.best[fastest] / self.best[self.subject]

    def over_sketch(self) -> float | None:
        sketch = self.fastest(self.workload.ways_of("sketch"))
        if sketch is None or self.subject not in self.best or not self._same_work():
            return None
        return self.best[self.subject] / self.best[sketch]

    def fastest(self, ways: list[str]) -> str | None:
        return min((way for way in ways if way in self.best), key=self.best.get, default=None)

    def seconds(self, ways: list[str]) -> str:
        if (way := self.fastest(ways)) is None:
            return "failed" if any(way in self.errors for way in ways) else "-"
        growth = self._growth(way)
        return f"{self.best[way]:.3f}" + ("" if growth is None else f", +{growth:.0f} MiB")

    def start(self, way: str) -> str:
        """Return the least seconds to the first item, where the clock left them out."""
        starts = [run["start_seconds"] for run in self.trials[way] if "start_seconds" in run]
        return figure(min(starts, default=None))

    def _growth(self, way: str) -> float | None:
        """Return the worst growth of memory, where the row has a limit and the system tells."""
        figures = [run["growth_mib"] for run in self.trials[way] if run.get("growth_mib") is not None]
        return max(figures, default=None) if self.workload.max_growth_mib else None

    def _checksums(self) -> dict[str, set[str]]:
        return {way: {run["checksum"] for run in self.trials[way]} for way in self.best}

    def _same_work(self) -> bool:
        return len(set().union(*self._checksums().values())) <= 1


def _cause(error: str) -> str:
    """Return the line of a traceback that names the exception, or else the first."""
    lines = error.splitlines()
    return next((line for line in reversed(lines) if re.match(r"[\w.]+(Error|Exception)\b", line)), lines[0])


def figure(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.{2 if ratio < 10 else 1 if ratio < 100 else 0}f}"


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])
