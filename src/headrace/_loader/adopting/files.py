"""Adopts files that were added or removed in the middle of a pass."""

from __future__ import annotations

from typing import Any

from headrace._core.graph import Graph, Node
from headrace._core.map_pipe import is_map_pipe
from headrace._core.selectors import fixed_seeds
from headrace._loader.adopting.earlier import Earlier, last_to_order, parsed, way_down
from headrace._loader.adopting.matching import OtherDataError, cannot_adopt, found_in
from headrace._loader.adopting.trial import Trial, cursor_on_trial, lane_has_ended, repeated_at
from headrace._loader.checkpoints.checkpoint import Checkpoint, decoded, encoded
from headrace._loader.checkpoints.summary import MOST_NAMED, Files, difference
from headrace._loader.listing import Listings, sources_of
from headrace._loader.sharding.planner import sharding_points
from headrace._pipes.combining.concat_zip import Concater
from headrace._pipes.combining.mix import Mixer
from headrace._pipes.shuffling.listings import is_permuted_whole
from headrace._pipes.shuffling.shuffle import Shuffler
from headrace._pipes.transforms.repeating import InMemoryCacheHolder

BETWEEN_EPOCHS = "Finish the epoch on the old data, and change it then"
_PUT_BACK = "Put the removed files back until the epoch has ended. Files can be added now"


def with_files_adopted(graph: Graph, listings: Listings, start: Checkpoint, kept: int) -> Checkpoint:
    """Return ``start`` with today's files, and with the old ones for the passes that it has begun.

    The first ``kept`` of the pipeline's sources are those that the checkpoint had.
    """
    saved, sources, found = Files.of(start.files), sources_of(graph), listings.of(graph)
    current = Files.of(listings.summary(graph))
    others, recorded = decoded(saved.names) if saved.names else (saved.digest, [])
    if others != listings.digest_of_others(graph, {number for number, _ in recorded}, kept):
        raise _not_recorded(saved, current)
    earlier, changed, removed = parsed(saved.earlier), list[Earlier](), set[str]()
    for number, roots in recorded:
        now = list(found.get(id(sources[number]), {}).values())
        if len(now) != len(roots):
            raise cannot_adopt(
                "a pattern or folder has no files any more, or the folders are others", "Keep a file in each"
            )
        old = [
            (stamp, found_in(each, names, sizes))
            for each, (stamp, names, sizes) in zip(now, roots, strict=True)
        ]
        if not any(type(at) is int for _, files in old for at in files) and any(files for _, files in old):
            raise cannot_adopt(
                "a source has none of its old files, as if it had been replaced or moved",
                "Keep the sources in their order, and put new ones last. To stop reading one, give it the weight 0",
                OtherDataError,
            )
        if old != [(each.stamp, list(range(len(each.names)))) for each in now]:
            changed.append(Earlier(number, None, old))
            removed |= changed[-1].removed()
            earlier = [_renumbered(each, changed[-1]) if each.source == number else each for each in earlier]
    for each in changed:
        _check_steps(graph, sources[each.source], bool(each.removed()))
    reached = _tried(graph, listings, start, earlier, changed, removed)
    for each in changed:
        if repeated_at(way_down(graph, sources[each.source])) is None:
            if not any(other.source == each.source for other in earlier):  # or that is this pass's listing
                earlier = [*earlier, each]
        elif reached[each.source]:
            earlier = [*earlier, each._replace(last=list(reached[each.source]))]
    if earlier and not current.names:
        raise _not_recorded(saved, current)
    return start._replace(files=current._replace(earlier=encoded(earlier) if earlier else "").text())


def _not_recorded(saved: Files, current: Files) -> Exception:
    return cannot_adopt(
        f"{difference(saved.summary, current.summary)}, and a checkpoint records only what hr.files and the other "
        f"listers find, up to {MOST_NAMED:,} files, and not a list in memory",
        f"{BETWEEN_EPOCHS}. If an earlier release wrote it, resume on the old files, and save another to adopt from",
        OtherDataError,
    )


def _renumbered(older: Earlier, change: Earlier) -> Earlier:
    """Return an older listing, whose numbers are those of the listing in ``change``, by today's numbers."""
    return older._replace(
        roots=[
            (stamp, [moved[at] if type(at) is int else at for at in files])
            for (stamp, files), (_, moved) in zip(older.roots, change.roots, strict=True)
        ]
    )


def _check_steps(graph: Graph, source: Node, lacks_files: bool) -> None:
    """Refuse the steps below a changed source that would not go by the old listing, or not come to the new one."""
    below = graph.steps_below(source)
    if id(source) in fixed_seeds(graph):
        raise cannot_adopt(
            "the items are split by position, so other files would move samples between the splits",
            "Split by a hash of each sample, or if a mix lies below the split, add the new files as its last source",
        )
    needs_trial = lacks_files or any(step._traits.ends == "never" for step in below)
    for step in below:
        is_opaque = step._traits.is_users or (
            len(step._inputs()) > 1 and not isinstance(step, (Mixer, Concater))
        )
        if (
            isinstance(step, InMemoryCacheHolder)
            or is_map_pipe(step)
            or step._foreign
            or step._traits.does == "lists"
            or (needs_trial and is_opaque)
        ):
            raise cannot_adopt(
                f"{type(step).__name__} lies below the files, and cannot follow the change", BETWEEN_EPOCHS
            )
    if needs_trial and way_down(graph, source)[-1] is not graph.root:
        raise cannot_adopt("several steps read the same files, as after a fork", BETWEEN_EPOCHS)


def _tried(
    graph: Graph,
    listings: Listings,
    start: Checkpoint,
    earlier: list[Earlier],
    changed: list[Earlier],
    removed: set[str],
) -> dict[int, tuple[int, ...]]:
    """Refuse if a lane needs a removed file. Return the last pass that any has begun over each endless source."""
    assert start.lanes is not None
    sources, slots = sources_of(graph), start.in_turn()
    endless = [
        each.source for each in changed if repeated_at(way_down(graph, sources[each.source])) is not None
    ]
    reached: dict[int, tuple[int, ...]] = dict.fromkeys(endless, ())
    if endless and len({slot.lane for slot in slots}) < start.lanes:
        raise lane_has_ended()
    if removed and any(slot.step > 1 for slot in slots):
        raise cannot_adopt("files have been removed, and several ranks take turns at one lane", _PUT_BACK)
    layouts: dict[object, Any] = {}
    for slot in slots if endless or removed else ():
        cursor = cursor_on_trial(graph, listings, start._replace(files=None), slot)
        cursor.run.layouts = layouts
        for each in (each for each in changed if each.removed()):
            _check_can_drop(cursor.graph, sources_of(cursor.graph)[each.source], start.lanes)
        if slot.mark is not None or slot.skip:
            trial = Trial(cursor, earlier + changed, [each.source for each in changed], removed)
            trial.run(slot)
            reached = {source: max(last, trial.reached(source)) for source, last in reached.items()}
    return reached


def _check_can_drop(lane: Graph, source: Node, lanes: int) -> None:
    """Refuse unless the files' order and their lanes are settled before anything looks at them."""
    last = last_to_order(lane, source)
    if lanes > 1 and id(last) not in sharding_points(lane)[1]:
        raise cannot_adopt(
            "files have been removed, and the lanes divide the items only after they are filtered, opened or read",
            _PUT_BACK,
        )
    if any(
        isinstance(step, Shuffler) and is_permuted_whole(step.datapipe) for step in way_down(lane, last)[1:]
    ):
        raise cannot_adopt(
            "files have been removed, and are shuffled after they are filtered or opened", _PUT_BACK
        )
