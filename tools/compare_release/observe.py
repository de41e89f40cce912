"""Runs pipelines on whichever headrace is imported, and writes down what they do, as JSON.

The comparison starts this once for each source tree and task, and once more for each real rank.
"""

import faulthandler
import json
import logging
import random
import sys
import warnings
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path

import headrace as hr
from tools.compare_release.pipelines import Topology, build, draw

_SECONDS = 120  # after which a pipeline counts as hung


def outcome(function, *arguments):
    """Return what the function does: its result as JSON gives it back, or the kind of error that it raises."""
    try:
        return json.loads(json.dumps(function(*arguments)))
    except Exception as error:
        kinds = [kind for kind in type(error).__mro__ if is_public(kind)]
        return {"error": sorted(kind.__name__ for kind in kinds[:-3]), "message": str(error)}


def is_public(kind):
    return not kind.__module__.startswith("headrace.") or kind.__name__ in hr.__all__


def classes_used(recipe):
    """Return the public pipe classes that building the pipeline calls. Some return pipes of other classes."""
    called = set()

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_name in ("__init__", "__new__"):
            called.update([type(frame.f_locals.get("self")), frame.f_locals.get("cls")])

    sys.setprofile(note)
    with suppress(Exception):
        build(recipe)
    sys.setprofile(None)
    return [name for name, kind in public_classes().items() if kind in called]


def public_classes():
    bases = hr.IterDataPipe, hr.datapipes.map.MapDataPipe
    return {
        f"{module.__name__.rpartition('.')[2]}.{name}": kind
        for module in (hr.datapipes.iter, hr.datapipes.map)
        for name in module.__all__
        if isinstance(kind := getattr(module, name), type) and issubclass(kind, bases) and kind not in bases
    }


def plain(recipe):
    pipe, epochs = build(recipe), []
    for epoch in range(2):
        random.seed(recipe.seed + epoch)
        if torch := sys.modules.get("torch"):
            torch.manual_seed(recipe.seed + epoch)
        epochs.append(list(pipe))
    # Without a loader, a SampleMultiplexer that was given no seed has another order each time.
    return [] if "sampled" in dict(recipe.steps) else epochs


def explained(recipe):
    def without_places(pairs):
        return {key: value for key, value in pairs if key != "built_at"}

    plan = hr.explain(build(recipe), workers=2).to_dict()
    return json.loads(json.dumps(plan), object_pairs_hook=without_places)


def samples_in(items):
    return sorted(sample for item in items for sample in (item if isinstance(item, list) else [item]))


class Job:
    """The loaders of a pipeline in this process: one for each rank, or only that of a real rank."""

    def __init__(self, recipe, real):
        self.recipe, self.real = recipe, real

    def loaders(self, stack, topology, states=None):
        for rank in [None] if self.real else range(topology.world_size):
            loader = hr.Loader(build(self.recipe), seed=self.recipe.seed, rank=rank, **topology._asdict())
            stack.enter_context(loader)
            if states is not None:
                loader.load_state_dict(states)
            yield loader

    def order(self, topology):
        with ExitStack() as stack:
            return [[list(loader), list(loader)] for loader in self.loaders(stack, topology)]

    def samples(self, topology):
        """Return each epoch's samples over all ranks, in sorted order."""
        epochs = zip(*self.gathered(self.order(topology)), strict=True)
        return [samples_in(item for own in epoch for item in own) for epoch in epochs]

    def stop(self, topology):
        """Return each rank's checkpoint from within the first or second epoch, and the rest of that epoch."""
        choose = random.Random(repr((self.recipe.seed, topology)))
        epoch, share = choose.randrange(2), choose.random()
        with ExitStack() as stack:
            lengths = self.gathered([len(list(iter(each))) for each in self.loaders(stack, topology)])
            states, rests = [], []
            for loader in self.loaders(stack, topology):
                if epoch:
                    list(iter(loader))
                items = iter(loader)
                list(islice(items, int(share * min(lengths))))
                states.append(loader.state_dict())
                rests.append(list(items))
        return {"states": self.gathered(states), "rests": rests}

    def resumed(self, topology, states):
        with ExitStack() as stack:
            return [list(iter(loader)) for loader in self.loaders(stack, topology, states)]

    def regrouped(self, topology, states):
        """Return the samples that a job of another world size is left with, in sorted order."""
        other = Topology(topology.world_size % 3 + 1, None)
        items = [item for rest in Job(self.recipe, real=False).resumed(other, states) for item in rest]
        return samples_in(items)

    def gathered(self, own):
        if not self.real:
            return own
        from torch import distributed

        distributed.all_gather_object(everyones := [None] * distributed.get_world_size(), own[0])
        return everyones

    def topologies(self):
        return {str(each): each for each in ([self.recipe.ranks] if self.real else self.recipe.topologies)}

    def record(self, checks):
        """Return the outcomes for ``checks``, by check and case, and the checkpoints that ``resume`` takes."""
        found = {"order": {}, "samples": {}, "explain": {}, "resume": {}, "states": {}}
        if "explain" in checks and not self.real:
            found["explain"]["2 workers"] = outcome(explained, self.recipe)
        if "order" in checks and not self.real:
            found["order"]["no loader"] = outcome(plain, self.recipe)
        for name, topology in self.topologies().items():
            if "order" in checks:
                found["order"][name] = outcome(self.order, topology)
            if "samples" in checks:
                found["samples"][name] = outcome(self.samples, topology)
            if "resume" in checks and "error" not in (stopped := outcome(self.stop, topology)):
                states = found["states"][name] = stopped["states"]
                found["resume"] |= {
                    name: stopped["rests"],
                    f"{name} on other workers": stopped["rests"],
                    f"{name} on other ranks": outcome(self.regrouped, topology, states),
                }
        return found | {"used": classes_used(self.recipe)}

    def resume(self, stored):
        found = {}
        for name, states in stored.items():
            topology = self.topologies()[name]
            # Without the checkpoint's lanes spelled out, as in a job that has been given more or fewer workers.
            other = topology._replace(lanes=None, workers=0 if topology.workers else 2, start_method="thread")
            found |= {
                name: outcome(self.resumed, topology, states),
                f"{name} on other workers": outcome(self.resumed, other, states),
                f"{name} on other ranks": outcome(self.regrouped, topology, states),
            }
        return {"resume": found}


def main(path):
    task = json.loads(Path(path).read_text())
    assert Path(hr.__file__).is_relative_to(task["source"]), f"{hr.__file__} is not in {task['source']}"
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    if group := task["group"]:
        from torch import distributed

        distributed.init_process_group("gloo", **group)
    found = {}
    for seed in task["seeds"]:
        print(draw(seed), file=sys.stderr, flush=True)
        faulthandler.dump_traceback_later(_SECONDS, exit=True)
        job = Job(draw(seed), real=bool(group))
        found[seed] = job.resume(task["states"][str(seed)]) if task["states"] else job.record(task["checks"])
    Path(path).write_text(json.dumps(found))
    if group:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
