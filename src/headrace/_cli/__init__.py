"""The ``headrace`` command. Each subcommand is a module with ``add_to(commands)``."""

from __future__ import annotations

import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from typing import NoReturn

from headrace._cli import run
from headrace._core.errors import HeadraceError

_SUBCOMMANDS = (run,)


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See '{self.prog} --help'.\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return its exit status."""
    parser = _Parser(prog="headrace", description="Training data from URLs and archives to batches.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for subcommand in _SUBCOMMANDS:
        subcommand.add_to(commands)
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.command(arguments))
    except HeadraceError as error:
        print(f"headrace: {error}", file=sys.stderr)
        return 2
