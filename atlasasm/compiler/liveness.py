"""Which variables hold a value that is still needed, before SSA."""

from collections import defaultdict

from atlasasm.compiler.ir import Block, Variable


def live_in(blocks: list[Block]) -> dict[Block, dict[Variable, None]]:
    """The variables live at each block's start, as ordered sets: code must be reproducible."""
    live: dict[Block, dict[Variable, None]] = {block: {} for block in blocks}
    assigned: dict[Block, set[Variable]] = {}
    predecessors = defaultdict(list)
    pending = []
    for block in blocks:
        assigned[block] = written = set()
        for op in block.ops:
            if op.name == "set":
                written.add(op.detail)
            elif op.name == "get" and op.detail not in written:
                pending.append((block, op.detail))
        if block.barrier and block.barrier.collective and block.successors:
            pending.append((block, block.barrier.collective.operand))
            written.add(block.barrier.collective.result)
        for successor in block.successors:
            predecessors[successor].append(block)
    while pending:
        block, variable = pending.pop()
        if variable not in live[block]:
            live[block][variable] = None
            pending += ((p, variable) for p in predecessors[block] if variable not in assigned[p])
    return live
