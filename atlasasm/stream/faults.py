"""A chunk's fault, told in the rows and lanes of the whole input."""

import contextlib
import dataclasses
import math

from atlasasm.diagnostics import Note
from atlasasm.errors import AtlasError, Fault
from atlasasm.isa.expressions import evaluate
from atlasasm.isa.operands import Element
from atlasasm.isa.types import Type, value_of
from atlasasm.runtime.arrays import format_shape
from atlasasm.runtime.config import LaunchConfig
from atlasasm.runtime.engine import Stop
from atlasasm.runtime.faults import explain
from atlasasm.runtime.geometry import settle_geometry
from atlasasm.runtime.launch import BoundArray, Geometry, Launch, Triple, coordinates
from atlasasm.runtime.launcher import Prepared
from atlasasm.stream.plan import Cut, Plan
from atlasasm.stream.reading import Chunk


def chunk_failure(
    stop: Stop, prepared: Prepared, plan: Plan, config: LaunchConfig, chunk: Chunk
) -> BaseException:
    """As `Prepared.failure`. An input of unknown length is taken to end with this chunk."""
    own, end = prepared.launch, chunk.origin + chunk.length
    total = end if plan.total is None else plan.total
    shapes = {cut.buffer.name: cut.shape(total) for cut in plan.cuts}
    arrays = {
        name: BoundArray(x.handle, shapes.get(name, x.shape)) for name, x in own.arrays.items()
    }
    whole = dataclasses.replace(own, arrays=arrays, geometry=_geometry(plan, config, total, own))
    block, lane = _whole_position(
        stop, own.geometry, whole.geometry, _lanes_before(plan, chunk, own)
    )
    values, outside = _whole_access(stop, prepared, plan, chunk)
    moved = dataclasses.replace(stop, block=block, lane=lane, values=values)
    fault = explain(moved, prepared.image, whole, prepared.memory_limit)
    diagnostic = fault.diagnostic
    if outside:
        hint = "a chunk has only its own rows, and %gid restarts in it: run it whole, or check that"
        hint += " no index adds %origin or reaches a neighbour's row"
        diagnostic = dataclasses.replace(diagnostic, message=outside, hint=hint)
    if chunk.origin or end != total:
        where = (
            f"the chunk that starts at %origin {chunk.origin}, with {plan.size} = {chunk.length}"
        )
        note = Note(f"that counts over the whole input; it is in {where}")
        notes = (diagnostic.notes[0], note, *diagnostic.notes[1:])
        diagnostic = dataclasses.replace(diagnostic, notes=notes)
    fault = Fault(
        diagnostic,
        instruction=fault.instruction,
        block=block,
        lane=lane,
        call_stack=fault.call_stack,
    )
    return KeyboardInterrupt(fault) if stop.kind == "Interrupted" else fault


def _geometry(plan: Plan, config: LaunchConfig, total: int, own: Launch) -> Geometry:
    """That of a whole launch. One too large to make keeps the chunk's, which suits one axis."""
    with contextlib.suppress(AtlasError):
        config = LaunchConfig(block=own.geometry.block, shared=config.shared)
        return settle_geometry(plan.signature, config, plan.values | {plan.size: total})
    return own.geometry


def _lanes_before(plan: Plan, chunk: Chunk, own: Launch) -> list[int]:
    """Along each axis: how much longer the launch would be, had it begun at the input's start."""
    declared, before = plan.signature.lanes or plan.signature.grid, [0, 0, 0]
    for axis, extent in enumerate(declared.axes if declared else ()):
        lengths = (chunk.origin + chunk.length, chunk.length)
        with contextlib.suppress(ValueError, ArithmeticError):
            longer, shorter = (evaluate(extent, plan.values | {plan.size: x}) for x in lengths)
            unit = 1 if plan.signature.lanes else own.geometry.block[axis]
            before[axis] = max(int(longer - shorter), 0) * unit
    return before


def _whole_position(
    stop: Stop, own: Geometry, whole: Geometry, before: list[int]
) -> tuple[int, int]:
    parts = coordinates(stop.block, own.grid), coordinates(stop.lane, own.block), own.block, before
    places = [divmod(b * size + n + more, size) for b, n, size, more in zip(*parts, strict=True)]
    blocks, lanes = zip(*places, strict=True)
    return _linear(blocks, whole.grid), _linear(lanes, whole.block)


def _linear(place: tuple[int, ...], axes: Triple) -> int:
    return place[0] + axes[0] * (place[1] + axes[1] * place[2])


def _whole_access(
    stop: Stop, prepared: Prepared, plan: Plan, chunk: Chunk
) -> tuple[tuple[int, ...], str | None]:
    """The stop's values in the whole buffer, and a message if only the cut is to blame."""
    if stop.kind not in ("BufferOutOfBounds", "MisalignedAtomic"):
        return stop.values, None
    memory, arrays = prepared.image.code[stop.pc].memory, prepared.launch.arrays
    first, *others = stop.values
    is_element = isinstance(memory, Element) and stop.kind == "BufferOutOfBounds"
    handle = arrays[memory.array.name].handle if isinstance(memory, Element) else first
    cut = next((x for x in plan.cuts if arrays[x.buffer.name].handle == handle), None)
    if cut is None:
        return stop.values, None
    name, start = cut.buffer.name, cut.rows(chunk.origin)
    if is_element:
        values = (start + first, *others)
        is_inside = all(0 <= index < n for index, n in zip(others, cut.row, strict=True))
        row, what = values[0] if is_inside else -1, f"{name}{format_shape(values)}"
    else:
        offset = int(value_of(others[0], Type.i64)) + cut.nbytes(chunk.origin)
        values, type_ = (first, offset & Type.u64.mask), prepared.image.code[stop.pc].type
        last = offset + (type_.size if type_ else 1) - 1
        row_bytes = math.prod(cut.row) * cut.buffer.type.size
        row = last // row_bytes if row_bytes and offset >= 0 else -1
        what = f"the access at byte {offset} of {name}"
    if stop.kind != "BufferOutOfBounds" or not _may_exist(row, cut, plan, chunk):
        return values, None
    held = f"{name}[{start}:{start + cut.rows(chunk.length)}]"
    return values, f"{what} is outside this chunk, which holds {held}"


def _may_exist(row: int, cut: Cut, plan: Plan, chunk: Chunk) -> bool:
    if plan.total is None and chunk.length == plan.chunk:
        return row >= 0
    return 0 <= row < cut.rows(chunk.origin + chunk.length if plan.total is None else plan.total)
