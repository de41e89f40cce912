"""Run headrace alone on each workload at its size and at ten times its size, and print a Markdown table."""

from __future__ import annotations

import argparse
import json
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks.inputs import Inputs
from benchmarks.machine import commit, hardware
from benchmarks.report import figure, table
from benchmarks.runner import REPOSITORY, Runner, runner_for
from benchmarks.workload import Workload
from benchmarks.workloads import WORKLOADS

SIZES = 1, 10
MOST_TRIES = 2
LINEAR = 13
FLAT, FLAT_SLACK_MIB = 1.5, 8
HEADER = ["Workload", "Seconds", "At 10 times", "Ratio", "Memory (MiB)", "At 10 times", "Ratio", "Result"]

# An input is kept for the rows of its line, and so are the services that the first of them needs.
GROUPS = [
    ["tokenize"],
    ["tokenize-fast"],
    ["windows"],
    ["photos"],
    ["photos-large"],
    ["speech"],
    ["stalls"],
    ["ints"],
    ["small.tar", "old-small.tar", "index-small.tar", "indexed-small.tar"],
    ["small.tar.gz", "shuffled-small.tar.gz", "indexed-small.tar.gz"],
    ["small.zip", "index-small.zip"],
    ["jpeg.tar", "index-jpeg.tar", "indexed-jpeg.tar", "cached-pictures"],
    ["lines.txt.gz"],
    ["index-lines.txt"],
    ["data.jsonl.gz"],
    ["index-data.jsonl", "cached-records"],
    ["data.csv", "index-data.csv"],
    ["download"],
    ["unpack", "shuffled-jpeg.tar.gz", "indexed-jpeg.tar.gz"],
    ["stream-http", "stream-s3", "stream-http-alone", "stream-s3-alone"],
    ["caltech101", "caltech101-gzip"],
    ["mix", "pack-concat", "pack-best-fit"],
    ["workers-ints"],
    ["workers-arrays"],
    ["workers-jpegs"],
    ["resume"],
    ["write"],
    ["trace"],
]
NAMES = [name for group in GROUPS for name in group]

# The trials of a row, at each size.
Sizes = list[list[dict[str, Any]]]


def _least(sizes: Sizes, measure: str) -> list[float]:
    return [min(trial[measure] for trial in trials) for trials in sizes]


def verdict(sizes: Sizes) -> str:
    if any("error" in trials[-1] for trials in sizes):
        return "failed"
    (time, long_time), (memory, much_memory) = _least(sizes, "seconds"), _least(sizes, "growth_mib")
    linear, flat = long_time <= LINEAR * time, much_memory <= FLAT * memory + FLAT_SLACK_MIB
    return f"{'linear' if linear else 'slower than linear'}, {'flat' if flat else 'memory grows'}"


def cells(name: str, sizes: Sizes) -> list[str]:
    if (result := verdict(sizes)) == "failed":
        return [name, *"------", result]
    (time, long_time), (memory, much_memory) = _least(sizes, "seconds"), _least(sizes, "growth_mib")
    times = f"{time:.3f}", f"{long_time:.2f}", f"{long_time / time:.1f}"
    memories = f"+{memory:.1f}", f"+{much_memory:.1f}", figure(much_memory / memory if memory >= 1 else None)
    return [name, *times, *memories, result]


def measure(runner: Runner, workload: Workload) -> Sizes:
    """A row that seems slower than linear is tried again, since one slow trial is enough for that."""
    for size in SIZES:  # here, so that making the input leaves no mark on a trial's memory
        workload.input(Inputs(runner.root, runner.server, False, size))
    sizes: Sizes = [[] for _ in SIZES]
    for _ in range(MOST_TRIES):
        for size, trials in zip(SIZES, sizes, strict=True):
            (found,) = runner._replace(scale=size).run(workload, workload.ways[:1], 1).values()
            trials += found
        if not verdict(sizes).startswith("slower"):
            break
    return sizes


def measure_group(runner: Runner, workloads: list[Workload]) -> dict[str, Sizes]:
    with ExitStack() as running:
        running.callback(shutil.rmtree, runner.root / "enlarged", ignore_errors=True)
        for size in SIZES:
            running.enter_context(workloads[0].services(Inputs(runner.root, runner.server, False, size)))
        return {workload.name: measure(runner, workload) for workload in workloads}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    add = parser.add_argument
    add("fixtures", type=Path, help="the folder that benchmarks.make_fixtures wrote")
    add("--only", nargs="+", choices=NAMES, default=NAMES, metavar="NAME", help=f"of: {' '.join(NAMES)}")
    add("--json", type=Path, metavar="FILE", help="keep every trial here")
    arguments = parser.parse_args()
    if sys.platform != "linux":
        parser.error("Memory is read from /proc, so this needs Linux.")
    if not arguments.fixtures.is_dir():
        parser.error(f"{arguments.fixtures} is not a folder. Write it with benchmarks.make_fixtures.")
    sys.path.insert(0, str(REPOSITORY / "src"))  # the Caltech input takes its categories from headrace
    rows = {}
    with runner_for(arguments.fixtures, {"own": sys.executable}) as runner:
        tempfile.tempdir = str(runner.root)
        for group in GROUPS:
            if chosen := [WORKLOADS[name] for name in group if name in arguments.only]:
                rows |= measure_group(runner, chosen)
    print(table(HEADER, (cells(name, sizes) for name, sizes in rows.items())))
    if arguments.json:
        kept = {"commit": commit(), "machine": hardware(), "trials": rows}
        arguments.json.write_text(json.dumps(kept, indent=1) + "\n")
    return 1 if "failed" in map(verdict, rows.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
