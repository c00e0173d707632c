"""What the proof needs to know about a kernel's code, whatever its arguments."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from atlasasm.engines.vector.decode import PROVENANCE_KEY, DecodedKernel, DecodedOp
from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.cuda_terms import vector_parts
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.opcode import Effect
from atlasasm.isa.operands import Literal
from atlasasm.isa.table import OPCODES
from atlasasm.isa.verify.type_analysis import TypeAnalysis
from atlasasm.support.graphs import closure
from atlasasm.tools.observe.check.divisions import DIVISIONS
from atlasasm.tools.observe.check.ordering import is_fence, needs_clocks, releases
from atlasasm.tools.observe.check.register_init import zeroing_pcs

_COMMUTING = ("atom.add", "atom.min", "atom.max", "atom.and", "atom.or", "atom.xor")
_JUMPS = ("bra", "bra.cc", "loop")
_BARRIER = Instruction(OPCODES["bar.sync"], (Literal(0),))


class Detour(NamedTuple):
    """The code from a branch to where its arms meet, if that only computes in registers."""

    pcs: range
    written: frozenset[int]  # the keys of registers


class CodeFacts:
    def __init__(self, kernel: CheckedKernel, code: DecodedKernel) -> None:
        self._image, self._code = kernel.image, code
        operations = {pc: code[pc] for pc in kernel.reachable}
        self.obstacle = _obstacle(kernel, [x.instruction for x in operations.values()])
        self.widths = {pc: part.width for pc, part in vector_parts(kernel.image).items()}
        self.deciding = {pc: found for pc, x in operations.items() if (found := _deciding(x))}
        sources: dict[int | None, list[int | None]] = defaultdict(list)
        for x in operations.values():
            sources[x.result_key] += [input_.key for input_ in x.inputs]
        sources.pop(None, None)
        needed = (
            operations[pc].inputs[x].key for pc, found in self.deciding.items() for x in found
        )
        # The backward slice: the registers that may reach an address, a branch or the like.
        self.followed = closure(needed, sources) - {None}
        read = {input_.key for x in operations.values() for input_ in x.inputs} - {None}
        # Whether no order of the atomics and the lanes can change what a lane computes.
        self.is_order_free = not any(
            x.instruction.opcode.name == "activemask"
            or (x.instruction.is_atomic and x.instruction.opcode.name not in _COMMUTING)
            or (x.instruction.is_atomic and x.result_key in read)
            for x in operations.values()
        )
        self.has_calls = any(x.instruction.opcode.name == "call" for x in operations.values())
        # By pc: the registers, with their provenance, on which all that matters of a step depends.
        self.memoised: dict[int, list[int]] = {}
        if kernel.has_loops and not (needs_clocks(kernel) or zeroing_pcs(kernel.image)):
            chosen = (pc for pc, x in operations.items() if _may_be_memoised(x))
            self.memoised = {pc: self._followed_inputs(pc, operations[pc]) for pc in chosen}
        self.labels = set(kernel.image.targets.values())

    def _followed_inputs(self, pc: int, operation: DecodedOp) -> list[int]:
        inputs = operation.inputs
        if operation.instruction.is_memory_access:
            inputs = inputs[: operation.address_inputs]
        elif operation.result_key not in self.followed and pc not in self.deciding:
            return []
        keys = [x.key for x in inputs if x.key is not None]
        return keys + [PROVENANCE_KEY + key for key in keys if key in self._code.tracked]

    def detour(self, pc: int) -> Detour | None:
        """No checker can tell which way lanes take through one, so data may choose it."""
        code, targets = self._image.code, self._image.targets
        if zeroing_pcs(self._image):  # the way decides which variables are still unwritten
            return None
        pcs, wider = range(0), range(pc, pc + 1)
        while wider != pcs:
            pcs = wider
            if not all(_only_computes(code[x]) for x in pcs):
                return None
            jumps = [targets[x] for x in pcs if x in targets]
            wider = range(min([pcs.start, *jumps]), max([pcs.stop, *jumps]))
        # The checker of barriers counts the turns of an outer loop that starts here.
        if any(source >= pcs.stop and to in pcs for source, to in targets.items()):
            return None
        keys = (self._code[x].result_key for x in pcs)
        return Detour(pcs, frozenset(x for x in keys if x is not None))


def _obstacle(kernel: CheckedKernel, code: list[Instruction]) -> str | None:
    if kernel.image.is_triton:
        return "a Triton kernel's races depend on the values that it stores"
    if any(x.is_pool_operation or x.category in ("class", "output") for x in code):
        return "the kernel prints, or uses pools or classes"
    if any(x.is_atomic for x in code) and any(map(releases, code)):
        return "the kernel's atomics may order its accesses"
    return None


def _deciding(operation: DecodedOp) -> range:
    """The inputs on which some checker's verdict depends."""
    instruction, count = operation.instruction, len(operation.inputs)
    if instruction.is_memory_access:
        return range(operation.address_inputs)
    if instruction.opcode.name == "trap":  # any engine reports it
        return range(0)
    if instruction.is_control_flow or instruction.opcode.name == "bar.warp":
        return range(count)
    if operation.is_warp or instruction.opcode.name in DIVISIONS:
        return range(1, count)
    return range(0)


def _only_computes(instruction: Instruction) -> bool:
    name = instruction.opcode.name
    is_pure = instruction.opcode.effects == Effect.NONE and name not in DIVISIONS
    return is_pure or name in (*_JUMPS, "trap")


def _may_be_memoised(operation: DecodedOp) -> bool:
    instruction = operation.instruction
    if instruction.is_atomic or any(x.checked for x in operation.inputs):
        return False
    return (
        instruction.is_memory_access
        or instruction.opcode.name in _JUMPS
        or (instruction.opcode.effects == Effect.NONE and not is_fence(instruction))
    )


def with_barriers(kernel: CheckedKernel, pcs: Collection[int]) -> tuple[CheckedKernel, list[int]]:
    """The kernel with a barrier before each of these pcs, and the old pc of each new one."""
    image, code, starts = kernel.image, [], []
    origins: list[int] = []
    for pc, instruction in enumerate(image.code):
        starts.append(len(origins))
        code += [_BARRIER, instruction] if pc in pcs else [instruction]
        origins += [pc] * (1 + (pc in pcs))
    changed = replace(
        image,
        code=tuple(code),
        locations=tuple(image.locations[pc] for pc in origins),
        targets={starts[pc] + (pc in pcs): starts[to] for pc, to in image.targets.items()},
        placements=tuple(replace(x, start=starts[x.start]) for x in image.placements),
    )
    return TypeAnalysis(changed).checked_kernel(), origins
