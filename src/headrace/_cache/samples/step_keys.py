"""A digest of what steps do: their settings, their functions' code, and the data that those functions hold.

``code_digest`` knows an object only by its class, and a list or dict hardly at all. Here they count by their
content, since ``Resize(224)`` must not get the samples of ``Resize(256)``. A needless miss only costs time.
"""

from __future__ import annotations

import dis
import enum
import hashlib
import os
import pickle
import re
import sys
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from headrace._cache.derived.code_digests import code_digest, is_users_code
from headrace._cache.layout import make_key
from headrace._core.graph import Node
from headrace._io.url_names import public_name

_DEEPEST = 24
_NOT_SETTINGS = {"_built_at", "_built_in_process", "_by_public_name", "_limits", "_passes_begun"}
_NOT_SETTINGS |= {"_freshness", "_home", "_section"}  # of a cache_samples above, whose key stands for them
_OF_TORCH_MODULES = {"_modules", "_parameters", "_buffers"}
_CHANGING = {"add", "append", "appendleft", "clear", "extend", "pop", "put", "setdefault", "update"}
_MODULES_OF_DATA = {"array", "json", "string", "textwrap", "uuid"}
_MODULES_WITH_REPRS = {"datetime", "decimal", "fractions", "operator", "pyarrow"}
_SCALARS = (bool, int, float, complex, range, slice)


def step_key(step: Node) -> str:
    """Return a digest of one step, without its input."""
    description = _Description()
    own = {name: value for name, value in vars(step).items() if name not in _NOT_SETTINGS}
    settings = {name: value for name, value in {**own, **step._settings()}.items() if value is not None}
    kept = sorted(pair for pair in settings.items() if not isinstance(pair[1], Node))
    return make_key(description.of(type(step)), [[name, description.of(value)] for name, value in kept])


def value_digest(value: object) -> str:
    """Return a digest of any value."""
    return make_key(_Description().of(value))


class _Description:
    """Describes values as JSON that is equal in every process."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[int, object]] = {}  # it holds each value, so that no id is used twice
        self._depth = 0

    def of(self, value: Any) -> object:
        if value is None or type(value) in _SCALARS:
            return hex(value) if type(value) is int else repr(value)
        if isinstance(value, enum.Enum):
            return ["enum", value.name]
        if isinstance(value, (str, os.PathLike)):
            return ["str", public_name(os.fsdecode(value))]  # a signed URL is another in each run
        if isinstance(value, (bytes, bytearray)):
            return ["bytes", hashlib.sha256(value).hexdigest()]
        if isinstance(value, tuple):  # whether equal tuples are one object differs between processes
            return ["tuple", *map(self.of, value)]
        if isinstance(value, (set, frozenset)):
            return ["set", *sorted((_Description().of(each) for each in value), key=repr)]
        if id(value) in self._seen or self._depth >= _DEEPEST:
            return ["seen", self._seen.get(id(value), (None,))[0]]
        self._seen[id(value)] = len(self._seen), value
        self._depth += 1
        described = self._of_object(value)
        self._depth -= 1
        return described

    def _of_object(self, value: Any) -> object:
        kind = type(value)
        package = kind.__module__.partition(".")[0]
        if isinstance(value, (list, deque, UserList)):
            return ["list", *map(self.of, value)]
        if isinstance(value, (dict, UserDict, MappingProxyType, ChainMap)):
            return ["dict", *map(self.of, value.items())]
        if package == "configparser":  # a parser, or one of its sections
            parser = getattr(value, "parser", value)
            return [getattr(value, "name", None), [[each, parser.items(each, raw=True)] for each in parser]]
        if isinstance(value, partial):
            return ["partial", self.of(value.func), self.of(value.args), self.of(value.keywords)]
        if kind is FunctionType:
            return [code_digest(value), self._held_by(value) if is_users_code(value) else None]
        if isinstance(value, (type, ModuleType, re.Pattern)):
            return code_digest(value)
        if kind is MethodType or (callable(value) and hasattr(value, "__self__")):
            return [self.of(getattr(value, "__func__", value.__name__)), self.of(value.__self__)]
        if package in ("numpy", "torch") and (content := _content_of(value)) is not None:
            return content
        if package == "headrace" and isinstance(digest := getattr(value, "digest", None), str):
            return digest
        if package == "pyarrow" and hasattr(value, "nbytes"):  # its repr leaves out most values
            return self.of(pickle.dumps(value))
        if package in _MODULES_WITH_REPRS and " at 0x" not in (shown := repr(value)):
            return shown
        is_data = package in _MODULES_OF_DATA or kind.__name__ in ("Namespace", "SimpleNamespace")
        if isinstance(value, Node) or (package in sys.stdlib_module_names and not is_data):
            return code_digest(value)  # a lock, a logger or a file says nothing of the samples
        state = self._attributes(value) or self.of(_opaque_state(value))
        return [code_digest(value), kind.__name__, state, self._held_by_methods(kind)]

    def _attributes(self, value: Any) -> object:
        """Describe an object's attributes. A library's private ones are mostly its caches."""
        own = dict(getattr(value, "__dict__", {}))
        for base in type(value).__mro__:
            for name, member in vars(base).items():
                if type(member).__name__ == "member_descriptor" and hasattr(value, name):  # a slot
                    own[name] = getattr(value, name)
        has_private = is_users_code(type(value))
        return [
            [name, self.of(each)]
            for name, each in sorted(own.items())
            if not name.startswith("_")
            or (has_private and not name.endswith("hooks"))
            or name in _OF_TORCH_MODULES
        ]

    def _held_by_methods(self, kind: type) -> object:
        members = (each for base in kind.__mro__ if is_users_code(base) for each in vars(base).values())
        return [self._held_by(each) for each in members if type(each) is FunctionType and is_users_code(each)]

    def _held_by(self, fn: FunctionType) -> object:
        """Describe a function's defaults, and the variables that it reads and is not seen to change."""
        outer = dict(fn.__globals__)
        for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
            with suppress(ValueError):  # it is not assigned yet
                outer[name] = cell.cell_contents
        uses: dict[str, set[str | None]] = {}
        for name, use in _uses(fn.__code__, {*fn.__code__.co_freevars}):
            uses.setdefault(name, set()).add(use)
        read = [
            [name, self._as_used(outer[name], used)]
            for name, used in sorted(uses.items())
            if name in outer and not name.startswith("__") and used.isdisjoint(_CHANGING)
        ]
        return [self.of(fn.__defaults__), self.of(fn.__kwdefaults__), read]

    def _as_used(self, value: Any, attributes: set[str | None]) -> object:
        """Describe only the attributes that are read, where that is all: of ``args.size``, not ``args.lr``."""
        own = getattr(value, "__dict__", {})
        if type(value) is ModuleType:
            attributes = attributes & own.keys() if is_users_code(value) else set()
        if attributes <= own.keys():
            return [[name, self.of(own[name])] for name in sorted(filter(None, attributes))]
        return self.of(value)


def _uses(code: CodeType, free: set[str]) -> Iterator[tuple[str, str | None]]:
    """Yield each use of an outer variable: the attribute that is read, "update" for a write, or else None."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for at, step in enumerate(steps):
        action, _, scope = step.opname.partition("_")
        if scope == "GLOBAL" or (scope == "DEREF" and step.argval in free):
            first, second = (steps[min(at + ahead, len(steps) - 1)] for ahead in (1, 2))
            sets_attribute = first.opname == "STORE_ATTR" or (first.opname, second.opname) == (
                "COPY",
                "LOAD_ATTR",
            )
            sets_item = second.opname == "STORE_SUBSCR" or (second.opname, second.arg) == ("COPY", 2)
            # In "row[key] = value", the value is loaded three steps before the store, and the row two.
            if action != "LOAD" or sets_attribute or (sets_item and _is_one_value(first)):
                yield step.argval, "update"
            else:
                yield step.argval, first.argval if first.opname in ("LOAD_ATTR", "LOAD_METHOD") else None
    for inner in code.co_consts:
        if type(inner) is CodeType:
            yield from _uses(inner, free)


def _is_one_value(step: dis.Instruction) -> bool:
    return step.opname in ("LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_CONST", "LOAD_SMALL_INT", "LOAD_DEREF")


def _opaque_state(value: Any) -> object:
    """Return what an object with no attributes, such as a compiled tokenizer, would be rebuilt from."""
    with suppress(Exception):  # most such objects refuse
        return value.__reduce_ex__(2)[1:3]
    return None


def _content_of(value: Any) -> object:
    """Describe an array, a tensor or a dtype, or else return None."""
    if type(value).__name__ in ("dtype", "device") or type(value).__module__ == "numpy.dtypes":
        return str(value)
    if type(value).__name__ == "memmap" and value.filename:  # it may be far larger than memory
        whole = value
        while hasattr(whole.base, "ctypes"):  # a slice keeps the offset of the array that it is cut from
            whole = whole.base
        start, path = value.offset + value.ctypes.data - whole.ctypes.data, str(value.filename)
        return [str(value.dtype), value.shape, value.strides, path, start, os.path.getmtime(path)]
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = (value.float() if value.is_floating_point() else value).to_dense().numpy()
    if not hasattr(value, "tobytes"):
        return None
    content = repr(value.tolist()).encode() if value.dtype.hasobject else value.tobytes()
    return [str(value.dtype), value.shape, hashlib.sha256(content).hexdigest()]
