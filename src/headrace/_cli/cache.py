"""``headrace cache``: list, verify and prune headrace's own cache."""

from __future__ import annotations

import re
import time
from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from headrace._cli.arguments import add_command
from headrace._cli.output import say, say_json, say_table, size_text
from headrace._core.errors import ArgumentError, redact
from headrace._core.settings import cache_home

if TYPE_CHECKING:
    from headrace._cache.inventory import CacheEntry

_DAMAGED = 1
_SECONDS = {"h": 3600, "d": 24 * 3600, "w": 7 * 24 * 3600}
_HELP = """list, verify or prune the cache

The cache holds downloads, unpacked and mapped files, copies, indexes and samples.
HEADRACE_HOME moves it. With no action, it is listed. Folders of your own, such
as a download's root or a dataset's, are never touched.

examples:
  headrace cache
  headrace cache verify
  headrace cache prune --older-than 30d --dry-run
"""
_LIST = """show what is in it

Show each entry's kind, size, last use and name, the least recently used first.

examples:
  headrace cache list
  headrace cache list --json
"""
_VERIFY = """read all of it, and show what is damaged

Check every entry against its recorded size and checksum. Nothing is removed.
The exit status is 1 if any is damaged.

examples:
  headrace cache verify
"""
_PRUNE = """remove what is old, damaged, or over a size

Remove unfinished work, and each entry that one of the options selects. What is
in use stays. What is removed is made again by the next run that needs it.

examples:
  headrace cache prune --older-than 30d --dry-run
  headrace cache prune --down-to 50GB
  headrace cache prune --damaged
"""


def add_to(commands: Any) -> None:
    actions = add_command(commands, "cache", list_, _HELP).add_subparsers(title="actions", metavar="ACTION")
    add_command(actions, "list", list_, _LIST)
    add_command(actions, "verify", verify, _VERIFY)
    add = add_command(actions, "prune", prune, _PRUNE).add_argument
    add("--older-than", type=_age, metavar="AGE", help="select what was not used for so long: 12h, 30d, 8w")
    add(
        "--down-to",
        type=_size,
        metavar="SIZE",
        help="select the least recently used, until so much is left: 50GB",
    )
    add("--damaged", action="store_true", help="select what verify would report")
    add("--all", action="store_true", help="select everything")
    add("--dry-run", action="store_true", help="show what would be removed, and remove nothing")


def _age(text: str) -> float:
    # There is no m: one who meant months and got minutes would lose everything.
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?)([hdw])", text)):
        raise ArgumentTypeError(f"expected hours, days or weeks, such as 12h, 30d or 8w, not {text!r}")
    return _above_zero(float(found[1]) * _SECONDS[found[2]])


def _size(text: str) -> int:
    from headrace._cache.copies.copies import byte_count

    try:
        size = byte_count(text, "it")
    except ArgumentError:
        size = None
    if size is None or (size and not text.rstrip()[-1].isalpha()):
        raise ArgumentTypeError(f"expected a size with its unit, such as 50GB or 2GiB, not {text!r}")
    return int(_above_zero(size))


def _above_zero(number: float) -> float:
    if not number:
        raise ArgumentTypeError("that would remove everything. If that is meant, use --all")
    return number


def list_(arguments: Namespace) -> None:
    found = _entries()
    _show(found, arguments.json, f"{_total(found)} in {cache_home()}.")


def verify(arguments: Namespace) -> int:
    from headrace._cache.inventory import damaged

    with _with_progress(_entries()) as found:
        faults = list(damaged(found))
    for entry, fault in faults:
        if arguments.json:
            say_json(_facts(entry) | {"fault": fault})
        else:
            say(f"{entry.path}: {fault}.")
    if not arguments.json:
        verdict = f"{len(faults):,} damaged. To remove them: headrace cache prune --damaged"
        say(f"Checked {_total(found)} in {cache_home()}: {verdict if faults else 'all sound.'}")
    return _DAMAGED if faults else 0


def prune(arguments: Namespace) -> None:
    from headrace._cache import inventory

    if arguments.all and (arguments.older_than or arguments.down_to or arguments.damaged):
        raise ArgumentError(
            "--all removes everything, so it cannot go with a selection. Give one or the other."
        )
    found = _entries()
    if arguments.dry_run:
        found = [entry._replace(remove=lambda: True) for entry in found]
    with _with_progress(found, shown=arguments.damaged) as found:
        removed = inventory.prune(
            found,
            verify=arguments.damaged,
            older_than=arguments.older_than,
            down_to=arguments.down_to,
            everything=arguments.all,
        )
    gone = {entry.path for entry in removed}
    left = _total([entry for entry in found if entry.path not in gone])
    summary = f"{'Would remove' if arguments.dry_run else 'Removed'} {_total(removed)}, leaving {left}."
    if not (arguments.all or arguments.older_than or arguments.down_to or arguments.damaged):
        summary += " To remove more than unfinished work, see --help."
    _show(removed, arguments.json, summary)


def _entries() -> list[CacheEntry]:
    from headrace._cache import inventory
    from headrace._index import folders

    found = inventory.entries(cache_home()) + folders.entries(cache_home())
    return sorted(found, key=lambda entry: entry.used)


@contextmanager
def _with_progress(found: list[CacheEntry], shown: bool = True) -> Iterator[list[CacheEntry]]:
    """Give the entries, changed so that verifying one advances a progress bar."""
    from headrace._cache.downloads.progress import progress

    def check(entry: CacheEntry) -> str | None:
        try:
            return entry.verify()
        finally:
            advance(entry.bytes)

    if not shown:
        yield found
        return
    with progress("Verifying", 0, sum(entry.bytes for entry in found)) as advance:
        yield [entry._replace(verify=partial(check, entry)) for entry in found]


def _facts(entry: CacheEntry) -> dict[str, Any]:
    return {
        "kind": entry.kind,
        "name": redact(entry.name),
        "path": entry.path,
        "size": entry.bytes,
        "used": entry.used,
        "unfinished": entry.is_unfinished,
    }


def _show(found: Sequence[CacheEntry], as_json: bool, summary: str) -> None:
    if as_json:
        for entry in found:
            say_json(_facts(entry))
        return
    rows = []
    for entry in found:
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.used))
        state = " (unfinished)" if entry.is_unfinished and entry.name != "unfinished" else ""
        rows.append((entry.kind, size_text(entry.bytes), used, redact(entry.name) + state))
    say_table(rows, numbers=[1])
    say(summary)


def _total(found: Sequence[CacheEntry]) -> str:
    size = size_text(sum(entry.bytes for entry in found))
    return f"{len(found):,} {'entry' if len(found) == 1 else 'entries'} ({size})"
