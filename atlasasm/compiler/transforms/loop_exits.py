"""Gives a loop one exit block, where its exits only pass values on to the same place.

The lanes that come to that block are those that entered the loop. So a gang need not collect a
mask for each exit, and keeps one copy of each value that leaves.
"""

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.cfg import prune
from atlasasm.compiler.ir.nodes import Block, KernelIR, Loop, Op, Region
from atlasasm.compiler.options import CompileOptions


def merge_exits(kernel: KernelIR, _options: CompileOptions) -> None:
    for region in kernel.regions:
        for header in [block for block in region.blocks if block.is_header]:
            if header.loop and _merge(region, header.loop):
                prune(region)


def _merge(region: Region, loop: Loop) -> bool:
    body = region.body_of(loop)
    edges = [(source, to) for source in body for to in source.successors if to not in loop]
    if len({target for _, target in edges}) < 2:
        return False
    ways = [_way_out(loop, *edge) for edge in edges]
    join = next((block for block in ways[0] if all(block in way for way in ways)), None)
    if join is None:
        return False
    sources = [source for source, _ in edges]
    merged = Block(join.location, successors=[join], predecessors=sources)
    for number, phi in enumerate(join.phis()):
        args = tuple(way[join][number] for way in ways)
        merged.ops.append(Op(ops.PHI, phi.type, args, None, phi.location))
        phi.args = (*phi.args, merged.ops[-1])
    join.predecessors.append(merged)
    for source, target in edges:
        source.successors = [merged if each is target else each for each in source.successors]
    region.blocks.insert(loop.latch.position + 1, merged)
    return True


def _way_out(loop: Loop, source: Block, block: Block) -> dict[Block, list[Op]]:
    """The blocks that a lane comes to before it does any work, and what their phis then hold."""
    way: dict[Block, list[Op]] = {}
    held: dict[Op, Op] = {}
    while block.loop is loop.parent and not block.is_header:
        phis, edge = list(block.phis()), block.predecessors.index(source)
        way[block] = [held.get(phi.args[edge], phi.args[edge]) for phi in phis]
        held.update(zip(phis, way[block], strict=True))
        if len(phis) < len(block.ops) or len(block.successors) != 1:
            break
        source, block = block, block.successors[0]
    return way
