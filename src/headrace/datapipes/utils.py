"""Helpers for those who write pipes."""

from headrace._io.wrapper import StreamWrapper, janitor
from headrace._pipes.drawing import to_graph
from headrace._pipes.prefetching import pin_memory_fn

__all__ = ["StreamWrapper", "janitor", "pin_memory_fn", "to_graph"]
