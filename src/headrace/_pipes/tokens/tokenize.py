"""A step that turns texts into token ids."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentError, ArgumentTypeError
from headrace._core.pipe import IterDataPipe
from headrace._core.traits import ONE_FOR_ONE
from headrace._pipes.arguments import same_length_as
from headrace._tokens.loading import load_tokenizer


class TextTokenizer(IterDataPipe[Any]):
    """Yields the token ids of each text, as a 1-D int64 NumPy array. It never truncates or pads.

    The tokenizer is loaded when the pipe is built, and runs on the fastest back end that gives its exact ids.
    The ids replace the whole record. To keep a label beside them, or to truncate, call a tokenizer in a ``.map()``.

    Args:
        tokenizer: A name on the Hugging Face Hub, a model's folder, a ``tokenizer.json``, or a tokenizer of
            transformers, tokenizers or tiktoken.
        field: The key or index of the text in each record. Without it, each item is a text. Bytes are UTF-8.
        add_special_tokens: Add what the tokenizer puts round a text, such as ``[CLS]`` and ``[SEP]``.

    >>> pipe = IterableWrapper([{"text": "Hello world"}])
    >>> list(pipe.tokenize("openai-community/gpt2", "text"))  # doctest: +SKIP
    [array([15496,   995])]
    """

    _traits = ONE_FOR_ONE._replace(
        advice="{step} takes the most time. Add workers, and see that headrace[tokens] is installed."
    )
    __len__ = same_length_as("source_datapipe")

    def __init__(
        self,
        source_datapipe: IterDataPipe[Any],
        tokenizer: Any,
        field: Hashable = None,
        *,
        add_special_tokens: bool = False,
    ) -> None:
        if not isinstance(field, Hashable):
            raise ArgumentTypeError(
                f"field must be one key or index, not {field!r}. Join fields with .map()."
            )
        self.source_datapipe = source_datapipe
        self.tokenizer = load_tokenizer(tokenizer, add_special_tokens=bool(add_special_tokens))
        self.field = field
        self.add_special_tokens = bool(add_special_tokens)
        self._built_in_process = os.getpid()

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        if os.getpid() != self._built_in_process:
            self.tokenizer.use_one_thread()
        encode, field = self.tokenizer.encode, self.field
        idle = cursor.may_idle()
        for item in cursor.through(self.source_datapipe):
            if idle.is_set and idle.holds():
                yield None
                continue
            try:
                text = item.get(field) if type(item) is dict and field is not None else None
                yield encode(text if type(text) is str else _text_of(item, field))
            except UnicodeError as error:
                cursor.failed(_not_unicode(error), item)
            except Exception as error:
                cursor.failed(error, item)

    def _arguments(self) -> list[str]:
        return [*([] if self.field is None else [repr(self.field)]), f"by {self.tokenizer.backend}"]

    def _settings(self) -> dict[str, Any]:
        return {"vocabulary": self.tokenizer.digest, **self._named("field", "add_special_tokens")}


def _text_of(item: Any, field: Any) -> str:
    text = item
    if field is not None:
        if isinstance(item, (str, bytes, bytearray)):
            raise ArgumentTypeError(
                f"tokenize was given field={field!r}, but the item is a text. Leave it out."
            )
        try:
            text = item[field]
        except (LookupError, TypeError):
            raise ArgumentError(f"tokenize found no field {field!r} in {_described(item)}.") from None
    if isinstance(text, str):
        return text
    if isinstance(text, (bytes, bytearray)):
        return text.decode("utf-8-sig")
    if field is not None:
        raise ArgumentTypeError(
            f"tokenize needs text, but the field {field!r} is {_described(text)}. Put a .filter() or a .map() "
            "before it."
        )
    raise ArgumentTypeError(
        f"tokenize needs text, but got {_described(item)}. If the text is a part of that, name the part: "
        'field="text" for a dict, or field=1 for the pairs of readlines().'
    )


def _described(value: object) -> str:
    if isinstance(value, Mapping):
        return f"a record with the fields {list(value)!r:.200}"
    if isinstance(value, (tuple, list)):
        return f"a {type(value).__name__} of length {len(value)}"
    return "None" if value is None else f"a value of type {type(value).__name__}"


def _not_unicode(error: Any) -> ArgumentError:
    found = error.object[error.start : error.start + 1]
    if isinstance(error, UnicodeDecodeError):
        return ArgumentError(
            f"tokenize got bytes that are not UTF-8: byte {error.start:,} is {found!r}. Decode them first, as "
            "readlines(decode=True, encoding=...) does."
        )
    return ArgumentError(
        f"tokenize got a text that is not valid Unicode: character {error.start:,} is the lone surrogate "
        f"{found!r}. Mend it in a .map(), or leave such texts out with .skip_errors()."
    )
