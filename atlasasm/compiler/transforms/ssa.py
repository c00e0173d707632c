"""SSA construction: variables become values and phis.

The blocks are in order, so one walk is enough. The form is pruned (only live variables get phis)
and loop-closed (a value leaves a loop only through a phi).
"""

from collections import defaultdict

from atlasasm.compiler.analysis.dataflow import live_variables
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import Variable
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.editing import DELETE, rewrite
from atlasasm.compiler.ir.nodes import Block, KernelIR, Loop, Op, Region
from atlasasm.compiler.options import CompileOptions
from atlasasm.compiler.transforms.loops import canonicalise_loops
from atlasasm.compiler.transforms.value_numbering import number_values


def construct_ssa(kernel: KernelIR, _options: CompileOptions) -> None:
    for region in kernel.regions:
        _Construction(region).run()
    kernel.stage = ops.Stage.SSA


def rebuild_ssa(kernel: KernelIR, options: CompileOptions) -> None:
    """From regions with variables and any control flow, to SSA form with its values numbered."""
    canonicalise_loops(kernel, options)
    construct_ssa(kernel, options)
    number_values(kernel, options)


class _Construction:
    def __init__(self, region: Region) -> None:
        self._region = region
        self._live = live_variables(region.blocks)
        self._values: dict[Block, dict[Variable, Op]] = {}  # at the end of each block, in the end
        self._header_phis: list[tuple[Block, Variable, Op]] = []
        self._assigned: dict[Loop, set[Variable]] = defaultdict(set)
        for block in region.blocks:
            if loop := block.loop:
                self._assigned[loop].update(op.variable for op in block.ops if op.kind is ops.SET)
                if block.is_latch and loop.parent:
                    self._assigned[loop.parent] |= self._assigned[loop]

    def run(self) -> None:
        rewrite(self._region, self._rule, on_entry=self._enter)
        for block, variable, phi in self._header_phis:
            phi.args = self._incoming(block, variable)

    def _enter(self, b: IRBuilder) -> None:
        block, live = b.block, self._live[b.block]
        sources = block.predecessors
        if not sources or block.is_header or any(x.loop is not block.loop for x in sources):
            self._values[block] = {x: self._at_start(b, x) for x in live}
            return
        # Most variables only pass through, so this is written for speed.
        first, *others = (self._values[source] for source in sources)
        self._values[block] = values = {x: first[x] for x in live}
        if differing := {x for other in others for x in live if other[x] is not first[x]}:
            values.update((x, self._at_start(b, x)) for x in live if x in differing)

    def _rule(self, b: IRBuilder, op: Op) -> Op | None:
        if op.kind is ops.GET:
            return self._values[b.block][op.variable]
        if op.kind is ops.SET:
            self._values[b.block][op.variable] = op.args[0]
            return DELETE
        is_unchanged = op.kind is ops.SAVE and op.args[0].restores(op.variable)
        return DELETE if is_unchanged else None

    def _incoming(self, block: Block, variable: Variable) -> tuple[Op, ...]:
        return tuple(self._values[source][variable] for source in block.predecessors)

    def _at_start(self, b: IRBuilder, variable: Variable) -> Op:
        block = b.block
        if not block.predecessors:
            return b.bits(0, variable.type)
        if block.loop and block.is_header:
            if variable not in self._assigned[block.loop]:
                return self._values[block.predecessors[0]][variable]
            phi = b.op(ops.PHI, variable.type)
            self._header_phis.append((block, variable, phi))
            return phi
        first, *others = args = self._incoming(block, variable)
        is_same = all(other is first for other in others)
        if is_same and (first.kind.is_leaf or not self._leaves_loop(block, variable)):
            return first
        return b.op(ops.PHI, variable.type, args)

    def _leaves_loop(self, block: Block, variable: Variable) -> bool:
        """Whether the block follows a loop that assigns the variable."""
        for source in block.predecessors:
            loop = source.loop
            while loop and block not in loop:
                if variable in self._assigned[loop]:
                    return True
                loop = loop.parent
        return False


def demote_phis(region: Region) -> None:
    """With `demote_values` it leaves SSA form, so that a pass can change control flow freely."""
    for block in region.blocks:
        for phi in list(block.phis()):
            variable = Variable("phi", phi.type)
            for source, value in zip(block.predecessors, phi.args, strict=True):
                IRBuilder(source).set(variable, value)
            phi.kind, phi.args, phi.attribute = ops.GET, (), variable


def demote_values(region: Region) -> None:
    """A value that another block uses goes through a variable."""
    homes = {op: block for block in region.blocks for op in block.ops}
    variables = {
        value: Variable("value", value.type)
        for block in region.blocks
        for value in (block.condition, *(arg for op in block.ops for arg in op.args))
        if value and homes.get(value, block) is not block
    }

    def local(b: IRBuilder, value: Op) -> Op:
        return value if homes.get(value, b.block) is b.block else b.get(variables[value])

    for block in region.blocks:
        code, block.ops, b = block.ops, [], IRBuilder(block)
        for op in code:
            op.args = tuple(local(b, arg) for arg in op.args)
            b.append(op)
            if op in variables:
                b.set(variables[op], op)
        block.condition = block.condition and local(b, block.condition)
