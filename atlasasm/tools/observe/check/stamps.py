"""Access stamps: the block, epoch, lane and instruction of an access, in one integer.

A block's epoch counts the barriers that it has passed. Two accesses are ordered (one happens before
the other) if they are from the same block, and from the same lane or different epochs. The stamp 0
means no access.

If more than barriers can order a kernel's accesses, `happens_before` decides, and the epoch is the
lane's time.
"""

import numpy as np

from atlasasm.engines.vector.batch import Batch
from atlasasm.engines.vector.lanes import Lanes
from atlasasm.engines.vector.values import Array
from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.opcode import Effect
from atlasasm.runtime.launch import Geometry
from atlasasm.support.errors import AtlasError

# With fewer bits, the shadow memory would have to be renumbered too often.
_MIN_EPOCH_BITS = 6
_MAX_TIME = (1 << 32) - 1  # that a vector clock can hold


class Stamps:
    """The bit layout of one launch's stamps: 32 bits if that is enough, else 64."""

    def __init__(
        self, kernel: CheckedKernel, geometry: Geometry, *, has_times: bool = False
    ) -> None:
        code = {pc: kernel.image.code[pc] for pc in sorted(kernel.reachable)}
        self.pcs = [pc for pc, x in code.items() if x.is_memory_access or x.is_pool_operation]
        self._sites = {pc: site for site, pc in enumerate(self.pcs)}
        self._block_size = geometry.block_size
        self._lane_shift = max(len(self.pcs) - 1, 0).bit_length()
        self._epoch_shift = self._lane_shift + (geometry.block_size - 1).bit_length()
        has_barriers = any(Effect.BARRIER in x.opcode.effects for x in code.values())
        block_bits = geometry.block_count.bit_length()
        needed = self._epoch_shift + _MIN_EPOCH_BITS * has_barriers + block_bits
        if needed > 64:
            raise AtlasError("LimitExceeded", "the launch has too many blocks to be checked")
        self.dtype = np.dtype(np.uint32 if needed <= 32 and not has_times else np.uint64)
        self._block_shift = 8 * self.dtype.itemsize - max(block_bits, 1)
        self.last_epoch = (1 << self._block_shift - self._epoch_shift) - 1
        self.last_time = min(self.last_epoch, _MAX_TIME)
        self._batch: Batch | None = None
        self._table = np.empty((0, 0), self.dtype)  # each lane's stamp, without an instruction

    def of(self, batch: Batch, lanes: Lanes, pc: int) -> Array:
        return lanes.flat(lanes.take(self._table_of(batch))) | self._sites[pc]

    def pack(self, blocks: Array, times: Array, lanes: Array, pc: int) -> Array:
        rest = times << self._epoch_shift | lanes << self._lane_shift | self._sites[pc]
        result: Array = (blocks + 1).astype(self.dtype) << self._block_shift
        return result | rest.astype(self.dtype)

    def moved(self, stamps: Array, blocks: int) -> Array:
        """The same accesses, so many blocks later."""
        return stamps + (blocks << self._block_shift)

    def pass_barrier(self, batch: Batch, lanes: Lanes) -> bool:
        """Advance the epoch of these lanes' blocks. Returns whether `renumber` must follow."""
        table, has_passed = self._table_of(batch), np.zeros(batch.layout.height, self.dtype)
        has_passed[lanes.block_indices] = 1 << self._epoch_shift
        table += has_passed[:, None]
        return int(self._epochs(table[:, 0]).max()) >= self.last_epoch

    def renumber(self, shadows: list[Array]) -> None:
        """Make each block's current epoch 1, and all its earlier ones 0."""
        assert self._batch
        present, first = self._epochs(self._table[:, 0]), self._batch.first_block + 1
        for stamps in (*shadows, self._table.reshape(-1)):
            indices = (stamps >> self._block_shift >= first).nonzero()[0]
            old = stamps[indices]
            epochs = self._epochs(old)
            is_present = epochs == present[(old >> self._block_shift) - first]
            stamps[indices] = old ^ (epochs ^ is_present) << self._epoch_shift

    def are_foreign(self, earlier: Array, stamps: Array) -> Array:
        """Where `earlier` is an access, and comes from another block than `stamps`."""
        result: Array = ((earlier ^ stamps) >= 1 << self._block_shift) & (earlier != 0)
        return result

    def are_unordered(self, earlier: Array, stamps: Array) -> Array:
        difference = earlier ^ stamps
        # One wrapping comparison tests both that the lanes differ and that no higher field does.
        lowest = 1 << self._lane_shift
        are_siblings = difference - lowest < (1 << self._epoch_shift) - lowest
        result: Array = are_siblings | ((difference >= 1 << self._block_shift) & (earlier != 0))
        return result

    def distances(self, earlier: Array, stamps: Array) -> Array:
        """0 for one lane. Otherwise more, the larger the aligned group that holds both lanes."""
        block_and_lane = (1 << 8 * self.dtype.itemsize) - (1 << self._lane_shift)
        result: Array = (earlier ^ stamps) & block_and_lane - (self.last_epoch << self._epoch_shift)
        return result

    def blocks_of(self, stamps: Array) -> Array:
        return (stamps >> self._block_shift).astype(np.int64) - 1

    def times_of(self, stamps: Array) -> Array:
        return self._epochs(stamps).astype(np.int64)

    def lanes_of(self, stamps: Array) -> Array:
        return ((stamps & (1 << self._epoch_shift) - 1) >> self._lane_shift).astype(np.int64)

    def site_of(self, pc: int) -> int:
        return self._sites[pc]

    def sites_of(self, stamps: Array) -> Array:
        return stamps & (1 << self._lane_shift) - 1

    def pc_of(self, stamp: int) -> int:
        return self.pcs[stamp & (1 << self._lane_shift) - 1]

    def gid_of(self, stamp: int) -> int:
        lane = (stamp & (1 << self._epoch_shift) - 1) >> self._lane_shift
        return ((stamp >> self._block_shift) - 1) * self._block_size + lane

    def _epochs(self, stamps: Array) -> Array:
        return stamps >> self._epoch_shift & self.last_epoch

    def _table_of(self, batch: Batch) -> Array:
        if batch is not self._batch:
            blocks = np.arange(batch.blocks.start + 1, batch.blocks.stop + 1, dtype=self.dtype)
            lanes = np.arange(batch.layout.width, dtype=self.dtype)
            self._batch = batch
            self._table = blocks[:, None] << self._block_shift | lanes << self._lane_shift
        return self._table
