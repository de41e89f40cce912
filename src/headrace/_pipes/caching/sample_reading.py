"""The loop of ``cache_samples``: each chunk of each file comes from the cache, or else is made and kept.

Lanes that share a file take turns at its chunks, whose bounds depend on nothing but the records' numbers. So
each makes only its own, and whatever chunks a lane has in a later epoch, some lane has kept them.

A sample's *place* in its chunk is its record's number, and then its number among what that record gave. The
mark is the file, the chunk and the last place given, none of which depends on what is cached.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from functools import cache, partial
from itertools import chain, count, repeat
from operator import length_hint
from typing import Any

from headrace._cache.layout import make_key, place
from headrace._cache.samples.encoding import Failure, UnstorableError, decode, encode
from headrace._cache.samples.logs import Damaged, Frame, Stored, Writer, chunk_size
from headrace._core.cursor import Cursor
from headrace._core.error_notes import ErrorContext, add_note, context_of, note_for
from headrace._core.marks import Mark, progress
from headrace._core.parts import is_taker, shared_part
from headrace._core.seeds import derive
from headrace._io.streams.stream import rest_of
from headrace._pipes.caching.cached_section import OnError, Section
from headrace._pipes.caching.file_versions import NotAFileError, VersionedFile, versioned
from headrace._pipes.caching.lasting_errors import error_of, failure_of, is_lasting
from headrace._pipes.readers.reading import changed_since_checkpoint, named_stream

_RECORD = 1 << 32  # the places of one record
_BEFORE = -1  # comes before a chunk's first place
_END = object()


class _Position:
    """Where a pass is. Marks and error notes read it, so it holds nothing that is open."""

    def __init__(self, saved: Mark) -> None:
        self.files, self.chunk, self._place, route = saved
        self.stamp: str | None = route["stamp"]
        self.where: Callable[[], str | None] = lambda: None
        self._places: list[int] = []
        self._left: Iterator[Any] = iter(())

    @property
    def place(self) -> int:
        """The place of the last sample or error given."""
        return self._places[-1 - length_hint(self._left)] if self._places else self._place

    def go_to(self, chunk: int, place: int) -> None:
        self.chunk, self._place, self._places = chunk, place, []

    def through(self, frame: Frame, start: int) -> Iterator[Any]:
        """Return the frame's samples from ``start`` on. They pass at C speed, and the iterator keeps the count."""
        self._places, self._left = [self.place, *frame.places[start:]], iter(frame.samples[start:])
        return self._left

    def mark(self) -> Mark:
        return self.files, self.chunk, self.place, {"stamp": self.stamp}


def read_samples(cursor: Cursor, levels: list[OnError | None]) -> Iterator[Any]:
    """Return the samples of the files. ``levels`` has what takes the errors of each level, from the top."""
    position = _Position(cursor.saved_or((None, 0, _BEFORE, {"stamp": None})))
    cursor.save, cursor.where = position.mark, lambda: position.where()
    return chain.from_iterable(_runs(cursor, position, levels))


def _runs(cursor: Cursor, position: _Position, levels: list[OnError | None]) -> Iterator[Iterator[Any]]:
    step = cursor.pipe
    section = cache(partial(step._section.watched, cursor))
    items, upstream = cursor.open(step.source_datapipe, position.files)
    position.where = upstream.where
    for item in items:
        part = shared_part(upstream.part()) if is_taker(step) else None
        try:
            file = versioned(item, step, step._home, step._limits) if _is_data(cursor, item) else None
        except Exception as error:
            if isinstance(error, NotAFileError) or position.stamp is not None:
                cursor.annotate(error)
                raise
            cursor.failed(error, item)
            file = None
        if file is not None:
            _check_unchanged(file, position.stamp)
            position.stamp = file.stamp
            turns = part.turns(position.chunk) if part else repeat(True)
            yield from _File(cursor, position, levels, section, file).runs(turns)
        position.files, position.stamp, position.where = upstream.save(), None, upstream.where
        position.go_to(0, _BEFORE)
    if position.stamp is not None:
        raise changed_since_checkpoint("The file being read")


def _is_data(cursor: Cursor, item: Any) -> bool:
    """Ask a reader of saved folders about a file. The answer is not kept, as it depends on the other files."""
    step, shared = cursor.pipe, cursor.run.shared
    if step not in shared:
        shared[step] = step._section.data_test(step.source_datapipe)
    return shared[step] is None or bool(shared[step](rest_of(named_stream(item, step)[1])))


def _check_unchanged(file: VersionedFile, saved: str | None) -> None:
    if saved not in (None, file.stamp) and str(saved).split()[0] == file.stamp.split()[0]:
        raise changed_since_checkpoint(file.name)


class _File:
    """One pass over the chunks of one file."""

    def __init__(
        self,
        cursor: Cursor,
        position: _Position,
        levels: list[OnError | None],
        section: Callable[[], Section],
        file: VersionedFile,
    ) -> None:
        self._cursor, self._position, self._levels = cursor, position, levels
        self._section, self._file = section, file
        folder = place(cursor.pipe._home, "samples", make_key("samples", cursor.pipe.key, file.identity))
        self._stored, self._writer = Stored(folder), Writer(folder, file.name)
        self._count = self._stored.count
        self._records: Iterator[Any] | None = None  # not begun until a chunk is missing
        self._where_read: Callable[[], str | None] = lambda: None
        self._read = 0  # how many chunks of them have been read
        self._next_place: int | None = None  # in the chunk being made; None while records are passed over
        self._is_sound = True  # no error that may pass has changed which records there are

    def runs(self, turns: Iterator[bool]) -> Iterator[Iterator[Any]]:
        position, name = self._position, self._file.name
        position.where = lambda: name
        with closing(self._stored), closing(self._writer):
            try:
                for chunk, is_own in zip(count(first := position.chunk), turns):
                    if self._count is not None and chunk >= self._count:
                        break
                    if is_own:
                        if chunk != first:
                            position.go_to(chunk, _BEFORE)
                        if not (yield from self._kept(chunk)):
                            # One at a time, so that an error ends the pass, and not just this chunk.
                            yield from (iter((sample,)) for sample in self._made(chunk))
                            position.where = lambda: name
            finally:
                # The steps refer to this, through what takes their errors.
                self._records, self._where_read = None, lambda: None

    def _kept(self, chunk: int) -> Generator[Iterator[Any], None, bool]:
        """Give the rest of a chunk from the cache, and return whether all of it was there."""
        for frames in self._stored.copies(chunk) if self._is_sound else ():
            with suppress(Damaged):
                for frame in frames:
                    start = bisect_right(frame.places, self._position.place)
                    if frame.has_failures:
                        yield from self._with_failures(chunk, frame, start)
                    else:
                        yield self._position.through(frame, start)
                return True
        return False

    def _with_failures(self, chunk: int, frame: Frame, start: int) -> Iterator[Iterator[Any]]:
        for at, sample in zip(frame.places[start:], frame.samples[start:], strict=True):
            if type(sample) is not Failure:
                self._position.go_to(chunk, at)
                yield iter((sample,))
            elif sample.level not in range(len(self._levels)) or self._levels[sample.level] is None:
                raise Damaged  # nothing skips it now, so the steps run, and raise the real error
            else:
                self._skip(sample.level, error_of(sample), chunk, at)

    def _skip(self, level: int, error: Exception, chunk: int, at: int) -> None:
        cursor, (note, where, *_) = self._cursor, context_of(error)
        file = cursor.graph.name(cursor.pipe), cursor.pass_key, progress(self._position.files)
        ErrorContext(note, where, derive(*file, chunk, at), id(cursor.pipe)).attach(error)
        self._levels[level](error)  # type: ignore[misc]
        self._position.go_to(self._position.chunk, max(at, self._position.place))

    def _made(self, chunk: int) -> Iterator[Any]:
        """Run the steps on a chunk and keep it. Yield the samples that have not been given."""
        position, writer, given = self._position, self._writer, self._position.place
        if not self._pass_over(chunk):
            return
        writer.begin(chunk)
        self._next_place = 0
        on_error = partial(self._on_error, False)
        samples, tail = self._section().tail(self._chunk(), self._where_read, on_error)
        position.where = tail.where
        for sample in samples:
            try:
                encoded = encode(sample)
            except UnstorableError as error:
                add_note(error, note_for(self._cursor.pipe, tail.where(), sample))
                raise
            writer.add(at := self._take_place(), encoded)
            if at > given:
                position.go_to(chunk, at)
                yield decode(encoded)  # so that it is just what later epochs get
        self._next_place = None
        writer.commit()
        self._note_end()

    def _take_place(self) -> int:
        assert self._next_place is not None
        self._next_place += 1
        return self._next_place - 1

    def _pass_over(self, chunk: int) -> bool:
        """Read on to the start of a chunk, and return whether the file has it."""
        if self._records is None:
            try:
                item = self._file.item()
            except Exception as error:
                self._count = 0
                self._cursor.failed(error)
                return False
            self._records, head = self._section().head(item, partial(self._on_error, True))
            self._where_read = lambda: head.where()
        while self._read < chunk and (self._count is None or self._read < self._count):
            deque(self._chunk(), 0)
            self._note_end()
        return self._count is None or chunk < self._count

    def _chunk(self) -> Iterator[Any]:
        """Yield the records of the next chunk."""
        assert self._records is not None
        for number in range(chunk_size(self._read)):
            if self._next_place is not None:
                self._next_place = number * _RECORD
            if (record := next(self._records, _END)) is _END:
                self._count = self._read + 1
                break
            yield record
        self._read += 1

    def _note_end(self) -> None:
        if self._count == self._read and self._stored.count is None:
            self._writer.end(self._read)

    def _on_error(self, in_head: bool, level: int) -> OnError | None:
        return self._levels[level] and partial(self._failed, in_head, level)

    def _failed(self, in_head: bool, level: int, error: Exception) -> None:
        """Take an error of the steps. Keep it if it would come again, and hand it on if it is this pass's."""
        at = None if self._next_place is None else self._take_place()
        if not (lasts := is_lasting(error)):
            self._writer.drop()
            if in_head:
                self._is_sound = False
                self._writer.close()
        elif at is not None:
            self._writer.add(at, encode(failure_of(error, level)), is_failure=True)
        if not lasts or (at is not None and at > self._position.place):
            self._skip(level, error, self._read, _BEFORE if at is None else at)
