"""What static addresses show about shared memory: how much a block needs, and what it must clear.

A set of bytes is an integer with a bit for each offset in the block's shared memory.
"""

import re
from functools import partial

from atlasasm.compiler.analysis.barriers import has_uniform_barriers
from atlasasm.compiler.analysis.gang_layout import GangLayout
from atlasasm.compiler.analysis.lane_values import LaneValues, array_ends, plain_shared_kind
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import LANE_AXES, Space
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.editing import rewrite
from atlasasm.compiler.ir.nodes import Block, KernelIR, Op, leaf
from atlasasm.compiler.options import CompileOptions
from atlasasm.compiler.transforms.dead_code import eliminate_dead_code
from atlasasm.compiler.versioning.bounds import Assumption, Symbols
from atlasasm.compiler.versioning.guard import GuardBuilder
from atlasasm.isa.limits import MAX_SHARED_BYTES
from atlasasm.isa.types import Type
from atlasasm.runtime.abi import CACHE_LINE, Argument

_SIZE = leaf(ops.ARGUMENT, Type.u64, Argument("shared_bytes"))


def _is_shared(op: Op) -> bool:
    return op.kind.is_access and op.access.space is Space.SHARED


def assume_shared_size(kernel: KernelIR, _options: CompileOptions) -> None:
    """The guard asks for as much of the array `shared` as lanes are sure to access.

    The static accesses within that much then have static conditions.
    """
    if not kernel.shared.is_dynamic:
        return
    (region,), lanes = kernel.regions, LaneValues(kernel)
    reaching, roomy = lanes.reaching(region), LaneValues(kernel, {_SIZE: MAX_SHARED_BYTES})
    homes = {
        op: block
        for block in region.blocks
        for op in block.ops
        if _is_shared(op) and op.args[0].number == kernel.shared.static_bytes
        if lanes.get(op.args[1]) and reaching[block]
    }
    ends = (
        max(offsets.values()) + op.type.size
        for op, block in homes.items()
        if (offsets := roomy.offsets(op, reaching[block])) and _is_exact(lanes, block)
    )
    if not (size := max(ends, default=0)):
        return
    symbols, tight = Symbols(), LaneValues(kernel, {_SIZE: size})
    is_enough = Assumption((symbols.invariant(_SIZE) - size,))
    guard = GuardBuilder(symbols, Op(ops.PARAMETER, Type.u64))
    kernel.guard = guard.finish([is_enough], kernel.guard)
    kernel.shared = kernel.shared._replace(assumed_bytes=size)

    def rule(b: IRBuilder, op: Op) -> None:
        if op in homes and op.conditions and tight.offsets(op, reaching[homes[op]]):
            inside = b.compare("lt", op.args[1], size - op.type.size + 1)
            op.args = (*op.args[:2], *op.data, inside, *op.reported)
            op.attribute = op.access._replace(conditions=1)

    rewrite(region, rule)


def _is_exact(lanes: LaneValues, block: Block) -> bool:
    """Whether the branch just before it, if any, is static."""
    while len(block.predecessors) == 1:
        (block,) = block.predecessors
        if block.condition:
            return lanes.truth(block.condition) is not None
    return True


def skip_clearing(kernel: KernelIR, _options: CompileOptions) -> None:
    """A block need not clear the bytes that it never reads, or that it is sure to write first."""
    (region,), layout = kernel.regions, kernel.shared
    accesses = [op for op in region.ops() if _is_shared(op)]
    if not accesses or layout.call_stack_bytes or any(op.is_generic for op in region.ops()):
        return
    if not has_uniform_barriers(kernel):
        return
    footprints = _Footprints(kernel)
    wanted = footprints.unwritten_reads()
    # A short gap between two ranges is quicker to clear than to skip.
    ranges = re.finditer(f"1(?:0{{0,{CACHE_LINE}}}1)*", f"{wanted:b}"[::-1])
    kernel.shared = layout._replace(cleared=tuple(x.span() for x in ranges) or ((0, 0),))


class _Footprints:
    def __init__(self, kernel: KernelIR) -> None:
        (self._region,), self._lanes = kernel.regions, LaneValues(kernel)
        self._reaching = self._lanes.reaching(self._region)
        self._ends = array_ends(kernel, MAX_SHARED_BYTES)
        self._avoiding: dict[Block, dict[Block, int]] = {}

    def _bytes(self, access: Op, lanes: int) -> int | None:
        if (offsets := self._lanes.offsets(access, lanes)) is None:
            return None
        item, found = (1 << access.type.size) - 1, 0
        for offset in {*offsets.values()}:
            found |= item << offset
        return found << access.args[0].number

    def unwritten_reads(self) -> int:
        """The bytes that a lane may read, unless they were written before an earlier barrier."""
        found = 0
        # At the end of each block: what is written for all lanes to see, and the last barrier.
        states: dict[Block | None, tuple[int, Block | None]] = {None: (0, None)}
        stores: list[tuple[Op, Block]] = []
        for block in self._region.blocks:
            (written, last), own = states[block.dominator], set()
            for op in block.ops:
                if op.kind.is_barrier:
                    since = last.position if last else 0
                    for store, home in stores:
                        written |= self._written(store, home, block) * (home.position >= since)
                    last = block
                elif plain_shared_kind(op) is ops.STORE:
                    stores.append((op, block))
                    own.add((*op.args[:2], op.type.size))
                elif _is_shared(op) and (*op.args[:2], op.type.size) not in own:
                    read, base = self._bytes(op, self._reaching[block]), op.args[0].number
                    whole = (1 << self._ends[base]) - (1 << base)
                    found |= (whole if read is None else read) & ~written
            states[block] = written, last
        return found

    def _written(self, store: Op, home: Block, barrier: Block) -> int:
        """What a store has surely written when the whole block has come to a later barrier."""
        if home not in self._avoiding:
            self._avoiding[home] = self._lanes.reaching(self._region, home)
        others = 0 if home is barrier else self._avoiding[home][barrier]
        return self._bytes(store, self._reaching[barrier] & ~others) or 0


def straighten_shared(kernel: KernelIR, options: CompileOptions) -> None:
    """A static access that is consecutive, and in bounds where lanes make it, loses its checks.

    Its vectors may then overhang the array, into a thread's other memory. Nothing may move it
    afterwards, so this is the last pass.
    """
    if not any(_is_shared(op) and op.conditions for op in kernel.ops()):
        return
    lanes, layout = LaneValues(kernel), GangLayout.of(kernel, options)
    if not layout.follows_x:
        return
    for region in kernel.regions:
        rewrite(region, partial(_straighten, kernel, lanes, lanes.reaching(region)))
    eliminate_dead_code(kernel, options)


def _straighten(
    kernel: KernelIR, lanes: LaneValues, reaching: dict[Block, int], b: IRBuilder, op: Op
) -> None:
    if not (plain_shared_kind(op) and op.conditions):
        return
    if not (offsets := lanes.offsets(op, reaching[b.block])):
        return
    size, row_length = op.type.size, kernel.block[0]
    starts = {(x // row_length, offset - x % row_length * size) for x, offset in offsets.items()}
    (row, start), (last_row, last) = min(starts), max(starts)
    pitch = (last - start) // max(last_row - row, 1)
    if any(other != start + pitch * (y - row) for y, other in starts):
        return
    x, y, z = (leaf(ops.COORDINATE, Type.u64, axis) for axis in LANE_AXES)
    rows = b.add(y, b.mul(z, kernel.block[1] * (kernel.block[2] > 1)))
    offset = b.add(b.add(b.mul(rows, pitch), b.mul(x, size)), start - pitch * row)
    op.args = (op.args[0], offset, *op.data)
    op.attribute = op.access._replace(conditions=0, fault=None)
