"""Tests a scalar loop's range once, where its ends are known only when it starts.

A row of a sparse matrix is such a loop, which no guard can prove. If the test passes, a copy runs
that has no poll, and no checks on what its counter indexes.
"""

from typing import NamedTuple

from atlasasm.compiler.analysis.dataflow import without_constant, work_of
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.cfg import prune
from atlasasm.compiler.ir.editing import clone_blocks
from atlasasm.compiler.ir.nodes import Block, KernelIR, Loop, Op, Region
from atlasasm.compiler.options import CompileOptions
from atlasasm.compiler.transforms.dead_code import drop_conditions, eliminate_dead_code

_DEPTH = 6
_LARGEST_FACTOR = 1 << 32  # of the counter, in all: no span then wraps around
_LARGEST_STOP = (1 << 31) - 1  # the counter then has one value in any type of 32 bits or more


class _Range(NamedTuple):
    """In `blocks`, the counter is below `stop`."""

    counter: Op
    stop: Op
    blocks: list[Block]


def hoist_checks(kernel: KernelIR, options: CompileOptions) -> None:
    if kernel.width > 1:
        return
    for region in kernel.regions:
        for header in [block for block in region.blocks if block.is_header]:
            if header.loop:
                _CountedLoop(region, header.loop).version(options)
    eliminate_dead_code(kernel, options)


class _CountedLoop:
    def __init__(self, region: Region, loop: Loop) -> None:
        self._region, self._loop, self._body = region, loop, region.body_of(loop)
        self._own = {op for block in self._body for op in block.ops}

    def version(self, options: CompileOptions) -> None:
        loop, work = self._loop, work_of(self._body)
        is_innermost = all(block.loop is loop for block in self._body)
        if not is_innermost or work > options.most_versioned_work or not (found := self._range()):
            return
        checks = {
            (op, test): None
            for block in found.blocks
            for op in block.ops
            for test in (op.conditions if op.kind.is_access else ())
            if test.kind is ops.LT and not test.args[0].type.is_signed
            if 0 < self._factor(test.args[0], found.counter) <= _LARGEST_FACTOR
            if self._is_invariant(test.args[1])
        }
        if not checks:
            return
        b, start = IRBuilder(loop.header.predecessors[0]), found.counter.args[0]
        stop = self._before(b, found.stop, {})
        tests = [b.compare("le", b.bits(0, start.type), start), b.compare("lt", start, stop)]
        tests.append(b.compare("le", stop, _LARGEST_STOP))
        tests.append(b.compare("le", b.sub(stop, start), options.unpolled_work // work))
        ends = {found.counter: start}, {found.counter: b.sub(stop, 1)}
        for value, limit in (test.args for _, test in checks):
            first, last = (self._before(b, value, end) for end in ends)
            tests += b.compare("le", first, last), b.compare("lt", last, self._before(b, limit, {}))
        copies = self._copy_if(b, b.all_of(tests))
        for op in {op for op, _ in checks}:
            drop_conditions(copies[op], {copies.get(x, x) for each, x in checks if each is op})

    def _range(self) -> _Range | None:
        """From an exit that every round passes, of the form `counter < stop`."""
        block: Block | None = self._loop.latch
        while block and block in self._loop:
            stays = [to in self._loop for to in block.successors]
            test = block.condition
            if test and not all(stays) and test.kind is (ops.LT if stays[0] else ops.LE):
                value, stop = test.args if stays[0] else test.args[::-1]
                for phi in self._loop.header.phis():
                    counts = phi.type.bits >= 32 and without_constant(phi.args[1]) == (phi, 1)
                    if counts and not phi.type.is_float and self._is_invariant(stop):
                        if value is phi.args[1]:
                            return _Range(phi, stop, self._body)
                        if value is phi:
                            return _Range(phi, stop, self._body[self._body.index(block) + 1 :])
            block = block.dominator
        return None

    def _is_invariant(self, op: Op, depth: int = _DEPTH) -> bool:
        if op not in self._own:
            return True
        is_cheap = bool(depth) and op.kind.is_pure
        return is_cheap and all(self._is_invariant(arg, depth - 1) for arg in op.args)

    def _factor(self, op: Op, counter: Op, depth: int = _DEPTH) -> int:
        """If it is the counter times a factor, plus an invariant, in 64 bits. Otherwise 0."""
        if op is counter or op.type.is_float or op.type.bits < 64 or not depth:
            return int(op is counter)
        if op.kind is ops.ADD:
            varying = [x for x in op.args if not self._is_invariant(x)]
            return self._factor(varying[0], counter, depth - 1) if len(varying) == 1 else 0
        if op.kind is ops.MUL:
            return (op.args[1].constant or 0) * self._factor(op.args[0], counter, depth - 1)
        is_kept = op.kind in (ops.CONVERT, ops.BITCAST)
        return self._factor(op.args[0], counter, depth - 1) if is_kept else 0

    def _before(self, b: IRBuilder, op: Op, known: dict[Op, Op]) -> Op:
        """A value of the loop's, computed ahead of it."""
        if op in self._own and op not in known:
            args = tuple(self._before(b, arg, known) for arg in op.args)
            known[op] = b.op(op.kind, op.type, args, op.attribute)
        return known.get(op, op)

    def _copy_if(self, b: IRBuilder, condition: Op) -> dict[Op, Op]:
        """End the preheader with a choice between a copy of the loop and the loop."""
        header, copies = self._loop.header, dict[Op, Op]()
        clones = clone_blocks(self._body, copies)
        clones[self._loop.latch].ends_short_loop = True
        for block, clone in clones.items():
            for target in (to for to in block.successors if to not in clones):
                edge = target.predecessors.index(block)
                target.predecessors.append(clone)
                for phi in target.phis():
                    phi.args = (*phi.args, copies.get(phi.args[edge], phi.args[edge]))
        entries = [b.new_block(), b.new_block()]
        for entry, first in zip(entries, (clones[header], header), strict=True):
            entry.successors, entry.predecessors, first.predecessors[0] = [first], [b.block], entry
        b.branch(condition, *entries)
        at = header.position
        self._region.blocks[at:at] = [entries[0], *clones.values(), entries[1]]
        prune(self._region)
        return copies
