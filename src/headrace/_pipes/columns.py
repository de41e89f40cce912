"""Calling a user's function on chosen columns of an item, and checking beforehand that it can be."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from numbers import Number
from types import FunctionType
from typing import Any, TypeAlias

from headrace._core.errors import ArgumentError
from headrace._core.graph import function_name, signature
from headrace._pipes.arguments import check_callable

Columns: TypeAlias = Hashable | Sequence[Hashable]
Function: TypeAlias = Callable[..., Any]


def check_arity(fn: Function, input_col: Columns, argument: str = "fn", *, extra: int = 0) -> None:
    """Refuse a function that cannot be called with the columns that ``input_col`` picks, and ``extra`` more."""
    check_callable(fn, argument)
    count = extra + (len(input_col) if isinstance(input_col, (list, tuple)) else 1)
    if type(fn) is FunctionType and fn.__code__.co_argcount == count and not fn.__code__.co_kwonlyargcount:
        return  # the usual case, without the cost of importing inspect
    try:
        parameters = signature(fn, follow_wrapped=False)
    except (TypeError, ValueError):  # such as int, which has none
        return
    try:
        parameters.bind(*range(count))
    except TypeError as error:
        raise ArgumentError(
            f"{function_name(fn)}{parameters} would be called with {count} positional "
            f"argument{'s' * (count != 1)}, but cannot be: {error}. "
            f"{'With rng=, the generator is passed last.' if extra else 'Change it or input_col.'}"
        ) from None


def single_column(input_col: Columns, output_col: Columns) -> Any:
    """Check ``output_col``, and return it unwrapped."""
    if output_col is not None and input_col is None:
        raise ArgumentError("output_col must be None when input_col is None.")
    if not isinstance(output_col, (list, tuple)):
        return output_col
    if len(output_col) != 1:
        raise ArgumentError(f"output_col must be a single column, not {output_col!r}.")
    return output_col[0]


def is_record(item: object) -> bool:
    """Say whether ``len(item)`` counts fields, and so is no measure of its size."""
    if isinstance(item, tuple):
        return not all(isinstance(each, Number) for each in item)
    return type(item) is not list and isinstance(item, Mapping)


def on_columns(fn: Function, input_col: Columns) -> Function:
    """Return a function of the whole item."""
    if input_col is None:
        return fn
    if isinstance(input_col, (list, tuple)):
        return lambda item: fn(*[item[column] for column in input_col])
    return lambda item: fn(item[input_col])


def replacing_columns(fn: Function, input_col: Columns, output_col: Any) -> Function:
    """Return a function from an item to a copy of it with ``fn``'s result in place."""
    if input_col is None:
        return fn
    compute = on_columns(fn, input_col)
    return lambda item: with_result(item, compute(item), input_col, output_col)


def with_result(item: Any, result: Any, input_col: Any, output_col: Any) -> Any:
    # A copy, because a fork or a cache may hold the same item.
    edited = list(item) if isinstance(item, tuple) else copy(item)
    if output_col is None:
        first, *others = input_col if isinstance(input_col, (list, tuple)) else [input_col]
        edited[first] = result
        if isinstance(edited, list):
            others = sorted({column % len(edited) for column in others} - {first % len(edited)})
        elif others:
            others = list(set(others) - {first})
        for column in reversed(others):
            del edited[column]
    elif output_col == -1 and not isinstance(edited, dict):
        edited.append(result)
    else:
        edited[output_col] = result
    return tuple(edited) if isinstance(item, tuple) else edited
