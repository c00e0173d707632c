"""Index-set splitting: the rounds in which all lanes pass a test get a loop of their own.

A tiled loop tests `t + %lane.x < k`, which only its last round can fail. In the first loop the
guard can then decide that test, and prove the accesses behind it. The second loop is the old one.
"""

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import Variable
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.cfg import reachable
from atlasasm.compiler.ir.editing import clone_blocks
from atlasasm.compiler.ir.nodes import Block, KernelIR, Loop, Region
from atlasasm.compiler.options import CompileOptions
from atlasasm.compiler.transforms.ssa import demote_phis, demote_values, rebuild_ssa
from atlasasm.compiler.versioning.assuming import assume_bounds
from atlasasm.compiler.versioning.forms import Forms
from atlasasm.compiler.versioning.polynomials import Polynomial
from atlasasm.compiler.versioning.speculation import Speculation
from atlasasm.isa.types import Type

_MOST_TESTS = 2


def split_loops(kernel: KernelIR, options: CompileOptions) -> None:
    (region,) = kernel.regions
    if not any(op.conditions for block in region.blocks if block.loop for op in block.ops):
        return
    forms = Forms(kernel)
    found, bodies = Speculation(kernel, forms), dict[Loop, list[Block]]()
    for loop in reversed(found.loops):  # inner ones first
        body = region.body_of(loop)
        code = [op for block in body for op in block.ops]
        if (
            0 < len(found.loops[loop].late_tests) <= _MOST_TESTS
            and len(code) <= options.split_loop_ops
            and any(op.conditions for op in code)
            and not any(op.kind is ops.EXCHANGE for op in code)  # its lanes must stay together
            and not any(other.header in loop for other in bodies)
        ):
            bodies[loop] = body
    if not bodies:
        return
    demote_phis(region)
    tests = {}
    for loop in bodies:
        counted = found.loops[loop]
        tests[loop] = _add_test(region, loop, forms, counted.counter, [*counted.late_tests])
    demote_values(region)
    for loop, body in bodies.items():
        test, step = tests[loop]
        copies = clone_blocks(body)
        loop.header.predecessors[0].successors = [test]
        test.successors[0], copies[loop.latch].successors = copies[loop.header], [step]
    region.blocks, kernel.stage = reachable(region.blocks[0]), ops.Stage.SPLIT
    rebuild_ssa(kernel, options)
    assume_bounds(kernel, options)


def _add_test(
    region: Region, loop: Loop, forms: Forms, counter: int, margins: list[Polynomial]
) -> tuple[Block, Block]:
    """A block that starts each round with the test, and one that counts the round."""
    variable = Variable("round", Type.u64)
    IRBuilder(loop.header.predecessors[0]).set(variable, 0)
    test, step = Block(loop.header.location), Block(loop.header.location)
    b = IRBuilder(test)
    values = [forms.computed(b, margin, {counter: b.get(variable)}) for margin in margins]
    holds = b.all_of([b.compare("ge", b.bitcast(value, Type.i64), 0) for value in values])
    b.branch(holds, step, loop.header)
    b.block = step
    b.set(variable, b.add(b.get(variable), 1))
    b.jump(test)
    region.blocks += test, step
    return test, step
