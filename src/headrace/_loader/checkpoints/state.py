"""The stored form of a checkpoint: a flat dict of plain values, with a version, a checksum and its pipeline.

Its keys are always the same, because ``torch.distributed.checkpoint`` loads into those of a fresh one.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import zip_longest
from math import inf
from typing import Any

from headrace._core.cursor import ORDER
from headrace._core.errors import CheckpointError, HeadraceError, other_version
from headrace._core.graph import Graph, describe
from headrace._core.seeds import derive
from headrace._loader.checkpoints.checkpoint import Checkpoint, Queue, decoded
from headrace._loader.checkpoints.summary import Files
from headrace._loader.slots import Slot

FORMAT = "headrace-checkpoint"
# Versions 1, by lanes, and 2, by position, hold one rank's place. They are only read.
_FIELDS = {
    1: ("seed", "epoch", "lanes", "rank", "world_size", "sharding", "slots", "repeating", "steps"),
    2: ("seed", "epoch", "rank", "world_size", "position"),
    3: ("pipeline", *Checkpoint._fields),
}
_STEPS_SPELLED_OUT = 40
_MOST_LANES = 1 << 24  # far more than can run


def fingerprint(graph: Graph) -> list[str]:
    """Describe each step and which steps feed it, readably, so that a refusal can say what changed."""
    entries = graph.scan()
    steps = []
    for place, (node, _, sources) in enumerate(entries.values()):
        inputs = [entries[id(source)].name[-1] for source in sources]
        steps.append(describe(node) + ("" if inputs in ([], [place + 1]) else f" of steps {inputs}"))
    if rest := steps[_STEPS_SPELLED_OUT:]:
        steps[_STEPS_SPELLED_OUT:] = [f"{len(rest)} more steps, with digest {derive(*rest):016x}"]
    return [step if len(step) <= 200 else f"{step[:180]}...{derive(step):016x}" for step in steps]


def first_difference(saved_steps: Sequence[str], steps: Sequence[str]) -> tuple[str, str] | None:
    """Return the first saved and current step of two fingerprints that differ."""
    pairs = zip_longest(saved_steps, steps, fillvalue="nothing")
    return next(((saved, current) for saved, current in pairs if saved != current), None)


def write(checkpoint: Checkpoint, steps: list[str]) -> dict[str, Any]:
    import json

    content = checkpoint._asdict() | {
        "pipeline": json.dumps(steps, separators=(",", ":")),
        "sharding": json.dumps(checkpoint.sharding),
    }
    return {
        "format": FORMAT,
        "version": 3,
        **content,
        "marks": _signed(checkpoint.marks),
        "check": _checksum(content),
    }


def read(state: Any, steps: list[str], resizable: int = 0) -> Checkpoint:
    """Return the checkpoint of a pipeline with these steps. The first ``resizable`` may have another batch size."""
    saved_steps, found = read_alone(state)
    pair = [
        _without_batch_sizes(each, 0 if found.position is None else resizable)
        for each in (saved_steps, steps)
    ]
    if changed := first_difference(*pair):
        raise CheckpointError(
            f"The pipeline has changed since the checkpoint: where it had {changed[0]}, it now has {changed[1]}. "
            "Build it as it was, or start afresh without the checkpoint. If only its data or the sources of a mix "
            "have changed, try load_state_dict(state, adopt_changes=True)."
        )
    return found


def read_alone(state: Any) -> tuple[list[str], Checkpoint]:
    """Return the fingerprint and the checkpoint, with no pipeline to compare them with."""
    if not isinstance(state, dict) or state.get("format") != FORMAT:
        advice = " Read a saved one with json.load first." if isinstance(state, (str, bytes)) else ""
        raise CheckpointError(
            f"This is not a headrace checkpoint: {state!r:.80}. Pass what Loader.state_dict() returned.{advice}"
        )
    if state.get("version") not in list(_FIELDS):
        raise other_version("checkpoint", state.get("version"), max(_FIELDS))
    with reporting_damage():
        saved_steps, found = _parsed(state)
        _check_numbers(found)
        if not all(isinstance(step, str) for step in saved_steps):
            raise ValueError("its steps are no text")
    return saved_steps, found


@contextmanager
def reporting_damage(what: object = "The checkpoint") -> Iterator[None]:
    """Turn the errors that a missing or malformed field causes into a ``CheckpointError``."""
    try:
        yield
    except HeadraceError:
        raise
    except (TypeError, ValueError, LookupError, ArithmeticError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise CheckpointError(f"{what} is damaged: {cause}. Use an earlier one.") from error


def check_counts(*counts: object) -> None:
    """Raise a ``ValueError`` unless these are whole numbers from 0 up."""
    _within(0, sys.maxsize, *counts)


def _without_batch_sizes(steps: list[str], count: int) -> list[str]:
    return [*(re.sub(r"\(batch_size=\d+, ", "(", step) for step in steps[:count]), *steps[count:]]


def _parsed(state: dict[str, Any]) -> tuple[list[str], Checkpoint]:
    import json

    content: dict[str, Any] = {key: state.get(key) for key in _FIELDS[state["version"]]}
    if (signed := content.get("marks")) is not None:
        content["marks"] = signed.partition(" ")[2]
    if state.get("check") != _checksum(content) or signed != _signed(content.get("marks")):
        raise CheckpointError("The checkpoint is damaged: its checksum does not match. Use an earlier one.")
    if state["version"] == 3:
        steps, sharding = json.loads(content.pop("pipeline")), json.loads(content.pop("sharding"))
        found = Checkpoint(**content)
    else:
        steps, sharding = state.get("pipeline"), content.pop("sharding", None)
        found = _migrated(content)
    if not isinstance(steps, (list, tuple)):
        raise ValueError("it names no pipeline")
    return list(steps), found._replace(sharding=None if sharding is None else list(map(tuple, sharding)))


def _migrated(content: dict[str, Any]) -> Checkpoint:
    slots, repeating = content.pop("slots", None), content.pop("repeating", False)
    rank, world_size = content["rank"], content["world_size"]
    _within(0, world_size, rank)
    check_counts(content.get("position", 0))
    _within(-inf, inf, content["seed"], content.setdefault("lanes", world_size))
    found = Checkpoint(**content, passes=content["epoch"], order=1)
    if slots is not None:
        found = found.with_queues({rank: Queue([Slot(*slot) for slot in slots], repeating)}, world_size)
    return found


def _check_numbers(found: Checkpoint) -> None:
    """Refuse numbers that are out of range. A right checksum does not show that a ``Loader`` wrote them."""
    if found.order > ORDER:
        raise other_version("checkpoint's order", found.order, ORDER)
    if found.marks is not None or found.seed is not None:
        _within(-inf, inf, found.seed)
    if found.marks is not None or found.lanes is not None:
        _within(1, _MOST_LANES, found.lanes)
    _within(1, _MOST_LANES, found.world_size, found.order)
    _within(0, found.world_size, found.rank or 0)
    check_counts(found.epoch, found.steps, found.passes, found.turns, found.ring, found.position or 0)
    _within(-1, sys.maxsize, *(place for edge in found.sharding or () for place in edge))
    if not isinstance(found.files or "", str):
        raise ValueError("its list of files is no text")
    for part in filter(None, Files.of(found.files)[1:]):
        decoded(part)
    queues = found.queues()
    ranks = [0] if found.ring else range(found.world_size) if found.rank is None else [found.rank]
    if found.marks is not None and (len(queues) != len(ranks) or list(queues) != list(ranks)):
        raise ValueError("it lacks a rank's place")
    for lane, step, skip, _, known in (slot for queue in queues.values() for slot in queue.slots):
        count, _ = (0, None) if known is None else known
        _within(0, found.lanes or 0, lane)
        _within(1, sys.maxsize, step)
        check_counts(skip, count)


def _within(least: float, stop: float, *numbers: object) -> None:
    for number in numbers:
        if type(number) is not int or not least <= number < stop:
            raise ValueError(f"{number!r:.40} is out of place")


def _checksum(content: dict[str, Any]) -> str:
    import json

    if "marks" in content:
        content = content | {"marks": content["marks"] is not None}
    if isinstance(content.get("files"), str):  # its other parts are long, and have checksums of their own
        summary, *parts = Files.of(content["files"])
        content = content | {"files": f"{summary}{'+' * sum(map(bool, parts))}"}
    return _crc(json.dumps(content, sort_keys=True, default=repr))


@lru_cache(1)  # they are long, and seldom change
def _signed(marks: str | None) -> str | None:
    """Return the marks after a checksum of their own.

    The groups of a mesh may describe one place by different marks, and ``torch.distributed.checkpoint`` takes
    each value from any rank.
    """
    return None if marks is None else f"{_crc(marks)} {marks}"


def _crc(text: str) -> str:
    from zlib import crc32

    return f"{crc32(text.encode()):08x}"
