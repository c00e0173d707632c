"""Chooses how many lanes run together as a gang."""

import math

from atlasasm.compiler.analysis.dataflow import backward_slice
from atlasasm.compiler.analysis.gang_layout import GangLayout, uniformity_in_gang
from atlasasm.compiler.analysis.uneven_loops import is_better_scalar, widest_for_loops
from atlasasm.compiler.analysis.uniformity import Uniformity
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.nodes import KernelIR, Op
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
    if len(kernel.regions) == 1 and is_better_scalar(kernel.regions[0], strides, options):
        return 1
    addressing = backward_slice(code, (op.args[1] for op in code if op.kind.is_access))
    irregular = sum(_is_irregular(op, strides) for op in code)
    if irregular > options.most_irregular_accesses:
        return None
    if any(_is_narrow(op, strides, addressing) for op in code):
        return None
    widest = min((widest_for_loops(x, strides, options) for x in kernel.regions), default=math.inf)
    diverges = widest < math.inf
    # Wider code takes longer to compile, which only a fast version is worth.
    if (irregular or diverges) and not (diverges and kernel.guard):
        widest = min(widest, options.irregular_width)
    lane_bytes = sum(op.type.bits // 8 for op in code if strides[op].stride is None)
    row_length = GangLayout.of(kernel, options).row_length
    most_bytes = options.most_vector_bytes * (2 if kernel.guard else 1)
    if len(code) >= options.long_block_ops * len([*kernel.blocks()]):
        # Long chains are bound by latency, half of which two registers for each f32 value hide.
        most_bytes = max(most_bytes, lane_bytes * options.vector_bytes // 2)
    for width in options.wider_widths:
        if width <= widest and lane_bytes * width <= most_bytes and row_length % width == 0:
            return width
    return None


def _is_irregular(op: Op, strides: Uniformity) -> bool:
    """Whether it is an access that is more than one plain vector."""
    return op.kind in (ops.LOAD, ops.STORE) and strides[op.args[1]].stride not in (0, op.type.size)


def _is_narrow(op: Op, strides: Uniformity, addressing: set[Op]) -> bool:
    """Whether a wider gang would only make it longer, or its slow case more frequent."""
    if op.kind in (ops.DIV, ops.REM):
        return op in addressing and not strides[op].exact
    return (op.kind.uses_pools or op.kind is ops.PEEK) and not strides[op].is_uniform
