"""Brings together the loads of a lane's neighbouring items, so that they share whole vectors."""

from collections import defaultdict

from atlasasm.compiler.analysis.dataflow import without_constant
from atlasasm.compiler.analysis.gang_layout import uniformity_in_gang
from atlasasm.compiler.analysis.uniformity import Uniformity
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.nodes import Block, KernelIR, Op
from atlasasm.compiler.options import CompileOptions


def group_loads(kernel: KernelIR, options: CompileOptions) -> None:
    """A load that has no check may move up, as far as the last write."""
    strides = uniformity_in_gang(kernel, options)
    for block in kernel.blocks():
        groups = _complete_groups(block, strides, options.most_interleaved_stride)
        moved = {op for group in groups.values() for op in group}
        code, block.ops, b = block.ops, [], IRBuilder(block)
        for op in code:
            if group := groups.get(op):
                b.location, start = op.location, without_constant(op.args[1])[0]
                for load in group:
                    load.args = load.args[0], b.add(b.as_unsigned(start), _constant(load))
                block.ops += group
            elif op not in moved:
                b.append(op)


def _constant(load: Op) -> int:
    half = 1 << 63
    return (without_constant(load.args[1])[1] + half) % (2 * half) - half


def _complete_groups(block: Block, strides: Uniformity, most: int) -> dict[Op, list[Op]]:
    """By its earliest load, each group that covers a stride, in the order of its addresses."""
    found: dict[object, list[Op]] = defaultdict(list)
    writes = 0
    for op in block.ops:
        writes += op.kind.effect is ops.SideEffect.WRITES
        if op.kind is ops.LOAD and not op.conditions and not op.is_generic:
            found[writes, op.args[0], without_constant(op.args[1])[0], op.type.size].append(op)
    groups = {}
    for loads in found.values():
        ordered, size = sorted(loads, key=_constant), loads[0].type.size
        steps = [_constant(op) - _constant(ordered[0]) for op in ordered]
        stride = strides[loads[0].args[1]].stride
        if 1 < len(loads) <= most and [*steps, stride] == [*range(0, size * len(loads) + 1, size)]:
            groups[loads[0]] = ordered
    return groups
