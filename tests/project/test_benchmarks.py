"""The benchmark's verdicts, and its plumbing on a tiny input. No test depends on a timing."""

import gzip
import hashlib
import json
import re
import subprocess
import sys
import tarfile
import zipfile
import zlib
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from urllib.request import urlopen
from xml.etree import ElementTree

import pytest
from support import ROOT


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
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


def test_neighbouring_rows_share_their_services_and_their_peers(module, monkeypatch, tmp_path):
    events, runner = [], module("runner").Runner

    @contextmanager
    def services(inputs):
        events.append("start")
        yield
        events.append("stop")

    monkeypatch.setattr(runner, "_trial", lambda self, row, way: events.append(way.__name__) or trial(1))
    first = module("workloads").WORKLOADS["import"]._replace(services=services)
    second = first._replace(name="again", same_peers_as="import")
    rows = runner({}, tmp_path, "").rows([first, second], ["headrace", "pooch"], 1)
    assert events == ["start", "headrace_import", "pooch_import", "headrace_import", "stop"]
    assert [row.ratio() for row in rows] == [1, 1]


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
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "| failed: torchdata_csv |" in done.stdout
    trials = json.loads((tmp_path / "trials.json").read_text())["trials"]["data.csv"]
    assert [each["checksum"] for each in trials["stdlib_csv"]] == [f"2:{zlib.crc32(b'[3, 5]'):08x}"] * 2


@pytest.fixture
def fixtures(module, tmp_path):
    """Small files in the shape of the real ones."""
    pytest.importorskip("isal")
    write, folder = module("make_fixtures"), tmp_path / "fixtures"
    texts = [f"{number} " * (number + 20) for number in range(300)]
    members = [(f"docs/{number}.txt", text.encode()) for number, text in enumerate(texts)]
    write.write_tar(folder / "small.tar", members)
    write.write_zip(folder / "small.zip", members)
    write.write_lines(folder / "lines.txt", texts)
    write.write_jsonl(folder / "data.jsonl", texts)
    write.write_csv(folder / "data.csv", texts)
    for name in "small.tar", "lines.txt", "data.jsonl":
        write.write_gzip(folder / name)
    return folder


@pytest.mark.parametrize(
    "name", ["small.tar", "small.tar.gz", "small.zip", "lines.txt.gz", "data.jsonl.gz", "data.csv"]
)
def test_a_sketch_makes_the_same_items_as_headrace(module, fixtures, name):
    ways, path = module("workloads").WORKLOADS[name].ways, str(fixtures / name)
    expected, sketched = list(ways[0](path)), list(ways[-1](path))
    if name.startswith("small"):
        expected = [(Path(member).relative_to(path).as_posix(), data) for member, data in expected]
    assert len(sketched) == 300 and sketched == expected


def members_of(path):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            return [(name, archive.read(name)) for name in archive.namelist()]
    with tarfile.open(path) as archive:
        return [(member.name, archive.extractfile(member).read()) for member in archive]


@pytest.mark.parametrize("name", ["small.tar", "small.tar.gz", "small.zip", "lines.txt.gz"])
def test_an_enlarged_file_holds_its_records_over_again(module, fixtures, tmp_path, name):
    source, target = fixtures / name, tmp_path / name
    module("enlarging").write_enlarged(source, target, 3)
    if name.startswith("small"):
        originals = members_of(source)
        assert members_of(target) == [(f"{n}/{member}", data) for n in range(3) for member, data in originals]
    else:
        assert gzip.decompress(target.read_bytes()) == 3 * gzip.decompress(source.read_bytes())


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_scaling_runs_a_row_at_both_sizes(fixtures, tmp_path):
    options = ["--only", "data.csv", "--json", tmp_path / "scaling.json"]
    command = [sys.executable, "-m", "benchmarks.scaling", fixtures, *options]
    subprocess.run(command, cwd=ROOT, capture_output=True, check=True)
    sizes = json.loads((tmp_path / "scaling.json").read_text())["trials"]["data.csv"]
    assert [trials[0]["checksum"] for trials in sizes] == ["300", "3000"]


@pytest.mark.parametrize(
    ("large", "verdict"),
    [
        ([trial(20, growth_mib=12), trial(11, growth_mib=12)], "linear, flat"),
        ([trial(20, growth_mib=12)], "slower than linear, flat"),
        ([trial(10, growth_mib=40)], "linear, memory grows"),
        ([{"error": "exit status -9"}], "failed"),
    ],
)
def test_scaling_judges_time_and_memory_apart(module, large, verdict):
    assert module("scaling").cells("row", [[trial(1, growth_mib=10)], large])[-1] == verdict


PAGES = "docs/speed.md", "benchmarks/RESULTS.md"


@pytest.fixture
def publish(module, tmp_path):
    """Publish these rows on pages that begin with no figures, and return the text of both."""
    for page, sections in module("publish").PAGES.items():
        (tmp_path / page).parent.mkdir()
        parts = [f"<!-- {name} --><!-- /{name} -->\nProse.\n" for name in [*sections, "runs"]]
        (tmp_path / page).write_text("".join(parts))

    def publish(rows, commit="abc", scaled=None):
        run = {"commit": commit, "machine": module("machine").hardware()}
        timed = run | {"versions": {"peers": {"pooch": "9.9"}}, "trials": rows}
        module("publish").publish([timed, run | {"trials": scaled or {}}], tmp_path)
        return tuple((tmp_path / page).read_text(encoding="utf-8") for page in PAGES)

    return publish


def run_of(text, start):
    """Return what the page says of the run of the first row that starts so."""
    number = re.search(rf"^\| {re.escape(start)}.* (\d+) \|$", text, re.MULTILINE)[1]
    return re.search(rf"^{number}\. (.*)", text, re.MULTILINE)[1]


IMPORT = {"import": {"headrace_import": [trial(2)], "pooch_import": [trial(1)]}}


def test_publishing_replaces_only_the_figures_and_draws_a_loss_as_long_as_a_win(publish, tmp_path):
    rows = IMPORT | {
        "resume": {"headrace_resume": [trial(1)], "stateful_replay": [trial(2)]},
        "trace": {"headrace_trace": [trial(1)], "headrace_items_between": [trial(3)]},
    }
    scaled = {"ints": [[trial(1)], [trial(10)]]}
    speed, results = publish(rows, scaled=scaled)
    assert "| Importing the package | 2.000 | - | 1.000, Pooch | 0.50 | **3** | - | - |\n" in speed
    assert "checkpoint | 1.000 | making the items between | 3.000 | 3.00 | 0.5 |\n" in results
    assert "batch | 1.000 | 10.00 | 10.0 |" in results
    for text in speed, results:
        assert text.count("Prose.") == 3 and text.count("pooch 9.9") == 1 and "Run" not in text
    assert publish(rows, scaled=scaled) == publish({}) == (speed, results)
    boxes = ElementTree.parse(tmp_path / "docs/speed.svg").iterfind("{*}rect")
    bars = {box.get("class"): float(box.get("width")) for box in boxes if box.get("height") == "14"}
    assert set(bars) == {"ahead", "behind"} and bars["ahead"] == pytest.approx(bars["behind"], abs=0.2)


def test_rows_that_were_not_run_stay_and_each_names_its_own_run(publish, download_row):
    publish(IMPORT, "first")
    text, _ = publish({"download": download_row().trials}, "second")
    assert run_of(text, "Importing").startswith("Commit first")
    assert run_of(text, "500 MB").startswith("Commit second")
    assert publish({})[0] == text
    text, _ = publish(IMPORT, "second")
    assert "Commit first" not in text and "Run" not in text and "500 MB" in text


def test_the_real_pages_can_be_published_to_and_lose_no_row(publish, tmp_path):
    before = [(ROOT / page).read_text(encoding="utf-8") for page in PAGES]
    for page, text in zip(PAGES, before, strict=True):
        (tmp_path / page).write_text(text, encoding="utf-8")
    assert [text.count("\n|") for text in publish({})] == [text.count("\n|") for text in before]


def test_a_row_with_no_target_is_published_with_its_ratio(module, publish):
    row = module("workloads").WORKLOADS["first-batch"]
    trials = {way: [trial(1)] for way in row.rivals()} | {"headrace_first_batch": [trial(2)]}
    assert "| 0.50 | - |" in publish({row.name: trials})[0].split("<!-- /real")[0]


@pytest.mark.parametrize(
    ("sketch", "target"), [(0.8, "1.5, 70% of the sketch"), (0.6, "**1.5, 70% of the sketch**")]
)
def test_a_real_workload_leads_the_page_and_is_held_to_its_sketch(module, publish, sketch, target):
    row = module("workloads").WORKLOADS["tokenize-fast"]
    trials = {way: [trial(2) | {"start_seconds": 5}] for way in row.rivals()}
    trials |= {way: [trial(sketch)] for way in row.ways_of("sketch")}
    text, _ = publish({row.name: trials | {"headrace_text": [trial(1) | {"start_seconds": 0.5}]}})
    assert (
        f"| 2.00 | {target} | {sketch:.3f} | {1 / sketch:.2f} | 0.50 | 5.00 |" in text.split("<!-- /real")[0]
    )


@pytest.mark.parametrize("changes", [{"pooch_retrieve": None}, {"stdlib_urllib": [trial(4, "other")]}])
def test_a_row_that_failed_or_left_a_peer_out_is_not_published(publish, download_row, tmp_path, changes):
    with pytest.raises(ValueError, match="download"):
        publish({"download": download_row(**changes).trials})
    assert not (tmp_path / "docs/speed.svg").exists()


def test_the_checksum_of_windows_sees_a_loss_and_a_missing_shuffle_but_not_the_order(module):
    numpy, row = pytest.importorskip("numpy"), module("workloads").WORKLOADS["windows"]
    windows = numpy.zeros((50, 2048), "int64")
    windows[:, 1] = range(50)
    orders = windows[::-1], windows[numpy.arange(50) * 7 % 50], windows[:0:-1], windows
    first, second, *wrong = (row.checksum(row.consume([order[:32], order[32:]])) for order in orders)
    assert first == second and first not in wrong


def test_the_checksum_of_speech_sees_other_work_but_not_other_batches(module):
    numpy, row = pytest.importorskip("numpy"), module("workloads").WORKLOADS["speech"]

    def notes(*batches, gain=1, pad=0):
        def padded(lengths):
            texts = list(map(str, lengths))
            levels = [[gain * module("workloads.speech").loudness_for(text)] for text in texts]
            waves = numpy.where(numpy.arange(max(lengths)) < numpy.c_[lengths], levels, pad)
            return waves.astype("float32"), numpy.array(lengths), texts

        return row.consume(map(padded, batches))

    apart, together = notes([1000], [2000], [3000]), notes([3000, 2000, 1000])
    assert row.checksum(apart) == row.checksum(together)
    assert [row.remark(apart), row.remark(together)] == ["0.0% padding", "33.3% padding"]
    for other in notes([3000, 2000]), notes([3000, 2000, 1000], gain=2), notes([3000, 2000, 1000], pad=1):
        assert row.checksum(other) != row.checksum(together)


def test_memory_is_flat_only_if_it_has_stopped_rising_by_the_second_half(module):
    verdict = module("endurance").verdict
    assert verdict([100, 200, 300, 150, 250, 305, 150, 250, 310, 200]) == "flat"
    assert verdict(list(range(100, 200, 10))) == "grows"
