"""One round: an undisturbed run, the storm, and a clean run on what the storm left."""

import faulthandler
import os
import signal
import sys
import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from pprint import pformat

from tools.soak import oracles, processes
from tools.soak.oracles import Finding
from tools.soak.scenario import Life, Scenario
from tools.soak.site import serve
from tools.soak.stage import Stage
from tools.soak.trainer import LOST_A_WORKER, log_name, run_calmly, run_last, train
from tools.soak.tuning import count_work, tune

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
    faulthandler.register(signal.SIGUSR1)
    processes.adopt_orphans()
    tune(stage)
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
        self._run_alone("the undisturbed run", run_calmly, stage, stage.undisturbed)
        self._check_logs(stage.undisturbed.name)
        stage.storm.touch()
        self._storm()
        self._wait_for_orphans()
        stage.storm.unlink()
        self._check_logs("storm")
        oracles.check_cache(stage)
        self._run_alone("the clean run", run_last, stage)
        self._check_logs(stage.shared.name)
        oracles.check_cache(stage)
        oracles.check_no_leftovers(stage)
        oracles.check_silence(stage)

    def _storm(self) -> None:
        stage = self._stage
        running: dict[int, tuple[int, int, tuple[Life, ...]]] = {}
        due: dict[int, float] = {}

        def start(number: int, rank: int, lives: tuple[Life, ...]) -> None:
            job, name = stage.scenario.jobs[number], log_name("storm", number, rank)
            pid = processes.fork(train, stage, job, rank, lives[0], stage.shared, name)
            running[pid] = number, rank, lives
            if (kill := lives[0].kill) and kill.phase == "clock":
                due[pid] = time.monotonic() + kill.delay

        for number, job in enumerate(stage.scenario.jobs):
            for rank, lives in enumerate(job.lives):
                start(number, rank, lives)
        for _ in self._ticks("hang in the storm"):
            for pid, status in processes.ended():
                due.pop(pid, None)
                if pid in running:
                    number, rank, lives = running.pop(pid)
                    if status and not (lives[0].kill and status in (-signal.SIGKILL, LOST_A_WORKER)):
                        raise Finding(f"error in job {number}, rank {rank}: status {status} with {lives[0]}")
                    if status:
                        start(number, rank, lives[1:])
            for pid in [pid for pid, moment in due.items() if moment < time.monotonic()]:
                stage.count("kills of trainers", "from outside")
                os.kill(pid, signal.SIGKILL)
                del due[pid]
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
            oracles.check_samples(stage, job, logs, f"{run}-job{number}")
            oracles.check_order(logs, undisturbed, f"{run}-job{number}")
