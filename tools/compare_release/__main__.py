"""Compare this tree with a release: the order, the release's checkpoints, and what hr.explain says."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from itertools import product
from pathlib import Path

from tools.compare_release import ROOT
from tools.compare_release.data import published
from tools.compare_release.observe import public_classes
from tools.compare_release.pipelines import draw

CHECKS = ["order", "samples", "resume", "explain"]
NOW_INDEXABLE = ("IoPathFileLister", "IoPathFileOpener", "ShardExpander")


class Runner:
    """Starts the processes that run pipelines, each in the folder that has the files."""

    def __init__(self, folder, environment):
        self.folder, self.environment = folder, environment
        self.used = set()  # the public pipe classes

    def observe(self, source, cache, seeds, world_size, checks=(), states=None):
        """Return what each process finds, by seed. There is one, or one for each of ``world_size`` real ranks."""
        scratch = Path(tempfile.mkdtemp(dir=self.folder))
        home, cache = self.folder / "home", self.folder / cache
        cache.mkdir(exist_ok=True)
        cache.rename(home)  # each cache is at the same place when it is used, since items may name its files
        environment = self.environment | {
            "PYTHONPATH": os.pathsep.join([str(source), str(ROOT)]),
            "HEADRACE_HOME": str(home),
            "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        }
        tasks, processes = [scratch / f"{rank}.json" for rank in range(world_size or 1)], []
        with ExitStack() as stack:
            for rank, path in enumerate(tasks):
                group = {"init_method": f"file://{scratch}/store", "rank": rank, "world_size": world_size}
                task = {"source": str(source), "seeds": seeds, "checks": checks, "states": states}
                path.write_text(json.dumps(task | {"group": world_size and group}))
                log = stack.enter_context(path.with_suffix(".log").open("w"))
                command = [sys.executable, "-m", "tools.compare_release.observe", path]
                processes.append(subprocess.Popen(command, cwd=self.folder, env=environment, stderr=log))
                stack.callback(processes[-1].kill)
            for process, path in zip(processes, tasks, strict=True):
                if process.wait():
                    sys.exit(
                        f"The run of {source} has failed:\n{path.with_suffix('.log').read_text()[-4000:]}"
                    )
        home.rename(cache)
        return [json.loads(path.read_text()) for path in tasks]

    def cases(self, release, tree, seeds, checks, world_size=None):
        """Yield the seed, the check, the case's name and both outcomes, for each case."""
        theirs = self.observe(release, "release's cache", seeds, world_size, checks)
        runs = []
        if fresh := [check for check in checks if check != "resume"]:
            runs.append((fresh, self.observe(tree, "tree's cache", seeds, world_size, fresh)))
        if "resume" in checks:
            states = {seed: found["states"] for seed, found in theirs[0].items()}
            runs.append((["resume"], self.observe(tree, "release's cache", seeds, world_size, states=states)))
        for compared, ours in runs:
            for rank, (old, new) in enumerate(zip(theirs, ours, strict=True)):
                where = f", on real rank {rank}" if world_size else ""
                for seed, check in product(old, compared):
                    for case, expected in old[seed][check].items():
                        yield int(seed), check, case + where, expected, new[seed][check][case]
        self.used.update(name for found in theirs[0].values() for name in found["used"])


def is_error(outcome):
    return isinstance(outcome, dict) and "error" in outcome


def is_now_indexable(refusal):
    return any(f".indexed() cannot follow {step}." in str(refusal) for step in NOW_INDEXABLE)


def difference(old, new, place=""):
    """Return where two outcomes first differ and how, or None. Errors may differ in their messages."""
    if old == new or (is_error(old) and is_error(new) and old["error"] == new["error"]):
        return None
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys() and not is_error(old):
        return next(filter(None, (difference(old[k], new[k], f"{place}[{k!r}]") for k in old)))
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return next(filter(None, (difference(old[k], new[k], f"{place}[{k}]") for k in range(len(old)))))
    return f"    release{place}: {old!s:.400}\n       tree{place}: {new!s:.400}"


def main():
    parser = argparse.ArgumentParser(prog="python -m tools.compare_release", description=__doc__)
    parser.add_argument("release", type=Path, help="the folder that holds the release's headrace package")
    parser.add_argument("--tree", type=Path, default=ROOT / "src", help="the same for the code under test")
    parser.add_argument("--pipelines", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0, help="that of the first pipeline; the others follow")
    parser.add_argument("--only", choices=CHECKS, action="append", help="may be given more than once")
    parser.add_argument("--ranks", action="store_true", help="also run each pipeline on 2 or 3 gloo ranks")
    options = parser.parse_args()
    recipes = [draw(seed) for seed in range(options.seed, options.seed + options.pipelines)]
    checks, sources = options.only or CHECKS, (options.release.resolve(), options.tree.resolve())
    jobs = {None: [recipe.seed for recipe in recipes]}
    for recipe in recipes if options.ranks and checks != ["explain"] else ():
        if "full sync" not in dict(recipe.steps):  # it would talk to the other ranks beside the loader
            jobs.setdefault(recipe.ranks.world_size, []).append(recipe.seed)

    compared, refused, different = Counter(), Counter(), Counter()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        with published(folder, with_s3=any(recipe.route == "s3" for recipe in recipes)) as environment:
            runner = Runner(folder, environment)
            for world_size, seeds in jobs.items():
                for seed, check, case, old, new in runner.cases(*sources, seeds, checks, world_size):
                    compared[check] += 1
                    refused[check] += is_error(old)
                    if is_error(old) and not is_error(new) and is_now_indexable(old):
                        continue
                    if found := difference(old, new):
                        different[check] += 1
                        print(f"{draw(seed)}\n  {check}, {case}\n{found}", flush=True)
    print("Never used:", ", ".join(sorted(public_classes().keys() - runner.used)) or "none")
    for check in checks:
        print(
            f"{check}: {different[check]} of {compared[check]} cases differ; the release refuses {refused[check]}"
        )
    return 1 if different else 0


if __name__ == "__main__":
    sys.exit(main())
