"""Which edition of a remote file a pipe reads, when no digest says so.

The cache keeps a history for each such file: its editions, and when each was last found current. A pipe reads
the first that was found current after the pipe was built, and asks the host only if there is none. So its workers
and epochs agree on one edition with one request, whatever later jobs find.
"""

from __future__ import annotations

import logging
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from headrace._cache import versioned_json
from headrace._cache.fs.atomic import write_atomically
from headrace._cache.fs.locks import Lock
from headrace._cache.layout import make_key, place
from headrace._core.errors import HeadraceError, redact
from headrace._io.remote.network import Network

if TYPE_CHECKING:
    from headrace._io.remote.objects import RemoteObject, Version

_VERSION = 1
REST_SECONDS = 60  # before a silent host is asked again
LOCK_SECONDS = 30  # for another process that is only asking
_SKEW_NS = 60 * 10**9  # a time further ahead than this is from a wrong clock
_MOST_EDITIONS = _MOST_ASKERS = 100
_TAG = re.compile(r"(?! )[\t -~\x80-\xff]*")
_log = logging.getLogger("headrace")
_unsaved: dict[str, list[Edition]] = {}  # for read-only caches, by path
_silent_since: dict[object, int] = {}  # by host
_logged: dict[object, int] = {}  # by host, the pipe that last reported it


class Edition(NamedTuple):
    """One content that a URL has had.

    Attributes:
        key: Of the download or the copy.
        content: A download's SHA-256, or a copy's stamp. It is "" until that is known.
        validator: The size and the tag by which the host can tell whether it still has this, or None.
        source: A key of the URL that the validator is from, if that may be a mirror's.
        since: When it was first met, in nanoseconds.
        checked: When the last request that found it current began, by ``Freshness.asker``.
    """

    key: str
    content: str = ""
    validator: tuple[int | None, str] | None = None
    source: str = ""
    since: int = 0
    checked: dict[str, int] = {}  # noqa: RUF012


class Freshness(NamedTuple):
    """When a pipe was built, in nanoseconds.

    Attributes:
        asker: Stands for the pipe's headers. They may choose the content, so another's check is no proof.
    """

    built: int
    asker: str = ""

    @classmethod
    def of_new_pipe(cls, network: Network) -> Freshness:
        return cls(time.time_ns(), getattr(network.options.get("headers"), "token", ""))


class History:
    """The editions of the file that ``name`` stands for, as one pipe sees them."""

    def __init__(self, home: str, name: object, freshness: Freshness) -> None:
        self.path, self.freshness = place(home, "records", make_key("history", name)), freshness

    def editions(self) -> list[Edition]:
        return list(_unsaved.get(self.path) or versioned_json.read(self.path, _VERSION, _parse) or ())

    def known(self) -> Edition | None:
        """Return the edition for a pipe that does not ask the host: the latest when it was built."""
        editions = self.editions()
        older = [each for each in editions if each.since <= self.freshness.built]
        return next(iter(older[-1:] or editions), None)

    def choose(self, check: Callable[[Edition | None], Edition], timeout: float | None = None) -> Edition:
        """Return the pipe's edition. If it has none yet, ``check`` takes the latest and returns the current one."""
        if found := self._checked(self.editions()):
            return found
        with self._locked(timeout):
            if found := self._checked(editions := self.editions()):
                return found
            asked = time.time_ns()  # a download may take long, and proves nothing about later changes
            found = check(editions[-1] if editions else None)
            if editions and editions[-1].key == found.key:
                last = editions.pop()
                found = found._replace(since=last.since, checked=last.checked)
            others = [each for each in found.checked.items() if each[0] != self.freshness.asker]
            checked = dict([*others, (self.freshness.asker, asked)][-_MOST_ASKERS:])
            editions.append(found._replace(since=found.since or time.time_ns(), checked=checked))
            self._save(editions[-_MOST_EDITIONS:])
            return editions[-1]

    def amend(self, change: Callable[[list[Edition]], list[Edition]], timeout: float | None = None) -> None:
        with self._locked(timeout):
            if (changed := change(editions := self.editions())) != editions:
                self._save(changed)

    def _checked(self, editions: list[Edition]) -> Edition | None:
        (built, asker), latest = self.freshness, time.time_ns() + _SKEW_NS
        return next((each for each in editions if built < each.checked.get(asker, 0) < latest), None)

    @contextmanager
    def _locked(self, timeout: float | None) -> Iterator[None]:
        with ExitStack() as lock:
            with suppress(OSError):  # the cache is read-only, or the owner has been stopped
                lock.enter_context(Lock(self.path, timeout))
            yield

    def _save(self, editions: list[Edition]) -> None:
        content = versioned_json.encode(_VERSION, {"editions": [each._asdict() for each in editions]})
        try:
            write_atomically(self.path, content, sync=False)
            _unsaved.pop(self.path, None)
        except OSError:
            _unsaved[self.path] = editions


def _parse(fields: dict[str, Any]) -> list[Edition]:
    editions = []
    for each in fields["editions"]:
        size, tag = stored_validator(*each["validator"] or (None, ""))
        checked = {asker: int(when) for asker, when in dict(each["checked"]).items()}
        key = bytes.fromhex(each["key"]).hex()  # it becomes part of a path
        validator = (size, tag) if tag else None
        editions.append(
            Edition(key, str(each["content"]), validator, each["source"], int(each["since"]), checked)
        )
    return editions


def stored_validator(size: Any, tag: Any) -> tuple[int | None, str]:
    """Return them, or raise if they are damaged: a tag that no request can carry would fail every one."""
    if not (isinstance(size, int | None) and _TAG.fullmatch(tag)):
        raise ValueError("it is no validator")
    return size, tag


def new_key() -> str:
    return os.urandom(16).hex()


def validator_of(version: Version) -> tuple[int | None, str] | None:
    """Return what a later check can go by, if anything."""
    return (version.size, version.label) if version.is_telling else None


def is_current(file: RemoteObject) -> bool:
    """Make one request for a web server's file. If it was given no version, that only shows that it is there."""
    if file.version is not None:
        return file.is_current()
    file.pin()
    file.release()
    return False


def is_out_of_reach(error: BaseException) -> bool:
    return isinstance(error, (ConnectionError, TimeoutError)) or getattr(error, "transient", False)


class Unchecked(Exception):
    """The host has not said whether a kept file is current. ``refusal`` is its answer, if it gave one."""

    def __init__(self, refusal: HeadraceError | None = None) -> None:
        self.refusal = refusal


def ask(url: str, network: Network, freshness: Freshness, request: Callable[[Network], Any]) -> Any:
    """Return ``request(settings)``, with no long wait, or else raise ``Unchecked``.

    A host that is silent is not asked about the pipe's other files for a while.
    """
    host = _host(url, network)
    if max(freshness.built, time.time_ns() - REST_SECONDS * 10**9) < _silent_since.get(host, 0):
        raise Unchecked
    for is_last in (False, True):
        try:
            return request(network.impatient())
        except HeadraceError as error:
            if not is_out_of_reach(error):
                report(url, network, freshness, error)
                raise Unchecked(error) from None
            if is_last or isinstance(error, TimeoutError):
                if isinstance(error, (ConnectionError, TimeoutError)):
                    _silent_since[host] = time.time_ns()
                report(url, network, freshness, error)
                break
    raise Unchecked


def report(url: str, network: Network, freshness: Freshness, error: Exception) -> None:
    """Log that a kept file could not be checked, once for each host and pipe."""
    if _logged.get(host := _host(url, network)) != freshness.built:
        _logged[host] = freshness.built
        _log.warning("Cannot check whether the cache's %s is current. %s", redact(url), error)


def _host(url: str, network: Network) -> object:
    return *url.split("/")[:3], network.account
