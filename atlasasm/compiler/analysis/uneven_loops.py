"""What the loops that lanes leave one by one ask of a gang's width."""

import math

from atlasasm.compiler.analysis.dataflow import without_constant
from atlasasm.compiler.analysis.uniformity import Uniformity
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.nodes import Block, Op, Region
from atlasasm.compiler.ir.types import BOOL
from atlasasm.compiler.options import CompileOptions
from atlasasm.support.graphs import reached

_MASK_BYTES = 4
_LEAST_CHAIN_BYTES = 128


def widest_for_loops(region: Region, strides: Uniformity, options: CompileOptions) -> float:
    """Enough lanes to hide the latency of a round, since a gang waits for its slowest."""
    loops = {source.loop for source, _ in strides.routes[region].joining}
    widths = (_widest(region.body_of(loop), strides, options) for loop in loops if loop)
    return min(widths, default=math.inf)


def _widest(body: list[Block], strides: Uniformity, options: CompileOptions) -> float:
    def sizes(values: set[Op]) -> list[int]:
        return [x.type.size for x in values if strides[x].stride is None and x.type is not BOOL]

    chain_bytes = max(options.chains_in_flight * options.vector_bytes, _LEAST_CHAIN_BYTES)
    widest = chain_bytes / max(sizes({*body[0].phis()}), default=1)
    code = {op for block in body for op in block.ops}
    if any(op.kind.is_access or op.kind in (ops.DIV, ops.REM, ops.SQRT) for op in code):
        return widest  # those take long enough to hide the spills
    # What passes from one block to another holds a register in all its lanes at once.
    held = {phi for block in body for to in block.successors for phi in to.phis()}
    for block in body:
        used = {arg for op in block.ops if op.kind is not ops.PHI for arg in op.args}
        held |= used.intersection(code).difference(block.ops)
    room = options.vector_registers * options.vector_bytes
    return min(widest, room / (sum(sizes(held)) + _MASK_BYTES))


def is_better_scalar(region: Region, strides: Uniformity, options: CompileOptions) -> bool:
    """Whether most of the work is in loops of uneven length that do little but gather.

    In a gang each such access costs every lane, also those that have left. A scalar lane pays for
    its operations, and for the branches that the processor cannot predict.
    """
    looping = [block for block in region.blocks if block.loop]
    code = [op for block in looping for op in block.ops if op.kind is not ops.PHI]
    divergent = [x for x in looping if x.condition and not strides[x.condition].is_uniform]
    exits = [x for x in divergent if x.loop and any(to not in x.loop for to in x.successors)]
    is_most = 4 * len(code) >= sum(len(block.ops) for block in region.blocks)
    if not (exits and is_most):
        return False
    counters = {phi for x in looping if x.is_header for phi in x.phis() if _is_counter(phi)}
    gang_cost = 0
    for op in code:
        if op.kind.is_access and strides[op.args[1]].stride is None:
            sources = reached([op.args[1]], lambda x: x.args if x.kind.is_pure else ())
            is_sweep = op.kind is not ops.LOAD or not counters.isdisjoint(sources)
            gang_cost += options.sweep_cost if is_sweep else options.gather_cost
    return gang_cost > len(code) + options.mispredicted_branch_cost * (len(divergent) - len(exits))


def _is_counter(phi: Op) -> bool:
    return without_constant(phi.args[1])[0] is phi
