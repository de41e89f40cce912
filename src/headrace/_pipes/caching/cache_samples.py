"""``cache_samples``: keeps what the steps above made of each file, so that later epochs and runs skip them."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from typing import Any, TypeVar

from headrace._core.cursor import Cursor
from headrace._core.graph import function_name, rewire
from headrace._core.pipe import IterDataPipe
from headrace._core.settings import Limits, cache_home
from headrace._core.traits import Replay, Traits
from headrace._pipes.caching.cached_section import split
from headrace._pipes.caching.cached_step import freshness_of_now

T = TypeVar("T")
_TRAITS = Traits(
    does="reads",
    regroups=True,
    per_file=True,
    replay=Replay("bounded", "a few hundred records, or the file so far if they are not cached"),
    advice="{step} takes the most time. If it is still filling the cache, later epochs will be faster.",
)


class SampleCache(IterDataPipe[T]):
    """Keeps what the steps above make of each file, as the first epoch passes. Later epochs and runs skip them.

    - The steps must work on one file at a time, as readers, ``map``, ``filter``, ``decode``, ``tokenize`` and
      ``skip_errors`` do, and must not be random. The files may be shuffled. Any other step is refused.
    - Samples may hold plain data, bytes, NumPy arrays and CPU tensors. Nothing is pickled.
    - They are kept under their file's version, the steps' code and settings, and ``version``. Change that when
      something else changes them, such as a library or a file that a function reads.
    - The order and the checkpoints are the same whether the cache is cold, partly filled or warm, but not the
      same as without this step.
    - A skipped error of bad data is kept, and counts in every epoch. Any other is tried again.
    - Nothing is evicted, so use ``headrace cache prune``. On a nearly full disk it warns, and keeps no more.

    >>> _ = Path("a.txt").write_text("one\\ntwo\\n")
    >>> pipe = hr.files("a.txt").readlines(decode=True, return_path=False).map(print).cache_samples()
    >>> first = list(pipe)
    one
    two
    >>> list(pipe) == first
    True
    """

    def __init__(self, source_datapipe: IterDataPipe[T], *, version: int | str | None = None) -> None:
        from headrace._cache.derived.function_keys import value_key
        from headrace._cache.layout import make_key

        self.source_datapipe, self._section = split(source_datapipe)
        self.version = version
        # Worked out now: a function that is pickled by value loses its place in its module.
        self.key = make_key(self._section.key(), value_key(version))
        self._home, self._limits = cache_home(), Limits.from_environment()
        self._freshness = freshness_of_now()

    @property
    def _traits(self) -> Traits:
        return _TRAITS._replace(per_file=not self._section.skips)  # their limits are for all files together

    def _run(self, cursor: Cursor) -> Iterator[T]:
        # Each skip_errors of the section runs here, on all the files' samples, and is handed its own errors.
        last: Any = _Samples(cursor, levels := list[Any]())
        for skip in self._section.skips:
            rewire(skip := copy(skip), {id(skip._inputs()[0]): last})
            last = _Level(skip, levels)
        return cursor.through(last)

    def _settings(self) -> dict[str, Any]:
        steps = self._section.steps
        own = {
            f"{at}.{name}": value for at, step in enumerate(steps) for name, value in step._settings().items()
        }
        return {"steps": " ".join(type(step).__name__ for step in steps), **own}

    def _arguments(self) -> list[str]:
        def title(step: Any) -> str:
            functions = [function_name(value) for value in step._settings().values() if callable(value)]
            return functions[0] if functions else type(step).__name__

        return list(map(title, self._section.steps))


class _Level(IterDataPipe[Any]):
    """Notes what takes the errors of the steps below a ``skip_errors``."""

    _traits = Traits()

    def __init__(self, skip: IterDataPipe[Any], levels: list[Any]) -> None:
        self._skip, self._levels = skip, levels

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        self._levels.insert(0, cursor.on_error)
        return cursor.through(self._skip)


class _Samples(IterDataPipe[Any]):
    """Gives the samples of all the files, as the step that ``owner`` runs."""

    _traits = Traits()

    def __init__(self, owner: Cursor, levels: list[Any]) -> None:
        self._step, self._levels = owner.pipe, levels

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        from headrace._pipes.caching.sample_reading import read_samples

        cursor.pipe = self._step
        return read_samples(cursor, [cursor.on_error, *self._levels])
