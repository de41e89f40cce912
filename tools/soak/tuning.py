"""Setting headrace up so that small files and short waits take the paths that large and long ones do."""

import faulthandler
import gc
import importlib
import json
import logging
import os
import pkgutil
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

from headrace._cache.copies.lru import Ledger
from headrace._cache.downloads.fetching import Fetch
from headrace._io.remote import retries
from headrace._io.remote.http import connections
from headrace._io.streams import source
from tools.soak.stage import Stage

_IMPORTED_LATE = (
    "concurrent.futures.thread",
    "encodings.idna",
    "multiprocessing.popen_fork",
    "netrc",
    "numpy.random",
    "s3fs",
)
_VARIABLE = "SOAK_TUNING"


def warm_up(with_torch: bool) -> None:
    """Import what the trainers need, so that a fork is all that it takes to start one."""
    if with_torch:
        importlib.import_module("torch.distributed")
    for package in ("_core", "_io", "_cache", "_index", "_pipes", "_loader"):
        folders = importlib.import_module(f"headrace.{package}").__path__
        for module in pkgutil.walk_packages(folders, f"headrace.{package}."):
            with suppress(ImportError):  # an extra
                importlib.import_module(module.name)
    for module in _IMPORTED_LATE:
        importlib.import_module(module)
    gc.freeze()


def tune(small_blocks: bool) -> None:
    for name in list(os.environ):
        if name.startswith(("HEADRACE_", "AWS_", "S3_", "FSSPEC_")) or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ.update(HEADRACE_TIMEOUT="1", HEADRACE_RETRIES="40", HEADRACE_OUTAGE="60")
    os.environ[_VARIABLE] = json.dumps([small_blocks])
    _tune_modules(small_blocks)


def use_bucket(endpoint: str) -> None:
    """Send every request for S3 to the round's server, with dummy keys."""
    os.environ.update(
        AWS_ENDPOINT_URL=endpoint,
        AWS_ACCESS_KEY_ID="dummy",
        AWS_SECRET_ACCESS_KEY="dummy",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    )


def tune_as_the_parent() -> None:
    """Tune a spawned worker, which inherits only the environment."""
    if _VARIABLE in os.environ:
        _tune_modules(*json.loads(os.environ[_VARIABLE]))


def _tune_modules(small_blocks: bool) -> None:
    faulthandler.register(signal.SIGUSR1)
    logging.getLogger("headrace").setLevel(logging.ERROR)  # skipped samples and replaced workers
    _set(retries, _FIRST_WAIT=0.004, _LONGEST_WAIT=0.05)
    _set(connections, _LARGE=48 << 10, _JUDGED_AFTER_SECONDS=0.001, _PART=32 << 10, _LEAST_GAIN=0)
    if small_blocks:
        block = source.BLOCK
        for name, module in list(sys.modules.items()):
            if name.startswith("headrace._") and vars(module).get("BLOCK") == block:
                _set(module, BLOCK=16 << 10)


def count_work(stage: Stage) -> None:
    """Show in the tally that the rounds reach the paths which need a size or a history."""

    def count(owner: object, name: str, event: str, when: Callable[..., object]) -> None:
        function = getattr(owner, name)

        def counted(*arguments: object) -> object:
            if when(*arguments):
                stage.count("work", event)
            return function(*arguments)

        setattr(owner, name, counted)

    count(connections, "in_order", "download over several connections", lambda *_: True)
    count(Fetch, "_copy", "download that goes on from a part", lambda fetch, remote, file, offset: offset)
    count(Ledger, "remove", "eviction", lambda _, path: "/partial/" not in path and os.path.exists(path))


def _set(module: object, **values: object) -> None:
    for name, value in values.items():
        getattr(module, name)  # a setting that has been renamed must not go unnoticed
        setattr(module, name, value)
