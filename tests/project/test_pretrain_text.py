"""The example mixes, tokenizes, packs and resumes, with a real Hugging Face tokenizer."""

import gzip
import json
import runpy
import subprocess
import sys
from collections import Counter
from itertools import islice
from pathlib import Path
from string import ascii_lowercase

import pytest
from shell_settings import tokenizer_on_the_hub
from support import ROOT
from support.servers.server import Server
from support.small_tokenizers import reference_ids

import headrace as hr

tokenizers = pytest.importorskip("tokenizers")
pytest.importorskip("numpy")

EXAMPLE = ROOT / "examples" / "pretrain_text.py"
TEXTS = {
    name: [f"{name} {' '.join(ascii_lowercase[n % 26 :])} {'mill' * (n % 9)}".strip() for n in range(count)]
    for name, count in (("web", 300), ("books", 120))
}


@pytest.fixture
def tokenizer_file(tmp_path):
    """WordPiece on single letters."""
    pieces = ["<|endoftext|>", "[UNK]", *ascii_lowercase, *(f"##{letter}" for letter in ascii_lowercase)]
    model = tokenizers.models.WordPiece({piece: n for n, piece in enumerate(pieces)}, unk_token="[UNK]")
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(path := str(tmp_path / "tokenizer.json"))
    return path


@pytest.fixture
def urls():
    with Server() as server:
        lines = {name: [json.dumps({"text": text}) for text in texts] for name, texts in TEXTS.items()}
        yield [
            server.add(f"{name}.jsonl.gz", gzip.compress("\n".join(lines[name]).encode())).url
            for name in lines
        ]


def run(*options, environment=None):
    done = subprocess.run(
        [sys.executable, EXAMPLE, *options], capture_output=True, text=True, env=environment
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_it_resumes_on_corpora_from_a_server(tokenizer_file, urls):
    options = ["--web", urls[0], "--books", urls[1], "--tokenizer", tokenizer_file, "--length", "32"]
    assert "3 workers went on with 15 batches" in run(*options, "--steps", "15", "--separator", "0")


def test_it_resumes_on_corpora_that_it_makes_up(tokenizer_file):
    assert "3 workers went on with 25 batches" in run("--tokenizer", tokenizer_file)


def test_it_resumes_with_a_tokenizer_from_the_hub():
    name, environment = tokenizer_on_the_hub()
    assert "3 workers went on with 25 batches" in run("--tokenizer", name, environment=environment)


def test_an_epoch_has_every_token_of_both_corpora(tokenizer_file, urls):
    example = runpy.run_path(str(EXAMPLE))
    found = Counter()
    for batch in hr.Loader(example["batches"](*urls, tokenizer_file, 0, 32), lanes=4):
        found.update(batch["input_ids"][batch["segment_ids"] > 0].tolist())
    documents = reference_ids(json.loads(Path(tokenizer_file).read_text()), TEXTS["web"] + TEXTS["books"])
    assert found == Counter(token for ids in documents for token in [*ids, 0])


def test_the_weights_count_tokens(tokenizer_file, tmp_path):
    for letter, count, words in (("a", 3000, 2), ("b", 100, 40)):
        line = json.dumps({"text": f"{letter} " * words}) + "\n"
        (tmp_path / f"{letter}.jsonl").write_text(line * count)
    build = runpy.run_path(str(EXAMPLE))["batches"]
    pipe = build(tmp_path / "a.jsonl", tmp_path / "b.jsonl", tokenizer_file, None, 32)
    found = Counter(
        token for batch in islice(hr.Loader(pipe, seed=0), 20) for token in batch["input_ids"].flat
    )
    assert found[2] / found.total() == pytest.approx(0.7, abs=0.04)  # by documents it would be 0.1
