"""Chooses how many lanes run together as a gang."""

from atlasasm.compiler.analysis.gang_layout import GangLayout, uniformity_in_gang
from atlasasm.compiler.analysis.uniformity import Uniformity
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.nodes import KernelIR, Op, Region
from atlasasm.compiler.options import CompileOptions
from atlasasm.isa.limits import WARP_SIZE


def form_gangs(kernel: KernelIR, options: CompileOptions) -> dict[str, int]:
    row_length = GangLayout.of(kernel, options).row_length
    if kernel.coarsening == 1:  # else the width is part of a tile
        kernel.width = min(options.usual_width, 1 << (row_length - 1).bit_length())
    if kernel.has_warps:
        kernel.width = WARP_SIZE
    return {"width": kernel.width}


def choose_width(kernel: KernelIR, options: CompileOptions) -> dict[str, int]:
    """Wider gangs share the scalar work on masks and bounds, and hide long chains' latency."""
    if not kernel.has_warps and kernel.coarsening == 1:
        chosen = _legal_width(kernel, options) if options.width else _better_width(kernel, options)
        kernel.width = chosen or kernel.width
    return {"width": kernel.width}


def legal_widths(kernel: KernelIR, options: CompileOptions) -> list[int]:
    """A mask has at most 64 bits, and a gang never crosses a row."""
    if kernel.has_warps:
        return [WARP_SIZE]
    row_length = GangLayout.of(kernel, options).row_length
    return [1 << power for power in range(7) if 1 << power < 2 * row_length]


def _legal_width(kernel: KernelIR, options: CompileOptions) -> int:
    return min(legal_widths(kernel, options), key=lambda width: abs(width - options.width))


def _better_width(kernel: KernelIR, options: CompileOptions) -> int | None:
    code, strides = list(kernel.ops()), uniformity_in_gang(kernel, options)
    if len(kernel.regions) == 1 and _is_better_scalar(kernel.regions[0], strides, options):
        return 1
    irregular = sum(_is_irregular(op, strides) for op in code)
    if irregular > options.most_irregular_accesses or any(_is_narrow(op, strides) for op in code):
        return None
    lane_bytes = sum(op.type.bits // 8 for op in code if strides[op].stride is None)
    # In a loop that lanes leave one by one, a gang runs for as long as its slowest lane.
    diverges = any(source.loop for route in strides.routes.values() for source, _ in route.joining)
    row_length = GangLayout.of(kernel, options).row_length
    for width in options.irregular_widths if diverges or irregular else options.wider_widths:
        if row_length % width == 0 and lane_bytes * width <= options.most_vector_bytes:
            return width
    return None


def _is_irregular(op: Op, strides: Uniformity) -> bool:
    """Whether it is an access that is more than one plain vector."""
    return op.kind in (ops.LOAD, ops.STORE) and strides[op.args[1]].stride not in (0, op.type.size)


def _is_narrow(op: Op, strides: Uniformity) -> bool:
    """Whether a wider gang would only make it longer, or its slow case more frequent."""
    if op.kind in (ops.DIV, ops.REM):
        return not strides[op].exact
    return (op.kind.uses_pools or op.kind is ops.PEEK) and not strides[op].is_uniform


def _is_better_scalar(region: Region, strides: Uniformity, options: CompileOptions) -> bool:
    """Whether most of the work is in loops of uneven length that do little but gather.

    In a gang each such access costs every lane, also those that have left. A scalar lane pays for
    its operations, and for the branches that the processor cannot predict.
    """
    looping = [block for block in region.blocks if block.loop]
    code = [op for block in looping for op in block.ops if op.kind is not ops.PHI]
    divergent = [x for x in looping if x.condition and not strides[x.condition].is_uniform]
    exits = [x for x in divergent if x.loop and any(to not in x.loop for to in x.successors)]
    gathers = sum(op.kind.is_access and strides[op.args[1]].stride is None for op in code)
    scalar_cost = len(code) + options.mispredicted_branch_cost * (len(divergent) - len(exits))
    is_most = 4 * len(code) >= sum(len(block.ops) for block in region.blocks)
    return bool(exits) and is_most and gathers * options.gather_cost > scalar_cost
