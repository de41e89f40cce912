"""headrace's parts of a Lightning checkpoint and of a ``StatefulDataLoader``'s state, without those libraries.

An input is ``[name, part]``. Neither has a checksum, so one that is well formed may give other items.
"""

import json
from collections.abc import Iterator
from itertools import chain, islice

from support.unpickling import no_unpickling

from headrace import CheckpointError
from headrace._lightning import fit
from headrace._torch.stateful import Checkpointed
from headrace.datapipes.iter import IterableWrapper
from tools.fuzz.documents import changed, parsed
from tools.fuzz.target import Target, expect, outcome


def _pipe() -> Checkpointed:
    pipe = Checkpointed(IterableWrapper(range(12)).shuffle(buffer_size=3))
    pipe._share = None  # or it would ask torch whether this is a worker
    return pipe


@no_unpickling()
def check(data: bytes) -> bool:
    if not (isinstance(document := parsed(data), list) and len(document) == 2):
        return False
    name, part = document
    try:
        if name == "lightning":
            fit._set_counters(loop := {}, place := fit.stored_place(part))
            expect(loop["epoch_progress"]["total"]["completed"], part["epoch"])
            return place.total // place.ranks >= 0
        (pipe := _pipe()).load_state_dict({"headrace": json.dumps(part)})
    except CheckpointError:
        return False
    # A mark's form is its steps' own affair.
    return outcome(islice(chain(pipe), 20), Exception if part["position"] else CheckpointError).whole


def seeds() -> Iterator[bytes]:
    place = fit.Place([], epoch=1, batches=2, total=7, logged=7, ranks=2, length=5)
    yield json.dumps(["lightning", {"version": 1, **place._asdict()}]).encode()
    for count in 0, 5:
        list(islice(pipe := _pipe(), count))
        yield json.dumps(["stateful", json.loads(pipe.state_dict()["headrace"])]).encode()


TRAINERS = Target(seeds, check, changed)
