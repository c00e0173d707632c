"""Turns an engine's `Stop` into a `Fault` with a message, the same for every engine."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from atlasasm.isa.classes import BOUNDARY_BYTES, BOUNDARY_HANDLE, CLASS_COUNT, PAGE_COUNT
from atlasasm.isa.cuda_lines import function_name, user_line
from atlasasm.isa.cuda_traps import trap_text
from atlasasm.isa.elements import BOOLEAN, ElementType
from atlasasm.isa.image import Image
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.limits import MAX_CALL_DEPTH, MAX_RECURSIVE_FRAME_BYTES, WARP_SIZE
from atlasasm.isa.opcode import Effect
from atlasasm.isa.operands import (
    LAUNCH_SHARED,
    Address,
    Element,
    Indirect,
    Literal,
    LocalName,
    Predicate,
    Register,
    SharedName,
)
from atlasasm.isa.pointers import MAX_HANDLE
from atlasasm.isa.python_terms import PYTHON_TRAPS, in_source_terms
from atlasasm.isa.types import Type, value_of
from atlasasm.runtime.aliases import alias_note
from atlasasm.runtime.arrays import Shape, format_shape
from atlasasm.runtime.budget import format_size
from atlasasm.runtime.call_notes import call_notes
from atlasasm.runtime.element_faults import missed_element
from atlasasm.runtime.errors import counted
from atlasasm.runtime.fault_wording import Wording, bit_ranges
from atlasasm.runtime.geometry import axis_count
from atlasasm.runtime.launch import Launch, Stop, Triple, coordinates
from atlasasm.runtime.pointers import array_at
from atlasasm.support.diagnostics import Diagnostic, Note, listed
from atlasasm.support.errors import Fault

_SHOWN_HANDLES = 8

_STRAY_POINTER = "an access through a pointer must stay inside the array that the pointer came from"


class _Declared(NamedTuple):
    name: str
    type: ElementType
    shape: Shape

    def __str__(self) -> str:
        return f"{self.name}: {self.type}{format_shape(self.shape)}"


@dataclass(frozen=True)
class _FaultContext:
    stop: Stop
    image: Image
    launch: Launch
    memory_limit: int

    @property
    def instruction(self) -> Instruction:
        return self.image.code[self.stop.pc]

    @property
    def is_python(self) -> bool:
        return self.image.locations[self.stop.pc].source.is_python

    @property
    def access(self) -> str:
        """Such as "a 4-byte load"."""
        effects, type_ = self.instruction.opcode.effects, self.instruction.type
        assert type_ is not None
        noun = "load" if Effect.STORES not in effects else "store"
        if Effect.LOADS in effects and Effect.STORES in effects:
            noun = "atomic"
        elif self.instruction.is_atomic:
            noun = f"atomic {noun}"
        return f"{'an' if type_.size == 8 else 'a'} {type_.size}-byte {noun}"

    def declared(self, name: str) -> _Declared:
        if scratch := self.image.shared.get(name) or self.image.local.get(name):
            # Each inlined copy of a Python helper's array has a name that the source lacks.
            for binding in self.image.kernel.bindings:
                if binding.meaning in (name, ("<bool>", name)):
                    element = scratch.type if binding.meaning == name else BOOLEAN
                    return _Declared(binding.name, element, scratch.shape)
            return _Declared(name, scratch.type, scratch.shape)
        buffers = (buffer for buffer in self.image.signature.buffers if buffer.name == name)
        array = self.image.static(name) or next(buffers)
        return _Declared(name, array.type, self.launch.arrays[name].shape)

    def key(self, label: int) -> int | str:
        """A buffer's handle, or a shared or local array's name, from the first value of a stop."""
        memory = self.instruction.memory
        if isinstance(memory, Indirect):
            pointed = array_at(self.image, label)
            assert pointed
            return pointed.key
        if isinstance(memory, Address) and isinstance(memory.base, SharedName | LocalName):
            return memory.base.name
        return label

    def target(self, label: int) -> _Declared | str:
        """The declared array that a stop names, or a description of any other memory."""
        key = self.key(label)
        if key == LAUNCH_SHARED.name:
            return f"shared, which has {counted(self.launch.shared_bytes, 'byte')}"
        return self.declared(key) if isinstance(key, str) else self._buffer(key)

    def _buffer(self, handle: int) -> _Declared | str:
        if handle == BOUNDARY_HANDLE:
            return f"the boundary pool, which has {BOUNDARY_BYTES:,} bytes"
        for name, array in self.launch.arrays.items():
            if array.handle == handle:
                return self.declared(name)
        size = len(self.launch.memory.buffers[handle].data)
        return f"buf{handle}, which has {counted(size, 'byte')}"

    def lane(self, lane: int) -> str:
        return f"lane {_indexed(lane, self.launch.geometry.block)}"


def explain(stop: Stop, image: Image, launch: Launch, memory_limit: int) -> Fault:
    """The fault for an engine's stop, with its place in the source and in the launch."""
    ctx = _FaultContext(stop, image, launch, memory_limit)
    if image.is_cuda:
        return _cuda_fault(ctx)
    message, hint, notes = _WORDINGS[stop.kind](ctx)
    hint = hint and in_source_terms(hint, image.locations[stop.pc])
    within = "" if ctx.is_python else f"in `{ctx.instruction}`, "
    position = Note(f"{within}at {_position(ctx)}")
    if stop.kind.endswith("OutOfBounds") and (alias := alias_note(image, stop.pc)):
        notes = (Note(alias), *notes)
    notes = (position, *notes, *call_notes(image, stop.calls))
    return Fault(
        Diagnostic("error", stop.kind, message, image.locations[stop.pc], notes, hint),
        instruction=str(ctx.instruction),
        block=stop.block,
        lane=stop.lane,
        call_stack=tuple(image.locations[pc] for pc in stop.calls),
    )


def _cuda_fault(ctx: _FaultContext) -> Fault:
    from atlasasm.runtime.cuda_faults import cuda_kind, cuda_wording
    from atlasasm.runtime.cuda_wording import thread_name

    stop, image, geometry = ctx.stop, ctx.image, ctx.launch.geometry
    message, hint, notes = cuda_wording(stop, image, ctx.launch) or _WORDINGS[stop.kind](ctx)
    location, inside, calls = user_line(image, stop.pc, stop.calls)
    thread = thread_name(stop.block * geometry.block_size + stop.lane, geometry, image)
    position = Note(f"inside {inside}, in {thread}" if inside else f"in {thread}")
    notes = (position, *notes, *call_notes(image, calls))
    if ctx.launch.program:
        notes = (*notes, Note(f"in {ctx.launch.program}"))
    return Fault(
        Diagnostic("error", cuda_kind(stop, image, ctx.launch), message, location, notes, hint),
        block=stop.block,
        lane=stop.lane,
        call_stack=tuple(user_line(image, pc).location for pc in calls),
    )


def stop_error(stop: Stop, image: Image, launch: Launch, memory_limit: int) -> BaseException:
    """What to raise: the stop's `Fault`, or after Ctrl-C a `KeyboardInterrupt` that holds it."""
    fault = explain(stop, image, launch, memory_limit)
    return KeyboardInterrupt(fault) if stop.kind == "Interrupted" else fault


def note_partly_written(error: BaseException, names: tuple[str, ...]) -> None:
    """Add to a launch's error which of the caller's arrays may be partly written."""
    fault = error.args[0] if isinstance(error, KeyboardInterrupt) and error.args else error
    if isinstance(fault, Fault) and names:
        arrays = "array" if len(names) == 1 else "arrays"
        note = Note(f"the {arrays} passed as {listed(names)} may be partly written")
        fault.diagnostic = replace(fault.diagnostic, notes=(*fault.diagnostic.notes, note))
        fault.partly_written = names


def _indexed(index: int, axes: Triple) -> str:
    count = axis_count(axes)
    return f"{index} {coordinates(index, axes)[:count]}" if count > 1 else str(index)


def _position(ctx: _FaultContext) -> str:
    stop, (grid, block, _) = ctx.stop, ctx.launch.geometry
    text = f"block {_indexed(stop.block, grid)}, {ctx.lane(stop.lane)}"
    count = max(axis_count(grid), axis_count(block))
    linear, by_axis = ("global_id", "global_id") if ctx.is_python else ("%gid", "%global")
    if count == 1:
        return f"{text}, {linear} {stop.block * block[0] + stop.lane}"
    parts = zip(coordinates(stop.block, grid), block, coordinates(stop.lane, block), strict=True)
    return f"{text}, {by_axis} {tuple(b * size + lane for b, size, lane in parts)[:count]}"


def _signed(offset: int) -> int:
    return int(value_of(offset, Type.i64))


def _out_of_bounds(ctx: _FaultContext) -> Wording:
    memory = ctx.instruction.memory
    if missed := missed_element(ctx.stop, ctx.image, ctx.launch):
        if isinstance(missed, str):
            return Wording(missed)
        return _element_outside(_Declared(*missed[:3]), missed.indices)
    if isinstance(memory, Element):
        return _element_outside(ctx.declared(memory.array.name), ctx.stop.values)
    label, offset = ctx.stop.values[0], _signed(ctx.stop.values[1])
    target = ctx.target(label)
    access = f"{ctx.access} at byte {offset}"
    hint = _STRAY_POINTER if isinstance(memory, Indirect) else None
    if isinstance(target, str):
        if ctx.key(label) == LAUNCH_SHARED.name:
            hint = "the launch sizes this array: --shared BYTES, or LaunchConfig(shared=BYTES)"
        return Wording(f"{access} is outside {target}", hint)
    index, stray = divmod(offset, target.type.size)
    if len(target.shape) == 1 and target.type is ctx.instruction.type and not stray:
        return Wording(f"{target.name}[{index}] is outside {target} ({access})", hint)
    size = counted(math.prod(target.shape) * target.type.size, "byte")
    return Wording(f"{access} is outside {target}, which has {size}", hint)


def _element_outside(array: _Declared, indices: tuple[int, ...]) -> Wording:
    hint = None
    for axis, (index, length) in enumerate(zip(indices, array.shape, strict=True), 1):
        if (
            index >= length
            and index.bit_length() in (32, 64)
            and index >> index.bit_length() - 8 == 255
        ):
            below = index - (1 << index.bit_length())
            hint = f"{index} is {below} wrapped around in an unsigned type"
        elif not 0 <= index < length and len(indices) > 1 and length and not hint:
            hint = f"index {axis} of {len(indices)} must be 0 to {length - 1}"
    return Wording(f"{array.name}{format_shape(indices)} is outside {array}", hint)


def _misaligned(ctx: _FaultContext) -> Wording:
    label, offset = ctx.stop.values
    assert ctx.instruction.type is not None
    return Wording(
        f"{ctx.access} at byte {offset} of {ctx.target(label)} is misaligned",
        f"the offset must be a multiple of {ctx.instruction.type.size}",
    )


def _no_buffer(ctx: _FaultContext) -> Wording:
    (handle,) = ctx.stop.values
    message = f"no buffer has the handle {handle}"
    memory = ctx.instruction.memory
    if isinstance(memory, Address) and isinstance(memory.base, Literal):
        how = f"give atlas-run buf{handle}=VALUE, or call Backend.allocate_buffer"
        return Wording(message, f"it was never made or has been freed: {how}")
    names = {array.handle: f" ({name})" for name, array in ctx.launch.arrays.items()}
    names[BOUNDARY_HANDLE] = " (the boundary pool)"
    live = sorted({BOUNDARY_HANDLE, *ctx.launch.memory.buffers})
    shown = [f"{other}{names.get(other, '')}" for other in live[:_SHOWN_HANDLES]]
    if len(live) > len(shown):
        shown.append(f"{len(live) - len(shown)} more")
    return Wording(message, f"an address starts with a handle; this launch has {listed(shown)}")


def _invalid_pointer(ctx: _FaultContext) -> Wording:
    if not ctx.instruction.is_memory_access:
        return Wording(
            f"the handle {ctx.stop.values[0]} is too large for a pointer",
            f"a pointer has room for the handles up to {MAX_HANDLE}",
        )
    base, offset = ctx.stop.values
    address, hint = base + offset & Type.u64.mask, None
    match array_at(ctx.image, base):
        case "local", str(name), _:
            array = ctx.declared(name)
            return Wording(
                f"{ctx.access} goes through a pointer to {array}, whose frame has ended",
                "a function's local arrays last only until its call returns",
            )
        case "buffer", handle, _:
            hint = f"it would be in buf{handle}, which was never made or has been freed"
            if not ctx.launch.memory.is_persistent:
                hint += "; a Backend's pointer needs a kernel that is compiled with backend="
        case _ if address:
            hint = "a pointer comes from lea; a buffer's handle is not one"
        case _:
            return Wording(f"{ctx.access} goes through a null pointer")
    return Wording(f"{ctx.access} goes to the address {address:#x}, which is in no array", hint)


def _read_only(ctx: _FaultContext) -> Wording:
    target = ctx.target(ctx.stop.values[0])
    hint = None
    if isinstance(target, _Declared):
        constant = target.name in ctx.image.constants
        hint = "it is a .const buffer" if constant else "declare it .out or .inout, not .in"
        if variable := ctx.image.variables.get(target.name):
            is_settable = variable.access == "readonly"
            hint = "only the host sets this variable" if is_settable else "it is a constant"
    return Wording(f"{ctx.access} would change the read-only {target}", hint)


def _no_pool(ctx: _FaultContext) -> Wording:
    return Wording(
        f"no pool has the handle {ctx.stop.values[0]}",
        "it was never allocated or has been freed; pools and buffers have separate handles",
    )


def _outside_pool(ctx: _FaultContext) -> Wording:
    handle, offset, size = ctx.stop.values
    pool = f"pool {handle}, which has {counted(size, 'byte')}"
    return Wording(f"{ctx.access} at byte {_signed(offset)} is outside {pool}")


def _no_room(ctx: _FaultContext) -> Wording:
    size = ctx.instruction.operands[1]
    assert isinstance(size, Literal)
    return Wording(
        f"no room for a pool of {format_size(size.bits)} "
        f"within the memory limit of {format_size(ctx.memory_limit)}",
        "each lane that runs pool.alloc gets a pool of its own, which lives until pool.free",
    )


def _faulty_read(ctx: _FaultContext) -> tuple[str, Type | None]:
    operand, type_, _ = list(ctx.instruction.reads())[ctx.stop.values[0]]
    assert isinstance(operand, Register | Predicate)
    return ctx.image.spelling(ctx.stop.pc, operand), type_


def _uninitialised(ctx: _FaultContext) -> Wording:
    name, _ = _faulty_read(ctx)
    return Wording(
        f"{name} is read, but holds no value", "nothing wrote it on the path that this lane took"
    )


def _mismatch(ctx: _FaultContext) -> Wording:
    (name, wanted), found = _faulty_read(ctx), Type(ctx.stop.values[1])
    if wanted is None:
        return Wording(f"{name} holds {found}, but an index must be an integer")
    return Wording(
        f"{name} holds {found}, but is read as {wanted}",
        f"convert it first with cvt.{wanted}.{found}",
    )


def _division(ctx: _FaultContext) -> Wording:
    instruction = ctx.instruction
    assert instruction.type is not None
    divisor = instruction.operands[2]
    message = f"division of {value_of(ctx.stop.values[0], instruction.type)} by zero"
    if isinstance(divisor, Literal):
        return Wording(message)
    name = ctx.image.spelling(ctx.stop.pc, divisor) if isinstance(divisor, Register) else divisor
    is_hidden = ctx.is_python and str(name).startswith(("_", "%"))  # no name in the source
    return Wording(message if is_hidden else f"{message}: {name} is 0")


def _bad_class(ctx: _FaultContext) -> Wording:
    return Wording(f"there is no class {ctx.stop.values[0]}: they are 0 to {CLASS_COUNT - 1}")


def _bad_page(ctx: _FaultContext) -> Wording:
    return Wording(f"a class has no page {ctx.stop.values[0]}: they are 0 to {PAGE_COUNT - 1}")


def _divergence(ctx: _FaultContext) -> Wording:
    lane, pc = ctx.stop.values
    this, other = ctx.lane(ctx.stop.lane), ctx.lane(lane)
    hint = "all running lanes of a block must meet at one instruction, through the same calls"
    if ctx.is_python:
        hint = "all running lanes of a block must come to the same barrier() or block function"
    if pc == ctx.stop.pc:
        return Wording(f"{this} and {other} reach this barrier through different calls", hint)
    note = Note(f"{other} waits here", ctx.image.locations[pc])
    return Wording(f"{this} waits at this barrier, but {other} waits at another", hint, (note,))


def _invalid_mask(ctx: _FaultContext) -> Wording:
    (mask,), lane = ctx.stop.values, ctx.stop.lane
    return Wording(
        f"the mask {mask:#010x} does not name {ctx.lane(lane)}, "
        f"which is number {lane % WARP_SIZE} of its warp",
        "each lane's own bit must be set in its mask, so a lane that takes no part must skip this",
    )


def _warp_divergence(ctx: _FaultContext) -> Wording:
    (mask, missing), lane = ctx.stop.values, ctx.stop.lane
    others = _lanes_in(missing, lane - lane % WARP_SIZE)
    verb = "meets" if missing.bit_count() == 1 else "meet"
    hint = f"exit, or come to a {ctx.instruction.mnemonic} with the same mask"
    if ctx.is_python:
        hint = "return, or call the same warp function with the same type and mask"
    return Wording(
        f"{ctx.lane(lane)} waits here with the mask {mask:#010x}, but {others} never {verb} it",
        f"each lane of the mask must {hint}",
        (Note("in atlas-dbg, the command `warp` shows where each lane waits"),),
    )


def _lanes_in(mask: int, first: int) -> str:
    """Such as "lanes 32 to 35 and 40", for the warp that starts at the lane `first`."""
    return f"{'lane' if mask.bit_count() == 1 else 'lanes'} {bit_ranges(mask, first)}"


def _trap(ctx: _FaultContext) -> Wording:
    if ctx.image.is_cuda:
        return Wording(trap_text(ctx.image, ctx.stop.pc))
    code = ctx.instruction.operands[0]
    assert isinstance(code, Literal)
    if ctx.is_python and code.bits < len(PYTHON_TRAPS):
        placement = ctx.image.placement_at(ctx.stop.pc)
        text = placement.body.messages.get(ctx.stop.pc - placement.start)
        return Wording(PYTHON_TRAPS[code.bits] + (f": {text}" if text else ""))
    return Wording(f"the kernel trapped with the code {code.bits}")


def _overflow(ctx: _FaultContext) -> Wording:
    if len(ctx.stop.calls) < MAX_CALL_DEPTH:
        callee = ctx.image.placement_at(ctx.image.targets[ctx.stop.pc])
        size = format_size(sum(array.nbytes for array in callee.body.local))
        return Wording(
            f"{function_name(ctx.image, callee.start)} has "
            f"{counted(callee.most_frames, 'open call')} with a frame of "
            f"{size} each, and another would exceed {format_size(MAX_RECURSIVE_FRAME_BYTES)}",
            "check that the recursion ends, or make the function's local arrays smaller",
        )
    hint = "check that the recursion ends"
    if not ctx.image.is_cuda:
        hint += ", and that each call comes back by ret, not by a branch"
    return Wording(f"calls are nested more than {MAX_CALL_DEPTH} deep", hint)


def _underflow(ctx: _FaultContext) -> Wording:
    return Wording(
        "ret has no call to return from",
        "end a lane with exit, also before a subroutine that it would run into",
    )


def _timeout(ctx: _FaultContext) -> Wording:
    return Wording(f"the kernel was still running here after {ctx.launch.timeout:g} s")


def _interrupted(ctx: _FaultContext) -> Wording:
    return Wording("interrupted while the kernel was here")


_WORDINGS: dict[str, Callable[[_FaultContext], Wording]] = {
    "BufferOutOfBounds": _out_of_bounds,
    "SharedOutOfBounds": _out_of_bounds,
    "LocalOutOfBounds": _out_of_bounds,
    "InvalidPointer": _invalid_pointer,
    "MisalignedAtomic": _misaligned,
    "InvalidBufferHandle": _no_buffer,
    "ReadOnlyBuffer": _read_only,
    "InvalidPoolHandle": _no_pool,
    "PoolOutOfBounds": _outside_pool,
    "PoolAllocationFailed": _no_room,
    "UninitializedRegister": _uninitialised,
    "TypeMismatch": _mismatch,
    "DivisionByZero": _division,
    "InvalidClassIndex": _bad_class,
    "InvalidBoundaryCoordinates": _bad_page,
    "BarrierDivergence": _divergence,
    "InvalidWarpMask": _invalid_mask,
    "WarpDivergence": _warp_divergence,
    "Trap": _trap,
    "CallStackOverflow": _overflow,
    "CallStackUnderflow": _underflow,
    "Timeout": _timeout,
    "Interrupted": _interrupted,
}
