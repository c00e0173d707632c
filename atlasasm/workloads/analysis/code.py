"""What the analysis needs to know about a kernel's code, whatever its arguments."""

import functools
from typing import NamedTuple

from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.operands import Predicate, Register, key_of
from atlasasm.runtime.pointer_targets import Target, pointer_targets
from atlasasm.support.graphs import reverse


class CodeShape(NamedTuple):
    successors: dict[int, tuple[int, ...]]  # a `ret` may return to any call
    live: dict[int, frozenset[int]]  # before each instruction, by `key_of`
    loop_ends: dict[int, int]  # by a loop's head: the last branch back to it
    pointer_targets: dict[int, frozenset[Target]]

    def is_used(self, pc: int, result: Register | Predicate) -> bool:
        return any(key_of(result) in self.live[x] for x in self.successors[pc])


@functools.lru_cache(maxsize=256)
def code_shape(kernel: CheckedKernel) -> CodeShape:
    code, targets, order = kernel.image.code, kernel.image.targets, sorted(kernel.reachable)
    returns = [pc + 1 for pc in order if code[pc].opcode.name == "call"]
    successors, loop_ends = {}, {}
    for pc in order:
        name = code[pc].opcode.name
        after = [pc + 1] * (code[pc].falls_through and name != "call") + returns * (name == "ret")
        after += [targets[pc]] if pc in targets else []
        successors[pc] = tuple(x for x in after if x in kernel.reachable)
        if name != "call" and targets.get(pc, pc + 1) <= pc:
            loop_ends[targets[pc]] = pc
    return CodeShape(successors, _liveness(kernel, successors), loop_ends, pointer_targets(kernel))


def _liveness(
    kernel: CheckedKernel, successors: dict[int, tuple[int, ...]]
) -> dict[int, frozenset[int]]:
    live = dict.fromkeys(successors, frozenset[int]())
    predecessors, pending = reverse(successors), dict.fromkeys(successors)
    while pending:
        pc, _ = pending.popitem()
        instruction = kernel.image.code[pc]
        keys = set[int]().union(*(live[x] for x in successors[pc]))
        if written := instruction.written():
            keys.discard(key_of(written[0]))
        operands = (x.operand for x in instruction.reads())
        keys.update(key_of(x) for x in operands if isinstance(x, Register | Predicate))
        if keys != live[pc]:
            live[pc] = frozenset(keys)
            pending |= dict.fromkeys(predecessors.get(pc, ()))
    return live
