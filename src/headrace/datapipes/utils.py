"""Helpers for those who write pipes."""

from headrace._core.lazy import lazy_exports

_HOMES = {
    "_io.wrapper": "StreamWrapper janitor",
    "_pipes.drawing": "to_graph",
    "_pipes.prefetching": "pin_memory_fn",
}
__all__, __getattr__, __dir__ = lazy_exports(globals(), _HOMES)
