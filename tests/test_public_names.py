"""Every public name is kept for ever, so adding one is a decision."""

import inspect
import pkgutil

import headrace as hr


def test_the_public_modules_and_top_level_names():
    modules = {module.name for module in pkgutil.iter_modules(hr.__path__) if not module.name.startswith("_")}
    assert modules == {"compat", "dataloader2", "datapipes", "datasets", "ray", "resources", "testing"}
    assert hr.__all__ == [
        "CheckpointError",
        "HeadraceError",
        "IterDataPipe",
        "Loader",
        "download",
        "explain",
        "files",
        "mix",
        "profile",
    ]


def test_the_loaders_surface():
    assert [name for name in dir(hr.Loader) if not name.startswith("_")] == [
        "close", "dropped", "epoch", "load_state_dict", "state_dict",
    ]  # fmt: skip
    assert list(inspect.signature(hr.Loader).parameters) == [
        "pipe", "workers", "seed", "lanes", "rank", "world_size", "uneven",
        "start_method", "prefetch", "pin_memory", "timeout", "restarts",
    ]  # fmt: skip
