"""Finds and parses a Python function's source, and resolves the names that it does not define."""

import __future__

import ast
import bisect
import builtins
import dis
import functools
import linecache
from collections import Counter
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from atlasasm.frontends.python.builder import CompileError
from atlasasm.support.diagnostics import Diagnostic, Expansion, Location, SourceFile
from atlasasm.support.notebooks import cell_name
from atlasasm.support.python_parsing import parse_module
from atlasasm.support.warning_filters import ignoring_warnings

# Opcodes that depend on what else the file imports, or on its layout.
_INCIDENTAL = frozenset({"PUSH_NULL", "EXTENDED_ARG", "NOP"})
_JUMPS = frozenset(dis.hasjrel)


FunctionNode = ast.FunctionDef | ast.Lambda

_SHAPE_ATTRIBUTES = ("shape", "size", "ndim", "dtype")


class EnclosingLoops(NamedTuple):
    """The names that the loops around a definition assign."""

    names: set[str]
    later_functions: set[str]  # those that only a `def` below it assigns


class ParsedFunction:
    """A function with its syntax tree.

    `assigned` has the names that its body assigns, `locals` those and the parameters, and
    `reassigned` the locals that have more than one definition.
    """

    def __init__(self, function: FunctionType, source: SourceFile, node: FunctionNode) -> None:
        self.function, self.source, self.node = function, source, node
        self.body: list[ast.stmt] = []
        if isinstance(node, ast.Lambda):
            self.body.append(ast.copy_location(ast.Return(node.body), node.body))
        else:
            self.body += node.body
        arguments = node.args
        self.parameters = [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]
        counts = Counter(name for statement in self.body for name in assigned_in(statement))
        self.assigned = set(counts)
        counts.update(x.arg for x in (*self.parameters, arguments.vararg) if x)
        self.locals = set(counts)
        for loop in (x for s in self.body for x in ast.walk(s) if isinstance(x, ast.For)):
            counts.subtract(assigned_in(loop.target))
        self.reassigned = {name for name, count in counts.items() if count > 1}

    def lookup(self, name: str) -> Any:
        """The current value of a name in the enclosing scopes. Raises KeyError."""
        if (cell := cell_of(self.function, name)) is not None:
            try:
                return cell.cell_contents
            except ValueError:
                raise KeyError(name) from None
        if name in self.function.__globals__:
            return self.function.__globals__[name]
        return vars(builtins)[name]

    @functools.cached_property
    def shape_only_names(self) -> set[str]:
        """The names and attributes of which it uses only the length, shape or dtype."""
        uses = Counter[str | None]()
        for node in self.nodes():
            uses[_last_name(node)] += 1
            match node:
                case ast.Attribute(inner, measure) if measure in _SHAPE_ATTRIBUTES:
                    uses[_last_name(inner)] -= 1
                case ast.Call(ast.Name("len"), [inner]):
                    uses[_last_name(inner)] -= 1
        return {name for name, count in uses.items() if name and not count}

    @functools.cached_property
    def assigned_in_expressions(self) -> set[str]:
        """The targets of `:=`."""
        if ":=" not in self.source.text:
            return set()
        return {node.target.id for node in self.nodes() if isinstance(node, ast.NamedExpr)}

    @functools.cached_property
    def loops(self) -> EnclosingLoops:
        above, below = set[str](), set[str]()
        for loop in _loops(self.source):
            if loop.lineno < self.node.lineno <= (loop.end_lineno or 0):
                for node in _in_scope(loop):
                    if isinstance(node, ast.FunctionDef):
                        (below if node.lineno > self.node.lineno else above).add(node.name)
                    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                        above.add(node.id)
        return EnclosingLoops(above | below, below - above)

    def first_use(self, text: str) -> Location:
        """Where a name or attribute first appears, or else the function's own location."""
        uses = [x for x in self.nodes() if _last_name(x) and ast.unparse(x) == text]
        return min(map(self.locate, uses or [self.node]), key=lambda at: (at.line, at.column))

    def nodes(self) -> Iterator[ast.AST]:
        return (node for statement in self.body for node in ast.walk(statement))

    def locate(self, node: Any, expansion: Expansion | None = None) -> Location:
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        return location_of(self.source, node.lineno, node.col_offset, end, expansion)


class NameResolver:
    """Gives the translator all that lies outside a function: helpers, names and attributes."""

    def __init__(self) -> None:
        self._parsed: dict[FunctionType, ParsedFunction | None] = {}

    def parse(self, python: FunctionType) -> ParsedFunction | None:
        """Parse a function once. None if its source is not available."""
        if python not in self._parsed:
            self._parsed[python] = _parse_function(python)
        return self._parsed[python]

    def name(self, function: ParsedFunction, name: str) -> Any:
        """The value of a name from the function's enclosing scopes. Raises KeyError."""
        return function.lookup(name)

    def attribute(self, function: ParsedFunction, owner: Any, node: ast.Attribute) -> Any:
        """The value of a Python object's attribute. Raises AttributeError."""
        return getattr(owner, node.attr)


def cell_of(function: FunctionType, name: str) -> CellType | None:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return dict(cells).get(name)


def _last_name(node: ast.AST) -> str | None:
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", None)


def _in_scope(node: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, but not into functions."""
    nodes = [node]
    for inner in nodes:
        yield inner
        nodes += () if isinstance(inner, FunctionNode) else ast.iter_child_nodes(inner)


def assigned_in(node: ast.AST) -> Iterator[str]:
    """The names that it assigns, except the variables of generators, which have their own scope."""
    targets = [x.target for x in ast.walk(node) if isinstance(x, ast.comprehension)]
    apart = {inner for target in targets for inner in ast.walk(target)}
    for inner in ast.walk(node):
        if isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Store) and inner not in apart:
            yield inner.id


def location_of(
    source: SourceFile, line: int, start: int, end: int | None, expansion: Expansion | None = None
) -> Location:
    """Convert Python's columns, which count bytes, to characters."""
    text = source.line(line).encode(errors="replace")
    before, within = (len(x.decode(errors="replace")) for x in (text[:start], text[start:end]))
    return Location(source, line, before + 1, max(within, 1), expansion)


def source_of(code: CodeType, namespace: dict[str, Any]) -> SourceFile:
    """The text is empty if Python has not kept it. A notebook's cells are in `linecache`."""
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, namespace))
    return SourceFile(cell_name(code.co_filename) or code.co_filename, text)


def _parse_function(function: FunctionType) -> ParsedFunction | None:
    """None if there is no source. A source that is not what Python compiled is an error."""
    code = function.__code__
    source = source_of(code, function.__globals__)
    named = _definitions(source, code.co_name)
    found = [node for node in named if _first_line(node) == code.co_firstlineno]
    if len(found) > 1:  # lambdas on one line
        found = [node for node in found if _spans(node, code)][-1:]
    if source.text and _is_from_file(code):
        # Lines that were added above it do no harm, as long as nothing else goes by its name.
        candidates = named if len(named) == 1 else found
        if candidates and _compiles_to(candidates[0], code):
            found = candidates
        elif not _may_be_rewritten(function):
            message = f"{source.name} has changed since Python read {function.__name__} from it"
            hint = "reload the module with importlib.reload, or restart Python"
            at = Location(source, code.co_firstlineno)
            raise CompileError(Diagnostic("error", "StaleSource", message, at, hint=hint))
    return ParsedFunction(function, source, found[0]) if found else None


def _is_from_file(code: CodeType) -> bool:
    """False for a notebook's cell, which has no time in `linecache` and cannot change."""
    entry = linecache.cache.get(code.co_filename, ())
    return len(entry) > 1 and entry[1] is not None


def _may_be_rewritten(function: FunctionType) -> bool:
    """Import hooks, such as pytest's for `assert`, compile something else than the file says."""
    loader = function.__globals__.get("__loader__")
    return loader is not None and type(loader) is not SourceFileLoader


def _first_line(node: FunctionNode) -> int:
    marks = node.decorator_list if isinstance(node, ast.FunctionDef) else []
    return (marks[0] if marks else node).lineno


def _spans(node: Any, code: CodeType) -> bool:
    """Whether all of the code's instructions come from this lambda's body."""
    body = node.body
    first, last = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    places = [
        ((line, start), (end_line, end))
        for line, end_line, start, end in code.co_positions()
        if start or end
    ]
    return bool(places) and all(first <= start and end <= last for start, end in places)


@functools.lru_cache(maxsize=32)
def _outline(source: SourceFile) -> list[ast.AST]:
    """The file's functions and loops, outer ones first."""
    try:
        with ignoring_warnings():
            tree = parse_module(source.text)
    except (SyntaxError, ValueError):
        return []
    return [node for node in ast.walk(tree) if isinstance(node, FunctionNode | ast.For | ast.While)]


def _definitions(source: SourceFile, name: str) -> list[FunctionNode]:
    functions = (node for node in _outline(source) if isinstance(node, FunctionNode))
    return [node for node in functions if getattr(node, "name", "<lambda>") == name]


def _loops(source: SourceFile) -> list[ast.For | ast.While]:
    return [node for node in _outline(source) if isinstance(node, ast.For | ast.While)]


def _compiles_to(node: ast.FunctionDef | ast.Lambda, code: CodeType) -> bool:
    """Whether the tree gives this bytecode, line numbers apart. The file may have been edited."""
    own = f"global {code.co_name}" if isinstance(node, ast.FunctionDef) else "pass"
    own = "pass" if code.co_name in code.co_freevars else own
    scope: Any = parse_module(f"def scope({', '.join(code.co_freevars)}): {own}")
    statement = node if isinstance(node, ast.stmt) else ast.copy_location(ast.Expr(node), node)
    scope.body[0].body.append(statement)
    flags = code.co_flags & __future__.annotations.compiler_flag
    try:
        with ignoring_warnings():
            compiled = compile(scope, "", "exec", flags, dont_inherit=True)
    except SyntaxError:
        return False
    wanted = _normalised(code)
    return any(_normalised(x) == wanted for x in _nested(compiled) if x.co_name == code.co_name)


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)


def _normalised(code: CodeType) -> list[object]:
    """The bytecode in a form that can be compared."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in _INCIDENTAL]
    offsets = [step.offset for step in steps]
    result: list[object] = [code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
    for step in steps:
        value = bisect.bisect_left(offsets, step.argval) if step.opcode in _JUMPS else step.argval
        result.append((step.opname.replace("LOAD_METHOD", "LOAD_ATTR"), _exact(value)))
    return result


def _exact(value: object) -> object:
    """A constant in a form in which 1 differs from 1.0, and 0.0 from -0.0."""
    if isinstance(value, CodeType):
        return _normalised(value)
    if isinstance(value, tuple | frozenset):
        return type(value)(map(_exact, value))
    return value if type(value) is int else repr(value)
