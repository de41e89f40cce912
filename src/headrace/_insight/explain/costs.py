"""Describes what each step holds in memory, and what it reads again when a checkpoint is loaded."""

from __future__ import annotations

from headrace._core.cursor import ORDER
from headrace._core.traits import REPLAYS_EPOCH, Buffer, Replay
from headrace._core.user_pipes import is_stateful
from headrace._insight.explain.peeking import Peek
from headrace._insight.steps import Step, chain_above, is_buffer_shuffle, is_reader, is_stored
from headrace._insight.words import plural
from headrace._pipes.shuffling.listings import is_permuted_whole

UNLIMITED = 1 << 40


def buffer_of(step: Step, peek: Peek) -> str | None:
    pipe, buffer = step.pipe, step.traits.buffer
    if is_buffer_shuffle(step):
        if (peek.length(step) or UNLIMITED) < pipe.buffer_size:
            return "all of its items"
        if _is_long_and_whole(step, peek):
            return "the whole listing, which it permutes"
        buffer = Buffer()
    if buffer is None:
        return None
    size = buffer.limit and getattr(pipe, buffer.limit)
    return f"up to {plural(size, buffer.unit)}" if size and 0 < size < UNLIMITED else buffer.without_limit


def replay_of(step: Step, peek: Peek) -> Replay | None:
    pipe = step.pipe
    if is_stored(step):
        return None
    if step.traits.is_users:
        return None if is_stateful(pipe) and not pipe._foreign else REPLAYS_EPOCH
    if is_buffer_shuffle(step):
        if pipe.buffer_size >= UNLIMITED:
            return Replay("epoch", "all of its input")
        if _is_long_and_whole(step, peek):
            return Replay("bounded", "the listing")
        most = min(4 * pipe.buffer_size, peek.length(step) or UNLIMITED)
        return Replay("bounded", f"at most {plural(most, 'item')}")
    return _of_reader(step, peek) if is_reader(step) else step.traits.replay


def _is_long_and_whole(shuffle: Step, peek: Peek) -> bool:
    pipe = shuffle.pipe
    is_long = (peek.length(shuffle) or 0) > pipe.buffer_size
    return is_long and pipe._may_be_whole(ORDER) and is_permuted_whole(pipe.datapipe)


def _of_reader(step: Step, peek: Peek) -> Replay:
    names = peek.files(step.inputs[0]) if step.inputs else None
    if any(each.traits.does == "decompresses" for each in chain_above(step)) or any(
        map(_is_compressed, names or ())
    ):
        return Replay("file", "the current file from its start, since it is compressed")
    if step.traits.replay is not None:
        return step.traits.replay
    if names is None:
        return Replay("file", "the current block, or if the file is compressed, all of it so far")
    return Replay("bounded", "the current block")


def _is_compressed(name: str) -> bool:
    from headrace._io.formats.table import ARCHIVES, kind_by_suffix

    kind = kind_by_suffix(name)
    return (
        not name.partition("?")[0].lower().endswith(".tar")
        if kind == "tar"
        else kind not in (None, *ARCHIVES)
    )
