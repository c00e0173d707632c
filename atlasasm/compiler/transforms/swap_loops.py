"""Makes one atomic of a compare-and-swap loop that retries with the value in memory.

Were a gang to run such a loop on one address, one lane would succeed in each round. Instead the
first round applies the loop's function to whatever is in memory, as a second try would. The loop
then goes round at most once more, with no swap, to compute what it would have left in registers.
"""

from typing import NamedTuple

from atlasasm.compiler.analysis.atomics import failed_equalities
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import AtomicOp
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.cfg import update_structure
from atlasasm.compiler.ir.nodes import Block, Function, KernelIR, Op, Region
from atlasasm.compiler.ir.types import BOOL, VOID
from atlasasm.compiler.options import CompileOptions


class _SwapLoop(NamedTuple):
    body: list[Block]
    swap: Op
    guess: Op  # what the swap expects, but for its type: the loop's only phi, or a load
    exits: list[tuple[Block, bool]]  # each with the value of its condition that stays in the loop


def fuse_swap_loops(kernel: KernelIR, _options: CompileOptions) -> None:
    for region in kernel.regions:
        for block in [x for x in region.blocks if any(map(_is_swap, x.ops))]:
            if block.loop and (loop := _as_swap_loop(region.body_of(block.loop))):
                _fuse(region, block, loop)


def _is_swap(op: Op) -> bool:
    return op.kind is ops.ATOMIC and op.access.update is AtomicOp.CAS


def _bits_of(op: Op) -> Op:
    return op.args[0] if op.kind is ops.BITCAST else op


def _as_swap_loop(body: list[Block]) -> _SwapLoop | None:
    code = [op for block in body for op in block.ops]
    others = [op for op in code if not op.kind.is_lanewise or op.kind is ops.PEEK]
    if len(others) != 2 or any(len(x.predecessors) > 1 for x in body[1:]):
        return None
    guess, swap = others
    if not _is_swap(swap) or _bits_of(swap.data[0]) is not guess or swap.data[0].type.is_float:
        return None
    if guess.kind is ops.PHI:
        is_retried = _bits_of(guess.args[-1]) is swap
    else:
        is_read = guess.kind.is_access and guess.access.update in (None, AtomicOp.LOAD)
        is_retried = is_read and guess.args[:2] == swap.args[:2]
    changing = _dependents(code, guess)
    if not is_retried or not changing.isdisjoint(swap.args[:2] + swap.args[4:]):
        return None
    exits = [(block, block.successors[0] in body) for block in body if block.condition]
    ends_on_success = any(
        {*map(_bits_of, test.args)} == {guess, swap} and not test.args[0].type.is_float
        for block, stays in exits
        if block.condition
        for test in failed_equalities(block.condition, holds=stays)
    )
    return _SwapLoop(body, swap, guess, exits) if ends_on_success else None


def _dependents(code: list[Op], source: Op) -> set[Op]:
    found = {source}
    for op in code:
        if not found.isdisjoint(op.args):
            found.add(op)
    return found


def _update_function(loop: _SwapLoop) -> tuple[Function, list[Op]]:
    """The new value in memory, and the operands that it takes after the old one."""
    body, swap, guess, exits = loop
    code = [op for block in body for op in block.ops]
    later = code[code.index(swap) :]
    repeated = _dependents(code, guess).union(later)
    b, parameters = IRBuilder(Block()), dict[Op, Op]()
    old, expected = Op(ops.PARAMETER, swap.type), Op(ops.PARAMETER, swap.type)

    def copy(op: Op, known: dict[Op, Op]) -> Op:
        if op.kind is ops.CONST:
            return op
        if op not in repeated:
            return parameters.setdefault(op, Op(ops.PARAMETER, op.type))
        if op not in known:
            known[op] = b.op(op.kind, op.type, (*(copy(x, known) for x in op.args),), op.attribute)
        return known[op]

    failing = {guess: b.bitcast(expected, guess.type), swap: old}
    retrying = {guess: b.bitcast(old, guess.type)}
    tests = []
    for block, stays in exits:
        test = block.condition
        assert test
        is_success = failed_equalities(test, holds=stays) == [_without_negation(test)]
        if not (is_success and {*map(_bits_of, _without_negation(test).args)} == {guess, swap}):
            is_after = any(swap in x.ops for x in body[: body.index(block) + 1])
            holds = copy(test, failing if is_after else retrying)
            tests.append(holds if stays else b.not_(holds))
    new = copy(swap.data[1], retrying)
    if tests:
        new = b.select(b.or_(b.compare("eq", old, expected), b.all_of(tests)), new, old)
    b.op(ops.RETURN, VOID, (new,))
    b.block.ops[:0] = [old, expected, *parameters.values()]
    return Function([b.block]), [swap.data[0], *parameters]


def _without_negation(test: Op) -> Op:
    return test.args[0] if test.kind is ops.XOR and test.args[1].constant else test


def _fuse(region: Region, block: Block, loop: _SwapLoop) -> None:
    (header, *_), swap, guess, _ = loop
    combine, operands = _update_function(loop)
    access = swap.access._replace(update=AtomicOp.OTHER, combine=combine)
    args = (*swap.args[:2], *operands, *swap.args[4:])
    atomic = Op(ops.ATOMIC, swap.type, args, access, swap.location)

    b, at = IRBuilder(header), header.location
    is_first = Op(ops.PHI, BOOL, (b.bits(1, BOOL), b.bits(0, BOOL)), None, at)
    header.ops.insert(0, is_first)
    if guess.kind is not ops.PHI:  # the second round takes what the first has found
        found = Op(ops.PHI, swap.type, (b.bits(0, swap.type), swap), None, at)
        load = Op(guess.kind, guess.type, guess.args, guess.attribute, guess.location)
        b.block = Block(guess.location, [load])
        again = b.bitcast(found, guess.type)
        guess.kind, guess.args, guess.attribute = ops.SELECT, (is_first, load, again), None
        home = next(x for x in loop.body if guess in x.ops)
        home.ops[home.ops.index(guess) : home.ops.index(guess)] = b.block.ops
        header.ops.insert(0, found)

    place = block.ops.index(swap)
    rest = Block(swap.location, block.ops[place:], block.successors, block.condition)
    rest.branch_pc, block.branch_pc = block.branch_pc, None
    arms = rest.predecessors = [Block(swap.location, x, [rest]) for x in ([atomic], [])]
    for successor in rest.successors:
        successor.predecessors = [rest if x is block else x for x in successor.predecessors]
    block.ops, block.successors, block.condition = block.ops[:place], [*arms], is_first
    swap.kind, swap.args, swap.attribute = ops.PHI, (atomic, operands[0]), None
    region.blocks[block.position + 1 : block.position + 1] = [*arms, rest]
    update_structure(region)
