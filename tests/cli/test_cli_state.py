"""``headrace state``."""

import json
import pickle
from itertools import islice
from pathlib import Path

import pytest
from support import ROOT
from support.command import headrace, write

import headrace as hr
from headrace._loader.checkpoints.state import read_alone
from headrace._loader.checkpoints.state import write as stored_form
from headrace.datapipes.iter import IterableWrapper

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def after(steps, **options):
    write({"a.jsonl": '"aa"\n' * 4, "b.jsonl": '"bbbb"\n' * 400})
    web, books = (hr.files(name).parse_jsonl() for name in ("a.jsonl", "b.jsonl"))
    loader = hr.Loader(hr.mix({web: 1, books: 2}, by=len, until="forever"), seed=7, lanes=2, **options)
    list(islice(loader, steps))
    return loader.state_dict()


def state(value, *flags):
    write({"state.json": json.dumps(value)})
    return headrace("state", "state.json", *flags)


def test_it_says_where_a_job_is():
    lines = state(after(20)).lines
    assert lines[:2] == ["The job is in epoch 0, after 20 steps.", "It has 1 rank, 2 lanes and the seed 7."]
    assert lines[2].startswith("It reads 2 files") and "SizeMixer(until='forever', by='len')" in lines[4]
    assert [line.split() for line in lines[-2:]] == [["0", "10", "20", "2"], ["1", "10", "40", "0"]]
    assert state(after(0)).lines[0] == "The job is at the start of epoch 0."


def test_a_list_of_the_ranks_states_gives_the_whole_job():
    ranks = [after(10, rank=rank, world_size=2, uneven="keep") for rank in range(2)]
    (whole,), (own,) = state(ranks, "--json").objects, state(ranks[1], "--json").objects
    assert whole["mixes"] == [
        [{"items": 10, "size": 20, "passes": 2}, {"items": 10, "size": 40, "passes": 0}]
    ]
    assert (whole["rank"], whole["world_size"], own["rank"], own["mixes"]) == (None, 2, 1, [None])
    assert "only rank 1's place" in state(ranks[1]).out
    assert "state.json: " in state([ranks[0], ranks[0]]).error


def test_it_finds_checkpoints_in_a_trainers_folder_and_among_other_values():
    saved = {"stateful_callbacks": {"headrace": {"loader": after(4), "epoch": 0}}}
    write({"run/trainer_state.json": json.dumps(saved)})
    assert headrace("state", "run", "--json").column("steps") == [4]
    Path("wide.json").write_text(json.dumps({"train": after(2), "valid": after(6)}), encoding="utf-16")
    assert headrace("state", "wide.json", "--json").column("key") == [["train"], ["valid"]]


@pytest.mark.parametrize(
    "name", ["checkpoints-v1", "checkpoints-v2", "checkpoints-v3", "mixing-checkpoints-v1"]
)
def test_every_version_is_read(name):
    path = ROOT / "tests/golden" / f"{name}.json"
    reports = headrace("state", path, "--json").objects
    assert int(name[-1]) in [each["version"] for each in reports]
    assert sum(line.startswith("The job is") for line in headrace("state", path).lines) == len(reports)


def test_users_text_is_escaped():
    def size(item):
        return 1

    size.__name__ = "\x1b[2J\n"
    saved = hr.Loader(hr.mix({IterableWrapper([1]): 1}, by=size)).state_dict()
    out = state({"\x1b]0;title\x07": saved, "other": saved}).out
    assert "\x1b" not in out and r"\x1b[2J\n" in out and r"\x1b]0;title\x07" in out


def test_what_is_no_checkpoint_gets_one_line_that_names_the_file():
    good = after(3)
    files = {
        "last.ckpt": (pickle.dumps(good), "never read"),
        "empty.json": ("", "not JSON"),
        "cut.json": (json.dumps(good)[:50], "damaged"),
        "edited.json": (json.dumps(good | {"steps": 9}), "checksum"),
        "other.json": ('{"steps": []}', "holds no checkpoint"),
        "folder/model.pt": ("", "no trainer_state.json"),
    }
    for name, (content, words) in files.items():
        write({name: content})
        error = headrace("state", named := name.partition("/")[0]).error
        assert words in error and named in error


def test_malformed_counts_under_a_right_checksum_are_called_damage():
    steps, place = read_alone(after(20))
    forged = place.with_each_slot(lambda slot: slot._replace(mark=[None, {"mixes": [1]}]))
    assert "state.json: The checkpoint is damaged" in state(stored_form(forged, steps)).error
    web, books = (hr.files(name).parse_jsonl() for name in ("a.jsonl", "b.jsonl"))
    with pytest.raises(hr.CheckpointError, match="damaged"):
        hr.Loader(hr.mix({web: 1, books: 2}, by=len, until="forever")).load_state_dict(
            stored_form(forged, steps)
        )
