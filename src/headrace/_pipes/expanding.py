"""The loop of every step that turns one item into several, such as flatmap and unbatch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from headrace._core.cursor import Cursor
from headrace._core.errors import CheckpointError
from headrace._core.graph import Node
from headrace._core.marks import Mark, counted, replay


def expand_each(
    cursor: Cursor, source: Iterable[Any], expand: Callable[[Any], Iterable[Any]]
) -> Iterator[Any]:
    """Yield the elements of ``expand(item)`` for each item. A resume expands the current item again."""
    mark, number, inner = cursor.saved_or((None, 0, None))
    items, upstream = cursor.open(source, mark)
    position: Callable[[], Mark] | None = None
    cursor.save = lambda: (mark, number, inner if position is None else position())
    cursor.follow(upstream)
    step = type(cursor.pipe).__name__
    for item in items:
        try:
            result = expand(item)
            if isinstance(result, Node):
                elements, child = cursor.open_new(result, inner, number)
                position = child.current_mark
            else:
                elements, position = counted(result)
                if inner:
                    replay(elements, inner, step)
            yield from elements
        except Exception as error:
            cursor.failed(error)
        mark, number, inner, position = upstream.save(), number + 1, None, None
    if inner is not None:
        raise CheckpointError(f"Cannot resume {step}: its input now ends sooner. Its data has changed.")
