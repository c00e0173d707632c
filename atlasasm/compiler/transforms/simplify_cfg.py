"""Removes the blocks and jumps that building vector code leaves behind. There must be no phis."""

from atlasasm.compiler.ir.cfg import predecessors, reachable
from atlasasm.compiler.ir.nodes import Block, KernelIR
from atlasasm.compiler.options import CompileOptions


def simplify_cfg(kernel: KernelIR, _options: CompileOptions) -> None:
    for function in kernel.functions:
        for block in reversed(function.blocks):  # so that a chain of empty blocks is walked once
            targets = [_past_empty_blocks(successor) for successor in block.successors]
            if block.condition and (block.condition.constant is not None or len({*targets}) == 1):
                targets = [targets[block.condition.constant == 0]]
                block.condition, block.is_likely = None, False
            block.successors = targets
        live = reachable(function.blocks[0])
        sources, kept = predecessors(live), list[Block]()
        for block in filter(sources.__contains__, function.blocks):
            if kept and kept[-1].successors == [block] and len(sources[block]) == 1:
                last = kept[-1]
                last.ops += block.ops
                last.successors, last.condition = block.successors, block.condition
                last.is_likely, last.unrolling = block.is_likely, block.unrolling
            else:
                kept.append(block)
        function.blocks = kept


def _past_empty_blocks(block: Block) -> Block:
    seen = set()
    while not block.ops and len(block.successors) == block.unrolling == 1 and block not in seen:
        seen.add(block)
        block = block.successors[0]
    return block
