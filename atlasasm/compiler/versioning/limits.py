"""Which kernels have a fast version."""

from atlasasm.compiler.analysis.atomics import may_spin
from atlasasm.compiler.analysis.gang_layout import GangLayout
from atlasasm.compiler.ir.nodes import KernelIR
from atlasasm.compiler.options import CompileOptions
from atlasasm.compiler.warps.convergence import stays_in_step


def gains_from_version(general: KernelIR, options: CompileOptions) -> bool:
    """`general` is the finished general version."""
    if general.yield_barrier or may_spin(general) or general.shared.called_barriers:
        return False
    size = sum(len(block.ops) for block in general.blocks())
    return size <= options.fast_version_ops and is_usable(general, general, options)


def is_usable(version: KernelIR, general: KernelIR, options: CompileOptions) -> bool:
    if not has_whole_gangs(version, options):
        return False
    # The proofs about warps were for one way of splitting, so they are made again.
    if general.has_warps and general.barriers():
        return not general.shared.call_stack_bytes and stays_in_step(version, options)
    return True


def has_whole_gangs(kernel: KernelIR, options: CompileOptions) -> bool:
    """The proofs about bounds are for the lanes of a block, so no gang may have others."""
    return GangLayout.of(kernel, options).row_length % kernel.width == 0
