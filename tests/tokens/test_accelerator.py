"""gigatoken gives the reference's ids, or is not used. ``tools/check_tokenizers.py`` is the long form of this.

It runs only beside tokenizers before 1.0, which transformers brings. Hence the mark.
"""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.small_tokenizers import built, byte_level, merges, reference_ids, tool

from headrace._tokens import accelerator
from headrace._tokens.loading import load_tokenizer
from headrace._tokens.references import TokenizersReference
from headrace._tokens.tokenizer import PROBES, Tokenizer

pytest.importorskip("gigatoken")
if hasattr(pytest.importorskip("tokenizers").Tokenizer, "compile"):
    pytest.skip("tokenizers 1.0 needs no accelerator", allow_module_level=True)
pytestmark = pytest.mark.torch


def fresh(parts):
    return Tokenizer(TokenizersReference(json.dumps(parts), False, False))


def ids(tokenizer, texts):
    return [tokenizer.encode(text).tolist() for text in texts]


def test_each_kind_gives_the_same_ids_on_random_unicode():
    for seed, (name, definition) in enumerate(list(tool().kinds(merges()))[::5]):
        texts, tokenizer = list(tool().random_texts(seed, 60)), fresh(parts := json.loads(definition))
        assert ids(tokenizer, texts) == reference_ids(parts, texts), name
        assert sum(tokenizer.accelerator.encode(text) is not None for text in texts) > 15, name


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({}, "a\u088fa"),
        ({}, "a\U000323b0a"),
        ({"pattern": accelerator.PATTERNS["o200k"]}, "A\u0295Aa"),
        ({"normalizer": "NFC"}, "e\u0301"),
        ({"added": [("<mask>", "lstrip")]}, "a <mask>"),
        ({"added": [("ab", "normalized"), ("bc",)]}, "abc"),
        ({"lacks": accelerator.ALPHABET[4]}, "a\x04"),
    ],
)
def test_a_text_on_which_they_differ_goes_to_the_reference(options, text):
    tokenizer = fresh(parts := byte_level(merges=tool().border_merges(), **options))
    assert tokenizer.backend.startswith("gigatoken ")
    assert ids(tokenizer, [text]) == reference_ids(parts, [text])


def test_the_text_of_a_special_token_is_split_if_the_tokenizer_says_so():
    tokenizer = built(byte_level(merges=[], added=[("<s>", "special")]))
    tokenizer.encode_special_tokens = True
    assert ids(load_tokenizer(tokenizer), ["<s>"]) == reference_ids(byte_level(merges=[]), ["<s>"])


@pytest.mark.parametrize(
    "options",
    [
        {"normalizer": "NFKC"},
        {"pattern": r"\S+|\s+"},
        {"merges": [["x", "y"], ["y", "z"], ["x", "y"]]},
        {"normalizer": "NFC", "added": [("\u2126", "normalized")]},
    ],
)
def test_a_kind_that_was_not_compared_runs_on_the_reference(options):
    assert fresh(byte_level(**options)).backend.startswith("tokenizers ")


def test_another_release_is_not_used_and_the_digest_stays(monkeypatch):
    fast = fresh(byte_level())
    monkeypatch.setitem(accelerator.RELEASES, "gigatoken", ("0.0.",))
    slow = fresh(byte_level())
    assert (slow.accelerator, slow.digest) == (None, fast.digest)
    assert fast.accelerator is not None


def test_a_back_end_that_fails_the_probe_is_not_used():
    parts = byte_level(added=[("<s>", "special")])
    parts["added_tokens"][0]["id"] = 7777  # the reference ignores this
    assert accelerator.is_known_kind(parts)
    assert fresh(parts).accelerator is None


@pytest.mark.parametrize("sees_memory", [True, False])
def test_the_cache_of_words_is_dropped_as_it_grows(monkeypatch, sees_memory):
    grown = iter(range(0, 1 << 40, accelerator.CACHE_BYTES // 4))
    monkeypatch.setattr(accelerator, "_memory", lambda: next(grown) if sees_memory else None)
    monkeypatch.setattr(accelerator, "_CHECK_BYTES", 100)
    monkeypatch.setattr(accelerator, "_BLIND_BYTES", 400)
    tokenizer, engines, text = fresh(parts := byte_level()), [], "the 1 " * 17
    for _ in range(20):
        assert ids(tokenizer, [text]) == reference_ids(parts, [text])
        engines.append(tokenizer.accelerator._engine)
    assert 4 <= len(set(map(id, engines))) <= 6


def test_what_is_loaded_before_the_first_text_costs_no_new_engine(monkeypatch):
    monkeypatch.setattr(accelerator, "_memory", lambda: 0)
    tokenizer = fresh(byte_level())
    engine = tokenizer.accelerator._engine
    monkeypatch.setattr(accelerator, "_memory", lambda: 10 * accelerator.CACHE_BYTES)
    ids(tokenizer, ["a " * 300_000] * 4)
    assert tokenizer.accelerator._engine is engine


def test_threads_share_it():
    tokenizer, texts = fresh(parts := byte_level()), [text * 200 for text in PROBES]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ids, [tokenizer] * 8, [texts] * 8)) == [reference_ids(parts, texts)] * 8


def test_a_child_goes_on_after_a_fork_in_the_middle_of_a_text():
    tokenizer = fresh(parts := byte_level())
    expected = reference_ids(parts, PROBES)
    with tokenizer.accelerator._lock:
        if not (child := os.fork()):
            try:
                os._exit(tokenizer.accelerator._lock.locked() or ids(tokenizer, PROBES) != expected)
            finally:
                os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
