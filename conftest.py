"""Every test and docstring example gets a private cache, and no setting from the developer's shell."""

import gc
import io
import multiprocessing
import os
import signal
import sys
from pathlib import Path

import pytest
import shell_settings
from hypothesis import HealthCheck, settings
from support.clock import control_clocks

import headrace as hr

shell_settings.clear_settings()
if sys.version_info >= (3, 14):
    # The fork server imports a program's script once for all workers. Here there is none.
    multiprocessing.set_forkserver_preload(["pytest", "hypothesis", "headrace._loader.workers.launching"])

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("quick"), derandomize=False, max_examples=600)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_works():
    """A shell's background job ignores it, and so would the processes that tests interrupt."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="module")
def small_heap():
    """Put what earlier modules left out of the collector's sight. Each collection and fork would go through it."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def isolated(request, tmp_path_factory, monkeypatch):
    for name in list(os.environ):
        if name in shell_settings.DISPLAY or (
            name.startswith("HEADRACE_") and not name.startswith("HEADRACE_TEST_")
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HEADRACE_HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("HEADRACE_OUTAGE", "0")  # the tests of outages have a clock of their own
    if isinstance(request.node, pytest.DoctestItem):
        monkeypatch.chdir(tmp_path_factory.mktemp("example"))
        if request.node.name.endswith(".profile"):
            request.getfixturevalue("controlled_clocks")


@pytest.fixture
def controlled_clocks(monkeypatch):
    control_clocks(monkeypatch.setattr)


@pytest.fixture
def patient(monkeypatch):
    """Closing waits for threads and workers until they end, and not just for a second or two."""
    monkeypatch.setattr("headrace._core.concurrency.read_ahead._JOIN_SECONDS", 60)
    monkeypatch.setattr("headrace._loader.workers.pool._end.__defaults__", (60,))


@pytest.fixture(autouse=True, scope="session")
def example_names(doctest_namespace):
    pipes = {name: getattr(hr.datapipes.iter, name) for name in hr.datapipes.iter.__all__}
    doctest_namespace.update(pipes, hr=hr, io=io, Path=Path)


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data files, which are not in the repository."""
    if not (folder := os.environ.get("HEADRACE_TEST_DATA")):
        pytest.skip("HEADRACE_TEST_DATA is not set")
    return Path(folder)
