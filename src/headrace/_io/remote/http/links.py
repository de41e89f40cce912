"""One try at a stranger's link, bounded in time and in size.

It uses no ``requests.Session``, which would send what ``~/.netrc`` has for the host, keep cookies, and read the
body of a redirect whole.
"""

from __future__ import annotations

import io
import os
import socket
import threading
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from functools import cache
from http.client import HTTPResponse
from ipaddress import ip_address, ip_network
from time import monotonic
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

import requests
from requests.adapters import HTTPAdapter
from requests.certs import where  # type: ignore[attr-defined]
from urllib3.util import create_urllib3_context

from headrace._core.concurrency.thread_pool import check_cancelled
from headrace._io.patterns import matcher
from headrace._io.placeholders import why_placeholder
from headrace._io.remote.errors import (
    HTTP_ERRORS,
    InvalidRequestError,
    RemoteError,
    TimedOutError,
    TlsError,
    translated,
)
from headrace._io.remote.network import is_http
from headrace._io.remote.retries import named_wait
from headrace._io.url_names import origin_of

_MOST_REDIRECTS = 10
_IDLE_HOSTS = 8
_BLOCK = 1 << 16
# Where clouds hand a machine its credentials: the link-local ranges, and two services outside them.
_METADATA = tuple(map(ip_network, ("169.254.0.0/16", "fe80::/10", "fd00:ec2::/32", "100.100.100.200")))
_this_thread = threading.local()


class _Forbidden(Exception):
    """A link leads to an address that a stranger's table must not reach. It holds the answer."""


def check_address(address: str, may_be_private: bool) -> None:
    """Refuse a metadata service, and unless ``may_be_private``, any other address that is not on the internet."""
    found = ip_address(address)
    found = getattr(found, "ipv4_mapped", None) or found
    if any(found in network for network in _METADATA):
        raise _Forbidden(
            Answer(problem="it leads to a link-local or metadata address, which is never fetched")
        )
    if not (may_be_private or found.is_global):
        # It is doubtful, so that a table of nothing but such links is an error that cannot be skipped.
        problem = "it leads to a private address. If the host is yours, name it in private_hosts="
        raise _Forbidden(Answer(problem=problem, is_doubtful=True))


class LinkRules(NamedTuple):
    """The arguments of ``fetch`` that concern one request. ``headers`` goes by origin."""

    timeout: float
    max_size: int
    pages: bool
    user_agent: str | None
    headers: Mapping[str, Mapping[str, str]]
    private_hosts: Sequence[str]


class Answer(NamedTuple):
    """What one try brought.

    Attributes:
        problem: Why there is no body.
        is_doubtful: The host or the network may be at fault, rather than the link.
        wait: The seconds that the host asked for.
    """

    body: bytes | None = None
    problem: str = ""
    status: int | None = None
    is_doubtful: bool = False
    wait: float = 0


class Links:
    """Connections for one pass. Threads may share it."""

    def __init__(self, rules: LinkRules, concurrency: int) -> None:
        self._rules, self._adapter = rules, _Adapter(_IDLE_HOSTS, concurrency)
        self._is_named = matcher(rules.private_hosts)
        self._verify = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE") or where()
        self._has_proxies = bool(requests.utils.getproxies())  # type: ignore[attr-defined]

    def get(self, url: str) -> Answer:
        return self._try(url, self._adapter, reads=True)

    def is_answering(self, url: str) -> bool:
        """Say whether the host answers on a new connection. An old one would outlive an outage of DNS."""
        with closing(_Adapter()) as adapter:
            return not self._try(url, adapter, reads=False).is_doubtful

    def close(self) -> None:
        self._adapter.close()

    def _try(self, url: str, adapter: HTTPAdapter, reads: bool) -> Answer:
        _this_thread.deadline = monotonic() + self._rules.timeout
        try:
            for _ in range(_MOST_REDIRECTS + 1):
                with closing(self._send(url, adapter)) as response:
                    if not response.is_redirect:
                        return self._answer(response, reads)
                    location = response.headers["Location"].encode("latin-1")
                url = urljoin(url, requests.utils.requote_uri(location.decode(errors="replace")))
                if not is_http(url):
                    return Answer(problem="it redirects to something other than http(s)")
            return Answer(problem="it has too many redirects")
        except InvalidRequestError:
            raise
        except _Forbidden as forbidden:
            return forbidden.args[0]  # type: ignore[no-any-return]
        except (*HTTP_ERRORS, TimeoutError, ValueError) as error:
            if isinstance(error, ValueError) and not isinstance(error, requests.ConnectionError):
                return Answer(problem=f"it is no valid URL, or leads to none ({type(error).__name__})")
            failure = translated("it", error)
        if isinstance(failure, TimedOutError):
            problem = f"it timed out after {self._rules.timeout:g} s. If it is only slow, raise timeout="
            return Answer(problem=problem, is_doubtful=True)
        is_doubtful = isinstance(failure, TlsError) or (
            isinstance(failure, RemoteError) and failure.transient
        )
        said = str(failure).rstrip(".")
        return Answer(problem=said[0].lower() + said[1:], is_doubtful=is_doubtful)

    def _send(self, url: str, adapter: HTTPAdapter) -> requests.Response:
        rules = self._rules
        agent = rules.user_agent or requests.utils.default_user_agent()
        headers = {"User-Agent": agent, "Accept": "*/*", "Accept-Encoding": "identity"}
        request = requests.Request("GET", url, headers).prepare()
        sent = str(request.url)  # as urllib3 has read it, so that each rule is applied to the real host
        request.headers.update(rules.headers.get(origin_of(sent), {}))
        host = urlsplit(sent).hostname or ""
        proxies = requests.utils.get_environ_proxies(sent) if self._has_proxies and host else {}
        is_named = bool(self._is_named and self._is_named(host))
        is_proxied = bool(requests.utils.select_proxy(sent, proxies))
        # A name is judged by the socket's peer, which no later answer of DNS can change. A proxy hides that.
        with suppress(socket.gaierror, ValueError):  # only the proxy knows the name; it is no address
            for address in [each[4][0] for each in socket.getaddrinfo(host, None)] if is_proxied else [host]:
                check_address(str(address), is_named)
        _this_thread.may_be_private = is_named or is_proxied
        return adapter.send(request, True, _seconds_left(), self._verify, None, proxies)

    def _answer(self, response: requests.Response, reads: bool) -> Answer:
        status, most = response.status_code, self._rules.max_size
        if status not in (200, 203):
            if (response.raw.length_remaining or _BLOCK) < _BLOCK:
                response.raw.drain_conn()  # which keeps the connection
            is_doubtful = status in (407, 408, 425, 429) or status >= 500
            return Answer(None, f"the answer is {status}", status, is_doubtful, named_wait(response.headers))
        if not reads:
            return Answer(status=status)
        pieces, size = list[bytes](), response.raw.length_remaining or 0
        if size <= most:
            size = 0
            while size <= most and (piece := response.raw.read1(_BLOCK, decode_content=True)):
                pieces.append(piece)
                size += len(piece)
        if size > most:
            return Answer(None, too_large(most), status)
        response.raw.drain_conn()
        if not (body := b"".join(pieces)):
            return Answer(None, "it is empty", status)
        if not self._rules.pages and why_placeholder("data.bin", body):  # whatever its name, it is to be data
            return Answer(None, "it is a web page or a pointer. If you want those, pass pages=True", status)
        return Answer(body, status=status)


def too_large(most: int) -> str:
    return f"it is larger than {most:,} bytes. If it is sound, raise max_size="


def _seconds_left() -> float:
    check_cancelled()
    if (left := _this_thread.deadline - monotonic()) <= 0:
        raise TimeoutError
    return float(left)


class _UntilDeadline(io.RawIOBase):
    """Reads a socket until the thread's deadline. Its own timeout begins anew with each byte of a slow drip."""

    def __init__(self, sock: Any, raw: Any) -> None:
        self._sock, self._raw = sock, raw

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> Any:
        self._sock.settimeout(_seconds_left())
        return self._raw.readinto(buffer)

    def close(self) -> None:
        self._raw.close()
        super().close()


class _Response(HTTPResponse):
    def __init__(self, sock: Any, *arguments: Any, **keywords: Any) -> None:
        super().__init__(sock, *arguments, **keywords)
        self.fp = io.BufferedReader(_UntilDeadline(sock, self.fp.detach()))


@cache
def _with_deadline(kind: Any) -> Any:
    """Return the class of connections with a deadline, and with a look at the peer before anything is sent."""

    def new_socket(self: Any) -> Any:
        sock = kind._new_conn(self)
        try:
            check_address(sock.getpeername()[0], _this_thread.may_be_private)
        except BaseException:
            sock.close()
            raise
        return sock

    members = {"response_class": _Response, "_new_conn": new_socket}
    return kind if kind.response_class is _Response else type(kind.__name__, (kind,), members)


@cache
def _tls_context(authorities: str) -> Any:
    """Return a context for all connections. To load the authorities for each host would cost more than the rest."""
    context = create_urllib3_context()
    try:
        context.load_verify_locations(**{"capath" if os.path.isdir(authorities) else "cafile": authorities})
    except OSError as error:
        raise InvalidRequestError(
            f"Cannot load the certificates in {authorities} ({error}). Check REQUESTS_CA_BUNDLE."
        ) from None
    return context


class _Adapter(HTTPAdapter):
    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, _ = super().build_connection_pool_key_attributes(request, True)
        if host["scheme"] != "https":
            return host, {}
        return host, {"cert_reqs": "CERT_REQUIRED", "ssl_context": _tls_context(verify)}

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """The pool's context verifies."""

    def get_connection_with_tls_context(self, *arguments: Any, **keywords: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*arguments, **keywords)
        pool.ConnectionCls = _with_deadline(pool.ConnectionCls)
        return pool
