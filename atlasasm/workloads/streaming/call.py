"""One call of `Workload.stream`: it traces the function, joins sources and sinks, and runs."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from atlasasm.api.options import Options
from atlasasm.api.stream_arguments import StreamArguments, is_dask, is_sliceable
from atlasasm.api.stream_elements import elements_of_dask
from atlasasm.api.streams import checked_sizes, run_job, stream_files
from atlasasm.isa.signature import Buffer, Signature
from atlasasm.runtime.arrays import DTYPES, Array, format_shape, zeros
from atlasasm.runtime.errors import ArgumentError
from atlasasm.runtime.faults import note_partly_written
from atlasasm.runtime.machine import Machine
from atlasasm.runtime.sizes import bind_sizes
from atlasasm.stream.chunking import check_one_size
from atlasasm.stream.job import Progress, StreamJob
from atlasasm.stream.launches import PartialResult
from atlasasm.stream.plan import StreamPlan
from atlasasm.stream.reader import ChunkReader
from atlasasm.stream.sinks import ArraySink, RowSink
from atlasasm.stream.sources import ArraySource, RowSource
from atlasasm.support.errors import Fault
from atlasasm.workloads.graph import Memory, TaskGraph, View
from atlasasm.workloads.layout_checks import with_declared_layouts
from atlasasm.workloads.placement import place_tasks
from atlasasm.workloads.schedule import Schedule
from atlasasm.workloads.steps import overwritten_arrays
from atlasasm.workloads.streaming.arguments import Describer, buffer_for, mapped_result, shape_of
from atlasasm.workloads.streaming.chain import Chain, run_once
from atlasasm.workloads.streaming.merges import is_written
from atlasasm.workloads.streaming.planning import StreamRequest, plan_stream
from atlasasm.workloads.streaming.results import (
    Destination,
    ViewSinks,
    lazy_view,
    result_targets,
    whole_cut,
)
from atlasasm.workloads.tracing.tracer import Trace


class StreamOptions(NamedTuple):
    out: Any
    like: Any
    chunk: int | None
    pool: int | None
    client: Any
    progress: Callable[[Progress], object] | None


def stream(
    trace: Callable[..., Trace],
    schedule: Schedule,
    values: Sequence[tuple[str, Any]],
    named: Mapping[str, Any],
    options: StreamOptions,
) -> Any:
    """`values` are the positional arguments, each with the name that the trace gives it."""
    sizes = checked_sizes(*options[2:])
    check_one_size(options.chunk, options.pool)
    options = options._replace(chunk=sizes.get("chunk"), pool=sizes.get("pool"))
    describer = Describer(options.like, Machine(Options().limit))
    described = [describer.described(name, x) for name, x in values]
    by_name = {name: describer.described(name, x) for name, x in named.items()}
    describer.check_like()
    traced = trace(*described, **by_name)
    traced = traced._replace(graph=with_declared_layouts(traced.graph, schedule))
    results, targets = result_targets(traced.result, options.out)
    with stream_files(describer.values | targets) as files:
        call = _Call(traced, describer.values, results, targets, files)
        found = call.run(schedule, options)

    def result(name: str, view: View) -> Any:
        is_scalar = view in traced.scalar_results and isinstance(found[name], np.ndarray)
        return found[name][()] if is_scalar else found[name]

    return mapped_result(traced.result, result)


def _direction(graph: TaskGraph, number: int) -> tuple[str, bool]:
    """Of an array that is given, and whether what it holds at first can matter."""
    users = graph.users.get(number, ())
    uses = [(task, x) for task in users for x in task.operands if x.view.array == number]
    if not any(is_written(*use) for use in uses):
        return "in", True
    if number in overwritten_arrays(graph, users[0]):
        return "out", False
    # A file that is taken for an output loses what it held, so that must be what the kernel says.
    (task, first), is_read = uses[0], any(x.reads for _, x in uses)
    is_output = not is_read and task.kernel._launcher.buffers[first.name].direction == "out"
    return "out" if is_output and first.view.nbytes == graph.arrays[
        number
    ].nbytes else "inout", True


class _Call:
    """Each array has a `Buffer` by which sources and sinks know it, and so has each result."""

    def __init__(
        self,
        trace: Trace,
        values: Mapping[str, Any],
        results: Mapping[str, View],
        targets: Mapping[str, Any],
        files: contextlib.ExitStack,
    ) -> None:
        self._scalars, self._results, self._targets = trace.scalars, results, targets
        arrays, graph = [*trace.graph.arrays], trace.graph
        for view in reversed([*results.values()]):  # it is cut by the rows that the caller sees
            if not arrays[view.array].is_given and view.nbytes == arrays[view.array].nbytes:
                arrays[view.array] = arrays[view.array]._replace(dtype=view.dtype, shape=view.shape)
        self._graph = TaskGraph(tuple(arrays), graph.tasks, replicated=graph.replicated)
        names = {x.array: name for name, x in trace.arguments.items()}
        self._passed = {n: values[name] for n, name in names.items()}
        self._passed |= {n: x if x.shape else x.reshape(1) for n, x in trace.constants.items()}
        self._buffers: dict[int, Buffer] = {}
        self._overwritten, taken = set(), {*names.values()}
        for number, array in enumerate(arrays):
            name = names.get(number) or _unused(array.name, {*taken, *results})
            direction, has_contents = _direction(graph, number) if array.is_given else ("out", True)
            self._buffers[number] = buffer_for(name, direction, array.dtype, array.shape)
            self._overwritten |= set() if has_contents else {number}
            taken.add(name)
            if isinstance(self._passed.get(number), tuple):
                if direction == "in":
                    message = f"{name} is not written, so it takes no pair of a source and a target"
                    raise ArgumentError(message, hint="pass two inputs in a list")
                self._buffers[number] = replace(self._buffers[number], direction="inout")
        self._result_buffers = {
            name: buffer_for(name if name not in taken else f"the result {name}", "out", *x[2:])
            for name, x in results.items()
        }
        arguments = {self._buffers[n].name: x for n, x in self._passed.items()}
        arguments |= {self._result_buffers[name].name: x for name, x in targets.items()}
        buffers = {x.name: x for x in (*self._buffers.values(), *self._result_buffers.values())}
        limits = (task.kernel._options.limit for task in graph.tasks)
        self._machine = Machine(min(limits, default=Options().limit))
        self._ends = StreamArguments(buffers, buffers, arguments, self._machine, files)
        for name in self._ends.targets:  # the ends compare only memory and paths
            for other in (k for k, x in arguments.items() if k != name and x is arguments[name]):
                if is_sliceable(arguments[name]):
                    hint = "write to another place"
                    raise ArgumentError(f"{name} is written where {other} lies", hint=hint)
        for name, source in self._ends.sources.items():
            _check_shape(buffers[name], source)
        self._memory: Memory = [None] * len(arrays)

    def _source(self, number: int) -> RowSource | None:
        is_needed = number in self._passed and number not in self._overwritten
        return self._ends.sources.get(self._buffers[number].name) if is_needed else None

    def _views_to_sink(self) -> Iterator[tuple[View, Buffer]]:
        for number, buffer in self._buffers.items():
            if buffer.name in self._ends.targets:
                yield View(number, 0, *self._graph.arrays[number][1:3]), buffer
        for name, view in self._results.items():
            if self._as_passed(name) is None:
                yield view, self._result_buffers[name]

    def _as_passed(self, name: str) -> Any:
        """The caller's own object, if the result is an argument that will hold its final value."""
        view = self._results[name]
        array, buffer = self._graph.arrays[view.array], self._buffers[view.array]
        is_current = buffer.direction == "in" or buffer.name in self._ends.targets
        if name in self._targets or view.array not in self._passed or not is_current:
            return None
        value = self._passed[view.array]
        if isinstance(value, Iterator) and buffer.direction == "in":  # it can be read only once
            return None
        value = value[1] if isinstance(value, tuple) else value
        if view[1:] == (0, array.dtype, array.shape) and array.shape:
            return value
        is_plain = isinstance(value, np.ndarray) and value.flags.c_contiguous
        return view.of(value) if is_plain and value.dtype == array.dtype else None

    def run(self, schedule: Schedule, options: StreamOptions) -> dict[str, Any]:
        """Returns each array of the result, by its name."""
        wanted = [*self._views_to_sink()]
        kept = {view.array for view, _ in wanted}
        if not kept:
            self._refuse_lost_changes()
        arrays = tuple(
            x._replace(is_given=self._source(n) is not None, is_kept=n in kept)
            for n, x in enumerate(self._graph.arrays)
        )
        graph, _ = place_tasks(replace(self._graph, arrays=arrays), schedule)
        sizes = options.chunk, options.pool
        request = StreamRequest(graph, self._buffers, self._scalars, schedule, *sizes)
        before, chain, plan = plan_stream(request)
        is_lazy, streamed = self._ends.is_lazy(), {n for x in chain.originals for n in x.arrays}
        first = {n for task in before for n in task.arrays} | (streamed - chain.cuts.keys())
        last = ({n for task in chain.after for n in task.arrays} | (kept - chain.outputs)) - first
        for number in sorted(first | (set() if is_lazy else last - chain.outputs)):
            self._load(number)
        run_once(graph, before, self._memory, self._scalars)
        sources: dict[str, RowSource] = {}
        for number, cut in chain.cuts.items():
            if self._memory[number] is not None and cut.buffer.direction != "out":
                sources[cut.buffer.name] = ArraySource(cut.buffer, self._words(number))
            elif source := self._source(number):
                sources[cut.buffer.name] = source
        fixed = {chain.names[n]: self._memory[n] for n in streamed - chain.cuts.keys()}
        job = StreamJob(chain, plan, self._machine, fixed, sources)
        if is_lazy:
            found = self._lazily(job, chain, last, wanted, options.client)
        else:
            found = self._at_once(job, chain, wanted, options)
        results = {}
        for name, buffer in self._result_buffers.items():
            value = found[buffer.name] if buffer.name in found else self._as_passed(name)
            results[name] = value if self._results[name].shape else value.reshape(())
        return results

    def _refuse_lost_changes(self) -> None:
        for name in (x.name for x in self._buffers.values() if x.direction == "inout"):
            message = f"the stream would have no result: {name} is changed, but can only be read"
            raise ArgumentError(message, hint=f"pass a pair, as in {name}=(source, target)")

    def _words(self, number: int) -> Array:
        buffer = self._buffers[number]
        view = View(number, 0, DTYPES[buffer.type], shape_of(buffer))
        return view.of(self._memory[number])

    def _allocate(self, number: int) -> None:
        array = self._graph.arrays[number]
        self._machine.claim(f"the whole of {array.name}", array.nbytes)
        self._memory[number] = zeros(array.shape, array.dtype)

    def _load(self, number: int) -> None:
        """Give it memory, with its first contents. A table in memory is used where it is."""
        array, buffer = self._graph.arrays[number], self._buffers[number]
        value: Any = self._passed.get(number)
        is_plain = type(value) in (np.ndarray, np.memmap) and value.flags.c_contiguous
        if (
            is_plain
            and buffer.direction == "in"
            and value.dtype == array.dtype
            and value.flags.aligned
        ):
            self._memory[number] = np.asarray(value).reshape(array.shape)
            return
        self._allocate(number)
        if source := self._source(number):
            cut, name = whole_cut(buffer), buffer.name
            rows = len(self._words(number))
            plan = StreamPlan(Signature(), f"len({name})", {}, {}, (cut,), 1, rows, rows)
            reader = ChunkReader(plan, {name: source})
            while reader.next_chunk({name: self._words(number)}, rows):
                pass

    def _at_once(
        self,
        job: StreamJob,
        chain: Chain,
        wanted: list[tuple[View, Buffer]],
        options: StreamOptions,
    ) -> dict[str, Any]:
        total, ends, by_array = job.plan.total or 0, self._ends, dict[int, list[Destination]]()
        for view, buffer in wanted:
            sink = ends.sink(whole_cut(buffer, total), total, job.may_be_refused)
            by_array.setdefault(view.array, []).append(Destination(view, buffer, sink))
        destinations = [*itertools.chain(*by_array.values())]
        needed = {n for task in chain.after for n in task.arrays}
        for number in chain.outputs:
            name = chain.names[number]
            if number in needed:
                self._allocate(number)
                job.sinks[name] = ArraySink(self._words(number), name)
            else:
                job.sinks[name] = self._joined(number, by_array.pop(number))
        run_job(job, ends, chain.recipe(), options.client, options.progress)
        try:
            chain.finish(self._memory, job.merged)
        except Fault as fault:
            note_partly_written(fault, tuple(ends.written_directly))
            raise
        for number, whole in by_array.items():
            self._joined(number, whole).write(self._words(number))
        collected = ((x.buffer.name, x.sink.finish(total)) for x in destinations)
        return ends.results({name: x for name, x in collected if x is not None})

    def _joined(self, number: int, destinations: list[Destination]) -> RowSink:
        """An array that goes to one place needs nothing in between, so workers can write it."""
        (view, _, sink), array = destinations[0], self._graph.arrays[number]
        is_all = len(destinations) == 1 and view[1:] == (0, array.dtype, array.shape)
        return sink if is_all else ViewSinks(destinations)

    def _lazily(
        self,
        job: StreamJob,
        chain: Chain,
        last: set[int],
        wanted: list[tuple[View, Buffer]],
        client: Any,
    ) -> dict[str, Any]:
        """`last` are the arrays that are needed whole, but only after the last chunk."""
        import dask
        import dask.array as da

        from atlasasm.stream.dask_arrays import lazy_parts

        names, origins, recipe = chain.names, self._ends.origins, chain.recipe()
        loaded = {names[n]: self._words(n) for n in chain.cuts if self._memory[n] is not None}
        rows, merged = lazy_parts(job, origins | loaded, recipe)
        later = {n: origins[names[n]] for n in last if self._source(n)}
        later |= {n: rows[names[n]] for n in chain.outputs if names[n] in rows}
        needed = {n for task in chain.after for n in task.arrays}
        later = {n: x for n, x in later.items() if n in needed or n not in chain.outputs}
        later = {n: x for n, x in enumerate(self._memory) if x is not None} | later
        # The caller may change a table before Dask computes.
        later = {n: x if is_dask(x) else np.array(x) for n, x in later.items()}
        memory = dask.delayed(_finished)(recipe, later, merged)
        found = {}
        for view, buffer in wanted:
            if view.array in chain.outputs and view.array not in needed:
                array, own = rows[names[view.array]], self._buffers[view.array]
                array = elements_of_dask(own, array) if own.holds else array
                found[buffer.name] = lazy_view(array, view)
            else:
                part = dask.delayed(_view_of)(memory, *view)
                found[buffer.name] = da.from_delayed(part, view.shape, view.dtype)
        if client is not None:
            found = dict(zip(found, client.persist([*found.values()]), strict=True))
        return found


def _finished(
    recipe: Callable[[], Chain], contents: Mapping[int, Array], partial: PartialResult
) -> Memory:
    """A task of Dask's, which may run again, and so changes only copies."""
    chain = recipe()
    memory: Memory = [None] * len(chain.graph.arrays)
    for number, array in contents.items():
        _, dtype, shape, *_ = chain.graph.arrays[number]
        native = np.array(array, array.dtype.newbyteorder("="), order="C")
        memory[number] = View(number, 0, dtype, shape).of(native)
    chain.finish(memory, partial.merged)
    return memory


def _view_of(memory: Memory, array: int, offset: int, dtype: Any, shape: Any) -> Array:
    view = View(array, offset, dtype, tuple(shape))
    return zeros(view.shape, dtype) if memory[array] is None else view.of(memory[array])


def _unused(name: str, taken: set[str]) -> str:
    numbered = (f"{name}.{count}" for count in itertools.count(2))
    return next(x for x in itertools.chain([name], numbered) if x not in taken)


def _check_shape(buffer: Buffer, source: RowSource) -> None:
    """What `like` says may differ from what is there."""
    full, row = source.input_shape
    if full is not None:
        bind_sizes(Signature(buffers=(buffer,)), {}, {buffer.name: full})
    elif row not in (None, buffer.dimensions[1:]):
        shapes = format_shape(buffer.outer(row)), format_shape(buffer.outer(buffer.dimensions[1:]))
        message = "the rows of {} have shape {}, but like gives {}"
        raise ArgumentError(message.format(buffer.name, *shapes))
