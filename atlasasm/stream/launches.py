"""Running each chunk as a launch on its windows, and combining the chunks' `merge` outputs."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from atlasasm.engines.vector import floats, sums
from atlasasm.engines.vector.semantics import TYPED_FUNCTIONS
from atlasasm.engines.vector.values import DTYPES
from atlasasm.isa.classes import BOUNDARY_HANDLE
from atlasasm.isa.types import Type
from atlasasm.runtime.arrays import Array
from atlasasm.runtime.binding import ShapeBinding
from atlasasm.runtime.config import LaunchConfig
from atlasasm.runtime.elements import as_elements
from atlasasm.runtime.launch import BufferMemory, Launch
from atlasasm.runtime.launcher import Bind, BoundLaunch, Engine, Launcher, PreparedLaunch
from atlasasm.runtime.machine import Machine
from atlasasm.runtime.printing import Transcript
from atlasasm.stream import window
from atlasasm.stream.faults import chunk_failure
from atlasasm.stream.plan import StreamPlan
from atlasasm.stream.reader import Chunk

_UNKNOWN_CHUNK_COUNT = 1 << 20  # assumed when choosing an engine for an input of unknown length

# Takes a launch, how many like it will run, and whether a `Check` has already looked for races.
ChooseEngine = Callable[[Launch, int, bool], Engine]
# Takes a chunk, a function that runs it, and what to give that unless it is to be observed.
MonitorChunk = Callable[[PreparedLaunch, Callable[[Bind], object], Bind], None]


class WindowedExecutor(NamedTuple):
    """The kernel as rewritten for windows, with its own launcher and engines."""

    window: window.WindowedKernel
    launcher: Launcher
    choose: ChooseEngine
    monitor: MonitorChunk


class Executor(NamedTuple):
    """A kernel and the options to run it with, which the API supplies."""

    launcher: Launcher
    choose: ChooseEngine
    monitor: MonitorChunk
    windowed: Callable[[int], WindowedExecutor]  # given the axis along which the launch grows
    config: LaunchConfig
    timeout: float | None  # for each chunk
    memory_limit: int
    is_checked: bool = False

    def runner(
        self, plan: StreamPlan, fixed: Mapping[str, object], machine: Machine
    ) -> "ChunkRunner":
        return ChunkLauncher(self, plan, fixed, machine)


class PartialResult(NamedTuple):
    """The `merge` outputs and the resonance vector of one chunk, or of several combined."""

    merged: dict[str, Array]
    resonance: Array | None


class ChunkRunner(Protocol):
    """Computes the chunks of a stream, or of one part, in order."""

    @property
    def engine_name(self) -> str | None: ...

    def run(self, chunk: Chunk) -> PartialResult: ...

    def close(self) -> None: ...


class Streamable(Protocol):
    """What a stream runs: a kernel's `Executor`, or the tasks of a workload."""

    @property
    def memory_limit(self) -> int: ...

    def runner(
        self, plan: StreamPlan, fixed: Mapping[str, object], machine: Machine
    ) -> ChunkRunner:
        """`fixed` holds the arguments that are not cut."""


def prepare_whole(executor: Executor, arguments: Mapping[str, object]) -> PreparedLaunch:
    """An ordinary launch of the original kernel."""
    return _prepare(executor.launcher, executor, arguments)


def _prepare(
    launcher: Launcher, executor: Executor, arguments: Mapping[str, object]
) -> PreparedLaunch:
    machine, arguments = Machine(executor.memory_limit), dict(arguments)
    for buffer in launcher.buffers.values():  # a stream has words, where a caller has elements
        if buffer.holds and isinstance(words := arguments.get(buffer.name), np.ndarray):
            arguments[buffer.name] = as_elements(buffer, words)
    return launcher.prepare(arguments, machine, executor.config, executor.timeout)


class ChunkLauncher:
    """Runs chunks in order, all on one engine, and carries state from each to the next.

    `fixed` holds the arguments that are not cut. `machine` holds the memory that outlives a chunk:
    the boundary pool, and other pools if the chunks depend on each other.
    """

    def __init__(
        self, executor: Executor, plan: StreamPlan, fixed: Mapping[str, object], machine: Machine
    ) -> None:
        self._executor, self._plan, self._fixed = executor, plan, fixed
        self._machine = machine
        self._engine: Engine | None = None
        self._transcript = Transcript(executor.launcher.print_output)
        self._windowed = plan.growth and executor.windowed(plan.growth.axis)
        narrowest, _ = executor.launcher.usage.narrowest_reads.get(plan.size, (Type.u64, 0))
        self._largest_size = narrowest.highest
        self._haloed_outputs = [cut for cut in plan.outputs if cut.halo]
        self._carried: dict[str, Array] = {}  # what outputs begin with, from the previous chunk
        self._bound: tuple[ShapeBinding, BoundLaunch] | None = None  # the latest, for reuse
        self._starts = [(x, *window.start_names(x.buffer.name), x.row_bytes) for x in plan.cuts]

    @property
    def engine_name(self) -> str | None:
        return self._engine.name if self._engine else None

    def run(self, chunk: Chunk) -> PartialResult:
        prepared = self._prepare(chunk)
        for name, rows in self._carried.items():
            prepared.arrays[name][: len(rows)] = rows
        resonance = None
        if prepared.launcher.usage.changes_machine:
            memory = prepared.launch.memory
            resonance = memory.resonance
            if BOUNDARY_HANDLE in memory.buffers:
                boundary = BufferMemory(self._machine.buffer(BOUNDARY_HANDLE))
                memory.buffers[BOUNDARY_HANDLE] = boundary
            if memory.pools is not None and self._plan.dependence:
                memory.pools, memory.is_persistent = self._machine.pools(), True
        monitor = (self._windowed or self._executor).monitor
        monitor(prepared, partial(self._run, prepared, chunk), partial(self._bind, chunk))
        for cut in self._haloed_outputs:
            self._carried[cut.buffer.name] = chunk.overlap(cut)
        for name in self._plan.carried:
            self._carried[name] = prepared.arrays[name]
        merged = {buffer.name: prepared.arrays[buffer.name] for buffer in self._plan.merged}
        return PartialResult(merged, resonance)

    def close(self) -> None:
        self._transcript.close()

    def _run(self, prepared: PreparedLaunch, chunk: Chunk, bind: Bind) -> None:
        stop = None if prepared.binding.empty else bind(prepared).run(prepared)
        if prepared.launcher.print_words:
            self._transcript.add(prepared.launcher.kernel, prepared.launch, stop)
        if stop:
            if not self._windowed:
                raise prepared.failure(stop)
            kernel = self._executor.launcher.kernel
            raise chunk_failure(stop, prepared, kernel, self._windowed.window, self._plan, chunk)

    def _bind(self, chunk: Chunk, prepared: PreparedLaunch) -> BoundLaunch:
        if self._engine is None:
            choose, count = (self._windowed or self._executor).choose, self._chunk_count(chunk)
            self._engine = choose(prepared.launch, count, self._executor.is_checked)
        if self._bound is None or self._bound[0] is not prepared.binding:
            self._bound = prepared.binding, self._engine.bind(prepared)
        return self._bound[1]

    def _prepare(self, chunk: Chunk) -> PreparedLaunch:
        growth, size = self._plan.growth, self._plan.size
        origin, length, total, _, arrays = chunk
        if growth is None:
            return prepare_whole(self._executor, {**self._fixed, size: total, **arrays})
        first, extent = growth.blocks_before(origin), growth.extent(total)
        end = extent
        if origin + length < total:
            end = min(growth.blocks_before(origin + length) * growth.unit, extent)
        # A new size would need a new binding, so bind it as 0 and set the scalar afterwards.
        # The real size is passed only if it is too large, for the launcher to refuse.
        shown = total if total > self._largest_size else 0
        arguments = {**self._fixed, size: shown, **arrays}
        arguments[window.EXTENT] = max(end - first * growth.unit, 0)
        assert self._windowed
        prepared = _prepare(self._windowed.launcher, self._executor, arguments)
        scalars = prepared.scalars
        scalars[size], scalars[window.FIRST_BLOCK] = total, first
        scalars[window.BLOCKS] = -(-extent // growth.unit)
        for cut, rows, nbytes, row_bytes in self._starts:
            scalars[rows] = start = cut.start(origin)
            scalars[nbytes] = start * row_bytes
        return prepared

    def _chunk_count(self, first: Chunk) -> int:
        total, length = self._plan.total, self._plan.chunk
        if total is None:
            return _UNKNOWN_CHUNK_COUNT if first.length == length else 1
        return max(-(-total // length), 1)


def merge_partials(plan: StreamPlan, first: PartialResult, *others: PartialResult) -> PartialResult:
    """Combine them in order, and change none. A carried output just takes its last value."""
    merged, resonance = first
    for later in others:
        merged = later.merged | {
            x.name: sums.combined(merged[x.name], later.merged[x.name])
            if x.name in plan.summed
            else apply_merge(str(x.merge), x.type, merged[x.name], later.merged[x.name])
            for x in plan.merged
            if x.name not in plan.carried
        }
        if resonance is not None and later.resonance is not None:
            resonance = apply_merge("add", Type.f64, resonance, later.resonance)
    return PartialResult(merged, resonance)


def apply_merge(opcode: str, type_: Type, left: Array, right: Array) -> Array:
    """Apply an instruction to each pair of elements, with the bits that the engines give."""
    if not left.size:
        return left
    with np.errstate(all="ignore"):
        result = TYPED_FUNCTIONS[opcode](type_)(left.view(DTYPES[type_]), right.view(DTYPES[type_]))
        return (floats.canonical(result, type_) if type_.is_float else result).view(left.dtype)
