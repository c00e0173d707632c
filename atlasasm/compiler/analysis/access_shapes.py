"""The shape of an access: all that its code depends on, apart from the values that go in.

Accesses of one shape can share a function. A shape is plain data, from which `instantiate` makes
an access again, so a function that is built from that cannot depend on any one of its callers.
"""

from typing import NamedTuple

from atlasasm.compiler.analysis.uniformity import LaneStride, Uniformity, is_counter_or_zero
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import FaultInfo
from atlasasm.compiler.ir.nodes import Access, Op
from atlasasm.compiler.ir.ops import OpKind
from atlasasm.compiler.ir.types import BOOL, ValueType

_ADDRESSING = (ops.ADD, ops.SUB, ops.MUL, ops.SHL, ops.CONVERT, ops.BITCAST)
_TESTING = (ops.LT, ops.LE, ops.EQ, ops.NE, ops.AND, ops.OR)
# A constant operand of these decides a stride, or makes much better code.
_SCALING = (ops.MUL, ops.SHL, ops.SHR, ops.AND, ops.DIV, ops.REM, ops.MULHI)


class _Node(NamedTuple):
    """One value: an input if `kind` is `PARAMETER`. Operands are the numbers of earlier nodes."""

    kind: OpKind
    type: ValueType
    operands: tuple[int, ...]
    stride: int | None
    exact: bool
    leaf: Op | None = None  # the node itself, if it is part of the shape


class AccessShape(NamedTuple):
    nodes: tuple[_Node, ...]  # the last is the access
    access: Access

    def instantiate(self, strides: Uniformity) -> list[Op]:
        """An operation for each node. Their strides are added to `strides`."""
        made: list[Op] = []
        for kind, type_, operands, stride, exact, leaf in self.nodes:
            attribute = self.access if kind.is_access else None
            made.append(leaf or Op(kind, type_, tuple(made[x] for x in operands), attribute))
            if not leaf:
                strides.assume(made[-1], LaneStride(stride, 0, exact))
        return made


def shape_of(
    op: Op, strides: Uniformity, depth: int, *, is_cold: bool
) -> tuple[AccessShape, list[Op]]:
    """The shape, and its inputs in order.

    The shape reaches back from the access through the arithmetic on its address, up to `depth`
    operations, so that most inputs are scalars or narrow vectors. That of a slow path, which
    `is_cold`, reaches further, so that the code around it need compute no vector for its sake.
    """
    nodes: list[_Node] = []
    numbers: dict[tuple[Op, bool], int] = {}
    inputs: list[Op] = []

    def visit(value: Op, depth: int, is_fixed: bool = False) -> int:
        if (number := numbers.get((value, is_fixed))) is not None:
            return number
        known, kind, operands = strides[value], value.kind, tuple[int, ...]()
        if depth and _is_recomputed(value, known, is_cold):
            scales = kind in _SCALING
            operands = tuple(
                visit(x, depth - 1, scales and x.kind is ops.CONST) for x in value.args
            )
        elif not is_fixed:
            kind = ops.PARAMETER
            inputs.append(value)
        leaf = value if is_fixed else None
        numbers[value, is_fixed] = len(nodes)
        nodes.append(_Node(kind, value.type, operands, known.stride, known.exact, leaf))
        return len(nodes) - 1

    keeps_base = op.kind is ops.ATOMIC or not is_cold  # their code depends on the buffer
    end = 2 + len(op.data)
    operands = (
        visit(op.args[0], depth, keeps_base and op.base_argument is not None),
        visit(op.args[1], depth),
        *(visit(x, 0) for x in op.args[2:end]),
        *(visit(x, depth) for x in op.args[end:]),
    )
    known, fault = strides[op], op.access.fault
    nodes.append(_Node(op.kind, op.type, operands, known.stride, known.exact))
    access = op.access._replace(fault=fault and FaultInfo(fault.kind))
    return AccessShape(tuple(nodes), access), inputs


def _is_recomputed(op: Op, known: LaneStride, is_cold: bool) -> bool:
    if known.is_linear or not op.kind.is_lanewise or op.kind.attribute:
        return False
    if known.stride is not None:
        return not is_counter_or_zero(op)
    if any(x.type.is_float for x in (op, *op.args)):
        return False
    if op.type is BOOL:
        return op.kind in _TESTING
    is_simple = all(x.kind is ops.CONST for x in op.args[1:])
    return op.type.bits == 64 and op.kind in _ADDRESSING and (is_cold or is_simple)
