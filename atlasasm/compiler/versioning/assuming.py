"""Makes the guard, and removes the checks and branches that it decides."""

from atlasasm.compiler.analysis.dataflow import work_of
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.cfg import prune
from atlasasm.compiler.ir.editing import DELETE, rewrite
from atlasasm.compiler.ir.nodes import KernelIR, Loop, Op, Region
from atlasasm.compiler.ir.types import BOOL
from atlasasm.compiler.options import CompileOptions
from atlasasm.compiler.transforms.dead_code import eliminate_dead_code
from atlasasm.compiler.transforms.value_numbering import number_values
from atlasasm.compiler.versioning.forms import Forms
from atlasasm.compiler.versioning.guard import GuardBuilder
from atlasasm.compiler.versioning.speculation import Speculation
from atlasasm.isa.types import Type


def assume_bounds(kernel: KernelIR, options: CompileOptions) -> None:
    """It may run again, after a pass has made more provable. It then adds to the guard."""
    forms = Forms(kernel)
    found = Speculation(kernel, forms)
    _shorten_loops(kernel.regions[0], found, options)
    guard = GuardBuilder(forms.symbols, forms.further_blocks)
    kernel.guard = guard.finish(found.assumptions, kernel.guard)
    _Rewriting(kernel, forms, found).run()
    number_values(kernel, options)
    eliminate_dead_code(kernel, options)


def _shorten_loops(region: Region, found: Speculation, options: CompileOptions) -> None:
    """A poll's call, however rare, costs an innermost loop its registers."""
    for loop, counted in found.loops.items():
        body = region.body_of(loop)
        if all(x.loop is loop and not any(op.kind.is_barrier for op in x.ops) for x in body):
            needs = counted.at_most(options.unpolled_work // work_of(body))
            loop.latch.ends_short_loop |= needs is not None
            found.assumptions.update(needs or ())


class _Rewriting:
    def __init__(self, kernel: KernelIR, forms: Forms, found: Speculation) -> None:
        (self._region,) = kernel.regions
        self._forms, self._found = forms, found
        self._counters: dict[int, Op] = {}
        self._exposed: set[Op] = set()
        self._tests = {
            test.comparison: test
            for loop in found.loops.values()
            for test in loop.tests
            if test.agreement is not None and not forms.symbols.is_uniform(test.margin)
        }

    def run(self) -> None:
        region, found = self._region, self._found
        for loop, counted in found.loops.items():
            self._counters[counted.counter] = _add_counter(loop)
        # A polynomial refers to the values as they are now, so its code is built first.
        rewrite(region, self._simplify_index)
        for block, successors in found.successors.items():
            if successors != block.successors:
                block.successors, block.condition = successors, None
        prune(region)
        self._exposed = _exposed_divisions(region, {*found.truths, *found.choices})
        rewrite(region, self._fold)

    def _simplify_index(self, b: IRBuilder, op: Op) -> None:
        if offset := self._found.offsets.get(op):
            op.args = (op.args[0], self._forms.computed(b, offset, self._counters), *op.args[2:])
        elif test := self._tests.get(op):  # all lanes do as the first one does
            margin = test.margin - test.margin.part(self._forms.is_lane)
            value, zero = (
                b.bitcast(self._forms.computed(b, margin, self._counters), Type.i64),
                b.bits(0, Type.i64),
            )
            op.kind, op.args = (ops.LE, (zero, value)) if test.truth else (ops.LT, (value, zero))

    def _fold(self, b: IRBuilder, op: Op) -> Op | None:
        found = self._found
        if op in found.truths:
            return b.bits(found.truths[op], BOOL)
        if op in found.choices:
            return op.args[found.choices[op]]
        if op in self._exposed:
            op.args = op.args[0], _harmless_divisor(b, op.args[1])
        if op in found.proved:
            if op.kind is ops.CHECK:
                return DELETE
            op.args = (*op.args[:2], *op.data)
            op.attribute = op.access._replace(conditions=0, fault=None)
        return None


def _exposed_divisions(region: Region, decided: set[Op]) -> set[Op]:
    """Those whose divisors may no longer be safe where the proofs do not hold.

    A pure operation also runs in inactive lanes, whose phis hold anything, and in a later guard.
    """
    for op in region.ops():
        if op.kind.is_pure and not decided.isdisjoint(op.args):
            decided.add(op)
    divisions = (op for op in region.ops() if op.kind in (ops.DIV, ops.REM))
    return {op for op in divisions if not op.type.is_float and op.args[1] in decided}


def _harmless_divisor(b: IRBuilder, divisor: Op) -> Op:
    is_usable = b.compare("ne", divisor, 0)
    if divisor.type.is_signed:
        is_usable = b.and_(is_usable, b.compare("ne", divisor, -1))
    return b.select(is_usable, divisor, 1)


def _add_counter(loop: Loop) -> Op:
    b, counter = IRBuilder(loop.latch), Op(ops.PHI, Type.u64, location=loop.header.location)
    counter.args = b.bits(0), b.add(counter, 1)
    loop.header.ops.insert(0, counter)
    return counter
