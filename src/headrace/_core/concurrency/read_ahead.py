"""Reading an iterator ahead on a thread, which can be paused and stopped."""

from __future__ import annotations

import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import copy_context
from typing import Any, Generic, TypeVar

from headrace._core.concurrency.thread_pool import call_until, check_cancelled
from headrace._core.errors import UsageError

T = TypeVar("T")
_JOIN_SECONDS = 1.0  # a thread that is blocked in its source is left to end by itself
_POLL_SECONDS = 0.2


class ReadAhead(Generic[T]):
    """Reads up to ``size`` items ahead, on a thread.

    The caller keeps the generator ``items`` alive. A waiting thread does not: ``items`` may lead back
    to the consumer, which would then never be collected, and never stop the thread.

    With ``cancels``, to stop also ends the thread's wait for a host, which ends ``items``.
    """

    def __init__(self, items: Iterator[T], size: int, *, cancels: bool = False) -> None:
        self._size, self._cancels, self._cancelled = size, cancels, threading.Event()
        self._ready: deque[T] = deque()
        self._changed = threading.Condition()
        self._paused = self._awaited = self._reading = self._stopped = False
        self._end: BaseException | None = None
        self._thread = threading.Thread(
            target=copy_context().run,
            args=(call_until, self._cancelled, self._fill, weakref.ref(items)),
            name="headrace-prefetch",
            daemon=True,
        )
        self._thread.start()

    def _fill(self, items: Callable[[], Any]) -> None:
        try:
            while self._wait_for_room():
                item = next(items())
                with self._changed:
                    self._ready.append(item)
        except BaseException as error:  # StopIteration too
            with self._changed:
                self._end, self._reading = error.with_traceback(None) if _is_end(error) else error, False
                self._changed.notify_all()

    def _wait_for_room(self) -> bool:
        with self._changed:
            self._reading = False
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._stopped or len(self._ready) < self._room())
            self._reading = not self._stopped
            return self._reading

    def _room(self) -> int:
        # A pause must not starve a consumer, such as the thread of a prefetch that is to be paused next.
        return int(self._awaited) if self._paused else self._size

    def _has_news(self) -> bool:
        return bool(self._ready) or self._end is not None or self._stopped

    def __iter__(self) -> Iterator[T]:
        """Yield the items, then raise the source's error if there was one."""
        while True:
            with self._changed:
                if not self._ready:
                    self._awaited = True
                    self._changed.notify_all()
                    while not self._changed.wait_for(self._has_news, _POLL_SECONDS):
                        check_cancelled()  # the consumer may be such a thread too
                    self._awaited = False
                if self._stopped:
                    raise UsageError("This iterator has been invalidated: its prefetching was shut down.")
                if not self._ready:
                    break
                item = self._ready.popleft()
                self._changed.notify_all()
            yield item
        if self._end is not None and not _is_end(self._end):
            raise self._end

    def pause(self) -> None:
        """Return once the thread has left the source alone."""
        with self._changed:
            self._paused = True
            self._changed.wait_for(lambda: not self._reading)

    def resume(self) -> None:
        with self._changed:
            self._paused = False
            self._changed.notify_all()

    def stop(self) -> None:
        if sys.is_finalizing():  # the thread has been halted, perhaps with the lock
            return
        with self._changed:
            self._stopped = True
            self._changed.notify_all()
        if self._cancels:
            self._cancelled.set()
        if self._thread is not threading.current_thread():
            self._thread.join(_JOIN_SECONDS)


def _is_end(error: BaseException) -> bool:
    return isinstance(error, StopIteration)
