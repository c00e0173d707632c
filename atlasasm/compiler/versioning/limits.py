"""Which kernels have a fast version."""

from atlasasm.compiler.analysis.atomics import may_spin
from atlasasm.compiler.analysis.gang_layout import GangLayout
from atlasasm.compiler.ir.nodes import KernelIR
from atlasasm.compiler.options import CompileOptions


def gains_from_version(general: KernelIR, options: CompileOptions) -> bool:
    """`general` is the finished general version."""
    if general.yield_barrier or may_spin(general) or general.shared.called_barriers:
        return False
    # The proofs about warps are for one way of splitting.
    if general.has_warps and general.barriers():
        return False
    size = sum(len(block.ops) for block in general.blocks())
    return has_whole_gangs(general, options) and size <= options.fast_version_ops


def has_whole_gangs(kernel: KernelIR, options: CompileOptions) -> bool:
    """The proofs about bounds are for the lanes of a block, so no gang may have others."""
    return GangLayout.of(kernel, options).row_length % kernel.width == 0
