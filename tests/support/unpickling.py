"""Noticing any unpickling that could run code, by the audit event that every unpickler raises for it."""

import sys
from contextlib import contextmanager

_watchers = []


def _audit(event, arguments):
    if event == "pickle.find_class":
        for loaded in _watchers:
            loaded.append(arguments)


sys.addaudithook(_audit)  # a hook cannot be removed, so there is only this one


@contextmanager
def no_unpickling():
    """Fail at the end, since the code under test might catch an error raised from the hook."""
    _watchers.append(loaded := [])
    try:
        yield
    finally:
        _watchers.pop()
        if loaded:
            raise AssertionError(f"unpickled {loaded}")
