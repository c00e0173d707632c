"""A kernel's parameters, as a `Signature` and as the arguments of the source."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from atlasasm.frontends.ptx.builder import RewriteBuilder, Value
from atlasasm.frontends.ptx.parameter_uses import ParameterUses, parameter_uses
from atlasasm.frontends.ptx.symbols import ArraySymbol, FunctionContext, ParameterSymbol, Symbol
from atlasasm.frontends.ptx.syntax import Declaration
from atlasasm.frontends.ptx.types import Layout, layout_of
from atlasasm.isa.c_types import CType, Declared
from atlasasm.isa.cuda import KernelArgument, number_type
from atlasasm.isa.operands import Address, BufferName, ScalarName
from atlasasm.isa.signature import Buffer, Extent, Parameter, Signature
from atlasasm.isa.types import Type

_GENERATED_NAME = re.compile(r".*_param_[0-9]+")
# A compiler may pass each part of a value by itself, as Numba does with `a.shape[0]`.
_PART = re.compile(r"(?!\d)\w+(?:\.\w+|\[[0-9]+\])+")
_FLOATS = {4: Type.f32, 8: Type.f64}


class KernelParameters(NamedTuple):
    signature: Signature
    arguments: tuple[KernelArgument, ...]
    symbols: list[Symbol]  # one for each parameter


def kernel_parameters(code: RewriteBuilder, context: FunctionContext) -> KernelParameters:
    """It also emits the code that makes each pointer."""
    return _SignatureBuilder(code, context).build()


class _SignatureBuilder:
    def __init__(self, code: RewriteBuilder, context: FunctionContext) -> None:
        self._code, self._context = code, context
        self._at = context.file.lines.declaration(context.function)
        self._parameters: list[Parameter] = []
        self._sizes: list[str] = []
        self._buffers: list[Buffer] = []

    def build(self) -> KernelParameters:
        function, file = self._context.function, self._context.file
        declared = file.declared.get(function.name.text, ())
        if len(declared) != len(function.parameters):
            declared = ()
        spellings = _spellings(function.parameters, declared)
        names = [self._code.names.new(x) for x in spellings]  # before any hidden name is taken
        arguments, symbols = [], []
        for index, declaration in enumerate(function.parameters):
            layout = layout_of(declaration)
            is_typed = declared and declared[index].type.kind != "void"  # else it has only a name
            type_ = declared[index].type if is_typed else None
            argument = KernelArgument(names[index], "scalar", None, spellings[index], type_)
            argument, symbol = self._add(argument, index, declaration, layout)
            arguments.append(argument)
            symbols.append(symbol)
        required = function.tunings.get("reqntid")
        block = Extent(required, self._at) if required else None
        signature = Signature(
            tuple(self._parameters), tuple(self._sizes), tuple(self._buffers), block
        )
        return KernelParameters(signature, tuple(arguments), symbols)

    @cached_property
    def _uses(self) -> ParameterUses:
        return parameter_uses(self._context.function, self._context.file.functions)

    def _add(
        self, argument: KernelArgument, index: int, declaration: Declaration, layout: Layout
    ) -> tuple[KernelArgument, Symbol]:
        code, name, at = self._code, argument.name, self._at
        if declaration.dimensions or layout.size > layout.type.machine.size:
            self._buffers.append(Buffer(name, "in", Type.u8, (layout.size,), location=at))
            return replace(argument, kind="struct"), ArraySymbol("param", BufferName(name), layout)
        if self._is_pointer(argument.type, index, declaration, layout):
            size, offset = code.names.new(f"{name}_size"), code.names.new(f"{name}_offset")
            self._sizes.append(size)
            self._parameters.append(Parameter(offset, Type.u64, 0, at))
            self._buffers.append(Buffer(name, "inout", Type.u8, (size,), location=at))
            value = code.register(Type.u64)
            code.emit("lea", None, value, Address(BufferName(name), ScalarName(offset)))
            argument = replace(argument, kind="pointer", offset=offset)
        else:
            type_ = self._scalar_type(argument.type, index, layout)
            self._parameters.append(Parameter(name, type_, None, at))
            value = Value(code, ScalarName(name), type_)
        return argument, ParameterSymbol([value], layout, is_writable=False)

    def _is_pointer(
        self, type_: CType | None, index: int, declaration: Declaration, layout: Layout
    ) -> bool:
        if layout.size != 8 or layout.type.machine.is_float:
            return False
        if type_:
            return type_.kind in ("pointer", "reference") and type_.target.kind != "function"
        if "ptr" in declaration.qualifiers:
            return not {"shared", "local"}.intersection(declaration.qualifiers)
        return index in self._uses.pointers

    def _scalar_type(self, type_: CType | None, index: int, layout: Layout) -> Type:
        if type_ and (number := number_type(type_)) and number.size == layout.size:
            return number
        if layout.type.is_untyped and layout.size in _FLOATS and index in self._uses.floats:
            return _FLOATS[layout.size]
        return layout.type.machine


def _spellings(parameters: Sequence[Declaration], declared: Sequence[Declared]) -> list[str]:
    """What callers call each: the source's name, or else `arg0`, `arg1` and so on."""
    own = [x.name for x in declared]
    if not any(own):
        own = ["" if _GENERATED_NAME.fullmatch(x.name.text) else x.name.text for x in parameters]
    spellings: list[str] = []
    for index, name in enumerate(own):
        is_name = name.isidentifier() or _PART.fullmatch(name)
        if not is_name or own.count(name) > 1:  # a pack's members share its name
            name = f"arg{index}"
            while name in own:
                name += "_"
        spellings.append(name)
    return spellings
