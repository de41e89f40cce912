"""Workers as processes: one socket each, and an end as soon as the trainer's side of it closes."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import signal
import sys
import threading
from contextlib import suppress
from contextvars import Context
from multiprocessing.connection import Connection, wait
from multiprocessing.reduction import recv_handle, send_handle
from multiprocessing.util import Finalize
from queue import SimpleQueue
from time import monotonic, sleep
from typing import Any
from weakref import WeakSet

from headrace._core.concurrency.fork import after_fork
from headrace._loader.recipes import Recipe
from headrace._loader.workers.host import Chunk, Host, Request, stack_of
from headrace._loader.workers.serialization import Serialized, deserialize, size_of
from headrace._loader.workers.shared_memory import Borrower, SharedMemorySerializer
from headrace._loader.workers.worker import GRACE_SECONDS, Lost, Stuck, Worker, serve

_WHERE = "where"
_POLL_SECONDS = 0.5  # a worker's own children may keep its socket open after its death
_trainer_ends: WeakSet[Connection] = WeakSet()


@after_fork
def _close_trainer_ends() -> None:
    """Close the trainer's sockets in a forked child, where they would hide its death from the workers."""
    for connection in list(_trainer_ends):
        connection.close()


def socket_pair() -> tuple[Connection, Connection]:
    """Return the trainer's end of a new socket, and the worker's."""
    connection, far_end = multiprocessing.Pipe()
    _trainer_ends.add(connection)
    return connection, far_end


class ProcessWorker(Worker):
    """A process that has been started. ``unsent`` is its pickled recipe, if it waits for one."""

    deserialize = staticmethod(deserialize)
    size_of = staticmethod(size_of)

    @staticmethod
    def answered(workers: list[ProcessWorker], seconds: float) -> list[ProcessWorker]:
        if closed := [worker for worker in workers if worker._connection.closed]:
            return closed
        if ready := wait([worker._connection for worker in workers], seconds):
            return [worker for worker in workers if worker._connection in ready]
        return [worker for worker in workers if worker._process.exitcode is not None]

    def __init__(
        self, process: Any, connection: Connection, number: int, unsent: bytes | None = None
    ) -> None:
        self._process, self._connection, self._unsent = process, connection, unsent
        self._borrower = Borrower()
        self.name = f"worker {number} (process {process.pid})"
        # At exit multiprocessing runs these, and then waits for children that it expects SIGTERM to end.
        self._at_exit = [
            Finalize(None, self.stop, exitpriority=1),
            Finalize(None, self.join, (2 * GRACE_SECONDS,), exitpriority=0),
        ]

    def send(self, request: Request | str) -> None:
        with suppress(OSError):
            if self._unsent is not None:  # only now, so that all workers start up side by side
                recipe, self._unsent = self._unsent, None
                self._connection.send_bytes(recipe)
            self._connection.send_bytes(pickle.dumps((request, self._borrower.take_returned())))

    def receive(self, timeout: float | None) -> Chunk:
        if (message := self._message(timeout)) is None:
            self.send(_WHERE)
            message = self._message(2 * GRACE_SECONDS)
            raise Stuck(message if isinstance(message, str) else "")
        return message  # type: ignore[no-any-return]

    def drop_answers(self) -> None:
        try:
            while self._message(0) is not None:
                pass
        except Lost:
            self._connection.close()  # half a message may have been read

    def _message(self, timeout: float | None) -> Any:
        deadline = monotonic() + (float("inf") if timeout is None else timeout)
        try:
            while not self._connection.poll(max(0, min(_POLL_SECONDS, deadline - monotonic()))):
                if self._process.exitcode is not None and not self._connection.poll():
                    raise EOFError
                if monotonic() >= deadline:
                    return None
            message, segments = pickle.loads(self._connection.recv_bytes())
            for segment in segments:
                self._borrower.attach(segment, recv_handle(self._connection))
        except (EOFError, OSError) as error:
            raise Lost(self._cause_of_death(error)) from None
        if isinstance(message, Chunk) and isinstance(message.payload, Serialized):
            return message._replace(payload=self._borrower.resolve(message.payload))
        return message

    def _cause_of_death(self, error: Exception) -> str:
        self._process.join(GRACE_SECONDS)
        code = self._process.exitcode
        if code is None:
            return f"cannot be reached ({error!r})"
        if code >= 0:
            return f"exited with status {code}"
        hint = ", which often means that memory ran out" if code == -9 else ""
        return f"was killed by signal {-code} ({signal.strsignal(-code)}){hint}"

    def stop(self) -> None:
        self._connection.close()
        self._borrower.close()

    def join(self, seconds: float) -> None:
        if not self._at_exit:  # it has been joined
            return
        self._process.join(seconds)
        if self._process.exitcode is None:
            self._process.kill()
            self._process.join()
        self._process.close()
        while self._at_exit:
            self._at_exit.pop().cancel()


def run_worker(connection: Connection, recipe: Recipe, number: int) -> None:
    """Serve the trainer, in a worker process, until it closes its end."""
    # Once it has freed so large a block, glibc keeps twice that much for reuse. Otherwise it hands the
    # samples of each batch back to the system, and faults their pages in again for the next.
    bytes(31 << 20)
    if (torch := sys.modules.get("torch")) is not None:
        torch.set_num_threads(1)
    with suppress(EOFError, ConnectionError):
        Context().run(_Server(connection, recipe, number).run)


class _Server:
    """Serves a worker process. The main thread makes chunks; another listens, even during a slow step."""

    def __init__(self, connection: Connection, recipe: Recipe, number: int) -> None:
        self._connection = connection
        self._serializer = SharedMemorySerializer()
        self._host = Host(recipe, self._serializer, number)
        self._requests: SimpleQueue[Any] = SimpleQueue()
        self._sending = threading.Lock()

    def run(self) -> None:
        threading.Thread(target=self._listen, args=(threading.get_ident(),), daemon=True).start()
        serve(self._host, self._requests, self._send_chunk)

    def _listen(self, main_thread: int) -> None:
        try:
            while True:
                request, returned = pickle.loads(self._connection.recv_bytes())
                self._serializer.free.extend(returned)
                if request == _WHERE:
                    self._send(stack_of(main_thread), [])
                else:
                    self._host.latest = request.token
                    self._requests.put(request)
        finally:
            self._host.latest += 1
            self._requests.put(None)
            sleep(GRACE_SECONDS)
            os._exit(1)

    def _send_chunk(self, chunk: Chunk) -> None:
        created, self._serializer.created = self._serializer.created, []
        self._send(chunk, created)

    def _send(self, message: Chunk | str, created: list[tuple[int, int]]) -> None:
        with self._sending:
            self._connection.send_bytes(pickle.dumps((message, [segment for segment, _ in created]), 5))
            for _, descriptor in created:
                send_handle(self._connection, descriptor, None)
                os.close(descriptor)
