"""Reporting a chunk's fault as the whole run would report it."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.operands import Element, Indirect
from atlasasm.isa.pointers import buffer_base
from atlasasm.isa.signature import Buffer
from atlasasm.isa.types import Type, value_of
from atlasasm.runtime.arrays import Shape, format_shape
from atlasasm.runtime.errors import ArgumentError
from atlasasm.runtime.faults import stop_error
from atlasasm.runtime.launch import BoundArray, Launch, Stop, coordinates
from atlasasm.runtime.launcher import PreparedLaunch
from atlasasm.stream.halos import FAR_HINT
from atlasasm.stream.plan import StreamPlan
from atlasasm.stream.reader import Chunk
from atlasasm.stream.window import WindowedKernel
from atlasasm.support.diagnostics import Note
from atlasasm.support.errors import Fault


class WindowPlace(NamedTuple):
    """A window of the shape `held`, from row `start` of a buffer that has up to `rows`."""

    buffer: Buffer
    start: int
    held: Shape
    rows: int


def chunk_failure(
    stop: Stop,
    prepared: PreparedLaunch,
    kernel: CheckedKernel,
    window: WindowedKernel,
    plan: StreamPlan,
    chunk: Chunk,
) -> BaseException:
    """`whole_failure` for the chunk of a kernel's stream."""
    chunk_launch, growth = prepared.launch, plan.growth
    assert growth
    shapes = {cut.buffer.name: cut.shape(chunk.total) for cut in plan.cuts}
    bound = chunk_launch.arrays.items()
    arrays = {name: BoundArray(x.handle, shapes.get(name, x.shape)) for name, x in bound}
    launch = dataclasses.replace(chunk_launch, arrays=arrays, geometry=growth.geometry(chunk.total))
    most = plan.max_size if chunk.may_go_on else chunk.total
    places = [
        WindowPlace(
            x.buffer, x.start(chunk.origin), chunk.arrays[x.buffer.name].shape, x.rows(most)
        )
        for x in plan.cuts
    ]
    first = growth.axis, growth.blocks_before(chunk.origin)
    failure = whole_failure(stop, prepared, kernel, window, launch, first, places)
    if chunk.may_go_on and isinstance(failure, Fault):
        note = Note(f"the input had not ended, so {plan.size} is at least {chunk.total}")
        notes = *failure.diagnostic.notes, note
        failure.diagnostic = dataclasses.replace(failure.diagnostic, notes=notes)
    return failure


def whole_failure(
    stop: Stop,
    prepared: PreparedLaunch,
    kernel: CheckedKernel,
    window: WindowedKernel,
    launch: Launch,
    first_block: tuple[int, int],
    places: Sequence[WindowPlace],
) -> BaseException:
    """Map a stop in the rewritten kernel back to the original kernel and the whole `launch`.

    `first_block` is an axis, and where the blocks that ran begin along it. An access that is inside
    its buffer, but outside the window, is a refusal and not a fault.
    """
    at, grid = list(coordinates(stop.block, prepared.binding.geometry.grid)), launch.geometry.grid
    (axis, skipped), image = first_block, kernel.image
    at[axis] += skipped
    pc, values, window_miss = window.origins[stop.pc], stop.values, None
    if stop.kind in ("UninitializedRegister", "TypeMismatch"):
        read = _original_read(prepared.image.code[stop.pc], image.code[pc], values[0])
        values = read, *values[1:]
    elif stop.kind == "BarrierDivergence":
        values = values[0], window.origins[values[1]]
    elif stop.kind in ("BufferOutOfBounds", "MisalignedAtomic") and stop.pc in window.moved:
        values, window_miss = _access_in_whole_buffer(stop, prepared, kernel, pc, places)
    block = at[0] + grid[0] * (at[1] + grid[1] * at[2])
    calls = tuple(window.origins[call] for call in stop.calls)
    whole = dataclasses.replace(stop, pc=pc, block=block, calls=calls, values=values)
    failure = stop_error(whole, image, launch, prepared.memory_limit)
    if window_miss and isinstance(failure, Fault):
        message = f"{image.kernel.name} cannot be streamed: {window_miss}"
        refusal = ArgumentError(message, at=image.locations[pc], hint=FAR_HINT)
        refusal.diagnostic = dataclasses.replace(refusal.diagnostic, notes=failure.diagnostic.notes)
        return refusal
    return failure


def _original_read(rewritten: Instruction, original: Instruction, number: int) -> int:
    """Map an index into `rewritten.reads()` to the same operand's index in `original.reads()`."""
    operand = list(rewritten.reads())[number].operand
    operands = [read.operand for read in original.reads()]
    is_unmoved = rewritten.opcode is original.opcode and operands[number : number + 1] == [operand]
    return number if is_unmoved else operands.index(operand)


def _access_in_whole_buffer(
    stop: Stop,
    prepared: PreparedLaunch,
    kernel: CheckedKernel,
    pc: int,
    places: Sequence[WindowPlace],
) -> tuple[tuple[int, ...], str | None]:
    """The stop's values for the whole buffer, and a message if the access only left the window."""
    instruction, arrays = kernel.image.code[pc], prepared.launch.arrays
    memory, (first, *others) = instruction.memory, stop.values
    cuts = {arrays[x.buffer.name].handle: x for x in places}
    if isinstance(memory, Indirect):
        cuts = {buffer_base(handle): cut for handle, cut in cuts.items()}
    cut = cuts.get(arrays[memory.array.name].handle if isinstance(memory, Element) else first)
    if cut is None:
        return stop.values, None
    name, start, (count, *row_shape) = cut.buffer.name, cut.start, cut.held
    row_bytes = math.prod(row_shape) * cut.buffer.type.size
    if isinstance(memory, Element):
        index = memory.indices[0]
        wide = Type.u64 if kernel.index_type(pc, index.source) is Type.u64 else Type.i64
        values = (int(value_of(first - index.offset + start, wide)) + index.offset, *others)
        is_inside = all(0 <= index < n for index, n in zip(others, row_shape, strict=True))
        row, what = values[0] if is_inside else -1, f"{name}{format_shape(values)}"
    else:
        assert instruction.type
        offset = int(value_of(others[0] + start * row_bytes, Type.i64))
        values, last = (first, offset & Type.u64.mask), offset + instruction.type.size - 1
        row = last // row_bytes if row_bytes and offset >= 0 else -1
        what = f"the access at byte {offset} of {name}"
    if stop.kind != "BufferOutOfBounds" or not 0 <= row < cut.rows:
        return values, None
    held = f"{name}[{start}:{start + count}]"
    return values, f"{what} is outside the chunk's window, {held}"
