"""`kernel.stream`: a stream's options, and its run here, on a cluster or lazily."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from atlasasm.api import monitors
from atlasasm.api.engines import EngineSelector
from atlasasm.api.options import Options, check_count
from atlasasm.api.program import Program
from atlasasm.api.stream_arguments import StreamArguments, data_file, is_path
from atlasasm.api.stream_elements import elements_of_dask
from atlasasm.runtime.config import LaunchConfig
from atlasasm.runtime.errors import ArgumentError
from atlasasm.runtime.faults import note_partly_written
from atlasasm.runtime.launcher import Launcher
from atlasasm.runtime.machine import Machine
from atlasasm.runtime.variables import VariableMemory
from atlasasm.stream.job import KernelJob, Progress, StreamJob, observe_start
from atlasasm.stream.launches import Executor, MonitorChunk, Streamable, WindowedExecutor
from atlasasm.stream.plan import cut_buffers
from atlasasm.stream.window import WindowedKernel, rewrite_for_windows
from atlasasm.support.errors import AtlasError, AtlasWarning, Fault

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
    name, options = launcher.kernel.image.kernel.name, worker_options(options)
    return functools.partial(_make, program, name, launcher.variables, options, config)


def worker_options(options: Options) -> Options:
    """A worker runs a task on each of its cores already, which would also upset a search."""
    tune = False if options.tune is False else None
    return dataclasses.replace(options, threads=options.threads or 1, tune=tune)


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
    sizes = checked_sizes(options.chunk, options.pool, options.client, options.progress)
    with stream_files(arguments) as files:
        launcher, machine = executor.launcher, Machine(executor.memory_limit)
        cut = cut_buffers(launcher.kernel.image)
        call = StreamArguments(launcher.buffers, cut, arguments, machine, files)
        job = KernelJob(executor, machine, call.whole, call.sources, **sizes)
        for warning in job.warnings():
            warnings.warn(AtlasWarning(warning), stacklevel=3)
        if options.observers or any(x.sees_stream_starts for x in monitors.active):
            _observe_start(job, options)
        if call.is_lazy():
            return _lazy(job, call, recipe, options.client)
        total, may_be_refused = job.plan.total, job.may_be_refused
        job.sinks = {x.buffer.name: call.sink(x, total, may_be_refused) for x in job.plan.outputs}
        run_job(job, call, recipe, options.client, options.progress)
        return call.results(job.finish())


def checked_sizes(chunk: Any, pool: Any, client: Any, progress: Any) -> dict[str, int]:
    """Check a stream's options. Returns those of `chunk` and `pool` that are given."""
    if isinstance(pool, str):
        hint = "in Python it has no unit: write pool=4 << 20 for 4M"
        raise ArgumentError(f"pool takes a whole number of bytes, not {pool!r}", hint=hint)
    sizes = {
        name: check_count(name, value, least=1)
        for name, value in (("chunk", chunk), ("pool", pool))
        if value is not None
    }
    if client is not None and not hasattr(client, "nthreads"):
        raise ArgumentError(f"client takes a dask.distributed.Client, not {client!r}")
    if progress is not None and not callable(progress):
        raise ArgumentError(f"progress takes a function, not {progress!r}")
    return sizes


@contextlib.contextmanager
def stream_files(arguments: Mapping[str, Any]) -> Iterator[contextlib.ExitStack]:
    """Holds a stream's open files. The outputs get their names if it ends without an error."""
    try:
        with contextlib.ExitStack() as files:
            yield files
    except OSError as error:
        if error.filename is None or error.filename not in _names(arguments):
            raise
        raise AtlasError("FileError", f"cannot write {error.filename}: {error.strerror}") from error


def run_job(
    job: StreamJob,
    call: StreamArguments,
    recipe: Callable[[], Streamable],
    client: Any,
    progress: Callable[[Progress], object] | None,
) -> None:
    job.start(progress)
    try:
        if client is None:
            job.run_here()
        else:
            from atlasasm.stream.cluster import run_on_cluster

            run_on_cluster(job, client, recipe)
    except (Fault, KeyboardInterrupt) as failure:
        note_partly_written(failure, tuple(call.written_directly))
        raise


def _names(arguments: Mapping[str, Any]) -> set[str]:
    values = (
        x for value in arguments.values() for x in (value if type(value) is tuple else [value])
    )
    return {data_file(value).path for value in values if is_path(value)}


def _observe_start(job: KernelJob, options: StreamOptions) -> None:
    run = functools.partial(
        monitors.run_stream_start, options.engines, options.optimise, options.observers
    )
    observe_start(job, run, is_checked=any(x._shows_races for x in options.observers))


def _lazy(
    job: KernelJob, call: StreamArguments, recipe: Callable[[], Executor], client: Any
) -> dict[str, Any]:
    from atlasasm.stream.dask_arrays import lazy_outputs

    results = lazy_outputs(job, call.origins, recipe)
    for buffer in job.program.launcher.outputs:
        if buffer.holds:
            results[buffer.name] = elements_of_dask(buffer, results[buffer.name])
    if client is None:
        return results
    return dict(zip(results, client.persist(list(results.values())), strict=True))
