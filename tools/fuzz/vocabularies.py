"""A ``tokenizer.json`` is refused, or gives the ids that ``tokenizers`` gives, whichever back end runs it."""

import json
from collections.abc import Iterator
from pathlib import Path
from random import Random

from support.small_tokenizers import byte_level, digit_parts, reference_ids

from headrace._tokens.accelerator import PATTERNS
from headrace.datapipes.iter import IterableWrapper
from tools.fuzz.documents import change, parsed
from tools.fuzz.target import Target, expect, outcome, scratch

_TEXTS = ["the then  1 x.\n", "é<s>the <m> a", "0123"]


def check(data: bytes) -> bool:
    (path := Path(scratch().name, "tokenizer.json")).unlink(missing_ok=True)
    path.write_bytes(data)

    def ids() -> Iterator[list[int]]:
        for each in IterableWrapper(_TEXTS).tokenize(path):
            yield each.tolist()

    if (ours := outcome(ids())).whole:
        expect(ours.items, reference_ids(parsed(data) | {"padding": None, "truncation": None}, _TEXTS))
    return ours.whole


def seeds() -> Iterator[bytes]:
    merges, added = [["t", "h"], ["th", "e"], ["Ġ", "the"]], [("<s>", "special"), ("<m>", "lstrip")]
    yield json.dumps(digit_parts()).encode()
    for options in {}, {"pattern": PATTERNS["Llama 3"], "normalizer": "NFC", "ignore_merges": True}:
        yield json.dumps(byte_level(merges=merges, added=added, **options)).encode()


def reshape(mutated: bytes, original: bytes, random: Random) -> bytes:
    """Mostly spare the vocabulary, which has nearly all the values."""
    try:
        parts = parsed(original)
        vocabulary = parts["model"].pop("vocab")
        change(vocabulary if random.random() < 0.2 else parts, random)
        parts["model"]["vocab"] = vocabulary
    except (LookupError, TypeError, AttributeError):
        return mutated
    return json.dumps(parts).encode()


TOKENIZER = Target(seeds, check, reshape)
