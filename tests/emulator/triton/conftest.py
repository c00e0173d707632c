import pytest

import atlasasm
from atlasasm.api.options import Options
from atlasasm.emulator.gpu import configure_process_gpu
from helpers.budget import budget_of


def pytest_ignore_collect(config):
    """These are all long, and the quick budget also runs where Triton is not installed."""
    return budget_of(config) == "quick" or None


@pytest.fixture(autouse=True, scope="package")
def emulated_triton(tmp_path_factory):
    from atlasasm.emulator.triton import install

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
        patch.setenv("TRITON_DEFAULT_FP_FUSION", "1")  # or Triton 3.9 warns
        install()
        yield


@pytest.fixture(autouse=True)
def interpreted():
    """Compiling these kernels for the CPU takes longer than interpreting them."""
    configure_process_gpu(Options(engine="vector", timeout=60))
    yield
    configure_process_gpu(Options())


@pytest.fixture
def checked():
    """A test fails on a finding in any of its launches."""
    with atlasasm.checking():
        yield
