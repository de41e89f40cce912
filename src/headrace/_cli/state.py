"""``headrace state``: where a job is, from its checkpoint alone."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from headrace._cli.arguments import add_command
from headrace._cli.checkpoint_files import checkpoints_in
from headrace._cli.output import say, say_json, say_table
from headrace._core.errors import CheckpointError, redact
from headrace._insight.words import plural

_HELP = """say where a job is, from its checkpoint

Show a checkpoint's epoch, steps, ranks, lanes, files and pipeline, and what
each source of a mix has given. It needs no pipe, and never unpickles.

CHECKPOINT is a JSON file that holds Loader.state_dict(), or a list with that of
each rank, at any depth; or a checkpoint folder of headrace.transformers.Trainer.
With accelerate, Lightning or torch.save, also save the state with json.dump.

examples:
  headrace state step-1000.json
  headrace state --json run/checkpoint-1000
"""


def add_to(commands: Any) -> None:
    parser = add_command(commands, "state", state, _HELP)
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help="a JSON file, or a trainer's folder")


def state(arguments: Namespace) -> None:
    from headrace._loader.checkpoints.state import reporting_damage

    path = arguments.checkpoint
    found = checkpoints_in(path)
    try:
        with reporting_damage():
            reports = [{"key": key, **_report(states)} for key, states in found]
    except CheckpointError as error:
        raise CheckpointError(f"{path}: {error}") from None
    for report in reports:
        if arguments.json:
            say_json(report)
        else:
            if len(reports) > 1:
                say(f"==> {'/'.join(map(str, report['key']))} <==")
            _say(report)


def _report(states: list[Any]) -> dict[str, Any]:
    from headrace._loader.checkpoints.merging import merged
    from headrace._loader.checkpoints.state import read_alone
    from headrace._loader.consumed import of_each_mix, slots_of

    pipelines, saved = zip(*map(read_alone, states), strict=True)
    place = merged(list(saved), saved[0].rank or 0, saved[0].world_size, 0, in_step=True)
    slots, is_own = slots_of(place), len(saved) < place.world_size and place.position is None
    return {
        "version": states[0]["version"],
        "epoch": place.epoch,
        "steps": place.steps,
        "pass": place.passes,
        "position": place.position,
        "seed": place.seed,
        "world_size": place.world_size,
        "rank": place.rank if is_own else None,
        "lanes": place.lanes,
        "lanes_left": None if place.marks is None else len({slot.lane for slot in slots}),
        "files": int(place.files.partition(" ")[0]) if place.files else None,
        "pipeline": [redact(str(step)) for step in pipelines[0]],
        "mixes": [None if mix is None else [each._asdict() for each in mix] for mix in of_each_mix(place)],
        "uncounted": sum(slot.skip // slot.step for slot in slots),
    }


def _say(report: dict[str, Any]) -> None:
    say(_place(report))
    ranks, lanes, left = plural(report["world_size"], "rank"), report["lanes"], report["lanes_left"]
    seed = "no seed yet" if report["seed"] is None else f"the seed {report['seed']}"
    say(f"It has {ranks}, {plural(lanes, 'lane')} and {seed}." if lanes else f"It has {ranks} and {seed}.")
    if report["rank"] is not None:
        say(f"This is only rank {report['rank']}'s place. A list of all the ranks' states gives the job's.")
    elif left not in (None, lanes):
        say(f"Of the lanes, {lanes - left:,} {'has' if lanes - left == 1 else 'have'} ended.")
    if report["files"] is not None:
        say(f"It reads {plural(report['files'], 'file')}, counting each item of a list in memory as one.")
    say("The pipeline, from its last step up:")
    say_table([["", str(number), step] for number, step in enumerate(report["pipeline"])], numbers=[1])
    for number, mix in enumerate(report["mixes"]):
        name = "the mix" if len(report["mixes"]) == 1 else f"mix {number}, in that order,"
        if mix is None:
            say(f"What {name} has taken is not in this checkpoint.")
        elif mix:
            say(f"What {name} has taken in this pass over the pipe:")
            rows = [
                ["", str(source), *(f"{n:,.15g}" for n in each.values())] for source, each in enumerate(mix)
            ]
            say_table([["", "source", "items", "size", "passes"], *rows], numbers=range(1, 5))
    if any(report["mixes"]) and report["uncounted"]:
        say(
            f"That leaves out what went into {plural(report['uncounted'], 'item')} since the lanes' latest marks."
        )


def _place(report: dict[str, Any]) -> str:
    """Return the first sentence. Steps are 0 where no count of them was kept."""
    epoch = f"epoch {report['epoch']}"
    done = [
        plural(report[key], unit) for key, unit in (("steps", "step"), ("position", "sample")) if report[key]
    ]
    if done:
        where = f"in {epoch}, after {' and '.join(done)}"
    else:
        where = f"at the start of {epoch}" if report["lanes_left"] is None else f"in {epoch}"
    if report["pass"] != report["epoch"]:
        where += f", in pass {report['pass']} over the pipe"
    return f"The job is {where}."
