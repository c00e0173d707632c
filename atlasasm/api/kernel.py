"""A kernel as a Python function."""

import collections
import contextlib
import functools
import operator
import warnings
from collections.abc import Callable, Collection, Mapping
from threading import get_ident
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy import ndarray

from atlasasm.api import monitors
from atlasasm.api.backend_state import BackendState
from atlasasm.api.configuring import MISSED, Configurable
from atlasasm.api.engines import EngineSelector
from atlasasm.api.fast_paths import FastCall, FastPaths, explain_failure, no_fast_call
from atlasasm.api.frameworks.methods import Exportable, refuse_declarations
from atlasasm.api.options import Options
from atlasasm.api.signature import SignatureInfo, signature_of
from atlasasm.api.tracers import tracers
from atlasasm.isa.signature import Buffer
from atlasasm.runtime.arrays import public_dtype
from atlasasm.runtime.config import LaunchConfig
from atlasasm.runtime.elements import as_elements
from atlasasm.runtime.errors import NO_CUDA_STREAMS, ArgumentError
from atlasasm.runtime.launcher import Launcher, PreparedLaunch
from atlasasm.runtime.machine import Machine, empty_machine
from atlasasm.support.errors import AtlasWarning, Fault

if TYPE_CHECKING:
    from atlasasm.api.debugger import Debugger, Replay
    from atlasasm.api.frameworks.operations import Operation
    from atlasasm.api.observers import Observer
    from atlasasm.api.program import Program
    from atlasasm.engines.cpu.tuned import Tuning
    from atlasasm.stream.job import Progress


class KernelSource(NamedTuple):
    """A kernel's program, and a function that compiles it again. Both can be pickled."""

    program: "Program"
    make: Callable[[], "CompiledKernel"]


class CompiledKernel(Configurable["CompiledKernel"], Exportable):
    """Call it with arguments by name; `kernel[grid, block]` or `kernel[config]` sets the launch.

    It returns its one output, a named tuple of several, or None if it has none. A CUDA kernel
    also takes its arguments in order, and changes its arrays in place.
    """

    def __init__(
        self,
        launcher: Launcher,
        engines: EngineSelector,
        options: Options,
        owner: BackendState | KernelSource,
        config: LaunchConfig | None = None,
        observers: tuple["Observer", ...] = (),
        fast_paths: FastPaths | None = None,
    ) -> None:
        self._launcher = launcher
        self._engines = engines
        self._options = options
        self._owner = owner
        self._config = config
        self._observers = observers
        self._is_checked = bool(observers) and any(x._shows_races for x in observers)
        self._only_output = launcher.outputs[0] if len(launcher.outputs) == 1 else None
        self._timeout = options.seconds
        self._backend = owner if isinstance(owner, BackendState) else None
        self._empty_machine = (
            None if launcher.usage.changes_machine else empty_machine(options.limit)
        )
        self._configured = {}
        self._fast_call: FastCall = no_fast_call  # of the latest call that had one
        self._fast_paths = fast_paths
        if not (fast_paths or self._backend or observers) and self._empty_machine:
            pack = functools.partial(_outputs, tuple(x.name for x in launcher.outputs))
            self._fast_paths = FastPaths(launcher, engines, pack)

    @property
    def signature(self) -> SignatureInfo:
        return signature_of(self._launcher.kernel.image)

    @property
    def tuning(self) -> "Tuning | None":
        """The latest result of tuning that a call has found, or has taken from the cache."""
        return self._engines.tuning

    def _configure(self, config: Any) -> "CompiledKernel":
        if type(config) is tuple and self._launcher.kernel.image.is_cuda:
            config = _cuda_config(config)
        elif isinstance(config, tuple) and len(config) in (2, 3):
            config = LaunchConfig(*config[:2], shared=config[2] if len(config) == 3 else 0)
        if not isinstance(config, LaunchConfig):
            message = f"a launch is given as [grid, block] or a LaunchConfig, not {config!r}"
            hint = "such as [4, 64], [4, 64, shared_bytes] or [LaunchConfig(lanes=1000)]"
            raise ArgumentError(message, hint=hint)
        return self._copy(config)

    def _copy(self, config: LaunchConfig | None = None) -> "CompiledKernel":
        """The same kernel, which tries the fast path of its own latest call first."""
        parts = self._launcher, self._engines, self._options, self._owner
        return CompiledKernel(*parts, config, self._observers, self._fast_paths)

    def observed(self, *observers: "Observer") -> "CompiledKernel":
        """The same kernel, on the vector engine, with a `Trace`, `Check` or `Profile` watching."""
        from atlasasm.api.observers import checked_observers

        watching = checked_observers((*self._observers, *observers))
        parts = self._launcher, self._engines, self._options, self._owner, self._config
        return CompiledKernel(*parts, watching)

    def _operation(
        self, results: Any = None, writes: Collection[str] = (), call: Any = None
    ) -> "Operation":
        from atlasasm.api.frameworks.kernels import kernel_operation

        refuse_declarations(results, writes)
        program = self._owner.program if isinstance(self._owner, KernelSource) else None
        return kernel_operation(call or self, self._launcher, self._config, program)

    def __reduce__(self) -> tuple[object, ...]:
        """Another process compiles it again, for its own processor."""
        if isinstance(self._owner, BackendState):
            raise ArgumentError("a kernel that runs on a backend cannot be copied or pickled")
        if self._observers:
            raise ArgumentError("a kernel that is observed cannot be copied or pickled")
        make = self._owner.make
        return (operator.getitem, (make(), self._config)) if self._config else (make, ())

    def __call__(self, /, *unnamed: Any, **arguments: Any) -> Any:
        if tracers and (tracer := tracers.get(get_ident())):
            return tracer.call(self, unnamed, arguments)
        result = self._fast_call(unnamed, arguments)
        if result is not MISSED:
            return result
        return self._call(self._by_name(unnamed, arguments) if unnamed else arguments, unnamed)

    def _by_name(self, unnamed: tuple[Any, ...], arguments: dict[str, Any]) -> dict[str, Any]:
        if (named := self._launcher.named(unnamed, arguments)) is None:
            raise ArgumentError(f"arguments go by name: {self.signature}")
        return named

    def debug(self, /, *unnamed: Any, **arguments: Any) -> "Debugger":
        """Open the debugger's prompt on this call. It works on copies, so no array changes.

        After `quit` it returns the `Debugger`, where the prompt left it.
        """
        from atlasasm.api.debugger import debug

        return debug(self._replay(unnamed, arguments))

    def _replay(self, unnamed: tuple[Any, ...], arguments: dict[str, Any]) -> "Replay":
        from atlasasm.api.debugger import replay_of_launch
        from atlasasm.api.post_mortem import initial_outputs

        arguments = self._by_name(unnamed, arguments) if unnamed else arguments
        backend = self._backend
        with backend.lock if backend else contextlib.nullcontext():
            machine = backend.machine if backend else Machine(self._options.limit)
            prepared = self._launcher.prepare_only(arguments, machine, self._config)
            replay = replay_of_launch(prepared, initial_outputs(prepared).buffers)
        for warning in prepared.binding.warnings:
            warnings.warn(AtlasWarning(warning), stacklevel=3)
        return replay._replace(arguments=arguments)

    def _call(
        self,
        arguments: Mapping[str, Any],
        values: tuple[Any, ...] = (),
        machine: Machine | None = None,
    ) -> Any:
        """Every call comes here that `_fast_call` misses. `values` are its first `arguments`.

        One on a backend comes again, with the backend's `machine`.
        """
        if fast_paths := self._fast_paths:
            entry = fast_paths.entry(self._config, arguments, len(values))
            if entry.call is not no_fast_call and entry.call is not self._fast_call:
                self._fast_call = call = entry.call
                named = dict([*arguments.items()][len(values) :]) if values else arguments
                if (result := call(values, named)) is not MISSED:
                    return result
        if machine is None:
            if self._backend:
                return self._call_on_backend(self._backend, arguments)
            machine = self._empty_machine or Machine(self._options.limit)
        launcher, observers = self._launcher, self._observers
        prepared = launcher.prepare(
            arguments, machine, self._config, self._timeout, self._is_checked
        )
        if prepared.binding.warnings:
            for warning in prepared.binding.warnings:
                warnings.warn(AtlasWarning(warning), stacklevel=5 if self._backend else 3)
        try:
            if observers or monitors.active:
                monitors.run_monitored(prepared, self._engines, bool(self._options.opt), observers)
            elif (bound := prepared.run(self._engines.bind)) and bound.records and fast_paths:
                fast_paths.count(entry, arguments, prepared)
        except (Fault, KeyboardInterrupt) as error:
            explain_failure(error, prepared, arguments)
            raise
        if only := self._only_output:
            given = arguments.get(only.name)
            return given if type(given) is ndarray else self._result(only, given, prepared)
        return self._packed(
            [self._result(x, arguments.get(x.name), prepared) for x in launcher.outputs]
        )

    def _call_on_backend(self, backend: BackendState, arguments: Mapping[str, Any]) -> Any:
        with backend.lock:
            machine = backend.machine
            if machine.device_buffers and (monitors.active or not self._stays_on_device()):
                machine.device_buffers.sync_to_host(size=None)
            return self._call(arguments, machine=machine)

    def _stays_on_device(self) -> bool:
        return bool(self._backend) and not self._observers and self._engines.is_on_device

    def _result(self, buffer: Buffer, given: object, prepared: PreparedLaunch) -> Any:
        """A NumPy array that was passed is returned itself, and so is a handle on a device."""
        if isinstance(given, ndarray):
            return given
        if given is not None and isinstance(given, int | np.integer) and self._stays_on_device():
            return given
        array = prepared.arrays[buffer.name]
        if buffer.holds:
            return as_elements(buffer, array)
        return array.view(public_dtype(buffer.type)) if array.dtype.kind == "V" else array

    def stream(
        self,
        arguments: Mapping[str, Any] | None = None,
        /,
        *,
        chunk: int | None = None,
        pool: int | None = None,
        client: Any = None,
        progress: "Callable[[Progress], object] | None" = None,
        **named: Any,
    ) -> Any:
        """Run a `.stream` kernel chunk by chunk, in memory that does not grow with its input.

        A cut buffer also takes a path, a binary file or a dask array; an input an iterator of
        arrays, and an output a function. `chunk` is a chunk's length, or `pool` the bytes for
        three. `client` is a Dask client. Arguments with one of these names go in a mapping.
        """
        from atlasasm.api.streams import StreamOptions, executor_of, stream, worker_recipe

        if isinstance(self._owner, BackendState):
            hint = "each chunk starts on a machine of its own, so compile it without one"
            raise ArgumentError("a kernel that runs on a backend cannot be streamed", hint=hint)
        if self._launcher.kernel.image.is_cuda:
            raise ArgumentError(NO_CUDA_STREAMS, hint="launch it on each part of the data")
        if not isinstance(arguments, Mapping | None):
            raise ArgumentError(f"arguments go by name: {self.signature}")
        settings = StreamOptions(
            chunk, pool, client, progress, self._observers, self._engines, bool(self._options.opt)
        )
        launcher, config = self._launcher, self._config or LaunchConfig()
        executor = executor_of(launcher, self._engines, self._options, config)
        recipe = worker_recipe(self._owner.program, launcher, self._options, config)
        results = stream(executor, recipe, {**(arguments or {}), **named}, settings)
        return self._packed([results[buffer.name] for buffer in self._launcher.outputs])

    def __repr__(self) -> str:
        return f"<CompiledKernel {self.signature}>"

    def _repr_html_(self) -> str:
        from atlasasm.api.notebook import kernels_html

        listing = str(self._owner.program) if isinstance(self._owner, KernelSource) else ""
        return kernels_html([self._launcher.kernel.image], listing, is_open=False)

    def _packed(self, results: list[Any]) -> Any:
        if len(results) > 1:
            return _outputs(tuple(b.name for b in self._launcher.outputs), *results)
        return results[0] if results else None


def _cuda_config(parts: tuple[Any, ...]) -> LaunchConfig:
    """What CUDA C++ has between `<<<` and `>>>`."""
    form = "write kernel[grid, block], or kernel[grid, block, shared_bytes]"
    if not 2 <= len(parts) <= 4:
        raise ArgumentError(f"a launch has 2 to 4 values, not {len(parts)}", hint=form)
    if parts[3:] not in ((), (0,), (None,)):
        message = f"the stream must be 0 or None, not {parts[3]!r}: each call waits for its kernel"
        raise ArgumentError(message, hint=form)
    return LaunchConfig(*parts[:2], shared=parts[2] if parts[2:] else 0)


def checked_config(config: object) -> LaunchConfig:
    if isinstance(config, LaunchConfig):
        return config
    raise ArgumentError(
        f"a launch is given as a LaunchConfig, not {config!r}",
        hint="such as LaunchConfig(grid=4, block=64) or LaunchConfig(lanes=1000)",
    )


def _outputs(names: tuple[str, ...], *results: Any) -> tuple[Any, ...]:
    return _outputs_type(names)(*results)


@functools.lru_cache(maxsize=256)
def _outputs_type(names: tuple[str, ...]) -> Callable[..., tuple[Any, ...]]:
    # `rename` lets an output be called `lambda` or `_x`; it is then reached by position.
    return collections.namedtuple("Outputs", names, rename=True)
