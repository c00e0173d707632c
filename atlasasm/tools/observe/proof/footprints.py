"""The bytes of buffers that each block touches, which follow from its representative's.

They show that no two blocks race, that no block reads unwritten device memory, and that every
output is written.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from atlasasm.engines.vector.batch import Batch
from atlasasm.engines.vector.events import Transfer
from atlasasm.engines.vector.values import Array
from atlasasm.runtime.launch import Launch, Triple
from atlasasm.runtime.overlaps import overlap
from atlasasm.tools.observe.check.ordering import ATOMIC, ATOMIC_READ, READ, WRITE, access_kind
from atlasasm.tools.observe.check.written_memory import WRITTEN, WrittenMemory
from atlasasm.tools.observe.observation import LaunchObserver
from atlasasm.tools.observe.proof.classes import BlockClass, NoProofError
from atlasasm.tools.observe.proof.strides import Difference, Inputs, alignment

_MOST_LOGGED = 1 << 23  # accesses, of 16 bytes each


class _Access(NamedTuple):
    strides: Triple
    ids: Array
    offsets: Array
    size: int
    stores: bool


@dataclass
class _Buffer:
    data: Array
    states: Array | None  # see `WrittenMemory`
    is_logged: bool
    kinds: set[str] = field(default_factory=set)
    log: list[_Access] = field(default_factory=list)
    is_affine: bool = True
    must_be_constant: bool = False
    granule: int = 8
    written: Array | None = None  # for each granule, once the proof is done

    @property
    def is_changed(self) -> bool:
        return bool(self.kinds - {READ, ATOMIC_READ})


class _Pattern(NamedTuple):
    """The granules of one representative, among its accesses with these strides."""

    blocks: BlockClass
    strides: Triple
    written: Array
    only_read: Array
    read_first: Array  # before the block writes them, if it does


class Footprints(LaunchObserver):
    """It also keeps a copy of each buffer from before the first write, for `restore`."""

    def __init__(
        self, launch: Launch, writable: Collection[int], memory: WrittenMemory | None
    ) -> None:
        self._launch, self._writable, self._memory = launch, writable, memory
        self._buffers: dict[int, _Buffer] = {}
        self._saved: dict[int, Array] = {}
        self._logged = 0

    def before_transfer(self, batch: Batch, transfer: Transfer) -> None:
        kind, handle = transfer.area
        if transfer.stores and kind == "buffer" and handle not in self._saved:
            self._saved[int(handle)] = self._launch.memory.buffers[int(handle)].data.copy()

    def restore(self) -> None:
        for handle, saved in reversed(self._saved.items()):  # they may overlap
            self._launch.memory.buffers[handle].data[...] = saved

    def add(
        self, inputs: Inputs, transfer: Transfer, difference: Difference, *, is_constant: bool
    ) -> None:
        """With `is_constant`, the proof takes it that every block loads the same value."""
        buffer, size = self._buffer(int(transfer.area.key)), transfer.type.size
        buffer.kinds.add(access_kind(inputs.step.operation.instruction))
        buffer.must_be_constant |= is_constant
        if isinstance(difference, int):
            if access_kind(inputs.step.operation.instruction) == WRITE:
                raise NoProofError("an address depends on data, or is not affine")
            buffer.is_affine = False
            return
        offsets = inputs.part(transfer.offsets())
        below = offsets.view(np.uint64)
        inputs.keep(difference, below, buffer.data.size - size - below)
        if buffer.is_logged:
            ids = inputs.part(transfer.lanes.ids)
            buffer.log.append(_Access(difference, ids, offsets, size, transfer.stores))
            self._logged += len(ids)
            if self._logged > _MOST_LOGGED:
                raise NoProofError("each block makes too many accesses")

    def _buffer(self, handle: int) -> _Buffer:
        if handle not in self._buffers:
            program = self._launch.program
            if program and program.arena_parts(handle) is not None:
                raise NoProofError("several allocations share a buffer")
            data = self._launch.memory.buffers[handle].data
            states = self._memory.states(data) if self._memory else None
            is_logged = handle in self._writable or states is not None
            self._buffers[handle] = _Buffer(data, states, is_logged)
        return self._buffers[handle]

    def prove(self, classes: Sequence[BlockClass], outputs: Collection[int]) -> None:
        """`outputs` are the handles of the buffers that must be written in full."""
        buffers = [*map(self._buffer, {*self._buffers, *outputs})]
        for buffer in buffers:
            others = (x.data for x in buffers if x is not buffer)
            if buffer.is_changed and any(overlap(buffer.data, x) for x in others):
                raise NoProofError("two buffers overlap")
            if buffer.is_changed and buffer.must_be_constant:
                raise NoProofError("an address or a branch depends on a buffer that is written")
            is_atomic = bool(buffer.kinds) and buffer.kinds <= {ATOMIC, ATOMIC_READ}
            if buffer.states is not None or (buffer.is_changed and not is_atomic):
                self._prove_apart(buffer, classes)
        for buffer in map(self._buffer, outputs):
            is_exempt = not buffer.data.size or (buffer.is_changed and WRITE not in buffer.kinds)
            if not (is_exempt or (buffer.written is not None and buffer.written.all())):
                raise NoProofError("an output is not written in full")

    def note_writes(self) -> None:
        """Call it once the whole launch has run."""
        for buffer in self._buffers.values():
            if self._memory and buffer.states is not None and buffer.written is not None:
                is_written = buffer.written.repeat(buffer.granule)
                np.putmask(buffer.states, is_written, WRITTEN)
                self._memory.note_writes(buffer.data, int(np.count_nonzero(is_written)))

    def _prove_apart(self, buffer: _Buffer, classes: Sequence[BlockClass]) -> None:
        if not (buffer.is_affine and buffer.is_logged and buffer.kinds <= {READ, WRITE}):
            raise NoProofError("a buffer has atomics, or addresses that are not affine")
        bits = buffer.granule | buffer.data.size
        for access in buffer.log:
            bits |= int(np.bitwise_or.reduce(access.offsets)) | access.size
            bits |= alignment(access.strides)
        buffer.granule = granule = bits & -bits
        patterns = [*self._patterns(buffer, classes)]
        if buffer.states is not None:
            ones = np.full(granule, WRITTEN, np.uint8).view(f"u{granule}")
            is_unwritten = buffer.states.view(ones.dtype) != ones
            if any(_any(is_unwritten, x, x.read_first) for x in patterns):
                raise NoProofError("a block reads unwritten memory")
        if not buffer.is_changed:
            return
        if len({x.blocks for x in patterns}) < len(patterns):
            raise NoProofError("a block's accesses to a buffer have different strides")
        written = np.zeros(buffer.data.size // granule, np.bool_)
        for x in patterns:
            if len(x.written):
                view, index = _in_each_block(written, x, x.written)
                view[..., index] = True
        # If two blocks write one granule, fewer are marked than the blocks write in all.
        total = sum(len(x.written) * x.blocks.size for x in patterns)
        if np.count_nonzero(written) < total or any(
            _any(written, x, x.only_read) for x in patterns
        ):
            raise NoProofError("blocks race with each other")
        buffer.written = written

    def _patterns(self, buffer: _Buffer, classes: Sequence[BlockClass]) -> Iterator[_Pattern]:
        if not buffer.log:
            return
        granule, width = buffer.granule, self._launch.geometry.block_size
        numbers = {x: number for number, x in enumerate({x.strides for x in buffer.log})}
        parts = [
            (x, x.offsets // granule + part)
            for x in buffer.log
            for part in range(x.size // granule)
        ]
        granules = np.concatenate([found for _, found in parts])
        rows = np.concatenate([x.ids for x, _ in parts]) // width
        lengths = [len(x.ids) for x, _ in parts]
        stores = np.repeat([x.stores for x, _ in parts], lengths)
        kinds = np.repeat([numbers[x.strides] for x, _ in parts], lengths)
        for row, blocks in enumerate(classes):
            own = (rows == row).nonzero()[0]
            # A stride makes no difference along an axis on which the class has one block.
            alike: dict[Triple, Array] = defaultdict(lambda: np.zeros(len(numbers), np.bool_))
            for strides, number in numbers.items():
                x, y, z = (
                    s // granule * (n > 1) for s, n in zip(strides, blocks.counts, strict=True)
                )
                alike[x, y, z][number] = True
            for strides, is_alike in alike.items():
                if len(chosen := own[is_alike[kinds[own]]]):
                    touched, firsts = np.unique(granules[chosen], return_index=True)
                    is_written = np.zeros(len(touched), np.bool_)
                    is_written[touched.searchsorted(granules[chosen[stores[chosen]]])] = True
                    read_first = touched[~stores[chosen[firsts]]]
                    yield _Pattern(
                        blocks, strides, touched[is_written], touched[~is_written], read_first
                    )


def _in_each_block(flags: Array, pattern: _Pattern, granules: Array) -> tuple[Array, Array | slice]:
    """A view of the flags with an axis for each of the grid's, and an index into its last axis."""
    first, span = granules.item(0), granules.item(-1) - granules.item(0) + 1
    shape, strides = (*pattern.blocks.counts[::-1], span), (*pattern.strides[::-1], 1)
    view: Array = np.ndarray(shape, np.bool_, flags.data, first, strides)
    return view, slice(None) if span == len(granules) else granules - first


def _any(flags: Array, pattern: _Pattern, granules: Array) -> bool:
    if not len(granules):
        return False
    view, index = _in_each_block(flags, pattern, granules)
    # Blocks may all read the same, so one plane at a time bounds the memory.
    return any(plane[..., index].any() for layer in view for plane in layer)
