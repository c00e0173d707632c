"""The machine's arithmetic, expanded into the IR's primitives."""

from collections.abc import Callable

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.nodes import Op
from atlasasm.compiler.ir.types import number_type
from atlasasm.compiler.lower import halves
from atlasasm.isa.maths import FUNCTIONS
from atlasasm.isa.opcode import Condition
from atlasasm.isa.types import HALF_TYPES, Type

_F16_SCALE = Type.f32.least_normal / Type.f16.least_normal


def storage(type_: Type) -> Type:
    """The IR type that holds a value of a machine type."""
    return Type.u16 if type_ in HALF_TYPES else type_


def calculate(b: IRBuilder, name: str, type_: Type, operands: list[Op]) -> Op:
    """The result of the arithmetic, logic or transcendental instruction `name`."""
    if name == "mad":
        product = calculate(b, "mul", type_, operands[:2])
        return calculate(b, "add", type_, [product, operands[2]])
    if not type_.is_float:
        if expand := _INTEGER_EXPANSIONS.get(name):
            return expand(b, name, *operands)
        return b.op(ops.KINDS[name], type_, tuple(operands))
    if name in ("abs", "neg"):
        bits = b.as_unsigned(operands[0])
        sign = type_.sign_bit
        return b.bitcast(
            b.xor(bits, sign) if name == "neg" else b.and_(bits, ~sign), storage(type_)
        )
    if name == "rsqrt":
        one = convert(b, b.bits(1, Type.u8), Type.u8, type_)
        return calculate(b, "div", type_, [one, calculate(b, "sqrt", type_, operands)])
    if type_ not in HALF_TYPES:
        for value, bound in (operands, operands[::-1]) if name in ("min", "max") else ():
            if _is_number(bound, type_):
                return _clamped(b, name, _any_nan(b, value), bound)
        return b.unary(ops.CANONICAL, _calculate_float(b, name, type_, operands))
    if name == "fma":
        return halves.fused_multiply_add(b, operands, type_)
    # f32 has over twice the digits, so rounding twice gives the same as rounding once.
    wide = [halves.widen(b, operand, type_) for operand in operands]
    return halves.narrow(b, _calculate_float(b, name, type_, wide), type_)


def compare(b: IRBuilder, condition: Condition, type_: Type, left: Op, right: Op) -> Op:
    if type_ in HALF_TYPES:
        left, right = halves.widen(b, left, type_), halves.widen(b, right, type_)
    elif condition.is_unsigned:
        left, right = b.as_unsigned(left), b.as_unsigned(right)
    return b.compare(condition.name[:2], left, right)


def convert(b: IRBuilder, value: Op, source: Type, target: Type) -> Op:
    if source in HALF_TYPES:
        value = halves.widen(b, value, source)
    if target in HALF_TYPES:
        return (halves.narrow if source.is_float else halves.from_integer)(b, value, target)
    if not source.is_float:
        return b.convert(value, target)
    if target.is_float:
        return b.unary(ops.CANONICAL, b.convert(value, target))
    above = b.compare("ge", value, target.highest + 1)
    below = b.compare("le", value, target.lowest)
    inside = b.and_(
        b.compare("lt", value, target.highest + 1), b.compare("gt", value, target.lowest)
    )
    # Processors convert to i32 at the least.
    whole = b.convert(b.select(inside, value, 0), target if target.bits >= 32 else Type.i32)
    saturated = b.select(below, b.bits(target.lowest, whole.type), whole)
    return b.convert(b.select(above, b.bits(target.highest, whole.type), saturated), target)


def _calculate_float(b: IRBuilder, name: str, type_: Type, operands: list[Op]) -> Op:
    """The operands of a 16-bit type have been widened."""
    if name == "ftz":
        a = operands[0]
        if type_ is Type.f16:  # its subnormals are normal in f32
            return b.mul(b.unary(ops.FLUSH, b.mul(a, _F16_SCALE)), 1 / _F16_SCALE)
        return b.unary(ops.FLUSH, a)
    type_ = Type.f32 if type_ in HALF_TYPES else type_
    if name in FUNCTIONS:
        result: Op = FUNCTIONS[name](b, _any_nan(b, operands[0]), type_)
        return result
    if name not in ("min", "max"):
        return b.op(ops.KINDS[name], type_, tuple(operands))
    left, right = (_any_nan(b, operand) for operand in operands)
    beats = b.or_(b.compare("lt" if name == "min" else "gt", left, right), b.is_nan(right))
    # Equal operands differ at most in the sign of zero.
    merged = b.binary(
        ops.OR if name == "min" else ops.AND, b.as_unsigned(left), b.as_unsigned(right)
    )
    return b.select(
        b.compare("eq", left, right), b.bitcast(merged, type_), b.select(beats, left, right)
    )


def _any_nan(b: IRBuilder, value: Op) -> Op:
    """For code that reads a float's bits, but treats all NaNs alike.

    `defer-nans` lets a product take any NaN, and every back end drops a product with 1.
    """
    return value if value.kind is ops.CONST else b.mul(value, 1)


def _clamped(b: IRBuilder, name: str, value: Op, bound: Op) -> Op:
    """`min` or `max` with a constant that is not a NaN. Of two zeros, -0 is the lower."""
    yields_tie = bound.constant == (0 if name == "min" else number_type(bound.type).sign_bit)
    condition = ("l" if name == "min" else "g") + ("e" if yields_tie else "t")
    return b.select(b.compare(condition, value, bound), value, bound)


def _is_number(op: Op, type_: Type) -> bool:
    return op.constant is not None and op.constant & ~type_.sign_bit <= type_.infinity_bits


def _magnitude(b: IRBuilder, _name: str, value: Op) -> Op:
    return b.binary(ops.MAX, value, b.negate(value)) if value.type.is_signed else value


def _divide(b: IRBuilder, name: str, dividend: Op, divisor: Op) -> Op:
    usable = is_nonzero = b.compare("ne", divisor, 0)
    name, _, nofault = name.partition(".")
    if not nofault:
        b.check(usable, "DivisionByZero", b.as_unsigned(dividend))
    negates = None
    if dividend.type.is_signed:
        # MIN / -1 traps on most processors: divide by 1 instead, and negate the quotient.
        negates = b.compare("eq", divisor, -1)
        usable = b.and_(usable, b.not_(negates))
    result = b.binary(ops.KINDS[name], dividend, b.select(usable, divisor, 1))
    if negates and name == "div":
        result = b.select(negates, b.negate(result), result)
    return b.select(is_nonzero, result, b.bits(-1, result.type)) if nofault else result


def _shift(b: IRBuilder, name: str, value: Op, count: Op) -> Op:
    if name == "rotr":
        name, count = "rotl", b.negate(count)
    return b.binary(
        ops.KINDS[name], value, b.convert(b.and_(count, value.type.bits - 1), value.type)
    )


_INTEGER_EXPANSIONS: dict[str, Callable[..., Op]] = {
    "neg": lambda b, _name, value: b.negate(value),
    "abs": _magnitude,
    "not": lambda b, _name, value: b.not_(value),
    "div": _divide,
    "rem": _divide,
    "div.nofault": _divide,
    "rem.nofault": _divide,
    "shl": _shift,
    "shr": _shift,
    "rotl": _shift,
    "rotr": _shift,
}
