"""Records launches, and runs them when host code needs their results."""

import contextlib
import inspect
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from atlasasm.api.kernel import CompiledKernel
from atlasasm.api.monitors import is_library
from atlasasm.api.tracers import tracers
from atlasasm.frontends.fusion.graph import CallSite
from atlasasm.frontends.fusion.tracing import located
from atlasasm.isa.cuda_names import kernel_name
from atlasasm.workloads.errors import WorkloadError
from atlasasm.workloads.executor import Executor
from atlasasm.workloads.footprints import fixed_scalars
from atlasasm.workloads.graph import GraphArray, Memory, Task, TaskGraph, View
from atlasasm.workloads.schedule import Schedule
from atlasasm.workloads.tasks import Slot, make_task, signature_names
from atlasasm.workloads.tracing.lazy import LazyArray


class Trace(NamedTuple):
    """A whole call as one graph. Nothing has run."""

    graph: TaskGraph
    scalars: list[int]
    arguments: dict[str, View]  # the arrays among the call's arguments, by name
    constants: dict[int, np.ndarray[Any, Any]]  # the contents of the other arrays that are given
    result: Any  # what the function returns, with a `View` for each array


class Tracer:
    def __init__(self, schedule: Schedule, cache: dict[Any, Executor], runs: bool = True) -> None:
        self._schedule, self._cache, self._runs = schedule, cache, runs
        self._start()

    def _start(self) -> None:
        self._arrays: list[GraphArray] = []
        self._lazy: list[weakref.ref[LazyArray]] = []
        self._memory: Memory = []
        self._tasks: list[Task] = []
        self._scalars: list[int] = []
        self._key: list[Any] = []

    @contextlib.contextmanager
    def _active(self) -> Iterator[None]:
        tracers[threading.get_ident()] = self
        try:
            yield
        finally:
            del tracers[threading.get_ident()]

    def _lazy_arguments(self, function: Callable[..., Any], values: Any, named: Any) -> Any:
        bound = inspect.signature(function).bind(*values, **named)
        for name, x in bound.arguments.items():
            if type(x) is np.ndarray:
                bound.arguments[name] = LazyArray(self, name, x.dtype, x.shape, x)
        return bound

    def call(self, function: Callable[..., Any], values: Any, named: Any) -> Any:
        bound = self._lazy_arguments(function, values, named)
        with self._active():
            result = function(*bound.args, **bound.kwargs)
        self.flush()
        return _mapped(result, lambda x: x.memory)

    def trace(self, function: Callable[..., Any], values: Any, named: Any) -> Trace:
        bound = self._lazy_arguments(function, values, named)
        arguments = {k: self._view(x) for k, x in bound.arguments.items() if type(x) is LazyArray}
        with self._active():
            result = function(*bound.args, **bound.kwargs)
        return Trace(self._graph(), self._scalars, arguments, {}, _mapped(result, self._view))

    def _add(self, lazy: LazyArray, array: GraphArray) -> None:
        lazy.number = len(self._arrays)
        self._arrays.append(array)
        self._lazy.append(weakref.ref(lazy))
        self._memory.append(lazy.memory)

    def _view(self, lazy: LazyArray) -> View:
        if lazy.number < 0:
            self._add(lazy, GraphArray(lazy.name, lazy.dtype, lazy.shape, True))
        return View(lazy.number, 0, lazy.dtype, lazy.shape)

    def launch(self, kernel: CompiledKernel, arguments: Mapping[str, Any]) -> Any:
        if any(isinstance(x, np.ndarray) for x in arguments.values()):
            self.flush()
            plain = {k: x.memory if type(x) is LazyArray else x for k, x in arguments.items()}
            return kernel._call(plain)
        launcher, names, call = kernel._launcher, signature_names(kernel), dict(arguments)
        fixed = fixed_scalars(launcher.kernel)
        for key, x in arguments.items():
            if type(x) is LazyArray:
                call[key] = self._view(x)
            elif names.get(key, key) not in fixed:
                call[key] = Slot(len(self._scalars))
                self._scalars.append(launcher.scalar_bits(names.get(key, key), x))
        frame = sys._getframe(1)
        while frame.f_back and is_library(frame.f_globals):
            frame = frame.f_back
        at = located(CallSite(frame.f_code, frame.f_lasti, frame.f_globals))
        name = kernel_name(launcher.kernel.image.kernel)
        count = sum(x.name.partition(".")[0] == name for x in self._tasks)
        name += f".{count + 1}" if count else ""
        task, outputs = make_task(name, kernel, call, self._arrays, at)
        self._tasks.append(task)
        self._key.append((kernel, *call.items()))
        made = [LazyArray(self, x.name, x.dtype, x.shape, None) for x in outputs]
        for lazy, array in zip(made, outputs, strict=True):
            self._add(lazy, array)
        results = [arguments[x.name] if x.name in call else made.pop(0) for x in launcher.outputs]
        return kernel._packed(results)

    def _graph(self) -> TaskGraph:
        pairs = zip(self._arrays, self._lazy, strict=True)
        arrays = tuple(x._replace(is_kept=lazy() is not None) for x, lazy in pairs)
        return TaskGraph(arrays, tuple(self._tasks))

    def flush(self) -> None:
        if not self._runs:
            raise WorkloadError("HostCode", "host code needs the values of an array")
        graph, memory, scalars, lazies = self._graph(), self._memory, self._scalars, self._lazy
        key = graph.arrays, *self._key
        self._start()
        self._cache.setdefault(key, Executor(graph, self._schedule)).run(memory, scalars)
        for reference, array in zip(lazies, memory, strict=True):
            if lazy := reference():
                lazy.memory, lazy.number = array, -1


def _mapped(value: Any, change: Callable[[LazyArray], Any]) -> Any:
    if isinstance(value, tuple):
        return tuple(_mapped(x, change) for x in value)
    return change(value) if type(value) is LazyArray else value
