"""Turns a short choice on which lanes may differ into selects.

A gang mostly takes both ways of such a branch, and then its masks cost more than its arithmetic.
"""

from atlasasm.compiler.ir import BOOL, COMPARISONS, Block, Op, Region
from atlasasm.compiler.shapes import Shapes

_MOST_OPS = 8  # on one way
_CHEAP = COMPARISONS | {
    *("add", "sub", "mul", "fma", "min", "max", "and", "or", "xor", "shl", "shr", "rotl"),
    *("select", "canonical", "bitcast"),
}


def flatten_choices(region: Region, shapes: Shapes) -> list[Block]:
    """The result holds the blocks that no longer branch. If there are any, `shapes` is outdated."""
    flattened, removed = [], set()
    for fork in reversed(region.blocks):  # so that inner choices go first
        if fork.condition is None or shapes[fork.condition].is_uniform:
            continue
        taken, other = (_way(fork, successor) for successor in fork.successors)
        between = [*taken[1:-1], *other[1:-1]]
        if between and _may_meet(taken, other):
            fork.ops += [op for block in between for op in block.ops]
            _choose(fork, fork.condition, taken[-1], taken[-2], other[-2])
            flattened.append(fork)
            removed.update(between)
    region.blocks = [block for block in region.blocks if block not in removed]
    for position, block in enumerate(region.blocks):
        block.position = position
    return flattened


def _way(fork: Block, block: Block) -> list[Block]:
    """The fork, the blocks of cheap work that only this way leads to, and the block after them."""
    way, count = [fork], 0
    while (
        len(block.predecessors) == len(block.successors) == 1
        and block.loop is fork.loop
        and not block.is_latch
        and (count := count + len(block.ops)) <= _MOST_OPS
        and all(op.name in _CHEAP for op in block.ops)
    ):
        way.append(block)
        block = block.successors[0]
    return [*way, block]


def _may_meet(taken: list[Block], other: list[Block]) -> bool:
    fork, join = taken[0], taken[-1]
    is_shared = join is other[-1] and join.loop is fork.loop
    return is_shared and all(phi.type is not BOOL for phi in join.phis())


def _choose(fork: Block, condition: Op, join: Block, taken: Block, other: Block) -> None:
    """Make the edges from `taken` and `other` to `join` one, from the fork."""
    first, second = join.predecessors.index(taken), join.predecessors.index(other)
    for phi in list(join.phis()):
        args = list(phi.args)
        if args[first] is not args[second]:
            choice = condition, args[first], args[second]
            args[first] = Op("select", phi.type, choice, None, phi.place)
            fork.ops.append(args[first])
        del args[second]
        phi.name, phi.args = "phi" if len(args) > 1 else "bitcast", tuple(args)
    join.predecessors[first] = fork
    del join.predecessors[second]
    fork.successors, fork.condition = [join], None
