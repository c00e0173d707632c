"""Small dataflow analyses: liveness, uses, backward slices, alignment and cost."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import Variable
from atlasasm.compiler.ir.cfg import predecessors
from atlasasm.compiler.ir.nodes import Block, KernelIR, Op
from atlasasm.runtime.abi import CACHE_LINE

_MOST_CLEARING_WORK = 1 << 20


def live_variables(blocks: list[Block]) -> dict[Block, Mapping[Variable, None]]:
    """The variables that are live at each block's start. Dicts keep the code reproducible."""
    assigned: dict[Block, set[Variable]] = {}
    reads = []
    for block in blocks:
        assigned[block] = written = set()
        for op in block.ops:
            if op.kind is ops.SET:
                written.add(op.variable)
            elif op.kind is ops.GET and op.variable not in written:
                reads.append((block, op.variable))
        if block.barrier and block.barrier.collective and block.successors:
            reads.append((block, block.barrier.collective.operand))
            written.add(block.barrier.collective.result)
        if block.barrier and block.barrier.partition and block.successors:
            reads += ((block, variable) for variable in block.barrier.partition)
    # A set of variables is an integer with a bit for each, so that they all move at once.
    variables = dict.fromkeys(variable for _, variable in reversed(reads))
    bits = {variable: 1 << number for number, variable in enumerate(variables)}
    kept = {block: ~sum(bits.get(x, 0) for x in written) for block, written in assigned.items()}
    live = dict.fromkeys(blocks, 0)
    for block, variable in reads:
        live[block] |= bits[variable]
    sources, pending = predecessors(blocks), dict.fromkeys(blocks)
    while pending:
        block, _ = pending.popitem()
        for source in sources[block]:
            if more := live[block] & kept[source] & ~live[source]:
                live[source] |= more
                pending[source] = None
    sets = {x: dict.fromkeys(compress(variables, _flags(x))) for x in set(live.values())}
    return {block: sets[found] for block, found in live.items()}


def _flags(bits: int) -> bytes:
    """A byte for each bit, from the lowest."""
    return f"{bits:b}".encode()[::-1].replace(b"0", b"\0")


def use_counts(blocks: Iterable[Block]) -> Counter[Op]:
    """How often each value is an operand or the condition of a branch."""
    uses: Counter[Op] = Counter()
    for block in blocks:
        uses.update(arg for op in block.ops for arg in op.args)
        uses.update([block.condition] if block.condition else ())
    return uses


def backward_slice(code: Iterable[Op], roots: Iterable[Op]) -> set[Op]:
    """The roots, and all of `code` that they depend on through operands and variables."""
    writes: dict[Variable, list[Op]] = defaultdict(list)
    for op in code:
        if op.kind in (ops.SET, ops.SAVE):
            writes[op.variable].append(op)
    found, pending = set(), list(roots)
    while pending:
        op = pending.pop()
        if op not in found:
            found.add(op)
            pending += writes.pop(op.variable, ()) if op.kind in (ops.GET, ops.RESTORE) else op.args
    return found


def address_slice(kernel: KernelIR, others: Sequence[Op] = ()) -> set[Op]:
    """The values that can reach an address, a check, a divisor, a table's index or `others`."""
    roots = list(others)
    for op in kernel.ops():
        roots += op.conditions
        if op.kind.is_access or op.kind in (ops.LOOKUP, ops.PEEK):
            roots += op.args[:2]
        elif op.kind in (ops.DIV, ops.REM) and not op.type.is_float:
            roots += op.args
    return backward_slice(kernel.ops(), roots)


def is_multiple(offset: Op, size: int) -> bool:
    """Whether the offset's form alone shows that a power of two divides it."""
    if offset.constant is not None:
        return offset.constant % size == 0
    if offset.kind not in (ops.ADD, ops.MUL):
        return False
    parts = (is_multiple(part, size) for part in offset.args)
    return all(parts) if offset.kind is ops.ADD else any(parts)


def without_constant(op: Op) -> tuple[Op, int]:
    """An integer of the same width, and the constant that is added to it."""
    total = 0
    while True:
        if op.kind is ops.ADD and op.args[1].constant is not None:
            total += op.args[1].constant
        elif op.kind is not ops.BITCAST or op.args[0].type.is_float:
            return op, total
        op = op.args[0]


def work_of(blocks: list[Block]) -> int:
    """A rough cost of running each block once."""
    work = len(blocks)
    for op in (op for block in blocks for op in block.ops):
        work += op.kind.cost
        if op.kind is ops.POOL_ALLOC:  # each lane's new pool is cleared
            work += min(op.number // CACHE_LINE, _MOST_CLEARING_WORK)
    return work


def usual_operands(blocks: list[Block], joins: Iterable[Block]) -> dict[Op, Op]:
    """For the phis of the joins, the commonest of the operands that the dominator has, if any.

    After a loop, it must be on several edges to count.
    """
    positions, usual = {op: block.position for block in blocks for op in block.ops}, {}
    for join in joins:
        assert join.dominator
        least = 1 + any(source.loop is not join.loop for source in join.predecessors)
        for phi in join.phis():
            known = (x for x in phi.args if positions.get(x, 0) <= join.dominator.position)
            counts = Counter(x for x in known if x.kind is not ops.UNDEFINED)
            if max(counts.values(), default=0) >= least:
                usual[phi] = counts.most_common(1)[0][0]
    return usual
