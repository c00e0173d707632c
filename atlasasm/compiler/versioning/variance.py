"""Variance analysis: along which axes of its block each of a kernel's values may differ.

Coarsening gives one lane the work of several, its **copies**. They share a value that does not vary
along the axes on which they lie. Where a branch does, they run one after another until they meet.
"""

from collections import defaultdict

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import LANE_AXES, Coordinate
from atlasasm.compiler.ir.cfg import immediate_dominators
from atlasasm.compiler.ir.nodes import Block, Op, Region
from atlasasm.support.graphs import reached

Axes = frozenset[int]
_NONE: Axes = frozenset()


class Variance:
    """For copies that lie along `axes`, in a region whose barriers are operations."""

    def __init__(self, region: Region, axes: Axes) -> None:
        self.axes = axes
        self.serial: set[Block] = set()  # the blocks that the copies run one after another
        self._found: dict[Op, Axes] = {}
        self._after = _post_dominators(region)
        self._settle(region)

    def __getitem__(self, op: Op) -> Axes:
        if op.kind is ops.COORDINATE and op.coordinate in LANE_AXES:
            return self.axes & {LANE_AXES.index(op.coordinate)}
        if op.kind is ops.LOCAL or (op.kind is ops.COORDINATE and op.coordinate is Coordinate.LANE):
            return self.axes
        return self._found.get(op, _NONE)

    def diverges(self, block: Block) -> bool:
        """Whether the copies may leave it by different edges."""
        return bool(block.condition and self[block.condition])

    def meeting(self, block: Block) -> Block | None:
        """Where copies that part after this block are together again, unless they end first."""
        after = self._after.get(block)
        while after in self.serial:
            after = self._after.get(after)
        return after

    def between(self, starts: list[Block], end: Block | None) -> set[Block]:
        """The blocks that lanes may pass on their way to `end`."""
        return reached(starts, lambda block: () if block is end else block.successors) - {end}

    def _settle(self, region: Region) -> None:
        users: dict[Op, list[Op]] = defaultdict(list)
        forks: dict[Op | None, list[Block]] = defaultdict(list)
        for block in region.blocks:
            forks[block.condition].append(block)
            for op in block.ops:
                for arg in op.args:
                    users[arg].append(op)
        pending = [(op, self.axes) for op in region.ops() if _is_own(op)]
        pending += ((user, self[x]) for x in users if x.kind.is_leaf for user in users[x])
        while pending:
            op, axes = pending.pop()
            if axes <= self[op]:
                continue
            self._found[op] = self[op] | axes
            pending += ((user, axes) for user in users[op])
            for fork in forks.pop(op, ()):
                pending += ((x, self.axes) for x in self._part(fork))

    def _part(self, fork: Block) -> list[Op]:
        """Returns the operations that then vary: those on the way, and the phis where it ends."""
        end = self._after.get(fork)
        fresh = self.between(fork.successors, end) - self.serial
        self.serial |= fresh
        return [*(op for block in fresh for op in block.ops), *(end.phis() if end else ())]


def _is_own(op: Op) -> bool:
    """Whether each copy needs its own, even with equal operands."""
    writes = op.kind.effect is ops.SideEffect.WRITES and op.kind is not ops.SYNC
    return writes or op.kind.is_divergent


def _post_dominators(region: Region) -> dict[Block, Block | None]:
    """The immediate ones, with None for the end. A block that never leads there has no entry."""
    end, mirrors = Block(), {block: Block() for block in region.blocks}
    for block, mirror in mirrors.items():
        mirror.successors = [mirrors[source] for source in block.predecessors]
    end.successors = [mirrors[block] for block in region.blocks if not block.successors]
    originals = {mirror: block for block, mirror in mirrors.items()}
    found = immediate_dominators(end)
    return {originals[x]: originals.get(found[x]) for x in found if x is not end}
