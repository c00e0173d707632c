"""Gives addresses that are computed with pointers the forms that the vectoriser handles best."""

from atlasasm.compiler.analysis.dataflow import without_constant
from atlasasm.compiler.analysis.gang_layout import uniformity_in_gang
from atlasasm.compiler.analysis.intervals import range_of
from atlasasm.compiler.analysis.uniformity import Uniformity
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import Space
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.editing import rewrite
from atlasasm.compiler.ir.nodes import Block, KernelIR, Op, Region
from atlasasm.compiler.options import CompileOptions
from atlasasm.compiler.transforms.dead_code import eliminate_dead_code
from atlasasm.compiler.transforms.value_numbering import number_values
from atlasasm.isa.limits import MAX_SHARED_BYTES
from atlasasm.isa.types import Type


def simplify_addresses(kernel: KernelIR, options: CompileOptions) -> None:
    if not kernel.has_pointers:
        return
    strides, changes = uniformity_in_gang(kernel, options), 0
    for region in kernel.regions:
        changes += _narrow_shared_offsets(region, strides) + _rebase_inductions(region, strides)
    if changes:
        number_values(kernel, options)
        eliminate_dead_code(kernel, options)


def _rebase_inductions(region: Region, strides: Uniformity) -> int:
    """An induction variable becomes its start plus a uniform distance.

    Where the start's stride is only predicted, the loop then carries no vector to be tested.
    """
    steps: dict[Op, tuple[Block, list[Op]]] = {}
    for header in (block for block in region.blocks if block.is_header):
        for phi in header.phis():
            terms = None if strides[phi].exact else _step_of(phi, strides)
            if terms is not None:
                steps[phi] = header, terms
    for phi, (header, terms) in steps.items():
        b = IRBuilder(header.predecessors[1])
        total = distance = Op(ops.PHI, phi.type, (), None, phi.location)
        for term in terms:
            total = b.add(total, b.bitcast(term, phi.type))
        distance.args = b.bits(0, phi.type), total
        phi.kind, phi.args = ops.ADD, (phi.args[0], distance)
        header.ops = sorted([distance, *header.ops], key=lambda op: op.kind is not ops.PHI)
    return len(steps)


def _step_of(phi: Op, strides: Uniformity) -> list[Op] | None:
    """The uniform values that each round adds to a loop's phi, if it does no more than that."""
    value, terms = phi.args[1], list[Op]()
    while value is not phi:
        if value.kind not in (ops.ADD, ops.BITCAST) or value.type.is_float:
            return None
        stepping = [arg for arg in value.args if not strides[arg].is_uniform]
        if len(stepping) != 1:
            return None
        terms += (arg for arg in value.args if strides[arg].is_uniform)
        (value,) = stepping
    return terms


def _narrow_shared_offsets(region: Region, strides: Uniformity) -> int:
    """A scattered offset from a 32-bit shared address is computed and tested in 32 bits.

    It differs from the exact one only below the array, where both are out of bounds.
    """
    narrowed = []

    def rule(b: IRBuilder, op: Op) -> None:
        if not op.kind.is_access or op.access.space is not Space.SHARED:
            return
        offset, conditions = op.args[1], op.conditions
        is_tested = [x.kind is ops.LT and x.args[0] is offset for x in conditions] == [True]
        if is_tested and strides[offset].stride is None and (new := _narrow(b, offset)):
            inside = b.compare("lt", new, conditions[0].args[1])
            op.args = (op.args[0], new, *op.data, inside, *op.reported)
            narrowed.append(op)

    rewrite(region, rule)
    return len(narrowed)


def _narrow(b: IRBuilder, offset: Op) -> Op | None:
    wide, constant = without_constant(offset)
    below = -constant & Type.u64.mask
    is_extended = wide.kind is ops.CONVERT and wide.args[0].type is Type.u32
    if not is_extended or below > Type.u32.highest - MAX_SHARED_BYTES:
        return None
    index, added = without_constant(wide.args[0])
    rest = (added - below) & Type.u32.mask
    if not rest and index.kind in (ops.MUL, ops.SHL) and (factor := index.args[1].constant):
        scale, bounds = 1 << factor if index.kind is ops.SHL else factor, range_of(index.args[0])
        if bounds.least >= 0 and bounds.most * scale <= Type.u32.highest:
            return b.mul(b.convert(index.args[0], Type.u64), scale)
    return b.convert(b.add(b.as_unsigned(index), rest), Type.u64)
