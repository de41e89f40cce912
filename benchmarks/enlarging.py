"""A fixture many times over, in the same format, made quickly. Each copy of an archive has its own folder."""

from __future__ import annotations

import copy
import shutil
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

TAR_END = bytes(1024)


def write_enlarged(source: Path, target: Path, times: int) -> None:
    with target.open("wb") as file:
        if ".tar" in source.suffixes:
            file.writelines(_tar(source, times))
        elif source.suffix == ".zip":
            _write_zip(source, file, times)
        else:  # gzip members may follow one another, as lines may
            for _ in range(times):
                with source.open("rb") as original:
                    shutil.copyfileobj(original, file, 1 << 20)


def _tar(source: Path, times: int) -> Iterator[bytes]:
    from isal import igzip

    compressed = source.suffix == ".gz"
    archive = igzip.decompress(source.read_bytes()) if compressed else source.read_bytes()

    def part(number: int) -> bytes:
        data = _in_folder(archive, f"{number}/".encode()) if number < times else TAR_END
        return igzip.compress(data, 1) if compressed else data

    with ThreadPoolExecutor(2) as threads:  # isal releases the GIL
        yield from (threads.map if compressed else map)(part, range(times + 1))


def _in_folder(archive: bytes, folder: bytes) -> bytearray:
    """Return the members of a tar with short names, renamed, without its end."""
    data, at = bytearray(archive), 0
    while data[at]:
        data[at : at + 100] = (folder + data[at : at + 100])[:100]
        data[at + 148 : at + 154] = b"%06o" % (int(data[at + 148 : at + 154], 8) + sum(folder))
        size = int(data[at + 124 : at + 135], 8)
        at += 512 + size + -size % 512
    del data[at:]
    return data


def _write_zip(source: Path, file: BinaryIO, times: int) -> None:
    """The members are copied as they are compressed, and ``zipfile`` adds the directory."""
    data = source.read_bytes()
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(file, "w") as new:
        for number in range(times):
            for original in old.infolist():
                start = original.header_offset + len(original.FileHeader())
                info = copy.copy(original)
                info.filename, info.header_offset = f"{number}/{info.filename}", file.tell()
                file.write(info.FileHeader() + data[start : start + info.compress_size])
                new.filelist.append(info)
        new.start_dir = file.tell()
