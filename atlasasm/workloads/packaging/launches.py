"""What a task passes to its kernel, in the terms of that kernel's signature."""

from collections.abc import Sequence

from atlasasm.targets.aot.interface.tables import pointers_by_offset
from atlasasm.workloads.errors import WorkloadError
from atlasasm.workloads.graph import Operand, Task


def known_bits(task: Task, scalars: Sequence[int]) -> dict[str, int]:
    """Of the scalars that no array supplies, by their names in the signature.

    A task that needs more of the launcher than a kernel's header does is refused.
    """
    image, operands = task.checked.image, {x.name for x in task.operands}
    for x in task.operands:
        if x.view.offset % (alignment := alignment_of(task, x)):
            message = f"a package cannot pass {task.name} {x.argument}, "
            message += f"which must be aligned to {alignment} bytes"
            raise WorkloadError("UnsupportedOperation", message, at=task.at)
    bits = {**task.fixed_bits, **{x.name: scalars[x.slot] for x in task.varying}}
    # CUDA pointers into one memory have its size, and an offset. A header joins those that overlap.
    for offset, pointer in pointers_by_offset(image).items():
        (size,) = image.buffers[pointer.name].dimensions
        start = bits.pop(offset)
        bits[str(size)] -= start if pointer.name in operands else 0  # or else it is null
    return bits


def alignment_of(task: Task, operand: Operand) -> int:
    buffer = task.checked.image.buffers.get(operand.name)
    alignments = task.kernel._launcher.usage.alignments
    return max(alignments.get(operand.name, 1), buffer.type.size if buffer else 1)
