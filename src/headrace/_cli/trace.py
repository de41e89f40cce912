"""``headrace trace``: where the samples of a job's steps came from."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING, Any

from headrace._cli.arguments import TARGET, add_command, count
from headrace._cli.checkpoint_files import checkpoints_in
from headrace._cli.output import complain, say, say_json, say_table
from headrace._core.errors import CheckpointError, redact

if TYPE_CHECKING:
    from headrace._insight.trace.links import Origin

_HELP = f"""show the files and lines of the steps after a checkpoint

Make the items that follow a checkpoint again, for all of its ranks, and show
where each sample came from. With --file, show only the steps that saw that.

{TARGET}
Name a Loader if the job had uneven= or steps_per_epoch=.

CHECKPOINT is a JSON file that holds Loader.state_dict(), or a trainer's folder,
as for state. Steps count from 0 there.

examples:
  headrace trace train.py:pipe step-1000.json --skip 234
  headrace trace train.py:pipe step-1000.json --count 500 --file 07.jsonl.gz --place 812
"""


def add_to(commands: Any) -> None:
    parser = add_command(commands, "trace", trace, _HELP)
    parser.add_argument("target", metavar="TARGET", help="script.py:NAME or module:NAME")
    parser.add_argument(
        "checkpoint", metavar="CHECKPOINT", help="a JSON file or a trainer's folder, of any rank"
    )
    parser.add_argument("--skip", type=int, default=0, metavar="N", help="pass over so many steps first (0)")
    parser.add_argument("--count", type=count, default=1, metavar="N", help="how many steps to trace (1)")
    parser.add_argument(
        "--file", metavar="NAME", help="show only what is from this file; the end of its path is enough"
    )
    parser.add_argument("--place", metavar="PLACE", help="with --file, show only this line, row or member")


def trace(arguments: Namespace) -> None:
    from headrace._cli.scripts import loaded
    from headrace._insight.trace.tracing import traced

    (_, states), *others = checkpoints_in(arguments.checkpoint)
    if others:
        raise CheckpointError(
            f"{arguments.checkpoint} holds the checkpoints of {1 + len(others)} loaders. Save the one to trace in "
            "a file of its own."
        )
    state = states if states[1:] else states[0]
    with loaded(arguments.target) as pipe:
        results = traced(pipe, state, arguments.skip, arguments.count, arguments.file, arguments.place)
        found = [(each.step, each.rank, list(map(_public, each.origins))) for each in results]
    for step, rank, origins in found:
        if arguments.json:
            say_json({"step": step, "rank": rank, "origins": [origin._asdict() for origin in origins]})
        else:
            say(f"==> step {step}, rank {rank} <==")
            say_table(list(map(_cells, origins)))
    if not found:
        complain("None of those steps saw that." if arguments.file else "The pipe gives no such step.")


def _public(origin: Origin) -> Origin:
    return origin._replace(file=origin.file and redact(origin.file))


def _cells(origin: Origin) -> list[str]:
    source = [origin.file, None if origin.place is None else f"{origin.unit} {origin.place}"]
    where = ", ".join(filter(None, source))
    if origin.hidden_by:
        where = f"perhaps {where}: " * bool(where) + f"{origin.hidden_by} hides the link"
    row = [] if origin.row is None else [f"row {origin.row}"]
    span = [] if origin.span is None else [f"tokens {origin.span[0]}:{origin.span[1]}"]
    return [*row, *span, where or "no file"]
