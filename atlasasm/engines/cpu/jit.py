"""Loads an object file into this process, through LLVM's JIT linker."""

import ctypes
import functools
import itertools
import weakref
from collections.abc import Callable, Iterable
from importlib import resources
from typing import Any

from llvmlite import binding

from atlasasm.support import cache
from atlasasm.support.forks import delaying_forks
from atlasasm.targets.llvm import toolchain

# A JIT keeps about 10 KB of each library that it has unloaded, so it is replaced now and then.
_LIBRARIES_PER_JIT = 64

_library_numbers = itertools.count()
_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, *[ctypes.py_object] * 2)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class JitLibrary:
    """Loaded code, which stays in memory as long as this object lives."""

    def __init__(self, object_file: bytes, names: Iterable[str]) -> None:
        names = tuple(names)
        builder = binding.JITLibraryBuilder().add_object_img(object_file).add_current_process()
        for name in names:
            builder.export_symbol(name)
        with toolchain.LLVM_LOCK:
            number = next(_library_numbers)
            jit = _jit(number // _LIBRARIES_PER_JIT)
            tracker = builder.link(jit, f"kernel{number}")
        self.symbols: dict[str, int] = {name: tracker[name] for name in names}
        weakref.finalize(self, _unload, tracker, [jit]).atexit = False


def bundled_library(file_name: str, names: Iterable[str], package: str | None = None) -> JitLibrary:
    """Load a `.ll` file of this folder or of another package, through the disk cache."""
    text = resources.files(package or __package__).joinpath(file_name).read_text()
    key = cache.key_of(text)
    code = cache.read_entry(key, toolchain.fingerprint())
    if code is None:
        code = toolchain.compile_object(text, optimise=False)
        cache.write_entry(key, toolchain.fingerprint(), code)
    return JitLibrary(code, names)


def built_in_function(
    library: JitLibrary, name: str, own: object, kept: object
) -> Callable[..., Any]:
    """The function of this `PyMethodDef`, with `own` as its self. It keeps `kept` alive."""
    # The last argument becomes the function's `__module__`, which may be any object.
    function: Callable[..., Any] = _new_function(library.symbols[name], own, (library, kept))
    return function


@functools.lru_cache(maxsize=1)
def _jit(_generation: int) -> Any:
    # JITLink maps a library in one piece. LLVM's older linker may put its sections over 2 GiB
    # apart, and then aborts the process.
    machine = toolchain.host_machine(0)
    return binding.create_lljit_compiler(machine, use_jit_link=True, suppress_errors=True)


def _unload(tracker: Any, jits: list[Any]) -> None:
    """The list keeps the JIT alive until its tracker is closed."""
    with delaying_forks():
        tracker.close()
        jits.clear()
