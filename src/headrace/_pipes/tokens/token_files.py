"""``hr.tokens``: windows of files that are tokenized already."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from headrace._core.errors import ArgumentError, ArgumentTypeError
from headrace._core.graph import Node
from headrace._core.imports import require
from headrace._core.traits import Traits
from headrace._io.patterns import is_url
from headrace._pipes.arguments import check_sizes
from headrace._pipes.map_style.catalogued import Catalogued
from headrace._pipes.peeking import Known, refuse, short_names
from headrace._pipes.readers.reading import PathLike
from headrace._pipes.sources.files import Files, files

if TYPE_CHECKING:
    from headrace._pipes.tokens.token_windows import Windows


def tokens(
    *patterns: PathLike | Iterable[PathLike],
    length: int,
    dtype: Any = None,
    stride: int | None = None,
    pad: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    headers: Mapping[str, str] | None = None,
    cache: bool = False,
    cache_limit: int | str | None = None,
) -> TokenFiles:
    """Return a map pipe of windows of ``length`` ids, as int64 arrays, over files of tokens.

    The files are Megatron's (named by the ``.bin``, the ``.idx`` or their prefix), ``.npy``, llm.c's or raw,
    and the patterns are those of ``files``. The files are laid end to end, and windows cross from one into
    the next. So only the last few tokens, too few for a window, are left out; ``.remainder`` counts them.
    ``.shuffle()`` is global, takes constant memory, and resumes at once.

    Args:
        dtype: The integer type of raw files, such as ``"uint16"``. The other kinds state theirs.
        stride: How far apart windows begin, by default ``length``. With ``length=2049, stride=2048``,
            each has 2,048 inputs and their targets, and every token but the first is a target once.
        pad: Fill the last window up with this id, so that nothing is left out.
        storage_options: Keywords for the file system of an fsspec URL.
        headers: For each request to the http(s) URLs.
        cache: Download remote files at the first use, and read the copies. Otherwise ranges are requested.
        cache_limit: The most that all copies may take. A file that does not fit is read by ranges.

    >>> import numpy
    >>> numpy.arange(10, dtype="uint16").tofile("train.bin")
    >>> windows = tokens("train.bin", length=4, dtype="uint16")
    >>> [window.tolist() for window in windows], windows.remainder
    ([[0, 1, 2, 3], [4, 5, 6, 7]], 2)
    """
    found = files(
        *patterns, storage_options=storage_options, headers=headers, cache=cache, cache_limit=cache_limit
    )
    assert isinstance(found, Files)
    return TokenFiles(found, length, dtype, stride, pad)


class TokenFiles(Catalogued[Any]):
    """What ``tokens`` returns."""

    _traits = Traits(
        is_index=True,
        name="tokens",
        advice="It is the reading at random. Use more workers. For remote files, use cache=True or "
        ".shuffle(block_size=...), which reads neighbours together.",
    )
    _shown = "of hr.tokens()"
    _catalogue: Windows | None

    def __init__(self, files: Files, length: int, dtype: Any, stride: int | None, pad: int | None) -> None:
        numpy = require("numpy", extra="numpy", purpose="hr.tokens")
        self._files = files
        self.length = _whole("length", length)
        self.stride = self.length if stride is None else _whole("stride", stride)
        self.pad = None if pad is None else _whole("pad", pad)
        check_sizes(length=self.length, stride=self.stride)
        if abs(self.pad or 0) >= 1 << 63:
            raise ArgumentError(f"pad must fit an int64, but it is {pad}.")
        if self.stride > self.length:
            raise ArgumentError(
                f"A stride of {stride} would skip the tokens between windows of {length}. Make it at most length."
            )
        # Python's int is whatever the platform's is, which says nothing of a file.
        try:
            kind = None if dtype is None or dtype in (int, "int") else numpy.dtype(dtype)
        except (TypeError, ValueError):
            kind = None
        if dtype is not None and (kind is None or kind.kind not in "iu"):
            raise ArgumentError(f'dtype must be an integer type of NumPy, such as "uint16", not {dtype!r}.')
        self.dtype: str | None = None if kind is None else kind.str

    @property
    def total(self) -> int:
        """How many tokens the files have."""
        return (self._catalogue or self._open()).tokens

    @property
    def remainder(self) -> int:
        """How many tokens, at the end of the last file, are in no window."""
        return (self._catalogue or self._open()).remainder

    def _new_catalogue(self, is_first: bool) -> Windows:
        from headrace._pipes.tokens.token_listing import token_files
        from headrace._pipes.tokens.token_windows import Windows

        return Windows(token_files(self._files, self.dtype), self.length, self.stride, self.pad)

    def _raw_readers(
        self, stack_by: Callable[[Any], None]
    ) -> Callable[[Sequence[Any]], Callable[[Any], Any]]:
        """Return what stands in for ``_reader_for_group`` if the windows are only stacked. It saves a copy."""
        if type(self).__getitem__ is not Catalogued.__getitem__:
            return self._reader_for_group
        windows = self._catalogue or self._open()
        stack_by(windows.stack)
        return lambda indices: self._group_reader(indices, windows.raw_reader)

    def _among_ranks(self, claim: Callable[[str, str], str]) -> None:
        self._files._among_ranks(claim)

    def _inputs(self) -> list[Node]:
        return []

    def _settings(self) -> dict[str, Any]:
        digest = (self._catalogue or self._open()).digest
        return {"length": self.length, "stride": self.stride, "pad": self.pad, "digest": digest}

    def _arguments(self) -> list[object]:
        return [*short_names(self._files.patterns), self.length]

    def _peek(self, known: Known) -> None:
        if any(map(is_url, self._files.patterns)):  # its length would take requests
            vars(self)["_open"] = refuse


def _whole(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise ArgumentTypeError(f"{name} must be an integer, not {value!r:.40}.") from None
