"""A streamed run, from its sources to its sinks."""

import contextlib
import copy
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from atlasasm.isa.signature import Buffer
from atlasasm.runtime.arguments import take_array
from atlasasm.runtime.arrays import Array, aligned_copy
from atlasasm.runtime.binding import check_complete, default_bits, shaping_values
from atlasasm.runtime.errors import ArgumentError
from atlasasm.runtime.geometry import launch_warnings
from atlasasm.runtime.launcher import Launcher, PreparedLaunch
from atlasasm.runtime.machine import Machine
from atlasasm.runtime.printing import HeldOutput
from atlasasm.stream.chunking import chunk_length, with_chunks
from atlasasm.stream.launches import (
    Executor,
    PartialResult,
    Streamable,
    merge_partials,
    prepare_whole,
)
from atlasasm.stream.pipeline import Pipeline
from atlasasm.stream.plan import InputShape, StreamPlan, make_plan
from atlasasm.stream.reader import Chunk, ChunkReader, allocate_windows
from atlasasm.stream.sinks import RowSink
from atlasasm.stream.sources import PushbackSource, RowSource
from atlasasm.support.diagnostics import Diagnostic, Note
from atlasasm.support.errors import Fault


@dataclass(frozen=True)
class Progress:
    """How far a stream has come. `done`, `total` and `chunk` are in units of the streamed size."""

    done: int
    total: int | None  # None until an input of unknown length has ended
    chunk: int
    input_bytes: int  # of the cut inputs, so far
    pool_bytes: int
    seconds: float
    resonance: Array | None = field(repr=False, compare=False)  # R so far, if the kernel uses it


class StreamJob:
    """`fixed` holds the arguments that are the same for every chunk, and `sources` the cut inputs.

    The caller sets `sinks`, with one for each cut output, and calls `start`, `run_here` and
    `finish`.
    """

    def __init__(
        self,
        program: Streamable,
        plan: StreamPlan,
        machine: Machine,
        fixed: Mapping[str, object],
        sources: Mapping[str, RowSource],
    ) -> None:
        machine.claim("the pool", plan.pool_bytes)
        self.program, self.plan, self.fixed, self.sources = program, plan, fixed, sources
        self._machine = machine
        self.sinks: dict[str, RowSink] = {}
        self._on_progress: Callable[[Progress], object] | None = None
        self.engine_name: str | None = None
        self._merged: PartialResult | None = None
        self._done, self._started = 0, time.monotonic()

    @property
    def may_be_refused(self) -> bool:
        """Whether an input or an access outside a window could still stop the stream midway."""
        return not (self.plan.is_proven and all(x.is_known_to_fit for x in self.sources.values()))

    def start(self, on_progress: Callable[[Progress], object] | None) -> None:
        """Start the clock. `on_progress` is called after each chunk, or each part on a cluster."""
        self._on_progress, self._started = on_progress, time.monotonic()

    def run_here(self) -> None:
        launches = self.program.runner(self.plan, self.fixed, self._machine)

        def compute(chunk: Chunk) -> None:
            self.record(chunk.length, [launches.run(chunk)])
            self.engine_name = launches.engine_name

        reader = ChunkReader(self.plan, self.sources)
        with contextlib.closing(launches):
            Pipeline(self.plan, reader, self.sinks).run(compute)

    def check_parallel(self, hint: str) -> None:
        """Refuse a stream that cannot run on a cluster, or as a graph of tasks."""
        self.plan.check_independent(hint)

    def record(self, length: int, partials: list[PartialResult]) -> None:
        """Record the results of the next chunks, in order. Together they are `length` long."""
        so_far = [self._merged] if self._merged else []
        self._merged = merge_partials(self.plan, *so_far, *partials)
        self._done += length
        if self._on_progress:
            self._on_progress(self.progress())

    def progress(self) -> Progress:
        plan, done, seconds = self.plan, self._done, time.monotonic() - self._started
        sizes = done, plan.total, plan.chunk, plan.input_bytes(done), plan.pool_bytes
        return Progress(*sizes, seconds, self._merged and self._merged.resonance)

    @property
    def merged(self) -> dict[str, Array]:
        """The `merge` outputs of the chunks so far."""
        assert self._merged
        return self._merged.merged

    def finish(self) -> dict[str, Array]:
        """Close the sinks. Returns the `merge` outputs, and those that the sinks have kept."""
        kept = {name: sink.finish(self._done) for name, sink in self.sinks.items()}
        return self.merged | {n: x for n, x in kept.items() if x is not None}


class KernelJob(StreamJob):
    """Making one checks the arguments and plans the chunks. It reads only files' headers.

    `uncut` holds the scalars and the arrays that are not cut. `sources` also holds the cut outputs
    that the caller has given initial values.
    """

    program: Executor

    def __init__(
        self,
        executor: Executor,
        machine: Machine,
        uncut: Mapping[str, object],
        sources: Mapping[str, RowSource],
        *,
        chunk: int | None = None,
        pool: int | None = None,
    ) -> None:
        launcher = executor.launcher
        _refuse_written_variables(launcher)
        image, signature = launcher.kernel.image, launcher.kernel.image.signature
        scalars = {
            x: launcher.scalar_bits(x, v) for x, v in uncut.items() if x not in launcher.buffers
        }
        check_complete(image, {*uncut, *sources})
        given: dict[str, Buffer] = {x: launcher.buffers[x] for x in uncut if x not in scalars}
        taken = {name: take_array(buffer, uncut[name], machine) for name, buffer in given.items()}
        shapes = {name: InputShape(argument.given) for name, argument in taken.items()}
        shapes |= {name: source.input_shape for name, source in sources.items()}
        bits = default_bits(signature) | scalars
        plan = make_plan(image, executor.config, shaping_values(signature, bits), shapes)
        plan = with_chunks(plan, launcher, executor.config, bits, chunk, pool)
        fixed: dict[str, object] = {name: uncut[name] for name in scalars}
        fixed |= {size: plan.values.get(size, 0) for size in signature.sizes}
        for name, argument in taken.items():
            if given[name].direction == "in":
                fixed[name] = argument.array.reshape(plan.uncut_shapes[name])
        sources = {k: x for k, x in sources.items() if k not in launcher.usage.cleared_outputs}
        super().__init__(executor, plan, machine, fixed, sources)
        self.program = executor._replace(memory_limit=machine.limit - machine.used)

    def warnings(self) -> tuple[Diagnostic, ...]:
        launcher, plan = self.program.launcher, self.plan
        values = plan.values | {plan.size: plan.total or 0}
        image, config = launcher.kernel.image, self.program.config
        return tuple(launch_warnings(image, launcher.usage, config, values))

    def check_parallel(self, hint: str) -> None:
        super().check_parallel(hint)
        image = self.program.launcher.kernel.image
        for instruction, location in zip(image.code, image.locations, strict=True):
            if instruction.opcode.name == "print":
                raise ArgumentError("a worker's prints cannot be shown", at=location, hint=hint)


def observe_start(
    job: KernelJob, run: Callable[[PreparedLaunch], object], *, is_checked: bool
) -> int | None:
    """Pass the first default-sized chunk to `run` as a whole launch, for observers to watch.

    Returns its length, or None if it is the whole input. The rows are pushed back, so the job still
    streams them all.
    """
    plan, job.program = job.plan.without_halos(), job.program._replace(is_checked=is_checked)
    length = chunk_length(plan)
    first = ChunkReader(plan, job.sources).next_chunk(allocate_windows(plan.cuts, length), length)
    assert first
    job.sources = {name: PushbackSource(x, first.arrays[name]) for name, x in job.sources.items()}
    is_all = first.length == first.total and not first.may_go_on
    arrays = {name: aligned_copy(rows) for name, rows in first.arrays.items()}
    prepared = prepare_whole(job.program, {**job.fixed, plan.size: first.length, **arrays})
    # These rows print when they are streamed, unless a fault ends the run here.
    launcher, prepared.launcher = prepared.launcher, copy.copy(prepared.launcher)
    prepared.launcher.print_output = held = HeldOutput()
    try:
        run(prepared)
    except Fault as fault:
        held.pass_to(launcher.print_output)
        if not is_all:
            size = f"{plan.size} = {first.length}"
            note = Note(f"that is in the input's start, run whole with {size}")
            fault.diagnostic = replace(fault.diagnostic, notes=(*fault.diagnostic.notes, note))
        raise
    return None if is_all else first.length


def _refuse_written_variables(launcher: Launcher) -> None:
    """Chunks may run again, or on other machines, so they must not change what they share."""
    usage, image = launcher.usage, launcher.kernel.image
    if usage.may_write_variables:
        name = min(usage.written_variables or filter(image.is_writable, usage.variables))
        writes = "writes" if usage.written_variables else "may write, through a pointer,"
        raise ArgumentError(
            f"a stream cannot change a variable, and {image.kernel.name} {writes} {name}",
            at=image.variables[name].location,
            hint="use a `merge` output, or declare the variable readonly",
        )
