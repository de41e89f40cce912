"""Members that share a name, up to its first dot, as one sample."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from typing import Any

from headrace._core.cursor import Cursor
from headrace._core.error_notes import context_of
from headrace._core.errors import ArgumentTypeError, HeadraceError
from headrace._core.marks import Mark, progress, replay
from headrace._core.parts import is_taker, shared_part
from headrace._core.pipe import IterDataPipe
from headrace._core.traits import Traits, traits_of

_REMEMBERED = 20_000
# The folder that describes a shard.
# A later folder with a dot in its name is the shard itself, or else this one is not in the shard.
_METADATA = re.compile(r"(?:^|[/\\])__meta__[/\\](?![^.]*\..*[/\\])")
# By the names under which indexes store them.
FAULTS = {
    "apart": (
        "The members of the sample {} are not adjacent, so it would come in pieces. Pack the archive sorted "
        "by name (tar --sort=name), and shuffle or interleave only after .webdataset()."
    ),
    "twice": (
        "{} is repeated, so its sample has two values for one field. Give each sample a name of its own, up "
        "to the first dot, and repeat items only after .webdataset()."
    ),
}


class SampleError(HeadraceError, ValueError):
    """The members do not make whole samples. ``skip_errors`` cannot help, since a piece may have gone by."""


def sample_error(fault: str, name: str) -> SampleError:
    return SampleError(f"{FAULTS[fault].format(name)} To get the pieces, use .webdataset(allow_pieces=True).")


class WebDataset(IterDataPipe[dict[str, Any]]):
    """Merges consecutive ``(path, data)`` items whose paths agree up to the first dot of the file name.

    Names with no dot, the folder ``__meta__``, and what macOS adds (``._*``, ``.DS_Store``) are skipped. A
    sample whose members are not adjacent, or that has one twice, is an error. With ``allow_pieces``, each
    piece of it is a sample. So shuffle and interleave only below this step. A ``skip_errors`` below it drops a
    sample that has lost a member, and the last one before the cut in a truncated shard.

    >>> list(IterableWrapper([("a/1.jpg", "image"), ("a/1.seg.png", "mask"), ("a/2.jpg", "")]).webdataset())
    [{'__key__': 'a/1', '.jpg': 'image', '.seg.png': 'mask'}, {'__key__': 'a/2', '.jpg': ''}]
    """

    _traits = Traits(joins="members", per_file=True)
    _report_fault: Callable[[str, str], object] | None = None  # an index's, in place of an error
    allow_pieces = False  # not a setting, so that a run that the error has stopped can go on with it

    def __init__(self, source_datapipe: IterDataPipe[Any], *, allow_pieces: bool = False) -> None:
        self.source_datapipe = source_datapipe
        self.allow_pieces = allow_pieces

    def _run(self, cursor: Cursor) -> Iterator[dict[str, Any]]:
        # A sample is known to be whole only when the next has begun. So the mark is the input's after the
        # sample's first member, with the number of items from there to the next sample.
        mark, since, *turn = cursor.saved_or((None, 0))
        turns, is_own = _Turns(*turn) if is_taker(self) else None, True
        upstream = cursor.child(self.source_datapipe, mark)
        gaps = None
        if cursor.on_error is not None:
            gaps = _Gaps(cursor.on_error) if _fails_in_order(self.source_datapipe) else None
            upstream.on_error = gaps.skip if gaps else None
        items = upstream.start()
        sample: dict[str, Any] = {}
        current = first = ""
        cursor.save, cursor.where = lambda: (mark, since), lambda: current or upstream.where()
        if turns:
            cursor.save = lambda: (mark, since, turns.visit, turns.count)
        replay(items, since, "WebDataset")

        def refuse(fault: str, name: str) -> None:
            if not self.allow_pieces:
                cursor.annotate(error := sample_error(fault, name))
                raise error

        order = _OrderCheck(self._report_fault or refuse)
        skips_metadata = cursor.run.order >= 2  # an older checkpoint counts it as a sample
        for item in items:
            try:
                path, data = item
                path = os.fspath(path)
                base = max(path.rfind("/"), path.rfind(os.sep)) + 1
            except (TypeError, ValueError):
                cursor.failed(ArgumentTypeError(f"WebDataset takes (path, data) pairs, not {item!r:.80}."))
                since += 1
                continue
            dot = path.find(".", base)
            if dot < 0 or (dot == base and path.startswith(("._", ".DS_Store"), base)):
                since += 1
                continue
            key, suffix = path[:dot], path[dot:]
            if sample and key == current:
                if suffix not in sample:
                    sample[suffix] = data
                    since += 1
                    continue
                if suffix != first or not _is_same_place(mark, upstream.save()):
                    order.report("twice", path)
            if "__meta__" in key and skips_metadata and _METADATA.search(path):
                if self._report_fault:
                    self._report_fault("metadata", path)
                since += 1
                continue
            if sample and not (gaps and gaps.in_sample):
                order.see(current, first, sample)  # other lanes' too, or the pieces might never meet
                if is_own:
                    yield sample
            if gaps:
                gaps.begin(upstream.where())
            sample, current, first = {"__key__": key, suffix: data}, key, suffix
            mark, since, is_own = upstream.save(), 0, turns is None or turns.take(upstream)
        if sample and not (gaps and gaps.in_sample):
            order.see(current, first, sample)
            if is_own:
                yield sample


class _Turns:
    """Takes turns at the samples of a shard that lanes share. It has counted ``count`` of that ``visit``."""

    def __init__(self, visit: Mark = None, count: int = 0) -> None:
        self.visit, self.count = visit, count
        self._turns: Iterator[bool] | None = None

    def take(self, upstream: Cursor) -> bool:
        """Count the sample that begins with the latest member, and say whether it is this lane's."""
        if (part := shared_part(upstream.part())) is None:
            self.visit, self.count = None, 0
            return True
        if part.visit != self.visit:
            self.visit, self.count, self._turns = part.visit, 0, None
        self._turns = self._turns or part._replace(first=0).turns(self.count)
        self.count += 1
        return next(self._turns)


def _is_same_place(before: Mark, now: Mark) -> bool:
    """Say whether two marks are as far into their archives, as when a shard of one sample is read again."""
    before, now = progress(before), progress(now)
    while isinstance(before, list) and isinstance(now, list) and before and now:
        before, now = before[-1], now[-1]  # a reader's progress ends with its count of members
    return isinstance(now, int) and before == now


def _fails_in_order(pipe: Any) -> bool:
    """Say whether errors above arrive in order among the members, and name the member that failed."""
    while "members" not in (traits := traits_of(pipe)).makes and traits.does not in ("gives files", "lists"):
        if not (traits.itemwise and traits.per_file and pipe._inputs()):
            return False
        pipe = pipe._inputs()[0]
    return True


class _Gaps:
    """Finds the samples that a skip has left without a member, so that they go whole.

    Attributes:
        in_sample: The sample in hand has lost a member, or is the last before a cut in its archive.
    """

    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        self._on_error, self._origin, self.in_sample = on_error, "", False
        self._ahead: set[str] = set()

    def begin(self, place: str | None) -> None:
        self._origin = _up_to_the_dot(place)
        self.in_sample, self._ahead = self._origin in self._ahead, set()

    def skip(self, error: Exception) -> None:
        from headrace._io.archives.selection import LostLinksError

        self._on_error(error)
        if isinstance(error, LostLinksError):  # the archive was not cut
            return
        place = context_of(error).place or "."
        if self._origin == _up_to_the_dot(place) or self._origin.startswith(os.path.normpath(place) + os.sep):
            self.in_sample = True
        self._ahead.add(_up_to_the_dot(place))


def _up_to_the_dot(place: str | None) -> str:
    folder, name = os.path.split(os.path.normpath(place or "."))
    return os.path.join(folder, name.partition(".")[0])


class _OrderCheck:
    """Finds samples that come in pieces. It remembers the first keys and the latest."""

    def __init__(self, report: Callable[[str, str], object]) -> None:
        self.report = report
        self._first: dict[str, tuple[str, int]] = {}  # each key with its first suffix and its size
        self._older: dict[str, tuple[str, int]] = {}
        self._newer = self._first

    def see(self, key: str, first: str, sample: dict[str, Any]) -> None:
        earlier = self._newer.get(key) or self._older.get(key) or self._first.get(key)
        # With the same members, it is a shard read again.
        if earlier is not None and (earlier[0] not in sample or earlier[1] != len(sample)):
            self.report("apart", key)
        self._newer[key] = first, len(sample)
        if len(self._newer) >= _REMEMBERED:
            self._older, self._newer = self._newer, {}
