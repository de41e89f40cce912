"""What the trainers' tests share: text, a tiny GPT-2, a journal that outlives a kill, and ranks to train on.

pytestmark = needs("accelerate", "transformers")

def test_it(train, texts, tmp_path):  # the fixtures are in tests/trainers/conftest.py
    def job(rank):  # it runs in tmp_path, and imports what it needs
        loader = hr.Loader(text_batches(texts), workers=1, lanes=LANES, seed=7)
        ...
    results = train(2, job, killed=(0, 1), imports=["accelerate"])
"""

import json
import os
import re
import signal
import sys
import warnings
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from random import Random

import cloudpickle
import pytest

import headrace as hr
from support import ROOT
from support.ranks import Launcher

LANES, ROW, VOCABULARY = 4, 16, 128
_GPT2 = ["transformers.models.gpt2.modeling_gpt2", "torch._dynamo"]  # an optimizer imports the latter


def needs(*libraries):
    """Return a test module's marks. Nothing is imported, since only the ranks need the libraries."""
    missing = [name for name in ("torch", *libraries) if find_spec(name) is None]
    return [pytest.mark.torch, pytest.mark.skipif(bool(missing), reason=f"needs {missing}")]


class TrainingLauncher(Launcher):
    """Its ranks start as under torchrun, with no process group. A single one starts as a plain program."""

    def __init__(self, folder):
        paths = filter(None, [os.environ.get("PYTHONPATH"), str(ROOT / "tests")])
        super().__init__(
            folder,
            PYTHONPATH=os.pathsep.join(paths),
            OMP_NUM_THREADS="1",
            CUDA_VISIBLE_DEVICES="",
            HF_HUB_OFFLINE="1",
            HF_HUB_DISABLE_TELEMETRY="1",
            ACCELERATE_USE_CPU="true",
        )

    def train(self, folder, world_size, job, *, imports=(), **options):
        """Run ``job(rank)`` in ``folder`` on each rank, and return the results."""
        if (module := sys.modules[getattr(job, "func", job).__module__]).__name__ != __name__:
            cloudpickle.register_pickle_by_value(module)

        def run(rank):
            os.chdir(folder)
            warnings.simplefilter("default")  # the trainers warn of much
            return job(rank)

        imports = [__name__, *(_GPT2 if find_spec("transformers") else ()), *imports]
        return self(world_size, run, imports=imports, joined=False, **options)


def write_texts(folder):
    """Write two sources of four files. Their sizes differ, so lanes end at different steps."""
    random = Random(0)
    for source, lines in ("web", 8), ("books", 3):
        for number in range(4):
            texts = (random.randbytes(random.randint(3, 12)).hex() for _ in range(lines + number))
            Path(folder, f"{source}{number}.txt").write_text("\n".join(texts) + "\n")
    return folder


def text_batches(folder, batch_size=2):
    """Return mixed, packed, streamed text, as whole batches of ``input_ids`` and ``labels``. It has no length."""
    web, books = (
        hr.files(f"{folder}/{source}*.txt").shuffle().readlines(return_path=False)
        for source in ("web", "books")
    )
    tokens = hr.mix({web: 0.7, books: 0.3}).shuffle(buffer_size=8).map(_tokenize)
    rows = tokens.pack_tokens(ROW, separator=0, drop_last=True)
    return rows.batch(batch_size, drop_last=True).map(_with_labels)


def _tokenize(line):
    return list(line)


def _with_labels(rows):
    import torch

    tokens = torch.tensor([list(row) for row in rows])
    return {"input_ids": tokens, "labels": tokens.clone()}


def tiny_gpt2():
    """Return the same model each time. It has no dropout, so its weights depend on the batches alone."""
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    sizes = {"vocab_size": VOCABULARY, "n_positions": ROW, "n_embd": 8, "n_layer": 1, "n_head": 2}
    dropouts = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    return GPT2LMHeadModel(GPT2Config(**sizes, **dropouts, bos_token_id=0, eos_token_id=0, use_cache=False))


def digest(*tensors):
    """Return a short name for these very values: ``digest(batch["input_ids"])``, ``digest(*model.parameters())``."""
    return sha256(repr([tensor.tolist() for tensor in tensors]).encode()).hexdigest()[:12]


class Journal:
    """What each rank did, in files, since a killed rank returns nothing."""

    def __init__(self, path):
        self._path = path

    def write(self, rank, entry):
        with open(f"{self._path}.{rank}.jsonl", "a") as file:
            print(json.dumps(entry), file=file)

    def read(self, rank):
        path = Path(f"{self._path}.{rank}.jsonl")
        return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def kill_this_rank():
    """End with -9, once all ranks have come here, so that none fails for want of another."""
    from torch import distributed

    if distributed.is_initialized():
        distributed.barrier()
    os.kill(os.getpid(), signal.SIGKILL)


def run_example(page, **names):
    """Run the first ``py`` block of a page of the manual as a program, and return its variables."""
    text = (ROOT / "docs" / "jobs" / page).read_text(encoding="utf-8")
    variables = {"__name__": "__main__", **names}
    exec(compile(re.search(r"^```py\n(.*?)^```", text, re.MULTILINE | re.DOTALL)[1], page, "exec"), variables)
    return variables
