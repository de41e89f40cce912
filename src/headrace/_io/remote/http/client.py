"""Single requests over pooled connections."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from email.message import Message
from email.utils import collapse_rfc2231_value
from functools import cache
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from requests.auth import AuthBase
from requests.structures import CaseInsensitiveDict

from headrace._io.remote.errors import HTTP_ERRORS, InvalidRequestError, translated
from headrace._io.remote.network import Network
from headrace._io.url_names import safe_name

_IDLE_HOSTS, _IDLE_PER_HOST = 6, 16
_PAGE_BYTES = 256 << 10
# Any other header may be a credential under a name of the service's own choosing.
_CONDITIONS = {"if-modified-since", "if-none-match", "if-range"}
_FOR_ANY_HOST = {"accept", "accept-encoding", "proxy-authorization", "range", "user-agent", *_CONDITIONS}


@cache
def _connections(pid: int) -> HTTPAdapter:
    """Return this process's connection pool. Each has its own, because forked ones must not share sockets."""
    return HTTPAdapter(_IDLE_HOSTS, _IDLE_PER_HOST)


class _Session(requests.Session):
    """A session for one request, so that threads and URLs share connections but never cookies."""

    def get_adapter(self, url: str) -> Any:
        super().get_adapter(url)  # refuses other schemes
        return _connections(os.getpid())

    def rebuild_auth(self, prepared_request: Any, response: Any) -> None:
        request = prepared_request
        if self.should_strip_auth(response.request.url, request.url):  # type: ignore[no-untyped-call]
            for name in [name for name in request.headers if name.lower() not in _FOR_ANY_HOST]:
                del request.headers[name]
            with suppress(KeyError):
                request._cookies.clear("")  # those given as a dict, which have no domain
            request.prepare_cookies(request._cookies)
            hooks = request.hooks["response"]  # digest authentication answers challenges from one
            kept = [hook for hook in hooks if not isinstance(getattr(hook, "__self__", None), AuthBase)]
            request.hooks = {"response": kept}
        if "Authorization" not in request.headers:
            super().rebuild_auth(request, response)  # type: ignore[no-untyped-call]


def get(
    name: str, url: str, network: Network, headers: Mapping[str, str | None], cookies: Any = None
) -> requests.Response:
    """Make one try, and return the response, whatever its status, with the body unread.

    Errors speak of ``name``. The jar ``cookies`` is sent, and takes those that the server sets. An
    Authorization header, even one of None, wins over ``~/.netrc``.
    """
    network.check_online(name)
    # Offsets and digests are those of the file itself, so compression in transit is not asked for.
    sent = CaseInsensitiveDict({"Accept-Encoding": "identity", **(network.options.get("headers") or {})})
    sent.update(headers)
    session = _Session()
    if "Authorization" in sent:
        session.auth = lambda request: request
    if cookies is not None:
        session.cookies = cookies
    try:
        response = session.get(
            url, **{**network.options, "headers": sent, "timeout": network.timeout, "stream": True}
        )
        for each in (*response.history, response):  # an error holds its response, and may be stored
            for header in [header for header in each.request.headers if header.lower() not in _FOR_ANY_HOST]:
                each.request.headers[header] = "***"
        return response
    except ValueError as error:
        failure: Exception = InvalidRequestError(
            f"Cannot request {name.partition('?')[0]} ({type(error).__name__}). "
            "Check the URL, which must begin with http:// or https://, and the headers and timeout."
        )
    except HTTP_ERRORS as error:
        failure = translated(name, error)
    except OSError as error:  # a certificate file that is missing
        failure = InvalidRequestError(f"Cannot request {name}: {error}. Check the path.")
    raise failure


def finish_page(response: requests.Response) -> requests.Response:
    """Read the start of a response that is not the file and close it, so that it can be kept and pickled."""
    response._content = b""
    with suppress(*HTTP_ERRORS):
        response._content = response.raw.read(_PAGE_BYTES, decode_content=True) or b""
    response.close()
    for each in (*response.history, response):
        vars(each)["_content_consumed"] = True
        each.request.hooks = {"response": []}
    return response


def attachment_name(headers: Mapping[str, str]) -> str:
    """Return the file name in Content-Disposition, made safe, or ""."""
    header = Message()
    text = headers.get("Content-Disposition", "")
    with suppress(UnicodeError):  # headers are read as Latin-1, but servers write UTF-8
        text = text.encode("latin-1").decode()
    header["Content-Disposition"] = text
    names = [value for key, value in header.get_params([], "Content-Disposition") if key == "filename"]
    return safe_name(collapse_rfc2231_value(names[-1])) if names else ""  # filename* comes last, and wins
