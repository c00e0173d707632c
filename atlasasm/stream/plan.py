"""How a launch is cut: which buffers, into how many rows, and how long a chunk is."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from atlasasm.isa.expressions import as_offset_name, evaluate, names
from atlasasm.isa.image import Image
from atlasasm.isa.signature import Buffer, Signature, Stream
from atlasasm.isa.streams import granule_of, obstacle, rows_per_unit
from atlasasm.runtime.arrays import ALIGNMENT, Shape, format_shape
from atlasasm.runtime.budget import format_size
from atlasasm.runtime.config import LaunchConfig
from atlasasm.runtime.geometry import settle_geometry
from atlasasm.runtime.refusals import ArgumentError
from atlasasm.runtime.sizes import Given, bind_sizes, declared_type

SLOTS = 3  # one chunk is read while one is computed and one is written
# The same on every machine, because a float `merge` rounds differently for another chunk.
DEFAULT_POOL_BYTES = 12 << 20


class Extent(NamedTuple):
    """What is known of a cut argument before it is read."""

    whole: Given | None  # None until a pipe or an iterator has ended
    row: Shape | None = None  # the shape of one row, unless the data is flat


class Cut(NamedTuple):
    """A buffer that has `factor / divisor` rows for each unit of the streamed size."""

    buffer: Buffer
    factor: int
    divisor: int
    row: Shape

    def rows(self, length: int) -> int:
        return -(-length * self.factor // self.divisor)

    def shape(self, length: int) -> Shape:
        return self.rows(length), *self.row

    def nbytes(self, length: int) -> int:
        return math.prod(self.shape(length)) * self.buffer.type.size


@dataclass(frozen=True)
class Plan:
    """Lengths and origins count in units of the streamed `size`."""

    signature: Signature
    size: str
    values: dict[str, int]  # the other sizes, and the parameters that shape the launch
    cuts: tuple[Cut, ...]
    granule: int
    chunk: int
    total: int | None  # None if the inputs' end will tell

    @cached_property
    def inputs(self) -> tuple[Cut, ...]:
        return tuple(cut for cut in self.cuts if cut.buffer.direction != "out")

    @cached_property
    def outputs(self) -> tuple[Cut, ...]:
        return tuple(cut for cut in self.cuts if cut.buffer.direction != "in")

    @cached_property
    def merged(self) -> tuple[Buffer, ...]:
        cut = {cut.buffer.name for cut in self.cuts}
        return tuple(b for b in self.signature.buffers if b.merge and b.name not in cut)

    @property
    def pool_bytes(self) -> int:
        return SLOTS * self.slot_bytes(self.chunk)

    def slot_bytes(self, length: int) -> int:
        return sum(padded(cut.nbytes(length)) for cut in self.cuts)

    def input_bytes(self, length: int) -> int:
        return sum(cut.nbytes(length) for cut in self.inputs)

    def shapes(self, length: int) -> dict[str, Shape]:
        """Of every buffer. It refuses a length that a dimension such as `n / 2` does not allow."""
        return bind_sizes(self.signature, self.values | {self.size: length}, {})[1]


def padded(size: int) -> int:
    return size + -size % ALIGNMENT


def declared_stream(image: Image) -> Stream:
    """Refuses a kernel that has none, and says what it lacks."""
    signature = image.signature
    if signature.stream:
        return signature.stream
    firsts = (buffer.dimensions[0] for buffer in signature.buffers)
    size = next((x for first in firsts for x in names(first) if x in signature.sizes), None)
    hint = "it has no buffer whose first dimension is a size, so nothing can be cut"
    if size:
        supposed = replace(signature, stream=Stream(size))
        found = next(filter(None, (obstacle(supposed, b) for b in signature.buffers)), None)
        hint = f"if no lane needs rows outside its own chunk, declare `.stream {size}`"
        hint += f"; but {found.message}" if found else ""
    message = f"{image.kernel.name} declares no .stream, so cutting it might change its result"
    raise ArgumentError(message, at=image.kernel.location, hint=hint)


def cut_buffers(image: Image) -> dict[str, Buffer]:
    size, buffers = declared_stream(image).size, image.signature.buffers
    return {buffer.name: buffer for buffer in buffers if size in names(buffer.dimensions[0])}


def make_plan(
    image: Image,
    config: LaunchConfig,
    values: Mapping[str, int],
    extents: Mapping[str, Extent],
    *,
    chunk: int | None,
    pool: int | None,
) -> Plan:
    """`values` are the shaping scalars that are given, and `extents` those of all given buffers."""
    signature, size = image.signature, declared_stream(image).size
    if config.grid or config.lanes:
        message = "a streamed launch takes its grid or lanes from the kernel, for each chunk"
        raise ArgumentError(message, hint=f"leave them out; to set the length, pass {size}=...")
    buffers = cut_buffers(image)
    values, shapes, total = _bind(signature, size, buffers, dict(values), extents)
    cuts = tuple(
        Cut(buffer, *rows_per_unit(buffer.dimensions[0], size), shapes[name][1:])
        for name, buffer in buffers.items()
    )
    for cut in cuts:
        row = extents.get(cut.buffer.name, Extent(None)).row
        if row not in (None, cut.row):
            needed = f"those of {declared_type(cut.buffer)} have {format_shape(cut.row)}"
            message = f"the rows of {cut.buffer.name} have shape {format_shape(row)}, but {needed}"
            raise ArgumentError(message, declared=cut.buffer.location)
    granule = _granule(signature, size, config, values)
    plan = Plan(signature, size, values, cuts, granule, granule, total)
    length = _chunk_length(plan, chunk, pool)
    if total is not None:
        length = min(length, max(total + -total % granule, granule))
    return replace(plan, chunk=length)


def _bind(
    signature: Signature,
    size: str,
    cut: Mapping[str, Buffer],
    values: dict[str, int],
    extents: Mapping[str, Extent],
) -> tuple[dict[str, int], dict[str, Shape], int | None]:
    """As for a whole launch, if the length is known; otherwise as for an empty one."""
    known = {name: whole for name, (whole, _) in extents.items() if whole is not None}
    leaders = [name for name in cut if name in extents and cut[name].dimensions[0] == size]
    has_total = size in values or not leaders or any(name in known for name in leaders)
    if not has_total:
        known = {name: whole for name, whole in known.items() if name not in cut}
        values[size] = 0
    for name in cut.keys() & extents.keys() - known.keys():
        for dimension, length in zip(
            cut[name].dimensions[1:], extents[name].row or (), strict=False
        ):
            if (found := as_offset_name(dimension)) and length >= found[1]:
                values.setdefault(found[0], length - found[1])
    values, shapes = bind_sizes(signature, values, known)
    total = values.pop(size)
    return values, shapes, total if has_total else None


def _granule(signature: Signature, size: str, config: LaunchConfig, values: dict[str, int]) -> int:
    declared = granule_of(signature)
    if size in names(declared):
        message = f"the block depends on {size}, so it cannot be the granule of its chunks"
        raise ArgumentError(message, hint=f"give one: `.stream {size}, GRANULE`")
    block = settle_geometry(signature, config, values | {size: 0}).block
    assert signature.stream
    if signature.stream.granule:
        return signature.stream.granule
    # A block that overrides the declared one must not undo what the assembler has checked.
    return math.lcm(int(evaluate(declared, values)) or 1, block[0] or 1)


def _chunk_length(plan: Plan, chunk: int | None, pool: int | None) -> int:
    granule = plan.granule
    if chunk is not None and pool is not None:
        raise ArgumentError("the size of a chunk is given as chunk or as pool, not both")
    if chunk is not None:
        if chunk % granule:
            nearest = max(chunk - chunk % granule, granule)
            message = f"a chunk of {chunk:,} is no multiple of the granule, {granule:,}"
            assert plan.signature.stream
            at = plan.signature.stream.location
            raise ArgumentError(message, declared=at, hint=f"use {nearest}")
        return chunk
    room = (DEFAULT_POOL_BYTES if pool is None else pool) // SLOTS
    if pool is not None and plan.slot_bytes(granule) > room:
        least = f"{SLOTS} chunks of {granule:,} need {SLOTS * plan.slot_bytes(granule):,} bytes"
        raise ArgumentError(f"a pool of {format_size(pool)} is too small: {least}")
    count = room // (sum(cut.nbytes(granule) for cut in plan.cuts) or granule)
    while count > 1 and plan.slot_bytes(count * granule) > room:
        count -= 1
    return max(count, 1) * granule
