"""What a gang may take for granted in a second, leaner version of a region.

Until a gang has changed anything it can start again in the general version. So up to there the lean
version needs no slow path: it gives up if a bounds test fails, or if its lanes part at a branch
that they seldom part at, such as a test for an edge.
"""

from typing import NamedTuple

from atlasasm.compiler.ir import ACCESSES, BOOL, COMPARISONS, EFFECTS, Block, Op, Region
from atlasasm.compiler.shapes import Shapes

# So that giving up at a branch wastes little, at most this many operations come before it.
_MOST_WASTED_OPS = 80
# With less than one access for so many operations, slow paths are not what takes the time.
_OPS_FOR_AN_ACCESS = 24


class Speculation(NamedTuple):
    restartable: frozenset[Op]  # the accesses and checks at which the gang can still give up
    agreed: frozenset[Op]  # the conditions on which all its lanes are taken to agree


def speculate(region: Region, shapes: Shapes) -> Speculation | None:
    """None if a lean version would gain too little."""
    restartable: set[Op] = set()
    branching: dict[Op, bool] = {}
    ops_before, is_clean, is_early = 0, True, True
    for block in region.blocks:
        if block.loop and block.is_header:
            body = region.blocks[block.position : block.loop.latch.position + 1]
            is_clean &= not any(_has_effect(part) or any(map(_changes, part.ops)) for part in body)
        for op in block.ops:
            if is_clean and (op.name in ACCESSES or op.name == "check"):
                restartable.add(op)
            is_clean &= not _changes(op)
        ops_before += len(block.ops)
        is_early &= is_clean and not block.loop and ops_before <= _MOST_WASTED_OPS
        if condition := block.condition:
            may_agree = is_early and _is_positional(condition, shapes)
            branching[condition] = branching.get(condition, True) and may_agree
        is_clean &= not _has_effect(block)
    agreed = {x for x, may_agree in branching.items() if may_agree and not shapes[x].is_uniform}
    accesses = sum(op.name in ACCESSES and not shapes[op].is_uniform for op in restartable)
    if accesses * _OPS_FOR_AN_ACCESS < ops_before:
        return None
    return Speculation(frozenset(restartable), frozenset(agreed))


def _changes(op: Op) -> bool:
    return op.name in EFFECTS and op.name not in ("load", "check")


def _has_effect(block: Block) -> bool:
    """Whether leaving it may record that lanes wait or have ended, or save what they carry."""
    return not block.successors or any(
        successor.barrier or any(after.barrier for after in successor.successors)
        for successor in block.successors
    )


def _is_positional(condition: Op, shapes: Shapes, depth: int = 10) -> bool:
    """Whether it only compares values that step through the gang, and so changes at few lanes."""
    if shapes[condition].is_uniform:
        return True
    if condition.name in COMPARISONS:
        return all(shapes[arg].stride is not None for arg in condition.args)
    return (
        depth > 0
        and condition.type is BOOL
        and condition.name in ("and", "or", "xor")
        and all(_is_positional(arg, shapes, depth - 1) for arg in condition.args)
    )
