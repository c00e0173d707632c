"""The IR's lane-wise operations as expressions: on scalars, and on C's vector extensions."""

import math
from collections.abc import Sequence

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.nodes import Op
from atlasasm.compiler.ir.types import PTR, ValueType, Vector, element_of
from atlasasm.compiler.options import Feature
from atlasasm.isa.intrinsics import defined
from atlasasm.isa.types import Type, format_value, value_of
from atlasasm.targets.c.source import CSource, c_type

# What no dialect has an expression for.
LACKS = (
    Feature.F16_CONVERSION,
    Feature.CANONICAL_NAN,
    Feature.MIN_MAX,
    Feature.ROTATION,
    Feature.HIGH_PRODUCT,
    Feature.NARROW_BIT_COUNT,
)

_SYMBOLS = {
    ops.ADD: "+",
    ops.SUB: "-",
    ops.MUL: "*",
    ops.DIV: "/",
    ops.REM: "%",
    ops.AND: "&",
    ops.OR: "|",
    ops.XOR: "^",
    ops.SHL: "<<",
    ops.SHR: ">>",
    ops.EQ: "==",
    ops.NE: "!=",
    ops.LT: "<",
    ops.LE: "<=",
}
_HEEDS_SIGN = (ops.DIV, ops.REM, ops.SHR, ops.LT, ops.LE)
_LEAST_HEXADECIMAL = 1 << 16


def literal(source: CSource, bits: int, type_: ValueType) -> str:
    if isinstance(type_, Vector):
        return f"all_{c_type(type_.element)}({literal(source, bits, type_.element)})"
    if not isinstance(type_, Type):
        return "true" if bits else "false"
    if type_.is_float and math.isfinite(value_of(bits, type_)):
        text = format_value(bits, type_) + "f" * (type_ is Type.f32)
        return f"({text})" if text.startswith("-") else text
    digits = f"{bits:#x}" if bits >= _LEAST_HEXADECIMAL else str(bits)
    digits += source.dialect.wide_suffix if type_.bits == 64 else "u"
    return f"{type_}_of({digits})" if type_.is_float else digits


def table(source: CSource, entries: tuple[int, ...], type_: ValueType) -> str:
    """The name of a constant array."""

    def define() -> str:
        texts = [literal(source, bits, type_) for bits in entries]
        rows = (", ".join(texts[start : start + 8]) for start in range(0, len(texts), 8))
        return f"TABLE {c_type(type_)} {name}[] = {{\n    " + ",\n    ".join(rows) + "\n};"

    name = source.name("table", (type_, entries))
    return source.helper(name, define)


def bitcast(text: str, given: ValueType, wanted: ValueType) -> str:
    if c_type(given) == c_type(wanted):
        return text
    if isinstance(wanted, Vector):
        return f"({c_type(wanted)}){text}"
    if PTR in (given, wanted):
        return f"({c_type(wanted)})(uintptr_t){text}"
    if given.is_float == wanted.is_float:
        return text
    return f"{wanted}_of({text})" if wanted.is_float else f"bits_of_{given}({text})"


def _signed(text: str, type_: ValueType) -> str:
    return f"(i{c_type(type_)[1:]}){text}" if type_.is_signed else text


def expression(source: CSource, op: Op, args: Sequence[str]) -> str:
    """Its operands are names or literals. It must be assigned to a variable of its `c_type`."""
    given, result, is_vector = op.args[-1].type, c_type(op.type), isinstance(op.type, Vector)
    if op.kind in _SYMBOLS and not (
        op.type is Type.f32 and op.kind.name in source.dialect.functions
    ):
        return _binary(op, *args)
    match op.kind:
        case ops.SELECT if isinstance(op.args[0].type, Vector):
            signed = "bool" if given.bits == 1 else f"i{given.bits}"
            return f"SELECT({', '.join([c_type(element_of(given)), signed, *args])})"
        case ops.SELECT:
            return f"{args[0]} ? {args[1]} : {args[2]}"
        case ops.BITCAST:
            return bitcast(args[0], given, op.type)
        case ops.CONVERT:
            through = f"i{result[1:]}" if op.type.is_signed and given.is_float else result
            if is_vector:  # in which true is all ones
                value = f"-{args[0]}" if given.bits == 1 else _signed(args[0], given)
                return f"({result})__builtin_convertvector({value}, {through})"
            return f"({result}){f'({through})' * (through != result)}{_signed(args[0], given)}"
    if not is_vector:
        return _call(source, op, args)
    # The extensions have no operator for these, but compilers make a vector instruction of most.
    return (
        f"LANEWISE({c_type(element_of(op.type))}, {_call(source, op, [f'{x}[l]' for x in args])})"
    )


def _binary(op: Op, a: str, b: str) -> str:
    given = op.args[0].type
    if op.kind in _HEEDS_SIGN:
        a, b = _signed(a, given), _signed(b, given)
    if op.kind in (ops.LT, ops.LE) and given.is_float:
        a = f"ORDERED({a})"  # a prelude may have to hide where it is from
    if not isinstance(given, Vector):
        # Narrow operands would be multiplied and shifted as `int`, which must not overflow.
        widened = "(u32)" * (op.kind in (ops.MUL, ops.SHL) and given.bits < 32)
        return f"{widened}{a} {_SYMBOLS[op.kind]} {b}"
    if op.kind in (ops.SHL, ops.SHR) and op.args[1].constant is not None:
        b = str(op.args[1].constant)
    text = f"{a} {_SYMBOLS[op.kind]} {b}"
    if op.kind.is_comparison:
        return f"BOOLEANS({text})"
    return f"({c_type(given)})({text})" if given.is_signed and op.kind in _HEEDS_SIGN else text


def _call(source: CSource, op: Op, args: Sequence[str]) -> str:
    """For one lane."""
    if op.kind is ops.LOOKUP:
        return f"{table(source, op.numbers, element_of(op.type))}[{args[0]}]"
    if op.kind is ops.INTRINSIC:
        return f"{_intrinsic(source, op.callee)}({', '.join(args)})"
    if op.kind is ops.PEEK:
        return f"read_u64((ptr)(uintptr_t){args[0]})"
    return f"{source.dialect.functions[op.kind.name][op.type.bits == 64]}({', '.join(args)})"


def _intrinsic(source: CSource, name: str) -> str:
    """The name of a function whose body is the lowering."""

    def define() -> str:
        definition = defined(name)
        lines = definition.lowerings[source.dialect.name].splitlines()
        includes = [line for line in lines if line.startswith("#include")]
        parameters = ", ".join(f"{type_} {x}" for x, type_ in definition.parameters.items())
        head = f"INLINE {definition.result} {function}({parameters}) {{  // {name}"
        return "\n".join([*includes, head, *(f"    {x}" for x in lines if x not in includes), "}"])

    function = source.name("intrinsic", name)
    return source.helper(function, define)
