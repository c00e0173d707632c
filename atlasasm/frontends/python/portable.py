"""Translates an intrinsic's portable lowering, a function in the kernel language."""

from collections.abc import Mapping
from types import FunctionType

from atlasasm.frontends.python.conversions import convert
from atlasasm.frontends.python.frames import Translation
from atlasasm.frontends.python.kernels import translate_to_fixed_point
from atlasasm.frontends.python.sources import NameResolver
from atlasasm.frontends.python.types import ValueType
from atlasasm.frontends.python.values import Scalar
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.operands import Literal, Predicate, Register, ScalarName
from atlasasm.isa.signature import Parameter, Signature
from atlasasm.isa.types import Type
from atlasasm.support.diagnostics import Diagnostic, Location
from atlasasm.support.errors import AssemblyError

_PURE = ("move", "arithmetic", "logic", "transcendental", "predicate")


def translate_portable(
    function: FunctionType, parameters: Mapping[str, Type], result: Type, at: Location
) -> tuple[Instruction, ...]:
    """As `Definition.portable` holds it."""

    def emit(translation: Translation) -> None:
        code, dtype = translation.code, ValueType(result)
        given = [Scalar(ValueType(type_), ScalarName(name)) for name, type_ in parameters.items()]
        # With no pin, errors are located in the function itself.
        value = translation.call(function, given, {}, "portable", None)
        code.compute("mov", dtype, convert(code, value, dtype, "the intrinsic's result"))

    signature = Signature(tuple(Parameter(name, type_) for name, type_ in parameters.items()))
    code = translate_to_fixed_point(signature, at, emit, NameResolver()).code
    body = code.body(function.__name__, at, frozenset())
    for instruction, place in zip(body.instructions, body.locations, strict=False):
        if problem := _problem(instruction):
            message = f"a portable lowering only computes, but this {problem}"
            hint = "choose with where(), loop with unroll(), and divide only by constants"
            raise AssemblyError(
                [Diagnostic("error", "InvalidIntrinsic", message, place, hint=hint)]
            )
    return body.instructions


def _problem(instruction: Instruction) -> str | None:
    opcode, last = instruction.opcode, instruction.operands[-1:]
    if opcode.name == "trap":
        return "may fault"
    if instruction.is_control_flow:
        return "branches, or calls the library"
    if opcode.category not in _PURE:
        return f"needs the instruction {opcode.name}"
    is_safe = any(isinstance(divisor, Literal) and divisor.bits for divisor in last)
    if opcode.faults and not (is_safe or (instruction.type and instruction.type.is_float)):
        return "may divide by zero"
    if not all(
        isinstance(x, Register | Predicate | Literal | ScalarName) for x in instruction.leaves()
    ):
        return "depends on the lane"
    return None
