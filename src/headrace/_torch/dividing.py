"""Divides a pipe that has no ``sharding_filter`` among the workers of torch's loaders and ``DataLoader2``.

A pipe whose own code may do that is left alone, since dividing twice would lose items. If that code is
seen to divide nothing, the pipe is refused: only its author knows where it can be divided.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterator, MappingView, Sequence
from contextlib import suppress
from dis import get_instructions
from functools import partial
from inspect import unwrap
from itertools import count, islice
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from headrace._core.draws.bytecode import cannot_draw
from headrace._core.errors import UsageError, warn
from headrace._core.graph import Graph, Node
from headrace._core.traits import is_random, is_users
from headrace._loader.epochs import is_endless
from headrace._loader.recipes import EpochSpec, lane_graph
from headrace._loader.sharding.planner import OUTPUT, Plan, plan
from headrace._pipes.sources.iterable_wrapper import IterableWrapper

_PLAIN = (Sequence, set, frozenset, dict, deque, MappingView, count)
_LIBRARIES = {"headrace", "torch", "numpy", *sys.stdlib_module_names}
_NOT_IN_A_PASS = (
    "__init__",
    "__init_subclass__",
    "__len__",
    "__repr__",
    "__eq__",
    "__replace__",
    "__annotate_func__",
)
_LONGEST_SEARCHED = 100  # a longer container is data, not a list of transforms


def share_of(pipe: Node, workers: int, worker: int) -> Graph:
    """Return a copy of the pipeline that gives this worker's items only."""
    graph = Graph(pipe)
    points: Plan = [(OUTPUT, 0)]
    if not any(is_users(step) or step._traits.does == "dispatches" for step in graph.nodes()):
        points = plan(graph, workers, order=1, listings={})
    return lane_graph(pipe, EpochSpec(0, 0, workers, points, 0, order=1), worker, shares_process=False)


def may_divide_itself(pipe: Node) -> bool:
    """Say whether a step has a loop of the user's, or code that asks which worker it runs in."""
    return any(_has_own_loop(step) or _asks_for_worker(step) for step in Graph(pipe).nodes())


def refuse_duplicates(pipe: Node, workers: int) -> None:
    """Raise if a pipe that is left undivided is known to give the same items in every worker.

    An endless one may be meant to, with each worker sampling for itself.
    """
    steps = Graph(pipe).nodes()
    if not (is_endless(pipe) or any(map(_asks_for_worker, steps))) and all(
        map(_runs_alike, filter(_has_own_loop, steps))
    ):
        raise UsageError(
            f"The pipe has no sharding_filter, and none of its code divides the items, so each of the {workers} "
            "workers would yield every item. Add .sharding_filter() where they should be divided: best on the "
            "files. To repeat items, use .cycle() below it."
        )


def warn_of_duplicates(pipe: Node, workers: int) -> None:
    """Warn that the pipe is left undivided, unless a step that can drop items asks for its worker."""
    if not any(step._traits.does != "maps" and _asks_for_worker(step) for step in Graph(pipe).nodes()):
        warn(
            f"The pipe has no sharding_filter, and is left as it is, so each of the {workers} workers yields "
            "every item, unless code of yours divides them. If none does, add .sharding_filter()."
        )


def may_divide_at_start(init_fn: object) -> bool:
    """Say whether a ``worker_init_fn`` reaches for the dataset, or stores anything that a step could read."""
    return any(
        "dataset" in code.co_names
        or any(
            each.opname in ("STORE_GLOBAL", "STORE_ATTR", "STORE_SUBSCR", "STORE_DEREF")
            for each in get_instructions(code)
        )
        for code in _code_reached(init_fn)
    )


def _has_own_loop(step: Any) -> bool:
    if is_users(step) and not getattr(step, "_is_torchs_own", False):
        return True
    if not (isinstance(step, IterableWrapper) or step._foreign):
        return False
    items = vars(step).get("iterable", ())
    return not (isinstance(items, (Node, *_PLAIN)) or hasattr(items, "__array__"))


def _runs_alike(step: Any) -> bool:
    """Say whether the methods of a user's pipe are known to read only its inputs, plain data and files."""
    bases = filter(_is_users_code, reversed(type(step).__mro__))
    own = {name: each for base in bases for name, each in vars(base).items()} | vars(step)
    names = [name for name in own if type(own[name]) is FunctionType and name not in _NOT_IN_A_PASS]
    for name in names:
        value = unwrap(own[name]) if type(own[name]) is FunctionType else own[name]
        if not _is_plain(value, own):
            return False
        names += {each for code in _code_reached(value) for each in code.co_names if each in own} - {*names}
    return "__iter__" in names and not is_random(step)


def _is_plain(value: Any, own: dict[str, Any], depth: int = 2) -> bool:
    if depth and type(value) in (list, tuple, dict, deque):
        parts = islice(value.values() if type(value) is dict else value, _LONGEST_SEARCHED)
        return all(_is_plain(part, own, depth - 1) for part in parts)
    return value is None or isinstance(value, (Node, PurePath)) or cannot_draw(value, own=own)


def _asks_for_worker(step: Node) -> bool:
    return any("get_worker_info" in code.co_names + code.co_freevars for code in _code_reached(step))


def _code_reached(start: object) -> Iterator[CodeType]:
    """Yield the code that ``start`` holds or names, apart from that of other pipes and of known libraries."""
    waiting, seen = [start], {id(start)}
    for value in waiting:
        if isinstance(value, CodeType):
            yield value
        for part in _parts(value):
            if id(part) not in seen and not issubclass(type(part), Node):
                seen.add(id(part))
                waiting.append(part)


def _parts(value: Any) -> list[Any]:
    kind = type(value)
    if kind is CodeType:
        return list(value.co_consts)
    if kind is FunctionType:
        if value.__name__ == "get_worker_info":  # imported under another name
            return [compile("get_worker_info", "", "eval")]
        return _named_by(value) if _is_users_code(value) else [getattr(value, "__wrapped__", None)]
    if kind in (MethodType, staticmethod, classmethod):
        return [value.__func__, getattr(value, "__self__", None)]
    if issubclass(kind, partial):
        return [value.func, value.args, value.keywords]
    if kind in (list, tuple, dict):
        return [] if len(value) > _LONGEST_SEARCHED else list(value.values() if kind is dict else value)
    if issubclass(kind, type):
        return [each for base in filter(_is_users_code, value.__mro__) for each in vars(base).values()]
    if kind is property:
        return [value.fget]
    is_searched = issubclass(kind, Node) or callable(value) or _is_users_code(kind)
    return [kind, *getattr(value, "__dict__", {}).values()] if is_searched else []


def _named_by(fn: FunctionType) -> list[Any]:
    """Return a function's code, its defaults, and the outer variables that it names."""
    codes = [fn.__code__]
    for code in codes:
        codes += (each for each in code.co_consts if isinstance(each, CodeType))
    names = {name for code in codes for name in code.co_names}
    found = [fn.__globals__[name] for name in names & fn.__globals__.keys()]
    for cell in fn.__closure__ or ():
        with suppress(ValueError):  # it is not assigned yet
            found.append(cell.cell_contents)
    modules = [each for each in found if type(each) is ModuleType]
    found += (vars(module)[name] for module in modules for name in names & vars(module).keys())
    return [fn.__code__, fn.__defaults__, fn.__kwdefaults__, *found]


def _is_users_code(fn_or_class: Any) -> bool:
    return str(fn_or_class.__module__).partition(".")[0] not in _LIBRARIES
