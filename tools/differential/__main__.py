"""Usage: python -m tools.differential --torchdata PYTHON [--pipelines N] [--seed N]"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from random import Random

from tools.differential.differences import DIFFERENCES, agree, corrected_programs
from tools.differential.inputs import write_inputs
from tools.differential.programs import program

OBSERVE = Path(__file__).with_name("observe.py").absolute()
ONLY_LOOPBACK = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def outcomes(python, package, programs, folder):
    """Run the programs in a process that has no network."""
    (folder / "programs.json").write_text(json.dumps(programs))
    isolate = ONLY_LOOPBACK if os.geteuid() == 0 else ["unshare", "--map-root-user", *ONLY_LOOPBACK]
    subprocess.run(
        [*isolate, python, OBSERVE, package, "programs.json", "outcomes.jsonl"], cwd=folder, check=True
    )
    return list(map(json.loads, (folder / "outcomes.jsonl").read_text().splitlines()))


def compare(torchdata, programs, folder):
    """Yield each program, the differences that explain it (None if none do), and both outcomes."""
    ours = outcomes(sys.executable, "headrace", programs, folder)
    theirs = outcomes(torchdata, "torchdata", programs, folder)
    attempts = [
        [] if agree(new, old) else corrected_programs(text)
        for text, new, old in zip(programs, ours, theirs, strict=True)
    ]
    texts = [text for each in attempts for _, text in each]
    corrected = dict(zip(texts, outcomes(torchdata, "torchdata", texts, folder), strict=True))
    for text, new, old, each in zip(programs, ours, theirs, attempts, strict=True):
        explanations = (names for names, changed in each if agree(new, corrected[changed]))
        yield text, () if agree(new, old) else next(explanations, None), new, old


def show(text, ours, theirs):
    print(f"\n{text}")
    part = next(part for part in {**theirs, **ours} if not agree(ours.get(part), theirs.get(part)))
    for library, outcome in (("headrace", ours), ("torchdata", theirs)):
        print(f"  {library}, {part}: {json.dumps(outcome.get(part), ensure_ascii=False):.600}")


def main():
    parser = argparse.ArgumentParser(prog="python -m tools.differential")
    parser.add_argument("--torchdata", required=True, metavar="PYTHON", help="one that has torchdata 0.9.0")
    parser.add_argument("--pipelines", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--show", type=int, default=5, help="how many unexplained pipelines to print")
    options = parser.parse_args()
    random, programs = Random(options.seed), {}
    while len(programs) < options.pipelines:
        programs[program(random)] = None
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder), Random(options.seed))
        results = list(compare(os.path.abspath(options.torchdata), list(programs), Path(folder)))

    unexplained = [(text, ours, theirs) for text, names, ours, theirs in results if names is None]
    for result in sorted(unexplained, key=lambda result: result[0].count("\n"))[: options.show]:
        show(*result)
    equal = [ours for _, names, ours, _ in results if names == ()]
    counts = Counter(name for _, names, _, _ in results for name in names or ())
    print(f"\n{len(results)} pipelines, seed {options.seed}")
    print(f"{len(equal):6} equal ({sum('written' not in ours for ours in equal)} of them end in an error)")
    print(f"{len(results) - len(equal) - len(unexplained):6} equal after one or more documented differences")
    for name in DIFFERENCES:
        print(f"{counts[name]:12} {name}")
    print(f"{len(unexplained):6} unexplained")
    return 1 if unexplained else 0


if __name__ == "__main__":
    sys.exit(main())
