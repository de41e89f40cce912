"""The profiler's clocks under a test's control, so that no figure depends on the machine or its load.

Time passes in full only in ``spend``, in ``time.sleep`` and in a wait for a worker process. All else
counts for a thousandth of what it takes.
"""

import threading
import time
from collections import Counter
from math import inf
from time import sleep

from headrace._insight.profile import profiling, timers, trial
from headrace._loader.workers.host import current_frames
from headrace._loader.workers.processes import ProcessWorker

_WHERE_THREADS_WAIT = ("threading", "headrace._pipes.splitting.shared_pass")
_passed, _computed = Counter(), Counter()  # by thread
_lock = threading.RLock()  # no thread may leave its step between being seen to wait and being charged
_receive, _answered = ProcessWorker.receive, ProcessWorker.answered


def control_clocks(assign=setattr):
    for module in (timers, trial):
        assign(module, "perf_counter", lambda: _read(time.perf_counter, _passed))
        assign(module, "thread_time", lambda: _read(time.thread_time, _computed))
    assign(timers, "_switches", lambda: (0, 0))
    assign(time, "sleep", _counted_sleep)
    assign(ProcessWorker, "receive", _counted(_receive))
    assign(ProcessWorker, "answered", staticmethod(_counted(_answered)))
    assign(profiling, "_DEFAULT_SECONDS", inf)


def spend(seconds, busy=False):
    """Let that much time pass for this thread, and for all that are waiting."""
    sleep(seconds / 4)  # the others run on, and the quicker ones come to wait
    with _lock:
        _passed.update(dict.fromkeys({threading.get_ident(), *waiting_threads()}, seconds))
        _computed[threading.get_ident()] += seconds if busy else 0


def waiting_threads():
    frames = current_frames()
    return [thread for thread in frames if frames[thread].f_globals.get("__name__") in _WHERE_THREADS_WAIT]


def pass_for(thread, seconds):
    with _lock:
        _passed[thread] += seconds


def _read(real, added):
    with _lock:
        return real() / 1000 + added[threading.get_ident()]


def _counted_sleep(seconds):
    sleep(seconds)
    pass_for(threading.get_ident(), seconds)


_counted_sleep.__name__ = "sleep"  # a report names the function


def _counted(wait):
    def counted(*arguments):
        began = time.perf_counter()
        try:
            return wait(*arguments)
        finally:
            pass_for(threading.get_ident(), time.perf_counter() - began)

    return counted
