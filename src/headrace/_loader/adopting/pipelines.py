"""Decides whether a checkpoint can be adopted, and by which rules: between passes, or in the middle of one."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from headrace._core.graph import Graph
from headrace._core.map_pipe import reads_an_index
from headrace._loader.adopting.files import BETWEEN_EPOCHS, with_files_adopted
from headrace._loader.adopting.matching import cannot_adopt
from headrace._loader.adopting.sources import grown_mix, with_sources_added
from headrace._loader.checkpoints import state as stored
from headrace._loader.checkpoints.checkpoint import Checkpoint
from headrace._loader.listing import Listings, sources_of
from headrace._pipes.combining.mix import Mixer
from headrace._pipes.sources.iterable_wrapper import IterableWrapper

_LENGTH = re.compile(r"\blength=\d+")  # the steps on an index describe themselves by its length


def steps_to_accept(graph: Graph, state: Any, steps: list[str]) -> list[str]:
    """Return the checkpoint's steps if the pipeline's first differ from them in its data, and else ``steps``."""
    saved = stored.read_alone(state)[0]
    return saved if _changed_data(graph, saved, steps) is not None else steps


def _changed_data(graph: Graph, saved: Sequence[str], steps: Sequence[str]) -> Any:
    """Return the mix, index or list at which two fingerprints first differ, if it is one of those."""
    place = next((at for at, (old, new) in enumerate(zip(saved, steps, strict=False)) if old != new), None)
    if place is None:
        return None
    step = graph.nodes()[place]
    (old, _, _), (new, _, _) = saved[place].partition(" of steps "), steps[place].partition(" of steps ")
    if isinstance(step, Mixer):
        return step if old == new else None
    mixes = [each for each in graph.steps_below(step) if isinstance(each, Mixer)]
    has_other_length = _LENGTH.sub("", old) == _LENGTH.sub("", new) and reads_an_index(Graph(step))
    is_data = step._traits.is_index or isinstance(step, IterableWrapper) or has_other_length
    if is_data and old.partition("(")[0] == new.partition("(")[0]:
        return step
    return mixes[-1] if mixes else None


def adopted(graph: Graph, start: Checkpoint, saved_steps: list[str]) -> Checkpoint:
    """Return the checkpoint from which this pipeline goes on with the files that there are now."""
    steps, listings = stored.fingerprint(graph), Listings()
    changed = _changed_data(graph, saved_steps, steps)
    if changed is None and (start.files is None or listings.is_summed_up_by(graph, start.files)):
        return start
    if start.rank is not None:
        raise cannot_adopt(
            "this checkpoint holds one rank's place, and the others may be further on",
            "Pass a list of the checkpoints of all the ranks",
        )
    if start.marks is None and not start.position:
        return start._replace(files=None, sharding=None)
    if start.order < 2:
        raise cannot_adopt("an earlier release began this run", BETWEEN_EPOCHS)
    start = start.with_each_slot(lambda slot: slot._replace(known=None))  # what was read ahead may differ
    kept = len(sources_of(graph))
    if changed is not None or start.position is not None:
        if start.position is not None or (growth := grown_mix(graph, saved_steps)) is None:
            raise _other_data(changed)
        start, kept = with_sources_added(graph, listings, start, growth), growth.sources
    return with_files_adopted(graph, listings, start, kept)


def _other_data(step: Any) -> Exception:
    if isinstance(step, Mixer):
        return cannot_adopt(
            "a mix has other sources, and the seeds of this epoch rest on their places",
            "Keep the old sources as they were, with the weight 0 for those that should stop, and put new ones "
            "after them, in the pipeline's last mix. Between epochs, the sources may change in any way",
        )
    return cannot_adopt(
        "an index or a list in memory has other items, and the order of this epoch rests on their number",
        f"{BETWEEN_EPOCHS}, or if the pipe has a mix, add the new data as its last source",
    )
