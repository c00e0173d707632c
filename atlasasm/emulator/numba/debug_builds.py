"""Compiles a kernel again with its variables, for a post-mortem. The program never runs that."""

import functools
import re
from collections.abc import Callable
from typing import Any

from numba.cuda import dispatcher
from numba.cuda.core.compiler_lock import global_compiler_lock

from atlasasm.emulator.numba.compiling import settings
from atlasasm.isa.checked import CheckedKernel
from atlasasm.support.warning_filters import ignoring_warnings

# Each compilation numbers its symbols anew.
_NUMBERED = re.compile(r"(?:_Z|_cudapy_)[\w$]*|//.*|\.section\b[^}]*")

# While a debug build is compiled, the device functions' own builds, by their dispatchers.
_set_aside: list[dict[Any, Any]] = []


def init_kernel(
    original: Callable[..., None], kernel: Any, *arguments: Any, **options: Any
) -> None:
    """Numba appends to the list of files to link, so each build gets its own."""

    def new_options() -> dict[str, Any]:
        return options | {"link": [*(options.get("link") or ())]}

    def compiled() -> Any:
        return dispatcher._Kernel(*arguments, **new_options())

    original(kernel, *arguments, **new_options())
    if not (settings.debug or kernel.debug):
        ptx = kernel._codelibrary.get_asm_str()
        kernel._codelibrary.atlas_debug_build = functools.partial(_debug_build, compiled, ptx)


def compile_device(
    original: Callable[..., Any], function: Any, *arguments: Any, **options: Any
) -> Any:
    if _set_aside and function not in _set_aside[0]:
        _set_aside[0][function], function.overloads = function.overloads, {}
    return original(function, *arguments, **options)


def _debug_build(compiled: Callable[[], Any], ptx: str) -> CheckedKernel | None:
    """None if it fails, or if a global that Numba compiled into the kernel has changed since."""
    with global_compiler_lock, ignoring_warnings(Warning):
        was_debug = settings.debug
        _set_aside.append({})
        try:
            settings.debug = False
            if _NUMBERED.sub("", compiled()._codelibrary.get_asm_str()) != _NUMBERED.sub("", ptx):
                return None
            _restore_device_functions()
            settings.debug = True
            kernel = compiled()
            checked: CheckedKernel = (
                kernel._codelibrary.get_cubin().module.kernel(kernel.entry_name).checked
            )
        except Exception:  # Numba may raise anything, and the optimised code will do
            return None
        finally:
            _restore_device_functions()
            _set_aside.clear()
            settings.debug = was_debug
    return checked


def _restore_device_functions() -> None:
    for function, overloads in _set_aside[0].items():
        function.overloads = overloads
    _set_aside[0].clear()
