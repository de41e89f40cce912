"""headrace.transformers on real ranks. A launch is slow, so each has several cases."""

import json
import multiprocessing
import shutil
import sys
from functools import partial
from importlib.util import find_spec
from itertools import product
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
from headrace.datapipes.iter import IterableWrapper

pytestmark = needs("transformers", "accelerate")


@pytest.fixture
def train(train):
    return partial(train, imports=["headrace.transformers"])


def sample(number):
    tokens = [number, number * 7 % 100, number * 3 % 100, 1]
    return {"input_ids": tokens, "labels": [*tokens[:3], -100 if number % 3 else 1]}


def numbers(count, batch_size=1):
    """Batches of samples whose first token is their number. It has a length."""
    return IterableWrapper(range(count)).shuffle().map(sample).batch(batch_size)


def first_tokens(batch):
    return batch["input_ids"][:, 0].tolist()


def arguments(folder="run", kind=None, **options):
    from transformers import TrainingArguments

    defaults = {"use_cpu": True, "disable_tqdm": True, "report_to": "none", "save_strategy": "no"}
    return (kind or TrainingArguments)(folder, **defaults | {"learning_rate": 0.01} | options)


def make(loader=None, folder="run", *, model=None, note=first_tokens, kill_at=None, more=(), **options):
    """Return a Trainer whose ``seen`` has the step, and a note, of each batch that it trains on."""
    from headrace.transformers import Trainer

    class Noting(Trainer):
        def training_step(self, model, inputs, *rest):
            if self.state.global_step == kill_at:
                kill_this_rank()
            self.seen.append((self.state.global_step, note(inputs)))
            Journal(f"{folder}-journal").write(self.args.process_index, self.seen[-1])
            return super().training_step(model, inputs, *rest)

    trainer = Noting(model or tiny_gpt2(), arguments(folder, **options), train_dataset=loader, **dict(more))
    trainer.seen = []
    return trainer


def fit(*args, resume=None, **options):
    trainer = make(*args, **options)
    trainer.train(resume_from_checkpoint=resume)
    return trainer


def by_step(*ranks):
    steps = {}
    for step, note in (entry for seen in ranks for entry in seen):
        steps.setdefault(step, []).append(note)
    return {step: sorted(notes) for step, notes in steps.items()}


def flat(*ranks):
    return [number for seen in ranks for _, batch in seen for number in batch]


def error_of(action):
    with pytest.raises(hr.HeadraceError) as caught:
        action()
    return str(caught.value)


def test_killed_ranks_resume_to_the_same_batches_and_weights(train, texts, tmp_path):
    def run(folder, accumulation=2, **options):
        model = tiny_gpt2()
        model.transformer.drop.p = 0.1  # so that the generators must be restored too
        with hr.Loader(text_batches(texts), workers=1, lanes=LANES, seed=7) as loader:
            options |= {
                "save_strategy": "steps",
                "save_steps": 1,
                "gradient_accumulation_steps": accumulation,
            }
            note = lambda batch: digest(batch["input_ids"])  # noqa: E731
            trainer = fit(loader, folder, model=model, note=note, max_steps=last + 3, **options)
        return trainer.seen, digest(*model.parameters())

    def count(rank):
        return sum(1 for _ in hr.Loader(text_batches(texts), lanes=LANES, seed=7))

    (batches,) = train(1, count)
    last = -(-(batches // 2) // 2)  # the first epoch's last step
    assert last > 3

    def until_mid_epoch(rank):
        Journal("whole").write(rank, run("unbroken"))
        run("run", kill_at=2)

    train(2, until_mid_epoch, killed=(0, 1))
    train(2, lambda rank: run("run", resume=True, kill_at=last), killed=(0, 1))
    resumed = train(2, lambda rank: run("run", resume=True))
    whole = [Journal(tmp_path / "whole").read(rank)[0] for rank in range(2)]
    for rank, (seen, weights) in enumerate(whole):
        assert Journal(tmp_path / "run-journal").read(rank) == seen
        assert resumed[rank][1] == weights

    steps = by_step(*(seen for seen, _ in whole))
    (alone,) = train(
        1, lambda rank: [run("alone", 4, resume=f"run/checkpoint-{at}")[0] for at in (2, last + 1)]
    )
    assert by_step(alone[1]) == {step: steps[step] for step in (last + 1, last + 2)}
    got = by_step(alone[0])
    assert [got[step] for step in range(2, last - 1)] == [steps[step] for step in range(2, last - 1)]
    assert sum(len(got[step]) for step in range(2, -(-batches // 4))) == batches - 8


KINDS = {
    "a length that accumulation does not divide": (lambda: hr.Loader(numbers(5), seed=1), {}, 6),
    "half an epoch": (lambda: hr.Loader(numbers(4), seed=1), {"num_train_epochs": 1.5}, 3),
    "max_steps": (lambda: hr.Loader(numbers(4), seed=1), {"max_steps": 5}, 5),
    "no length": (lambda: hr.Loader(numbers(4).filter(bool), seed=1), {"max_steps": 5}, 5),
    "endless": (lambda: hr.Loader(numbers(3).cycle(), seed=1), {"max_steps": 4}, 4),
    "steps_per_epoch": (lambda: hr.Loader(numbers(4), seed=1, steps_per_epoch=3), {}, 4),
    "saved by epoch": (lambda: hr.Loader(numbers(4), seed=1), {"save_strategy": "epoch"}, 4),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_checkpoint_goes_on_as_a_plain_loop_would(train, kind):
    build, options, steps = KINDS[kind]
    options = {"num_train_epochs": 2, "save_strategy": "steps", "save_steps": 1} | options

    def job(rank):
        whole = fit(build(), gradient_accumulation_steps=2, **options)
        loader = build()
        plain = [
            batch[0]["input_ids"][0] for _ in range(3) for batch, _ in zip(loader, range(8), strict=False)
        ]
        assert flat(whole.seen) == plain[: len(whole.seen)]
        assert whole.state.global_step == whole.state.max_steps == steps
        for path in Path("run").glob("checkpoint-*"):
            again = fit(build(), "again", resume=path, gradient_accumulation_steps=2, **options)
            at = int(path.name.partition("-")[2])
            assert again.seen == [entry for entry in whole.seen if entry[0] >= at]
            assert digest(*again.model.parameters()) == digest(*whole.model.parameters())
            assert (again.state.epoch, again.state.max_steps) == (whole.state.epoch, steps)
        return len(whole.seen), len(list(Path("run").glob("checkpoint-*")))

    batches = {"a length that accumulation does not divide": 10, "steps_per_epoch": 6}.get(kind, 2 * steps)
    assert train(1, job) == [(batches, 2 if kind == "saved by epoch" else steps)]


def test_another_global_batch_size_ends_with_the_epochs(train):
    def job(rank, folder="run", resume=None):
        loader = hr.Loader(numbers(8), lanes=2, seed=1)
        trainer = fit(loader, folder, resume=resume, num_train_epochs=2, save_strategy="steps", save_steps=3)
        return trainer.seen, trainer.state.global_step, trainer.state.max_steps

    ((alone, *_),) = train(1, job)
    (first, *steps), (second, *_) = train(2, partial(job, folder="two", resume="run/checkpoint-6"))
    assert steps == [11, 11]
    assert sorted(flat(first, second)) == sorted(flat(alone[6:]))


def test_odd_checkpoints(train):
    def job(rank):
        from transformers import TrainerCallback

        options = {"max_steps": 3, "save_strategy": "steps", "save_steps": 1}
        build = lambda: hr.Loader(numbers(8), seed=1)  # noqa: E731
        whole = fit(build(), **options).seen

        Path("run/checkpoint-3/trainer_state.json").write_text("{")
        Path("run/checkpoint-2/trainer_state.json").unlink()
        with pytest.warns(UserWarning, match="checkpoint-2 was not saved to the end"):
            assert (
                fit(build(), resume=True, restore_callback_states_from_checkpoint=True, **options).seen
                == whole[1:]
            )

        path = Path("run/checkpoint-1/trainer_state.json")
        path.write_text(json.dumps(json.loads(path.read_text()) | {"stateful_callbacks": {}}))
        assert "ignore_data_skip" in error_of(lambda: fit(build(), resume=path.parent, max_steps=3))
        assert flat(fit(build(), resume=path.parent, max_steps=3, ignore_data_skip=True).seen) == flat(
            whole[:2]
        )

        class StopsInsideAStep(TrainerCallback):
            def on_substep_end(self, args, state, control, **others):
                control.should_training_stop = state.global_step == 1

        options = {"max_steps": 3, "save_strategy": "epoch", "gradient_accumulation_steps": 2}
        stopped = fit(build(), "stopped", more={"callbacks": [StopsInsideAStep()]}, **options)
        assert not stopped.args.ignore_data_skip
        assert (
            fit(build(), "stopped", resume=True, **options).seen == fit(build(), "whole", **options).seen[2:]
        )

    train(1, job)


def test_evaluation_counts_each_sample_once(train):
    def metrics(prediction):
        assert len(prediction.predictions) == len(prediction.label_ids) == len(prediction.losses)
        return {"samples": sorted(prediction.label_ids[:, 0].tolist())}

    def job(rank):
        import torch
        from transformers import DistilBertConfig, DistilBertForSequenceClassification, default_data_collator

        loaders = {
            "uneven": hr.Loader(numbers(13, 3), workers=1),
            "one": hr.Loader(numbers(1, 3)),
            "no_length": hr.Loader(numbers(7, 2).filter(bool), uneven="drop"),
            "keep": hr.Loader(numbers(5, 2), uneven="keep", seed=1, rank=rank),
        }
        more = {"eval_dataset": loaders, "compute_metrics": metrics}
        model = tiny_gpt2()
        model.loss_type = "ForCausalLM"  # or the Trainer would count each row's first label too
        options = {"include_for_metrics": ["loss"], "max_steps": 2, "eval_strategy": "steps", "eval_steps": 1}
        trainer = make(hr.Loader(numbers(8)), model=model, more=more, **options)
        trainer.train()
        found = trainer.evaluate()
        assert sum("eval_one_loss" in entry for entry in trainer.state.log_history) == 3
        for name, count in {"uneven": 13, "one": 1, "no_length": 7, "keep": 5}.items():
            assert found[f"eval_{name}_samples"] == list(range(count))
        assert trainer.evaluate(loaders["uneven"])["eval_loss"] == found["eval_uneven_loss"]
        assert "eval_loss" not in trainer.evaluate(hr.Loader(numbers(0)))

        in_order = lambda: hr.Loader(IterableWrapper([[0, 1, 2], [3], [4, 5]]).map(batch_of))  # noqa: E731
        batch_of = lambda part: default_data_collator([sample(number) for number in part])  # noqa: E731
        predicted = trainer.predict(in_order())
        with torch.no_grad():
            outputs = [trainer.model(**batch_of(part)) for part in ([0, 1, 2], [3], [4, 5])]
        order = predicted.label_ids[:, 0].argsort()
        expected = torch.cat([each.logits for each in outputs])
        torch.testing.assert_close(torch.tensor(predicted.predictions[order]), expected)
        loss = sum(each.loss * len(each.logits) for each in outputs) / 6
        assert predicted.metrics["test_loss"] == pytest.approx(loss.item(), rel=1e-6)

        seen = []

        def by_batch(prediction, compute_result):
            seen.extend(prediction.label_ids[:, 0].tolist())
            return {"samples": sorted(seen)} if compute_result else None

        trainer = make(more={"compute_metrics": by_batch}, batch_eval_metrics=True)
        assert trainer.evaluate(in_order())["eval_samples"] == list(range(6))

        # A classifier accepts the count of labels as a keyword, and ignores it.
        sizes = {"dim": 4, "hidden_dim": 4, "n_layers": 1, "n_heads": 1, "max_position_embeddings": 4}
        torch.manual_seed(0)
        model = DistilBertForSequenceClassification(DistilBertConfig(vocab_size=100, **sizes)).eval()
        rows = [{**sample(number), "labels": number % 2} for number in range(5)]
        trainer = make(model=model)
        found = trainer.evaluate(hr.Loader(IterableWrapper(rows).batch(2)))
        assert found["eval_loss"] == pytest.approx(model(**default_data_collator(rows)).loss.item(), rel=1e-5)
        assert trainer.args.average_tokens_across_devices

    train(1, job)
    train(2, job)


def test_peers_get_the_same_batches_or_an_error(train):
    def job(rank):
        from torch.distributed.device_mesh import init_device_mesh
        from transformers import default_data_collator

        def with_peers(loader):
            trainer = make(loader, max_steps=3, more={"compute_metrics": labels})
            trainer.get_tp_size = lambda: 2  # accelerate has no tensor parallelism on CPUs
            return trainer

        labels = lambda prediction: {"samples": sorted(prediction.label_ids[:, 0].tolist())}  # noqa: E731
        assert "group=mesh['dp']" in error_of(with_peers(hr.Loader(numbers(6))).train)
        assert "group=mesh['dp']" in error_of(lambda: with_peers(None).evaluate(hr.Loader(numbers(6))))
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
        assert "group=mesh['dp']" in error_of(with_peers(hr.Loader(numbers(6), group=mesh["tp"])).train)
        assert "seed" in error_of(with_peers(hr.Loader(numbers(6), group=mesh["dp"], seed=rank)).train)
        trainer = with_peers(hr.Loader(numbers(6), group=mesh["dp"]))
        trainer.train()
        assert trainer.evaluate(hr.Loader(numbers(5, 2), group=mesh["dp"]))["eval_samples"] == list(range(5))
        trainer._loss_shifts_labels, batch = True, default_data_collator([sample(3)])
        loss = trainer.evaluate(hr.Loader(IterableWrapper([batch]), group=mesh["dp"]))["eval_loss"]
        assert loss == pytest.approx(trainer.model(**batch).loss.item(), rel=1e-5)
        return flat(trainer.seen)

    seen = train(4, job)
    assert (seen[0], seen[2]) == (seen[1], seen[3])
    assert sorted(seen[0] + seen[2]) == list(range(6))


def test_what_cannot_work_is_refused(train):
    def job(rank):
        import transformers

        from headrace.transformers import TrainerMixin

        loader = hr.Loader(numbers(4))
        assert "uneven" in error_of(make(hr.Loader(numbers(4), uneven="keep")).train)
        assert "world_size=" in error_of(make(hr.Loader(numbers(4), world_size=1)).train)
        assert "max_steps" in error_of(make(hr.Loader(numbers(4).filter(bool))).train)
        assert ".batch(n)" in error_of(make(hr.Loader(numbers(4).unbatch()), max_steps=1).train)
        assert "auto_find_batch_size" in error_of(make(loader, auto_find_batch_size=True).train)
        assert "steps_per_epoch" in error_of(lambda: make().evaluate(hr.Loader(numbers(4).cycle())))
        assert "second Loader" in error_of(
            make(loader, more={"eval_dataset": loader}, eval_on_start=True).train
        )
        assert "before" in error_of(lambda: type("Late", (transformers.Trainer, TrainerMixin), {}))
        sys.modules["transformers"].__version__ = "5.27.0"
        assert "5.27.1" in error_of(make(loader).train)

    train(2, job)


def test_other_datasets_and_positional_loaders(train):
    def job(rank):
        from headrace.transformers import Trainer

        rows = [sample(number) for number in range(4)]
        assert sorted(flat(fit(rows, num_train_epochs=1).seen)) == list(range(4))
        both = {"rows": rows, "loader": hr.Loader(numbers(4, 4))}
        trainer = Trainer(tiny_gpt2(), arguments(num_train_epochs=1), None, hr.Loader(numbers(4)), both)
        assert trainer.train().global_step == 4
        found = trainer.evaluate()
        assert found["eval_loader_loss"] == pytest.approx(found["eval_rows_loss"])

    train(1, job)


@pytest.mark.skipif(find_spec("trl") is None, reason="needs trl")
def test_the_mixin_serves_trl(launcher, tmp_path):
    def job(rank):
        from tokenizers import Tokenizer, models
        from transformers import PreTrainedTokenizerFast
        from trl import SFTConfig, SFTTrainer

        from headrace.transformers import TrainerMixin

        class Trainer(TrainerMixin, SFTTrainer):
            def training_step(self, model, inputs, *rest):
                seen.extend(first_tokens(inputs))
                return super().training_step(model, inputs, *rest)

        def run(resume):
            words = Tokenizer(models.WordLevel({"end": 0}, unk_token="end"))
            trainer = Trainer(
                tiny_gpt2(),
                arguments(
                    kind=SFTConfig, num_train_epochs=1, save_strategy="steps", save_steps=1, bf16=False
                ),
                train_dataset=hr.Loader(numbers(12, 2), seed=1),
                eval_dataset=hr.Loader(numbers(3, 2), seed=1),
                processing_class=PreTrainedTokenizerFast(tokenizer_object=words, eos_token="end"),
            )
            trainer.train(resume_from_checkpoint=resume)
            losses = [
                trainer.evaluate(data)["eval_loss"] for data in (None, hr.Loader(numbers(3, 2), seed=1))
            ]
            assert losses[0] == losses[1] > 0
            return digest(*trainer.model.parameters())

        seen = []
        assert run(None) == run("run/checkpoint-2")
        assert seen[6:] == seen[4:6]
        return seen[:6]

    first, second = launcher.train(
        tmp_path, 2, job, imports=["headrace.transformers", "trl.trainer.sft_trainer"]
    )
    assert sorted(first + second) == list(range(12))


def test_the_stock_trainer_refuses_a_loader(train):
    def job(rank):
        from transformers import Trainer

        class ByHand(Trainer):
            def get_train_dataloader(self):
                return hr.Loader(numbers(4))

        def stock(**data):
            return Trainer(tiny_gpt2(), arguments(max_steps=2), **data)

        for action in (
            lambda: stock(train_dataset=hr.Loader(numbers(4))).train(),
            lambda: stock(train_dataset=hr.Loader(numbers(4).filter(bool))).train(),
            lambda: stock(eval_dataset=hr.Loader(numbers(4))).evaluate(),
            lambda: stock().predict(hr.Loader(numbers(4).filter(bool))),
            ByHand(tiny_gpt2(), arguments()).train,
        ):
            assert "headrace.transformers.Trainer" in error_of(action)

    train(1, job)


def with_the_stock_trainer(has_filter, workers, *, shuffled=True, has_length=True, resume=None, count=8):
    """Return the samples of two epochs over a bare pipe, or the error's text."""
    from transformers import Trainer

    class Noting(Trainer):
        def training_step(self, model, inputs, *rest):
            seen.extend(first_tokens(inputs))
            return super().training_step(model, inputs, *rest)

    seen, pipe = [], IterableWrapper(range(count))
    pipe = pipe.shuffle() if shuffled else pipe
    pipe = (pipe.sharding_filter() if has_filter else pipe).map(sample)
    options = {"per_device_train_batch_size": 2, "max_steps": 8, "save_strategy": "steps", "save_steps": 5}
    args = arguments(dataloader_num_workers=workers, **options)
    try:
        Noting(tiny_gpt2(), args, train_dataset=pipe if has_length else pipe.filter(bool)).train(resume)
    except hr.HeadraceError as error:
        return str(error)
    return seen


def test_a_pipe_under_the_stock_trainer_is_refused_on_two_ranks(train):
    cases = [(True, 0), (False, 2)]
    for errors in train(2, lambda rank: [with_the_stock_trainer(*case) for case in cases]):
        assert ["headrace.transformers.Trainer" in error for error in errors] == [True, True]


@pytest.mark.parametrize(("has_filter", "workers"), [(True, 0), (False, 2)])
def test_a_pipe_under_the_stock_trainer_is_exact_or_refused_on_one_rank(train, has_filter, workers):
    def job(rank):
        multiprocessing.set_start_method("fork", force=True)  # no other process can import this module
        for shuffled, has_length in product((True, False), repeat=2):
            run = partial(
                with_the_stock_trainer, has_filter, workers, shuffled=shuffled, has_length=has_length
            )
            whole, resumed = run(), run(resume="run/checkpoint-5")  # in the second epoch
            assert sorted(whole[:8]) == sorted(whole[8:]) == list(range(8))
            if shuffled or not has_length:
                assert "headrace.transformers.Trainer" in resumed, (shuffled, has_length, resumed)
            else:
                assert resumed == whole[10:]
        odd = with_the_stock_trainer(has_filter, workers, count=6)  # two workers make four batches of it
        assert "headrace.transformers.Trainer" in odd if workers else sorted(odd[:6]) == list(range(6))

    train(1, job)


STORED = json.loads(r"""
{"version": 1, "epoch": 0, "items": 3, "loader": {"format": "headrace-checkpoint", "version": 3, "seed": 7,
"lanes": 1, "epoch": 0, "steps": 3, "passes": 0, "order": 2, "sharding": "null", "files": null, "world_size": 1,
"rank": null, "marks": "d3f71996 eJyLNtAx0ElLzClO1YmONtAxBPKijXUsdKqVchOLspWs8kpzcnSUivJL81KUrAxqY3VAArGxsQDQ9hFt",
"turns": 0, "ring": 0, "position": null, "check": "c205f7e1"}}
""")
STORED["loader"]["pipeline"] = (
    '["Batcher(batch_size=1, drop_last=False)","Mapper(fn=sample)","Shuffler(buffer_size=10000)",'
    '"IterableWrapper(items=range(0, 8))"]'
)


def test_a_stored_place_of_a_trainer_goes_on(train):
    def job(rank):
        fit(hr.Loader(numbers(8), seed=1), max_steps=3, save_strategy="steps", save_steps=3)
        path = Path("run/checkpoint-3/trainer_state.json")

        def resume(version):
            ours = {"stateful_callbacks": {"headrace": STORED | {"version": version}}}
            path.write_text(json.dumps(json.loads(path.read_text()) | ours))
            return flat(fit(hr.Loader(numbers(8)), resume=path.parent, max_steps=8).seen)

        assert "Upgrade headrace" in error_of(lambda: resume(2))
        return resume(1)

    assert train(1, job) == [[1, 0, 3, 4, 5]]


def test_the_example_runs_and_resumes(train, texts, tmp_path):
    for name in "train", "test":
        shutil.copytree(texts, tmp_path / name)

    def job(rank):
        first = run_example("transformers.md")["trainer"]
        shutil.rmtree("run/checkpoint-10")
        second = run_example("transformers.md")["trainer"]
        assert digest(*second.model.parameters()) == digest(*first.model.parameters())
        return second.state.global_step

    assert train(1, job) == [10]
