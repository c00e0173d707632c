"""A kernel and its callees, laid out as one array of code. The verifier and the engines read it."""

import bisect
from collections import ChainMap, Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from atlasasm.isa.instruction import Instruction, Leaf
from atlasasm.isa.limits import (
    MAX_CALL_DEPTH,
    MAX_RECURSIVE_FRAME_BYTES,
    NUMBERED_PREDICATES,
    NUMBERED_REGISTERS,
)
from atlasasm.isa.module import (
    Body,
    Constant,
    LocalArray,
    Module,
    ModuleVariable,
    RegisterVariable,
    SharedArray,
)
from atlasasm.isa.operands import (
    LAUNCH_SHARED,
    ConstantName,
    FunctionName,
    Label,
    Literal,
    LocalName,
    Predicate,
    Register,
    SharedName,
)
from atlasasm.isa.signature import Buffer, Signature
from atlasasm.isa.table import OPCODES
from atlasasm.support.diagnostics import Location

_Array = TypeVar("_Array", Constant, SharedArray, LocalArray)


@dataclass(frozen=True, slots=True)
class Placement:
    """Where a body's code starts, and what was added to its private indices."""

    body: Body
    start: int
    register_shift: int
    predicate_shift: int
    frame: tuple[str, ...] = ()  # the names in the image of its local arrays

    @property
    def most_frames(self) -> int:
        """How many calls of it may be open at once. One more is a `CallStackOverflow`."""
        size = sum(array.nbytes for array in self.body.local)
        return min(max(MAX_RECURSIVE_FRAME_BYTES // max(size, 1), 1), MAX_CALL_DEPTH)


@dataclass(frozen=True, eq=False)
class Image:
    """A position (`pc`) indexes `code`; lanes start at 0, and no path runs off the end.

    Private registers differ between bodies, and each array has a name of its own.
    """

    code: tuple[Instruction, ...]
    locations: tuple[Location, ...]
    targets: dict[int, int]  # where the branch or call at a position goes
    placements: tuple[Placement, ...]  # the kernel first
    signature: Signature
    constants: dict[str, Constant]
    shared: dict[str, SharedArray]
    local: dict[str, LocalArray]
    register_count: int
    predicate_count: int
    variables: dict[str, ModuleVariable]  # all of the module's, in its order

    @property
    def kernel(self) -> Body:
        return self.placements[0].body

    @property
    def is_python(self) -> bool:
        """Whether the kernel was written in Python, so that messages should use its terms."""
        return self.kernel.location.source.is_python and not self.is_cuda

    @property
    def is_cuda(self) -> bool:
        """Whether the kernel was translated from PTX."""
        return self.kernel.cuda is not None

    @property
    def is_numba(self) -> bool:
        return self.kernel.cuda is not None and self.kernel.cuda.language == "numba"

    @property
    def is_triton(self) -> bool:
        return self.kernel.cuda is not None and self.kernel.cuda.language == "triton"

    @cached_property
    def buffers(self) -> dict[str, Buffer]:
        return {buffer.name: buffer for buffer in self.signature.buffers}

    def static(self, name: str) -> Constant | ModuleVariable | None:
        """The constant buffer or the variable of this name."""
        return self.constants.get(name) or self.variables.get(name)

    def is_writable(self, name: str) -> bool:
        """Whether the kernel may store to this buffer, constant buffer or variable."""
        if name in self.buffers:
            return self.buffers[name].direction != "in"
        return name in self.variables and self.variables[name].is_writable

    @cached_property
    def _starts(self) -> list[int]:
        return [placement.start for placement in self.placements]

    def placement_at(self, pc: int) -> Placement:
        return self.placements[bisect.bisect_right(self._starts, pc) - 1]

    def spelling(self, pc: int, operand: Register | Predicate) -> str:
        """What the source around `pc` calls a register or predicate: `acc`, `w3`, `r7 (sum)`."""
        placement = self.placement_at(pc)
        is_predicate = isinstance(operand, Predicate)
        private = operand.index >= (NUMBERED_PREDICATES if is_predicate else NUMBERED_REGISTERS)
        shift = placement.predicate_shift if is_predicate else placement.register_shift
        index = operand.index - shift if private else operand.index
        variable = self._variables.get((placement.start, is_predicate, index))
        if variable is None:
            return str(operand)
        position = "" if variable.count is None else index - variable.index
        name = f"{variable.spelling or variable.name}{position}"
        return name if private else f"{operand} ({name})"

    @cached_property
    def _variables(self) -> dict[tuple[int, bool, int], RegisterVariable]:
        """The first variable that names each register, by (body's start, is predicate, index)."""
        return {
            (placement.start, variable.is_predicate, variable.index + position): variable
            for placement in self.placements
            for variable in reversed(placement.body.variables)
            for position in range(variable.count or 1)
        }


def lay_out(module: Module, kernel: Body) -> Image:
    """The image of one kernel of a well-formed module that has no externals."""
    return _ImageBuilder(_ModuleIndex(module), kernel).image()


def lay_out_kernels(module: Module) -> Iterator[Image]:
    """The image of each kernel. Each takes time only for the bodies that it calls."""
    file = _ModuleIndex(module)
    return (_ImageBuilder(file, kernel).image() for kernel in module.kernels)


class _ModuleIndex:
    def __init__(self, module: Module) -> None:
        self.functions = {body.name: body for body in module.bodies}
        self.constants = {constant.name: constant for constant in module.constants}
        self.shared = {array.name: array for array in module.shared}
        self.variables = _VariableNames(module.variables, ())


class _VariableNames:
    """Names each variable as its source does, unless that name is `taken` or another's."""

    def __init__(self, variables: Iterable[ModuleVariable], taken: Container[str]) -> None:
        self.by_name: dict[str, ModuleVariable] = {}
        self.in_image: dict[str, str] = {}  # by its name in the module
        clashes: Counter[str] = Counter()
        for variable in variables:
            name = stem = variable.shown_name
            while name in taken or name in self.by_name:
                clashes[stem] += 1
                name = f"{stem}.{1 + clashes[stem]}"
            self.by_name[name], self.in_image[variable.name] = variable, name


class _ImageBuilder:
    def __init__(self, file: _ModuleIndex, kernel: Body) -> None:
        assert kernel.signature is not None
        self._signature = kernel.signature
        self._file = file
        self._queue = [kernel]
        self._queued = {kernel.name}
        self._constants: dict[str, Constant] = {}
        self._shared: dict[str, SharedArray] = {}
        self._local: dict[str, LocalArray] = {}
        self._array_names: dict[int, str] = {}
        self._clashes: Counter[str] = Counter()
        self._taken = {buffer.name for buffer in kernel.signature.buffers}
        self._variables = file.variables
        if (named := file.variables.by_name) and any(map(named.get, own := kernel.own_names())):
            self._variables = _VariableNames(named.values(), own)

    def image(self) -> Image:
        code: list[Instruction] = []
        locations: list[Location] = []
        placements: list[Placement] = []
        registers = predicates = 0
        for array in self._queue[0].shared:
            self._add_array(array, self._shared)
        for body in self._queue:
            frame = tuple(self._add_array(array, self._local) for array in body.local)
            placement = Placement(body, len(code), registers, predicates, frame)
            placements.append(placement)
            code += self._relocated_code(placement)
            code.append(Instruction(OPCODES["exit" if body.is_kernel else "ret"]))
            locations += body.locations
            for variable in body.variables:
                if variable.is_predicate and variable.index >= NUMBERED_PREDICATES:
                    predicates += variable.count or 1
                elif not variable.is_predicate and variable.index >= NUMBERED_REGISTERS:
                    registers += variable.count or 1
        return Image(
            tuple(code),
            tuple(locations),
            _targets(placements),
            tuple(placements),
            self._signature,
            self._constants,
            self._shared,
            self._local,
            NUMBERED_REGISTERS + registers,
            NUMBERED_PREDICATES + predicates,
            self._variables.by_name,
        )

    def _relocated_code(self, placement: Placement) -> list[Instruction]:
        body = placement.body
        constants = ChainMap({each.name: each for each in body.constants}, self._file.constants)
        shared = ChainMap({array.name: array for array in body.shared}, self._file.shared)
        local = dict(zip((array.name for array in body.local), placement.frame, strict=True))

        def relocate(leaf: Leaf) -> Leaf:
            if isinstance(leaf, Register):
                if placement.register_shift and leaf.index >= NUMBERED_REGISTERS:
                    return Register(leaf.index + placement.register_shift, leaf.name)
            elif isinstance(leaf, Predicate):
                if placement.predicate_shift and leaf.index >= NUMBERED_PREDICATES:
                    return Predicate(leaf.index + placement.predicate_shift, leaf.name)
            elif isinstance(leaf, ConstantName):
                if leaf.name not in constants:
                    return ConstantName(self._variables.in_image[leaf.name])
                return ConstantName(self._add_array(constants[leaf.name], self._constants))
            elif isinstance(leaf, SharedName) and leaf != LAUNCH_SHARED:
                return SharedName(self._add_array(shared[leaf.name], self._shared))
            elif isinstance(leaf, LocalName):
                return LocalName(local[leaf.name])
            elif isinstance(leaf, FunctionName) and leaf.name not in self._queued:
                self._queued.add(leaf.name)
                self._queue.append(self._file.functions[leaf.name])
            return leaf

        is_shifted = placement.register_shift or placement.predicate_shift
        unchanged = {Literal, Label} if is_shifted else {Literal, Label, Register, Predicate}
        return [
            instruction
            if (not instruction.guard and unchanged.issuperset(map(type, instruction.operands)))
            or all(relocate(leaf) is leaf for leaf in instruction.leaves())
            else instruction.map_leaves(relocate)
            for instruction in body.instructions
        ]

    def _add_array(self, array: _Array, into: dict[str, _Array]) -> str:
        """Add an array to the image, renamed if another array has its name. Returns the name."""
        if id(array) not in self._array_names:
            name = array.name
            while name in self._taken or name in self._variables.by_name:
                self._clashes[array.name] += 1
                name = f"{array.name}.{1 + self._clashes[array.name]}"
            self._taken.add(name)
            self._array_names[id(array)] = name
            into[name] = replace(array, name=name)
        return self._array_names[id(array)]


def _targets(placements: list[Placement]) -> dict[int, int]:
    starts = {placement.body.name: placement.start for placement in placements}
    targets = {}
    for placement in placements:
        for pc, instruction in enumerate(placement.body.instructions, placement.start):
            last = instruction.operands[-1] if instruction.operands else None
            if isinstance(last, Label):
                targets[pc] = placement.start + placement.body.labels[last.name]
            elif isinstance(last, FunctionName):
                targets[pc] = starts[last.name]
    return targets
