"""Scatters whose lanes probably fall into two consecutive runs, as two masked stores.

Sorts and compactions make them. The runs are tested, and other lanes store one by one. It pays
only with AVX-512, which has quick masked stores and can compress a register.
"""

from collections.abc import Iterator

from atlasasm.compiler.analysis.dataflow import backward_slice
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.nodes import KernelIR, Op
from atlasasm.compiler.ir.types import VOID, vector_of
from atlasasm.compiler.options import Feature
from atlasasm.compiler.vectoriser.memory import VectorAccess
from atlasasm.compiler.vectoriser.shuffles import Element, extracted
from atlasasm.compiler.vectoriser.values import GangValues
from atlasasm.isa.types import Type

_LANES, _WORD = 16, 4
_ENDS = 0, _LANES - 1
_WORDS = vector_of(Type.u32, _LANES)
_ADDING = (ops.ADD, ops.SUB, ops.CONVERT, ops.BITCAST)


def store_runs(values: GangValues, whole: VectorAccess, op: Op, mask: Op) -> Op:
    """The store is known to be in bounds. It gives the mask of the lanes that it has left out."""
    frame, b, options = values.frame, values.frame.b, values.frame.options
    has_avx512 = options.vector_bytes == _WORDS.size and Feature.PERMUTATION not in options.lacks
    fits = op.type.size == _WORD and frame.width >= _LANES and whole.has_narrow_offsets
    if not (frame.kernel.guard and has_avx512 and fits):
        return mask
    terms, strides = [*_terms(values, op.args[1])], values.strides
    groups: list[Op] = []
    if _is_rank(values, op.args[1]):
        choices = [x for x in _conditions(frame.kernel, terms) if not strides[x].is_uniform]
        if choices:
            groups = [chosen := b.and_(mask, values.mask(choices[0])), b.xor(mask, chosen)]
        elif mask.constant is None:
            groups = [mask]
    if not (groups or any(strides[x].stride == 1 for x in terms)):
        return mask
    start, offsets = whole.lane_offsets(of_all=False)
    offsets = b.op(ops.FREEZE, offsets.type, (offsets,), 1)  # an idle lane's may be undefined
    slots = [frame.slot((store_runs, number), offsets.type.size) for number in range(2)]
    for slot, vector in zip(slots, (offsets, values.vector(op.args[2])), strict=True):
        b.write(slot, vector)
    left = mask
    for first in range(0, frame.width, _LANES):
        piece = _Piece(values, start, *(b.read(_WORDS, b.index(x, first, _WORD)) for x in slots))
        active, *parts = (b.convert(b.shr(x, first), Type.u16) for x in (mask, *groups))
        for stored in [*map(piece.packed, parts)] or [piece.beside(x, active) for x in _ENDS]:
            left = b.and_(left, b.not_(b.shl(b.convert(stored, mask.type), first)))
    return left


def _terms(values: GangValues, op: Op, depth: int = 8) -> Iterator[Op]:
    """What is added up to make an offset, whatever its sign or scale."""
    is_scaled = op.kind in (ops.MUL, ops.SHL) and op.args[1].constant is not None
    if depth and values.strides[op].stride is None and (is_scaled or op.kind in _ADDING):
        for arg in op.args:
            yield from _terms(values, arg, depth - 1)
    else:
        yield op


def _conditions(kernel: KernelIR, terms: list[Op]) -> Iterator[Op]:
    """Those by which lanes choose among values for these terms."""
    yield from (term.args[0] for term in terms if term.kind is ops.SELECT)
    for block in kernel.blocks():
        if block.dominator and block.dominator.condition and any(x in terms for x in block.phis()):
            yield block.dominator.condition


def _is_rank(values: GangValues, offset: Op) -> bool:
    """Whether it depends on a count of lower lanes: a scan, or the bits of a ballot."""
    kernel = values.frame.kernel
    scans = [collective.result for collective in kernel.collectives() if collective.is_scan]
    parts = backward_slice(kernel.ops(), [offset])
    return any(op.kind is ops.POPC or any(map(op.restores, scans)) for op in parts)


class _Piece:
    """One register of a gang. Each method stores a run, and gives the mask of its lanes."""

    def __init__(self, values: GangValues, start: Op, offsets: Op, words: Op) -> None:
        self._frame, self._b = values.frame, values.frame.b
        self._start, self._offsets, self._words = start, offsets, words

    def beside(self, lane: int, active: Op) -> Op:
        """The active lanes whose offsets follow from this one's."""
        address, in_step = self._run(self._offsets, lane)
        in_step = self._b.and_(in_step, active)
        self._b.op(ops.WRITE_MASKED, VOID, (address, self._words, in_step))
        return in_step

    def packed(self, group: Op) -> Op:
        """All of the group if its offsets are consecutive, and otherwise none."""
        b = self._b
        offsets, words = (
            b.op(ops.COMPRESS, _WORDS, (x, group)) for x in (self._offsets, self._words)
        )
        address, in_step = self._run(offsets, 0)
        count = b.unary(ops.POPC, b.convert(group, Type.u32))
        lowest = b.convert(b.sub(b.shl(b.bits(1, Type.u32), count), 1), Type.u16)
        is_run = b.compare("eq", b.and_(in_step, lowest), lowest)
        b.op(ops.WRITE_MASKED, VOID, (address, words, b.select(is_run, lowest, 0)))
        return b.select(is_run, group, 0)

    def _run(self, offsets: Op, lane: int) -> tuple[Op, Op]:
        """Where a vector starts that has this lane in its place, and which others it has there."""
        b, own = self._b, extracted(self._frame, Element(offsets, lane))
        first, steps = b.sub(own, _WORD * lane), b.constants(range(0, _WORDS.size, _WORD), Type.u32)
        in_step = b.compare("eq", offsets, b.add(b.splat(first, _LANES), steps))
        address = b.index(self._start, b.convert(b.bitcast(first, Type.i32), Type.u64))
        return address, b.op(ops.TO_MASK, Type.u16, (in_step,))
