"""The happens-before order of `docs/memory.md`, for kernels with `bar.warp` or a release.

Each lane has a **time**, which is in the stamps of its accesses. It grows at a release, and lanes
that meet at a barrier or a `bar.warp` all go on at a time later than any of theirs. So blocks that
run the same code have the same times, whatever the schedule, and vector clocks stay short.

A vector clock that gives the time t to a component has seen that component's accesses before t.
There is a component for each block, and one for each lane. A write that releases through an earlier
fence is seen with what came before the fence, but without what lies between the two. So each atomic
write instruction has components of its own too.
"""

from collections.abc import Hashable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from atlasasm.engines.vector.affine import as_array
from atlasasm.engines.vector.batch import Batch
from atlasasm.engines.vector.events import StepEvent, Transfer
from atlasasm.engines.vector.lanes import Lanes
from atlasasm.engines.vector.values import Array
from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.limits import WARP_SIZE
from atlasasm.isa.opcode import Effect
from atlasasm.runtime.launch import Geometry
from atlasasm.support.errors import AtlasError
from atlasasm.tools.observe.check import ordering
from atlasasm.tools.observe.check.ordering import acquires, covers_launch, releases
from atlasasm.tools.observe.check.releases import Releases
from atlasasm.tools.observe.check.stamps import Stamps
from atlasasm.tools.observe.check.vector_clocks import MAX_COMPONENTS, VectorClocks, distinct
from atlasasm.tools.observe.records import atomic_old_and_new

# The rows of a lane's state. The first two are clocks. They are apart because many lanes acquire
# the same clock, while each warp has its own from `bar.warp`.
_ACQUIRED, _MET, _BARRIER_TIME, _TIME = range(4)


class Lack(Enum):
    """Why a release did not order an access before another."""

    FENCE = auto()  # a relaxed read saw the release, and no wide enough fence followed
    SCOPE = auto()  # it was released only to its own block
    READ = auto()  # no atomic read of the later lane saw the release


class _Scoped(NamedTuple):
    """What passes between the lanes of one block, or of the launch. Arrays are by lane id."""

    is_wide: bool
    fenced: Array  # each lane's state at its latest releasing fence
    inherited: Array  # the clock of the fences that its block ran before the latest barrier
    pending: Array  # the clocks that its relaxed reads saw, which a fence would acquire
    released: dict[Hashable, Releases]  # for each region of memory

    def follows_fence(self, ids: Array) -> Array:
        """Whether each of these lanes' relaxed writes would release something."""
        result: Array = (self.fenced[_TIME, ids] != 0) | (self.inherited[ids] != 0)
        return result


class AccessedMemory(NamedTuple):
    """The memory that a step's lanes access. Overlapping buffers are one `region`."""

    region: Hashable
    offsets: Array
    is_shared: bool


class HappensBefore:
    """For an access, call `before_transfer` and `synchronise`, then ask, then `after_step`."""

    def __init__(self, kernel: CheckedKernel, geometry: Geometry, stamps: Stamps) -> None:
        self._stamps = stamps
        self._blocks, self._width = geometry.block_count, geometry.block_size
        code = ordering.reachable_code(kernel)
        atomics, fences = [x for x in code if x.is_atomic], [*filter(ordering.is_fence, code)]
        self._has_narrow_scopes = not all(map(covers_launch, atomics + fences))
        self._has_acquiring_fences = any(map(acquires, fences))
        self._granule = min((x.type.size for x in atomics if x.type), default=1)
        # By site, the number of an instruction's own set of components. Set 0 is for all accesses.
        sites = (kernel.image.code[pc] for pc in stamps.pcs)
        has_set = np.array([bool(fences) and _is_atomic_write(x) for x in sites], np.bool_)
        self._sets = has_set.cumsum() * has_set
        components = self._blocks * (1 + 2 * self._width * (1 + int(has_set.sum())))
        if components > MAX_COMPONENTS:
            raise AtlasError("LimitExceeded", "the launch has too many blocks to be checked")
        self._clocks = VectorClocks(components)
        self._batch: Batch | None = None
        self._lasting: dict[Hashable, Releases] = {}
        self._state = np.empty((4, 0), np.int64)
        self._scopes: list[_Scoped] = []
        self._first_block = 0
        self._compared: Array | None = None  # what memory held before this step's `atom.cas`

    def of(self, batch: Batch, lanes: Lanes, pc: int) -> Array:
        """As `Stamps.of`."""
        self._enter(batch)
        rows, times = lanes.block_indices, self._state[_TIME, lanes.ids]
        return self._stamps.pack(
            rows + batch.first_block, times, lanes.ids - rows * self._width, pc
        )

    def clocks_of(self, ids: Array) -> Array:
        """What these lanes have seen, for `has_seen`. It is valid until `collect`."""
        return self._state[:_BARRIER_TIME, ids]

    def are_unordered(self, earlier: Array, stamps: Array) -> Array:
        """As `Stamps.are_unordered`. The lanes of `stamps` must not have moved on."""
        layout = self._stamps
        result: Array = (earlier != 0) & (layout.distances(earlier, stamps) != 0)
        (at,) = result.nonzero()
        if len(at):
            earlier, stamps = earlier[at], stamps[at]
            ids = self._ids(stamps)
            is_open = layout.are_foreign(earlier, stamps)
            is_open |= layout.times_of(earlier) >= self._state[_BARRIER_TIME, ids]
            is_open[is_open] = ~self.has_seen(self.clocks_of(ids[is_open]), earlier[is_open])
            result[at] = is_open
        return result

    def has_seen(self, clocks: Array, stamps: Array) -> Array:
        """For each access, whether any clock in its column of `clocks` has seen it."""
        layout, result = self._stamps, np.zeros(len(stamps), np.bool_)
        for ids in clocks:
            (at,) = ((ids != 0) & ~result).nonzero()
            if len(at):
                chosen = stamps[at]
                blocks, lanes = layout.blocks_of(chosen), layout.lanes_of(chosen)
                own = self._sets[layout.sites_of(chosen)]
                components = [blocks]
                for set_ in (0, own) if own.any() else (0,):
                    components += (self._components(blocks, lanes, set_, x) for x in (False, True))
                times = self._clocks.times(ids[at], np.array(components)).max(axis=0)
                result[at] = times > layout.times_of(chosen)
        return result

    def lacking(self, earlier: Array, stamp: Array) -> Lack | None:
        """For one pair that races: how far the earlier access got, if it was released at all."""
        pending = np.array([scope.pending[self._ids(stamp)] for scope in self._scopes])
        if self.has_seen(pending, earlier).any():
            return Lack.FENCE
        is_foreign = self._stamps.are_foreign(earlier, stamp).item()
        for scope in reversed(self._scopes):
            held = (np.unique(table.clocks) for table in scope.released.values())
            if any(self.has_seen(ids[None], earlier.repeat(len(ids))).any() for ids in held):
                return Lack.SCOPE if is_foreign and not scope.is_wide else Lack.READ
        return None

    def before_transfer(self, batch: Batch, transfer: Transfer) -> None:
        assert batch.scheduler.current
        is_swap = batch.code[batch.scheduler.current.pc].instruction.opcode.name == "atom.cas"
        self._compared = transfer.items() if is_swap else None

    def synchronise(self, step: StepEvent, location: AccessedMemory) -> None:
        """Release and acquire through the memory that the step has accessed."""
        self._enter(step.batch)
        instruction, transfer = step.operation.instruction, step.transfer
        assert transfer
        if transfer.stores and not transfer.loads:
            for scope in self._scopes:
                if table := scope.released.get(location.region):
                    table.erase(location.offsets, transfer.type.size)
        if not instruction.is_atomic:
            return
        ids, writes = transfer.lanes.ids, np.full(transfer.lanes.count, transfer.stores)
        if self._compared is not None:  # a swap that fails releases nothing
            old, _ = atomic_old_and_new(step, transfer, np.arange(len(ids)), self._compared)
            writes = old == transfer.lanes.flat(as_array(step.values[-2], transfer.lanes))
        scopes = self._scopes_of(instruction, location)
        for scope in scopes:
            seen = self._exchange(step, scope, location, writes)
            if transfer.loads and acquires(instruction):
                self._state[_ACQUIRED, ids] = self._clocks.join(self._state[_ACQUIRED, ids], seen)
            elif transfer.loads and self._has_acquiring_fences:
                scope.pending[ids] = self._clocks.join(scope.pending[ids], seen)
        if len(scopes) > 1 and acquires(instruction) and releases(instruction):
            self._exchange(step, scopes[0], location, writes)  # with what it acquired just now

    def after_step(self, step: StepEvent) -> None:
        instruction = step.operation.instruction
        if Effect.BARRIER in instruction.opcode.effects:
            self._enter(step.batch)
            self._pass_barrier(distinct(step.group.lanes.block_indices)[0])
        elif instruction.opcode.name == "bar.warp" and step.meeting and not step.meeting.turn:
            self._enter(step.batch)
            self._meet(step.meeting.lanes.ids, step.meeting.members().astype(np.int64))
        elif ordering.is_fence(instruction):
            self._enter(step.batch)
            self._fence(instruction, step.group.lanes.ids)
        elif _is_atomic_write(instruction):
            self._enter(step.batch)
            ids = step.group.lanes.ids
            if not releases(instruction):
                ids = ids[self._scopes[0].follows_fence(ids)]
            self._advance(ids, self._state[_TIME, ids] + 1)

    def share_acquired(self, step: StepEvent) -> None:
        """The lanes that meet in this step see what any of them has acquired, but nothing more."""
        self._enter(step.batch)
        if step.meeting and not step.meeting.turn:
            ids, state = step.meeting.lanes.ids, self._state
            if (acquired := state[_ACQUIRED, ids]).any():
                groups = self._groups(ids, step.meeting.members().astype(np.int64))
                state[_ACQUIRED, ids] = self._clocks.join_groups(acquired, groups)[groups]

    @property
    def needs_collection(self) -> bool:
        return self._clocks.needs_collection

    def collect(self) -> None:
        """Free the clocks that are no longer in use."""
        holders = [self._state[:_BARRIER_TIME]]
        for scope in self._scopes:
            holders += [scope.fenced[:_BARRIER_TIME], scope.inherited, scope.pending]
            holders += (table.clocks for table in scope.released.values())
        self._clocks.collect(holders)

    def _enter(self, batch: Batch) -> None:
        if batch is not self._batch:
            self._batch, self._first_block, size = batch, batch.first_block, batch.layout.size
            self._state = np.zeros((4, size), np.int64)
            none = np.zeros(size, np.int64)
            self._scopes = [
                _Scoped(is_wide, np.zeros((4, size), np.int64), none.copy(), none.copy(), released)
                for is_wide, released in ((False, {}), (True, self._lasting))
            ]

    def _ids(self, stamps: Array) -> Array:
        rows = self._stamps.blocks_of(stamps) - self._first_block
        result: Array = rows * self._width + self._stamps.lanes_of(stamps)
        return result

    def _advance(self, ids: Array, times: Array) -> None:
        if times.max(initial=0) >= self._stamps.last_time:
            raise AtlasError("LimitExceeded", "a lane synchronises too often to be checked")
        self._state[_TIME, ids] = times

    def _pass_barrier(self, rows: Array) -> None:
        """Lanes that have exited take part too."""
        ids, state = rows[:, None] * self._width + np.arange(self._width), self._state
        for scope in self._scopes:
            self._inherit_fences(scope, ids)
        self._advance(ids, times := state[_TIME, ids].max(axis=1, keepdims=True) + 1)
        state[_BARRIER_TIME, ids], state[_MET, ids] = times, 0
        if (acquired := state[_ACQUIRED, ids]).any():
            groups = np.arange(len(rows)).repeat(self._width)
            state[_ACQUIRED, ids] = self._clocks.join_groups(acquired.reshape(-1), groups)[:, None]

    def _inherit_fences(self, scope: _Scoped, blocks: Array) -> None:
        """Pass on the fences since the last barrier. `blocks` has a row of lane ids for each."""
        is_new = scope.fenced[_TIME, blocks] > self._state[_BARRIER_TIME, blocks]
        if is_new.any():
            ids, join = blocks[is_new], self._clocks.join
            (_, owners), state = distinct(ids // self._width), scope.fenced[:, ids]
            seen = join(
                self._of_blocks(ids, state[_BARRIER_TIME]), join(state[_MET], state[_ACQUIRED])
            )
            own = self._of_lanes(owners, ids, state[_TIME])
            heirs = blocks[is_new.any(axis=1)]
            clocks = join(self._clocks.join_groups(seen, owners), own)
            scope.inherited[heirs] = join(scope.inherited[heirs[:, 0]], clocks)[:, None]

    def _groups(self, ids: Array, masks: Array) -> Array:
        return distinct(ids - ids % self._width % WARP_SIZE << WARP_SIZE | masks)[1]

    def _meet(self, ids: Array, masks: Array) -> None:
        state, clocks, groups = self._state, self._clocks, self._groups(ids, masks)
        times = np.zeros(int(groups.max()) + 1, np.int64)
        np.maximum.at(times, groups, state[_TIME, ids] + 1)
        self._advance(ids, times[groups])
        met = self._of_lanes(groups, ids, times[groups])
        state[_MET, ids] = clocks.join(clocks.join_groups(state[_MET, ids], groups), met)[groups]
        state[_ACQUIRED, ids] = clocks.join_groups(state[_ACQUIRED, ids], groups)[groups]

    def _fence(self, fence: Instruction, ids: Array) -> None:
        state, scopes = self._state, self._scopes[: 1 + covers_launch(fence)]
        for scope in scopes if acquires(fence) else ():
            state[_ACQUIRED, ids] = self._clocks.join(state[_ACQUIRED, ids], scope.pending[ids])
            scope.pending[ids] = 0
        if releases(fence):
            self._advance(ids, state[_TIME, ids] + 1)
            for scope in scopes:
                scope.fenced[:, ids] = state[:, ids]

    def _scopes_of(self, access: Instruction, location: AccessedMemory) -> list[_Scoped]:
        if location.is_shared or not covers_launch(access):
            return self._scopes[:1]
        return self._scopes if self._has_narrow_scopes else self._scopes[1:]

    def _exchange(
        self, step: StepEvent, scope: _Scoped, at: AccessedMemory, writes: Array
    ) -> Array:
        """Let the lanes release, in order. Returns what each sees of the earlier releases."""
        assert step.transfer
        ids, table = step.transfer.lanes.ids, scope.released.get(at.region)
        offered, seen = np.zeros(len(ids), np.int64), np.zeros(len(ids), np.int64)
        if step.transfer.stores and not step.transfer.loads:
            # Of the lanes that store to one location, only the last is seen.
            writes = np.zeros(len(ids), np.bool_)
            writes[len(ids) - 1 - np.unique(at.offsets[::-1], return_index=True)[1]] = True
        if not releases(step.operation.instruction):
            writes = writes & scope.follows_fence(ids)
        if writes.any():
            offered[writes] = self._offered(step, scope, ids[writes])
            if table is None:
                readers = 1 if scope.is_wide else step.batch.layout.height
                table = scope.released[at.region] = Releases(self._clocks, readers)
        if table is None:
            return seen
        for part in range(0, step.transfer.type.size, self._granule):
            found = table.exchange(at.offsets + part, ids // self._width, offered)
            seen = self._clocks.join(seen, found)
        return seen

    def _offered(self, step: StepEvent, scope: _Scoped, ids: Array) -> Array:
        """The clocks that these lanes' atomic writes release."""
        owners, now = np.arange(len(ids)), self._state[_TIME, ids] + 1
        if releases(step.operation.instruction):
            state = self._state[:, ids]
            parts = [self._of_lanes(owners, ids, now)]
        else:
            state, set_ = scope.fenced[:, ids], self._sets[self._stamps.site_of(step.group.pc)]
            parts = [self._of_lanes(owners, ids, x, n) for x, n in ((state[_TIME], 0), (now, set_))]
            parts.append(scope.inherited[ids])
        result = self._of_blocks(ids, state[_BARRIER_TIME])
        for other in (*parts, state[_MET], state[_ACQUIRED]):
            result = self._clocks.join(result, other)
        return result

    def _of_blocks(self, ids: Array, times: Array) -> Array:
        """For each lane, a clock that has seen its whole block up to a time."""
        limit, result = self._stamps.last_time, np.zeros(len(ids), np.int64)
        if (has_any := times != 0).any():
            pairs, inverse = distinct((ids // self._width * limit + times)[has_any])
            rows, times = np.divmod(pairs, limit)
            made = self._clocks.of_components(np.arange(len(rows)), rows + self._first_block, times)
            result[has_any] = made[inverse]
        return result

    def _of_lanes(self, owners: Array, ids: Array, times: Array, set_: int = 0) -> Array:
        """For each owner, a clock that has seen its lanes up to their times."""
        rows, lanes = np.divmod(ids, self._width)
        count = np.count_nonzero(np.bincount(lanes))
        by_lane = count <= WARP_SIZE and 2 * count <= self._width
        components = self._components(rows + self._first_block, lanes, set_, bool(by_lane))
        order = owners.argsort(kind="stable")
        return self._clocks.of_components(owners[order], components[order], times[order])

    def _components(self, blocks: Array, lanes: Array, set_: Array | int, by_lane: bool) -> Array:
        """A set has each lane twice, so that "lane 0 of each block" can be one run too."""
        within = lanes * self._blocks + blocks if by_lane else blocks * self._width + lanes
        result: Array = self._blocks * (1 + self._width * (2 * set_ + by_lane)) + within
        return result


def _is_atomic_write(instruction: Instruction) -> bool:
    return instruction.is_atomic and Effect.STORES in instruction.opcode.effects
