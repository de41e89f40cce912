"""One process traces what the ranks of a whole job were given."""

import json
import lzma
import os
import runpy
import sys
import warnings
from itertools import chain, islice, repeat

import cloudpickle
import pytest
from support import ROOT

import headrace as hr

cloudpickle.register_pickle_by_value(sys.modules[__name__])

GOLDEN = runpy.run_path(ROOT / "tests/loader/test_golden_ranks.py", run_name=__name__)
PIPES, write_files = GOLDEN["PIPES"], GOLDEN["write_files"]
JOBS = [
    (name, {"lanes": lanes, **options})
    for name, lanes in (("shards", 3), ("shards", 5), ("mix", 2), ("index", None))
    for options in ({}, {"uneven": "drop"}, {"uneven": "pad"}, {"steps_per_epoch": 4})
]
STEPS = 36  # more than two passes


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path)


def by_rank(found, world_size):
    for each in found:
        (origin,) = each.origins
        with open(origin.file) as file:
            assert int(file.readlines()[origin.place - 1]) == each.item
    return [[each.item for each in found if each.rank == rank] for rank in range(world_size)]


def test_a_releases_checkpoints_give_what_each_rank_got():
    samples = json.loads(lzma.decompress((ROOT / "tests/golden/rank-checkpoints-v1.json.xz").read_bytes()))
    for sample in samples[::3]:
        pipe, rests, uneven = PIPES[sample["pipe"]](), sample["rests"], sample["options"]["uneven"]
        loader = hr.Loader(pipe, uneven=uneven)
        if uneven == "keep":
            found = hr.trace(loader, sample["states"][1], count=len(rests[1]))
            assert by_rank(found, 2)[1] == rests[1]
        else:
            found = hr.trace(loader, sample["states"], count=len(rests[0]))
            assert by_rank(found, len(rests)) == rests, (sample["options"], sample["moment"])
    sample = next(s for s in samples if s["options"]["uneven"] == "share" and s["states"][0].get("slots"))
    with pytest.raises(hr.CheckpointError, match=r"only the place of rank 0.*list"):
        hr.trace(PIPES[sample["pipe"]](), sample["states"][0])


@pytest.mark.torch
def test_rank_0s_checkpoint_gives_every_ranks_items(request, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    launch = request.getfixturevalue("launch")
    monkeypatch.setattr("headrace._insight.trace.tracing._WORTH_A_RESUME", 2)

    def run(name, options):
        os.chdir(tmp_path)
        os.environ["HEADRACE_HOME"] = str(tmp_path / "home")
        with warnings.catch_warnings(action="ignore"), hr.Loader(PIPES[name](), seed=3, **options) as loader:
            states, items = [loader.state_dict()], []
            for item in islice(chain.from_iterable(repeat(loader)), STEPS):
                items.append(item)
                states.append(loader.state_dict())
            return states, items

    results = launch(3, lambda rank: [run(*job) for job in JOBS])
    for (name, options), ranks in zip(JOBS, zip(*results, strict=True), strict=True):
        states, pipe = ranks[0][0], PIPES[name]()
        for start, skip in (0, 0), (2, 9), (11, 1), (13, 12):
            found = hr.trace(hr.Loader(pipe, **options), states[start], skip=skip, count=STEPS - start - skip)
            assert by_rank(found, 3) == [items[start + skip :] for _, items in ranks], (name, options, start)
        assert by_rank(hr.trace(pipe, states[1], count=2), 3) == [items[1:3] for _, items in ranks]
        if "uneven" in options:
            with pytest.raises(hr.CheckpointError, match=r"pass hr\.Loader\(pipe\)"):
                hr.trace(pipe, states[1], skip=STEPS)
