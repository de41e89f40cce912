"""``headrace explain`` and ``headrace profile``: the library's two reports, on a pipe of the user's."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING, Any

from headrace._cli.arguments import TARGET, add_command, count
from headrace._cli.output import say, say_json

if TYPE_CHECKING:
    from headrace._insight.render.report import Report

_EXPLAIN = f"""show the plan of a pipeline, and its mistakes

Show the steps of a pipeline, their lengths, where it is sharded, its buffers
and caches, and what a resume reads again. No data is read.

{TARGET}

examples:
  headrace explain train.py:pipe
  headrace explain train.py:pipe --workers 8 --world-size 2
  headrace explain --json train:make_loader
"""
_PROFILE = f"""run a pipeline, and show where the time goes

Run a pipeline, and show each step's own time, the bottleneck and what to try.
It ends with the epoch, or at the first limit. With none, that is 10 seconds.

{TARGET}

examples:
  headrace profile train.py:pipe
  headrace profile train.py:make_loader --seconds 30 --html profile.html
  headrace profile --json --items 100 train.py:pipe
"""


def add_to(commands: Any) -> None:
    plan = add_command(commands, "explain", explain, _EXPLAIN)
    plan.add_argument(
        "--workers", type=int, metavar="N", help="plan for so many workers on each rank; not for a Loader"
    )
    plan.add_argument(
        "--world-size", type=count, metavar="N", help="plan for so many ranks; not for a Loader"
    )
    times = add_command(commands, "profile", profile, _PROFILE)
    times.add_argument("--items", type=count, metavar="N", help="stop after so many items")
    times.add_argument("--seconds", type=float, metavar="S", help="stop after so long")
    for parser in (plan, times):
        parser.add_argument("target", metavar="TARGET", help="script.py:NAME or module:NAME")
        parser.add_argument("--html", metavar="FILE", help="also save the report as one HTML page")


def explain(arguments: Namespace) -> None:
    from headrace._cli.scripts import loaded
    from headrace._insight.explain import explaining

    with loaded(arguments.target) as pipe:
        report = explaining.explain(pipe, workers=arguments.workers, world_size=arguments.world_size)
    _give(report, arguments)


def profile(arguments: Namespace) -> None:
    from headrace._cli.scripts import loaded
    from headrace._insight.profile import profiling

    with loaded(arguments.target) as pipe:
        report = profiling.profile(pipe, items=arguments.items, seconds=arguments.seconds)
    _give(report, arguments)


def _give(report: Report, arguments: Namespace) -> None:
    try:
        if arguments.html is not None:
            report.save(arguments.html)
    finally:  # a long run is not lost to a wrong folder
        if arguments.json:
            say_json(report.to_dict())
        else:
            for line in str(report).split("\n"):
                say(line)
