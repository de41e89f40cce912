"""``hr.download``: URLs to verified local files."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentError, ArgumentTypeError
from headrace._core.pipe import IterDataPipe
from headrace._core.seeds import derive
from headrace._core.settings import cache_home
from headrace._io.network import Network, drive_id, is_drive, is_http
from headrace._pipes.cached_step import CachedStep, Promise
from headrace._pipes.reading import PathLike

Digests: TypeAlias = str | Mapping[str, str] | None
_HEX_LENGTH = {"sha256": 64, "md5": 32}


def download(
    urls: str | Iterable[str],
    *,
    sha256: Digests = None,
    md5: Digests = None,
    mirrors: str | Iterable[str] = (),
    root: PathLike | None = None,
) -> IterDataPipe[str]:
    """Return a pipe of the local paths of one URL or several: verified, resumable and cached.

    Args:
        urls: http(s) URLs, or links to Google Drive.
        sha256: A digest in hex, or ``{url: digest}``.
        md5: The same.
        mirrors: Base URLs that have the same file names, for a host that is dead or has the wrong file.
        root: A folder to keep the files in, as ``root/<name>``. By default they go to the cache.

    A file that is in place and has the right digest is not fetched:

    >>> _ = Path("abc.txt").write_text("abc")
    >>> [path] = download("https://example.org/abc.txt", md5="900150983cd24fb0d6963f7d28e17f72", root=".")
    >>> Path(path).read_text()
    'abc'
    """
    return Downloader(_url_list(urls), sha256, md5, _url_list(mirrors), root)


class Downloader(CachedStep):
    def __init__(
        self, urls: list[str], sha256: Digests, md5: Digests, mirrors: list[str], root: PathLike | None
    ) -> None:
        from headrace._store.downloads import Download, default_name

        if not urls:
            raise ArgumentError("download() needs at least one URL, but got none.")
        if (isinstance(sha256, str) or isinstance(md5, str)) and len(set(urls)) > 1:
            raise ArgumentError("One digest cannot stand for several URLs. Pass {url: digest}.")
        self.urls, self.sha256, self.md5, self.mirrors, self.root = urls, sha256, md5, mirrors, root
        home, network = cache_home(), Network.from_environment()
        folder = None if root is None else os.path.abspath(os.path.expanduser(root))
        self._files = []
        owners: dict[str, Download] = {}
        for url in urls:
            sources = [url, *(_on_mirror(base, url) for base in mirrors)]
            file = Download(sources, digests_of(url, sha256, md5), default_name(url), home, folder, network)
            if (owner := owners.setdefault(file.path, file)).key != file.key:
                raise ArgumentError(
                    f"The names of {owner.urls[0]} and {url} clash: both would be {file.path}. "
                    "Download them into different roots, or leave root out."
                )
            self._files.append(file)

    def _promises(self, cursor: Cursor) -> Iterator[Promise]:
        for file in cursor.replaying(self._files):
            cursor.where = lambda name=file.name: name  # type: ignore[misc]
            yield Promise(file.name, file.identity, file.make)

    def _inputs(self) -> list[Any]:
        return []

    def _settings(self) -> dict[str, Any]:
        outline = (f"{file.name} {file.key if file.digests else ''}" for file in self._files)
        return {"length": len(self._files), "digest": f"{derive(*outline):016x}"}

    def __len__(self) -> int:
        return len(self._files)


def _url_list(urls: str | Iterable[str]) -> list[str]:
    listed = list(urls) if isinstance(urls, Iterable) and not isinstance(urls, (str, bytes)) else [urls]
    for url in listed:
        if not isinstance(url, str):
            raise ArgumentTypeError(f"download() takes URLs as str, but got {type(url).__name__}.")
        if not is_http(url):
            raise ArgumentError(
                f"Cannot download {url.partition('?')[0]}: a URL must begin with http:// or https://. "
                "To read local files, use files()."
            )
    return listed


def digests_of(url: str, sha256: Digests, md5: Digests) -> dict[str, str]:
    found = {}
    for algorithm, given in (("sha256", sha256), ("md5", md5)):
        digest = given.get(url) if isinstance(given, Mapping) else given
        if digest is not None:
            length = _HEX_LENGTH[algorithm]
            if not isinstance(digest, str) or not re.fullmatch(f"[0-9a-fA-F]{{{length}}}", digest.strip()):
                raise ArgumentError(f"The {algorithm} of {url} must be {length} hex digits, not {digest!r}.")
            found[algorithm] = digest.strip().lower()
    if not found and (sha256 is not None or md5 is not None):
        raise ArgumentError(f"No checksum is given for {url}. Add its digest, under exactly that URL.")
    return found


def _on_mirror(base: str, url: str) -> str:
    from headrace._store.downloads import below

    name = (is_drive(url) and drive_id(url)) or re.split("[?#]", url)[0].rstrip("/").rpartition("/")[2]
    return below(base, name)
