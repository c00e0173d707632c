"""Delinearisation: a block with one axis, which the code cuts into rows, gets two axes.

`lane % 16` and `lane / 16` become coordinates, which the guard and coarsening understand. Each
lane keeps its number.
"""

from typing import NamedTuple

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import LANE_COORDINATES
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.editing import rewrite
from atlasasm.compiler.ir.nodes import KernelIR, Op, leaf
from atlasasm.compiler.options import CompileOptions
from atlasasm.compiler.transforms.dead_code import eliminate_dead_code
from atlasasm.compiler.transforms.value_numbering import number_values
from atlasasm.isa.types import Type

_LANE, _X, _Y, _ = (leaf(ops.COORDINATE, Type.u64, each) for each in LANE_COORDINATES)


class _Part(NamedTuple):
    """A lane's column or row, times `factor`, if rows have this length."""

    length: int
    coordinate: Op
    factor: int


def find_rows(kernel: KernelIR, options: CompileOptions) -> None:
    (region,), size = kernel.regions, kernel.block_size
    if size != kernel.block[0] or size & size - 1 or kernel.has_warps:
        return
    multiples, parts = {_LANE: 1, _X: 1}, dict[Op, _Part]()
    for op in (x for x in region.ops() if x.args and x.args[0] in multiples):
        factor = multiples[op.args[0]]
        if op.kind is ops.SHL and (count := op.args[1].constant) is not None:
            factor <<= count
        if op.kind in (ops.CONVERT, ops.BITCAST) or factor != multiples[op.args[0]]:
            if not op.type.is_float and factor * size < 1 << op.type.bits - 1:
                multiples[op] = factor
        elif (part := _part_of(op, factor, size)) and 1 < part.length < size:
            parts[op] = part
    lengths = {part.length for part in parts.values()}
    # Several lengths are a tree's or a network's, and short rows would make the gangs narrow.
    if len(lengths) != 1 or {x.coordinate for x in parts.values()} != {_X, _Y}:
        return
    if (length := min(lengths)) < kernel.width:
        return

    def rule(b: IRBuilder, op: Op) -> Op | None:
        part = parts.get(op)
        return b.mul(b.convert(part.coordinate, op.type), part.factor) if part else None

    former = {_X: _LANE, _Y: leaf(ops.CONST, Type.u64, 0)}
    for op in region.ops():
        op.args = tuple(former.get(x, x) for x in op.args)
    rewrite(region, rule)
    kernel.block = length, size // length, 1
    number_values(kernel, options)
    eliminate_dead_code(kernel, options)


def _part_of(op: Op, factor: int, size: int) -> _Part | None:
    """Its first operand is the lane times `factor`, which is a power of two."""
    constant = op.args[-1].constant
    if constant is None:
        return None
    if op.kind is ops.SHR:
        return _Part((1 << constant) // factor, _Y, 1)
    kept = constant // factor % size  # the bits of the lane
    if op.kind is ops.AND and not kept & kept + 1:
        return _Part(kept + 1, _X, factor)
    length = size - kept
    is_high = op.kind is ops.AND and not length & length - 1
    return _Part(length, _Y, length * factor) if is_high else None
