"""What the analysis knows of a lane's registers and predicates, and how instructions change it."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from atlasasm.isa.instruction import Instruction
from atlasasm.isa.opcode import Condition
from atlasasm.isa.operands import Literal, Named, Predicate
from atlasasm.isa.types import Type
from atlasasm.runtime.indexing import AffineIndex
from atlasasm.workloads.fusion.lanes import Box, Lanes, common, hull, is_constant, wrapped

SEVERAL = Named("")  # a pointer's array, if that depends on the path to it

_OF_CONSTANTS: dict[str, Callable[[int, int], int]] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}
_OF_NATURALS: dict[str, Callable[[int, int], int]] = {
    "div": operator.floordiv,
    "rem": operator.mod,
}


class Value(NamedTuple):
    """The form is right in the low bits that the type has. A pointer's is its byte offset."""

    form: AffineIndex | None = None
    type: Type | None = None
    array: Named | None = None

    def joined(self, other: "Value") -> "Value":
        if self == other:
            return self
        return Value(array=self.array if self.array == other.array else SEVERAL)


UNKNOWN = Value()


class Outcomes(NamedTuple):
    """Boxes around the lanes in which a predicate may be true, and may be false."""

    true: Box | None
    false: Box | None

    def negated(self) -> "Outcomes":
        return Outcomes(self.false, self.true)

    def both(self, other: "Outcomes") -> "Outcomes":
        return Outcomes(common(self.true, other.true), hull(self.false, other.false))

    def either(self, other: "Outcomes") -> "Outcomes":
        return self.negated().both(other.negated()).negated()


@dataclass(slots=True)
class State:
    """Of the lanes that reach a point. It leaves out what is unknown."""

    lanes: Lanes
    registers: dict[int, Value]
    predicates: dict[int, Outcomes]

    def within(self, box: Box) -> "State":
        return State(self.lanes._replace(box=box), {**self.registers}, {**self.predicates})

    def joined(self, other: "State") -> "State":
        box, registers, predicates = hull(self.lanes.box, other.lanes.box), {}, {}
        assert box
        for index in self.registers.keys() | other.registers.keys():
            value = self.registers.get(index, UNKNOWN).joined(other.registers.get(index, UNKNOWN))
            if value.form or value.array:
                registers[index] = value
        for index in self.predicates.keys() & other.predicates.keys():
            predicates[index] = Outcomes(
                *map(hull, self.predicates[index], other.predicates[index])
            )
        return State(self.lanes._replace(box=box), registers, predicates)

    def outcomes(self, operand: object) -> Outcomes:
        box = self.lanes.box
        if isinstance(operand, Literal):
            return Outcomes(box, None) if operand.bits else Outcomes(None, box)
        assert isinstance(operand, Predicate)
        true, false = self.predicates.get(operand.index, (box, box))
        return Outcomes(common(true, box), common(false, box))

    def logic(self, instruction: Instruction) -> Outcomes:
        """The result of an instruction that writes a predicate, and is no comparison."""
        name, operands = instruction.opcode.name, instruction.operands[1:]
        if name in ("and.pred", "or.pred"):
            combine = Outcomes.both if name == "and.pred" else Outcomes.either
            return reduce(combine, map(self.outcomes, operands))
        if name in ("mov.pred", "not.pred"):
            outcomes = self.outcomes(operands[0])
            return outcomes if name == "mov.pred" else outcomes.negated()
        return Outcomes(self.lanes.box, self.lanes.box)


def compared(lanes: Lanes, condition: Condition, type_: Type, a: Value, b: Value) -> Outcomes:
    type_ = Type[f"u{type_.bits}"] if condition.is_unsigned else type_
    left, right = lanes.exact(a.form, type_), lanes.exact(b.form, type_)
    if left is None or right is None or a.array:
        return Outcomes(lanes.box, lanes.box)
    less = Outcomes(lanes.at_most(left, right, 1), lanes.at_most(right, left))
    greater = Outcomes(lanes.at_most(right, left, 1), lanes.at_most(left, right))
    name = condition.name[:2]
    strict = {"lt": less, "ge": less, "gt": greater, "le": greater}.get(name, less.either(greater))
    return strict if name in ("lt", "gt", "ne") else strict.negated()


def computed(
    lanes: Lanes, instruction: Instruction, sources: Sequence[Value]
) -> AffineIndex | None:
    """The result of an arithmetic instruction, if it is an affine integer."""
    type_, forms = instruction.type, [x.form for x in sources if x.form]
    if type_ is None or type_.is_float or len(forms) < len(sources):
        return None
    if (source := instruction.source_type) and source.bits < type_.bits:
        result = lanes.exact(forms[0], source)
    else:
        result = _result(lanes, instruction.opcode.name.removesuffix(".nofault"), type_, forms)
    return result and wrapped(result, type_)


def _result(lanes: Lanes, name: str, type_: Type, forms: list[AffineIndex]) -> AffineIndex | None:
    if name in ("mov", "mov_imm", "cvt", "bitcast"):
        return forms[0]
    if name in ("neg", "not"):
        return forms[0].times(-1).plus(AffineIndex(-(name == "not")))
    if len(forms) < 2:
        return None
    a, b, *addend = forms
    if name in ("add", "sub"):
        return a.plus(b if name == "add" else b.times(-1))
    if name in ("mul", "mad") and (is_constant(a) or is_constant(b)):
        product = a.times(b.base) if is_constant(b) else b.times(a.base)
        return reduce(AffineIndex.plus, addend, product)
    if name in ("min", "max"):
        order = compared(lanes, Condition.le, type_, Value(a), Value(b))
        return None if all(order) else a if bool(order.true) == (name == "min") else b
    return _with_constant(lanes, name, type_, a, b.base) if is_constant(b) else None


def _with_constant(
    lanes: Lanes, name: str, type_: Type, a: AffineIndex, b: int
) -> AffineIndex | None:
    if name == "shl":
        return a.times(1 << b % type_.bits)
    if name in _OF_CONSTANTS and is_constant(a):
        return AffineIndex(_OF_CONSTANTS[name](a.base, b))
    if name == "or" and b >= 0 and not any(x % (1 << b.bit_length()) for x in (a.base, *a.steps)):
        return a.plus(AffineIndex(b))  # nvcc's way to add to an aligned index
    if not (is_constant(a) and (number := lanes.exact(a, type_))):
        return None
    if name == "shr":
        return AffineIndex(number.base >> b % type_.bits)
    if name in _OF_NATURALS and number.base >= 0 and b > 0:
        return AffineIndex(_OF_NATURALS[name](number.base, b))
    return None
