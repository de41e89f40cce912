"""Forking, and keeping track of every descendant. This needs Linux."""

import atexit
import ctypes
import os
import re
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36


def fork(function: Callable[..., object], *arguments: object) -> int:
    """Run ``function`` as a program of its own, and return its process id."""
    sys.stdout.flush()
    if pid := os.fork():
        return pid
    status = 1
    try:
        try:
            function(*arguments)
            status = 0
        except SystemExit as end:
            status = end.code
        except Exception:
            traceback.print_exc()
        atexit._run_exitfuncs()
    finally:
        os._exit(status)


def adopt_orphans() -> None:
    """Become the parent of each descendant that loses its own."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "Cannot adopt orphans")


def ended() -> Iterator[tuple[int, int]]:
    """Yield the id and status of each child that has ended."""
    with suppress(ChildProcessError):
        while (found := os.waitpid(-1, os.WNOHANG))[0]:
            yield found[0], os.waitstatus_to_exitcode(found[1])


def descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError):
            parent = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()[1]
            children.setdefault(int(parent), []).append(int(pid))
    found = [os.getpid()]
    for pid in found:
        found += children.get(pid, ())
    return found[1:]


def send(pid: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, number)


def dump_stacks(pids: list[int]) -> None:
    for pid in pids:
        print(f"Process {pid}:", file=sys.stderr, flush=True)
        send(pid, signal.SIGUSR1)
        for _ in range(50):
            time.sleep(0.2)
            if not _has_yet_to_handle(pid, signal.SIGUSR1):
                break


def _has_yet_to_handle(pid: int, number: int) -> bool:
    """A signal is pending until its handler begins, and blocked until that ends."""
    with suppress(OSError):
        masks = re.findall(r"(?:ShdPnd|SigBlk):\s*(\w+)", Path("/proc", str(pid), "status").read_text())
        return any(int(mask, 16) >> (number - 1) & 1 for mask in masks)
    return False


def end_descendants() -> None:
    while pids := descendants():
        for pid in pids:
            send(pid, signal.SIGKILL)
        time.sleep(0.005)
        list(ended())
