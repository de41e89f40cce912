"""A digest of what a user's function does: its code, the user's code that it names, and their constants.

Code is known by its syntax tree, which has no comments, lines or file names and is the same in every
Python. Where the source is missing, or is no longer what runs, the bytecode stands in for it.
"""

from __future__ import annotations

import ast
import enum
import linecache
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dis import get_instructions
from functools import lru_cache, partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from headrace._cache.layout import make_key
from headrace._core.graph import Node
from headrace._io.url_names import public_name

_NEVER_FOLLOWED = {"headrace", *sys.stdlib_module_names}
_IDLE_FIELDS = {"annotation", "returns", "type_comment", "kind"}
_KNOWN_BY_VALUE = (type, ModuleType, FunctionType, partial, enum.Enum)
_DEEPEST = 40  # well within Python's limit on recursion
_LONGEST_FOLLOWED = 100  # a longer list or dict is data, not a list of transforms


def code_digest(*values: object) -> str:
    """Return a digest of functions, classes and constants. It must never change, or caches go cold."""
    return make_key([_Description(value).of(value) for value in values])


class _Description:
    """Describes what is reached from ``start``. Installed code in other modules is known only by name."""

    def __init__(self, start: Any) -> None:
        while isinstance(start, partial):
            start = start.func
        self._module, self._depth = _module_of(start), 0
        self._seen: dict[int, tuple[int, object]] = {}  # it holds each value, so that no id is used twice

    def of(self, value: Any) -> object:
        kind = type(value)
        if value is None or value is ... or kind in (bool, float, complex, bytes, range):
            return repr(value)
        if kind is int:
            return hex(value)
        if _is_path(value):  # its folder differs between machines, and when a cache is moved
            return ["path", name if "." in (name := os.path.basename(value)) else None]
        if kind is str:
            return ["str", public_name(value)]  # a signed URL is another in each run
        if issubclass(kind, tuple):
            return ["tuple", *map(self.of, value)]
        if kind is slice:  # from 3.14 on, that of text[:10] is a constant
            return ["slice", *map(self.of, (value.start, value.stop, value.step))]
        if kind is frozenset:
            return ["set", *sorted(map(self.of, value), key=repr)]
        if kind is re.Pattern:
            return ["pattern", self.of(value.pattern), value.flags]
        if issubclass(kind, enum.Enum):
            return ["enum", value.name]
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        self._depth += 1
        described = self._of_object(value, kind) if self._depth <= _DEEPEST else None
        self._depth -= 1
        return described

    def _of_object(self, value: Any, kind: type) -> object:
        if kind is FunctionType and self._is_followed(value):
            return self._of_function(value)
        if issubclass(kind, partial):
            keywords = sorted(value.keywords.items())
            arguments = [self._of_argument(each) for each in (*value.args, *dict(keywords).values())]
            return ["partial", self.of(value.func), [name for name, _ in keywords], arguments]
        if kind in (MethodType, staticmethod, classmethod):
            return ["method", self.of(value.__func__), self.of(getattr(value, "__self__", None))]
        if kind is property:
            return self.of(value.fget)
        if issubclass(kind, type) and self._is_followed(value):
            bases = filter(self._is_followed, value.__mro__)
            members = ((name, each) for base in bases for name, each in sorted(vars(base).items()))
            return [[name, self.of(each)] for name, each in members if _is_written(name, each)]
        if kind in (list, dict):  # their data may be a log or a memo, which changes as the program runs
            items = list(value.values() if kind is dict else value) if len(value) <= _LONGEST_FOLLOWED else []
            return [self.of(each) for each in items if type(each) in (FunctionType, partial)]
        if callable(value) and not issubclass(kind, type) and "__wrapped__" in getattr(value, "__dict__", ()):
            return [self.of(kind), self.of(value.__wrapped__)]
        if not issubclass(kind, (type, Node)) and self._is_followed(kind):
            return self.of(kind)
        is_named = callable(value) or kind is ModuleType
        return name if is_named and isinstance(name := getattr(value, "__name__", None), str) else None

    def _of_argument(self, value: Any) -> object:
        """Describe an argument of a partial. A list or set of words counts by its content."""
        if type(value) in (list, set) and value and all(type(each) is str for each in value):
            return self.of(tuple(value) if type(value) is list else frozenset(value))
        return self.of(value)

    def _of_function(self, fn: FunctionType) -> object:
        code = fn.__code__
        steps = [step for each in _nested(code) for step in get_instructions(each)]
        read = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        counters = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
        outer = {name: fn.__globals__[name] for name in read & fn.__globals__.keys()}
        for name, cell in zip(code.co_freevars, fn.__closure__ or (), strict=True):
            with suppress(ValueError):  # it is not assigned yet
                outer[name] = cell.cell_contents
        attributes = {name for each in _nested(code) for name in each.co_names}
        named = [(name, outer[name]) for name in sorted(outer.keys() - counters) if not name.startswith("__")]
        homes = dict.fromkeys(read, fn.__globals__)
        for name, module in named:  # it grows, for a.b.c
            if type(module) is ModuleType and self._is_followed(module) and name.count(".") < 4:
                for member in sorted(attributes & vars(module).keys()):
                    if not member.startswith("__"):
                        named.append((f"{name}.{member}", vars(module)[member]))
                        homes[named[-1][0]] = vars(module)
        return [
            _syntax(fn) or self._of_bytecode(code),
            self.of((fn.__defaults__, *sorted((fn.__kwdefaults__ or {}).items()))),
            [[name, self.of(value), _assignments(homes.get(name), name, value)] for name, value in named],
        ]

    def _of_bytecode(self, code: CodeType) -> list[object]:
        return [
            [step.opname, self._of_bytecode(value) if type(value) is CodeType else self.of(value)]
            for step in get_instructions(code)
            if step.opname not in ("NOP", "EXTENDED_ARG")
            for value in [step.arg if "JUMP" in step.opname or step.opname == "FOR_ITER" else step.argval]
        ] + [self.of(code.co_varnames), self.of(tuple(c for c in code.co_consts if type(c) is tuple))]

    def _is_followed(self, value: Any) -> bool:
        return is_users_code(value, self._module)


def is_users_code(value: Any, own_module: str = "") -> bool:
    """Say whether a function, class or module is neither Python's, headrace's nor an installed package's.

    What is in ``own_module`` counts as the user's even if it is installed.
    """
    if (package := _module_of(value).partition(".")[0]) in _NEVER_FOLLOWED:
        return False
    path = getattr(sys.modules.get(package), "__dict__", {}).get("__file__") or ""
    return _module_of(value) == own_module or not re.search(r"(site|dist)-packages", path)


def _is_path(value: Any) -> bool:
    if issubclass(type(value), PurePath):
        return True
    return type(value) is str and os.path.isabs(value) and value.rstrip(os.sep).count(os.sep) > 1


def _module_of(value: Any) -> str:
    module = value.__name__ if type(value) is ModuleType else getattr(value, "__module__", None)
    return str(module)


def _is_written(name: str, member: object) -> bool:
    """Say whether a class's member is in its source, rather than made by some version of Python."""
    if type(member) is FunctionType:
        return not name.startswith("__") or name in ("__init__", "__call__", "__iter__", "__getitem__")
    return not name.startswith("_") or type(member) in (staticmethod, classmethod, property)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _nested(constant)


@lru_cache(8)
def _parsed(text: str) -> tuple[ast.Module, list[CodeType]]:
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        return (tree := ast.parse(text)), list(_nested(compile(tree, "", "exec", dont_inherit=True)))
    return ast.Module([], []), []


def _syntax(fn: FunctionType) -> object:
    """Return the function's syntax tree, or None unless its file still compiles to the code that runs."""
    code = fn.__code__
    tree, codes = _parsed("".join(linecache.getlines(code.co_filename, fn.__globals__)))
    found = [
        node
        for node in (ast.walk(tree) if code in codes else ())
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda))
        and min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))) == code.co_firstlineno
        and getattr(node, "name", "<lambda>") == code.co_name
    ]
    return [_plain(found[0].args), _plain(found[0].body)] if len(found) == 1 else None


def _assignments(namespace: dict[str, Any] | None, name: str, value: object) -> list[object]:
    """Return how a module's source defines a path, list, set, dict or object, whose value may differ between runs."""
    is_object = hasattr(value, "__dict__") and not isinstance(value, _KNOWN_BY_VALUE)
    if namespace is None or not (is_object or type(value) in (list, set, dict) or _is_path(value)):
        return []
    tree, _ = _parsed("".join(linecache.getlines(namespace.get("__file__") or "", namespace)))
    return [
        _plain(node.value)
        for node in tree.body
        if isinstance(node, (ast.Assign, ast.AnnAssign))
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        if getattr(target, "id", None) == name.rpartition(".")[2]
    ]


def _plain(node: Any) -> object:
    """Return a tree as JSON values, without docstrings, annotations, or the empty fields that Python adds."""
    if isinstance(node, list):
        return [_plain(each) for each in node if not _is_docstring(each)]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = ((name, value) for name, value in ast.iter_fields(node) if name not in _IDLE_FIELDS)
    return [type(node).__name__, {name: _plain(value) for name, value in fields if value not in (None, [])}]


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
