"""Decoding files by their extension."""

from __future__ import annotations

import io
import os
import pickle
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from headrace._core.cursor import Cursor
from headrace._core.errors import HeadraceError
from headrace._core.imports import is_installed, require
from headrace._core.pipe import IterDataPipe
from headrace._core.settings import Limits
from headrace._core.traits import ONE_FOR_ONE
from headrace._io.media.decoders import INTEGER, JSON, PICTURE, TEXT, Decoder, Options, is_the_files
from headrace._io.media.errors import PictureError
from headrace._io.media.pictures import decode_picture
from headrace._io.placeholders import refuse_placeholder
from headrace._pipes.arguments import same_length_as
from headrace._pipes.readers.reading import named_data

Handler = Callable[[Any, Any], Any]


class UndecodableError(HeadraceError, ValueError, OSError):
    """A file is not what its extension says."""


def extension(path: str) -> str:
    return os.path.splitext(path)[1][1:]


class RoutedDecoder(IterDataPipe[tuple[str, Any]]):
    """Yields ``(path, decoded)``: the first ``handler(key_fn(path), data)`` that is not None, else the bytes.

    ``key_fn`` gives a path's extension by default. With no ``handlers``, it decodes text, integers such as
    ``.cls``, JSON, images, and those pickles and torch files that hold only plain data. Images become RGB
    floats from 0 to 1, channels first. ``allow_pickle`` loads any pickle or torch file, **which can run any
    code**. For whole samples, audio and video, use ``decode``.

    >>> list(IterableWrapper([("a.cls", b"7"), ("a.json", b"[1]"), ("a.bin", b"raw")]).routed_decode())
    [('a.cls', 7), ('a.json', [1]), ('a.bin', b'raw')]
    """

    _traits = ONE_FOR_ONE._replace(does="maps")
    __len__ = same_length_as("datapipe")

    def __init__(
        self,
        datapipe: IterDataPipe[Any],
        *handlers: Handler,
        key_fn: Callable[[str], Any] = extension,
        allow_pickle: bool = False,
    ) -> None:
        self.datapipe = datapipe
        trusting: list[Handler] = [unpickle_by_extension] if allow_pickle else []
        self.handlers = [*handlers, *trusting] if handlers else [*trusting, decode_by_extension]
        self.key_fn = key_fn

    def add_handler(self, *handler: Handler) -> None:
        """Put handlers before those that are there."""
        self.handlers = [*handler, *self.handlers]

    def _run(self, cursor: Cursor) -> Iterator[tuple[str, Any]]:
        idle = cursor.may_idle()
        items, path = cursor.through(self.datapipe, wants_bytes=True), None
        upstream_place = cursor.where
        cursor.where = lambda: path or upstream_place()
        for item in items:
            if idle.is_set and idle.holds():
                yield "", None
                continue
            try:
                path = None
                path, data = named_data(item, self)
                yield path, self._decoded(path, data)
            except Exception as error:
                cursor.failed(error)

    def _decoded(self, path: str, data: Any) -> Any:
        if hasattr(data, "read"):
            stream, data = data, data.read()
            stream.close()
        if isinstance(data, bytes):
            refuse_placeholder(path, data)
        key = self.key_fn(path)
        for handler in self.handlers:
            try:
                if (decoded := handler(key, data)) is not None:
                    return decoded
                if handler is decode_by_extension and key.lower() in _DECODERS:
                    return None  # the file's value, as in JSON's null
            except Exception as error:
                if handler not in (decode_by_extension, unpickle_by_extension) or not is_the_files(error):
                    raise
                raise _undecodable(path, key, error) from error
        return data


def _undecodable(path: str, key: str, error: Exception) -> UndecodableError:
    if isinstance(error, _HoldsObjects):
        return UndecodableError(
            f"{path} was not unpickled, because that could run any code: {error}. If you trust the file, use "
            ".routed_decode(allow_pickle=True)."
        )
    if isinstance(error, PictureError):
        return UndecodableError(f"Cannot decode {path}: {error}. Convert it, or add a handler for it.")
    return UndecodableError(
        f"Cannot decode {path} as {key} ({type(error).__name__}: {error}). It is corrupt or misnamed. "
        "Fetch it again, or add a handler for it."
    )


def unpickle_by_extension(key: str, data: bytes) -> Any:
    if key.lower() == "pt":
        return _torch().load(io.BytesIO(data), weights_only=False)
    return pickle.loads(data) if key.lower() in _PICKLES else None


def decode_by_extension(key: str, data: Any) -> Any:
    decode = _DECODERS.get(key.lower())
    return None if decode is None else decode(data.encode() if isinstance(data, str) else data)


class _HoldsObjects(Exception):
    """A pickle would have to call something."""


class _PlainUnpickler(pickle.Unpickler):
    """Loads numbers, strings and built-in containers. It finds no class or function, so it can call none."""

    def find_class(self, module: str, name: str) -> Any:
        raise _HoldsObjects(f"it refers to {f'{module}.{name}'!r:.80}")


def _pickle(data: bytes) -> Any:
    return _PlainUnpickler(io.BytesIO(data)).load()


def _torch() -> Any:
    return require("torch", extra="torch", purpose="Decoding a .pt file")


def _torch_file(data: bytes) -> Any:
    torch = _torch()
    if torch.__version__ < "2.10":  # it compares as a version
        raise _HoldsObjects("before version 2.10, torch's weights_only=True can be got round")
    try:
        return torch.load(io.BytesIO(data), weights_only=True)
    except pickle.UnpicklingError as error:
        raise _HoldsObjects("it holds more than tensors and plain values, or is corrupt") from error


def _by_row(row: Decoder, data: bytes) -> Any:
    return row.decode(data, Options(Limits()))  # the rows that are used so take no options


def _image(data: bytes) -> Any:
    pixels = decode_picture(data)
    if is_installed("torch"):
        return require("torch", extra="torch", purpose="A tensor").from_numpy(pixels)
    return pixels


_PICKLES = ("pickle", "pyd")
_DECODERS: dict[str, Callable[[bytes], Any]] = {
    **{suffix: partial(_by_row, row) for row in (TEXT, INTEGER, JSON) for suffix in row.suffixes},
    **dict.fromkeys(_PICKLES, _pickle),
    **dict.fromkeys(PICTURE.suffixes, _image),  # as floats, which TorchData gave
    "pt": _torch_file,
}
