"""Expressions that have a C type: computed values, objects in memory and objects in registers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from atlasasm.engines.vector.values import DTYPES, UNSIGNED, Array, unsigned
from atlasasm.isa.c_types import CType, Member
from atlasasm.isa.types import Type
from atlasasm.tools.debug.cuda.type_rules import is_scalar, machine_type
from atlasasm.tools.debug.errors import DebugError, NoValueError
from atlasasm.tools.debug.expressions.arithmetic import LaneValues, UntypedKind
from atlasasm.tools.debug.expressions.contexts import EvalContext
from atlasasm.tools.debug.expressions.nodes import ExprNode, MemoryNode, Reference, strides_of


class OptimisedOutError(NoValueError):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is optimised out here")


class CNode(ExprNode):
    type: CType

    def part(self, member: Member, path: str) -> "CNode":
        """A member or an element at a fixed offset. `path` follows the whole's name."""
        raise DebugError(f"a {self.type.name} has no parts")

    def resolved(self, context: EvalContext) -> "CNode":
        return self

    def subscript(self, index: "CNode") -> "CNode | None":
        """`self[index]`, if C's rule does not apply."""
        return None

    def attribute(self, name: str) -> "CNode | None":
        """`self.name`, if C's rule does not apply."""
        return None


@dataclass(frozen=True)
class Computed(CNode):
    """A number or a pointer that is no object."""

    type: CType
    compute: Callable[[EvalContext], LaneValues]

    def values(self, context: EvalContext) -> LaneValues:
        return self.compute(context)


@dataclass(frozen=True)
class Fixed(CNode):
    type: CType
    bits: int

    @property
    def value(self) -> LaneValues:
        word = np.array([self.bits & Type.u64.mask], np.uint64)
        return _of_bits(word, self.type, 8 * self.type.size, 0)

    def values(self, context: EvalContext) -> LaneValues:
        return self.value


@dataclass(frozen=True)
class Chosen(CNode):
    """Stands for another node, which depends on values: `c ? a : b`."""

    type: CType
    choose: Callable[[EvalContext], CNode]

    def resolved(self, context: EvalContext) -> CNode:
        return self.choose(context).resolved(context)

    def values(self, context: EvalContext) -> LaneValues:
        return self.resolved(context).values(context)

    def part(self, member: Member, path: str) -> CNode:
        return Chosen(member.type, lambda context: self.resolved(context).part(member, path))


@dataclass(frozen=True)
class Stored(CNode, MemoryNode):
    """An object in memory. A bit-field has `bits`, from `first_bit`."""

    type: CType
    locate: Callable[[EvalContext], Reference]
    bits: int = 0
    first_bit: int = 0

    def reference(self, context: EvalContext) -> Reference:
        """A struct is an axis of bytes, and an array of no length runs to the end of its memory."""
        start, element = Reference(*self.locate(context)[:3]), self.type.element
        if self.bits:
            return start.as_vector(Type.u8, -(-(self.first_bit + self.bits) // 8))
        shape = [length or 0 for length in self.type.shape]
        if shape and not shape[0]:
            shape[0] = self.fitting(self.type.target, context)
        is_plain = is_scalar(element) and element.size <= 8
        item = machine_type(element) if is_plain else Type.u8
        axes = (*shape, *(() if is_plain else (element.size,)))
        strides = strides_of(axes, item.size)
        return start._replace(
            type=item, shape=axes, strides=strides, is_bool=element.kind == "bool"
        )

    def fitting(self, element: CType, context: EvalContext) -> int:
        """How many of these lie between its start and the end of its buffer or array."""
        start = self.locate(context)
        room = start.extent(context)[1].item(0) - start.offsets.item(0)
        return int(max(room, 0) // max(element.size, 1))

    def values(self, context: EvalContext) -> LaneValues:
        machine_type(self.type)  # it refuses all but a number or a pointer
        if not self.bits:
            return self.reference(context).load(context)
        start = Reference(*self.locate(context)[:3])
        word: Array = np.zeros(1, np.uint64)
        for index in range(min(self.reference(context).nbytes, 8)):
            byte = start._replace(offsets=start.offsets + index).load(context).data
            word = word | byte.astype(np.uint64) << 8 * index
        return _of_bits(word, self.type, self.bits, self.first_bit)

    def part(self, member: Member, path: str) -> CNode:
        moved = self.moved(member.type, lambda context: member.offset)
        return Stored(member.type, moved.locate, member.bits, member.first_bit)

    def moved(self, type_: CType, distance: Callable[[EvalContext], Array | int]) -> "Stored":
        """The object that lies so many bytes after its start."""

        def locate(context: EvalContext) -> Reference:
            start = self.locate(context)
            return start._replace(offsets=start.offsets + distance(context))

        return Stored(type_, locate)


class Word(NamedTuple):
    """`size` bytes of an object, from `first`, are the low bytes of a value.

    `source` is a register's key or a scalar parameter's name, if the value is one.
    """

    first: int
    size: int
    node: ExprNode
    source: int | str | None = None


@dataclass(frozen=True)
class Held(CNode):
    """An object that is outside memory, or the part of one that starts at `offset`.

    `name` is that of the part, and `variable` that of the whole, if it is a variable.
    """

    type: CType
    name: str
    words: Sequence[Word]
    variable: str = ""
    offset: int = 0
    bits: int = 0
    first_bit: int = 0

    @property
    def size(self) -> int:
        return -(-(self.first_bit + self.bits) // 8) if self.bits else self.type.size

    def covering(self) -> Iterator[Word]:
        """The words that hold its bytes, in order."""
        position, end = self.offset, self.offset + self.size
        while position < end:
            word = next((x for x in self.words if 0 <= position - x.first < x.size), None)
            if word is None:
                raise OptimisedOutError(self.name)
            yield word
            position = word.first + word.size

    def values(self, context: EvalContext) -> LaneValues:
        machine_type(self.type)  # it refuses all but a number or a pointer
        bits: Array = np.zeros(1, np.uint64)
        for first, size, node, _ in self.covering():
            word = unsigned(node.values(context).data).astype(np.uint64) & (1 << 8 * size) - 1
            shift = 8 * (first - self.offset)
            bits = bits | (word << shift if shift >= 0 else word >> -shift)
        return _of_bits(bits, self.type, self.bits or 8 * self.type.size, self.first_bit)

    def provenance(self, context: EvalContext) -> Array:
        whole = (x for x in self.words if (x.first, x.size) == (self.offset, self.size))
        word = next(whole, None)
        return word.node.provenance(context) if word else super().provenance(context)

    def part(self, member: Member, path: str) -> CNode:
        offset, name = self.offset + member.offset, self.name + path
        field = member.bits, member.first_bit
        return Held(member.type, name, self.words, self.variable, offset, *field)


def _of_bits(word: Array, type_: CType, bits: int, first_bit: int) -> LaneValues:
    top = word << max(64 - bits - first_bit, 0)
    field = (top.view(np.int64) if type_.kind == "signed" else top) >> max(64 - bits, 0)
    if type_.kind == "bool":
        return LaneValues(field != 0, UntypedKind.BOOL)
    machine = machine_type(type_)
    return LaneValues(field.astype(UNSIGNED[machine.size]).view(DTYPES[machine]), machine)
