"""Put the figures of a run and of a scaling run into docs/speed.md, and draw docs/speed.svg.

Only what lies between ``<!-- NAME -->`` and ``<!-- /NAME -->`` on the page is replaced.
"""

from __future__ import annotations

import argparse
import json
import re
import sys
import textwrap
from pathlib import Path
from typing import Any

from benchmarks import scaling
from benchmarks.chart import HEADING, Bar, chart
from benchmarks.report import Row, figure, table
from benchmarks.runner import REPOSITORY
from benchmarks.titles import row_title, way_title
from benchmarks.workloads import WORKLOADS

# The packages that are named, by interpreter.
PEERS = {
    "torchdata": ["torchdata"],
    "peers": ["torchdata", "torch", "spdl", "webdataset", "grain", "datasets", "pooch"],
}
OWN = {"own": ["isal", "msgspec", "numpy", "pillow", "torch"]}


def _machine(run: dict[str, Any]) -> str:
    def listed(wanted: dict[str, list[str]]) -> str:
        found = [
            (name, run["versions"].get(python, {}).get(name)) for python in wanted for name in wanted[python]
        ]
        return ", ".join(f"{name} {version}" for name, version in found if version)

    machine = "{cores} cores ({processor}) and {memory_gib} GiB of memory, with {system} and Python {python}"
    return textwrap.fill(
        f"The machine had {machine.format(**run['machine'])}. The peers were {listed(PEERS)} and the standard "
        f"library. headrace had {listed(OWN)}.",
        120,
    )


def _target(row: Row) -> str:
    return f"**{row.target()}**" if row.verdict() == "missed" else row.target()


def _against_peers(rows: list[Row]) -> str:
    return table(
        ["Workload", "headrace", "TorchData 0.9", "Fastest peer", "Ratio", "Target", "Sketch", "Over sketch"],
        (
            [
                row_title(row.workload.name),
                row.seconds([row.subject]),
                row.seconds(row.workload.ways_of("torchdata")),
                f"{row.seconds(row.rivals)}, {way_title(row.fastest(row.rivals))}",
                figure(row.ratio()),
                _target(row),
                row.seconds(row.workload.ways_of("sketch")),
                figure(row.over_sketch()),
            ]
            for row in rows
        ),
    )


def _against_itself(rows: list[Row]) -> str:
    return table(
        ["Workload", "Seconds", "Compared with", "Seconds", "Ratio", "Target"],
        (
            [
                row_title(row.workload.name),
                row.seconds([row.subject]),
                way_title(row.fastest(row.rivals)),
                row.seconds(row.rivals),
                figure(row.ratio()),
                _target(row),
            ]
            for row in rows
        ),
    )


def publish(run: dict[str, Any], scaled: dict[str, Any], page: Path) -> None:
    rows = [Row(WORKLOADS[name], trials) for name, trials in run["trials"].items()]
    unfit = [row.workload.name for row in rows if row.faults() or not row.is_whole()]
    unfit += [name for name, sizes in scaled["trials"].items() if scaling.verdict(sizes) == "failed"]
    if unfit:
        raise ValueError(
            f"These rows failed, or ran without a contender: {', '.join(unfit)}. Run them again."
        )
    own = [row for row in rows if row.fastest(row.rivals) in row.workload.ways_of("headrace")]
    peered = [row for row in rows if row not in own]
    picture = page.with_suffix(".svg")
    sections = {
        "machine": _machine(run),
        "peers": f"![{HEADING}]({picture.name})\n\n{_against_peers(peered)}",
        "itself": _against_itself(own),
        "scaling": table(
            scaling.HEADER,
            (scaling.cells(row_title(name), sizes) for name, sizes in scaled["trials"].items()),
        ),
    }
    text = page.read_text(encoding="utf-8")
    for name, content in sections.items():
        if not (found := re.search(rf"<!-- {name} -->(.*?)<!-- /{name} -->", text, re.DOTALL)):
            raise ValueError(
                f"{page} lacks <!-- {name} --> and <!-- /{name} -->. Add them where that part goes."
            )
        text = f"{text[: found.start(1)]}\n\n{content}\n\n{text[found.end(1) :]}"
    bars = [
        Bar(row_title(row.workload.name), row.ratio(), way_title(row.fastest(row.rivals))) for row in peered
    ]
    picture.write_text(chart(bars), encoding="utf-8")
    page.write_text(text, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.publish", description=__doc__)
    parser.add_argument(
        "runs",
        nargs="+",
        type=Path,
        help="the --json files of both commands; a later row replaces an earlier",
    )
    parser.add_argument("--page", type=Path, default=REPOSITORY / "docs/speed.md")
    arguments = parser.parse_args()
    merged: dict[bool, dict[str, Any]] = {}
    for path in arguments.runs:
        run = json.loads(path.read_text())
        merged.setdefault("versions" in run, run)["trials"].update(run["trials"])
    if len(merged) < 2:
        parser.error("Give a file of python -m benchmarks and one of python -m benchmarks.scaling.")
    try:
        publish(merged[True], merged[False], arguments.page)
    except ValueError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
