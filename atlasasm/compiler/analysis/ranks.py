"""Evaluates what a lane computes from scans and sums of a flag, which parts a block in two groups.

Take any one lane, and count the others: before or after it, and in the first group or the second.
A lane's number, a scan and a sum of the flag are all affine in those four counts. So it is enough
to evaluate an expression at four **corners**, where all the other lanes are of one kind.
"""

from collections.abc import Hashable
from typing import NamedTuple

from atlasasm.compiler.analysis.intervals import Interval, range_of
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import Coordinate
from atlasasm.compiler.ir.nodes import KernelIR, Op
from atlasasm.compiler.ir.types import BOOL

_DEPTH = 16
_Corners = tuple[int, ...]  # with the others: first and before, second and before, and then after


class Equivalents(NamedTuple):
    """What some values are, where their own operands do not say."""

    selects: dict[Op, tuple[Op, ...]]  # for a phi, the operands of an equal `select`
    broadcasts: dict[Op, Op]  # for a load, the value whose last lane it gives

    def choice(self, op: Op) -> tuple[Op, ...]:
        return op.args if op.kind is ops.SELECT else self.selects.get(op, ())


class Flag(NamedTuple):
    """Two values that are 0 or 1 and have one root are equal, or else each other's negation."""

    root: Hashable
    is_negated: bool = False

    def negated(self, negates: bool) -> "Flag":
        return Flag(self.root, self.is_negated != negates)


def as_flag(op: Op, depth: int = _DEPTH) -> Flag | None:
    """None unless the value is always 0 or 1."""
    if op.type.is_float or not depth:
        return None
    constants = tuple(arg.constant for arg in op.args)
    negates = {
        (ops.CONVERT, (None,)): False,
        (ops.BITCAST, (None,)): False,
        (ops.XOR, (None, 1)): True,
        (ops.SUB, (1, None)): True,
        (ops.NE, (None, 0)): False,
        (ops.NE, (None, 1)): True,
        (ops.EQ, (None, 0)): True,
        (ops.EQ, (None, 1)): False,
        (ops.LT, (0, None)): False,
        (ops.SELECT, (None, 1, 0)): False,
        (ops.SELECT, (None, 0, 1)): True,
    }.get((op.kind, constants))
    if negates is not None and (inner := as_flag(op.args[constants.index(None)], depth - 1)):
        return inner.negated(negates)
    if op.kind in (ops.EQ, ops.NE):
        return Flag(op.args, op.kind is ops.NE)
    return Flag(op) if op.type is BOOL or range_of(op) == Interval(0, 1) else None


class Corners:
    """The values, at the corners, of a lane in one of the two groups."""

    def __init__(self, kernel: KernelIR, known: Equivalents, second: Flag, is_second: bool) -> None:
        self._kernel, self._known = kernel, known
        self._second, self._is_second, self._others = second, is_second, kernel.block_size - 1
        is_row = kernel.block[0] == kernel.block_size
        self._numbers = (Coordinate.LANE, *[Coordinate.LANE_X] * is_row)
        self._found: dict[Op, _Corners | None] = {}

    def decides(self, op: Op) -> bool | None:
        """Its truth, if it is the flag or its negation."""
        flag = as_flag(op)
        if not flag or flag.root != self._second.root:
            return None
        return self._is_second == (flag == self._second)

    def passes(self, condition: Op) -> bool:
        if condition.kind is not ops.LT:
            return False
        value, limit = map(self.exact, condition.args)
        return bool(value and limit and max(value) < min(limit))

    def exact(self, op: Op, depth: int = _DEPTH) -> _Corners | None:
        """Its values, if they are natural numbers that do not wrap."""
        found = self._wrapping(op, depth)
        fits = found and min(found) >= 0 and max(found) <= op.type.mask >> op.type.is_signed
        return found if fits else None

    def _wrapping(self, op: Op, depth: int) -> _Corners | None:
        """Its values, modulo the size of its type."""
        if op not in self._found:
            self._found[op] = self._derive(op, depth)
        return self._found[op]

    def _derive(self, op: Op, depth: int) -> _Corners | None:
        if op.type.is_float or not depth:
            return None
        if op.constant is not None:
            is_negative = op.type is not BOOL and op.constant > op.type.mask >> 1
            return (op.constant - is_negative * (op.type.mask + 1),) * 4
        if (holds := self.decides(op)) is not None:
            return (int(holds),) * 4
        match op.kind:
            case ops.COORDINATE if op.coordinate in self._numbers:
                return self._others, self._others, 0, 0
            case ops.LOAD if op in self._known.broadcasts:
                return self._of_last_lane(self._known.broadcasts[op], depth - 1)
            case ops.COLLECTIVE:
                return self._count(op)
            case ops.SELECT | ops.PHI if choice := self._known.choice(op):
                holds = self.decides(choice[0])
                return None if holds is None else self._wrapping(choice[2 - holds], depth - 1)
            case ops.CONVERT if op.type.bits > op.args[0].type.bits:
                return self.exact(op.args[0], depth - 1)
            case ops.CONVERT | ops.BITCAST:
                return self._wrapping(op.args[0], depth - 1)
            case ops.ADD | ops.SUB | ops.MUL | ops.SHL:
                return self._arithmetic(op, depth - 1)
        return None

    def _arithmetic(self, op: Op, depth: int) -> _Corners | None:
        left, right = (self._wrapping(arg, depth) for arg in op.args)
        if not (left and right and op.kind.evaluate):
            return None
        is_affine = {
            ops.MUL: len({*left}) == 1 or len({*right}) == 1,
            ops.SHL: op.args[1].constant is not None and 0 <= right[0] < op.type.bits,
        }.get(op.kind, True)
        return tuple(map(op.kind.evaluate, left, right)) if is_affine else None

    def _of_last_lane(self, value: Op, depth: int) -> _Corners | None:
        """The last lane's value, if that is affine in the size of the second group alone."""
        first, second = (
            Corners(self._kernel, self._known, self._second, x)._wrapping(value, depth)
            for x in (False, True)
        )
        if not (first and second):
            return None
        start, step = first[0], second[0] - first[0]
        if first[1] - start != step * self._others or second[1] - first[1] != step:
            return None
        return tuple(start + step * (self._is_second + x) for x in (0, self._others) * 2)

    def _count(self, collective: Op) -> _Corners | None:
        flag, how = as_flag(collective.args[0]), collective.combination
        adds = [op.kind for op in how.combine.ops() if op.kind.is_pure] == [ops.ADD]
        if not (adds and flag and flag.root == self._second.root):
            return None
        counts_second = flag == self._second
        before = (0, self._others) if counts_second else (self._others, 0)
        after = (0, 0) if how.is_scan else before
        return tuple(x + (self._is_second == counts_second) for x in (*before, *after))
