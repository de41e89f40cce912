"""Resuming a lane whose mixes have other weights than at the checkpoint.

A step that lags keeps an old mark of the mix, which cannot tell of a later change. So the history of the
weights stands beside the whole pipeline's mark: such a lane's mark is ``(mark, {"mixes": histories})``.
"""

from __future__ import annotations

from typing import Any

from headrace._core.cursor import Cursor
from headrace._core.errors import CheckpointError
from headrace._core.graph import Graph
from headrace._core.marks import Mark, replay
from headrace._loader.slots import Slot
from headrace._pipes.combining.mix import Mixer
from headrace._pipes.combining.mix_history import WeightHistory


def mixes_of(graph: Graph) -> list[Any]:
    return [step for step in graph.nodes() if isinstance(step, Mixer)]


def histories_in(slot: Slot) -> list[WeightHistory]:
    return [] if slot.mark is None else [WeightHistory(**saved) for saved in slot.mark[1]["mixes"]]


class Mixes:
    """The mixes in one lane. Only a ``Loader`` lets weights change, so other runs have none."""

    def __init__(self, cursor: Cursor, may_reweight: bool) -> None:
        self._run = cursor.run
        self._mixers = mixes_of(self._run.graph) if may_reweight and not self._run.keeps_set_seed else []

    def __bool__(self) -> bool:
        return bool(self._mixers)

    def beside(self, mark: Mark) -> Mark:
        """Return the lane's mark, given the pipeline's."""
        if not self._mixers:
            return mark
        return mark, {"mixes": [self._run.histories[mixer].save() for mixer in self._mixers]}

    def restore(self, cursor: Cursor, slot: Slot) -> Slot:
        """Set ``cursor`` to go on from ``slot``. Return the slot that says so, with the weights from now on."""
        histories = histories_in(slot)
        if slot.mark is not None:
            cursor.saved = slot.mark[0]
        # Also for the mixes inside a source that has been added
        histories += [
            WeightHistory.starting_with(mixer._shares()) for mixer in self._mixers[len(histories) :]
        ]
        self._run.histories = known = dict(zip(self._mixers, histories, strict=True))
        if changed := [mixer for mixer in known if known[mixer].latest != mixer._shares()]:
            check_can_change(self._run.graph, changed, slot)
            if slot.skip:
                cursor.saved = self._mark_after(cursor, slot.skip)
            slot = Slot(slot.lane)  # what a worker had read ahead no longer comes
            self._run.histories = {mixer: known[mixer].going_on_with(mixer._shares()) for mixer in known}
        cursor.save = lambda: cursor.saved
        return slot._replace(mark=self.beside(cursor.saved))

    def _mark_after(self, cursor: Cursor, count: int) -> Mark:
        """Return the mark ``count`` items on. It takes a pass of its own, so that no thread sees weights change."""
        trial = Cursor(cursor.pipe, self._run, cursor.saved)
        try:
            items = trial.start()
            replay(items, count, "the pipeline")
            return trial.whole_mark()
        finally:
            items = iter(())  # ends its threads
            self._run.shared.clear()


def check_can_change(graph: Graph, mixers: list[Mixer[Any]], slot: Slot) -> None:
    """Refuse where the same draws are made elsewhere too, with no way to agree on when they change."""
    from headrace._pipes.transforms.repeating import InMemoryCacheHolder

    below = graph.steps_below(*mixers)
    if slot.step > 1:
        why = "several ranks share a lane. To avoid that, choose lanes that each world size divides"
    elif any(getattr(step, "num_of_instances", 1) > 1 for step in below):
        why = "the items are divided among lanes below the mix. To avoid that, shard each of its sources"
    elif any(isinstance(step, InMemoryCacheHolder) for step in below):
        why = "in_memory_cache repeats the mix. To avoid that, cache each of its sources"
    else:
        return
    raise CheckpointError(
        f"The weights of a mix have changed since the checkpoint, which would lose and repeat items: {why}. "
        "Go on with the old weights, and change them between epochs."
    )
