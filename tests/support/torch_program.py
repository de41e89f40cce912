"""What only a fresh process shows: ``python torch_program.py SCENE ARGUMENTS`` prints JSON."""

import json
import multiprocessing
import sys
import warnings


def shuffled():
    from headrace.datapipes.iter import IterableWrapper

    return IterableWrapper(range(40)).shuffle().sharding_filter().map(lambda number: number + 100)


def epochs(pipe, **options):
    from torch.utils.data import DataLoader

    loader = DataLoader(pipe, batch_size=None, **options)
    return [list(loader), list(loader)]


def headrace_first():
    import headrace  # noqa: F401

    light = "torch" not in sys.modules
    pipe = shuffled()
    from torch.utils.data.datapipes.iter import IterableWrapper

    return {
        "light": light,
        "extra name": list(IterableWrapper("abc").header(2)),
        "loader": type(sys.modules["torch.utils.data"].__loader__).__name__,
        "spawn": epochs(pipe, num_workers=2, multiprocessing_context="spawn", persistent_workers=True),
    }


def without_datapipes():
    import torch.utils.data

    multiprocessing.set_start_method("fork")  # any other worker would import the real torch
    hidden = vars(torch.utils.data).pop("IterDataPipe")
    pipe = shuffled()  # which imports headrace
    torch.utils.data.IterDataPipe = hidden  # the workers need the name, but the pipe is not one to them
    assert not isinstance(pipe, hidden)
    return [epochs(pipe, num_workers=2, persistent_workers=keep) for keep in (False, True)]


def rank(number, meeting_file):
    import torch
    from torchdata.stateful_dataloader import StatefulDataLoader

    multiprocessing.set_forkserver_preload(["torchdata.stateful_dataloader"])  # once, not in each worker
    torch.manual_seed(int(number))
    torch.distributed.init_process_group("gloo", f"file://{meeting_file}", rank=int(number), world_size=2)
    found = {workers: epochs(shuffled(), num_workers=workers) for workers in (0, 2)}
    warnings.simplefilter("ignore")
    loader, resumed = (StatefulDataLoader(shuffled(), batch_size=None, num_workers=2) for _ in range(2))
    first = [item for _, item in zip(range(7), loader, strict=False)]
    resumed.load_state_dict(loader.state_dict())
    found["stateful"] = [[*first, *resumed], list(resumed)]
    torch.distributed.destroy_process_group()
    return found


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
