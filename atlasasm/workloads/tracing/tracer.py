"""Records the calls of a workload's function, and runs them when host code needs their results.

Memory that host code can reach without a lazy array is *shared*. It is never written late, and is
read late only if nothing can change it meanwhile.
"""

import contextlib
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from sys import getrefcount
from types import FrameType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from atlasasm.api import monitors
from atlasasm.api.fusion import Fused
from atlasasm.api.kernel import CompiledKernel
from atlasasm.api.tracers import current_tracer, tracers
from atlasasm.frontends.fusion.tracing import Traced
from atlasasm.runtime.arrays import Array, aligned_copy
from atlasasm.runtime.errors import ArgumentError
from atlasasm.support.diagnostics import Location
from atlasasm.support.errors import AtlasWarning
from atlasasm.workloads.errors import WorkloadError
from atlasasm.workloads.graph import Memory, TaskGraph, View
from atlasasm.workloads.schedule import Schedule
from atlasasm.workloads.tasks import Slot
from atlasasm.workloads.tracing import calls
from atlasasm.workloads.tracing.calls import Call, Varying
from atlasasm.workloads.tracing.draft import Draft, NotATask, Passed, Place
from atlasasm.workloads.tracing.layout import is_plain
from atlasasm.workloads.tracing.lazy import (
    LAZY_TYPES,
    LazyArray,
    lazy_of,
    new_lazy,
    real,
    replaced,
)
from atlasasm.workloads.tracing.reach import Reach
from atlasasm.workloads.tracing.replay import add_replay
from atlasasm.workloads.tracing.sites import (
    frames_below,
    is_handled,
    user_location,
    user_stack_level,
)
from atlasasm.workloads.tracing.storage import Storage, is_immutable, new_storage
from atlasasm.workloads.tracing.trie import Edge, Node, Trie
from atlasasm.workloads.tracing.values import Arguments, Placeholders, leaves, resolved

MOST_TASKS = 64  # of a graph that runs: planning a longer one would gain little
SNAPSHOT_BYTES = 64 << 10
_MOST_VARIANTS = 32  # new values of fixed scalars at one line, in one call
_USES_BEFORE_REPLAY = 4
_NEEDS_VALUES = "host code needs the values of an array"


class Trace(NamedTuple):
    """A whole call as one graph. Nothing has run."""

    graph: TaskGraph
    scalars: list[int]
    arguments: dict[str, View]  # the arrays among the call's arguments, by name
    constants: dict[int, np.ndarray[Any, Any]]  # the contents of the other arrays that are given
    result: Any  # what the function returns, with a `View` for each array
    scalar_results: frozenset[View] = frozenset()  # those that a call gives as NumPy scalars


class Ending(NamedTuple):
    """A graph of a call that runs. One without tasks only tells of a plain call."""

    graph: TaskGraph
    scalars: list[int]
    memory: Memory
    reason: str  # why it ends, such as "host code needs the values of an array"
    at: Location | None  # None when the function has returned


class _Unwinding(BaseException):
    """Leaves the function after a late error, which its handlers would not have seen."""


class Tracer:
    """For one call. Unless it `runs`, it refuses whatever would end a graph."""

    def __init__(
        self,
        schedule: Schedule,
        trie: Trie,
        runs: bool = True,
        watch: Callable[[Ending], None] | None = None,
    ) -> None:
        self.schedule, self._trie, self.runs, self._watch = schedule, trie, runs, watch
        self.node = trie.root
        self.storages: list[Storage] = []  # of the graph's arrays
        self.scalars: list[int] = []
        self.networks: list[Any] = []
        self.frame: FrameType | None = None  # that calls the function
        self.is_finished = False
        self._lock = threading.RLock()  # the function's own threads may use its arrays
        self._failure: BaseException | None = None
        self._borrowed: dict[int, LazyArray] = {}  # by the ids of real arrays in the graph
        self._variants: dict[object, set[object]] = {}
        self._ended: set[Node] | None = set() if schedule.is_explicit else None
        self._is_usual = runs and watch is None and self._ended is None

    @property
    def task_count(self) -> int:
        return len(self.node.tasks)

    # A whole call

    def run(
        self,
        function: Callable[..., Any],
        names: Iterator[str],
        values: Sequence[Any],
        named: Mapping[str, Any],
        outputs: Sequence[Array] = (),
    ) -> Any:
        """The arrays of the result are computed in `outputs` where possible.

        With a `watch`, the last graph is only shown to it, and there is no result.
        """
        try:
            result = self._traced(function, Arguments(self), names, values, named)
            with self._lock:
                self._check_names()
                if self._watch:
                    return self._watch(self._ending("the function returns", None))
                self._execute(self._supplied(result, outputs) if outputs else None)
        finally:
            self._finish()
            for container in self._reach.containers:
                resolved(container, real)
        return resolved(result, real)

    def trace(
        self,
        function: Callable[..., Any],
        names: Iterator[str],
        values: Sequence[Any],
        named: Mapping[str, Any],
    ) -> Trace:
        try:
            result = self._traced(function, Placeholders(self), names, values, named)
            kept: list[Any] = []

            def keep(lazy: Any) -> View:
                kept.append(lazy := self._contiguous(lazy))
                return self.view(lazy)

            result = self._called(resolved, (result, keep), {})
            self._check_names()
            arrays = self._arguments.arrays
            views = {name: self._whole_view(x) for name, x in arrays.items()}
            own = [x._storage for x in arrays.values()]
            constants = {
                number: x.memory
                for number, x in enumerate(self.storages)
                if x.memory is not None and x not in own
            }
            scalars = frozenset(self.view(x) for x in kept if x._layout.is_scalar)
            return Trace(self._graph(), self.scalars, views, constants, result, scalars)
        finally:
            self._finish()

    def _traced(
        self,
        function: Callable[..., Any],
        arguments: Arguments,
        names: Iterator[str],
        values: Sequence[Any],
        named: Mapping[str, Any],
    ) -> Any:
        values = [arguments.take(name, x) for x, name in zip(values, names, strict=False)]
        named = {name: arguments.take(name, x) for name, x in named.items()}
        self._arguments, self._reach = arguments, Reach(function, arguments.others)
        if self.runs:
            arguments.share([x for _, x in self._reach.arrays] if self._reach.is_complete else None)
        else:
            for lazy in arguments.arrays.values():
                self._whole_view(lazy)
        return self._called(function, values, named)

    def _called(self, function: Callable[..., Any], values: Any, named: Any) -> Any:
        thread = threading.get_ident()
        outer, tracers[thread] = tracers.get(thread), self
        self.frame = sys._getframe()
        try:
            result = function(*values, **named)
        except BaseException:
            if self.runs and not self._watch:
                with contextlib.suppress(_Unwinding):
                    self.flush("host code has raised an exception")
            if self._failure is None:
                raise
        finally:
            self.frame = None
            if outer:
                tracers[thread] = outer
            else:
                del tracers[thread]
        if self._failure:
            raise self._failure
        return result

    def _finish(self) -> None:
        self.is_finished, self.node, self.storages = True, _STOPPED, []
        self._failure = self._arguments = self._borrowed = None  # type: ignore[assignment]

    def _check_names(self) -> None:
        if self._ended is not None and self.schedule.task_names:
            nodes = (*self._ended, self.node)
            self.schedule.check_names([x.name for node in nodes for x in node.tasks])

    def _supplied(self, result: Any, outputs: Sequence[Array]) -> dict[int, Array]:
        supplied: dict[int, Array] = {}
        for lazy, output in zip(leaves(result), outputs, strict=False):
            if type(lazy) is LazyArray and lazy._layout.is_whole and lazy._storage.memory is None:
                fits = lazy._layout.whole == (output.dtype, output.shape)
                if fits and lazy._storage in self.storages:
                    supplied.setdefault(self.storages.index(lazy._storage), output)
        return supplied

    def view(self, lazy: Any) -> View:
        """Of a contiguous lazy array, which joins the graph."""
        view: View = lazy._layout.view(self._whole_view(lazy).array)
        return view

    def _whole_view(self, lazy: Any) -> View:
        if lazy._storage not in self.storages:
            draft = Draft(self.node.arrays, self.node.tasks, 0, _NOWHERE)
            self._join(draft, lazy)
            self.storages.append(lazy._storage)
            self.node = Node(tuple(draft.arrays), self.node.tasks)
        return View(self.storages.index(lazy._storage), 0, *lazy._layout.whole)

    def _contiguous(self, lazy: Any) -> Any:
        return lazy if lazy._layout.is_contiguous else lazy.copy()

    # Ending a graph

    def settle(self) -> None:
        if not self._is_usual or len(tracers) > 1:
            other = current_tracer()
            if other is not self and (refuse := getattr(other, "refuse_host_code", None)):
                refuse()
            if not self.runs:
                self._refuse(_NEEDS_VALUES)
        self.flush(_NEEDS_VALUES)

    def flush(self, reason: str = _NEEDS_VALUES, is_late: bool = True) -> None:
        """Run the graph. The function cannot catch an error that `is_late`."""
        with self._lock:
            if not self.node.tasks:
                if self._failure:
                    raise _Unwinding
                return
            if not self._is_usual:
                self._announce(reason)
            try:
                self._execute(None)
            except BaseException as error:
                if not is_late:
                    raise
                self._fail(error)

    def _announce(self, reason: str) -> None:
        if not self.runs:
            self._refuse(reason)
        if self._watch:
            self._watch(self._ending(reason, user_location()))
        if self._ended is not None:
            self._ended.add(self.node)

    def _execute(self, supplied: dict[int, Array] | None) -> None:
        node, storages, scalars = self.node, self.storages, self.scalars
        if not node.tasks:
            return
        if self._borrowed:
            self._borrowed.clear()
        self.node, self.storages, self.scalars = self._trie.root, [], []
        counts = tuple(map(getrefcount, storages))
        memory = [x.memory for x in storages]
        if supplied:
            memory = [supplied.get(number, x) for number, x in enumerate(memory)]
        (node.executors.get(counts) or node.executor(counts, self.schedule)).run(memory, scalars)
        for storage, array in zip(storages, memory):  # noqa: B905, since a keyword takes longer
            storage.memory = array

    def _graph(self) -> TaskGraph:
        return self.node.graph(tuple(map(getrefcount, self.storages)))

    def _ending(self, reason: str, at: Location | None) -> Ending:
        return Ending(self._graph(), self.scalars, [x.memory for x in self.storages], reason, at)

    def _fail(self, error: BaseException) -> NoReturn:
        self._failure, self.node = self._failure or error, _STOPPED
        raise _Unwinding from None

    def _refuse(self, reason: str) -> NoReturn:
        hint = "here the whole call must be one graph, of launches on its arguments and results"
        message = f"the workload is not one graph: {reason}"
        error = WorkloadError("HostCode", message, at=user_location(), hint=hint)
        if self.is_finished:
            raise error
        self._fail(error)

    # Recording a call

    def call(self, callee: Any, values: tuple[Any, ...], named: dict[str, Any]) -> Any:
        with self._lock:
            return self.node.replay(self, callee, values, named, 3)

    def record(
        self, callee: Any, values: tuple[Any, ...], named: dict[str, Any], depth: int
    ) -> Any:
        """For a call that no replay takes. Its caller is `depth` frames up."""
        if self._failure:
            raise _Unwinding
        frame = sys._getframe(depth)
        if isinstance(callee, Fused):
            return self._record_fused(callee, values, named, frame)
        kernel = getattr(callee, "_compiled", callee)
        if Traced in map(type, (*values, *named.values())):  # a part of a fused function
            with self._suspended():
                return callee(*values, **named)
        try:
            if isinstance(kernel, CompiledKernel):
                arguments = callee._by_name(values, named) if values else named
                call = calls.kernel_call(kernel, arguments, self.runs)
            else:
                call = calls.op_call(callee, values, named)
            return self._follow(call, calls.name_of(callee), frame, (callee, values, named))
        except (NotATask, ArgumentError) as error:
            self._before_plain_call(callee, error)
        return self._plain_call(callee, values, named, not getattr(kernel, "_backend", None))

    def _record_fused(self, fused: Fused, values: Any, named: Any, frame: FrameType) -> Any:
        runner, name, out = fused._runner, calls.name_of(fused), named.pop("out", None)
        graph, result = runner.trace(fused._function, values, named, calls.LazyInputs())
        try:
            return self._follow(calls.fused_call(runner, graph, result, out, name), name, frame)
        except (NotATask, ArgumentError) as error:
            self._before_plain_call(fused, error)
        graph.arrays = [np.asarray(x) for x in replaced(graph.arrays, real)]
        return self._plain_call(lambda out: runner.compute(graph, result, out), (out,), {}, True)

    def copy(self, source: Any, target: Any) -> Any:
        if current_tracer() is not self or not source.size:
            return None
        with self._lock, contextlib.suppress(NotATask):
            return self._follow(calls.copy_call(source, target), "copy", sys._getframe(1))
        return None

    def _follow(self, call: Call, name: str, frame: FrameType, replayed: Any = None) -> Any:
        """Add a call to the graph, or leave the graph as it is and raise an error."""
        if self._failure:
            raise _Unwinding
        if monitors.active and self.runs:
            raise NotATask("it is checked")
        if self.runs and len(self.node.tasks) >= MOST_TASKS:
            self.flush(f"it has {MOST_TASKS} tasks")
        operands = [self._own(x) for x in call.operands]
        node, frames = self.node, frames_below(frame, self.frame)
        taken, joined, scalars, key = self._taken(operands)
        edge = node.edges.get(key := (call.key, frames, *key))
        if edge is None:
            self._count_variant((call.key, frames), taken)
            edge = self._new_edge(call, taken, joined, len(scalars), frame)
            self._trie.add(node, key, edge)
        if isinstance(edge, str):
            raise NotATask(edge)
        storages = [*self.storages, *(x._storage for x in joined)]
        shared = {x.number for x in taken if type(x) is Place and storages[x.number].is_shared()}
        if node.tasks and edge.is_handled:
            self.flush(f"{name} is called in a try or with block")
            return self._follow(call, name, frame)
        if shared and self._overlaps(storages, shared & edge.written, shared):
            self.flush(f"{name} writes memory that another array of the graph shares")
            return self._follow(call, name, frame)
        for warning in edge.warnings:
            warnings.warn(AtlasWarning(warning), stacklevel=user_stack_level())
        reason = self._protect(name, edge, storages, shared) if shared else None
        storages += [new_storage(self, None) for _ in edge.node.arrays[len(storages) :]]
        self.node, self.storages = edge.node, storages
        self.scalars += scalars + edge.constants
        result = self._result(edge.result, call.operands)
        if reason or edge.is_handled:
            reason = reason or f"{name} is called in a try or with block"
            self.flush(reason, is_late=not edge.is_handled)
        elif replayed and not (shared or edge.warnings):
            edge.uses += 1
            if edge.uses == _USES_BEFORE_REPLAY:
                add_replay(node, edge, replayed, operands, taken, frames)
            elif edge.uses > 64 * _USES_BEFORE_REPLAY:  # its replay is lost, or no longer fits
                edge.uses = 0
        return result

    def _own(self, operand: Any) -> Any:
        """A real array becomes a lazy one that is shared."""
        if type(operand) in LAZY_TYPES:
            if operand._storage.recorder is self:
                return operand
            operand = np.asarray(operand)
        elif not calls.is_array(operand):
            return operand
        if (lazy := self._borrowed.get(id(operand))) is None or lazy.shape != operand.shape:
            if not is_plain(operand):
                raise NotATask(f"an array of {operand.dtype} cannot be used where it lies")
            lazy = self._borrowed[id(operand)] = lazy_of(self, operand)
            lazy._storage.share()
        return lazy

    def _taken(self, operands: list[Any]) -> tuple[list[Any], list[Any], list[int], Any]:
        """As `describe` gets them, the lazy arrays and the scalars that join, and a key."""
        taken: list[Any] = []
        key: list[object] = []
        storages, joined, scalars = [*self.storages], [], list[int]()
        for x in operands:
            if type(x) in LAZY_TYPES:
                if x._storage not in storages:
                    storages.append(x._storage)
                    joined.append(x)
                    key.append(x._storage.memory is None)
                x = Place(storages.index(x._storage), x._layout)
                key.append(x)
            elif type(x) is Varying:
                scalars.append(x.bits)
                x = Slot(len(self.scalars) + len(scalars) - 1)
                key.append(None)
            else:
                key.append(repr(x))  # it tells 1 from 1.0, and 0.0 from -0.0
            taken.append(x)
        return taken, joined, scalars, key

    def _count_variant(self, site: object, taken: list[Any]) -> None:
        """A loop that passes its counter would need new tasks in each round."""
        if self._is_usual:
            variants = self._variants.setdefault(site, set())
            if len(variants) >= _MOST_VARIANTS:
                raise NotATask("its arguments keep changing")
            variants.add(repr([x[1:] if type(x) in (Place, Slot) else x for x in taken]))

    def _new_edge(
        self, call: Call, taken: list[Any], joined: list[Any], scalars: int, frame: FrameType
    ) -> Edge | str:
        node, at = self.node, user_location()
        draft = Draft(node.arrays, node.tasks, len(self.scalars) + scalars, at)
        for lazy in joined:
            self._join(draft, lazy)
        try:
            result = call.describe(draft, [*taken])
        except NotATask as error:
            return str(error)
        written = frozenset(
            x for task in draft.tasks[len(node.tasks) :] for x in task.written_arrays
        )
        after = Node(tuple(draft.arrays), tuple(draft.tasks))
        handled = is_handled(frame, self.frame)
        return Edge(after, draft.constants, result, written, draft.warnings, handled)

    def _join(self, draft: Draft, lazy: Any) -> None:
        storage = lazy._storage
        names = [name for name, x in self._arguments.arrays.items() if x._storage is storage]
        names += [name for name, x in self._reach.arrays if x is lazy._real]
        draft.add_array(names[0] if names else "", *lazy._layout.whole, storage.memory is not None)

    def _overlaps(
        self, storages: list[Storage], written: frozenset[int] | set[int], used: set[int]
    ) -> bool:
        """Whether an earlier task uses some of the shared memory that a call writes."""
        others = {
            number
            for number, x in enumerate(storages)
            if x.owner is None and any(w != number and x.overlaps(storages[w]) for w in written)
        }
        if others & used:
            raise NotATask("it writes an array that overlaps another of its arguments")
        return bool(others)

    def _protect(
        self, name: str, edge: Edge, storages: list[Storage], shared: set[int]
    ) -> str | None:
        """Take snapshots of shared inputs, or else give the reason why the graph must end."""
        for number in shared & edge.written:
            if not self.runs:
                self._refuse(
                    f"{name} writes an array that is not an argument; "
                    "make a temporary with np.zeros_like(x) or np.zeros(shape, like=x)"
                )
            return f"{name} writes {edge.node.arrays[number].name}, which host code can reach"
        if not self._reach.may_write:
            return None
        exposed = {x: storages[x].memory for x in shared if not is_immutable(storages[x].memory)}
        for number, memory in exposed.items():
            if self.runs and memory is not None and memory.nbytes > SNAPSHOT_BYTES:
                return f"{name} reads {edge.node.arrays[number].name}, which host code may change"
        for number, memory in exposed.items():
            assert memory is not None
            storages[number] = new_storage(self, aligned_copy(memory))
        return None

    def _result(self, result: Any, operands: Sequence[Any]) -> Any:
        if type(result) is Place:
            return new_lazy(result.layout, self.storages[result.number])
        if type(result) is Passed:
            return operands[result.position]
        if result is None:
            return None
        return tuple.__new__(type(result), [self._result(x, operands) for x in result])

    # Plain calls

    def _before_plain_call(self, callee: Any, error: Exception) -> None:
        if not self.runs and not isinstance(error, NotATask):
            raise error
        reason = f"{calls.name_of(callee)} runs as a plain call, since {error}"
        if not self.node.tasks and not self._is_usual:
            self._announce(reason)
        self.flush(reason)

    def _plain_call(self, callee: Any, values: Any, named: Any, owns_results: bool) -> Any:
        passed: dict[int, Any] = {id(x): x for x in (*values, *named.values())}

        def take(lazy: Any) -> Any:
            passed[id(value := real(lazy))] = lazy
            return value

        def adopt(result: Any) -> Any:
            if isinstance(result, tuple):
                return tuple.__new__(type(result), map(adopt, result))
            if id(result) in passed or type(result) is not np.ndarray:
                return passed.get(id(result), result)
            is_new = owns_results and is_plain(result)
            is_new = is_new and not any(_may_alias(result, x) for x in passed.values())
            return lazy_of(self, result) if is_new else result

        values, named = replaced(values, take), replaced(named, take)
        with self._suspended():
            return adopt(callee(*values, **named))

    @contextlib.contextmanager
    def _suspended(self) -> Iterator[None]:
        del tracers[threading.get_ident()]
        try:
            yield
        finally:
            tracers[threading.get_ident()] = self


def _may_alias(result: Array, argument: Any) -> bool:
    """An output of another library comes back as a view of it."""
    return type(argument) not in LAZY_TYPES and not isinstance(argument, _SEPARATE)


_SEPARATE = (np.ndarray, np.generic, int, float, str, list, tuple, type(None))
_STOPPED = Node()  # it has no replays
_NOWHERE: Any = None
