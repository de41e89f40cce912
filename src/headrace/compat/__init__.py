"""Standing in for TorchData 0.9 in programs and libraries that cannot be edited."""

from __future__ import annotations

import sys
from functools import wraps
from typing import Any

from headrace._core.import_hook import when_imported
from headrace.compat._modules import Finder, extend_package, is_redirected

__all__ = ["install"]


def install() -> None:
    """Make ``torchdata.datapipes`` and ``torchdata.dataloader2`` resolve to headrace.

    Call it before importing whatever uses them. It holds for this process and those that
    ``multiprocessing`` starts from it. The other modules of an installed torchdata keep working.
    """
    if any(isinstance(finder, Finder) for finder in sys.meta_path):
        return
    for name in list(filter(is_redirected, sys.modules)):  # TorchData 0.9's own
        del sys.modules[name]
    sys.meta_path.insert(0, Finder())
    when_imported("torchdata", extend_package)
    when_imported("multiprocessing.spawn", _install_in_children)
    when_imported("multiprocessing.forkserver", _keep_script_from_server)


def _keep_script_from_server(forkserver: Any) -> None:
    """Leave the main script to each child. The fork server would import it before ``install()`` has run."""
    names = forkserver._forkserver._preload_modules
    forkserver.set_forkserver_preload([name for name in names if name != "__main__"])


def _install_in_children(spawn: Any) -> None:
    """Have spawned processes call ``install()`` as they unpickle their start-up data, before the main script."""
    prepare = spawn.get_preparation_data

    @wraps(prepare)
    def get_preparation_data(name: str) -> dict[str, Any]:
        return {**prepare(name), "headrace": _InstallWhenUnpickled()}

    spawn.get_preparation_data = get_preparation_data


class _InstallWhenUnpickled:
    def __reduce__(self) -> tuple[Any, ...]:
        # As source, because the child cannot find headrace by name until it has this process's path.
        source = "import sys; sys.path[:] = path; import headrace.compat; headrace.compat.install()"
        return exec, (source, {"path": list(sys.path)})
