"""Pipes and services for the DataLoader2 tests. Spawned workers can import them from here."""

import os
import random
import sys
import time
from pathlib import Path

from headrace.dataloader2 import (
    CheckpointableReadingServiceInterface,
    DataLoader2,
    MultiProcessingReadingService,
    ReadingServiceInterface,
)
from headrace.datapipes.iter import SHARDING_PRIORITIES, IterableWrapper, IterDataPipe


def numbers(length=10):
    return IterableWrapper(range(length))


def dispatched(pipe):
    return pipe.sharding_round_robin_dispatch(SHARDING_PRIORITIES.MULTIPROCESSING)


def in_workers(pipe, workers=2, **options):
    return DataLoader2(pipe, reading_service=MultiProcessingReadingService(workers, **options))


def read(loader):
    with loader:
        return list(loader)


def with_pid(item):
    return item, os.getpid()


def seed_globally(seed):
    random.seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)


def wait_until(condition):
    """The suite's timeout ends a wait that is in vain."""
    while not condition():
        time.sleep(0.01)


def note(log, line):
    with open(log, "a") as file:
        file.write(f"{line}\n")


def notes(log):
    return Path(log).read_text().splitlines() if os.path.exists(log) else []


class Passing(IterDataPipe):
    def __init__(self, source):
        self.source = source

    def __iter__(self):
        yield from self.source


class InMain(Passing):
    def is_replicable(self):
        return False


class Pausable(Passing):
    def __init__(self, source, log):
        self.source, self.log = source, log

    def pause(self):
        note(self.log, f"pause {os.getpid()}")

    def resume(self):
        note(self.log, f"resume {os.getpid()}")


class GloballyShuffled(IterDataPipe):
    def __iter__(self):
        yield from random.sample(range(70), 70)


class Recording(ReadingServiceInterface):
    def __init__(self, log, name=""):
        self.log, self.name = log, name

    def initialize(self, datapipe):
        note(self.log, f"initialize{self.name}")
        return datapipe

    def initialize_iteration(self, seed_generator, iter_reset_fn=None):
        note(self.log, f"begin{self.name}")
        self.seeds = seed_generator

    def finalize_iteration(self):
        note(self.log, f"end{self.name}")

    def finalize(self):
        note(self.log, f"finalize{self.name}")


class KeepsItsPlace(CheckpointableReadingServiceInterface):
    position = 0

    def initialize(self, datapipe):
        self.items = list(datapipe)
        return self

    def __iter__(self):
        while self.position < len(self.items):
            self.position += 1
            yield self.items[self.position - 1]
        self.position = 0

    def checkpoint(self):
        return f"{self.position}\n".encode()

    def restore(self, datapipe, serialized_state):
        self.position = int(serialized_state)
        return self.initialize(datapipe)
