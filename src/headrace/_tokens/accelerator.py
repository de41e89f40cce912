"""Runs byte-level BPE on gigatoken, for the tokenizers and texts on which it equals ``tokenizers``.

``tools/check_tokenizers.py`` shows that equality. Run it before widening any of the tables here.
"""

from __future__ import annotations

import json
import mmap
import re
from collections.abc import Iterable
from importlib import import_module
from math import inf
from threading import Lock
from typing import Any
from unicodedata import is_normalized
from weakref import WeakSet

from headrace._core.concurrency.fork import after_fork
from headrace._tokens.references import TokenizersReference, merges_in, needed

# Each release brings its own Unicode tables, so only those that were compared are used.
RELEASES = {"gigatoken": ("0.10.",), "tokenizers": ("0.22.", "0.23.")}

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_CAPITAL, _SMALL = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD, _SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
# The patterns of a Split before ByteLevel. GPT-2's own is built into ByteLevel.
PATTERNS = {
    "Llama 3": rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}",
    "Qwen 2": rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}",
    "o200k": (
        rf"{_LEAD}{_CAPITAL}*{_SMALL}+{_CONTRACTION}?|{_LEAD}{_CAPITAL}+{_SMALL}*{_CONTRACTION}?"
        rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"
    ),
}
# The characters that Unicode 17 classes anew, which only gigatoken knows. Above U+FFFF, a search is quick
# only with few ranges, so all is listed but the mathematical letters and the emoji.
_DISPUTED = (
    "\u0295\u088f\u0c5c\u0cdc\u1acf-\u1aeb\ua7ce\ua7cf\ua7d2\ua7d4\ua7f1"
    "\U00010000-\U0001d3ff\U0001d800-\U0001efff\U0001fc00-\U0010ffff"
)
_ASCII = bytes(range(128))
_PRINTED = [*range(33, 127), *range(161, 173), *range(174, 256)]
_UNPRINTED = [byte for byte in range(256) if byte not in _PRINTED]
# The character that stands for each byte in a byte-level vocabulary.
ALPHABET = {byte: chr(byte) for byte in _PRINTED} | {byte: chr(256 + n) for n, byte in enumerate(_UNPRINTED)}

CACHE_BYTES = 128 << 20
_CHECK_BYTES = 1 << 20  # of text, between two looks at the memory
_BLIND_BYTES = 32 << 20  # of text that one engine takes, where the memory cannot be seen
_all: WeakSet[Accelerator] = WeakSet()


class Accelerator:
    """Encodes texts in the calling thread, and declines those on which gigatoken might differ.

    gigatoken remembers every word that it has met, and cannot be told to forget. So its engine is replaced
    whenever the process has grown by ``CACHE_BYTES``. That counts from the engine's first megabyte of text, and
    not from its making, since torch and a model are often loaded in between.
    """

    def __init__(self, parts: dict[str, Any], reference: TokenizersReference, library: str) -> None:
        self.library, self._numpy = library, needed("numpy")
        self._composes = parts.get("normalizer") is not None
        added = parts.get("added_tokens") or []
        plain = _plain(added, reference.split_special_tokens)
        awkward = [re.escape(token["content"]) for token in added if token not in plain]
        self._find_awkward = re.compile("|".join(awkward)).search if awkward else None
        self._find_disputed = re.compile(f"[{_DISPUTED}]").search
        vocabulary, self._missing = _byte_vocabulary(parts["model"]["vocab"], added)
        model = parts["model"] | {"type": "BPE", "vocab": vocabulary}
        self._definition = json.dumps(
            {"added_tokens": plain, "pre_tokenizer": parts["pre_tokenizer"], "model": model}
        )
        self._before, self._after = _special_ids(reference)
        self._lock = Lock()
        self._taken = self._next_check = 0
        self._least = inf
        self._renew()
        _all.add(self)

    def encode(self, text: str) -> Any:
        """Return the ids as a new int64 array, or None if the text is left to the reference."""
        data = text.encode()
        if len(data) != len(text):
            if self._find_disputed(data.translate(None, _ASCII).decode()):
                return None
            if self._composes and not is_normalized("NFC", text):  # their tables differ here too
                return None
        if self._missing and any(map(data.__contains__, self._missing)):
            return None
        if self._find_awkward and self._find_awkward(text):
            return None
        with self._lock:
            self._taken += len(data)
            if self._taken >= self._next_check:
                self._bound_memory()
            ids = self._engine.encode(data)
        if self._before or self._after:
            return self._numpy.concatenate([self._before, ids, self._after], dtype="int64", casting="unsafe")
        return ids.astype("int64")

    def _bound_memory(self) -> None:
        self._next_check = self._taken + _CHECK_BYTES
        if (memory := _memory()) is None:
            is_full = self._taken > _BLIND_BYTES
        else:
            self._least = min(self._least, memory)
            is_full = memory - self._least > CACHE_BYTES
        if is_full or self._engine is None:
            self._renew()

    def _renew(self) -> None:
        self._engine: Any = None  # frees the old one first
        self._taken = self._next_check = 0  # so an interrupted renewal is tried again
        self._engine = import_module("gigatoken").Tokenizer.from_json(self._definition).backend
        self._least, self._next_check = inf, _CHECK_BYTES


@after_fork
def _free_locks() -> None:
    """Give a child new engines for those that another thread was using at the fork."""
    for accelerator in _all:
        if accelerator._lock.locked():
            accelerator._lock, accelerator._engine, accelerator._next_check = Lock(), None, 0


def _memory() -> int | None:
    """Return the bytes that this process has in memory, leaving out mapped files."""
    try:
        with open("/proc/self/statm", "rb") as file:
            _, resident, shared, *_ = file.read().split()
    except OSError:
        return None
    return (int(resident) - int(shared)) * mmap.PAGESIZE


def accelerator_for(
    reference: TokenizersReference, parts: dict[str, Any], probes: Iterable[str]
) -> Accelerator | None:
    """Return an accelerator if the tokenizer is of a known kind, and the two agree on ``probes``."""
    if reference.is_compiled or not is_known_kind(parts):
        return None  # 1.0 is about as fast by itself
    from importlib.metadata import PackageNotFoundError, version

    try:
        if not all(version(package).startswith(known) for package, known in RELEASES.items()):
            return None
        accelerator = Accelerator(parts, reference, f"gigatoken {version('gigatoken')}")
    except (PackageNotFoundError, RuntimeError, ValueError):  # it is missing, or refuses this vocabulary
        return None
    added = [f"a {token['content']} {token['content']}b" for token in parts.get("added_tokens") or []]
    for text in (*probes, *added):
        ids = accelerator.encode(text)
        if ids is not None and ids.tolist() != reference.encode(text).tolist():
            return None
    return accelerator


def is_known_kind(parts: dict[str, Any]) -> bool:
    """Say whether a ``tokenizer.json`` is byte-level BPE, with no setting that has not been compared."""
    model, added = parts["model"], parts.get("added_tokens") or []
    unknown = ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback")
    return (
        model.get("type", "BPE") == "BPE"
        and "merges" in model
        and not any(map(model.get, unknown))
        and parts.get("normalizer") in (None, {"type": "NFC"})
        and _splits_as_known(parts.get("pre_tokenizer") or {})
        and all(is_normalized("NFC", token["content"]) for token in added)
        and len(set(model["vocab"].values())) == len(model["vocab"])
        and len(set(merges_in(model))) == len(model["merges"])  # they rank a repeated one differently
    )


def is_byte_level(step: dict[str, Any], *, splits: bool) -> bool:
    settings = step.get("type"), step.get("add_prefix_space"), step.get("use_regex", True)
    return settings == ("ByteLevel", False, splits)


def _splits_as_known(step: dict[str, Any]) -> bool:
    if step.get("type") != "Sequence":
        return is_byte_level(step, splits=True)
    splits = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        for pattern in PATTERNS.values()
    ]
    steps = step["pretokenizers"]
    return len(steps) == 2 and steps[0] in splits and is_byte_level(steps[1], splits=False)


def _byte_vocabulary(vocabulary: dict[str, int], added: list[dict[str, Any]]) -> tuple[dict[str, int], bytes]:
    """Return the vocabulary as gigatoken needs it, and the bytes of UTF-8 that the real one lacks.

    The reference drops such a byte, whereas gigatoken does not load without it. And the reference never
    reaches a token that is not spelled in ``ALPHABET``, whereas gigatoken may.
    """
    is_spelled = frozenset(ALPHABET.values()).issuperset
    spelled = {token: number for token, number in vocabulary.items() if is_spelled(token)}
    missing = [byte for byte, letter in ALPHABET.items() if letter not in vocabulary]
    spare = 1 + max([*vocabulary.values(), *(token["id"] for token in added)])
    spelled |= {ALPHABET[byte]: spare + n for n, byte in enumerate(missing)}
    return spelled, bytes(byte for byte in missing if byte not in (0xC0, 0xC1) and byte < 0xF5)


def _plain(added: list[dict[str, Any]], split_special_tokens: bool) -> list[dict[str, Any]]:
    """Return the added tokens that are simply found by their text. The reference finds the others first."""
    any_normalized = any(token["normalized"] for token in added)
    return [
        token
        for token in added
        if not (token["lstrip"] or token["rstrip"] or token["single_word"])
        and token["normalized"] == any_normalized
        and not (split_special_tokens and token["special"])
    ]


def _special_ids(reference: TokenizersReference) -> tuple[list[int], list[int]]:
    """Return the ids that the reference puts before a text, and after it."""
    encoding = reference.native.encode("a", add_special_tokens=reference.add_special_tokens)
    own = [place for place, sequence in enumerate(encoding.sequence_ids) if sequence is not None]
    return encoding.ids[: min(own)], encoding.ids[max(own) + 1 :]
