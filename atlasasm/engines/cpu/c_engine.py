"""The engine `c`: the system's C compiler makes a library, which is cached and loaded."""

import _ctypes
import contextlib
import ctypes
import functools
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path

from atlasasm.compiler.options import Specialisation
from atlasasm.engines.cpu import availability
from atlasasm.engines.cpu.engine import CpuEngine, LoadedKernel, exported_names
from atlasasm.runtime import kernel_cache
from atlasasm.runtime.abi import C_FLAGS, KernelDescriptor, symbol_for
from atlasasm.runtime.lowering_errors import blaming_lowerings
from atlasasm.support import cache
from atlasasm.support.errors import AtlasError
from atlasasm.support.signals import unwind_on_signal

_SYMBOL = "atlas_kernel"
_MOST_OPTIMISED_BYTES = 400_000  # of source; optimising takes more than linear time
_SHOWN_CHARACTERS = 600


def obstacle() -> str | None:
    """Why this engine cannot run here, or None."""
    try:
        command()
    except AtlasError as error:
        return error.message
    return availability.obstacle()


def command(user: str = "c") -> tuple[str, ...]:
    """The compiler's command: `CC`, or else the first of gcc, clang and cc."""
    chosen = os.environ.get("CC", "").strip()
    try:
        candidates = [shlex.split(chosen)] if chosen else [["gcc"], ["clang"], ["cc"]]
    except ValueError as error:
        raise AtlasError("CompilerError", f"cannot read CC: {error}") from None
    for name, *options in candidates:
        if path := shutil.which(name):
            return path, *options
    advice = (
        f"CC names {chosen}, which is not there" if chosen else "install gcc or clang, or set CC"
    )
    raise AtlasError("CompilerError", f"{user} needs a C compiler: {advice}")


@functools.cache
def _toolchain(compiler: tuple[str, ...]) -> tuple[tuple[str, ...], str]:
    """The flags for this processor, and a fingerprint of the compiler for the cache."""
    native = "-march=native" if platform.machine() in ("x86_64", "AMD64") else "-mcpu=native"
    for flags in ((*C_FLAGS, native), C_FLAGS):
        done = _run([*compiler, *flags, "-dM", "-E", "-x", "c", os.devnull])
        if not done.returncode:
            return flags, repr((compiler, flags, sorted(done.stdout.splitlines())))
    raise _failure(compiler, done)


def _run(words: list[str], folder: str | None = None) -> "subprocess.CompletedProcess[str]":
    try:
        return subprocess.run(
            words,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise AtlasError("CompilerError", f"cannot run {words[0]}: {error.strerror}") from None


def _failure(compiler: tuple[str, ...], done: "subprocess.CompletedProcess[str]") -> AtlasError:
    message = done.stderr.strip()[:_SHOWN_CHARACTERS] or f"exit status {done.returncode}"
    return AtlasError("CompilerError", f"{compiler[0]} fails: {message}")


@contextlib.contextmanager
def scratch_folder() -> Iterator[str]:
    try:
        with unwind_on_signal(), tempfile.TemporaryDirectory(prefix="atlas-") as folder:
            yield folder
    except OSError as error:
        if error.errno is None:  # from a signal handler, such as a `TimeoutError`
            raise
        message = f"cannot write a temporary file: {error.strerror}; set TMPDIR to another folder"
        raise AtlasError("CompilerError", message) from None


def compiled(compiler: tuple[str, ...], words: list[str], output: Path) -> bytes:
    """Run the compiler in the output's folder, and give what it writes."""
    done = _run([*compiler, *words, "-o", output.name], str(output.parent))
    if done.returncode or not output.exists():
        raise _failure(compiler, done)
    return output.read_bytes()


def _library_of(text: str, *, optimise: bool) -> bytes:
    compiler = command()
    flags = list(_toolchain(compiler)[0])
    if not optimise or len(text) > 10 * _MOST_OPTIMISED_BYTES:
        flags.append("-O0")
    elif len(text) > _MOST_OPTIMISED_BYTES:
        flags.append("-O1")
    with scratch_folder() as folder:
        Path(folder, "kernel.c").write_text(text, encoding="ascii")
        words = [*flags, "-w", "-fPIC", "-shared", "kernel.c", "-lm"]
        return compiled(compiler, words, Path(folder, "kernel.so"))


def _load_library(descriptor: KernelDescriptor, library: bytes, symbol: str) -> LoadedKernel:
    """Each library gets a unique file name, since the loader identifies libraries by path."""
    with scratch_folder() as folder:
        path = Path(folder, f"{os.urandom(8).hex()}.so")
        path.write_bytes(library)
        try:
            code = ctypes.CDLL(str(path))
        except OSError as error:
            message = f"cannot load the compiled kernel: {error}; TMPDIR must allow running code"
            raise AtlasError("CompilerError", message) from None
    symbols = {}
    for name in exported_names(descriptor):
        symbols[name] = ctypes.cast(code[symbol_for(name, symbol)], ctypes.c_void_p).value or 0
    loaded = LoadedKernel(descriptor, symbols, code)
    weakref.finalize(loaded, _ctypes.dlclose, code._handle).atexit = False
    return loaded


def load_source(text: str, descriptor: KernelDescriptor, symbol: str) -> LoadedKernel:
    """Compiles and loads the C source of a package."""
    key, toolchain = cache.key_of("c source", text), _toolchain(command())[1]
    library = cache.read_entry(key, toolchain)
    if library is None:
        library = _library_of(text, optimise=True)
        cache.write_entry(key, toolchain, library)
    return _load_library(descriptor, library, symbol)


class CEngine(CpuEngine):
    name = "c"

    def _load(self, launch: Specialisation) -> LoadedKernel:
        toolchain = _toolchain(command())[1]
        key = cache.key_of(self._key(launch), toolchain)
        stored = kernel_cache.read(key, toolchain)
        with blaming_lowerings(self._kernel, self._targets):
            if stored is None:
                from atlasasm.targets.c.printer import render_c

                text, descriptor = render_c(self._in_gangs(launch), _SYMBOL)
                stored = descriptor, _library_of(text, optimise=self._options.optimise)
                kernel_cache.write(key, toolchain, *stored)
            return _load_library(*stored, _SYMBOL)
