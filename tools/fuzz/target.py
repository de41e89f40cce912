"""What a target is, and what the oracles share."""

import atexit
import warnings
from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module
from random import Random
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from headrace import HeadraceError

# Each target's module. It is imported only when asked for, so that atheris can instrument what it imports.
MODULES = {
    "tar": "tars",
    "zip": "zips",
    "remote_zip": "remote_zips",
    "gzip": "gzips",
    "codecs": "gzips",
    "split": "splits",
    "tfrecord": "tfrecords",
    "example": "tfrecords",
    "arrow": "saved",
    "mds": "saved",
    "folder": "saved",
    "parquet": "saved",
    "picture": "pictures",
    "array": "pictures",
    "audio": "clips",
    "video": "clips",
    "csv": "texts",
    "lines": "texts",
    "json": "texts",
    "tokens": "token_files",
    "tokenizer": "vocabularies",
    "answer": "answers",
    "manifest": "cache",
    "record": "cache",
    "notes": "notes",
    "samples": "samples",
    "checkpoint": "checkpoints",
    "adoption": "adoptions",
    "trainers": "trainers",
    "write": "writes",
    "index": "indexes",
    "parquet_index": "tables",
}


class Target(NamedTuple):
    """A parser under test.

    Attributes:
        seeds: Makes sound inputs.
        check: Raises on a finding. Returns whether the input was accepted and the result compared.
        reshape: Takes an input whose bytes were mutated, and that input as it was. Returns one that gets
            further, as by putting checksums right or by mutating the structure instead.
    """

    seeds: Callable[[], Iterable[bytes]]
    check: Callable[[bytes], bool]
    reshape: Callable[[bytes, bytes, Random], bytes] = lambda mutated, original, random: mutated


def load(name: str) -> Target:
    return getattr(import_module(f"tools.fuzz.{MODULES[name]}"), name.upper())


@cache
def scratch() -> TemporaryDirectory:
    """Return a folder that lasts as long as the process."""
    atexit.register((folder := TemporaryDirectory()).cleanup)
    return folder


class Mismatch(AssertionError):
    """Other data, or another verdict, than the reference's."""


def expect(found: object, expected: object) -> None:
    if found != expected:
        raise Mismatch(f"found {found!r:.600}, expected {expected!r:.600}")


class Outcome(NamedTuple):
    """What a reader gave, and whether it then ended without an error."""

    items: list[Any]
    whole: bool


def outcome(items: Iterable[Any], errors: Any = HeadraceError) -> Outcome:
    """Read ``items``. An error that is not one of ``errors`` is a finding."""
    found = []
    with warnings.catch_warnings(action="ignore"):
        try:
            for item in items:
                found.append(item)
        except MemoryError:
            raise
        except errors:
            return Outcome(found, False)
    return Outcome(found, True)


def agree(ours: Outcome, theirs: Outcome) -> bool:
    """Either may stop with an error, but neither may give what the other does not. Say if both ended."""
    count = None if ours.whole and theirs.whole else min(len(ours.items), len(theirs.items))
    expect(ours.items[:count], theirs.items[:count])
    for ended, other in (ours, theirs), (theirs, ours):
        if ended.whole:
            expect(other.items[len(ended.items) :], [])
    return ours.whole and theirs.whole
