"""One call of a workload: from its arguments, through its function, to its result."""

import contextlib
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from atlasasm.api.tracers import tracers
from atlasasm.runtime.arrays import Array
from atlasasm.workloads.graph import Memory, TaskGraph, View
from atlasasm.workloads.schedule import Schedule
from atlasasm.workloads.tracing.draft import with_array
from atlasasm.workloads.tracing.held import held_arrays
from atlasasm.workloads.tracing.lazy import LazyArray, real
from atlasasm.workloads.tracing.pending import Ending, Unwinding
from atlasasm.workloads.tracing.reach import Reach
from atlasasm.workloads.tracing.recorder import CallRecorder
from atlasasm.workloads.tracing.storage import SMALL_BYTES, Storage
from atlasasm.workloads.tracing.trie import Node, Trie
from atlasasm.workloads.tracing.values import (
    Arguments,
    Placeholders,
    leaves,
    resolve_reached,
    resolved,
)


class Trace(NamedTuple):
    """A whole call as one graph. Nothing has run."""

    graph: TaskGraph
    scalars: list[int]
    arguments: dict[str, View]  # the arrays among the call's arguments, by name
    constants: dict[int, Array]  # the contents of the other arrays that are given
    result: Any  # what the function returns, with a `View` for each array
    scalar_results: frozenset[View] = frozenset()  # those that a call gives as NumPy scalars
    keeps_arrays: bool = False  # the function has stored a lazy array somewhere


class Tracer(CallRecorder):
    def __init__(
        self,
        schedule: Schedule,
        trie: Trie,
        runs: bool = True,
        watch: Callable[[Ending], None] | None = None,
    ) -> None:
        super().__init__(schedule, trie, runs, watch)
        self.channel_names: set[str] = set()
        self._captured, self._variants, self._lone_launches, self._plain_lines = {}, {}, {}, {}
        self._arguments: dict[str, LazyArray] = {}
        self._held: Sequence[tuple[str, LazyArray]] = ()
        self._reach: Reach | None = None

    def run(
        self,
        function: Callable[..., Any],
        names: Iterator[str],
        values: Sequence[Any],
        named: Mapping[str, Any],
        outputs: Sequence[Array] = (),
    ) -> Any:
        """The arrays of the result are computed in `outputs` where possible.

        With a `watch` there is no result. The last graph then runs only if the function has
        stored one of its arrays somewhere.
        """
        try:
            result = self._traced(function, Arguments(self), names, values, named)
            with self._lock:
                self._check_names()
                if self._watch:
                    self._watch(self._ending("the function returns", None))
                    result = None
                    if not any(x.is_kept and not x.is_given for x in self._graph().arrays):
                        return None
                if self.node.tasks:
                    self._execute(self._memory(result, outputs))
        finally:
            reach, done = self._reach, None
            self._finish()
            if reach and (reach.containers or reach.globals):
                done = resolve_reached(reach, self._real)
        if self._variants or self._trie.gains.new_calls:
            arguments = *values, *named.values()
            self._trie.gains.note_call(arguments, bool(self._variants), self._plain_launches)
        return resolved(result, self._real, done)

    def trace(
        self,
        function: Callable[..., Any],
        names: Iterator[str],
        values: Sequence[Any],
        named: Mapping[str, Any],
    ) -> Trace:
        kept: list[Any] = []

        def keep(lazy: Any) -> View:
            kept.append(lazy if lazy._layout.is_contiguous else lazy.copy())
            return self.view(kept[-1])

        try:
            result = self._traced(function, Placeholders(self), names, values, named)
            result = self._called(resolved, (result, keep), {})
            self._check_names()
            views = {name: self.view(x) for name, x in self._arguments.items()}
            own = {x.array for x in views.values()}
            given = enumerate(x.memory for x in self.storages)
            constants = {number: x for number, x in given if x is not None and number not in own}
            scalars = frozenset(self.view(x) for x in kept if x._layout.is_scalar)
            return Trace(self._graph(), self.scalars, views, constants, result, scalars)
        finally:
            self._finish()

    def view(self, lazy: Any) -> View:
        """Of a contiguous array, which joins the graph."""
        lazy = self.own(lazy)
        storage, layout = lazy._storage, lazy._layout
        if storage not in self.storages:
            name, is_given = self._name_of(lazy), storage.memory is not None
            self.node = Node(
                with_array(self.node.arrays, name, layout.whole, is_given), self.node.tasks
            )
            self.storages.append(storage)
        view: View = layout.view(self.storages.index(storage))
        return view

    def _traced(
        self,
        function: Callable[..., Any],
        arguments: Arguments,
        names: Iterator[str],
        values: Sequence[Any],
        named: Mapping[str, Any],
    ) -> Any:
        values = [*map(arguments.take, names, values)]
        named = {name: arguments.take(name, x) for name, x in named.items()} if named else named
        self._reach = reach = Reach(function, arguments.others)
        if self.runs and reach.arrays and reach.is_complete:
            self._reach = reach = self._take_held(function, arguments, reach)
        self._arguments, self._may_write = arguments.arrays, reach.may_write
        if reach.arrays:
            self._captured = {id(x): None for _, x in reach.arrays}
        if self.runs:
            arguments.share(reach.arrays if reach.is_complete else None)
        else:
            for lazy in arguments.arrays.values():
                self.view(lazy)
        return self._called(function, values, named)

    def _take_held(self, function: Any, arguments: Arguments, reach: Reach) -> Reach:
        """Returns what the function can still reach. Other threads may share a model's weights."""
        is_alone = not tracers and threading.current_thread() is threading.main_thread()
        if not is_alone or all(x.nbytes <= SMALL_BYTES for _, x in reach.arrays):
            return reach
        roots = [("", getattr(function, "__self__", function)), *arguments.others]
        if not (held := [*held_arrays(roots, reach)]):
            return reach
        for name, container, key, array in held:
            container[key] = arguments.take_held(name, array)
        self._held, reach = arguments.held, Reach(function, arguments.others, self)
        for _, container, key, array in held:
            if id(array) in reach.objects:  # `is` must still find that its names are one array
                container[key] = array
        return reach

    def _called(self, function: Callable[..., Any], values: Any, named: Any) -> Any:
        thread = threading.get_ident()
        outer, self.frame = tracers.get(thread), sys._getframe()
        try:
            tracers[thread] = self  # only here, or Ctrl-C could leave it in place
            result = function(*values, **named)
        except BaseException:
            if self.runs:
                with contextlib.suppress(Unwinding):
                    self.flush("host code raises an exception")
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

    def _name_of(self, lazy: LazyArray) -> str:
        named = *self._arguments.items(), *self._held
        names = [name for name, x in named if x._storage is lazy._storage]
        names += [name for name, x in self._reach.arrays if x is lazy._real] if self._reach else []
        return names[0] if names else ""

    def _why_shared(self, storage: Storage) -> str:
        if type(storage.loan) is weakref.ref:
            return "it holds a NumPy view of it, as from np.asarray: drop that view first"
        if any(x._storage is storage for _, x in (*self._arguments.items(), *self._held)):
            if self._reach and not self._reach.is_complete:
                return "the function can reach too many objects to check: give it only what it uses"
            return "other names or addresses lead to its memory: use it only through this argument"
        if any(x is not None and x._storage is storage for x in self._captured.values()):
            place = "a global, a closure, an object or a list"
            return f"the function finds it in {place}: pass it as an argument"
        if any(x._storage is storage for x in self._borrowed.values()):
            return "NumPy made it: make it with np.zeros_like(x) or np.zeros(shape, like=x)"
        return "a library has taken its address: give that library a copy"

    def _check_names(self) -> None:
        if self.schedule.is_explicit and self.schedule.task_names:
            nodes = (*self._ended, self.node)
            self.schedule.check_names([x.name for node in nodes for x in node.tasks])
        if isinstance(self.schedule.depth, Mapping):
            arrays = (x.name for node in (*self._ended, self.node) for x in node.arrays if x.name)
            self.schedule.check_depths(self.channel_names.union(arrays))
        if self.schedule.layout:
            nodes = (*self._ended, self.node)
            self.schedule.check_layouts({x.name for node in nodes for x in node.arrays if x.name})

    def _memory(self, result: Any, outputs: Sequence[Array]) -> Memory:
        memory = [x.memory for x in self.storages]
        for lazy, output in zip(leaves(result), outputs, strict=False) if outputs else ():
            if type(lazy) is LazyArray and lazy._layout.is_whole and lazy._storage in self.storages:
                number = self.storages.index(lazy._storage)
                if memory[number] is None and lazy._layout.whole == (output.dtype, output.shape):
                    memory[number] = output
        return memory

    def _real(self, lazy: Any) -> Any:
        """Another thread's call must keep its own lazy arrays."""
        recorder = lazy._storage.recorder
        return real(lazy) if recorder is self or (recorder.is_finished and recorder.runs) else lazy

    def _finish(self) -> None:
        super()._finish()
        self._arguments, self._captured, self._reach = {}, {}, None
        self._held = ()
