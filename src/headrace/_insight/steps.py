"""Lists a pipeline's steps as its author wrote them, from the sources down, and tells what work each does."""

from __future__ import annotations

import re
from collections.abc import Iterator
from types import BuiltinFunctionType, MethodDescriptorType
from typing import Any

from headrace._core.errors import ArgumentTypeError
from headrace._core.graph import Graph, Node, function_name, unwrapped
from headrace._core.map_pipe import is_map_pipe
from headrace._core.pipe import is_pipe
from headrace._insight.words import printable
from headrace._pipes.caching.cache_samples import SampleCache
from headrace._pipes.caching.disk_cache import EndOnDiskCacheHolder, OnDiskCacheHolder
from headrace._pipes.map_style.converting import MapToIterConverter
from headrace._pipes.shuffling.shuffle import Shuffler
from headrace._pipes.splitting.random_split import Split
from headrace._pipes.splitting.shared_pass import Child
from headrace._pipes.tokens.chat import ChatTokenizer
from headrace._pipes.tokens.tokenize import TextTokenizer
from headrace.datapipes._registry import form_of

_DECODING = re.compile(
    r"(?<![a-z])(?:decoder?|augment|resize|crop|compose|imread|imdecode|(?:load|read|open)_(?:image|audio|video))"
    r"(?![a-z])(?!_(?:text|line|utf|str|json|label|name))"
)
_DECODERS_CALLED = {"Image", "decode_image", "decode_jpeg", "imdecode", "imread", "read_image"}


class Step:
    """One numbered step of a report. A split and its outputs are one step, whose ``pipes`` begin with the split."""

    def __init__(self, number: int, pipe: Node, inputs: list[Step]) -> None:
        self.number, self.inputs = number, inputs
        self.pipe: Any = pipe
        self.traits = pipe._traits
        self.pipes = [pipe]
        self.consumers: list[Step] = []

    @property
    def name(self) -> str:
        """The method that built it and its main arguments, such as ``map(decode)``."""
        arguments = ", ".join(_shown(value) for value in self.pipe._arguments() if value)
        if self.traits.does == "shuffles" and not is_shuffle(self):
            arguments += ", off" if arguments else "off"
        name = self.traits.name or form_of(type(self.pipe)) or type(self.pipe).__name__
        return printable(f"{name}({arguments})" if arguments else name)

    @property
    def built_at(self) -> str | None:
        return self.pipe._built_at and printable(self.pipe._built_at)

    def above(self) -> list[Step]:
        """Return the steps that feed this one, directly or not, the nearest first."""
        return _reached(self, "inputs")

    def below(self) -> list[Step]:
        return _reached(self, "consumers")

    def facts(self) -> dict[str, Any]:
        inputs = [source.number for source in self.inputs]
        return {"number": self.number, "name": self.name, "inputs": inputs, "built_at": self.built_at}

    def __str__(self) -> str:
        return f"{self.name} (step {self.number})"


def steps_of(root: Node) -> list[Step]:
    """Return the steps, each after its inputs. Numbers begin at 1."""
    entries = Graph(root).scan()
    steps: list[Step] = []
    found: dict[int, Step] = {}
    seen, stack = {id(root)}, [root]
    while stack:
        pipe, _, inputs = entries[id(stack[-1])]
        if (unseen := next((each for each in inputs if id(each) not in seen), None)) is not None:
            seen.add(id(unseen))
            stack.append(unseen)
            continue
        stack.pop()
        # An input that is not there yet is one that a user's pipe holds and that lies below it.
        sources = list(dict.fromkeys(found[id(each)] for each in inputs if id(each) in found))
        if isinstance(pipe, (Child, Split)):
            found[id(pipe)] = sources[0]
            sources[0].pipes.append(pipe)
        else:
            steps.append(found.setdefault(id(pipe), Step(len(steps) + 1, pipe, sources)))
            for source in sources:
                source.consumers.append(steps[-1])
    return steps


def pipes_in(steps: list[Step]) -> Iterator[Any]:
    """Yield the steps' pipes, and those that a ``cache_samples`` has taken out of the graph."""
    for step in steps:
        yield from step.pipe._section.steps if isinstance(step.pipe, SampleCache) else [step.pipe]


def root_of(pipe: Any, caller: str) -> Any:
    """Return the pipe to run. A map pipe is read in the order of its indices, as a ``Loader`` would."""
    if not (is_pipe(pipe) or is_map_pipe(pipe)):
        raise ArgumentTypeError(f"{caller} takes a pipe or a headrace Loader, not a {type(pipe).__name__}.")
    return MapToIterConverter(pipe) if is_map_pipe(pipe) and hasattr(type(pipe), "__len__") else pipe


def _reached(start: Step, direction: str) -> list[Step]:
    reached, seen = [start], {start}
    for step in reached:
        reached += [each for each in getattr(step, direction) if each not in seen]
        seen.update(getattr(step, direction))
    return reached[1:]


def _shown(value: object) -> str:
    if callable(value):
        return function_name(value)
    return " ".join(map(str, value)) if isinstance(value, list) else str(value)


def is_reader(step: Step) -> bool:
    return step.traits.does == "reads" and not is_stored(step)


def is_shuffle(step: Step) -> bool:
    """Say whether it reorders its items, and has not been switched off."""
    return is_buffer_shuffle(step) or (
        step.traits.does == "shuffles" and getattr(step.pipe, "_enabled", True)
    )


def is_buffer_shuffle(step: Step) -> bool:
    """Say whether it is a ``Shuffler`` that is on. A subclass with its own loop still has the buffer."""
    return isinstance(step.pipe, Shuffler) and step.pipe._enabled


def is_stored(step: Step) -> bool:
    """Say whether it runs only to fill an index or an ``on_disk_cache``, and so not in each epoch."""
    while len(step.consumers) == 1 and not isinstance((step := step.consumers[0]).pipe, OnDiskCacheHolder):
        if step.traits.is_index or isinstance(step.pipe, EndOnDiskCacheHolder):
            return True
    return False


def decodes(step: Step) -> bool:
    """Say whether it seems to turn small encoded samples into large ones, going by names."""
    if step.traits.does != "maps":
        return False
    if not hasattr(step.pipe, "fn"):  # such as routed_decode
        return True
    fn = unwrapped(step.pipe.fn)
    if isinstance(fn, (BuiltinFunctionType, MethodDescriptorType)) and fn.__name__ == "decode":
        return False
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", function_name(fn)).lower()
    called = getattr(getattr(fn, "__code__", None), "co_names", ())
    return bool(_DECODING.search(words) or _DECODERS_CALLED.intersection(called))


def is_costly(step: Step) -> bool:
    if isinstance(step.pipe, (TextTokenizer, ChatTokenizer)):
        return True
    return decodes(step) or (step.traits.does == "maps" and "tokeniz" in function_name(step.pipe.fn).lower())


def chain_above(step: Step) -> Iterator[Step]:
    """Yield the steps above, the nearest first, up to one with several inputs or a stored one."""
    while len(step.inputs) == 1 and not is_stored(step.inputs[0]):
        step = step.inputs[0]
        yield step
