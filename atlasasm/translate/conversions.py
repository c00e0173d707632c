"""Casts, and the conversions that need none."""

import math
from dataclasses import replace

from atlasasm.isa.opcode import Condition
from atlasasm.isa.operands import ScalarName, Special
from atlasasm.isa.types import float_bits, value_of
from atlasasm.translate.code import Code, RefusalError
from atlasasm.translate.kinds import BOOL, INT, U64, Kind, common
from atlasasm.translate.values import Array, Number, Scalar, constant, described
from atlasasm.translate.wrapping import warn_if_widened


def scalar(code: Code, value: object) -> Scalar:
    if isinstance(value, Scalar):
        return value
    hint = "a lane works on one element: index it" if isinstance(value, Array) else None
    raise code.refusal("TypeMismatch", f"a number is needed here, not {described(value)}", hint)


def integer(code: Code, value: object, what: str) -> Scalar:
    found = scalar(code, value)
    if found.kind.is_float:
        hint = "`//` divides integers, and int() converts"
        raise code.refusal("TypeMismatch", f"{what} must be an integer, not {found.kind}", hint)
    return cast(code, found, INT) if found.kind == BOOL else found


def known_integer(code: Code, value: object, what: str) -> int:
    number = integer(code, value, what).number
    if number is None:
        raise code.refusal("InvalidOperand", f"{what} must be known when the kernel is compiled")
    return int(number)


def truth(code: Code, value: object) -> Scalar:
    return cast(code, scalar(code, value), BOOL)


def cast(code: Code, value: Scalar, kind: Kind) -> Scalar:
    """As `cvt` does it, whatever is lost."""
    source = value.kind
    if value.number is not None:
        return constant(_cast_number(value.number, kind), kind)
    if source == kind:
        return value
    if kind == BOOL:
        place = code.temporary(BOOL)
        code.emit("set", source.type, place, value, constant(0, source), condition=Condition.ne)
        return Scalar(BOOL, place)
    if source == BOOL:
        chosen = code.compute("sel", kind, value, constant(1, kind), constant(0, kind))
        return replace(chosen, is_natural=True)
    are_integers = not source.is_float and not kind.is_float
    if source.type is kind.type or (kind.type.bits == 64 and are_integers and _is_any(code, value)):
        return replace(value, kind=kind)
    name = "bitcast" if are_integers and source.type.bits == kind.type.bits else "cvt"
    result = code.compute(name, kind, value, source_type=source.type)
    if are_integers and source.type.bits < kind.type.bits:
        return replace(result, is_natural=value.is_natural or not source.type.is_signed)
    return result


def explicit_cast(code: Code, value: object, kind: Kind) -> Scalar:
    """A call of a type. That of a float also takes text, such as "inf"."""
    if isinstance(value, str) and kind.is_float:
        try:
            value = constant(float(value))
        except ValueError:
            raise code.refusal("InvalidLiteral", f"{value!r} is no number") from None
    return replace(cast(code, scalar(code, value), kind), wrap=None)


def _is_any(code: Code, value: Scalar) -> bool:
    """Whether any integer type may read it."""
    if isinstance(value.operand, ScalarName):
        return value.operand.name in code.signature.sizes
    return isinstance(value.operand, Special)


def _cast_number(number: Number, kind: Kind) -> Number:
    type_ = kind.type
    if kind == BOOL:
        return bool(number)
    if kind.is_float:
        return value_of(float_bits(number, type_), type_)
    if isinstance(number, float):
        return 0 if math.isnan(number) else int(min(max(number, type_.lowest), type_.highest))
    return value_of(number, type_)


def fitted(code: Code, value: Scalar, kind: Kind, *, wraps: bool = False) -> Scalar:
    """A cast that refuses a literal which does not fit. If it `wraps`, either sign will do."""
    number = value.literal
    if number is not None and kind.is_float:
        if math.isinf(_cast_number(number, kind)) and abs(number) != math.inf:
            raise code.refusal("InvalidLiteral", f"{_shown(number)} is too large for {kind}")
    elif number is not None:
        either_sign = wraps and -kind.type.sign_bit <= number <= kind.type.mask
        if not (kind.holds(number) or either_sign):
            hint = "a literal takes the other operand's type, so cast that to a wider one"
            message = f"{_shown(number)} does not fit {kind}"
            raise code.refusal("InvalidLiteral", message, hint if kind.type.bits < 64 else None)
    warn_if_widened(code, value, kind)
    return cast(code, value, kind)


def _shown(number: Number) -> str:
    is_long = isinstance(number, int) and number.bit_length() > 128
    return f"an integer of {int(number).bit_length()} bits" if is_long else repr(number)


def kind_of(code: Code, *values: Scalar) -> Kind:
    """The type in which they meet. An integer literal takes that of the others."""
    kind = BOOL
    for value in values:
        if not (value.kind == INT and value.literal is not None):
            met = common(kind, value.kind)
            if met is None:
                raise clash(code, kind, value.kind)
            kind = met
    literals = [x.number for x in values if x.kind == INT and x.number is not None]
    if literals and kind in (BOOL, INT):
        return U64 if max(literals) > INT.type.highest else INT
    return kind


def clash(code: Code, a: Kind, b: Kind) -> RefusalError:
    wanted = min((a, b), key=lambda kind: (not kind.is_float, kind.type.bits))
    message = f"{a} and {b} have no common type"
    return code.refusal("TypeMismatch", message, f"cast one of them, as in {wanted}(...)")


def met(code: Code, *values: Scalar) -> list[Scalar]:
    """All in one type."""
    kind = kind_of(code, *values)
    return [fitted(code, value, kind) for value in values]


def stored(code: Code, value: object, kind: Kind, what: str, *, wraps: bool = False) -> Scalar:
    """For a place of a declared type."""
    found = scalar(code, value)
    if found.kind != INT and common(found.kind, kind) != kind:
        message = f"{what} takes {kind}, but this is {found.kind}"
        raise code.refusal("TypeMismatch", message, f"cast it with {kind}(...)")
    return replace(fitted(code, found, kind, wraps=wraps), wrap=None)
