"""`kernel.stream`: from Python's objects to sources and sinks, and back."""

import contextlib
import dataclasses
import functools
import io
import os
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from atlasasm.api import monitors
from atlasasm.api.engines import EngineSelector
from atlasasm.api.options import Options, check_count
from atlasasm.api.program import Program
from atlasasm.api.stream_elements import DatasetWords, elements_of_dask, words_of_dask
from atlasasm.isa.python_terms import in_source_terms
from atlasasm.isa.signature import Buffer
from atlasasm.runtime.arguments import (
    Flat,
    array_of,
    check_writable,
    flat_elements,
    numpy_name,
    words_of,
)
from atlasasm.runtime.arrays import element_type, public_dtype
from atlasasm.runtime.config import LaunchConfig
from atlasasm.runtime.elements import as_elements
from atlasasm.runtime.errors import ArgumentError
from atlasasm.runtime.faults import note_partly_written
from atlasasm.runtime.interop import is_array, is_view, write_back
from atlasasm.runtime.launcher import Launcher
from atlasasm.runtime.machine import Machine
from atlasasm.runtime.overlaps import overlap
from atlasasm.runtime.variables import VariableMemory
from atlasasm.stream import sinks
from atlasasm.stream.job import Progress, StreamJob, observe_start
from atlasasm.stream.launches import Executor, MonitorChunk, WindowedExecutor
from atlasasm.stream.opening import file_source, stream_source
from atlasasm.stream.plan import CutBuffer, cut_buffers
from atlasasm.stream.sources import ArraySource, IteratorSource, RowSource
from atlasasm.stream.window import WindowedKernel, rewrite_for_windows
from atlasasm.support.diagnostics import listed
from atlasasm.support.errors import AtlasError, AtlasWarning, Fault
from atlasasm.tools.datafiles.binary import NPY_MAGIC
from atlasasm.tools.datafiles.files import DataFile
from atlasasm.tools.datafiles.request import ArrayRequest
from atlasasm.tools.datafiles.values import read_data_file

if TYPE_CHECKING:
    from atlasasm.api.observers import Observer


_Windowed = tuple[WindowedKernel, Launcher, EngineSelector]
# The windowed forms of each compiled kernel, so that its streams share their code.
_windowed: WeakKeyDictionary[EngineSelector, dict[object, _Windowed]] = WeakKeyDictionary()


def windowed_kernel(
    launcher: Launcher, engines: EngineSelector, options: Options, axis: int, cut: Collection[str]
) -> _Windowed:
    """The kernel as rewritten for windows on the buffers in `cut`, and what launches that."""
    made, names = _windowed.setdefault(engines, {}), tuple(x for x in launcher.buffers if x in cut)
    if (axis, names) not in made:
        window = rewrite_for_windows(launcher.kernel, axis, names)
        engines.for_windows = its_engines = options.engines(window.kernel)
        made[axis, names] = window, Launcher(window.kernel, launcher.variables), its_engines
    return made[axis, names]


def executor_of(
    launcher: Launcher, engines: EngineSelector, options: Options, config: LaunchConfig
) -> Executor:
    def monitor(engines: EngineSelector) -> MonitorChunk:
        return functools.partial(monitors.run_chunk, engines, bool(options.opt))

    def windowed(axis: int) -> WindowedExecutor:
        cut = cut_buffers(launcher.kernel.image)
        window, own, its_engines = windowed_kernel(launcher, engines, options, axis, cut)
        return WindowedExecutor(window, own, its_engines.choose, monitor(its_engines))

    limits = options.seconds, options.limit
    return Executor(launcher, engines.choose, monitor(engines), windowed, config, *limits)


def worker_recipe(
    program: Program, launcher: Launcher, options: Options, config: LaunchConfig
) -> Callable[[], Executor]:
    """A function that makes an `Executor` on a worker, which compiles for its own processor."""
    # A worker runs a task on each of its cores already, which would also upset a search's timing.
    tune = False if options.tune is False else None
    options = dataclasses.replace(options, threads=options.threads or 1, tune=tune)
    name = launcher.kernel.image.kernel.name
    return functools.partial(_make, program, name, launcher.variables, options, config)


def _make(
    program: Program, kernel: str, variables: VariableMemory, options: Options, config: LaunchConfig
) -> Executor:
    launcher = Launcher(program._launcher(kernel).kernel, variables)
    return executor_of(launcher, options.engines(launcher.kernel), options, config)


class StreamOptions(NamedTuple):
    chunk: int | None
    pool: int | None
    client: Any
    progress: Callable[[Progress], object] | None
    observers: Sequence["Observer"]
    engines: EngineSelector
    optimise: bool


def stream(
    executor: Executor,
    recipe: Callable[[], Executor],
    arguments: Mapping[str, Any],
    options: StreamOptions,
) -> dict[str, Any]:
    """Run a stream. Returns each output by name: what was passed for it, or else an array."""
    sizes = {
        name: check_count(name, value, least=1)
        for name, value in (("chunk", options.chunk), ("pool", options.pool))
        if value is not None
    }
    if options.client is not None and not hasattr(options.client, "nthreads"):
        raise ArgumentError(f"client takes a dask.distributed.Client, not {options.client!r}")
    if options.progress is not None and not callable(options.progress):
        raise ArgumentError(f"progress takes a function, not {options.progress!r}")
    try:
        with contextlib.ExitStack() as files:
            call = _StreamArguments(executor, arguments, files)
            job = StreamJob(executor, call.machine, call.whole, call.sources, **sizes)
            for warning in job.warnings():
                warnings.warn(AtlasWarning(warning), stacklevel=3)
            if options.observers or any(x.sees_stream_starts for x in monitors.active):
                _observe_start(job, options)
            if call.is_lazy():
                return _lazy(job, call, recipe, options.client)
            job.sinks = {cut.buffer.name: call.sink(cut, job) for cut in job.plan.outputs}
            job.start(options.progress)
            try:
                _run(job, options.client, recipe)
            except (Fault, KeyboardInterrupt) as failure:
                note_partly_written(failure, tuple(call.written_directly))
                raise
            return call.results(job.finish())
    except OSError as error:
        if error.filename is None or error.filename not in _names(arguments):
            raise
        raise AtlasError("FileError", f"cannot write {error.filename}: {error.strerror}") from error


def _run(job: StreamJob, client: Any, recipe: Callable[[], Executor]) -> None:
    if client is None:
        job.run_here()
    else:
        from atlasasm.stream.cluster import run_on_cluster

        run_on_cluster(job, client, recipe)


def _names(arguments: Mapping[str, Any]) -> set[str]:
    values = (
        x for value in arguments.values() for x in (value if type(value) is tuple else [value])
    )
    return {_file(value).path for value in values if _is_path(value)}


def _observe_start(job: StreamJob, options: StreamOptions) -> None:
    run = functools.partial(
        monitors.run_stream_start, options.engines, options.optimise, options.observers
    )
    observe_start(job, run, is_checked=any(x._shows_races for x in options.observers))


def _lazy(
    job: StreamJob, call: "_StreamArguments", recipe: Callable[[], Executor], client: Any
) -> dict[str, Any]:
    from atlasasm.stream.dask_arrays import lazy_outputs

    results = lazy_outputs(job, call.origins, recipe)
    for buffer in job.executor.launcher.outputs:
        if buffer.holds:
            results[buffer.name] = elements_of_dask(buffer, results[buffer.name])
    if client is None:
        return results
    return dict(zip(results, client.persist(list(results.values())), strict=True))


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _file(path: Any) -> DataFile:
    return DataFile.parse(os.fsdecode(path))


def _is_file(value: object) -> bool:
    return isinstance(value, io.IOBase) or hasattr(value, "readinto")


def _is_dask(value: object) -> bool:
    return hasattr(value, "__dask_graph__") and hasattr(value, "rechunk")


def _is_sliceable(value: object) -> bool:
    """Whether it is like a dataset of h5py or Zarr, which `np.asarray` would read whole."""
    is_array = hasattr(value, "shape") and isinstance(getattr(value, "dtype", None), np.dtype)
    return is_array and hasattr(value, "__getitem__") and not hasattr(value, "__dlpack__")


def _is_pair(value: object, rank: int) -> bool:
    """Whether an `.inout` is given as `(source, target)`, and not as a tuple of two rows."""
    if not isinstance(value, tuple) or len(value) != 2:
        return False
    are_streams = (
        _is_path(x) or _is_file(x) or callable(x) or isinstance(x, Iterator) for x in value
    )
    return any(are_streams) or getattr(value[1], "ndim", None) == rank


def _as_words(buffer: Buffer, value: Any, *, is_written: bool) -> Any:
    """Adapt what is passed for bools or records. Files and functions are adapted where used."""
    buffer = buffer if is_written else dataclasses.replace(buffer, direction="in")
    if _is_dask(value):
        return words_of_dask(buffer, value)
    if isinstance(value, Iterator) and not _is_file(value):
        return (words_of(buffer, piece) for piece in value)
    if _is_sliceable(value):
        return DatasetWords(buffer, value)
    return words_of(buffer, value) if is_array(value) or isinstance(value, list | tuple) else value


class _StreamArguments:
    """A call's arguments as sources and sinks.

    `origins` and `_targets` hold what each cut buffer is read from and written to.
    """

    def __init__(
        self, executor: Executor, arguments: Mapping[str, Any], files: contextlib.ExitStack
    ) -> None:
        self._buffers, self._files = executor.launcher.buffers, files
        self.machine = Machine(executor.memory_limit)
        cut = cut_buffers(executor.launcher.kernel.image)
        self.whole = {name: value for name, value in arguments.items() if name not in cut}
        self.origins: dict[str, Any] = {}
        self._targets: dict[str, Any] = {}
        self._passed: dict[str, Any] = {}  # for the targets that are words of bools or records
        self._in_place: set[str] = set()
        self.written_directly: list[str] = []
        # The other passed arrays, which get their rows only once the stream has come to its end.
        self._held_back: dict[str, sinks.ArraySink] = {}
        for name, value in arguments.items():
            if name in cut:
                self._assign(cut[name], value)
            elif name in self._buffers:
                self._take_whole(self._buffers[name], value)
        self._check_overlaps()
        self.sources = {name: self._source(cut[name], x) for name, x in self.origins.items()}

    def _take_whole(self, buffer: Buffer, value: object) -> None:
        if buffer.direction != "in" and (_is_path(value) or _is_file(value) or callable(value)):
            message = f"{buffer.name} is merged, and not cut, so it is written only to an array"
            raise ArgumentError(message, hint="leave it out, and save the result")
        if buffer.direction != "in":
            self._targets[buffer.name] = self._writable(buffer, value)
            self._in_place.add(buffer.name)
        elif _is_path(value):
            array, is_flat = read_data_file(_file(value), self._request(buffer))
            self.whole[buffer.name] = Flat(array) if is_flat else array

    def _assign(self, buffer: Buffer, value: Any) -> None:
        is_pair = buffer.direction == "inout" and _is_pair(
            value, len(buffer.outer(buffer.dimensions))
        )
        origin, target = value if is_pair else (value, value)
        is_only_read = isinstance(target, Iterator | list | tuple | range) or _is_dask(target)
        if buffer.holds:
            self._passed[buffer.name] = target
            words = _as_words(
                buffer, target, is_written=buffer.direction != "in" and not is_only_read
            )
            origin = words if origin is target else _as_words(buffer, origin, is_written=False)
            target = words
        is_stream = _is_path(target) or _is_file(target) or callable(target)
        if buffer.direction == "out" and is_stream:
            self._targets[buffer.name] = target
            return
        if buffer.direction == "out" and is_only_read:
            message = f"{buffer.name} is written, so it cannot be given as {type(value).__name__}"
            raise ArgumentError(message, hint="pass an array, a path, a binary file or a function")
        self.origins[buffer.name] = origin
        if buffer.direction == "in" or (not is_pair and (is_stream or is_only_read)):
            return
        self._targets[buffer.name] = target if is_stream else self._writable(buffer, target)
        self._in_place |= {buffer.name} if origin is target and not is_stream else set()

    def _writable(self, buffer: Buffer, value: Any) -> Any:
        if _is_sliceable(value):
            if element_type(value.dtype) is not buffer.type:
                message = f"{buffer.name} is written as {buffer.type}, not {value.dtype}"
                raise ArgumentError(message, hint=f"pass an array of {numpy_name(buffer.type)}")
            return value
        array = self._array(buffer, value)
        if is_array(value) and not is_view(array, value):
            problem = f"a {type(value).__name__} gives only a copy of its elements"
            raise ArgumentError(
                f"{buffer.name} is written, but {problem}", hint="pass a NumPy array"
            )
        check_writable(buffer, array)
        return value if isinstance(value, np.ndarray) else array

    def _array(self, buffer: Buffer, value: object) -> Any:
        flat = flat_elements(buffer, value, self.machine)
        return array_of(buffer, value) if flat is None else flat

    def _check_overlaps(self) -> None:
        """Refuse an output that shares storage. Chunks are copies, so writes would be mistimed."""
        read = {x: v for x, v in (self.whole | self.origins).items() if x not in self._in_place}
        for name, target in self._targets.items():
            others = [(other, value) for other, value in self._targets.items() if other != name]
            for other, value in (*read.items(), *others):
                if _share_storage(target, value):
                    hint = "declare one buffer .inout, or write to another place"
                    hint = in_source_terms(hint, self._buffers[name].location)
                    raise ArgumentError(f"{name} is written where {other} lies", hint=hint)

    def _request(self, buffer: Buffer) -> ArrayRequest:
        return ArrayRequest.of(buffer, self.machine.check_room)

    def _source(self, buffer: Buffer, value: Any) -> RowSource:
        if _is_path(value):
            return file_source(buffer, _file(value), self._request(buffer), self._files)
        if _is_file(value):
            name = f"the file for {buffer.name}"
            file = _binary(value, name)
            is_npy = hasattr(file, "peek") and file.peek(len(NPY_MAGIC)).startswith(NPY_MAGIC)
            return stream_source(file, name, self._request(buffer), is_raw=not is_npy)
        if callable(value):
            hint = "call a generator function, and pass what it gives"
            raise ArgumentError(f"{buffer.name} is read, so it cannot be a function", hint=hint)
        if _is_dask(value):
            from atlasasm.stream.dask_arrays import dask_source

            return dask_source(buffer, value)
        if isinstance(value, Iterator):
            return IteratorSource(buffer, value)
        if _is_sliceable(value):
            return ArraySource(buffer, value)
        is_flat = flat_elements(buffer, value, self.machine) is not None
        return ArraySource(buffer, self._array(buffer, value), is_flat=is_flat)

    def is_lazy(self) -> bool:
        origins = self.origins.values()
        are_arrays = all(_is_dask(x) or isinstance(x, np.ndarray) for x in origins)
        return are_arrays and any(map(_is_dask, origins)) and not self._targets

    def sink(self, cut: CutBuffer, job: StreamJob) -> sinks.RowSink:
        name, total = cut.buffer.name, job.plan.total
        target = self._targets.get(name)
        if target is None:
            return sinks.MemorySink(cut, total, self.machine)
        if _is_path(target):
            path, format_, _ = _file(target)
            if format_ not in sinks.INCREMENTAL_FORMATS:
                endings = listed((f".{x}" for x in sinks.INCREMENTAL_FORMATS), "or")
                raise ArgumentError(f"{path} cannot be streamed to", hint=f"end it in {endings}")
            return sinks.file_sink(cut, job.plan, path, str(format_), self._files)
        if _is_file(target):
            where = f"the file for {name}"
            if hasattr(target, "writable") and not target.writable():
                raise ArgumentError(f"{where} is not open for writing")
            return sinks.FileSink(cut, total, _binary(target, where), where, "bin")
        if callable(target):
            return sinks.CallbackSink(cut, target)
        sink = sinks.ArraySink(target, name)
        if not job.may_be_refused and total is not None:
            sink.check_shape(cut.shape(total))
            self.written_directly.append(name)
            return sink
        self._held_back[name] = sink
        return sinks.SpoolSink(cut, self._files)

    def results(self, collected: Mapping[str, Any]) -> dict[str, Any]:
        results = dict(self._targets)
        for name, sink in self._held_back.items():
            sink.check_shape(collected[name].shape)
        for name, array in collected.items():
            array = array.view(public_dtype(self._buffers[name].type))
            if name in self._held_back:
                self._held_back[name].write_all(collected[name])
            elif name in results:
                write_back(name, results[name], array)
            else:
                results[name] = as_elements(self._buffers[name], array)
        return results | {x: self._passed[x] for x in self._targets if x in self._passed}


def _binary(file: Any, name: str) -> Any:
    if isinstance(file, io.TextIOBase):
        raise ArgumentError(f"{name} is opened for text", hint="open it with 'b' in its mode")
    return file


def _share_storage(left: Any, right: Any) -> bool:
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        return overlap(left, right)
    left, right = (
        getattr(x, "filename", x) if isinstance(x, np.memmap) else x for x in (left, right)
    )
    if _is_path(left) and _is_path(right):
        return os.path.realpath(_file(left).path) == os.path.realpath(_file(right).path)
    return False
