"""Mosaic shards as records, also in the folders that ``MDSWriter`` writes."""

from __future__ import annotations

import pickle
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from headrace._core.cursor import Run
from headrace._core.errors import ReadError
from headrace._core.parts import WHOLE, Part
from headrace._core.pipe import IterDataPipe
from headrace._io.formats.mds.shards import UNREADABLE_CODECS, Samples, Shard, content_of
from headrace._io.formats.table import CODEC, formats
from headrace._io.streams.source import Source
from headrace._pipes.readers.decoding import decode_by_extension
from headrace._pipes.readers.rows import Blocks
from headrace._pipes.readers.saved_folders import Folder, FolderReader, SavedFolders, read_manifest

if TYPE_CHECKING:
    from headrace._index.formats.base import Format


class MdsParser(FolderReader):
    """Yields a dict for each sample of each Mosaic shard, compressed or not, as ``MDSWriter`` wrote it.

    Only ``columns`` are decoded, and ``return_path`` yields ``(name, dict)``. JPEG and PNG images stay bytes. A
    ``pkl`` column may hold only plain data, unless ``allow_pickle`` loads any pickle, **which can run any
    code**. Brotli and Snappy are refused.

    If ``hr.files`` gives it a folder unfiltered, a shard that is there both compressed and not is read once.
    One that ``index.json`` names but is missing is an error, and so is one that it does not name.

    >>> about = b'{"format": "mds", "version": 2, "column_names": ["n"], '
    >>> about += b'"column_encodings": ["uint8"], "column_sizes": [1]}'
    >>> numbers = 2, 16 + len(about), 17 + len(about), 18 + len(about)
    >>> _ = Path("a.mds").write_bytes(b"".join(n.to_bytes(4, "little") for n in numbers) + about + b"\\7\\5")
    >>> list(hr.files("a.mds").parse_mds())
    [{'n': 7}, {'n': 5}]
    """

    _unit = "sample"

    def __init__(
        self,
        source_datapipe: IterDataPipe[Any],
        columns: str | Iterable[str] | None = None,
        *,
        return_path: bool = False,
        allow_pickle: bool = False,
    ) -> None:
        super().__init__(source_datapipe, columns, return_path=return_path)
        self.allow_pickle = allow_pickle

    def _folders(self, run: Run | None) -> SavedFolders:
        return _ShardFolders(self.source_datapipe, run)

    def _blocks(self, name: str, source: Source, position: int | None, part: Part | None) -> Blocks:
        shard = Shard(content_of(source, self._limits), self._limits, name)
        samples = Samples(name, shard.stored, self.columns, partial(_unpickle, self.allow_pickle))
        own = (part or WHOLE).of(shard.count)
        return shard.blocks(samples, position or own.start, own.stop)

    def _index_format(self) -> Format:
        from headrace._index.formats.mds import Shards

        return Shards(self.columns, self.return_path, partial(_unpickle, self.allow_pickle), self._limits)


def _unpickle(is_trusted: bool, data: bytes) -> Any:
    try:
        return pickle.loads(data) if is_trusted else decode_by_extension("pickle", data)
    except ImportError:
        raise
    except Exception as error:  # a bad pickle can raise anything
        advice = "; if you trust it to run any code, use .parse_mds(allow_pickle=True)"
        raise ValueError(f"it was not unpickled ({error}){'' if is_trusted else advice}") from error


@dataclass
class _File:
    basename: str


@dataclass
class _Entry:
    format: Literal["mds"]
    raw_data: _File


@dataclass
class _Index:
    shards: list[_Entry]


class _ShardFolders(SavedFolders):
    """``index.json`` names the shards. ``StreamingDataset`` decompresses each beside itself."""

    def __init__(self, files: Iterable[Any], run: Run | None = None) -> None:
        super().__init__(files, run)
        # Of the forms that a shard has, the first of these is read.
        self._suffixes = ["", *(each for row in formats(CODEC) for each in row.suffixes), *UNREADABLE_CODECS]
        self._named: dict[str, set[str]] = {}
        self._seen: dict[str, str] = {}

    def _judge(self, folder: str, base: str, source: Source, files: Folder | None) -> bool | str:
        if base == "index.json":
            for shard in sorted(self._shards_in(folder, files)) if files else ():
                self.require(folder + base, [shard + suffix for suffix in self._suffixes])
            return False
        shard = re.sub(r"(?<=\.mds)\.\w+$", "", base)
        forms = [shard + suffix for suffix in self._suffixes]
        if files is None:  # as in an archive, where only what came before can tell
            first = self._seen.setdefault(folder + shard, base)
        elif "index.json" in files and not (base in forms and shard in self._shards_in(folder, files)):
            raise ReadError(
                f"{folder}{base} is not among the shards that index.json names. "
                "Move it, or name the files to read by a pattern such as *.mds."
            )
        else:
            first = next((form for form in forms if form in files), base)
        return first == base or f"is another form of {first}"

    def _shards_in(self, folder: str, files: Folder) -> set[str]:
        if folder not in self._named:
            index = read_manifest(files["index.json"](), _Index)
            self._named[folder] = {entry.raw_data.basename for entry in index.shards}
        return self._named[folder]
