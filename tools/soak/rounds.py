"""One round: an undisturbed run, the storm, writers, a clean run on what those left, and a replacement."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from itertools import chain
from math import inf
from pathlib import Path
from pprint import pformat
from typing import Self

from tools.soak import oracles, processes
from tools.soak.in_step import LOST_A_RANK, store_of, train_in_step
from tools.soak.oracles import Finding
from tools.soak.replacement import run_through_a_replacement
from tools.soak.scenario import Life, Scenario
from tools.soak.site import serve
from tools.soak.stage import Stage
from tools.soak.trainer import LOST_A_WORKER, log_name, run_calmly, run_last, train
from tools.soak.tuning import count_work, tune, use_bucket
from tools.soak.writing import run_writers

_POLL_SECONDS = 0.02


def play(scenario: Scenario, folder: Path, patience: float) -> None:
    """Take over this process, and end it with status 1 and a ``finding.txt`` if the round fails."""
    stage = Stage(scenario, folder)
    for place in (stage.shared / "tmp", stage.undisturbed / "tmp", folder / "plain"):
        place.mkdir(parents=True)
    (folder / "scenario.txt").write_text(pformat(scenario._asdict()))
    for name in chain.from_iterable(stage.corpus.shards):
        (folder / "plain" / name).write_bytes(stage.corpus.published[f"plain/{name}"])
    output = os.open(stage.output, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    processes.adopt_orphans()
    tune(scenario.small_blocks)
    count_work(stage)
    try:
        _Round(stage, patience).run()
    except Finding as finding:
        (folder / "finding.txt").write_text(f"{finding}\n")
        sys.exit(1)
    finally:
        processes.end_descendants()


class _Round:
    """``patience`` is how many seconds each of its stages may take."""

    def __init__(self, stage: Stage, patience: float) -> None:
        self._stage, self._patience = stage, patience
        self._server = processes.fork(serve, stage)

    def run(self) -> None:
        stage = self._stage
        for _ in self._ticks("hang of the server"):
            if stage.load("url.json"):
                break
        use_bucket(stage.load("url.json"))
        self._run_alone("the undisturbed run", run_calmly, stage, stage.undisturbed)
        self._check_logs(stage.undisturbed.name)
        stage.storm.touch()
        self._storm()
        self._wait_for_orphans()
        stage.storm.unlink()
        self._check_logs("storm")
        oracles.check_cache(stage)
        self._run_alone("the writers", run_writers, stage)
        self._run_alone("the clean run", run_last, stage)
        self._check_logs(stage.shared.name)
        oracles.check_cache(stage)
        oracles.check_no_leftovers(stage)
        oracles.check_silence(stage)
        self._run_alone("the replacement", run_through_a_replacement, stage)
        oracles.check_silence(stage)

    def _storm(self) -> None:
        stage = self._stage
        running = [
            _Launch(stage, number, rank, lives)
            for number, job in enumerate(stage.scenario.jobs)
            for rank, lives in enumerate(job.lives)
        ]
        for _ in self._ticks("hang in the storm"):
            ended = dict(processes.ended())
            running = [following for launch in running if (following := launch.after(ended))]
            if not running:
                return

    def _run_alone(self, run: str, *call: object) -> None:
        pid = processes.fork(*call)
        for _ in self._ticks(f"hang in {run}"):
            if (status := dict(processes.ended()).get(pid)) is not None:
                break
        if status:
            raise Finding(f"error in {run}: status {status}")
        self._wait_for_orphans()

    def _wait_for_orphans(self) -> None:
        for _ in self._ticks("leftover processes"):
            list(processes.ended())
            if processes.descendants() == [self._server]:
                return

    def _ticks(self, finding: str) -> Iterator[None]:
        deadline = time.monotonic() + self._patience
        while time.monotonic() < deadline:
            yield
            time.sleep(_POLL_SECONDS)
        processes.dump_stacks([pid for pid in processes.descendants() if pid != self._server])
        raise Finding(f"{finding}, after {self._patience:g} s")

    def _check_logs(self, run: str) -> None:
        stage = self._stage
        for number, job in enumerate(stage.scenario.jobs):
            logs, undisturbed = (
                [stage.load(log_name(each, number, rank))["log"] for rank in range(len(job.lives))]
                for each in (run, stage.undisturbed.name)
            )
            if job.in_step and run == "storm":
                oracles.check_steps(logs[0], undisturbed[0], f"{run}-job{number}")
                continue
            oracles.check_samples(stage, job, logs, f"{run}-job{number}")
            oracles.check_order(logs, undisturbed, f"{run}-job{number}")


class _Launch:
    """The first of ``lives``: one trainer, or all the ranks of a job in step."""

    def __init__(self, stage: Stage, number: int, rank: int, lives: tuple[Life, ...]) -> None:
        self._stage, self._number, self._rank, self._lives = stage, number, rank, lives
        job, life, name = stage.scenario.jobs[number], lives[0], log_name("storm", number, rank)
        store_of(stage, name).unlink(missing_ok=True)
        program, ranks = (train_in_step, range(life.trainers)) if job.in_step else (train, [rank])
        self._pids = [processes.fork(program, stage, job, each, life, stage.shared, name) for each in ranks]
        self._statuses: list[int] = []
        self._due = time.monotonic() + life.kill.delay if life.kill and life.kill.phase == "clock" else inf

    def after(self, ended: dict[int, int]) -> Self | None:
        """Take the statuses of the processes that have ended. Return the launch that runs now, if any."""
        self._statuses += [ended[pid] for pid in self._pids if pid in ended]
        self._pids = [pid for pid in self._pids if pid not in ended]
        life, failures = self._lives[0], set(self._statuses) - {0}
        causes = failures & ({-signal.SIGKILL, LOST_A_WORKER} if life.kill else set())
        if failures - causes - {LOST_A_RANK} or (failures and not causes and not self._pids):
            raise Finding(
                f"error in job {self._number}, rank {self._rank}: statuses {self._statuses} with {life}"
            )
        if not self._pids:
            return type(self)(self._stage, self._number, self._rank, self._lives[1:]) if failures else None
        if self._due < time.monotonic():
            self._stage.count("kills of trainers", "from outside")
            os.kill(self._pids[0], signal.SIGKILL)
            self._due = inf
        return self
