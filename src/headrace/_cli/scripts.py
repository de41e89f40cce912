"""Loads the pipe that ``script.py:name`` or ``module:name`` stands for."""

from __future__ import annotations

import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from importlib import import_module
from inspect import Parameter
from types import ModuleType
from typing import Any

import cloudpickle

from headrace._cli.output import one_line
from headrace._core.errors import ArgumentError, HeadraceError, NotFoundError
from headrace._core.graph import signature
from headrace._core.map_pipe import is_map_pipe
from headrace._core.pipe import is_pipe
from headrace._loader.loader import Loader

# The name under which multiprocessing loads a script again. So a spawned worker finds the script's
# functions and classes, and cached_map gives them the keys that they have when the script is run.
_SCRIPT = "__mp_main__"
_WANTED = "a pipe, a Loader, or a function that returns one"


class ScriptError(HeadraceError, RuntimeError):
    """The user's code raised or exited."""


@contextmanager
def loaded(target: str) -> Iterator[Any]:
    """Give the pipe or the loader. Meanwhile what is printed goes to stderr, and errors name their line."""
    where, name = found.groups() if (found := re.fullmatch(r"(.+):([\w.]*)", target)) else (target, "")
    is_script = os.path.isfile(where) or not re.fullmatch(r"\w+(\.\w+)*(?<!\.py)", where)
    if is_script and not os.path.isfile(where):
        raise NotFoundError(f"Cannot load {where}: no such file.")
    with _as_a_program(where, is_script), _stdout_to_stderr():
        try:
            module = _run_script(where) if is_script else import_module(where)
            pipe = _pipe_in(module, where, name)
            with pipe if isinstance(pipe, Loader) else ExitStack():
                yield pipe
        except (Exception, SystemExit) as error:
            file = where if is_script else getattr(sys.modules.get(where), "__file__", None)
            raise ScriptError(_error_line(error, file)) from None


@contextmanager
def _as_a_program(where: str, is_script: bool) -> Iterator[None]:
    argv, path = sys.argv, sys.path[:]
    mains = {name: sys.modules.get(name, sys.modules["__main__"]) for name in ("__main__", _SCRIPT)}
    sys.argv = [where]  # or the script's own parser would read the command's arguments
    sys.path.insert(0, os.path.dirname(os.path.realpath(where)) if is_script else os.getcwd())
    try:
        yield
    finally:
        if _SCRIPT in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.unregister_pickle_by_value(sys.modules[_SCRIPT])
        sys.argv, sys.path[:] = argv, path
        sys.modules.update(mains)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)  # for spawned workers
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


def _run_script(path: str) -> ModuleType:
    module = sys.modules["__main__"] = sys.modules[_SCRIPT] = ModuleType(_SCRIPT)
    module.__file__ = os.path.abspath(path)
    cloudpickle.register_pickle_by_value(module)  # as __main__ is, for workers on other machines
    with open(path, "rb") as file:
        code = compile(file.read(), module.__file__, "exec", dont_inherit=True)
    exec(code, vars(module))
    return module


def _can_run(value: object) -> bool:
    return is_pipe(value) or is_map_pipe(value) or isinstance(value, Loader)


def _pipe_in(module: ModuleType, where: str, name: str) -> Any:
    value: Any = module
    for part in name.split("."):
        if not hasattr(value, part):
            known = [f"{where}:{key}" for key, each in vars(module).items() if _can_run(each)]
            problem = f"{where} has no {name}" if name else f"Add :NAME to {where}"
            advice = f"Try {' or '.join(known)}" if known else f"Name {_WANTED}, outside its __main__ block"
            raise NotFoundError(f"{problem}. {advice}.")
        value = getattr(value, part)
    if callable(value) and not _can_run(value):
        if needed := _needed_arguments(value):
            raise ArgumentError(
                f"{where}:{name} needs arguments: {', '.join(needed)}. Name a function that takes none."
            )
        value, name = value(), f"{name}()"
    if not _can_run(value):
        raise ArgumentError(f"{where}:{name} must be {_WANTED}, but its type is {type(value).__name__}.")
    return value


def _needed_arguments(function: Any) -> list[str]:
    return [
        name
        for name, each in signature(function).parameters.items()
        if each.default is Parameter.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def _error_line(error: BaseException, file: str | None) -> str:
    """Return the error in one line, with the last line of the user's file on its way, and its step."""
    if isinstance(error, SystemExit):
        message = f"The script exited with {error.code!r}. Move what ends it into its __main__ block."
    else:
        message = one_line(error)
    # A worker's traceback is in the text, after the frames of this process.
    trace = "".join(traceback.format_exception(error))
    if file and (lines := re.findall(rf'File "{re.escape(os.path.abspath(file))}", line (\d+)', trace)):
        message = f"{file}, line {lines[-1]}: {message}"
    if (step := re.search(r"^In step .*", trace, re.MULTILINE)) and step[0] not in message:
        message = f"{message.rstrip('.')}. {step[0]}."
    return message
