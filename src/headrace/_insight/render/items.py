"""Items as a notebook shows them. The HTML has a bounded size, and all that comes from an item is escaped."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from html import escape
from itertools import islice
from typing import Any

from headrace._core.graph import Node
from headrace._insight.render import media
from headrace._insight.render.report import framed
from headrace._insight.render.tokens import Detokenizer
from headrace._insight.steps import pipes_in, steps_of
from headrace._insight.words import plural, printable
from headrace._io.media.audio import SUFFIXES
from headrace._pipes.batching.padding import is_array, is_tensor
from headrace._pipes.media.decode import SampleDecoder

_MOST_CHARACTERS, _MOST_VALUES = 400_000, 1_000  # of a page; the value that passes the limit is finished
_MOST_ITEMS, _MOST_FIELDS, _MOST_PARTS, _MOST_ROWS, _DEEPEST = 50, 30, 8, 4, 5
_LONGEST_TEXT, _LONGEST_KEY = 500, 60
_TOKEN_FIELDS = (None, "input_ids", "labels", "decoder_input_ids", "ids", "token_ids", "tokens", "text")
_AUDIO_FIELDS = ("audio", "audios", *SUFFIXES)
_STYLE = """
.headrace .items>tbody>tr>td{max-width:110ch}
.headrace .items td,.headrace .items th{vertical-align:top;overflow-wrap:anywhere}
.headrace .items th{font-weight:600;white-space:normal;min-width:4ch;max-width:28ch;overflow-wrap:break-word}
.headrace .items table td,.headrace .items table th{border:0;padding:1px 12px 1px 0}
.headrace .items table td{max-width:none}
.headrace .items img{display:inline-block;margin:2px 4px 2px 0;vertical-align:top;outline:1px solid #8885}
.headrace .data{font:12px/1.7 ui-monospace,monospace;white-space:pre-wrap}
.headrace .data+.data{border-top:1px dotted #8888}
.headrace .note{opacity:.7}
.headrace .mark{background:#f0781440;border-radius:3px;padding:0 4px;margin:0 2px;white-space:nowrap}
.headrace .masked{background:#8883;opacity:.7}
"""


def items_html(items: list[Any], pipe: Node) -> str:
    page = _Page(pipe)
    rows = ((number, item, None) for number, item in enumerate(items))
    table = page.table(rows, len(items), _MOST_ITEMS, 0, css=' class="items"')
    legend = " Text on grey has labels of -100." if 'class="masked"' in table else ""
    return framed(f"<p>{plural(len(items), 'item')}.{legend}</p>{table}", _STYLE)


class _Page:
    """Makes the HTML of values, and counts what it has made."""

    def __init__(self, pipe: Node) -> None:
        steps = steps_of(pipe)
        self._tokens = Detokenizer.of(steps)
        rates = {pipe.sample_rate for pipe in pipes_in(steps) if isinstance(pipe, SampleDecoder)}
        self._rate = rates.pop() if len(rates) == 1 else None
        self._characters = self._values = 0

    def table(
        self,
        rows: Iterable[tuple[Any, Any, Any]],
        count: int,
        most: int,
        depth: int,
        record: Mapping[Any, Any] | None = None,
        css: str = "",
    ) -> str:
        """Return a table of the first ``rows``, each a heading, a value and the field that it is in."""
        made: list[str] = []
        for heading, value, field in islice(rows, most):
            if self._characters > _MOST_CHARACTERS or self._values >= _MOST_VALUES:
                break
            before, self._values = self._characters, self._values + 1
            try:
                html = self._value(value, field, depth + 1, record or {})
            except Exception as error:  # such as a damaged picture, which must not hide the other values
                html = _note(f"{_kind(value)}, which cannot be shown: {error}")
            key = _text(heading if isinstance(heading, str) else repr(heading), _LONGEST_KEY)
            made.append(f"<tr><th>{key}</th><td>{html}</td></tr>")
            self._characters = before + len(made[-1])
        if len(made) < count:
            made.append(f"<tr><th></th><td>{_note(f'and {count - len(made):,} more')}</td></tr>")
        return f"<table{css}><tbody>{''.join(made)}</tbody></table>"

    def _value(self, value: Any, field: Any, depth: int, record: Mapping[Any, Any]) -> str:
        if isinstance(value, str):
            return _data(value) if value else _note("empty text")
        if isinstance(value, (bytes, bytearray, memoryview)):
            words, picture = media.of_bytes(bytes(value))
            start = "" if words else _data(repr(bytes(value[:_LONGEST_TEXT])))
            return picture + start + _note(", ".join(filter(None, (words, _kind(value)))))
        if is_array(value) or _are_numbers(value):
            return self._numbers(value, field, record)
        if hasattr(type(value), "getbands"):  # a Pillow image
            import numpy

            picture = media.thumbnail(numpy.asarray(value.convert("RGB")))
            return picture + _note(f"a Pillow image of {value.width} x {value.height}")
        if not isinstance(value, (Mapping, list, tuple)) or not value:
            return _data(repr(value))
        if depth > _DEEPEST:
            return _note(_kind(value))
        if isinstance(value, Mapping):
            fields = ((key, part, key) for key, part in value.items())
            return self.table(fields, len(value), _MOST_FIELDS, depth, value)
        # A tuple's later parts may be anything, such as a batch's classes. A list's are of one kind.
        is_alike = isinstance(value, list) and not any(map(is_tensor, value[:1]))
        parts = ((at, part, field if is_alike or not at else at) for at, part in enumerate(value))
        return self.table(parts, len(value), _MOST_PARTS, depth)

    def _numbers(self, value: Any, field: Any, record: Mapping[Any, Any]) -> str:
        shape, kind = _shape(value), _kind(value)
        if rate := self._rate_of(value, field, record):
            return _note(f"{media.duration(shape[0], rate)}, {kind}")
        if self._tokens is not None and (rows := self._token_rows(self._tokens, value, field, record)):
            return rows + _note(kind)
        if not is_array(value):
            return _data(repr(value[:_LONGEST_TEXT])) + _note(kind)
        if pictures := media.thumbnails(value):
            return pictures + _note(kind)
        first = media.as_numpy(value).flat[: _MOST_PARTS * 2 + 1]
        texts = [f"{each:.4g}" if isinstance(each, float) else repr(each) for each in first.tolist()]
        texts[_MOST_PARTS * 2 :] = ["..."] * (len(texts) > _MOST_PARTS * 2)
        return _data(" ".join(texts)) + _note(kind)

    def _rate_of(self, value: Any, field: Any, record: Mapping[Any, Any]) -> int | None:
        """Return the sampling rate of one clip of audio. In a batch, the lengths are those after padding."""
        shape = _shape(value)
        if len(shape) != 1 and not (len(shape) == 2 and shape[1] <= _MOST_PARTS < shape[0]):
            return None
        if field == "array" and isinstance(rate := record.get("sampling_rate"), int):
            return rate
        is_audio = isinstance(field, str) and field.rpartition(".")[2].lower() in _AUDIO_FIELDS
        return self._rate if is_audio and "float" in str(getattr(value, "dtype", "")) else None

    def _token_rows(self, tokens: Detokenizer, value: Any, field: Any, record: Mapping[Any, Any]) -> str:
        shape = _shape(value)
        are_integers = "int" in str(value.dtype) if is_array(value) else type(value[0]) is int
        if field not in _TOKEN_FIELDS or not are_integers or len(shape) not in (1, 2):
            return ""

        def rows(*names: str) -> list[Any]:
            """Return the rows of the first of these fields that has the value's shape."""
            like = (record[name] for name in names if name in record and _shape(record[name]) == shape)
            return [None] * _MOST_ROWS if (found := next(like, None)) is None else _rows(found)

        if field == "labels":
            if "input_ids" not in record or _shape(record["input_ids"]) != shape:
                return ""  # they may be classes
            beside = rows(), _rows(value, ones=True)
        else:
            beside = rows("labels"), rows("attention_mask", "segment_ids")
        return "".join(
            f'<div class="data">{tokens.row(*row)}</div>' for row in zip(_rows(value), *beside, strict=False)
        )


def _rows(value: Any, ones: bool = False) -> list[list[int]]:
    if not is_array(value):
        rows = [list(value)]
    else:
        rows = value[:_MOST_ROWS].tolist() if value.ndim == 2 else [value.tolist()]
    return [[1] * len(row) for row in rows] if ones else rows


def _are_numbers(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and bool(value) and {int, float}.issuperset(map(type, value))


def _shape(value: Any) -> Any:
    return tuple(value.shape) if is_array(value) else (len(value),) if _are_numbers(value) else None


def _kind(value: Any) -> str:
    if is_array(value):
        return f"{value.dtype}, {' x '.join(map(str, value.shape)) or 'a scalar'}"
    if isinstance(value, (bytes, bytearray, memoryview)):
        return plural(len(value), "byte")
    return type(value).__name__ + (f" of {len(value):,}" if isinstance(value, (dict, list, tuple)) else "")


def _text(text: str, longest: int = _LONGEST_TEXT) -> str:
    shown = printable(text[: 4 * longest])  # with room, so that a URL's secrets are masked before it is cut
    is_cut = len(shown) > longest or len(text) > 4 * longest
    return escape(shown[:longest]) + "&hellip;" * is_cut


def _data(text: str) -> str:
    return f'<div class="data">{_text(text)}</div>'


def _note(text: str) -> str:
    return f'<div class="note">{_text(text)}</div>'
