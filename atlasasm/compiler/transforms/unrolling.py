"""Fully unrolls a loop of constant length, where that makes a costly operand constant.

Those are the indices of a local array, if it can then be in registers, and a shuffle's selector.
The pass peels one copy of the body for each round, which is always correct. Folding then removes
the loop. A loop with a barrier stays, since lanes in different rounds may meet at that.
"""

from collections import defaultdict
from collections.abc import Callable, Set
from functools import partial

from atlasasm.compiler.analysis.constants import ConstantPropagation, meet
from atlasasm.compiler.analysis.dataflow import backward_slice, use_counts
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.cfg import natural_loops, predecessors, reachable
from atlasasm.compiler.ir.editing import clone_blocks, clone_function
from atlasasm.compiler.ir.nodes import Block, KernelIR, Op, Region
from atlasasm.compiler.options import CompileOptions
from atlasasm.compiler.transforms.constants import fold_constants
from atlasasm.compiler.transforms.local_arrays import addressed_locals, indexed_locals, is_indexed
from atlasasm.runtime.abi import SourceLocation

# It gives the operand of an operation that should become constant, if there is one.
_Goal = Callable[[Op], Op | None]


def unroll_loops(kernel: KernelIR, options: CompileOptions) -> None:
    (region,) = kernel.regions
    if not (kernel.local or any(map(_selector, region.ops()))):
        return
    fold_constants(region)
    wanted = {
        number
        for number in indexed_locals(region) - addressed_locals(kernel)
        if kernel.local[number].nbytes <= options.unrolled_array_bytes
    }
    while wanted:
        trial = unrolled(region, partial(_index, wanted), options.unrolled_rounds, options)
        if wanted.isdisjoint(indexed := indexed_locals(trial)):
            region = trial
            break
        wanted -= indexed
    if shuffles := _variable_shuffles(region):
        trial = unrolled(region, _selector, options.unrolled_shuffle_rounds, options)
        region = trial if _variable_shuffles(trial) < shuffles else region
    kernel.regions = [region]


def _index(arrays: Set[int], op: Op) -> Op | None:
    return op.args[1] if is_indexed(op) and op.args[0].number in arrays else None


def _selector(op: Op) -> Op | None:
    is_shuffle = op.kind is ops.WARP and op.exchange.mode.moves_values
    return op.args[-1] if is_shuffle and op.args[-1].constant is None else None


def _variable_shuffles(region: Region) -> set[SourceLocation]:
    return {op.location for op in region.ops() if _selector(op)}


def unrolled(
    region: Region,
    goal: _Goal,
    most_rounds: int,
    options: CompileOptions,
    *,
    at_barriers: bool = False,
) -> Region:
    """A copy. With `at_barriers` it unrolls only loops that hold a `sync` or a `collective`."""
    copy, room = clone_function(region), options.unrolled_ops
    while added := _Step(copy, most_rounds, at_barriers).unroll(goal, room):
        room -= added
        fold_constants(copy)
    return copy


class _Step:
    """Unrolls, for each operand, the innermost loop of constant length on which it depends."""

    def __init__(self, region: Region, most_rounds: int, at_barriers: bool) -> None:
        self._region, self._most_rounds = region, most_rounds
        self._constants, self._sources = ConstantPropagation(region), predecessors(region.blocks)
        self._uses = use_counts(region.blocks)
        loops = natural_loops(region.blocks)
        self._loops = {
            header: loops[header]
            for header in sorted(loops, key=lambda x: len(loops[x]))
            if not at_barriers or any(op.kind.is_barrier for x in loops[header] for op in x.ops)
        }

    def unroll(self, goal: _Goal, room: int) -> int:
        """Returns how many operations it has added."""
        operands: dict[tuple[Block, ...], list[Op]] = defaultdict(list)
        for block in self._region.blocks:
            if found := [value for op in block.ops if (value := goal(op))]:
                operands[tuple(x for x, body in self._loops.items() if block in body)] += found
        chosen, taken, added = dict[Block, int](), set[Block](), 0
        for headers, values in operands.items():
            header, rounds = self._choose(headers, values)
            if header and taken.isdisjoint(body := self._loops[header]):
                size = rounds * sum(1 + len(block.ops) for block in body)
                if added + size <= room:
                    chosen[header], added = rounds, added + size
                    taken.update(body)
        for header, rounds in chosen.items():
            self._peel(header, rounds)
        return added

    def _choose(self, headers: tuple[Block, ...], values: list[Op]) -> tuple[Block | None, int]:
        for header in headers:
            body = self._loops[header]
            code = [op for block in body for op in block.ops]
            assigned = {op.variable for op in code if op.kind is ops.SET}
            read = {op.variable for op in backward_slice(code, values) if op.kind is ops.GET}
            if assigned & read & self._constants.live[header].keys():
                if rounds := self._count_rounds(header):
                    return header, rounds
                # An outer loop's counter may decide how long this one is.
                values = values + [block.condition for block in body if block.condition]
        return None, 0

    def _count_rounds(self, header: Block) -> int:
        """How often a lane can come to the header. 0 if the loop cannot be unrolled."""
        body, constants = self._loops[header], self._constants
        inside = use_counts(body)
        leaks = any(inside[op] != self._uses[op] for block in body for op in block.ops)
        if leaks or any(block.barrier for block in body):
            return 0
        outside = (x for x in self._sources[header] if x not in body and x in constants.at_start)
        arriving = [constants.run(x, constants.at_start[x])[0] for x in outside]
        for rounds in range(self._most_rounds + 2):
            if not arriving:
                return rounds
            _, arriving = constants.solve(header, meet(arriving), body)
        return 0

    def _peel(self, header: Block, rounds: int) -> None:
        region, body = self._region, self._loops[header]
        sources = [block for block in region.blocks if block not in body]
        for _ in range(rounds):
            copies = clone_blocks(body)
            _redirect(sources, header, copies[header])
            sources = list(copies.values())
            _redirect(sources, copies[header], header)
        region.blocks = reachable(region.blocks[0])


def _redirect(blocks: list[Block], old: Block, new: Block) -> None:
    for block in blocks:
        block.successors = [new if x is old else x for x in block.successors]
