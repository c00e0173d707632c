"""Warnings for comments that look like code which the writer meant to run."""

import re
from collections.abc import Iterator

from atlasasm.frontends.asm.errors import LineError
from atlasasm.frontends.asm.evaluator import Evaluator, Term, terms
from atlasasm.frontends.asm.lines import Line, SourceLine, read_line
from atlasasm.frontends.asm.mnemonics import find_form
from atlasasm.frontends.asm.numbers import Number
from atlasasm.frontends.asm.parser import Node, Statement
from atlasasm.frontends.asm.report import Report
from atlasasm.frontends.asm.scopes import SourceSymbol
from atlasasm.isa.opcode import Role
from atlasasm.isa.operands import ScalarName
from atlasasm.support.diagnostics import Diagnostic, Location, SourceFile

_C_DIRECTIVES = {
    "define": ".equ NAME = VALUE",
    "include": '.include "FILE"',
    "if": ".if CONDITION",
    "ifdef": ".if defined(NAME)",
    "ifndef": ".if !defined(NAME)",
    "error": '.error "MESSAGE"',
}
_C_DIRECTIVE = re.compile(rf"[ \t]*(#({'|'.join(_C_DIRECTIVES)}))\b")


def c_directives(source: SourceFile) -> Iterator[Diagnostic]:
    """Warnings for lines meant for C's preprocessor. `#else` and `#endif` need none."""
    for number, text in enumerate(source.text.split("\n") if "#" in source.text else (), 1):
        if found := _C_DIRECTIVE.match(text):
            location = Location(source, number, found.start(1) + 1, len(found[1]))
            message = f"`#` starts a comment, so this `{found[1]}` does nothing"
            hint = f"write `{_C_DIRECTIVES[found[2]]}`"
            yield Diagnostic("warning", "commented-directive", message, location, hint=hint)


def check_comment(line: Line, evaluator: Evaluator, report: Report) -> None:
    comment = line.written.comment
    if comment.startswith(";") and _hides_instruction(line, comment[1:]):
        name = "commented-instruction"
        message = "`;` starts a comment, so this instruction never runs"
        hint = "give each instruction a line of its own"
    elif comment.startswith("//") and _hides_divisor(line, comment[2:], evaluator):
        name, message = "commented-division", "`//` starts a comment, so nothing is divided here"
        hint = "to divide and round down, write `floor(a / b)`"
    else:
        return
    source, number = line.written.source, line.written.number
    column = len(source.line(number).rstrip()) - len(comment) + 1
    location = Location(source, number, column, len(comment), line.frame.expansion)
    report.add(Diagnostic("warning", name, message, location, hint=hint), line.body)


def _as_code(line: Line, text: str) -> SourceLine | None:
    return read_line(line.written.source, line.written.number, text)


def _hides_instruction(line: Line, text: str) -> bool:
    first = text.partition(";")[0].split(maxsplit=1)
    form = find_form(first[0]) if first and line.pattern.head_kind in ("NAME", "DOTTED") else None
    code = form and _as_code(line, text)
    if not (form and code):
        return False
    statement, slots = code.pattern.statement, form.opcode.slots
    if code.pattern.is_template:
        return "." in first[0]
    if not isinstance(statement, Statement):
        return False
    if form.opcode.name == "print":
        return bool(statement.nodes) and statement.nodes[0].rule == "string"
    if form.opcode.name == "intrinsic":
        return any(node.rule == "string" for node in statement.nodes[1:2])
    if not form.opcode.fewest_operands <= len(statement.nodes) <= len(slots):
        return False
    # Without a dot it may well be prose: "call it", "trap here".
    return "." in first[0] or all(
        node.rule == "label" if slot.role in (Role.LABEL, Role.CALLEE) else not node.has_names
        for slot, node in zip(slots[-1:], statement.nodes[-1:], strict=True)
    )


def _hides_divisor(line: Line, text: str, evaluator: Evaluator) -> bool:
    last = len(line.words) - 1
    if last <= line.pattern.head or not _is_value(line, last, evaluator):
        return False
    code = _as_code(line, text)
    if code is None or not isinstance(code.pattern.expression, Node):
        return False
    hidden = Line(code, line.frame, line.body, line.time, code.words, code.pattern)
    try:
        value = evaluator.value(hidden, code.pattern.expression)
    except LineError:
        return False
    return all(map(_is_scalar, terms(value)))


def _is_value(line: Line, at: int, evaluator: Evaluator) -> bool:
    if line.pattern.kinds[at] != "NAME":
        return line.pattern.kinds[at] in ("NUMBER", "CHARACTER", ")")
    found = evaluator.symbols.find(line, at)
    return isinstance(found, Number) or _is_scalar(Term(found, range(at, at + 1)))


def _is_scalar(term: Term) -> bool:
    return isinstance(term.symbol, SourceSymbol) and isinstance(term.symbol.operand, ScalarName)
