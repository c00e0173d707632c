import warnings

import pytest

from helpers.tools import require_module


@pytest.fixture
def cuda():
    """`numba.cuda` on the emulated GPU. Only these tests pay for its import."""
    require_module("numba_cuda")
    from atlasasm.emulator.numba import install

    install()
    from numba import cuda

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Grid size|Host array used")
        yield cuda
    install()  # a test may have asked for debug builds
