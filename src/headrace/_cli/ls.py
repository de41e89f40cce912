"""``headrace ls``: the files in folders and archives."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING, Any

from headrace._cli.arguments import add_command, add_header
from headrace._cli.output import Failures, say, say_json, size_text

if TYPE_CHECKING:
    from headrace._cli.places import Place

PATH_HELP = "a file, folder, glob or URL; it may go on inside archives"
_HELP = """list the files in a folder, an archive or a URL

List sizes and paths, in the order in which a pipeline reads them. A folder
stands for all the files below it, and an archive for its members, without what
tools leave behind, such as _SUCCESS. Each path that is printed can be given to ls
or peek. Inside an archive, a path names a member or a folder, or is a mask in
which * also matches /. A URL's query stays at the end.

examples:
  headrace ls data
  headrace ls https://example.org/corpus.tar.gz
  headrace ls -r data/corpus.tar.gz
  headrace ls data/corpus.tar.gz/extra.zip
  headrace ls --json 'data/shards/*.tar/*.jpg'
"""


def add_to(commands: Any) -> None:
    parser = add_command(commands, "ls", ls, _HELP)
    parser.add_argument("paths", nargs="+", metavar="PATH", help=PATH_HELP)
    parser.add_argument("-r", "--recursive", action="store_true", help="also open every archive found")
    add_header(parser)


def ls(arguments: Namespace) -> int:
    from headrace._cli.places import places, together

    failures = Failures()

    def show(place: Place) -> None:
        if not (place.is_named and place.is_archive()):
            size = place.source.size()
            if arguments.json:
                say_json({"path": place.path, "size": size})
            else:
                say(f"{size_text(size):>8}  {place.path}")
        if (place.is_named or arguments.recursive) and place.is_archive():
            for _, member in place.members():
                with failures:
                    show(member)

    for paths in together(arguments.paths):
        with failures:
            for place in places(*paths, headers=dict(arguments.header)):
                with failures:
                    show(place)
    return failures.status
