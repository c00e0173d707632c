"""The scalars whose values the analysis can use. A seed or a step counter is seldom one."""

from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.image import Image
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.opcode import Role
from atlasasm.isa.operands import Predicate, Register, ScalarName, Special
from atlasasm.isa.verify.type_analysis import START, TypeAnalysis
from atlasasm.support.graphs import closure, reverse

# Their results are as good as unknown, whatever their inputs. Hashes are made of these.
_OPAQUE = frozenset(["xor", "rotl", "rotr", "popc", "clz"])


def indexing_scalars(kernel: CheckedKernel) -> frozenset[str]:
    """Those that reach an address, a divisor, or a test that decides where lanes go in memory."""
    code = {pc: kernel.image.code[pc] for pc in sorted(kernel.reachable)}
    inputs = {pc: _followed_inputs(x) for pc, x in code.items()}
    reads = [(pc, x) for pc in code for x in inputs[pc] if isinstance(x, Register | Predicate)]
    definitions = TypeAnalysis(kernel.image).reaching_definitions(reads)
    sources: dict[int, set[int]] = {pc: set() for pc in code}
    varying = {pc for pc in code if any(isinstance(x, Special) for x in inputs[pc])}
    needed = {pc for pc, x in code.items() if x.is_memory_access or x.opcode.name == "trap"}
    for (pc, operand), writes in zip(reads, definitions, strict=True):
        followed = {x for x in writes if x != START and not code[x].is_memory_access}
        sources[pc] |= followed
        if len(writes) > 1 or not followed:  # a counter, a lane's index, or data
            varying.add(pc)
        if operand == _divisor(code[pc]):
            needed |= followed
    varying, needed = closure(varying, reverse(sources)), closure(needed, sources)
    # A test that is the same for all lanes and rounds, such as `step > 10`, bounds no index.
    tests = {pc: _decided_by(kernel.image, pc) for pc, x in code.items() if x.is_control_flow}
    traps = {pc for pc, x in code.items() if x.opcode.name == "trap"}
    while fresh := {
        pc
        for pc in tests.keys() - needed
        if not (needed if pc in varying else traps).isdisjoint(tests[pc])
    }:
        needed |= closure(fresh, sources)
    operands = [*(x for pc in needed for x in inputs[pc]), *map(_divisor, code.values())]
    return frozenset(x.name for x in operands if isinstance(x, ScalarName))


def _decided_by(image: Image, pc: int) -> range:
    """About the instructions that a branch may skip or repeat."""
    target = image.targets.get(pc)
    if target is None or image.code[pc].opcode.name == "call":
        return range(len(image.code))
    first, last = sorted((pc, target))
    jumps = [image.targets[x] for x in range(first, last) if x in image.targets]
    return range(min([first, *jumps]), max([last, *jumps]) + (target <= pc))


def _divisor(instruction: Instruction) -> object:
    is_integer = instruction.type is not None and not instruction.type.is_float
    return is_integer and instruction.opcode.name in ("div", "rem") and instruction.operands[2]


def _followed_inputs(instruction: Instruction) -> list[object]:
    if instruction.is_memory_access:
        return [x.operand for x in instruction.reads() if x.role is Role.MEMORY]
    types = (instruction.type, instruction.source_type)
    if instruction.opcode.name in _OPAQUE or any(x and x.is_float for x in types):
        return []
    return [x.operand for x in instruction.reads()]
