"""Python's operators, with Python's meaning where the machine's differs."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from atlasasm.isa import traps
from atlasasm.isa.limits import MAX_VALUE_BITS
from atlasasm.isa.opcode import Condition
from atlasasm.isa.types import Type
from atlasasm.translate import library, prelude
from atlasasm.translate.code import Code
from atlasasm.translate.conversions import cast, fitted, integer, kind_of, met, truth
from atlasasm.translate.kinds import BOOL, F64, FLOAT, INT, U32, U64, Kind
from atlasasm.translate.values import Number, Scalar, constant

_WRAPPING = {"+": "add", "-": "sub", "*": "mul", "&": "and", "|": "or", "^": "xor"}
_CONDITIONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_FOLDS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
}
_MOST_MULTIPLIED_POWER = 16


def binary(code: Code, symbol: str, a: Scalar, b: Scalar) -> Scalar:
    is_bitwise = symbol in ("&", "|", "^", "<<", ">>")
    if is_bitwise and (a.kind.is_float or b.kind.is_float):
        message = f"`{symbol}` takes integers, not {a.kind if a.kind.is_float else b.kind}"
        raise code.refusal("TypeMismatch", message, "bitcast gives the bits of a float")
    if a.literal is not None and b.literal is not None:
        return _folded(code, symbol, a.literal, b.literal)
    if symbol in ("<<", ">>"):
        return _shift(code, symbol, a, b)
    kind = kind_of(code, a, b)
    if kind == BOOL and is_bitwise:
        return code.compute(f"{_WRAPPING[symbol]}.pred", BOOL, a, b)
    if not kind.is_float and (symbol == "/" or (symbol == "**" and (b.literal or 0) < 0)):
        kind = FLOAT
    kind = INT if kind == BOOL else kind
    a, b = (fitted(code, x, kind, wraps=symbol in _WRAPPING) for x in (a, b))
    if symbol == "**":
        return _power(code, a, b)
    if symbol in ("//", "%"):
        return _floor_division(code, symbol, a, b)
    result = code.compute(_WRAPPING.get(symbol, "div"), kind, a, b)
    return replace(result, is_natural=symbol == "&" and (a.is_natural or b.is_natural))


def _folded(code: Code, symbol: str, a: Number, b: Number) -> Scalar:
    if isinstance(a, int) and isinstance(b, int):
        bits = {"**": (abs(a).bit_length() - 1) * b, "<<": b, "*": abs(a * b).bit_length()}
        if bits.get(symbol, 0) > MAX_VALUE_BITS:
            raise code.refusal("LimitExceeded", f"a value of more than {MAX_VALUE_BITS} bits")
    try:
        number = _FOLDS[symbol](a, b)
    except (ArithmeticError, ValueError) as error:
        raise code.refusal("InvalidLiteral", f"this has no value: {error.args[-1]}") from None
    if isinstance(number, complex):
        raise code.refusal("InvalidLiteral", "this is a complex number")
    return constant(number)


def _shift(code: Code, symbol: str, a: Scalar, count: Scalar) -> Scalar:
    """The machine takes a count modulo the width; here a larger one shifts all bits out."""
    count = integer(code, count, "a shift count")
    kind = kind_of(code, a, count) if a.literal is not None else INT if a.kind == BOOL else a.kind
    a, bits, name = fitted(code, a, kind), kind.type.bits, "shl" if symbol == "<<" else "shr"
    keeps_sign = name == "shr" and kind.type.is_signed
    if count.number is None:
        inside = _set(code, Condition.ltu, count, constant(bits, count.kind))
        amount = cast(code, count, U32)
        if keeps_sign:
            return code.compute(name, kind, a, select(code, inside, amount, constant(bits - 1)))
        return select(code, inside, code.compute(name, kind, a, amount), constant(0, kind))
    if count.number < 0:
        raise code.refusal("InvalidLiteral", "a shift count cannot be negative")
    if count.number >= bits and not keeps_sign:
        return constant(0, kind)
    result = code.compute(name, kind, a, constant(min(count.number, bits - 1), U32))
    return replace(result, is_natural=name == "shr" and a.is_natural)


def _floor_division(code: Code, symbol: str, a: Scalar, b: Scalar) -> Scalar:
    kind, name = a.kind, "div" if symbol == "//" else "rem"
    if kind.is_float:
        function = prelude.floor_divide if symbol == "//" else prelude.remainder
        return library.widened(code, lambda *x: code.inline(function, *x), a, b)
    if b.number is not None and b.number > 0 and int(b.number).bit_count() == 1:
        if symbol == "%":
            return binary(code, "&", a, constant(b.number - 1, kind))
        return _shift(code, ">>", a, constant(int(b.number).bit_length() - 1))
    if not kind.type.is_signed:
        return code.compute(name, kind, a, b)
    if a.is_natural and b.is_natural:
        # The native engine follows a row and a column through an unsigned division.
        unsigned = Kind(Type[f"u{kind.type.bits}"])
        result = code.compute(name, unsigned, cast(code, a, unsigned), cast(code, b, unsigned))
        return replace(cast(code, result, kind), is_natural=True)
    zero, quotient = constant(0, kind), code.compute("div", kind, a, b)
    rest = code.compute("sub", kind, a, code.compute("mul", kind, quotient, b))
    if b.is_natural:
        is_off = compare(code, "<", rest, zero)
    else:
        signs_differ = compare(code, "<", code.compute("xor", kind, rest, b), zero)
        is_off = binary(code, "&", signs_differ, compare(code, "!=", rest, zero))
    if symbol == "//":
        return binary(code, "-", quotient, is_off)
    return replace(binary(code, "+", rest, select(code, is_off, b, zero)), is_natural=b.is_natural)


def _power(code: Code, base: Scalar, exponent: Scalar) -> Scalar:
    kind, count = base.kind, exponent.number
    if not kind.is_float:
        if count is not None and count >= 0:
            return _multiplied(code, base, int(count))
        code.require(compare(code, ">=", exponent, constant(0)), traps.NEGATIVE_POWER)
        result: Scalar = code.inline(prelude.integer_power, base, exponent, constant(1, kind))
        return result
    if count in (0, 1, 2):
        return _multiplied(code, base, int(count))
    if count == -1:
        return binary(code, "/", constant(1), base)
    is_small = count is not None and abs(count) <= _MOST_MULTIPLIED_POWER and count % 1 == 0
    if count is not None and is_small and kind.type is not Type.f64:
        wide = _multiplied(code, cast(code, base, F64), int(abs(count)))
        return cast(code, wide if count > 0 else binary(code, "/", constant(1), wide), kind)
    return library.real_function(code, "pow", base, exponent)


def _multiplied(code: Code, base: Scalar, count: int) -> Scalar:
    result = base if count else constant(1, base.kind)
    for digit in f"{count:b}"[1:]:
        result = code.compute("mul", base.kind, result, result)
        if digit == "1":
            result = code.compute("mul", base.kind, result, base)
    return result


def unary(code: Code, symbol: str, value: Scalar) -> Scalar:
    if symbol == "not":
        value = truth(code, value)
        if value.number is not None:
            return constant(not value.number)
        return code.compute("not.pred", BOOL, value)
    if symbol == "~" and (value.kind.is_float or value.kind == BOOL):
        hint = "write `not`" if value.kind == BOOL else None
        raise code.refusal("TypeMismatch", f"`~` takes an integer, not {value.kind}", hint)
    value = cast(code, value, INT) if value.kind == BOOL else value
    if symbol == "+":
        return value
    if value.literal is not None:
        return constant(-value.literal if symbol == "-" else ~int(value.literal))
    return code.compute("neg" if symbol == "-" else "not", value.kind, value)


def compare(code: Code, symbol: str, a: Scalar, b: Scalar) -> Scalar:
    """Integers compare by their values, whatever their types."""
    condition = Condition[_CONDITIONS[symbol]]
    holds = getattr(operator, condition.name)
    if a.kind.is_float or b.kind.is_float:
        if a.literal is not None and b.literal is not None:
            return constant(holds(a.literal, b.literal))
        return _set(code, condition, *met(code, a, b))
    if a.number is not None and b.number is not None:
        return constant(holds(a.number, b.number))
    a, b = (cast(code, x, INT) if x.kind == BOOL else x for x in (a, b))
    if a.number is not None or b.number is not None:
        kind, number = (b.kind, a.number) if a.number is not None else (a.kind, b.number or 0)
        if not kind.holds(number):
            return constant(holds(a.number or 0, b.number or 0))
        return _set(code, condition, cast(code, a, kind), cast(code, b, kind))
    signed = [x for x in (a, b) if x.kind.type.is_signed]
    if U64 not in (a.kind, b.kind) or not signed:
        return _set(code, condition, *met(code, a, b))
    result = _set(code, condition, cast(code, a, U64), cast(code, b, U64))
    if signed[0].is_natural:
        return result
    if_negative = constant(holds(0, 1) if signed[0] is a else holds(1, 0))
    return select(code, compare(code, "<", signed[0], constant(0)), if_negative, result)


def combined(code: Code, symbol: str, tests: Sequence[Scalar]) -> Scalar:
    """Any number of bools, joined by `|` or `&`."""
    decisive = symbol == "|"
    if any(test.number == decisive for test in tests):
        return constant(decisive)
    open_tests = [test for test in tests if test.number is None] or [constant(not decisive)]
    return functools.reduce(functools.partial(binary, code, symbol), open_tests)


def _set(code: Code, condition: Condition, a: Scalar, b: Scalar) -> Scalar:
    code.emit("set", a.kind.type, place := code.temporary(BOOL), a, b, condition=condition)
    return Scalar(BOOL, place)


def select(code: Code, condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    condition, (a, b) = truth(code, condition), met(code, a, b)
    if condition.number is not None:
        return a if condition.number else b
    if a.kind != BOOL:
        chosen = code.compute("sel", a.kind, condition, a, b)
        return replace(chosen, is_natural=a.is_natural and b.is_natural)
    otherwise = code.compute("and.pred", BOOL, unary(code, "not", condition), b)
    return code.compute("or.pred", BOOL, code.compute("and.pred", BOOL, condition, a), otherwise)
