"""What a kernel's atomics do: whether they can be privatised, and whether they may spin."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from atlasasm.compiler.analysis.barriers import first_loop_pc
from atlasasm.compiler.analysis.dataflow import use_counts
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import AtomicOp, Space, SummedBuffer
from atlasasm.compiler.ir.nodes import KernelIR, Op
from atlasasm.runtime.abi import Argument

COMMUTATIVE = (AtomicOp.ADD, AtomicOp.MIN, AtomicOp.MAX, AtomicOp.AND, AtomicOp.OR, AtomicOp.XOR)
_MOST_INDEXING_OPS = 6  # between an index and its atomic, which each lane then repeats


def watches_other_blocks(op: Op) -> bool:
    """Whether it only reads a buffer, atomically. Older CUDA code does that by adding 0."""
    if op.kind is not ops.ATOMIC or op.access.space not in (Space.GLOBAL, Space.GENERIC):
        return False
    changes_nothing = op.access.update in (AtomicOp.ADD, AtomicOp.OR) and op.args[2].constant == 0
    return changes_nothing or op.access.update is AtomicOp.LOAD


def may_spin(kernel: KernelIR) -> bool:
    """Whether a block may wait in a loop for a lower one."""
    return any(map(watches_other_blocks, kernel.ops())) and first_loop_pc(kernel) is not None


def failed_equalities(condition: Op, *, holds: bool) -> list[Op]:
    """The comparisons whose operands must differ if the condition has this value."""
    if condition.kind is (ops.NE if holds else ops.EQ):
        return [condition]
    if condition.kind is (ops.AND if holds else ops.OR):
        return [x for part in condition.args for x in failed_equalities(part, holds=holds)]
    if condition.kind is ops.XOR and condition.args[1].constant:
        return failed_equalities(condition.args[0], holds=not holds)
    return []


def index_loads(kernel: KernelIR) -> dict[Op, Op]:
    """For each atomic with an unused result: the load from a buffer that only gives its index.

    Only integer arithmetic comes between the two, so the load can wait for the atomic.
    """
    found: dict[Op, Op] = {}
    uses = use_counts(kernel.blocks())
    for block in kernel.blocks():
        for place, op in enumerate(block.ops):
            is_read = op.kind is ops.LOAD and op.access.space is Space.GLOBAL
            if is_read and (atomic := _only_user(op, block.ops[place + 1 :], uses)):
                found[atomic] = op
    return found


def _only_user(load: Op, following: Sequence[Op], uses: Mapping[Op, int]) -> Op | None:
    derived, unseen_uses = {load}, uses.get(load, 0)
    for op in following:
        count = sum(arg in derived for arg in op.args)
        unseen_uses -= count
        if op.kind is ops.ATOMIC and op.args[1] in derived:
            return None if unseen_uses or op in uses else op
        if count and op.kind.is_indexing and not any(x.type.is_float for x in (op, *op.args)):
            derived.add(op)
            unseen_uses += uses.get(op, 0)
        elif count or op.kind.effect is ops.SideEffect.WRITES:
            break
        if len(derived) > _MOST_INDEXING_OPS:
            break
    return None


class AtomicUsage:
    """Buffers go by the arguments that are their bases.

    A buffer is a reduction if its only accesses are one kind of commutative atomic whose result is
    unused. `reductions` has one such atomic for each. Whether the buffer overlaps another is left
    to a test at run time.
    """

    def __init__(self, kernel: KernelIR, *, optimise: bool) -> None:
        accesses: dict[Argument | None, list[Op]] = defaultdict(list)
        for op in kernel.ops():
            if op.kind.is_access and not op.access.space.is_scratch:
                accesses[op.base_argument].append(op)
        self._bases = [base for base in accesses if base and base.kind == "base"]
        self.reductions: dict[Argument, Op] = {}
        if optimise and None not in accesses:  # an unknown handle may be any buffer's
            used = use_counts(kernel.blocks()).keys()
            for base in self._bases:
                (update, _), *others = {(op.access.update, op.type) for op in accesses[base]}
                if not others and update in COMMUTATIVE and used.isdisjoint(accesses[base]):
                    self.reductions[base] = accesses[base][0]
        self._summed = kernel.sums
        reached = {x for group in accesses.values() for op in group for x in self.sums_of(op)}
        self.sums = [x for x in kernel.sums if x in reached]

    def other_bases(self, base: Argument) -> list[Argument]:
        return [other for other in self._bases if other != base]

    def sums_of(self, op: Op) -> list[SummedBuffer]:
        """The buffers that an access may add to. Unless it names one, its address tells which."""
        if op.access.space.is_scratch or op.access.update is not AtomicOp.ADD:
            return []
        base = op.base_argument
        is_by_handle = base is None or isinstance(base.key, int)
        candidates = (x for x in self._summed if x.type is op.type)
        return [x for x in candidates if is_by_handle or base == Argument("base", x.name)]
