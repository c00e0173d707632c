"""Reads the text that `printer.py` writes. Labels, values and variables may have any names.

A label that is `f` and a number starts a pure function.
"""

import contextlib
import functools
import re
import typing
from collections.abc import Iterator
from enum import Enum
from importlib import resources
from typing import Any, NamedTuple

from lark import Lark, Token, Tree, UnexpectedInput

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import NOWHERE, Coordinate, Variable
from atlasasm.compiler.ir.cfg import update_structure
from atlasasm.compiler.ir.nodes import Barrier, Block, Function, IRError, KernelIR, Op, Region, leaf
from atlasasm.compiler.ir.printer import BranchInfo, FunctionInfo
from atlasasm.compiler.ir.types import VOID, OtherType, ValueType, vector_of
from atlasasm.isa.types import Type
from atlasasm.runtime.abi import Argument, ArgumentKind, SourceLocation

_TERMINATORS = ("barrier", "jump", "branch", "end")
_STRUCTURE = ("region", "function", *_TERMINATORS)  # lines that are no `Op`


def parse_ir(text: str) -> KernelIR:
    """It does not verify the result."""
    try:
        tree = _grammar().parse(text + "\n")
    except UnexpectedInput as error:
        raise IRError(f"line {error.line}: cannot read column {error.column}") from None
    return _Parser(*tree.children).kernel()


@functools.cache
def _grammar() -> Lark:
    return Lark((resources.files("atlasasm.grammar") / "ir.lark").read_text(), parser="lalr")


def _type(name: str) -> ValueType:
    if not name:
        raise ValueError("a constant needs a type, as in 9:u32")
    element, _, lanes = name.partition("x")
    scalar = Type[element] if element in Type.__members__ else OtherType[element]
    return vector_of(scalar, int(lanes) if lanes else None)


@contextlib.contextmanager
def _reading(token: Token) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise IRError(f"line {token.line}: {error.args[0]!s} is unknown") from None
    except (ValueError, TypeError) as error:
        raise IRError(f"line {token.line}: {error}") from None


class _Line(NamedTuple):
    start: Token
    result: str
    name: str
    type: str
    operands: list[Any]
    items: list[Any]
    location: SourceLocation

    @classmethod
    def of(cls, tree: Any) -> "_Line":
        start, mnemonic, operands, items, location = tree.children
        name, _, type_ = (mnemonic or start).partition(".")
        *calls, pc = map(int, location[1:].split("/")) if location else [NOWHERE.pc]
        given = [operand.children for operand in operands.children], _items(items)
        return cls(start, mnemonic and start, name, type_, *given, SourceLocation(pc, tuple(calls)))


def _items(tree: Any) -> list[Any]:
    """What stands in brackets or parentheses, or else one word."""
    return [] if tree is None else tree.children if isinstance(tree, Tree) else [tree]


class _Parser:
    def __init__(self, name: Any, *parts: Any) -> None:
        self._kernel = KernelIR(str(name))
        self._directives = [part.children for part in parts if part.data == "directive"]
        bodies = [part.children for part in parts if part.data == "block"]
        self._lines: dict[str, list[_Line]] = {}
        for label, *trees in bodies:
            lines = [*map(_Line.of, trees)]
            ends = [line.name in (*_TERMINATORS, "return") for line in lines]
            if self._lines.setdefault(label[:-1], lines) is not lines:
                raise IRError(f"line {label.line}: {label[:-1]} is defined twice")
            if not any(ends) or ends != sorted(ends):
                raise IRError(
                    f"line {label.line}: {label[:-1]} must end in one jump, branch, barrier or end"
                )
        self._blocks = {label: Block() for label in self._lines}
        pure = [label for label in self._blocks if re.fullmatch(r"f\d+", label)]
        self._pure = {label: Function([self._blocks[label]]) for label in pure}
        self._values: dict[str, Op] = {}
        self._variables: dict[str, Variable] = {}
        self._variable_type: ValueType = VOID  # of a variable that has not been named before

    def kernel(self) -> KernelIR:
        kernel, hints = self._kernel, typing.get_type_hints(KernelIR)
        for name, items in self._directives:
            with _reading(name):
                setattr(kernel, name[1:], self._decode(hints[name[1:]], _items(items)))
        # A value may be used before the line that defines it.
        declared = {label: [*self._declare(label)] for label in self._blocks}
        for label, block in self._blocks.items():
            for line, op in zip(self._lines[label], declared[label], strict=True):
                with _reading(line.start):
                    if op:
                        self._define(block, op, line)
                    else:
                        self._connect(block, line)
        for region in kernel.regions if kernel.stage >= ops.Stage.LOOPS else ():
            update_structure(region)
        return kernel

    def _declare(self, label: str) -> Iterator[Op | None]:
        kernel, block = self._kernel, self._blocks[label]
        for line in self._lines[label]:
            with _reading(line.start):
                if line.name == "region":
                    after = self._decode(tuple[int, ...], line.items[1:])
                    kernel.regions.append(Region([], after=after))
                elif line.name == "function":
                    kernel.functions.append(Function([], *self._decode(FunctionInfo, line.items)))
                elif line.name not in _STRUCTURE:
                    type_ = _type(line.type) if line.type else VOID
                    block.ops.append(Op(ops.KINDS[line.name], type_, location=line.location))
                    if line.result and line.result in self._values:
                        raise ValueError(f"{line.result} is defined twice")
                    self._values[line.result] = block.ops[-1]
            yield None if line.name in _STRUCTURE else block.ops[-1]
        if not kernel.code:
            kernel.regions.append(Region([]))
        if label not in self._pure:
            kernel.code[-1].blocks.append(block)

    def _define(self, block: Block, op: Op, line: _Line) -> None:
        op.args = tuple(self._operand(*operand) for operand in line.operands)
        if op.kind is ops.PHI:
            sources = [self._blocks[label] for label in line.items[1:]]
            if len(sources) != len(op.args):
                raise ValueError("a phi names a block for each operand, as in [from b1 b2]")
            block.predecessors = block.predecessors or sources
            incoming = dict(zip(sources, op.args, strict=True))
            op.args = tuple(incoming[source] for source in block.predecessors)
        elif op.kind.attribute:
            self._variable_type = op.args[0].type if op.args else op.type
            op.attribute = self._decode(vars(Op)[op.kind.attribute].type, line.items)

    def _connect(self, block: Block, line: _Line) -> None:
        if line.name in ("region", "function"):
            return
        block.location = line.location
        if line.name == "barrier":
            block.barrier = self._decode(Barrier, line.items)._replace(location=line.location)
        elif line.name != "end":
            is_branch = line.name == "branch"
            block.condition = self._operand(*line.operands[0]) if is_branch else None
            block.successors = [self._blocks[label] for label, _ in line.operands[is_branch:]]
            info = self._decode(BranchInfo, line.items)
            block.branch_pc, block.is_likely, block.ends_short_loop = info[:3]
            block.unrolling, block.lane_offset = info[3:]

    def _operand(self, word: str, inside: Any) -> Op:
        if word.startswith("%"):
            return self._values[word]
        (name, _, type_), items = word.removeprefix("@").partition(":"), _items(inside)
        if not word.startswith("@"):
            if not 0 <= int(name, 0) <= _type(type_).mask:
                raise ValueError(f"{name} are not the bits of a {type_}")
            return leaf(ops.CONST, _type(type_), int(name, 0))
        if name in typing.get_args(ArgumentKind):
            given = [name, *[""] * (name in ("grid", "extent")), *items]
            return leaf(ops.ARGUMENT, Type.u64, self._decode(Argument, given))
        if name in tuple(Coordinate):
            return leaf(ops.COORDINATE, Type.u64, Coordinate(name))
        kind = ops.KINDS[name]
        attribute = self._decode(vars(Op)[kind.attribute].type, items) if kind.attribute else None
        return leaf(kind, _type(type_ or kind.signature.split()[-1]), attribute)

    def _decode(self, hint: Any, items: list[Any]) -> Any:
        """The value of the type `hint` whose text is `items`."""
        options = [each for each in typing.get_args(hint) if each is not type(None)]
        if typing.get_origin(hint) is tuple:
            hints = options[:1] * len(items) if Ellipsis in options else options
            return tuple(self._decode(*x) for x in zip(hints, map(_items, items), strict=True))
        if len(options) == 1:
            return self._decode(options[0], items)
        if hasattr(hint, "_fields"):
            named = dict(x.children for x in items if getattr(x, "data", "") == "field")
            named |= zip(hint._fields, items[: len(items) - len(named)], strict=False)
            if missing := [x for x in hint._fields if x not in (*named, *hint._field_defaults)]:
                raise ValueError(f"the attribute needs a {missing[0]}")
            types = typing.get_type_hints(hint)
            return hint(**{str(x): self._decode(types[x], _items(named[x])) for x in named})
        (word,) = map(str, items)
        return self._decode_word(hint, word)

    def _decode_word(self, hint: Any, word: str) -> Any:
        if hint is Variable:
            new = Variable(re.sub(r"^\$(\d+\.)?", "", word), self._variable_type)
            self._variable_type = self._variables.setdefault(word, new).type
            return self._variables[word]
        if hint is Function:
            return self._pure[word]
        if hint is ValueType:
            return _type(word)
        if isinstance(hint, type) and issubclass(hint, Enum):
            return hint[word.upper()]
        if hint in (int, bool):
            return hint(int(word, 0))
        return int(word) if word.isdecimal() and hint is not str else word
