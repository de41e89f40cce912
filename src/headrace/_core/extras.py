"""Optional packages: checked when a pipe is built, imported when it runs."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType

from headrace._core.errors import MissingExtraError

_ON_PYPI = {"PIL": "pillow"}


def require(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import ``module``, or say what needs it and how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        raise MissingExtraError(
            f"{purpose} needs the package {package}, which is not installed. "
            f"Run: pip install {_ON_PYPI.get(package, package)}  (headrace's extra for it is [{extra}])",
            name=package,
        ) from error


def is_installed(package: str) -> bool:
    """Say whether ``package`` could be imported, without importing it."""
    from importlib.util import find_spec

    return find_spec(package) is not None
