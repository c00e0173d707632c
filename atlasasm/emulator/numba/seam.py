"""Every name of numba-cuda that is replaced. Check each of them to support another version."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.cuda import codegen, compiler, decorators, dispatcher, lowering
from numba.cuda.cudadrv import devicearray, driver, nvrtc
from numba.cuda.memory_management import nrt

from atlasasm.emulator.numba import compiling, core, debug_builds
from atlasasm.emulator.numba.driver import DRIVER
from atlasasm.support.errors import AtlasError
from atlasasm.support.version import VERSION


@functools.cache
def connect() -> None:
    _replace_driver()
    driver.ExperimentalDevice = core.Device
    driver.ExperimentalStream = core.Stream
    driver.Linker, driver.LinkerOptions = core.Linker, dict
    # Without nvJitLink, which is never used here, Numba would refuse `lto=True`.
    driver._have_nvjitlink = decorators._have_nvjitlink = lambda: True
    # Link-time optimisation would hand the linker NVVM's private format in place of PTX.
    driver._Linker.lto = property(lambda _: False, lambda *_: None)
    nvrtc.Program = core.Program
    dispatcher.launch = nrt.launch = core.launch
    devicearray._to_strided_memory_view = core.device_view
    devicearray._make_strided_memory_view = core.host_view
    _wrap(driver, "_workaround_for_datetime", _host_buffer)
    _wrap(driver, "load_module_image", core.load_module_image)
    _wrap(dispatcher, "compile_cuda", compiling.compile_cuda)
    _wrap(dispatcher._Kernel, "__init__", debug_builds.init_kernel)
    _wrap(dispatcher.CUDADispatcher, "compile_device", debug_builds.compile_device)
    _wrap(compiler, "compile_extra", compiling.compile_extra)
    _wrap(lowering.CUDALower, "delvar", compiling.delvar)
    _wrap(codegen.CUDACodeLibrary, "get_cubin", compiling.get_cubin)
    _wrap(dispatcher.CUDACacheImpl, "get_filename_base", _cache_name)


def _replace_driver() -> None:
    numbas = driver.driver
    if numbas.devices:
        message = "Numba has already used a real GPU: start atlasasm before its first CUDA call"
        raise AtlasError("DeviceError", message)
    for name in [name for name in vars(numbas) if name.startswith("cu")]:
        delattr(numbas, name)
    numbas.is_initialized, numbas.initialization_error = False, None
    numbas._cuda_python_wrap_fn = DRIVER.function
    numbas.ensure_initialized()


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` takes the original function before that function's own arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        return wrapper(original, *arguments, **options)

    setattr(owner, name, wrapped)


def _host_buffer(original: Callable[[Any], Any], value: Any) -> Any:
    """A workload's lazy array passes `isinstance`, but before Python 3.12 it is no buffer."""
    return original(np.asarray(value) if isinstance(value, np.ndarray) else value)


def _cache_name(original: Callable[..., str], *arguments: Any) -> str:
    """`cache=True` gets files of its own, so that a real GPU is never given our PTX as a cubin."""
    return f"{original(*arguments)}.atlas{VERSION}{'-debug' * compiling.settings.debug}"
