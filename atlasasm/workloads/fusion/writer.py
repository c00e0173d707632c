"""Writes the fused kernel: each stage's code in turn, with registers and labels of its own."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from atlasasm.isa.instruction import Instruction, Leaf
from atlasasm.isa.module import Module
from atlasasm.isa.opcode import Condition, Effect
from atlasasm.isa.operands import (
    PRESET_REGISTERS,
    Address,
    BufferName,
    ConstantName,
    Element,
    FunctionName,
    Indirect,
    Label,
    Literal,
    LocalName,
    Memory,
    Operand,
    Predicate,
    Register,
    ScalarName,
    SharedName,
    Source,
    Special,
)
from atlasasm.isa.table import OPCODES
from atlasasm.isa.types import Type
from atlasasm.stream.abstract_execution import Point
from atlasasm.workloads.fusion.coordinates import Coordinates, make
from atlasasm.workloads.fusion.declarations import Declarations, legal_name
from atlasasm.workloads.fusion.flow import END, Access, LaneIndex
from atlasasm.workloads.fusion.launches import FusedLaunch
from atlasasm.workloads.fusion.listing import Line, Listing
from atlasasm.workloads.fusion.pointers import pointer_results
from atlasasm.workloads.fusion.stages import Stage
from atlasasm.workloads.fusion.storage import Storage, Use

_MOST_NAMED_STAGES = 4


def write_module(
    stages: Sequence[Stage], launch: FusedLaunch, storages: Sequence[Storage]
) -> tuple[Module, dict[str, Any]]:
    """The kernel, and the arguments of its call as `make_task` takes them."""
    names = [stage.name.partition(".")[0] for stage in stages if not stage.phase]
    name = legal_name("_".join(names[:_MOST_NAMED_STAGES]))
    declarations, listing = Declarations(name, storages), Listing()
    for number, stage in enumerate(stages, 1):
        _StageWriter(number, stage, launch, declarations, listing).write()
    # Only a stage with shared memory can excuse a race there.
    placements = (x for s in stages if s.cooperation for x in s.task.checked.image.placements)
    body = replace(
        listing.body(name, stages[0].task.checked.image.kernel.location),
        signature=declarations.signature(launch),
        exported=True,
        constants=tuple(declarations.constants.values()),
        shared=tuple(declarations.shared),
        local=tuple(declarations.local),
        nowarn=frozenset[str]().union(*(x.body.nowarn for x in placements)),
    )
    return Module((body,)), declarations.arguments


def _bits(value: int) -> int:
    return value & Type.u64.mask


def _with_memory(instruction: Instruction, memory: Memory) -> Instruction:
    """`ld` and `st` reach any array."""
    name = {"ldg": "ld", "lds": "ld", "stg": "st", "sts": "st"}.get(instruction.opcode.name)
    operands = tuple(memory if isinstance(x, Memory) else x for x in instruction.operands)
    return replace(instruction, opcode=OPCODES[name or instruction.opcode.name], operands=operands)


class _StageWriter:
    def __init__(
        self,
        number: int,
        stage: Stage,
        launch: FusedLaunch,
        declarations: Declarations,
        listing: Listing,
    ) -> None:
        self._number, self._stage, self._launch = number, stage, launch
        self._declarations, self._listing = declarations, listing
        self._image = image = stage.task.checked.image
        self._coordinates = Coordinates(stage, launch, declarations, listing)
        self._first = listing.new_registers(max(image.register_count, image.predicate_count))
        self._places = {point: place for place, point in enumerate(stage.flow.code)}
        # A task's pointers start at their buffers.
        self._offsets = {x.offset for x in image.kernel.cuda.arguments} if image.kernel.cuda else ()
        self._pointers = pointer_results(stage.task.checked) or ()
        self._lines: list[Line | Label] = []
        self._pc = 0

    def write(self) -> None:
        self._skip_other_lanes()
        self._set_presets()
        for point, following in itertools.pairwise([*self._stage.flow.code, END]):
            self._pc, instruction = point[-1], self._stage.flow.code[point]
            self._lines.append(self._label(point))
            if instruction.is_control_flow:
                onward = self._branch(point, instruction)
            else:
                self._instruction(point, instruction)
                onward = (*point[:-1], self._pc + 1)
            if onward not in (None, following):
                self._emit(Instruction(OPCODES["bra"], (self._label(onward),)))
        prologue = (Line(x, self._image.locations[0]) for x in self._coordinates.prologue)
        self._listing.lines += *prologue, *self._lines, self._label(END)

    def _label(self, point: Point) -> Label:
        return Label(f"stage{self._number}.{self._places.get(point, 'end')}")

    def _emit(self, instruction: Instruction, message: str | None = None) -> None:
        self._lines.append(Line(instruction, self._image.locations[self._pc], message))

    def _new(self, name: str, *operands: Operand, source: Type | None = None) -> Register:
        result = Register(self._listing.new_registers())
        self._emit(make(name, Type.u64, result, *operands, source=source))
        return result

    def _skip_other_lanes(self) -> None:
        coordinates, extent = self._coordinates, self._launch.extent
        counts = [math.prod(extent)] if coordinates.is_flattened else extent
        for axis, own, count in zip("xyz", self._stage.extent, counts, strict=False):
            if own < count:
                sides = coordinates.position(axis), coordinates.count(own, "end")
                test = make("bra.cc", Type.u64, *sides, self._label(END))
                self._emit(replace(test, condition=Condition.ge))

    def _set_presets(self) -> None:
        reads = (x.operand for each in self._stage.flow.code.values() for x in each.reads())
        numbers = {x.index for x in reads if isinstance(x, Register)}
        for index, (special, type_) in PRESET_REGISTERS.items():
            if index in numbers:
                value = self._source(special, type_)
                self._emit(make("mov", type_, Register(self._first + index), value))

    def _source(self, source: Special | ScalarName, type_: Type) -> Source:
        coordinates, declarations = self._coordinates, self._declarations
        if isinstance(source, Special):
            return coordinates.narrowed(coordinates.special(source.name), type_)
        if source.name in self._offsets:
            return coordinates.compute("mov", Literal(0))
        scalar = ScalarName(declarations.scalar(self._stage, source.name))
        was_size = source.name in self._image.signature.sizes
        is_typed = was_size and scalar.name not in declarations.sizes
        return coordinates.narrowed(scalar, type_) if is_typed else scalar

    def _leaf(self, leaf: Leaf) -> Any:
        match leaf:
            case Register(index) | Predicate(index):
                return type(leaf)(self._first + index)
            case Special() | ScalarName():
                return self._source(leaf, Type.u64)
            case ConstantName() | SharedName() | LocalName():
                return self._declarations.array(self._stage, leaf)
            case BufferName(name):
                _, storage = self._declarations.uses[self._stage, name]
                buffer = self._declarations.buffers.get(storage)
                return BufferName(buffer.name) if buffer else self._declarations.windows[storage]
        return leaf

    def _renamed(self, instruction: Instruction) -> Instruction:
        renamed = instruction.map_leaves(self._leaf)
        operands = zip(
            instruction.opcode.slots, instruction.operands, renamed.operands, strict=True
        )
        typed = (
            self._source(old, instruction.slot_type(slot) or Type.u64)
            if isinstance(old, Special | ScalarName)
            else new
            for slot, old, new in operands
        )
        return replace(renamed, operands=tuple(typed))

    def _branch(self, point: Point, branch: Instruction) -> Point | None:
        """Returns where lanes go on. A test that all lanes answer alike is left out."""
        flow, name = self._stage.flow, branch.opcode.name
        taken, untaken = flow.taken.get(point), flow.untaken.get(point)
        if taken is None:
            return untaken
        if name == "trap":
            placement = self._image.placement_at(self._pc)
            trap = self._renamed(branch if untaken else replace(branch, guard=None))
            self._emit(trap, placement.body.messages.get(self._pc - placement.start))
        elif untaken:
            renamed, opcode = self._renamed(branch), branch.opcode
            operands = *renamed.operands[:-1], self._label(taken)
            opcode = OPCODES["bra"] if name in ("exit", "ret") else opcode
            self._emit(replace(renamed, opcode=opcode, operands=operands))
        elif name == "loop":
            counter = self._leaf(branch.operands[0])
            self._emit(make("sub", Type.u32, counter, counter, Literal(1)))
        elif name == "call" and isinstance(branch.operands[0], FunctionName):
            self._clear_frame(taken[-1])
        return untaken or (None if name == "trap" else taken)

    def _clear_frame(self, pc: int) -> None:
        for name in self._image.placement_at(pc).frame:
            array, base = self._image.local[name], self._leaf(LocalName(name))
            for offset in range(0, array.nbytes, array.type.size):
                self._emit(make("st", array.type, Address(base, None, 1, offset), Literal(0)))

    def _instruction(self, point: Point, instruction: Instruction) -> None:
        flow = self._stage.flow
        index = flow.lane_indices.get(point)
        if access := flow.accesses.get(point):
            self._access(access)
        elif index and not self._coordinates.keeps_blocks and self._pc not in self._pointers:
            self._lane_index(instruction, index)
        else:
            self._emit(self._renamed(instruction))

    def _lane_index(self, instruction: Instruction, index: LaneIndex) -> None:
        """From `%global`: a compiler cannot see the stride in a quotient and a remainder."""
        assert instruction.type
        total: Source = Literal(_bits(index.base))
        for axis, step in zip("xyz", index.steps, strict=True):
            if step:
                own = self._coordinates.special(f"global.{axis}")
                is_plain = step == 1 and total == Literal(0)
                total = own if is_plain else self._new("mad", own, Literal(_bits(step)), total)
        result = self._leaf(instruction.operands[0])
        self._emit(make("cvt", instruction.type, result, total, source=Type.u64))

    def _access(self, access: Access) -> None:
        use, storage = self._declarations.uses[self._stage, access.buffer]
        instruction = self._renamed(access.instruction)
        if storage.window and instruction.is_memory_access:
            start = use.placing.start - storage.window.start
            self._emit(_with_memory(instruction, self._in_window(access, storage, start)))
            if access.has(Effect.LOADS) or not storage.placing:
                return
        memory, placing = instruction.memory, storage.placing or use.placing
        shift = use.placing.start - placing.start
        if isinstance(memory, Element) and placing != use.placing:
            instruction = _with_memory(instruction, self._flattened(access, use, shift))
        elif shift and isinstance(memory, Address) and not isinstance(memory, Indirect):
            moved = replace(memory, displacement=_bits(memory.displacement + shift))
            instruction = _with_memory(instruction, moved)
        self._emit(instruction)

    def _in_window(self, access: Access, storage: Storage, start: int) -> Address:
        offset, window = access.rest, self._declarations.windows[storage]
        assert offset
        displacement = _bits(start + offset.displacement)
        if not offset.counter:
            return Address(window, None, 1, displacement)
        index, type_ = offset.counter
        counter = self._new("cvt", self._leaf(Register(index)), source=type_)
        return Address(window, counter, _bits(offset.scale), displacement)

    def _flattened(self, access: Access, use: Use, shift: int) -> Address:
        """An element that is in bounds, as a byte offset in a buffer of another shape."""
        element, total = access.instruction.memory, None
        assert isinstance(element, Element)
        lengths = zip(use.buffer.dimensions, use.placing.shape, strict=True)
        for index, (declared, length) in zip(element.indices, lengths, strict=True):
            type_ = self._stage.task.checked.index_type(self._pc, index.source)
            term = self._new("cvt", self._leaf(index.source or Literal(0)), source=type_)
            if index.offset:
                term = self._new("add", term, Literal(_bits(index.offset)))
            if total:
                is_fixed = isinstance(declared, int)
                pitch = Literal(length) if is_fixed else self._coordinates.count(length, "pitch")
                term = self._new("mad", total, pitch, term)
            total = term
        return Address(self._leaf(element.array), total, use.buffer.type.size, shift)
