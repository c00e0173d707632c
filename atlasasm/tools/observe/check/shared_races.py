"""A cheap check of one block for harmful races on shared memory, for use in a dry run.

Each step only logs its accesses. They are compared at the next barrier, if any of them wrote.
It keeps no shadow memory, so unlike `racecheck` it knows the values that were stored.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from atlasasm.engines.vector.affine import as_array
from atlasasm.engines.vector.batch import Batch
from atlasasm.engines.vector.decode import DecodedOp
from atlasasm.engines.vector.events import Area, StepEvent, StepObserver, Transfer
from atlasasm.engines.vector.scheduler import Group
from atlasasm.engines.vector.values import Array
from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.cuda import RESERVED_SHARED
from atlasasm.isa.cuda_terms import in_cuda_terms, unused_loads
from atlasasm.isa.opcode import Effect
from atlasasm.runtime.launch import Geometry, Launch
from atlasasm.support.diagnostics import Diagnostic, Note
from atlasasm.support.errors import Fault
from atlasasm.tools.observe.catalog import Catalog
from atlasasm.tools.observe.check import ordering, race_hints
from atlasasm.tools.observe.check.happens_before import AccessedMemory, HappensBefore
from atlasasm.tools.observe.check.race_reports import VERBS, other_access_notes
from atlasasm.tools.observe.check.stamps import Stamps
from atlasasm.tools.observe.user_lines import UserLines

_KINDS = (ordering.READ, ordering.WRITE, ordering.ATOMIC, ordering.ATOMIC_READ)
_READ, _WRITE, _ATOMIC, _ATOMIC_READ = range(4)
_MAX_LOGGED = 1 << 19  # accesses between two comparisons; it bounds the log's size
_CLOCK_COST = 4096  # a step that may join clocks takes as long as this many comparisons
_NO_HISTORY = np.empty((0, 1), np.int64)


class _Logged(NamedTuple):
    pc: int
    kind: int
    transfer: Transfer
    stored: Array | None  # the values of a plain store
    history: Array  # with clocks, a row of the lanes' stamps, then rows of what they have seen


class RacingAccess(NamedTuple):
    """One of the two accesses of a race."""

    kind: int
    lane: int
    pc: int


class Race(NamedTuple):
    area: Area
    byte: int
    earlier: RacingAccess
    later: RacingAccess


class SharedRaceChecker(StepObserver):
    """A race is benign if all lanes store the same value, even if they then read it back."""

    def __init__(self, kernel: CheckedKernel, geometry: Geometry) -> None:
        self._image = kernel.image
        self.lines, self._unused = UserLines(kernel.image), unused_loads(kernel.image)
        self._order = None
        code = ordering.reachable_code(kernel)
        if ordering.needs_clocks(kernel) or any(x.order and x.opcode.name == "ld" for x in code):
            block = Geometry((1, 1, 1), geometry.block, geometry.block)
            self._order = HappensBefore(kernel, block, Stamps(kernel, block, has_times=True))
        self._log: dict[Area, list[_Logged]] = defaultdict(list)
        self._logged = 0
        self.compared = 0  # the total number of accesses compared
        self.race: Race | None = None
        self.visited: set[int] = set()  # the pcs of the accesses that have run
        self.has_excused = False  # saw a benign race, which other data could make harmful

    def before_step(self, batch: Batch, operation: DecodedOp, group: Group) -> None:
        self.lines.note(batch, group)

    def before_transfer(self, batch: Batch, transfer: Transfer) -> None:
        if self._order:
            self._order.before_transfer(batch, transfer)

    def after_step(self, step: StepEvent) -> None:
        instruction, order = step.operation.instruction, self._order
        if step.transfer:
            self._access(step, step.transfer)
        if order:
            order.after_step(step)
            if self._image.is_cuda and instruction.opcode.name.startswith("shfl"):
                # In cooperative groups' own reductions, one lane acquires and tells the others so.
                order.share_acquired(step)
            if instruction.is_atomic or instruction.opcode.name == "bar.warp":
                self.compared += _CLOCK_COST
        if order and order.needs_collection:
            self.compare()  # the log holds clocks
            order.collect()
        elif Effect.BARRIER in instruction.opcode.effects or self._logged > _MAX_LOGGED:
            self.compare()

    def _access(self, step: StepEvent, transfer: Transfer) -> None:
        pc, instruction, order = step.group.pc, step.operation.instruction, self._order
        area, lanes = transfer.area, transfer.lanes
        self.visited.add(pc)
        if order and area.kind in ("shared", "buffer"):
            order.synchronise(step, AccessedMemory(area, transfer.offsets(), area.kind == "shared"))
        if area.kind != "shared" or "race" in self._image.placement_at(pc).body.nowarn:
            return
        if pc in self._unused or area.key == RESERVED_SHARED:  # that is the toolkit's scratch
            return
        kinds = (_ATOMIC_READ, _ATOMIC) if instruction.is_atomic else (_READ, _WRITE)
        kind, history = kinds[transfer.stores], _NO_HISTORY
        stored = as_array(step.values[-1], lanes) if kind == _WRITE else None
        if order:
            stamps = order.of(step.batch, lanes, pc).view(np.int64)
            history = np.vstack([stamps, order.clocks_of(lanes.ids)])
        self._log[area].append(_Logged(pc, kind, transfer, stored, history))
        self._logged += lanes.count

    def compare(self) -> None:
        """Compare the logged accesses with each other, and empty the log."""
        for area, log in self._log.items():
            if not self.race and any(entry.transfer.stores for entry in log):
                self.race = self._first_race(area, log)
        self._log.clear()
        self._logged = 0

    def _first_race(self, area: Area, log: list[_Logged]) -> Race | None:
        table = _by_granule(log)
        byte, lane, kind = table[:3]
        self.compared += len(byte)
        if self._order:
            return self._first_unordered(area, table, self._order)
        is_first = np.diff(byte, prepend=-1) != 0
        starts, group = is_first.nonzero()[0], is_first.cumsum() - 1

        def anywhere(condition: Array) -> Array:
            return np.logical_or.reduceat(condition, starts)

        reads, writes, atomics = (kind == each for each in range(3))
        conflicts = anywhere(writes) | (anywhere(atomics) & anywhere(reads))
        conflicts &= anywhere(lane != lane[starts][group])
        ends = np.append(starts[1:], len(byte))
        for start, end in zip(starts[conflicts], ends[conflicts], strict=True):
            rows = table[:, start:end]
            if pair := _harmful_pair(*rows[1:4]):
                return _race_of(area, rows, *sorted(pair))
            self.has_excused = True
        return None

    def _first_unordered(self, area: Area, table: Array, order: HappensBefore) -> Race | None:
        """Compare each access with the writes next to it. If none race, the writes form a chain."""
        byte, lane, kind, _, _, stamps = table[:6]
        self.compared += 2 * len(byte)
        for written, rivals in ((_WRITE, kind >= 0), (_ATOMIC, kind == _READ)):
            writes, own = (kind == written).nonzero()[0], rivals.nonzero()[0]
            if not len(writes):
                continue
            before = writes.take(writes.searchsorted(own) - 1, mode="clip")
            after = writes.take(writes.searchsorted(own, "right"), mode="clip")
            pairs = np.sort([np.append(before, after), np.append(own, own)], axis=0)
            earlier, later = pairs
            pairs = pairs[:, (byte[earlier] == byte[later]) & (lane[earlier] != lane[later])]
            pairs = pairs[:, ~order.has_seen(table[6:, pairs[1]], stamps[pairs[0]].view(np.uint64))]
            if pairs.size:
                earlier, later = _own_values(table)[pairs]
                if (is_harmful := (earlier != later) | (earlier < 0)).any():
                    return _race_of(area, table, *pairs[:, is_harmful.argmax()])
                self.has_excused = True
        return None


def _race_of(area: Area, table: Array, earlier: int, later: int) -> Race:
    first, second = (RacingAccess(*table[[2, 1, 4], x].tolist()) for x in (earlier, later))
    return Race(area, table.item(0, earlier), first, second)


def _own_values(table: Array) -> Array:
    """For each plain access, the bits that its own lane has stored there last, or else -1."""
    order = np.lexsort((table[1], table[0]))
    byte, lane, kind, bits = table[:4, order]
    latest = np.maximum.accumulate(np.arange(len(order)) * (kind == _WRITE))
    has_stored = (kind[latest] == _WRITE) & (byte[latest] == byte) & (lane[latest] == lane)
    values = np.empty_like(order)
    values[order] = np.where(has_stored & (kind <= _WRITE), bits[latest], -1)
    return values


def _by_granule(log: list[_Logged]) -> Array:
    """A table with a column for each access to each granule, sorted by offset, then time.

    Its rows are the granule's offset, the lane, the kind, the stored bits, the pc and the history.
    """
    offsets = [entry.transfer.offsets() for entry in log]
    alignment = int(np.bitwise_or.reduce(np.concatenate(offsets)))
    alignment |= min(4, *(entry.transfer.type.size for entry in log))
    granule = alignment & -alignment
    parts = []
    for (pc, kind, transfer, stored, history), starts in zip(log, offsets, strict=True):
        lanes, count = transfer.lanes, transfer.type.size // granule
        part = np.zeros((5 + len(history), lanes.count, count), np.int64)
        part[0] = starts[:, None] + np.arange(count) * granule
        part[1], part[2], part[4] = lanes.ids[:, None], kind, pc
        part[5:] = history[:, :, None]
        if stored is not None:
            values = np.ascontiguousarray(lanes.flat(stored))
            part[3] = values.view(f"u{granule}").reshape(-1, count)
        parts.append(part.reshape(len(part), -1))
    table = np.concatenate(parts, axis=1)
    return table[:, table[0].argsort(kind="stable")]


def _harmful_pair(lanes: Array, kinds: Array, values: Array) -> tuple[int, int] | None:
    """Among the accesses to one granule, in time order, find two whose order matters."""
    writes = (kinds == _WRITE).nonzero()[0]
    for write in (*writes[:1], *writes[values[writes] != values[writes[:1]]][:1]):
        differs = (kinds == _WRITE) & (values != values[write]) & (lanes != lanes[write])
        if differs.any():
            return int(write), int(differs.argmax())
    is_uniform = len(set(values[writes].tolist())) == 1 and _ATOMIC not in kinds
    has_written: set[int] = set()
    for row, (lane, kind) in enumerate(zip(lanes.tolist(), kinds.tolist(), strict=True)):
        if kind == _WRITE:
            has_written.add(lane)
        elif not (is_uniform and lane in has_written):
            others = (kinds != kind) & (kinds != _READ) & (lanes != lane)
            if others.any():
                return row, int(others.argmax())
    return None


def race_fault(race: Race, kernel: CheckedKernel, launch: Launch, lines: UserLines) -> Fault:
    image = kernel.image
    catalog, (area, byte, earlier, later) = Catalog(image, launch, {}), race
    element = catalog.byte_name(area, 0, byte, later.pc)
    name_of = catalog.lane_name if image.is_cuda else "lane {}".format
    own, other = (f"{name_of(x.lane)} {VERBS[_KINDS[x.kind]]} {element}" for x in (later, earlier))
    location = lines.location(later.pc)
    notes = other_access_notes(other, lines.location(earlier.pc), is_same=earlier.pc == later.pc)
    pair = (
        race_hints.HintedAccess(
            x.pc, 0, x.lane, lines.location(x.pc), element, launch.geometry.block_size
        )
        for x in (earlier, later)
    )
    reason, hint = (in_cuda_terms(x, image) for x in race_hints.explain_refusal(kernel, *pair))
    notes.append(Note(reason))
    notes.append(Note("--check, Check() and the debugger run this kernel, to show its races"))
    message = f"race on shared memory: {own}"
    diagnostic = Diagnostic("error", "SharedMemoryRace", message, location, tuple(notes), hint)
    instruction = None if image.is_cuda else str(image.code[later.pc])
    return Fault(diagnostic, instruction=instruction, block=0, lane=later.lane)
