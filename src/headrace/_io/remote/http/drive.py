"""Google Drive, which answers with a web page when it wants a confirmation or refuses a file."""

from __future__ import annotations

import re
from collections.abc import Mapping
from html.parser import HTMLParser
from urllib.parse import parse_qsl, urlencode, urljoin, urlsplit

import requests
from requests.cookies import RequestsCookieJar

from headrace._core.errors import HeadraceError
from headrace._io.remote.errors import status_error
from headrace._io.remote.http.client import finish_page, get
from headrace._io.remote.http.file import HttpFile
from headrace._io.remote.network import Network
from headrace._io.remote.objects import Version
from headrace._io.url_names import drive_id, host_of, is_drive

_MOST_PAGES = 3


class DriveError(HeadraceError, RuntimeError):
    """Google Drive sent a web page instead of the file."""


class DriveFile(HttpFile):
    """A file that is on Drive if ``url`` is, or redirects, there; or wherever it is, if ``certain``."""

    def __init__(
        self, url: str, network: Network, version: Version | None = None, *, certain: bool = False
    ) -> None:
        super().__init__(url, network, version)
        self._on_drive = certain or is_drive(url)
        self._target = _download_link(url) if self._on_drive else url
        self._cookies = RequestsCookieJar()

    def _get(self, headers: Mapping[str, str]) -> requests.Response:
        for _ in range(_MOST_PAGES):
            response = get(self.url, self._target, self.network, headers, self._cookies)
            self._on_drive = self._on_drive or any(is_drive(hop.url) for hop in (*response.history, response))
            if (
                not self._on_drive
                or "Content-Disposition" in response.headers
                or response.status_code in (304, 416)
            ):
                return response
            page = _Page(finish_page(response))
            self._refuse(page)
            if not response.ok:
                raise status_error(self.url, response)
            if (target := self._confirmation(page)) is None:
                break
            # The new target has the user's parameters in it already.
            options = {**self.network.options, "params": None}
            if not is_drive(self.url) and urlsplit(target)[:2] != urlsplit(self.url)[:2]:
                options |= dict.fromkeys(
                    ("auth", "cookies", "headers")
                )  # they were for the host that led here
            self._target, self.network = target, self.network._replace(options=options)
        raise DriveError(
            f"Google Drive sent the page {page.title!r} instead of the file {self.url}: the answer has no "
            "Content-Disposition (content-disposition) header. Check the link in a browser."
        )

    def _refuse(self, page: _Page) -> None:
        title = page.title.lower()
        if "quota exceeded" in title or "Too many users have viewed or downloaded" in page.text:
            raise DriveError(
                f"Google Drive sent its 'Quota exceeded' page instead of {self.url}: the file has had too "
                "many downloads. Try again in a day, or fetch it in a browser while signed in."
            )
        if host_of(page.url) == "accounts.google.com" or re.search(r"\bsign[ -]in\b", title):
            raise DriveError(
                f"Google Drive sent its sign-in page instead of {self.url}: the file is not public. "
                "Have it shared with 'Anyone with the link', or fetch it in a browser."
            )

    def _confirmation(self, page: _Page) -> str | None:
        for action, fields in page.forms:
            target = _with_query(urljoin(page.url, action), fields)
            # The request may carry credentials, so the page cannot send it just anywhere.
            trusted = is_drive(target) or urlsplit(target).netloc == urlsplit(page.url).netloc
            if trusted and "confirm" in dict(parse_qsl(urlsplit(target).query)):
                return target
        for cookie in self._cookies:
            if cookie.name.startswith("download_warning"):
                return _with_query(page.url, {"confirm": cookie.value or "t"})
        return _with_query(page.url, {"confirm": "t"}) if "virus scan warning" in page.text.lower() else None


class _Page(HTMLParser):
    def __init__(self, response: requests.Response) -> None:
        super().__init__()
        self.url, self.text = response.url, response.content.decode(errors="replace")
        self.title = ""
        self.forms: list[tuple[str, dict[str, str]]] = []
        self.feed(self.text)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {key: value or "" for key, value in attrs}
        if tag == "form":
            self.forms.append((given.get("action", ""), {}))
        elif tag == "input" and self.forms and "name" in given:
            self.forms[-1][1][given["name"]] = given.get("value", "")

    def handle_data(self, data: str) -> None:
        if self.lasttag == "title" and not self.title:
            self.title = data.strip()[:100]


def _download_link(url: str) -> str:
    """Turn the link that the Share button gives, which leads to a viewer, into one to the file."""
    if (file := drive_id(url)) and re.search(r"/file/(u/\d+/)?d/|/open$", urlsplit(url).path):
        return _with_query(urlsplit(url)._replace(path="/uc").geturl(), {"export": "download", "id": file})
    return url


def _with_query(url: str, fields: Mapping[str, str]) -> str:
    parts = urlsplit(url)
    return parts._replace(query=urlencode({**dict(parse_qsl(parts.query)), **fields})).geturl()
