"""``hr.trace``: items equal to the job's, each with its true origin."""

import gzip
import hashlib
import json
import random
from bisect import bisect
from collections import Counter
from itertools import accumulate, chain, islice, repeat
from pathlib import Path

import pytest
from support import topologies
from support.command import headrace, write
from support.servers.server import Server

import headrace as hr
from headrace.datapipes.iter import IterableWrapper

STARTS = list(accumulate(topologies.SIZES, initial=0))
# They change the numbers, so that an item no longer says where it is from.
RENUMBERING = {"flatmap"}
HIDING = {"user", "seeded map", "seeded threads", "pack", "pack chats"}


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return topologies.write_shards(tmp_path_factory.mktemp("shards"))


def number_at(origin):
    """Return the number that the shards hold at an origin."""
    if origin.file is None:
        return origin.place
    path = Path(origin.file)
    if path.suffix == ".jpg":
        return int(path.stem)
    assert path.exists()
    if origin.unit == "member":
        assert int(origin.place) in range(*STARTS[int(path.name[0]) :][:2])
        return int(origin.place)
    return STARTS[int(path.name[0])] + (origin.place // 2 if origin.unit == "token" else origin.place - 1)


def after(pipe, steps, **options):
    """Return a checkpoint after so many steps, and the items of that epoch and the next two."""
    with hr.Loader(pipe, seed=steps, **options) as loader:
        items = chain.from_iterable(repeat(loader, 3))
        list(islice(items, steps))
        return json.loads(json.dumps(loader.state_dict())), list(items)


def lines(name="a.txt", texts=range(1, 41)):
    write({name: "".join(f"{text}\n" for text in texts)})
    return hr.files(name).readlines(decode=True, return_path=False)


def places(found):
    return [[origin.place for origin in each.origins] for each in found]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("seed", range(3 * len(topologies.SOURCES)))
def test_every_item_has_its_true_origin(shards, seed, monkeypatch):
    draw = random.Random(seed)
    source = sorted(topologies.SOURCES)[seed % len(topologies.SOURCES)]
    names = draw.choices(sorted(topologies.STEPS.keys() - RENUMBERING), k=draw.randint(0, 3))
    pipe = topologies.SOURCES[source](shards)
    for name in names:
        pipe = topologies.STEPS[name][0](pipe, draw.randint(1, 4))
    if draw.random() < 0.5:
        monkeypatch.setattr("headrace._insight.trace.tracing._WORTH_A_RESUME", 2)
    state, rest = after(pipe.batch(2), draw.randint(0, 9), lanes=draw.randint(1, 3))
    skip = draw.randint(0, len(rest) // 3)
    found = hr.trace(pipe.batch(2), state, skip=skip, count=min(20, len(rest) - skip))
    assert [each.item for each in found] == rest[skip : skip + 20], (source, names)
    for each in found:
        for row, number in enumerate(each.item):
            origins = [origin for origin in each.origins if origin.row == row]
            assert origins, (source, names)
            if number >= STARTS[-1]:  # from a range that a step has added
                assert any(origin.file is None for origin in origins)
            elif source.startswith("cached"):
                shard = str(bisect(STARTS, number) - 1)
                assert all(origin.hidden_by for origin in origins)
                assert {shard, None} & {origin.file and Path(origin.file).name[0] for origin in origins}
            elif origins[0].hidden_by:
                assert HIDING & {*names} or {"fork", "interleave"} <= {*names}, (source, names)
                assert {number, None} & set(map(number_at, origins)), (source, names)
            else:
                assert set(map(number_at, origins)) == {number}, (source, names)


SAME = {
    "shuffle": lambda pipe: pipe.shuffle(buffer_size=7),
    "in batch": lambda pipe: pipe.batch(5).in_batch_shuffle().shuffle(buffer_size=2).unbatch(),
    "nested": lambda pipe: pipe.batch(2).batch(3).unbatch(-1),
    "by length": lambda pipe: pipe.batch_by_length(4, lambda x: 1, pool=9).unbatch(),
    "by tokens": lambda pipe: pipe.max_token_bucketize(3, len_fn=lambda x: 1, buffer_size=5).unbatch(),
    "buckets": lambda pipe: pipe.bucketbatch(3, batch_num=2).unbatch(),
    "threads": lambda pipe: pipe.threadpool_map(str, scheduled_tasks=5).prefetch(3).prefetch(2),
    "mux": lambda pipe: hr.IterDataPipe.mux(*pipe.round_robin_demux(2)),
    "results": lambda pipe: pipe.shuffled_flatmap(lambda x: [x, x], buffer_size=4),
    "pipes": lambda pipe: pipe.flatmap(lambda x: IterableWrapper([x, x])).interleave(3),
    "cached": lambda pipe: pipe.in_memory_cache().cycle(2).header(70).repeat(2),
}


@pytest.mark.parametrize("name", SAME)
def test_equal_items_are_not_confused(name):
    """No step here looks at the items, so equal ones must take the way that their line numbers take."""
    _, numbers = after(SAME[name](lines()), 9)
    pipe = SAME[name](lines(texts=["x"] * 40))
    state, rest = after(pipe, 9)
    assert places(hr.trace(pipe, state, count=len(rest))) == [[int(number)] for number in numbers]


def test_sorted_buckets_keep_their_origins():
    pipe = lines().map(int).bucketbatch(3, batch_num=4, sort_key=lambda xs: sorted(xs, reverse=True))
    state, rest = after(pipe, 2)
    assert places(hr.trace(pipe, state, count=10)) == rest[:10]


@pytest.mark.parametrize("method", ["concat", "best_fit"])
def test_packed_rows_give_each_documents_row_and_span(method):
    documents = lines().map(lambda text: [int(text)] * (int(text) % 11)).shuffle(buffer_size=5)
    pipe = documents.pack_tokens(8, method=method, buffer_size=6).batch(3).collate()
    state, rest = after(pipe, 2, lanes=2)
    for each, batch in zip(hr.trace(pipe, state, count=8), rest, strict=False):
        rebuilt = batch * 0
        for origin in each.origins:
            rebuilt[origin.row, slice(*origin.span)] = origin.place
        assert rebuilt.tolist() == batch.tolist() == each.item.tolist()


@pytest.mark.parametrize("as_text", [False, True])
def test_lines_count_from_the_top_of_a_file_that_lanes_share(as_text):
    pipe = lines(texts=[f"{number:<300}" for number in range(1, 8001)])
    if as_text:
        pipe = IterableWrapper(["a.txt"]).open_files().readlines(return_path=False)
    state = hr.Loader(pipe, seed=0, lanes=3).state_dict()
    found = hr.trace(pipe, state, skip=150, count=6)
    assert places(found) == [[int(each.item)] for each in found]
    assert {Path(each.origins[0].file).name for each in found} == {"a.txt"}
    assert as_text or max(places(found)) > [5000]


def test_lines_of_a_shared_file_are_counted_after_a_shuffle_has_read_it_to_its_end():
    pipe = lines(texts=[f"{number:<300}" for number in range(1, 8001)]).shuffle()
    found = hr.trace(pipe, hr.Loader(pipe, seed=0, lanes=3).state_dict(), count=6)
    assert places(found) == [[int(each.item)] for each in found]


def test_a_zip_has_both_origins_and_a_compressed_file_its_own_name():
    write({"b.txt.gz": gzip.compress(b"x\ny\n")})
    pipe = lines().zip(hr.files("b.txt.gz").decompress().readlines())
    (found,) = hr.trace(pipe, after(pipe, 1)[0])
    assert [(Path(each.file).name, each.place) for each in found.origins] == [("a.txt", 2), ("b.txt.gz", 2)]


def test_steps_that_hide_the_link_are_named():
    pipe = topologies.Passing(lines())
    state = after(pipe, 1)[0]
    (origin,) = hr.trace(pipe, state)[0].origins
    assert (origin.file, origin.place, origin.hidden_by) == (None, None, "Passing")
    with pytest.raises(hr.HeadraceError, match=r"Passing hides.*without a file"):
        hr.trace(pipe, state, count=5, file="a.txt")

    for pipe in lines().map_batches(reversed, 2), lines().batch(2).map(lambda xs: xs[::-1]).unbatch():
        (found,) = hr.trace(pipe, after(pipe, 2)[0])
        assert (found.item, places([found])) == ("4", [[3, 4]])
        assert all(origin.hidden_by for origin in found.origins)


def test_cached_samples_name_their_file_only():
    pipe = lines().map(int).cache_samples()
    state, rest = after(pipe, 3)
    (found,) = hr.trace(pipe, state)
    (origin,) = found.origins
    assert (found.item, Path(origin.file).name, origin.place) == (rest[0], "a.txt", None)
    assert origin.hidden_by.startswith("cache_samples")


def test_which_steps_saw_a_line():
    pipe = hr.mix({lines(): 1, lines("ba.txt", range(101, 141)): 1}).shuffle(buffer_size=9).batch(4)
    state, rest = after(pipe, 0)
    found = hr.trace(pipe, state, count=len(rest), file="a.txt", place=7)
    assert [each.step for each in found] == [step for step, batch in enumerate(rest) if "7" in batch]
    assert [each.item[origin.row] for each in found for origin in each.origins] == ["7"] * 3
    seen = Counter(chain.from_iterable(places(hr.trace(pipe, state, count=20, file=Path("ba.txt")))))
    assert seen == Counter(range(1, 41))


def test_one_ranks_own_checkpoint_gives_that_rank():
    pipe = lines().shuffle(buffer_size=3)
    state, rest = after(pipe, 4, rank=1, world_size=3, uneven="keep")
    found = hr.trace(pipe, state, count=len(rest))
    assert [(each.rank, each.item) for each in found] == [(1, item) for item in rest]


def test_bad_arguments_are_refused():
    state = after(pipe := lines(), 1)[0]
    with pytest.raises(hr.HeadraceError, match="skip must be at least 0"):
        hr.trace(pipe, state, skip=-1)
    with pytest.raises(hr.HeadraceError, match="which file"):
        hr.trace(pipe, state, place=3)
    with pytest.raises(hr.CheckpointError, match="pipeline has changed"):
        hr.trace(pipe.batch(2), state)


def test_the_command_escapes_names():
    script = "import headrace as hr\npipe = hr.files('*.txt').readlines().map(lambda x: [1, 2]).pack_tokens(3).batch(1)"
    write({"train.py": script, "a\x1b[2J.txt": "x\ny\nz\n", "bad.json": "\x00"})
    exec(script, names := {})
    write({"state.json": json.dumps(after(names["pipe"], 0)[0])})
    shown = headrace("trace", "train.py:pipe", "state.json", "--skip", 1).lines
    assert shown[0] == "==> step 1, rank 0 <=="
    assert shown[2].startswith("row 0  tokens 1:3  ") and shown[2].endswith(r"a\x1b[2J.txt, line 3")
    search = "--count", 2, "--file", "a\x1b[2J.txt", "--place", 2
    assert headrace("trace", "--json", "train.py:pipe", "state.json", *search).column("step") == [0, 1]
    assert "bad.json: This is not JSON" in headrace("trace", "train.py:pipe", "bad.json").error


@pytest.mark.parametrize("options", [{}, {"steps_per_epoch": 4}])
def test_steps_are_those_of_the_loaders_skip(options):
    pipe = lines().indexed().shuffle().map(lambda x, rng: (x, rng.random()), rng="python").batch(7)
    state = after(pipe, 2, **options)[0]
    for skip in 0, 3, 4, 11, 120:
        loader = hr.Loader(pipe, **options)
        loader.load_state_dict(state)
        loader.skip(skip)
        (found,) = hr.trace(pipe, state, skip=skip)
        assert (found.step, found.item) == (skip, next(chain.from_iterable(repeat(loader))))
        assert places([found]) == [[int(text) for text, _ in found.item]]


def test_a_checkpoint_that_has_adopted_changes():
    for shard in range(3):
        lines(f"{shard}.txt", range(100 * shard + 1, 100 * shard + 9))

    def pipe():
        return hr.files("*.txt").shuffle().readlines(return_path=False).map(int).shuffle(buffer_size=3)

    state = after(pipe(), 1)[0]
    lines("3.txt", range(301, 309))
    loader = hr.Loader(pipe())
    loader.load_state_dict(state, adopt_changes=True)
    found = hr.trace(pipe(), loader.state_dict(), count=23 + 32)
    assert [each.item for each in found] == [*loader, *loader]
    assert all(100 * int(Path(o.file).stem) + o.place == each.item for each in found for o in each.origins)


def test_remote_files_that_are_opened_ahead():
    with Server() as server:
        urls = [server.add(f"{n}.txt.gz", gzip.compress(b"x\nx\n")).url for n in range(6)]
        pipe = hr.files(*urls).decompress().readlines()
        found = hr.trace(pipe, after(pipe, 1)[0], count=11)
    expected = [(f"{n}.txt.gz", line) for n in range(6) for line in (1, 2)][1:]
    assert [(o.file.rpartition("/")[2], o.place) for each in found for o in each.origins] == expected


def test_checked_chunks_have_their_own_offsets():
    write({"a.bin": b"aabbc"})
    digests = {str(Path("a.bin").resolve()): hashlib.sha256(b"aabbc").hexdigest()}
    pipe = IterableWrapper(list(digests)).open_files("b").read_from_stream(2).check_hash(digests)
    assert places(hr.trace(pipe, after(pipe, 0)[0], count=3)) == [[0], [2], [4]]


def test_indexed_archives_name_the_member(shards):
    pipe = (
        hr.files(shards / "*.tar.gz")
        .load_from_archive()
        .webdataset()
        .indexed()
        .shuffle()
        .map(topologies.number_in)
    )
    found = hr.trace(pipe, after(pipe, 5)[0], count=10)
    assert [[number_at(origin) for origin in each.origins] for each in found] == [[x.item] for x in found]
    assert {origin.unit for each in found for origin in each.origins} == {"member"}


def test_a_search_for_a_place_keeps_all_that_may_be_there():
    pipe = lines(texts="ab").cache_samples() + lines("b.txt", "cd").cache_samples()
    found = hr.trace(pipe, after(pipe, 0)[0], count=4, file="b.txt", place=2)
    assert [each.item for each in found] == ["c", "d"]
    assert all(origin.hidden_by for each in found for origin in each.origins)


def test_whole_remote_files_that_are_opened_ahead():
    with Server() as server:
        urls = [server.add(f"{n}.txt.gz", gzip.compress(b"%d" % n)).url for n in range(6)]
        for pipe in hr.files(urls).read_from_stream(), hr.files(urls).decompress().read_from_stream():
            found = hr.trace(pipe, hr.Loader(pipe, seed=0).state_dict(), count=6)
            assert [each.origins[0].file for each in found] == urls


def test_ranks_that_kept_their_own_places_are_all_traced():
    pipe = lines(texts=range(9))
    loaders = [hr.Loader(pipe, seed=0, rank=rank, world_size=2, uneven="keep") for rank in range(2)]
    states, rests = [], []
    for steps, loader in enumerate(loaders, 1):
        items = iter(loader)
        list(islice(items, steps))
        states.append(loader.state_dict())
        rests.append(list(items)[:2])
    for given in pipe, loaders[0]:
        found = hr.trace(given, states, count=2)
        assert [(each.step, each.rank) for each in found] == [(0, 0), (0, 1), (1, 0), (1, 1)]
        assert [[each.item for each in found if each.rank == rank] for rank in range(2)] == rests
