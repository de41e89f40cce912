"""``headrace peek``: the first records of any file."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from headrace._cli.arguments import add_command, add_header, count
from headrace._cli.ls import PATH_HELP
from headrace._cli.output import Failures
from headrace._io.formats.table import RECORDS, formats

_HELP = """show the first records of a file, an archive or a URL

Show the first records of a file, by its kind: lines, CSV rows, JSON lines,
Parquet or Arrow rows, TFRecord examples, MDS or webdataset samples, or tokens.
Other data is described. Long values are cut, but not with --json.
Of a folder, a glob or an archive, the first files are shown. Compression is
taken off, and no more of a file is read than that takes.

examples:
  headrace peek data/reviews.jsonl.gz
  headrace peek -n 2 https://example.org/shards/00.tar
  headrace peek data/corpus.tar.gz/extra.zip/labels.csv
  headrace peek --as lines --encoding latin-1 data/names.csv
  headrace peek --json -n 100 data/reviews.jsonl.gz
"""


def add_to(commands: Any) -> None:
    parser = add_command(commands, "peek", peek, _HELP)
    parser.add_argument("paths", nargs="+", metavar="PATH", help=PATH_HELP)
    parser.add_argument(
        "-n",
        dest="count",
        type=count,
        default=5,
        metavar="N",
        help="how many files to show, and records of each (5)",
    )
    kinds = [*(row.name for row in formats(RECORDS)), "samples", "members", "bytes"]
    parser.add_argument(
        "--as",
        dest="kind",
        choices=kinds,
        metavar="KIND",
        help=f"read it as this, whatever it seems to be: {', '.join(kinds)}",
    )
    parser.add_argument(
        "--encoding", default="utf-8", metavar="NAME", help="the encoding of text with no BOM (utf-8)"
    )
    add_header(parser)


def peek(arguments: Namespace) -> int:
    from headrace._cli.places import places, together
    from headrace._cli.previews import Previews
    from headrace._pipes.readers.lines import check_text_arguments

    check_text_arguments(arguments.encoding)
    failures = Failures()
    previews = Previews(arguments, failures)
    for paths in together(arguments.paths):
        with failures:
            previews.of_each(places(*paths, headers=dict(arguments.header)))
    return failures.status
