"""``headrace get``: ``hr.download`` from a shell."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from typing import Any

from headrace._cli.arguments import add_command, add_header
from headrace._cli.output import Failures, say, say_json
from headrace._core.errors import ArgumentError, redact

_HELP = """download files, verified and resumable, and print their paths

Download each URL and print the file's path. An interrupted download goes on
where it stopped, and a file that is in place is fetched again only if it has
changed. A program finds it with hr.download() and the same URL and digest.

examples:
  headrace get https://example.org/corpus.tar.gz
  headrace get https://example.org/abc.txt --md5 900150983cd24fb0d6963f7d28e17f72
  headrace get 'https://example.org/shards/{00..01}.tar' -o downloads
  headrace get https://example.org/abc.txt --mirror https://example.org/mirror
"""


def add_to(commands: Any) -> None:
    parser = add_command(commands, "get", get, _HELP)
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="URL",
        help="http(s), s3:// and so on; it may hold a range, such as {00..15}, and a store's may be a glob",
    )
    for flag in ("--sha256", "--md5"):
        parser.add_argument(
            flag, action="append", metavar="HEX", help="the digest; repeat it for each URL, in order"
        )
    parser.add_argument(
        "--mirror", action="append", metavar="URL", help="a base URL that has the same file names; repeatable"
    )
    add_header(parser)
    parser.add_argument("-o", "--output", metavar="FOLDER", help="keep the files here, not in the cache")


def get(arguments: Namespace) -> int:
    from headrace._io.patterns import expand_braces
    from headrace._pipes.sources.download import download

    urls = [url for pattern in arguments.paths for url in expand_braces(pattern)]
    options: dict[str, Any] = {name: _by_url(urls, name, vars(arguments)[name]) for name in ("sha256", "md5")}
    options |= {
        "mirrors": arguments.mirror or (),
        "root": arguments.output,
        "headers": dict(arguments.header),
    }
    download(urls, **options)  # refuses a bad digest or a clash of names before anything is fetched
    failures = Failures()
    for url in urls:
        with failures:
            for path in download(url, **options):
                if arguments.json:
                    say_json({"url": redact(url), "path": path, "size": os.path.getsize(path)})
                else:
                    say(path)
                sys.stdout.flush()  # the next may take hours
    return failures.status


def _by_url(urls: list[str], name: str, digests: list[str] | None) -> dict[str, str] | None:
    if digests is None:
        return None
    if len(digests) != len(urls):
        raise ArgumentError(
            f"Give one --{name} for each URL, in the same order: there are {len(digests)} for {len(urls)}."
        )
    return dict(zip(urls, digests, strict=True))
