"""A few rounds of the soak pass, and each of its oracles notices a fault that is planted for it."""

import os
import re
import subprocess
import sys

import pytest
from support import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the soak needs Linux")

# One trainer, which is killed after three batches.
PROGRAM = """
import os, sys, time, types
from tools.soak import __main__ as soak, rounds
from tools.soak.scenario import Job, Kill, Life, Scenario, Source

lives = Life(save_every=1, kill=Kill("load", 1, 0, 3, "itself")), Life()
job = Job((Source(0, {route!r}, "global shuffle"),), (lives,), lanes=1, batch=1)
soak.draw = lambda seed, with_torch: Scenario(seed, ("tar.gz",), (job,))
train = rounds.train

def planted(stage, job, rank, life, place, name):
    saved = stage.load(name)
    log = saved and saved["log"]
    if saved:
        {before}
        stage.save(name, saved)
    train(stage, job, rank, life, place, name)
    {after}

def spoil(path, at):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)

def ticks(self, finding, ticks=rounds._Round._ticks):
    # Patience ends as soon as the trainer is stuck, and the wait that it names has begun.
    for _ in ticks(self, finding):
        if self._stage.load("stuck") == finding:
            self._patience = 0
            yield from ticks(self, finding)
        yield

rounds.train, rounds._Round._ticks = planted, ticks
sys.exit(soak.main())
"""
# Real ranks, of which one is killed at each size. The round with seed n has the nth fault.
IN_STEP = """
import sys
import headrace as hr
from headrace._loader.checkpoints.checkpoint import Checkpoint
from tools.soak import __main__ as soak, rounds
from tools.soak.scenario import Job, Kill, Life, Scenario, Source

lives = (
    Life(save_every=1, kill=Kill("load", 1, 0, 2, "itself", rank=2), ranks=3),
    Life(save_every=1, kill=Kill("load", 1, 0, 2, "itself", rank=0), ranks=2, groups=2),
    Life(ranks=2),
)
job = Job((Source(0, ("local",), "buffer shuffle"),), (lives,), lanes=5, batch=1, in_step=True)
spawning = job._replace(lives=((*lives[:2], Life(workers=1, start_method="spawn")),))
soak.draw = lambda seed, with_torch: Scenario(seed, ("jsonl",), (job if seed else spawning,))
train, in_turn, state_dict = rounds.train_in_step, Checkpoint.in_turn, hr.Loader.state_dict

def planted(stage, job, rank, life, place, name):
    exec({faults!r}[stage.scenario.seed], globals() | locals())
    train(stage, job, rank, life, place, name)

rounds.train_in_step = planted
sys.exit(soak.main())
"""
FAULTS_IN_STEP = {
    "Checkpoint.in_turn = lambda self: sorted(in_turn(self))": "other items than in the order of one rank",
    "if rank: hr.Loader.state_dict = lambda self: {'check': '', 'marks': ''}": "ranks with different checkpoints",
    "if life.groups > 1 and rank % 2: Checkpoint.in_turn = lambda self: in_turn(self)[::-1]": (
        "groups with different items"
    ),
    "if not life.kill: Checkpoint.in_turn = lambda self: []": "an early end of epoch 0",
    "if not life.kill: hr.Loader.epoch = 1": "no end of epoch 0",
    "if not life.kill: hr.Loader.__iter__ = lambda self: sys.exit(rounds.LOST_A_RANK)": "error in job 0",
}
CACHED = ("download", "unpack", "cached_map")


@pytest.fixture
def python(tmp_path):
    def run(*arguments):
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=ROOT,
            env={**os.environ, "TMPDIR": str(tmp_path)},
            capture_output=True,
            text=True,
        )

    return run


@pytest.fixture
def finding(python, tmp_path):
    def run(before="pass", after="pass", route=CACHED):
        done = python(
            "-c", PROGRAM.format(before=before, after=after, route=route), "--rounds=1", "--no-torch"
        )
        assert done.returncode == 1 and "--rounds 1 --seed 0" in done.stdout, done.stdout + done.stderr
        (kept,) = tmp_path.glob("*/0/finding.txt")
        return kept.read_text() + kept.with_name("output.txt").read_text()

    return run


def test_rounds_pass_with_kills_and_faults_and_leave_nothing(python, tmp_path):
    done = python("-m", "tools.soak", "--rounds", "3", "--no-torch")
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"(?s)faults: .*kills of trainers: .*resume.*3 rounds, 0 failed", done.stdout)
    # Python's fork server, the default from 3.14 on, leaves its socket's folder when it is killed.
    assert [name for name in os.listdir(tmp_path) if not name.startswith("pymp-")] == []


@pytest.mark.torch
def test_real_ranks_pass_through_resizes_and_each_fault_in_their_steps_is_found(python, tmp_path):
    pytest.importorskip("torch")
    faults = ["pass", *FAULTS_IN_STEP]
    done = python("-c", IN_STEP.format(faults=faults), f"--rounds={len(faults)}", "--parallel=2")
    assert re.search(r"(?s)2 x 2 ranks.*spawn 1.*resize from rank 0", done.stdout), done.stdout + done.stderr
    found = {int(path.parent.name): path.read_text() for path in tmp_path.glob("*/*/finding.txt")}
    assert f"{len(faults)} rounds, {len(FAULTS_IN_STEP)} failed" in done.stdout, done.stdout
    for seed, expected in enumerate(FAULTS_IN_STEP.values(), 1):
        assert found[seed].startswith(expected)


@pytest.mark.parametrize(
    ("fault", "found"),
    [
        ("log.pop()", "lost samples"),
        ("log.append(log[0])", "repeated samples"),
        ("log[0][1][0] ^= 1 << 30", "misread samples"),
        ("log.reverse()", "another order"),
        ("print('A warning', flush=True)", "unexpected output"),
        ("saved['checkpoint'] = {}", "error in job 0"),
        ("os.memfd_create('batch')", "leftover shared memory"),
    ],
)
def test_a_wrong_resume_is_found(finding, fault, found):
    if "memfd_create" in fault and not hasattr(os, "memfd_create"):
        pytest.skip("this Python was built without memfd_create")
    assert found in finding(before=fault)


@pytest.mark.parametrize(
    "files",
    [
        "downloads/*/*",
        "unpacked/*/*/*",
        "mapped/*/*",
        "indexes/*/index-*",
        "indexes/*/copy-*",
        "copies/" + "?" * 32,
    ],
)
def test_a_wrong_cache_file_is_found(finding, files):
    route, at = (("copy",), -1) if files.startswith("copies") else (CACHED, 0)
    found = finding(after=f"spoil(next(place.glob('home/v1/{files}')), {at})", route=route)
    assert found.startswith(f"wrong cache file home/v1/{files.partition('/')[0]}")


@pytest.mark.parametrize("name", ["tmp/spool", "home/v1/mapped/a.headrace-lock"])
def test_a_leftover_file_is_found(finding, name):
    assert finding(after=f"(place / {name!r}).touch()") == f"leftover files: {name}\n"


@pytest.mark.parametrize(
    ("fault", "found"), [("pass", "hang in the storm"), ("os.fork() and os._exit(0)", "leftover processes")]
)
def test_a_process_that_stays_is_found_shown_and_ended(finding, fault, found):
    text = finding(after=f"{fault}; stage.save('stuck', {found!r}); time.sleep(600)")
    assert text.startswith(found) and "in planted" in text
    assert not any(os.path.exists(f"/proc/{pid}") for pid in re.findall(r"Process (\d+)", text))


def test_a_cache_that_hides_a_replacement_is_found(python):
    stale = "import headrace._cache.downloads.checked as c; c.Checked._is_current = lambda *_: True"
    done = python(
        "-c", stale + PROGRAM.format(before="pass", after="pass", route=CACHED), "--rounds=1", "--no-torch"
    )
    assert "has not read the new files" in done.stdout, done.stdout + done.stderr


def test_a_writer_that_goes_on_from_the_wrong_place_is_found(python):
    fault = "import headrace._write.step as s; s.ShardWriter._run = lambda *a, run=s.ShardWriter._run: "
    fault += "setattr(a[1], 'saved', None) or run(*a)"
    program = fault + PROGRAM.format(before="pass", after="pass", route=("local",))
    done = python("-c", program, "--rounds=1", "--no-torch")
    assert "error in the writers" in done.stdout and "other bytes" in done.stdout, done.stdout + done.stderr
