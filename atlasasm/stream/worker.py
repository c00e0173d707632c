"""A worker's side of a cluster: running one part of a stream, which is a run of chunks.

A part changes no input, and writes only its own rows of a temporary file, so it can be retried.
"""

import contextlib
import functools
import io
import os
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from atlasasm.runtime.arrays import Array
from atlasasm.runtime.errors import ArgumentError
from atlasasm.runtime.machine import Machine
from atlasasm.stream.job import StreamJob
from atlasasm.stream.launches import Executor, PartialResult, Streamable, merge_partials
from atlasasm.stream.pipeline import Pipeline
from atlasasm.stream.plan import CutBuffer, StreamPlan
from atlasasm.stream.reader import Chunk, ChunkReader
from atlasasm.stream.sinks import FileSink, MemorySink, RowSink
from atlasasm.stream.sources import ArraySource, FileSource, RowSource, SharedFile
from atlasasm.support.files import OutputFile
from atlasasm.tools.datafiles.binary import ArrayLayout
from atlasasm.tools.datafiles.request import ArrayRequest

_File = TypeVar("_File", bound=io.FileIO)


@dataclass(frozen=True)
class TaskConfig:
    """What all parts of a stream have in common."""

    recipe: bytes  # a pickled function that makes the `Streamable`, from linked programs' bytes
    plan: StreamPlan
    fixed: Mapping[str, object]
    reads: Mapping[str, SharedFile]  # the inputs that workers read for themselves
    writes: Mapping[str, SharedFile]  # the outputs that they write for themselves
    is_checked: bool

    @classmethod
    def of(
        cls,
        job: StreamJob,
        recipe: Callable[[], Streamable],
        reads: Mapping[str, SharedFile],
        writes: Mapping[str, SharedFile],
    ) -> "TaskConfig":
        is_checked = isinstance(job.program, Executor) and job.program.is_checked
        return cls(pickle.dumps(recipe), job.plan, job.fixed, reads, writes, is_checked)


@dataclass(frozen=True)
class PartResult:
    rows: dict[str, Array]  # of the outputs that have no shared file
    partials: list[PartialResult]
    engine: str | None


@functools.lru_cache(maxsize=16)
def program_of(recipe: bytes) -> Streamable:
    program: Streamable = pickle.loads(recipe)()
    return program


def run_part(
    config: TaskConfig,
    origin: int,
    length: int,
    total: int,
    may_go_on: bool,
    windows: Mapping[str, Array],
) -> PartResult:
    """Run one part. The arguments after `config` are the fields of a `Chunk` that spans it.

    `windows` has only the inputs that are not in a shared file.
    """
    program = program_of(config.recipe)
    if isinstance(program, Executor):
        program = program._replace(is_checked=config.is_checked)
    plan = replace(config.plan, total=total)
    machine = Machine(program.memory_limit)
    launches = program.runner(plan, config.fixed, machine)
    partials: list[PartialResult] = []
    with contextlib.ExitStack() as files:
        sources: dict[str, RowSource] = {}
        sinks: dict[str, RowSink] = {}
        outputs = []
        for cut in plan.cuts:
            name, start = cut.buffer.name, cut.start(origin)
            if name in config.reads:
                sources[name] = _file_source(cut, config.reads[name], start, machine, files)
            elif name in windows:
                sources[name] = ArraySource(cut.buffer, windows[name], start)
            if name in config.writes:
                file = config.writes[name]
                outputs.append(_opened(file, cut.nbytes(origin), OutputFile, "r+", files))
                sinks[name] = FileSink(cut, None, outputs[-1], file.name, "bin")
            elif cut in plan.outputs:
                own = CutBuffer(cut.buffer, 1, 1, cut.row)
                sinks[name] = MemorySink(own, cut.own_shape(origin, length)[0], machine)

        def compute(chunk: Chunk) -> None:
            partials.append(launches.run(chunk))

        reader = ChunkReader(plan, sources, range(origin, origin + length), may_go_on=may_go_on)
        Pipeline(plan, reader, sinks).run(compute)
        kept = {name: sink.finish(length) for name, sink in sinks.items()}
        for output in outputs:
            output.sync()
    rows = {name: array for name, array in kept.items() if array is not None}
    return PartResult(rows, _merge_early(plan, partials), launches.engine_name)


def _merge_early(plan: StreamPlan, partials: list[PartialResult]) -> list[PartialResult]:
    """Merge a part's results here, unless there are float sums, whose bits depend on the order."""
    has_sums = any(x.merge == "add" and x.type.is_float for x in plan.merged)
    has_sums |= partials[0].resonance is not None
    return partials if has_sums else [merge_partials(plan, *partials)]


def _opened(
    file: SharedFile,
    offset: int,
    kind: Callable[[str, str], _File],
    mode: str,
    files: contextlib.ExitStack,
) -> _File:
    """Open an existing file only, so that a part that outlives its stream leaves nothing behind."""
    try:
        stream = kind(file.path, mode)
    except OSError as error:
        raise ArgumentError(f"a worker cannot open {file.name}: {error.strerror}") from None
    files.enter_context(stream)
    stream.seek(file.start + offset)
    return stream


def _file_source(
    cut: CutBuffer, file: SharedFile, start: int, machine: Machine, files: contextlib.ExitStack
) -> RowSource:
    buffer = cut.buffer
    offset = start * cut.row_bytes // buffer.type.size * file.dtype.itemsize
    stream = _opened(file, offset, io.FileIO, "r", files)
    request = ArrayRequest(buffer.name, buffer.type, None, machine.check_room, file.rounding)
    return FileSource(stream, file.name, ArrayLayout(file.dtype, None, None), request, start)


def fingerprints(paths: list[str]) -> list[tuple[int, int] | None]:
    """Each file's size and modification time, to tell whether two machines see the same files."""
    found: list[tuple[int, int] | None] = []
    for path in paths:
        try:
            status = os.stat(path)
            found.append((status.st_size, status.st_mtime_ns))
        except OSError:
            found.append(None)
    return found
