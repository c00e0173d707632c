"""Running programs: `compile` for arrays, and `Backend` for handles and lasting state."""

import dataclasses
import functools
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from atlasasm.api.backend_state import BackendState
from atlasasm.api.engines import EngineSelector
from atlasasm.api.kernel import CompiledKernel, KernelSource, checked_config
from atlasasm.api.options import Options, check_count
from atlasasm.api.program import Program, as_program
from atlasasm.isa.classes import BOUNDARY_HANDLE, CLASS_BYTES, CLASS_COUNT
from atlasasm.isa.pointers import MAX_HANDLE, buffer_base
from atlasasm.isa.types import Type
from atlasasm.runtime.abi import BOOKKEEPING_BYTES
from atlasasm.runtime.arguments import view_of
from atlasasm.runtime.arrays import BYTE, Array, public_dtype, type_of
from atlasasm.runtime.budget import over_limit
from atlasasm.runtime.config import LaunchConfig
from atlasasm.runtime.errors import ArgumentError, counted
from atlasasm.runtime.launcher import Launcher
from atlasasm.runtime.machine import Machine
from atlasasm.support.diagnostics import listed
from atlasasm.support.errors import AtlasError


class Backend:
    """Buffers, pools, the boundary pool (buffer 0) and R, all kept between launches.

    Threads may share one; their calls take turns. The options are those of `compile`.
    """

    def __init__(
        self,
        engine: str = "auto",
        *,
        threads: int | None = None,
        opt: int = 1,
        timeout: float | None = None,
        memory_limit: int | None = None,
        tune: bool | float | None = None,
    ) -> None:
        self._options = Options(engine, threads, opt, timeout, memory_limit, tune)
        self._machine = Machine(self._options.limit, is_persistent=True)
        self._state = BackendState(self._machine)
        # A program owns its launchers, so these engines go when it does.
        self._engines: weakref.WeakKeyDictionary[Launcher, EngineSelector] = (
            weakref.WeakKeyDictionary()
        )

    def execute_program(
        self,
        program: Program,
        config: LaunchConfig | None = None,
        *,
        kernel: str | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> Any:
        """Run a kernel, and return its outputs as a compiled kernel does.

        `arguments` holds its scalars, and for each buffer a handle or an array.
        """
        launcher = as_program(program)._launcher(kernel)
        config = None if config is None else checked_config(config)
        return self._compile(launcher, self._options, config)._call(dict(arguments or ()))

    def _compile(
        self, launcher: Launcher, options: Options, config: LaunchConfig | None = None
    ) -> CompiledKernel:
        cache = self._engines if options is self._options or options == self._options else {}
        engines = cache.get(launcher) or cache.setdefault(
            launcher, options.engines(launcher.kernel)
        )
        return CompiledKernel(launcher, engines, options, self._state, config)

    def allocate_buffer(self, size: int) -> int:
        """The handle of a new buffer of `size` zero bytes."""
        with self._state.lock:
            return self._machine.allocate_buffer(check_count("size", size))

    def free_buffer(self, handle: int) -> None:
        with self._state.lock:
            self._machine.free_buffer(_handle(handle, "InvalidBufferHandle"))

    def buffer_size(self, handle: int) -> int:
        with self._state.lock:
            return len(self._machine.buffer(_handle(handle, "InvalidBufferHandle"), sync=False))

    def buffer_pointer(self, handle: int) -> int:
        """A pointer to a buffer's first byte, as a u64. It is valid until the buffer is freed."""
        self.buffer_size(handle)  # checks the handle
        if handle > MAX_HANDLE:
            message = f"a pointer has room for the handles up to {MAX_HANDLE}, but not for {handle}"
            raise AtlasError("InvalidPointer", message)
        return buffer_base(int(handle))

    def copy_to_buffer(self, handle: int, data: Any) -> None:
        """Write bytes, or an array's bytes in C order, at the start of a buffer."""
        source = _bytes_of(data)
        with self._state.lock:
            buffer = self._buffer(handle)
            _span(buffer, 0, len(source), f"buf{handle}", "BufferOutOfBounds")[:] = source

    def copy_from_buffer(self, handle: int) -> bytes:
        with self._state.lock:
            return self._buffer(handle).tobytes()

    def allocate_pool(self, size: int) -> int:
        """The handle of a new pool of `size` zero bytes."""
        size = check_count("size", size)
        with self._state.lock:
            machine = self._machine
            handles = machine.pools().allocate(size)
            if not len(handles):
                size += BOOKKEEPING_BYTES
                raise over_limit(
                    "a pool", size, machine.used, machine.limit, "PoolAllocationFailed"
                )
            return int(handles[0])

    def free_pool(self, handle: int) -> None:
        with self._state.lock:
            self._pool(handle)
            self._machine.pools().free(handle)

    def pool_size(self, handle: int) -> int:
        return len(self._pool(handle))

    def clear_pool(self, handle: int) -> None:
        """Set all its bytes to zero."""
        with self._state.lock:
            self._pool(handle)[:] = 0

    def copy_to_pool(self, handle: int, offset: int, data: Any) -> None:
        """Write bytes, or an array's bytes in C order, from the byte `offset` on."""
        source = _bytes_of(data)
        with self._state.lock:
            self._pool_span(handle, offset, len(source))[:] = source

    def copy_from_pool(self, handle: int, offset: int, size: int) -> bytes:
        with self._state.lock:
            return self._pool_span(handle, offset, check_count("size", size)).tobytes()

    def pool_view(self, handle: int, type: Any = "u8") -> Array:
        """A pool's whole elements, in place until it is freed. `type` is a name or a dtype."""
        return _typed(self._pool(handle), type)

    def class_view(self, c: int, type: Any = "u8") -> Array:
        """The 12,288 bytes of one class of the boundary pool, in place."""
        if not isinstance(c, int | np.integer) or not 0 <= c < CLASS_COUNT:
            message = f"there is no class {c!r}: they are 0 to {CLASS_COUNT - 1}"
            raise AtlasError("InvalidClassIndex", message)
        return _typed(self._buffer(BOUNDARY_HANDLE).reshape(CLASS_COUNT, CLASS_BYTES)[int(c)], type)

    @property
    def resonance(self) -> Array:
        """R, the 96 f64 values that `res.accum` adds to, in place."""
        with self._state.lock:
            return self._machine.resonance().view()

    def _buffer(self, handle: int) -> Array:
        with self._state.lock:
            return self._machine.buffer(_handle(handle, "InvalidBufferHandle"))

    def _pool(self, handle: int) -> Array:
        with self._state.lock:
            pool = self._machine.pools().view(_handle(handle, "InvalidPoolHandle"))
        if pool is None:
            raise AtlasError("InvalidPoolHandle", f"no pool has the handle {handle}")
        return pool

    def _pool_span(self, handle: int, offset: int, size: int) -> Array:
        if not isinstance(offset, int | np.integer):
            raise ArgumentError(f"offset takes a whole number, not {offset!r}")
        return _span(self._pool(handle), int(offset), size, f"pool {handle}", "PoolOutOfBounds")


def compile(
    program: Program,
    kernel: str | None = None,
    *,
    engine: str | None = None,
    threads: int | None = None,
    opt: int | None = None,
    timeout: float | None = None,
    memory_limit: int | None = None,
    tune: bool | float | None = None,
    backend: Backend | None = None,
) -> CompiledKernel:
    """One of a program's kernels, as a function of arrays and scalars.

    `engine` is "auto" or an engine's name; `threads` defaults to every core; `opt=0` turns the
    optional passes off; `timeout` is in seconds and `memory_limit` in bytes. With `tune`, True
    or a number of seconds, the first call searches for the fastest code; False ignores what any
    search has found. With a `backend`, launches use its state and memory limit, and its options
    where none is given here.
    """
    owner, name = as_program(program)._with_kernel(kernel)
    if owner is not as_program(program):  # a pickle cannot instantiate a template again
        program, kernel = owner, name
    launcher = owner._launcher(name)
    given = {"engine": engine, "threads": threads, "opt": opt, "timeout": timeout, "tune": tune}
    changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if backend is None:
        options = Options(memory_limit=memory_limit, **changes)
        make = functools.partial(compile, program, kernel, memory_limit=memory_limit, **changes)
        source = KernelSource(owner, make)
        return CompiledKernel(launcher, options.engines(launcher.kernel), options, source)
    if not isinstance(backend, Backend):
        hint = "an engine is chosen with engine=" if isinstance(backend, str) else None
        raise ArgumentError(f"backend takes a Backend, not {backend!r}", hint=hint)
    if memory_limit is not None:
        raise ArgumentError("a backend has its own memory limit", hint="pass it to Backend")
    return backend._compile(launcher, dataclasses.replace(backend._options, **changes))


def _handle(handle: object, kind: str) -> int:
    if not isinstance(handle, int | np.integer):
        raise AtlasError(kind, f"a handle is a whole number, not {handle!r}")
    return int(handle)


def _bytes_of(data: object) -> Array:
    are_records = isinstance(data, np.ndarray) and data.dtype.names and not data.dtype.hasobject
    array = view_of("data", data, takes_records=bool(are_records))
    return np.ascontiguousarray(array).reshape(-1).view(BYTE)


def _span(data: Array, offset: int, size: int, name: str, kind: str) -> Array:
    if not 0 <= offset <= len(data) - size:
        access = f"a copy of {counted(size, 'byte')} at byte {offset}"
        raise AtlasError(
            kind, f"{access} is outside {name}, which has {counted(len(data), 'byte')}"
        )
    return data[offset : offset + size]


def _typed(data: Array, name: Any) -> Array:
    # The machine's names come first: to NumPy, "u8" and "i8" mean eight bytes.
    type_ = Type.__members__.get(str(name))
    try:
        type_ = type_ or type_of(np.dtype(name))
    except (TypeError, ValueError):
        type_ = None
    if type_ is None:
        raise ArgumentError(f"{name!r} is no type of the machine", hint=f"use {listed(Type, 'or')}")
    return data[: len(data) - len(data) % type_.size].view(public_dtype(type_))
