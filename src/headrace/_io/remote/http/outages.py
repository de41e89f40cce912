"""Tells a dead link from an outage, by asking again for links that have answered."""

from __future__ import annotations

import logging
import threading
from collections import deque
from time import monotonic

from headrace._core.concurrency.thread_pool import sleep
from headrace._core.errors import redact
from headrace._io.remote.errors import TransientError
from headrace._io.remote.http.links import Answer, Links
from headrace._io.url_names import origin_of

_RECENT, _WITNESSES = 1024, 3
_MAIN_SHARE, _MAIN_AT_LEAST = 0.25, 8
_FIRST_WAIT, _LONGEST_WAIT, _LOGGED_EVERY = 0.25, 30, 60
_ANY_HOST = ""


class Fetcher:
    """Fetches links. It gives up on one after two tries, but only while others are seen to answer.

    A *main* host has given a large share of the latest answers. Its links are judged by its own other links,
    and the rest by those of any host.
    """

    def __init__(self, links: Links, outage: float) -> None:
        self._links, self._outage = links, outage
        self._answered: deque[tuple[str, str]] = deque(maxlen=_RECENT)  # origins and URLs
        self._main: dict[str, list[str]] = {}  # the witnesses of main hosts, kept while those are in doubt
        self._probes: dict[str, tuple[float, bool]] = {}  # by origin: when the latest began, and its result
        self._probing, self._logged_at = threading.Lock(), -float("inf")

    @property
    def has_answers(self) -> bool:
        return bool(self._answered)

    def fetch(self, url: str) -> Answer:
        """Return the body, or why the link is dead. That stays doubtful if no link has answered yet."""
        origin, began, pause, is_second = origin_of(url), monotonic(), _FIRST_WAIT, False
        while (answer := self._links.get(url)).is_doubtful:
            if is_second and answer.status != 429:
                return answer._replace(is_doubtful=False)
            if not self.has_answers:
                return answer
            failed_at, scope = monotonic(), origin if self._is_main(origin) else _ANY_HOST
            if is_second and scope == _ANY_HOST:
                return answer._replace(is_doubtful=False)
            is_throttled = scope != _ANY_HOST and answer.status == 429
            sleep(max(pause, min(answer.wait, self._outage) if is_throttled else 0))
            is_second = not is_throttled and self._is_up(scope, failed_at)
            if not is_second:
                self._wait_on(url, answer, scope, monotonic() - began)
                pause = min(2 * pause, _LONGEST_WAIT)
        if answer.status is not None:
            self._answered.append((origin, url))
            self._main.pop(origin, None)
        return answer

    def _is_main(self, origin: str) -> bool:
        recent = self._answered.copy()
        own = [url for each, url in recent if each == origin]
        if len(own) >= min(len(recent), max(_MAIN_AT_LEAST, _MAIN_SHARE * len(recent))):
            self._main[origin] = own[-_WITNESSES:]
            return True
        return origin in self._main

    def _is_up(self, scope: str, since: float) -> bool:
        """Say whether an earlier link of that origin has answered again since then. Threads share a result."""
        with self._probing:
            if scope not in self._probes or self._probes[scope][0] < since:
                began, recent = monotonic(), self._answered.copy()
                latest = dict(recent)
                others = [latest[scope]] if scope in latest else list(latest.values())[-_WITNESSES:]
                witnesses = self._main.get(scope, others)
                self._probes[scope] = began, any(map(self._links.is_answering, reversed(witnesses)))
            return self._probes[scope][1]

    def _wait_on(self, url: str, answer: Answer, scope: str, passed: float) -> None:
        what = f"{scope}, which has many of the files," if scope else "The network"
        said = f"{what} seems to be down or busy. The latest link was {url}: {answer.problem}."
        if passed >= self._outage:
            raise TransientError(
                f"{said} To skip its links would lose good samples. Resume once it is back, or set "
                f"HEADRACE_OUTAGE to wait longer than {self._outage:,.0f} s."
            )
        if monotonic() >= self._logged_at + _LOGGED_EVERY:
            self._logged_at = monotonic()
            logging.getLogger("headrace").warning(
                "Waiting up to %.0f s more. %s", self._outage - passed, redact(said)
            )
