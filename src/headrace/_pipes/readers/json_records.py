"""JSON files and JSON Lines."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from headrace._core.cursor import Cursor
from headrace._core.marks import Mark
from headrace._core.parts import Part
from headrace._core.pipe import IterDataPipe
from headrace._core.settings import Limits
from headrace._core.traits import ONE_FOR_ONE, READER
from headrace._pipes.arguments import same_length_as, settings
from headrace._pipes.readers.lines import check_text_arguments, labelled_data, text_reading
from headrace._pipes.readers.reading import Reading, fail, read_each

if TYPE_CHECKING:
    from headrace._index.formats.base import Format


class JsonParser(IterDataPipe[tuple[str, Any]]):
    """Yields ``(name, value)`` for each whole file, and closes it. Keywords go to ``json.loads``.

    >>> list(IterableWrapper([("a.json", io.BytesIO(b'{"n": [1, 2]}'))]).parse_json_files())
    [('a.json', {'n': [1, 2]})]
    """

    _traits = ONE_FOR_ONE
    __len__ = same_length_as("source_datapipe")

    def __init__(self, source_datapipe: IterDataPipe[Any], **kwargs: Any) -> None:
        self.source_datapipe = source_datapipe
        self.kwargs = kwargs

    def _run(self, cursor: Cursor) -> Iterator[tuple[str, Any]]:
        from headrace._io.formats.json_text import whole_value

        idle = cursor.may_idle()
        for item in cursor.through(self.source_datapipe, wants_bytes=True):
            if idle.is_set and idle.holds():
                yield "", None
                continue
            try:
                label, data = labelled_data(item, self)
                yield label, whole_value(str(label), data, self.kwargs)
            except Exception as error:
                cursor.failed(error)


class JsonLinesParser(IterDataPipe[Any]):
    """Yields the value on each line of each file, or with ``return_path``, ``(name, value)``.

    The values are those of ``json.loads``. Blank lines are skipped, and a line that is not one whole value is
    an error that gives its number. ``encoding`` is that of a file with no BOM. Compressed files need
    ``decompress`` first.

    >>> list(IterableWrapper([("a.jsonl", io.BytesIO(b'{"n": 1}\\n\\n{"n": 2}\\n'))]).parse_jsonl())
    [{'n': 1}, {'n': 2}]
    """

    _traits = READER._replace(indexable=True)
    _settings = settings("encoding", "return_path")
    _named_data = staticmethod(labelled_data)

    def __init__(
        self, source_datapipe: IterDataPipe[Any], *, encoding: str = "utf-8", return_path: bool = False
    ) -> None:
        check_text_arguments(encoding)
        self.source_datapipe = source_datapipe
        self.encoding = encoding
        self.return_path = return_path
        self._limits = Limits.from_environment()

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        from headrace._io.formats.json_text import line_values
        from headrace._io.formats.text import Text

        def begin(item: Any, position: Mark, part: Part | None = None) -> Reading[Any]:
            label, data = labelled_data(item, self)
            text = Text(str(label), data, self.encoding, "strict", self._limits, part)
            parsed = line_values(text, position or text.start(), cursor.failed)
            return text_reading(label, parsed, text, self.return_path)

        return read_each(cursor, self.source_datapipe, begin, finds_parts=True)

    def _index_format(self) -> Format:
        from headrace._index.formats.records import Records
        from headrace._io.formats.json_text import first_value, line_values

        return Records(
            ["jsonl"],
            lambda text, facts: (numbers for _, _, numbers in line_values(text, text.start(), fail)),
            lambda facts, decoder: partial(first_value, decoder, facts["cr_ends"]),
            self.encoding,
            "strict",
            self.return_path,
            self._limits,
        )
