"""Finds, copies and rewires the graph of a pipeline. It scans attributes, and never pickles."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from headrace._core.traits import Traits

if TYPE_CHECKING:
    from inspect import Signature

N = TypeVar("N", bound="Node")
_CONTAINERS = (list, tuple, set, frozenset, dict)
_LARGE = 10_000
_SHOWN = ("batch_size", "count", "file", "fn", "limit", "masks", "n", "split")  # clear without their names


class Node:
    """A pipe as a node of the graph. Once torch is loaded, its pipes are nodes too."""

    _built_at: str | None = None
    _foreign = False  # iter() on it does not pass through headrace

    @property
    def _traits(self) -> Traits:
        """What this step is. Subclasses inherit that, unless they replace the loop."""
        return Traits()

    def _start(self, cursor: Any) -> Iterator[Any]:
        """Begin a pass, at the place that the ``Cursor`` holds."""
        raise NotImplementedError

    def _managed_by(self, seed: int) -> None:
        """Learn the seed of a loader's run, for a pipe that reads its input with no cursor."""

    def _before_workers(self) -> None:
        """Do once, in the trainer, what workers must agree on, such as listing files."""

    def _among_ranks(self, claim: Callable[[str, str], str]) -> None:
        """Learn how to agree with other ranks: ``claim(key, value)`` returns the first value given for the key."""

    def _twin(self) -> Self:
        """Return a copy that reads the same inputs, and can run beside this one."""
        return copy(self)

    def _inputs(self) -> list[Node]:
        """Return the pipes that this one reads, in a stable order."""
        return list(nodes_in(vars(self).values()))

    def _settings(self) -> dict[str, Any]:
        """Return the arguments that decide which items come, and in what order.

        Checkpoints store them and are refused when they differ, so their text must never change.
        Leave out whatever may differ between two runs of one job: folders, hosts, secrets.
        """
        return {}

    def _arguments(self) -> Iterable[object]:
        """Return what ``explain`` shows after the step's name, without reading anything."""
        return (value for name, value in self._settings().items() if callable(value) or name in _SHOWN)

    def _named(self, *attributes: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in attributes}


class GraphEntry(NamedTuple):
    node: Node
    name: tuple[object, ...]
    inputs: list[Node]


def nodes_in(values: Iterable[object]) -> Iterator[Node]:
    """Yield the pipes among ``values``, looking inside containers."""
    return _nodes_in(values, set())


def _nodes_in(values: Iterable[object], seen: set[int]) -> Iterator[Node]:
    for value in values:
        if isinstance(value, Node):
            yield value
        elif isinstance(value, _CONTAINERS) and id(value) not in seen:
            seen.add(id(value))
            # A large container that does not begin with a pipe is data, and not worth a full scan.
            if len(value) < _LARGE or any(True for _ in _nodes_in(islice(_parts(value), 2), set(seen))):
                yield from _nodes_in(_parts(value), seen)


def _parts(container: Any) -> Iterable[object]:
    return (part for pair in container.items() for part in pair) if isinstance(container, dict) else container


def unwrapped(fn: object) -> Any:
    """Return the function inside any ``functools.partial``."""
    while hasattr(fn, "func") and hasattr(fn, "keywords"):
        fn = fn.func
    return fn


def function_name(fn: object) -> str:
    fn = unwrapped(fn)
    name = getattr(fn, "__name__", None)
    return name if isinstance(name, str) else type(fn).__name__


def signature(fn: Callable[..., Any], *, follow_wrapped: bool = True) -> Signature:
    """Like ``inspect.signature``, but annotations may name what is imported only for type checkers."""
    import inspect

    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(fn, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF)
    return inspect.signature(fn, follow_wrapped=follow_wrapped)


def describe(node: Node) -> str:
    """Return a line such as ``Batcher(batch_size=32, drop_last=False)``."""
    settings = (
        f"{name}={function_name(value) if callable(value) else repr(value)}"
        for name, value in node._settings().items()
        if value is not None
    )
    return f"{type(node).__name__}({', '.join(settings)})"


class Graph:
    """The pipes of a pipeline, numbered depth first from its last step.

    A pipe's number is its name, so its seed is the same in every process.
    Pipes that a user's pipe or function makes during a run get a graph of their own, inside ``outer``.
    """

    def __init__(self, root: Node, prefix: tuple[object, ...] = (), outer: Graph | None = None) -> None:
        self.root, self._prefix, self._outer = root, prefix, outer
        self._entries: dict[int, GraphEntry] | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._entries is not None:  # unpickled pipes have new ids
            self._entries = {id(entry.node): entry for entry in self._entries.values()}

    def scan(self) -> dict[int, GraphEntry]:
        """Return each pipe's entry by its ``id``, depth first from the root. Scans on the first call."""
        if self._entries is None:
            entries: dict[int, GraphEntry] = {}
            stack = [self.root]
            while stack:
                node = stack.pop()
                if id(node) not in entries:
                    entry = entries[id(node)] = GraphEntry(
                        node, (*self._prefix, len(entries)), node._inputs()
                    )
                    stack.extend(reversed(entry.inputs))
            self._entries = entries
        return self._entries

    def nodes(self) -> list[Any]:
        """Return the pipes, each at its place."""
        return [entry.node for entry in self.scan().values()]

    def below(self, keys: Iterable[int]) -> set[int]:
        """Return the ids of the pipes that read, directly or not, any pipe with one of these ids."""
        consumers: dict[int, list[int]] = {}
        for key, entry in self.scan().items():
            for source in entry.inputs:
                consumers.setdefault(id(source), []).append(key)
        found: set[int] = set()
        stack = list(keys)
        while stack:
            new = set(consumers.get(stack.pop(), ())) - found
            found |= new
            stack += new
        return found

    def steps_below(self, *nodes: Node) -> list[Any]:
        """Return the pipes that read any of these, directly or not, in the order of their places."""
        below = self.below(map(id, nodes))
        return [node for node in self.nodes() if id(node) in below]

    def find(self, node: Node) -> GraphEntry | None:
        return (self._outer and self._outer.find(node)) or self.scan().get(id(node))

    def name(self, node: Node) -> tuple[object, ...] | None:
        return entry.name if (entry := self.find(node)) else None


def rewire(node: Node, replacements: Mapping[int, Node]) -> None:
    """Make ``node`` read, in place of each input whose ``id`` is a key, that key's pipe."""
    wanted = {id(source) for source in node._inputs()} & replacements.keys()
    if wanted:
        vars(node).update(
            {name: _replaced(value, wanted, replacements) for name, value in vars(node).items()}
        )


def _replaced(value: Any, wanted: set[int], replacements: Mapping[int, Node]) -> Any:
    if id(value) in wanted:
        return replacements[id(value)]
    if isinstance(value, Node) or not any(id(node) in wanted for node in nodes_in([value])):
        return value

    def part(each: Any) -> Any:
        return each if each is value else _replaced(each, wanted, replacements)

    # Always a new container, because a copy of the pipe may share this one.
    if isinstance(value, dict):
        new = copy(value)
        new.clear()
        new.update((part(key), part(each)) for key, each in value.items())
        return new
    parts = [part(each) for each in value]
    return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)


def clone(root: N) -> N:
    """Copy every pipe of a graph. The copies share their functions and data with the originals."""
    copies = {key: entry.node._twin() for key, entry in Graph(root).scan().items()}
    for node in copies.values():
        rewire(node, copies)
    return copies[id(root)]  # type: ignore[return-value]
