"""``headrace.accelerate.prepare``: training, resuming and evaluating on real ranks."""

from functools import partial
from itertools import islice
from pathlib import Path

import pytest
from support.training import (
    LANES,
    Journal,
    digest,
    kill_this_rank,
    needs,
    run_example,
    text_batches,
    tiny_gpt2,
)

import headrace as hr
from headrace.accelerate import prepare
from headrace.datapipes.iter import IterableWrapper

pytestmark = needs("accelerate", "transformers")


@pytest.fixture
def train(train):
    return partial(train, imports=["accelerate"])


def fit(texts, name, rank, *, accumulation=2, resume=None, stop=None):
    """Train for three epochs, and note each optimizer step's batches. At ``stop``, save and be killed.

    ``stop`` is an epoch and the number of a batch in it, or "last".
    """
    import torch
    from accelerate import Accelerator

    accelerator, model = Accelerator(cpu=True, gradient_accumulation_steps=accumulation), tiny_gpt2()
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters()))
    loader = prepare(accelerator, hr.Loader(text_batches(texts), workers=1, lanes=LANES, seed=7))
    if resume:
        accelerator.load_state(resume)
    step = []
    for epoch in range(loader.epoch, 3):
        for number, batch in enumerate(loader, 1):
            with accelerator.accumulate(model):
                accelerator.backward(model(**batch).loss)
                optimizer.step()
                optimizer.zero_grad()
            step.append(digest(batch["input_ids"]))
            if accelerator.sync_gradients:
                Journal(name).write(rank, [epoch, step])
                step = []
            if stop == (epoch, "last" if accelerator.gradient_state.end_of_dataloader else number):
                accelerator.save_state(f"{name}-{epoch}")
                kill_this_rank()
        assert step == []
    return digest(*model.parameters())


def steps_in(journal, ranks):
    """Return each optimizer step's epoch, and its batches on all ranks."""
    by_rank = zip(*map(journal.read, range(ranks)), strict=True)
    return [(each[0][0], {batch for _, batches in each for batch in batches}) for each in by_rank]


def test_killed_ranks_resume_to_the_same_batches_and_weights(train, texts, tmp_path):
    weights = train(2, partial(fit, texts, "whole"))
    killed = partial(fit, texts, "killed")
    train(2, partial(killed, stop=(0, 7)), killed=(0, 1))  # amid an accumulation
    train(2, partial(killed, resume="killed-0", stop=(1, "last")), killed=(0, 1))
    assert train(2, partial(killed, resume="killed-1")) == weights
    for rank in 0, 1:
        assert Journal(tmp_path / "killed").read(rank) == Journal(tmp_path / "whole").read(rank)

    train(1, partial(fit, texts, "alone", accumulation=4, resume="killed-0"))
    on_two, on_one = steps_in(Journal(tmp_path / "whole"), 2)[3:], steps_in(Journal(tmp_path / "alone"), 1)
    assert {epoch for epoch, _ in on_two} == {0, 1, 2}
    for epoch in range(3):
        two, one = ([batches for its, batches in steps if its == epoch] for steps in (on_two, on_one))
        assert one[: len(two) - 1] == two[:-1]
        # Two ranks leave out an odd last batch.
        assert two[-1] <= one[len(two) - 1] and len(set().union(*one) - set().union(*two)) <= 1


def test_reading_ahead_loses_nothing_at_a_peek_a_break_or_an_error(train):
    def job(rank):
        from accelerate import Accelerator

        accelerator = Accelerator(cpu=True)

        def over(pipe, **options):
            return prepare(accelerator, hr.Loader(pipe, **options))

        def with_ends(loader):
            return [(item, accelerator.gradient_state.end_of_dataloader) for item in loader]

        numbers = IterableWrapper(range(4))
        loader = over(numbers)
        assert with_ends(loader) == [(0, False), (1, False), (2, False), (3, True)]
        assert [loader.epoch for _ in loader] == [1] * 4 and loader.epoch == 2 and len(loader) == 4
        assert list(islice(loader, 2)) == [0, 1]
        loader.load_state_dict(loader.state_dict())
        assert [next(iter(loader)), next(iter(loader)), *loader] == [2, 2, 2, 3]

        endless, windows = over(numbers.cycle()), over(numbers, steps_per_epoch=3)
        assert [*islice(endless, 3), *islice(endless, 3)] == [0, 1, 2, 3, 0, 1]
        assert [next(iter(windows)), *with_ends(windows)] == [0, (1, False), (2, False), (3, True)]
        assert with_ends(over(IterableWrapper([]))) == []
        assert not accelerator.gradient_state.in_dataloader

        Path("a.jsonl").write_text("0\n1\n2\n3\n")
        batches = iter(growing := over(hr.files("*.jsonl").parse_jsonl()))
        assert next(batches) == 0
        Path("b.jsonl").write_text("4\n")  # a skip gives back what was read ahead, and must not list again
        growing.skip(1)
        assert list(batches) == [2, 3]

        seen, faults = [], [2]
        failing = over(numbers.map(lambda n: faults.pop() / 0 if n in faults else n))
        with pytest.raises(ZeroDivisionError):
            seen.extend(failing)
        failing.load_state_dict(failing.state_dict())
        return [*seen, *failing]

    assert train(1, job) == [[0, 1, 2, 3]]


def test_batches_come_on_the_accelerators_device(train):
    def job(rank):
        import torch
        from accelerate import Accelerator, PartialState

        accelerator = Accelerator(cpu=True)
        accelerator.state.device = PartialState().device = torch.device("meta")
        pipe = IterableWrapper([{"x": torch.ones(2)}])
        loaders = [prepare(accelerator, hr.Loader(pipe), evaluation=each) for each in (False, True)]
        return [batch["x"].device.type for loader in loaders for batch in loader]

    assert train(1, job) == [["meta", "meta"]]


@pytest.mark.parametrize("ranks", [1, 3])
def test_gather_for_metrics_gets_each_sample_once(train, ranks):
    def job(rank):
        import torch
        from accelerate import Accelerator

        accelerator, results = Accelerator(cpu=True), {}
        model = accelerator.prepare(torch.nn.BatchNorm1d(1)).eval()  # its buffers make each call a collective

        def gathered(loader):
            for batch in loader:
                model(batch["n"].float()[:, None])
                yield from accelerator.gather_for_metrics(batch["n"]).tolist()

        for count, lanes in (0, 3), (1, 3), (5, 1), (24, 3), (29, 3), (50, 7):
            pipe = IterableWrapper([{"n": n} for n in range(count)]).shuffle().batch(4).collate()
            loader = prepare(accelerator, hr.Loader(pipe, lanes=lanes), evaluation=True)
            results[count] = [sorted(gathered(loader)) for _ in range(2)]

        words = prepare(accelerator, hr.Loader(IterableWrapper(list("abcdefg")).batch(2)), evaluation=True)
        assert sorted(word for batch in words for word in accelerator.gather_for_metrics(batch)) == list(
            "abcdefg"
        )
        return results

    for results in train(ranks, job):
        assert results == {count: [list(range(count))] * 2 for count in (0, 1, 5, 24, 29, 50)}


def test_mistakes_are_named(train):
    def job(rank):
        from accelerate import Accelerator, skip_first_batches

        accelerator, pipe = Accelerator(cpu=True), IterableWrapper(range(5)).batch(1)
        for wrong, advice in [
            (pipe, "Pass hr.Loader"),
            (hr.Loader(pipe, world_size=1), "among 1 ranks, but the accelerator has 2"),
            (hr.Loader(pipe, uneven="keep"), "evaluation=True"),
        ]:
            with pytest.raises(hr.HeadraceError, match=advice):
                prepare(accelerator, wrong)
        loader = prepare(accelerator, hr.Loader(pipe))
        with pytest.raises(AttributeError, match="Leave skip_first_batches out"):
            skip_first_batches(loader, 1)
        with pytest.raises(hr.HeadraceError, match="evaluation=True"):
            [accelerator.gather_for_metrics(batch) for batch in loader]
        even = prepare(accelerator, hr.Loader(pipe.header(4)))
        return len([accelerator.gather_for_metrics(batch) for batch in even])

    assert train(2, job) == [2, 2]


def test_the_manuals_example_trains_and_resumes(train):
    def job(rank):
        runs = [run_example("accelerate.md") for _ in range(2)]
        return [
            (run["loader"].epoch, len(run.get("losses", ())), digest(*run["model"].parameters()))
            for run in runs
        ]

    [(first, second), _] = train(2, job)
    assert first[:2] == (2, 101) and second == (2, 0, first[2])
