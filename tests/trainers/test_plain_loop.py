"""A plain loop with ``torch.distributed.checkpoint``, on data-parallel ranks and on a mesh."""

import shutil
from functools import partial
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

pytestmark = needs("transformers")


@pytest.fixture
def train(train):
    return partial(
        train, imports=["torch.distributed.checkpoint.state_dict", "torch.distributed.tensor.parallel"]
    )


def on_mesh(model):
    """Split the model's output layer between peers. Return the group of its replicas."""
    import torch
    from torch.distributed.tensor import Replicate, parallel

    mesh = torch.distributed.init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())  # it was tied to the embedding
    parallel.parallelize_module(
        model.lm_head, mesh["tp"], parallel.ColwiseParallel(output_layouts=Replicate())
    )
    return mesh["dp"].get_group()


def local(tensor):
    return tensor.detach().to_local() if hasattr(tensor, "to_local") else tensor


def fit(texts, name, rank, *, ranks=2, accumulation=1, epochs=3, resume=None, stop=None):
    """Train, and note each optimizer step's batches. After step number ``stop``, save and be killed."""
    import torch
    from torch import distributed
    from torch.distributed import checkpoint
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    if ranks > 1:
        distributed.init_process_group("gloo")
    model = tiny_gpt2()
    group = on_mesh(model) if ranks == 4 else None
    optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
    loader = hr.Loader(text_batches(texts), workers=1, lanes=LANES, seed=7, group=group)
    if resume:
        weights, moments = get_state_dict(model, optimizer)
        checkpoint.load({"model": weights, "optimizer": moments, "loader": loader}, checkpoint_id=resume)
        set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=moments)
    for epoch in range(loader.epoch, epochs):
        for batches in zip(*[iter(loader)] * accumulation, strict=False):
            sum(model(**batch).loss for batch in batches).backward()
            for parameter in model.parameters() if ranks > 1 else ():
                distributed.all_reduce(local(parameter.grad), group=group)
            optimizer.step()
            optimizer.zero_grad()
            Journal(name).write(rank, [epoch, [digest(batch["input_ids"]) for batch in batches]])
            if len(Journal(name).read(rank)) == stop:
                weights, moments = get_state_dict(model, optimizer)
                state = {"model": weights, "optimizer": moments, "loader": loader}
                checkpoint.save(state, checkpoint_id=f"{name}-{stop}")
                kill_this_rank()
    return digest(*map(local, model.parameters()))


def test_killed_ranks_resume_to_the_same_batches_and_weights(train, texts, tmp_path):
    weights = train(2, partial(fit, texts, "whole"))
    first, second = map(Journal(tmp_path / "whole").read, (0, 1))
    end = sum(epoch < 2 for epoch, _ in first)
    train(2, partial(fit, texts, "killed", stop=5), killed=(0, 1))
    train(2, partial(fit, texts, "killed", resume="killed-5", stop=end), killed=(0, 1))
    assert train(2, partial(fit, texts, "killed", resume=f"killed-{end}")) == weights
    assert list(map(Journal(tmp_path / "killed").read, (0, 1))) == [first, second]

    train(1, partial(fit, texts, "alone", ranks=1, accumulation=2, resume="killed-5"))
    together = [(epoch, {*ours, *theirs}) for (epoch, ours), (_, theirs) in zip(first, second, strict=True)]
    assert [(epoch, {*batches}) for epoch, batches in Journal(tmp_path / "alone").read(0)] == together[5:]


def test_a_mesh_trains_and_resumes(train, texts, tmp_path):
    job = partial(fit, texts, ranks=4, epochs=1)
    weights = train(4, partial(job, "whole"))
    train(4, partial(job, "killed", stop=5), killed=range(4))
    assert train(4, partial(job, "killed", resume="killed-5")) == weights
    whole, killed = (list(map(Journal(tmp_path / name).read, range(4))) for name in ("whole", "killed"))
    assert whole == killed and whole[0] == whole[1] and whole[2] == whole[3]
    assert weights[0] == weights[2] != weights[1] == weights[3]
    assert len({batch for _, [batch] in whole[0] + whole[2]}) == 2 * len(whole[0]) > 10


def test_the_manuals_example_resumes_and_its_evaluations_count_each_sample_once(train):
    def job(rank):
        from torch import distributed

        whole = run_example("plain-loop.md")
        distributed.barrier()
        for folder in sorted(Path("checkpoints").iterdir())[1:] if rank == 0 else ():
            shutil.rmtree(folder)
        distributed.barrier()
        resumed = run_example("plain-loop.md")
        assert whole["step"] == resumed["step"] == 12 and resumed["saved"]
        assert len({digest(*map(local, run["model"].parameters())) for run in (whole, resumed)}) == 1

        pipes = [IterableWrapper(range(count)).batch(2) for count in (1, 11)]
        loaders = [hr.Loader(pipe, uneven=uneven) for pipe in pipes for uneven in ("keep", "pad")]
        return [[n for batch in loader if not loader.repeating for n in batch] for loader in loaders]

    seen = [sorted(n for own in each for n in own) for each in zip(*train(4, job), strict=True)]
    assert seen == [[0], [0], list(range(11)), list(range(11))]
