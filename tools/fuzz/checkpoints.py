"""``Loader.load_state_dict``, and the iteration after it. An input is ``[name, checkpoint or several]``.

Damage must give a ``CheckpointError``. So must any malformed field under a checksum that was made right,
but for marks and sharding points: their form is the steps' own affair, so they may give any ordinary error.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import chain, islice
from random import Random
from typing import Any

from support.samples.archives import piped, tar_of, zip_of
from support.steps import STEPS
from support.unpickling import no_unpickling

import headrace as hr
from headrace._core.errors import CheckpointError
from headrace._loader.checkpoints import state as stored
from headrace._loader.checkpoints.checkpoint import Checkpoint, Queue, decoded, encoded, joined, ring_piece
from headrace.datapipes.iter import IterableWrapper
from tools.fuzz.documents import change, parsed
from tools.fuzz.indexes import indexed
from tools.fuzz.target import Mismatch, Outcome, Target, expect, outcome

_MEMBERS = {f"{n}": b"%d" % n for n in range(9)}
_TEXT = b"".join(b"%d,a\n" % n for n in range(9))
_READERS = {
    "tar": lambda: piped("a", tar_of(_MEMBERS)).load_from_archive().read_from_stream(),
    "zip": lambda: piped("a", zip_of(_MEMBERS)).load_from_archive().read_from_stream(),
    "lines": lambda: piped("a", _TEXT).readlines(),
    "csv": lambda: piped("a", _TEXT).parse_csv_as_dict(),
    "chunks": lambda: piped("a", _TEXT).read_chunks(4),
    "indexed": lambda: indexed(_TEXT, "plain lines").shuffle().batch(1),
    "mix": lambda: hr.mix({IterableWrapper(range(9)): 1, IterableWrapper(range(5)): 2}),
}
_NAMES = [*_READERS, *STEPS]
_MOST_LANES = 20  # more are sound, but slow
_MOST_ITEMS = 10_000


def _loader(name: str, **options: object) -> hr.Loader:
    numbers = IterableWrapper(range(24))
    is_paired = name in ("zip", "zip longest")  # a filter on one of their inputs is an error
    numbers = (numbers if is_paired else numbers.sharding_filter()).shuffle(buffer_size=2)
    return hr.Loader(_READERS[name]() if name in _READERS else STEPS[name](numbers, 2), seed=0, **options)


def _checked(state: dict) -> dict:
    """Return ``state`` with the right checksum."""
    fields = stored._FIELDS[state["version"] if state.get("version") in (1, 2) else 3]
    if isinstance(marks := state.get("marks"), str):
        state = state | {"marks": stored._signed(marks.partition(" ")[2])}
    return state | {"check": stored._checksum({field: state.get(field) for field in fields})}


def _read(state: dict) -> Checkpoint:
    return stored._parsed(state)[1]


def _in_old_format(state: dict) -> dict:
    """Return a rank's place in format 1, or 2 if it is a position."""
    found, version = _read(state), 1 if state["position"] is None else 2
    content = found._asdict() | {"rank": found.rank or 0, "slots": None, "repeating": False}
    for queue in found.queues().values():
        content["slots"] = queue.slots
    head = {"format": stored.FORMAT, "version": version, "pipeline": json.loads(state["pipeline"])}
    return _checked(head | {field: content[field] for field in stored._FIELDS[version]})


def _as_of_two_ranks(state: dict) -> list[dict]:
    """Return one rank's place as two ranks in step would store it: in the one order, and with a queue each."""
    found = _read(state)._replace(world_size=2, turns=0)
    slots = _read(state).in_turn()
    places = [(place, 0, slot) for place, slot in enumerate(slots)]
    ring = found._replace(
        marks=joined(ring_piece(places[rank::2]) for rank in range(2)), ring=len(slots) or 1
    )
    queues = found.with_queues({rank: Queue(slots[rank::2]) for rank in range(2)}, 2)
    return [stored.write(each, json.loads(state["pipeline"])) for each in (ring, queues)]


def _stopped(name: str, is_old: bool, **options: object) -> tuple[dict, list]:
    """Return a checkpoint, with the items that follow it."""
    loader = _loader(name, **options)
    if is_old:  # it then keeps to the old order
        loader.load_state_dict(_in_old_format(loader.state_dict()))
    outcome(islice(items := _items(loader), 3))
    return (_in_old_format if is_old else dict)(loader.state_dict()), list(items)


@cache
def _sound(name: str) -> list[tuple[dict, list]]:
    """Return checkpoints of the whole job in each format, with the items that follow each."""
    found = [_stopped(name, True, lanes=2), _stopped(name, False, lanes=1), _stopped(name, False, lanes=2)]
    state, items = found[-1]
    return found + [(each, items) for each in (_as_of_two_ranks(state) if state["marks"] else ())]


@cache
def _of_each_rank(name: str) -> list[list[dict]]:
    options = {"lanes": 2, "world_size": 2, "uneven": "keep"}
    return [[_stopped(name, old, rank=rank, **options)[0] for rank in range(2)] for old in (False, True)]


def _marks(states: list[dict]) -> set[str]:
    """A mark goes with its sharding points, and those with the number of lanes and the order."""
    return {
        json.dumps([found.lanes, found.order, found.sharding, slot[3:]])
        for found in map(_read, states)
        for slot in [slot for queue in found.queues().values() for slot in queue.slots] or [[]]
    }


@cache
def _sound_marks(name: str) -> set[str]:
    return _marks([*(state for state, _ in _sound(name)), *chain.from_iterable(_of_each_rank(name))])


@no_unpickling()
def check(data: bytes) -> bool:
    document = parsed(data)
    if not (isinstance(document, list) and len(document) == 2 and document[0] in _NAMES):
        return False
    name, state = document
    _resumed(name, state, rank=1, world_size=2, uneven="keep")
    if (rest := _resumed(name, state)) is None:
        return False
    for sound, items in _sound(name):
        if isinstance(state, dict) and all(sound.get(key) == state.get(key) for key in ("check", "marks")):
            expect(rest, (items, True))
    return rest.whole


def _resumed(name: str, state: Any, **options: object) -> Outcome | None:
    """Return the rest of the epoch, or None if the checkpoint is refused or would take long."""
    with _loader(name, **options) as loader:
        try:
            loader.load_state_dict(state)
        except CheckpointError:
            return None
        except Exception:  # to agree on a mix's new weights, it runs the steps from their marks
            if "mix" in name and _marks(state if isinstance(state, list) else [state]) - _sound_marks(name):
                return None
            raise
        if ((loaded := loader.state_dict())["lanes"] or 0) > _MOST_LANES:
            return None
        forged = _marks([loaded]) - _sound_marks(name)
        if name == "split" and re.search(r" \d{7}", str(forged)):  # it makes again the draws that it claims
            return None
        rest = outcome(_items(loader), Exception if forged else CheckpointError)
    if len(rest.items) > _MOST_ITEMS:
        raise Mismatch("the epoch does not end")
    return rest


def _items(loader: hr.Loader) -> Iterator[object]:
    yield from islice(loader, _MOST_ITEMS + 1)


def reshape(mutated: bytes, original: bytes, random: Random) -> bytes:
    """Change the checkpoint as a tree, and mostly make its checksum right."""
    document = parsed(original)
    state = document
    while isinstance(state, list) and state:
        state = random.choice(state[1:] if state is document and state[1:] else state)
    if not isinstance(state, dict):
        return mutated
    if (chance := random.random()) < 0.1:
        change(document, random)
        return json.dumps(document).encode()
    if chance < 0.15:
        state[random.choice(["lanes", "world_size", "ring", "turns"])] = stored._MOST_LANES - 1
    elif chance < 0.4 or not _change_within(state, random):
        change(state, random)
    with suppress(UnicodeEncodeError):  # marks with a lone surrogate have no checksum
        state.update(_checked(state))
    return json.dumps(document).encode()


def _change_within(state: dict, random: Random) -> bool:
    """Change what one of the strings of format 3 encodes. Say whether there was one."""
    field = random.choice(["marks"] * 6 + ["sharding", "pipeline"])
    try:
        parts = (
            [decoded(p) for p in state[field].split()[1:]] if field == "marks" else [json.loads(state[field])]
        )
    except (LookupError, AttributeError, TypeError, ValueError):
        return False
    change(parts, random)
    state[field] = joined(["crc", *map(encoded, parts)] if field == "marks" else map(json.dumps, parts))
    return True


def seeds() -> Iterator[bytes]:
    for name in _NAMES:
        for state in *(state for state, _ in _sound(name)), *_of_each_rank(name):
            yield json.dumps([name, state]).encode()


CHECKPOINT = Target(seeds, check, reshape)
