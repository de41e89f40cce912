"""Arrow IPC files as records, also in the folders that Hugging Face ``datasets`` writes."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from headrace._core.cursor import Run
from headrace._core.errors import ArgumentError, ReadError
from headrace._core.parts import Part
from headrace._core.traits import Replay
from headrace._io.compression.codecs import codec_of
from headrace._io.formats.arrow.rows import ArrowFile
from headrace._io.formats.table import FORMATS
from headrace._io.streams.source import Source
from headrace._pipes.readers.rows import Blocks
from headrace._pipes.readers.saved_folders import Folder, FolderReader, SavedFolders, read_manifest

if TYPE_CHECKING:
    from headrace._index.formats.base import Format

_CACHE = re.compile(r"cache-[\da-f]{16}.*\.arrow|tmp\w{8}")  # the second is one that was not finished
_SHARD = re.compile(r"data-\d+-of-(\d+)\.arrow")


class ArrowParser(FolderReader):
    """Yields a dict for each row of each Arrow IPC stream or file, or ``(name, dict)``, with only ``columns``.

    Its rows, ``return_path`` and partition columns are those of ``parse_parquet``. Values come as they are
    stored, so a ``ClassLabel`` is its number. A stream without its end marker counts as truncated.

    Of a folder that ``save_to_disk`` of ``datasets`` wrote, it reads the files that ``load_from_disk`` would,
    if ``hr.files`` gives it that folder unfiltered. A missing shard is an error, and so is a folder of several
    splits.

    >>> import pyarrow, pyarrow.feather
    >>> pyarrow.feather.write_feather(pyarrow.table({"n": [1, 2], "s": ["a", "b"]}), "a.arrow")
    >>> list(hr.files("a.arrow").parse_arrow(["s"]))
    [{'s': 'a'}, {'s': 'b'}]
    """

    _traits = FolderReader._traits._replace(
        replay=Replay("bounded", "the current batch, and earlier headers")
    )
    _needs = "pyarrow", "parse_arrow"

    def _folders(self, run: Run | None) -> SavedFolders:
        return _DatasetFolders(self.source_datapipe, run)

    def _finds_parts_of(self, source: Source) -> bool:
        return source.rewindable and not codec_of(source)

    def _blocks(self, name: str, source: Source, position: int | None, part: Part | None) -> Blocks:
        file = ArrowFile(source, self.columns, self._limits, name)
        rows = None if part is None else part.of(file.count())
        first, stop = (0, None) if rows is None else (rows.start, rows.stop)
        return file.blocks(position or first, stop)

    def _index_format(self) -> Format:
        from headrace._index.formats.arrow import ArrowTables

        return ArrowTables(self.columns, self.return_path, self._limits)


@dataclass
class _File:
    filename: str


@dataclass
class _State:
    _data_files: list[_File]
    _indices_data_files: list[_File] | None = None


@dataclass
class _Splits:
    splits: list[str] | dict[str, Any] | None = None


class _DatasetFolders(SavedFolders):
    """``state.json`` names the data. Beside it may be results of ``map`` and the shards of an earlier save."""

    def __init__(self, files: Iterable[Any], run: Run | None = None) -> None:
        super().__init__(files, run)
        self._named: dict[str, set[str]] = {}
        self._saves: dict[str, set[str]] = {}  # how many shards each save had; "" for other Arrow files
        # Before any row is given, and where skip_errors cannot pass over it.
        for folder, listed in self.listed.items():
            if "dataset_dict.json" in listed:
                _refuse_splits(folder, listed["dataset_dict.json"]())
            elif "dataset_info.json" in listed and "state.json" not in listed:
                _refuse_cached_splits(folder, listed)

    def _judge(self, folder: str, base: str, source: Source, files: Folder | None) -> bool | str:
        if base == "dataset_dict.json":
            _refuse_splits(folder, source)
        elif base == "state.json" and files:
            for name in sorted(self._data_in(folder, files)):
                self.require(folder + base, [name])
        if base in FORMATS["arrow"].companions:
            return False
        if files and "state.json" in files:
            if base in self._data_in(folder, files):
                return True
            if _CACHE.fullmatch(base) or _SHARD.fullmatch(base):
                return "is left over, and not among the files that state.json names"
            raise ReadError(
                f"{folder}{base} is not among the files that state.json names. "
                "Move it, or name the files to read by a pattern such as data-*.arrow."
            )
        if files and folder not in self._saves:
            others = (name for name in files if name.endswith(".arrow") and not _CACHE.fullmatch(name))
            self._saves[folder] = {shard[1] if shard else "" for shard in map(_SHARD.fullmatch, others)}
        if base.endswith(".arrow") and _CACHE.fullmatch(base):
            return True if files and not self._saves[folder] else "is what datasets has cached of other files"
        if files and _SHARD.fullmatch(base) and len(self._saves[folder] - {""}) > 1:
            raise ReadError(
                f"{folder or '.'} has the shards of two saves, which repeat rows. "
                "Give hr.files() the folder itself, whose state.json says which count."
            )
        return True

    def _data_in(self, folder: str, files: Folder) -> set[str]:
        if folder not in self._named:
            state = read_manifest(files["state.json"](), _State)
            if state._indices_data_files:
                raise ReadError(
                    f"{folder}state.json chooses its rows by a file of indices. "
                    "Load the dataset with datasets, and save it again."
                )
            self._named[folder] = {file.filename for file in state._data_files}
        return self._named[folder]


def _refuse_splits(folder: str, source: Source) -> None:
    if len(splits := list(read_manifest(source, _Splits).splits or ())) > 1:
        raise ArgumentError(
            f"{folder or '.'} holds the splits {', '.join(splits)}, which would be mixed. "
            f"Name the folder of each that you want, as in hr.files({folder + splits[0]!r})."
        )


def _refuse_cached_splits(folder: str, files: Folder) -> None:
    """Refuse a folder in the cache of ``load_dataset``, which has the files of all the splits side by side."""
    ends = {found[1] for name in files if (found := re.search(r"-(\w+?)(-\d+-of-\d+)?\.arrow$", name))}
    named = read_manifest(files["dataset_info.json"](), _Splits).splits or ()
    if len(splits := [split for split in named if split in ends]) > 1:
        raise ArgumentError(
            f"{folder or '.'} holds the splits {', '.join(splits)}, which would be mixed. "
            f"Name the files of one, as in hr.files({f'{folder}*-{splits[0]}*.arrow'!r})."
        )
