"""Adds the calls of a workload's function to its pending graph.

Memory that host code can reach without a lazy array is *shared*. It is never written late, and is
read late only if nothing can change it meanwhile.
"""

import contextlib
import sys
import threading
import warnings
from collections.abc import Collection, Iterator, Sequence
from sys import _getframe
from types import FrameType
from typing import Any

import numpy as np

from atlasasm.api import monitors
from atlasasm.api.configuring import MISSED
from atlasasm.api.fusion import Fused, Runner
from atlasasm.api.kernel import CompiledKernel
from atlasasm.api.tracers import current_tracer, tracers
from atlasasm.frontends.fusion.graph import FusionGraph
from atlasasm.frontends.fusion.tracing import Traced
from atlasasm.runtime.arrays import Array
from atlasasm.runtime.conversion import NUMBER_TYPES
from atlasasm.runtime.errors import ArgumentError
from atlasasm.support.errors import AtlasWarning
from atlasasm.workloads.tasks import Slot
from atlasasm.workloads.tracing import calls
from atlasasm.workloads.tracing.calls import Call, Varying
from atlasasm.workloads.tracing.draft import Draft, NotATask, Passed, Place
from atlasasm.workloads.tracing.gains import LARGE_BYTES
from atlasasm.workloads.tracing.layout import is_plain
from atlasasm.workloads.tracing.lazy import LAZY_TYPES, LazyArray, lazy_of, new_lazy, real, replaced
from atlasasm.workloads.tracing.pending import PendingGraph, Unwinding
from atlasasm.workloads.tracing.replay import write_replay
from atlasasm.workloads.tracing.sites import (
    Frames,
    frames_below,
    is_handled,
    user_location,
    user_stack_level,
)
from atlasasm.workloads.tracing.storage import SMALL_BYTES, Storage, is_immutable, new_storage
from atlasasm.workloads.tracing.trie import Edge, Node

MOST_TASKS = 64  # of a graph that runs: planning a longer one would gain little
_MOST_VARIANTS = 32  # new shapes or values of fixed scalars at one line, in one call
_MOST_LONE_LAUNCHES = 4  # at one line, in one call: each was all of a graph, and ended it
_USES_BEFORE_REPLAY, _USES_BEFORE_NEW_REPLAY = 4, 256
# An output of any other type, such as a tensor, comes back as a view of that.
_SEPARATE = (np.ndarray, np.generic, int, float, str, list, tuple, type(None))
_REAL_TYPES = frozenset({*NUMBER_TYPES, np.ndarray})


class CallRecorder(PendingGraph):
    frame: FrameType | None = None  # that calls the function
    _may_write = True  # whether host code may change a shared array
    _captured: dict[int, LazyArray | None]  # by the ids of the real arrays that it can reach
    _variants: dict[object, set[object]]
    _lone_launches: dict[Frames, int]
    _plain_lines: dict[int, list[Frames]]  # that are no longer recorded, by their first offset
    _plain_launches = 0  # of lines whose arguments keep changing

    def _name_of(self, lazy: LazyArray) -> str:
        """Or none, if the function has none for it."""
        raise NotImplementedError

    def _why_shared(self, storage: Storage) -> str:
        """How host code can reach it, and what to do."""
        raise NotImplementedError

    def call(self, callee: Any, values: tuple[Any, ...], named: dict[str, Any]) -> Any:
        frame = _getframe(2)
        self._lock.acquire()
        try:
            if replay := self.node.replays.get(frame.f_lasti):
                return replay(self, callee, values, named, frame)
            return self.record(callee, values, named, frame)
        finally:
            self._lock.release()

    def record(self, callee: Any, values: Any, named: dict[str, Any], frame: FrameType) -> Any:
        """For a call that no replay takes."""
        if type(callee) is calls.FusedTrace:
            return MISSED
        lines = self._plain_lines.get(frame.f_lasti)
        if lines and (frames := frames_below(frame, self.frame)) in lines:
            if frames not in self._lone_launches:
                self._plain_launches += 1
                return self._quick_call(callee, values, named)
            if not self.node.tasks:  # or else it may join the launches before it
                return self._quick_call(callee, values, named)
        if isinstance(callee, Fused):
            runner, out = callee._runner, named.pop("out", None)
            graph, result = runner.trace(callee._function, values, named, calls.LazyInputs())
            return self.record_traced(runner, graph, result, calls.name_of(callee), out, frame)
        if Traced in map(type, (*values, *named.values())):  # a part of a fused function
            with self._suspended():
                return callee(*values, **named)
        kernel, name = getattr(callee, "_compiled", callee), calls.name_of(callee)
        try:
            if isinstance(kernel, CompiledKernel):
                arguments = callee._by_name(values, named) if values else named
                call = calls.kernel_call(kernel, arguments, self.runs)
            else:
                call = calls.op_call(callee, values, named)
            return self._follow(call, name, frame, (callee, values, named))
        except (NotATask, ArgumentError) as error:
            self._before_plain_call(name, error)
        return self._plain_call(callee, values, named, _owns_results(callee))

    def record_traced(
        self,
        runner: Runner,
        graph: FusionGraph,
        result: Any,
        name: str,
        out: Any,
        frame: FrameType | None = None,
    ) -> Any:
        """For a fused function that has run on its tracers."""
        try:
            frame, trace = frame or sys._getframe(1), calls.fused_trace(runner, graph, result, out)
            values = *graph.arrays, *(() if out is None else (out,)), *graph.scalars
            replay = self.node.replays.get(frame.f_lasti)
            if replay and (made := replay(self, trace, values, {}, frame)) is not MISSED:
                return made
            call = calls.fused_call(runner, graph, result, out, name)
            return self._follow(call, name, frame, (trace, values, {}))
        except (NotATask, ArgumentError) as error:
            self._before_plain_call(name, error)
        graph.arrays = [np.asarray(x) for x in replaced(graph.arrays, real)]
        return self._plain_call(lambda out: runner.compute(graph, result, out), (out,), {}, True)

    def copy(self, source: Any, target: Any) -> Any:
        if current_tracer() is not self or not source.size:
            return None
        if self._is_usual and not self.node.tasks and source.nbytes <= SMALL_BYTES:
            return None
        with self._lock:
            try:
                return self._follow(calls.copy_call(source, target), "copy", sys._getframe(1))
            except NotATask as error:
                self._end_graph(f"NumPy makes a copy or an assignment, since {error}")
        return None

    def records_assignments(self, array: LazyArray) -> bool:
        """To few elements, they take less time if the graph ends and NumPy makes them."""
        return not self.is_finished and (not self._is_usual or array.nbytes > LARGE_BYTES)

    def fill(self, target: Any, value: Array) -> Any:
        return self.copy(np.broadcast_to(lazy_of(self, value), target.shape), target)

    def _follow(self, call: Call, name: str, frame: FrameType, replayed: Any = None) -> Any:
        """Add a call to the graph, or leave the graph as it is and raise an error."""
        if self._failure:
            raise Unwinding
        if self.runs and monitors.active and not self._watch:
            raise NotATask("it is checked")
        if self.runs and len(self.node.tasks) >= MOST_TASKS:
            self.flush(f"it has {MOST_TASKS} tasks")
        node, frames = self.node, frames_below(frame, self.frame)
        storages, scalars = [*self.storages], [*self.scalars]
        operands, taken, shared = list[Any](), list[Any](), set[int]()
        parts: list[object] = [call.key, frames]
        for x in call.operands:
            kind = type(x)
            if kind is Varying:
                operands.append(x)
                taken.append(Slot(len(scalars)))
                scalars.append(x.bits)
                parts.append(None)
            elif kind in LAZY_TYPES or calls.is_array(x):
                operands.append(x := self.own(x))
                if (storage := x._storage) not in storages:
                    storages.append(storage)
                    parts.append(storage.memory is None)
                    parts.append(self._watch and self._name_of(x))
                taken.append(place := Place(storages.index(storage), x._layout))
                parts.append(place)
                if storage.owner is None and storage.is_shared():
                    shared.add(place.number)
            else:
                operands.append(x)
                taken.append(x)
                parts.append(repr(x))  # it tells 1 from 1.0, and 0.0 from -0.0
        if (edge := node.edges.get(key := tuple(parts))) is None:
            self._count_variant(name, frames, call.key, taken)
            edge = self._new_edge(call, name, operands, taken, len(scalars), frame)
            self._trie.add(node, key, edge)
        if isinstance(edge, str):
            raise NotATask(edge)
        if node.tasks and edge.is_handled:
            self.flush(f"{name} is called in a try or with block")
            return self._follow(call, name, frame)
        if shared and _overlaps_earlier(storages, shared & edge.written, shared):
            self.flush(f"{name} writes memory that another array of the graph shares")
            return self._follow(call, name, frame)
        for warning in edge.warnings:
            warnings.warn(AtlasWarning(warning), stacklevel=user_stack_level())
        is_special = self._watch or edge.is_handled or edge.warnings or shared & edge.written
        if replayed and not is_special:
            edge.uses += 1
            if edge.uses % _USES_BEFORE_NEW_REPLAY == _USES_BEFORE_REPLAY:
                write_replay(node, edge, replayed, operands, taken, frames, shared)
        if edge.is_handled and self.runs:  # a handler may look at what the launch has written
            for x in (x for x in operands if type(x) is LazyArray):
                x._computed()
        for _ in range(len(storages), len(edge.node.arrays)):
            storages.append(new_storage(self, None))
        self.node, self.storages, self.scalars = edge.node, storages, scalars + edge.constants
        result = self._result(edge.result, call.operands)
        if edge.is_handled:
            self.flush(f"{name} is called in a try or with block", is_late=False)
        elif shared:
            self.protect(edge, shared)
            if self._is_usual and not (node.tasks or self.node.tasks):
                count = self._lone_launches[frames] = self._lone_launches.get(frames, 0) + 1
                if count == _MOST_LONE_LAUNCHES:
                    self._stop_recording(frames)
        return result

    def own(self, array: Any) -> Any:
        """A real array, or one of another call, becomes a lazy one that is shared."""
        if type(array) in LAZY_TYPES:
            if array._storage.recorder is self:
                return array
            array = np.asarray(array)
        known = self._captured if id(array) in self._captured else self._borrowed
        lazy = known.get(id(array))
        layout = None if lazy is None else lazy._layout
        if not (
            layout and layout.shape == array.shape and layout.is_writable == array.flags.writeable
        ):
            if not is_plain(array):
                raise NotATask(f"an array of {array.dtype} cannot be used where it lies")
            lazy = known[id(array)] = lazy_of(self, array)
            lazy._storage.share()
        return lazy

    def protect(self, edge: Edge, shared: Collection[int]) -> None:
        """After a call that uses shared arrays: take snapshots of them, or end the graph."""
        storages = self.storages
        for number in edge.written.intersection(shared):
            return self._end_for(edge, "writes", number)
        for number in shared if self._may_write else ():
            memory = storages[number].memory
            assert memory is not None
            if memory.nbytes <= SMALL_BYTES:
                storages[number] = new_storage(self, memory.copy())
            elif is_immutable(memory):
                continue
            elif self.runs:
                return self._end_for(edge, "reads", number)
            else:
                storages[number] = new_storage(self, memory.copy())
        return None

    def _end_for(self, edge: Edge, use: str, number: int) -> None:
        if self._is_usual:
            return self.flush()
        name, why = edge.node.arrays[number].name, self._why_shared(self.storages[number])
        risk = "can reach" if use == "writes" else "may change"
        return self.flush(f"{edge.name} {use} {name}, which host code {risk}, since {why}")

    def _stop_recording(self, frames: Frames) -> None:
        if frames and frames not in (lines := self._plain_lines.setdefault(frames[0][1], [])):
            lines.append(frames)

    def _count_variant(self, name: str, frames: Frames, key: object, taken: list[Any]) -> None:
        """A loop that passes its counter would need new tasks in each round."""
        if self._is_usual:
            variants = self._variants.setdefault((name, frames), set())
            if len(variants) >= _MOST_VARIANTS:
                self._stop_recording(frames)
                raise NotATask("its arguments keep changing")
            variants.add((key, *(x[1:] if type(x) in (Place, Slot) else repr(x) for x in taken)))

    def _new_edge(
        self,
        call: Call,
        name: str,
        operands: list[Any],
        taken: list[Any],
        slots: int,
        frame: FrameType,
    ) -> Edge | str:
        node = self.node
        draft = Draft(node.arrays, node.tasks, slots, user_location())
        draft.runs = self.runs
        for lazy, place in zip(operands, taken, strict=True):
            if type(place) is Place and place.number == len(draft.arrays):
                (dtype, shape), is_given = lazy._layout.whole, lazy._storage.memory is not None
                draft.add_array(self._name_of(lazy), dtype, shape, is_given)
        try:
            result = call.describe(draft, [*taken])
        except NotATask as error:
            return str(error)
        except OSError:  # placeholders count towards a limit such as `ulimit -v`
            return "there is no room to record it"
        tasks = draft.tasks[len(node.tasks) :]
        if any(x.view.nbytes > LARGE_BYTES for task in tasks for x in task.operands):
            self._trie.gains.is_certain = True
        written = frozenset(x for task in tasks for x in task.written_arrays)
        after, handled = (
            Node(tuple(draft.arrays), tuple(draft.tasks)),
            is_handled(frame, self.frame),
        )
        return Edge(name, after, draft.constants, result, written, draft.warnings, handled)

    def _result(self, result: Any, operands: Sequence[Any]) -> Any:
        if type(result) is Place:
            return new_lazy(result.layout, self.storages[result.number])
        if type(result) is Passed:
            return operands[result.position]
        if result is None:
            return None
        return tuple.__new__(type(result), [self._result(x, operands) for x in result])

    def _before_plain_call(self, name: str, error: Exception) -> None:
        if not self.runs and not isinstance(error, NotATask):
            raise error
        self._end_graph(f"{name} runs as a plain call, since {error}")

    def _end_graph(self, reason: str) -> None:
        if not self.node.tasks and not self._is_usual:
            self._announce(reason)
        self.flush(reason)

    def _quick_call(self, callee: Any, values: Any, named: Any) -> Any:
        """A plain call, with little work if it has only numbers and real arrays."""
        if self.node.tasks or self._failure:
            self.flush()
        if not _REAL_TYPES.issuperset(map(type, (*values, *named.values()))):
            return self._plain_call(callee, values, named, _owns_results(callee))
        thread = threading.get_ident()
        try:
            del tracers[thread]
            result = callee(*values, **named)
        finally:
            tracers[thread] = self
        if type(result) is np.ndarray and result.nbytes > SMALL_BYTES and _owns_results(callee):
            is_new = all(x is not result for x in (*values, *named.values()))
            return lazy_of(self, result) if is_new and is_plain(result) else result
        return result

    def _plain_call(self, callee: Any, values: Any, named: Any, owns_results: bool) -> Any:
        passed: dict[int, Any] = {id(x): x for x in (*values, *named.values())}
        owns_results = owns_results and all(isinstance(x, _SEPARATE) for x in passed.values())

        def take(lazy: Any) -> Any:
            passed[id(value := real(lazy))] = lazy
            return value

        def adopt(result: Any) -> Any:
            if issubclass(type(result), tuple):
                return tuple.__new__(type(result), map(adopt, result))
            if id(result) in passed or type(result) is not np.ndarray:
                return passed.get(id(result), result)
            return lazy_of(self, result) if owns_results and is_plain(result) else result

        values, named = replaced(values, take), replaced(named, take)
        with self._suspended():
            return adopt(callee(*values, **named))

    @contextlib.contextmanager
    def _suspended(self) -> Iterator[None]:
        outer = tracers.pop(threading.get_ident())
        try:
            yield
        finally:
            tracers[threading.get_ident()] = outer


def _owns_results(callee: Any) -> bool:
    return not getattr(getattr(callee, "_compiled", callee), "_backend", None)


def _overlaps_earlier(storages: list[Storage], written: set[int], used: set[int]) -> bool:
    """Whether an earlier task uses some of the shared memory that a call writes."""
    others = {
        number
        for target in written
        for number, x in enumerate(storages)
        if x.owner is None and number != target and x.overlaps(storages[target])
    }
    if others & used:
        raise NotATask("it writes an array that overlaps another of its arguments")
    return bool(others)
