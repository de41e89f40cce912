"""A workload's input, at full size, enlarged, or as a miniature to warm up on."""

from __future__ import annotations

import gzip
import hashlib
import tarfile
import tempfile
import zipfile
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from benchmarks.enlarging import write_enlarged

MINIATURE_RECORDS = 20


class Remote(NamedTuple):
    url: str
    sha256: str
    path: Path
    """Where a contender with no cache of its own may save it, in an empty folder."""


class Inputs(NamedTuple):
    root: Path
    """Holds ``full``, the fixtures, and ``tiny``, their miniatures."""
    server: str
    tiny: bool
    scale: int = 0
    """If not 0, how many times the full size. Files are then made anew, alike at every scale."""

    def count(self, full: int) -> int:
        return min(full, 100) if self.tiny else full * (self.scale or 1)

    def file(self, name: str) -> str:
        """Return the path of a fixture, which is now in the page cache."""
        path = self.root / "full" / name
        if self.tiny:
            path, full = self.root / "tiny" / name, path
            path.parent.mkdir(parents=True, exist_ok=True)
            _write_miniature(full, path)
        elif self.scale:
            path, full = self.root / "enlarged" / str(self.scale) / name, path
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                write_enlarged(full, path, self.scale)
        with path.open("rb") as file:
            while file.read(1 << 16):
                pass
        return str(path)

    def remote(self, name: str, times: int = 1) -> Remote:
        """Return the URL of a fixture's bytes, repeated ``times`` over."""
        path, digest = Path(self.file(name)), hashlib.sha256()
        for _ in range(times):
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        url = f"{self.server}/{times}/{path.relative_to(self.root).as_posix()}"
        return Remote(url, digest.hexdigest(), Path(tempfile.mkdtemp(), path.name))


def _write_miniature(source: Path, target: Path) -> None:
    """Copy the first members or lines, in the same format."""
    compressed = source.suffix == ".gz"
    if ".tar" in source.suffixes:
        with tarfile.open(source) as old, tarfile.open(target, "w:gz" if compressed else "w") as new:
            for member in islice(old, MINIATURE_RECORDS):
                new.addfile(member, old.extractfile(member))
    elif source.suffix == ".zip":
        with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
            for info in old.infolist()[:MINIATURE_RECORDS]:
                new.writestr(info.filename, old.read(info), info.compress_type)
    else:
        opener = gzip.open if compressed else open
        with opener(source, "rb") as old, opener(target, "wb") as new:
            new.writelines(islice(old, MINIATURE_RECORDS))
