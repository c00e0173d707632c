"""Removes operations that nothing needs."""

from collections.abc import Set

from atlasasm.compiler.analysis.dataflow import backward_slice
from atlasasm.compiler.analysis.ranges import RedundantCheck
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.editing import DELETE, rewrite
from atlasasm.compiler.ir.nodes import KernelIR, Op
from atlasasm.compiler.options import CompileOptions


def eliminate_dead_code(kernel: KernelIR, _options: CompileOptions) -> None:
    """A `set` is dead too, if nothing gets its variable."""
    for function in kernel.code:
        roots = [op for op in function.ops() if op.kind.must_run and op.kind is not ops.SET]
        roots += (block.condition for block in function.blocks if block.condition)
        live = backward_slice(function.ops(), roots)
        for block in function.blocks:
            block.ops = [op for op in block.ops if op in live]


def drop_conditions(access: Op, dropped: Set[Op]) -> None:
    kept = tuple(x for x in access.conditions if x not in dropped)
    access.args = (*access.args[:2], *access.data, *kept, *(access.reported if kept else ()))
    access.attribute = access.access._replace(conditions=len(kept))


def remove_checks(kernel: KernelIR, redundant: Set[RedundantCheck]) -> None:
    """The kernel then suits only the launches for which range analysis found them redundant."""

    def rule(_b: IRBuilder, op: Op) -> Op | None:
        if dropped := {x for x in op.conditions if (op, x) in redundant}:
            if op.kind is ops.CHECK:
                return DELETE
            drop_conditions(op, dropped)
        return None

    for region in kernel.regions:
        rewrite(region, rule)
    for block in (block for block in kernel.blocks() if block.is_latch):
        block.ends_short_loop = any((phi, None) in redundant for phi in block.successors[0].phis())
