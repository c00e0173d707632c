"""Splits a kernel at its barriers into regions, which a block's lanes run one after another."""

from collections import Counter
from collections.abc import Iterable

from atlasasm.compiler import ssa
from atlasasm.compiler.builder import Builder
from atlasasm.compiler.ir import IMPURE, LEAVES, Block, Lowered, Op, Region, Variable, reachable
from atlasasm.compiler.liveness import live_in
from atlasasm.compiler.loops import arrange
from atlasasm.isa.types import Type

_COPYING_GROWTH = 3  # how much larger the code may get by giving each barrier a region
_RECOMPUTED_OPS = 16  # how large an expression may be to be computed again instead of saved


def split(kernel: Lowered, *, optimise: bool) -> list[Region]:
    """The region that starts the kernel comes first."""
    blocks = reachable(kernel.entry)
    starts = {block.barrier.number: block.successors[0] for block in blocks if block.barrier}
    splitter = _Splitter(blocks, optimise, has_barriers=bool(starts))
    numbers = sorted(starts)
    groups = [numbers] if _copies_too_much(starts, len(blocks)) else [[n] for n in numbers]
    return [
        splitter.region({0: kernel.entry}),
        *(splitter.region({number: starts[number] for number in group}) for group in groups),
    ]


def _copies_too_much(starts: dict[int, Block], block_count: int) -> bool:
    room = _COPYING_GROWTH * block_count
    for start in starts.values():
        room -= len(reachable(start, through_barriers=False))
        if room < 0:
            return True
    return False


class _Splitter:
    def __init__(self, blocks: list[Block], optimise: bool, *, has_barriers: bool) -> None:
        self._optimise = optimise
        self._live = live_in(blocks) if has_barriers else {}
        self._formulas = (
            _formulas(blocks, self._live[blocks[0]]) if has_barriers and optimise else {}
        )

    def region(self, starts: dict[int, Block]) -> Region:
        originals = dict.fromkeys(
            block for start in starts.values() for block in reachable(start, through_barriers=False)
        )
        copies = {
            block: Block(block.place, block.ops, [], block.condition, branch_pc=block.branch_pc)
            for block in originals
        }
        for block, copy in copies.items():
            if block.barrier:
                self._save(block, copy)
            else:
                copy.successors = [copies[successor] for successor in block.successors]
        cases = [(n, self._resume(start, copies[start], n)) for n, start in starts.items()]
        b = Builder(Block(cases[0][1].place))
        entry = b.block
        b.dispatch(lambda: b.op("resumed", Type.u32), cases)
        blocks = arrange(entry)
        ssa.convert(blocks, optimise=self._optimise)
        return Region(tuple(starts), blocks)

    def _save(self, block: Block, copy: Block) -> None:
        copy.barrier, copy.ops = block.barrier, []
        b = Builder(copy)
        for variable in self._live[block]:
            if variable not in self._formulas:
                b.op("save", variable.type, (b.get(variable),), variable)

    def _resume(self, start: Block, copy: Block, barrier_number: int) -> Block:
        b = Builder(Block(start.place))
        for variable in self._live[start] if barrier_number else ():
            formula = self._formulas.get(variable)
            value = self._recompute(b, formula) if formula else None
            b.set(variable, value or b.op("restore", variable.type, (), variable))
        b.jump(copy)
        return b.block

    def _recompute(self, b: Builder, op: Op) -> Op:
        if op.name == "get":
            return self._recompute(b, self._formulas[op.detail])
        return b.op(op.name, op.type, tuple(self._recompute(b, arg) for arg in op.args), op.detail)


def _formulas(blocks: list[Block], read_unset: Iterable[Variable]) -> dict[Variable, Op]:
    """The variables that only ever get one small expression over what a lane cannot change."""
    assignments = [op for block in blocks for op in block.ops if op.name == "set"]
    counts = Counter(op.detail for op in assignments)
    excluded = set(read_unset)
    excluded |= {b.barrier.collective.operand for b in blocks if b.barrier and b.barrier.collective}
    formulas: dict[Variable, Op] = {}
    for assignment in assignments:
        variable, pending, size = assignment.detail, [assignment.args[0]], 0
        if counts[variable] > 1 or variable in excluded:
            continue
        while pending and size <= _RECOMPUTED_OPS:
            op = pending.pop()
            size += op.name not in LEAVES
            if op.name == "get" and op.detail in formulas:
                pending.append(formulas[op.detail])
            elif op.name in IMPURE:
                size += _RECOMPUTED_OPS
            else:
                pending += op.args
        if size <= _RECOMPUTED_OPS:
            formulas[variable] = assignment.args[0]
    return formulas
