"""Which bytes of its operands each part of a task's launch may touch."""

import functools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from atlasasm.api.engines import EngineSelector
from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.expressions import Exact
from atlasasm.isa.opcode import Effect
from atlasasm.isa.operands import BufferName
from atlasasm.isa.types import Type
from atlasasm.runtime.arrays import Shape, type_of
from atlasasm.runtime.binding import ShapeBinding, shaping_scalars
from atlasasm.stream.abstract_execution import GiveUpError
from atlasasm.stream.abstract_values import BLOCK
from atlasasm.workloads.analysis.accesses import AccessFinder
from atlasasm.workloads.analysis.code import code_shape
from atlasasm.workloads.analysis.coverage import is_covered
from atlasasm.workloads.analysis.execution import slab_axis
from atlasasm.workloads.analysis.scalars import indexing_scalars
from atlasasm.workloads.analysis.synchronisation import Access
from atlasasm.workloads.graph import Task

_MOST_PITCHES = 4
_MERGES = {f"atom.{x}": x for x in ("add", "min", "max", "and", "or", "xor")} | {
    "atom.addftz": "add"
}


class Span(NamedTuple):
    """Slab `s` stays within the bytes from `pitch * s + low` up to `pitch * s + high` of a view.

    A pitch of 0 means that every slab may touch the same bytes.
    """

    pitch: int | Fraction
    low: int | Fraction
    high: int | Fraction

    def bytes_of(self, first: int, stop: int, size: int) -> range:
        """For the slabs from `first` up to `stop`, in a view of `size` bytes."""
        ends = self.pitch * first, self.pitch * (stop - 1)
        start, end = (min(ends) + self.low) // 1, -(-(max(ends) + self.high) // 1)
        return range(min(max(start, 0), size), min(max(end, 0), size))


class Footprint(NamedTuple):
    """Of one operand. An atomic both reads and writes."""

    reads: Span | None
    writes: Span | None
    # Unless the launch faults, its lanes store to every byte. They read none.
    is_overwritten: bool = False
    # It is only updated by atomics of this operation, whose results are unused.
    merge: str | None = None
    # If its rows do not follow the slabs: the axis of the view that does, as in a transpose.
    other_axis: int | None = None


class TaskFootprints(NamedTuple):
    """A slab is the blocks with one coordinate along `axis`, the grid's slowest.

    So its blocks are consecutive. The spans hold for each access that is in bounds.
    """

    axis: int
    slabs: int
    operands: Mapping[str, Footprint]  # by their names in the signature
    may_fault: bool  # or loop forever, or wait for another block


class _Uses(NamedTuple):
    """A buffer's footprint, before its view is known."""

    footprint: Footprint
    merged_type: Type | None = None


class _Analysis(NamedTuple):
    buffers: Mapping[str, _Uses]  # those that are known
    may_fault: bool
    may_loop_forever: bool


@functools.lru_cache(maxsize=1024)
def footprints_of(task: Task) -> TaskFootprints:
    """They describe the lanes. A launch also fills its `cleared_outputs` before any lane starts."""
    geometry = task.binding.geometry
    axis = slab_axis(geometry)
    buffers, *risks = _analysis_of(task) if task.is_direct else _Analysis({}, True, True)
    operands = {}
    for x in task.operands:
        whole = Span(0, 0, x.view.nbytes)
        footprint, type_ = buffers.get(x.name) or _Uses(
            Footprint(whole, whole if x.writes else None)
        )
        is_alone = not any(x.view.overlaps(y.view) for y in task.operands if y is not x)
        merges = is_alone and type_ and _merges_elements(footprint.merge, type_, x.view.dtype)
        spans, (*_, dtype, shape) = filter(None, (footprint.writes, footprint.reads)), x.view
        axes = (other_axis(span, shape, dtype.itemsize, geometry.grid[axis]) for span in spans)
        operands[x.name] = footprint._replace(
            is_overwritten=footprint.is_overwritten and is_alone,
            merge=footprint.merge if merges else None,
            other_axis=next(filter(None, axes), None),
        )
    return TaskFootprints(axis, geometry.grid[axis], operands, any(risks))


def may_hide_fault(earlier: Task, later: Task) -> bool:
    """Whether `later` may loop forever, and so keep some lanes of `earlier` from their fault."""
    may_fault = not earlier.is_direct or _analysis_of(earlier).may_fault
    return may_fault and _analysis_of(later).may_loop_forever


@functools.lru_cache(maxsize=1024)
def fixed_scalars(kernel: CheckedKernel) -> frozenset[str]:
    """The scalars that footprints or a bound launch depend on. A graph has one value of each."""
    signature = kernel.image.signature
    if not signature.parameters:
        return frozenset(signature.sizes)
    has_integers = not all(x.type.is_float for x in signature.parameters)
    keyed = EngineSelector(kernel, "vector", threads=None, optimise=True).keyed_scalars
    return shaping_scalars(signature).union(keyed, indexing_scalars(kernel) if has_integers else ())


def _analysis_of(task: Task) -> _Analysis:
    return _analyse(task.checked, task.binding, tuple(sorted(task.fixed_bits.items())))


@functools.lru_cache(maxsize=1024)
def _analyse(
    kernel: CheckedKernel, binding: ShapeBinding, scalars: tuple[tuple[str, int], ...]
) -> _Analysis:
    launch = kernel, binding, dict(scalars)
    found, buffers = AccessFinder(*launch), {}
    slabs = binding.geometry.grid[slab_axis(binding.geometry)]
    try:
        if not binding.empty:
            found.run()
        for name, buffer in kernel.image.buffers.items():
            nbytes = math.prod(binding.shapes[name]) * buffer.type.size
            accesses = found.accesses.get(BufferName(name), [])
            reads, writes = (
                _bounded(kernel, accesses, found.strays, effect, slabs, nbytes)
                for effect in (Effect.LOADS, Effect.STORES)
            )
            if buffer.direction == "in" or not writes:
                buffers[name] = _Uses(Footprint(reads, None))
            elif reads:
                merge, type_ = (None, None) if found.strays else _merge(kernel, accesses)
                buffers[name] = _Uses(Footprint(reads, writes, False, merge), type_)
            else:
                is_overwritten = is_covered(found, launch, BufferName(name), nbytes)
                buffers[name] = _Uses(Footprint(None, writes, is_overwritten))
    except GiveUpError:
        return _Analysis({}, True, bool(code_shape(kernel).loop_ends))
    may_fault = binding.timeout is not None or found.may_fault()
    return _Analysis(buffers, may_fault, found.may_loop_forever)


def _bounded(
    kernel: CheckedKernel,
    accesses: Sequence[Access],
    strays: Iterable[int],
    effect: Effect,
    slabs: int,
    nbytes: int,
) -> Span | None:
    """The loads, or the stores."""
    code = kernel.image.code
    if any(effect in code[pc].opcode.effects for pc in strays):
        return Span(0, 0, nbytes)
    own = [x for x in accesses if effect in code[x.pc].opcode.effects]
    return _span(own, slabs, nbytes) if own else None


def _span(accesses: Sequence[Access], slabs: int, nbytes: int) -> Span:
    """The narrowest, of those whose pitch is that of an access, or 0."""

    def with_pitch(pitch: Exact) -> Span:
        lows, highs = [], []
        for _, facts, offset, size, _ in accesses:
            relative = facts.rebased(offset, (pitch, 0, 0, 0, 0))
            (least, most), (first, last) = facts.bounds(offset), facts.range_of(relative.coeffs)
            lows.append(max(relative.low, least - last))
            highs.append(min(relative.high, most - first) + size)
        return Span(pitch, min(lows), max(highs))

    def touched(span: Span) -> int:
        return sum(len(span.bytes_of(x, x + 1, nbytes)) for x in (0, slabs // 2, slabs - 1))

    pitches = Counter(x.facts.block_part(x.offset.coeffs)[BLOCK] for x in accesses)
    moving = [pitch for pitch, _ in pitches.most_common(_MOST_PITCHES) if pitch]
    return min(map(with_pitch, (*moving, 0)), key=touched)


def _merge(kernel: CheckedKernel, accesses: Sequence[Access]) -> tuple[str | None, Type | None]:
    """The operation and the type of the atomics, if they are all alike, and only update."""
    code, kinds = kernel.image.code, set()
    for pc in {x.pc for x in accesses}:
        written = code[pc].written()
        if written and code_shape(kernel).is_used(pc, written[0]):
            return None, None
        kinds.add((_MERGES.get(code[pc].opcode.name), code[pc].type))
    return kinds.pop() if len(kinds) == 1 else (None, None)


def _merges_elements(merge: str | None, type_: Type, dtype: np.dtype[Any]) -> bool:
    """Whether atomics of this type combine elements as that operation does for the dtype."""
    if type_.is_float or merge in ("min", "max"):
        return type_of(dtype) is type_
    return dtype.kind in "iu" and dtype.itemsize == type_.size


def other_axis(span: Span, shape: Shape, itemsize: int, slabs: int) -> int | None:
    """The axis along which the span moves, if each slab reaches across the axes before it."""
    strides = [itemsize * math.prod(shape[x + 1 :]) for x in range(len(shape))]
    pitch = max(span.pitch, -span.pitch)
    axis = next((x for x, stride in enumerate(strides) if stride <= pitch), 0)
    is_across = axis and pitch * (slabs - 1) < strides[axis - 1] < span.high - span.low
    return axis if is_across else None
