"""Runs programs on one library and records what they do. A script, for either library's Python.

Usage: observe.py PACKAGE PROGRAMS.json OUTCOMES.jsonl, in the folder of input files.
"""

import builtins
import gc
import hashlib
import json
import os
import shutil
import signal
import sys
import tarfile
import threading
import warnings
import zipfile
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

PATIENCE = {signal.ITIMER_PROF: 0.3, signal.ITIMER_REAL: 10}  # seconds of CPU, and on the clock
PROGRAMS_A_PROCESS = 50  # TorchData leaves polling threads behind, which slow all that follows


class Hang(BaseException):
    """The program did not end."""


def plain(item):
    """Return an item as JSON that keeps its types and order. Streams are read."""
    if isinstance(item, dict):
        return ["dict", *([plain(key), plain(value)] for key, value in item.items())]
    if isinstance(item, (list, tuple)):
        return [type(item).__name__, *map(plain, item)]
    if isinstance(inner := getattr(item, "file_obj", None), (tarfile.TarFile, zipfile.ZipFile)):
        return ["archive", *(inner.getnames() if hasattr(inner, "getnames") else inner.namelist())]
    if hasattr(item, "read"):
        return ["stream", repr(item.read())]
    return ["array", item.tolist()] if hasattr(item, "tolist") else repr(item)


def attempt(action):
    for timer, seconds in PATIENCE.items():
        signal.setitimer(timer, seconds)
    try:
        return action()
    except (Exception, Hang) as error:
        return {"error": [kind.__name__ for kind in type(error).__mro__], "message": str(error)[:150]}
    finally:
        for timer in PATIENCE:
            signal.setitimer(timer, 0)


def one_pass(pipe):
    items = []

    def read():
        for item in pipe:
            items.append(plain(item))

    return [items, attempt(read)]


def observe(program, names):
    """A program leaves its pipe in ``p``, or a list of pipes to be read one after another."""
    shutil.rmtree("out", ignore_errors=True)
    if failure := attempt(lambda: exec(program, names)):
        return {"build": failure}
    pipes = names["p"] if isinstance(names["p"], list) else [names["p"]]
    outcome = {"lengths": [attempt(lambda pipe=pipe: len(pipe)) for pipe in pipes]}
    for label in ("first pass", "second pass"):
        outcome[label] = []
        for pipe in pipes:
            outcome[label].append(one_pass(pipe))
            if outcome[label][-1][1]:
                return outcome
    files = sorted(path for path in Path("out").rglob("*") if path.is_file())
    return {**outcome, "written": [[str(path), repr(path.read_bytes())] for path in files]}


def vocabulary(package):
    """Return the names that programs use."""

    async def later(*values):
        return list(values)

    async def inverse(number):
        return 12 // number

    def in_order(pipe):  # a seed gives another order in each library
        return pipe.batch(10**6).flatmap(lambda items: sorted(items, key=lambda item: str(plain(item))))

    def digests(kind):
        files = (path for path in Path("in").rglob("*") if path.is_file())
        return {str(path): hashlib.new(kind, path.read_bytes()).hexdigest() for path in files}

    pipes = import_module(f"{package}.datapipes.iter")
    names = {name: getattr(pipes, name) for name in dir(pipes)}
    names.update(
        __builtins__=builtins,
        SequenceWrapper=import_module(f"{package}.datapipes.map").SequenceWrapper,
        SHA256=digests("sha256"),
        MD5=digests("md5"),
        os=os,
        later=later,
        inverse=inverse,
        in_order=in_order,
    )
    if package == "torchdata":
        names = {**vars(import_module("corrections")), **names}
    return names


def main(package, programs, outcomes):
    def interrupt(*_):
        raise Hang

    warnings.simplefilter("ignore")
    if package == "torchdata":  # its abandoned coroutines and dying threads print tracebacks
        sys.unraisablehook = threading.excepthook = lambda _: None
    signal.signal(signal.SIGALRM, interrupt)
    signal.signal(signal.SIGPROF, interrupt)
    if find_spec("torch"):  # collate would import it within a program, which would look like a hang
        import_module("torch.utils.data")
    names, texts = vocabulary(package), json.loads(Path(programs).read_text())
    gc.freeze()  # or a collection of all that torch has loaded would look like a hang
    with open(outcomes, "w") as results:
        for first in range(0, len(texts), PROGRAMS_A_PROCESS):
            if os.fork() == 0:
                for program in texts[first : first + PROGRAMS_A_PROCESS]:
                    print(json.dumps(observe(program, dict(names))), file=results, flush=True)
                os._exit(0)
            if os.wait()[1]:
                sys.exit(f"{package} crashed in one of the programs from number {first} on.")


if __name__ == "__main__":
    main(*sys.argv[1:])
