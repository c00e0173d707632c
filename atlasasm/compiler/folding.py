"""Exact simplifications of one operation. Float arithmetic is left as it is written."""

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING

from atlasasm.compiler.ir import BOOL, Op, ValueType

if TYPE_CHECKING:
    from atlasasm.compiler.builder import Builder

_INTEGER_MEANINGS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "min": min,
    "max": max,
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "convert": int,
}
_COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor"})
_UNCHANGED_BY_ZERO = frozenset({"add", "sub", "or", "xor", "shl", "shr", "rotl"})


def integer_value(op: Op) -> int | None:
    """The number that an integer or boolean constant stands for."""
    bits = op.constant
    if bits is None or op.type.is_float:
        return None
    negative = op.type.is_signed and bits >> (op.type.bits - 1)
    return bits - (1 << op.type.bits) if negative else bits


def fold(builder: "Builder", name: str, type_: ValueType, args: tuple[Op, ...]) -> Op | None:
    """A simpler value that equals the operation, if there is one."""
    first = args[0]
    if name == "select":
        if first.constant is not None:
            return args[1] if first.constant else args[2]
        return args[1] if args[1] is args[2] else None
    if name == "bitcast":
        if first.constant is not None:
            return builder.bits(first.constant, type_)
        return builder.bitcast(first.args[0], type_) if first.name == "bitcast" else None
    if type_.is_float or first.type.is_float:
        return None
    if name in _INTEGER_MEANINGS and all(arg.name == "const" for arg in args):
        return builder.bits(int(_INTEGER_MEANINGS[name](*map(integer_value, args))), type_)
    if len(args) != 2:
        return None
    if name in _COMMUTATIVE and first.constant is not None:
        return builder.op(name, type_, args[::-1])
    if args[1].constant is not None:
        return _fold_constant_operand(builder, name, first, args[1].constant)
    return None


def _fold_constant_operand(builder: "Builder", name: str, a: Op, bits: int) -> Op | None:
    all_ones = bits == a.type.mask
    if (
        (bits == 0 and name in _UNCHANGED_BY_ZERO)
        or (bits == 1 and name in ("mul", "div"))
        or (all_ones and name == "and")
    ):
        return a
    if (bits == 0 and name in ("mul", "and")) or (all_ones and name == "or"):
        return builder.bits(bits, a.type)
    if name in ("div", "rem") and not a.type.is_signed and bits.bit_count() == 1:
        return builder.shr(a, bits.bit_length() - 1) if name == "div" else builder.and_(a, bits - 1)
    if name == "xor" and a.type is BOOL and a.name == "xor" and a.args[1].constant == bits:
        return a.args[0]
    return None
