"""Checking files against their digests, whole, as streams or in chunks."""

from __future__ import annotations

import io
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentError, CheckpointError, ChecksumError
from headrace._core.pipe import IterDataPipe
from headrace._core.seeds import derive
from headrace._core.settings import Limits
from headrace._core.traits import ITEMWISE
from headrace._io.streams.stream import Stream, as_stream, rest_of
from headrace._io.url_names import public_name
from headrace._pipes.arguments import same_length_as
from headrace._pipes.readers.chunks import CHUNKS, is_chunk
from headrace._pipes.readers.reading import named_data

if TYPE_CHECKING:
    from headrace._io.streams.hashing import Expected

_END: Any = object()


def check_hash_type(hash_type: str) -> None:
    if hash_type not in ("sha256", "md5"):
        raise ArgumentError(f"Invalid hash_type {hash_type!r}: use 'sha256' or 'md5'.")


class HashChecker(IterDataPipe[tuple[str, Any]]):
    """Checks each ``(name, data)`` against ``hash_dict[name]`` and passes it on.

    A stream is read from its source once, and handed on verified and readable. With ``lazy`` it is
    hashed as the consumer reads it, and raises at its end. Consecutive chunks with one name are one
    file: they pass as they come, but a file that fails never delivers its last chunk.

    ``hash_type`` is "sha256" or "md5". With ``rewind=False``, a stream that can seek is left at its end.

    >>> digests = {"a": "900150983cd24fb0d6963f7d28e17f72"}
    >>> list(IterableWrapper([("a", b"ab"), ("a", b"c")]).check_hash(digests, "md5"))
    [('a', b'ab'), ('a', b'c')]
    """

    _traits = ITEMWISE._replace(does="checks", joins="chunks", indexable=True, same_files=True)
    __len__ = same_length_as("source_datapipe")

    _by_public_name: Mapping[str, str] = {}

    def __init__(
        self,
        source_datapipe: IterDataPipe[Any],
        hash_dict: Mapping[Any, str],
        hash_type: str = "sha256",
        rewind: bool = True,
        *,
        lazy: bool = False,
    ) -> None:
        check_hash_type(hash_type)
        self.source_datapipe = source_datapipe
        self.hash_dict = hash_dict
        self.hash_type = hash_type
        self.rewind = rewind
        self.lazy = lazy
        self._limits = Limits.from_environment()

    def _run(self, cursor: Cursor) -> Iterator[tuple[str, Any]]:
        from headrace._io.streams.hashing import new_hash

        # The mark is where the file began and how many chunks it has given, since a hash cannot be saved.
        start, given, route = cursor.saved_or((None, 0, {}))
        items, upstream = cursor.open(self.source_datapipe, start)
        cursor.save = lambda: (start, given, route)
        cursor.follow(upstream)
        running = new_hash(self.hash_type)
        item = self._hash_again(running, items, given, route["digest"]) if given else next(items, _END)
        while item is not _END:
            try:
                name, data, unfinished = self._take(item, running, route.get("after"))
            except Exception as error:
                _fail(cursor, error, given)
                start, running, item = upstream.save(), new_hash(self.hash_type), next(items, _END)
                continue
            if unfinished is None:
                start, given, route = upstream.save(), 0, {"after": derive(str(name))}
                yield name, data
                running, item = new_hash(self.hash_type), next(items, _END)
                continue
            here, item = upstream.save(), next(items, _END)
            if _is_chunk_of(name, item):
                given, route = given + 1, {"digest": running.hexdigest()}
                yield name, data
                continue
            cursor.where = lambda: None  # the input has moved on
            _fail(cursor, unfinished.mismatch(running.hexdigest()), given)
            cursor.follow(upstream)
            start, running = here, new_hash(self.hash_type)

    def _take(self, item: Any, running: Any, previous: int | None) -> tuple[Any, Any, Expected | None]:
        """Return the name and data to hand on, and the digest still to be met, if the file is unfinished."""
        name, data = item if type(item) is tuple and len(item) == 2 else named_data(item, self)
        expected = self._expected(name)
        if not isinstance(data, CHUNKS):
            return name, self._checked(data, expected), None
        if not data and previous == derive(str(name)):  # an empty chunk may trail a file that has matched
            return name, data, None
        running.update(_as_bytes(data))
        return name, data, None if running.hexdigest() == expected.digest else expected

    def _hash_again(self, running: Any, items: Iterator[Any], count: int, digest: str) -> Any:
        """Hash the ``count`` chunks that were given before the checkpoint, and return the next."""
        name = "The file being read"
        for name, data in islice(items, count):  # noqa: B007
            running.update(_as_bytes(data))
        item = next(items, _END)
        if running.hexdigest() != digest or not _is_chunk_of(name, item):
            raise CheckpointError(
                f"{name} has changed since the checkpoint, so its checksum cannot be checked. "
                "Restore the file, or start the epoch afresh."
            )
        return item

    def _expected(self, name: Any) -> Expected:
        from headrace._io.streams.hashing import Expected

        try:
            return Expected(str(name), self.hash_type, self.hash_dict[name].strip().lower())
        except KeyError:
            pass  # a chained KeyError would show the secrets in a URL
        if "://" in str(name):  # the key may have a password or a signature, which names lack
            if name not in self._by_public_name:
                self._by_public_name = {
                    public_name(str(key)): digest for key, digest in self.hash_dict.items()
                }
            if name in self._by_public_name:
                return Expected(name, self.hash_type, self._by_public_name[name].strip().lower())
        raise ChecksumError(
            f"Unspecified hash for {name}: hash_dict has no checksum under exactly that name. Add one."
        )

    def _checked(self, data: Any, expected: Expected) -> Any:
        """Return the stream to hand on in place of ``data``."""
        from headrace._io.formats.text_stream import TextStream
        from headrace._io.streams.hashing import VerifyingSource, hashed, new_hash
        from headrace._io.streams.spool import spool

        is_text = isinstance(getattr(data, "file_obj", data), io.TextIOBase)
        if is_text and not hasattr(data, "buffer"):
            text = data.read()
            expected.check(new_hash(self.hash_type, text.encode()).hexdigest())
            return io.StringIO(text, newline="")
        binary = data.buffer if is_text else data
        stream = as_stream(expected.name, binary)
        start, source = stream.tell(), rest_of(stream)
        if self.lazy and not is_text:
            return Stream(VerifyingSource(source, expected))
        running = new_hash(self.hash_type)
        blocks = hashed(source.blocks(), running)
        if source.random_access:
            size = sum(map(len, blocks))
            binary.seek(start if self.rewind else start + size)
        else:
            with stream:
                copy = Stream(spool(expected.name, blocks, self._limits))
            data = TextStream(copy, data.encoding) if is_text else copy
        expected.check(running.hexdigest())
        return data


def _fail(cursor: Cursor, error: Exception, given: int) -> None:
    if given and cursor.on_error is not None:
        cursor.on_error = None
        error.add_note(
            "This cannot be skipped: whoever took the earlier chunks would take them for the file."
        )
    cursor.failed(error)


def _as_bytes(chunk: Any) -> Any:
    return chunk.encode() if isinstance(chunk, str) else chunk


def _is_chunk_of(name: Any, item: Any) -> bool:
    return is_chunk(item) and item[0] == name
