"""The argument parser, and the arguments that subcommands share."""

from __future__ import annotations

from argparse import (
    SUPPRESS,
    Action,
    ArgumentParser,
    ArgumentTypeError,
    Namespace,
    RawDescriptionHelpFormatter,
)
from collections.abc import Callable
from typing import Any, NoReturn

from headrace._cli.output import FAILED, shown

TARGET = """TARGET is script.py:NAME or module:NAME. NAME is a pipe, a Loader, or a function
that returns one and needs no arguments. The script's __main__ block does not
run, and what it prints goes to stderr."""


class Parser(ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # With abbreviations, a new flag could break a script that uses an old one.
        super().__init__(formatter_class=RawDescriptionHelpFormatter, allow_abbrev=False, **options)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        arguments, unknown = super().parse_known_args(args, namespace)
        while unknown and hasattr(arguments, "paths") and not unknown[0].startswith("-"):
            arguments.paths.append(unknown.pop(0))  # argparse takes none after a flag
        if unknown:  # here, so that the message points at the subcommand's help
            self.error(f"unrecognized arguments: {' '.join(unknown)}")
        return arguments, unknown

    def error(self, message: str) -> NoReturn:
        self.exit(FAILED, f"{self.prog}: {shown(message)}. See '{self.prog} --help'.\n")


class ShowVersion(Action):
    def __call__(self, parser: ArgumentParser, *unused: Any, **more: Any) -> None:
        from importlib.metadata import distributions

        installed = next(iter(distributions(name="headrace")), None)
        print("headrace", installed.version if installed else "(not installed)")
        parser.exit()


def add_command(
    commands: Any, name: str, command: Callable[[Namespace], int | None], text: str
) -> ArgumentParser:
    """Add a subcommand that takes ``--json``. ``text`` is a summary line, a description and the examples."""
    summary, _, rest = text.partition("\n\n")
    description, heading, examples = rest.partition("examples:\n")
    parser: ArgumentParser = commands.add_parser(
        name, help=summary, description=description, epilog=heading + examples
    )
    parser.add_argument("--json", action="store_true", default=SUPPRESS, help="print JSON, one object a line")
    parser.set_defaults(command=command)
    return parser


def add_header(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-H",
        "--header",
        action="append",
        default=[],
        type=_header,
        metavar="'NAME: VALUE'",
        help="send this with each http(s) request; repeatable",
    )


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon:
        raise ArgumentTypeError("expected a name, a colon and a value")
    return name, value


def count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)
