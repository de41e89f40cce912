"""The libraries that define a tokenizer's ids, behind one interface. None of them truncates or pads."""

from __future__ import annotations

import json
from collections.abc import Iterable
from copy import deepcopy
from typing import Any, Protocol

from headrace._core.errors import ArgumentError
from headrace._core.imports import require

_MOST_IDS = 1 << 26  # the libraries take memory for each id up to the highest, and abort if there is none


class Reference(Protocol):
    """A tokenizer as its own library runs it."""

    library: str

    def encode(self, text: str) -> Any:
        """Return the ids as a new int64 array."""

    def vocabulary(self) -> dict[str, int]: ...

    def merges(self) -> Iterable[str]: ...


def needed(module: str) -> Any:
    return require(module, extra="tokens", purpose="Tokenizing")


def merges_in(model: dict[str, Any]) -> Iterable[str]:
    """Return a model's merges as texts. A ``tokenizer.json`` has either those or pairs."""
    return (merge if isinstance(merge, str) else " ".join(merge) for merge in model.get("merges", ()))


def _restore_scores(native: Any, dump: str) -> None:
    """Give a copy of a tokenizer the Unigram scores in the original's ``dump``.

    ``tokenizers`` reads a number in JSON with its last bit wrong. That decides ties, as in a row of dashes.
    """
    unigram = needed("tokenizers.models").Unigram
    if isinstance(native.model, unigram):
        model = json.loads(dump)["model"]
        native.model = unigram(list(map(tuple, model["vocab"])), model["unk_id"], model["byte_fallback"])


class TokenizersReference:
    """A ``tokenizer.json``, run by ``tokenizers``.

    Before 1.0, only that library's batches start threads, which a fork breaks and workers do not need. A
    batch saves little else, so each text is encoded alone. ``is_dump`` says that an object wrote the
    definition, and that the ids must be that object's.
    """

    def __init__(
        self, definition: str, add_special_tokens: bool, split_special_tokens: bool, is_dump: bool = False
    ) -> None:
        self.arguments = definition, add_special_tokens, split_special_tokens, is_dump
        tokenizers, self._numpy = needed("tokenizers"), needed("numpy")
        self.definition, self.split_special_tokens = definition, split_special_tokens
        self.add_special_tokens = add_special_tokens
        self.library = f"tokenizers {tokenizers.__version__}"
        self.native = tokenizers.Tokenizer.from_str(definition)
        model = json.loads(definition)["model"]
        if isinstance(ids := model["vocab"], dict) and (highest := max(ids.values(), default=0)) >= _MOST_IDS:
            raise ArgumentError(
                f"This tokenizer has the id {highest:,} among only {len(ids):,} tokens, so it seems to be damaged. "
                "Fetch it again."
            )
        if model.get("dropout"):
            raise ArgumentError(
                "This tokenizer has dropout, so a resume could not repeat its ids. Set its dropout to None."
            )
        self.is_compiled = hasattr(self.native, "compile")  # from 1.0 on
        if self.is_compiled:
            self.native.padding = self.native.truncation = None
            self.native = self.native.compile()
        else:
            self.native.no_padding()
            self.native.no_truncation()
            self.native.encode_special_tokens = split_special_tokens
            if is_dump:
                _restore_scores(self.native, definition)

    def encode(self, text: str) -> Any:
        if self.is_compiled:
            encoding = self.native.encode(
                text,
                add_special_tokens=self.add_special_tokens,
                encode_special_tokens=self.split_special_tokens,
            )
            return self._numpy.from_dlpack(encoding.ids_dlpack)
        encoding = self.native.encode(text, add_special_tokens=self.add_special_tokens)
        return self._numpy.array(encoding.ids, "int64")

    def vocabulary(self) -> dict[str, int]:
        return dict(self.native.get_vocab())

    def merges(self) -> Iterable[str]:
        return merges_in(json.loads(self.definition)["model"])

    def use_one_thread(self) -> None:
        """Stop 1.0 from spreading a long text over all cores, in this process."""
        if self.is_compiled:
            needed("tokenizers").set_max_threads(1)


class TransformersReference:
    """A tokenizer of transformers whose ids rest on Python code, and not only on a ``tokenizer.json``."""

    def __init__(self, tokenizer: Any, add_special_tokens: bool, dump: str | None = None) -> None:
        self.native = deepcopy(tokenizer)  # a call changes its settings, and so may its owner
        self.add_special_tokens, self.library, self._dump = add_special_tokens, "transformers", dump
        if hasattr(tokenizer, "backend_tokenizer"):
            self._dump = dump or tokenizer.backend_tokenizer.to_str()
            _restore_scores(self.native.backend_tokenizer, self._dump)

    def __reduce__(self) -> tuple[Any, ...]:
        return TransformersReference, (self.native, self.add_special_tokens, self._dump)

    def encode(self, text: str) -> Any:
        encoded = self.native(
            text, add_special_tokens=self.add_special_tokens, padding=False, truncation=False, verbose=False
        )
        return needed("numpy").array(encoded["input_ids"], "int64")

    def vocabulary(self) -> dict[str, int]:
        return dict(self.native.get_vocab())

    def merges(self) -> Iterable[str]:
        return ()


class TiktokenReference:
    """An ``Encoding`` of tiktoken. The text of a special token is ordinary text, as in ``encode_ordinary``."""

    def __init__(self, encoding: Any) -> None:
        self.native = encoding
        self.library = "tiktoken"

    def encode(self, text: str) -> Any:
        return self.native.encode_to_numpy(text, disallowed_special=()).astype("int64")

    def vocabulary(self) -> dict[str, int]:
        tokens = self.native.token_byte_values()
        return {token.decode("latin-1"): self.native.encode_single_token(token) for token in tokens}

    def merges(self) -> Iterable[str]:
        return ()  # the ids are their ranks
