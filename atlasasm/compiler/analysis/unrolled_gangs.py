"""Chooses the regions whose loop over the gangs is unrolled, so that static masks are constants."""

from atlasasm.compiler.analysis.lane_values import LaneValues, plain_shared_kind
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.nodes import Block, KernelIR, Op, Region
from atlasasm.compiler.options import CompileOptions

# Of an access that may go through memory. One whose index is data goes lane by lane.
_UNCHECKED_WORK, _CHECKED_WORK, _SCATTERED_WORK = 4, 24, 96


def unrolled_regions(kernel: KernelIR, lanes: LaneValues, options: CompileOptions) -> list[Region]:
    """The barriers must be uniform. Such a region has no loop, and only one way to end."""
    has_many_gangs = kernel.block_size > kernel.width * options.most_unrolled_gangs
    if has_many_gangs or kernel.shared.call_stack_bytes:  # a fault reads those from memory
        return []
    if kernel.coarsening > 1:  # one gang fills the registers, and LLVM would spill what they share
        return []
    found, room = [], options.unrolled_gang_work
    for region in kernel.regions:
        if _is_straight(region, lanes, options):
            work = unrolled_work(region, lanes, kernel.width)
            work *= max(kernel.width // options.usual_width, 1)
            if work <= min(room, options.unrolled_region_work):
                found.append(region)
                room -= work
    return found


def unrolled_work(region: Region, lanes: LaneValues, width: int) -> int:
    """Roughly how many vector operations it takes, for all the gangs."""
    total, gang, data = 0, (1 << width) - 1, set[Op]()
    for op in region.ops():
        if not (lanes.get(op) or (op.kind.is_pure and data.isdisjoint(op.args))):
            data.add(op)
    for block, reaching in lanes.reaching(region).items():
        gangs = sum(bool(reaching >> first & gang) for first in range(0, lanes.count, width))
        total += gangs * sum(_work(op, lanes, data) for op in block.ops)
    return total


def _work(op: Op, lanes: LaneValues, data: set[Op]) -> int:
    if lanes.get(op) or op.kind in (ops.PHI, ops.SAVE, ops.RESTORE, ops.BITCAST, ops.SYNC):
        return 0
    if op.kind.is_access:
        if plain_shared_kind(op) and lanes.get(op.args[1]):
            return 1
        if op.args[1] in data or op.kind is ops.ATOMIC:
            return _SCATTERED_WORK
        return _CHECKED_WORK if op.conditions else _UNCHECKED_WORK
    return op.kind.cost


def _is_straight(region: Region, lanes: LaneValues, options: CompileOptions) -> bool:
    """Both arms of a branch that is not static will run, so they must be short and harmless."""
    ends = {block.barrier for block in region.blocks if not block.successors}
    if len(ends) > 1 or len(region.after) > 1 or any(block.loop for block in region.blocks):
        return False
    if region.barriers[1:] or any(op.kind.uses_pools or op.is_generic for op in region.ops()):
        return False
    exact = exact_masks(region, lanes)
    code = [op for x in region.blocks if x not in exact for op in x.ops if not lanes.get(op)]
    return len(code) <= options.speculated_ops and all(map(_may_run_anyway, code))


def _may_run_anyway(op: Op) -> bool:
    if op.kind.is_pure:
        is_float_arithmetic = op.kind.ignores_nan_bits and op.type.is_float
        return op.kind.is_cheap or op.kind is ops.CONVERT or is_float_arithmetic
    return op.kind.is_access or op.kind in (ops.PHI, ops.CHECK, ops.EXCHANGE)


def exact_masks(region: Region, lanes: LaneValues) -> dict[Block, int]:
    """The lanes that come to each block, for the blocks where that is static."""
    reaching, found = lanes.reaching(region), dict[Block, int]()
    for block in region.blocks:
        sources = [x for x in block.predecessors if reaching[x]]
        if all(
            x in found and not (x.condition and not lanes.get(x.condition)) for x in sources
        ) or reaching[block] in (0, lanes.passing(region, block)):
            found[block] = reaching[block]
    return found
