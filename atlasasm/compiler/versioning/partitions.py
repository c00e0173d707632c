"""Recognises the **split** of a radix sort, which becomes a `partition`.

In a split, a scan of a flag gives each lane a place in shared memory: first the lanes without the
flag, in order, and then those with it. With the values in that order, the store is consecutive.

Take any one lane, and count the others: before or after it, and in the first group or the second.
A lane's number, a scan and a sum of the flag are all affine in those four counts. So it is enough
to evaluate a place at four **corners**, where all the other lanes are of one kind.
"""

from collections.abc import Hashable
from typing import NamedTuple

from atlasasm.compiler.analysis.barriers import has_uniform_barriers
from atlasasm.compiler.analysis.intervals import Interval, range_of
from atlasasm.compiler.analysis.lane_values import LaneValues
from atlasasm.compiler.analysis.uniformity import Uniformity
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import Coordinate, Space
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.editing import DELETE, rewrite
from atlasasm.compiler.ir.nodes import KernelIR, Op, leaf
from atlasasm.compiler.ir.types import BOOL, VOID
from atlasasm.compiler.options import CompileOptions, Feature
from atlasasm.compiler.transforms.dead_code import eliminate_dead_code
from atlasasm.compiler.transforms.if_conversion import convert_ifs
from atlasasm.isa.types import Type
from atlasasm.support.graphs import reached

_ITEM_BYTES = 4
_DEPTH = 16
_Corners = tuple[int, ...]  # with the others: first and before, second and before, and then after


class _Flag(NamedTuple):
    """Two values that are 0 or 1 and have one root are equal, or else each other's negation."""

    root: Hashable
    is_negated: bool = False

    def negated(self, negates: bool) -> "_Flag":
        return _Flag(self.root, self.is_negated != negates)


def find_partitions(kernel: KernelIR, options: CompileOptions) -> None:
    (region,) = kernel.regions
    has_scan = any(op.kind is ops.COLLECTIVE and op.combination.is_scan for op in region.ops())
    can_permute = Feature.PERMUTATION not in options.lacks and kernel.block_size % 8 == 0
    if not (has_scan and can_permute and has_uniform_barriers(kernel)):
        return
    convert_ifs(kernel, options)
    route = Uniformity.of(kernel, kernel.block_size, {}, divergent={ops.LOAD}).routes[region]
    ends = [x.position for x in region.blocks if not x.successors and route.waiting[x]]

    broadcasts = _broadcasts(kernel)

    def rule(b: IRBuilder, op: Op) -> Op | None:
        is_store = op.kind is ops.STORE and op.access.space is Space.SHARED
        is_by_all = not route.waiting[b.block] and all(x >= b.block.position for x in ends)
        if is_store and is_by_all and op.type.size == _ITEM_BYTES:
            return _partitioned(b, op, kernel, broadcasts)
        return None

    rewrite(region, rule)
    eliminate_dead_code(kernel, options)


def _broadcasts(kernel: KernelIR) -> dict[Op, Op]:
    """The loads that give all lanes what the last lane stored before a barrier, and that value.

    It is the usual way to share the total of a scan.
    """
    (region,), found = kernel.regions, {}
    if any(op.is_generic for op in region.ops()):
        return {}
    homes = {op: block for block in region.blocks for op in block.ops}
    shared = [op for op in homes if op.kind.is_access and op.access.space is Space.SHARED]
    lanes, last = LaneValues(kernel), kernel.block_size - 1
    reaching, order = lanes.reaching(region), list(homes)
    for load in (op for op in shared if op.kind is ops.LOAD and op.args[1].kind is ops.CONST):
        store, *others = [
            x for x in shared if x.args[0] is load.args[0] and x.kind is not ops.LOAD
        ] or [load]
        home = homes[store]
        if (
            others
            or store.kind is not ops.STORE
            or (store.type, home.loop) != (load.type, homes[load].loop)
        ):
            continue
        offsets, avoiding = lanes.offsets(store, reaching[home]), lanes.reaching(region, home)
        above = reached([homes[load]], lambda x: [x.dominator] if x.dominator else [])
        between = order[order.index(store) : order.index(load)]
        if offsets == {last: load.args[1].number} and any(
            op.kind.is_barrier and homes[op] in above and not avoiding[homes[op]] >> last
            for op in between
        ):
            found[load] = store.args[2]
    return found


def _partitioned(b: IRBuilder, store: Op, kernel: KernelIR, broadcasts: dict[Op, Op]) -> Op | None:
    parts = reached([store.args[1]], lambda op: op.args if op.kind.is_pure else ())
    scans = [op for op in parts if op.kind is ops.COLLECTIVE and op.combination.is_scan]
    if len(scans) != 1 or not (flag := _flag(given := scans[0].args[0])):
        return None
    for goes_first in (False, True):
        if (start := _start(store, flag.negated(goes_first), kernel, broadcasts)) is not None:
            is_second = b.compare("eq" if goes_first else "ne", given, 0)
            value = b.op(ops.PARTITION, store.type, (store.args[2], is_second))
            lane = leaf(ops.COORDINATE, Type.u64, Coordinate.LANE)
            args = store.args[0], b.add(b.mul(lane, _ITEM_BYTES), start), value
            b.op(ops.STORE, store.type, args, store.access._replace(conditions=0, fault=None))
            b.op(ops.SYNC, VOID)  # a lane may read back what it stored, which another now does
            return DELETE
    return None


def _start(store: Op, second: _Flag, kernel: KernelIR, broadcasts: dict[Op, Op]) -> int | None:
    """The offset of the first place, if the store is a split that stays in bounds."""
    others, starts = kernel.block_size - 1, set()
    for is_second in (False, True):
        lane = _Lane(kernel, broadcasts, second, is_second)
        offsets = lane.exact(store.args[1])
        if not offsets or not all(map(lane.passes, store.conditions)):
            return None
        places = (others, others, others, 0) if is_second else (others, 0, 0, 0)
        starts |= {x - _ITEM_BYTES * place for x, place in zip(offsets, places, strict=True)}
    return starts.pop() if len(starts) == 1 else None


def _flag(op: Op, depth: int = _DEPTH) -> _Flag | None:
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
    if negates is not None and (inner := _flag(op.args[constants.index(None)], depth - 1)):
        return inner.negated(negates)
    if op.kind in (ops.EQ, ops.NE):
        return _Flag(op.args, op.kind is ops.NE)
    return _Flag(op) if op.type is BOOL or range_of(op) == Interval(0, 1) else None


class _Lane:
    """The values, at the corners, of a lane in one of the two groups."""

    def __init__(
        self, kernel: KernelIR, broadcasts: dict[Op, Op], second: _Flag, is_second: bool
    ) -> None:
        self._kernel, self._broadcasts = kernel, broadcasts
        self._second, self._is_second, self._others = second, is_second, kernel.block_size - 1
        is_row = kernel.block[0] == kernel.block_size
        self._numbers = (Coordinate.LANE, *[Coordinate.LANE_X] * is_row)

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
        if op.type.is_float or not depth:
            return None
        if op.constant is not None:
            is_negative = op.type is not BOOL and op.constant > op.type.mask >> 1
            return (op.constant - is_negative * (op.type.mask + 1),) * 4
        if (flag := _flag(op)) and flag.root == self._second.root:
            return (int(self._is_second == (flag == self._second)),) * 4
        match op.kind:
            case ops.COORDINATE if op.coordinate in self._numbers:
                return self._others, self._others, 0, 0
            case ops.LOAD if op in self._broadcasts:
                return self._of_last_lane(self._broadcasts[op], depth - 1)
            case ops.COLLECTIVE:
                return self._count(op)
            case ops.SELECT if (flag := _flag(op.args[0])) and flag.root == self._second.root:
                holds = self._is_second == (flag == self._second)
                return self._wrapping(op.args[1 if holds else 2], depth - 1)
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
            _Lane(self._kernel, {}, self._second, x)._wrapping(value, depth) for x in (False, True)
        )
        if not (first and second):
            return None
        start, step = first[0], second[0] - first[0]
        if first[1] - start != step * self._others or second[1] - first[1] != step:
            return None
        return tuple(start + step * (self._is_second + x) for x in (0, self._others) * 2)

    def _count(self, collective: Op) -> _Corners | None:
        flag, how = _flag(collective.args[0]), collective.combination
        adds = [op.kind for op in how.combine.ops() if op.kind.is_pure] == [ops.ADD]
        if not (adds and flag and flag.root == self._second.root):
            return None
        counts_second = flag == self._second
        before = (0, self._others) if counts_second else (self._others, 0)
        after = (0, 0) if how.is_scan else before
        return tuple(x + (self._is_second == counts_second) for x in (*before, *after))
