"""The wording of a CUDA kernel's faults, in the terms of its source."""

import sys
from collections.abc import Callable

from atlasasm.isa.cuda_lines import user_line
from atlasasm.isa.cuda_terms import in_cuda_terms, vector_parts
from atlasasm.isa.image import Image
from atlasasm.isa.limits import WARP_SIZE
from atlasasm.isa.opcode import Effect
from atlasasm.isa.operands import LAUNCH_SHARED, Indirect, LocalName, SharedName, array_of
from atlasasm.isa.pointers import buffer_base
from atlasasm.isa.types import Type, value_of
from atlasasm.runtime.arrays import format_shape
from atlasasm.runtime.cuda_wording import MemoryNames, SourceArray, index_text
from atlasasm.runtime.errors import counted
from atlasasm.runtime.fault_wording import Wording, bit_ranges
from atlasasm.runtime.launch import Launch, Stop
from atlasasm.runtime.pointers import array_at
from atlasasm.runtime.strided_names import StridedLayout
from atlasasm.support.diagnostics import Note

_NEAR_NULL = 1 << 20


class CudaStop:
    """A stop, with the names of what it involves."""

    def __init__(self, stop: Stop, image: Image, launch: Launch) -> None:
        self.stop, self.image, self.launch = stop, image, launch
        self.instruction = image.code[stop.pc]
        self.names = MemoryNames(image, launch)

    @property
    def size(self) -> int:
        assert self.instruction.type
        return self.instruction.type.size

    @property
    def action(self) -> str:
        effects = self.instruction.opcode.effects
        if Effect.STORES not in effects:
            return "read of"
        return "atomic on" if Effect.LOADS in effects else "write to"

    @property
    def offset(self) -> int:
        values = self.stop.values
        return int(value_of(values[1], Type.i64)) if len(values) > 1 else 0

    def array(self) -> SourceArray:
        memory, label = self.instruction.memory, self.stop.values[0]
        assert memory
        kind: str = "buffer"
        key: int | str = label
        if isinstance(memory, Indirect):
            pointed = array_at(self.image, label)
            assert pointed
            kind, key = pointed.kind, pointed.key
        elif isinstance(named := array_of(memory), SharedName | LocalName):
            kind, key = "shared" if isinstance(named, SharedName) else "local", named.name
        return self.names.array(kind, key, self.offset, self.stop.pc)

    def element(self, array: SourceArray, offset: int) -> str:
        """A part of a vector access goes by the whole, if that is one element such as a float4."""
        pc = self.stop.pc
        if part := vector_parts(self.image).get(pc):
            whole = self.names.access(array, offset - part.offset, part.width, pc)
            if whole and whole.type.size == part.width and whole.type.kind == "struct":
                return whole.text
        return self.names.element(array, offset, self.size, pc)

    def thread(self, lane: int) -> str:
        return f"threadIdx {index_text(lane, self.launch.geometry.block)}"


def cuda_wording(stop: Stop, image: Image, launch: Launch) -> Wording | None:
    """None if the wording for all languages will do."""
    word = _WORDINGS.get(stop.kind)
    return word(CudaStop(stop, image, launch)) if word else None


def cuda_kind(stop: Stop, image: Image, launch: Launch) -> str:
    """Engines see a program's bad pointer argument as one into an empty buffer."""
    is_bad = stop.kind == "BufferOutOfBounds" and _bad_argument(CudaStop(stop, image, launch))
    return "InvalidPointer" if is_bad else stop.kind


def _bad_argument(ctx: CudaStop) -> Wording | None:
    array, offset, program = ctx.array(), ctx.offset, ctx.launch.program
    if not program or array.kind != "buffer":
        return None
    pointer = buffer_base(array.handle) + (array.start if array.key else offset) & Type.u64.mask
    what, name = (
        (ctx.element(array, offset), array.name) if array.key else ("memory", "the pointer")
    )
    return program.bad_pointer(pointer, f"{ctx.action} {what}", name)


def _out_of_bounds(ctx: CudaStop) -> Wording:
    if wording := _bad_argument(ctx):
        return wording
    array, program = ctx.array(), ctx.launch.program
    element = ctx.element(array, ctx.offset)
    if array.is_null:
        hint = f"pass an array for {array.name}, or test it before this line"
        return Wording(f"{ctx.action} {element}, but {array.name} is null", hint)
    part = vector_parts(ctx.image).get(ctx.stop.pc)
    notes = [Note(f"it is a vector access of {part.width} bytes")] if part else []
    if program and (array.field or array.key in ctx.image.buffers):
        notes += filter(None, [program.target_note(array.name, array.handle, array.start)])
    if array.size and (layout := ctx.names.layout(array)) and len(layout.shape) > 1:
        return _beyond_axes(ctx, array, layout, notes)
    message = f"out-of-bounds {ctx.action} {element}: {_extent(ctx, array)}"
    return Wording(message, _bounds_hint(ctx, array), tuple(notes))


def _beyond_axes(
    ctx: CudaStop, array: SourceArray, layout: StridedLayout, notes: list[Note]
) -> Wording:
    """Only the address is known, and that does not tell which index is wrong."""
    side, name = "before the start" if ctx.offset < 0 else "past the end", array.name
    message = f"{ctx.action.split()[0]} {side} of {name}, which has the shape {layout.shape}"
    address = f"the address is that of {ctx.element(array, ctx.offset)}"
    indices = layout.indices(ctx.offset - array.start, sys.maxsize)
    if indices and any(layout.strides) and (other := layout.other_indices(indices)):
        address += f", and also of {name}{format_shape(other)}"
    hint = "any of the indices may be the wrong one: guard each against its own axis"
    return Wording(f"out-of-bounds {message}", hint, (Note(address), *notes))


def _extent(ctx: CudaStop, array: SourceArray) -> str:
    if not (array.key or array.field) and ctx.launch.program:
        return f"it has {counted(array.size, 'byte')}"
    if layout := ctx.names.layout(array):
        return f"{array.name} has the shape {layout.shape}"
    if not array.size:
        return f"{array.name} is empty"
    stray = ctx.names.access(array, ctx.offset, ctx.size, ctx.stop.pc)
    last, part = array.size - ctx.size, vector_parts(ctx.image).get(ctx.stop.pc)
    if not stray or last < 0 or array.size % max(stray.type.size, ctx.size):
        return f"{array.name} has {counted(array.size - array.start, 'byte')}"
    if ctx.offset < 0:
        return f"the array starts at {ctx.element(array, part.offset if part else 0)}"
    if part and not array.size % part.width:
        whole = ctx.names.access(array, array.size - part.width, part.width, ctx.stop.pc)
        if whole and whole.type.size == part.width:
            return f"the array ends at {whole.text}"
    return f"the array ends at {ctx.names.element(array, last, ctx.size, ctx.stop.pc)}"


def _bounds_hint(ctx: CudaStop, array: SourceArray) -> str:
    if ctx.image.is_triton and array.kind == "buffer":
        return "leave such elements out, as with mask=offsets < n, and check the strides"
    if ctx.offset < 0:
        return "the index is negative: test it before the access"
    if ctx.offset - array.start >= 255 << 24:
        return "an index this large is often a negative one that wrapped around in an unsigned type"
    program = ctx.launch.program
    if array.key == LAUNCH_SHARED.name:
        more = "give more with --shared BYTES, or LaunchConfig(shared=BYTES)"
        given = f"the launch gives {counted(array.size, 'byte')} of dynamic shared memory"
        return f"{given}: {program.shared_hint if program else more}"
    if array.kind == "shared":
        threads = counted(ctx.launch.geometry.block_size, "thread")
        return f"check the index, and that the array is large enough for a block of {threads}"
    if array.kind == "local":
        has_names = ctx.image.is_numba or ctx.names.scopes.access(array.key, 0, 1, ctx.stop.pc)
        return "check the index into the local array" + "; -G may name it" * (not has_names)
    if program and array.key not in ctx.image.variables:
        return program.overrun_hint
    if program:
        return "check the index, and that the variable is large enough"
    return "guard the access, as in `if (i < n)`, or pass a larger array"


def _invalid_pointer(ctx: CudaStop) -> Wording:
    base, offset = (*ctx.stop.values, 0)[:2]
    address, pointed = base + offset & Type.u64.mask, array_at(ctx.image, base)
    if pointed and pointed.kind == "local":
        hint = "a pointer to a local variable is valid only until its function returns"
        return Wording(f"{ctx.action} a local variable of a call that has returned", hint)
    program = ctx.launch.program
    if program and (found := program.bad_pointer(address, f"{ctx.action} memory", "the pointer")):
        return found
    if address < _NEAR_NULL:
        past = f", plus {counted(address, 'byte')}" if address else ""
        return Wording(f"{ctx.action} memory through a null pointer{past}")
    hint = "the pointer was never set, or its array was freed or is not passed to this launch"
    return Wording(f"{ctx.action} the address {address:#x}, which is in no array", hint)


def _misaligned(ctx: CudaStop) -> Wording:
    array = ctx.array()
    return Wording(
        f"misaligned {ctx.action} byte {ctx.offset - array.start} of {array.name}",
        f"the address of an atomic or volatile access must be a multiple of its {ctx.size} bytes",
    )


def _read_only(ctx: CudaStop) -> Wording:
    array = ctx.array()
    is_constant = array.key in ctx.image.constants or array.key in ctx.image.variables
    is_constant |= bool(ctx.launch.program and ctx.launch.program.buffer_name(array.handle))
    hint = "a kernel cannot write constant memory" if is_constant else "pass a writable array"
    return Wording(f"{ctx.action} {array.name}, which is read-only", hint)


def _barrier_divergence(ctx: CudaStop) -> Wording:
    lane, pc = ctx.stop.values
    this, other = ctx.thread(ctx.stop.lane), ctx.thread(lane)
    hint = "all threads of a block must come to the same one: move it out of the condition"
    barrier = in_cuda_terms("bar.sync", ctx.image)
    if pc == ctx.stop.pc:
        return Wording(f"{this} and {other} reach a {barrier} through different calls", hint)
    note = Note(f"{other} waits here", user_line(ctx.image, pc).location)
    message = f"{this} waits at this {barrier}, but {other} waits at another"
    return Wording(message, hint, (note,))


def _invalid_mask(ctx: CudaStop) -> Wording:
    (mask,), lane = ctx.stop.values, ctx.stop.lane
    return Wording(
        f"the mask {mask:#010x} leaves out {ctx.thread(lane)}, which makes this call",
        f"it is lane {lane % WARP_SIZE} of its warp: set that bit of the mask, or let only the "
        "threads that the mask names make the call",
    )


def _warp_divergence(ctx: CudaStop) -> Wording:
    (mask, missing), lane = ctx.stop.values, ctx.stop.lane
    noun, verb = ("lane", "meets") if missing.bit_count() == 1 else ("lanes", "meet")
    others = f"its warp's {noun} {bit_ranges(missing, 0)} never {verb} it"
    ballot = in_cuda_terms("__ballot_sync()", ctx.image)
    return Wording(
        f"{ctx.thread(lane)} waits here with the mask {mask:#010x}, but {others}",
        "every thread that a mask names must make the same call with the same mask, or exit; "
        f"{ballot} before the branch gives the mask of the threads that take it",
    )


_WORDINGS: dict[str, Callable[[CudaStop], Wording]] = {
    "BufferOutOfBounds": _out_of_bounds,
    "SharedOutOfBounds": _out_of_bounds,
    "LocalOutOfBounds": _out_of_bounds,
    "InvalidPointer": _invalid_pointer,
    "MisalignedAtomic": _misaligned,
    "ReadOnlyBuffer": _read_only,
    "BarrierDivergence": _barrier_divergence,
    "InvalidWarpMask": _invalid_mask,
    "WarpDivergence": _warp_divergence,
}
