"""What this process holds, to find leaks. What earlier tests left may go at any time, so subtract."""

import gc
import multiprocessing
import os
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path


def holdings():
    """Count its children, threads, open files and shared segments."""
    gc.collect()
    held = Counter([*multiprocessing.active_children(), *threading.enumerate()])
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):
            held[os.readlink(f"/proc/self/fd/{descriptor}")] += 1
    held.update(line for line in Path("/proc/self/maps").read_text().splitlines() if "headrace-batch" in line)
    return held
