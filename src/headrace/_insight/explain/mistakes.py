"""Finds the usual mistakes in a pipeline, each with its remedy. When in doubt, a check stays silent."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from headrace._insight.explain.costs import UNLIMITED, replay_of
from headrace._insight.explain.division import Point, by_index, repeated_steps
from headrace._insight.explain.peeking import Peek
from headrace._insight.steps import (
    Step,
    chain_above,
    decodes,
    is_buffer_shuffle,
    is_costly,
    is_reader,
    is_shuffle,
    is_stored,
)
from headrace._insight.words import plural
from headrace._pipes.batching.batch import UnBatcher
from headrace._pipes.batching.bucketing import MaxTokenBucketizer
from headrace._pipes.combining.interleave import Interleaver
from headrace._pipes.media.decode import SampleDecoder
from headrace._pipes.media.decode_image import ImageDecoder
from headrace._pipes.transforms.numbering import Header

_SMALL_BUFFER = 100  # so few decoded samples take little memory


class Mistake(NamedTuple):
    kind: str
    step: Step | None
    message: str


def in_steps(peek: Peek) -> Iterator[Mistake]:
    for step, error in peek.missing.items():
        yield Mistake("missing-files", step, f"{step} will fail: {error}")
    for step in peek.steps:
        if is_buffer_shuffle(step):
            yield from _of_shuffle(step, peek)
        elif is_reader(step) and _is_never_shuffled(step, peek):
            yield Mistake(
                "never-shuffled",
                step,
                f"{step} seems to read training shards, but nothing shuffles them, so every epoch has the same "
                "order. Add .shuffle() on the files, and again on the samples.",
            )
        # Above a reader it gives only files, which are soon passed over.
        elif step.traits.is_users and replay_of(step, peek) and not any(map(is_reader, step.below())):
            remedy = "Give it state_dict and load_state_dict, or use .map, .filter or .flatmap in its place."
            if getattr(step.pipe, "_is_torchs_own", False):
                remedy = "Use headrace's step in place of torch's."
            yield Mistake("replays-epoch", step, f"A resume will run {step} over the epoch so far. {remedy}")


def _is_never_shuffled(reader: Step, peek: Peek) -> bool:
    """Say whether it reads several files with "train" in their names, and nothing shuffles them."""
    others = *reader.above(), *reader.below()
    if _files_read(reader, peek) < 2 or any(is_shuffle(step) or step.traits.is_users for step in others):
        return False
    return all("train" in os.path.basename(name) for name in peek.files(reader.inputs[0]) or ())


def _of_shuffle(shuffle: Step, peek: Peek) -> Iterator[Mistake]:
    size, above = shuffle.pipe.buffer_size, list(chain_above(shuffle))
    movable = list(takewhile(lambda s: s.traits.does in ("maps", "filters", "prefetches", "shards"), above))
    decoder = next(filter(decodes, movable), None) if size > _SMALL_BUFFER else None
    per_sample = takewhile(lambda s: s in movable or s.traits.itemwise, above)
    if decoder := next((s for s in per_sample if isinstance(s.pipe, (SampleDecoder, ImageDecoder))), decoder):
        yield Mistake(
            "decoding-above-shuffle",
            decoder,
            f"{decoder} seems to decode, and is above {shuffle}, whose buffer then holds decoded samples, "
            "and decodes them again at a resume. Move it below the shuffle.",
        )
    source = next(iter(above[len(movable) :]), None)
    if source is not None and source.traits.does == "batches" and not any(map(_reorders, source.above())):
        yield Mistake(
            "shuffle-below-batch",
            shuffle,
            f"{shuffle} is below {source}, so it reorders whole batches, and each has the same samples in "
            "every epoch. Shuffle above the batch.",
        )
    joiner = next((step for step in shuffle.below() if step.traits.joins == "members"), None)
    between = takewhile(lambda step: step is not joiner, shuffle.below())
    if joiner and any("members" in s.traits.makes for s in above) and not any(map(is_reader, between)):
        yield Mistake(
            "shuffle-above-webdataset",
            shuffle,
            f"{shuffle} parts the members that {joiner} must find side by side. Move it below that step.",
        )
    elif size < UNLIMITED:
        yield from _of_file_order(shuffle, peek)


def _reorders(step: Step) -> bool:
    is_mix = step.traits.random and step.traits.combines == "all"
    return is_shuffle(step) or is_mix or isinstance(step.pipe, UnBatcher)  # as in bucketbatch


def _of_file_order(shuffle: Step, peek: Peek) -> Iterator[Mistake]:
    # Not through a zip or a join, whose inputs must stay in step, nor past a nearer shuffle.
    waiting = [(source, 1) for source in shuffle.inputs]
    for step, at_once in waiting:
        count = _files_read(step, peek) if is_reader(step) else 0
        if count > at_once and not any(map(is_shuffle, step.above())):
            yield Mistake(
                "files-not-shuffled",
                step,
                f"{step} reads its {count:,} files in the same order in every epoch, and {shuffle} mixes only "
                f"items that are about {shuffle.pipe.buffer_size:,} apart. Add .shuffle() on the files too.",
            )
        if not is_shuffle(step) and (len(step.inputs) == 1 or step.traits.combines == "all"):
            at_once = step.pipe.n if isinstance(step.pipe, Interleaver) else at_once
            waiting += [(each, at_once) for each in step.inputs if (each, at_once) not in waiting]


def _files_read(reader: Step, peek: Peek) -> int:
    """Return how many files it reads, or 0 if that is unknown or a ready dataset chooses them."""
    if not reader.inputs or any(step.traits.is_dataset for step in reader.above()):
        return 0
    return len(peek.files(reader.inputs[0]) or ())


def in_division(peek: Peek, points: list[Point], lanes: int) -> Iterator[Mistake]:
    """Yield the mistakes in sharding. With one lane, only the user's own sharding filters are checked."""
    repeated = repeated_steps(peek.steps, points)
    for point in points:
        if lanes == 1 and not point.is_users:
            continue
        above = [
            step for step in (point.after, *point.after.above()) if step in repeated and not is_stored(step)
        ]
        bucketizer = next((step for step in above if isinstance(step.pipe, MaxTokenBucketizer)), None)
        if bucketizer and not point.is_users:
            yield Mistake(
                "bucketing-above-sharding",
                bucketizer,
                f"The loader divides only the batches of {bucketizer}, so every lane reads and prepares every "
                "sample. Put .sharding_filter() above it, on the files if there are enough.",
            )
        elif costly := next(filter(is_costly, above), None):
            remedy = (
                "Move it below the sharding_filter." if point.is_users else f"Move it below {point.after}."
            )
            yield Mistake(
                "decoding-above-sharding",
                costly,
                f"{costly} is above the sharding point, so every lane runs it on every sample, and then "
                f"keeps only its share. {remedy}",
            )
        if lanes > 1:
            yield from _of_point(point, peek, lanes)


def _of_point(point: Point, peek: Peek, lanes: int) -> Iterator[Mistake]:
    below = [] if point.into is None else [point.into, *point.into.below()]
    count, noun = peek.length(point.after), "file" if any(map(is_reader, below)) else "item"
    is_short = count is not None and count < lanes and point.taker is None
    remedy = "put .sharding_filter() further down"
    if point.is_users and noun == "file":
        remedy = "leave the sharding_filter out, and a Loader will have lanes share files"
    if count is not None and is_short and len(point.after.consumers) <= 1 and _is_only_source(point):
        yield Mistake(
            "fewer-files-than-lanes",
            point.after,
            f"{lanes} lanes divide the {plural(count, noun)} of {point.after}, which leaves {lanes - count} "
            f"with nothing. Use more {noun}s or fewer workers, or {remedy}.",
        )
    yield from _of_reader_above(point, peek, lanes)
    if header := next((step for step in below if isinstance(step.pipe, Header) and step.pipe.limit), None):
        yield Mistake(
            "header-below-sharding",
            header,
            f"{header} is below the sharding point, so each of the {lanes} lanes gives that many items. "
            "To limit them all together, move it above the sharding_filter.",
        )


def _is_only_source(point: Point) -> bool:
    """Say whether no step below combines inputs. The short inputs of a union go to different lanes."""
    return point.into is None or all(len(step.inputs) <= 1 for step in (point.into, *point.into.below()))


def _of_reader_above(point: Point, peek: Peek, lanes: int) -> Iterator[Mistake]:
    chain = [point.after, *chain_above(point.after)]
    if by_index(point) or (reader := next(filter(is_reader, chain), None)) is None:
        return
    count, between = _files_read(reader, peek), chain[: chain.index(reader)]
    if 0 < count < lanes and not point.is_users:
        yield Mistake(
            "fewer-files-than-lanes",
            reader,
            f"{reader} has {plural(count, 'file')} for {lanes} lanes, so every lane reads all of the data, and "
            "then keeps only its share. Lanes can share a listed file if only steps that take one item at a time "
            "stand above its reader. Else use more files, or .indexed().",
        )
    elif count >= lanes and point.is_users and all(s.traits.divisible for s in between):
        yield Mistake(
            "sharding-below-reader",
            point.into,
            f"{point.into} is below {reader}, so every lane reads all {count:,} files. Move it above the "
            "reader, or leave it out, and the lanes will divide the files.",
        )
