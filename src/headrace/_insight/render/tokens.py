"""Rows of token ids as text, with what is padding and what is not learnt set apart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from html import escape
from itertools import groupby
from typing import Any

from headrace._insight.steps import Step, pipes_in
from headrace._insight.words import printable, shortened
from headrace._pipes.batching.collate import PaddingCollate
from headrace._pipes.batching.token_packing import TokenPacker
from headrace._pipes.batching.token_rows import IGNORED
from headrace._pipes.tokens.chat import ChatTokenizer
from headrace._pipes.tokens.tokenize import TextTokenizer
from headrace._tokens.references import TiktokenReference
from headrace._tokens.tokenizer import Tokenizer

_FIRST_RUNS, _LAST_RUNS = 12, 4
_FIRST_TOKENS, _LAST_TOKENS = 100, 30  # of a run
_LONGEST_TEXT = 800


class Detokenizer:
    """Shows rows of one tokenizer's ids. ``pads`` are the ids that the pipeline fills rows up with."""

    def __init__(self, tokenizer: Tokenizer, pads: list[Any]) -> None:
        self._reference: Any = tokenizer.reference
        self._pads = pads

    @classmethod
    def of(cls, steps: list[Step]) -> Detokenizer | None:
        """Return the one for these steps, or None unless they have exactly one vocabulary."""
        tokenizers, pads = {}, []
        for pipe in pipes_in(steps):
            if isinstance(pipe, (TextTokenizer, ChatTokenizer)):
                tokenizer = pipe.tokenizer if isinstance(pipe, TextTokenizer) else pipe.encoder._tokenizer
                tokenizers[tokenizer.digest] = tokenizer
            elif isinstance(padder := vars(pipe).get("fn", pipe), (TokenPacker, PaddingCollate)):
                pads.append(padder.pad.get("input_ids", 0) if isinstance(padder.pad, Mapping) else padder.pad)
        return cls(tokenizers.popitem()[1], pads) if len(tokenizers) == 1 else None

    def row(self, ids: Sequence[int], labels: Sequence[int] | None, real: Sequence[int] | None) -> str:
        """Return a row's HTML. Padding is where ``real`` is 0, or without that, the padding ids that end the row."""
        if real is None:
            end = len(ids)
            while end and ids[end - 1] == ids[-1] and ids[-1] in self._pads:
                end -= 1
            real = [1] * end + [0] * (len(ids) - end)

        def kind(at: int) -> tuple[str, int | None]:
            if ids[at] == IGNORED:
                return "ignored", IGNORED
            if not real[at]:
                return "padding", ids[at]
            if ids[at] not in self._known:
                return "unknown id", ids[at]
            return "masked" if labels is not None and labels[at] == IGNORED else "text", None

        runs = [(*key, [ids[at] for at in run]) for key, run in groupby(range(len(ids)), kind)]
        if len(runs) <= _FIRST_RUNS + _LAST_RUNS:
            return "".join(self._run(*run) for run in runs)
        first, last = (
            "".join(self._run(*run) for run in part) for part in (runs[:_FIRST_RUNS], runs[-_LAST_RUNS:])
        )
        return first + _gap(sum(len(run[2]) for run in runs[_FIRST_RUNS:-_LAST_RUNS])) + last

    def _run(self, kind: str, value: int | None, ids: list[int]) -> str:
        if value is not None:
            name = str(value) if kind == "ignored" else f"{kind} {value}"
            return f'<span class="mark">{name} &times; {len(ids):,}</span>'
        if (left_out := len(ids) - _FIRST_TOKENS - _LAST_TOKENS) > 0:
            text = self._text(ids[:_FIRST_TOKENS]) + _gap(left_out) + self._text(ids[-_LAST_TOKENS:])
        else:
            text = self._text(ids)
        return f'<span class="masked" title="Its labels are -100">{text}</span>' if kind == "masked" else text

    def _text(self, ids: list[int]) -> str:
        options = {} if isinstance(self._reference, TiktokenReference) else {"skip_special_tokens": False}
        return escape(shortened(printable(self._reference.native.decode(ids, **options)), _LONGEST_TEXT))

    @cached_property
    def _known(self) -> set[int]:
        """The ids that have a text. The libraries drop others in silence, or raise."""
        known, native = set(self._reference.vocabulary().values()), self._reference.native
        if isinstance(self._reference, TiktokenReference):
            known.update(map(native.encode_single_token, native.special_tokens_set))
        return known


def _gap(tokens: int) -> str:
    return f'<span class="note"> &hellip; {tokens:,} more &hellip; </span>'
