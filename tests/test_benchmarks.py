"""The benchmark's verdicts, and its plumbing on a tiny input. No test depends on a timing."""

import hashlib
import json
import subprocess
import sys
import zlib
from importlib import import_module
from pathlib import Path
from urllib.request import urlopen

import pytest

REPOSITORY = Path(__file__).parent.parent


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY)
    return lambda name: import_module(f"benchmarks.{name}")


@pytest.fixture
def download_row(module):
    """Build the download row from plain trials, with some replaced, or left out by ``None``."""

    def build(**changes):
        trials = {
            "headrace_download": [trial(3), trial(1)],
            "torchdata_download": [trial(8, growth_mib=900)],
            "pooch_retrieve": [trial(2), trial(9)],
            "stdlib_urllib": [trial(4)],
            "sketch_download": [trial(0.8)],
        } | changes
        workload = module("workloads").WORKLOADS["download"]
        return module("report").Row(workload, {way: runs for way, runs in trials.items() if runs})

    return build


def trial(seconds, checksum="same", growth_mib=1):
    return {"seconds": seconds, "checksum": checksum, "growth_mib": growth_mib}


def test_the_best_trial_is_compared_with_the_fastest_peer_and_apart_with_the_sketch(download_row):
    assert download_row().cells() == [
        "download",
        "1.000, +1 MiB",
        "8.000, +900 MiB",
        "2.000, +1 MiB (pooch retrieve)",
        "2.00",
        "1, under +32 MiB",
        "0.800, +1 MiB",
        "1.25",
        "met",
    ]


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({"headrace_download": [trial(2.1)]}, "missed"),
        ({"headrace_download": [trial(1), trial(2, growth_mib=40)]}, "missed"),
        ({"pooch_retrieve": None}, "met (peers left out)"),
        ({"headrace_download": None}, "not compared"),
        ({"pooch_retrieve": [trial(2), {"error": "exit status -9"}]}, "failed: pooch_retrieve"),
        ({"stdlib_urllib": [trial(4), trial(5, "other")]}, "failed: checksums differ"),
    ],
)
def test_a_target_is_met_only_by_a_whole_and_sound_row(download_row, changes, verdict):
    row = download_row(**changes)
    assert row.cells()[-1] == verdict
    assert bool(row.faults()) == verdict.startswith("failed")


def test_only_a_rival_far_behind_another_is_not_run_again(module, download_row):
    row = download_row(headrace_download=[trial(50)], sketch_download=[trial(0.1)], stdlib_urllib=[trial(3)])
    is_outclassed = module("runner").is_outclassed
    assert [way for way in row.trials if is_outclassed(way, row.workload, row.trials)] == [
        "torchdata_download"
    ]


def test_the_server_repeats_a_file(module, tmp_path):
    (tmp_path / "full").mkdir()
    (tmp_path / "full/a.bin").write_bytes(b"abc")
    with module("server").serving(tmp_path) as server, pytest.MonkeyPatch.context() as patch:
        patch.setattr("tempfile.tempdir", str(tmp_path))
        remote = module("inputs").Inputs(tmp_path, server, tiny=False).remote("a.bin", times=3)
        with urlopen(remote.url) as response:
            assert response.read() == b"abcabcabc"
    assert remote.sha256 == hashlib.sha256(b"abcabcabc").hexdigest()


def test_a_contender_that_cannot_start_fails_the_run_and_the_others_are_kept(tmp_path):
    (tmp_path / "data.csv").write_text('1,2,3,4,5,six\n1,2,3,4,5,"a,b,c"\n')
    options = ["--only", "data.csv", "--contenders", "stdlib", "torchdata", "--repeats", "2"]
    options += ["--torchdata", tmp_path / "no-python", "--json", tmp_path / "trials.json"]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks", tmp_path, *options],
        cwd=REPOSITORY,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "| failed: torchdata_csv |" in done.stdout
    trials = json.loads((tmp_path / "trials.json").read_text())["trials"]["data.csv"]
    assert [each["checksum"] for each in trials["stdlib_csv"]] == [f"2:{zlib.crc32(b'[3, 5]'):08x}"] * 2
