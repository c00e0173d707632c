"""Legalisation: operations that a target lacks are rewritten in terms of those that it has."""

from collections.abc import Callable

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.editing import rewrite
from atlasasm.compiler.ir.nodes import Function, KernelIR, Op
from atlasasm.compiler.ir.ops import OpKind
from atlasasm.compiler.ir.types import SIGNED, UNSIGNED, Vector, number_type, vector_of
from atlasasm.compiler.options import CompileOptions, Feature
from atlasasm.isa.types import Type


def legalise(kernel: KernelIR, options: CompileOptions) -> None:
    for function in kernel.code:
        legalise_function(function, options.lacks)


def legalise_function(function: Function, lacks: tuple[Feature, ...]) -> None:
    b = _Legaliser(function, lacks)
    if not b.expansions.keys().isdisjoint(op.kind for op in function.ops()):
        rewrite(function, lambda _b, op: b.expand(op), b)


class _Legaliser(IRBuilder):
    """What one expansion builds may need another."""

    def __init__(self, function: Function, lacks: tuple[Feature, ...]) -> None:
        super().__init__(function.blocks[0], folds=False)
        rows = (_EXPANSIONS[feature] for feature in lacks if feature in _EXPANSIONS)
        self.expansions = {kind: expansion for expansion, *kinds in rows for kind in kinds}
        self.expansions[ops.FLUSH] = _flush  # no target has it

    def expand(self, op: Op) -> Op | None:
        expansion = self.expansions.get(op.kind)
        return expansion(self, op) if expansion else None

    def append(self, op: Op) -> Op:
        return self.expand(op) or super().append(op)


def _convert_in_software(b: IRBuilder, op: Op) -> Op:
    (value,) = op.args
    for function in op.functions:
        value = b.inline(function, value)
    return value


def _canonical_nan(b: IRBuilder, op: Op) -> Op:
    """In integers, since C compilers take one NaN to be as good as another."""
    type_, bits = number_type(op.type), b.as_unsigned(op.args[0])
    room = b.sub(b.bits(type_.infinity_bits, bits.type), b.and_(bits, type_.sign_bit - 1))
    is_nan = b.as_unsigned(b.shr(b.bitcast(room, SIGNED[type_.bits]), type_.bits - 1))
    return b.bitcast(b.or_(b.and_(bits, b.not_(is_nan)), b.and_(is_nan, type_.nan_bits)), type_)


def _flush(b: IRBuilder, op: Op) -> Op:
    type_, bits = number_type(op.type), b.as_unsigned(op.args[0])
    is_tiny = b.compare("eq", b.and_(bits, type_.infinity_bits), 0)
    return b.bitcast(b.select(is_tiny, b.and_(bits, type_.sign_bit), bits), type_)


def _min_max(b: IRBuilder, op: Op) -> Op:
    return b.select(b.compare("lt" if op.kind is ops.MIN else "gt", *op.args), *op.args)


def _rotation(b: IRBuilder, op: Op) -> Op:
    bits, count = map(b.as_unsigned, op.args)
    back = b.and_(b.negate(count), op.type.bits - 1)
    return b.bitcast(b.or_(b.shl(bits, count), b.shr(bits, back)), op.type)


def _high_product(b: IRBuilder, op: Op) -> Op | None:
    """From the unsigned product: GCC 12 vectorises the signed one of 16 bits wrongly."""
    type_ = number_type(op.type)
    if type_ is Type.u64:
        return None
    x, y = map(b.as_unsigned, op.args)
    if type_.bits == 64:
        high = b.binary(ops.MULHI, x, y)
    else:
        wide = UNSIGNED[2 * type_.bits]
        high = b.convert(b.shr(b.mul(b.convert(x, wide), b.convert(y, wide)), type_.bits), x.type)
    for signed, other in zip(op.args, (y, x), strict=True) if type_.is_signed else ():
        high = b.sub(high, b.and_(b.as_unsigned(b.shr(signed, type_.bits - 1)), other))
    return b.bitcast(high, type_)


def _narrow_bit_count(b: IRBuilder, op: Op) -> Op | None:
    if op.type.bits >= 32:
        return None
    count = b.unary(op.kind, b.convert(b.as_unsigned(op.args[0]), Type.u32))
    return b.convert(b.sub(count, 32 - op.type.bits) if op.kind is ops.CLZ else count, op.type)


def _vector_division(b: IRBuilder, op: Op) -> Op | None:
    """A float with enough digits truncates to the quotient. Compilers do constant divisors well."""
    (x, y), type_ = op.args, op.type
    if not isinstance(type_, Vector) or type_.is_float or type_.bits > 32 or y.kind is ops.CONST:
        return None
    real = Type.f64 if type_.bits == 32 else Type.f32
    if y.kind is ops.SPLAT:
        # The reciprocal is a little high, so that rounding leaves no whole quotient short.
        above_one = b.constant(1 + 2.0 ** (3 - real.fraction_bits), real)
        reciprocal = b.div(above_one, b.convert(y.args[0], real))
        exact = b.mul(
            b.convert(x, real), b.op(ops.SPLAT, vector_of(real, type_.lanes), (reciprocal,))
        )
    else:
        exact = b.div(b.convert(x, real), b.convert(y, real))
    quotient = b.convert(exact, type_)
    return quotient if op.kind is ops.DIV else b.sub(x, b.mul(quotient, y))


# An expansion gives None for an operation that the target has after all.
_EXPANSIONS: dict[Feature, tuple[Callable[[IRBuilder, Op], Op | None], *tuple[OpKind, ...]]] = {
    Feature.F16_CONVERSION: (_convert_in_software, ops.FROM_F16, ops.TO_F16, ops.ROUND_F16),
    Feature.CANONICAL_NAN: (_canonical_nan, ops.CANONICAL),
    Feature.MIN_MAX: (_min_max, ops.MIN, ops.MAX),
    Feature.ROTATION: (_rotation, ops.ROTL),
    Feature.HIGH_PRODUCT: (_high_product, ops.MULHI),
    Feature.NARROW_BIT_COUNT: (_narrow_bit_count, ops.POPC, ops.CLZ),
    Feature.VECTOR_DIVISION: (_vector_division, ops.DIV, ops.REM),
}
