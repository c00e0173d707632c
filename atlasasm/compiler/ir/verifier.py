"""Checks the IR's invariants. With `ATLAS_VERIFY_IR=1`, as in the tests, it runs after every pass.

At every stage:

- Each operation stands in one block, and each leaf in none. Its stage, its attribute and its types
  are those of its row in `ops.py`.
- A definition dominates its uses, and comes before them in the list of blocks. A phi uses each
  operand at the end of the matching predecessor.
- Each block can be reached, and nothing jumps to an entry. A block has a boolean condition if and
  only if it has two successors, which differ.
- An access that has conditions has a fault. It is in shared memory if and only if its base is a
  `shared` leaf, and likewise for `local`.

From SPLIT on, a block that waits at a barrier has no successor. Exactly one region follows each
barrier, no region follows a barrier that is gone, and what a region restores is saved somewhere.

In LOOPS and SSA, what `cfg.update_structure` works out is up to date. Only a latch jumps backwards,
and a header has one other predecessor, which only jumps to it. A loop's blocks are contiguous in
the list, and so are the blocks that one block dominates.

In SSA, phis come first in their block, and a value leaves a loop only through a phi.

In VECTOR, a variable belongs to one function.
"""

import functools
import typing
from collections.abc import Set

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import Space, Variable
from atlasasm.compiler.ir.cfg import immediate_dominators, predecessors, reachable
from atlasasm.compiler.ir.nodes import Block, Function, IRError, KernelIR, Op
from atlasasm.compiler.ir.ops import OpKind, Stage
from atlasasm.compiler.ir.printer import list_blocks
from atlasasm.compiler.ir.types import (
    BOOL,
    PTR,
    VOID,
    ValueType,
    Vector,
    element_of,
    lanes_of,
    mask_type,
)
from atlasasm.isa.types import INTEGER_TYPES, Type

_INTEGERS, _FLOATS = {*INTEGER_TYPES}, {Type.f32, Type.f64}
_SCALARS = _INTEGERS | _FLOATS | {BOOL, PTR, VOID}
_SCRATCH_BASES = {ops.SHARED: Space.SHARED, ops.LOCAL: Space.LOCAL}
_CLASSES: dict[str, Set[ValueType]] = {
    "I": _INTEGERS,
    "F": _FLOATS,
    "N": _INTEGERS | _FLOATS,
    "L": _INTEGERS | {BOOL},
}


class _Violation(Exception):
    def __init__(self, message: str, block: Block, op: Op | None = None) -> None:
        self.message, self.block, self.op = message, block, op


def verify(kernel: KernelIR) -> None:
    """Raises `IRError`, which names the block and the operation at fault."""
    try:
        for function in kernel.code:
            _verify_function(kernel, function)
        if Stage.SPLIT <= kernel.stage < Stage.VECTOR:
            _verify_regions(kernel)
        if kernel.stage is Stage.VECTOR:
            _verify_variables(kernel)
    except _Violation as violation:
        block, op = violation.block, violation.op
        label = f"b{[*kernel.blocks()].index(block)}"
        lines = [x for x in list_blocks(kernel)[label] if x.name not in ("region", "function")]
        where = f"{label}: {lines[block.ops.index(op)]}" if op else label
        raise IRError(f"{where}: {violation.message}") from None


def _verify_function(kernel: KernelIR, function: Function) -> None:
    blocks = function.blocks
    sources, reached = predecessors(blocks), set(reachable(blocks[0]))
    for block in blocks:
        for op in block.ops:
            if problem := _operation_problem(op, kernel):
                raise _Violation(problem, block, op)
        problem = None if block in reached else "it cannot be reached"
        if problem := problem or _terminator_problem(block, blocks, kernel.stage):
            raise _Violation(problem, block)
    if len(sources) != len(blocks):
        raise _Violation("its function jumps to a block that it does not list once", blocks[0])
    dominators = immediate_dominators(blocks[0])
    if kernel.stage in (Stage.LOOPS, Stage.SSA):
        for position, block in enumerate(blocks):
            if (block.position, block.predecessors) != (position, sources[block]):
                raise _Violation("its position or predecessors are out of date", block)
        _verify_loops(blocks, dominators)
    _verify_definitions(blocks, dominators, kernel.stage)


def _verify_regions(kernel: KernelIR) -> None:
    after = sorted(number for region in kernel.regions for number in region.after)
    if after != [0, *(barrier.number for barrier in kernel.barriers())]:
        message = f"the regions follow the barriers {after}, which are not 0 and each barrier once"
        raise _Violation(message, kernel.regions[-1].blocks[0])
    saved = {op.variable for op in kernel.ops() if op.kind is ops.SAVE}
    saved |= {collective.result for collective in kernel.collectives()}
    for block in kernel.blocks():
        for op in (x for x in block.ops if x.kind is ops.RESTORE and x.variable not in saved):
            raise _Violation("nothing saves its variable", block, op)


def _verify_variables(kernel: KernelIR) -> None:
    owners: dict[Variable, Function] = {}
    for function in kernel.functions:
        for block in function.blocks:
            for op in (x for x in block.ops if x.kind in (ops.GET, ops.SET)):
                if owners.setdefault(op.variable, function) is not function:
                    raise _Violation("its variable belongs to another function", block, op)


def _terminator_problem(block: Block, blocks: list[Block], stage: Stage) -> str | None:
    successors = block.successors
    if len(successors) > 2 or len({*successors}) < len(successors):
        return "it needs at most two successors, which differ"
    if (block.condition.type if block.condition else None) is not (
        BOOL if successors[1:] else None
    ):
        return "it needs a boolean condition if and only if it has two successors"
    if blocks[0] in successors:
        return "it jumps to the entry"
    if block.barrier and len(successors) != (stage is Stage.LOWERED):
        return "a barrier has one successor before the split, and none after it"
    return None


def _verify_loops(blocks: list[Block], dominators: dict[Block, Block]) -> None:
    chain: list[Block] = []  # the last block and its dominators
    for block in blocks:
        for successor in block.successors:
            is_back_edge = block.is_latch and block.loop and successor is block.loop.header
            if (successor.position <= block.position) != bool(is_back_edge):
                raise _Violation(
                    "a latch jumps to its header, and no other block jumps back", block
                )
            if successor.loop and block not in successor.loop:
                is_preheader = successor.is_header and len(block.successors) == 1
                if not (is_preheader and len(successor.predecessors) == 2):
                    raise _Violation("it enters a loop, but is not its only preheader", block)
        above = dominators[block]
        while above.loop and block not in above.loop:
            above = dominators[above]
        while chain and chain[-1] is not above:
            chain.pop()
        if block.position and not chain:
            raise _Violation(
                "it is apart from the other blocks that its dominator dominates", block
            )
        if block.dominator is not (chain[-1] if chain else None):
            raise _Violation("its dominator is out of date", block)
        chain.append(block)


def _verify_definitions(blocks: list[Block], dominators: dict[Block, Block], stage: Stage) -> None:
    # A block dominates those whose numbers lie in its range.
    sizes, numbers = dict.fromkeys(blocks, 1), {blocks[0]: 0}
    for block in reversed(dominators):  # children come after their parents
        sizes[dominators[block]] += sizes[block] * (block is not blocks[0])
    free = {blocks[0]: 1}
    for block in [*dominators][1:]:
        numbers[block] = free[dominators[block]]
        free[dominators[block]] += sizes[block]
        free[block] = numbers[block] + 1
    homes: dict[Op, Block] = {}

    def check_use(value: Op, block: Block, user: Op | None, source: Block | None = None) -> None:
        if value.kind.is_leaf:
            return
        home, place = homes.get(value), source or block
        if not (home and value.has_result and 0 <= numbers[place] - numbers[home] < sizes[home]):
            raise _Violation("it uses a value that is not defined before it", block, user)
        if stage is Stage.SSA and home.loop and place not in home.loop:
            raise _Violation("it uses a value from a loop, but not through a phi", block, user)

    for block in blocks:
        phi_count = len([*block.phis()])
        for op in block.ops:
            if op.kind.is_leaf or op in homes:
                raise _Violation("it is a leaf, or stands in two places", block, op)
            if op.kind is not ops.PHI:
                for value in op.args:
                    check_use(value, block, op)
            elif op not in block.ops[:phi_count] or len(op.args) != len(block.predecessors):
                raise _Violation("a phi comes first, with one operand a predecessor", block, op)
            homes[op] = block
        if block.condition:
            check_use(block.condition, block, None)
    for block in blocks:
        for phi in block.phis():
            for value, source in zip(phi.args, block.predecessors, strict=True):
                check_use(value, block, phi, source)


def _operation_problem(op: Op, kernel: KernelIR) -> str | None:
    for each in (op, *(arg for arg in op.args if arg.kind.is_leaf)):
        if kernel.stage not in each.kind.stages:
            return f"{each.kind.name} does not belong in the stage {kernel.stage.name}"
        if not isinstance(each.attribute, _attribute_class(each.kind)):
            return f"the attribute of {each.kind.name} is of the wrong type"
    if isinstance(op.type, Vector) and kernel.stage is not Stage.VECTOR:
        return "only the stage VECTOR has vectors"
    types = tuple(arg.type for arg in op.args)
    if not _has_signature(op.kind, types, op.type):
        return f"its types do not fit {op.kind.signature}"
    if op.kind.is_access or op.kind is ops.CHECK:
        return _access_problem(op)
    return None if _has_matching_types(op, types, kernel) else "its types do not match"


@functools.cache
def _attribute_class(kind: OpKind) -> type:
    hint = vars(Op)[kind.attribute].type if kind.attribute else type(None)
    found: type = typing.get_origin(hint) or hint
    return found


@functools.cache
def _has_signature(kind: OpKind, operands: tuple[ValueType, ...], result: ValueType) -> bool:
    *symbols, _, last = kind.signature.split()
    if symbols[-1:] == ["*"]:
        symbols, operands = symbols[:-1], operands[: len(symbols) - 1]
    types = (*operands, result)
    if kind.is_lanewise:
        shaped = types[1:] if kind is ops.SELECT and types[0] is BOOL else types
        if len({*map(lanes_of, shaped)}) > 1:
            return False
        types = tuple(map(element_of, types))
    bound: dict[str, ValueType] = {}

    def fits(symbol: str, type_: ValueType) -> bool:
        if symbol.startswith("<"):
            return isinstance(type_, Vector) and fits(symbol[1:-1], type_.element)
        if symbol[0].islower():
            return str(type_) == symbol
        is_member = symbol == "X" or type_ in _CLASSES.get(symbol[0], _SCALARS)
        return is_member and bound.setdefault(symbol, type_) is type_

    return len(symbols) == len(operands) and all(map(fits, [*symbols, last], types))


def _has_matching_types(op: Op, types: tuple[ValueType, ...], kernel: KernelIR) -> bool:
    """What a signature cannot say."""
    match op.kind:
        case ops.PHI:
            return {*types} == {op.type}
        case ops.GET | ops.SET | ops.SAVE | ops.RESTORE:
            return op.variable.type is (*types, op.type)[0]
        case ops.BITCAST:
            return types[0].bits == op.type.bits
        case ops.TO_MASK:
            return op.type is mask_type(lanes_of(types[0]) or 0)
        case ops.FROM_MASK:
            return types[0] is mask_type(lanes_of(op.type) or 0)
        case ops.SHUFFLE:
            return {*types} == {op.type} and len(op.numbers) == lanes_of(op.type)
        case ops.CALL:
            return all(
                (tuple(x.type for x in callee.parameters), callee.result_type) == (types, op.type)
                for callee in kernel.functions
                if callee.name == op.callee
            )
    return True


def _access_problem(op: Op) -> str | None:
    if any(x.type is not BOOL for x in op.conditions):
        return "its conditions must be boolean"
    if any(x.type is not Type.u64 for x in op.reported):
        return "the values that it reports must be u64"
    if op.kind is ops.CHECK:
        return None
    access = op.access
    if len(op.conditions) != access.conditions or (access.conditions and not access.fault):
        return "it needs as many conditions as it says, and a fault for them"
    if _SCRATCH_BASES.get(op.args[0].kind) is not (
        access.space if access.space.is_scratch else None
    ):
        return "its base is in another address space"
    if (op.kind is ops.ATOMIC) != bool(access.update and access.combine):
        return "an atomic, and no other access, has an update and a function for it"
    return None
