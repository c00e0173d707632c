"""One `.entry` or `.func` to a `Body`."""

import math
from dataclasses import replace
from functools import cached_property

from atlasasm.frontends.ptx import calling
from atlasasm.frontends.ptx.analysis.register_types import RegisterTypes, addressed_names
from atlasasm.frontends.ptx.builder import NameAllocator, RewriteBuilder
from atlasasm.frontends.ptx.demangling import demangle
from atlasasm.frontends.ptx.errors import (
    MAX_ERRORS,
    PtxError,
    TooManyError,
    UnsupportedError,
    location_of,
)
from atlasasm.frontends.ptx.instructions import SELF_GUARDED
from atlasasm.frontends.ptx.languages import language_of
from atlasasm.frontends.ptx.operation import PtxOperation
from atlasasm.frontends.ptx.parameters import kernel_parameters
from atlasasm.frontends.ptx.passes.debug_scopes import with_debug_info
from atlasasm.frontends.ptx.passes.liveness import initialisers, saves
from atlasasm.frontends.ptx.passes.provenance import dropping_provenance
from atlasasm.frontends.ptx.passes.split_barriers import join_barriers
from atlasasm.frontends.ptx.special_registers import start_clock
from atlasasm.frontends.ptx.symbols import (
    ArraySymbol,
    FileContext,
    FunctionContext,
    FunctionSymbol,
    ParameterSymbol,
    PtxScope,
    RegisterSymbol,
    Symbol,
    UnsupportedSymbol,
)
from atlasasm.frontends.ptx.syntax import (
    Declaration,
    LabelDefinition,
    Loc,
    Prototype,
    PtxBlock,
    PtxFunction,
    PtxStatement,
    Targets,
)
from atlasasm.frontends.ptx.types import Layout, layout_of
from atlasasm.frontends.ptx.unsupported import lacking
from atlasasm.frontends.ptx.variables import BodyArrays, declare_variable
from atlasasm.frontends.ptx.vector_accesses import VectorAccesses
from atlasasm.isa.cuda import CudaFunction
from atlasasm.isa.module import Body
from atlasasm.isa.operands import Label
from atlasasm.isa.signature import Signature
from atlasasm.support.diagnostics import Diagnostic

_CLUSTER_TUNINGS = ("reqnctapercluster", "explicitcluster", "blocksareclusters")


class FunctionTranslator:
    """It adds its errors to `errors`, and goes on with the next statement."""

    def __init__(self, file: FileContext, symbol: FunctionSymbol, errors: list[Diagnostic]) -> None:
        function = symbol.function
        assert function.body
        self._name, self._body = symbol.name, function.body
        self._errors = errors
        self._start = file.lines.declaration(function)
        self._line = file.lines.start(function)  # then that of the last `.loc`
        self._labels: dict[str, Label] = {}  # those of every block
        arrays = file.variables, file.external_variables.values(), file.shared
        self._code = RewriteBuilder(
            self._start, NameAllocator(x.name for group in arrays for x in group)
        )
        self._arrays = BodyArrays(self._code.names, [])
        self._context = FunctionContext(
            file, function, PtxScope(file.scope), self._code.label("_end")
        )
        self._code.most_instructions = file.instructions_left
        self._types = RegisterTypes(function.body)
        self._vectors = VectorAccesses()

    def body(self) -> Body:
        try:
            body = self._translated()
        except UnsupportedError as error:  # in its parameters
            body = self._refused(str(error))
        self._context.file.instructions_left -= len(body.instructions)
        return body

    def _refused(self, reason: str) -> Body:
        function, code = self._context.function, RewriteBuilder(self._start, NameAllocator())
        code.refuse(reason)
        return Body(
            self._name,
            tuple(code.instructions),
            {},
            Signature() if function.is_kernel else None,
            exported=function.is_kernel or function.linkage == "visible",
            messages=code.messages,
            locations=(self._start, self._start),
            location=self._start,
            cuda=_description(function, self._context.file),
        )

    def _translated(self) -> Body:
        code, context, function = self._code, self._context, self._context.function
        signature, cuda = None, _description(function, context.file)
        if function.is_kernel:
            signature, arguments, symbols = kernel_parameters(code, context)
            most_threads = math.prod(function.tunings.get("maxntid", (0,)))
            cuda = replace(cuda, arguments=arguments, most_threads=most_threads)
            for declaration, symbol in zip(function.parameters, symbols, strict=True):
                context.scope.declare(declaration.name, self._kernel_parameter(declaration, symbol))
        else:
            parameters = self._declare_parameters(function.parameters)
            widths = [bits for x in parameters for bits in calling.widths_of(x) or ()]
            calling.distribute(code, parameters, calling.received(code, widths))
        for tuning in _CLUSTER_TUNINGS:
            if tuning in function.tunings:
                code.refuse(lacking("clusters", f".{tuning}"))
        code.end_statement()
        results = self._declare_parameters(function.results)
        if function.is_kernel:
            start_clock(code, context.file.source.text)
        scope = self._block(self._body)
        code.place(context.end)
        calling.send(code, [x for each in results for x in calling.words_of(code, each) or ()])
        if not self._errors:
            join_barriers(code, context.unaligned_barriers)
            code.surround(dropping_provenance(code))
            if not function.is_kernel and (cycle := context.file.calls.cycle(function.name.text)):
                recursive = {context.file.functions[name].name for name in cycle}
                shown = _variable_registers(self._snapshot(signature, cuda, scope))
                code.surround(saves(code, recursive, shown))
            code.prepend(zeroing := initialisers(code), self._start)
            cuda = replace(cuda, zeroed_registers=len(zeroing))
        return self._snapshot(signature, cuda, scope)

    def _snapshot(self, signature: Signature | None, cuda: CudaFunction, scope: PtxScope) -> Body:
        """The body as it is now."""
        code, context, function = self._code, self._context, self._context.function
        body = Body(
            self._name,
            tuple(code.instructions),
            code.labels,
            signature,
            exported=function.is_kernel or function.linkage == "visible",
            variables=tuple(code.variables),
            shared=tuple(self._arrays.shared),
            local=tuple(code.local),
            messages=code.messages,
            locations=(*code.locations, code.at),
            location=self._start,
            cuda=replace(cuda, vector_parts=self._vectors.parts_of(code.instructions)),
        )
        return with_debug_info(body, context.file, function, scope, self._labels)

    @cached_property
    def _addressed(self) -> set[str]:
        return addressed_names(self._body)

    def _kernel_parameter(self, declaration: Declaration, symbol: Symbol) -> Symbol:
        name = declaration.name.text
        if not (isinstance(symbol, ParameterSymbol) and name in self._addressed):
            return symbol
        copy = calling.parameter_in_memory(self._code, name, symbol.layout)
        calling.assign(self._code, copy, symbol.words)
        return copy

    def _declare_parameters(self, declarations: list[Declaration]) -> list[Symbol | None]:
        """A function's parameters or results."""
        for declaration in declarations:
            if declaration.space not in ("reg", "param") or declaration.count is not None:
                raise PtxError("SyntaxError", "a parameter is one .param or .reg", declaration.name)
            self._declare(declaration)
        return [self._context.scope.find(x.name.text) for x in declarations]

    def _block(self, block: PtxBlock) -> PtxScope:
        code, context = self._code, self._context
        outer, context.scope = context.scope, PtxScope(context.scope)
        labels: dict[str, Label] = {}
        for item in block.items:
            if isinstance(item, LabelDefinition):
                labels[item.name.text] = label = code.label(item.name.text)
                context.scope.declare(item.name, label)
            elif isinstance(item, Prototype | Targets):
                context.scope.declare(item.name, item)
        for item in block.items:
            match item:
                case PtxStatement():
                    self._statement(item)
                case Loc():
                    self._line = context.file.lines.location(item) or self._line
                case LabelDefinition():
                    code.place(labels[item.name.text])
                case Declaration():
                    try:
                        self._declare(item)
                    except UnsupportedError as error:
                        context.scope.declare(item.name, UnsupportedSymbol(str(error)))
                case PtxBlock():
                    self._block(item)
        self._labels |= labels
        inner, context.scope = context.scope, outer
        return inner

    def _declare(self, declaration: Declaration) -> None:
        code, scope = self._code, self._context.scope
        if declaration.space not in ("reg", "param", "local"):
            declare_variable(self._context.file, scope, declaration, self._arrays)
            return
        layout = layout_of(declaration)
        _check_private(declaration, layout)
        code.at = self._line or location_of(self._context.file.source, declaration.name)

        def make(name: str) -> Symbol:
            if declaration.space == "reg":
                return self._register(name, layout)
            if declaration.space == "param" and name in self._addressed:
                return calling.parameter_in_memory(code, name, layout)
            if declaration.space == "param":
                return calling.new_parameter(code, layout)
            return ArraySymbol("local", code.local_array(name, layout.size), layout)

        if declaration.count is None:
            scope.declare(declaration.name, make(declaration.name.text))
        else:
            scope.declare_range(declaration.name, declaration.count, make)

    def _register(self, name: str, layout: Layout) -> RegisterSymbol:
        type_, count = self._types.of(name, layout.type), layout.length
        count *= layout.type.size // layout.type.machine.size
        spellings = [name] if count == 1 else [f"{name}.{x}" for x in "xyzw"[:count]]
        return RegisterSymbol([self._code.register(type_, x) for x in spellings])

    def _statement(self, statement: PtxStatement) -> None:
        code, source = self._code, self._context.file.source
        code.at = self._line or location_of(source, statement.word)
        operation, start = PtxOperation(statement, code, self._context), len(code.instructions)
        try:
            guard = operation.predicate(statement.guard) if statement.guard else None
            if guard is None or operation.name in SELF_GUARDED:
                operation.guard = guard
                operation.translate()
            else:
                with code.when(guard, unless=statement.is_negated):
                    operation.translate()
        except UnsupportedError as error:
            code.refuse(str(error))
        except PtxError as error:
            self._errors.append(error.diagnostic(source, statement.word))
            if len(self._errors) >= MAX_ERRORS:
                raise TooManyError from None
        if ".v" in statement.word.text:
            self._vectors.add(statement.word.text, code.instructions[start:])
        code.end_statement()


def _description(function: PtxFunction, file: FileContext) -> CudaFunction:
    symbol, name = function.name.text, demangle(function.name.text)
    is_weak = function.linkage == "weak" and not function.is_kernel
    language = language_of(file, symbol)
    return CudaFunction(
        symbol, name=name.name, declaration=str(name), is_weak=is_weak, language=language
    )


def _variable_registers(body: Body) -> set[str]:
    """The registers in which a debugger looks for the source's variables."""
    scopes = body.cuda.debug.scopes if body.cuda and body.cuda.debug else ()
    places = (place for scope in scopes for each in scope.variables for place in each.places)
    return {place.name for place in places if place.kind in ("register", "pointer")}


def _check_private(declaration: Declaration, layout: Layout) -> None:
    """A `.reg`, `.param` or `.local`."""
    name, is_register = declaration.name, declaration.space == "reg"
    if declaration.initialiser is not None:
        raise PtxError("SyntaxError", f"a .{declaration.space} cannot have an initialiser", name)
    if is_register and (declaration.dimensions or layout.length > 4):
        raise PtxError("InvalidShape", "a .reg is one value, or a vector of 2 or 4", name)
    if layout.type.name in ("pred", "b128") and layout.length > 1:
        raise PtxError("InvalidShape", f"a .{layout.type.name} cannot be in a vector", name)
    if layout.type.name == "pred" and not is_register:
        raise PtxError("SyntaxError", "only a .reg can be a .pred", name)
