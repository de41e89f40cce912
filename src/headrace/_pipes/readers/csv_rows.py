"""CSV files as lists, tuples or dicts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import compress, repeat
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentTypeError
from headrace._core.marks import Mark
from headrace._core.pipe import IterDataPipe
from headrace._core.settings import Limits
from headrace._core.traits import READER
from headrace._pipes.readers.lines import Parsed, check_text_arguments, labelled_data, text_reading
from headrace._pipes.readers.reading import Reading, fail, read_each

if TYPE_CHECKING:
    from headrace._index.formats.base import Format
    from headrace._io.formats.charsets import Decoder
    from headrace._io.formats.csv_layout import Layout
    from headrace._io.formats.csv_text import Rows
    from headrace._io.formats.text import Text

_NAME_THEM = "Pass fieldnames=, with skip_lines=1 if the file has a header; or use .parse_csv()."


class _CSVReader(IterDataPipe[Any]):
    """The base of both CSV parsers.

    A position is a place in the text, the separator, any header, and the rest of the ``Layout``, if any.
    """

    _traits = READER._replace(indexable=True)
    _named_data = staticmethod(labelled_data)

    source_datapipe: IterDataPipe[Any]
    as_is = True  # for a pipe from a stored state that lacks it, whose rows must not change
    _trusts_quotes = _needs_header = False
    _finds_spaces = True

    def _configure(
        self, skip_lines: int, encoding: str, errors: str, return_path: bool, keywords: dict[str, Any]
    ) -> None:
        from headrace._io.formats.csv_text import resolve_dialect

        check_text_arguments(encoding, errors, skip_lines)
        self.skip_lines = skip_lines
        self.encoding = encoding
        self.errors = errors
        self.return_path = return_path
        self._finds_separator = keywords.get("delimiter") == "auto"
        self._assumes_comma = not keywords.keys() & {"delimiter", "dialect"}
        self._finds_spaces = not keywords.keys() & {"skipinitialspace", "dialect"}
        self._trusts_quotes = bool(keywords.keys() & {"quoting", "quotechar", "dialect"})
        try:
            self._dialect = resolve_dialect(
                {**keywords, "delimiter": ","} if self._finds_separator else keywords
            )
        except TypeError as error:
            raise ArgumentTypeError(
                f"{type(self).__name__} takes the keywords of csv.reader: {error}."
            ) from None
        self._limits = Limits.from_environment()

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        from headrace._io.formats.text import Text

        as_is = self.as_is or cursor.run.order < 2  # as the rows of that run's checkpoint were counted

        def parsed(text: Text, position: Mark) -> Parsed:
            yield from self._records(text.name, *self._open_table(text, position, cursor.failed, as_is))

        def begin(item: Any, position: Mark) -> Reading[Any]:
            label, data = labelled_data(item, self)
            text = Text(str(label), data, self.encoding, self.errors, self._limits)
            return text_reading(label, parsed(text, position), text, self.return_path)

        return read_each(cursor, self.source_datapipe, begin)

    def _open_table(
        self, text: Text, position: Mark, failed: Callable[[Exception], None], as_is: bool
    ) -> tuple[Iterator[Rows], Layout, Any]:
        """Return the rows from ``position`` on, the layout, and the header if it has gone by."""
        from headrace._io.formats.csv_layout import Layout, Sample, refusing_totals
        from headrace._io.formats.csv_text import RowReader

        if position is None:
            sample = Sample(text.name, text.blocks(text.start(self.skip_lines, cr_ends=True)), self._dialect)
            given = "auto" if self._finds_separator else self._dialect["delimiter"]
            if as_is:
                layout = Layout(sample.likely_separator() if self._finds_separator else given)
            else:
                given = None if self._assumes_comma else given
                layout = sample.layout(
                    given, finds_spaces=self._finds_spaces, needs_header=self._needs_header
                )
            blocks, header = sample.blocks, None
        else:
            place, delimiter, header, *rest = position
            blocks, layout = text.blocks(place), Layout(delimiter, *rest)
        reader = RowReader(text, layout.dialect(self._dialect), failed, layout.width, self._trusts_quotes)
        rows = reader.rows(blocks)
        return rows if layout.width is None else refusing_totals(text.name, rows), layout, header

    def _records(self, name: str, parsed: Iterator[Rows], layout: Layout, header: Any) -> Parsed:
        raise NotImplementedError

    def _record_maker(self, layout: Layout, first_row: list[Any]) -> Callable[[list[Any]], Any]:
        """Return a function that makes of one row what ``_records`` does, given the first that is not blank."""
        raise NotImplementedError

    def _index_format(self) -> Format:
        from headrace._index.formats.records import Records, row_parser
        from headrace._io.formats.csv_layout import Layout

        def scan(text: Text, facts: dict[str, Any]) -> Iterator[Sequence[int]]:
            parsed, layout, _ = self._open_table(text, None, fail, self.as_is)
            facts.update(delimiter=layout.delimiter, layout=list(layout[1:]), first_row=[])

            def noting() -> Iterator[Rows]:
                for block in parsed:
                    if not facts["first_row"]:
                        facts["first_row"] = next(
                            compress(block[1], _kept(block[1], layout.used, layout)), []
                        )
                    yield block

            return (numbers for _, _, numbers in self._records(text.name, noting(), layout, None))

        def parser(facts: dict[str, Any], decoder: Decoder) -> Callable[[bytes, int], Any]:
            layout = Layout(facts["delimiter"], *facts.get("layout", ()))
            row = row_parser(layout.dialect(self._dialect), facts["translates"])
            record = self._record_maker(layout, facts["first_row"] or [])
            return lambda data, line: record(row(decoder.decode(data, line)))

        shape = ["dicts", self._fieldnames is None] if isinstance(self, CSVDictParser) else ["rows"]
        settings = ["csv", *shape, self.skip_lines, self._finds_separator, self._dialect]
        if not self.as_is:
            has_one_name = isinstance(self, CSVDictParser) and len(self._fieldnames or ()) < 2
            settings += [self._assumes_comma, self._finds_spaces, self._trusts_quotes, has_one_name]
        return Records(settings, scan, parser, self.encoding, self.errors, self.return_path, self._limits)

    def _settings(self) -> dict[str, Any]:
        dialect = {**self._dialect, "delimiter": "auto"} if self._finds_separator else self._dialect
        return self._named("skip_lines", "encoding", "return_path") | dialect


class CSVParser(_CSVReader):
    """Yields the rows of each file, as lists of strings. The other keywords are those of ``csv.reader``.

    Each file's layout is judged from its first 50 lines. With no ``delimiter``, its own is used where that is
    clear, and "auto" takes the likeliest. A title above the header, a last row of totals or a stray quote is an
    error that names the way out. A blank line is ``[]``, and cells stay strings.

    Args:
        skip_lines: How many lines to leave out at the start of each file.
        decode: It changes nothing, since rows are always text.
        encoding: That of a file with no BOM.
        errors: What becomes of bytes that do not decode, as for ``open``.
        return_path: Yield ``(name, row)``.
        as_tuple: Yield tuples.
        as_is: Judge nothing, and read just as ``csv.reader`` does. An unclosed quote is still an error.

    >>> list(IterableWrapper([("a.csv", io.BytesIO(b'id;text\\n1;"a;b"'))]).parse_csv())
    [['id', 'text'], ['1', 'a;b']]
    """

    decode: bool  # type: ignore[assignment]  # it hides the method, which rows have no use for

    def __init__(
        self,
        source_datapipe: IterDataPipe[Any],
        *,
        skip_lines: int = 0,
        decode: bool = True,
        encoding: str = "utf-8",
        errors: str = "strict",
        return_path: bool = False,
        as_tuple: bool = False,
        as_is: bool = False,
        **fmtparams: Any,
    ) -> None:
        self._configure(skip_lines, encoding, errors, return_path, fmtparams)
        self.source_datapipe = source_datapipe
        self.decode = decode
        self.as_is = as_is
        self.as_tuple = as_tuple
        self.fmtparams = fmtparams

    def _records(self, name: str, parsed: Iterator[Rows], layout: Layout, header: None) -> Parsed:
        for place, rows, numbers in parsed:
            yield _position(place, layout, None), list(map(tuple, rows)) if self.as_tuple else rows, numbers

    def _record_maker(self, layout: Layout, first_row: list[Any]) -> Callable[[list[Any]], Any]:
        return tuple if self.as_tuple else list

    def _settings(self) -> dict[str, Any]:
        return {**super()._settings(), "as_tuple": self.as_tuple}


class CSVDictParser(_CSVReader):
    """Yields the rows of each file as dicts. The other keywords are those of ``csv.DictReader``.

    Files are read as by ``parse_csv``, whose arguments these are. ``skip_lines`` counts the lines above the
    header. Lines with no values are skipped, and names lose the spaces round them. A name that comes twice is
    an error, so pass ``fieldnames`` then.

    >>> list(IterableWrapper([("a.csv", io.BytesIO(b"id,text\\n1,a\\n"))]).parse_csv_as_dict())
    [{'id': '1', 'text': 'a'}]
    """

    decode: bool  # type: ignore[assignment]  # it hides the method, which rows have no use for

    def __init__(
        self,
        source_datapipe: IterDataPipe[Any],
        *,
        skip_lines: int = 0,
        decode: bool = True,
        encoding: str = "utf-8",
        errors: str = "strict",
        return_path: bool = False,
        as_is: bool = False,
        **fmtparams: Any,
    ) -> None:
        keywords = dict(fmtparams)
        keywords.pop("as_tuple", None)  # TorchData took it, to no effect
        names = keywords.pop("fieldnames", None)
        self._fieldnames = None if names is None else tuple(names)
        self._needs_header = names is None
        self._restkey, self._restval = keywords.pop("restkey", None), keywords.pop("restval", None)
        self._configure(skip_lines, encoding, errors, return_path, keywords)
        self.source_datapipe = source_datapipe
        self.decode = decode
        self.as_is = as_is
        self.fmtparams = fmtparams if names is None else {**fmtparams, "fieldnames": self._fieldnames}

    def _records(self, name: str, parsed: Iterator[Rows], layout: Layout, header: Any) -> Parsed:
        columns = layout.used if self._fieldnames is None else len(self._fieldnames)
        for place, rows, numbers in parsed:
            position = _position(place, layout, header)
            if not _all_begin_with_values(rows):
                kept = _kept(rows, columns, layout)
                rows, numbers = list(compress(rows, kept)), list(compress(numbers, kept))
            if header is None and self._fieldnames is None and rows:
                header, rows, numbers = _names(rows[0], layout), rows[1:], numbers[1:]
                if layout.width is not None:
                    _refuse_repeats(name, header)
            if layout.width is not None and header and header.count("") > 1:
                _refuse_unnamed_values(name, header, rows, numbers)
            yield position, self._dicts(header or self._fieldnames or (), rows, layout), numbers

    def _record_maker(self, layout: Layout, first_row: list[Any]) -> Callable[[list[Any]], Any]:
        names = _names(first_row, layout) if self._fieldnames is None else self._fieldnames
        return lambda row: (
            dict(zip(names, row, strict=True))
            if len(row) == len(names)
            else self._dicts(names, [row], layout)[0]
        )

    def _dicts(self, names: Sequence[Any], rows: list[list[Any]], layout: Layout) -> list[dict[Any, Any]]:
        dicts = list(map(dict, map(zip, repeat(names), rows)))
        if set(map(len, rows)) - {len(names)}:
            keeps_padding = layout.width is None or self._restkey is not None
            for record, row in zip(dicts, rows, strict=True):
                if len(row) < len(names):
                    record.update(dict.fromkeys(names[len(row) :], self._restval))
                elif (rest := row[len(names) :]) and (keeps_padding or rest.count("") < len(rest)):
                    record[self._restkey] = rest
        return dicts

    def _settings(self) -> dict[str, Any]:
        return {**super()._settings(), "fieldnames": self._fieldnames}


def _position(place: Mark, layout: Layout, header: Any) -> Mark:
    return place, layout.delimiter, header, *(() if layout.width is None else layout[1:])


def _all_begin_with_values(rows: list[list[Any]]) -> bool:
    try:
        return all(map(str.strip, map(itemgetter(0), rows)))
    except (IndexError, TypeError):  # a blank line, or a number
        return False


def _kept(rows: list[list[Any]], columns: int, layout: Layout) -> list[bool]:
    """Say which rows are records. In a table of one column, spaces or an empty string are a value."""
    from headrace._io.formats.csv_dialect import is_blank

    if layout.width is None:
        return list(map(bool, rows))
    return [not is_blank(row) or (columns < 2 and len(row) == 1) for row in rows]


def _names(row: list[Any], layout: Layout) -> tuple[Any, ...]:
    """Return a header's names, with no spaces round them and no empty columns at the end."""
    if layout.width is None:
        return tuple(row)
    names = [name.strip() if isinstance(name, str) else name for name in row]
    while len(names) > max(1, layout.used) and names[-1] == "":
        names.pop()
    return tuple(names)


def _refuse_repeats(name: str, header: tuple[Any, ...]) -> None:
    from headrace._io.formats.csv_text import CSVError

    for column, count in Counter(header).items():
        if count > 1 and column != "":
            raise CSVError(f"{name} has the column {column!r} twice, so cells would be lost. {_NAME_THEM}")


def _refuse_unnamed_values(
    name: str, header: tuple[Any, ...], rows: list[list[Any]], numbers: Sequence[int]
) -> None:
    """Columns with no name share one key, which the last of them gets. The others must be empty."""
    from headrace._io.formats.csv_text import CSVError

    hidden = [index for index, column in enumerate(header) if column == ""][:-1]
    for row, number in zip(rows, numbers, strict=True):
        if any(row[index] != "" for index in hidden if index < len(row)):
            raise CSVError(
                f"{name}, line {number}, has a value in one of several columns with no name. {_NAME_THEM}"
            )
