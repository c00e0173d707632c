"""Running a file's constants, includes, macros, loops and conditions."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from atlasasm.asm.blocks import Arm, Block, Item, Reader
from atlasasm.asm.budget import MAX_STATEMENTS, Budget, Forecast
from atlasasm.asm.declarations import Declarations
from atlasasm.asm.evaluator import Evaluator
from atlasasm.asm.includes import Includes
from atlasasm.asm.lines import Argument, Frame, Line, SourceLine
from atlasasm.asm.numbers import Number
from atlasasm.asm.parser import Statement
from atlasasm.asm.report import FatalError, LineError, Report, counted
from atlasasm.asm.substitution import Substituter, read_string
from atlasasm.asm.symbols import Equate, Namespace, Symbols, check_name
from atlasasm.asm.syntax import statement_of
from atlasasm.diagnostics import Expansion, Note, SourceFile

# A failed line of these kinds declares nothing, so it excuses no later use.
_DECLARING_NOTHING = (".block", ".lanes", ".grid", ".stream", ".assert", ".global", ".nowarn")


class Macro(NamedTuple):
    head: Line
    parameters: list[str]
    items: list[Item]


class Preprocessor:
    """Hands every statement that is left after expansion to `declarations`."""

    def __init__(self, source: SourceFile, includes: Includes, report: Report) -> None:
        self.macros: dict[str, Macro] = {}
        self.symbols = Symbols()
        self.evaluator = Evaluator(self.symbols, self.macros)
        self.declarations = Declarations(source, self.evaluator, report)
        self.commented: dict[SourceLine, Line] = {}
        self._includes = includes
        self._report = report
        self._substituter = Substituter(self.evaluator)
        self._budget = Budget()
        self._forecast = Forecast(self._macro_used_by, self._fixed_rounds)
        self._files: dict[str, list[Item]] = {}
        self._top = Frame(self.symbols.root)
        self._handlers = {
            ".equ": self._constant,
            ".set": self._constant,
            ".include": self._include,
            ".assert": self._assert,
            ".error": self._assert,
        }

    def run(self, source: SourceFile) -> None:
        self._run_file(source, self._top)
        self.declarations.finish()

    def place(self, written: SourceLine, frame: Frame | None = None) -> Line:
        """A line as written, at the present point of the expansion."""
        body, time = self.declarations.body, self.symbols.time
        return Line(written, frame or self._top, body, time, written.words, written.shape)

    def _run_file(self, source: SourceFile, frame: Frame) -> None:
        if source.name not in self._files:
            reader = Reader(source, partial(self.place, frame=frame), self._report)
            self._files[source.name] = reader.read()
        items = self._files[source.name]
        if len(items) > MAX_STATEMENTS and isinstance(items[-1], SourceLine):
            self._budget.foresee(self._forecast.least(items), self.place(items[-1], frame))
        self._run(items, frame)

    def _run(self, items: list[Item], frame: Frame) -> None:
        # Conditions may nest without limit, so they take a stack instead of recursion.
        pending: list[Iterator[Item]] = [iter(items)]
        while pending:
            for item in pending[-1]:
                try:
                    if isinstance(item, SourceLine):
                        self._statement(item, frame)
                    elif item.directive == ".if":
                        pending.append(iter(self._choose(item, frame)))
                        break
                    elif item.directive == ".for":
                        self._repeat(item.arms[0], frame)
                    else:
                        self._define_macro(item.arms[0], frame)
                except LineError as error:
                    self._report.reject(error)
                    self._excuse(item)
            else:
                pending.pop()

    def _excuse(self, item: Item) -> None:
        """Let what a failed line or block might have declared be used without complaint."""
        excused = self.symbols.excused
        if isinstance(item, Block):
            for line in item.lines():
                self._excuse(line)
            return
        head, kind = item.shape.head, item.shape.head_kind
        if kind == "DIRECTIVE" or (kind.startswith(".") and kind not in _DECLARING_NOTHING):
            excused.update(item.words)
        elif head or kind == "LABEL" or ":" in item.words:
            excused.update(
                (item.words[0], *(item.words[head : head + 1] if kind == "LABEL" else ()))
            )

    def _expanded(self, written: SourceLine, frame: Frame) -> Line:
        line = self.place(written, frame)
        if written.shape.is_template:
            line = self._substituter.expand(line)
        if written.comment:
            self.commented.setdefault(written, line)
        return line

    def _statement(self, written: SourceLine, frame: Frame) -> None:
        line = self._expanded(written, frame)
        shape, budget = line.shape, self._budget
        if budget.statements >= MAX_STATEMENTS:
            budget.foresee(1, line)
        budget.statements += 1
        if shape.has_label:
            with self._report:
                self.declarations.label(line)
        kind = shape.head_kind
        if kind == "NAME" and line.words[shape.head] in self.macros:
            self._use_macro(line, self.macros[line.words[shape.head]])
        elif kind in ("DOTTED", "NAME"):
            self.declarations.instruction(line, self.macros)
        elif kind in self._handlers:
            self._handlers[kind](line, statement_of(line))
        else:
            self.declarations.directive(line)

    def _constant(self, line: Line, statement: Statement) -> None:
        value = self.evaluator.number(line, statement.nodes[0])
        self.symbols.define(
            line, statement.names[0], value, settable=line.shape.head_kind == ".set"
        )

    def _assert(self, line: Line, statement: Statement) -> None:
        if statement.nodes and self.evaluator.number(line, statement.nodes[0]).value:
            return
        where = statement.nodes[0] if statement.nodes else line.shape.head
        message = read_string(line, statement.names[0]) if statement.names else ""
        raise FatalError(line.error("AssertionFailed", message or "the assertion fails", where))

    def _include(self, line: Line, statement: Statement) -> None:
        at = statement.names[0]
        with (
            self._includes.opened(line, at, read_string(line, at)) as source,
            self._budget.nested("includes", line),
        ):
            expansion = Expansion("include", source.name, line.location())
            self._run_file(source, Frame(line.frame.namespace, expansion))

    def _choose(self, block: Block, frame: Frame) -> list[Item]:
        for arm in block.arms:
            if arm.head.shape.head_kind == ".else":
                return arm.items
            line, statement = self._block_head(arm, frame)
            if self.evaluator.number(line, statement.nodes[0]).value:
                return arm.items
        return []

    def _block_head(self, arm: Arm, frame: Frame) -> tuple[Line, Statement]:
        line = self._expanded(arm.head, frame)
        self._budget.count_directive(line)
        return line, statement_of(line)

    def _repeat(self, arm: Arm, frame: Frame) -> None:
        line, statement = self._block_head(arm, frame)
        name = line.words[statement.names[0]]
        check_name(line, statement.names[0], name)
        values = self._range(line, statement)
        self._budget.foresee(_length(values) * (1 + self._forecast.least(arm.items)), line)
        location, declared = line.location(), line.locate(statement.names[0])
        with self._budget.nested("`.for` loops", line):
            for value in values:
                self._budget.foresee(1, line)
                self._budget.statements += 1
                counter = Equate(declared, times=[0], values=[Number(value)])
                namespace = Namespace(frame.namespace, {(None, name): counter})
                expansion = Expansion("for", f"{name} = {value}", location)
                self._run(arm.items, Frame(namespace, expansion, frame.arguments))

    def _range(self, line: Line, statement: Statement) -> range:
        start, stop, *given = (self.evaluator.integer(line, node) for node in statement.nodes)
        step = given[0] if given else 1
        if step == 0 or (stop - start) * step < 0:
            message = f"a step of {Number(step)} never gets from {Number(start)} to {Number(stop)}"
            hint = None if given else "to count down, give a negative step: `.for i = 3, -1, -1`"
            raise line.error("InvalidLiteral", message, statement.nodes[-1], hint=hint)
        return range(start, stop, step)

    def _fixed_rounds(self, head: SourceLine) -> int:
        """The rounds of a `.for` whose bounds are the same wherever it runs, or else 0."""
        line, statement = self.place(head), head.shape.statement
        if not isinstance(statement, Statement):
            return 0
        for step in (step for node in statement.nodes for step in node.steps):
            if step.rule == "NAME" and not self._is_fixed(line, step.at):
                return 0
        try:
            return _length(self._range(line, statement))
        except LineError:
            return 0

    def _is_fixed(self, line: Line, at: int) -> bool:
        """Whether a name is a constant of the file that no other definition can hide."""
        equate = self.symbols.equate(line, at)
        definition = re.compile(rf"(?i:\.equ|\.set|\.for)\s+(?:{re.escape(line.words[at])}\b|\\)")
        count = sum(len(definition.findall(source.text)) for source in self._includes.sources)
        return equate is not None and not equate.is_settable and count <= 1

    def _macro_used_by(self, line: SourceLine) -> list[Item]:
        head = line.shape.head
        # `name.\t` and `name{i}` are other words.
        if line.shape.head_kind != "NAME" or line.shape.is_template and _is_joined(line, head):
            return []
        macro = self.macros.get(line.words[head])
        return macro.items if macro else []

    def _define_macro(self, arm: Arm, frame: Frame) -> None:
        line, statement = self._block_head(arm, frame)
        at, *places = statement.names
        name = line.words[at]
        check_name(line, at, name)
        if name in self.macros:
            note = Note("it is defined here", self.macros[name].head.location())
            raise line.error("DuplicateName", f"the macro `{name}` is already defined", at, note)
        parameters = _distinct(line, places)
        self.macros[name] = Macro(line, parameters, arm.items)

    def _use_macro(self, line: Line, macro: Macro) -> None:
        head = line.shape.head
        name, given = line.words[head], self._substituter.arguments(line)
        if len(given) != len(macro.parameters):
            wanted = counted(len(macro.parameters), "argument")
            note = Note("it is defined here", macro.head.location())
            message = f"the macro `{name}` takes {wanted}, not {len(given)}"
            raise line.error("SyntaxError", message, head, note)
        self._budget.foresee(self._forecast.least(macro.items), line)
        # A macro that another one defined also sees that one's arguments.
        arguments: dict[str, Argument] = {**macro.head.frame.arguments}
        arguments.update(zip(macro.parameters, given, strict=True))
        expansion = Expansion("macro", name, line.location())
        with self._budget.nested("macros", line, "a macro that uses itself needs an `.if` to stop"):
            self._run(macro.items, Frame(Namespace(line.frame.namespace), expansion, arguments))


def _length(values: range) -> int:
    """`len`, which fails on a huge range."""
    return -((values.start - values.stop) // values.step)


def _is_joined(line: SourceLine, at: int) -> bool:
    return not line.text[line.offsets()[at] + len(line.words[at]) :][:1].isspace()


def _distinct(line: Line, places: Sequence[int]) -> list[str]:
    names: dict[str, None] = {}
    for at in places:
        if line.words[at] in names:
            raise line.error("DuplicateName", f"the parameter {line.quote(at)} is given twice", at)
        names[line.words[at]] = None
    return list(names)
