"""A worker's side of a cluster: running one part of a stream, which is a run of chunks.

A part only reads inputs and only writes its own rows of a draft, so it is safe to run twice.
"""

import contextlib
import functools
import os
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from typing import IO, Any

from atlasasm.datafiles.binary import Layout
from atlasasm.datafiles.request import Request
from atlasasm.runtime.arrays import Array
from atlasasm.runtime.machine import Machine
from atlasasm.runtime.refusals import ArgumentError
from atlasasm.stream.launches import Executor, Launches, Partial
from atlasasm.stream.pipeline import Pipeline
from atlasasm.stream.plan import Cut, Plan
from atlasasm.stream.reading import Chunk, Reader
from atlasasm.stream.sinks import FileSink, MemorySink, Sink
from atlasasm.stream.sources import ArraySource, FileSource, Source, Stored
from atlasasm.stream.totals import Totals


@dataclass(frozen=True)
class Order:
    """What all parts of a stream have in common."""

    recipe: bytes  # a pickled function that makes the `Executor`, from the linked program's bytes
    plan: Plan
    fixed: Mapping[str, object]
    reads: Mapping[str, Stored]
    writes: Mapping[str, Stored]


@dataclass(frozen=True)
class Outcome:
    rows: dict[str, Array]  # of the outputs that have no shared file
    partials: list[Partial]
    engine: str | None


@functools.lru_cache(maxsize=16)
def _executor(recipe: bytes) -> Executor:
    executor: Executor = pickle.loads(recipe)()
    return executor


def run_part(order: Order, origin: int, length: int, given: Mapping[str, Array]) -> Outcome:
    """`given` has this part's rows of the inputs that have no shared file."""
    executor, plan = _executor(order.recipe), order.plan
    launches, machine = Launches(executor, plan, order.fixed), Machine(executor.memory_limit)
    partials: list[Partial] = []
    with contextlib.ExitStack() as files:
        sources: dict[str, Source] = {}
        sinks: dict[str, Sink] = {}
        for cut in plan.cuts:
            name = cut.buffer.name
            if name in order.reads:
                sources[name] = _source(cut, order.reads[name], origin, machine, files)
            elif name in given:
                sources[name] = ArraySource(cut.buffer, given[name], cut.rows(origin))
            if name in order.writes:
                file = order.writes[name]
                stream = _opened(file, cut.nbytes(origin), "r+b", files)
                sinks[name] = FileSink(cut, None, stream, file.name, "bin")
            elif cut in plan.outputs:
                sinks[name] = MemorySink(cut, length, machine)

        def compute(chunk: Chunk) -> None:
            partials.append(launches.run(chunk))

        reader = Reader(plan, sources, origin, origin + length, is_part=True)
        Pipeline(plan, reader, sinks).run(compute)
        kept = {name: sink.finish(length) for name, sink in sinks.items()}
    rows = {name: array for name, array in kept.items() if array is not None}
    return Outcome(rows, _fewest(plan, partials), launches.engine_name)


def _fewest(plan: Plan, partials: list[Partial]) -> list[Partial]:
    """Float sums must be added chunk by chunk over the whole stream, to give the same bits."""
    has_sums = any(x.merge == "add" and x.type.is_float for x in plan.merged)
    if has_sums or partials[0].resonance is not None:
        return partials
    return [combine(plan, partials)]


def combine(plan: Plan, partials: list[Partial]) -> Partial:
    totals = Totals(plan)
    for partial in partials:
        totals.add(partial)
    assert totals.partial
    return totals.partial


def _opened(file: Stored, offset: int, mode: str, files: contextlib.ExitStack) -> IO[Any]:
    """It never makes a file, so a part that outlives its stream leaves nothing behind."""
    try:
        stream = files.enter_context(open(file.path, mode, buffering=0))  # noqa: SIM115
    except OSError as error:
        raise ArgumentError(f"a worker cannot open {file.name}: {error.strerror}") from None
    stream.seek(file.start + offset)
    return stream


def _source(
    cut: Cut, file: Stored, origin: int, machine: Machine, files: contextlib.ExitStack
) -> Source:
    buffer = cut.buffer
    stream = _opened(
        file, cut.nbytes(origin) // buffer.type.size * file.dtype.itemsize, "rb", files
    )
    request = Request(buffer.name, buffer.type, None, machine.check_room, file.rounding)
    return FileSource(stream, file.name, Layout(file.dtype, None, None), request, cut.rows(origin))


def fingerprints(paths: list[str]) -> list[tuple[int, int] | None]:
    """What tells whether two machines mean the same files."""
    found: list[tuple[int, int] | None] = []
    for path in paths:
        try:
            status = os.stat(path)
            found.append((status.st_size, status.st_mtime_ns))
        except OSError:
            found.append(None)
    return found
