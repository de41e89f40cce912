"""A checkpoint of a mix whose files have changed, in a ``trainer_state.json``, and all that reads one.

That is ``headrace state``, ``trace``, ``adopt_changes`` and the Trainer. The rules are those of ``checkpoints``, and
the listings in a checkpoint count as marks.
"""

import json
import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from functools import cache
from io import StringIO
from itertools import islice
from pathlib import Path
from random import Random

from support.unpickling import no_unpickling

import headrace as hr
from headrace._cli.state import state as show_state
from headrace._loader.checkpoints.checkpoint import decoded, encoded
from headrace._transformers.training import Run, last_whole_checkpoint
from tools.fuzz import checkpoints
from tools.fuzz.documents import change, changed, parsed
from tools.fuzz.target import Target, expect, outcome, scratch

_STEPS = 12


def _folder(version: int) -> Path:
    """Each version of the data has gained files, and the second has lost some."""
    if not (folder := Path(scratch().name, f"data-{version}")).exists():
        for name in (f"{source}/{n}.txt" for source in "ab" for n in range(min(version, 1), 8 + 2 * version)):
            (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text("".join(f"{name} {line}\n" for line in range(3)))
            os.utime(path, (0, 0))
    return folder


def _loader(version: int) -> hr.Loader:
    a, b = (hr.files(_folder(version) / name).shuffle().readlines(return_path=False) for name in "ab")
    return hr.Loader(hr.mix({a: 1, b: 2}, by=len), seed=0, lanes=2)


def _rest(version: int, state: dict) -> Iterator[bytes]:
    with _loader(version) as loader:
        loader.load_state_dict(state, adopt_changes=True)
        yield from islice(loader, _STEPS)


@cache
def _sound() -> tuple[dict, list[bytes], list[bytes]]:
    """Return a checkpoint that has adopted the second version, with what follows on that and on the third."""
    list(islice(loader := _loader(0), 5))
    state, loader = loader.state_dict(), _loader(1)
    loader.load_state_dict(state, adopt_changes=True)
    list(islice(loader, 2))
    return (state := loader.state_dict()), list(_rest(1, state)), list(_rest(2, state))


def _resumed(path: Path) -> Iterator[bytes]:
    """Stand in for the Trainer, so that transformers is not needed."""
    run = Run.__new__(Run)
    with _loader(1) as loader:
        vars(run).update(_loader=loader, _size=1, _length=None, ignores_data=False)
        if last := last_whole_checkpoint(str(path.parents[1])):
            run.resume(last)
            expect({type(run.epoch), type(run.items), type(run._steps_before)}, {int})
            yield from islice(loader, _STEPS)


def _shown(path: Path) -> Iterator[str]:
    with redirect_stdout(StringIO()) as out:
        show_state(Namespace(checkpoint=str(path.parent), json=False))
    yield out.getvalue()


def _traced(state: dict) -> Iterator[bytes]:
    yield from (each.item for each in hr.trace(_loader(1), state, count=_STEPS))


def _state_in(document: object) -> dict:
    with suppress(LookupError, TypeError, ValueError):
        return dict(document["stateful_callbacks"]["headrace"]["loader"])
    return {}


@no_unpickling()
def check(data: bytes) -> bool:
    (path := Path(scratch().name, "run/checkpoint-1/trainer_state.json")).parent.mkdir(
        parents=True, exist_ok=True
    )
    path.unlink(missing_ok=True)
    path.write_bytes(data)
    outcome(_shown(path))
    state, (sound, second, third) = _state_in(parsed(data)), _sound()
    if any(isinstance(n := state.get(key), int) and n > 20 for key in ("lanes", "world_size", "turns")):
        return False  # sound, but slow
    is_forged = state.get("check") != sound["check"] or any(
        _is_forged(state.get(key), sound[key]) for key in ("marks", "files")
    )
    readers = [(_resumed(path), second), (_traced(state), second), (_rest(2, state), third)]
    found = [
        (outcome(items, Exception if is_forged and state else hr.HeadraceError), rest)
        for items, rest in readers
    ]
    for each, rest in found:
        if each.items and not is_forged:
            expect(each, (rest, True))
    return all(each.whole for each, _ in found)


def _is_forged(text: object, sound: str) -> bool:
    """Say whether a piece has other content, under a checksum of its own that is right."""
    for piece in set(str(text).split()) - set(sound.split()):
        with suppress(ValueError, RecursionError):
            decoded(piece)
            return True
    return False


def seeds() -> Iterator[bytes]:
    place = {"loader": _sound()[0], "epoch": 0, "items": 7}
    yield json.dumps({"epoch": 0.5, "global_step": 7, "stateful_callbacks": {"headrace": place}}).encode()


def reshape(mutated: bytes, original: bytes, random: Random) -> bytes:
    if not (state := _state_in(document := parsed(original))) or (chance := random.random()) < 0.3:
        return changed(mutated, original, random)
    if chance < 0.6:
        with suppress(LookupError, AttributeError, ValueError):
            parts = state["files"].split(" ")
            change(listings := list(map(decoded, parts[3:])), random)
            state["files"] = " ".join([*parts[:3], *map(encoded, listings)])
    else:
        state = parsed(checkpoints.reshape(mutated, json.dumps(state).encode(), random))
    document["stateful_callbacks"]["headrace"]["loader"] = state
    return json.dumps(document).encode()


ADOPTION = Target(seeds, check, reshape)
