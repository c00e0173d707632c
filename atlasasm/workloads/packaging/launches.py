"""What a task passes to its kernel, in the terms of that kernel's signature."""

from collections.abc import Sequence
from typing import NamedTuple

from atlasasm.isa.signature import Buffer
from atlasasm.runtime.arrays import Array, type_of
from atlasasm.support.diagnostics import Diagnostic
from atlasasm.support.errors import AssemblyError
from atlasasm.targets.aot.interface.tables import pointers_by_offset
from atlasasm.workloads.graph import Memory, Operand, Task, TaskGraph, View
from atlasasm.workloads.graph_text import element_text
from atlasasm.workloads.tasks import placeholder, prepare_task


class TaskArguments(NamedTuple):
    """Each is by its name in the signature. A CUDA pointer that is in none of them is null."""

    bits: dict[str, int]
    loaded: dict[str, View]  # scalars that come from arrays
    buffers: dict[str, Operand]
    literals: dict[str, Array]  # buffers that the call gives by value: lists and structs


def task_arguments(task: Task, graph: TaskGraph, scalars: Sequence[int]) -> TaskArguments:
    """A task that needs more of the launcher than a C header does is refused."""
    memory: Memory = [None] * len(graph.arrays)
    for number in task.arrays:
        array = graph.arrays[number]
        memory[number] = placeholder(array.nbytes).view(array.dtype).reshape(array.shape)
    loaded = {x.name: x.view for x in task.operands if x.is_scalar}
    for view in loaded.values():
        view.of(memory[view.array]).fill(0)
    prepared, arguments = prepare_task(task, memory, scalars, clears=False)
    image, offsets = task.checked.image, pointers_by_offset(task.checked.image)
    bits = prepared.binding.scalars | prepared.scalars
    buffers = {x.name: x for x in task.operands if not x.is_scalar}
    for name, operand in buffers.items():
        if name not in image.buffers:
            raise _unsupported(task, f"the array for {operand.argument}, which is no pointer")
        _check_in_place(task, operand, image.buffers[name])
    pointed = {prepared.handles[name] for name in image.buffers}
    if not pointed.issuperset(prepared.other_buffers or ()):
        raise _unsupported(task, "an array in a field of a struct")
    literals = {name: prepared.arrays[name] for name in image.buffers if name not in buffers}
    for offset, pointer in offsets.items():
        # Pointers into one memory may be compared, which a header allows if their bytes overlap.
        (size,), start = image.buffers[pointer.name].dimensions, bits.pop(offset)
        if pointer.name in buffers:
            bits[str(size)] -= start
        elif arguments[pointer.spelling] is None or not literals[pointer.name].size:
            del literals[pointer.name]
    bits = {name: x for name, x in bits.items() if name not in loaded}
    return TaskArguments(bits, loaded, buffers, literals)


def alignment_of(task: Task, operand: Operand) -> int:
    buffer = task.checked.image.buffers.get(operand.name)
    alignments = task.kernel._launcher.usage.alignments
    return max(alignments.get(operand.name, 1), buffer.type.size if buffer else 1)


def _check_in_place(task: Task, operand: Operand, buffer: Buffer) -> None:
    """A header copies an input that overlaps an output, and nothing else."""
    view, alignment = operand.view, alignment_of(task, operand)
    if view.offset % alignment:
        raise _unsupported(task, f"{operand.argument}, which must be aligned to {alignment} bytes")
    if (
        not task.checked.image.is_cuda
        and not buffer.holds
        and type_of(view.dtype) is not buffer.type
    ):
        types = f"{element_text(view.dtype)} to {buffer.type}"
        hint = "give the array the kernel's type, or convert it in a kernel"
        raise _unsupported(task, f"a conversion of {operand.argument} from {types}", hint)


def _unsupported(task: Task, what: str, hint: str | None = None) -> AssemblyError:
    message = f"a package cannot pass {task.name} {what}"
    return AssemblyError([Diagnostic("error", "UnsupportedOperation", message, task.at, hint=hint)])
