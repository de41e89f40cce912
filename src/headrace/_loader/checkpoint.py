"""The checkpoint format: plain JSON, with a version and the pipeline that it belongs to."""

from __future__ import annotations

from itertools import zip_longest
from typing import Any, NamedTuple

from headrace._core.errors import CheckpointError
from headrace._core.graph import Graph, describe
from headrace._core.marks import Mark
from headrace._core.seeds import derive

FORMAT = "headrace-checkpoint"
VERSION = 1
_STEPS_SPELLED_OUT = 40


class Position(NamedTuple):
    """A place in an epoch: ``skip`` items after ``mark``."""

    mark: Mark = None
    skip: int = 0


class Checkpoint(NamedTuple):
    seed: int
    epoch: int
    position: Position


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


def write(checkpoint: Checkpoint, steps: list[str]) -> dict[str, Any]:
    import json

    lanes = [checkpoint.position._asdict()]
    content = {"seed": checkpoint.seed, "epoch": checkpoint.epoch, "lanes": json.loads(json.dumps(lanes))}
    return {
        "format": FORMAT,
        "version": VERSION,
        "pipeline": list(steps),
        **content,
        "check": _check(content),
    }


def read(state: Any, steps: list[str]) -> Checkpoint:
    import json

    if not isinstance(state, dict) or state.get("format") != FORMAT:
        raise CheckpointError(
            f"This is not a headrace checkpoint: {repr(state)[:80]}. Pass what Loader.state_dict() returned."
        )
    if state.get("version") != VERSION:
        raise CheckpointError(
            f"The checkpoint has format version {state.get('version')!r}, but this headrace reads version "
            f"{VERSION}. Upgrade headrace."
        )
    content = {key: state.get(key) for key in ("seed", "epoch", "lanes")}
    if state.get("check") != _check(content) or not isinstance(state.get("pipeline"), (list, tuple)):
        raise CheckpointError("The checkpoint is damaged: its checksum does not match. Use an earlier one.")
    for saved, current in zip_longest(state["pipeline"], steps, fillvalue="nothing"):
        if saved != current:
            raise CheckpointError(
                f"The pipeline has changed since the checkpoint: where it had {saved}, it now has {current}. "
                "Build it as it was, or start afresh without the checkpoint."
            )
    (lane,) = json.loads(json.dumps(state["lanes"]))
    return Checkpoint(state["seed"], state["epoch"], Position(**lane))


def _check(content: dict[str, Any]) -> str:
    import json
    from zlib import crc32

    return f"{crc32(json.dumps(content, sort_keys=True, default=repr).encode()):08x}"
