"""Checks one instruction against its row of the table and the declarations around it."""

from collections import ChainMap
from collections.abc import Callable
from typing import Any, NamedTuple

from atlasasm.isa.classes import CLASS_COUNT, PAGE_BYTES, PAGE_COUNT
from atlasasm.isa.instruction import Guard, Instruction
from atlasasm.isa.limits import (
    MAX_PRINTED_VALUES,
    NUMBERED_PREDICATES,
    NUMBERED_REGISTERS,
    SHUFFLE_WIDTHS,
)
from atlasasm.isa.module import Body, Constant, Module, ModuleVariable, SharedArray
from atlasasm.isa.opcode import Condition, Role
from atlasasm.isa.operands import (
    LAUNCH_SHARED,
    SPECIALS,
    Address,
    BufferName,
    ConstantName,
    Discard,
    Element,
    FunctionName,
    Index,
    Indirect,
    IntrinsicCall,
    Label,
    Literal,
    LocalName,
    Message,
    Named,
    PhiAddress,
    Predicate,
    Register,
    ScalarName,
    SharedName,
    Special,
    array_of,
)
from atlasasm.isa.signature import Signature
from atlasasm.isa.table import OPCODES
from atlasasm.isa.types import Type
from atlasasm.isa.verify.errors import MalformedError, within
from atlasasm.isa.verify.intrinsics import read_callee
from atlasasm.isa.verify.messages import conversions_of, mismatch, suits

_ROWS = frozenset(OPCODES.values())
_SHUFFLES = frozenset(row for row in _ROWS if row.name.startswith("shfl"))
_INDEXES = (Register, Special, ScalarName)
_VARIABLE_SOURCES = (*_INDEXES, BufferName, ConstantName)
_SOURCES = (Literal, *_VARIABLE_SOURCES)
_CLASSES: dict[Role, tuple[type, ...]] = {
    Role.DESTINATION: (Register,),
    Role.OLD_VALUE: (Register, Discard),
    Role.SOURCE: _SOURCES,
    Role.CHOICE: _SOURCES,
    Role.COUNTER: (Register,),
    Role.RANGE: (Register,),
    Role.CLASS_REGISTER: (Register,),
    Role.PREDICATE_DESTINATION: (Predicate,),
    Role.PREDICATE: (Predicate, Literal),
    Role.CONSTANT: (Literal,),
    Role.BITS: (Literal,),
    Role.MEMORY: (Address, Indirect, PhiAddress, Element),
    Role.MESSAGE: (Message,),
    Role.INTRINSIC: (IntrinsicCall,),
    Role.LABEL: (Label,),
    Role.CALLEE: (Label, FunctionName),
}


# For each slot: its classes, its type, and the ids of the operands that have passed there.
_Slots = list[tuple[tuple[type, ...], Type | None, set[int]]]


class FileScope(NamedTuple):
    functions: frozenset[str]
    externals: frozenset[str]
    constants: dict[str, Constant]
    shared: dict[str, SharedArray]
    variables: dict[str, ModuleVariable]

    @classmethod
    def of(cls, module: Module) -> "FileScope":
        return cls(
            frozenset(body.name for body in module.bodies if not body.is_kernel),
            frozenset(external.name for external in module.externals),
            {constant.name: constant for constant in module.constants},
            {array.name: array for array in module.shared},
            {variable.name: variable for variable in module.variables},
        )


class BodyScope:
    """The declarations of one well-formed body, which shadow those of its file."""

    def __init__(self, file: FileScope, body: Body) -> None:
        signature = body.signature or Signature()
        self.file = file
        self.labels = body.labels
        self.sizes = frozenset(signature.sizes)
        self.parameters = {parameter.name: parameter.type for parameter in signature.parameters}
        self._buffers = {buffer.name: buffer for buffer in signature.buffers}
        self._constants = ChainMap({c.name: c for c in body.constants}, file.constants)
        self._shared = ChainMap({array.name: array for array in body.shared}, file.shared)
        self._local = {array.name: array for array in body.local}
        # By index: the name, which is None for a numbered one, and where its array ends.
        self.registers: list[str | None] = [None] * NUMBERED_REGISTERS
        self.predicates: list[str | None] = [None] * NUMBERED_PREDICATES
        self.array_ends = [NUMBERED_REGISTERS] * NUMBERED_REGISTERS
        for variable in body.variables:
            names = self.predicates if variable.is_predicate else self.registers
            if variable.index == len(names):
                names += variable.names()
                fresh = len(self.registers) - len(self.array_ends)
                self.array_ends += [len(self.registers)] * fresh

    def array(self, operand: Named) -> tuple[Type | None, int]:
        """The type and rank of a declared array. An external's type is open."""
        name = operand.name
        if isinstance(operand, BufferName) and name in self._buffers:
            return self._buffers[name].type, len(self._buffers[name].dimensions)
        if isinstance(operand, SharedName) and name in self._shared:
            return self._shared[name].type, len(self._shared[name].shape)
        if isinstance(operand, LocalName) and name in self._local:
            return self._local[name].type, len(self._local[name].shape)
        if isinstance(operand, ConstantName) and name in self._constants:
            return self._constants[name].type, 1
        if isinstance(operand, ConstantName) and (variable := self.file.variables.get(name)):
            return variable.type, len(variable.shape)
        if isinstance(operand, ConstantName) and name in self.file.externals:
            return None, 1
        raise MalformedError("UndefinedName", f"there is no declared array {name}")


class InstructionChecker:
    """Checks one body. It caches results by `id`, so the instructions must stay alive."""

    def __init__(self, scope: BodyScope) -> None:
        self._scope = scope
        self._forms: dict[tuple[int, ...], _Slots] = {}
        self._passed: dict[tuple[tuple[type, ...], Type | None], set[int]] = {}

    def check(self, instruction: Instruction) -> None:
        """Raise `MalformedError` for the first thing wrong with it."""
        if type(instruction) is not Instruction or instruction.guard is not None:
            _check_form(instruction)
            assert instruction.guard
            _check_operand(instruction.guard.predicate, (Predicate,), None, self._scope)
        opcode, operands = instruction.opcode, instruction.operands
        form = (
            id(opcode),
            id(instruction.type),
            id(instruction.source_type),
            id(instruction.condition),
            id(instruction.order),
            id(instruction.scope),
        )
        slots = self._forms.get(form)
        if slots is None or type(operands) is not tuple or len(operands) != len(slots):
            _check_form(instruction)
            slots = self._forms[form] = self._slots_of(instruction)
        for (classes, type_, passed), operand in zip(slots, operands, strict=False):
            if id(operand) not in passed:
                _check_operand(operand, classes, type_, self._scope)
                passed.add(id(operand))
        if opcode.category == "reduction":
            _check_range(instruction, self._scope)
        elif opcode.category == "memory" and not opcode.takes_any_memory:
            _check_address_space(instruction)
        elif opcode in _SHUFFLES:
            _check_width(instruction)

    def _slots_of(self, instruction: Instruction) -> _Slots:
        needs = [
            (
                _CLASSES[slot.role],
                Type.u64 if slot.role is Role.BITS else instruction.slot_type(slot),
            )
            for slot in instruction.opcode.slots
        ]
        return [(*need, self._passed.setdefault(need, set())) for need in needs]


def _check_address_space(instruction: Instruction) -> None:
    """What `ldg`, `stg`, `lds` and `sts` cannot reach."""
    name, memory = instruction.opcode.name, instruction.memory
    assert memory is not None
    array = array_of(memory)
    if isinstance(memory, Indirect):
        message = f"{name} cannot go through a pointer: use ld or st"
    elif isinstance(array, LocalName):
        message = f"{array} is a local array, which {name} cannot reach: use ld or st"
    elif isinstance(array, SharedName) and name in ("ldg", "stg"):
        message = f"{array} is a shared array, which {name} cannot reach: use lds or sts"
    else:
        return
    raise MalformedError("InvalidOperand", message)


def _check_width(shuffle: Instruction) -> None:
    _, _, _, width, _ = shuffle.operands
    if isinstance(width, Literal) and width.bits not in SHUFFLE_WIDTHS:
        message = f"a shuffle's width is a power of two up to 32, not {width.bits}"
        raise MalformedError("InvalidLiteral", message)


def _check_form(instruction: Instruction) -> None:
    """The opcode, the suffixes and the number of operands."""
    if type(instruction) is not Instruction or instruction.opcode not in _ROWS:
        raise MalformedError("InvalidInstruction", "this is no instruction of the table")
    opcode, type_, source_type = instruction.opcode, instruction.type, instruction.source_type
    condition, guard = instruction.condition, instruction.guard
    if type_ not in (opcode.types or (None,)):
        problem = f"cannot have the type {type_}"
    elif source_type not in (opcode.source_types or (None,)):
        problem = f"cannot have the source type {source_type}"
    elif opcode.name == "bitcast" and type_ and source_type and type_.bits != source_type.bits:
        problem = f"needs types of equal width, not {type_} and {source_type}"
    elif not (isinstance(condition, Condition) if opcode.conditional else condition is None):
        problem = "needs a condition" if opcode.conditional else "takes no condition"
    elif condition and type_ and type_.is_float and condition.is_unsigned:
        problem = f"cannot compare {type_} by {condition.name}, which is for integers"
    elif instruction.order not in (None, *opcode.orders):
        problem = "cannot have this memory order"
    elif instruction.scope not in (None, *opcode.scopes(instruction.order)):
        problem = "cannot have this scope"
    elif guard is not None and not (opcode.guarded and type(guard) is Guard):
        problem = "cannot have this guard"
    elif type(instruction.operands) is not tuple or len(instruction.operands) != len(opcode.slots):
        problem = f"takes {len(opcode.slots)} operands"
    else:
        return
    raise MalformedError("InvalidInstruction", f"{opcode.mnemonic} {problem}")


def _check_range(instruction: Instruction, scope: BodyScope) -> None:
    _, first, count = instruction.operands
    assert isinstance(first, Register) and isinstance(count, Literal)
    if first.index + count.bits > scope.array_ends[first.index]:
        end = "the end of its array" if first.name else "r255"
        raise MalformedError("InvalidRegister", f"{count.bits} registers from {first} pass {end}")


def _check_operand(
    operand: object, classes: tuple[type, ...], type_: Type | None, scope: BodyScope
) -> None:
    """`type_` is what it is read as: None for a predicate, a label, an index or `lea`'s address."""
    if type(operand) not in classes:
        wanted = " or ".join(class_.__name__ for class_ in classes)
        message = f"this operand must be a {wanted}, not a {type(operand).__name__}"
        raise MalformedError("InvalidOperand", message)
    if check := _CHECKS.get(type(operand)):
        check(operand, type_, scope)


def _register(operand: Register, _: Type | None, scope: BodyScope) -> None:
    if not _is_declared(operand, scope.registers):
        raise MalformedError("InvalidRegister", f"there is no register {operand}")


def _predicate(operand: Predicate, _: Type | None, scope: BodyScope) -> None:
    if not _is_declared(operand, scope.predicates):
        raise MalformedError("InvalidPredicate", f"there is no predicate {operand}")


def _is_declared(operand: Register | Predicate, names: list[str | None]) -> bool:
    index = operand.index
    return type(index) is int and 0 <= index < len(names) and names[index] == operand.name


def _literal(operand: Literal, type_: Type | None, _: BodyScope) -> None:
    if not within(operand.bits, 0, type_.mask if type_ else 1):
        raise MalformedError("InvalidLiteral", f"a literal does not fit {type_ or 'a predicate'}")


def _special(operand: Special, type_: Type | None, _: BodyScope) -> None:
    if operand.name not in SPECIALS:
        raise MalformedError("UndefinedName", f"there is no special operand {operand}")
    _check_integer(operand, type_)


def _check_integer(operand: Special | ScalarName, type_: Type | None) -> None:
    if type_ and type_.is_float:
        raise MalformedError("TypeMismatch", f"{operand} is an integer, but is read as {type_}")


def _scalar(operand: ScalarName, type_: Type | None, scope: BodyScope) -> None:
    if operand.name in scope.sizes:
        _check_integer(operand, type_)
        return
    declared = scope.parameters.get(operand.name)
    if declared is None:
        raise MalformedError("UndefinedName", f"there is no parameter or size {operand}")
    if declared is not type_ and (type_ or declared.is_float):
        message = f"{operand} is {declared}, but is read as {type_ or 'an integer index'}"
        raise MalformedError("TypeMismatch", message)


def _handle(operand: BufferName | ConstantName, type_: Type | None, scope: BodyScope) -> None:
    scope.array(operand)
    if type_ is not Type.u64:
        message = f"{operand} stands for its u64 handle, but is read as {type_}"
        raise MalformedError("TypeMismatch", message)


def _shared(operand: SharedName, _: Type | None, scope: BodyScope) -> None:
    if operand != LAUNCH_SHARED:
        scope.array(operand)


def _local(operand: LocalName, _: Type | None, scope: BodyScope) -> None:
    scope.array(operand)


def _label(operand: Label, _: Type | None, scope: BodyScope) -> None:
    if operand.name not in scope.labels:
        raise MalformedError("UndefinedLabel", f"there is no label @{operand} in this body")


def _function(operand: FunctionName, _: Type | None, scope: BodyScope) -> None:
    if operand.name not in scope.file.functions and operand.name not in scope.file.externals:
        raise MalformedError("UndefinedLabel", f"there is no function {operand}")


def _address(address: Address, _: Type | None, scope: BodyScope) -> None:
    _check_operand(address.base, (*_SOURCES, SharedName, LocalName), Type.u64, scope)
    if address.index is not None:
        _check_operand(address.index, _VARIABLE_SOURCES, Type.u64, scope)
    elif address.scale != 1:
        raise MalformedError("InvalidOperand", "an address has a scale but no index")
    if not all(within(part, 0, Type.u64.mask) for part in (address.scale, address.displacement)):
        raise MalformedError("InvalidLiteral", "a scale or displacement does not fit 64 bits")


def _indirect(address: Indirect, type_: Type | None, scope: BodyScope) -> None:
    _check_operand(address.base, (Register, ScalarName), Type.u64, scope)
    if isinstance(address.base, ScalarName) and address.base.name in scope.sizes:
        raise MalformedError("InvalidOperand", f"{address.base} is a size, not a pointer")
    _address(address, type_, scope)


def _phi_address(address: PhiAddress, _type: Type | None, _scope: BodyScope) -> None:
    if not within(address.class_, 0, CLASS_COUNT - 1):
        raise MalformedError("InvalidClassIndex", f"a class must be in 0..{CLASS_COUNT - 1}")
    if not (within(address.page, 0, PAGE_COUNT - 1) and within(address.byte, 0, PAGE_BYTES - 1)):
        message = f"a page must be in 0..{PAGE_COUNT - 1}, and a byte in 0..{PAGE_BYTES - 1}"
        raise MalformedError("InvalidBoundaryCoordinates", message)


def _element(element: Element, type_: Type | None, scope: BodyScope) -> None:
    array = element.array
    _check_operand(array, (BufferName, ConstantName, SharedName, LocalName), Type.u64, scope)
    declared, rank = scope.array(array)
    if type_ and declared not in (None, type_):
        message = f"the elements of {array} are {declared}, but this access is {type_}"
        raise MalformedError("TypeMismatch", message)
    if type(element.indices) is not tuple or len(element.indices) != rank:
        raise MalformedError("InvalidOperand", f"{array} takes one index a dimension, so {rank}")
    for index in element.indices:
        _check_operand(index, (Index,), None, scope)


def _index(index: Index, _: Type | None, scope: BodyScope) -> None:
    if index.source is not None:
        _check_operand(index.source, _INDEXES, None, scope)
    if not within(index.offset, -Type.u64.mask, Type.u64.mask):
        raise MalformedError("InvalidLiteral", "the constant of an index does not fit 64 bits")


def _message(message: Message, _: Type | None, scope: BodyScope) -> None:
    text, values = message.text, message.values
    if type(text) is not str or type(values) is not tuple:
        raise MalformedError("InvalidOperand", "print takes a format and a tuple of values")
    try:
        text.encode()
        wanted = conversions_of(text)
    except ValueError as error:
        raise MalformedError("InvalidOperand", f"the format is invalid: {error}") from None
    if len(values) > MAX_PRINTED_VALUES:
        raise MalformedError("LimitExceeded", f"print takes at most {MAX_PRINTED_VALUES} values")
    if len(values) != len(wanted):
        problem = f"the format has {len(wanted)} conversions for {len(values)} values"
        raise MalformedError("InvalidOperand", problem)
    for value, conversion in zip(values, wanted, strict=True):
        type_ = None if type(value) is Predicate else Type.u64
        if type(value) is ScalarName:
            type_ = scope.parameters.get(value.name, Type.u64)
        _check_operand(value, (Predicate, *_INDEXES), type_, scope)
        # Type analysis finds the type of a register.
        if type(value) is not Register and not suits(conversion, type_):
            problem, _hint = mismatch(conversion, str(value), type_)
            raise MalformedError("TypeMismatch", problem)


def _intrinsic_call(call: IntrinsicCall, _: Type | None, scope: BodyScope) -> None:
    try:
        is_canonical = read_callee(call.callee) == (call.name, call.types)
    except ValueError as error:
        raise MalformedError("InvalidOperand", str(error)) from None
    if not is_canonical or len(call.arguments) != len(call.types):
        raise MalformedError("InvalidOperand", "an intrinsic takes one argument for each type")
    for argument, type_ in zip(call.arguments, call.types, strict=True):
        _check_operand(argument, (Register, Literal), type_, scope)


_CHECKS: dict[type, Callable[[Any, Type | None, BodyScope], None]] = {
    Register: _register,
    Predicate: _predicate,
    Literal: _literal,
    Special: _special,
    ScalarName: _scalar,
    BufferName: _handle,
    ConstantName: _handle,
    SharedName: _shared,
    LocalName: _local,
    Label: _label,
    FunctionName: _function,
    Address: _address,
    Indirect: _indirect,
    Message: _message,
    IntrinsicCall: _intrinsic_call,
    PhiAddress: _phi_address,
    Element: _element,
    Index: _index,
}
