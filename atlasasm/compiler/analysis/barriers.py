"""What a kernel's barriers do: whether lanes can disagree about them, and whether they loop."""

from atlasasm.compiler.analysis.uniformity import Uniformity
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.nodes import Block, KernelIR, Region


def are_barriers_uniform(kernel: KernelIR) -> bool:
    """Whether all the lanes of a block, unless one faults, come to the same barrier or all end."""
    if not kernel.barriers():
        return True
    # Threads may load different values from one address, if the kernel has a race.
    uniformity = Uniformity.of(kernel, kernel.block_size, {}, divergent={ops.LOAD})
    return all(
        uniformity[block.condition].is_uniform
        for region in kernel.regions
        for block in _deciding_blocks(region)
        if block.condition
    )


def has_uniform_barriers(kernel: KernelIR) -> bool:
    """The same for a fast version that is not split: all lanes come to each barrier, or none."""
    (region,) = kernel.regions
    waits = [block for block in region.blocks if any(op.kind.is_barrier for op in block.ops)]
    if not waits:
        return True
    route = Uniformity.of(kernel, kernel.block_size, {}, divergent={ops.LOAD}).routes[region]
    ends = (x for x in region.blocks[: waits[-1].position] if not x.successors)
    return not any(route.waiting[block] for block in (*waits, *ends))


def _deciding_blocks(region: Region) -> list[Block]:
    """The blocks that can reach a barrier and have no post-dominator."""
    # A set of blocks is an integer with a bit for each position.
    everything = (1 << len(region.blocks)) - 1
    post_dominators = dict.fromkeys(region.blocks, everything)
    may_wait = {block for block in region.blocks if block.barrier}
    before = None
    while before != (post_dominators, may_wait):
        before = dict(post_dominators), set(may_wait)
        for block in reversed(region.blocks):
            post_dominators[block] = everything if block.successors else 0
            for successor in block.successors:
                post_dominators[block] &= post_dominators[successor] | 1 << successor.position
            if may_wait.intersection(block.successors):
                may_wait.add(block)
    return [block for block in may_wait if not post_dominators[block]]


def first_loop_pc(kernel: KernelIR) -> int | None:
    """An instruction of a loop, within a region or through barriers. None if there is no loop."""
    for block in (block for block in kernel.blocks() if block.loop):
        return block.location.pc
    following = {n: {x.number for x in r.barriers} for r in kernel.regions for n in r.after}
    count = 0
    while count != (count := len(following)):
        for number in sorted(following, reverse=True):  # barriers mostly lead to later ones
            if following.keys().isdisjoint(following[number]):
                del following[number]
    return min((x.location.pc for x in kernel.barriers() if x.number in following), default=None)
