"""The values of a Numba kernel as its source sees them: `a[i, j]`, `a.shape` and `pair[0]`."""

import functools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from atlasasm.isa.c_types import CType, Member, MemberRecord, TypeRecord
from atlasasm.runtime.errors import suggestion
from atlasasm.tools.debug.cuda import operators
from atlasasm.tools.debug.cuda import type_rules as types
from atlasasm.tools.debug.cuda.values import Chosen, CNode, Fixed, Stored
from atlasasm.tools.debug.errors import DebugError, NoValueError
from atlasasm.tools.debug.expressions.arithmetic import LaneValues
from atlasasm.tools.debug.expressions.contexts import EvalContext
from atlasasm.tools.debug.expressions.nodes import strides_of, uniform
from atlasasm.tools.observe.catalog import Catalog

_TOKEN = re.compile(r"(?<![\w.])cuda\.|\w+|\S")
_IN_C = {"cuda.": "", "and": "&&", "or": "||", "True": "true", "False": "false"}
_STEP = re.compile(r"\.\w+|\[[0-9]+\]")


def as_c(text: str) -> str:
    """Respell the little of Python that has the same meaning in C, such as `a[i, j]`."""
    opened: list[str] = []

    def respelled(token: re.Match[str]) -> str:
        word = token[0]
        if word in "([":
            opened.append(word)
        elif word in ")]":
            del opened[-1:]
        return "][" if word == "," and opened[-1:] == ["["] else _IN_C.get(word, word)

    return _TOKEN.sub(respelled, text)


def root_of(spelling: str) -> str:
    """`a`, for the parameter `a.shape[0]`."""
    return _STEP.split(spelling)[0]


@dataclass(frozen=True)
class Parts(CNode):
    """A tuple or the like, whose parts lie apart. Their keys are such as `.real` and `[0]`."""

    type: CType
    parts: Mapping[str, CNode]

    @classmethod
    def of(cls, parts: Mapping[str, CNode]) -> "Parts":
        """Each member's offset is its number."""
        names = (key[1:] if key[0] == "." else key for key in parts)
        members = tuple(MemberRecord(name, -1, number) for number, name in enumerate(names))
        record = TypeRecord("struct", "tuple", members=members)
        if "[0]" in parts:
            return cls(types.array_of(types.BYTE, len(parts)), parts)
        return cls(CType((record,)), parts)

    def part(self, member: Member, path: str) -> CNode:
        return [*self.parts.values()][member.offset]

    def values(self, context: EvalContext) -> LaneValues:
        raise DebugError("a tuple is not one number")

    def attribute(self, name: str) -> CNode | None:
        return self.parts.get(f".{name}")

    def subscript(self, index: CNode) -> CNode:
        items = [*self.parts.values()]

        def choose(context: EvalContext) -> CNode:
            if not -len(items) <= (at := uniform(index.values(context).data)) < len(items):
                raise NoValueError(f"index {at} is outside a tuple of {len(items)}")
            return items[at]

        if isinstance(index, Fixed) and index.bits < len(items):
            return items[index.bits]
        if len({item.type.name for item in items}) > 1:
            raise DebugError(f"this tuple needs a constant index below {len(items)}")
        return Chosen(items[0].type, choose)


@dataclass(frozen=True)
class StridedArray(CNode):
    """Its `type` has its lengths only once it is `resolved`."""

    type: CType
    first: Stored
    shape: Sequence[CNode]
    strides: Sequence[CNode]

    @classmethod
    def of(cls, first: Stored, shape: Sequence[CNode], strides: Sequence[CNode]) -> CNode:
        type_ = _array_type(first.type, [0] * len(shape))
        return cls(type_, first, shape, strides) if shape else first

    def values(self, context: EvalContext) -> LaneValues:
        raise DebugError("an array is not one number")

    def resolved(self, context: EvalContext) -> CNode:
        shape, strides = (
            tuple(uniform(x.values(context).data) for x in each)
            for each in (self.shape, self.strides)
        )
        if min(shape) < 0 or math.prod(shape) >> 48:
            raise NoValueError("the array holds no value yet")
        type_ = _array_type(self.first.type, shape)
        if all(shape) and strides == strides_of(shape, self.first.type.size):
            return Stored(type_, self.first.locate)
        return replace(self, type=type_)

    def part(self, member: Member, path: str) -> CNode:
        return self.subscript(Fixed(types.LONG, member.offset // max(member.type.size, 1)))

    def subscript(self, index: CNode) -> CNode:
        """A negative index counts from the end."""
        at, binary = operators.converted(types.LONG, index), operators.binary
        at = binary("+", at, binary("*", binary("<", at, Fixed(types.LONG, 0)), self.shape[0]))
        distance = binary("*", at, self.strides[0])
        first = self.first.moved(self.first.type, lambda context: distance.values(context).data)
        return self.of(first, self.shape[1:], self.strides[1:])

    def attribute(self, name: str) -> CNode:
        known = {
            "shape": _tuple_of(self.shape),
            "strides": _tuple_of(self.strides),
            "size": functools.reduce(functools.partial(operators.binary, "*"), self.shape),
            "ndim": Fixed(types.LONG, len(self.shape)),
            "itemsize": Fixed(types.LONG, self.first.type.size),
        }
        if name not in known:
            raise DebugError(f"an array has no attribute {name} here", suggestion(name, known))
        return known[name]


def joined(parts: Mapping[str, CNode], catalog: Catalog) -> CNode:
    """An argument from its parameters, by what follows its name in theirs, such as `.shape[0]`."""
    groups: dict[str, dict[str, CNode]] = {}
    for path, node in parts.items():
        if step := _STEP.match(path):
            groups.setdefault(step[0], {})[path[step.end() :]] = node
    if "" not in parts:
        return Parts.of({step: joined(each, catalog) for step, each in groups.items()})
    if ".itemsize" not in groups:
        return parts[""]
    shape, strides = ([*groups.get(step, {}).values()] for step in (".shape", ".strides"))
    return _array_at(parts[""], shape, strides, catalog)


def as_python(node: CNode, catalog: Catalog) -> CNode:
    """A variable, if the debug information has it as a struct of Numba's own."""
    members = {x.name: node.part(x, f".{x.name}") for x in node.type.members}
    if members.keys() >= {"meminfo", "data", "shape", "strides"}:
        shape, strides = (_items(members[name], catalog) for name in ("shape", "strides"))
        return _array_at(members["data"], shape, strides, catalog)
    if members and node.type.name.startswith("Tuple("):
        return _tuple_of([as_python(item, catalog) for item in members.values()])
    if len(members) > 1 and next(iter(members)).startswith("discriminator"):
        return _variant(*members.values())
    return node


def with_fields(node: CNode, pointer: CType | None) -> CNode:
    """Numba's debug information has a record as bytes. A kernel's `pointer` to it has its type."""
    if not (isinstance(node, StridedArray) and pointer and pointer.target.kind == "struct"):
        return node
    if node.first.type.kind != "array" or node.first.type.size != pointer.target.size:
        return node
    return StridedArray.of(Stored(pointer.target, node.first.locate), node.shape, node.strides)


def _variant(tag: CNode, *options: CNode) -> CNode:
    """A variable that has several types in turn. Numbers are shown in the widest."""
    are_numbers = all(types.is_number(x.type) for x in options)
    type_ = types.common_type(x.type for x in options) if are_numbers else options[-1].type

    def choose(context: EvalContext) -> CNode:
        if (number := uniform(tag.values(context).data)) >= len(options):
            raise NoValueError("the variable holds no value yet")
        option = options[number]
        is_same = not are_numbers or option.type.dtype_name == type_.dtype_name
        return option if is_same else operators.converted(type_, option)

    return Chosen(type_, choose)


def _items(node: CNode, catalog: Catalog) -> list[CNode]:
    indices = (Fixed(types.INT, index) for index in range(node.type.count or 0))
    return [operators.element(node, index, catalog) for index in indices]


def _array_at(
    pointer: CNode, shape: Sequence[CNode], strides: Sequence[CNode], catalog: Catalog
) -> CNode:
    first = operators.dereferenced(pointer, catalog)
    assert isinstance(first, Stored)
    return StridedArray.of(first, shape, strides)


def _tuple_of(items: Sequence[CNode]) -> Parts:
    return Parts.of({f"[{index}]": item for index, item in enumerate(items)})


def _array_type(element: CType, shape: Sequence[int]) -> CType:
    return functools.reduce(types.array_of, shape[::-1], element)
