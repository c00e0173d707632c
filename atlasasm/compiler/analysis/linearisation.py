"""Linearisation: the route through a region of a gang, whose lanes run in step.

Blocks run in order, each for the lanes that have come to it. Where all lanes must branch alike,
the gang really branches. Otherwise it goes to the earliest block that lanes may be waiting at.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from atlasasm.compiler.ir.nodes import Block, Op


@dataclass
class Linearisation:
    """None in place of a block stands for the end of the region."""

    # Where to go after the block: one entry for each successor if it really branches, else one.
    following: dict[Block, list[Block | None]] = field(default_factory=dict)
    # For a block that may have no lanes when its turn comes: where to go instead.
    skipping: dict[Block, Block | None] = field(default_factory=dict)
    # The edges by which lanes may join others that already wait at the block.
    joining: set[tuple[Block, Block]] = field(default_factory=set)
    # The blocks at which other lanes may wait while one runs, as a bit for each position.
    waiting: dict[Block, int] = field(default_factory=dict)

    def mixes(self, block: Block) -> bool:
        """Whether the lanes that run the block together may have come at different times."""
        return any((source, block) in self.joining for source in block.predecessors)


def linearise(blocks: list[Block], is_uniform: Callable[[Op], bool]) -> Linearisation:
    carried = dict.fromkeys(blocks, 0)
    while True:
        before = dict(carried)
        route = _linearise_once(blocks, is_uniform, carried)
        if carried == before:
            return route


def _linearise_once(
    blocks: list[Block], is_uniform: Callable[[Op], bool], carried: dict[Block, int]
) -> Linearisation:
    """A set of blocks is an integer with a bit for each position.

    For each loop header, `carried` has the blocks at which lanes wait while the loop goes round.
    """
    waiting = dict(carried)
    route = Linearisation(waiting=waiting)
    maybe_empty: set[Block] = set()

    def go_on(pending: int, certain: Block | None = None) -> Block | None:
        if not pending:
            return None
        earliest = blocks[(pending & -pending).bit_length() - 1]
        waiting[earliest] |= pending & pending - 1
        if earliest is not certain:
            maybe_empty.add(earliest)
        return earliest

    for block in blocks:
        others = waiting[block]
        if block in maybe_empty:
            route.skipping[block] = go_on(others)
        if block.is_latch:
            carried[block.successors[0]] |= others
            route.following[block] = [block.successors[0]]
            continue
        route.joining.update((block, s) for s in block.successors if others >> s.position & 1)
        if block.successors and (block.condition is None or is_uniform(block.condition)):
            route.following[block] = [
                go_on(others | 1 << successor.position, successor) for successor in block.successors
            ]
        else:
            targets = sum(1 << successor.position for successor in block.successors)
            route.following[block] = [go_on(others | targets)]
    return route


def rejoining_blocks(blocks: list[Block]) -> set[Block]:
    """The blocks that exactly the lanes of their dominator come to, in the same round of a loop.

    Such a block post-dominates its dominator: no block between the two ends or jumps past it.
    """
    furthest = {x: max((y.position for y in x.successors), default=len(blocks)) for x in blocks}
    beneath = dict(furthest)  # the same, from any block that it dominates
    for block in reversed(blocks):
        if above := block.dominator:
            beneath[above] = max(beneath[above], beneath[block])
    found = set()
    for block in blocks:
        if above := block.dominator:
            if furthest[above] <= block.position and above.loop is block.loop:
                found.add(block)
            furthest[above] = max(furthest[above], beneath[block])
    return found
