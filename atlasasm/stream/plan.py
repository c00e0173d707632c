"""The plan of a stream: which buffers are cut into windows, and how long a chunk is."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from atlasasm.isa.expressions import as_offset_name, evaluate, names
from atlasasm.isa.image import Image
from atlasasm.isa.python_terms import in_source_terms
from atlasasm.isa.signature import Buffer, Signature, Stream
from atlasasm.isa.streams import granule_of, rows_per_unit, stream_violation
from atlasasm.isa.types import identity_bits
from atlasasm.runtime.arrays import ALIGNMENT, Shape, format_shape
from atlasasm.runtime.config import LaunchConfig
from atlasasm.runtime.errors import ArgumentError
from atlasasm.runtime.sizes import Given, bind_sizes, declared_type
from atlasasm.stream.growth import Growth
from atlasasm.support.diagnostics import Location

SLOTS = 3  # one chunk is read while one is computed and one is written


class CutBuffer(NamedTuple):
    """A buffer that is split by its first dimension, so that a chunk sees a window of it.

    It has `factor / divisor` rows for each unit of the streamed size. A window holds the chunk's
    own rows, and a halo of `before` and `after` rows around them.
    """

    buffer: Buffer
    factor: int
    divisor: int
    row: Shape
    initial_bits: int = 0  # what an output without a source is filled with
    before: int = 0
    after: int = 0
    # The streamed size and the rows of the whole buffer, if those are only roughly in proportion.
    whole: tuple[int, int] | None = None
    is_recomputed: bool = False  # then no chunk passes on what it has written to its halo

    def rows(self, length: int) -> int:
        rows = -(-length * self.factor // self.divisor)
        if self.whole is None:
            return rows
        total, count = self.whole
        return count if length >= total else min(rows, count)

    def own_shape(self, origin: int, length: int) -> Shape:
        """Of the rows that belong to a chunk, or to a run of chunks."""
        return self.rows(origin + length) - self.rows(origin), *self.row

    def shape(self, length: int) -> Shape:
        return self.rows(length), *self.row

    @property
    def row_bytes(self) -> int:
        return math.prod(self.row) * self.buffer.type.size

    def nbytes(self, length: int) -> int:
        return self.rows(length) * self.row_bytes

    @property
    def halo(self) -> int:
        return self.before + self.after

    def window_bytes(self, length: int) -> int:
        """The memory for one window, rounded up to a cache line."""
        size = (self.rows(length) + self.halo) * self.row_bytes
        return size + -size % ALIGNMENT

    def start(self, origin: int) -> int:
        """The first row in the window of the chunk that begins at `origin`."""
        return max(self.rows(origin) - self.before, 0)

    def stop(self, end: int, total: int) -> int:
        return min(self.rows(end) + self.after, self.rows(total))


class InputShape(NamedTuple):
    """What is known of an argument's shape before its data is read."""

    full: Given | None  # the shape or element count; None for a pipe or an iterator
    row: Shape | None = None  # the shape of one row, unless the data is flat


@dataclass(frozen=True)
class StreamPlan:
    """Lengths and origins are in units of the streamed size, whose name is `size`."""

    signature: Signature
    size: str
    values: dict[str, int]  # the other sizes, and the parameters that shape the launch
    uncut_shapes: dict[str, Shape]
    cuts: tuple[CutBuffer, ...]
    granule: int  # a chunk's length is a multiple of this
    chunk: int
    total: int | None  # the streamed size; None if it is known only when the input ends
    growth: Growth | None = None  # None if the one chunk is the whole launch
    lookahead: int = 0  # how far an input of unknown length must be read past a chunk
    max_size: int = 1 << 64  # how long such an input may be
    is_proven: bool = True  # whether no access can leave its window
    carried: frozenset[str] = frozenset()  # the `merge` outputs that pass from chunk to chunk
    dependence: tuple[str, Location] | None = None  # why the chunks must run in order, if they must
    scratch: tuple[CutBuffer, ...] = ()  # windows that only the chunk being computed has
    summed: frozenset[str] = frozenset()  # the `merge` outputs that are accumulators of float sums

    @cached_property
    def inputs(self) -> tuple[CutBuffer, ...]:
        return tuple(cut for cut in self.cuts if cut.buffer.direction != "out")

    @cached_property
    def outputs(self) -> tuple[CutBuffer, ...]:
        return tuple(cut for cut in self.cuts if cut.buffer.direction != "in")

    @cached_property
    def merged(self) -> tuple[Buffer, ...]:
        return tuple(b for b in self.signature.buffers if b.merge and b.name in self.uncut_shapes)

    @property
    def pool_bytes(self) -> int:
        return self.pool_bytes_for(self.chunk)

    def pool_bytes_for(self, length: int) -> int:
        return SLOTS * self.slot_bytes(length) + sum(x.window_bytes(length) for x in self.scratch)

    def slot_bytes(self, length: int) -> int:
        return sum(cut.window_bytes(length) for cut in self.cuts)

    def input_bytes(self, length: int) -> int:
        return sum(cut.nbytes(length) for cut in self.inputs)

    def without_halos(self) -> "StreamPlan":
        cuts = tuple(cut._replace(before=0, after=0) for cut in self.cuts)
        return replace(self, cuts=cuts, lookahead=0)

    def check_total(self, total: int) -> None:
        """Refuse a length that a dimension or an extent such as `n / 2` does not allow."""
        bind_sizes(self.signature, self.values | {self.size: total}, {})
        if self.growth:
            self.growth.check(total)

    def check_max_size(self, seen: int) -> None:
        if seen > self.max_size:
            message = f"{self.size} has passed {self.max_size:,}, where an index may wrap around"
            raise ArgumentError(message, hint=f"give the length, as {self.size}=...")

    def check_independent(self, hint: str) -> None:
        """Refuse a kernel whose chunks cannot run in parallel."""
        if self.dependence:
            reason, location = self.dependence
            message = f"the chunks must run one after another: {reason}"
            raise ArgumentError(message, at=location, hint=hint)


def declared_stream(image: Image) -> Stream:
    """The kernel's `.stream`. If it has none, the error says how to declare one."""
    signature = image.signature
    if signature.stream:
        return signature.stream
    firsts = (buffer.dimensions[0] for buffer in signature.buffers)
    size = next((x for first in firsts for x in names(first) if x in signature.sizes), None)
    hint = "it has no buffer whose first dimension is a size, so nothing can be cut"
    if size:
        supposed = replace(signature, stream=Stream(size))
        found = next(filter(None, (stream_violation(supposed, b) for b in signature.buffers)), None)
        hint = f"if each lane needs only rows near its own, declare `.stream {size}`"
        hint += f"; but {found.message}" if found else ""
    message = f"{image.kernel.name} declares no .stream, so it has no size to be cut along"
    at = image.kernel.location
    raise ArgumentError(in_source_terms(message, at), at=at, hint=in_source_terms(hint, at))


def cut_buffers(image: Image) -> dict[str, Buffer]:
    size, buffers = declared_stream(image).size, image.signature.buffers
    return {buffer.name: buffer for buffer in buffers if size in names(buffer.dimensions[0])}


def make_plan(
    image: Image,
    config: LaunchConfig,
    values: Mapping[str, int],
    inputs: Mapping[str, InputShape],
) -> StreamPlan:
    """A plan without halos or a chunk length, which `chunking.with_chunks` adds.

    `values` has the given scalars that shape the launch, and `inputs` every given buffer.
    """
    signature, size = image.signature, declared_stream(image).size
    if config.grid or config.lanes:
        message = "a streamed launch takes its grid or lanes from the kernel"
        raise ArgumentError(message, hint=f"leave them out; to set the length, pass {size}=...")
    buffers = cut_buffers(image)
    values, shapes, total = _bind(signature, size, buffers, dict(values), inputs)
    cuts = tuple(
        CutBuffer(b, *rows_per_unit(b.dimensions[0], size), shapes[name][1:], _initial_bits(b))
        for name, b in buffers.items()
    )
    for cut in cuts:
        row = inputs.get(cut.buffer.name, InputShape(None)).row
        if row not in (None, cut.row):
            needed = f"those of {declared_type(cut.buffer)} have {format_shape(cut.row)}"
            message = f"the rows of {cut.buffer.name} have shape {format_shape(row)}, but {needed}"
            raise ArgumentError(message, declared=cut.buffer.location)
    granule = _granule(signature, size, config, values)
    uncut = {name: shape for name, shape in shapes.items() if name not in buffers}
    return StreamPlan(signature, size, values, uncut, cuts, granule, granule, total)


def _initial_bits(buffer: Buffer) -> int:
    return identity_bits(buffer.merge, buffer.type) if buffer.merge else 0


def _bind(
    signature: Signature,
    size: str,
    cut: Mapping[str, Buffer],
    values: dict[str, int],
    inputs: Mapping[str, InputShape],
) -> tuple[dict[str, int], dict[str, Shape], int | None]:
    """Bind the sizes as a whole launch would. An unknown streamed size is bound as 0.

    Returns the other sizes, every buffer's shape, and the streamed size if it is known.
    """
    known = {name: full for name, (full, _) in inputs.items() if full is not None}
    # The inputs whose row count is the streamed size itself.
    leaders = [name for name in cut if name in inputs and cut[name].dimensions[0] == size]
    has_total = size in values or not leaders or any(name in known for name in leaders)
    if not has_total:
        known = {name: full for name, full in known.items() if name not in cut}
        values[size] = 0
    for name in cut.keys() & inputs.keys() - known.keys():
        row = inputs[name].row or ()
        for dimension, length in zip(cut[name].dimensions[1:], row, strict=False):
            if (found := as_offset_name(dimension)) and length >= found[1]:
                values.setdefault(found[0], length - found[1])
    values, shapes = bind_sizes(signature, values, known)
    total = values.pop(size)
    return values, shapes, total if has_total else None


def _granule(signature: Signature, size: str, config: LaunchConfig, values: dict[str, int]) -> int:
    assert signature.stream
    declared = granule_of(signature)
    if size in names(declared):
        message = f"the block depends on {size}, so it cannot be the granule of its chunks"
        hint = in_source_terms(f"give one: `.stream {size}, GRANULE`", signature.stream.location)
        raise ArgumentError(message, hint=hint)
    if signature.stream.granule:
        return signature.stream.granule
    block = config.block or (1,)
    # A block that overrides the declared one must not undo what the assembler has checked.
    return math.lcm(int(evaluate(declared, values)) or 1, block[0] or 1)
