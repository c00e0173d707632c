"""Removes conversions, flushes and NaN canonicalisations whose effects cannot be seen."""

from collections import defaultdict

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.editing import rewrite
from atlasasm.compiler.ir.nodes import KernelIR, Op, Region
from atlasasm.compiler.ir.types import number_type
from atlasasm.compiler.options import CompileOptions
from atlasasm.isa.maths.ops import EXPONENT_BIAS


def keep_halves_wide(kernel: KernelIR, _options: CompileOptions) -> None:
    """An f16 that is only widened again needs its rounding, but not its bits."""

    def rule(b: IRBuilder, op: Op) -> Op | None:
        if op.kind is ops.FROM_F16 and (half := op.args[0]).kind is ops.TO_F16:
            return b.op(ops.ROUND_F16, op.type, half.args, half.functions + op.functions)
        return None

    for region in kernel.regions:
        rewrite(region, rule)


def remove_flushes(kernel: KernelIR, _options: CompileOptions) -> None:
    """A sum with a large constant is never subnormal, and a subnormal term does not change it."""

    def rule(_b: IRBuilder, op: Op) -> Op | None:
        if op.kind is ops.FLUSH:
            value = _uncanonical(op.args[0])
            return value if value.kind is ops.ADD and _absorbs_subnormals(value) else None
        if op.kind in (ops.ADD, ops.FMA) and op.type.is_float and _absorbs_subnormals(op):
            flushes = (_uncanonical(arg) for arg in op.args)
            op.args = tuple(x.args[0] if x.kind is ops.FLUSH else x for x in flushes)
        return None

    for region in kernel.regions:
        rewrite(region, rule)


def _uncanonical(op: Op) -> Op:
    return op.args[0] if op.kind is ops.CANONICAL else op


def _absorbs_subnormals(op: Op) -> bool:
    """Whether `x + c` or `x * k + c` rounds to the constant c for every subnormal x."""
    *factors, term = (_exponent(arg) for arg in op.args)
    if op.kind is ops.ADD:
        term, factors = factors[0] if term is None else term, []
    known = [x for x in factors if x is not None]
    type_ = number_type(op.type)
    if term is None or (factors and not known) or max([0, *known]) > 2 * EXPONENT_BIAS[type_]:
        return False
    growth = max([0, *(x + 1 - EXPONENT_BIAS[type_] for x in known)])
    # A subnormal is below exponent 1. The product must be under a quarter of c's last place.
    return 1 + growth <= term - type_.fraction_bits - 2


def _exponent(op: Op) -> int | None:
    """The biased exponent of a float constant."""
    type_ = number_type(op.type)
    return None if op.constant is None else (op.constant & ~type_.sign_bit) >> type_.fraction_bits


def defer_canonical_nans(kernel: KernelIR, _options: CompileOptions) -> None:
    """Make a NaN canonical where its bits can be seen, and not after each operation."""
    for region in kernel.regions:
        _defer(region)


def _defer(region: Region) -> None:
    deferring = _canonical_choices(region)
    seen = _seen_values(region, deferring)

    def canonical(b: IRBuilder, value: Op) -> Op:
        return b.unary(ops.CANONICAL, value) if value in deferring else value

    def rule(b: IRBuilder, op: Op) -> None:
        if op in deferring or op.kind.ignores_nan_bits or (_is_choice(op) and op not in seen):
            op.args = tuple(_with_any_nan(b, op, arg) for arg in op.args)
        elif op.kind is not ops.PHI:
            op.args = tuple(canonical(b, arg) for arg in op.args)

    rewrite(region, rule)
    for block in region.blocks:
        for phi in block.phis():
            if phi in seen and phi not in deferring:
                phi.args = tuple(map(canonical, map(IRBuilder, block.predecessors), phi.args))


def _with_any_nan(b: IRBuilder, user: Op, op: Op) -> Op:
    """The value without a canonicalisation, which may lie beneath an `abs` or a `neg`."""
    if op.kind is ops.BITCAST and op.type.is_float and user.kind is not ops.PHI:
        logic, sign = op.args[0], number_type(op.type).sign_bit
        keeps_nan = logic.kind in (ops.AND, ops.XOR) and logic.args[0].kind is ops.BITCAST
        if keeps_nan and logic.args[1].constant == (sign - 1 if logic.kind is ops.AND else sign):
            (source,) = logic.args[0].args
            if source.kind is ops.CANONICAL:
                bits = b.bitcast(source.args[0], logic.type)
                return b.bitcast(b.binary(logic.kind, bits, logic.args[1]), op.type)
    return _uncanonical(op)


def _is_choice(op: Op) -> bool:
    """Whether it passes on one of its operands as it is: perhaps another lane's, or 0."""
    is_shuffle = op.kind is ops.EXCHANGE and op.exchange.mode.moves_values
    return is_shuffle or op.kind in (ops.PHI, ops.SELECT)


def _canonical_choices(region: Region) -> set[Op]:
    """The float choices that can hold no NaN but the canonical one."""
    choices = {op for op in region.ops() if _is_choice(op) and op.type.is_float}
    users = defaultdict(list)
    spoiled = []
    for op in choices:
        for arg in op.args:
            if arg in choices:
                users[arg].append(op)
            elif arg.type.is_float and not _has_canonical_bits(arg):
                spoiled.append(op)
    while spoiled:
        op = spoiled.pop()
        if op in choices:
            choices.remove(op)
            spoiled += users[op]
    return choices


def _has_canonical_bits(op: Op) -> bool:
    if op.constant is None:
        return op.kind in (ops.CANONICAL, ops.CONVERT)  # a bare `convert` is from an integer
    type_ = number_type(op.type)
    return op.constant & ~type_.sign_bit <= type_.infinity_bits


def _seen_values(region: Region, deferring: set[Op]) -> set[Op]:
    """The values whose bits reach memory or an integer, directly or through choices."""
    pending = [
        arg
        for op in region.ops()
        if not op.kind.ignores_nan_bits and not _is_choice(op)
        for arg in op.args
        if arg.type.is_float
    ]
    seen = set()
    while pending:
        op = pending.pop()
        if op not in seen:
            seen.add(op)
            if _is_choice(op) and op not in deferring:
                pending += op.args
    return seen
