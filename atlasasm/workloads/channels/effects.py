"""What a call would write and return. It is worked out once for all tiles of one shape."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from atlasasm.api.fusion import Runner
from atlasasm.api.kernel import CompiledKernel
from atlasasm.api.tracers import current_tracer
from atlasasm.frontends.fusion.graph import FusionGraph
from atlasasm.runtime.conversion import NUMBER_TYPES
from atlasasm.support.diagnostics import Location
from atlasasm.workloads.graph import GraphArray, View
from atlasasm.workloads.tasks import Slot, make_task, signature_names
from atlasasm.workloads.tracing.calls import Call, Varying
from atlasasm.workloads.tracing.draft import Draft, Passed, Place
from atlasasm.workloads.tracing.layout import Layout, memory_of, whole_layout
from atlasasm.workloads.tracing.lazy import LAZY_TYPES
from atlasasm.workloads.tracing.tracer import Tracer


class Effects(NamedTuple):
    """Arguments are counted in the order of the call, those by name last."""

    written: frozenset[int]
    results: tuple[Layout | Passed, ...]  # a `Layout` is of a new array
    pack: Callable[[list[Any]], Any]  # makes what the call returns from its results


class TracedFunction(NamedTuple):
    """A fused function as it was called, since what it captures may change before it runs."""

    runner: Runner
    graph: FusionGraph
    result: Any
    name: str

    def __call__(self, *arrays: Any, out: Any = None) -> Any:
        self.graph.arrays = [*arrays]
        try:
            if isinstance(tracer := current_tracer(), Tracer):
                return tracer.record_traced(*self, out)
            return self.runner.compute(self.graph, self.result, out)
        finally:
            self.graph.arrays = []


def is_array(value: Any) -> bool:
    return type(value) in LAZY_TYPES or isinstance(value, np.ndarray)


def kernel_key(kernel: CompiledKernel, arguments: dict[str, Any]) -> object:
    def part(name: str, value: Any) -> object:
        if name not in kernel._launcher.shaping:
            if type(value) in NUMBER_TYPES:
                return type(value)
            if is_array(value):
                return value.dtype, value.shape
        return repr(value)

    parts = map(part, arguments, arguments.values())
    return kernel._launcher, kernel._config, *arguments, *parts


def kernel_effects(kernel: CompiledKernel, arguments: dict[str, Any], at: Location) -> Effects:
    """It checks the arguments as a launch would."""
    arrays, call = list[GraphArray](), dict(arguments)
    for name, x in arguments.items():
        is_buffer = signature_names(kernel).get(name, name) in kernel._launcher.buffers
        if type(x) in LAZY_TYPES or (is_array(x) and (is_buffer or x.ndim)):
            call[name] = View(len(arrays), 0, x.dtype, x.shape)
            arrays.append(GraphArray(name, x.dtype, x.shape, is_given=True))
    task, _ = make_task("", kernel, call, arrays, at)
    places = {name: place for place, name in enumerate(arguments)}
    made = {x.argument: whole_layout(x.view.dtype, x.view.shape) for x in task.operands}
    results = (
        Passed(places[x.name]) if x.name in places else made[x.name]
        for x in kernel._launcher.outputs
    )
    written = (places[x.argument] for x in task.operands if x.writes and x.argument in places)
    return Effects(frozenset(written), tuple(results), kernel._packed)


def call_key(call: Call) -> object:
    parts = (
        (x.dtype, x.shape, x.strides) if is_array(x) else type(x) is Varying or repr(x)
        for x in call.operands
    )
    return call.key, *parts


def call_effects(call: Call, at: Location) -> Effects:
    """Of a fused function or an op, whose operands begin with the call's arguments."""
    draft, taken, places = Draft((), (), 1, at), list[Any](), dict[int, int]()
    for place, x in enumerate(call.operands):
        if is_array(x):
            layout = x._layout if type(x) in LAZY_TYPES else memory_of(x.view(np.ndarray))[1]
            layout = layout.changed(is_writable=True, is_scalar=False)
            dtype, shape = layout.whole
            x = Place(draft.add_array("", dtype, shape, is_given=True).number, layout)
            places[x.number] = place
        taken.append(Slot(0) if type(x) is Varying else x)
    result = call.describe(draft, taken)

    def result_of(x: Place | Passed) -> Layout | Passed:
        if isinstance(x, Passed):
            return x
        if x.number in written:
            return Passed(places[x.number])
        whole, is_scalar = whole_layout(x.layout.dtype, x.layout.shape), x.layout.is_scalar
        return whole.changed(is_writable=not is_scalar, is_scalar=is_scalar)

    written = {x for task in draft.tasks for x in task.written_arrays if x in places}
    is_tuple = type(result) is tuple
    return Effects(
        frozenset(places[x] for x in written),
        tuple(map(result_of, result if is_tuple else [result])),
        tuple if is_tuple else operator.itemgetter(0),
    )
