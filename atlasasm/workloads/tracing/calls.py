"""The calls that a workload records: of kernels, fused functions and ops, and copies."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from atlasasm.api.fusion import Runner
from atlasasm.api.fusion_arrays import Inputs
from atlasasm.api.kernel import CompiledKernel
from atlasasm.api.options import Options
from atlasasm.frontends.fusion.graph import FusionGraph
from atlasasm.frontends.fusion.tracing import Reduced, Traced
from atlasasm.frontends.python.types import dtype_named
from atlasasm.isa.cuda import KernelArgument
from atlasasm.isa.cuda_names import kernel_name
from atlasasm.runtime.arguments import array_of
from atlasasm.runtime.arrays import Array, type_of
from atlasasm.runtime.conversion import NUMBER_TYPES, scalar_converter
from atlasasm.runtime.cuda_launcher import CudaLauncher
from atlasasm.runtime.cuda_values import StructPacker
from atlasasm.workloads.footprints import fixed_scalars
from atlasasm.workloads.tasks import Slot, signature_names
from atlasasm.workloads.tracing.draft import Draft, NotATask, Passed, Place
from atlasasm.workloads.tracing.lazy import LAZY_TYPES, LazyArray, LazyScalar, real, replaced

_type_named = functools.lru_cache(maxsize=64)(dtype_named)


class Varying(NamedTuple):
    """A number that becomes one of the run's scalars."""

    bits: int
    convert: Callable[[Any], int]


class Call(NamedTuple):
    """Calls add the same tasks if their keys are equal, and their operands alike.

    An operand is an array, a lazy scalar, a `Varying`, or an immutable value. `describe` gets a
    `Place` for each of the first two, and a `Slot` for the third. It returns the call's result, in
    which an array is a `Place` or is `Passed`.
    """

    key: object
    operands: Sequence[Any]
    describe: Callable[[Draft, list[Any]], Any]


def is_array(value: object) -> bool:
    return type(value) in (LazyArray, ndarray, np.memmap)


def name_of(callee: Any) -> str:
    if name := getattr(callee, "__name__", ""):
        return name if name.isidentifier() else "lambda"
    compiled = getattr(callee, "_compiled", callee)
    is_kernel = isinstance(compiled, CompiledKernel)
    return kernel_name(compiled._launcher.kernel.image.kernel) if is_kernel else "fused"


def kernel_call(kernel: CompiledKernel, arguments: dict[str, Any], runs: bool) -> Call:
    """Unless it `runs`, any parameter that no shape depends on may be an array of no axes."""
    launcher, names = kernel._launcher, signature_names(kernel)
    if effect := _other_effect(kernel):
        raise NotATask(effect)
    fixed, operands = fixed_scalars(launcher.kernel), []
    for key, value in arguments.items():
        name = names.get(key, key)
        if name in launcher.buffers:
            operands.append(_buffer_operand(kernel, key, name, value))
            continue
        if name not in launcher._converters:
            raise NotATask(f"it has no argument named {key}")
        if type(value) in LAZY_TYPES and not value.ndim:
            is_pending = type(value) is LazyArray or value._storage.memory is None
            is_free = name not in (fixed if runs else launcher.shaping)
            if is_pending and is_free and _is_of_type(kernel, name, value.dtype):
                operands.append(value)
                continue
            value = real(value)
        if type(value) is ndarray and not value.ndim:
            value = value[()]
        if not isinstance(value, int | float | str | np.number | np.bool_):
            raise NotATask(f"{key} is of type {value.__class__.__name__}")
        bits = launcher.scalar_bits(name, value)
        operands.append(value if name in fixed else Varying(bits, launcher._converters[name]))

    def describe(draft: Draft, taken: list[Any]) -> Any:
        made = draft.launch(kernel, dict(zip(arguments, taken, strict=True)))
        passed = {key: Passed(position) for position, key in enumerate(arguments)}
        return kernel._packed([(made | passed)[x.name] for x in launcher.outputs])

    return Call((kernel._engines, kernel._config, *arguments), operands, describe)


def _other_effect(kernel: CompiledKernel) -> str | None:
    launcher = kernel._launcher
    if kernel._backend:
        return "it runs on a backend"
    if kernel._observers:
        return "it is observed"
    if launcher.print_words:
        return "it prints"
    if not all(launcher.kernel.image.variables[x].is_constant for x in launcher.usage.variables):
        return "it uses variables"
    return "it uses pools, R or the boundary" if launcher.usage.changes_machine else None


def _buffer_operand(kernel: CompiledKernel, key: str, name: str, value: Any) -> Any:
    if isinstance(kernel._launcher, CudaLauncher) and key in kernel._launcher.arguments:
        argument = kernel._launcher.arguments[key]
        if argument.kind == "struct":
            return _struct_bytes(kernel._launcher, argument, value)
        if value is None:
            return None
    if is_array(value):
        return value
    buffer = kernel._launcher.buffers[name]
    is_input = buffer.direction == "in" and not isinstance(kernel._launcher, CudaLauncher)
    if is_input and not buffer.holds and type(value) in (list, tuple, range):
        return array_of(buffer, replaced(value, real))
    raise NotATask(f"{key} is of type {value.__class__.__name__}")


def _struct_bytes(launcher: CudaLauncher, argument: KernelArgument, value: Any) -> Array:
    def refuse_pointer(path: str, type_: object, target: Any, offset: int) -> None:
        if target is not None:
            raise NotATask(f"{path} is a pointer in a struct")

    (size,) = launcher.buffers[argument.name].dimensions
    assert isinstance(size, int)
    value = replaced(value, lambda x: x._value() if type(x) is LazyScalar else x)
    return StructPacker(size, refuse_pointer).pack(argument.spelling, argument.type, value)


def _is_of_type(kernel: CompiledKernel, name: str, dtype: np.dtype[Any]) -> bool:
    signature, given = kernel._launcher.kernel.image.signature, type_of(dtype)
    wanted = signature.scalar_type(name)
    if signature.scalar_element(name) is not wanted:
        return dtype.kind == "b"
    return given is wanted


def op_call(op: Any, values: tuple[Any, ...], named: dict[str, Any]) -> Call:
    """An op's launches depend only on the layouts of its arrays, and on its other arguments."""
    operands = [_op_operand(x) for x in (*values, *named.values())]
    keys = tuple(named)

    def describe(draft: Draft, taken: list[Any]) -> Any:
        taken = [draft.stand_in(x) if type(x) is Place else x for x in taken]
        others = dict(zip(keys, taken[len(values) :], strict=True))
        runner = draft.runner(op._take_runner(others).options, op.__name__)
        return draft.result_of(op.on(runner, *taken[: len(values)], **others))

    return Call((op, keys), operands, describe)


def _op_operand(value: Any) -> Any:
    if type(value) is LazyScalar:
        return value._value()
    parts = value if type(value) is tuple else (value,)
    if is_array(value) or all(
        x is None or type(x) is str or type(x) in NUMBER_TYPES for x in parts
    ):
        return value
    raise NotATask(f"an argument is of type {value.__class__.__name__}")


class LazyInputs(Inputs):
    """Tracing a fused function needs no values, so it takes lazy arrays as they are."""

    def take(self, name: str, value: Any) -> Array:
        if type(value) is LazyArray and _type_named(value._layout.dtype):
            return value  # type: ignore[return-value]
        return super().take(name, value)


class FusedTrace(NamedTuple):
    """One for all the calls of a fused function that launch the same kernels."""

    options: Options
    converters: list[Callable[[Any], int] | None]  # of its scalars that may vary


def fused_trace(runner: Runner, graph: FusionGraph, result: Any, out: Any) -> FusedTrace:
    """The graph's last node stands for all that the function did."""
    key = FusedTrace, id(runner.options), _result_key(graph, result), out is None
    trace: FusedTrace | None = graph.last.memo.get(key)
    if trace is None:
        types = [type_of(x.step.dtype) for x in graph.nodes if x.step.name == "scalar"]
        converters = [scalar_converter(x) if x and x.is_float else None for x in types]
        trace = graph.last.memo[key] = FusedTrace(runner.options, converters)
    return trace


def fused_call(runner: Runner, graph: FusionGraph, result: Any, out: Any, name: str) -> Call:
    """For a function that has just been traced."""
    if not (out is None or is_array(out)):
        raise NotATask(f"out is of type {out.__class__.__name__}")
    pairs = zip(graph.scalars, fused_trace(runner, graph, result, out).converters, strict=True)
    scalars = [Varying(convert(x), convert) if convert else x for x, convert in pairs]
    arrays = [*graph.arrays] if out is None else [*graph.arrays, out]

    def describe(draft: Draft, taken: list[Any]) -> Any:
        slots = {f"scalar{k}": x for k, x in enumerate(taken[len(arrays) :]) if type(x) is Slot}
        stand_ins = [draft.stand_in(x) for x in taken[: len(arrays)]]
        target = None if out is None else stand_ins.pop()
        given, graph.arrays = graph.arrays, stand_ins
        try:
            made = draft.runner(runner.options, name, slots).compute(graph, result, target)
        finally:
            graph.arrays = given
        return draft.result_of(made) if out is None else Passed(len(arrays) - 1)

    key = runner.options, graph.last, _result_key(graph, result), out is None
    return Call(key, [*arrays, *scalars], describe)


def _result_key(graph: FusionGraph, result: Any) -> object:
    if type(result) is Traced and result.graph is graph:
        return result.node
    if type(result) is Reduced and result.terms.graph is graph:
        return result.terms.node, result.name, result.axes, bool(result.keeps_axes), result.dtype
    if isinstance(result, tuple):
        return tuple([_result_key(graph, x) for x in result])
    raise NotATask("it returns something that it does not compute")


def copy_call(source: LazyArray, target: LazyArray | None) -> Call:
    def describe(draft: Draft, taken: list[Any]) -> Any:
        from atlasasm.workloads.tracing.assignments import add_assignment, add_copy

        if target is None:
            return add_copy(draft, *taken)
        add_assignment(draft, *taken)
        return Passed(1)

    return Call("copy", [source] if target is None else [source, target], describe)
