"""One timing of one way. This is what runs in each fresh process."""

from __future__ import annotations

import gc
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from itertools import islice
from pathlib import Path
from time import perf_counter
from typing import Any

from benchmarks.inputs import Inputs
from benchmarks.memory import watch_growth
from benchmarks.workload import Way, Workload
from benchmarks.workloads import WORKLOADS


def _prepared(workload: Workload, way: Way, inputs: Inputs) -> Callable[[], Any]:
    argument = workload.input(inputs)
    return way(argument) if workload.prepares else partial(way, argument)


def _count_notes(workload: Workload, items: Iterable[Any]) -> int:
    """Do the consumer's work, but keep no notes, which would grow with the input."""
    items = iter(items)
    return sum(iter(lambda: len(workload.consume(islice(items, 256))), 0))


def time_work(workload: Workload, way: Way, inputs: Inputs, preload: list[str]) -> dict[str, Any]:
    workload.consume(_prepared(workload, way, inputs._replace(tiny=True))())
    for name in preload:
        with suppress(ImportError):  # some entries of sys.modules are only aliases
            import_module(name)
    work = _prepared(workload, way, inputs)
    gc.collect()
    gc.freeze()  # or collections would charge a contender for all the objects that its imports made
    growth, modules = watch_growth(workload.workers if inputs.scale else 0), set(sys.modules)
    cpu_before, start = _cpu_seconds(), perf_counter()
    notes = _count_notes(workload, work()) if inputs.scale else workload.consume(work())
    seconds = perf_counter() - start
    return {
        "seconds": seconds,
        "cpu_seconds": _cpu_seconds() - cpu_before,
        "growth_mib": growth(),
        "late_imports": [name for name in list(sys.modules) if name not in modules],
        "remark": workload.remark(notes) if workload.remark and not inputs.scale else None,
        "checksum": str(notes) if inputs.scale else workload.checksum(notes),
    }


def time_steady_work(workload: Workload, way: Way, inputs: Inputs) -> dict[str, Any]:
    """Time from the first item to the last. That needs no warm-up, so a tokenizer's cache starts empty."""
    times: dict[str, float] = {}

    def timed(items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            if not times:
                gc.freeze()
                times["first"] = perf_counter()
            yield item
            times["last"] = perf_counter()

    argument = workload.input(inputs)
    if inputs.scale:
        next(iter(way(argument)))  # or the memory of its imports would hide any growth
    growth = watch_growth(workload.workers if inputs.scale else 0)
    cpu_before, start = _cpu_seconds(), perf_counter()
    items = timed(way(argument))
    notes = _count_notes(workload, items) if inputs.scale else workload.consume(items)
    return {
        "seconds": times["last"] - times["first"],
        "start_seconds": times["first"] - start,
        "cpu_seconds": _cpu_seconds() - cpu_before,
        "growth_mib": growth(),
        "checksum": str(notes) if inputs.scale else workload.checksum(notes),
    }


def time_program(program: str) -> dict[str, Any]:
    """Time it in a bare interpreter, the second time, when the first has cached the bytecode."""
    lines = ["from time import perf_counter as now", "result, start = None, now()", program]
    command = [sys.executable, "-c", "\n".join([*lines, "print(now() - start, result)"])]
    for _ in range(2):
        seconds, result = subprocess.check_output(command, text=True).split()
    return {"seconds": float(seconds), "checksum": result}


def _cpu_seconds() -> float:
    """Of this process, and of the children that it has waited for."""
    return sum(os.times()[:4])


def main(row: str, way_name: str, root: str, server: str, scale: str, output: str, *preload: str) -> None:
    workload = WORKLOADS[row]
    way = next(way for way in workload.ways if way.__name__ == way_name)
    inputs = Inputs(Path(root), server, tiny=False, scale=int(scale))
    if workload.is_program:
        result = time_program(way(workload.input(inputs)))
    elif workload.is_steady:
        result = time_steady_work(workload, way, inputs)
    else:
        result = time_work(workload, way, inputs, list(preload))
    Path(output).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
