"""Turns trials into a verdict and a Markdown table."""

from __future__ import annotations

import re
from typing import Any

from benchmarks.workload import Workload, contender

# The trials of each way that ran, by its name. A trial has seconds and a checksum, or an error.
Trials = dict[str, list[dict[str, Any]]]

HEADER = ["Workload", "headrace (s)", "TorchData 0.9 (s)", "Fastest peer (s)", "Ratio", "Target", "Result"]


class Row:
    def __init__(self, workload: Workload, trials: Trials) -> None:
        self.workload = workload
        self.trials = trials
        self.errors = {way: runs[-1]["error"] for way, runs in trials.items() if "error" in runs[-1]}
        self.best = {
            way: min(run["seconds"] for run in runs) for way, runs in trials.items() if way not in self.errors
        }
        self.subject, *self.rivals = (way.__name__ for way in workload.ways)

    def faults(self) -> list[str]:
        """Return what makes the run a failure. A missed target does not."""
        faults = [f"{way} failed: {_cause(error)}" for way, error in self.errors.items()]
        if not self._same_work():
            faults.append(f"checksums differ: {self._checksums()}")
        return [f"{self.workload.name}: {fault}" for fault in faults]

    def cells(self) -> list[str]:
        workload = self.workload
        torchdata = [way.__name__ for way in workload.ways if contender(way) == "torchdata"]
        fastest, ratio = self._fastest(self.rivals), self._ratio()
        limit = f", under +{workload.max_growth_mib} MiB" if workload.max_growth_mib else ""
        return [
            workload.name,
            self._seconds([self.subject]),
            self._seconds(torchdata),
            self._seconds(self.rivals) + (f" ({fastest.replace('_', ' ')})" if fastest else ""),
            "-" if ratio is None else f"{ratio:.2f}",
            f"{workload.target:g}{limit}",
            self._verdict(),
        ]

    def _verdict(self) -> str:
        if not self._same_work():
            return "failed: checksums differ"
        if self.errors:
            return f"failed: {', '.join(self.errors)}"
        if (ratio := self._ratio()) is None:
            return "not compared"
        growth = self._growth(self.subject)
        if ratio < self.workload.target or (growth is not None and growth >= self.workload.max_growth_mib):
            return "missed"
        return "met" if all(way in self.best for way in self.rivals) else "met (peers left out)"

    def _ratio(self) -> float | None:
        fastest = self._fastest(self.rivals)
        if fastest is None or self.subject not in self.best or not self._same_work():
            return None
        return self.best[fastest] / self.best[self.subject]

    def _fastest(self, ways: list[str]) -> str | None:
        return min((way for way in ways if way in self.best), key=self.best.get, default=None)

    def _seconds(self, ways: list[str]) -> str:
        if (way := self._fastest(ways)) is None:
            return "failed" if any(way in self.errors for way in ways) else "-"
        growth = self._growth(way)
        return f"{self.best[way]:.3f}" + ("" if growth is None else f", +{growth:.0f} MiB")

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


def table(rows: list[Row]) -> str:
    lines = [HEADER, ["---"] * len(HEADER), *(row.cells() for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
