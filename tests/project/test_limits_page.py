"""docs/reference/limits.md says what the code does."""

import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from support import ROOT

from headrace._core.settings import Limits
from headrace._io.remote.network import Network

TESTS = ROOT / "tests"
SOURCE = TESTS.parent / "src" / "headrace"
PAGE = (TESTS.parent / "docs" / "reference" / "limits.md").read_text(encoding="utf-8")
UNITS = {"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "ms": 0.001, "h": 3600, "": 1}

# By the words that begin a row: where its numbers are in the code.
BUILT_IN = {
    "A worker's chunk": (
        "_loader.workers.host:_CHUNK_SECONDS _loader.workers.serialization:_CHUNK_BYTES "
        "_loader.workers.pool:Policy().most_items"
    ),
    "The default prefetch": "_loader.workers.prefetch:PATIENCE_SECONDS,_CALM_SECONDS",
    "That prefetch": "_loader.workers.prefetch:_MOST_CHUNKS,BUDGET_BYTES",
    "Arrays go": "_loader.workers.serialization:LARGE",
    "Blocks of shared": "_loader.workers.shared_memory:_MOST_LENT",
    "Time that a worker": "_loader.workers.worker:GRACE_SECONDS",
    "Lost Ray": "ray:RayWorkers._restarts",
    "Time spent on counting": "_loader.distributed.uneven:_COUNTING_SECONDS",
    "Pauses between tries": "_io.remote.retries:_FIRST_WAIT,_LONGEST_WAIT",
    "The longest": "_io.remote.retries:_LONGEST_ASKED_WAIT",
    "Fresh starts": "_cache.downloads.fetching:_MOST_FRESH_STARTS",
    "HTTP responses": "_io.remote.http.body:_MOST_OPEN",
    "Remote files opened": "_pipes.readers.open_ahead:_MIN_AHEAD,_MAX_AHEAD",
    "A store's object": "_io.remote.parts:LISTED.ahead,LISTED.size",
    "A download from a web": "_io.remote.http.connections:_FAST_BYTES_A_SECOND,_LARGE",
    "It then fetches": "_io.remote.http.connections:_PART",
    "A download from a store": "_io.remote.parts:DOWNLOADED.ahead,DOWNLOADED.size",
    "Ranges fetched": "_io.remote.ranges:_BUDGET,_THREADS",
    "Patterns listed": "_io.remote.stores.globbing:_THREADS",
    "A kept file or listing": "_io.remote.network:_PATIENCE_SECONDS",
    "Such a host": "_cache.freshness:REST_SECONDS",
    "Descriptors": "_io.streams.local:_POOL_SIZE",
    "Names from": "_io.patterns:_MOST_NAMES",
    "A member of": "_io.archives.members:COPIED_AT_ONCE",
    "Links followed": "_io.archives.selection:_MOST_HOPS",
    "Lines from": "_io.formats.csv_dialect:SAMPLE_LINES",
    "Parquet rows": "_io.formats.parquet_batches:_BATCH_ROWS",
    "A remote row group": "_io.formats.parquet:_MOST_FETCHED",
    "Threads that build": "_index.builder:_LOCAL_THREADS,_REMOTE_THREADS",
    "Copies that": "_cache.copies.filling:_MOST_FILLS",
    "The wait for another": "_cache.copies.copy_source:_PATIENCE_SECONDS",
    "Another machine's": "_cache.fs.temporary_files:_STALE_SECONDS",
    "Blocks mixed": "_pipes.map_style.converting:_BLOCKS_A_BUFFER",
    "Empty passes": "_pipes.combining.mix:_EMPTY_PASSES",
    "Keys that": "_pipes.readers.webdataset:_REMEMBERED",
    "Skips that": "_pipes.transforms.skip_errors:_REMEMBERED",
    "Rows that `fetch`": "_io.remote.http.link_queue:_AHEAD_A_THREAD,_LEAST_AHEAD",
    "Bytes waiting in": "_io.remote.http.link_queue:_HELD_BYTES",
    "Rows of which": "_core.skips.outcomes:REMEMBERED",
    "Paths that": "_pipes.sinks.saving:_PATHS_REMEMBERED",
    "The length of a profile": "_insight.profile.profiling:_DEFAULT_SECONDS",
}
VERSIONS = {
    "headrace's part of a `trainer_state.json`": "_transformers.training:_VERSION",
    "headrace's part of a Lightning checkpoint": "_lightning.fit:_VERSION",
    "Checkpoint of `hr.Loader`, for the whole": "_loader.checkpoints.state:max(_FIELDS)",
    "State of `DataLoader2`, with": "dataloader2._state:_VERSION",
    "headrace's part of a `StatefulDataLoader`'s state, with": "_torch.stateful:_VERSION",
    "Manifest": "_cache.manifests:_VERSION",
    "Record of": "_cache.records:_VERSION",
    "Label of": "_cache.labels:_VERSION",
    "Code that": "_cache.derived.adoption:_VERSION",
    "Unfinished download": "_cache.downloads.fetching:_NOTE_VERSION",
    "Origin of": "_cache.downloads.download:_ORIGIN_VERSION",
    "History of": "_cache.freshness:_VERSION",
    "Copy of": "_cache.copies.copy_files:_VERSION",
    "Listing of": "_cache.copies.listings:_VERSION",
    "Progress record": "_write.record:VERSION",
    "Cached samples": "_cache.samples.logs:_VERSION",
    "Index,": "_index.index_file:_VERSION",
}
READERS_OF_SAMPLES = [
    "core/test_traits.py",
    "write/test_write_jobs.py::test_a_stored_record_goes_on",
    "io/remote/stores/test_golden_sources.py::test_a_stored_checkpoint_resumes[mnist]",
    "pipes/readers/test_parquet_rows.py::test_a_stored_checkpoint_resumes",
    "pipes/readers/test_arrow_rows.py::test_a_stored_checkpoint_resumes",
    "pipes/readers/test_mds_samples.py::test_a_stored_checkpoint_resumes",
    "io/remote/stores/test_store_urls.py::test_stored_checkpoints_resume",
    "cache/test_copied_inputs.py::test_a_stored_digest_is_read",
    "cache/test_copies.py::test_a_stored_copy_listing_and_ledger_are_read",
    "dataloader2/test_stored_states.py::test_states_stored_by_the_first_release_go_on",
    "loader/sharding/test_global_shuffle.py::test_a_stored_checkpoint_resumes",
    "loader/test_golden_checkpoints.py",
    "loader/test_golden_jobs.py",
    "loader/adopting/test_adopting.py::test_a_stored_checkpoint_resumes_and_adopts",
    "loader/test_golden_ranks.py::test_one_rank_gets_each_item_that_is_left_once",
    "cache/test_golden_files.py",
    "pipes/caching/test_cache_samples.py::test_stored_samples_and_a_stored_checkpoint_are_read",
    "pipes/batching/test_by_length.py::test_a_stored_checkpoint_resumes",
    "pipes/combining/test_golden_mixing.py",
    "pipes/media/test_decode_image.py::test_a_stored_checkpoint_resumes_with_the_same_crops",
    "pipes/media/test_fetch.py::test_stored_checkpoints_resume",
    "pipes/media/test_image_folder.py::test_a_stored_checkpoint_goes_on_in_another_folder",
    "pipes/media/test_decode.py::test_a_stored_checkpoint_resumes",
    "pipes/tokens/test_tokenize.py::test_a_stored_checkpoint_resumes",
    "io/remote/clouds/test_stored_versions.py::test_a_state_of_dataloader2_goes_on",
    "pipes/tokens/test_golden_chats.py",
    "pipes/tokens/test_token_files.py::test_a_stored_checkpoint_goes_on_in_another_folder",
    "index/test_index_cache.py::test_a_stored_index_is_read_as_it_is",
    "pipes/transforms/test_skipping.py::test_a_stored_checkpoint_says_which_output_skips",
]
WATCHED_PYTEST = """
import sys, pytest
def note(event, arguments):
    if event == "open" and "golden" in str(arguments[0]):
        print("opened", arguments[0], file=sys.__stdout__)
sys.addaudithook(note)
sys.exit(pytest.main(["-qs", "-p", "no:cacheprovider", *sys.argv[1:]]))
"""


def rows(section):
    text = PAGE.partition(f"\n## {section}\n")[2].partition("\n## ")[0]
    lines = re.findall(r"^\|(?!-)(.*)\|\n(?!\|-)", text + "\n", re.MULTILINE)
    return [[cell.strip() for cell in line.split("|")] for line in lines]


def quoted(cell):
    return re.findall("`(.+?)`", cell)


def numbers(cell):
    found = re.findall(r"(\d+(?:,\d{3})*(?:\.\d+)?)(?: (KiB|MiB|GiB|ms|h)\b)?", cell)
    return [float(number.replace(",", "")) * UNITS[unit] for number, unit in found]


def in_the_code(places):
    pairs = (place.split(":") for place in places.split())
    return [
        n for module, names in pairs for n in eval(f"[{names}]", vars(import_module(f"headrace.{module}")))
    ]


def shown(section, beginning):
    [row] = [row for row in rows(section) if row[0].startswith(beginning)]
    return numbers(row[1])


def test_the_variables_and_their_defaults_are_those_of_the_code(monkeypatch):
    monkeypatch.delenv("HEADRACE_OUTAGE")
    network = Network.from_environment()
    defaults = {f"HEADRACE_{name.upper()}": [value] for name, value in Limits()._asdict().items()}
    defaults |= {"HEADRACE_TIMEOUT": [network.timeout], "HEADRACE_RETRIES": [network.retries]}
    defaults["HEADRACE_OUTAGE"] = [network.outage]
    for path in SOURCE.rglob("*.py"):
        for name in re.findall(r"HEADRACE_[A-Z_]+", path.read_text(encoding="utf-8")):
            defaults.setdefault(name, [])
    assert {quoted(row[0])[0]: numbers(row[1]) for row in rows("Environment variables")} == defaults


def test_every_argument_with_a_size_or_time_for_its_default_is_shown():
    pinned = (TESTS / "public_api.txt").read_text(encoding="utf-8")
    forms = {path: form for form, path in re.findall(r"(\w+) makes (\S+)", pinned)}
    defaults = {
        (forms.get(path, path.rpartition(".")[2]), argument): [int(default)]
        for path, arguments in re.findall(r"^([\w.]+)\((.*)\)$", pinned, re.MULTILINE)
        for argument, default in re.findall(r"(\w+)=(\d+)\b", arguments)
        if int(default) > 1
    }
    listed = {(of, *quoted(row[1])): numbers(row[2]) for row in rows("Arguments") for of in quoted(row[0])}
    assert {key: value for key, value in listed.items() if value} == defaults


def test_the_built_in_sizes_and_times_are_those_of_the_code():
    section = "Built-in sizes and times"
    assert {row: shown(section, row) for row in BUILT_IN} == {
        row: in_the_code(at) for row, at in BUILT_IN.items()
    }
    assert len(rows(section)) == len(BUILT_IN)


def test_each_version_in_the_code_is_shown():
    assert {row: shown("Stored formats", row) for row in VERSIONS} == {
        row: in_the_code(at) for row, at in VERSIONS.items()
    }
    versioned = {
        ".".join(path.relative_to(SOURCE).with_suffix("").parts) + f":{name}"
        for path in SOURCE.rglob("*.py")
        for name in re.findall(r"^(\w*VERSION)\b.* = \d", path.read_text(encoding="utf-8"), re.MULTILINE)
    }
    assert versioned - set(VERSIONS.values()) == set()


def samples():
    by_format = [quoted(row[2]) for row in rows("Stored formats")]
    assert all(by_format)
    return {sample for each in by_format for sample in each}


def test_each_sample_is_a_golden_file_or_a_test():
    tests = {
        name
        for path in TESTS.rglob("test_*.py")
        for name in re.findall(r"^def (test_\w+)", path.read_text(encoding="utf-8"), re.MULTILINE)
    }
    assert samples() - tests == set(os.listdir(TESTS / "golden")) - {"rows.parquet"}  # which is an input


def test_the_tests_open_every_golden_file():
    for package in "moto", "pyarrow", "s3fs":
        pytest.importorskip(package)
    program = [sys.executable, "-c", WATCHED_PYTEST, *READERS_OF_SAMPLES]
    result = subprocess.run(program, cwd=TESTS, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    opened = {Path(path).resolve() for path in re.findall(r"opened (.+)", result.stdout)}
    assert {path.resolve() for path in (TESTS / "golden").rglob("*") if path.is_file()} - opened == set()
