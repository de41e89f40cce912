"""Network settings. Building a pipe needs them, so this does not import requests."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from zlib import crc32

from headrace._core import settings
from headrace._io.remote.answered import has_answered  # now, so that forked workers share its table

_SECRET_NAMES = "key|secret|token|pass|credential|connection_string|auth"
_OUTAGE_SECONDS, _PATIENCE_SECONDS = 600, 5


class Network(NamedTuple):
    """How to make requests.

    Attributes:
        timeout: Seconds of silence after which a try has failed, as ``requests`` takes them.
        retries: How many more tries follow one that brought nothing new.
        options: Keywords of ``requests.get``.
        secrets: The credentials among a store's options, to be kept out of messages.
        outage: Seconds for which a host that has answered before is tried, however many tries that takes.
        account: A digest of a store's options, which tells it from another store with the same names.
    """

    offline: bool
    timeout: Any
    retries: int
    limits: settings.Limits
    options: Mapping[str, Any]
    secrets: tuple[str, ...] = ()
    outage: float = _OUTAGE_SECONDS
    account: int = 0

    @classmethod
    def from_environment(cls) -> Network:
        timeout = settings.whole_number("HEADRACE_TIMEOUT", 30) or None
        retries = settings.whole_number("HEADRACE_RETRIES", 5)
        is_counted = os.environ.get("HEADRACE_RETRIES", "").strip()  # whoever sets the number means it
        outage = settings.whole_number("HEADRACE_OUTAGE", 0 if is_counted else _OUTAGE_SECONDS)
        return cls(settings.offline(), timeout, retries, settings.Limits.from_environment(), {}, (), outage)

    def for_store(self, options: Mapping[str, Any]) -> Network:
        plain = [(name, value) for name, value in flat(options) if isinstance(value, (str, int))]
        found = (str(value) for name, value in plain if re.search(_SECRET_NAMES, name, re.IGNORECASE))
        secrets = tuple(each for each in found if len(each) > 5)
        return self._replace(secrets=secrets, account=crc32(ascii(plain).encode()))

    def hasty(self, retries: int) -> Network:
        """Return settings that allow no more retries than that, and wait for no outage to end."""
        return self._replace(retries=min(retries, self.retries), outage=0)

    def host_number(self, url: str) -> int:
        """Return what stands for the URL's host, or bucket, in the table of those that have answered."""
        host = re.split(r"::(?=\w+://)", url)[-1].split("/")[:3]  # of a chain's last link
        return crc32(ascii((host, self.account)).encode()) or 1

    def has_answered(self, url: str) -> bool:
        return has_answered(self.host_number(url))

    def impatient(self, retries: int = 0) -> Network:
        """Return hasty settings with a short timeout too, for a request whose answer the cache can stand in for."""
        return self.hasty(retries)._replace(timeout=min(self.timeout or _PATIENCE_SECONDS, _PATIENCE_SECONDS))

    def check_online(self, url: str) -> None:
        if self.offline:
            from headrace._io.remote.errors import offline_error

            raise offline_error(url)


def flat(options: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the name and value of each option that is set, however deep it lies."""
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from flat(value)
        elif value is not None:
            yield str(name), value


def is_http(url: str) -> bool:
    return url[:8].lower().startswith(("http://", "https://"))
