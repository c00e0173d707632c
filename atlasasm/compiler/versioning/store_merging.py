"""Store merging: arms that each end by storing to one place store once, after they join.

A store by only some lanes of a gang is several times slower than one by all. A store that can
fault stays in its arm, since the fault names its line.
"""

from collections import defaultdict
from collections.abc import Hashable

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.cfg import prune
from atlasasm.compiler.ir.nodes import Block, KernelIR, Op, Region
from atlasasm.compiler.options import CompileOptions

_ADDRESS_DEPTH = 8


def merge_stores(kernel: KernelIR, _options: CompileOptions) -> None:
    for region in kernel.regions:
        # Inner joins come first. None stands for the end of the kernel.
        joins = [x for x in region.blocks if len(x.predecessors) > 1 and not x.is_header]
        for join in (*joins, None):
            pending = [join]
            while pending:
                if merged := _merge_some(region, pending[-1]):
                    pending.append(merged)  # its arms may have more stores in common
                else:
                    pending.pop()


def _merge_some(region: Region, join: Block | None) -> Block | None:
    """The new block to which the stores of some arms have moved, if any could."""
    ends = [x for x in region.blocks if not x.successors and not x.barrier]
    groups: dict[Hashable, dict[Block, tuple[Block, Op]]] = defaultdict(dict)
    for arm in join.predecessors if join else ends:
        if arm.condition is None and (found := _last_store(arm)):
            store = found[1]
            groups[store.type, store.access.space, *map(_form, store.args[:2])][arm] = found
    group = max(groups.values(), key=len, default={})
    if len(group) < 2:
        return None
    stores = [store for _, store in group.values()]
    merged = _gather_arms(region, list(group), join)
    b = IRBuilder(merged)
    b.location = stores[0].location
    value = b.op(ops.PHI, stores[0].type, tuple(store.args[2] for store in stores))
    address = [_common(b, [store.args[k] for store in stores]) for k in range(2)]
    b.op(ops.STORE, value.type, (*address, value), stores[0].access)
    for block, store in group.values():
        block.ops.remove(store)
    prune(region)
    return merged


def _last_store(block: Block) -> tuple[Block, Op] | None:
    """A store that nothing with an effect follows, in the straight code that ends with `block`."""
    while True:
        for op in reversed(block.ops):
            if not op.kind.is_pure and op.kind is not ops.PHI:
                return (block, op) if op.kind is ops.STORE and len(op.args) == 3 else None
        if len(block.predecessors) != 1 or block.predecessors[0].condition:
            return None
        block = block.predecessors[0]


def _form(op: Op, depth: int = _ADDRESS_DEPTH) -> Hashable:
    """Equal for values that are computed alike."""
    if not (depth and op.kind.is_pure and op.args):
        return op
    return op.kind, op.type, op.attribute, *(_form(arg, depth - 1) for arg in op.args)


def _common(b: IRBuilder, copies: list[Op]) -> Op:
    """The value that each arm has a copy of, computed again unless they share it."""
    first = copies[0]
    if all(copy is first for copy in copies):
        return first
    args = (_common(b, [copy.args[k] for copy in copies]) for k in range(len(first.args)))
    return b.op(first.kind, first.type, tuple(args), first.attribute)


def _gather_arms(region: Region, arms: list[Block], join: Block | None) -> Block:
    """A new block that these arms pass through on their way to the join."""
    merged = Block(arms[0].location, successors=[join] if join else [], predecessors=arms)
    if join:
        edges = [join.predecessors.index(arm) for arm in arms]
        for phi in join.phis():
            args = tuple(phi.args[edge] for edge in edges)
            merged.ops.append(Op(ops.PHI, phi.type, args, None, phi.location))
            phi.args = (*phi.args, merged.ops[-1])
        join.predecessors.append(merged)
    for arm in arms:
        arm.successors = [merged]
    region.blocks.insert(join.position if join else len(region.blocks), merged)
    return merged
