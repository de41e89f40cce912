# The names that utils.py loads lazily. Written by tools/write_forms.py.

from headrace._io.wrapper import StreamWrapper, janitor
from headrace._pipes.drawing import to_graph
from headrace._pipes.prefetching import pin_memory_fn

__all__ = ["StreamWrapper", "janitor", "pin_memory_fn", "to_graph"]
