"""What a function's bytecode tells: that it cannot draw random numbers, or that it names a way to."""

from __future__ import annotations

import builtins
import dis
import io
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from operator import itemgetter
from types import BuiltinFunctionType, CodeType, FunctionType, MethodDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

_UNKNOWN = object()
_CONSTANTS = (bool, int, float, complex, str, bytes, range, slice, re.Pattern, itemgetter)
_PLAIN_TYPES = (bool, int, float, str, bytes, bytearray, list, tuple, dict, set, frozenset, range)
_PLAIN_METHODS = {
    name for kind in (*_PLAIN_TYPES, re.Pattern, io.BytesIO) for name in dir(kind) if name[0] != "_"
}
_PLAIN_METHODS |= {"astype", "dtype", "mean", "ndim", "reshape", "shape", "size", "sum", "tolist"}
_PLAIN_IN_TORCH = {"as_tensor", "cat", "from_numpy", "stack", "tensor"}
_PLAIN_MODULES = {"math", "json", "numpy", "posixpath", "ntpath", "unicodedata", "zlib"}
_PLAIN_BUILTINS = re.compile(
    "abs|all|any|bin|chr|divmod|format|hash|hex|isinstance|len|max|min|ord|pow|print|repr|round|sorted|sum"
)
# PUSH_NULL comes with a call of something that is neither a global nor a method, such as an argument.
_OPEN_ENDED = {"PUSH_NULL", "IMPORT_NAME", "LOAD_NAME", "LOAD_SUPER_ATTR", "STORE_GLOBAL"}
_NULL_FOLLOWS = sys.version_info >= (3, 13)  # what is called, which may then be a global's attribute too
_TORCH_DRAW = re.compile(
    "rand.*|bernoulli|multinomial|normal|poisson|binomial|.*dropout|_standard_gamma|_sample.*"
)
_TENSOR_DRAW = re.compile("(uniform|(log_)?normal|random|bernoulli|exponential|geometric|cauchy)_")


class _Reference(NamedTuple):
    """A variable, or None for any other value, and the attributes that are then read of it."""

    variable: str | None
    is_global: bool
    attributes: list[str]


@lru_cache(1024)
def _references(code: CodeType) -> tuple[list[_Reference], bool]:
    """Return what the code reads, with the code inside it, and whether it may reach anything else."""
    found, is_open = [_Reference(None, False, [])], False
    for instruction in dis.get_instructions(code):
        operation, value = instruction.opname, instruction.argval
        if instruction.is_jump_target:
            found.append(_Reference(None, False, []))
        calls_a_global = operation == "PUSH_NULL" and _NULL_FOLLOWS and found[-1].is_global
        is_open |= operation in _OPEN_ENDED and not calls_a_global
        if operation in ("LOAD_ATTR", "LOAD_METHOD"):
            found[-1].attributes.append(value)
        elif operation.startswith(("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST")):
            names = value if isinstance(value, tuple) else [value]  # from 3.13 on, one may load two
            found += [_Reference(name, operation == "LOAD_GLOBAL", []) for name in names]
        elif operation == "STORE_FAST_LOAD_FAST":
            found.append(_Reference(value[1], False, []))
        elif operation != "EXTENDED_ARG":
            found.append(_Reference(None, False, []))
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            references, is_inner_open = _references(inner)
            found, is_open = found + references, is_open or is_inner_open
    return [each for each in found if each.variable or each.attributes], is_open


def _resolved(
    code: CodeType, outer: Mapping[str, Any], inner: Mapping[str, Any]
) -> Iterator[tuple[Any, list[str]]]:
    """Yield each value that the code reads, as far as modules lead, and the attributes that are read of it."""
    for name, is_global, attributes in _references(code)[0]:
        value: Any = _UNKNOWN
        if name is not None:
            value = outer.get(name, vars(builtins).get(name)) if is_global else inner.get(name, _UNKNOWN)
        while attributes and isinstance(value, ModuleType):
            value, attributes = vars(value).get(attributes[0]), attributes[1:]
        yield value, attributes


def _closure(fn: FunctionType) -> dict[str, Any]:
    values = dict.fromkeys(fn.__code__.co_freevars)
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is empty
            values[name] = cell.cell_contents
    return values


def cannot_draw(value: Any, seen: tuple[object, ...] = (), own: Iterable[str] = ()) -> bool:
    """Say whether a function, or a value that it reads, is known to reach no global generator.

    It takes on trust that the items' operators, and their methods that strings, dicts, files and arrays also
    have, do not draw. None is not known, since it often holds the place of something that is made later.
    The function may also read attributes with the names in ``own``, which the caller checks.
    """
    kind = type(value)
    if kind in _CONSTANTS or any(value is each for each in (*_PLAIN_TYPES, enumerate, open, zip, *seen)):
        return True
    if kind in (tuple, set, frozenset):
        return len(value) < 1000 and all(cannot_draw(each, seen) for each in value)
    if kind is type:
        return value.__module__ == "numpy" or (
            value.__module__ == "builtins" and issubclass(value, Exception)
        )
    if kind.__module__ == "numpy":  # not numpy.random
        return kind.__name__ in ("ufunc", "_ArrayFunctionDispatcher")
    if kind is MethodDescriptorType:
        return value.__objclass__ in _PLAIN_TYPES
    if kind is partial:
        return all(cannot_draw(each, seen) for each in (value.func, *value.args, *value.keywords.values()))
    if kind not in (FunctionType, BuiltinFunctionType):
        return False
    if value.__module__ in _PLAIN_MODULES:
        return True
    if kind is BuiltinFunctionType:
        if value.__module__ == "builtins":
            return bool(_PLAIN_BUILTINS.fullmatch(value.__name__))
        if value.__module__ == "torch":
            return value.__name__ in _PLAIN_IN_TORCH
        return value.__module__ == "_operator" or type(value.__self__) in _CONSTANTS
    seen = (*seen, value)
    defaults = *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()
    return (
        len(seen) < 6
        and not _references(value.__code__)[1]
        and all(each is None or cannot_draw(each, seen) for each in defaults)
        and all(
            _PLAIN_METHODS.issuperset({*attributes}.difference(own))
            and (each is _UNKNOWN or cannot_draw(each, seen))
            for each, attributes in _resolved(value.__code__, value.__globals__, _closure(value))
        )
    )


def draws_named(fn: Any, owners: list[Any], depth: int = 3) -> list[Any]:
    """Return those of the generators' ``owners`` that a callable, or a function beside it, names a draw on."""
    while isinstance(fn, partial):
        fn = fn.func
    found = [owner for owner in owners if _is_draw(fn, [], owner)]
    fn = fn.__func__ if isinstance(fn, MethodType) else fn
    if isinstance(fn, FunctionType):
        found += draws_in(fn.__code__, fn.__globals__, _closure(fn), owners, depth)
    return found


def draws_in(
    code: CodeType, outer: Mapping[str, Any], inner: Mapping[str, Any], owners: list[Any], depth: int = 3
) -> list[Any]:
    """Like ``draws_named``, for code with these global and local variables."""
    has_its_own = any(isinstance(names, tuple) and "generator" in names for names in code.co_consts)
    owners = [owner for owner in owners if not (has_its_own and _is_torch(owner))]
    found = []
    for value, attributes in _resolved(code, outer, inner):
        found += [owner for owner in owners if _is_draw(value, attributes, owner)]
        if depth and type(value) is FunctionType and value.__globals__ is outer:
            found += draws_named(value, owners, depth - 1)
    return found


def _is_torch(owner: Any) -> bool:
    return type(owner).__module__.startswith("torch")


def _is_draw(value: Any, attributes: list[str], owner: Any) -> bool:
    if value is owner:
        return True
    if _is_torch(owner):
        is_torchs = type(value) is BuiltinFunctionType and value.__module__ == "torch"
        return bool(is_torchs and _TORCH_DRAW.fullmatch(value.__name__)) or any(
            map(_TENSOR_DRAW.fullmatch, attributes)
        )
    return type(value) in (BuiltinFunctionType, MethodType) and value.__self__ is owner
