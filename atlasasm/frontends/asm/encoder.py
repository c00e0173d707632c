"""The second pass: encoding a line as an `Instruction`, once every name is declared.

Most operands recur, so they are cached by their words. One without names stays cached for the whole
file, and one with names until the scope changes.
"""

from collections import defaultdict
from typing import NamedTuple, cast

from atlasasm.frontends.asm import hints
from atlasasm.frontends.asm.errors import LineError, counted, one_of
from atlasasm.frontends.asm.evaluator import Evaluator, Term, numbered_predicate
from atlasasm.frontends.asm.intrinsic_calls import read_call
from atlasasm.frontends.asm.lexer import Words, kind_of
from atlasasm.frontends.asm.lines import Line
from atlasasm.frontends.asm.messages import read_message
from atlasasm.frontends.asm.mnemonics import InstructionForm, find_form, unknown_mnemonic
from atlasasm.frontends.asm.operands import AddressReader, OperandReader, OperandSpec
from atlasasm.frontends.asm.parser import MEMORY_RULES, Node
from atlasasm.frontends.asm.report import Report
from atlasasm.frontends.asm.scopes import SourceSymbol
from atlasasm.frontends.asm.syntax import statement_of
from atlasasm.isa.instruction import Guard, Instruction
from atlasasm.isa.limits import NUMBERED_REGISTERS, SHUFFLE_WIDTHS
from atlasasm.isa.opcode import Role
from atlasasm.isa.operands import (
    Indirect,
    Literal,
    LocalName,
    Memory,
    Operand,
    Predicate,
    Register,
    SharedName,
    array_of,
)
from atlasasm.isa.table import OPCODES

_OperandCache = dict[Words, Operand]
# With a register as its operand, `unity.test` is the table's row `unity.class`.
_UNITY_TEST = OPCODES["unity.test"]
_PRINT, _INTRINSIC = OPCODES["print"], OPCODES["intrinsic"]


class _OperandPlan(NamedTuple):
    """How to read the operands of one mnemonic."""

    form: InstructionForm
    specs: tuple[OperandSpec, ...]
    known: tuple[_OperandCache, ...]  # for each slot, the operands that have been read
    is_checked: bool  # whether its operands must also agree with each other


class Encoder:
    def __init__(
        self, evaluator: Evaluator, operands: OperandReader, macros: list[str], report: Report
    ) -> None:
        self._evaluator = evaluator
        self._symbols = evaluator.symbols
        self._operands = operands
        self._addresses = AddressReader(evaluator, operands, report)
        self._macros = macros
        self._report = report
        self._plans: dict[str, _OperandPlan] = {}
        self._known: defaultdict[OperandSpec, _OperandCache] = defaultdict(dict)
        self._named: list[tuple[_OperandCache, Words]] = []  # cached only for the present scope
        self._scope: object = None

    def encode(self, line: Line) -> Instruction:
        if self._report.error_count:
            self._report.skip_if_failing(line.written)
        words = line.words
        plan = self._plans.get(words[line.pattern.head]) or self._new_plan(line)
        nodes = statement_of(line).nodes
        if plan.form.opcode is _PRINT:
            return Instruction(_PRINT, (read_message(line, nodes, self._evaluator),))
        if plan.form.opcode is _INTRINSIC:
            return Instruction(_INTRINSIC, read_call(line, nodes, self._operands), plan.form.type)
        omitted = () if len(nodes) == len(plan.specs) else _defaults(line, plan.form, nodes)
        # The words of an expanded line may each come from another scope.
        context = line if line.origins else (line.frame.namespace, line.body, line.time)
        if context != self._scope:
            self._enter(context)
        if plan.form.opcode is _UNITY_TEST and self._is_register(line, nodes[1]):
            plan = self._plan(InstructionForm(OPCODES["unity.class"]))
        (opcode, type_, source_type, condition, guard_text, order, scope) = plan.form
        _, specs, known, is_checked = plan
        operands = []
        for slot, node in enumerate(nodes):
            operand = known[slot].get(words[node.start : node.stop]) or self._read(
                line, node, specs[slot], known[slot]
            )
            if operand:
                operands.append(operand)
        guard = self._guard(line, guard_text) if guard_text else None
        if len(operands) < len(nodes):
            raise LineError()
        instruction = Instruction(
            opcode, tuple(operands) + omitted, type_, source_type, condition, guard, order, scope
        )
        if is_checked:
            self._check(line, instruction, nodes)
        return instruction

    def _enter(self, scope: object) -> None:
        for known, words in self._named:
            del known[words]
        self._named.clear()
        self._scope = scope

    def _new_plan(self, line: Line) -> _OperandPlan:
        head = line.pattern.head
        word = line.words[head]
        form = find_form(word)
        if form is None:
            may_be_declared = word in self._symbols.maybe_declared
            raise LineError() if may_be_declared else unknown_mnemonic(line, head, self._macros)
        self._plans[word] = self._plan(form)
        return self._plans[word]

    def _plan(self, form: InstructionForm) -> _OperandPlan:
        opcode = form.opcode
        blank = Instruction(opcode, (), form.type, form.source_type)
        specs = tuple(
            # PTX writes the mask of all lanes as -1.
            OperandSpec(s.role, blank.slot_type(s), opcode.either_sign or s.name == "mask")
            for s in opcode.slots
        )
        is_checked = opcode.category == "reduction" or opcode.name.startswith("shfl")
        is_checked |= opcode.category == "memory" and not opcode.takes_any_memory
        return _OperandPlan(form, specs, tuple(self._known[spec] for spec in specs), is_checked)

    def _is_register(self, line: Line, node: Node) -> bool:
        return node.rule == "expression" and isinstance(self._evaluator.value(line, node), Term)

    def _read(
        self, line: Line, node: Node, spec: OperandSpec, known: _OperandCache
    ) -> Operand | None:
        """Read and cache an operand. An error gives None, so that the others are still checked."""
        warnings = self._report.warning_count
        try:
            if node.rule in MEMORY_RULES and spec.role is Role.MEMORY:
                operand: Operand = self._addresses.read(line, node, spec.type)
            else:
                operand = self._operands.read(line, node, spec)
        except LineError as error:
            self._report.reject(error)
            return None
        if self._report.warning_count == warnings and not (node.has_names and line.origins):
            words = line.words[node.start : node.stop]
            known[words] = operand
            if node.has_names:
                self._named.append((known, words))
        return operand

    def _guard(self, line: Line, text: str) -> Guard:
        head, name = line.pattern.head, text.removeprefix("!")
        if kind_of(name) == "PREDICATE":
            found = numbered_predicate(line, head, name)
        elif (found := self._symbols.find(line, head, name)) is None:  # type: ignore[assignment]
            advice = hints.guard(line.words[head])
            raise self._symbols.undefined(line, head, name, advice=advice)
        if isinstance(found, SourceSymbol) and found.operand is None:
            raise LineError()
        if not (isinstance(found, SourceSymbol) and isinstance(found.operand, Predicate)):
            raise line.error("InvalidPredicate", f"`{name}` is not a predicate", head)
        return Guard(found.operand, negated=name != text)

    def _check(self, line: Line, instruction: Instruction, nodes: tuple[Node, ...]) -> None:
        if instruction.category == "memory":
            _check_address_space(line, instruction, nodes)
        elif instruction.category == "reduction":
            self._check_range(line, instruction, nodes)
        else:
            _check_width(line, instruction, nodes)

    def _check_range(self, line: Line, instruction: Instruction, nodes: tuple[Node, ...]) -> None:
        _, first, count = instruction.operands
        term = self._evaluator.value(line, nodes[1])
        assert isinstance(first, Register) and isinstance(count, Literal) and isinstance(term, Term)
        end = self._evaluator.symbol(line, term).array_end or NUMBERED_REGISTERS
        if first.index + count.bits > end:
            last = "the end of its array" if first.name else f"r{end - 1}"
            message = f"{count.bits} registers from {line.quote(nodes[1])} run past {last}"
            raise line.error("InvalidRegister", message, nodes[2])


def _check_address_space(line: Line, instruction: Instruction, nodes: tuple[Node, ...]) -> None:
    name = instruction.opcode.name
    verb, slot = name[:2], int(name[0] == "l")
    memory = cast("Memory", instruction.operands[slot])
    array = array_of(memory)
    if isinstance(memory, Indirect):
        message = f"`{name}` cannot go through a pointer"
    elif isinstance(array, LocalName):
        message = f"`{array}` is a local array, which `{name}` cannot reach"
    elif isinstance(array, SharedName) and name in ("ldg", "stg"):
        message, verb = f"`{array}` is a shared array, which `{name}` cannot reach", f"{verb}s"
    else:
        return
    raise line.error("InvalidOperand", message, nodes[slot], hint=f"use `{verb}`")


def _check_width(line: Line, shuffle: Instruction, nodes: tuple[Node, ...]) -> None:
    _, _, _, width, _ = shuffle.operands
    if isinstance(width, Literal) and width.bits not in SHUFFLE_WIDTHS:
        message = f"a shuffle's width is {one_of(SHUFFLE_WIDTHS)}, not {width.bits}"
        hint = "the width is a number of lanes, as in CUDA C++, and the mask follows it"
        raise line.error("InvalidLiteral", message, nodes[3], hint=hint)


def _defaults(line: Line, form: InstructionForm, nodes: tuple[Node, ...]) -> tuple[Literal, ...]:
    """The operands that the line leaves out."""
    slots = form.opcode.slots
    if not form.opcode.fewest_operands <= len(nodes) <= len(slots):
        raise _wrong_count(line, form, nodes)
    return tuple(Literal(slot.default) for slot in slots[len(nodes) :] if slot.default is not None)


def _wrong_count(line: Line, form: InstructionForm, nodes: tuple[Node, ...]) -> LineError:
    head, wanted = line.pattern.head, len(form.opcode.slots)
    fewest, count = form.opcode.fewest_operands, counted(wanted, "operand")
    if fewest < wanted:
        count = f"{fewest} {'or' if wanted - fewest == 1 else 'to'} {wanted} operands"
    message = f"{line.quote(head)} takes {count}, not {len(nodes)}"
    if len(nodes) > wanted:
        where, hint = range(nodes[wanted].start, nodes[-1].stop), None
        if form.opcode.guarded:
            hint = hints.guard(line.words[head])
    else:
        where, hint = range(head, len(line.words)), hints.comment(line.written.comment)
    return line.error("SyntaxError", message, where, hint=hint or f"the form is {form.usage()}")
