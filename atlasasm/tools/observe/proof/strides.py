"""How a value differs between the blocks of a class, and what each instruction makes of that.

A lane's value in any block is its value in the representative, plus a **difference**:

- a triple of strides: exactly `strides · (block - representative)`, modulo the range of the type;
- a power of two: some multiple of that, as when the value depends on data;
- `ANY`: anything, and a pointer may even name another array.

A rule may add constraints, such as that a comparison has one result in the whole class.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from atlasasm.engines.vector.affine import as_array
from atlasasm.engines.vector.events import StepEvent
from atlasasm.engines.vector.values import Array, unsigned
from atlasasm.isa.operands import Address, Element, Indirect
from atlasasm.isa.types import Type
from atlasasm.runtime.launch import Triple
from atlasasm.tools.observe.proof.classes import UNLIMITED, Constraints, LaneIds

Difference = Triple | int
SAME: Triple = (0, 0, 0)
UNKNOWN, ANY = 1, 0


class Choice(NamedTuple):
    """A result that is one input in some lanes, and another in the others."""

    mask: Array
    chosen: Difference
    other: Difference


def wrapped(strides: Sequence[int], type_: Type) -> Triple:
    x, y, z = ((stride + type_.sign_bit & type_.mask) - type_.sign_bit for stride in strides)
    return x, y, z


def alignment(difference: Difference) -> int:
    """A power of two that divides it."""
    if isinstance(difference, int):
        return max(difference, 1)
    bits = difference[0] | difference[1] | difference[2] | 1 << 64
    return bits & -bits


def _sum(a: Difference, b: Difference) -> Difference:
    if isinstance(a, int) or isinstance(b, int):
        return min(alignment(a), alignment(b))
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


def _times(a: Difference, factor: int) -> Difference:
    if isinstance(a, int):
        return min(alignment(a) * (factor & -factor), 1 << 64) or SAME
    return a[0] * factor, a[1] * factor, a[2] * factor


class Inputs:
    """A step's inputs, in those of its lanes that have these `differences`."""

    def __init__(
        self,
        step: StepEvent,
        differences: Sequence[Difference],
        constraints: Constraints,
        indices: Array | None = None,
    ) -> None:
        self.step, self.differences = step, differences
        self._constraints, self._indices = constraints, indices
        lanes = step.group.lanes
        self.is_whole_step = indices is None
        is_whole = self.is_whole_step and lanes.count == lanes.layout.size
        self.ids: LaneIds = slice(None) if is_whole else self.part(lanes.ids)

    def part(self, flat: Array) -> Array:
        return flat if self._indices is None else flat[self._indices]

    def value(self, number: int) -> Array:
        lanes = self.step.group.lanes
        return self.part(lanes.flat(as_array(self.step.values[number], lanes)))

    def constant(self, number: int) -> int | None:
        """The input's value, if all these lanes have the same one in every block."""
        if self.differences[number] != SAME:
            return None
        value = self.step.values[number]
        if isinstance(value, np.ndarray) and value.size == 1:
            return int(value.item())
        values = self.value(number)
        return int(values[0]) if values.min() == values.max() else None

    def keep(self, strides: Triple, below: Array, above: Array) -> None:
        self._constraints.add(strides, self.ids, below, above)

    def keep_from_wrapping(self, number: int, *, is_unsigned: bool = False) -> Array:
        """Gives how far each value lies above the least of its type."""
        strides, values = self.differences[number], self.value(number)
        assert not isinstance(strides, int)
        bits = unsigned(values)
        if values.dtype.kind == "i" and not is_unsigned:
            bits = bits ^ 1 << 8 * bits.itemsize - 1
        ranks = bits.astype(np.uint64, copy=False)
        if strides != SAME:
            self.keep(strides, ranks, ~bits)
        return ranks

    def widened(self, number: int) -> Difference:
        difference = self.differences[number]
        if difference == SAME:
            return SAME
        bits = (self.step.operation.inputs[number].type or Type.u64).bits
        if isinstance(difference, int):
            return min(alignment(difference), 1 << bits)
        if bits < Type.u64.bits:
            self.keep_from_wrapping(number)
        return difference

    def keep_order(self, condition: str) -> Array:
        """Keep the result of comparing the first two inputs. Gives where the first is less."""
        a, b = (self.keep_from_wrapping(x, is_unsigned=condition.endswith("u")) for x in (0, 1))
        strides = _sum(self.differences[0], _times(self.differences[1], -1))
        assert not isinstance(strides, int)
        is_less: Array = a < b
        if condition[:2] not in ("le", "gt"):
            below, above = (
                np.where(is_less, UNLIMITED, a - b),
                np.where(is_less, ~(a - b), UNLIMITED),
            )
            self.keep(strides, below, above)
        if condition[:2] not in ("lt", "ge"):
            is_more = a > b
            below, above = (
                np.where(is_more, ~(b - a), UNLIMITED),
                np.where(is_more, UNLIMITED, b - a),
            )
            self.keep(strides, below, above)
        return is_less


def address(x: Inputs) -> Difference:
    """In bytes, of the memory operand."""
    operation = x.step.operation
    memory, parts = operation.memory, x.differences[: operation.address_inputs]
    total: Difference = SAME
    if isinstance(memory, Element):
        type_, shape = x.step.batch.declaration(memory.array)
        number, scale = len(parts), type_.size
        for index, dimension in zip(memory.indices[::-1], shape[::-1], strict=True):
            if index.source:
                number -= 1
                total = _sum(total, _times(x.widened(number), scale))
            scale *= dimension
    elif isinstance(memory, Address):
        base = parts[0] if len(parts) > bool(memory.index) else SAME
        if base == ANY or not (base == SAME or isinstance(memory, Indirect)):
            return ANY
        total = _sum(base, _times(parts[-1], memory.scale) if memory.index else SAME)
    return total if isinstance(total, int) else wrapped(total, Type.u64)


def _product(x: Inputs) -> Difference:
    a, b, *_ = x.differences
    if a == SAME == b:
        return SAME
    for number, other in enumerate((b, a)):
        if (factor := x.constant(number)) is not None:
            return _times(other, factor)
    return min(alignment(a), alignment(b))


def _shift_left(x: Inputs) -> Difference:
    count, bits = x.constant(1), 8 * x.value(0).itemsize
    return UNKNOWN if count is None else _times(x.differences[0], 1 << count % bits)


def _shift_right(x: Inputs) -> Difference:
    count, bits = x.constant(1), 8 * x.value(0).itemsize
    return UNKNOWN if count is None else _quotient(x, 1 << count % bits)


def _quotient(x: Inputs, divisor: int | None) -> Difference:
    """Of a division that rounds down."""
    strides = x.differences[0]
    if isinstance(strides, int) or not divisor or divisor < 0 or any(s % divisor for s in strides):
        return UNKNOWN
    x.keep_from_wrapping(0)
    return strides[0] // divisor, strides[1] // divisor, strides[2] // divisor


def _divide(x: Inputs) -> Difference:
    strides, values = x.differences[0], x.value(0)
    if isinstance(strides, int) or values.min() < 0:
        return UNKNOWN
    if (result := _quotient(x, x.constant(1))) != UNKNOWN:
        x.keep(strides, unsigned(values), ~unsigned(values))
    return result


def _bitwise(x: Inputs) -> Difference:
    """Blocks agree in the low bits of a value, and the other operand may treat the rest alike."""
    name, (a, b) = x.step.operation.instruction.opcode.name, x.differences
    for number, other in enumerate((b, a)):
        if x.differences[number] == SAME:
            bits = unsigned(x.value(number))
            high = -alignment(other) & (1 << 8 * bits.itemsize) - 1
            if not (bits & high).any():
                return SAME if name == "and" else other
            if name == "and" and not (~bits & high).any():
                return other
    return min(alignment(a), alignment(b))


def _choice(mask: Array, a: Difference, b: Difference) -> Difference | Choice:
    if a == b or mask.all():
        return a
    return Choice(mask, a, b) if mask.any() else b


def _select(x: Inputs) -> Difference | Choice:
    predicate, a, b = x.differences
    return _choice(x.value(0), a, b) if predicate == SAME else ANY


def _extreme(x: Inputs, *, is_min: bool) -> Difference | Choice:
    a, b = x.differences
    if isinstance(a, int) or isinstance(b, int):
        return UNKNOWN
    # At a tie either will do. Of a clamp, the side that is about to win gives the larger class.
    is_rising = a > b
    is_less = x.keep_order("lt" if is_rising else "le")
    is_less = is_less if is_rising else x.value(0) <= x.value(1)
    return _choice(is_less, a, b) if is_min else _choice(is_less, b, a)


def _compare(x: Inputs) -> Difference:
    condition = x.step.operation.instruction.condition
    assert condition
    if any(isinstance(difference, int) for difference in x.differences):
        return UNKNOWN
    x.keep_order(condition.name)
    return SAME


def _convert(x: Inputs) -> Difference:
    instruction = x.step.operation.instruction
    assert instruction.type and instruction.source_type
    is_wider = instruction.type.bits > instruction.source_type.bits
    return x.widened(0) if is_wider else x.differences[0]


_RULES: dict[str, Callable[[Inputs], Difference | Choice]] = {
    **dict.fromkeys(("mov", "bitcast"), lambda x: x.differences[0]),
    "cvt": _convert,
    "sel": _select,
    "add": lambda x: _sum(*x.differences),
    "sub": lambda x: _sum(x.differences[0], _times(x.differences[1], -1)),
    **dict.fromkeys(("neg", "not"), lambda x: _times(x.differences[0], -1)),
    "mul": _product,
    "mad": lambda x: _sum(_product(x), x.differences[2]),
    "shl": _shift_left,
    "shr": _shift_right,
    **dict.fromkeys(("div", "div.nofault"), _divide),
    **dict.fromkeys(("rem", "rem.nofault"), lambda x: UNKNOWN if _divide(x) == UNKNOWN else SAME),
    **dict.fromkeys(("and", "or", "xor"), _bitwise),
    "min": lambda x: _extreme(x, is_min=True),
    "max": lambda x: _extreme(x, is_min=False),
    **dict.fromkeys(("set", "bra.cc"), _compare),
    "lea": address,
}


def result_of(x: Inputs) -> Difference | Choice:
    """For an instruction that reads only its own lane's inputs, not all of which are `SAME`."""
    operation = x.step.operation
    instruction, rule = operation.instruction, _RULES.get(operation.instruction.opcode.name)
    if operation.derivation and ANY in x.differences:
        return ANY
    if rule is None or any(t and t.is_float for t in (instruction.type, instruction.source_type)):
        return UNKNOWN
    result = rule(x)
    if isinstance(result, int | Choice) or result == SAME:
        return result
    return wrapped(result, instruction.type or Type.u64)
