"""``headrace index``: build now what ``.indexed()`` would build on its first use."""

from __future__ import annotations

import os
import re
from argparse import Namespace
from collections.abc import Mapping
from time import perf_counter
from typing import Any

from headrace._cli.arguments import add_command
from headrace._cli.output import Failures, say, say_json, size_text
from headrace._core.errors import ArgumentError, NotFoundError
from headrace._insight.words import plural
from headrace._io.formats.table import FORMATS, RECORDS, formats

_HELP = """build the index that .indexed() needs

Index files now, so that a program's .indexed() finds that done. An index is for
one reader with its options: the one chosen for the files is printed. For any
other, give the program's own pipe, as script.py:NAME or module:NAME.
Every .indexed() in it is built.

examples:
  headrace index data/shards
  headrace index --as members 'https://example.org/shards/{00..01}.tar'
  headrace index --json data/reviews.jsonl.gz
  headrace index train.py:pipe
"""


def add_to(commands: Any) -> None:
    parser = add_command(commands, "index", index, _HELP)
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="a file, folder, glob, URL or script.py:NAME"
    )
    parser.add_argument(
        "--as",
        dest="kind",
        choices=_kinds(),
        metavar="KIND",
        help=f"the reader to index for: {', '.join(_kinds())}",
    )


def _kinds() -> list[str]:
    return [*(row.name for row in formats(RECORDS) if row.indexed is not None), "samples", "members"]


def index(arguments: Namespace) -> int:
    failures = Failures()
    groups = _alike(patterns := [path for path in arguments.paths if not _is_target(path)])
    for names in groups:
        with failures:  # a bucket lists a pattern at once, but names one by one
            reader = _reader_for(names, names if len(groups) > 1 else patterns, arguments.kind)
            _say(_built(*reader), arguments.json)
    for target in filter(_is_target, arguments.paths):
        with failures:
            for facts in _built_for(target):
                _say(facts, arguments.json)
    return failures.status


def _is_target(path: str) -> bool:
    return re.fullmatch(r"(?!.*://)(.*\.py|[\w.]+):[\w.]+", path) is not None and not os.path.exists(path)


def _alike(patterns: list[str]) -> list[list[str]]:
    """Return the files by their suffix, so that only one of each group has to be looked into."""
    from headrace._cli.kinds import suffix_of
    from headrace._io.archives.split import Split
    from headrace._pipes.sources.files import Files

    try:
        found = Files(patterns)._found()[0] if patterns else []
    except NotFoundError as error:
        raise NotFoundError(f"{error} Only whole files can be indexed, not those in an archive.") from None
    groups: dict[tuple[str, str], list[str]] = {}
    for name, version in found:
        names = [part for part, _ in version.parts] if isinstance(version, Split) else [name]
        groups.setdefault(suffix_of(name), []).extend(names)
    for row in formats(RECORDS):  # the reader of a saved dataset takes all of its folder
        own = [name for (suffix, _), names in groups.items() if suffix in row.suffixes for name in names]
        rest = {name for names in groups.values() for name in names}.difference(own)
        are_companions = [os.path.basename(name) in row.companions for name in rest]
        if own and any(are_companions) and (len(patterns) == 1 or all(are_companions)):
            return [own]
    return list(groups.values())


def _reader_for(names: list[str], patterns: list[str], kind: str | None) -> tuple[Any, str]:
    """Return the indexed pipe for files that are like the first of ``names``, and its code."""
    from headrace._cli.kinds import kind_of, look_for_samples, suffix_of
    from headrace._cli.places import places, together
    from headrace._io.compression.codecs import DecodedSource
    from headrace._pipes.sources.files import Files

    first = next(places(*together(names)[0]))
    if kind is None and (kind := kind_of(first)) == "members" and look_for_samples(first.members())[0]:
        kind = "samples"
    if kind not in _kinds():
        raise ArgumentError(
            f"Cannot index {first.path}: it is none of {', '.join(_kinds())}. If it is one, use --as."
        )
    steps: dict[str, Mapping[str, Any]]
    if row := FORMATS.get(kind):
        steps = (
            {"decompress": {}} if isinstance(first.content, DecodedSource) and not row.decompresses else {}
        )
        steps[row.step] = row.indexed_by_suffix.get(suffix_of(first.path)[0], row.indexed or {})
    else:
        steps = {"load_from_archive": {}} | ({"webdataset": {}} if kind == "samples" else {})
    first.content.release()
    pipe, code = Files(patterns), "hr.files(...)"
    for form, options in {**steps, "indexed": {}}.items():
        pipe = getattr(pipe, form)(**options)
        code += f".{form}({', '.join(f'{name}={value!r}' for name, value in options.items())})"
    return pipe, code


def _built_for(target: str) -> list[dict[str, Any]]:
    from headrace._cli.scripts import loaded
    from headrace._core.graph import Graph
    from headrace._loader.loader import Loader
    from headrace._pipes.map_style.indexed import Indexed

    started = perf_counter()  # a script may use its index as it is loaded
    with loaded(target) as pipe:
        graph = pipe._job.graph if isinstance(pipe, Loader) else Graph(pipe)
        nodes = [node for node in graph.nodes() if isinstance(node, Indexed) and not node._whole_files()]
        built = [_built(node, target, None if number else started) for number, node in enumerate(nodes)]
    if not built:
        raise ArgumentError(f"{target} has no .indexed() step after a reader, so there is nothing to index.")
    return built


def warmth(pipe: Any) -> tuple[int, int]:
    """Return how many files of an ``.indexed()`` step have their index, and how many there are."""
    from headrace._pipes.map_style.indexable import recognise

    plan = recognise(pipe.source_datapipe)
    parts = plan.builder(pipe._home).found(plan.origins())
    return sum(part is not None for part in parts), len(parts)


def _built(pipe: Any, code: str, started: float | None = None) -> dict[str, Any]:
    """Build the index of an ``.indexed()`` step, and return what the command says of it."""
    started = perf_counter() if started is None else started
    warm, files = warmth(pipe)
    items, entries = len(pipe), pipe._entries()
    return {
        "pipe": code,
        "files": files,
        "built": files - warm,
        "items": items,
        "size": sum(entry.bytes for entry in entries),
        "seconds": perf_counter() - started,
    }


def _say(facts: dict[str, Any], as_json: bool) -> None:
    if as_json:
        say_json(facts)
        return
    warm = facts["files"] - facts["built"]
    done = f", {warm:,} of them indexed already" if facts["built"] else ", indexed already"
    say(facts["pipe"])
    say(f"  {plural(facts['items'], 'item')} in {plural(facts['files'], 'file')}{done if warm else ''}")
    say(f"  {size_text(facts['size'])} in the cache; {facts['seconds']:.1f} s")
