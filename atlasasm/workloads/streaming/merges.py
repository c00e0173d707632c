"""The whole arrays that each chunk updates in a copy of its own, which are merged afterwards."""

import functools
from typing import NamedTuple

from atlasasm.engines.vector import sums
from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.operands import BufferName, array_of
from atlasasm.isa.signature import Buffer
from atlasasm.isa.types import Type, identity_bits
from atlasasm.runtime.arrays import DTYPES, Array, Shape, bits_of, zeros
from atlasasm.runtime.pointer_targets import pointer_targets
from atlasasm.runtime.sums import ACCUMULATOR_BYTES, summed_buffers
from atlasasm.stream.launches import apply_merge
from atlasasm.workloads.footprints import footprints_of
from atlasasm.workloads.graph import Operand, Task, View


class Merge(NamedTuple):
    """A chunk's partial result is `buffer`: elements of `type`, or else their accumulators."""

    buffer: Buffer
    view: View
    type: Type
    is_summed: bool
    is_cleared: bool  # the launch starts from the identity, and not from what the array held

    @property
    def shape(self) -> Shape:
        count = self.view.nbytes // self.type.size
        return (count, ACCUMULATOR_BYTES // 8) if self.is_summed else (count,)

    def identity(self) -> Array:
        partial = zeros((self.view.nbytes // self.type.size,), DTYPES[self.type])
        if bits := identity_bits(str(self.buffer.merge), self.type):
            bits_of(partial)[...] = bits
        return partial

    def apply(self, merged: Array, whole: Array | None) -> None:
        """Leave the array as the whole launch would, given the partial results of all chunks."""
        elements = self.view.of(whole).reshape(-1).view(DTYPES[self.type])
        if self.is_summed:
            merged = sums.rounded(merged, self.type)
        elif not self.is_cleared:
            merged = apply_merge(str(self.buffer.merge), self.type, elements, merged)
        elements[...] = merged


def is_written(task: Task, operand: Operand) -> bool:
    if operand.is_scalar:
        return False
    is_cleared = operand.name in task.kernel._launcher.usage.cleared_outputs
    return is_cleared or footprints_of(task).operands[operand.name].writes is not None


def is_summed(task: Task, operand: Operand) -> bool:
    """Whether a launch adds to it exactly, through accumulators. Devices have none."""
    summed = (x.name for x in summed_buffers(task.checked.image))
    return operand.name in summed and not task.kernel._engines.is_on_device


def merge_of(task: Task, operand: Operand) -> Merge | None:
    """None unless the order of the chunks cannot change a bit."""
    if operand.is_scalar:
        return None
    operation, launcher = footprints_of(task).operands[operand.name].merge, task.kernel._launcher
    types, declared = _atomic_types(task.checked, operand.name), launcher.buffers[operand.name]
    if operation not in ("add", "min", "max") or len(types) != 1:
        return None
    (type_,), is_cleared = types, operand.name in launcher.usage.cleared_outputs
    is_declared = (declared.merge, declared.type) == (operation, type_)
    has_sums = is_declared and is_summed(task, operand)
    if type_.is_float and not (has_sums or (is_declared and operation != "add")):
        return None
    starts_at_zero = operation == "add" and not declared.merge
    if operand.view.nbytes % type_.size or (is_cleared and not (is_declared or starts_at_zero)):
        return None
    name, words = f"{task.name}.{operand.name}", Type.u64 if has_sums else type_
    buffer = Buffer(name, "out", words, (operand.view.nbytes // type_.size,), operation)  # type: ignore[arg-type]
    return Merge(buffer, operand.view, type_, has_sums, is_cleared)


@functools.lru_cache(maxsize=256)
def _atomic_types(kernel: CheckedKernel, buffer: str) -> frozenset[Type]:
    targets, code = pointer_targets(kernel), kernel.image.code
    atomics = ((pc, x) for pc in kernel.reachable if (x := code[pc]).is_atomic)
    return frozenset(
        x.type
        for pc, x in atomics
        if x.type and x.memory and BufferName(buffer) in targets.get(pc, [array_of(x.memory)])
    )
