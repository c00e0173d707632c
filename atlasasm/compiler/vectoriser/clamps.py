"""Loads at the edge of a picture, where a clamp takes a few lanes out of a consecutive run.

The others are copied as two vectors of half a gang, which overlap and stay within that run.
"""

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import Space
from atlasasm.compiler.ir.nodes import Block, Op
from atlasasm.compiler.ir.types import vector_of
from atlasasm.compiler.vectoriser.values import GangValues, SingleLane, Spills
from atlasasm.isa.types import Type
from atlasasm.support.graphs import reached

_LEAST_WIDTH = 16


def is_clamped(values: GangValues, op: Op) -> bool:
    """Whether `copy_run` pays: only beside a fast version do the edges take much of the time."""
    frame, strides = values.frame, values.strides
    if not frame.kernel.fast_version or frame.width < _LEAST_WIDTH or op.kind is not ops.LOAD:
        return False
    base, offset = op.args[:2]
    is_plain = op.access.space is Space.GLOBAL and not op.is_generic and strides[base].is_uniform
    if not is_plain or strides[offset].stride != op.type.size:
        return False
    terms = reached([offset], lambda x: [y for y in x.args if strides[y].stride and x.kind.is_pure])
    return any(x.kind in (ops.MIN, ops.MAX, ops.REM) for x in terms)


def copy_run(values: GangValues, op: Op, mask: Op, spills: Spills) -> Op:
    """Load the lanes around the middle one into the slot for results. It gives the other lanes."""
    frame, b, (base, offset) = values.frame, values.frame.b, op.args[:2]
    size, half = op.type.size, frame.width // 2
    left, done = b.variable("left", mask), Block()
    b.leave_unless(frame.is_full(mask), done)
    start = b.sub(SingleLane(values, spills, b.bits(half))[offset], half * size)
    steps = b.constants(range(0, frame.width * size, size), offset.type)
    expected = b.add(b.splat(start, frame.width), steps)
    run = values.packed(b.compare("eq", values.vector(offset), expected))
    for condition in op.conditions:
        run = b.and_(run, values.mask(condition))
    lanes = b.convert(run, Type.u64)
    b.leave_unless(b.compare("ge", b.unary(ops.POPC, lanes), half), done)
    lowest, end = b.unary(ops.CTZ, lanes), b.sub(b.bits(64), b.unary(ops.CLZ, lanes))
    b.leave_unless(b.compare("eq", b.sub(end, lowest), b.unary(ops.POPC, lanes)), done)
    for lane in (lowest, b.sub(end, half)):
        source = b.index(values.first(base), b.add(start, b.mul(lane, size)))
        b.write(b.index(spills.slot(), lane, size), b.read(vector_of(op.type, half), source))
    b.set(left, b.xor(mask, run))
    b.enter(done)
    return b.get(left)
