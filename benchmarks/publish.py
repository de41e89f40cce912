"""Put the rows of some runs into docs/speed.md and benchmarks/RESULTS.md, and draw docs/speed.svg.

Only what lies between ``<!-- NAME -->`` and ``<!-- /NAME -->`` on a page changes. Rows that were not run stay.
If a page then has rows of several runs, each row names its own, so the page says what every figure was measured on.
"""

from __future__ import annotations

import argparse
import json
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks import scaling
from benchmarks.chart import Bar, chart
from benchmarks.report import Row, figure, table
from benchmarks.runner import REPOSITORY
from benchmarks.titles import row_title, way_title
from benchmarks.workloads import WORKLOADS

_COMPARISON = ["Fastest peer", "Ratio", "Target", "Sketch", "Over sketch"]
HEADERS = {
    "real": ["Workload", "headrace", *_COMPARISON, "Start", "Peer's start"],
    "peers": ["Workload", "headrace", "TorchData 0.9", *_COMPARISON],
    "itself": ["Workload", "Seconds", "Compared with", "Seconds", "Ratio", "Target"],
    "scaling": scaling.HEADER,
}
PAGES = {"docs/speed.md": ["real", "peers"], "benchmarks/RESULTS.md": ["itself", "scaling"]}
CHART = "docs/speed.svg"
# The packages that are named, by interpreter.
PEERS = {
    "torchdata": "torchdata",
    "peers": "torchdata torch spdl webdataset grain datasets pooch transformers tokenizers gigatoken",
    "litdata": "litdata zephon",
}
OWN = {"own": "isal msgspec numpy pillow torch tokenizers gigatoken"}


def _description(run: dict[str, Any]) -> str:
    def listed(wanted: dict[str, str]) -> str:
        names = [(python, name) for python in wanted for name in wanted[python].split()]
        found = [(name, run.get("versions", {}).get(python, {}).get(name)) for python, name in names]
        return ", ".join(f"{name} {version}" for name, version in found if version)

    machine = "{cores} cores ({processor}) and {memory_gib} GiB of memory, with {system} and Python {python}"
    sentences = [f"Commit {run['commit']}, on {machine.format(**run['machine'])}."]
    if peers := listed(PEERS):
        sentences.append(f"The peers had {peers}.")
    if own := listed(OWN):
        sentences.append(f"headrace had {own}.")
    return " ".join(sentences)


def _cells(row: Row) -> tuple[str, list[str]]:
    """Return the table that a row belongs in, and its cells there."""
    workload, rival = row.workload, row.fastest(row.rivals)
    subject = [row_title(workload.name), row.seconds([row.subject])]
    judged = [figure(row.ratio()), f"**{row.target()}**" if row.verdict() == "missed" else row.target()]
    if rival in workload.ways_of("headrace"):
        return "itself", [*subject, way_title(rival), row.seconds(row.rivals), *judged]
    peer = f"{row.seconds(row.rivals)}, {way_title(rival)}"
    comparison = [peer, *judged, row.seconds(workload.ways_of("sketch")), figure(row.over_sketch())]
    if workload.is_real:
        return "real", [*subject, *comparison, row.start(row.subject), row.start(rival)]
    return "peers", [*subject, row.seconds(workload.ways_of("torchdata")), *comparison]


def _new_rows(runs: Sequence[dict[str, Any]]) -> Iterator[tuple[str, list[str]]]:
    """Yield each row's table and cells, of which the last describes its run."""
    latest = {("versions" in run, name): run for run in runs for name in run["trials"]}
    unfit = []
    for (has_peers, name), run in latest.items():
        trials = run["trials"][name]
        if not has_peers and scaling.verdict(trials) != "failed":
            yield "scaling", [*scaling.cells(row_title(name), trials), _description(run)]
        elif has_peers and (row := Row(WORKLOADS[name], trials)).is_whole() and not row.faults():
            section, cells = _cells(row)
            yield section, [*cells, _description(run)]
        else:
            unfit.append(name)
    if unfit:
        raise ValueError(
            f"These rows failed, or ran without a contender: {', '.join(unfit)}. Run them again."
        )


def _section(text: str, name: str) -> re.Match[str]:
    if not (found := re.search(rf"<!-- {name} -->(.*?)<!-- /{name} -->", text, re.DOTALL)):
        raise ValueError(f"A page lacks <!-- {name} --> and <!-- /{name} -->. Add them where that part goes.")
    return found


def _old_rows(text: str, sections: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield a page's rows, as ``_new_rows`` does."""
    listed = _section(text, "runs")[1].strip()
    runs = dict(re.findall(r"^(\d+)\. (.+)$", listed, re.MULTILINE))
    for section in sections:
        for line in _section(text, section)[1].strip().splitlines()[2:]:
            cells = line.strip("| ").split(" | ")
            yield section, [*cells[:-1], runs[cells[-1]]] if runs else [*cells, listed]


def _filled(text: str, tables: dict[str, list[list[str]]]) -> str:
    """Return a page with these tables, and the runs that their rows are of."""
    described = list(dict.fromkeys(cells[-1] for rows in tables.values() for cells in rows))
    # The scaling run names no packages. It counts as the other run of its commit and machine, if there is one.
    same = {run: next((each for each in described if each.startswith(f"{run} ")), run) for run in described}
    numbers = {run: str(number) for number, run in enumerate(dict.fromkeys(same.values()), 1)}
    are_several = len(numbers) > 1
    contents = {"runs": "\n".join(f"{number}. " * are_several + run for run, number in numbers.items())}
    for section, rows in tables.items():
        numbered = [cells + [numbers[same[run]]] * are_several for *cells, run in rows]
        contents[section] = table(HEADERS[section] + ["Run"] * are_several, numbered) if rows else ""
    for section, content in contents.items():
        start, end = _section(text, section).span(1)
        text = f"{text[:start]}\n\n{content}\n\n{text[end:]}"
    return text


def publish(runs: Sequence[dict[str, Any]], repository: Path) -> None:
    texts = {page: (repository / page).read_text(encoding="utf-8") for page in PAGES}
    old = [row for page, sections in PAGES.items() for row in _old_rows(texts[page], sections)]
    found = {(section, cells[0]): cells for section, cells in [*old, *_new_rows(runs)]}
    tables = {}
    for section in HEADERS:
        titles = map(row_title, scaling.NAMES if section == "scaling" else WORKLOADS)
        tables[section] = [found[section, title] for title in titles if (section, title) in found]
    files = {page: _filled(texts[page], {name: tables[name] for name in PAGES[page]}) for page in PAGES}
    compared = [
        dict(zip(HEADERS[name], row, strict=False)) for name in ("real", "peers") for row in tables[name]
    ]
    files[CHART] = chart(
        [Bar(row["Workload"], float(row["Ratio"]), row["Fastest peer"].split(", ")[-1]) for row in compared]
    )
    for name, text in files.items():
        (repository / name).write_text(text, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.publish", description=__doc__)
    parser.add_argument(
        "runs", nargs="+", type=Path, help="--json files of either command; a later row replaces an earlier"
    )
    arguments = parser.parse_args()
    try:
        publish([json.loads(path.read_text()) for path in arguments.runs], REPOSITORY)
    except ValueError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
