"""Archives that were cut into parts. An input chooses the archive, the names, a part to lose, and their size."""

import gzip
import shutil
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from support.samples.archives import tar_of, zip_of

import headrace as hr
from tools.fuzz.target import Target, expect, outcome, scratch

_MEMBERS = {f"{n}.txt": b"%d" % n * 200 * n for n in range(1, 5)}
_TAR = tar_of(_MEMBERS)
_ARCHIVES = [("a.tar", _TAR), ("a.tar.gz", gzip.compress(_TAR, 0, mtime=0)), ("a.zip", zip_of(_MEMBERS, 0))]
_ENDINGS = [
    lambda n: f".a{chr(ord('a') + n)}",
    lambda n: f".{n:02}",
    lambda n: f".{n + 1:03}",
    lambda n: f"-part{n + 1}",
]


def check(data: bytes) -> bool:
    """With all its parts it must be read. With one lost, it must be refused, unless that was only padding."""
    if len(data) < 5:
        return False
    (name, content), ending = _ARCHIVES[data[0] % len(_ARCHIVES)], _ENDINGS[data[1] % len(_ENDINGS)]
    size = 512 + 256 * (data[3] % 32) + data[4] * (data[4] % 2)  # often round, and so at the headers of a tar
    parts = list(pairwise([*range(0, len(content), size), len(content)]))
    if len(parts) < 2 or (len(parts) == 2 and data[2] == 0 and ending(1)[-1].isdigit()):
        return False  # one numbered file that reads as a whole archive is taken for one
    shutil.rmtree(folder := Path(scratch().name, "parts"), ignore_errors=True)
    folder.mkdir()
    for number, (start, stop) in enumerate(parts):
        if number != data[2]:
            (folder / f"{name}{ending(number)}").write_bytes(content[start:stop])
    found = outcome(hr.files(folder).load_from_archive().read_from_stream().map(lambda pair: pair[1]))
    may_lack_part_0 = name == "a.tar" and ending(0).endswith("1") and size % 512 == 0
    if found.whole or (data[2] >= len(parts) and not may_lack_part_0):
        expect(found, (list(_MEMBERS.values()), True))
    return found.whole


def seeds() -> Iterator[bytes]:
    return (bytes([archive, ending, 99, 1, 1]) for archive in range(3) for ending in range(4))


SPLIT = Target(seeds, check)
