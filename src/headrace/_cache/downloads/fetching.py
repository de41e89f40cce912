"""Downloading one URL to one file, resuming from whatever an earlier run left.

Until it is whole and verified, ``a.tar`` is ``.a.tar.headrace-part``. Beside it,
``.a.tar.headrace-part.json`` says which version of which remote file it is the start of.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import closing
from itertools import chain
from typing import TYPE_CHECKING, Any

from headrace._cache import versioned_json
from headrace._cache.downloads.progress import progress
from headrace._cache.freshness import stored_validator
from headrace._cache.fs.atomic import AtomicFile, WriteError, sync_files, write_atomically, writing
from headrace._cache.fs.temporary_files import remove
from headrace._cache.layout import PART_SUFFIX, beside, make_key
from headrace._core.errors import ChecksumError, redact
from headrace._io.patterns import in_store
from headrace._io.placeholders import PlaceholderError, why_placeholder
from headrace._io.remote.errors import ChangedError, changed_error
from headrace._io.remote.http.connections import blocks_of
from headrace._io.remote.http.file import HttpFile
from headrace._io.remote.http.hub import web_file
from headrace._io.remote.network import Network
from headrace._io.remote.objects import RemoteObject, Version
from headrace._io.streams.hashing import Expected, Hasher
from headrace._io.streams.local import FileSource

if TYPE_CHECKING:
    from headrace._io.remote.stores.buckets import Buckets

_NOTE_VERSION = 1
_MOST_FRESH_STARTS = 2


def remote_file(url: str, network: Network, version: Version | None, buckets: Buckets | None) -> RemoteObject:
    return (buckets.file if buckets and in_store(url) else web_file)(url, network, version)


class Fetch:
    """One attempt at a download. ``resumable`` says that no other process can be writing the partial file.

    Attributes:
        digests: Those of the whole file. This and the next two are set by ``run``.
        version: The one that was fetched.
        written: The file's path, or None if it was not wanted after all.
    """

    digests: dict[str, str]
    version: Version
    written: str | None

    def __init__(
        self,
        url: str,
        network: Network,
        path: str,
        digests: Mapping[str, str],
        *,
        resumable: bool,
        buckets: Buckets | None = None,
    ) -> None:
        self._buckets = buckets if in_store(url) else None
        self.url, self._network, self._path, self._digests = url, network, path, digests
        folder, self._name = os.path.split(path)
        self._part = beside(os.path.join(folder, f".{self._name}"), PART_SUFFIX) if resumable else None
        self._note = self._part and beside(self._part, ".json")
        # A link that is signed anew has another query, and a digest will tell if it is another file.
        source = self._buckets.address(url) if self._buckets else url.partition("?")[0] if digests else url
        self._placeholder: str | None = None  # what the latest transfer began like, if not data
        self._source = make_key(source, dict(digests))

    def run(self, destination: Callable[[dict[str, str]], str | None] | None = None) -> None:
        """Put the verified file at its path, or where ``destination`` says for its digests."""
        with AtomicFile(self._path, partial=self._part) as file:
            try:
                self.digests = self._fill(file)
                self.written = destination(self.digests) if destination else self._path
                if self.written is None:
                    self._drop_note()
                    file.discard()
                    return
                with writing(self.written):
                    sync_files([file.temporary])
                    os.makedirs(os.path.dirname(self.written), exist_ok=True)
                file.path = self.written
                self._drop_note()  # first, for nobody looks at it once the file has its name
                file.commit(sync=False)
            except BaseException as error:
                # To keep the part would be to keep a full disk full.
                if isinstance(error, WriteError) or not (
                    self._note and os.path.exists(self._note) and file.size
                ):
                    file.discard()
                    self._drop_note()
                raise

    def _fill(self, file: AtomicFile) -> dict[str, str]:
        version, fresh_starts = self._noted_version() if file.size else None, 0
        while True:
            remote, offset = None, file.size if version else 0
            try:
                remote = remote_file(self.url, self._network, version, self._buckets)
                remote.digest_follows = bool(self._digests)
                digests = self._copy(remote, file, offset)
                self._check(digests)
                self.version = remote.pin()
                return digests
            except (ChangedError, ChecksumError) as error:
                self._drop_note()
                version, fresh_starts = None, fresh_starts + 1
                is_joined = offset or (remote and remote.joined)
                if (isinstance(error, ChecksumError) and not is_joined) or fresh_starts > _MOST_FRESH_STARTS:
                    raise

    def _check(self, digests: dict[str, str]) -> None:
        """Raise if the file has the wrong digest, or if no digest vouches for what looks like a placeholder."""
        if (problem := self._placeholder) and not self._digests:
            self._drop_note()
            raise PlaceholderError(f"{problem} To keep it as it is, give its digest.")
        for algorithm, digest in self._digests.items():
            try:
                Expected(self.url, algorithm, digest).check(digests[algorithm])
            except ChecksumError as error:
                if problem:
                    error.args = (f"{error} {redact(problem)}",)
                raise

    def _copy(self, remote: RemoteObject, file: AtomicFile, offset: int) -> dict[str, str]:
        """Keep the file's first ``offset`` bytes, and add the rest."""
        blocks = blocks_of(remote, offset) if isinstance(remote, HttpFile) else remote.blocks(offset)
        with Hasher(self._digests or ["sha256"]) as hasher, closing(blocks):
            first = next(blocks)  # before the part is touched: this host may be dead, and another finish it
            self._placeholder = None if offset else why_placeholder(self.url, first[1], decoded=False)
            if offset:
                for block in FileSource(file.temporary).blocks():
                    hasher.update(block)
            else:
                self._drop_note()
                file.restart()
                self._write_note(remote)
            with progress(self._name, offset, remote.pin().size) as advance:
                for start, block in chain([first], blocks):
                    new = block[file.size - start :]
                    hasher.update(new)
                    file.write(new)
                    advance(len(new))
            if start != file.size:  # the part was longer than the whole
                raise changed_error(self.url)
            return hasher.digests()

    def _write_note(self, remote: RemoteObject) -> None:
        version = remote.pin()
        if self._note and remote.seeks and (version.label or self._digests):
            fields = {
                "source": self._source,
                "tag": version.label,
                "size": version.size,
                "coding": version.coding,
            }
            note = versioned_json.encode(_NOTE_VERSION, fields, sort_keys=True)
            write_atomically(self._note, note, sync=False)

    def _noted_version(self) -> Version | None:
        def parse(note: dict[str, Any]) -> Version | None:
            version = Version(*stored_validator(note["size"], note["tag"]), coding=note["coding"])
            return version if note["source"] == self._source else None

        return versioned_json.read(self._note, _NOTE_VERSION, parse) if self._note else None

    def _drop_note(self) -> None:
        if self._note:
            remove(self._note)
