"""One task as a stage of a fused kernel, and the tasks that can never be one."""

import itertools
from dataclasses import dataclass

from atlasasm.engines.loading import factory_for
from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.opcode import Effect
from atlasasm.isa.operands import BufferName, ConstantName, Discard, Indirect, SharedName, array_of
from atlasasm.isa.pointers import addressed_arrays
from atlasasm.runtime.launch import Triple
from atlasasm.runtime.pointer_targets import Unknown
from atlasasm.runtime.sums import summed_buffers
from atlasasm.stream.abstract_execution import GiveUpError, Point
from atlasasm.workloads.analysis.code import code_shape
from atlasasm.workloads.analysis.execution import ArrayName
from atlasasm.workloads.fusion.errors import CannotFuseError
from atlasasm.workloads.fusion.flow import END, Flow, follow_lanes
from atlasasm.workloads.fusion.pointers import pointer_results
from atlasasm.workloads.graph import Task

_MOST_FRAME_BYTES = 256  # an inlined call clears its function's local arrays with single stores
_COMMUTING = ("atom.add", "atom.min", "atom.max", "atom.and", "atom.or", "atom.xor")
_UNFUSED = {  # by an instruction's category or name
    "class": "uses the class extension",
    "pool": "uses pools",
    "activemask": "depends on which lanes of a warp run together",
    "shared.static": "reads the size of its shared memory",
    "shared.dynamic": "reads the size of its shared memory",
}


@dataclass(frozen=True, eq=False)
class Stage:
    task: Task
    flow: Flow  # of the lanes within `extent`
    extent: tuple[int, ...]  # its other lanes do nothing, as those do that fail `i < n`
    # What makes its results depend on its blocks, such as "has barriers". It then keeps them.
    cooperation: str | None
    # In a coarsened copy, lane `x` of the extent and accesses is the task's `factor * x + phase`.
    factor: int = 1
    phase: int = 0

    @property
    def name(self) -> str:
        return self.task.name


def stage_of(task: Task) -> Stage:
    if clause := _launch_obstacle(task) or _addressing_obstacle(task.checked):
        raise CannotFuseError(f"{task.name} {clause}")
    flow = _flow(task, extent := task.binding.geometry.extent)
    if clause := _code_obstacle(task, flow):
        raise CannotFuseError(f"{task.name} {clause}")
    reasons = (_cooperation(task, flow, *x) for x in flow.code.items())
    if cooperation := next(filter(None, reasons), None):
        return Stage(task, flow, extent, cooperation)
    return Stage(task, _flow(task, flow.busy), flow.busy, None)


def _flow(task: Task, extent: Triple) -> Flow:
    scalars = tuple(sorted(task.fixed_bits.items()))
    try:
        return follow_lanes(task.checked, task.binding, scalars, extent)
    except GiveUpError:
        raise CannotFuseError(f"{task.name} is recursive, or too long to analyse") from None


def _addressing_obstacle(kernel: CheckedKernel) -> str | None:
    """A fused kernel's arrays have other handles and addresses, and it has no frames."""
    image = kernel.image
    if any(_uses_a_handle(image.code[pc]) for pc in kernel.reachable):
        return "uses the handle of an array"
    if any(addressed_arrays(image).intersection(x.frame) for x in image.placements[1:] if x.frame):
        return "has a pointer to a function's local array"
    targets = code_shape(kernel).pointer_targets.values()
    if any(len(x) != 1 or Unknown.ARRAY in x for x in targets):
        return "chooses the array of an access as it runs"
    return "uses an address as a number" if pointer_results(kernel) is None else None


def _uses_a_handle(instruction: Instruction) -> bool:
    memory = instruction.memory
    if memory and not isinstance(memory, Indirect) and not isinstance(array_of(memory), ArrayName):
        return True
    return any(isinstance(x, BufferName | ConstantName) for x in instruction.operands)


def _launch_obstacle(task: Task) -> str | None:
    kernel, binding = task.kernel, task.binding
    unpassed = task.checked.image.buffers.keys() - {x.name for x in task.operands}
    unproven = any(task.checked.unproven.values())
    obstacles = {
        "is a relayout": task.role != "launch",
        "calls an intrinsic that has no lowering for native": _lacks_a_lowering(task),
        "has a timeout": kernel._timeout,
        "is tuned": kernel._options.tune,
        "runs a package's code": kernel._options.engine == "auto" and factory_for(task.checked),
        "has no lanes": binding.empty,
        "has shared memory that is sized at launch": binding.shared_bytes or binding.shared_views,
        "takes a struct, a list or a null pointer": unpassed,
        "needs a copy of an argument": not (task.is_direct or _repeats_a_pointer(task)),
        "may read a register that is empty or has another type": unproven,
    }
    return next((clause for clause, holds in obstacles.items() if holds), None)


def _lacks_a_lowering(task: Task) -> bool:
    """Fused with it, other kernels could not be compiled either."""
    is_native = task.kernel._options.engine in ("auto", "native")
    return is_native and bool(task.checked.intrinsics) and not task.kernel._engines.cpu_engine


def _repeats_a_pointer(task: Task) -> bool:
    """A CUDA kernel's pointers to the same bytes are one buffer, just as a fused kernel's are."""
    image, operands = task.checked.image, [x for x in task.operands if not x.is_scalar]
    if not image.is_cuda or task.kernel._launcher.usage.alignments:
        return False
    pairs = [(a.view, b.view) for a, b in itertools.combinations(operands, 2)]
    same = [(a.offset, a.nbytes) == (b.offset, b.nbytes) for a, b in pairs if a.array == b.array]
    return bool(same) and all(same) and all(x.name in image.buffers for x in operands)


def _code_obstacle(task: Task, flow: Flow) -> str | None:
    image = task.checked.image
    for point, instruction in flow.code.items():
        if instruction.opcode.name == "ret" and flow.taken.get(point) == END:
            return "may return where there is no call"
        if clause := _UNFUSED.get(instruction.category) or _UNFUSED.get(instruction.opcode.name):
            return clause
        if instruction.opcode.name == "call":
            callee = image.placement_at(image.targets[point[-1]]).body
            if not callee.is_kernel and sum(x.nbytes for x in callee.local) > _MOST_FRAME_BYTES:
                return f"calls {callee.name}, which has large local arrays"
    for access in flow.accesses.values():
        if access.has(Effect.STORES) and not image.is_writable(access.buffer):
            return f"may store to its input {access.buffer}"
    return None


def _cooperation(task: Task, flow: Flow, point: Point, instruction: Instruction) -> str | None:
    name, effects = instruction.opcode.name, instruction.opcode.effects
    if Effect.BARRIER in effects:
        return "has barriers"
    if Effect.WARP in effects:
        return "has warp instructions"
    if any(isinstance(x, SharedName) for x in instruction.leaves()):
        return "uses shared memory"
    if not instruction.is_atomic:
        return None
    assert instruction.type
    access, summed = flow.accesses.get(point), summed_buffers(task.checked.image)
    is_summed = access and any(x.name == access.buffer for x in summed)
    rounds = name == "atom.add" and instruction.type.is_float and not is_summed
    commutes = name in _COMMUTING and instruction.operands[0] == Discard() and not rounds
    return None if commutes else "has atomics whose order matters"
