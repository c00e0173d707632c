"""Thread coarsening: one lane does the work of several, which are its copies.

The block shrinks along z, then y, then x. The copies of a gang are the gangs that follow it along
those axes, since neighbours share the most loads, and a processor prefetches what comes in order.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

from atlasasm.compiler.analysis.dataflow import address_slice
from atlasasm.compiler.analysis.gang_layout import GangLayout
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import LANE_AXES, Coordinate, Space, Variable
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.cfg import reachable
from atlasasm.compiler.ir.nodes import Block, KernelIR, Op, Region, leaf
from atlasasm.compiler.ir.types import BOOL, VOID
from atlasasm.compiler.options import CompileOptions
from atlasasm.compiler.transforms.dead_code import eliminate_dead_code
from atlasasm.compiler.transforms.ssa import rebuild_ssa
from atlasasm.compiler.versioning.inductions import eliminate_inductions
from atlasasm.compiler.versioning.variance import Axes, Variance
from atlasasm.isa.types import Type

Shape = tuple[int, int, int]


def shrunk(block: Shape, factor: int) -> Shape | None:
    """The block with `factor` times fewer lanes, or None if its shape does not allow that."""
    x, y, z = block
    if z % factor == 0:
        return x, y, z // factor
    if factor % z == 0 and y * z % factor == 0:
        return x, y * z // factor, 1
    return (x * y * z // factor, 1, 1) if factor % (y * z) == 0 == x * y * z % factor else None


def axes_between(block: Shape, smaller: Shape) -> Axes:
    return frozenset(axis for axis in range(3) if block[axis] != smaller[axis])


def can_coarsen(kernel: KernelIR, variance: Variance) -> bool:
    def is_obstacle(op: Op, block: Block) -> bool:
        if op.kind in (ops.SYNC, ops.EXCHANGE):  # copies that take turns cannot wait for each other
            return block in variance.serial
        # A pointer does not say which copy's local array it means.
        return op.kind.is_barrier or op.kind.uses_pools or (op.is_generic and bool(kernel.local))

    found = (is_obstacle(op, block) for block in kernel.blocks() for op in block.ops)
    return not (kernel.shared.call_stack_bytes or any(found))


def coarsen(kernel: KernelIR, options: CompileOptions, factor: int) -> None:
    """The factor must leave whole gangs of the kernel's width, and `can_coarsen` must hold."""
    (region,), smaller = kernel.regions, shrunk(kernel.block, factor)
    assert smaller
    eliminate_inductions(kernel)
    eliminate_dead_code(kernel, options)
    _merge_blocks(region)
    copier = _Copier(kernel, options, smaller)
    region.blocks, kernel.lane_spacing = reachable(copier.entry()), copier.lane_spacing
    kernel.block, kernel.local = smaller, kernel.local * factor
    kernel.coarsening = factor
    rebuild_ssa(kernel, options)
    eliminate_dead_code(kernel, options)


def _merge_blocks(region: Region) -> None:
    """Copies take turns at the end of each block, so fewer blocks keep fewer values waiting."""
    for block in reversed(region.blocks):
        after = block.successors[0] if len(block.successors) == 1 else block
        if after.predecessors == [block] and not any(after.phis()):
            block.ops += after.ops
            block.successors, block.condition = after.successors, after.condition
            block.branch_pc, block.is_likely = after.branch_pc, after.is_likely
            block.ends_short_loop = after.ends_short_loop
            for each in after.successors:
                each.predecessors[each.predecessors.index(after)] = block
    region.blocks = sorted(reachable(region.blocks[0]), key=lambda block: block.position)


class _Copier:
    """Builds new blocks, between which values pass in variables. A copy is given by its number."""

    def __init__(self, kernel: KernelIR, options: CompileOptions, smaller: Shape) -> None:
        (self._region,) = kernel.regions
        self._options, self._smaller, self._array_count = options, smaller, len(kernel.local)
        self._variance = Variance(self._region, axes_between(kernel.block, smaller))
        self._block = kernel.block
        # Only the last axis to shrink can keep several gangs. So many places on it stand together.
        self._axis = axis = min(self._variance.axes)
        is_by_rows = GangLayout.of(kernel, options).follows_x
        self._unit = kernel.width if axis == 0 else 1 if is_by_rows else smaller[axis]
        self._gap = self._unit * (kernel.block[axis] // smaller[axis] - 1)
        self._pitch = math.prod(kernel.block[:axis])
        starts = [range(size if x > axis else 1) for x, size in enumerate(kernel.block)]
        starts[axis] = range(0, self._unit + self._gap, self._unit)
        self._places = [place[::-1] for place in itertools.product(*starts[::-1])]
        self._copies = range(len(self._places))
        self._firsts: dict[Axes, list[int]] = {}
        self._addressing = address_slice(kernel)
        self._variables: dict[tuple[Op, int], Variable] = {}
        self._passed: set[Op | None] = set()  # the values that another block may use
        for block in self._region.blocks:
            self._passed |= {*_used_in(block)}.difference(block.ops) | {block.condition}
        self._jammed = {x: Block() for x in self._region.blocks if x not in self._variance.serial}
        self._b = IRBuilder(Block())
        self._values: dict[tuple[Op, int], Op] = {}  # in the current block

    @property
    def lane_spacing(self) -> tuple[int, int]:
        return self._unit * self._pitch, self._gap * self._pitch

    def entry(self) -> Block:
        for block, new in self._jammed.items():
            self._fill(new, block, self._copies)
            if self._variance.diverges(block):
                new.successors = [self._in_turn(block, block.successors, block.condition)]
            else:
                new.condition = block.condition and self._value(block.condition, 0)
                ways = block.successors
                new.successors = [self._jammed.get(x) or self._in_turn(x, [x], None) for x in ways]
        return self._jammed[self._region.blocks[0]]

    def _in_turn(self, origin: Block, starts: list[Block], condition: Op | None) -> Block:
        """Each copy goes to one of `starts`, and on to where they meet. Then the next one does."""
        end = self._variance.meeting(origin)
        blocks = sorted(self._variance.between(starts, end), key=lambda block: block.position)
        onward = self._jammed[end] if end else Block(origin.location)
        for copy in reversed(self._copies):
            clones = {block: Block() for block in blocks}
            for block, new in clones.items():
                self._fill(new, block, [copy])
                new.lane_offset = self._lane_offset(copy)
                new.condition = block.condition and self._value(block.condition, copy)
                new.successors = [clones.get(x, onward) for x in block.successors] or [onward]
            fork = self._start(Block(), origin)
            fork.condition = condition and self._value(condition, copy)
            fork.successors = [clones.get(x, onward) for x in starts]
            onward = fork
        return onward

    def _start(self, new: Block, block: Block) -> Block:
        new.location, new.branch_pc = block.location, block.branch_pc
        new.is_likely = block.is_likely
        self._b.block, self._b.location, self._values = new, block.location, {}
        return new

    def _fill(self, new: Block, block: Block, copies: Sequence[int]) -> None:
        """With the block's operations, and with what it sends to the phis that follow."""
        b, phis = self._b, list(block.phis())
        self._start(new, block).ends_short_loop = block.ends_short_loop
        for phi, copy in itertools.product(phis, copies):
            if self._first(phi, copy) == copy:
                self._define(phi, copy, b.get(self._variable(phi, ~copy)))
        for run in self._runs(self._pinned(block.ops[len(phis) :], len(copies))):
            for copy, op in itertools.product(copies, run):
                if self._first(op, copy) == copy:
                    self._define(op, copy, self._copied(op, copy))
        for (phi, value), copy in itertools.product(_sent_by(block), copies):
            if self._first(phi, copy) == copy:
                b.set(self._variable(phi, ~copy), self._value(value, copy))

    def _is_arithmetic(self, op: Op) -> bool:
        return op.kind.is_pure and op not in self._addressing

    def _pinned(self, code: list[Op], copies: int) -> list[Op]:
        """A store may branch, and LLVM would move the later copies' long chains past that."""
        first = next((n for n, op in enumerate(code) if _is_global_store(op)), 0)
        chain = [op for op in code[:first] if self._is_arithmetic(op) and self._variance[op]]
        if copies == 1 or len(chain) < self._options.long_chain_ops:
            return code
        used = {arg for op in code[first:] for arg in op.args if arg.type is not BOOL}
        pins = [Op(ops.PIN, VOID, (op,), None, op.location) for op in chain if op in used]
        return [*code[:first], *pins, *code[first:]]

    def _runs(self, code: list[Op]) -> Iterator[list[Op]]:
        """The copies take turns after each run.

        Short runs interleave their chains of arithmetic. But what a copy loads should not wait in a
        register for the others, and its accesses to neighbouring items should stay together.
        """
        run, arithmetic, has_written = list[Op](), 0, False
        for op in code:
            is_arithmetic = self._is_arithmetic(op)
            is_shared = self._variance[op] < self._variance.axes
            if run and (
                op.kind.is_barrier
                or run[-1].kind in (ops.SYNC, ops.PIN)
                or (op.kind is ops.LOAD and arithmetic)
                or (is_arithmetic and arithmetic >= self._options.interleaved_ops)
                # A shared load must follow the earlier stores of every copy.
                or (has_written and op.kind is ops.LOAD and is_shared)
            ):
                yield run
                run, arithmetic, has_written = [], 0, False
            run.append(op)
            arithmetic += is_arithmetic
            has_written |= op.kind.effect is ops.SideEffect.WRITES
        if run:
            yield run

    def _first(self, op: Op, copy: int) -> int:
        """The first copy that has the same value."""
        axes = self._variance[op.args[0] if op.kind is ops.PIN else op]
        if axes not in self._firsts:
            keys = [[place[axis] for axis in axes] for place in self._places]
            self._firsts[axes] = [keys.index(key) for key in keys]
        return self._firsts[axes][copy]

    def _variable(self, op: Op, copy: int) -> Variable:
        """What is sent to a phi has the complement of the copy's number."""
        if (op, copy) not in self._variables:
            self._variables[op, copy] = Variable("copy", op.type)
        return self._variables[op, copy]

    def _define(self, op: Op, copy: int, value: Op) -> None:
        self._values[op, copy] = value
        if op in self._passed:
            self._b.set(self._variable(op, copy), value)

    def _value(self, op: Op, copy: int) -> Op:
        key = op, self._first(op, copy)
        if key not in self._values:
            is_leaf = op.kind.is_leaf
            self._values[key] = self._leaf(*key) if is_leaf else self._b.get(self._variable(*key))
        return self._values[key]

    def _leaf(self, op: Op, copy: int) -> Op:
        if op.kind is ops.LOCAL:
            return leaf(ops.LOCAL, op.type, op.number + copy * self._array_count)
        if op.kind is not ops.COORDINATE or not self._variance[op]:
            return op
        b = self._b
        if op.coordinate is Coordinate.LANE:
            return b.add(b.add(op, b.mul(self._skipped(), self._pitch)), self._lane_offset(copy))
        axis = LANE_AXES.index(op.coordinate)
        start = b.bits(self._places[copy][axis])
        return start if self._smaller[axis] == 1 else b.add(b.add(op, self._skipped()), start)

    def _skipped(self) -> Op:
        """How many places along the axis belong to the later copies of earlier lanes."""
        b = self._b
        if self._unit == self._smaller[self._axis]:
            return b.bits(0)
        place = leaf(ops.COORDINATE, Type.u64, LANE_AXES[self._axis])
        return b.mul(b.div(place, self._unit), self._gap)

    def _lane_offset(self, copy: int) -> int:
        x, y, z = self._places[copy]
        return x + self._block[0] * (y + self._block[1] * z)

    def _copied(self, op: Op, copy: int) -> Op:
        self._b.location, attribute = op.location, op.attribute
        if fault := op.fault_info:
            fault = fault._replace(lane_offset=self._lane_offset(copy))
            attribute = op.access._replace(fault=fault) if op.kind.is_access else fault
        return self._b.op(op.kind, op.type, tuple(self._value(x, copy) for x in op.args), attribute)


def _is_global_store(op: Op) -> bool:
    return op.kind is ops.STORE and op.access.space is Space.GLOBAL


def _sent_by(block: Block) -> Iterator[tuple[Op, Op]]:
    """The phis of its successors, each with the operand that comes from it."""
    for successor in block.successors:
        edge = successor.predecessors.index(block)
        yield from ((phi, phi.args[edge]) for phi in successor.phis())


def _used_in(block: Block) -> Iterator[Op]:
    yield from (arg for op in block.ops if op.kind is not ops.PHI for arg in op.args)
    yield from (value for _, value in _sent_by(block))
