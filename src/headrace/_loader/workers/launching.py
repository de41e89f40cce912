"""Starting worker processes: by a method of ``multiprocessing``, or in a new interpreter if a fork would hang."""

from __future__ import annotations

import multiprocessing
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.util import is_exiting
from time import monotonic
from types import FrameType
from typing import Any

from headrace._core.concurrency.fork import after_fork
from headrace._core.errors import ArgumentTypeError, UsageError
from headrace._loader.recipes import Recipe
from headrace._loader.workers.forking import Fork, has_native_hazard, is_importing, is_midway
from headrace._loader.workers.processes import ProcessWorker, run_worker, socket_pair
from headrace._loader.workers.signals import ignore_signals, signals_blocked
from headrace._loader.workers.worker import GRACE_SECONDS

_WAIT_SECONDS = 3.0  # for other threads, before a new interpreter is tried
_LAST_WAIT_SECONDS = 30.0  # for their imports, where only a fork will do
_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import _run_fresh; _run_fresh()"


class Launcher:
    """Starts the worker processes of one pool."""

    def __init__(self, start_method: str | None) -> None:
        self._start_method = start_method
        self._fresh_works: bool | None = None if start_method is None else False
        self._patience = {is_midway: _WAIT_SECONDS, is_importing: _LAST_WAIT_SECONDS}  # for all its workers

    def __call__(self, recipe: Recipe, number: int) -> ProcessWorker:
        if is_exiting() and threading.current_thread() is not threading.main_thread():
            raise UsageError("The program is exiting, so no worker can be started: nothing would end it.")
        if (method := self._start_method or multiprocessing.get_start_method()) != "fork":
            return _start_pickled(method, recipe, number)
        worker = None
        if not self._fresh_works and not has_native_hazard():
            worker = self._fork_unless(is_midway, recipe, number)
        if worker is None and self._fresh_works is not False:
            worker = _start_fresh(recipe, number, check=not self._fresh_works)
            self._fresh_works = worker is not None
        worker = worker or self._fork_unless(is_importing, recipe, number)
        worker = worker or _start_forked(recipe, number, lambda frame: False, 0)
        assert worker is not None
        return worker

    def _fork_unless(self, is_in_the_way: Any, recipe: Recipe, number: int) -> ProcessWorker | None:
        began = monotonic()
        worker = _start_forked(recipe, number, is_in_the_way, self._patience[is_in_the_way])
        self._patience[is_in_the_way] -= monotonic() - began
        return worker


def _process(method: str, number: int, target: Callable[..., None], *arguments: Any) -> Any:
    context: Any = multiprocessing.get_context(method)
    return context.Process(target=target, args=arguments, name=f"headrace-worker-{number}", daemon=True)


def _start_forked(
    recipe: Recipe, number: int, is_in_the_way: Callable[[FrameType], bool], seconds: float
) -> ProcessWorker | None:
    (connection, far_end), fork = socket_pair(), Fork()
    process = _process("fork", number, _run_forked, far_end, fork, recipe, number)

    def start() -> None:
        with signals_blocked():
            process.start()

    with far_end:
        if fork.when_clear(start, is_in_the_way, seconds):
            return ProcessWorker(process, connection, number)
    connection.close()
    return None


def _run_forked(connection: Connection, fork: Fork, recipe: Recipe, number: int) -> None:
    ignore_signals()
    fork.in_child()
    run_worker(connection, recipe, number)


def _pickled(recipe: Recipe) -> bytes:
    from headrace._loader.workers.pickling import serialize_recipe  # a fork is spared cloudpickle's imports

    return serialize_recipe(recipe, shares_files=True)


def _start_pickled(method: str, recipe: Recipe, number: int) -> ProcessWorker:
    pickled = _pickled(recipe)
    connection, far_end = socket_pair()
    process = _process(method, number, _run_pickled, far_end, number, dict(os.environ))
    if sys.platform != "win32":
        from multiprocessing import resource_tracker

        with signals_blocked():  # apart from the worker, since starting it unblocks some
            resource_tracker.ensure_running()
    with far_end, signals_blocked():
        if method == "forkserver":
            _start_on_own_server(process)
        else:
            process.start()
    return ProcessWorker(process, connection, number, pickled)


def _start_on_own_server(process: Any) -> None:
    """Start it from a fork server that has signals blocked for good. The program's own would die of them."""
    module: Any = import_module("multiprocessing.forkserver")
    server, usual = _own_server(module.ForkServer), module.connect_to_new_process
    server.set_forkserver_preload(module._forkserver._preload_modules)
    module.connect_to_new_process = server.connect_to_new_process
    try:
        process.start()
    except (ConnectionError, EOFError) as error:
        raise UsageError(
            "The fork server, which imports the main script, ended before it could start a worker. Put the "
            "script's work under 'if __name__ == \"__main__\":', or use start_method='fork' or 'thread'."
        ) from error
    finally:
        module.connect_to_new_process = usual


@cache
def _own_server(kind: Callable[[], Any]) -> Any:
    return kind()


after_fork(_own_server.cache_clear)


def _run_pickled(connection: Connection, number: int, environment: dict[str, str]) -> None:
    os.environ.clear()  # a fork server's is as old as the server
    os.environ.update(environment)
    with suppress(EOFError, OSError):  # the trainer has gone
        run_worker(connection, _received_recipe(connection, as_script=False), number)


def _received_recipe(connection: Connection, *, as_script: bool) -> Recipe:
    """Unpickle the recipe while signals are still blocked, since the modules that it imports may set handlers."""
    from headrace._loader.workers.pickling import deserialize_recipe

    recipe = deserialize_recipe(connection.recv_bytes(), as_script=as_script)
    ignore_signals()
    return recipe


def _start_fresh(recipe: Recipe, number: int, *, check: bool) -> ProcessWorker | None:
    """Start a new interpreter, which leaves the main script alone. Return None if the pipe cannot get there."""
    if not sys.executable or getattr(sys, "frozen", False):
        return None
    try:
        pickled = _pickled(recipe)
    except ArgumentTypeError:
        return None
    connection, far_end = socket_pair()
    with far_end, signals_blocked():
        process = _Interpreter(far_end.fileno())
    worker = ProcessWorker(process, connection, number, None if check else pickled)
    with suppress(EOFError, OSError):
        connection.send((bytes(multiprocessing.current_process().authkey), sys.argv, number, check))
        if not check:
            return worker
        connection.send_bytes(pickled)
        if connection.recv():
            return worker
    worker.stop()
    worker.join(GRACE_SECONDS)
    return None


def _run_fresh() -> None:
    from headrace._loader.workers.pickling import Unloadable

    with suppress(EOFError, OSError), Connection(int(sys.argv[1])) as connection:
        os.set_inheritable(connection.fileno(), False)
        multiprocessing.current_process().authkey, sys.argv, number, check = connection.recv()
        multiprocessing.current_process().name = f"headrace-worker-{number}"
        recipe = _received_recipe(connection, as_script=True)
        if check:
            connection.send(not isinstance(recipe, Unloadable))
        run_worker(connection, recipe, number)


class _Interpreter:
    """A new interpreter that runs a worker, with the methods of a ``multiprocessing.Process``."""

    def __init__(self, descriptor: int) -> None:
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        command = [sys.executable, *flags, "-c", _PROGRAM, str(descriptor), *map(str, sys.path)]
        self._child = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[descriptor])
        self.pid, self.kill = self._child.pid, self._child.kill

    @property
    def exitcode(self) -> int | None:
        return self._child.poll()

    def join(self, seconds: float | None = None) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(seconds)

    def close(self) -> None:
        pass
