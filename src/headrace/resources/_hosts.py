"""Resources by where they are published."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from headrace._cache.downloads.download import default_name
from headrace._core import settings
from headrace._io.remote.network import Network
from headrace._io.url_names import drive_id, is_drive
from headrace.resources._resource import OnlineResource, UnavailableError


class HttpResource(OnlineResource):
    """The file at ``url``. ``mirrors`` are whole URLs, for when that host is dead or has the wrong file.

    >>> HttpResource("https://example.org/data/images.tar.gz?v=2", decompress=True).file_name
    'images.tar.gz'
    """

    def __init__(
        self, url: str, *, file_name: str | None = None, mirrors: Sequence[str] = (), **kwargs: Any
    ) -> None:
        super().__init__(file_name=file_name or default_name(url), **kwargs)
        self.url = url
        self.mirrors = [mirrors] if isinstance(mirrors, str) else list(mirrors)

    def resolve(self) -> OnlineResource:
        """Follow redirects now, and return an equal resource for where they lead, or this one if nowhere."""
        from headrace._io.remote.http.client import get

        if settings.mirror():
            return self
        with get(self.url, self.url, Network.from_environment(), {}) as response:
            hops = [hop.url for hop in (*response.history, response)]
        if len(hops) == 1:
            return self
        same: dict[str, Any] = {key: vars(self)[key] for key in ("file_name", "sha256", "md5", "preprocess")}
        if file := next((drive_id(url) for url in hops if is_drive(url)), None):
            on_drive = GDriveResource(file, **same)
            on_drive._mirrors = self.mirrors
            return on_drive
        return HttpResource(hops[-1], mirrors=self.mirrors, **same)

    def _hosts(self) -> list[str]:
        return [self.url, *self.mirrors]


class GDriveResource(OnlineResource):
    """The public file on Google Drive that has this ``id``. It needs a ``file_name``.

    >>> GDriveResource("1r6o0pSROcV1", file_name="images.tar").id
    '1r6o0pSROcV1'
    """

    _mirrors: Sequence[str] = ()

    def __init__(self, id: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.id = id

    def _hosts(self) -> list[str]:
        return [f"https://drive.google.com/uc?export=download&id={self.id}", *self._mirrors]


class ManualDownloadResource(OnlineResource):
    """A file that the user has to fetch, by following ``instructions``.

    >>> _ = Path("a.txt").write_text("signed for")
    >>> resource = ManualDownloadResource("Ask the authors.", file_name="a.txt")
    >>> [stream.read() for path, stream in resource.load(".")]
    [b'signed for']
    """

    def __init__(self, instructions: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.instructions = instructions

    def _download(self, root: Path) -> None:
        raise UnavailableError(self._by_hand(root))

    def _fetch(self, file: Path, digests: Any) -> None:
        try:
            super()._fetch(file, digests)
        except UnavailableError as error:  # the mirror lacks it
            raise UnavailableError(self._by_hand(file.parent)) from error

    def _by_hand(self, root: Path) -> str:
        digests = "".join(f" Its {name} is {digest}." for name, digest in self._digests().items())
        return (
            f"{self.file_name} cannot be downloaded automatically. Fetch it by hand, and put it in {root}."
            f"{digests}\n{self.instructions}"
        )


class KaggleDownloadResource(ManualDownloadResource):
    """A file of the Kaggle competition at ``challenge_url``, which the user has to fetch.

    >>> resource = KaggleDownloadResource("https://www.kaggle.com/c/x", file_name="a.zip")
    >>> resource.instructions
    'Sign in to Kaggle, join the competition at https://www.kaggle.com/c/x, and download a.zip from its Data tab.'
    """

    def __init__(self, challenge_url: str, *, file_name: str, **kwargs: Any) -> None:
        steps = f"join the competition at {challenge_url}, and download {file_name} from its Data tab"
        super().__init__(f"Sign in to Kaggle, {steps}.", file_name=file_name, **kwargs)
        self.challenge_url = challenge_url
