"""``headrace run``: Python, with headrace standing in for TorchData 0.9."""

from __future__ import annotations

import os
import sys
from argparse import REMAINDER, Namespace
from types import TracebackType
from typing import Any

from headrace._core.errors import ArgumentError, NotFoundError


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "run",
        usage="%(prog)s [-h] (SCRIPT | -m MODULE) [ARGUMENT ...]",
        help="run a program written for TorchData 0.9",
        description="Run a Python program with torchdata.datapipes and torchdata.dataloader2 resolving to\n"
        "headrace. The output and the exit status are the program's.",
        epilog="examples:\n  headrace run train.py --epochs 3\n  headrace run -m train --epochs 3",
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module, as python -m does")
    parser.add_argument("program", nargs=REMAINDER, help="the script or module, and its own arguments")
    parser.set_defaults(command=run)


def run(arguments: Namespace) -> int:
    import runpy

    from headrace import compat

    argv = arguments.program[arguments.program[:1] == ["--"] :]
    if not argv:
        raise ArgumentError("run needs a script, as in: headrace run train.py --epochs 3")
    sys.argv[:] = argv
    if not sys.flags.safe_path:
        sys.path[0] = os.getcwd() if arguments.is_module else os.path.dirname(os.path.realpath(argv[0]))
    compat.install()
    _check_found(argv[0], arguments.is_module)
    try:
        if arguments.is_module:
            runpy.run_module(argv[0], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(argv[0], run_name="__main__")
    except Exception as error:
        frames = _from_the_program(error.__traceback__)
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 1
    return 0


def _check_found(name: str, is_module: bool) -> None:
    from importlib.util import find_spec

    if is_module and (name.startswith(".") or find_spec(name.partition(".")[0]) is None):
        raise NotFoundError(f"cannot run {name}: no module has that name.")
    if not is_module and not os.path.exists(name):
        raise NotFoundError(f"cannot run {name}: no such file. For a module, use -m.")


def _from_the_program(frames: TracebackType | None) -> TracebackType | None:
    while frames is not None and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
        frames = frames.tb_next
    return frames
