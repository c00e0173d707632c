import contextlib
import gc
import os
import signal
import sys

# Even under PYTHONDONTWRITEBYTECODE: without cached bytecode, each command compiles its source.
sys.dont_write_bytecode = False
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# No test needs the threads of BLAS, which spin on the other workers' cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest

from helpers.budget import budget_of, pytest_addoption, pytest_collection_modifyitems  # noqa: F401
from helpers.engines import ready
from helpers.extras import pytest_pycollect_makemodule  # noqa: F401
from helpers.tools import forked_commands


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Nearly all that collecting the tests allocates stays, so keep it from the cycle collector."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)  # the default, 700, makes the tests a few percent slower
        gc.enable()


def pytest_unconfigure():
    """Frozen cycles would outlive the interpreter, and Triton's bindings report them as leaks."""
    gc.unfreeze()


@pytest.fixture(autouse=True, scope="session")
def environment(tmp_path_factory):
    """Verify the IR after every pass, and give the run a new cache that its workers share."""
    folder = tmp_path_factory.getbasetemp()
    cache = (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ATLAS_VERIFY_IR", "1")
        patch.setenv("ATLAS_CACHE_DIR", str(cache))
        yield


@pytest.fixture(autouse=True, scope="session")
def interruptible():
    """A shell's background job ignores SIGINT, and so would the commands that the tests start."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.fixture(autouse=True, scope="session")
def commands(request, environment, interruptible):
    """The quick budget forks most commands. The others start each as a user does."""
    with forked_commands() if budget_of(request.config) == "quick" else contextlib.nullcontext():
        yield


@pytest.fixture
def small_batches(monkeypatch):
    """Shrink the vector engine's batches and scheduling period, so that small launches use many."""
    for name in ("", "_LOOPING", "_BARRIER", "_SPINNING", "_CONTENDED"):
        monkeypatch.setattr(f"atlasasm.engines.vector.batch.{name}_BATCH_LANES", 70)
    monkeypatch.setattr("atlasasm.engines.vector.scheduler._PERIOD", 40)
    monkeypatch.setattr("atlasasm.engines.vector.scheduler.LOWEST_BLOCK_FROM", 25)


@pytest.fixture
def unmeasured(monkeypatch):
    """For commands that are given a full disk, where coverage.py could not save its counts."""
    monkeypatch.delenv("COVERAGE_PROCESS_CONFIG", raising=False)


@pytest.fixture
def setup(request):
    """The engine of a test that is marked `on_every_engine`."""
    with ready(request.param):
        yield request.param
