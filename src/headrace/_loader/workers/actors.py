"""Workers as Ray actors. Each request is a call."""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from threading import get_ident
from typing import Any

from headrace._core.imports import require
from headrace._loader.recipes import Recipe
from headrace._loader.workers.host import Call, Chunk, Host, More, Request, stack_of
from headrace._loader.workers.pickling import deserialize_recipe, serialize_recipe
from headrace._loader.workers.serialization import PickleSerializer, deserialize, size_of
from headrace._loader.workers.worker import Lost, Stuck, Worker


class LaneActor:
    """Hosts lanes in a Ray actor. Its calls run in order on one thread, and ``where`` has another."""

    def __init__(self, recipe: bytes, number: int) -> None:
        self._host = Host(deserialize_recipe(recipe), PickleSerializer(), number)
        self._thread: int | None = None

    def handle(self, request: Request) -> Chunk | None:
        self._thread = get_ident()
        return self._host.handle(request)

    def where(self) -> str:
        return stack_of(self._thread)


class ActorWorker(Worker):
    deserialize = staticmethod(deserialize)
    size_of = staticmethod(size_of)

    @staticmethod
    def answered(workers: list[ActorWorker], seconds: float) -> list[ActorWorker]:
        ray, calls = workers[0]._ray, [worker._calls[0] for worker in workers]
        first, _ = ray.wait(calls, timeout=seconds)
        ready = first + ray.wait(calls, num_returns=len(calls), timeout=0)[0]
        return [worker for worker in workers if worker._calls[0] in ready]

    def __init__(self, options: dict[str, Any], recipe: Recipe, number: int) -> None:
        self._ray = ray = require("ray", extra="ray", purpose="RayWorkers")
        self.name = f"Ray worker {number}"
        actor_class = ray.remote(concurrency_groups={"watch": 1})(LaneActor)
        self._actor = actor_class.options(**options).remote(
            serialize_recipe(recipe, shares_files=False), number
        )
        self._calls: deque[Any] = deque()  # those that have an answer

    def send(self, request: Request) -> None:
        call = self._actor.handle.remote(request)
        if isinstance(request, (More, Call)):
            self._calls.append(call)

    def receive(self, timeout: float | None) -> Chunk:
        errors = self._ray.exceptions
        try:
            return self._ray.get(self._calls.popleft(), timeout=timeout)  # type: ignore[no-any-return]
        except errors.GetTimeoutError:
            raise Stuck(self._where()) from None
        except (errors.RayActorError, errors.ObjectLostError, errors.OutOfMemoryError) as error:
            raise Lost(f"was lost ({type(error).__name__}: {str(error).strip()[:300]})") from None

    def drop_answers(self) -> None:
        while self._calls and self._ray.wait([self._calls[0]], timeout=0, fetch_local=False)[0]:
            self._calls.popleft()

    def _where(self) -> str:
        with suppress(self._ray.exceptions.RayError):
            return str(
                self._ray.get(self._actor.where.options(concurrency_group="watch").remote(), timeout=2)
            )
        return ""

    def stop(self) -> None:
        self._calls.clear()
        if self._ray.is_initialized():
            with suppress(ValueError):  # the cluster has been shut down, and this is another
                self._ray.kill(self._actor)
