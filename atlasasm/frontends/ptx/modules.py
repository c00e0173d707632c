"""A whole PTX file to a `Module`."""

import copy
import functools
from collections.abc import Mapping, Sequence

from atlasasm.frontends.ptx.body_names import body_names
from atlasasm.frontends.ptx.builder import MAX_INSTRUCTIONS, TooLongError
from atlasasm.frontends.ptx.dwarf.declarations import SourceDeclarations, section_directives
from atlasasm.frontends.ptx.dwarf.sections import Sections
from atlasasm.frontends.ptx.errors import (
    MAX_ERRORS,
    PtxError,
    TooManyError,
    UnsupportedError,
    location_of,
)
from atlasasm.frontends.ptx.functions import FunctionTranslator
from atlasasm.frontends.ptx.headers import check_headers
from atlasasm.frontends.ptx.locations import LineTable
from atlasasm.frontends.ptx.mangled_types import mangled_parameters
from atlasasm.frontends.ptx.parser import parse_ptx
from atlasasm.frontends.ptx.special_registers import declare_reserved_memory
from atlasasm.frontends.ptx.symbols import FileContext, FunctionSymbol, UnsupportedSymbol
from atlasasm.frontends.ptx.syntax import Alias, DebugSection, Declaration, Item, Name, PtxFunction
from atlasasm.frontends.ptx.types import layout_of
from atlasasm.frontends.ptx.variables import declare_variable
from atlasasm.isa.c_types import Declarations
from atlasasm.isa.module import Body, External, Module
from atlasasm.support.diagnostics import Diagnostic, SourceFile
from atlasasm.support.errors import AssemblyError


def translate_ptx(
    source: SourceFile,
    debug_ptx: SourceFile | None = None,
    sources: Mapping[str, SourceFile] | None = None,
    declared: Declarations | None = None,
) -> Module:
    """An object, not yet linked or verified. Raises an `AssemblyError` for malformed PTX.

    `debug_ptx` is a build of the same code with `-G`, which gives an optimised one its names and
    types. `sources` has, by path, the files that `.file` names and the caller has read already.
    `declared` comes before the names and types that either build has.
    """
    items = parse_ptx(source)
    file = _context(source, items, debug_ptx, sources or {}, declared or Declarations({}, {}))
    errors: list[Diagnostic] = []
    _declare(file, items, errors)
    bodies: list[Body] = []
    externals: list[External] = []
    for text, symbol in file.functions.items():
        name = symbol.function.name
        if name.text != text:  # an alias
            continue
        if symbol.function.body is None:
            externals.append(External(symbol.name, location_of(source, name)))
            continue
        try:
            bodies.append(FunctionTranslator(file, symbol, errors).body())
        except PtxError as error:
            errors.append(error.diagnostic(source, name))
        except TooLongError:
            message = f"the file becomes more than {MAX_INSTRUCTIONS:,} instructions"
            errors.append(PtxError("LimitExceeded", message).diagnostic(source, name))
            break
        except TooManyError:
            break
    if len(errors) >= MAX_ERRORS:
        stop = Diagnostic("error", "LimitExceeded", f"stopping after {MAX_ERRORS} errors")
        errors[MAX_ERRORS:] = [stop]
    if errors:
        raise AssemblyError(errors)
    externals += file.external_variables.values()
    variables = tuple(file.variables)
    return Module(tuple(bodies), (), tuple(file.shared), tuple(externals), variables=variables)


def _context(
    source: SourceFile,
    items: Sequence[Item],
    debug_ptx: SourceFile | None,
    sources: Mapping[str, SourceFile],
    given: Declarations,
) -> FileContext:
    reading = source
    try:
        check_headers(items)
        sections = Sections(item.directive for item in items if isinstance(item, DebugSection))
        lines = LineTable(source, items, sections, sources)
        if debug_ptx:
            reading = debug_ptx
            debug = copy.copy(_declarations_of(debug_ptx.text))
            debug.given = given.variables
        else:
            debug = SourceDeclarations(sections, given.variables)
    except PtxError as error:
        raise AssemblyError([error.diagnostic(reading, Name("", 1, 1))]) from None
    declared = {
        symbol: found
        for item in items
        if isinstance(item, PtxFunction) and item.is_kernel
        for symbol in [item.name.text]
        if (
            found := given.parameters.get(symbol)
            or debug.parameters(symbol)
            or mangled_parameters(symbol)
        )
        if len(found) == len(item.parameters)
    }
    return FileContext(source, lines, debug, declared=declared, items=items)


@functools.lru_cache(maxsize=2)
def _declarations_of(debug_ptx: str) -> SourceDeclarations:
    """A file's kernels may be translated one by one, and its DWARF can take seconds to read."""
    return SourceDeclarations(Sections(section_directives(debug_ptx)), is_own=False)


def _declare(file: FileContext, items: Sequence[Item], errors: list[Diagnostic]) -> None:
    """Functions come first, since an initialiser may name one."""
    declare_reserved_memory(file)
    functions = [item for item in items if isinstance(item, PtxFunction)]
    aliases = [item for item in items if isinstance(item, Alias)]
    variables = [item for item in items if isinstance(item, Declaration)]
    names = body_names(functions, file.names)
    ordered: list[PtxFunction | Alias | Declaration] = [*functions, *aliases, *variables]
    for item in ordered:
        try:
            if isinstance(item, PtxFunction):
                _declare_function(file, item, names[item.name.text])
            elif isinstance(item, Alias):
                _declare_alias(file, item)
            else:
                _declare_variable(file, item)
        except PtxError as error:
            errors.append(error.diagnostic(file.source, item.name))


def _declare_function(file: FileContext, function: PtxFunction, body_name: str) -> None:
    name = function.name
    earlier = file.functions.get(name.text)
    if earlier is None:
        file.functions[name.text] = FunctionSymbol(body_name, function)
        file.scope.declare(name, file.functions[name.text])
    elif function.is_kernel != earlier.function.is_kernel:
        raise PtxError("DuplicateName", f"{name.text} is both an .entry and a .func", name)
    elif function.body and earlier.function.body:
        raise PtxError("DuplicateName", f"{name.text} is defined twice", name)
    elif function.body:
        earlier.function = function


def _declare_alias(file: FileContext, alias: Alias) -> None:
    own, other = (file.functions.get(name.text) for name in alias)
    if not (own and other and other.function.body) or own.function.body or other.function.is_kernel:
        message = ".alias needs a .func that is only declared, and then one that is defined"
        raise PtxError("InvalidOperand", message, alias.name)
    own.name, own.function = other.name, other.function


def _declare_variable(file: FileContext, declaration: Declaration) -> None:
    try:
        layout_of(declaration)
        if declaration.space in ("reg", "local", "param"):
            raise UnsupportedError(f"a .{declaration.space} outside a function is not supported")
        declare_variable(file, file.scope, declaration)
    except UnsupportedError as error:
        file.scope.declare(declaration.name, UnsupportedSymbol(str(error)))
