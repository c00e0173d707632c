"""`fuse`: traces a function of arrays at each call, and launches the kernels for that trace."""

import contextlib
import functools
import math
import operator
import pickle
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from threading import get_ident
from types import CodeType
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from atlasasm.api.backend import compile
from atlasasm.api.configuring import MISSED
from atlasasm.api.frameworks.methods import Exportable
from atlasasm.api.fusion_arrays import (
    Inputs,
    Operand,
    arrange,
    as_array,
    flattened,
    is_whole,
    new_result,
)
from atlasasm.api.kernel import CompiledKernel
from atlasasm.api.options import Options
from atlasasm.api.program import Program, program_of
from atlasasm.api.tracers import tracers
from atlasasm.frontends.fusion.errors import caller, refuse, trace
from atlasasm.frontends.fusion.graph import (
    CallSite,
    Dtype,
    FusionGraph,
    Node,
    forget_traces,
    new_root,
    shared_root,
)
from atlasasm.frontends.fusion.kernels import KernelSpec, subgraph, write_module
from atlasasm.frontends.fusion.stages import Stage, stages_of
from atlasasm.frontends.fusion.tracing import Reduced, Traced, trace_input
from atlasasm.runtime.arrays import Array, Shape, address_of
from atlasasm.runtime.budget import over_limit
from atlasasm.runtime.conversion import NUMBER_TYPES
from atlasasm.runtime.errors import ArgumentError
from atlasasm.runtime.interop import is_array
from atlasasm.runtime.overlaps import overlap
from atlasasm.support.errors import AtlasError

_MOST_KERNELS = 512
_PLAIN = (np.ndarray, np.memmap)  # other subclasses take a result by their own assignment
_SEQUENCES = (list, range, memoryview)
_NO_KEYWORDS: dict[str, Any] = {}

_kernels: dict[object, CompiledKernel] = {}


class Runner(NamedTuple):
    """Launches the kernels of fused functions and ops, with one set of options.

    With a list of `programs` it only collects them there, and its results hold no values. A
    workload records the launches with a subclass, so an op touches elements only through this.
    """

    options: Options
    programs: list[Program] | None = None

    def launch(
        self, key: object, make: Callable[[], Program], arguments: Mapping[str, Any]
    ) -> None:
        """Launch the program that `key` identifies. It is made and compiled only the first time."""
        if self.programs is None:
            self._kernel(key, make)(**arguments)
        else:
            self.programs.append(make())

    def _kernel(self, key: object, make: Callable[[], Program]) -> CompiledKernel:
        kernel = _kernels.get((key, self.options))
        if kernel is None:
            if len(_kernels) >= _MOST_KERNELS:
                _kernels.clear()
                forget_traces()  # their plans hold kernels too
            options = {name: getattr(self.options, name) for name in Options.__slots__}
            kernel = _kernels[key, self.options] = compile(make(), **options)
        return kernel

    def empty(self, shape: Shape, dtype: Dtype) -> Array:
        size, limit = math.prod(shape) * dtype.itemsize, self.options.limit
        if size > limit:
            raise over_limit("the result", size, 0, limit)
        return new_result(shape, dtype)

    def fused(self, function: Callable[..., Any], *values: Any, **named: Any) -> Any:
        graph, result = self.trace(function, values, named, Inputs())
        return self.compute(graph, result, None)

    def trace(
        self,
        function: Callable[..., Any],
        values: Sequence[Any],
        named: Mapping[str, Any],
        inputs: Inputs,
    ) -> tuple[FusionGraph, Any]:
        """Run the function on tracers. Returns their graph, and what the function returns."""
        code = getattr(function, "__code__", None)
        root = self._root(code, 0, function.__globals__) if code else self._root(*caller())
        graph = FusionGraph(getattr(function, "__name__", ""), root, inputs.capture)
        stand_ins, keywords, take = [], {}, inputs.take
        for place, value in enumerate(values):
            if type(value) is ndarray or _is_array(value):
                name = code.co_varnames[place] if code and place < code.co_argcount else "x"
                value = trace_input(graph, value, name, take)
            stand_ins.append(value)
        for name, value in named.items():
            is_input = type(value) is ndarray or _is_array(value)
            keywords[name] = trace_input(graph, value, name, take) if is_input else value
        return graph, trace(function, stand_ins, keywords)

    def compute(self, graph: FusionGraph, result: Any, out: Any) -> Any:
        """Launch the kernels of a trace."""
        if type(result) is Traced and result.graph is graph:
            node = result.node
            is_direct = out is not None and _is_direct(out, node, graph.arrays)
            array = out if is_direct else self.empty(node.shape, node.step.dtype)
            self._run(graph, (node,), [array], None)
            return self.delivered(array, out)
        if isinstance(result, Reduced):
            return self.delivered(self._reduce(result), out)
        if isinstance(result, tuple) and out is not None:
            raise ArgumentError("out takes the one result, but this function has several")
        nodes = _several_results(graph, result)
        arrays = [self.empty(node.shape, node.step.dtype) for node in nodes]
        self._run(graph, nodes, arrays, None)
        return tuple([self.delivered(array, None) for array in arrays])

    def delivered(self, result: Array, out: Any = None) -> Any:
        """What a call returns: `out` filled with the result, or the result, as a scalar if 0-d."""
        if out is None or out is result:
            return result[()] if out is None and not result.ndim else result
        if not isinstance(out, np.ndarray) or not out.flags.writeable:
            raise ArgumentError("out takes a NumPy array that can be written")
        if (out.shape, out.dtype) != (result.shape, result.dtype):
            wanted, given = (f"{x.dtype}{list(x.shape)}" for x in (result, out))
            raise ArgumentError(f"the result is {wanted}, but out is {given}")
        self.assign(out, result)
        return out

    def assign(self, target: Array, source: Array) -> None:
        target[...] = source

    def contiguous(self, array: Array) -> Array:
        return np.asarray(array, order="C")

    def _root(self, code: CodeType, offset: int, namespace: dict[str, Any]) -> Node:
        """A program that is only collected gets its own call's lines, so it shares no steps."""
        if self.programs is None:
            return shared_root(code, offset, namespace)
        return new_root(CallSite(code, offset, namespace))

    def _reduce(self, reduced: Reduced) -> Array:
        """One launch reduces parts of the terms. More follow until each result has one part."""
        graph, node = reduced.terms.graph, reduced.terms.node
        is_mean, keeps_axes = reduced.name == "mean", bool(reduced.keeps_axes)
        stages, last, shape = stages_of(node.shape, reduced.axes, keeps_axes, reduced.fold, is_mean)
        for stage in stages:
            parts = self.empty((stage.results,), node.step.dtype)
            self._run(graph, (node,), [parts], stage)
            graph = FusionGraph(
                f"{reduced.name}_of_parts", self._root(*reduced.origin), graph.capture
            )
            node = trace_input(graph, parts, "parts", as_array).node
        out = self.empty((last.results,), reduced.dtype)
        self._run(graph, (node,), [out], last)
        return out.reshape(shape)

    def _run(
        self,
        graph: FusionGraph,
        results: tuple[Node, ...],
        outputs: list[Array],
        stage: Stage | None,
    ) -> None:
        key = results, stage, outputs[0].dtype
        plan: _Plan | None = graph.last.memo.get(key)
        if plan is None or not (plan.options is self.options or plan.options == self.options):
            graph.last.memo[key] = self._launch_anew(graph, results, outputs, stage)
            return
        values = plan.pick(outputs + graph.arrays + graph.scalars + plan.constants)
        if count := plan.arrays_to_flatten:
            values = (*map(flattened, values[:count]), *values[count:])
        if plan.kernel._fast_call(values, _NO_KEYWORDS) is MISSED:
            plan.kernel._call(dict(zip(plan.names, values, strict=True)), values)

    def _launch_anew(
        self,
        graph: FusionGraph,
        results: tuple[Node, ...],
        outputs: list[Array],
        stage: Stage | None,
    ) -> "_Plan | None":
        """Returns a plan for the calls with this trace, if they need no look at their strides."""
        used = subgraph(tuple([x.step for x in graph.nodes]), tuple([x.number for x in results]))
        inputs = [graph.arrays[number] for number in used.arrays]
        lengths, operands = arrange(inputs, results[0].shape, stage and stage.order)
        dtypes, patterns = tuple([x.dtype for x in outputs]), tuple([x.pattern for x in operands])
        spec = KernelSpec(used, dtypes, patterns, len(lengths), stage and stage.reduction)

        flat = map(flattened, outputs)
        arguments: dict[str, Any] = dict(zip(spec.output_names, flat, strict=True))
        arguments |= {name: x.memory for name, x in zip(used.names, operands, strict=True)}
        arguments |= {f"scalar{number}": graph.scalars[number] for number in used.scalars}
        constants = _layout_arguments(spec, lengths, operands, stage)
        key, arguments = (spec, graph.root.origin.code), arguments | constants

        def make() -> Program:
            try:
                return program_of(write_module(graph, spec))
            except AtlasError:
                forget_traces()  # or the same mistake on another line would be reported at this one
                raise

        self.launch(key, make, arguments)
        if self.programs is not None or not all(map(is_whole, inputs, operands)):
            return None
        first_scalar = len(outputs) + len(graph.arrays)
        first_constant = first_scalar + len(graph.scalars)
        pick = operator.itemgetter(
            *range(len(outputs)),
            *(len(outputs) + number for number in used.arrays),
            *(first_scalar + number for number in used.scalars),
            *range(first_constant, first_constant + len(constants)),
        )
        arrays = outputs + inputs
        are_flat = all(x.ndim == 1 and x.dtype.kind != "b" for x in arrays)
        kernel, count = self._kernel(key, make)._copy(), 0 if are_flat else len(arrays)
        return _Plan(self.options, kernel, tuple(arguments), pick, [*constants.values()], count)


@dataclass(frozen=True, slots=True)
class _Plan:
    """How to launch the kernel of one trace. Its arrays are the first of its arguments."""

    options: Options
    kernel: CompiledKernel
    names: tuple[str, ...]
    # It takes the arguments from a list of the outputs, the inputs, the scalars and `constants`.
    pick: Callable[[list[Any]], tuple[Any, ...]]
    constants: list[int]
    arrays_to_flatten: int


def _layout_arguments(
    spec: KernelSpec, lengths: Shape, operands: Sequence[Operand], stage: Stage | None
) -> dict[str, int]:
    arguments = {f"axis{axis}": lengths[axis] for axis in range(1, len(lengths))}
    for name, (_, pattern, start, strides) in zip(spec.graph.names, operands, strict=True):
        if pattern:
            arguments[f"{name}_start"] = start
            unknown = (axis for axis, stride in enumerate(pattern) if stride is None)
            arguments |= {f"{name}_stride{axis}": strides[axis] for axis in unknown}
    if stage and not (spec.is_flat and stage.reduction.driver == "blocks"):
        arguments |= {"length": stage.length, "inner": stage.inner}
    if stage and stage.reduction.divides:
        arguments["count"] = stage.terms
    return arguments


def _several_results(graph: FusionGraph, results: object) -> tuple[Node, ...]:
    if not (
        isinstance(results, tuple)
        and results
        and all(type(x) is Traced and x.graph is graph for x in results)
    ):
        hint = "it takes at least one array; a sum, min or max must be its only result"
        refuse("a fused function must return arrays that it computes", hint)
    if len({result.shape for result in results}) > 1:
        refuse("the results of a fused function must have one shape")
    return tuple([result.node for result in results])


def _is_array(value: object) -> bool:
    if type(value) in NUMBER_TYPES or isinstance(value, np.generic):
        return False
    return is_array(value) or isinstance(value, _SEQUENCES)


def _is_direct(out: Any, result: Node, inputs: Sequence[Array]) -> bool:
    """Whether the kernel can write `out` in place. An input may be `out`, but not part of it."""
    if type(out) not in _PLAIN or out.shape != result.shape or out.dtype != result.step.dtype:
        return False
    if not out.flags.carray:
        return False
    for x in inputs:
        if x is not out and np.may_share_memory(x, out) and overlap(x, out):
            place = address_of(out), out.shape, out.strides
            if (address_of(x), x.shape, x.strides) != place:
                return False
    return True


class Fused(Exportable):
    """What `fuse` returns. Call it like the function; `out=` is an array to take the result."""

    def __init__(self, function: Callable[..., Any], runner: Runner) -> None:
        functools.update_wrapper(self, function)
        self._function, self._runner = function, runner

    def __call__(self, /, *values: Any, out: Any = None, **named: Any) -> Any:
        if out is None:
            for value in (*values, *named.values()) if named else values:
                if type(value) is Traced:  # it becomes a part of its caller's kernel
                    return self._function(*values, **named)
        if tracers and (tracer := tracers.get(get_ident())):
            return tracer.call(self, values, named if out is None else named | {"out": out})
        graph, result = self._runner.trace(self._function, values, named, Inputs())
        return self._runner.compute(graph, result, out)

    def programs(self, /, *values: Any, **named: Any) -> tuple[Program, ...]:
        """The programs that this call would launch, in order. Nothing runs."""
        programs: list[Program] = []
        self._runner._replace(programs=programs).fused(self._function, *values, **named)
        return tuple(programs)

    def _operation(self, results: Any = None, writes: Collection[str] = ()) -> Any:
        from atlasasm.api.frameworks.functions import Declared, fused_operation

        def rehearse(**named: Any) -> Any:
            return self._runner._replace(programs=[]).fused(self._function, **named)

        return fused_operation(self._function, self, rehearse, Declared(results, writes))

    def __reduce__(self) -> str | tuple[object, ...]:
        return pickled(self, self._function, self._runner)


def pickled(wrapper: Any, function: Callable[..., Any], *others: Any) -> str | tuple[object, ...]:
    """Pickle a wrapper by name if another process can import it, and otherwise by its code."""
    import cloudpickle

    name = getattr(wrapper, "__qualname__", "")
    with contextlib.suppress(AttributeError, KeyError):
        is_named = operator.attrgetter(name)(sys.modules[wrapper.__module__]) is wrapper
        if is_named and wrapper.__module__ != "__main__":
            return name
    return _unpickled, (type(wrapper), cloudpickle.dumps(function), *others)


def _unpickled(kind: Callable[..., Any], function: bytes, *others: Any) -> Any:
    return kind(pickle.loads(function), *others)


def fuse(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a function of arrays run as one kernel, with no temporaries.

    The options are those of `compile`. With options alone, it gives a decorator.
    """
    for name in options.keys() - set(Options.__slots__):
        raise ArgumentError(f"no option is named {name}")
    runner = Runner(Options(**options))
    if function is None:
        return functools.partial(fuse, **options)
    if not callable(function):
        raise ArgumentError(f"fuse takes a function, not {function!r}")
    return Fused(function, runner)
