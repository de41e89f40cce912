"""Digests that tell one job from another: of its code, and of its input. Records hold them, so they must not change.

They are stricter than a checkpoint's fingerprint. That asks only which items come; this asks what is in them.
"""

from __future__ import annotations

import enum
import os
import re
import sys
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from hashlib import sha256
from stat import S_ISREG
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from headrace._cache.derived.code_digests import code_digest, is_users_code
from headrace._cache.samples.step_keys import value_digest
from headrace._core.graph import Graph, Node, clone
from headrace._io.compression.inflate import crc32
from headrace._io.patterns import is_url
from headrace._io.remote.network import is_http
from headrace._io.url_names import public_name
from headrace._loader.listing import Listings
from headrace._pipes.map_style.steps import SequenceWrapper
from headrace._pipes.sources.download import Downloader
from headrace._pipes.sources.file_lister import Listing
from headrace._pipes.sources.files import Files
from headrace._pipes.sources.iterable_wrapper import IterableWrapper

_DEEPEST, _LONGEST_PATH, _THREADS = 16, 1024, 16
# Attributes of built-in steps that say how to reach the data. They may hold secrets, which are rotated.
_WAYS = {"kwargs", "query_params", "timeout", "request_timeout_ms", "mirrors", "storage_options", "headers"}


class Identity(NamedTuple):
    """The digests of a pipe.

    Attributes:
        files: The input files that are known, by path or URL.
        unknown: The type of data that cannot be looked into, such as a generator, or "".
    """

    code: str
    input: str
    files: set[str]
    unknown: str


def identify(pipe: Node) -> Identity:
    graph, code, data = Graph(pipe), _Digest(), _Digest()
    for step, _, inputs in graph.scan().values():
        is_users = step._traits.is_users or not type(step).__module__.startswith("headrace.")
        code.add(
            [
                value_digest(type(step)) if is_users else type(step).__name__,
                [graph.name(each) for each in inputs],
            ]
        )
        if type(step) in (IterableWrapper, SequenceWrapper):
            data.add(vars(step)["iterable" if type(step) is IterableWrapper else "sequence"])
            continue
        is_source = step._traits.does in ("gives files", "lists", "opens", "stores")
        # A setting that is None or the class's default is left out, so a later release may add some.
        attributes = {
            name: value
            for name, value in vars(step).items()
            if (name not in vars(Node) if is_users else name[0] != "_" and not (is_source and name in _WAYS))
            and value is not getattr(type(step), name, None)
        }
        settings = {name: value for name, value in step._settings().items() if value is not None}
        digest = data if is_source or step._traits.is_index else code
        digest.add([sorted(attributes.items()), sorted(settings.items())])
        if isinstance(step, Downloader):
            data.add([] if step.sha256 or step.md5 else list(clone(step)))
        elif isinstance(lister := vars(step).get("_files", step), Node) and hasattr(lister, "_listing"):
            for listing in Listings().of(Graph(lister)).get(id(lister), {}).values():
                data.add_listing(lister, listing)
    return Identity(code.text(), data.text(), code.files | data.files, data.unknown or code.unknown)


class _Digest:
    """Takes values in. A text that names a file stands for that file's size and time too."""

    def __init__(self) -> None:
        self._hash = sha256()
        self._inside: list[int] = []
        self._classes: dict[type, str] = {}
        self._functions: dict[int, tuple[str, object]] = {}  # it holds each, so that no id is used twice
        self.files: set[str] = set()
        self.unknown = ""

    def text(self) -> str:
        return self._hash.hexdigest()[:32]

    def _put(self, text: str) -> None:
        self._hash.update(f"{len(text)} {text}".encode(errors="surrogatepass"))

    def add_listing(self, lister: Node, listing: Listing) -> None:
        self.files.update(listing.names)
        names = listing.names
        if isinstance(lister, Files) and (urls := list(filter(is_http, names))):
            with ThreadPoolExecutor(_THREADS) as pool:
                self.add(list(pool.map(partial(_stamp, lister), urls)))
        self.add([names, listing.sizes])
        self.add([getattr(each, "parts", None) or (each and each[:3]) for each in listing.versions])

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind is str:
            self._add_text(value)
        elif kind in (bytes, bytearray):
            self._hash.update(b"b%d %d;" % (len(value), crc32(value)))
        elif value is None or kind in (int, float, bool, complex, range):
            self._put(hex(value) if kind is int else repr(value))
        elif id(value) not in self._inside and len(self._inside) < _DEEPEST and not isinstance(value, Node):
            self._inside.append(id(value))
            parts = self._parts(value)
            self._hash.update(b"(")
            for part in parts:
                self.add(part)
            self._hash.update(b")")
            self._inside.pop()

    def _add_text(self, text: str) -> None:
        if len(text) > _LONGEST_PATH or "." not in text or "\n" in text:
            self._put(text)
        elif is_url(text):
            self._put(public_name(text))
        else:
            self._put(text)
            with suppress(OSError, ValueError):
                if S_ISREG((status := os.stat(text)).st_mode):
                    self._put(f"{status.st_size} {status.st_mtime_ns}")
                    self.files.add(text)

    def _parts(self, value: Any) -> Any:
        """Return what an object consists of."""
        if isinstance(value, (list, tuple)):
            return value
        if isinstance(value, Mapping):
            return [part for pair in value.items() for part in pair]
        if isinstance(value, (set, frozenset)):
            return sorted(value, key=repr)
        if isinstance(value, os.PathLike):
            return [os.fspath(value)]
        if isinstance(value, FunctionType) and not _holds_anything(value):
            return [code_digest(value)]
        if callable(value) or isinstance(value, (ModuleType, enum.Enum, re.Pattern)):
            if id(value) not in self._functions:  # once, since a closure may hold a whole data set
                self._functions[id(value)] = value_digest(value), value
            return [self._functions[id(value)][0]]
        if hasattr(value, "__array__") and hasattr(value, "dtype") and hasattr(value, "shape"):
            return _array_parts(value)
        if hasattr(value, "getbands"):
            return [value.mode, value.size, value.tobytes()]
        if hasattr(value, "getvalue"):
            return [value.getvalue()]
        package = type(value).__module__.partition(".")[0]
        if package in ("datetime", "decimal", "fractions", "uuid", "operator") or isinstance(
            value, (str, int, float)
        ):
            return [repr(value)]
        if package == "collections" and isinstance(value, Collection):
            return list(value)
        if hasattr(value, "read"):
            return [str(getattr(value, "name", ""))]
        if package in ("headrace", "logging"):
            return [type(value).__name__]
        if not is_users_code(type(value)):
            if (isinstance(value, Iterable) or hasattr(value, "__getitem__")) and not _is_a_type(value):
                self.unknown = type(value).__name__  # such as a generator, a cursor or a table
                return [self.unknown]
            return [value_digest(value)]
        if type(value) not in self._classes:  # once, since a list may hold millions of one class
            self._classes[type(value)] = value_digest(value)
        slots = (name for base in type(value).__mro__ for name in vars(base).get("__slots__", ()))
        attributes = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
        return [self._classes[type(value)], sorted((attributes | getattr(value, "__dict__", {})).items())]


def _is_a_type(value: object) -> bool:
    """Say whether it is a dtype or a schema. They can be indexed, but hold no data."""
    return type(value).__module__ == "numpy.dtypes" or type(value).__name__ == "Schema"


def _holds_anything(fn: FunctionType) -> bool:
    code = fn.__code__
    is_nested = any(type(each) is CodeType for each in code.co_consts)
    return bool(code.co_names or is_nested or fn.__closure__ or fn.__defaults__ or fn.__kwdefaults__)


def _array_parts(value: Any) -> list[Any]:
    import numpy

    if hasattr(value, "detach"):  # as bytes, since NumPy lacks some of torch's types
        data = value.detach().cpu().contiguous().reshape(-1).view(sys.modules["torch"].uint8).numpy()
    elif isinstance(value, numpy.memmap) and value.filename:
        return [str(value.dtype), value.shape, value.strides, os.fspath(value.filename), value[:1].tobytes()]
    elif (data := numpy.ascontiguousarray(value)).dtype.hasobject:
        return data.tolist()  # type: ignore[no-any-return]
    return [str(value.dtype), tuple(value.shape), crc32(data.reshape(-1).view("uint8"))]


def _stamp(files: Files, url: str) -> str | None:
    source = files._source(url, None)
    try:
        return source.stamp()
    except FileNotFoundError:  # the run says so, unless it skips such files
        return None
    finally:
        source.release()
