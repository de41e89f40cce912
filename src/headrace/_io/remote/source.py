"""A remote file as a source."""

from __future__ import annotations

from contextlib import suppress

from headrace._io.remote.http.file import HttpFile
from headrace._io.remote.network import Network
from headrace._io.remote.objects import HEAD_BYTES, Blocks, RemoteObject, Version
from headrace._io.remote.parts import GLANCE, is_read_from_end
from headrace._io.streams.source import BLOCK, NoRangesError, PastTheEndError, SequentialSource


class RemoteSource(SequentialSource):
    """A file on a web server or in a store. It makes no request until it is read or asked about.

    Attributes:
        listed_as: For a store's object, its address and the version in its pipe's listing.
        tags_content: Its store changes the tag whenever the content changes.
    """

    remote = True
    listed_as: str | None = None
    tags_content = False

    def __init__(self, file: RemoteObject, name: str | None = None) -> None:
        super().__init__(name or file.url)
        self._file = file
        self._stamp: str | None = None

    @property
    def plain_url(self) -> str | None:
        """The URL, if that alone says what it is: no store, parameter or header chooses the content."""
        return self._file.url if isinstance(self._file, HttpFile) and not self._file.network.options else None

    @property
    def url_and_asker(self) -> tuple[str, str] | None:
        """The URL and the token of its ``headers=``, if nothing else chooses the content."""
        options = self._file.network.options
        token = getattr(options.get("headers"), "token", "") if len(options) == 1 else ""
        return (self._file.url, token) if token and isinstance(self._file, HttpFile) else None

    def _produce(self, offset: int) -> Blocks:
        if offset == 0 and self._begins_with_range():
            return _after_a_glance(self._file)
        return self._file.blocks(offset)

    def _begins_with_range(self) -> bool:
        """Say whether to ask for a small range first, as for a zip, whose beginning is mostly not needed."""
        return self._file.version is None and is_read_from_end(self.name)

    def _pin(self) -> Version:
        with self._own_lock():
            if self._begins_with_range():
                self.read_at(0, 1)
            return self._file.pin()

    def _restarts_for(self, distance: int) -> bool:
        return distance > BLOCK and self._file.seeks

    def read_range(self, offset: int, size: int) -> bytes:
        with self._own_lock():
            pieces = self._file.span(offset, offset + size)
            # The first answer decides the version, so no other thread may ask meanwhile.
            first = b"" if self._file.pinned else next(pieces, b"")
        return b"".join([first, *pieces] if first else pieces)

    def has_ranges(self) -> bool:
        with suppress(NoRangesError):
            if not self._file.has_ranges and self.size() and not self._file.has_ranges:  # size() may tell
                self.read_range(0, 1)
        return self._file.has_ranges

    def size(self) -> int | None:
        return self._pin().size if self._end is None else self._end

    def stamp(self) -> str:
        if self._stamp is None:
            version = self._pin()
            start = b"" if version.strong and version.tag else self.read_fully(0, HEAD_BYTES)
            self._stamp = self._file.stamp or version.stamp(start)
        return self._stamp

    def former_stamp(self) -> str | None:
        return self._file.former_stamp()

    @property
    def network(self) -> Network:
        return self._file.network

    def version(self) -> Version:
        return self._pin()

    def has_version(self) -> bool:
        """Say whether its host tells one version from another, by a tag or a date that can be trusted."""
        return self._file.tells_versions and self._pin().is_telling

    def revision(self) -> str:
        version = self._pin()
        return "" if version.tag else version.revision

    def release(self) -> None:
        super().release()
        self._file.release()


def _after_a_glance(file: RemoteObject) -> Blocks:
    pieces: list[bytes] = []
    with suppress(NoRangesError, PastTheEndError):
        pieces.extend(file.span(0, GLANCE))
    if glance := b"".join(pieces):
        yield 0, glance
    if glance and len(glance) == file.pin().size:
        yield len(glance), b""
    else:
        yield from file.blocks(len(glance))
