"""The fuzzing targets, without atheris: their seeds pass, and each notices a fault put into its parser."""

import importlib
import pickle
from fractions import Fraction
from pkgutil import resolve_name
from random import Random

import pytest
from support import ROOT

# For each target, a function of headrace's and how to spoil what it returns.
FAULTS = {
    "tar": ("_io.archives.tar_headers._text", str.upper),
    "zip": ("_io.archives.zip_directory._name", str.upper),
    "remote_zip": ("_io.archives.zip_ranges._Piece.read_at", bytes.upper),
    "gzip": ("_io.compression.codecs._step", bytes.upper),
    "codecs": ("_io.compression.codecs._step", bytes.upper),
    "split": ("_io.archives.split._follows", lambda follows: False),
    "tfrecord": ("_io.formats.tfrecord.payloads", lambda found: list(found)[1:]),
    "example": ("_io.formats.tf_example._integers", abs),
    "arrow": ("_io.formats.arrow.rows.ArrowFile.records", lambda rows: rows[::-1]),
    "mds": ("_io.formats.mds.shards.Samples.decode", lambda sample: dict(reversed(sample.items()))),
    "folder": ("_io.formats.arrow.rows.ArrowFile.records", lambda rows: rows * 2),
    "parquet": ("_io.formats.parquet.ParquetFile.records", lambda rows: rows[::-1]),
    "picture": ("_io.media.pictures._turn", lambda turn: None),
    "array": ("_pipes.media.decode._Field._as", lambda array: array.T),
    "audio": ("_io.media.audio._mean", lambda samples: samples[1:]),
    "video": ("_io.media.video._stacked", lambda clip: clip[1:]),
    "csv": ("_io.formats.csv_text.RowReader._one_a_line", lambda rows: rows and [row[::-1] for row in rows]),
    "lines": ("_io.formats.text.split_lines", lambda lines: lines[::-1]),
    "json": ("_io.formats.json_text._value", str),
    "tokens": ("_io.formats.token_files._fitting", lambda layout: layout._replace(tokens=1)),
    "tokenizer": ("_tokens.tokenizer.Tokenizer.encode", lambda ids: ids[1:]),
    "answer": ("_io.remote.stores.gcs._version_in", lambda version: version._replace(revision="1")),
    "manifest": ("_cache.manifests.read_manifest", lambda files: pickle.loads(PICKLE) and files),
    "record": ("_cache.records.is_intact", lambda intact: True),
    "notes": ("_cache.copies.listings._replaced", lambda items: pickle.loads(PICKLE) and items),
    "samples": ("_cache.samples.logs.decode_all", lambda frame: (frame[0], [None] * len(frame[0]))),
    "checkpoint": ("_loader.checkpoints.state.read", lambda found: found.afresh()),
    "adoption": ("_insight.trace.tracing.traced", lambda steps: list(steps)[1:]),
    "trainers": ("_lightning.fit.stored_place", lambda place: place._replace(epoch=0)),
    "write": ("_write.progress.Progress.finish", lambda count: count - 1),
    "index": ("_index.catalogue.Catalogue.item", repr),
    "parquet_index": ("_index.formats.parquet._RowPart.locate", lambda place: (*place[:2], 0)),
}
SLOW = {"folder", "parquet", "notes", "adoption", "picture", "split", "tokenizer"}
PICKLE = pickle.dumps(Fraction(1, 3))


@pytest.fixture
def targets(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return importlib.import_module("tools.fuzz.target")


def test_every_target_has_a_fault_to_find(targets):
    assert FAULTS.keys() == targets.MODULES.keys()


@pytest.mark.parametrize("name", FAULTS)
def test_seeds_are_accepted_and_their_mutations_give_no_finding(name, targets):
    target, random = targets.load(name), Random(0)
    seeds = list(target.seeds())
    assert seeds and [seed for seed in seeds if not target.check(seed)] == []
    for seed in random.choices(seeds, k=4 if name in SLOW else 40):
        at = random.randrange(len(seed))
        mutated = seed[:at] + random.randbytes(1) + seed[at + 1 :]
        target.check(mutated)
        target.check(target.reshape(mutated, seed, random))


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found(name, targets, monkeypatch):
    target, (place, spoil) = targets.load(name), FAULTS[name]
    seeds, sound = list(target.seeds()), resolve_name(f"headrace.{place}")
    monkeypatch.setattr(f"headrace.{place}", lambda *args, **kwargs: spoil(sound(*args, **kwargs)))
    with pytest.raises(AssertionError, match=r"^(found|unpickled)"):
        for seed in seeds:
            target.check(seed)
