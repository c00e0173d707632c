"""Numba's CUDA target on the emulated GPU. Numba compiles as ever, and only its driver is ours.

| Module | What it does |
|---|---|
| `seam` | replaces the names through which numba-cuda reaches a GPU |
| `driver` | the functions of CUDA's driver |
| `core` | the few objects of `cuda.core` that would call the real driver |
| `compiling` | asks Numba for line information, or for a debug build |
| `debug_builds` | compiles a kernel again with its variables, for a post-mortem |
| `declarations` | names each kernel's parameters and shared arrays |
"""

import contextlib
from typing import Any

from atlasasm.support.errors import AtlasError

SUPPORTED_VERSION = "0.30"  # of numba-cuda, with any patch level

_HOW_TO_INSTALL = "install atlasasm's extra, as with pip install '.[numba]'"


def install(*, debug: bool = False) -> None:
    """Make `process_gpu()` the one GPU of `numba.cuda`, or raise an `AtlasError` with the reason.

    With `debug`, later kernels are built with their variables and are not optimised.
    """
    from numba import cuda

    if obstacle := _obstacle(cuda):
        raise AtlasError("DeviceError", obstacle)
    from atlasasm.emulator.numba import compiling, seam

    seam.connect()
    compiling.settings.debug = debug


def _obstacle(cuda: Any) -> str | None:
    wanted = f"atlasasm supports numba-cuda {SUPPORTED_VERSION}"
    if getattr(cuda, "implementation", None) != "NVIDIA":
        return f"this numba.cuda is the old one inside Numba, but {wanted}: {_HOW_TO_INSTALL}"
    from numba_cuda import __version__ as version

    if not version.startswith(f"{SUPPORTED_VERSION}."):
        return f"numba-cuda {version} is installed, but {wanted}: {_HOW_TO_INSTALL}"
    if cuda.config.ENABLE_CUDASIM:
        return "NUMBA_ENABLE_CUDASIM sends kernels to Numba's simulator, not to atlasasm: unset it"
    if cuda.config.DISABLE_CUDA:
        return "NUMBA_DISABLE_CUDA hides every GPU from Numba, and atlasasm's too: unset it"
    with contextlib.suppress(Exception):  # each release of cuda-bindings raises another
        if cuda.nvvm.is_available():
            return None
    return f"Numba compiles with NVIDIA's NVVM library, which cannot be loaded: {_HOW_TO_INSTALL}"
