"""Fuzz one parser with atheris: ``python -m tools.fuzz TARGET --seconds N``."""

import argparse
import sys
import tempfile
from pathlib import Path
from random import Random

import atheris

ROOT = Path(__file__).parents[2]
LONGEST_INPUT = 16 << 10


def main() -> None:
    from tools.fuzz.target import MODULES, load

    parser = argparse.ArgumentParser(prog="python -m tools.fuzz", description=__doc__)
    parser.add_argument("target", choices=MODULES)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "headrace-fuzz"))
    parser.add_argument("--replay", type=Path, metavar="FILE", help="check this one input")
    options = parser.parse_args()
    target = load(options.target)
    if options.replay:
        print("compared" if target.check(options.replay.read_bytes()) else "refused, or no reference")
        return
    corpus = options.folder / options.target
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds()):
        target.check(seed)  # loads the lazy modules: libFuzzer wants its counters before it starts
        (corpus / f"seed-{number}").write_bytes(seed)

    def mutate(data: bytes, most: int, seed: int) -> bytes:
        mutated, random = atheris.Mutate(data, most), Random(seed)
        return target.reshape(mutated, data, random)[:most] if random.random() < 0.8 else mutated

    flags = {
        "max_total_time": options.seconds,
        "max_len": LONGEST_INPUT,
        "timeout": 20,
        "rss_limit_mb": 1024,
        "artifact_prefix": f"{corpus}-",
        "print_final_stats": 1,
    }
    arguments = [sys.argv[0], str(corpus), *(f"-{name}={value}" for name, value in flags.items())]
    atheris.Setup(arguments, lambda data: target.check(data) and None, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    sys.path.append(str(ROOT / "tests"))  # for the writers in tests/support
    with atheris.instrument_imports(include=["headrace"]):
        main()
