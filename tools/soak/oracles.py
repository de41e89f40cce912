"""What must hold after a round. Each check raises a ``Finding``."""

import gzip
import json
import multiprocessing
import os
import re
from collections import Counter
from contextlib import suppress
from itertools import chain
from pathlib import Path

from headrace._cache.samples.logs import fault_in
from tools.soak.corpus import number_of
from tools.soak.scenario import Job
from tools.soak.stage import Stage

Log = list[tuple[int, list[int]]]
# The epoch, and for each rank of each group its tokens and its checkpoint's checksum. The tokens of an end are None.
Step = tuple[int, list[list[tuple[list[int] | None, str]]]]
_KEY = "[0-9a-f]{32}"
# All that the docs say stays. No name here begins with a dot or is a lock's.
_KEPT = re.compile(
    rf"(?:root/\w+/(?P<download>\w[^/]*)|home/v1/(?:downloads/{_KEY}/(?P<cached>\w[^/]*)"
    rf"|unpacked/{_KEY}/(?P<unpacked>\w+/\w[^/]*)|mapped/{_KEY}/(?P<mapped>\w[^/]*)|copies/(?P<copy>{_KEY})"
    rf"|samples/{_KEY}/(?P<samples>[\w-]+\.samples)"
    rf"|indexes/{_KEY}/(?P<index>(?:index|copy)-\w+)|(?:manifests|records|listings)/{_KEY}|copies/(?:ledger|locks))"
    r")(?<!\.headrace-lock)"
)


class Finding(Exception):
    pass


def check_samples(stage: Stage, job: Job, logs: list[Log], run: str) -> None:
    """The ranks' logs must together have each token of the corpus once an epoch."""
    expected = stage.corpus.expected(job)
    for epoch in range(job.epochs):
        given = Counter(token for log in logs for at, tokens in log if at == epoch for token in tokens)
        wrong = {"misread": given.keys() - expected, "lost": expected - given, "repeated": given - expected}
        for fault, tokens in wrong.items():
            if tokens:
                raise Finding(
                    f"{fault} samples in epoch {epoch} of {run}: {sorted(set(map(number_of, tokens)))}"
                )


def check_order(logs: list[Log], undisturbed: list[Log], run: str) -> None:
    if logs != undisturbed:
        raise Finding(f"another order in {run} than in the undisturbed run")


def check_steps(steps: list[Step], one_rank: Log, run: str) -> None:
    """A step on W ranks must take the next W items of one rank's order, and an epoch must leave fewer than W."""
    left: dict[int, list[list[int]]] = {}
    for epoch, tokens in one_rank:
        left.setdefault(epoch, []).append(tokens)
    for number, (epoch, groups) in enumerate(steps):
        where, items = f"at step {number} of {run}", [tokens for tokens, _ in groups[0]]
        if any(len({checksum for _, checksum in group}) > 1 for group in groups):
            raise Finding(f"ranks with different checkpoints {where}")
        if any([tokens for tokens, _ in group] != items for group in groups):
            raise Finding(f"groups with different items {where}")
        rest = left.pop(epoch, [])
        if None not in items:
            left[epoch] = rest[len(items) :]
            if sorted(chain(*items)) != sorted(chain(*rest[: len(items)])):
                raise Finding(f"other items than in the order of one rank {where}")
        elif any(items) or len(rest) >= len(items):
            raise Finding(f"an early end of epoch {epoch} {where}")
    if left:
        raise Finding(f"no end of epoch {min(left)} in {run}")


def check_cache(stage: Stage) -> None:
    """Every file that has its final name must have the right bytes, whether or not a run has read it."""
    copied = 0
    for path in _files(stage.shared):
        name = path.relative_to(stage.shared).as_posix()
        if (kept := _KEPT.fullmatch(name)) and (kind := kept.lastgroup):
            if not _is_right(stage, kind, name):
                raise Finding(f"wrong cache file {name}")
            copied += path.stat().st_size if kind == "copy" else 0
    if copied > (stage.corpus.cache_limit or copied):
        raise Finding(f"copies of {copied:,} bytes, with a limit of {stage.corpus.cache_limit:,}")


def _is_right(stage: Stage, kind: str, name: str) -> bool:
    published, content = stage.corpus.published, (stage.shared / name).read_bytes()
    if kind == "copy":
        return content[512:] == published["/".join(json.loads(content[:512])["name"].split("/")[-2:])]
    if kind == "samples":  # what they hold is checked by the clean run, which reads them
        return fault_in(str((stage.shared / name).parent)) is None
    if kind == "index":
        body, facts = _unsealed(content)
        if "/copy-" in name:
            shard = published[f"plain/{os.path.basename(facts['source'])}"]
            return body == (shard if name.endswith("-0") else gzip.decompress(shard))
        # Its key has the path of a file outside the cache, so its like is found by the file's name.
        others = (
            _unsealed(path.read_bytes()) for path in stage.undisturbed.glob("home/v1/indexes/*/index-*")
        )
        return (body, Path(facts["source"]).name) in (
            (each, Path(about["source"]).name) for each, about in others
        )
    if kind == "unpacked":
        return content == published[name.split("/", 4)[4]]
    if kind == "download":
        return content == published[name.removeprefix("root/")]
    base = os.path.basename(name)
    if kind == "mapped":
        return content == (b"wen" if base == "new.txt" else published[f"plain/{base}"])
    return content in (published.get(f"plain/{base}"), published.get(f"reversed/{base}"))


def _unsealed(content: bytes) -> tuple[bytes, dict]:
    end = len(content) - 24
    start = end - int.from_bytes(content[end : end + 8], "little")
    return content[:start], json.loads(content[start:end])


def check_no_leftovers(stage: Stage) -> None:
    left = [
        path
        for path in _files(stage.shared)
        if not _KEPT.fullmatch(path.relative_to(stage.shared).as_posix())
    ]
    left += [path for path in stage.shared.rglob(".*") if path.is_dir()]
    if left:
        raise Finding(f"leftover files: {', '.join(str(path.relative_to(stage.shared)) for path in left)}")


# Python prints this, before any of headrace runs, in a spawned process whose parent was killed while starting it.
_ORPHAN = re.compile(
    rb'Traceback.*\n  File "<string>".*\n(?:  File ".*multiprocessing/spawn.py".*\n|    .*\n)+'
    rb"EOFError: Ran out of input\n"
)


def check_silence(stage: Stage) -> None:
    """An error in a thread or a finalizer, or a warning, shows only here."""
    if _ORPHAN.sub(b"", stage.output.read_bytes()):
        raise Finding("unexpected output")


def check_nothing_held() -> None:
    """For a trainer that has closed its loader."""
    if workers := multiprocessing.active_children():
        raise Finding(f"leftover processes after close(): {workers}")
    if segments := shared_memory():
        raise Finding(f"leftover shared memory: {segments}")


def shared_memory() -> list[str]:
    held = Path("/proc/self/maps").read_text()
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            held += f"\n{os.readlink(f'/proc/self/fd/{descriptor}')}"
    return re.findall(r"/memfd:.*|/dev/shm/.*", held)


def _files(folder: Path) -> list[Path]:
    return sorted(Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
