"""The trainer's side of a worker, and the simplest kind: a thread."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import Context
from copy import copy
from math import inf
from queue import Empty, SimpleQueue
from sys import getsizeof
from types import NoneType
from typing import Any

from headrace._core.concurrency.thread_pool import call_until
from headrace._loader.recipes import Recipe
from headrace._loader.workers.host import Chunk, Host, Request, Serializer, stack_of

GRACE_SECONDS = 1.0  # to finish the item in hand and run the pipes' clean-up
_DEEPEST, _NUMBER_BYTES = 8, 32


class Lost(Exception):
    """The worker is gone. The message says how."""


class Stuck(Exception):
    """No answer came in time. The message is the worker's stack, if it could be had."""


class Worker:
    """The trainer's handle on a worker. Answers come in the order of the requests."""

    name: str
    deserialize: Callable[[Any], Iterator[Any]] = staticmethod(iter)  # gives the items of a chunk's payload
    size_of: Callable[[Any], float]  # the bytes that a payload holds in the trainer

    @staticmethod
    def answered(workers: list[Any], seconds: float) -> list[Any]:
        """Return those workers of this kind for which ``receive`` would not wait, after waiting that long for any."""
        raise NotImplementedError

    def send(self, request: Request) -> None:
        """Send a request, without blocking or raising. A lost worker is noticed by ``receive``."""
        raise NotImplementedError

    def receive(self, timeout: float | None) -> Chunk:
        raise NotImplementedError

    def drop_answers(self) -> None:
        """Discard the answers that have come, without waiting. A lost worker is noticed by ``receive``."""
        raise NotImplementedError

    def stop(self) -> None:
        """Tell it to end."""
        raise NotImplementedError

    def join(self, seconds: float) -> None:
        """Wait that long for it to end, then end it if that is possible."""


def _size_in_memory(value: Any, depth: int = 0) -> float:
    """Estimate the bytes of plain data and arrays. Anything else may hold any amount, or a file, so is infinite."""
    kind = type(value)  # an instance may answer to any attribute, or load itself when asked for one
    if isinstance(value, (str, bytes, bytearray, int, float, NoneType)):
        return getsizeof(value)
    if isinstance(value, (dict, list, tuple)) and depth < _DEEPEST:
        parts = list(value.values() if isinstance(value, dict) else value)
        if set(map(type, parts)) <= {int, float}:
            return getsizeof(value) + _NUMBER_BYTES * len(parts)
        return getsizeof(value) + sum(_size_in_memory(part, depth + 1) for part in parts)
    with suppress(Exception):  # a sparse tensor does not know
        if hasattr(kind, "nbytes") and not getattr(getattr(value, "dtype", None), "hasobject", False):
            return max(int(value.nbytes), getsizeof(value))
    return inf


class ThreadWorker(Worker):
    size_of = staticmethod(_size_in_memory)

    @staticmethod
    def answered(workers: list[ThreadWorker], seconds: float) -> list[ThreadWorker]:
        bell: SimpleQueue[None] = SimpleQueue()
        for worker in workers:
            worker._bell = bell
        if all(worker._chunks.empty() for worker in workers):
            with suppress(Empty):
                bell.get(timeout=seconds)
        return [worker for worker in workers if not worker._chunks.empty()]

    def __init__(self, host: Host, number: int) -> None:
        self.name = f"worker thread {number}"
        self._host, self._stopped = host, threading.Event()
        self._requests: SimpleQueue[Request | None] = SimpleQueue()
        self._chunks: SimpleQueue[Chunk] = SimpleQueue()
        self._bell: SimpleQueue[None] | None = None  # where the trainer last waited for any of several
        self._thread = threading.Thread(
            target=Context().run,
            args=(call_until, self._stopped, serve, host, self._requests, self._answer),
            name=f"headrace-worker-{number}",
            daemon=True,
        )
        self._thread.start()

    def _answer(self, chunk: Chunk) -> None:
        self._chunks.put(chunk)
        if (bell := self._bell) is not None:
            bell.put(None)

    def send(self, request: Request) -> None:
        self._host.latest = request.token
        self._requests.put(request)

    def receive(self, timeout: float | None) -> Chunk:
        try:
            return self._chunks.get(timeout=timeout)
        except Empty:
            raise Stuck(stack_of(self._thread.ident)) from None

    def drop_answers(self) -> None:
        while not self._chunks.empty():
            self._chunks.get()

    def stop(self) -> None:
        self._host.latest += 1
        self._requests.put(None)
        self._stopped.set()

    def join(self, seconds: float) -> None:
        if self._thread is not threading.current_thread():
            self._thread.join(seconds)


def start_thread(recipe: Recipe, number: int) -> Worker:
    return ThreadWorker(Host(copy(recipe), Serializer(), None), number)


def serve(host: Host, requests: SimpleQueue[Any], answer: Any) -> None:
    try:
        while (request := requests.get()) is not None:
            if (chunk := host.handle(request)) is not None:
                answer(chunk)
            del chunk
    finally:
        host.stop()
