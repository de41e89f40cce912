"""URLs to open streams."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentTypeError, HeadraceError, warn
from headrace._core.pipe import IterDataPipe
from headrace._core.traits import OPENER
from headrace._io.remote.network import Network
from headrace._io.streams.stream import Stream
from headrace._io.url_names import drive_id, is_drive, public_name
from headrace._pipes.arguments import same_length_as


class _UrlReader(IterDataPipe[tuple[str, Stream]]):
    """Opens http(s) URLs. A subclass says which of them are links to Google Drive."""

    _traits = OPENER
    __len__ = same_length_as("source_datapipe")

    def __init__(
        self,
        source_datapipe: IterDataPipe[str],
        *,
        timeout: float | None = None,
        skip_on_error: bool = False,
        **kwargs: Any,
    ) -> None:
        self.source_datapipe = source_datapipe
        self.timeout = timeout
        self.skip_on_error = skip_on_error
        self.query_params = kwargs
        self._network = Network.from_environment()

    def _is_drive(self, url: str) -> bool:
        return False

    def _run(self, cursor: Cursor) -> Iterator[tuple[str, Stream]]:
        timeout = self._network.timeout if self.timeout is None else self.timeout
        network = self._network._replace(timeout=timeout, options=self.query_params)
        for url in cursor.through(self.source_datapipe):
            try:
                yield self._open(url, network)
            except Exception as error:
                if self.skip_on_error and isinstance(error, HeadraceError):
                    warn(f"Cannot read {url}, so skipping it: {error}")
                else:
                    cursor.failed(error)

    def _open(self, url: str, network: Network) -> tuple[str, Stream]:
        from headrace._io.remote.http.drive import DriveFile
        from headrace._io.remote.http.file import HttpFile
        from headrace._io.remote.source import RemoteSource

        if not isinstance(url, str):
            raise ArgumentTypeError(f"{type(self).__name__} takes URLs as str, but got {type(url).__name__}.")
        on_drive = self._is_drive(url)
        file = DriveFile(url, network, certain=True) if on_drive else HttpFile(url, network)
        file.connect(network.hasty(network.retries) if self.skip_on_error else network)
        name = (file.file_name or drive_id(url) or url) if on_drive else url
        return public_name(name), Stream(RemoteSource(file, name))


class HttpReader(_UrlReader):
    """Yields ``(url, stream)`` for each URL. A transfer that breaks goes on where it stopped.

    Other keywords are those of ``requests.get``. ``timeout=None`` means 30 seconds of silence.
    The name lacks the URL's password and signature.
    With ``skip_on_error``, a URL that cannot be opened is left out with a warning.

    >>> pages = IterableWrapper(["https://example.org/a.txt"]).read_from_http(headers={"X-Token": "t"})
    >>> len(pages)
    1
    """

    def __init__(
        self,
        source_datapipe: IterDataPipe[str],
        timeout: float | None = None,
        skip_on_error: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(source_datapipe, timeout=timeout, skip_on_error=skip_on_error, **kwargs)


class GDriveReader(_UrlReader):
    """Yields ``(file name, stream)`` for each Google Drive link, and confirms the virus scan warning.

    The arguments are those of ``HttpReader``.

    >>> len(IterableWrapper(["https://drive.google.com/file/d/1AbC/view"]).read_from_gdrive())
    1
    """

    def _is_drive(self, url: str) -> bool:
        return True


class OnlineReader(_UrlReader):
    """``GDriveReader`` for links to Google Drive, and ``HttpReader`` for all others.

    The arguments are those of ``HttpReader``.

    >>> urls = IterableWrapper(["https://drive.google.com/uc?id=1AbC", "https://example.org/a.txt"])
    >>> len(urls.read_from_remote())
    2
    """

    def _is_drive(self, url: str) -> bool:
        return is_drive(url)
