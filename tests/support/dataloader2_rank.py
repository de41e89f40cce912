"""One of two gloo ranks: ``python -m support.dataloader2_rank RANK FOLDER`` prints each scene's result."""

import json
import sys
import time
import warnings
from datetime import timedelta
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import torch
from torch.utils.data.datapipes import iter as torch_pipes

from headrace._pipes.splitting.sharding import SHARDING_PRIORITIES
from headrace.dataloader2 import (
    DataLoader2,
    DistributedReadingService,
    InProcessReadingService,
    MultiProcessingReadingService,
    SequentialReadingService,
)
from headrace.dataloader2.random import dist_share_seed
from headrace.datapipes.iter import FullSync, IterableWrapper
from support.dataloader2 import dispatched, numbers, read, wait_until

RANK, FOLDER = int(sys.argv[1]), Path(sys.argv[2])
# Forks, since each of the many workers would otherwise import torch.
RANKS, WORKERS = DistributedReadingService(), MultiProcessingReadingService(2, "fork")
SERVICES = {
    "ranks": RANKS,
    "workers": SequentialReadingService(RANKS, WORKERS),
    "prefetching": SequentialReadingService(RANKS, InProcessReadingService(3)),
}


def shuffled(length=24):
    return numbers(length).shuffle(buffer_size=4).sharding_filter().shuffle(buffer_size=2)


def outcome(items):
    found = []
    try:
        found.extend(items)
    except Exception as error:
        found.append([[kind.__name__ for kind in type(error).__mro__], str(error)])
    return found


def others(value):
    both = [None, None]
    torch.distributed.all_gather_object(both, value)
    return both[1 - RANK]


def shared_seed():
    return dist_share_seed(2**64 - 1 - RANK)


def uneven():
    pipe = numbers(3 + 2 * RANK).fullsync()
    return list(pipe), list(pipe), list(numbers(3 * RANK).fullsync())


def failing():
    return outcome(numbers().map(lambda n: n + 0 // (n - 2) if RANK else n).fullsync())


def epochs():
    def run(pipe, service):
        torch.manual_seed(RANK)
        with DataLoader2(pipe, reading_service=service) as loader:
            first = list(loader)
            list(islice(loader, 2))
            time.sleep(0.05 * RANK)  # so that one has read further ahead
            return first, list(loader)

    cases = {name: (shuffled(), service) for name, service in SERVICES.items()}
    cases["workers first"] = shuffled(), SequentialReadingService(WORKERS, RANKS)
    cases["cached"] = shuffled().in_memory_cache().shuffle(), SERVICES["workers"]
    cases["dispatching"] = dispatched(shuffled()), SERVICES["workers"]
    cases["torch's"] = torch_pipes.IterableWrapper(range(24)).shuffle().sharding_filter(), SERVICES["workers"]
    return {name: [run(*case), run(*case)] for name, case in cases.items()}


def appended():
    counts = []
    for pipe in (numbers(7).sharding_filter(), numbers(7).sharding_filter().fullsync()):
        loader = DataLoader2(pipe, reading_service=RANKS)
        counts.append([read(loader), isinstance(loader.datapipe, FullSync), repr(loader.datapipe.datapipe)])
    return counts


def unsharded():
    with warnings.catch_warnings(record=True, action="always") as caught:
        pipes = [
            numbers(2),
            IterableWrapper([RANK]),
            numbers(2).sharding_filter(SHARDING_PRIORITIES.MULTIPROCESSING),
            numbers(2).filter(lambda number: number == RANK),
        ]
        results = []
        for pipe in pipes:
            try:
                results.append(read(DataLoader2(pipe, reading_service=RANKS)))
            except RuntimeError as error:
                results.append(str(error))
        return results, [str(each.message) for each in caught]


def resumed():
    """Return what was expected and what was found, for each service, seeding and position."""
    pairs = []
    for name, seeded in (("ranks", True), ("ranks", False), ("workers", True), ("workers", False)):
        with DataLoader2(shuffled(9), reading_service=SERVICES[name]) as loader:
            if seeded:
                loader.seed(RANK)
            stops = []
            for epoch in range(2):
                items = iter(loader)
                states, given = [loader.state_dict()], []
                for item in items:
                    given.append(item)
                    states.append(loader.state_dict())
                stops += [(state, epoch, given[count:]) for count, state in enumerate(states)]
        for state, epoch, rest in stops:
            with DataLoader2.from_state(state, SERVICES[name]) as loader:
                pairs.append([rest, list(loader)])
                if seeded and epoch == 0:
                    pairs.append([given, list(loader)])
    return pairs


def resumed_from_marks_of_different_ages():
    """A state taken while an item is being made, as in a signal handler, has an older mark."""
    states = []

    def checkpoint_at_six(number):
        if number // 2 == 6 and RANK and not Path(FOLDER, "taken").exists():
            Path(FOLDER, "taken").touch()
            sys.modules["__main__"].take_state()
        return number

    with DataLoader2(numbers(20).sharding_filter().map(checkpoint_at_six), reading_service=RANKS) as loader:
        globals()["take_state"] = lambda: states.append(loader.state_dict())
        for count, _ in enumerate(loader, 1):
            if count == 6 and not RANK:
                states.append(loader.state_dict())
    return read(DataLoader2.from_state(states[0], RANKS))


def swapped():
    with DataLoader2(shuffled(), reading_service=RANKS) as loader:
        list(islice(loader, 3))
        within = others(loader.state_dict())
        list(loader)
        between = others(loader.state_dict())
    with DataLoader2.from_state(within, RANKS) as loader:
        refusal = outcome(loader)
        loader._restore_checkpoint_beginning_of_epoch()
        return refusal, list(loader), read(DataLoader2.from_state(between, SERVICES["workers"]))


def late():
    """The group gets its short timeout only after the first item, so that no other delay can trip it."""
    new_group, made = torch.distributed.new_group, []

    def patient_group(timeout, **options):
        made.extend([timeout, new_group(timeout=timedelta(seconds=100), **options)])
        return made[1]

    def hold_up(number):
        if number:
            torch.distributed.distributed_c10d._set_pg_timeout(*made)
        if RANK and number:
            wait_until(Path(FOLDER, "timed out").exists)
        return number

    with patch("torch.distributed.new_group", patient_group):
        found = outcome(numbers().map(hold_up).fullsync(timeout=2))
    Path(FOLDER, "timed out").touch()
    return found


def alone():
    torch.distributed.destroy_process_group()
    torch.distributed.init_process_group("gloo", f"file://{FOLDER}/alone{RANK}", rank=0, world_size=1)
    return list(numbers(3).fullsync()), read(DataLoader2(numbers(3), reading_service=RANKS))


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*doesn't support `checkpoint`")
    torch.distributed.init_process_group("gloo", f"file://{FOLDER}/meeting", rank=RANK, world_size=2)
    scenes = shared_seed, uneven, failing, epochs, appended, unsharded, resumed
    scenes += resumed_from_marks_of_different_ages, swapped, late, alone
    print(json.dumps({scene.__name__: scene() for scene in scenes}))
    torch.distributed.destroy_process_group()
