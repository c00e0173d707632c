"""The least and greatest value of an integer or a boolean, from those of its operands."""

from typing import NamedTuple

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import LANE_COORDINATES
from atlasasm.compiler.ir.nodes import Op
from atlasasm.compiler.ir.types import ValueType
from atlasasm.isa.limits import MAX_BLOCK_LANES, MAX_BLOCKS


class Interval(NamedTuple):
    least: int
    most: int

    def joined(self, other: "Interval") -> "Interval":
        return Interval(min(self.least, other.least), max(self.most, other.most))

    def within(self, other: "Interval") -> "Interval":
        """The intersection. If that is empty the code is not reached, so any answer is right."""
        met = Interval(max(self.least, other.least), min(self.most, other.most))
        return met if met.least <= met.most else self


TRUE, FALSE = Interval(1, 1), Interval(0, 0)


def whole(type_: ValueType) -> Interval:
    least = -(1 << type_.bits - 1) if type_.is_signed else 0
    return Interval(least, least + type_.mask)


def wrapped(least: int, most: int, type_: ValueType) -> Interval:
    """The range that the type holds for these exact values."""
    limits = whole(type_)
    shift = (least - limits.least) >> type_.bits << type_.bits
    return Interval(least - shift, most - shift) if most - shift <= limits.most else limits


def derived(op: Op, *given: Interval) -> Interval:
    """The range of a pure operation. That of a float means nothing."""
    type_, a, b = op.type, given[0], given[-1]
    if type_.is_float or any(argument.type.is_float for argument in op.args):
        return whole(type_)
    match op.kind:
        case ops.ADD:
            return wrapped(a.least + b.least, a.most + b.most, type_)
        case ops.SUB:
            return wrapped(a.least - b.most, a.most - b.least, type_)
        case ops.MUL:
            corners = [x * y for x in a for y in b]
            return wrapped(min(corners), max(corners), type_)
        case ops.CONVERT | ops.BITCAST:
            return wrapped(*a, type_)
        case ops.MIN | ops.MAX:
            pick = min if op.kind is ops.MIN else max
            return Interval(pick(a.least, b.least), pick(a.most, b.most))
        case ops.SELECT:
            return given[1] if a == TRUE else b if a == FALSE else given[1].joined(b)
        case ops.LT | ops.LE:
            gap = op.kind is ops.LT
            return Interval(a.most + gap <= b.least, a.least + gap <= b.most)
        case ops.EQ | ops.NE:
            may_meet = a.least <= b.most and b.least <= a.most
            is_equal = a == b and a.least == a.most
            return (
                Interval(is_equal, may_meet)
                if op.kind is ops.EQ
                else Interval(not may_meet, not is_equal)
            )
        case ops.AND if a.least >= 0 or b.least >= 0:
            most = min(x.most for x in (a, b) if x.least >= 0)
            return Interval(a.least & b.least if type_.bits == 1 else 0, most)
    return _of_naturals(op, a, b) if min(a.least, b.least) >= 0 else whole(type_)


def range_of(op: Op, depth: int = 5) -> Interval:
    """What the form of an integer shows, in any launch."""
    if op.integer is not None:
        return Interval(op.integer, op.integer)
    if op.kind is ops.COORDINATE:
        return Interval(
            0, (MAX_BLOCK_LANES if op.coordinate in LANE_COORDINATES else MAX_BLOCKS) - 1
        )
    if not (depth and op.kind.is_lanewise):
        return whole(op.type)
    return derived(op, *(range_of(arg, depth - 1) for arg in op.args))


def _of_naturals(op: Op, a: Interval, b: Interval) -> Interval:
    match op.kind:
        case ops.OR | ops.XOR:
            most = (1 << max(a.most, b.most).bit_length()) - 1
            if op.kind is ops.XOR and a.least == a.most and b.least == b.most:
                return Interval(a.least ^ b.least, a.least ^ b.least)
            return Interval(max(a.least, b.least) if op.kind is ops.OR else 0, most)
        case ops.SHL if b.most < op.type.bits:
            return wrapped(a.least << b.least, a.most << b.most, op.type)
        case ops.SHR if b.most < op.type.bits:
            return Interval(a.least >> b.most, a.most >> b.least)
        case ops.DIV:
            return Interval(a.least // max(b.most, 1), a.most // max(b.least, 1))
        case ops.REM:
            return Interval(0, min(a.most, max(b.most - 1, 0)))
    return whole(op.type)
