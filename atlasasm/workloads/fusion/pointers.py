"""Checks that no pointer's bits can show, since a fused kernel's arrays have other addresses."""

import functools
from collections.abc import Sequence

from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.opcode import Condition
from atlasasm.isa.operands import BufferName, Indirect, Register, array_of
from atlasasm.isa.pointers import Rule, derivation
from atlasasm.isa.verify.type_analysis import TypeAnalysis

_Arrays = frozenset[object]  # that a value may point into. None stands for a plain number
_NUMBER: _Arrays = frozenset([None])
_ORDERS = (Condition.lt, Condition.le, Condition.gt, Condition.ge)


@functools.lru_cache(maxsize=256)
def pointer_results(kernel: CheckedKernel) -> frozenset[int] | None:
    """The pcs that may make a pointer. None if the bits of one could show in a result."""
    code = {pc: kernel.image.code[pc] for pc in sorted(kernel.reachable)}
    if not any(instruction.opcode.name == "lea" for instruction in code.values()):
        return frozenset()
    reads = [(pc, x) for pc in code for x, _, _ in code[pc].reads() if isinstance(x, Register)]
    reaching = TypeAnalysis(kernel.image).reaching_definitions(reads)
    definitions = dict(zip(reads, reaching, strict=True))
    results: dict[int, _Arrays] = dict.fromkeys(code, frozenset())

    def read(pc: int, operand: object) -> _Arrays:
        if not isinstance(operand, Register):
            return _NUMBER
        return frozenset().union(*(results.get(x, _NUMBER) for x in definitions[pc, operand]))

    before = None
    while before != results:
        before = {**results}
        for pc, instruction in code.items():
            rule, sources = _derivation(instruction)
            results[pc] |= _result(instruction, rule, [read(pc, x) for x in sources])
    for pc, instruction in code.items():
        operands = [operand for operand, _, _ in instruction.reads()]
        pointers = [(x, read(pc, x)) for x in operands if read(pc, x) - _NUMBER]
        if pointers and not _hides_bits(instruction, pointers):
            return None
    return frozenset(pc for pc, arrays in results.items() if arrays - _NUMBER)


def _derivation(instruction: Instruction) -> tuple[Rule, tuple[Register | None, ...]]:
    return derivation(instruction) if instruction.written() else (Rule.NONE, ())


def _result(instruction: Instruction, rule: Rule, sources: list[_Arrays]) -> _Arrays:
    if rule is Rule.ARRAY and instruction.memory:
        return frozenset([array_of(instruction.memory)])
    if rule is Rule.SUM:
        return frozenset(a or b for a in sources[0] for b in sources[1])
    if rule is Rule.DIFFERENCE:
        return frozenset(None if b else a for a in sources[0] for b in sources[1])
    return frozenset().union(*sources) if sources else _NUMBER


def _hides_bits(instruction: Instruction, pointers: Sequence[tuple[object, _Arrays]]) -> bool:
    """`pointers` are the operands that may be one."""
    (rule, sources), memory = _derivation(instruction), instruction.memory
    operands, arrays = zip(*pointers, strict=True)
    if memory:
        return isinstance(memory, Indirect) and operands == (memory.base,)
    if instruction.opcode.name in ("and", "or", "xor") and any(
        isinstance(array, BufferName) for each in arrays for array in each
    ):
        return False  # a view may start further into a fused kernel's buffer
    is_signed = instruction.type and instruction.type.is_signed
    if is_signed and instruction.condition in _ORDERS:
        return False  # the sign changes at the start of the first local array
    if len(pointers) == 2 and (instruction.condition or rule is Rule.DIFFERENCE):
        return arrays[0] == arrays[1] and len(arrays[0]) == 1
    carriers = sources[:1] if rule is Rule.DIFFERENCE else sources
    return rule is Rule.CHOICE or (len(pointers) == 1 and operands[0] in carriers)
