"""``headrace write``: a pipe of the user's as shards."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from headrace._cli.arguments import add_command, count
from headrace._cli.output import say, say_json

_HELP = """write the items of a pipeline as shards

Write shards and print their paths. The suffix of PATTERN chooses the format:
.tar, .jsonl, .parquet, or .npy for tokens. After a stop, the same command goes on.

TARGET is script.py:NAME or module:NAME. NAME is a pipe, or a function that
returns one. The script's __main__ block does not run.

examples:
  headrace write train.py:pipe 'out/train-{:05}.jsonl.gz' --workers 4
  headrace write --json train.py:pipe 'out/part-{:05}.jsonl' --max-size 1GB
"""
_OPTIONS = ("max_size", "max_count", "workers", "seed", "version", "overwrite", "dtype")


def add_to(commands: Any) -> None:
    parser = add_command(commands, "write", write, _HELP)
    parser.add_argument("target", metavar="TARGET", help="script.py:NAME or module:NAME")
    parser.add_argument(
        "pattern", metavar="PATTERN", help="a path or a bucket's URL, with {:05} for the number"
    )
    parser.add_argument("--max-size", metavar="SIZE", help="the most in a shard, before compression (256MB)")
    parser.add_argument("--max-count", type=count, metavar="N", help="the most items in a shard")
    parser.add_argument(
        "--workers", type=int, metavar="N", help="how many processes write (0: only this one)"
    )
    parser.add_argument("--seed", type=int, metavar="N", help="the seed of the pipe's shuffles (0)")
    parser.add_argument(
        "--version", metavar="TEXT", help="change it when input that the pipe does not show has changed"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the shards of another job")
    parser.add_argument("--dtype", metavar="TYPE", help="the type of token ids (uint32)")


def write(arguments: Namespace) -> None:
    from headrace._cli.scripts import loaded
    from headrace._write import writing

    options = {name: value for name in _OPTIONS if (value := getattr(arguments, name)) is not None}
    with loaded(arguments.target) as pipe:
        paths = writing.write(pipe, arguments.pattern, **options)
    for path in paths:
        if arguments.json:
            say_json({"path": path})
        else:
            say(path)
