"""Removes every `warp` operation from a lowered kernel, and lets its lanes that spin yield.

With gangs, a gang is a warp, and it does an operation in step if all the lanes that it needs are
there. Where that cannot be proved, the gang tests it. If the test fails, the lanes go to the
scheduler, and run a second copy of the code until the next barrier. That keeps the scheduler's
jumps out of the first copy, and makes the scheduler the header of its loop, so that all of a gang's
lanes come to it together. Without gangs, lanes always go there, and no copy is needed.
"""

from collections.abc import Iterable, Set

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import ExchangeMode, Space, Variable
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.cfg import reachable
from atlasasm.compiler.ir.editing import clone_blocks
from atlasasm.compiler.ir.nodes import Block, KernelIR, Op
from atlasasm.compiler.options import CompileOptions
from atlasasm.compiler.transforms.split import merges_regions
from atlasasm.compiler.warps.convergence import Convergence, observes
from atlasasm.compiler.warps.lanes import active_lanes, among_active
from atlasasm.compiler.warps.scheduler import Site, WarpScheduler
from atlasasm.compiler.warps.spinning import SpinLoop, spin_loops
from atlasasm.compiler.warps.yielding import Yielding, blocks_beside
from atlasasm.isa.types import Type
from atlasasm.runtime.abi import SourceLocation

_BLOCKS_PER_SITE = 8  # to test, post, dispatch and resume, in both copies


def schedule_warps(kernel: KernelIR, options: CompileOptions) -> dict[str, int]:
    (whole,) = kernel.regions
    operations = [op for op in whole.ops() if op.kind is ops.WARP]
    # On a device, other lanes run anyway while one spins, unless barriers hold them up.
    spaces = (Space.SHARED, Space.GENERIC, *[Space.GLOBAL] * options.has_gangs)
    spinning = spin_loops(kernel, options, spaces)
    if not (operations or spinning):
        return {}
    kernel.has_warps = options.has_gangs
    tries_in_step = options.has_gangs and options.optimise
    divergent = None
    if tries_in_step and operations:
        divergent = _settle_convergence(kernel, options, spinning)
    sites = _isolate(whole.blocks)
    yielding = _add_yields(kernel, spinning, sites, options) if spinning else None
    first = [x for x, site in sites.items() if divergent is None or site.op.location in divergent]
    scheduled = {x: sites[x] for x in _reached(first) if x in sites}
    if scheduled:
        _schedule(kernel, scheduled, yielding, options)
    for op in operations:
        op.kind = ops.EXCHANGE
    whole.blocks = reachable(whole.blocks[0])
    if yielding and options.has_gangs:
        yielding.start_regions()
    counts = {"in_step": len(sites) - len(scheduled), "scheduled": len(scheduled)}
    return counts | ({"spinning": len(spinning)} if spinning else {})


def _add_yields(
    kernel: KernelIR, loops: list[SpinLoop], sites: dict[Block, Site], options: CompileOptions
) -> Yielding:
    for loop in loops:
        for block in loop.blocks:  # which grows by the blocks that `_isolate` has cut off
            loop.blocks.extend(
                y for x in block.successors if x in sites for y in (x, sites[x].after)
            )
    kernel.regions[0].blocks = reachable(kernel.regions[0].blocks[0])
    return Yielding(kernel, loops, options)


def _settle_convergence(
    kernel: KernelIR, options: CompileOptions, spinning: list[SpinLoop]
) -> set[SourceLocation]:
    """The divergent operations. It limits `split` to the ways of splitting that were analysed."""
    beside = blocks_beside(kernel.regions[0].blocks, spinning)
    known = {op.location for block in beside for op in block.ops if observes(op)}
    known.update(op.location for op in kernel.ops() if _depends_on_calls(kernel, op))
    merges = merges_regions(kernel, options)
    analysis = Convergence(kernel, options, merges_regions=merges)
    divergent = analysis.apart(known)
    may_merge = not merges and len(kernel.barriers()) + bool(spinning) > 1
    if may_merge and merges_regions(kernel, options, _most_added(kernel, divergent, beside)):
        merged = Convergence(kernel, options, merges_regions=True)
        while (more := merged.apart(divergent)) != divergent:
            divergent = analysis.apart(more)
    else:
        kernel.merges_regions = merges
    return divergent


def _most_added(kernel: KernelIR, divergent: Set[SourceLocation], beside: Iterable[Block]) -> int:
    """Roughly how many blocks waiting may add, if each region that waits has all its code."""
    blocks = kernel.regions[0].blocks
    sites = [x for x in blocks for op in x.ops if op.kind is ops.WARP and op.location in divergent]
    following = set(_reached([*sites, *beside]))
    starts = (blocks[0], *(block.successors[0] for block in blocks if block.barrier))
    regions = sum(not following.isdisjoint(_reached([start])) for start in starts)
    return (regions + 1) * (2 * len(following) + _BLOCKS_PER_SITE * len(sites))


def _depends_on_calls(kernel: KernelIR, op: Op) -> bool:
    """Lanes at one `activemask` may have come through different calls, if those are not inlined."""
    is_active_mask = op.kind is ops.WARP and op.exchange.mode is ExchangeMode.ACTIVE
    return is_active_mask and bool(kernel.shared.call_stack_bytes)


def _isolate(blocks: list[Block]) -> dict[Block, Site]:
    """Give each operation a block. Lowering passes no other value from before it to after it."""
    sites = {}
    for block in blocks:  # which grows
        op = next((op for op in block.ops if op.kind is ops.WARP), None)
        if op is None:
            continue
        place, result = block.ops.index(op), Variable("exchanged", op.type)
        site, after = Block(op.location), Block(op.location)
        rest, block.ops = block.ops[place + 1 :], block.ops[:place]
        operands, b = [Variable("operand", arg.type) for arg in op.args], IRBuilder(site)
        for variable, arg in zip(operands, op.args, strict=True):
            IRBuilder(block).set(variable, arg)
        op.args = tuple(map(b.get, operands))
        b.set(result, b.append(op))
        value = IRBuilder(after).get(result)
        after.ops += rest
        for later in after.ops:
            later.args = tuple(value if arg is op else arg for arg in later.args)
        after.successors, after.condition = block.successors, block.condition
        after.branch_pc, after.is_likely = block.branch_pc, block.is_likely
        block.successors, block.condition = [site], None
        block.branch_pc, site.successors = None, [after]
        sites[site] = Site(op, operands, result, after)
        blocks.append(after)
    return sites


def _reached(starts: Iterable[Block]) -> list[Block]:
    return reachable(Block(successors=list(starts)), through_barriers=False)[1:]


def _schedule(
    kernel: KernelIR, sites: dict[Block, Site], yielding: Yielding | None, options: CompileOptions
) -> None:
    entry = kernel.regions[0].blocks[0]
    blocks = reachable(entry)
    shortcuts = yielding.shortcuts if yielding else []
    barriers = [x for x in _barriers_beside(blocks, sites) if x not in shortcuts]
    operations = [x.op for x in sites.values()]
    scheduler = WarpScheduler(kernel, operations, yielding, has_gangs=options.has_gangs)

    def ways_to_wait(copies: dict[Block, Block]) -> dict[Block, Block]:
        """Each copy needs its own, or the scheduler's loop would have a second entry."""
        waiting = {barrier: scheduler.wait_at_barrier(barrier) for barrier in barriers}
        return waiting | {
            x: scheduler.wait_at(site, copies[site.after]) for x, site in sites.items()
        }

    if options.has_gangs:
        following = _reached(site.after for site in sites.values())
        copies = clone_blocks(
            block for block in following if not block.barrier or block in shortcuts
        )
        _redirect(copies.values(), {copies.get(x, x): y for x, y in ways_to_wait(copies).items()})
        waiting = ways_to_wait(copies)
        beside = yielding.operations_beside if yielding else set()
        crowded = beside if len(beside) > options.most_tested_beside_spins else set()
        untested = [
            block
            for block, site in sites.items()
            if not options.optimise or _depends_on_calls(kernel, site.op) or site.op in crowded
        ]
        _redirect(blocks, {block: waiting.pop(block) for block in untested})
        _add_tests(blocks, sites, waiting)
    else:
        _redirect(blocks, ways_to_wait({block: block for block in blocks}))
    scheduler.finish(entry)


def _barriers_beside(blocks: list[Block], sites: dict[Block, Site]) -> list[Block]:
    """The barriers to which a lane may come while another of its block waits at one of `sites`."""
    found: dict[Block, None] = {}
    for start in (blocks[0], *(block.successors[0] for block in blocks if block.barrier)):
        region = reachable(start, through_barriers=False)
        if not sites.keys().isdisjoint(region):
            found |= dict.fromkeys(block for block in region if block.barrier)
    return list(found)


def _redirect(blocks: Iterable[Block], targets: dict[Block, Block]) -> None:
    for block in blocks:
        block.successors = [targets.get(successor, successor) for successor in block.successors]


def _add_tests(blocks: list[Block], sites: dict[Block, Site], waiting: dict[Block, Block]) -> None:
    """Before each of these blocks, go and wait unless every lane that it needs is active.

    `running` is only noted at the start and after each barrier, so it may have lanes that have
    ended since. The scheduler sorts those out.
    """
    running, tests = Variable("running", Type.u32), {}
    for block, otherwise in waiting.items():
        b = IRBuilder(test := Block(block.location))
        if block.barrier or sites[block].op.exchange.mode is ExchangeMode.ACTIVE:
            needed, alike = b.get(running), active_lanes(b)
        else:
            mask = b.get(sites[block].operands[0])
            needed, alike = b.and_(mask, b.get(running)), among_active(b, ExchangeMode.MATCH, mask)
        failing = among_active(b, ExchangeMode.BALLOT, b.compare("ne", needed, alike))
        b.branch(b.compare("eq", failing, 0), block, otherwise)
        test.is_likely, tests[block] = True, test
    _redirect(blocks, tests)
    for block in (blocks[0], *(block.successors[0] for block in blocks if block.barrier)):
        b = IRBuilder(Block(block.location))
        b.set(running, active_lanes(b))
        block.ops[:0] = b.block.ops
