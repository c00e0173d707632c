"""Writes the kernel for a graph's steps, given its operands' strides and any reduction."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from atlasasm.frontends.fusion import drivers
from atlasasm.frontends.fusion.errors import located
from atlasasm.frontends.fusion.graph import Dtype, FusionGraph, TraceStep
from atlasasm.frontends.python import arrays, maths
from atlasasm.frontends.python.builder import CodeBuilder, operand_of
from atlasasm.frontends.python.conversions import cast
from atlasasm.frontends.python.frames import Translation
from atlasasm.frontends.python.kernels import translate_to_fixed_point
from atlasasm.frontends.python.library import module_of
from atlasasm.frontends.python.operators import binary, compare, select
from atlasasm.frontends.python.records import buffer_array
from atlasasm.frontends.python.sources import NameResolver
from atlasasm.frontends.python.types import BOOL, INT, ValueType, dtype_named
from atlasasm.frontends.python.values import MAX_ELEMENTS, Emitter, Scalar, constant, size
from atlasasm.isa.expressions import Apply, Expression
from atlasasm.isa.module import Module
from atlasasm.isa.names import is_name
from atlasasm.isa.operands import Literal as Bits
from atlasasm.isa.operands import ScalarName
from atlasasm.isa.signature import Buffer, Extent, Parameter, Signature, Stream
from atlasasm.isa.types import Type, identity_bits, value_of

_DIVISIONS = ("floor_divide", "remainder", "fmod", "reciprocal")

# For each axis of an operand, a stride of 0 or 1 elements, or None for one that is a parameter.
Pattern = tuple[int | None, ...]


class Reduction(NamedTuple):
    name: Literal["sum", "min", "max"]
    driver: Literal["blocks", "lanes", "wide"]
    is_whole: bool  # `outer` and `inner` are 1
    divides: bool  # by `count`, as the last launch of a mean does


class Subgraph(NamedTuple):
    """The steps that some results depend on. All numbers are those of the whole graph."""

    steps: tuple[tuple[int, TraceStep], ...]
    results: tuple[int, ...]
    arrays: tuple[int, ...]  # the inputs that the steps read
    scalars: tuple[int, ...]
    names: tuple[str, ...]  # of the buffers for those arrays


@functools.lru_cache(maxsize=512)
def subgraph(steps: tuple[TraceStep, ...], results: tuple[int, ...]) -> Subgraph:
    needed = set(results)
    for number in range(max(results), -1, -1):
        if number in needed:
            needed.update(steps[number].arguments)
    used = tuple((number, steps[number]) for number in sorted(needed))
    arrays = dict(step.detail for _, step in used if step.name == "array")
    scalars = tuple(step.detail for _, step in used if step.name == "scalar")
    return Subgraph(used, results, tuple(arrays), scalars, _buffer_names([*arrays.values()]))


class KernelSpec(NamedTuple):
    """Everything that a fused kernel's code depends on, and so its cache key."""

    graph: Subgraph
    outputs: tuple[Dtype, ...]
    patterns: tuple[Pattern | None, ...]
    rank: int
    reduction: Reduction | None

    @property
    def is_flat(self) -> bool:
        """Whether every array is just the `n` elements that the kernel takes in."""
        is_whole = self.reduction is None or self.reduction.is_whole
        return is_whole and self.patterns.count(None) == len(self.patterns)

    @property
    def output_names(self) -> list[str]:
        return ["out"] if len(self.outputs) == 1 else [f"out{x}" for x in range(len(self.outputs))]


def _buffer_names(wanted: Sequence[str]) -> tuple[str, ...]:
    """The function's own names, unless the kernel needs one for itself."""
    names: list[str] = []
    for name in wanted:
        stem = name.rstrip("0123456789")
        is_taken = stem in ("n", "out", "scalar", "axis", "count", "length", "inner", "lanes")
        is_free = is_name(name) and not is_taken and "_" not in name and name not in names
        names.append(name if is_free else f"{name}_{len(names)}")
    return tuple(names)


def write_module(graph: FusionGraph, spec: KernelSpec) -> Module:
    """The graph supplies only source locations and the scalars' defaults."""
    signature, at = _signature(graph, spec), located(graph.nodes[spec.graph.results[-1]].origin)

    def write(translation: Translation) -> None:
        _KernelWriter(translation.code, graph, spec).write()

    name = graph.name if is_name(graph.name) else "fused"
    code = translate_to_fixed_point(signature, at, write, NameResolver()).code
    return module_of([code.body(name, at, frozenset())])


def _kind(dtype: Dtype) -> ValueType:
    kind = dtype_named(dtype)
    assert kind
    return kind


def _signature(graph: FusionGraph, spec: KernelSpec) -> Signature:
    parameters, buffers, reduction = [], [], spec.reduction
    read = [step for _, step in spec.graph.steps if step.name == "array"]
    for step, name, pattern in zip(read, spec.graph.names, spec.patterns, strict=True):
        length = "n" if spec.is_flat else f"{name}_size"
        buffers.append(Buffer(name, "in", _kind(step.dtype).type, (length,)))
        strides = (f"{name}_stride{axis}" for axis, x in enumerate(pattern or ()) if x is None)
        parameters += [*strides, f"{name}_start"] if pattern else []
    parameters += [f"axis{axis}" for axis in range(1, spec.rank)]
    count: Expression = "n" if reduction is None else "lanes"
    stream = Stream("n") if spec.is_flat and not reduction else None
    if reduction and spec.is_flat and reduction.driver == "blocks":
        count = Apply("ceil", (Apply("/", ("n", drivers.BLOCK_TERMS)),))
        stream = Stream("n", drivers.BLOCK_TERMS)
    elif reduction:
        parameters += ["length", "inner"]
    parameters += ["count"] * bool(reduction and reduction.divides)
    for name, dtype in zip(spec.output_names, spec.outputs, strict=True):
        buffers.append(Buffer(name, "out", _kind(dtype).type, (count,)))
    scalars = [_scalar(graph, step) for _, step in spec.graph.steps if step.name == "scalar"]
    declared = (*scalars, *(Parameter(name, Type.i64) for name in parameters))
    sizes = dict.fromkeys(x for buffer in buffers for x in buffer.dimensions if isinstance(x, str))
    signature = Signature(declared, tuple(sizes), tuple(buffers), stream=stream)
    if reduction and reduction.driver == "blocks":
        return replace(signature, grid=Extent((count,)), block=Extent((drivers.LANES,)))
    if reduction and reduction.driver == "wide":
        return replace(signature, lanes=Extent(("inner", Apply("/", (count, "inner")))))
    return replace(signature, lanes=Extent((count,)))


def _scalar(graph: FusionGraph, step: TraceStep) -> Parameter:
    kind = _kind(step.dtype)
    default = operand_of(constant(graph.scalars[step.detail], kind))
    assert isinstance(default, Bits)
    return Parameter(f"scalar{step.detail}", kind.type, default.bits)


def _given(name: str) -> Scalar:
    return Scalar(INT, ScalarName(name)) if "stride" in name else size(ScalarName(name))


class _KernelWriter:
    def __init__(self, code: CodeBuilder, graph: FusionGraph, spec: KernelSpec) -> None:
        self._code, self._nodes, self._spec = code, graph.nodes, spec
        self._arrays = {buffer.name: buffer_array(buffer) for buffer in code.signature.buffers}

    def write(self) -> None:
        code, reduction, element = self._code, self._spec.reduction, Emitter(self._element)
        outputs = tuple(self._arrays[name] for name in self._spec.output_names)
        if reduction is None:
            code.inline(drivers.each, element, outputs)
            return
        kind = _kind(dict(self._spec.graph.steps)[self._spec.graph.results[0]].dtype)
        name = reduction.name.replace("sum", "add")
        first = constant(value_of(identity_bits(name, kind.type), kind.type), kind)
        function = name if name == "add" else f"{name}imum"
        fold = Emitter(functools.partial(maths.apply, code, function))
        finish = Emitter(functools.partial(self._finish, outputs[0].dtype))
        if reduction.driver == "blocks":
            length = _given("n" if self._spec.is_flat else "length")
            gather = Emitter(functools.partial(self._gather, name))
            code.inline(drivers.by_blocks, element, fold, first, gather, finish, *outputs, length)
        else:
            shape, is_wide = (_given("length"), _given("inner")), reduction.driver == "wide"
            code.inline(drivers.by_lanes, element, fold, first, finish, *outputs, shape, is_wide)

    def _gather(self, name: str, value: Scalar) -> Scalar:
        """Reduce over the block. The machine's min and max ignore a NaN, but NumPy's return it."""
        code = self._code
        total = code.compute(f"block.{name}", value.dtype, value)
        if name == "add" or not value.dtype.is_float:
            return total
        is_nan = cast(code, maths.apply(code, "isnan", value), value.dtype)
        return select(
            code, code.compute("block.max", value.dtype, is_nan), constant(math.nan), total
        )

    def _finish(self, kind: ValueType, total: Scalar) -> Scalar:
        assert self._spec.reduction
        if self._spec.reduction.divides:
            total = binary(self._code, "/", total, _given("count"))
        return cast(self._code, total, kind)

    def _element(self, position: Scalar) -> tuple[Scalar, ...]:
        code, spec = self._code, self._spec
        position = replace(position, bounds=(0, MAX_ELEMENTS))
        coordinates = [position]
        for axis in reversed(range(1, spec.rank)):
            pair = (binary(code, x, coordinates[0], _given(f"axis{axis}")) for x in ("//", "%"))
            coordinates[:1] = pair
        operands = iter(zip(spec.graph.names, spec.patterns, strict=True))
        values: dict[int, Scalar] = {}
        for number, step in spec.graph.steps:
            with code.located(located(self._nodes[number].origin) if step.arguments else code.at):
                if step.name == "array":
                    name, pattern = next(operands)
                    index = self._index(name, pattern, coordinates) if pattern else position
                    value = arrays.subscript(code, self._arrays[name], index)
                else:
                    value = self._step(step, [values[x] for x in step.arguments])
                values[number] = cast(code, value, _kind(step.dtype))
        return tuple(values[number] for number in spec.graph.results)

    def _index(self, name: str, pattern: Pattern, coordinates: list[Scalar]) -> Scalar:
        index = _given(f"{name}_start")
        for axis, (stride, term) in enumerate(zip(pattern, coordinates, strict=True)):
            if stride is None:
                term = binary(self._code, "*", term, _given(f"{name}_stride{axis}"))
            if stride != 0:
                index = binary(self._code, "+", index, term)
        return index

    def _step(self, step: TraceStep, arguments: list[Scalar]) -> Any:
        kind = _kind(step.dtype)
        match step.name:
            case "scalar":
                return Scalar(ValueType(kind.type), ScalarName(f"scalar{step.detail}"))
            case "literal":
                return constant(step.detail, kind)
            case "cast":
                return arguments[0]
        if step.name in _DIVISIONS and not kind.is_float and kind != BOOL:
            return self._divided(step.name, *arguments)
        return maths.apply(self._code, step.name, *arguments)

    def _divided(self, name: str, *arguments: Scalar) -> Scalar:
        """NumPy's integer division by zero gives 0."""
        code, (*dividends, divisor) = self._code, arguments
        is_zero = compare(code, "==", divisor, constant(0))
        safe = select(code, is_zero, constant(1), divisor)
        return select(code, is_zero, constant(0), maths.apply(code, name, *dividends, safe))
