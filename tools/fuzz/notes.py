"""The cache's small files, as whole jobs meet them. An input is a byte that chooses a file, and its content.

They are histories, origins, unfinished downloads' notes, copies' headers, ledgers, listings, labels and adopted
code. Whatever one holds, a job gives the right data, or a ``HeadraceError``.
"""

import atexit
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from random import Random
from unittest.mock import patch

import fsspec
from support.servers.server import Cut, Server
from support.unpickling import no_unpickling

import headrace as hr
from headrace._cache.copies.copy_files import HEADER_BYTES
from headrace.datapipes.iter import IterableWrapper
from tools.fuzz.documents import changed
from tools.fuzz.target import Outcome, Target, expect, outcome, scratch

_CONTENT = b"the content"
_VARYING = re.compile(rb"[0-9a-f]{32,}|\d{7,}|(?<=127.0.0.1:)\d+")  # keys, times, checksums and the port


def _copied(source: Path, target: Path) -> None:
    shutil.copy(source, target)


def _sections(url: str):
    cached = IterableWrapper([url]).on_disk_cache(filepath_fn=lambda _: str(_work() / "a.txt"))
    return cached.read_from_http().end_caching("wb", same_filepath_fn=True)


_JOBS = {
    "download": hr.download,
    "root": lambda url: hr.download(url, root=_work() / "root"),
    "unfinished": hr.download,
    "copy": lambda url: hr.files(url, cache=True),
    "listing": lambda url: hr.files("memory://fuzz/*.txt", cache=True),
    "adopted": lambda url: hr.download(url).cached_map(_copied, version=1),
    "label": _sections,
}


def _work() -> Path:
    return Path(scratch().name, "work")


@cache
def _served():
    atexit.register((stack := ExitStack()).close)
    return stack.enter_context(Server()).add("a.txt", _CONTENT)


@contextmanager
def _home() -> Iterator[None]:
    """Begin an empty cache, with no extended attributes, so that all its notes are files."""
    shutil.rmtree(_work(), ignore_errors=True)
    fsspec.filesystem("memory").pipe("/fuzz/a.txt", _CONTENT)
    with (
        patch.dict(os.environ, HEADRACE_HOME=str(_work()), HEADRACE_RETRIES="0"),
        patch("os.setxattr", side_effect=OSError, create=True),
    ):
        yield


def _read(job: str) -> Iterator[bytes]:
    for item in _JOBS[job](_served().url):
        yield item[1].read() if isinstance(item, tuple) else Path(item).read_bytes()


@cache
def _notes() -> list[tuple[str, Path, bytes]]:
    """Run each job, and keep what it has stored. Return the notes, each with its job and its path."""
    found = []
    for job in _JOBS:
        with _home():
            if job == "adopted":
                with patch("headrace._cache.derived.adoption.key_with_code", lambda _, key, *a, **k: key):
                    list(_read(job))
            with patch.object(_served(), "always", Cut(4) if job == "unfinished" else None):
                outcome(_read(job))
        files = {path: path.read_bytes() for path in _work().rglob("*") if path.is_file()}
        notes = [(job, path, data) for path, data in files.items() if data.startswith((b"{", b"headrace-"))]
        found += sorted(notes, key=lambda note: re.findall(rb'"[a-z_]+":', note[2]))
        _work().rename(_work().with_name(job))
    return found


def _stand_ins(sound: bytes) -> dict[bytes, bytes]:
    """Some values differ in each run, so inputs have stand-ins for them."""
    return {value: b"7007%02d" % number for number, value in enumerate(_VARYING.findall(sound))}


@no_unpickling()
def check(data: bytes) -> bool:
    if not data:
        return False
    job, path, sound = _notes()[data[0] % len(_notes())]
    values = {stand_in: value for value, stand_in in _stand_ins(sound).items()}
    note = re.sub(rb"7007\d\d", lambda found: values.get(found[0], found[0]), data[1:])
    with _home():
        shutil.copytree(_work().with_name(job), _work())
        path.unlink()
        path.write_bytes(note.ljust(HEADER_BYTES) + _CONTENT if sound.endswith(_CONTENT) else note)
        with patch.dict(os.environ, HEADRACE_OFFLINE="1"):
            offline = outcome(_read(job))
        expect(set(offline.items) - {_CONTENT}, set())
        online = outcome(_read(job))
        expect(online, Outcome([_CONTENT] * online.whole, online.whole))
        expect(online.whole or job == "root", True)  # a changed origin says that the file is another URL's
    return online.whole


def seeds() -> Iterator[bytes]:
    for number, (_, _, sound) in enumerate(_notes()):
        note = _VARYING.sub(lambda found, sound=sound: _stand_ins(sound)[found[0]], sound)
        yield bytes([number]) + note.removesuffix(_CONTENT).rstrip(b" ")


def reshape(mutated: bytes, original: bytes, random: Random) -> bytes:
    return original[:1] + changed(mutated[1:], original[1:], random)


NOTES = Target(seeds, check, reshape)
