"""Lightning, with nothing but the entry point: every checkpoint resumes exactly."""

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
from headrace.datapipes.iter import IterableWrapper

pytestmark = needs("lightning", "transformers")
IMPORTS = ["support.trainers.lightning_runs"]


def sized(count=5, **options):
    return hr.Loader(IterableWrapper(range(count)).shuffle(), seed=7, **options)


def unsized(count=5, **options):
    return hr.Loader(IterableWrapper(range(count)).shuffle().filter(lambda _: True), seed=7, **options)


def endless(**options):
    return hr.Loader(IterableWrapper(range(5)).shuffle().cycle(), seed=7, **options)


def shortest():
    from lightning.pytorch.utilities import CombinedLoader

    return CombinedLoader([endless(), unsized(3)], "min_size")


EPOCHS, STEPS = {"max_epochs": 2}, {"max_steps": 8}
RELOADS = {"reload_dataloaders_every_n_epochs": 1}
CASES = {
    "a length": (sized, EPOCHS),
    "no length": (unsized, EPOCHS),
    "a length, max_steps": (sized, STEPS),
    "no length, max_steps": (unsized, STEPS),
    "accumulation": (unsized, EPOCHS | {"accumulate_grad_batches": 2}),
    "dataloader_iter": (lambda: unsized(3), EPOCHS),
    "limit": (unsized, EPOCHS | {"limit_train_batches": 3}),
    "limit beyond the end": (lambda: unsized(3), EPOCHS | {"limit_train_batches": 4}),
    "endless": (endless, STEPS),
    "endless, limit, reloaded": (endless, STEPS | RELOADS | {"limit_train_batches": 3}),
    "steps_per_epoch": (lambda: unsized(steps_per_epoch=3), STEPS),
    "no length, reloaded": (lambda: unsized(3), {"max_epochs": 3} | RELOADS),
    "a dict": (lambda: {"a": sized(2), "b": sized(5)}, EPOCHS),
    "a dict, no length": (lambda: {"a": unsized(2), "b": unsized(5)}, EPOCHS),
    "the shortest of two": (shortest, STEPS),
    "validation": (lambda: sized(3), {"max_steps": 7, "val_check_interval": 1.0}),
    "validation, no length": (lambda: unsized(4), EPOCHS | {"val_check_interval": 2}),
}


@pytest.mark.parametrize("case", CASES)
def test_every_checkpoint_resumes_to_the_same_events_and_weights(train, case):
    build, options = CASES[case]

    def fit(path=None, callbacks=()):
        from support.trainers import lightning_runs as runs

        class Data(runs.pl.LightningDataModule):
            def train_dataloader(self):
                return build()

            def val_dataloader(self):
                return hr.Loader(IterableWrapper(range(2)).batch(2))

        model = runs.Evaluates() if "val_check_interval" in options else runs.Notes()
        model = runs.Fetches() if case == "dataloader_iter" else model
        runs.trainer(callbacks=list(callbacks), **options).fit(model, Data(), ckpt_path=path)
        return model.events, model.weight.item()

    def job(rank):
        from support.trainers.lightning_runs import SavesEverywhere

        saver = SavesEverywhere("first")
        events, weight = fit(None, [saver])
        for path, count in saver.saved:
            if count == len(events):
                continue
            last = events[count - 1]
            is_accumulating = case == "accumulation" and last[1] in (0, 2)  # that batch's gradient is lost
            assert fit(path) == (events[count - is_accumulating :], weight), (path, count, events)
        again = SavesEverywhere("second")  # the resumed run's checkpoints are as good
        rest, _ = fit(saver.saved[4][0], [again])
        for path, count in again.saved[1:3]:
            assert fit(path)[1] == weight or count == len(rest), (path, count, rest)
        return [event[3] for event in events if event != "validated"]

    (batches,) = train(1, job, imports=IMPORTS)
    if case.startswith(("a length", "no length", "accumulation", "endless", "steps", "validation")):
        loader = build()
        plain = (batch for _ in range(3) for batch in loader)
        assert batches == [next(plain) for _ in batches]


def test_a_fit_that_max_steps_ended_goes_on_with_the_next_batch(train):
    def job(rank):
        from support.trainers.lightning_runs import Notes, trainer

        class Schedules(Notes):
            def configure_optimizers(self):
                assert self.trainer.estimated_stepping_batches  # sets the loader up early
                return super().configure_optimizers()

        for build in sized, unsized, endless:
            whole, first, rest, loader = Notes(), Notes(), Schedules(), build()
            trainer(max_steps=8).fit(whole, build())
            (short := trainer(max_steps=3)).fit(first, loader)
            short.save_checkpoint("end.ckpt")
            trainer(max_steps=8).fit(rest, build(), ckpt_path="end.ckpt")
            assert first.events + rest.events == whole.events
            assert next(iter(loader)) == whole.events[3][3]

    train(1, job, imports=IMPORTS)


STORED = {
    "version": 1,
    "loaders": [
        {
            "format": "headrace-checkpoint",
            "version": 3,
            "seed": 7,
            "lanes": 1,
            "epoch": 1,
            "steps": 2,
            "passes": 1,
            "order": 2,
            "sharding": "null",
            "files": None,
            "world_size": 1,
            "rank": None,
            "marks": "fcce2535 eJyLNtAx0ElLzClO1YmONtAxBPKijXRMdaqVchOLspWs8kpzcnSUivJL81KUrAxqY3VAArGxsQDQbBFp",
            "turns": 0,
            "ring": 0,
            "position": None,
            "pipeline": '["Shuffler(buffer_size=10000)", "IterableWrapper(items=range(0, 5))"]',
            "check": "0c058dbe",
        }
    ],
    "epoch": 1,
    "batches": 2,
    "total": 7,
    "logged": 7,
    "ranks": 1,
    "length": 5,
    "is_last": False,
    "is_validated": False,
    "cycled": (False,),
}


def test_a_stored_place_of_a_fit_goes_on(train):
    def job(rank):
        import torch
        from support.trainers.lightning_runs import Notes, trainer

        (fit := trainer(max_steps=7)).fit(Notes(), sized())
        fit.save_checkpoint("new.ckpt")
        for version in 1, 2:
            torch.save(
                torch.load("new.ckpt") | {"headrace": STORED | {"version": version}}, f"{version}.ckpt"
            )
        with pytest.raises(hr.CheckpointError, match="Upgrade headrace"):
            trainer(**EPOCHS).fit(Notes(), sized(), ckpt_path="2.ckpt")
        trainer(**EPOCHS).fit(model := Notes(), sized(), ckpt_path="1.ckpt")
        return model.events

    assert train(1, job, imports=IMPORTS) == [[(1, 2, 7, 2), (1, 3, 8, 0), (1, 4, 9, 1)]]


def test_a_batch_whose_step_raised_comes_again(train):
    def job(rank):
        from support.trainers.lightning_runs import Notes, pl, trainer

        class Fails(Notes):
            def training_step(self, batch, batch_idx):
                return super().training_step(batch, batch_idx) if batch_idx < 2 else 1 / 0

        with pytest.raises(ZeroDivisionError):
            trainer(callbacks=[pl.callbacks.OnExceptionCheckpoint(".")], **EPOCHS).fit(
                first := Fails(), unsized()
            )
        trainer(max_epochs=1).fit(rest := Notes(), unsized(), ckpt_path="on_exception.ckpt")
        return [event[3] for event in first.events + rest.events]

    assert train(1, job, imports=IMPORTS) == [list(unsized())]


def test_a_reloaded_loader_of_another_pipeline_starts_afresh(train):
    def job(rank):
        from support.trainers.lightning_runs import Notes, SavesEverywhere, trainer

        class Curriculum(Notes):
            def train_dataloader(self):
                return hr.Loader(IterableWrapper(range(4)).batch(self.current_epoch + 1))

        whole, rest, saver = Curriculum(), Curriculum(), SavesEverywhere("at")
        trainer(callbacks=[saver], **EPOCHS, **RELOADS).fit(whole)
        trainer(**EPOCHS, **RELOADS).fit(rest, ckpt_path=saver.saved[4][0])
        return [[event[3] for event in model.events] for model in (whole, rest)]

    assert train(1, job, imports=IMPORTS) == [[[[0], [1], [2], [3], [0, 1], [2, 3]], [[0, 1], [2, 3]]]]


@pytest.mark.parametrize(("before", "after"), [(1, 2), (2, 1)])
def test_an_epoch_with_a_length_ends_at_its_last_batch_on_another_number_of_ranks(train, before, after):
    def job(ranks, path):
        def run(rank):
            from support.trainers.lightning_runs import Evaluates, SavesEverywhere, trainer

            model, saver = Evaluates(), SavesEverywhere(f"of{ranks}-")
            validation = hr.Loader(IterableWrapper(range(4)).batch(1))
            trainer(ranks, callbacks=[saver], **EPOCHS).fit(
                model, sized(12, lanes=2), validation, ckpt_path=path
            )
            return model.events

        return train(ranks, run, imports=IMPORTS)

    old, new = job(before, None), job(after, f"of{before}-2.ckpt")
    assert new[0].count("validated") == 2
    seen = [event for events in old for event in events[:3]]
    seen += [event for events in new for event in events if event != "validated"]
    loader = sized(12, lanes=2)
    for epoch, count in enumerate((11 if after == 2 else 12, 12)):  # 9 are left for two ranks
        assert sorted(event[3] for event in seen if event[0] == epoch) == sorted(list(loader)[:count])


def test_a_global_shuffle_resumes_with_another_batch_size(train, tmp_path):
    (tmp_path / "rows.jsonl").write_text("".join(f"{number}\n" for number in range(24)))

    def job(rank):
        from support.trainers.lightning_runs import Notes, SavesEverywhere, trainer

        def loader(size):
            return hr.Loader(hr.files("rows.jsonl").parse_jsonl().indexed().shuffle().batch(size), seed=7)

        trainer(max_epochs=1, callbacks=[SavesEverywhere("at")]).fit(whole := Notes(), loader(2))
        runs = [whole.events]
        for size in (
            1,
            4,
        ):  # after 6 batches, Lightning's count is too low for one, and at the end for the other
            trainer(max_epochs=1).fit(rest := Notes(), loader(size), ckpt_path="at5.ckpt")
            runs.append(whole.events[:6] + rest.events)
        return [[sample for event in events for sample in event[3]] for events in runs]

    ((whole, smaller, larger),) = train(1, job, imports=IMPORTS)
    assert whole == smaller == larger and len(whole) == 24


def test_gpt2_is_killed_and_resumes_to_the_same_batches_and_weights(train, texts, tmp_path):
    def run(name, ranks=2, start=None, kill=None):
        journal = Journal(tmp_path / name)

        def job(rank):
            import torch
            from support.trainers.lightning_runs import pl, trainer

            class Model(pl.LightningModule):
                def __init__(self):
                    super().__init__()
                    self.gpt2 = tiny_gpt2()

                def training_step(self, batch):
                    journal.write(rank, [self.global_step, digest(batch["input_ids"])])
                    return self.gpt2(**batch).loss

                def configure_optimizers(self):
                    return torch.optim.AdamW(self.parameters(), lr=0.01)

                def on_train_batch_end(self, *_):
                    if kill and kill(self.trainer):
                        self.trainer.save_checkpoint(f"{name}.ckpt")
                        kill_this_rank()

            loader, model = hr.Loader(text_batches(texts), workers=1, lanes=LANES, seed=7), Model()
            fit = trainer(ranks, accumulate_grad_batches=4 // ranks, **EPOCHS)
            fit.fit(model, loader, ckpt_path=start and f"{start}.ckpt")
            loader.close()
            return digest(*model.parameters())

        weights = train(ranks, job, killed=range(ranks) if kill else (), imports=IMPORTS)
        return [journal.read(rank) for rank in range(ranks)], weights

    whole, weights = run("whole")
    first, _ = run("middle", kill=lambda trainer: trainer.global_step == 2)
    second, _ = run("end", start="middle", kill=lambda trainer: trainer.is_last_batch)
    third, resumed_weights = run("rest", start="end")
    assert all(first + second + third)
    assert [a + b + c for a, b, c in zip(first, second, third, strict=True)] == whole
    assert resumed_weights == weights

    (alone,), _ = run("alone", ranks=1, start="middle")
    rest_of_epoch = second[0] + second[1]
    assert sorted(alone[: len(rest_of_epoch)]) == sorted(rest_of_epoch)


def test_the_manuals_example_runs_and_resumes(train, texts):
    def job(rank):
        steps = []
        for _ in range(2):
            names = run_example("lightning.md")
            steps.append(names["trainer"].global_step)
        return steps

    assert train(1, job, imports=IMPORTS) == [[40, 40]]


def test_files_that_arrive_during_a_fit_repeat_nothing_and_are_adopted(train):
    def job(rank):
        from pathlib import Path

        from support.trainers.lightning_runs import Notes, trainer

        def loader(folder, **options):
            return hr.Loader(hr.files(folder).parse_jsonl(), seed=7, **options)

        def add(folder, number):
            Path(folder).mkdir(exist_ok=True)
            Path(folder, f"{number}.jsonl").write_text("".join(f"{10 * number + n}\n" for n in range(4)))

        class Grows(Notes):
            def on_train_batch_end(self, *_):
                add("a", 1)

        def batches(fit, model, *loaders, **options):
            fit.fit(model, *loaders, **options)
            return [event[3] for event in model.events]

        add("a", 0)
        first = trainer(max_steps=2)
        assert batches(first, Grows(), loader("a")) == [0, 1]
        first.save_checkpoint("a.ckpt")
        with pytest.raises(hr.CheckpointError, match=r"1\.jsonl is new"):
            batches(trainer(max_steps=8), Notes(), loader("a"), ckpt_path="a.ckpt")
        adopting = loader("a", adopt_changes=True)
        assert batches(trainer(max_steps=9), Notes(), adopting, ckpt_path="a.ckpt") == [2, 3, 0, 1, 2, 3, 10]

        def reloading(change):
            class Reloads(Notes):
                def train_dataloader(self):
                    return loader(change(self.current_epoch), steps_per_epoch=3)

            return batches(trainer(max_epochs=3, **RELOADS), Reloads())

        assert reloading(lambda epoch: add("b", epoch) or "b") == [0, 1, 2, 3, 0, 1, 2, 3, 10]
        assert reloading(lambda n: add(f"c{n}", n) or f"c{n}") == [0, 1, 2, 10, 11, 12, 20, 21, 22]
        with pytest.raises(hr.CheckpointError, match="another size"):
            reloading(lambda epoch: Path("b/2.jsonl").write_text("1\n" * (epoch + 1)) and "b")

    train(1, job, imports=IMPORTS)
