"""Rewriting a kernel to run some blocks of a launch, on a window of each cut buffer.

The rewrite adds the first block's index to ids, and subtracts the window's start from accesses. The
engines' own bounds checks then catch any access outside a window, so they need know nothing of
streams. A pointer keeps the bits that it has in the whole launch, and only its accesses are moved.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.classes import CLASS_COUNT
from atlasasm.isa.image import Image
from atlasasm.isa.instruction import Instruction, Leaf
from atlasasm.isa.opcode import Condition
from atlasasm.isa.operands import (
    PRESET_REGISTERS,
    Address,
    BufferName,
    ConstantName,
    Element,
    Index,
    Indirect,
    Label,
    Literal,
    Memory,
    Operand,
    Predicate,
    Register,
    ScalarName,
    ScratchName,
    Source,
    Special,
)
from atlasasm.isa.pointers import ARRAY_SHIFT, buffer_base, own_handles, variable_handles
from atlasasm.isa.signature import Buffer, Parameter, Signature
from atlasasm.isa.table import OPCODES
from atlasasm.isa.types import Type
from atlasasm.isa.verify.type_analysis import TypeAnalysis
from atlasasm.runtime.errors import ArgumentError
from atlasasm.runtime.pointer_targets import pointer_targets
from atlasasm.stream.abstract_interpreter import is_ambiguous, target_handles
from atlasasm.stream.growth import launch_extent, with_extent

# The scalars that the rewritten kernel gains. The dots keep them apart from a program's names.
FIRST_BLOCK, BLOCKS, EXTENT = "window.first", "window.blocks", "window.extent"
_MAX_OFFSET = 1 << 62


def rows_name(buffer: str) -> str:
    return f"{buffer}.rows"


def start_names(buffer: str) -> tuple[str, str]:
    """The scalars that say where a buffer's window starts: in rows, and in bytes."""
    return f"{buffer}.start", f"{buffer}.start_bytes"


class WindowedKernel(NamedTuple):
    kernel: CheckedKernel
    origins: tuple[int, ...]  # for each pc, that of the original instruction
    moved: frozenset[int]  # the pcs of the accesses that are relative to a window's start


def rewrite_for_windows(kernel: CheckedKernel, axis: int, cut: Collection[str]) -> WindowedKernel:
    """The launch is split along `axis`, and the buffers in `cut` by their first dimension."""
    return _Rewriter(kernel, axis, cut).window(_signature(kernel.image, axis, cut))


def _signature(image: Image, axis: int, cut: Collection[str]) -> Signature:
    def changed(buffer: Buffer) -> Buffer:
        if buffer.name not in cut:
            return buffer
        if buffer.direction == "out" and not buffer.merge:  # the stream initialises it
            buffer = replace(buffer, direction="inout")
        return replace(buffer, dimensions=(rows_name(buffer.name), *buffer.dimensions[1:]))

    old = image.signature
    starts = (name for buffer in cut for name in start_names(buffer))
    added = (Parameter(name, Type.u64, 0) for name in (FIRST_BLOCK, BLOCKS, *starts))
    return replace(
        with_extent(old, axis, EXTENT),
        parameters=(*old.parameters, *added),
        sizes=(*old.sizes, EXTENT, *map(rows_name, cut)),
        buffers=tuple(map(changed, old.buffers)),
        stream=None,
    )


def _make(name: str, type_: Type, *operands: Operand, source: Type | None = None) -> Instruction:
    return Instruction(OPCODES[name], operands, type_, source)


class _Rewriter:
    def __init__(self, kernel: CheckedKernel, axis: int, cut: Collection[str]) -> None:
        self._kernel, self._image, self._axis, self._cut = kernel, kernel.image, "xyz"[axis], cut
        self._is_1d = axis == 0 and len(launch_extent(self._image.signature).axes) == 1
        self._handles, self._targets = own_handles(kernel), pointer_targets(kernel)
        self._handles |= variable_handles(kernel.image)
        self._byte_starts = {self._handles[x]: ScalarName(start_names(x)[1]) for x in cut}
        self._registers = self._image.register_count
        self._scratch, self._start = self._new_register(), self._new_register()
        self._flag = Predicate(self._image.predicate_count)
        self._prologue: list[Instruction] = []
        self._ids: dict[tuple[str, Type], Source] = {}

    def window(self, signature: Signature) -> WindowedKernel:
        image = self._image
        parts = [list(self._rewritten(pc)) for pc in range(len(image.code))]
        self._preset_registers()
        code, origins = list(self._prologue), [0] * len(self._prologue)
        starts, moved, targets = [], set(), {}
        for pc, part in enumerate(parts):
            starts.append(len(code))
            if part[0].is_control_flow and len(part) > 1:  # the branch that `_element` adds
                targets[len(code)] = len(code) + 2
            code += part
            origins += [pc] * len(part)
            if len(part) > 1 and part[-1].memory:
                moved.add(len(code) - 1)
        targets |= {starts[pc]: starts[target] for pc, target in image.targets.items()}
        first, *others = image.placements
        rewritten = replace(
            image,
            code=tuple(code),
            locations=tuple(image.locations[pc] for pc in origins),
            targets=targets,
            placements=(first, *(replace(x, start=starts[x.start]) for x in others)),
            signature=signature,
            register_count=self._registers,
            predicate_count=image.predicate_count + 1,
        )
        return WindowedKernel(
            TypeAnalysis(rewritten).checked_kernel(), tuple(origins), frozenset(moved)
        )

    def _new_register(self) -> Register:
        self._registers += 1
        return Register(self._registers - 1)

    def _in_prologue(self, name: str, *operands: Operand, type_: Type = Type.u64) -> Register:
        """Compute a value once, when the lane starts. Returns its register."""
        result = self._new_register()
        source = Type.u64 if name == "cvt" else None
        self._prologue.append(_make(name, type_, result, *operands, source=source))
        return result

    def _id(self, name: str, type_: Type = Type.u64) -> Source:
        """An operand with the value that a special operand has in the whole launch."""
        kind, _, axis = name.partition(".")
        if kind in ("lane", "blockdim", "origin") or axis not in ("", self._axis):
            return Special(name)
        if (name, type_) not in self._ids:
            if type_ is Type.u64:
                value = self._compute_id(kind, axis)
            else:
                value = self._in_prologue("cvt", self._id(name), type_=type_)
            if isinstance(value, Register):  # messages that quote an instruction show its name
                value = Register(value.index, f"%{name}")
            self._ids[name, type_] = value
        return self._ids[name, type_]

    def _compute_id(self, kind: str, axis: str) -> Source:
        first, suffix = ScalarName(FIRST_BLOCK), axis and f".{axis}"
        own = Special(kind + suffix)
        if axis or self._is_1d:
            if kind == "griddim":
                return ScalarName(BLOCKS)
            if kind == "block":
                return self._in_prologue("add", first, own)
            return self._in_prologue("mad", first, Special(f"blockdim{suffix}"), own)
        if kind == "gid":
            return self._in_prologue("mad", self._id("block"), Special("blockdim"), Special("lane"))
        width, height = self._id("griddim.x"), self._id("griddim.y")
        if kind == "griddim":
            plane = self._in_prologue("mul", width, height)
            return self._in_prologue("mul", plane, self._id("griddim.z"))
        row = self._in_prologue("mad", self._id("block.z"), height, self._id("block.y"))
        return self._in_prologue("mad", row, width, self._id("block.x"))

    def _preset_registers(self) -> None:
        code = (self._image.code[pc] for pc in self._kernel.reachable)
        reads = (read.operand for instruction in code for read in instruction.reads())
        numbers = {operand.index for operand in reads if isinstance(operand, Register)}
        for index, (special, type_) in PRESET_REGISTERS.items():
            if index in numbers and (value := self._id(special.name, type_)) != special:
                self._prologue.append(_make("mov", type_, Register(index), value))

    def _rewritten(self, pc: int) -> Iterator[Instruction]:
        instruction = self._image.code[pc]
        if pc not in self._kernel.reachable:
            yield instruction
        elif instruction.opcode.name == "cls.get":
            yield _make("rem", Type.u64, self._scratch, self._id("block.x"), Literal(CLASS_COUNT))
            yield _make("cvt", Type.u8, instruction.operands[0], self._scratch, source=Type.u64)
        elif not instruction.is_memory_access:
            yield self._with_whole_ids(instruction)
        elif isinstance(memory := instruction.memory, Indirect):
            yield from self._pointer(pc, self._with_whole_ids(instruction))
        elif isinstance(memory, Element) and memory.array.name in self._cut:
            yield from self._element(pc, self._with_whole_ids(instruction))
        elif isinstance(memory, Address):
            yield from self._address(self._with_whole_ids(instruction))
        else:
            yield self._with_whole_ids(instruction)

    def _with_whole_ids(self, instruction: Instruction) -> Instruction:
        def whole(leaf: Leaf) -> Leaf:
            return self._id(leaf.name) if isinstance(leaf, Special) else leaf

        if not any(isinstance(leaf, Special) for leaf in instruction.leaves()):
            return instruction
        addressed = instruction.map_leaves(whole)
        parts = zip(instruction.opcode.slots, instruction.operands, addressed.operands, strict=True)
        operands = (
            self._id(old.name, instruction.slot_type(slot) or Type.u64)
            if isinstance(old, Special)
            else new
            for slot, old, new in parts
        )
        return replace(instruction, operands=tuple(operands))

    def _element(self, pc: int, instruction: Instruction) -> Iterator[Instruction]:
        element, original = instruction.memory, self._image.code[pc].memory
        assert isinstance(element, Element)
        assert isinstance(original, Element)
        index, written = element.indices[0], original.indices[0].source
        if abs(index.offset) >= _MAX_OFFSET:
            message = f"a stream cannot add {index.offset} to an index"
            raise ArgumentError(message, at=self._image.locations[pc])
        type_, value = self._kernel.index_type(pc, written), index.source or Literal(0)
        wide = Type.u64 if type_ is Type.u64 and index.offset <= 0 else Type.i64
        if type_ is Type.u64 and wide is Type.i64 and isinstance(written, Register | ScalarName):
            # If adding the offset could wrap around into the window, run the original access,
            # which faults. Otherwise skip it.
            operands = value, Literal(Type.u64.highest - index.offset), Label("window")
            yield Instruction(OPCODES["bra.cc"], operands, type_, condition=Condition.le)
            yield instruction
        if type_ is not wide:
            yield _make("cvt", wide, self._scratch, value, source=type_)
            value = self._scratch
        start, _ = start_names(element.array.name)
        yield _make("sub", wide, self._scratch, value, ScalarName(start))
        indices = Index(self._scratch, index.offset), *element.indices[1:]
        yield _with_memory(instruction, replace(element, indices=indices))

    def _address(self, instruction: Instruction) -> Iterator[Instruction]:
        address = instruction.memory
        assert isinstance(address, Address)
        base = address.base
        if isinstance(base, BufferName | Literal):
            handle = base.bits if isinstance(base, Literal) else self._handles[base.name]
            yield from self._moved(instruction, self._byte_starts.get(handle))
        elif isinstance(base, ScratchName | ConstantName):
            yield instruction
        else:
            yield from self._choose_start(base, self._byte_starts)
            yield from self._moved(instruction, self._start)

    def _pointer(self, pc: int, instruction: Instruction) -> Iterator[Instruction]:
        address, targets, scratch = instruction.memory, self._targets[pc], self._scratch
        assert isinstance(address, Indirect)
        assert not isinstance(address.base, ScratchName)
        handles = [x for x in target_handles(targets, self._handles) if x in self._byte_starts]
        if not (handles and is_ambiguous(targets)):
            yield from self._moved(instruction, self._byte_starts[handles[0]] if handles else None)
            return
        # If the access is in bounds, its address is nearest to the base of its own array.
        index, rounding = address.index or Literal(0), (1 << ARRAY_SHIFT - 1) - buffer_base(0)
        yield _make("add", Type.u64, scratch, address.base, _u64(address.displacement + rounding))
        yield _make("mad", Type.u64, scratch, index, _u64(address.scale), scratch)
        yield _make("shr", Type.u64, scratch, scratch, Literal(ARRAY_SHIFT))
        yield from self._choose_start(scratch, handles)
        yield from self._moved(instruction, self._start)

    def _choose_start(self, handle: Source, candidates: Collection[int]) -> Iterator[Instruction]:
        """Set `_start` for a handle that is known only at run time."""
        yield _make("mov", Type.u64, self._start, Literal(0))
        for candidate in candidates:
            operands = self._flag, handle, Literal(candidate)
            yield Instruction(OPCODES["set"], operands, Type.u64, condition=Condition.eq)
            own = self._byte_starts[candidate]
            yield _make("sel", Type.u64, self._start, self._flag, own, self._start)

    def _moved(self, instruction: Instruction, start: Source | None) -> Iterator[Instruction]:
        """An access by byte address, made relative to a window's start if there is one."""
        address = instruction.memory
        assert isinstance(address, Address)
        if start:
            offset = address.index or Literal(0)
            if address.scale != 1:
                yield _make("mul", Type.u64, self._scratch, offset, Literal(address.scale))
                offset = self._scratch
            yield _make("sub", Type.u64, self._scratch, offset, start)
            instruction = _with_memory(instruction, replace(address, index=self._scratch, scale=1))
        yield instruction


def _u64(value: int) -> Literal:
    return Literal(value & Type.u64.mask)


def _with_memory(instruction: Instruction, memory: Memory) -> Instruction:
    operands = (memory if isinstance(x, Memory) else x for x in instruction.operands)
    return replace(instruction, operands=tuple(operands))
