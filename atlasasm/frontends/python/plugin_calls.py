"""Lowers a call of an intrinsic that another package defines."""

import inspect
from collections.abc import Callable

from atlasasm.frontends.python.builder import CodeBuilder, operand_of
from atlasasm.frontends.python.conversions import convert
from atlasasm.frontends.python.types import ValueType
from atlasasm.frontends.python.values import Scalar
from atlasasm.isa.intrinsics import Definition
from atlasasm.isa.operands import IntrinsicCall, Literal, Register


def lowering_of(definition: Definition) -> Callable[..., Scalar]:
    """The function that takes the builder and the arguments, by position or by name."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    builder = inspect.Parameter("_builder", inspect.Parameter.POSITIONAL_ONLY)
    signature = inspect.Signature(
        [builder, *(inspect.Parameter(x, kind) for x in definition.parameters)]
    )

    def lower(code: CodeBuilder, /, *values: object, **named: object) -> Scalar:
        given = signature.bind(code, *values, **named).arguments
        arguments = tuple(
            _operand(code, convert(code, given[name], ValueType(type_), f"the parameter {name}"))
            for name, type_ in definition.parameters.items()
        )
        call = IntrinsicCall(definition.name, tuple(definition.parameters.values()), arguments)
        return code.compute("intrinsic", ValueType(definition.result), call)

    vars(lower)["__signature__"] = signature
    return lower


def _operand(code: CodeBuilder, value: Scalar) -> Register | Literal:
    operand = operand_of(value)
    if not isinstance(operand, Register | Literal):
        return _operand(code, code.compute("mov", value.dtype, value))
    return operand
