"""Recognises the **split** of a radix sort, which becomes a `partition`.

In a split, a scan of a flag gives each lane a place in shared memory: first the lanes of one kind,
in order, and then the others. With the values in that order, the store is consecutive.
"""

from typing import NamedTuple

from atlasasm.compiler.analysis.barriers import has_uniform_barriers
from atlasasm.compiler.analysis.lane_values import LaneValues
from atlasasm.compiler.analysis.ranks import Corners, Equivalents, Flag, as_flag
from atlasasm.compiler.analysis.uniformity import Uniformity
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import Coordinate, Space
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.nodes import Block, KernelIR, Op, leaf
from atlasasm.compiler.ir.types import VOID
from atlasasm.compiler.options import CompileOptions, Feature
from atlasasm.compiler.transforms.dead_code import eliminate_dead_code
from atlasasm.isa.types import Type
from atlasasm.support.graphs import reached

_ITEM_BYTES = 4


class _Diamond(NamedTuple):
    """A branch whose two arms are straight, and join."""

    condition: Op
    arms: tuple[list[Block], list[Block]]  # each from its end: where it holds, and where not


def find_partitions(kernel: KernelIR, options: CompileOptions) -> None:
    (region,) = kernel.regions
    can_permute = Feature.PERMUTATION not in options.lacks and kernel.block_size % 8 == 0
    if not (any(map(_is_scan, region.ops())) and can_permute and has_uniform_barriers(kernel)):
        return
    diamonds = {block: found for block in region.blocks if (found := _diamond(block))}
    selects = {
        phi: (condition, *(phi.args[block.predecessors.index(arm[0])] for arm in arms))
        for block, (condition, arms) in diamonds.items()
        for phi in block.phis()
    }
    finder = _Finder(kernel, Equivalents(selects, _broadcasts(kernel)))
    route = Uniformity.of(kernel, kernel.block_size, {}, divergent={ops.LOAD}).routes[region]
    for block in region.blocks:
        if route.waiting[block] and not block.successors:  # some lanes may have ended
            break
        if not route.waiting[block]:
            if block in diamonds:
                finder.in_arms(block, diamonds[block])
            for op in [op for op in block.ops if _is_word_store(op)]:
                if code := finder.replacement(op, op):
                    block.ops[block.ops.index(op) : block.ops.index(op) + 1] = code
    eliminate_dead_code(kernel, options)


def _is_scan(op: Op) -> bool:
    return op.kind is ops.COLLECTIVE and op.combination.is_scan


def _is_word_store(op: Op) -> bool:
    return op.kind is ops.STORE and op.access.space is Space.SHARED and op.type.size == _ITEM_BYTES


def _diamond(join: Block) -> _Diamond | None:
    arms = [[source] for source in join.predecessors]
    for arm in arms:
        while len(arm[-1].predecessors) == 1 and not arm[-1].condition:
            arm += arm[-1].predecessors
    if len(arms) != 2 or (fork := arms[0].pop()) is not arms[1].pop():
        return None
    if not (all(arms) and fork.condition and fork.loop is join.loop):
        return None
    taken, other = arms if arms[0][-1] is fork.successors[0] else arms[::-1]
    return _Diamond(fork.condition, (taken, other))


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
        writes = [x for x in shared if x.args[0] is load.args[0] and x.kind is not ops.LOAD]
        if [(x.kind, x.type) for x in writes] != [(ops.STORE, load.type)]:
            continue
        home, (store,) = homes[writes[0]], writes
        is_own = lanes.offsets(store, reaching[home]) == {last: load.args[1].number}
        if not (is_own and lanes.offsets(load, 1) and home.loop is homes[load].loop):
            continue
        avoiding = lanes.reaching(region, home)
        above = reached([homes[load]], lambda x: [x.dominator] if x.dominator else [])
        between = order[order.index(store) : order.index(load)]
        waits = (homes[op] for op in between if op.kind.is_barrier)
        if any(block in above and not avoiding[block] >> last for block in waits):
            found[load] = store.args[2]
    return found


class _Finder:
    def __init__(self, kernel: KernelIR, known: Equivalents) -> None:
        self._kernel, self._known = kernel, known

    def in_arms(self, join: Block, diamond: _Diamond) -> None:
        """Each arm may store the same value, and do nothing else."""
        taken, other = (
            [
                op
                for x in arm
                for op in x.ops
                if op.kind.must_run and op not in self._known.broadcasts
            ]
            for arm in diamond.arms
        )
        if len(taken) != 1 or len(other) != 1 or not all(map(_is_word_store, (*taken, *other))):
            return
        if code := self.replacement(taken[0], other[0], diamond.condition):
            for block in (block for arm in diamond.arms for block in arm):
                block.ops = [op for op in block.ops if op not in (*taken, *other)]
            join.ops[(count := len([*join.phis()])) : count] = code

    def replacement(self, taken: Op, other: Op, condition: Op | None = None) -> list[Op]:
        """The code for a split, if that is what the lanes make: each with one of these stores."""
        (base, offset, value), b = taken.args[:3], IRBuilder(Block(taken.location))
        parts = reached([offset], lambda op: op.args if op.kind.is_pure else self._known.choice(op))
        scans = [*filter(_is_scan, parts)]
        if len(scans) != 1 or other.args[0] is not base or other.args[2] is not value:
            return []
        if not (flag := as_flag(given := scans[0].args[0])):
            return []
        for goes_first in (False, True):
            start = self._start(flag.negated(goes_first), taken, other, condition)
            if start is not None:
                is_second = b.compare("eq" if goes_first else "ne", given, 0)
                ordered = b.op(ops.PARTITION, value.type, (value, is_second))
                lane = leaf(ops.COORDINATE, Type.u64, Coordinate.LANE)
                args = base, b.add(b.mul(lane, _ITEM_BYTES), start), ordered
                b.op(ops.STORE, value.type, args, taken.access._replace(conditions=0, fault=None))
                b.op(ops.SYNC, VOID)  # a lane may read back what it stored, which another now does
                break
        return b.block.ops

    def _start(self, second: Flag, taken: Op, other: Op, condition: Op | None) -> int | None:
        """The offset of the first place, if the places are a split's and all in bounds."""
        others, starts = self._kernel.block_size - 1, set()
        for is_second in (False, True):
            lane = Corners(self._kernel, self._known, second, is_second)
            if (holds := lane.decides(condition) if condition else True) is None:
                return None
            store = taken if holds else other
            offsets = lane.exact(store.args[1])
            if not offsets or not all(map(lane.passes, store.conditions)):
                return None
            places = (others, others, others, 0) if is_second else (others, 0, 0, 0)
            starts |= {x - _ITEM_BYTES * place for x, place in zip(offsets, places, strict=True)}
        return starts.pop() if len(starts) == 1 else None
