"""The race checker: finds the accesses that race with an earlier one, however the lanes ran."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from atlasasm.engines.vector.batch import Batch
from atlasasm.engines.vector.events import POOLS, Area, StepEvent, Transfer
from atlasasm.engines.vector.lanes import Lanes
from atlasasm.engines.vector.values import Array
from atlasasm.isa.cuda import RESERVED_SHARED
from atlasasm.isa.opcode import Effect
from atlasasm.runtime.launch import Launch
from atlasasm.tools.observe.check.happens_before import AccessedMemory
from atlasasm.tools.observe.check.ordering import (
    ATOMIC,
    ATOMIC_READ,
    BLOCK_ATOMIC,
    BLOCK_ATOMIC_READ,
    READ,
    WRITE,
    access_kind,
)
from atlasasm.tools.observe.check.shadow_memory import (
    RegionOffset,
    ShadowMemory,
    ShadowTable,
    TouchedGranules,
    touched_granules,
)
from atlasasm.tools.observe.check.stamps import Stamps
from atlasasm.tools.observe.observation import LaunchObserver

FREE = "free"

# In cooperative groups' wide tiles, all the lanes of a warp store one value to one place there.
_RESERVED = Area("shared", RESERVED_SHARED)

# The kinds that conflict with each kind. Two atomics conflict only if they are from two blocks.
CONFLICTS = {
    READ: (WRITE, ATOMIC, BLOCK_ATOMIC),
    WRITE: (WRITE, READ, ATOMIC, ATOMIC_READ, BLOCK_ATOMIC, BLOCK_ATOMIC_READ),
    ATOMIC: (WRITE, READ, BLOCK_ATOMIC, BLOCK_ATOMIC_READ),
    ATOMIC_READ: (WRITE, BLOCK_ATOMIC),
    BLOCK_ATOMIC: (WRITE, READ, ATOMIC, ATOMIC_READ, BLOCK_ATOMIC, BLOCK_ATOMIC_READ),
    BLOCK_ATOMIC_READ: (WRITE, ATOMIC, BLOCK_ATOMIC),
}

# From the stamps of earlier accesses and of present ones, to whether each pair races.
_Test = Callable[[Array, Array], Array]


class Hazards(NamedTuple):
    """Accesses of one step, each of which races with an earlier access of `other_kind`."""

    batch: Batch
    area: Area
    kind: str
    other_kind: str
    stamps: Array
    others: Array  # the stamps of the earlier accesses
    bytes: Array  # for each pair, the offset in the area of a byte that both touch

    def part(self, chosen: Array) -> "Hazards":
        return self._replace(
            stamps=self.stamps[chosen], others=self.others[chosen], bytes=self.bytes[chosen]
        )


class Accesses(NamedTuple):
    """Some lanes' accesses in one step."""

    kind: str
    mapped: RegionOffset
    offsets: Array  # in the region
    stamps: Array

    def part(self, chosen: Array) -> "Accesses":
        return self._replace(offsets=self.offsets[chosen], stamps=self.stamps[chosen])


class RaceChecker(LaunchObserver):
    """Compares each access with the shadow memory, and then records it there."""

    _conflicts: Mapping[str, tuple[str, ...]] = CONFLICTS

    def __init__(
        self,
        launch: Launch,
        stamps: Stamps,
        shadow: ShadowMemory,
        report: Callable[[Hazards], None],
        ignored: Collection[int] = (),
    ) -> None:
        self._ignored = ignored  # pcs
        self._launch, self._stamps, self._shadow, self._report = launch, stamps, shadow, report
        self._order = shadow.order
        self._are_unordered: _Test = (self._order or stamps).are_unordered

    def before_transfer(self, batch: Batch, transfer: Transfer) -> None:
        if self._order:
            self._order.before_transfer(batch, transfer)

    def after_step(self, step: StepEvent) -> None:
        if step.transfer and step.group.pc not in self._ignored:
            self._access(step, step.transfer)
        if self._order:
            self._order.after_step(step)
            if self._order.needs_collection:
                self._order.collect()
        elif Effect.BARRIER in step.operation.instruction.opcode.effects and (
            self._stamps.pass_barrier(step.batch, step.group.lanes)
        ):
            self._stamps.renumber(self._shadow.arrays())

    def after_batch(self, batch: Batch) -> None:
        self._shadow.forget_shared()

    def before_free(self, batch: Batch, lanes: Lanes, handles: Array) -> None:
        """A free counts as a write to the whole pool. Its shadow is then cleared for reuse."""
        pools, group = self._launch.memory.pools, batch.scheduler.current
        mapped = self._shadow.of(POOLS)
        assert pools and mapped and group
        starts, sizes = pools.lookup(handles)
        stamps = (self._order or self._stamps).of(batch, lanes, group.pc)
        for kind, table in mapped.region.tables.items():
            found = _UnorderedAccesses(self._are_unordered, stamps, starts)
            for touched in table.ranges(starts, sizes):
                for array in table.arrays:
                    found.compare(table, touched, array[touched.granules])
                    array[touched.granules] = 0
            if pairs := found.pairs(0):
                self._report(Hazards(batch, POOLS, FREE, kind, *pairs))

    def _access(self, step: StepEvent, transfer: Transfer) -> None:
        batch, kind = step.batch, access_kind(step.operation.instruction)
        mapped = self._shadow.of(transfer.area, batch)
        if mapped is None:
            return
        (region, start), size = mapped, transfer.type.size
        offsets = transfer.offsets() + start if start else transfer.offsets()
        stamps = (self._order or self._stamps).of(batch, transfer.lanes, step.group.pc)
        if self._order:
            self._order.synchronise(
                step, AccessedMemory(region, offsets, transfer.area.kind == "shared")
            )
        if transfer.area == POOLS:
            region.grow_to(int(offsets.max()) + size)
        self._compare(step, Accesses(kind, mapped, offsets, stamps))

    def _compare(self, step: StepEvent, accesses: Accesses) -> None:
        assert step.transfer
        area, size = step.transfer.area, step.transfer.type.size
        kind, (region, start), offsets, stamps = accesses
        found = {
            other: _UnorderedAccesses(self._test(kind, other), stamps, offsets)
            for other in self._conflicts[kind]
            if other in region.tables or other == kind
        }
        for other, unordered in found.items():
            if table := region.tables.get(other):
                touched = touched_granules(offsets, size, table.shift)
                for array in table.arrays:
                    unordered.compare(table, touched, array[touched.granules])
        table = region.table(kind)
        if (overlap := table.record(offsets, size, stamps)) and kind in found:
            found[kind].compare(table, *overlap)
        for other, unordered in found.items():
            if pairs := unordered.pairs(start):
                self._found(Hazards(step.batch, area, kind, other, *pairs))

    def _found(self, hazards: Hazards) -> None:
        if hazards.area != _RESERVED:
            self._report(hazards)

    def _test(self, *kinds: str) -> _Test:
        return self._are_unordered if READ in kinds or WRITE in kinds else self._are_out_of_scope

    def _are_out_of_scope(self, earlier: Array, stamps: Array) -> Array:
        return self._stamps.are_foreign(earlier, stamps) & self._are_unordered(earlier, stamps)


class _UnorderedAccesses:
    """For each access of a step, the first earlier one found that is unordered with it."""

    def __init__(self, races: _Test, stamps: Array, offsets: Array) -> None:
        self._races, self._offsets = races, offsets
        self.stamps = stamps
        self.others: Array | None = None
        self.bytes = offsets

    def compare(self, table: ShadowTable, touched: TouchedGranules, earlier: Array) -> None:
        if not earlier.any():
            return
        hits = self._races(earlier, touched.spread(self.stamps)).nonzero()[0]
        if not len(hits):
            return
        if self.others is None:
            self.others, self.bytes = np.zeros_like(self.stamps), self._offsets.copy()
        hits = hits[::-1]  # the last assignment wins, and the first hit must stay
        indices = hits if touched.indices is None else touched.indices[hits]
        is_new = self.others[indices] == 0
        hits, indices = hits[is_new], indices[is_new]
        self.others[indices] = earlier[hits]
        starts = touched.granules[hits] << table.shift
        self.bytes[indices] = np.maximum(starts, self._offsets[indices])

    def pairs(self, start: int) -> tuple[Array, Array, Array] | None:
        """The last three fields of `Hazards`, for an area at `start`. None if nothing races."""
        if self.others is None:
            return None
        indices = self.others.nonzero()[0]
        return self.stamps[indices], self.others[indices], self.bytes[indices] - start
